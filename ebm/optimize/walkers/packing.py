"""Anneal disjoint independent sets: one for a clique or an independent set, several for a colouring.

A move puts a vertex from outside into a set and evicts its neighbours there, so that no set ever
holds an edge. The cost is the weight left outside. A pinned vertex has an infinite weight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.kernels.csr import CSR
from ebm.optimize.walkers import index_set
from ebm.optimize.walkers import side as constraints
from ebm.optimize.walkers.index_set import IndexSet
from ebm.optimize.walkers.record import DRAWS, INFEASIBLE, WORK, WalkRecord, accepts, below, keep, signed
from ebm.optimize.walkers.repairs import NONE
from ebm.optimize.walkers.side import Side, SideWalker
from ebm.optimize.walkers.walker import CoolingStep, geometric_beta
from ebm.problems.conflicts import Colouring, HeaviestSet
from ebm.runtime.checks import Array

SET_TEMPERATURES, COLOUR_TEMPERATURES = (0.3, 0.12), (0.31, 0.18)
"""Where a run begins and ends, as multiples of the weight of a vertex."""
FIRST_SHARE, WIDENING = 0.8, 0.3
"""A run for the fewest colours begins with this share of them, and has all when it is so far cooled.

Hidden colour classes emerge far sooner where colours are scarce.
"""
MAX_TABLE = 100_000_000
"""The most vertices times colours."""
OUTSIDE = -1
HEAVIEST_SET, GIVEN_COLOURS, FEWEST_COLOURS = range(3)
MOVE_WORK = 6
REHEATING, RESTLESS = 0.7, 0.03
"""While less than this share of the vertices is outside, a colouring may be given this temperature.

Once hidden classes have emerged, their defects heal only at a heat that would melt them if it lasted.
"""
REHEATED_UNTIL, CYCLE, HOT_SHARE = 0.5, 0.125, 0.7
"""That is done in the first part of a run, for a share of each cycle."""
REPAIR_ODDS = 8
LEAVING_ODDS = 256
"""One move in this many takes a vertex out, without which lesser states could never be listed."""


class Graph(NamedTuple):
    neighbours: CSR
    weights: Array
    objective: int
    fewest_sets: float
    """No set is closed once only this many are open."""


class Packing(NamedTuple):
    sets: Array
    """Each vertex's set, or `OUTSIDE`."""
    blocking: Array
    """For each set and vertex, the weight of the vertex's neighbours in the set."""
    set_weights: Array
    outside: IndexSet
    open_sets: IndexSet
    cooled: Array
    """How far the run was cooled at the last step."""


@inline
def _move(graph: Graph, packing: Packing, vertex: int, number: int, sign: int) -> int:
    """Put a vertex into a set, or take it out, and return the work."""
    starts, weight, blocking = graph.neighbours.start, sign * graph.weights[vertex], packing.blocking[number]
    for edge in range(starts[vertex], starts[vertex + 1]):
        blocking[graph.neighbours.column[edge]] += weight
    packing.sets[vertex] = number if sign > 0 else OUTSIDE
    packing.set_weights[number] += weight if weight < np.inf else 0.0
    if sign > 0:
        index_set.remove(packing.outside, vertex)
    else:
        index_set.add(packing.outside, vertex)
    degree: Value = np.int64(starts[vertex + 1] - starts[vertex])
    return 2 * MOVE_WORK + degree // 2


@inline
def cost_of(graph: Graph, packing: Packing) -> float:
    if graph.objective == HEAVIEST_SET:
        return -packing.set_weights[0]
    if packing.outside.size[0]:
        return INFEASIBLE * packing.outside.size[0]
    return float(packing.open_sets.size[0]) if graph.objective == FEWEST_COLOURS else 0.0


@kernel
def _close_lightest_set(graph: Graph, packing: Packing, side: Side | None) -> None:
    """Side constraints may need the colours of their vertices, so those are closed last."""
    lightest, least = 0, (np.inf, np.inf)
    for number in packing.open_sets.members[: packing.open_sets.size[0]]:
        weight = packing.set_weights[number]
        rank = float(constraints.count_watched(side, packing.sets, number)) if weight < np.inf else np.inf
        if (rank, weight) <= least:
            lightest, least = number, (rank, weight)
    index_set.remove(packing.open_sets, lightest)
    for vertex in range(packing.sets.size):
        if packing.sets[vertex] == lightest:
            _move(graph, packing, vertex, lightest, -1)


