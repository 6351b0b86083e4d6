"""Anneal a graph partition by moving vertices that lie on the cut.

The sizes may stray beyond their bounds at a price for each squared unit. The price tunes itself to
keep that imbalance near a target, which shrinks as the run cools.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.kernels.compiler.jit import inline, kernel
from ebm.kernels.csr import CSR
from ebm.optimize.walkers import index_set
from ebm.optimize.walkers import side as constraints
from ebm.optimize.walkers.index_set import IndexSet
from ebm.optimize.walkers.record import DRAWS, INFEASIBLE, WORK, WalkRecord, accepts, below, keep, signed
from ebm.optimize.walkers.repairs import NONE
from ebm.optimize.walkers.side import Side, SideWalker
from ebm.optimize.walkers.temperatures import placeholder_size
from ebm.optimize.walkers.walker import CoolingStep, geometric_beta
from ebm.problems.graphs import GraphPartition
from ebm.runtime.checks import Array

HOT, COLD = 0.8, 0.2
"""The temperatures of a run, as multiples of the root sum of squares of a vertex's edges, and of one edge."""
FIRST_IMBALANCE, LAST_IMBALANCE = 200.0, 0.3
"""The targets: the first for each part, and the last for all together."""
MOVE_WORK, DRAWS_PER_MOVE = 8, 16
FAR_ODDS, TUNING_ODDS = 16, 32
"""One move in so many takes any vertex to any part, and one tunes the price."""
PRICE_STEP, PRICE_RANGE = 1.01, 1e4
CUT, IMBALANCE, PRICE = range(3)


class Mesh(NamedTuple):
    neighbours: CSR
    is_free: Array
    least: int
    most: int


class Parts(NamedTuple):
    parts: Array
    ties: Array
    """For each vertex and part, the weight of the edges between them."""
    n_cut: Array
    """Each vertex's number of edges in the cut."""
    boundary: IndexSet
    sizes: Array
    totals: Array


@inline
def _imbalance(mesh: Mesh, size: int) -> int:
    beyond = max(mesh.least - size, size - mesh.most, 0)
    return beyond * beyond


@inline
def _cost(cut: float, imbalance: float) -> float:
    return INFEASIBLE * imbalance if imbalance else cut


@inline
def _count_cut(state: Parts, vertex: int, change: int) -> None:
    if change and state.n_cut[vertex] == 0:
        index_set.add(state.boundary, vertex)
    state.n_cut[vertex] += change
    if change and state.n_cut[vertex] == 0:
        index_set.remove(state.boundary, vertex)


@inline
def _move(mesh: Mesh, state: Parts, vertex: int, new: int) -> int:
    neighbours, old, total = mesh.neighbours, state.parts[vertex], 0
    for edge in range(neighbours.start[vertex], neighbours.start[vertex + 1]):
        other = neighbours.column[edge]
        state.ties[other, old] -= neighbours.value[edge]
        state.ties[other, new] += neighbours.value[edge]
        change = signed(state.parts[other] == old) - signed(state.parts[other] == new)
        _count_cut(state, other, change)
        total += change
    _count_cut(state, vertex, total)
    state.parts[vertex] = new
    state.sizes[old] -= 1
    state.sizes[new] += 1
    return 3 * (signed(neighbours.start[vertex + 1]) - signed(neighbours.start[vertex]))


