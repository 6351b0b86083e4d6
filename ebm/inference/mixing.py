"""Burn chains in from every mode until they agree. If they will not, weigh the modes, or else temper."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ebm.graph.terms import Couplings
from ebm.inference.agreement import OBSERVATIONS, ConvergenceMonitor
from ebm.inference.ais.batches import after_pilots, distinct_rows, time_for_one
from ebm.inference.ais.run import AnnealingSetup
from ebm.inference.forbidden import require_allowed, require_ergodic
from ebm.inference.modes.search import ModeSearch
from ebm.inference.modes.starts import nearest_states
from ebm.inference.resampling import Particles
from ebm.inference.symmetry import Symmetry
from ebm.kernels.chains import Chains
from ebm.runtime.checks import Array
from ebm.runtime.clock import Stopwatch
from ebm.runtime.pacing import Pacer
from ebm.runtime.progress import Report
from ebm.runtime.seeds import stream
from ebm.samplers.clusters import PottsForm, SwendsenWang
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, advance
from ebm.samplers.tempering import WARM_UP, Ladder, ParallelTempering

FEWEST_CHAINS = 8
"""R-hat is unreliable with fewer chains."""
MAX_R_HAT = 1.1
"""Chains agree once every R-hat is below this. They have then run for ten autocorrelation times."""
APART_R_HAT, STUCK_R_HAT = 1.3, 2.0
"""No row of a batch reaches an R-hat of APART_R_HAT by chance. Above STUCK_R_HAT, chains may never meet."""
FIRST_SPACING, MAX_SPACING = 2, 1 << 12
BEFORE_CLUSTERS, BEFORE_WEIGHING = 16, 64
"""Try cluster moves at 16 sweeps between observations, and AIS from the known modes at 64."""
GIBBS_SHARE, WEIGHING_SHARE = 0.6, 0.6
"""The shares of the remaining time for one sampler's burn-in, and for AIS."""
MAX_CLUSTER_DEGREE = 16
WEIGHING_CHAINS, WEIGHING_TOLERANCE, MOST_PARTICLES = 128, 0.04, 2048
RESAMPLED_THIN = 16
ROUND_TRIPS = 2
"""Cold replicas that only trade places look like agreement, so each must cross the ladder this often."""
DRAWING_EFFORT, FREE_WORK = 2, 3e10
"""Thinning may take this many times the sweeps of the burn-in, or this many multiplications if more."""
CALL_WORK = 2e6
"""What one round of swaps, or one cluster move, costs besides its sweeps."""
CLUSTER_WORK = 100
"""A cluster move costs about as much as this many sweeps."""
SEARCH_STREAM, WEIGHING_STREAM = 101, 102
"""The numbers of their random streams."""


class MixingError(RuntimeError):
    """The chains do not agree, so their states would not be draws from the model."""


@dataclass(frozen=True)
class BurntIn:
    """Chains after a round of `OBSERVATIONS`, which were `spacing` sweeps apart."""

    chains: Chains
    sampler: Sampler
    spacing: int
    r_hat: float
    """Of the rows that are not `apart`, if there are any."""
    worst_r_hat: float
    apart: Array
    """The rows of clamps whose chains clearly disagree."""
    agreed: bool
    particles: dict[int, Particles] = field(default_factory=dict)
    """For each row whose modes were weighed, the states from which its chains must start each draw."""

    def thin(self, n_draws: int) -> int:
        """The sweeps between draws: the autocorrelation time, as far as that is affordable."""
        if self.particles and self.r_hat >= MAX_R_HAT:
            return RESAMPLED_THIN
        correlation_time = self.spacing * np.clip((self.r_hat**2 - 1) * OBSERVATIONS / 2, 1, OBSERVATIONS)
        work = self.chains.work
        if isinstance(self.sampler, ParallelTempering):
            work = 2 * self.chains.memory["replicas"].work + CALL_WORK
        elif isinstance(self.sampler, SwendsenWang):
            work = CLUSTER_WORK * work + CALL_WORK
        effort = DRAWING_EFFORT if self.agreed else 0.25
        affordable = max(effort * 2 * self.spacing * OBSERVATIONS, FREE_WORK / work) / n_draws
        return math.ceil(min(correlation_time, affordable))


