"""Problems on lists of numbers: the knapsack, assignment and number partitioning."""

from __future__ import annotations

import heapq

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.checks import Array, finite_copy, numeric
from ebm.problems.problem import Problem
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family

MAX_KNAPSACK_TABLE = 200_000_000
"""A knapsack of whole weights is solved exactly up to this many items times capacity."""


def knapsack(values: ArrayLike, weights: ArrayLike, capacity: ArrayLike) -> Problem:
    """The most valuable items that fit. An item's variable, in "chosen", is 1 if it is packed.

    For several limits, `weights` has a row for each entry of `capacity`.

    >>> import ebm
    >>> ebm.minimize(knapsack(values=[7, 3], weights=[5, 9], capacity=11))["chosen"]
    array([1, 0])
    """
    worth, limits = _list("values", values), _list("capacity", np.atleast_1d(numeric("capacity", capacity)))
    loads, n = np.atleast_2d(finite_copy("weights", weights)), worth.size
    if loads.shape != (limits.size, n):
        raise ValueError(f"weights must have a number for each of {n} values and {limits.size} capacities")
    problem, items = Problem(), np.arange(n)
    problem.variables.add(Family("chosen", range(n), (n,)))
    problem.write_objective(Terms.products(0, worth, items))
    terms = Terms.products(np.arange(limits.size)[:, None], loads, items)
    names = ["capacity"] if np.ndim(capacity) == 0 else [("capacity", row) for row in range(limits.size)]
    problem.write_constraints(Constraints.of(terms, limits.size, names.__getitem__, upper=limits))
    problem.sense = "maximize"
    is_simple = limits.size == 1 and limits[0] >= 0 and (loads >= 0).all() and not (loads % 1).any()
    if is_simple and (n + 32) * limits[0] <= MAX_KNAPSACK_TABLE:
        problem.guess = _pack_exactly(worth, loads[0], int(limits[0] + 1e-6))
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
    """Give each row of `costs` a "column" of its own, at the least total cost.

    >>> import ebm
    >>> ebm.minimize(assignment([[4, 1, 3], [2, 0, 5], [3, 2, 2]])).state
    {0: 1, 1: 0, 2: 2}
    """
    from scipy.optimize import linear_sum_assignment

    table, problem = finite_copy("costs", costs), Problem()
    if table.ndim != 2 or not 0 < len(table) <= table.shape[1]:
        raise ValueError(f"costs must be a matrix with no more rows than columns, not of shape {table.shape}")
    (n, k), features = table.shape, np.arange(table.size).reshape(table.shape)
    problem.variables.add(Family("column", range(n), (n,), options=range(k), is_permutation=n == k))
    problem.write_objective(Terms.products(0, table, features))
    if n < k:
        takers = Terms.products(np.arange(k), 1, features)
        problem.write_constraints(Constraints.of(takers, k, lambda row: ("column", row), upper=1))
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
    sizes, problem = _list("numbers", numbers), Problem()
    problem.variables.add(Family("side", range(sizes.size), (sizes.size,), low=-1, step=2))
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


def _list(name: str, values: ArrayLike) -> Array:
    array = finite_copy(name, values)
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{name} must be a list of one number or more, not of shape {array.shape}")
    return array