@kernel
def anneal_parts(
    mesh: Mesh, state: Parts, side: Side | None, record: WalkRecord, beta: float, target: float, until: int
) -> None:
    parts, sizes, totals, starts = state.parts, state.sizes, state.totals, mesh.neighbours.start
    key, work, draw = record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + DRAWS_PER_MOVE
        constraints.tune(side, work)
        if draw % (DRAWS_PER_MOVE * TUNING_ODDS) == 0:
            price = totals[PRICE] * (PRICE_STEP if totals[IMBALANCE] > target else 1 / PRICE_STEP)
            totals[PRICE] = min(max(price, 1 / (PRICE_RANGE * beta)), PRICE_RANGE**2 / beta)
        if draw % (DRAWS_PER_MOVE * FAR_ODDS) == 0 or state.boundary.size[0] == 0:
            vertex, new = constraints.suggestion(side, key, draw + 4)
            if vertex == NONE or below(key, draw + 3, 2):
                vertex, new = below(key, draw, parts.size), below(key, draw + 1, sizes.size)
        else:
            vertex = signed(index_set.draw(state.boundary, key, draw))
            if sizes.size == 2:
                new = 1 - parts[vertex]
            else:
                first = signed(starts[vertex])
                new = parts[mesh.neighbours.column[first + below(key, draw + 1, starts[vertex + 1] - first)]]
        old = parts[vertex]
        if new == old or not mesh.is_free[vertex]:
            continue
        gain = _imbalance(mesh, sizes[old] - 1) - _imbalance(mesh, sizes[old])
        gain += _imbalance(mesh, sizes[new] + 1) - _imbalance(mesh, sizes[new])
        cut = state.ties[vertex, old] - state.ties[vertex, new]
        rise = cut + totals[PRICE] * gain
        if not accepts(key, draw + 2, rise - constraints.relief(side), beta):
            continue
        cost = _cost(totals[CUT], totals[IMBALANCE])
        if constraints.is_worth_keeping(
            side, record, cost, _cost(totals[CUT] + cut, totals[IMBALANCE] + gain), work
        ):
            keep(record, parts, constraints.total_cost(side, cost), beta)
        constraints.propose(side, vertex, new)
        is_taken, spent = constraints.allows(side, key, draw + 2, rise, beta)
        work += spent
        if is_taken:
            totals[CUT] += cut
            totals[IMBALANCE] += gain
            work += _move(mesh, state, vertex, new)
    record.clock[WORK], record.clock[DRAWS] = work, draw


class PartitionWalker(SideWalker[Parts]):
    def __init__(self, problem: GraphPartition, values: Array, is_pinned: Array) -> None:
        edges, n = problem.edges, values.size
        self.problem = problem
        half = sp.csr_array((edges.weights, (edges.first, edges.second)), (n, n))
        self.matrix = half + half.T
        self.mesh = Mesh(CSR.from_scipy(self.matrix), ~is_pinned, problem.least, problem.most)
        self.sweep_work = MOVE_WORK * n
        sizes = np.abs(self.matrix.data) if self.matrix.nnz else np.ones(1)
        usual = sizes[sizes < placeholder_size(sizes)]
        # Heavy edges that are common have to be weighed against each other.
        heavy = sizes if usual.size < 0.9 * sizes.size else usual
        hot = HOT * np.sqrt(np.mean(heavy**2) * max(heavy.size / n, 1))
        self.temperatures = float(hot), float(COLD * np.quantile(usual, 0.3))

    def start(self, values: Array, *, is_constrained: bool = False) -> Parts:
        n, k, entries = values.size, self.problem.n_parts, self.matrix.tocoo()
        rows, theirs = entries.row.astype(np.int64), values[entries.col]
        ties = np.bincount(rows * k + theirs, entries.data, n * k).astype(float).reshape(n, k)
        n_cut, sizes = (
            np.bincount(rows[values[rows] != theirs], minlength=n),
            np.bincount(values, minlength=k),
        )
        imbalance = sum(_imbalance(self.mesh, size) for size in sizes.tolist())
        totals = np.array([self.problem.judge(values).objective, imbalance, self.temperatures[1]])
        return Parts(values.copy(), ties, n_cut, IndexSet.of(np.flatnonzero(n_cut), n), sizes, totals)

    def advance(self, state: Parts, record: WalkRecord, step: CoolingStep, side: Side | None = None) -> None:
        beta = geometric_beta(*self.temperatures, step.cooled)
        first = min(FIRST_IMBALANCE * state.sizes.size, state.parts.size)
        target = 1 / geometric_beta(first, LAST_IMBALANCE, step.cooled)
        anneal_parts(self.mesh, state, side, record, beta, target, step.until)

    def current(self, state: Parts) -> tuple[float, Array]:
        return float(_cost(state.totals[CUT], state.totals[IMBALANCE])), state.parts
