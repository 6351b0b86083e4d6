"""Generations of annealing, selection and merging, fitted to the budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ebm.graph.checks import Array, non_negative, whole_number
from ebm.graph.model import Model
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.glass.graph import eliminate, energy, restore, restrict
from ebm.kernels.glass.sweeps import REPLICAS
from ebm.optimize.looking import offer_neighbours
from ebm.optimize.quadratic.merging import LEAST_ELIMINATED, coarsen, merge
from ebm.optimize.quadratic.replicas import QUENCH, Fielded, Landscape, Packed, random_words, resample
from ebm.optimize.quadratic.translate import Translation
from ebm.optimize.search import Search

PILOT_SWEEPS, SCOUT_SWEEPS, UNTIMED_SWEEPS = 100, 160, 1000
STAGE_SWEEPS, MOST_STAGES = 40, 300
"""The replicas are resampled between the stages of a generation."""
PRESSURE, GENTLE_PRESSURE, SCOUT_PRESSURE = 0.3, 0.03, 1.0
MERGES_WELL = 1.5
"""Merging is the main engine where it gains this many standard deviations of the replicas' energies."""
LONGEST = 40
"""In sweeps per spin. Past this, fresh starts gain more than slower cooling."""
STEP_SECONDS, FAR_SECONDS = 0.03, 0.3
REMEMBERED = 8


@dataclass(frozen=True)
class PopulationSearch:
    """What `minimize` uses by default on the CPU, for binary and spin units without factors.

    It removes loosely held spins exactly, if `eliminate`. Then come generations: replicas are
    annealed while better ones replace worse, as strongly as `pressure` says, and, if `merge`, what
    each does best is combined. A pilot generation shows which of the two pays, which sets the
    pressure and the generations' length. Without a time limit there is one more, of `n_sweeps`.

    `Solution.sampler` has in `replay` every decision that the clock made, and so repeats the run.
    """

    n_sweeps: int | None = None
    eliminate: bool = True
    merge: bool = True
    pressure: float | None = None
    replay: Sequence[int] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.n_sweeps is not None:
            whole_number("n_sweeps", self.n_sweeps)
        if self.pressure is not None:
            non_negative("pressure", self.pressure)


