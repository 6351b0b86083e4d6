"""Problems on lists of numbers: the knapsack, assignment and number partitioning."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.labels import align, is_frame, is_series
from ebm.problems.problem import Problem, build_problem
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family
from ebm.runtime.checks import Array, finite_copy, numeric


class Knapsack(NamedTuple):
    values: Array
    weights: Array
    """A row for each limit."""
    limits: Array
    """With their tolerance."""


class Assignment(NamedTuple):
    costs: Array
    maximize: bool


class NumberPartition(NamedTuple):
    numbers: Array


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
    is_single = np.ndim(capacity) == 0 and not isinstance(capacity, Mapping)
    names = ["capacity"] if is_single else [("capacity", row) for row in limit_labels or range(limits.size)]
    terms = Terms.products(np.arange(limits.size)[:, None], loads, np.arange(n))
    fits = Constraints(terms, limits.size, names.__getitem__, upper=limits)
    return build_problem(
        _family("chosen", labels, n),
        sense="maximize",
        objective=Terms.products(0, worth, np.arange(n)),
        constraints=[fits],
        structure=Knapsack(worth, loads, limits + fits.tolerance),
    )


def assignment(costs: ArrayLike, *, maximize: bool = False) -> Problem:
    """Give each row of `costs` a "column" of its own, at the least total cost. A DataFrame names both.

    >>> import ebm
    >>> ebm.minimize(assignment([[4, 1, 3], [2, 0, 5], [3, 2, 2]])).state
    {0: 1, 1: 0, 2: 2}
    """
    row_labels, column_labels = _labels_of(costs, axis=0), _labels_of(costs)
    table = finite_copy("costs", align("costs", costs, row_labels, column_labels))
    if table.ndim != 2 or not 0 < len(table) <= table.shape[1]:
        raise ValueError(f"costs must be a matrix with no more rows than columns, not of shape {table.shape}")
    n, k = table.shape
    options, features = column_labels or range(k), np.arange(n * k).reshape(n, k)
    takers = Terms.products(np.arange(k), 1, features)
    at_most_once = Constraints(takers, k, lambda row: ("column", options[row]), upper=1)
    return build_problem(
        _family("column", row_labels, n, options=options, is_permutation=n == k),
        sense="maximize" if maximize else "minimize",
        objective=Terms.products(0, table, features),
        constraints=[at_most_once] if n < k else [],
        structure=Assignment(table, maximize),
    )


def number_partition(numbers: ArrayLike) -> Problem:
    """Give each number a "side", -1 or +1, to minimise the difference between the two sums.

    >>> import ebm
    >>> ebm.minimize(number_partition([4, 5, 6, 7, 8])).objective
    0.0
    """
    labels = _labels_of(numbers)
    sizes = _list("numbers", align("numbers", numbers, labels))
    difference = Terms.products(0, sizes, np.arange(sizes.size))
    balance = Constraints(difference, 1, lambda _: "balance", 0, 0, weights=1)
    sides = _family("side", labels, sizes.size, low=-1, step=2)
    return build_problem(sides, constraints=[balance], structure=NumberPartition(sizes))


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
