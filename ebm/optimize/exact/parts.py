"""Hold a few units so that the others form a narrow graph, and find the best values of all those at once.

This is large neighbourhood search over w-cutsets (Bidyuk and Dechter, 2004). It crosses the walls
that deterministic tables put up against changes of one unit at a time.
"""

from __future__ import annotations

import heapq
import itertools
import math

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.terms import Couplings
from ebm.inference.exact.elimination import SECONDS_PER_TABLE
from ebm.inference.exact.potentials import Potentials, factor_scopes
from ebm.inference.exact.snapshot import Snapshot
from ebm.inference.exact.structure import FreeGraph
from ebm.optimize.exact.whole import is_discrete
from ebm.optimize.search import ModelMethod, Search
from ebm.optimize.tasks import ModelTask
from ebm.runtime.checks import Array
from ebm.samplers.temperatures import forbids_states

WIDTH = 13
"""A table of the elimination has at most 2 to this power entries."""
STEP_SHARE, MOST_STEP_SECONDS = 0.3, 3.0
"""A model is too large if one step would take more of the time limit than this, or longer."""
UNTIMED_SECONDS = 0.5
LARGEST_TABLE = 1 << 16
UNTIMED_STEPS, PATIENCE = 15, 6
MOST_MENDING_STEPS = 50
"""Without an allowed state there is no answer, so it takes this many steps even if they come late."""
SHAKEN = 0.2
"""After `PATIENCE` steps without a gain, this share of the held units get random values."""

Table = tuple[tuple[int, ...], Array]
"""Units, ascending, and an energy with an axis for each."""


class ExactParts(ModelMethod):
    is_rival = True
    name = "exact parts"

    @staticmethod
    def suits(search: Search) -> bool:
        task = search.task
        if not (search.is_default and isinstance(task, ModelTask)) or task.is_quadratic:
            return False
        model, factors = task.model, task.model.parts(Factor)
        if not (is_discrete(model) and np.isnan(task.clamp).any()):
            return False
        sizes = [math.prod(len(units.values or ()) for units in factor.units) for factor in factors]
        n_tables = 2 * model.n_units + sum(len(factor.columns) for factor in factors)
        widest = np.diff(model.starts).max()
        n_tables += sum(part.n_pairs for part in model.parts(Couplings)) / widest
        # A late answer is better than none, and the other methods may find no allowed state.
        limit = math.inf if forbids_states(model) else search.time_limit or UNTIMED_SECONDS
        most = min(STEP_SHARE * limit, MOST_STEP_SECONDS)
        return max(sizes, default=0) <= LARGEST_TABLE and bool(n_tables * SECONDS_PER_TABLE < most)

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        is_free = np.isnan(self.clamp)
        structure = FreeGraph(self.model, is_free, np.zeros_like(is_free))
        if structure.edges is None:
            self.is_exhausted = True
            return
        self.potentials = Potentials(structure, list(factor_scopes(structure)))
        self.sizes, self.free = structure.sizes, np.flatnonzero(is_free)
        _, log_weights = self.potentials.tables(Snapshot(self.model), self.clamp[None])
        self.tables, self.penalty = _passable(self.potentials.scopes, log_weights)
        self.neighbours: dict[int, set[int]] = {unit: set() for unit in self.free.tolist()}
        for scope, _ in self.tables:
            for first, second in itertools.permutations(scope, 2):
                self.neighbours[first].add(second)
        self.codes = np.zeros(self.model.n_units, int)
        """The current state, as the number of each free unit's value."""
        self.energy, self.n_idle, self.step_seconds = math.inf, 0, 0.0
        self.held: list[int] = []

    def run(self) -> bool:
        search, rng = self.search, np.random.default_rng(self.seed)
        if search.best.lowest < self.best.lowest:
            self._go_to(search.best.states[0])
        elif not self.held:
            self.codes = rng.integers(self.sizes)
        for step in itertools.count():
            began = search.watch.seconds
            # A turn has one step at least, if the time limit allows.
            seconds = search.remaining if step else search.time_left
            has_time = seconds > self.step_seconds if search.is_timed else step < UNTIMED_STEPS
            is_needed = search.best.lowest == math.inf and step < MOST_MENDING_STEPS
            if search.is_finished or self.is_exhausted or not (has_time or is_needed):
                break
            self._step(rng)
            self.step_seconds = search.watch.seconds - began
            search.report(min(step / UNTIMED_STEPS, 1))
        return search.is_timed

    def _go_to(self, values: Array) -> None:
        slots = self.potentials
        is_taken = slots.value == values[slots.unit]
        self.codes[self.free] = np.flatnonzero(is_taken) - slots.first_slot[self.free]
        self.energy, self.n_idle = math.inf, 0

    def _step(self, rng: np.random.Generator) -> None:
        # Units that were held in the last step should be the last to be held again.
        readiness = rng.uniform(0.5, 1, self.sizes.size)
        readiness[self.held] *= 0.3
        order, self.held = _narrow_part(self.neighbours, np.log2(self.sizes).tolist(), readiness.tolist())
        if self.n_idle >= PATIENCE:
            shaken = [unit for unit in self.held if rng.random() < SHAKEN]
            self.codes[shaken] = rng.integers(self.sizes[shaken])
            self.energy = math.inf
        energy = _minimise(self.tables, order, self.codes, self.sizes.tolist(), rng)
        self.n_idle = 0 if energy < self.energy - 1e-12 * abs(energy) else self.n_idle + 1
        self.energy = energy
        if energy > self.penalty / 2:
            self._raise_penalties()
        if not self.n_idle:
            state = np.nan_to_num(self.clamp).astype(self.model.state_dtype)
            state[self.free] = self.potentials.value[(self.potentials.first_slot + self.codes)[self.free]]
            self.offer(state[None])
        if not self.held:
            self.search.set_bound(self.best.lowest)
            self.is_exhausted = True

    def _raise_penalties(self) -> None:
        """Forbidden entries that the state takes cost more from now on, until others are broken instead."""
        for scope, table in self.tables:
            if table[tuple(self.codes[list(scope)])] >= self.penalty:
                table[table >= self.penalty] += self.penalty
        self.energy = math.inf


