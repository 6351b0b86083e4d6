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
from ebm.problems.expressions import MAX_TERMS, Monomials

TOLERANCE = 1e-10
"""A load may pass its bound by this, times the constraint's largest number."""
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

    def values(self, x: Array) -> Array:
        return self.weights * np.multiply.reduceat(x[self.features], self.degrees.cumsum() - self.degrees)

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
    ) -> Constraints:
        return cls(
            terms,
            np.full(count, lower, float),
            np.full(count, upper, float),
            np.full(count, weights, float),
            name,
        )

    @classmethod
    def join(cls, parts: Sequence[Constraints]) -> Constraints:
        starts = np.cumsum([0, *(part.lower.size for part in parts)])
        terms = Terms.join([part.terms for part in parts])
        terms.rows[:] += starts[:-1].repeat([part.terms.rows.size for part in parts])

        def name(row: int) -> Hashable:
            number = int(starts.searchsorted(row, side="right")) - 1
            return parts[number].name(row - int(starts[number]))

        lower, upper, weights = (
            np.concatenate([[], *(getattr(part, column) for part in parts)])
            for column in ("lower", "upper", "weights")
        )
        return cls(terms, lower, upper, weights, name)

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
    def tolerance(self) -> Array:
        bound = np.abs(np.nan_to_num([self.lower, self.upper], posinf=0, neginf=0)).max(axis=0)
        tolerance = TOLERANCE * np.maximum(bound, self.scale)
        # Sums of whole numbers are exact, so only the bound can have been rounded.
        return np.where(self.is_whole, np.minimum(tolerance, 1e-3), tolerance)

    def excess(self, x: Array) -> Array:
        """How far each load lies beyond its bounds; 0 within the tolerance."""
        loads = np.bincount(self.terms.rows, self.terms.values(x), self.lower.size)
        beyond = np.maximum(self.lower - loads, loads - self.upper)
        return np.where(beyond > self.tolerance, beyond, 0.0)
