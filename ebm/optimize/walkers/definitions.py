"""Derived features as flat arrays, and the queue that brings them up to date level by level."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.kernels.compiler.jit import inline
from ebm.kernels.csr import CSR
from ebm.problems.derived import INDICATOR, LOOKUP, Derived
from ebm.runtime.checks import Array

END, IDLE = -1, -2


class Definitions(NamedTuple):
    """As in `Derived`. Their rows follow those of the constraints."""

    first: int
    kinds: Array
    levels: Array
    row_starts: Array
    row_owners: Array
    """For every row, its derived feature, or `END` for a constraint's."""
    zeros: Array
    """For every row, the load at which its value is 0."""
    lookups: Array
    cells: Array
    readers: CSR
    """For each variable, the lookups that it indexes."""

    @classmethod
    def of(cls, derived: Derived, n_constraints: int, slack: Array) -> Definitions:
        """`slack` is how far rounding may take the load of each row below its bound."""
        rows, lookups = derived.rows, np.flatnonzero(derived.kinds == LOOKUP)
        least = np.where(rows.is_whole, np.ceil(rows.lower - rows.tolerance), rows.lower - slack)
        zeros = np.where(derived.kinds[derived.row_owners] == INDICATOR, least, rows.lower)
        entries = derived.lookups[lookups, :2].ravel(), lookups.repeat(2)
        readers = sp.coo_array((np.ones(2 * lookups.size), entries), (len(derived.variables), derived.count))
        return cls(
            first=derived.first,
            kinds=derived.kinds,
            levels=derived.levels,
            row_starts=n_constraints + derived.row_starts,
            row_owners=np.r_[np.full(n_constraints, END), derived.row_owners],
            zeros=np.r_[np.zeros(n_constraints), zeros],
            lookups=derived.lookups,
            cells=derived.cells,
            readers=CSR.from_scipy(readers),
        )


class LevelQueue(NamedTuple):
    """A linked list of derived features for each level."""

    heads: Array
    following: Array

    @classmethod
    def empty(cls, derived: Derived) -> LevelQueue:
        return cls(np.full(derived.depth, END), np.full(derived.count, IDLE))


@inline
def push(definitions: Definitions, queue: LevelQueue, number: int) -> None:
    if number != END and queue.following[number] == IDLE:
        level = definitions.levels[number]
        queue.following[number], queue.heads[level] = queue.heads[level], number


@inline
def pop(queue: LevelQueue, level: int) -> int:
    number = queue.heads[level]
    queue.heads[level], queue.following[number] = queue.following[number], IDLE
    return number


@inline
def row_value(definitions: Definitions, rows: Array, row: int) -> float:
    return rows[row].load + rows[row].shift - definitions.zeros[row]


@inline
def value_of(definitions: Definitions, rows: Array, values: Array, number: int) -> float:
    lookups, kind = definitions.lookups, definitions.kinds[number]
    if kind == LOOKUP:
        a, b = values[lookups[number, 0]], values[lookups[number, 1]]
        return definitions.cells[lookups[number, 2] + a * lookups[number, 3] + b]
    greatest = -np.inf
    for row in range(definitions.row_starts[number], definitions.row_starts[number + 1]):
        greatest = max(greatest, row_value(definitions, rows, row))
    if kind == INDICATOR:
        return 1.0 if greatest >= 0 else 0.0
    return greatest
