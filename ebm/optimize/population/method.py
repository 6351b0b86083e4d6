"""Generations of annealing, selection and merging, fitted to the budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ebm.graph.matrices import change_of_values
from ebm.kernels.cpu.device import Cpu
from ebm.optimize.population.glass import eliminate, energy, restore, restrict
from ebm.optimize.population.merging import LEAST_ELIMINATED, Merger
from ebm.optimize.population.replicas import QUENCH, BitPackedReplicas, DenseReplicas, ScaledGlass, resample
from ebm.optimize.population.sweeps import REPLICAS
from ebm.optimize.population.translate import Translation
from ebm.optimize.search import ModelMethod, Search
from ebm.optimize.tasks import ModelTask, ProblemTask
from ebm.runtime.checks import Array, non_negative, whole_number

PILOT_SWEEPS, QUICK_SWEEPS, UNTIMED_SWEEPS = 100, 160, 1000
STAGE_SWEEPS, MOST_STAGES = 40, 300
"""The replicas are resampled between the stages of a generation."""
PRESSURE, GENTLE_PRESSURE, QUICK_PRESSURE = 0.3, 0.03, 1.0
MERGES_WELL = 1.5
"""Merging is the main engine where it gains this many standard deviations of the replicas' energies."""
LONGEST = 40
"""In sweeps per spin. Past this, fresh starts gain more than slower cooling."""
STEP_SECONDS, REMOTE_STEP_SECONDS = 0.03, 0.3
MEASURING_SHARE = 0.4
"""Of the time that is left, at most, to measure the temperatures."""
REMEMBERED, NEIGHBOUR_ROUNDS = 8, 12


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


