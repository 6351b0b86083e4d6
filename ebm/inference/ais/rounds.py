"""Rounds of annealing, each tuned by the one before, until the error bar can be believed."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.factors import Tabular
from ebm.graph.model import Model
from ebm.inference.ais.anchor import anchor_of
from ebm.inference.ais.path import Path, Tick, Walk
from ebm.inference.ais.schedule import Schedule
from ebm.inference.ais.weights import LogMean, resample
from ebm.inference.estimate import Estimate
from ebm.kernels.device import Device
from ebm.kernels.jit import Stopwatch
from ebm.kernels.seeds import stream
from ebm.samplers.temperatures import field_scales

FIRST_SWEEPS, MAX_GROWTH = 8, 8
TRUSTED_SWEEPS = 512
"""A shorter run can be even only because no chain has had time to find a narrow mode."""
EVEN = 0.25
"""Below this share of effective chains, the weights cannot tell their own variance."""
LONG_ENOUGH = 1.1
"""A variance of the log weights that leaves a third of the chains effective."""
REVERSE_SHARE, FEWEST_REVERSE = 0.25, 8
"""How many chains run back."""
AGREED = 3.0
"""In standard errors."""
ROUNDING = 1e-3
UNEVEN_VARIANCE = 2.0
"""Log weights that vary more than this call for a better start."""
PILOT_SHARE = 0.1
FIRST_PENALTY, MAX_PENALTY = 4.0, 1e6


class _OutOfTime(Exception):
    pass


class Annealer:
    """Estimates log Z for each of the `rows` of clamps. Results have an entry per row."""

    def __init__(
        self,
        model: Model,
        device: Device,
        rows: Array,
        n_chains: int,
        beta: float,
        seed: np.random.SeedSequence,
        report: Callable[..., None],
    ) -> None:
        self.model, self.device, self.rows, self.n_chains = model, device, rows, n_chains
        self.beta, self.report, self.watch = beta, report, Stopwatch()
        self.seeds = (stream(seed, number) for number in itertools.count())
        self.deadline = math.inf
        field = beta * float(np.sqrt(np.mean(field_scales(model) ** 2)))
        n_scopes = sum(len(factor.columns) for factor in model.parts(Tabular))
        self.path = self._path(np.zeros(model.n_features), FIRST_PENALTY + math.log1p(n_scopes) + field)
        self.schedule = Schedule.first(field)

    def fixed(self, n_sweeps: int, examples: Array | None = None) -> Estimate:
        """Spend `n_sweeps` per chain, pilots included, and check nothing.

        A pilot is too short here to find typical states, so `examples` of them make a better start.
        """
        if examples is not None:
            self.path = self._path(self._anchor(examples), self.path.penalty)
        if (n_pilot := int(PILOT_SHARE * n_sweeps)) >= FIRST_SWEEPS:
            walk = self._forward(n_pilot)
            self._adapt(walk)
            n_sweeps -= n_pilot * (1 + (examples is None and self._try_anchor(walk, n_pilot)))
        forward = _log_z(self._forward(n_sweeps))
        return Estimate(forward.value, forward.stderr, "AIS", forward.ess, converged=None)

    def adaptive(self, tolerance: float, seconds: float) -> Estimate:
        """Lengthen the run until its weights are even and both directions agree.

        From then on more chains lower the error as fast as longer ones, so the run is repeated,
        and pooled, until its standard error is within `tolerance`.
        """
        n_sweeps, is_last, may_anchor, earlier = FIRST_SWEEPS, False, True, None
        self.deadline = seconds
        with contextlib.suppress(_OutOfTime):
            while True:
                began, walk = self.watch.seconds, self._forward(n_sweeps)
                pace = (self.watch.seconds - began) / n_sweeps
                walk = walk if earlier is None else earlier.pooled_with(walk)
                forward, earlier = _log_z(walk), None
                estimate = Estimate(forward.value, forward.stderr, "AIS", forward.ess, converged=False)
                unevenness = float(np.log(walk.allowed.shape[1] / np.maximum(forward.ess, 1)).mean())
                is_long = n_sweeps >= TRUSTED_SWEEPS and unevenness <= LONG_ENOUGH and forward.ess.min() > 1
                is_precise = np.mean(forward.stderr**2) <= tolerance**2
                if is_long and not is_precise and self._affordable(pace) > n_sweeps:
                    earlier = walk
                    continue
                is_last = is_last or self._affordable(pace, n_sweeps * REVERSE_SHARE) < 1.5 * n_sweeps
                if is_long or is_last:
                    estimate = self._cross_checked(walk, forward, n_sweeps)
                    if is_last or estimate.converged:
                        break
                self._adapt(walk)
                if may_anchor and n_sweeps >= TRUSTED_SWEEPS:
                    may_anchor = False
                    self._try_anchor(walk, n_sweeps)
                # The variance of the log weights falls about in proportion to the length.
                growth = MAX_GROWTH if n_sweeps < TRUSTED_SWEEPS else 2.5 * unevenness / LONG_ENOUGH
                wanted, affordable = n_sweeps * np.clip(growth, 2, MAX_GROWTH), self._affordable(pace)
                is_last = affordable <= wanted
                n_sweeps = int(max(n_sweeps, min(wanted, affordable)))
        return estimate

    def _affordable(self, pace: float, sweeps_first: float = 0) -> float:
        """The sweeps of the longest round that still fits, with its reverse and a margin."""
        return ((self.deadline - self.watch.seconds) / max(pace, 1e-9) - sweeps_first) / (1.3 + REVERSE_SHARE)

    def _path(self, anchor: Array, penalty: float) -> Path:
        model, device = self.model, self.device
        return Path(model, device, self.rows, self.n_chains, beta=self.beta, anchor=anchor, penalty=penalty)

    def _forward(self, n_sweeps: int) -> Walk:
        self.schedule = self.schedule.resized(n_sweeps, self.model.n_units)
        return self.path.forward(self.schedule, next(self.seeds), self._tick("forward", self.n_chains))

    def _tick(self, direction: str, n_chains: int) -> Tick:
        n_sweeps, done = int(self.schedule.sweeps.sum()), 0

        def tick(count: int) -> None:
            nonlocal done
            done += count
            self.report(done / (n_sweeps * n_chains * len(self.rows)), f"{direction}, {n_sweeps:,} sweeps")
            # The first round always ends, so that there is something to return.
            if self.watch.seconds > self.deadline and n_sweeps > FIRST_SWEEPS:
                raise _OutOfTime

        return tick

    def _adapt(self, walk: Walk) -> None:
        """Tune the schedule, and raise the penalty if the weight lies mostly on forbidden states."""
        self.schedule = self.schedule.tuned(walk.variances)
        if self.path.hard_tables and _allowed_share(walk).mean() < 0.7:
            self.path = self._path(self.path.anchor, min(2 * self.path.penalty, MAX_PENALTY))

    def _anchor(self, states: Array) -> Array:
        return anchor_of(self.model, states, self.beta) * self.path.is_free[self.model.unit_of]

    def _try_anchor(self, walk: Walk, n_sweeps: int) -> bool:
        """If the weights are uneven, race a start that resembles the final states. Says whether it ran."""
        anchor = self._anchor(walk.states.reshape(-1, self.model.n_units))
        if walk.variances.sum() < UNEVEN_VARIANCE or not anchor.any():
            return False
        before = self.path, self.schedule
        self.path, self.schedule = self._path(anchor, self.path.penalty), Schedule.first(0.0)
        rival = self._forward(n_sweeps)
        # The mean log weight is a lower bound on log Z, so the higher one is the closer.
        if _lower_bound(rival) > _lower_bound(walk):
            self.schedule = self.schedule.tuned(rival.variances)
        else:
            self.path, self.schedule = before
        return True

    def _cross_checked(self, walk: Walk, forward: LogMean, n_sweeps: int) -> Estimate:
        """Run back from the final states, resampled, and widen the error bar to cover the difference."""
        estimate = Estimate(forward.value, forward.stderr, "AIS", forward.ess, converged=False)
        if not (found := forward.value > -np.inf).any():
            return estimate
        n_back, rng = (
            max(FEWEST_REVERSE, int(REVERSE_SHARE * self.n_chains)),
            np.random.default_rng(next(self.seeds)),
        )
        states = np.take_along_axis(walk.states, resample(walk.log_weights, n_back, rng)[..., None], axis=1)
        back = LogMean.of(
            self.path.backward(self.schedule, states, next(self.seeds), self._tick("reverse", n_back))
        )
        with np.errstate(divide="ignore"):
            reverse = np.log(walk.open_share * _allowed_share(walk)) - back.value
        gap = np.subtract(reverse, forward.value, out=np.zeros(len(reverse)), where=found)
        noise = np.sqrt(np.mean(forward.stderr**2 + back.stderr**2) / len(gap))
        is_even = forward.ess.mean() >= EVEN * walk.allowed.shape[1] and n_sweeps >= FIRST_SWEEPS * MAX_GROWTH
        converged = bool(is_even and found.all() and abs(gap.mean()) <= AGREED * noise + ROUNDING)
        # Where the two agree, the gap is mostly the noise of the fewer reverse chains.
        stderr = np.hypot(forward.stderr, gap / (4 if converged else 2))
        return replace(estimate, stderr=stderr, reverse=reverse, converged=converged)


def _log_z(walk: Walk) -> LogMean:
    return LogMean.of(np.where(walk.allowed, walk.log_weights, -np.inf))


def _allowed_share(walk: Walk) -> Array:
    """For each row, the share of the weight that lies on allowed states."""
    whole = LogMean.of(walk.log_weights).value
    return np.exp(_log_z(walk).value - np.where(whole > -np.inf, whole, 0.0))


def _lower_bound(walk: Walk) -> float:
    counted = walk.log_weights > -np.inf
    return float(walk.log_weights[counted].mean()) if counted.any() else -math.inf
