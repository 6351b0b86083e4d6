"""One function for each structure that a builder can give a problem."""

from __future__ import annotations

import functools
import heapq
import math

import numpy as np

from ebm.optimize.search import Search, SearchMethod
from ebm.optimize.tasks import ProblemTask
from ebm.problems.conflicts import Colouring, HeaviestSet
from ebm.problems.graphs import GraphPartition
from ebm.problems.quantities import Assignment, Knapsack, NumberPartition
from ebm.problems.satisfiability import Clauses
from ebm.problems.statement import Polynomials
from ebm.problems.tours import RoundTrip
from ebm.runtime.checks import Array
from ebm.runtime.clock import Stopwatch, count_as_compiling
from ebm.runtime.seeds import HOST, stream

MAX_KNAPSACK_TABLE = 200_000_000
"""A knapsack of whole weights is solved exactly up to this many items times capacity."""

Start = tuple[Array | None, float]
"""A good state, and a cost that no state beats."""


class Construction(SearchMethod):
    is_preliminary = True

    @staticmethod
    def suits(search: Search) -> bool:
        return isinstance(search.task, ProblemTask)

    def run(self) -> bool:
        search, task = self.search, self.search.task
        assert isinstance(task, ProblemTask)
        state, bound = construct(task.statement.structure)
        if not task.statement.is_changed:
            search.set_bound(bound)
        form = task.formulation
        if isinstance(form, Polynomials) and not form.objective.rows.size:
            search.set_bound(max(search.bound, form.sign * form.offset))
        # Variables that were added to a builder's problem have no value in the state.
        if state is not None and state.size == len(task.variables):
            search.guesses = [task.pinned(state.astype(np.int64))]
        first = search.guesses or search.starts or [task.random_state(stream(self.seed, HOST, 0))]
        search.offer(np.array(first))
        return False


@functools.singledispatch
def construct(structure: object) -> Start:
    return None, 0.0 if isinstance(structure, Clauses) else -math.inf


@construct.register
def _empty_set(problem: HeaviestSet) -> Start:
    return np.zeros(problem.weights.size), -math.inf


@construct.register
def _even_parts(problem: GraphPartition) -> Start:
    n = len(problem.edges.nodes)
    return np.arange(n) * problem.n_parts // n, -math.inf


@construct.register
def _greedy_colouring(problem: Colouring) -> Start:
    conflicts = problem.conflicts
    if not problem.is_fewest:
        return conflicts.greedy_colours % problem.n_colours, 0.0
    # Each vertex of a clique needs a colour of its own.
    degrees, candidates, clique_size = np.diff(conflicts.matrix.indptr), np.arange(len(conflicts.nodes)), 0
    while candidates.size:
        busiest = candidates[degrees[candidates].argmax()]
        candidates = np.intersect1d(candidates, conflicts.neighbours(busiest))
        clique_size += 1
    return problem.complete(conflicts.greedy_colours), clique_size


@construct.register
def _nearest_neighbour_tour(problem: RoundTrip) -> Start:
    tour, is_barred = [0], np.zeros(len(problem.distances))
    for _ in range(is_barred.size - 1):
        is_barred[tour[-1]] = np.inf
        tour.append(int((problem.distances[tour[-1]] + is_barred).argmin()))
    return problem.canonical(np.array(tour)), -math.inf


@construct.register
def _best_assignment(problem: Assignment) -> Start:
    watch = Stopwatch()
    from scipy.optimize import linear_sum_assignment

    count_as_compiling(watch.seconds)  # No time limit should pay for this slow import.
    costs = -problem.costs if problem.maximize else problem.costs
    rows, columns = linear_sum_assignment(costs)
    return columns, costs[rows, columns].sum()


@construct.register
def _differencing(problem: NumberPartition) -> Start:
    """Karmarkar and Karp's rule: put the two largest on opposite sides, and keep their difference."""
    sizes = problem.numbers
    heap, opposites = sorted(zip((-np.abs(sizes)).tolist(), range(sizes.size), strict=True)), []
    while len(heap) > 1:
        (larger, kept), (smaller, other) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (larger - smaller, kept))
        opposites.append((other, kept))
    sides = np.ones(sizes.size)
    for other, kept in reversed(opposites):
        sides[other] = -sides[kept]
    return np.where(sizes < 0, -sides, sides), 0.0 if (sizes % 1).any() else sizes.sum() % 2


@construct.register
def _pack(problem: Knapsack) -> Start:
    values, weights, limits = problem
    is_simple = limits.size == 1 and limits[0] >= 0 and (weights >= 0).all() and not (weights % 1).any()
    if is_simple and (values.size + 32) * limits[0] <= MAX_KNAPSACK_TABLE:
        chosen = _pack_exactly(values, weights[0], int(limits[0]))
        return chosen, -(values * chosen).sum()
    bulk = (np.abs(weights) / (np.abs(limits[:, None]) + 1e-100)).sum(axis=0)
    chosen, room = np.zeros(values.size), limits.copy()
    for item in np.argsort(-values / (bulk + 1e-100)):
        if values[item] > 0 and (weights[:, item] <= room).all():
            chosen[item] = 1
            room -= weights[:, item]
    return chosen, -math.inf


def _pack_exactly(values: Array, weights: Array, limit: int) -> Array:
    """By dynamic programming. A bit for each item and load says whether to take the item."""
    best, takes = np.zeros(limit + 1), []
    sizes = np.minimum(weights, limit + 1).astype(int).tolist()
    for value, size in zip(values, sizes, strict=True):
        with_item = best[: best.size - size] + value
        takes.append(np.packbits(with_item > best[size:]))
        np.maximum(best[size:], with_item, out=best[size:])
    chosen = np.zeros(values.size)
    for item in reversed(range(values.size)):
        if (room := limit - sizes[item]) >= 0 and np.unpackbits(takes[item][room // 8])[room % 8]:
            chosen[item], limit = 1, room
    return chosen
