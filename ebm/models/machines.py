"""The fully connected and the restricted Boltzmann machine."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.labels import Axis, align, is_frame, names_in
from ebm.graph.model import Model
from ebm.graph.terms import Block
from ebm.graph.units import Binary, Unit
from ebm.inference import features
from ebm.runtime.checks import Array, finite_copy, whole_number

BINARY = Binary()


class BoltzmannMachine(Model):
    """Every unit joined to every other, hidden to hidden included. Groups: "v" and "h".

    `n_visible` is a count, or the visible units' labels. All parameters start at zero.

    >>> BoltzmannMachine(3, 2)
    <BoltzmannMachine 'v': 3 visible Binary(), 'h': 2 hidden Binary(); 10 weights>
    """

    def __init__(self, n_visible: int | Iterable[Hashable], n_hidden: int = 0, units: Unit = BINARY) -> None:
        super().__init__()
        visible = self.add_units("v", n_visible, units)
        self.connect(visible)
        if whole_number("n_hidden", n_hidden, least=0):
            hidden = self.add_units("h", n_hidden, units, hidden=True)
            self.connect(visible, hidden)
            self.connect(hidden)


class RBM(Model):
    """Visible units joined to hidden ones, and to nothing else. Groups: "v" and "h".

    ``E(v, h) = -visible_bias @ v - hidden_bias @ h - v @ weights @ h``

    `n_visible` is a count, or the visible units' labels. All parameters start at zero.
    `transform`, `reconstruct` and `free_energy` are the functions of those names, as methods.

    >>> RBM.from_arrays([[3.0]], [-1.0], [-2.0]).energy([[1, 0], [1, 1]])
    array([1., 0.])
    """

    def __init__(
        self,
        n_visible: int | Iterable[Hashable],
        n_hidden: int,
        visible_units: Unit = BINARY,
        hidden_units: Unit = BINARY,
    ) -> None:
        super().__init__()
        visible = self.add_units("v", n_visible, visible_units)
        self.connect(visible, self.add_units("h", n_hidden, hidden_units, hidden=True))

    @classmethod
    def from_arrays(cls, weights: Any, visible_bias: ArrayLike, hidden_bias: ArrayLike) -> RBM:
        """A binary RBM with copies of these parameters. `weights` is (n_visible, n_hidden).

        The index of a DataFrame names the visible units, and its labels order biases that are Series.
        """
        matrix = finite_copy("weights", weights)
        if matrix.ndim != 2:
            raise ValueError(f"weights must have shape (n_visible, n_hidden), not {matrix.shape}")
        rbm = cls(*matrix.shape)
        visible, hidden = map(names_in, weights.axes) if is_frame(weights) else (None, None)
        rbm.weights, rbm.data_columns = matrix, visible
        rbm.visible_bias = _bias("visible_bias", visible_bias, Axis.of_size(matrix.shape[0], visible))
        rbm.hidden_bias = _bias("hidden_bias", hidden_bias, Axis.of_size(matrix.shape[1], hidden))
        return rbm

    transform, reconstruct, free_energy = features.transform, features.reconstruct, features.free_energy

    @property
    def weights(self) -> Array:
        """The live (visible features, hidden features) matrix."""
        return self.parts(Block)[0].parameters

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        self.parts(Block)[0].parameters = values

    @property
    def visible_bias(self) -> Array:
        return self.groups["v"].bias.parameters

    @visible_bias.setter
    def visible_bias(self, values: ArrayLike) -> None:
        self.groups["v"].bias.parameters = values

    @property
    def hidden_bias(self) -> Array:
        return self.groups["h"].bias.parameters

    @hidden_bias.setter
    def hidden_bias(self, values: ArrayLike) -> None:
        self.groups["h"].bias.parameters = values


def _bias(name: str, values: Any, axis: Axis) -> Array:
    """A row or a column of a matrix is taken as a vector."""
    if is_frame(values):
        values = values.squeeze(axis=1 if values.shape[1] == 1 else 0)
    return finite_copy(name, np.squeeze(align(name, values, axis)), (len(axis.labels),))
