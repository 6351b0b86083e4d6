"""Problems on lists of numbers: the knapsack, assignment and number partitioning."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.checks import Array, finite_copy, numeric
from ebm.graph.labels import align, is_frame, is_series
from ebm.problems.problem import Problem
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family

MAX_KNAPSACK_TABLE = 200_000_000
"""A knapsack of whole weights is solved exactly up to this many items times capacity."""


def knapsack(values: ArrayLike, weights: ArrayLike, capacity: ArrayLike) -> Problem:
    """The most valuable items that fit. An item's variable, in "chosen", is 1 if it is packed.

    For several limits, `weights` has a row for each entry of `capacity`. A dict, Series or DataFrame
    is matched by label, and names the items.

    >>> import ebm
    >>> ebm.minimize(knapsack(values=[7, 3], weights=[5, 9], capacity=11))["chosen"]
    array([1, 0])
    """
    labels = _labels_of(values) or _labels_of(weights)
    limit_labels = _labels_of(capacity) or (_labels_of(weights, axis=0) if is_frame(weights) else None)
    worth = _list("values", align("values", values, labels))
    limits = _list("capacity", np.atleast_1d(numeric("capacity", align("capacity", capacity, limit_labels))))
    weights = align("weights", weights, *([limit_labels, labels] if is_frame(weights) else [labels]))
    loads, n = np.atleast_2d(finite_copy("weights", weights)), worth.size
    if loads.shape != (limits.size, n):
        raise ValueError(f"weights must have a number for each of {n} values and {limits.size} capacities")
    problem, items = Problem(), np.arange(n)
    problem.variables.add(_family("chosen", labels, n))
    problem.write_objective(Terms.products(0, worth, items))
    terms = Terms.products(np.arange(limits.size)[:, None], loads, items)
    is_single = np.ndim(capacity) == 0 and not isinstance(capacity, Mapping)
    names = ["capacity"] if is_single else [("capacity", row) for row in limit_labels or range(limits.size)]
    constraints = Constraints.of(terms, limits.size, names.__getitem__, upper=limits)
    problem.write_constraints(constraints)
    problem.sense = "maximize"
    is_simple = limits.size == 1 and limits[0] >= 0 and (loads >= 0).all() and not (loads % 1).any()
    if is_simple and (n + 32) * limits[0] <= MAX_KNAPSACK_TABLE:
        problem.guess = _pack_exactly(worth, loads[0], int(limits[0] + constraints.tolerance[0]))
        problem.bound = float((worth * problem.guess).sum())
    else:
        problem.guess = _pack_greedily(worth, loads, limits)
    return problem


def _pack_exactly(worth: Array, loads: Array, limit: int) -> Array:
    best, takes, sizes = np.zeros(limit + 1), [], np.minimum(loads, limit + 1).astype(int).tolist()
    for value, size in zip(worth, sizes, strict=True):
        with_item = best[: best.size - size] + value
        takes.append(np.packbits(with_item > best[size:]))
        np.maximum(best[size:], with_item, out=best[size:])
    chosen = np.zeros(worth.size, np.int64)
    for item in reversed(range(worth.size)):
        if (room := limit - sizes[item]) >= 0 and np.unpackbits(takes[item][room // 8])[room % 8]:
            chosen[item], limit = 1, room
    return chosen


def _pack_greedily(worth: Array, loads: Array, limits: Array) -> Array:
    bulk = (np.abs(loads) / (np.abs(limits[:, None]) + 1e-100)).sum(axis=0)
    chosen, room = np.zeros(worth.size, np.int64), limits.copy()
    for item in np.argsort(-worth / (bulk + 1e-100)):
        if worth[item] > 0 and (loads[:, item] <= room).all():
            chosen[item], room = 1, room - loads[:, item]
    return chosen


def assignment(costs: ArrayLike, *, maximize: bool = False) -> Problem:
    """Give each row of `costs` a "column" of its own, at the least total cost. A DataFrame names both.

    >>> import ebm
    >>> ebm.minimize(assignment([[4, 1, 3], [2, 0, 5], [3, 2, 2]])).state
    {0: 1, 1: 0, 2: 2}
    """
    from scipy.optimize import linear_sum_assignment

    row_labels, column_labels = _labels_of(costs, axis=0), _labels_of(costs)
    table, problem = finite_copy("costs", align("costs", costs, row_labels, column_labels)), Problem()
    if table.ndim != 2 or not 0 < len(table) <= table.shape[1]:
        raise ValueError(f"costs must be a matrix with no more rows than columns, not of shape {table.shape}")
    (n, k), features = table.shape, np.arange(table.size).reshape(table.shape)
    options = column_labels or range(k)
    problem.variables.add(_family("column", row_labels, n, options=options, is_permutation=n == k))
    problem.write_objective(Terms.products(0, table, features))
    if n < k:
        takers = Terms.products(np.arange(k), 1, features)
        problem.write_constraints(Constraints.of(takers, k, lambda row: ("column", options[row]), upper=1))
    rows, columns = linear_sum_assignment(table, maximize)
    problem.sense = "maximize" if maximize else "minimize"
    problem.guess, problem.bound = columns.astype(np.int64), float(table[rows, columns].sum())
    return problem


def number_partition(numbers: ArrayLike) -> Problem:
    """Give each number a "side", -1 or +1, to minimise the difference between the two sums.

    >>> import ebm
    >>> ebm.minimize(number_partition([4, 5, 6, 7, 8])).objective
    0.0
    """
    labels, problem = _labels_of(numbers), Problem()
    sizes = _list("numbers", align("numbers", numbers, labels))
    problem.variables.add(_family("side", labels, sizes.size, low=-1, step=2))
    difference = Terms.products(0, sizes, np.arange(sizes.size))
    problem.write_constraints(Constraints.of(difference, 1, lambda _: "balance", 0, 0, weights=1))
    problem.guess, problem.bound = _differencing(sizes), 0.0 if (sizes % 1).any() else float(sizes.sum() % 2)
    return problem


def _differencing(sizes: Array) -> Array:
    """Karmarkar and Karp's rule: put the two largest on opposite sides, and keep their difference."""
    heap, opposites = sorted(zip((-np.abs(sizes)).tolist(), range(sizes.size), strict=True)), []
    while len(heap) > 1:
        (larger, kept), (smaller, other) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (larger - smaller, kept))
        opposites.append((other, kept))
    sides = np.ones(sizes.size, np.int64)
    for other, kept in reversed(opposites):
        sides[other] = -sides[kept]
    return np.where(sizes < 0, -sides, sides)


def _labels_of(values: Any, axis: int = -1) -> Sequence[Hashable] | None:
    """The keys of a dict, or an axis of a Series or DataFrame. Positions, in any order, are a range."""
    if not (isinstance(values, Mapping) or is_series(values) or is_frame(values)):
        return None
    labels = list(values if isinstance(values, Mapping) else values.axes[axis])
    return range(len(labels)) if set(labels) == set(range(len(labels))) else labels


def _family(name: str, labels: Sequence[Hashable] | None, size: int, **kind: Any) -> Family:
    """A dict of variables where there are labels other than positions, and else an array."""
    if isinstance(labels, list):
        return Family(name, labels, labels, **kind)
    return Family(name, range(size), (size,), **kind)


def _list(name: str, values: ArrayLike) -> Array:
    array = finite_copy(name, values)
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{name} must be a list of one number or more, not of shape {array.shape}")
    return array