def _passable(scopes: list[list[int]], log_weights: list[Array]) -> tuple[list[Table], float]:
    """A forbidden entry costs more than all else, so that a step mends as many as it can."""
    energies = [-table[..., 0] for table in log_weights]
    penalty = 1 + sum(4 * np.abs(table).max(where=table < np.inf, initial=0) for table in energies)
    tables = [
        (tuple(sorted(scope)), np.array(np.minimum(table, penalty)).transpose(np.argsort(scope)))
        for scope, table in zip(scopes, energies, strict=True)
        if table.any()
    ]
    return tables, float(penalty)


def _narrow_part(
    neighbours: dict[int, set[int]], bits: list[float], readiness: list[float]
) -> tuple[list[int], list[int]]:
    """An elimination order, smallest table first, and the units to hold whenever none is small enough."""
    around = {unit: set(others) for unit, others in neighbours.items()}

    def width(unit: int) -> float:
        return sum(map(bits.__getitem__, around[unit]), bits[unit])

    widths = {unit: width(unit) for unit in around}
    heap = sorted((own, readiness[unit], unit) for unit, own in widths.items())
    order: list[int] = []
    held: list[int] = []
    while widths:
        least, _, unit = heap[0]
        if widths.get(unit) != least:
            heapq.heappop(heap)
            continue
        is_narrow = least <= WIDTH or not around[unit]
        if not is_narrow:
            unit = max(around[unit], key=lambda other: widths[other] * readiness[other])
        (order if is_narrow else held).append(unit)
        del widths[unit]
        for other in around[unit]:
            if is_narrow:
                around[other] |= around[unit]
            around[other] -= {unit, other}
            widths[other] = width(other)
            heapq.heappush(heap, (widths[other], readiness[other], other))
    return order, held


def _minimise(
    tables: list[Table], order: list[int], codes: Array, sizes: list[int], rng: np.random.Generator
) -> float:
    """Set the `codes` of the units in `order` to the best, given the others, and return the energy."""
    rank = {unit: place for place, unit in enumerate(order)}
    buckets: list[list[Table]] = [[] for _ in range(len(order) + 1)]

    def file(scope: tuple[int, ...], table: Array) -> None:
        buckets[min(map(rank.__getitem__, scope), default=-1)].append((scope, table))

    for scope, table in tables:
        kept = tuple(filter(rank.__contains__, scope))
        file(
            kept,
            table if kept == scope else table[tuple(slice(None) if u in rank else codes[u] for u in scope)],
        )
    joints = []
    for unit, bucket in zip(order, buckets, strict=False):
        scope = tuple(sorted({unit}.union(*(own for own, _ in bucket))))
        joint = np.zeros([sizes[u] for u in scope])
        for own, table in bucket:
            joint += table.reshape([sizes[u] if u in own else 1 for u in scope])
        joints.append((unit, scope, joint))
        file(tuple(u for u in scope if u != unit), joint.min(axis=scope.index(unit)))
    # Ties are broken at random, so that the state drifts over a plateau.
    for (unit, scope, joint), chance in zip(reversed(joints), rng.random(len(joints)).tolist(), strict=True):
        energies = joint[tuple(slice(None) if u == unit else codes[u] for u in scope)].tolist()
        bar = min(energies) + 1e-13 * abs(min(energies))
        ties = [code for code, energy in enumerate(energies) if energy <= bar]
        codes[unit] = ties[int(chance * len(ties))]
    return float(sum(table for _, table in buckets[-1]))