@kernel
def fill_packing(graph: Graph, packing: Packing, wanted: Array) -> None:
    """Put each vertex into its set in `wanted`: the pinned first, and others unless a neighbour is there."""
    for is_pinned in (True, False):
        for vertex in range(wanted.size):
            number = wanted[vertex]
            if (graph.weights[vertex] == np.inf) == is_pinned and not (is_pinned and number == OUTSIDE):
                index_set.add(packing.outside, vertex)
                if number != OUTSIDE and (is_pinned or packing.blocking[number, vertex] == 0):
                    _move(graph, packing, vertex, number, 1)


@inline
def _propose(graph: Graph, packing: Packing, side: Side | None, vertex: int, number: int) -> None:
    """Show side constraints that a vertex joins a set. An evicted vertex keeps its colour, for them."""
    if side is None:
        return
    neighbours = graph.neighbours
    if graph.objective != HEAVIEST_SET:
        if number != OUTSIDE:
            constraints.propose(side, vertex, number)
        return
    constraints.propose(side, vertex, number + 1)
    if number != OUTSIDE:
        for edge in range(neighbours.start[vertex], neighbours.start[vertex + 1]):
            constraints.propose(side, signed(neighbours.column[edge]), 0)


@kernel
def anneal_packing(
    graph: Graph,
    packing: Packing,
    side: Side | None,
    record: WalkRecord,
    usual_beta: float,
    least_outside: int,
    until: int,
) -> None:
    """With fewer vertices outside than `least_outside`, the temperature is `REHEATING`."""
    sets, weights, starts = packing.sets, graph.weights, graph.neighbours.start
    key, work, draw = record.key, record.clock[WORK], record.clock[DRAWS]
    is_single = graph.objective == HEAVIEST_SET
    while work < until:
        work, draw = work + MOVE_WORK, draw + 11
        constraints.tune(side, work)
        is_full = packing.outside.size[0] == 0
        beta = 1 / REHEATING if packing.outside.size[0] < least_outside else usual_beta
        vertex, wanted = constraints.suggestion(side, key, draw + 3) if draw % REPAIR_ODDS == 1 else (NONE, 0)
        if vertex != NONE:
            number = wanted - 1 if is_single else wanted
            if number == sets[vertex] or not (is_single or index_set.has(packing.open_sets, number)):
                continue
        elif is_full or draw % LEAVING_ODDS == 0:
            vertex, number = below(key, draw, sets.size), OUTSIDE
            if sets[vertex] == OUTSIDE or weights[vertex] == np.inf:
                continue
        else:
            vertex = signed(index_set.draw(packing.outside, key, draw))
            number = 0 if is_single else signed(index_set.draw(packing.open_sets, key, draw + 1))
        rise = weights[vertex] if number == OUTSIDE else packing.blocking[number, vertex]
        rise -= weights[vertex] if sets[vertex] == OUTSIDE else 0.0
        hurdle = 0.0 if is_full and number == OUTSIDE else rise
        if not accepts(key, draw + 2, hurdle - constraints.relief(side), beta):
            continue
        cost = cost_of(graph, packing)
        if constraints.is_worth_keeping(side, record, cost, cost + rise, work):
            keep(record, sets, constraints.total_cost(side, cost), beta)
        is_spare = graph.objective == FEWEST_COLOURS and cost > max(graph.fewest_sets, record.goal)
        if is_spare and constraints.total_cost(side, cost) < INFEASIBLE:
            _close_lightest_set(graph, packing, side)
            work += sets.size
            continue
        _propose(graph, packing, side, vertex, number)
        is_taken, spent = constraints.allows(side, key, draw + 2, hurdle, beta)
        work += spent
        if not is_taken:
            continue
        if sets[vertex] != OUTSIDE:
            work += 2 * _move(graph, packing, vertex, sets[vertex], -1)
        if number != OUTSIDE:
            for edge in range(starts[vertex], starts[vertex + 1]):
                if sets[graph.neighbours.column[edge]] == number:
                    work += _move(graph, packing, graph.neighbours.column[edge], number, -1)
            work += 2 * _move(graph, packing, vertex, number, 1)
    record.clock[WORK], record.clock[DRAWS] = work, draw


