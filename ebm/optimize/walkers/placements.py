"""Anneal a quadratic assignment by swaps.

A table holds what each facility would cost at each location, so that trying a swap takes constant
time, and only one that is taken costs n * n.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import inline, kernel
from ebm.optimize.walkers import side as constraints
from ebm.optimize.walkers.record import DRAWS, WORK, WalkRecord, accepts, below, keep
from ebm.optimize.walkers.side import Side, SideWalker
from ebm.optimize.walkers.temperatures import QUENCH_BETA, temperature_for
from ebm.optimize.walkers.walker import CoolingStep, geometric_beta
from ebm.problems.placements import QuadraticAssignment
from ebm.runtime.checks import Array

HOT, COLD = 0.5, 0.06
"""How many swaps out of a local minimum are acceptable, for each facility, as a run begins and ends."""
MELTING, MELTED_UNTIL = 4.0, 0.25
"""A run opens this many times hotter for a while, since structured flows freeze well above the rest."""
MOVE_WORK, CELLS_PER_WORK = 4, 8
QUENCH_SWEEPS = 30


class CostMatrices(NamedTuple):
    """A facility m at location k costs ``flows[layer, j, m] * distances[layer, p[j], k]``, summed."""

    flows: Array
    distances: Array
    both_flows: Array
    """The sum of both directions."""
    both_distances: Array
    free: Array


class Placement(NamedTuple):
    locations: Array
    fields: Array
    cost: Array
    scratch: Array


@inline
def _swap(layers: CostMatrices, state: Placement, i: int, j: int) -> int:
    locations, shifts, n = state.locations, state.scratch, state.locations.size
    old, new, n_rows = locations[i], locations[j], 0
    for layer in range(len(layers.flows)):
        for place in range(n):
            shifts[place] = layers.distances[layer, new, place] - layers.distances[layer, old, place]
        for facility in range(n):
            flow, fields = (
                layers.flows[layer, i, facility] - layers.flows[layer, j, facility],
                state.fields[facility],
            )
            if flow:
                n_rows += 1
                for place in range(n):
                    fields[place] += flow * shifts[place]
    locations[i], locations[j] = new, old
    return n + n_rows * (2 + n // CELLS_PER_WORK)


@kernel
def anneal_placement(
    layers: CostMatrices, state: Placement, side: Side | None, record: WalkRecord, beta: float, until: int
) -> None:
    locations, fields, free = state.locations, state.fields, layers.free
    key, work, draw = record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + 3
        constraints.tune(side, work)
        i, j = free[below(key, draw, free.size)], free[below(key, draw + 1, free.size)]
        a, b = locations[i], locations[j]
        rise = fields[i, b] - fields[i, a] + fields[j, a] - fields[j, b]
        rise += layers.both_flows[i, j] * layers.both_distances[a, b]
        if i == j or not accepts(key, draw + 2, rise - constraints.relief(side), beta):
            continue
        if constraints.is_worth_keeping(side, record, state.cost[0], state.cost[0] + rise, work):
            keep(record, locations, constraints.total_cost(side, state.cost[0]), beta)
        constraints.propose(side, i, b)
        constraints.propose(side, j, a)
        is_taken, spent = constraints.allows(side, key, draw + 2, rise, beta)
        work += spent
        if is_taken:
            state.cost[0] += rise
            work += _swap(layers, state, i, j)
    record.clock[WORK], record.clock[DRAWS] = work, draw


class PlacementWalker(SideWalker[Placement]):
    def __init__(self, problem: QuadraticAssignment, values: Array, is_pinned: Array) -> None:
        self.problem = problem
        self.costs = problem.costs + np.outer(problem.flows.diagonal(), problem.distances.diagonal())
        a, b = (matrix - np.diag(matrix.diagonal()) for matrix in (problem.flows, problem.distances))
        if np.array_equal(b, b.T):
            flows, distances = [a + a.T], [b]
        elif np.array_equal(a, a.T):
            flows, distances = [a], [b + b.T]
        else:
            flows, distances = [a, a.T], [b, b.T]
        free = np.flatnonzero(~is_pinned)
        self.layers = CostMatrices(*map(np.ascontiguousarray, (flows, distances, a + a.T, b + b.T, free)))
        self.sweep_work = MOVE_WORK * free.size**2
        rises = self._rises_at_minimum(values)
        # The facilities that are held most firmly must be loosened too, however light the others are.
        firmness = np.where(rises > 0, rises, np.inf).min(axis=1, initial=np.inf)
        firmest = rises[np.argsort(np.where(firmness < np.inf, -firmness, 0.0))[: free.size // 4 + 1]]
        hot = temperature_for(firmest, HOT * len(firmest))
        self.temperatures = hot, min(temperature_for(rises, COLD * free.size), hot / 2)

    def _rises_at_minimum(self, values: Array) -> Array:
        state, layers = self.start(values), self.layers
        record = WalkRecord.blank(np.random.SeedSequence(0), 1, state.locations, -np.inf)
        anneal_placement(layers, state, None, record, QUENCH_BETA, QUENCH_SWEEPS * self.sweep_work)
        at = state.locations
        moved = state.fields[:, at] - state.fields[np.arange(at.size), at][:, None]
        rises = moved + moved.T + layers.both_flows * layers.both_distances[np.ix_(at, at)]
        rises = np.abs(rises[np.ix_(layers.free, layers.free)])
        return np.where(rises > 1e-12 * np.abs(state.fields).mean(), rises, 0.0)

    def start(self, values: Array, *, is_constrained: bool = False) -> Placement:
        layers = self.layers
        fields = self.costs + (layers.flows.transpose(0, 2, 1) @ layers.distances[:, values]).sum(axis=0)
        cost = np.array([self.problem.judge(values).objective])
        return Placement(values.copy(), np.ascontiguousarray(fields), cost, np.zeros(values.size))

    def advance(
        self, state: Placement, record: WalkRecord, step: CoolingStep, side: Side | None = None
    ) -> None:
        beta = geometric_beta(*self.temperatures, step.cooled) / MELTING ** max(
            1 - step.cooled / MELTED_UNTIL, 0
        )
        anneal_placement(self.layers, state, side, record, beta, step.until)

    def current(self, state: Placement) -> tuple[float, Array]:
        return float(state.cost[0]), state.locations
