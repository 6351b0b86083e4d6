"""Anneal a chain for each thread briefly, and go on from there by tabu search."""

from __future__ import annotations

import numpy as np

from ebm.graph.terms import Couplings
from ebm.kernels.cpu.device import Cpu
from ebm.optimize.population import sweeps
from ebm.optimize.search import ModelMethod, Search
from ebm.optimize.tabu import moves
from ebm.optimize.tabu.moves import TabuChain
from ebm.optimize.tabu.weights import IntegerGlass
from ebm.runtime.checks import Array
from ebm.runtime.pacing import Pacer
from ebm.samplers.temperatures import has_fields

DENSE_FROM, MOST_SPARSE = 0.1, 3000
"""A move visits every spin, so a model in which fewer pairs are joined must be small."""
UNTIMED_CHAINS, UNTIMED_MOVES = 2, 50
"""Without a time limit, this many chains each make this many moves per spin."""
ANNEALING_SHARE, SWEEPS_PER_SPIN, UNTIMED_SWEEPS = 0.7, 0.5, 100
HOT, COLD = 1.1, 7.0
"""The first and last beta, times the typical field."""
STEPS_PER_TURN, WORK_PER_WEIGHT = 50, 4
PAUSE, WATCHED_PAUSE = 30, 4
"""Between collections, in multiples of the time that one takes; the less with a target or a callback."""
MOST_MOVES = 1 << 30
"""Moves are counted in 32 bits, so the chains are renewed after this many."""
POPULATION_SECONDS_PER_PAIR = 1.5e-7
"""What the population search takes to list and arrange a dense model."""


class Tabu(ModelMethod):
    is_rival = is_replayable = True

    @staticmethod
    def suits(search: Search) -> bool:
        """On a glass without fields, such as a cut, the population search is better."""
        return _applies(search) and not _is_short_of_time(search) and has_fields(search.task.model)

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        assert isinstance(search.device, Cpu)
        began = search.watch.seconds
        self.glass = IntegerGlass(self.model, self.clamp)
        usual = search.device.n_threads if search.is_timed else UNTIMED_CHAINS
        self.n_chains = search.replayable(lambda: search.n_chains or usual)
        self.chains: list[TabuChain] = []
        self.offered = np.zeros(0)
        """Each chain's lowest energy when it was last offered."""
        self.offered_at = search.watch.seconds
        self.offer_seconds = (self.offered_at - began) / 2

    def run(self) -> bool:
        search, n_spins = self.search, self.glass.n_spins
        if not self.chains or search.best.lowest < self.best.lowest:
            self._start_chains()
        work = WORK_PER_WEIGHT * n_spins * self.n_chains
        pacer = Pacer(search.device, work, self.budget / STEPS_PER_TURN)
        is_timed = search.replayable(lambda: search.is_timed)
        # Without a clock, steps have one length, so that a seed fixes where a target ends the search.
        steps = pacer.steps(1 << 62) if is_timed else (slice(n_spins) for _ in range(UNTIMED_MOVES))
        for step in steps:
            size = step.stop - (step.start or 0)
            if not (size := search.replayable(lambda: size if self._has_time() else 0)):  # noqa: B023
                break
            if self.chains[0].counters[moves.MOVE] > MOST_MOVES:
                self._start_chains()
            search.share(_search, self.glass.dense, self.chains, size, size * work)
            if search.replayable(self._is_worth_collecting):
                self._collect_best()
            search.report()
        return bool(is_timed)

    def finish(self) -> None:
        self._collect_best()
        self.chain_energies = np.array(self.best.costs)

    def _has_time(self) -> bool:
        return not self.search.is_over and self.search.remaining > self.offer_seconds

    def _is_worth_collecting(self) -> bool:
        """An exact energy reads every weight, which on a large model costs as much as a step."""
        search = self.search
        is_watched = search.goal > -np.inf or search.callback is not None
        pause = self.offer_seconds * (WATCHED_PAUSE if is_watched else PAUSE)
        return not search.is_timed or search.watch.seconds > self.offered_at + pause

    def _start_chains(self) -> None:
        glass, rng = self.glass, np.random.default_rng(self.seed)
        matrix, n_spins, _ = glass.dense
        starts = [glass.to_spins(values) for values in self.starts[: self.n_chains]]
        replicas = []
        for chain in range(self.n_chains):
            spins, fields = (Cpu().zeros(glass.bias.size, np.int32) for _ in range(2))
            spins[:n_spins] = starts[chain % len(starts)] if starts else rng.choice([-1, 1], n_spins)
            fields[:] = glass.bias
            sweeps.fill_fields(matrix, n_spins, spins, fields)
            replicas.append((spins, fields))
        if not starts:
            self._anneal(replicas, rng)
        self.chains = [TabuChain.at(*replica, n_spins, _key(rng)) for replica in replicas]
        self.offered = np.ones(self.n_chains)

    def _anneal(self, replicas: list[tuple[Array, Array]], rng: np.random.Generator) -> None:
        """Tabu search settles details quickly, and a state's broad shape slowly."""
        search, dense = self.search, self.glass.dense
        most = int(SWEEPS_PER_SPIN * dense.n_spins) + 1
        most = search.replayable(lambda: most if search.is_timed else min(most, UNTIMED_SWEEPS))
        began, duration = (
            search.watch.seconds,
            ANNEALING_SHARE * max(search.remaining - self.offer_seconds, 1e-9),
        )
        size, done = 1 + most // (10 * STEPS_PER_TURN), 0

        def sweeps_done() -> float:
            """Some are skipped if the clock is ahead."""
            return most if search.is_over else max(done, most * (search.watch.seconds - began) / duration)

        while (done := search.replayable(sweeps_done)) < most:
            betas = (HOT + (COLD - HOT) * (done + np.arange(size)) / most) / self.glass.typical_field
            keyed = [(*replica, _key(rng)) for replica in replicas]
            search.share(_sweep, dense, keyed, betas, size * len(keyed) * dense.matrix.size / 2)
            done += size

    def _collect_best(self) -> None:
        lowest = np.array([chain.counters[moves.LOWEST] for chain in self.chains])
        if better := np.flatnonzero(lowest < self.offered).tolist():
            began, self.offered = self.search.watch.seconds, lowest
            self.offer(np.array([self.glass.to_values(self.chains[chain].best) for chain in better]))
            self.offered_at = self.search.watch.seconds
            self.offer_seconds = self.offered_at - began