class PackingWalker(SideWalker[Packing]):
    """For a colouring, a value is a set. For a heaviest set, 1 is set 0 and 0 is `OUTSIDE`."""

    def __init__(self, problem: HeaviestSet | Colouring, values: Array, is_pinned: Array) -> None:
        matrix = problem.conflicts.matrix
        self.problem, self.is_pinned = problem, is_pinned[: matrix.shape[0]]
        self.pins = values[: self.is_pinned.size][self.is_pinned]
        self.sweep_work = 4 * MOVE_WORK * self.is_pinned.size + matrix.nnz // 16
        if isinstance(problem, HeaviestSet):
            objective, weights = HEAVIEST_SET, problem.weights
            self.offset = -(weights[is_pinned] * self.pins).sum()
            # A vertex of negative weight never stays, so its size says nothing.
            sizes = weights[weights > 0] if weights.max() > 0 else np.ones(1)
            light = np.quantile(sizes, 0.1) / 3 if np.ptp(sizes) else sizes[0]
            self.temperatures = SET_TEMPERATURES[0] * sizes.mean(), SET_TEMPERATURES[1] * light
        elif self.is_pinned.size * problem.n_colours > MAX_TABLE:
            raise ValueError(f"A colouring can have {MAX_TABLE:,} vertices times colours at most")
        else:
            objective, weights = FEWEST_COLOURS if problem.is_fewest else GIVEN_COLOURS, np.ones(1)
            self.temperatures = COLOUR_TEMPERATURES
        neighbours = CSR(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), np.zeros(0))
        fewest_sets = float(max(np.unique(self.pins).size, 1))
        self.graph = Graph(neighbours, np.where(self.is_pinned, np.inf, weights), objective, fewest_sets)

    def start(self, values: Array, *, is_constrained: bool = False) -> Packing:
        problem, n = self.problem, self.is_pinned.size
        if isinstance(problem, HeaviestSet):
            wanted, open_sets, set_weights = values - 1, np.arange(1), np.zeros(1)
        else:
            wanted, set_weights = values[:n], np.zeros(problem.n_colours)
            set_weights[self.pins] = np.inf
            is_legal = problem.is_fewest and not is_constrained and not problem.judge(values).broken
            open_sets = np.unique(wanted) if is_legal else np.arange(problem.n_colours)
        sets, blocking = np.full(n, OUTSIDE, np.int32), np.zeros((open_sets[-1] + 1, n))
        opened = IndexSet.of(open_sets, set_weights.size)
        packing = Packing(sets, blocking, set_weights, IndexSet.empty(n), opened, np.zeros(1))
        fill_packing(self.graph, packing, wanted)
        return packing

    def advance(
        self, state: Packing, record: WalkRecord, step: CoolingStep, side: Side | None = None
    ) -> None:
        # Sets are opened only as a stage begins, so that it does not matter where steps are cut.
        is_new_stage, state.cooled[0] = state.cooled[0] != step.cooled, step.cooled
        if (
            is_new_stage
            and side is None
            and self.graph.objective == FEWEST_COLOURS
            and record.costs[0] < INFEASIBLE
        ):
            share = np.interp(step.cooled, (0, WIDENING), (FIRST_SHARE, 1))
            self._resize(state, max(round(share * (record.costs[0] - 1)), int(self.graph.fewest_sets)))
        is_reheated = step.cooled < REHEATED_UNTIL and step.cooled % CYCLE < HOT_SHARE * CYCLE
        least = int(RESTLESS * state.sets.size) if is_reheated and self.graph.objective != HEAVIEST_SET else 0
        beta = geometric_beta(*self.temperatures, step.cooled)
        anneal_packing(self.graph, state, side, record, beta, least, step.until)

    def _resize(self, state: Packing, n_sets: int) -> None:
        open_sets = state.open_sets
        while open_sets.size[0] > n_sets:
            _close_lightest_set(self.graph, state, None)
        if open_sets.size[0] < n_sets:
            closed = np.setdiff1d(np.arange(len(state.blocking)), open_sets.members[: open_sets.size[0]])
            for number in closed[: n_sets - open_sets.size[0]]:
                index_set.add(open_sets, number)

    def current(self, state: Packing) -> tuple[float, Array]:
        return float(cost_of(self.graph, state)), state.sets

    def plain_values(self, kept: Array) -> Array:
        """A vertex that is outside gets the colour that fewest of its neighbours have."""
        problem, sets = self.problem, kept.astype(np.int64)
        if isinstance(problem, HeaviestSet):
            return sets + 1
        for vertex in np.flatnonzero(sets == OUTSIDE).tolist():
            near = sets[problem.conflicts.neighbours(vertex)]
            sets[vertex] = np.bincount(near[near != OUTSIDE], minlength=problem.n_colours).argmin()
        return sets

    def values(self, kept: Array) -> Array:
        sets = self.plain_values(kept)
        if isinstance(self.problem, Colouring) and not self.pins.size:
            # Colours are numbered as they first appear, so that one colouring has one form.
            _, firsts, sets = np.unique(sets, return_index=True, return_inverse=True)
            sets = firsts.argsort().argsort()[sets]
        return sets