@dataclass
class BurnIn:
    """The default burn-in, for each of the `rows` of clamps. `run` tries ever costlier methods."""

    rows: Array
    beta: float
    symmetry: Symmetry | None
    costly_chains: Callable[[], Chains]
    """Makes the chains for a sampler whose steps are costly."""
    n_samples: int
    seconds: float
    report: Report
    watch: Stopwatch = field(default_factory=Stopwatch)
    multimodal: list[int] = field(default_factory=list)
    """The rows in which the search found several modes."""
    may_temper: bool = True
    """False once a mode is known that tempering would miss."""

    @property
    def seconds_left(self) -> float:
        return self.seconds - self.watch.seconds

    def run(self, chains: Chains) -> BurntIn:
        """Try Gibbs, cluster moves, resampling from AIS and tempering. If all fail, `agreed` is False."""
        self._start_at_modes(chains)
        max_spacing = BEFORE_WEIGHING if self.multimodal else MAX_SPACING
        has_clusters = _suits_clusters(chains)
        max_gibbs_spacing = BEFORE_CLUSTERS if has_clusters else max_spacing
        outcome = self._double_until_agreed(chains, Gibbs(), FIRST_SPACING, max_gibbs_spacing)
        if has_clusters and not outcome.agreed:
            fewer = self.costly_chains()
            per_row = fewer.n_chains // len(self.rows)
            fewer.take(chains, np.arange(chains.n_chains).reshape(len(self.rows), -1)[:, :per_row].ravel())
            outcome = self._double_until_agreed(fewer, SwendsenWang(), 1, max_spacing)
        if outcome.agreed:
            return outcome
        require_allowed(outcome.chains, outcome.chains.states)
        if max_spacing <= outcome.spacing < MAX_SPACING:
            # The chains are still drawing closer, so only a quick weighing is better than to wait.
            if weighed := self._weigh_modes(chains, outcome, quickly=True):
                return weighed
            outcome = self._double_until_agreed(outcome.chains, outcome.sampler, outcome.spacing, MAX_SPACING)
            if outcome.agreed:
                return outcome
        settled = self._weigh_modes(chains, outcome)
        if settled is None and self.may_temper:
            settled = self._temper()
        return settled or outcome

    def _start_at_modes(self, chains: Chains) -> None:
        """Start up to three chains in four at the modes that a search finds, and the rest at random."""
        model, seed = chains.model, stream(chains.seed, SEARCH_STREAM)
        states = chains.states.reshape(len(self.rows), -1, model.n_units)
        places = np.flatnonzero(np.arange(states.shape[1]) % 4 < 3)
        for row, modes in enumerate(ModeSearch(model, chains.plan.device, self.rows, self.beta, seed).find()):
            found = np.tile(nearest_states(model, modes.means[: places.size]), (places.size // 6, 1))
            states[row, places[: len(found)]] = found[: places.size]
            if len(modes.means) > 1:
                self.multimodal.append(row)
        chains.states = states.reshape(chains.n_chains, -1)

    def _double_until_agreed(self, chains: Chains, sampler: Sampler, spacing: int, most: int) -> BurntIn:
        """Double the run until the chains agree, or show no sign that they will."""
        seconds, watch = GIBBS_SHARE * self.seconds_left, Stopwatch()
        history = []
        for outcome in self._rounds(chains, sampler, spacing):
            require_ergodic(chains, sampler)
            history.append(outcome.r_hat)
            is_stuck = len(history) > 3 and min(history[-2:]) > max(STUCK_R_HAT, 0.9 * history[-4])
            is_rest_ready = len(history) > 2 and outcome.r_hat < MAX_R_HAT
            is_spent = outcome.spacing >= most or 2 * watch.seconds > seconds
            if outcome.agreed or is_stuck or is_rest_ready or is_spent:
                break
        return outcome

    def _weigh_modes(self, chains: Chains, outcome: BurntIn, quickly: bool = False) -> BurntIn | None:
        """Get weighted states from stratified AIS for each row whose chains disagree. None if it fails."""
        particles: dict[int, Particles] = {}
        rows = outcome.apart if outcome.r_hat < MAX_R_HAT else np.arange(len(self.rows))
        model, device = chains.model, chains.plan.device
        kinds = distinct_rows(self.rows, rows)
        spare = (1 - WEIGHING_SHARE) * self.seconds_left
        for number, same in enumerate(kinds):
            seconds = time_for_one(self.seconds_left - spare, len(kinds) - number)
            if seconds <= 0:
                self.may_temper = False
                return None
            seed, row = stream(chains.seed, WEIGHING_STREAM, number), self.rows[same[:1]]
            setup = AnnealingSetup(model, device, row, WEIGHING_CHAINS, self.beta, seed, self.report, seconds)
            ais = after_pilots(setup, n_sweeps=None, examples=None)
            wanted = min(self.n_samples * same.size, MOST_PARTICLES)
            if ais.cannot_converge(quickly) or not ais.adaptive(WEIGHING_TOLERANCE, wanted).converged:
                self.may_temper = not ais.plain_misses()
                return None
            particles |= dict.fromkeys(same.tolist(), Particles(ais.strata()))
        own = outcome if outcome.r_hat < MAX_R_HAT else replace(outcome, chains=chains, sampler=Gibbs())
        return replace(own, agreed=True, particles=particles)

    def _temper(self) -> BurntIn | None:
        chains, seconds = self.costly_chains(), self.seconds_left
        watch, sampler = Stopwatch(), ParallelTempering()
        ladder, betas = Ladder(sampler, chains), np.full(chains.n_chains, self.beta)
        for done in range(WARM_UP):
            began = watch.seconds
            ladder.step(betas)
            self.report(done / WARM_UP, f"tuning a ladder of {ladder.n_rungs} temperatures")
            # At best, a round trip takes two swaps per rung, times the rejections along the way.
            fewest_steps = ROUND_TRIPS * ladder.n_rungs**2
            pace = min(watch.seconds - began, watch.seconds / (done + 1))
            if watch.seconds + fewest_steps * pace > seconds:
                return None
        for outcome in self._rounds(chains, sampler, WARM_UP // OBSERVATIONS // 2):
            if outcome.agreed and ladder.round_trips >= ROUND_TRIPS:
                return outcome
            if 2 * watch.seconds > seconds:
                break
        return None

    def _rounds(self, chains: Chains, sampler: Sampler, spacing: int) -> Iterator[BurntIn]:
        """Rounds of doubling length. The first only finds the slowest direction, and is not yielded."""
        pacer, first = Pacer(chains.plan.device, chains.work), spacing
        monitor = ConvergenceMonitor(chains, len(self.rows), self.multimodal, self.symmetry)
        while True:
            stage = f"burn-in, {type(sampler).__name__}, {spacing * OBSERVATIONS:,} sweeps"
            for number in range(OBSERVATIONS):
                for steps in pacer.steps(spacing):
                    advance(sampler, chains, np.broadcast_to(self.beta, steps.stop - steps.start))
                monitor.observe()
                self.report((number + 1) / OBSERVATIONS, stage)
            r_hats = monitor.r_hats()
            is_apart = r_hats >= APART_R_HAT
            # A row with one mode is only slow, and stands for the rows that are not watched.
            counts = ~(is_apart & np.isin(monitor.rows, self.multimodal))
            # Over many rows, chance alone makes a few look bad.
            r_hat = float(np.quantile(r_hats[counts] if counts.any() else r_hats, 0.9))
            if spacing > first:
                agreed = r_hat < MAX_R_HAT and not is_apart.any()
                apart = monitor.rows[is_apart]
                yield BurntIn(chains, sampler, spacing, r_hat, float(r_hats.max()), apart, agreed)
            spacing *= 2


def _suits_clusters(chains: Chains) -> bool:
    model = chains.model
    n_pairs = sum(part.n_pairs for part in model.parts(Couplings))
    if 2 * n_pairs > MAX_CLUSTER_DEGREE * model.n_features**2 / model.n_units:
        return False
    form = PottsForm.of(model)
    return form is not None and not form.is_frustrated()
