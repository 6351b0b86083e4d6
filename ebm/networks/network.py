"""A feed-forward network, as plain arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ebm.graph.group import Group
from ebm.graph.labels import Axis, align, is_frame, names_in
from ebm.graph.model import Model
from ebm.graph.units import Gaussian
from ebm.kernels.backends import open_device
from ebm.learning.data import Dataset
from ebm.networks.passes import Forward, Layer
from ebm.networks.scaling import Scaling, rescaled
from ebm.runtime.checks import Array, finite_copy, whole_number

BATCH = 512


class Network:
    """Layers of sigmoid or linear units, the last of which may be a softmax.

    A `DBN` makes these with `classifier`, `regressor` and `autoencoder`, and `ebm.fine_tune` trains
    them. `layers` is a list of ``(weights, bias, activation)``, ready for any other framework.

    The visible units of the model `inputs` say what data may hold; by default, any numbers. An
    autoencoder has a `code_depth`: the number of its layers that encode.

    >>> Network([([[1.0], [2.0]], [0.5], "linear")]).predict([[1, 1]])
    array([[3.5]])
    """

    def __init__(
        self, layers: Iterable[Sequence[Any]], *, inputs: Model | None = None, code_depth: int | None = None
    ) -> None:
        given = [Layer(*layer) for layer in layers]
        self.layers = _checked(_by_label(given))
        sizes = self.sizes
        self.inputs = inputs or real_columns("v", sizes[0])
        if self.inputs.n_features != sizes[0]:
            raise ValueError(f"inputs has {self.inputs.n_features} units, but layer 0 takes {sizes[0]}")
        if inputs is None:
            self.inputs.data_columns = _names(given[0].weights, 0)
        self.code_depth = None if code_depth is None else whole_number("code_depth", code_depth)
        if self.code_depth and (self.code_depth >= len(self.layers) or sizes[0] != sizes[-1]):
            raise ValueError("An autoencoder needs layers after its code, and as many outputs as inputs")

    @property
    def sizes(self) -> list[int]:
        return [len(self.layers[0].weights), *(layer.bias.size for layer in self.layers)]

    @property
    def parameter_arrays(self) -> list[Array]:
        """A copy of each layer's weights and bias. Assigning to it makes new layers."""
        return [np.array(array) for layer in self.layers for array in layer[:2]]

    @parameter_arrays.setter
    def parameter_arrays(self, arrays: list[Array]) -> None:
        activations = [layer.activation for layer in self.layers]
        self.layers = list(map(Layer, arrays[::2], arrays[1::2], activations))

    @property
    def is_classifier(self) -> bool:
        return self.layers[-1].activation == "softmax"

    def predict(self, data: Any, *, n_threads: int | None = None, device: str = "cpu") -> Array:
        """For each row of `data`: a classifier's class, or else the last layer's values."""
        outputs = _apply(self.layers, self.inputs, data, n_threads, device)
        return outputs.argmax(axis=1) if self.is_classifier else outputs

    def predict_proba(self, data: Any, *, n_threads: int | None = None, device: str = "cpu") -> Array:
        """A classifier's probabilities: (n_rows, n_classes)."""
        if not self.is_classifier:
            raise ValueError(f"{self!r} is no classifier; use predict")
        return _apply(self.layers, self.inputs, data, n_threads, device)

    def encode(self, data: Any, *, n_threads: int | None = None, device: str = "cpu") -> Array:
        """An autoencoder's code for each row. Of another network, the values of the last hidden layer."""
        if len(self.layers) == 1:
            raise ValueError(f"{self!r} has no hidden layer")
        return _apply(self.layers[: self.code_depth or -1], self.inputs, data, n_threads, device)

    def decode(self, codes: Any, *, n_threads: int | None = None, device: str = "cpu") -> Array:
        """What an autoencoder makes of each row of `codes`."""
        if not self.code_depth:
            raise ValueError(f"{self!r} is no autoencoder")
        columns = real_columns("code", self.sizes[self.code_depth])
        return _apply(self.layers[self.code_depth :], columns, codes, n_threads, device)

    def __repr__(self) -> str:
        return f"<Network {'-'.join(map(str, self.sizes))} with {self.layers[-1].activation} outputs>"


def real_columns(name: str, count: int) -> Model:
    model = Model()
    model.add_units(name, count, Gaussian())
    return model


def first_group(model: Model) -> Group:
    return next(iter(model.groups.values()))


def complete_rows(columns: Model, data: Any) -> Dataset:
    rows = Dataset(columns, data)
    if rows.has_missing:
        raise ValueError("data has missing values (NaN), which a network cannot take; fill them in first")
    return rows


def _apply(layers: list[Layer], columns: Model, data: Any, n_threads: int | None, device: str) -> Array:
    """float32 values, or float64 ones from a linear layer, whose bias may dwarf what varies."""
    rows = complete_rows(columns.copy(), data)
    # Real-valued columns are centred in float64, lest a large mean take up the digits of a float32.
    group = first_group(columns)
    centring = Scaling(0 if group.variance is None else group.bias.parameters * group.variance.parameters)
    layers = rescaled(layers, inputs=centring)
    offset = layers[-1].bias if layers[-1].activation == "linear" else 0
    layers = rescaled(layers, outputs=Scaling(offset))
    forward = Forward(layers, min(BATCH, rows.n_rows), open_device(device, n_threads))
    outputs = np.concatenate([forward.outputs(centring.apply(run)) for run in rows.runs(BATCH, None)])
    return outputs + offset


def _names(weights: Any, axis: int) -> tuple[Hashable, ...] | None:
    return names_in(weights.axes[axis]) if is_frame(weights) else None


def _by_label(layers: list[Layer]) -> list[Layer]:
    """The columns of each DataFrame of weights order its bias, and the rows of the next."""
    ordered = []
    below = None
    for number, (weights, bias, activation) in enumerate(layers):
        outputs = Axis.of_size(np.shape(weights)[1], _names(weights, 1)) if np.ndim(weights) == 2 else None
        name = f"Layer {number}"
        ordered.append(Layer(align(name, weights, below), align(name, bias, outputs), activation))
        below = outputs
    return ordered


def _checked(layers: list[Layer]) -> list[Layer]:
    if not layers:
        raise ValueError("A network needs at least one layer")
    checked: list[Layer] = []
    for number, (weights, bias, activation) in enumerate(layers):
        name = f"The weights of layer {number}"
        matrix = finite_copy(name, weights)
        if matrix.ndim != 2 or not matrix.size:
            raise ValueError(f"{name} must be (n_inputs, n_outputs), not {matrix.shape}")
        if activation not in ("sigmoid", "linear") and (activation != "softmax" or number < len(layers) - 1):
            raise ValueError(f'An activation is "sigmoid", "linear" or a final "softmax"; not {activation!r}')
        if checked and (n_below := checked[-1].bias.size) != len(matrix):
            raise ValueError(f"Layer {number - 1} gives {n_below} values, but the next takes {len(matrix)}")
        bias = finite_copy(f"The bias of layer {number}", bias, matrix.shape[1:])
        checked.append(Layer(matrix, bias, activation))
    return checked