class SoleTabu(Tabu):
    """Takes the place of the population search where there is too little time to set that up."""

    is_rival = False
    name = "tabu"

    @staticmethod
    def suits(search: Search) -> bool:
        return _applies(search) and _is_short_of_time(search)


def _applies(search: Search) -> bool:
    if not (search.is_default and search.task.is_quadratic and isinstance(search.device, Cpu)):
        return False
    n_free = int(np.isnan(search.task.clamp).sum())
    is_small = n_free <= MOST_SPARSE and n_free**2 * POPULATION_SECONDS_PER_PAIR < search.remaining
    return n_free > 1 and _n_pairs(search) > 0 and (is_small or _is_dense(search))


def _n_pairs(search: Search) -> int:
    return sum(part.n_pairs for part in search.task.model.parts(Couplings))


def _is_dense(search: Search) -> bool:
    return 2 * _n_pairs(search) >= DENSE_FROM * search.task.model.n_units**2


def _is_short_of_time(search: Search) -> bool:
    limit = search.time_limit or np.inf
    return (
        search.n_best == 1
        and _is_dense(search)
        and 3 * POPULATION_SECONDS_PER_PAIR * _n_pairs(search) > limit
    )


def _key(rng: np.random.Generator) -> tuple[int, int]:
    first, second = rng.integers(1 << 32, size=2, dtype=np.uint32)
    return first, second


def _sweep(dense: sweeps.DenseWeights, replica: tuple[Array, Array, tuple[int, int]], betas: Array) -> None:
    sweeps.sweep_dense(dense, replica, betas)


def _search(dense: sweeps.DenseWeights, chain: TabuChain, n_moves: int) -> None:
    moves.search(dense.matrix, dense.n_spins, chain, n_moves)
