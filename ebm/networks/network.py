"""A feed-forward network, as plain arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ebm.graph.labels import Axis, align, is_frame, names_in
from ebm.graph.model import Model
from ebm.graph.units import Gaussian
from ebm.kernels.backends import open_device
from ebm.learning.data import Dataset
from ebm.networks.passes import Forward
from ebm.networks.passes import Layer as Layer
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
        self.inputs, sizes = inputs or real_columns("v", self.sizes[0]), self.sizes
        if self.inputs.n_features != sizes[0]:
            raise ValueError(
                f"inputs has {self.inputs.n_features} units, but the first layer takes {sizes[0]}"
            )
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


def usual_values(columns: Model) -> Array:
    """The mean of each real-valued column, and 0 for a binary one, whose zeros save work."""
    group = next(iter(columns.groups.values()))
    return group.bias.parameters * (0 if group.variance is None else group.variance.parameters)


def note_usual_values(columns: Model, means: Array) -> None:
    group = next(iter(columns.groups.values()))
    if group.variance is not None:
        group.bias.parameters = means / group.variance.parameters


def complete_rows(columns: Model, data: Any) -> Dataset:
    rows = Dataset(columns, data)
    if rows.has_missing:
        raise ValueError("data has missing values (NaN), which a network cannot take; fill them in first")
    return rows


def in_frames(layers: Sequence[Layer], inputs: tuple[Any, Any], outputs: tuple[Any, Any]) -> list[Layer]:
    """The same function from ``(x - centre) / scale`` to ``(y - centre) / scale``. Each end gives the two."""
    framed = list(layers)
    (centre, scale), (weights, bias, activation) = inputs, framed[0]
    bias = bias + np.einsum("i,ij->j", np.broadcast_to(centre, len(weights)), weights)
    framed[0] = Layer(np.reshape(scale, (-1, 1)) * weights, bias, activation)
    (centre, scale), (weights, bias, activation) = outputs, framed[-1]
    framed[-1] = Layer(weights / scale, (bias - centre) / scale, activation)
    return framed


def out_of_frames(layers: Sequence[Layer], *frames: tuple[Any, Any]) -> list[Layer]:
    """The inverse of `in_frames`."""
    return in_frames(layers, *((-centre / scale, 1 / scale) for centre, scale in frames))


def shifted(rows: Array, centre: Any, scale: Any) -> Array:
    return rows if not np.any(centre) and np.all(scale == 1) else (rows - centre) / scale


def _apply(layers: list[Layer], columns: Model, data: Any, n_threads: int | None, device: str) -> Array:
    """float32 values, or float64 ones from a linear layer, whose bias may dwarf what varies."""
    rows, place = complete_rows(columns.copy(), data), open_device(device, n_threads)
    is_linear = layers[-1].activation == "linear"
    # Shifts are made in float64, lest a large mean take up the digits of a float32.
    centre = usual_values(columns)
    framed = in_frames(layers, (centre, 1), (0, 1))
    offset = framed[-1].bias * is_linear
    forward = Forward(in_frames(framed, (0, 1), (offset, 1)), min(BATCH, rows.n_rows), place)
    outputs = np.concatenate([forward.outputs(shifted(run, centre, 1)) for run in rows.runs(BATCH, None)])
    return outputs + offset if is_linear else outputs


def _names(weights: Any, axis: int) -> tuple[Any, ...] | None:
    return names_in(weights.axes[axis]) if is_frame(weights) else None


def _by_label(layers: list[Layer]) -> list[Layer]:
    """The columns of each DataFrame of weights order its bias, and the rows of the next."""
    ordered, below = [], None
    for number, (weights, bias, activation) in enumerate(layers):
        outputs = Axis.of_size(np.shape(weights)[1], _names(weights, 1)) if np.ndim(weights) == 2 else None
        name = f"Layer {number}"
        ordered.append(Layer(align(name, weights, below), align(name, bias, outputs), activation))
        below = outputs
    return ordered


def _checked(layers: list[Layer]) -> list[Layer]:
    if not layers:
        raise ValueError("A network needs at least one layer")
    checked = []
    for number, (weights, bias, activation) in enumerate(layers):
        matrix = finite_copy(f"The weights of layer {number}", weights)
        if matrix.ndim != 2 or not matrix.size:
            raise ValueError(
                f"The weights of layer {number} must be (n_inputs, n_outputs), not {matrix.shape}"
            )
        if activation not in ("sigmoid", "linear", *["softmax"] * (number == len(layers) - 1)):
            raise ValueError(
                f'An activation is "sigmoid", "linear" or, at the end, "softmax"; not {activation!r}'
            )
        checked.append(
            Layer(matrix, finite_copy(f"The bias of layer {number}", bias, matrix.shape[1:]), activation)
        )
    for number, (lower, upper) in enumerate(itertools.pairwise(checked)):
        if lower.bias.size != len(upper.weights):
            raise ValueError(
                f"Layer {number} gives {lower.bias.size} values, but the next takes {len(upper.weights)}"
            )
    return checked