class Population(ModelMethod):
    """One run of a `PopulationSearch`. Whatever depends on the clock goes through `search.replayable`."""

    is_replayable = True

    @staticmethod
    def suits(search: Search) -> bool:
        is_default = search.sampler is None and search.task.is_quadratic and isinstance(search.device, Cpu)
        return is_default or isinstance(search.sampler, PopulationSearch)

    def __init__(self, search: Search) -> None:
        cpu = search.device
        if not (isinstance(cpu, Cpu) and (search.task.is_quadratic or isinstance(search.task, ProblemTask))):
            raise ValueError(
                'PopulationSearch needs device="cpu", and binary or spin units without factors; '
                "SimulatedAnnealing takes any model on either device"
            )
        super().__init__(search)
        self.settings = settings = search.sampler or PopulationSearch()
        self.rng = np.random.default_rng(self.seed)
        self.merger = Merger(self.rng, self._may_go_on)
        self.translation = Translation(self.model, self.clamp)
        least_share = LEAST_ELIMINATED if settings.eliminate else 1
        self.core, self.rounds = eliminate(self.translation.glass, least_share)
        self.state, self.core_energy = np.ones(self.core.n_spins, np.uint32), math.inf
        """The best state of the core so far."""
        self.remembered, self.n_remembered = np.zeros_like(self.state), 0
        """The results of the last generations, one in each bit."""
        self.last_energies = np.zeros(0)
        self.merges = self.merges_well = False
        self.fills_time = search.is_timed and settings.n_sweeps is None
        # Without a clock, the result must not depend on the number of threads.
        usual = cpu.n_at_once if self.fills_time else 2
        self.n_blocks = search.replayable(lambda: math.ceil((search.n_chains or usual * REPLICAS) / REPLICAS))
        self.n_chains = self.n_blocks * REPLICAS
        self.slowness = 1.0
        """Measured over estimated time of a sweep."""
        self.sweep_seconds = self.closing_seconds = self.offer_seconds = 0.0
        if self.core.weight.size:
            self._prepare()

    def run(self) -> bool:
        for values in self.starts:
            self._consider(restrict(self.rounds, self.translation.to_state(values)))
        if not self.core.weight.size:
            self._consider(self.state)
            if isinstance(self.search.task, ModelTask):
                self.search.set_bound(self.best.lowest)
            self.is_exhausted = True
            return False
        n_sweeps = min(PILOT_SWEEPS, self.settings.n_sweeps or PILOT_SWEEPS)
        if self.n_turns == 1:
            self.merges_well = self._generation(n_sweeps, 0.0) > MERGES_WELL
        merges_well, pressure = self.merges_well, self.settings.pressure
        if pressure is None:
            pressure = GENTLE_PRESSURE if merges_well else PRESSURE
        while n_sweeps := self.search.replayable(lambda: self._next_length(n_sweeps, merges_well)):
            began, before = self.search.watch.seconds, self.core_energy
            self._generation(n_sweeps, pressure)
            if not merges_well and math.isclose(self.last_energies.min(), before, rel_tol=1e-12):
                self._quick_generations(2 * (self.search.watch.seconds - began))
        return self.fills_time

    def finish(self) -> None:
        if not self.best.states:
            self.core_energy = energy(self.core, self.state)
            self._offer([self.state])
        if self.search.n_best > 1 and self.search.min_distance == 1:
            self._offer_neighbours()
        self.chain_energies = self.last_energies - self.core_energy + self.best.lowest

    @property
    def sampler(self) -> PopulationSearch:
        if not all(method.is_replayable for method in self.search.methods if method.n_turns):
            return self.settings
        return replace(self.settings, replay=tuple(self.search.decisions))

    def _prepare(self) -> None:
        """This comes before the first turn, which would otherwise show only how long it takes."""
        search, self.scaled = self.search, ScaledGlass(self.core)
        # A glass without fields whose weights are alike holds no penalties, and its formula is well tried.
        if self.translation.has_fields or self.scaled.is_uneven:
            until = search.watch.seconds + MEASURING_SHARE * search.remaining
            self.scaled.measure(
                self.rng, lambda: bool(search.replayable(lambda: search.watch.seconds < until))
            )
        # A dense glass with weights of one size has no pieces that move by themselves.
        dense = self.scaled.dense
        self.merges = self.settings.merge and (dense is None or dense.matrix.dtype != np.int16)

    def _may_go_on(self) -> bool:
        search = self.search
        return bool(search.replayable(lambda: not search.is_over and search.remaining > self.offer_seconds))

    def _quick_generations(self, seconds: float) -> None:
        """Slow cooling keeps ending in one wide valley. A narrow, deeper one takes many quick tries."""
        search, kept = self.search, (self.merges, self.closing_seconds)
        self.merges = False
        until = search.watch.seconds + min(seconds, search.remaining / 2)
        while search.replayable(
            lambda: self.fills_time and not search.is_over and search.watch.seconds < until
        ):
            self._generation(QUICK_SWEEPS, QUICK_PRESSURE)
        self.merges, self.closing_seconds = kept

    def _next_length(self, last: int, merges_well: bool) -> int:
        """The sweeps of the next generation, or 0 for none."""
        search, longest = self.search, LONGEST * self.core.n_spins
        if search.is_over:
            return 0
        if not self.fills_time:
            wanted = self.settings.n_sweeps or min(UNTIMED_SWEEPS, longest // 4)
            return wanted if wanted > last else 0
        affordable = (search.remaining - self.closing_seconds) / self.sweep_seconds
        # A generation is good only at its end, so one with a target to watch for grows more slowly.
        growth = 1.5 if merges_well else 2 if search.goal > -math.inf else 8
        wanted = int(min(growth * last, max(longest, PILOT_SWEEPS)))
        if affordable < wanted * (1 + growth / 2):
            wanted = max(wanted, longest)
        return int(min(wanted, affordable)) if affordable > STAGE_SWEEPS / 4 else 0

    def _generation(self, n_sweeps: int, pressure: float) -> float:
        """Returns what merging gained, in standard deviations of the replicas' energies."""
        search = self.search
        replicas: BitPackedReplicas | DenseReplicas
        if self.scaled.dense is None:
            replicas = BitPackedReplicas.random(self.scaled, self.n_blocks, self.rng, search.share)
        else:
            count = int(np.clip(n_sweeps // STAGE_SWEEPS, 4, REPLICAS))
            replicas = DenseReplicas(self.scaled, count * self.n_blocks, self.rng, search.share)
            n_sweeps = n_sweeps * REPLICAS // count
        self._anneal(replicas, n_sweeps, pressure)
        began, packed = search.watch.seconds, replicas.packed()
        energies = packed.precise_energies()
        order = energies.argsort(kind="stable")
        best = packed.state(order[0])
        if search.n_best > 1:
            n_offered = search.n_best if search.min_distance == 1 else max(search.n_best, REPLICAS)
            self._offer([packed.state(replica) for replica in order[:n_offered]])
        if self.merges:
            if self.core_energy == math.inf or search.goal > -math.inf:
                self._consider(best, remember=False)
            for block in list(dict.fromkeys(order // REPLICAS))[:2]:
                others = (order[order // REPLICAS == block] % REPLICAS).tolist()
                best = self.merger.merge(self.core, best, packed.words[block], others)
            best = self.merger.coarsen(self.scaled, best)
        gain = (energies.min() - energy(self.core, best)) / (energies.std() + 1e-9 / self.scaled.scale)
        self._consider(best)
        self.last_energies = energies
        self.closing_seconds = search.watch.seconds - began
        return float(gain)

    def _anneal(self, replicas: BitPackedReplicas | DenseReplicas, n_sweeps: int, pressure: float) -> None:
        """Cool in steps that are short enough for Ctrl-C, and faster than planned if time runs short."""
        search, seconds = self.search, replicas.seconds * self.slowness
        # Each step is a round trip to an executor's workers, so under a time limit they get longer ones.
        is_remote = self.fills_time and search.device.workers is not None
        remote_seconds = min(REMOTE_STEP_SECONDS, self.budget / 20)
        remote_step = search.replayable(lambda: remote_seconds / seconds if is_remote else 0)
        n_stages = int(np.clip(n_sweeps // max(STAGE_SWEEPS, remote_step), 1, MOST_STAGES))
        step = max(1, min(n_sweeps // n_stages, remote_step or int(STEP_SECONDS / replicas.seconds * 2)))
        began, done, n_done, n_left = search.watch.seconds, 0.0, 0, n_sweeps

        def sweeps_left() -> float:
            if search.is_finished:
                return 0
            if not search.is_timed:
                return n_left
            spare = (search.remaining - (self.closing_seconds or 0.2 * self.budget)) / seconds - QUENCH.size
            # The last generation also takes up any time that is to spare.
            return max(0, spare if self.fills_time and spare < 1.3 * n_left else min(n_left, spare))

        while n_left:
            n_left = search.replayable(sweeps_left)
            if not n_left:
                break
            size = min(step, n_left)
            fractions = done + (1 - done) * np.arange(1, size + 1) / n_left
            replicas.sweep(self.scaled.betas(fractions), self.rng)
            if pressure and int(done * n_stages) < int(fractions[-1] * n_stages) < n_stages:
                replicas.select(resample(replicas.energies(), pressure, self.rng))
            done, n_done, n_left = fractions[-1], n_done + size, n_left - size
            seconds = max(search.watch.seconds - began, 1e-9) / n_done
            search.report(done)
        n_last = search.replayable(lambda: max(2, min(QUENCH.size, search.remaining / seconds)))
        replicas.sweep(self.scaled.cold * QUENCH[QUENCH.size - n_last :], self.rng)
        self.slowness = seconds / replicas.seconds
        # In sweeps of a full block of replicas, which is how generations are measured.
        self.sweep_seconds = seconds * self.n_chains / replicas.n_replicas

    def _consider(self, state: Array, *, remember: bool = True) -> None:
        """Merge a state with the best so far, and with the results of earlier generations."""
        if remember:
            self.remembered = (self.remembered << 1) | state
            self.n_remembered = min(self.n_remembered + 1, REMEMBERED)
        if energy(self.core, state) > self.core_energy:
            state = self.state
        if remember and self.merges and self.n_remembered > 1:
            words = (self.remembered << 1) | self.state
            state = self.merger.merge(self.core, state, words, list(range(self.n_remembered + 1)))
        before = self.core_energy
        self.state, self.core_energy = state, energy(self.core, state)
        if self.core_energy < before:
            self._offer([state])
        self.search.report()

    def _offer(self, states: list[Array]) -> None:
        began = self.search.watch.seconds
        self.offer(np.array([self.translation.to_values(restore(self.rounds, state)) for state in states]))
        self.offer_seconds = self.search.watch.seconds - began

    def _offer_neighbours(self) -> None:
        """Fill up the best states with those that are a flip away, and so on."""
        best, (_, shift) = self.best, change_of_values(self.model, low=-1)
        expanded: set[bytes] = set()
        for _ in range(NEIGHBOUR_ROUNDS):
            fresh = [rank for rank, state in enumerate(best.states) if state.tobytes() not in expanded]
            if not fresh:
                return
            energies, states = np.array(best.costs)[fresh], np.array(best.states)[fresh]
            expanded.update(state.tobytes() for state in states)
            flipped = (2 * shift - states).astype(states.dtype)
            after = energies[:, None] - self.model.local_fields(states) * (flipped - states)
            after[:, ~np.isnan(self.clamp)] = np.inf
            # Several flips lead to each state, and some lead back, so more are tried than are kept.
            cheapest = np.argsort(after, axis=None, kind="stable")[: 4 * best.n_best]
            rows, units = np.unravel_index(cheapest[after.flat[cheapest] < best.threshold], after.shape)
            neighbours = states[rows]
            neighbours[np.arange(rows.size), units] = flipped[rows, units]
            self.offer(neighbours)
            if self.search.remaining < 0 and best.threshold < math.inf:
                return
