"""Integer programs as other tools state them, where a variable's range may be left to the constraints."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from ebm.problems.problem import MAX_INTEGER
from ebm.problems.terms import Constraints, Terms
from ebm.runtime.checks import Array

MAX_ROUNDS = 100
"""Each round of propagation carries a bound along one more constraint."""
SLACK = 1e-6
"""Added before a bound is rounded to a whole number, so that rounding errors cut off no value."""


def refuse_continuous(labels: Sequence[Hashable]) -> None:
    if labels:
        others = f" (and {len(labels) - 1:,} more)" if len(labels) > 1 else ""
        raise ValueError(
            f"The variable {labels[0]!r} is continuous{others}; only binary and integer ones can be solved"
        )


def whole_bounds(
    labels: Sequence[Hashable], low: Array, high: Array, cost: Terms, rows: Constraints
) -> tuple[Array, Array]:
    """Finite whole bounds that keep a state of least `cost`. Bounds that are finite already stay."""
    low = np.where(low < -MAX_INTEGER, -np.inf, np.ceil(low - SLACK))
    high = np.where(high > MAX_INTEGER, np.inf, np.floor(high + SLACK))
    if (is_empty := low > high).any():
        raise ValueError(
            f"The bounds of {labels[int(is_empty.argmax())]!r} have no whole number between them"
        )
    for _ in range(MAX_ROUNDS):
        n_open = np.isinf([low, high]).sum()
        if not n_open:
            return low, high
        high = np.where(np.isinf(high), np.maximum(_upper_bounds(1, low, high, cost, rows), low), high)
        low = np.where(np.isinf(low), np.minimum(-_upper_bounds(-1, low, high, cost, rows), high), low)
        if np.isinf([low, high]).sum() == n_open:
            break
    label = labels[int(np.argmax(np.isinf(low) | np.isinf(high)))]
    raise ValueError(
        f"The integer variable {label!r} has no bound within {MAX_INTEGER:.0e} of zero, "
        "and none follows from the constraints; give it a lower and an upper bound"
    )


def _upper_bounds(sign: int, low: Array, high: Array, cost: Terms, rows: Constraints) -> Array:
    """An upper bound on `sign` times each variable, or infinity."""
    terms, n = rows.terms, low.size
    least, most = _loads_of_others(terms, low, high, rows.count)
    is_linear = terms.degrees == 1
    row, slope = terms.rows[is_linear], sign * terms.weights[is_linear]
    variable = terms.select(is_linear).features
    least, most, lower, upper = least[is_linear], most[is_linear], rows.lower[row], rows.upper[row]

    # Beyond `allowed` a constraint is broken, whatever the other variables are.
    allowed = np.full(n, np.inf)
    room = np.where(slope > 0, upper - least, lower - most) / slope
    np.minimum.at(allowed, variable[rows.is_hard[row]], np.floor(room + SLACK)[rows.is_hard[row]])

    # Beyond `needed` no constraint gains, so nothing does unless the objective can.
    needed = low.copy() if sign > 0 else -high
    is_helped = np.isfinite(np.where(slope > 0, lower, upper))
    shortfall = np.where(slope > 0, lower, upper)[is_helped] - np.where(slope > 0, least, most)[is_helped]
    np.maximum.at(needed, variable[is_helped], np.ceil(shortfall / slope[is_helped]))
    may_gain = (cost.degrees > 1) | (sign * cost.weights < 0)
    needed[np.r_[cost.select(may_gain).features, terms.select(~is_linear).features]] = np.inf

    bounds = np.minimum(allowed, np.where(np.isneginf(needed), 0.0, needed))
    return np.where(np.abs(bounds) > MAX_INTEGER, np.inf, bounds)


def _loads_of_others(terms: Terms, low: Array, high: Array, count: int) -> list[Array]:
    """For each term, the least and the greatest sum of the other terms of its row."""
    with np.errstate(invalid="ignore"):
        ranges = terms.ranges(low, high)
    loads = []
    for ends, infinity in zip(ranges, (-np.inf, np.inf), strict=True):
        is_open = ~np.isfinite(ends)
        finite = np.where(is_open, 0.0, ends)
        n_open = np.bincount(terms.rows, is_open, count)[terms.rows] - is_open
        total = np.bincount(terms.rows, finite, count)[terms.rows] - finite
        loads.append(np.where(n_open > 0, infinity, total))
    return loads