class Evolution:
    """One run of a `PopulationSearch`."""

    def __init__(
        self,
        settings: PopulationSearch,
        search: Search,
        model: Model,
        clamp: Array,
        n_chains: int | None,
        seed: int,
        cpu: Cpu,
    ) -> None:
        self.settings, self.search, self.rng, self.cpu = settings, search, np.random.default_rng(seed), cpu
        self.translation = Translation(model, clamp)
        self.core, self.rounds = eliminate(
            self.translation.glass, LEAST_ELIMINATED if settings.eliminate else 1
        )
        self.best, self.best_energy = np.ones(self.core.n_spins, np.uint32), math.inf
        self.remembered, self.n_remembered = np.zeros_like(self.best), 0
        """The results of the last generations, one in each bit."""
        self.last_energies, self.merges = np.zeros(0), False
        self.is_timed = search.time_limit < math.inf and settings.n_sweeps is None
        self.decisions: list[int] = []
        # Without a clock, the result must not depend on the number of threads.
        usual = cpu.n_at_once if self.is_timed else 2
        self.n_blocks = self._decide(lambda: -(-n_chains // REPLICAS) if n_chains else usual)
        self.n_chains = self.n_blocks * REPLICAS
        self.slowness = 1.0
        """Measured over estimated time of a sweep."""
        self.sweep_seconds = self.closing_seconds = self.offer_seconds = 0.0

    @property
    def sampler(self) -> PopulationSearch:
        return replace(self.settings, replay=tuple(self.decisions))

    def _decide(self, choose: Callable[[], float]) -> int:
        """Take note of a choice that the clock has a say in, or repeat the one that was noted."""
        script, number = self.settings.replay, len(self.decisions)
        choice = choose() if script is None else script[number] if number < len(script) else 0
        self.decisions.append(int(choice))
        return self.decisions[-1]

    def _may_go_on(self) -> bool:
        return bool(
            self._decide(lambda: not self.search.is_over and self.search.remaining > self.offer_seconds)
        )

    def run(self, starts: Array) -> bool:
        """Search, with some states of the model to start from. Returns whether the clock ended it."""
        for values in starts:
            self._consider(restrict(self.rounds, self.translation.to_state(values)))
        if not self.core.weight.size:
            self._consider(self.best)
            return False
        self.landscape = Landscape(self.core)
        # A dense glass with weights of one size has no pieces that move by themselves.
        matrix = self.landscape.matrix
        self.merges = self.settings.merge and (matrix is None or matrix[0].dtype != np.int16)
        n_sweeps = min(PILOT_SWEEPS, self.settings.n_sweeps or PILOT_SWEEPS)
        merges_well = self._generation(n_sweeps, 0.0) > MERGES_WELL
        pressure = self.settings.pressure
        if pressure is None:
            pressure = GENTLE_PRESSURE if merges_well else PRESSURE
        while n_sweeps := self._decide(lambda: self._next_length(n_sweeps, merges_well)):
            began, before = self.search.watch.seconds, self.best_energy
            self._generation(n_sweeps, pressure)
            if not merges_well and math.isclose(self.last_energies.min(), before, rel_tol=1e-12):
                self._scout(self.search.watch.seconds - began)
        return self.is_timed

    def _scout(self, seconds: float) -> None:
        """Slow cooling keeps ending in one wide valley. A narrow, deeper one takes many quick tries."""
        search, kept, self.merges = self.search, (self.merges, self.closing_seconds), False
        until = search.watch.seconds + min(2 * seconds, search.remaining / 2)
        while self._decide(lambda: self.is_timed and not search.is_over and search.watch.seconds < until):
            self._generation(SCOUT_SWEEPS, SCOUT_PRESSURE)
        self.merges, self.closing_seconds = kept

    def _next_length(self, last: int, merges_well: bool) -> int:
        search, longest = self.search, LONGEST * self.core.n_spins
        if search.is_over:
            return 0
        if not self.is_timed:
            wanted = self.settings.n_sweeps or min(UNTIMED_SWEEPS, longest // 4)
            return wanted * (wanted > last)
        affordable = (search.remaining - self.closing_seconds) / self.sweep_seconds
        # A generation is good only at its end, so one with a target to watch for grows more slowly.
        growth = 1.5 if merges_well else 2 if search.target > -math.inf else 8
        wanted = int(min(growth * last, max(longest, PILOT_SWEEPS)))
        if affordable < wanted * (1 + growth / 2) and wanted < longest:
            wanted = longest
        return int(min(wanted, affordable)) * (affordable > STAGE_SWEEPS / 4)

    def _generation(self, n_sweeps: int, pressure: float) -> float:
        """Returns what merging gained, in standard deviations of the replicas' energies."""
        replicas: Packed | Fielded
        if self.landscape.matrix is None:
            replicas = Packed(
                self.landscape, random_words(self.n_blocks, self.core.n_spins, self.rng), self.cpu
            )
        else:
            count = int(np.clip(n_sweeps // STAGE_SWEEPS, 4, REPLICAS))
            replicas = Fielded(self.landscape, count * self.n_blocks, self.rng, self.cpu)
            n_sweeps = n_sweeps * REPLICAS // count
        self._anneal(replicas, n_sweeps, pressure)
        began, packed = self.search.watch.seconds, replicas.packed()
        energies = packed.precise_energies()
        order = energies.argsort(kind="stable")
        champion = packed.state(order[0])
        if self.search.n_best > 1:
            self._offer([packed.state(r) for r in order[: self.search.n_best]])
        if self.merges:
            if self.best_energy == math.inf or self.search.target > -math.inf:
                self._consider(champion, remember=False)
            for block in list(dict.fromkeys(order // REPLICAS))[:2]:
                others = (order[order // REPLICAS == block] % REPLICAS).tolist()
                champion = merge(self.core, champion, packed.words[block], others, self.rng, self._may_go_on)
            champion = coarsen(self.landscape, champion, self.rng, self._may_go_on)
        gain = (energies.min() - energy(self.core, champion)) / (energies.std() + 1e-9 / self.landscape.scale)
        self._consider(champion)
        self.last_energies, self.closing_seconds = energies, self.search.watch.seconds - began
        return float(gain)

    def _anneal(self, replicas: Packed | Fielded, n_sweeps: int, pressure: float) -> None:
        """Cool in steps that are short enough for Ctrl-C, and faster than planned if time runs short."""
        search, seconds = self.search, replicas.seconds * self.slowness
        began, done, n_done, n_left = search.watch.seconds, 0.0, 0, n_sweeps
        # Each step is a round trip to an executor's workers, so with a clock to race they get longer ones.
        is_far = self.is_timed and self.cpu.workers is not None
        far_stride = self._decide(lambda: min(FAR_SECONDS, search.time_limit / 20) / seconds if is_far else 0)
        n_stages = int(np.clip(n_sweeps // max(STAGE_SWEEPS, far_stride), 1, MOST_STAGES))
        stride = max(1, min(n_sweeps // n_stages, far_stride or int(STEP_SECONDS / replicas.seconds * 2)))

        def sweeps_left() -> float:
            if search.stop_reason in ("target", "callback"):
                return 0
            reserve = self.closing_seconds or 0.2 * search.time_limit
            spare = (
                (search.remaining - reserve) / seconds - QUENCH.size
                if search.time_limit < math.inf
                else math.inf
            )
            # The last generation also takes up any time that is to spare.
            return max(0, spare if self.is_timed and spare < 1.3 * n_left else min(n_left, spare))

        while n_left := self._decide(sweeps_left):
            size = min(stride, n_left)
            fractions = done + (1 - done) * np.arange(1, size + 1) / n_left
            replicas.sweep(self.landscape.betas(fractions), self.rng)
            if pressure and int(done * n_stages) < int(fractions[-1] * n_stages) < n_stages:
                replicas.select(resample(replicas.energies(), pressure, self.rng))
            done, n_done, n_left = fractions[-1], n_done + size, n_left - size
            seconds = max(search.watch.seconds - began, 1e-9) / n_done
            search.report(0 if self.is_timed else done)
            if not n_left:
                break
        n_last = self._decide(lambda: max(2, min(QUENCH.size, search.remaining / seconds)))
        replicas.sweep(self.landscape.cold * QUENCH[QUENCH.size - n_last :], self.rng)
        self.slowness = seconds / replicas.seconds
        # In sweeps of a full block of replicas, which is how generations are measured.
        self.sweep_seconds = seconds * self.n_chains / replicas.n_replicas

    def _consider(self, state: Array, *, remember: bool = True) -> None:
        """Merge a state with the best so far, and with the results of earlier generations."""
        if remember:
            self.remembered = (self.remembered << 1) | state
            self.n_remembered = min(self.n_remembered + 1, REMEMBERED)
        if energy(self.core, state) > self.best_energy:
            state = self.best
        if remember and self.merges and self.n_remembered > 1:
            words, lanes = (self.remembered << 1) | self.best, list(range(self.n_remembered + 1))
            state = merge(self.core, state, words, lanes, self.rng, self._may_go_on)
        self.best, before, self.best_energy = state, self.best_energy, energy(self.core, state)
        if self.best_energy < before:
            self._offer([state])
        self.search.report()

    def _offer(self, states: list[Array]) -> None:
        began = self.search.watch.seconds
        values = np.array([self.translation.to_values(restore(self.rounds, state)) for state in states])
        self.search.offer(self.translation.model.energy(values), values)
        self.offer_seconds = self.search.watch.seconds - began

    def finish(self) -> Array:
        """Make sure of a result, and return the model's energy for each replica of the last generation."""
        if not self.search.best or self.best_energy == math.inf:
            self._consider(self.best, remember=False)
        if self.search.n_best > 1:
            offer_neighbours(self.search, self.translation.model, self.translation.is_free[1:])
        return self.last_energies - self.best_energy + self.search.energy
