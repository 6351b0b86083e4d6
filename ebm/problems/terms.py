"""Polynomials and constraints as flat arrays, which is how a problem keeps them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.checks import Array
from ebm.kernels.moves.ledger import sum_rounding
from ebm.problems.expressions import MAX_TERMS, Monomials

EPSILON = float(np.finfo(float).eps)
EXACT_BELOW = 2.0**53
"""Sums of whole numbers below this are not rounded."""
CONSTANT_ROUNDINGS, COEFFICIENT_ROUNDINGS = 64, 512
"""A user's own arithmetic may have moved the constants, and the smallest coefficient, by so many epsilon."""
MAX_COEFFICIENT = 1e100


class Terms(NamedTuple):
    """Term t adds ``weights[t]`` times the product of its `degrees[t]` features to row ``rows[t]``."""

    rows: Array
    weights: Array
    degrees: Array
    features: Array

    @classmethod
    def of(cls, polynomials: Sequence[Monomials]) -> Terms:
        """A row for each polynomial, without its constant."""
        kept = [(row, w, m) for row, terms in enumerate(polynomials) for m, w in terms.items() if m and w]
        rows, weights, monomials = zip(*kept, strict=True) if kept else ((), (), ())
        features = np.fromiter(itertools.chain.from_iterable(monomials), np.int64)
        return cls(
            np.array(rows, int), np.array(weights, float), np.fromiter(map(len, monomials), int), features
        )

    @classmethod
    def products(cls, rows: ArrayLike, weights: ArrayLike, *factors: ArrayLike) -> Terms:
        """Terms of one degree, from arrays that broadcast against each other."""
        require_few_terms(np.broadcast(rows, weights, *factors).size)
        rows, weights, *columns = (array.ravel() for array in np.broadcast_arrays(rows, weights, *factors))
        features = np.stack(columns, axis=1).ravel().astype(np.int64)
        return cls(rows.astype(int), weights.astype(float), np.full(rows.size, len(columns)), features)

    @classmethod
    def join(cls, parts: Sequence[Terms]) -> Terms:
        return cls(*map(np.concatenate, zip(cls.of([]), *parts, strict=True)))

    def select(self, is_kept: Array) -> Terms:
        features = self.features[is_kept.repeat(self.degrees)]
        return Terms(self.rows[is_kept], self.weights[is_kept], self.degrees[is_kept], features)

    def sorted_by_row(self) -> Terms:
        order = self.rows.argsort(kind="stable")
        features = self.features[self.rows.repeat(self.degrees).argsort(kind="stable")]
        return Terms(self.rows[order], self.weights[order], self.degrees[order], features)

    def values(self, x: Array) -> Array:
        return self.weights * np.multiply.reduceat(x[self.features], self.degrees.cumsum() - self.degrees)

    def ranges(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Bounds on each term, where each feature lies from `low` to `high`."""
        firsts = self.degrees.cumsum() - self.degrees
        largest = self.values(np.maximum(np.abs(low), np.abs(high)).astype(float))
        may_change_sign = np.minimum.reduceat(low[self.features], firsts) < 0
        ends = np.array([np.where(may_change_sign, -largest, 0.0), largest])
        is_linear = self.degrees == 1
        ends[:, is_linear] = (self.weights * [low[self.features[firsts]], high[self.features[firsts]]])[
            :, is_linear
        ]
        return ends.min(axis=0), ends.max(axis=0)

    def validate(self, name: str) -> None:
        if not (np.abs(self.weights) <= MAX_COEFFICIENT).all():
            raise ValueError(f"The coefficients of {name} must be finite, and {MAX_COEFFICIENT} at most")


def require_few_terms(count: int) -> None:
    if count > MAX_TERMS:
        raise ValueError(
            f"Written out in full, this problem has {count:,} terms or more; the limit is {MAX_TERMS:,}"
        )


@dataclass(frozen=True)
class Constraints:
    """Each row's load should lie within its bounds. A finite weight is the cost of each unit beyond."""

    terms: Terms
    lower: Array
    upper: Array
    weights: Array
    constant_sizes: Array
    """The sum of the sizes of the constants that went into each row's bounds."""
    name: Callable[[int], Hashable]

    @classmethod
    def of(
        cls,
        terms: Terms,
        count: int,
        name: Callable[[int], Hashable],
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        weights: ArrayLike = np.inf,
        constant_sizes: ArrayLike = 0.0,
    ) -> Constraints:
        least, most, costs, sizes = (
            np.full(count, x, float) for x in (lower, upper, weights, constant_sizes)
        )
        bounds = np.abs(np.nan_to_num([least, most], posinf=0, neginf=0)).max(axis=0)
        return cls(terms, least, most, costs, np.maximum(sizes, bounds), name)

    @classmethod
    def join(cls, parts: Sequence[Constraints]) -> Constraints:
        starts = np.cumsum([0, *(part.lower.size for part in parts)])
        terms = Terms.join([part.terms for part in parts])
        terms.rows[:] += starts[:-1].repeat([part.terms.rows.size for part in parts])

        def name(row: int) -> Hashable:
            number = int(starts.searchsorted(row, side="right")) - 1
            return parts[number].name(row - int(starts[number]))

        lower, upper, weights, constant_sizes = (
            np.concatenate([[], *(getattr(part, column) for part in parts)])
            for column in ("lower", "upper", "weights", "constant_sizes")
        )
        return cls(terms, lower, upper, weights, constant_sizes, name)

    @property
    def is_hard(self) -> Array:
        return np.isinf(self.weights)

    @cached_property
    def scale(self) -> Array:
        """Each row's largest coefficient."""
        largest = np.zeros(self.lower.size)
        np.maximum.at(largest, self.terms.rows, np.abs(self.terms.weights))
        return np.where(largest > 0, largest, 1.0)

    @cached_property
    def is_whole(self) -> Array:
        return np.bincount(self.terms.rows, self.terms.weights % 1 != 0, self.lower.size) == 0

    @cached_property
    def exact_below(self) -> Array:
        """Up to this sum of the sizes of its active terms, a row's load is exact."""
        return np.where(self.is_whole, EXACT_BELOW, 0.0)

    @cached_property
    def tolerance(self) -> Array:
        """What rounding may have done to each row's bounds. `excess` adds what it may do to a load."""
        smallest, sizes = self.scale.copy(), np.abs(self.terms.weights)
        np.minimum.at(smallest, self.terms.rows, np.where(sizes > 0, sizes, np.inf))
        smallest[self.total(sizes) == 0] = 0.0
        tolerance = EPSILON * (CONSTANT_ROUNDINGS * self.constant_sizes + COEFFICIENT_ROUNDINGS * smallest)
        # A whole load that passes a large whole bound by 1 breaks it.
        under_one = np.minimum(tolerance, 1e-3 + 2 * EPSILON * self.constant_sizes)
        return np.where(self.constant_sizes < self.exact_below, under_one, tolerance)

    def total(self, per_term: Array) -> Array:
        return np.bincount(self.terms.rows, per_term, self.lower.size)

    def excess(self, x: Array) -> Array:
        """How far each load lies beyond its bounds; 0 where rounding could explain that."""
        values = self.terms.values(x)
        loads = self.total(values)
        beyond = np.maximum(self.lower - loads, loads - self.upper)
        rounding = sum_rounding(self.total(np.abs(values)), self.total(values != 0), self.exact_below)
        return np.where(beyond > self.tolerance + rounding, beyond, 0.0)
