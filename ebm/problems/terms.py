"""Polynomials and constraints as flat arrays, which is how a problem keeps them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ebm.kernels.precision import EPSILON, sum_rounding
from ebm.runtime.checks import Array

EXACT_BELOW = 2.0**53
"""Sums of whole numbers below this are not rounded."""
CONSTANT_ROUNDINGS, COEFFICIENT_ROUNDINGS = 64, 512
"""A user's own arithmetic may have moved the constants, and the smallest coefficient, by so many epsilon."""
MAX_COEFFICIENT = 1e100
BIG_M = 1e6
"""A coefficient is a big M if it is this many times the rest of its row."""
MAX_TERMS = 20_000_000

Monomials: TypeAlias = dict[tuple[int, ...], float]
"""The coefficient of each product of features. The empty product holds the constant."""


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
        degrees = np.fromiter(map(len, monomials), int)
        return cls(np.array(rows, int), np.array(weights, float), degrees, features)

    @classmethod
    def products(cls, rows: ArrayLike, weights: ArrayLike, *factors: ArrayLike) -> Terms:
        """Terms of one degree, from arrays that broadcast against each other."""
        require_few_terms(np.broadcast(rows, weights, *factors).size)
        rows, weights, *columns = (array.ravel() for array in np.broadcast_arrays(rows, weights, *factors))
        features = np.stack(columns, axis=1).ravel().astype(np.int64)
        return cls(rows.astype(int), weights.astype(float), np.full(rows.size, len(columns)), features)

    @classmethod
    def join(cls, parts: Sequence[Terms]) -> Terms:
        return cls(*map(np.concatenate, zip(NO_TERMS, *parts, strict=True)))

    def added_to(self, polynomial: Monomials) -> Monomials:
        total, features = dict(polynomial), iter(self.features.tolist())
        for weight, degree in zip(self.weights.tolist(), self.degrees.tolist(), strict=True):
            monomial = tuple(sorted(itertools.islice(features, degree)))
            total[monomial] = total.get(monomial, 0.0) + weight
        return total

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
        linear_ends = self.weights * np.array([low, high])[:, self.features[firsts]]
        ends = np.where(self.degrees == 1, linear_ends, ends)
        return ends.min(axis=0), ends.max(axis=0)

    def validate(self, name: str) -> None:
        if not (np.abs(self.weights) <= MAX_COEFFICIENT).all():
            raise ValueError(f"The coefficients of {name} must be finite, and {MAX_COEFFICIENT} at most")


NO_TERMS = Terms.of([])


def require_few_terms(count: int) -> None:
    if count > MAX_TERMS:
        raise ValueError(f"Written out, this problem has {count:,} terms or more; the limit is {MAX_TERMS:,}")


