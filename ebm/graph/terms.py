"""The terms that add up to a model's energy.

Terms work on features: a float64 array `x` with a row per state and a column per feature.
A categorical unit has a one-hot feature per category; any other unit is its own feature.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ebm.runtime.checks import Array, finite_copy, require_finite

TILE = 200
CHUNK = 1 << 21
"""Temporary arrays are cut to about this many entries."""


class Term:
    """One summand of the energy, with the parameters that `fit` learns unless it is frozen.

    To add your own, subclass it and let `parts` spell the term out as `Edges` and `Factor`
    objects, from the current parameters. The parts must keep the same structure whatever
    the parameters are. Energy, fields and gradient follow from them.

    >>> class Uniform(Term):
    ...     def parts(self):
    ...         return [Edges([0, 1], [1, 2], self.parameters[0])]
    >>> Uniform([0.5]).energy(np.ones((1, 3)))
    array([-1.])
    """

    frozen = False
    by_label: Callable[[str, Any], ArrayLike] | None = None
    """Puts a Series or DataFrame that is assigned to `parameters` in order, where they belong to groups."""

    def __init__(self, parameters: ArrayLike) -> None:
        self._parameters = finite_copy(f"The parameters of {type(self).__name__}", parameters)

    @property
    def parameters(self) -> Array:
        """The live float64 array. Assigning to it copies the values in."""
        return self._parameters

    @parameters.setter
    def parameters(self, values: ArrayLike) -> None:
        name = f"The parameters of {self!r}"
        values = self.by_label(name, values) if self.by_label else values
        self._parameters[...] = finite_copy(name, values, self._parameters.shape)

    def parts(self) -> Sequence[Term]:
        """The built-in terms that this one amounts to."""
        raise NotImplementedError(f"{type(self).__name__} must define parts()")

    def energy(self, x: Array) -> Array:
        """The term's energy in each row of `x`."""
        return sum((part.energy(x) for part in self.parts()), np.zeros(len(x)))

    def gradient(self, x: Array, weights: Array) -> Array:
        """The gradient of ``weights @ energy(x)`` with respect to the parameters."""
        return central_differences(lambda: weights @ self.energy(x), self.parameters)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {self.parameters.size} parameters>"


class HasTerms:
    """A model, or a stack of them."""

    terms: list[Term]

    @property
    def parameter_arrays(self) -> list[Array]:
        """A copy of each term's parameters. Assigning to it copies the values in."""
        return [term.parameters.copy() for term in self.terms]

    @parameter_arrays.setter
    def parameter_arrays(self, arrays: list[Array]) -> None:
        for term, values in zip(self.terms, arrays, strict=True):
            term.parameters = values


class BuiltIn(Term):
    """A term that planners and exact methods take as it is."""

    def parts(self) -> Sequence[Term]:
        return (self,)

    def add_fields(self, x: Array, fields: Array) -> None:
        """Add the term's share of every feature's local field."""

    def refresh(self) -> None:
        """Forget whatever was computed from variables outside the model that have since changed."""

    def validate(self) -> None:
        """Refuse parameters that were edited, in place, into something meaningless."""
        require_finite(f"The parameters of {self!r}", self.parameters)


def central_differences(value: Callable[[], Array], parameters: Array) -> Array:
    """Differentiate `value`, which reads `parameters`. The result has their axes first."""
    slopes = []
    for index in np.ndindex(parameters.shape):
        centre = float(parameters[index])
        # The cube root of the float64 epsilon balances truncation against rounding.
        step = 6e-6 * max(1.0, abs(centre))
        try:
            parameters[index] = centre + step
            above = value()
            parameters[index] = centre - step
            below = value()
        finally:
            parameters[index] = centre
        slopes.append((above - below) / (2 * step))
    return np.reshape(slopes, parameters.shape + np.shape(slopes)[1:])


class Bias(BuiltIn):
    """``-sum_i b_i x_i`` over the features in `columns`."""

    def __init__(self, columns: Array, bias: Array) -> None:
        super().__init__(bias)
        self.columns = columns

    def energy(self, x: Array) -> Array:
        return -np.einsum("ri,i->r", x[:, as_slice(self.columns)], self.parameters.ravel())

    def add_fields(self, x: Array, fields: Array) -> None:
        fields[:, as_slice(self.columns)] += self.parameters.ravel()

    def gradient(self, x: Array, weights: Array) -> Array:
        return -(weights @ x[:, as_slice(self.columns)]).reshape(self.parameters.shape)


class Variance(BuiltIn):
    """``sum_i x_i**2 / (2 v_i)`` over the Gaussian features in `columns`."""

    def __init__(self, columns: Array, variance: Array) -> None:
        super().__init__(variance)
        self.columns = columns

    def energy(self, x: Array) -> Array:
        return x[:, self.columns] ** 2 @ (0.5 / self.parameters)

    def gradient(self, x: Array, weights: Array) -> Array:
        return -0.5 * (weights @ x[:, self.columns] ** 2) / self.parameters**2

    def validate(self) -> None:
        super().validate()
        if (self.parameters <= 0).any():
            raise ValueError(f"A Gaussian's variance must be above zero, not {self.parameters.min()}")


class Couplings(BuiltIn):
    """A term that is bilinear in pairs of features."""

    first: Array
    second: Array

    def pairs(self) -> tuple[Array, Array, Array]:
        """Every coupled pair of features, once, with its weight."""
        raise NotImplementedError

    @property
    def n_pairs(self) -> int:
        raise NotImplementedError

    def spread(self, weights: Array, x: Array) -> Array:
        """``sum_j w_ij x_j`` for every feature i, with `weights` in place of the parameters."""
        raise NotImplementedError


