"""Variable elimination in the log domain.

Each unit in turn has a *bucket*: the tables that still mention it. Their sum, with the unit
summed out, is a *message*, a new table for a later bucket. A backward pass over the buckets
then gives marginals or draws.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.graph.terms import CHUNK, row_chunks
from ebm.inference.exact.ordering import SECONDS_PER_ENTRY, Order, find_order
from ebm.inference.exact.potentials import Potentials, Scopes, factor_scopes
from ebm.inference.exact.snapshot import Snapshot, choose, finite_or_zero, log_sum_exp
from ebm.inference.exact.structure import CALL_SECONDS, ExactCost, FreeGraph, Method, Task
from ebm.inference.exact.tally import Tally
from ebm.runtime.checks import Array

SECONDS_PER_TABLE = 3e-5
"""What Python spends to plan and to handle a table of any size."""
BYTES_PER_TABLE = 1000
ROWS_AT_ONCE = 4
"""Batches may fill this many chunks, since every table is visited in Python for each batch."""


class Bucket(NamedTuple):
    scope: list[int]
    """Its units in the order of elimination, its own first."""
    inputs: list[tuple[int, tuple[int, ...]]]
    """The number of each table, and the shape that lines it up with `scope`; small ones first."""
    message: int


def plan_elimination(structure: FreeGraph, seconds: float, n_rows: int) -> Elimination | None:
    """An elimination of the free units, unless it is impossible or plainly slower than `seconds`."""
    assert structure.edges is not None
    units = np.flatnonzero(structure.free)
    n_tables = 2 * units.size + structure.edges.shape[1] + sum(len(f.columns) for f in structure.factors)
    if not units.size or not structure.sizes[units].all() or n_tables * SECONDS_PER_TABLE > seconds:
        return None
    factors = list(factor_scopes(structure))
    if any(math.prod(scopes.shape) > 1 << 32 for scopes in factors):
        return None
    cliques = [pair for scopes in factors for pair in itertools.combinations(scopes.units.T, 2)]
    pairs = np.searchsorted(units, np.concatenate([structure.edges, *cliques], axis=1))
    graph = sp.csr_array((np.ones(pairs.shape[1], dtype=bool), tuple(pairs)), shape=(units.size, units.size))
    order = find_order(graph + graph.T, structure.bits[units], seconds, n_rows)
    if order is None:
        return None
    return Elimination(structure, factors, order._replace(units=units[order.units].tolist()), n_tables)


class Elimination(Method):
    name = "elimination"

    def __init__(self, structure: FreeGraph, factors: list[Scopes], order: Order, n_tables: int) -> None:
        self.structure, self.factors, self.order, self.n_tables = structure, factors, order, n_tables
        assert structure.edges is not None
        self.n_inputs = (
            structure.model.n_features
            + int(structure.sizes[structure.edges].prod(axis=0).sum())
            + sum(math.prod(s.shape) * (len(s.units) + s.members.size // _sharers(s)) for s in factors)
        )
        self.entries_per_row = int(order.largest + order.messages + self.n_inputs) // ROWS_AT_ONCE

    def cost(self, n_rows: int, task: Task) -> ExactCost:
        order = self.order
        n_batches = min(n_rows, math.ceil(n_rows * self.entries_per_row / CHUNK))
        seconds = n_batches * self.n_tables * SECONDS_PER_TABLE
        seconds += n_rows * (order.work + 2 * self.n_inputs) * SECONDS_PER_ENTRY
        kept = order.live if task == "log_partition" else order.messages
        return ExactCost(
            CALL_SECONDS + seconds * (3 if task == "marginals" else 1),
            8 * (4 * order.largest + kept + 4 * self.n_inputs) + self.n_tables * BYTES_PER_TABLE,
        )

    @functools.cached_property
    def potentials(self) -> Potentials:
        return Potentials(self.structure, self.factors)

    @functools.cached_property
    def axes(self) -> list[list[int]]:
        """How to transpose each potential so that its units are in the order of elimination."""
        rank = {unit: place for place, unit in enumerate(self.order.units)}
        return [
            [*sorted(range(len(scope)), key=[rank[unit] for unit in scope].__getitem__), len(scope)]
            for scope in self.potentials.scopes
        ]

    @functools.cached_property
    def buckets(self) -> list[Bucket]:
        rank, sizes = {u: place for place, u in enumerate(self.order.units)}, self.structure.sizes.tolist()
        scopes, buckets = [set(scope) for scope in self.potentials.scopes], []
        waiting: dict[int | None, list[int]] = {}
        for number, own in enumerate(scopes):
            waiting.setdefault(min(own, key=rank.__getitem__, default=None), []).append(number)
        for unit in self.order.units:
            numbers = sorted(waiting.pop(unit), key=lambda number: len(scopes[number]))
            scope = sorted(set().union(*(scopes[number] for number in numbers)), key=rank.__getitem__)
            inputs = [(n, (*(sizes[u] if u in scopes[n] else 1 for u in scope), -1)) for n in numbers]
            buckets.append(Bucket(scope, inputs, len(scopes)))
            waiting.setdefault(scope[1] if scope[1:] else None, []).append(len(scopes))
            scopes.append(set(scope[1:]))
        return buckets

    def log_partition(self, snapshot: Snapshot, rows: Array) -> Array:
        return self._forward(snapshot, rows, log_sum_exp, keep=False)[0]

    def marginals(self, snapshot: Snapshot, rows: Array, tally: Tally | None) -> tuple[Array, Array]:
        log_z, tables = self._forward(snapshot, rows, log_sum_exp)
        # A table over no unit has the marginal 1.
        certain = np.ones(len(rows))
        marginals: dict[int, Array] = {}
        for bucket in reversed(self.buckets):
            belief = _joint(bucket, tables) - finite_or_zero(tables.pop(bucket.message))
            np.exp(belief, out=belief)
            belief *= marginals.pop(bucket.message, certain)
            # Undo the sum from its large end, so that small tables read a belief that has shrunk.
            needed = np.maximum.accumulate([shape for _, shape in bucket.inputs]).tolist()
            for (number, shape), outline in zip(bucket.inputs[::-1], needed[::-1], strict=True):
                belief = _sum_to(belief, outline)
                marginals[number] = _sum_to(belief, shape).reshape(*tables[number].shape[:-1], -1)
        found = [marginals.get(n, certain).transpose(_inverse(axes)) for n, axes in enumerate(self.axes)]
        return log_z, self.potentials.means(snapshot, rows, found, tally)

    def draw(
        self, snapshot: Snapshot, rows: Array, n_samples: int, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        log_z, tables = self._forward(snapshot, rows, _best if rng is None else log_sum_exp)
        states = np.nan_to_num(rows).astype(snapshot.model.state_dtype).repeat(n_samples, axis=0)
        for run in row_chunks(len(states), max(len(self.buckets) // 8, self.structure.sizes.max())):
            row, codes = np.arange(run.start, run.stop) // n_samples, dict[int, Array]()
            for (unit, *others), inputs, _ in reversed(self.buckets):
                scores = np.zeros((self.structure.sizes[unit], row.size))
                for number, shape in inputs:
                    table = tables[number].reshape(shape)
                    given = (codes[u] if size > 1 else 0 for u, size in zip(others, shape[1:], strict=False))
                    scores += table[(slice(None), *given, row % table.shape[-1])]
                codes[unit] = choose(scores, rng)
                states[run, unit] = self.potentials.value[self.potentials.first_slot[unit] + codes[unit]]
        return log_z > -np.inf, states.reshape(len(rows), n_samples, -1)

    def _forward(
        self, snapshot: Snapshot, rows: Array, reduce: Callable[[Array], Array], keep: bool = True
    ) -> tuple[Array, dict[int, Array]]:
        """Each row's total over all states, and the tables by number."""
        total, potentials = self.potentials.tables(snapshot, rows)
        tables = {number: table.transpose(self.axes[number]) for number, table in enumerate(potentials)}
        for bucket in self.buckets:
            tables[bucket.message] = reduce(_joint(bucket, tables))
            if not keep:
                for number, _ in bucket.inputs:
                    del tables[number]
        return sum((table for table in tables.values() if table.ndim == 1), total), tables


def _sharers(scopes: Scopes) -> int:
    """How many scopes share one list of joint values."""
    return len(scopes.units) if scopes.is_free.all() else 1


def _joint(bucket: Bucket, tables: dict[int, Array]) -> Array:
    return functools.reduce(np.add, (tables[number].reshape(shape) for number, shape in bucket.inputs))


def _best(table: Array) -> Array:
    return table.max(axis=0)


def _inverse(axes: list[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def _sum_to(table: Array, shape: tuple[int, ...] | list[int]) -> Array:
    """Sum over the axes that `shape` lacks, one at a time: NumPy is slow over many short ones."""
    for axis, size in enumerate(shape):
        if size == 1 < table.shape[axis]:
            table = table.sum(axis=axis, keepdims=True)
    return table