@dataclass
class Constraints:
    """Each row's load should lie within its bounds. A finite weight is the cost of each unit beyond.

    The fields from `lower` on are arrays, for which one number for all rows may be given.
    """

    terms: Terms
    count: int
    name: Callable[[int], Hashable]
    lower: Any = -np.inf
    upper: Any = np.inf
    weights: Any = np.inf
    constant_sizes: Any = 0.0
    """The sum of the sizes of the constants that went into each row's bounds."""
    has_fractions: Any = False
    """Whether each row holds a feature that need not be whole."""

    def __post_init__(self) -> None:
        self.terms.validate("a constraint")
        self.lower = np.full(self.count, self.lower, float)
        self.upper = np.full(self.count, self.upper, float)
        self.weights = np.full(self.count, self.weights, float)
        bounds = np.abs(np.nan_to_num([self.lower, self.upper], posinf=0, neginf=0))
        self.constant_sizes = np.maximum(self.constant_sizes, bounds.max(axis=0))

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"name": [self.name(row) for row in range(self.count)]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, name=state["name"].__getitem__)

    def select(self, is_kept: Array) -> Constraints:
        kept, terms = np.flatnonzero(is_kept), self.terms.select(is_kept[self.terms.rows])
        names = [self.name(row) for row in kept.tolist()]
        columns = (column[kept] for column in (self.lower, self.upper, self.weights, self.constant_sizes))
        return Constraints(
            terms._replace(rows=kept.searchsorted(terms.rows)), kept.size, names.__getitem__, *columns
        )

    @classmethod
    def join(cls, parts: Sequence[Constraints]) -> Constraints:
        starts = np.cumsum([0, *(part.count for part in parts)])
        terms = Terms.join([part.terms for part in parts])
        terms.rows[:] += starts[:-1].repeat([part.terms.rows.size for part in parts])

        def name(row: int) -> Hashable:
            number = int(starts.searchsorted(row, side="right")) - 1
            return parts[number].name(row - int(starts[number]))

        columns = ([part.lower, part.upper, part.weights, part.constant_sizes] for part in parts)
        return cls(terms, int(starts[-1]), name, *np.hstack([np.zeros((4, 0)), *columns]))

    def tightened(self, low: Array, high: Array, is_two_valued: Array) -> Constraints:
        """The same constraints, with the least big M that does where a whole one cancels a whole bound.

        In ``0.001 x <= 1e12 (1 - y)``, the rounding of 1e12 would otherwise excuse x = 15 at y = 1.
        """
        terms, sign = self.terms, np.where(np.isinf(self.lower), 1, -1)
        bound = sign * np.where(sign > 0, self.upper, self.lower)
        is_large = (np.abs(bound) >= BIG_M) & (self.constant_sizes < EXACT_BELOW) & (bound == np.floor(bound))
        if not (is_large := is_large & (np.isinf(self.lower) != np.isinf(self.upper))).any():
            return self
        row, feature = terms.rows, terms.features[terms.degrees.cumsum() - terms.degrees]
        weights = sign[row] * terms.weights
        least, most = terms._replace(weights=weights).ranges(low, high)
        is_big = is_large[row] & (terms.degrees == 1) & is_two_valued[feature] & (weights % 1 == 0)
        is_big &= np.abs(bound[row] - most) * BIG_M <= np.abs(weights)
        is_big &= self.total(is_big)[row] == 1
        is_big &= self.total(np.maximum(-least, most) * ~is_big)[row] * BIG_M <= np.abs(weights)
        row, feature, rest = row[is_big], feature[is_big], self.total(most * ~is_big)[row[is_big]]
        room, is_rising = bound[row] - most[is_big], weights[is_big] > 0
        binding, slack = np.where(is_rising, [high[feature], low[feature]], [low[feature], high[feature]])
        weight = np.ceil(np.maximum(rest - room, 0) / np.abs(binding - slack)) * np.sign(binding - slack)
        bound[row] = room + weight * binding
        weights[is_big] = weight
        sizes = self.constant_sizes.copy()
        sizes[row] = 0.0
        lower, upper = np.where(sign > 0, self.lower, -bound), np.where(sign > 0, bound, self.upper)
        terms = terms._replace(weights=sign[terms.rows] * weights)
        return replace(self, terms=terms, lower=lower, upper=upper, constant_sizes=sizes)

    @property
    def is_hard(self) -> Array:
        return np.isinf(self.weights)

    @cached_property
    def scale(self) -> Array:
        """Each row's largest coefficient."""
        largest = np.zeros(self.count)
        np.maximum.at(largest, self.terms.rows, np.abs(self.terms.weights))
        return np.where(largest > 0, largest, 1.0)

    @cached_property
    def is_whole(self) -> Array:
        return (self.total(self.terms.weights % 1 != 0) == 0) & np.logical_not(self.has_fractions)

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
        return np.bincount(self.terms.rows, per_term, self.count)

    def excess(self, x: Array) -> Array:
        """How far each load lies beyond its bounds; 0 where rounding could explain that."""
        values = self.terms.values(x)
        loads = self.total(values)
        beyond = np.maximum(self.lower - loads, loads - self.upper)
        rounding = sum_rounding(self.total(np.abs(values)), self.total(values != 0), self.exact_below)
        return np.where(beyond > self.tolerance + rounding, beyond, 0.0)