class Edges(Couplings):
    """``-sum_e w_e x[first_e] x[second_e]``, over a list of pairs of features."""

    def __init__(self, first: ArrayLike, second: ArrayLike, weights: ArrayLike) -> None:
        self.first, self.second = (np.array(ends, dtype=np.int32) for ends in (first, second))
        if self.first.shape != self.second.shape:
            raise ValueError(f"Edges have ends of shapes {self.first.shape} and {self.second.shape}")
        super().__init__(finite_copy("Edge weights", weights, self.first.shape))

    @property
    def n_pairs(self) -> int:
        return self.first.size

    def pairs(self) -> tuple[Array, Array, Array]:
        return self.first.ravel(), self.second.ravel(), self.parameters.ravel()

    def spread(self, weights: Array, x: Array) -> Array:
        first, second, weights = self.first.ravel(), self.second.ravel(), weights.ravel()
        into_first = np.bincount(first, weights * x[second], x.size)
        return into_first + np.bincount(second, weights * x[first], x.size)

    def _matrix(self, n_features: int) -> sp.coo_array:
        first, second, weights = self.pairs()
        return sp.coo_array((weights, (first, second)), shape=(n_features, n_features))

    def energy(self, x: Array) -> Array:
        columns = np.ascontiguousarray(x.T)
        return -np.einsum("ir,ir->r", columns, (self._matrix(len(columns)) @ columns).reshape(columns.shape))

    def add_fields(self, x: Array, fields: Array) -> None:
        matrix, columns = self._matrix(x.shape[1]), np.ascontiguousarray(x.T)
        fields += (matrix @ columns + matrix.T @ columns).reshape(columns.shape).T

    def gradient(self, x: Array, weights: Array) -> Array:
        first, second, _ = self.pairs()
        total = np.zeros(first.size)
        for rows in row_chunks(len(x), first.size):
            total -= weights[rows] @ (x[rows][:, first] * x[rows][:, second])
        return total.reshape(self.parameters.shape)


class Block(Couplings):
    """``-x[first] @ W @ x[second]``: every unit of one group joined to every unit of another.

    Within one group, W is symmetric with zeros between a unit and itself, and each pair
    counts once. The gradient then holds a pair's derivative at both of its entries.
    """

    def __init__(self, first: Array, second: Array, weights: ArrayLike, width: int = 1) -> None:
        self.first, self.second, self.width = first, second, width
        self.within = bool(first[0] == second[0])
        super().__init__(finite_copy("Weights", weights, (first.size, second.size)))
        if self.within and np.ndim(weights) == 0:
            self.parameters[~self.present()] = 0
        self.validate()

    def present(self) -> Array:
        """Which entries of W are edges."""
        if not self.within:
            return np.ones(self.parameters.shape, dtype=bool)
        unit = np.arange(self.first.size) // self.width
        return unit[:, None] != unit

    @property
    def n_pairs(self) -> int:
        n = self.first.size
        return n * (n - self.width) // 2 if self.within else self.parameters.size

    def pairs(self) -> tuple[Array, Array, Array]:
        rows, columns = np.nonzero(np.triu(self.present()) if self.within else self.present())
        return self.first[rows], self.second[columns], self.parameters[rows, columns]

    def spread(self, weights: Array, x: Array) -> Array:
        sums = np.zeros(x.size)
        sums[self.first] = weights @ x[self.second]
        sums[self.second] = x[self.first] @ weights
        return sums

    def energy(self, x: Array) -> Array:
        product = x[:, as_slice(self.first)] @ self.parameters
        return (-0.5 if self.within else -1.0) * np.einsum("ri,ri->r", product, x[:, as_slice(self.second)])

    def add_fields(self, x: Array, fields: Array) -> None:
        first, second = as_slice(self.first), as_slice(self.second)
        fields[:, second] += x[:, first] @ self.parameters
        if not self.within:
            fields[:, first] += x[:, second] @ self.parameters.T

    def gradient(self, x: Array, weights: Array) -> Array:
        moments = (x[:, as_slice(self.first)].T * weights) @ x[:, as_slice(self.second)]
        return -0.5 * (moments + moments.T) * self.present() if self.within else -moments

    def validate(self) -> None:
        super().validate()
        if not self.within:
            return
        weights, n_units = self.parameters, self.first.size // self.width
        if weights.reshape(n_units, self.width, n_units, self.width).diagonal(axis1=0, axis2=2).any():
            raise ValueError("A unit cannot be joined to itself: the weights' diagonal must be zero")
        if not all(np.array_equal(weights[a, b], weights[b, a].T) for a, b in upper_tiles(len(weights))):
            raise ValueError("Weights within one group must be symmetric; try (W + W.T) / 2")


def as_slice(indices: Array) -> slice | Array:
    """Consecutive indices as a slice, which NumPy serves without a copy."""
    if indices.size and indices[-1] - indices[0] == indices.size - 1 and (indices[1:] > indices[:-1]).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def upper_tiles(size: int) -> Iterator[tuple[slice, ...]]:
    """A square matrix's upper half, in tiles that can be transposed within the cache."""
    spans = [slice(start, start + TILE) for start in range(0, size, TILE)]
    return itertools.combinations_with_replacement(spans, 2)


def row_chunks(n_rows: int, entries_per_row: int) -> list[slice]:
    """Cut rows into runs of about `CHUNK` entries."""
    step = max(1, CHUNK // max(1, entries_per_row))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
