"""Rounds of annealing from one anchor, each tuned by the one before."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from ebm.graph.factors import Tabular
from ebm.graph.model import Model
from ebm.inference.ais.anchor import anchor_of
from ebm.inference.ais.path import Path, Tick, Walk
from ebm.inference.ais.schedule import FEWEST_LEVELS, AnnealingSchedule
from ebm.inference.ais.weights import LogMean, resample
from ebm.kernels.device import Device
from ebm.runtime.checks import Array
from ebm.runtime.clock import Stopwatch
from ebm.runtime.progress import Report
from ebm.runtime.seeds import stream
from ebm.samplers.temperatures import field_scales

FIRST_SWEEPS = 8
HOTTEST = 1e-12
"""Beta times the typical field where beta is 0. Forbidden states still have to be annealed away."""
UNEVEN_VARIANCE = 2.0
"""Log weights that vary more than this call for a better start."""
FIRST_PENALTY, MAX_PENALTY = 4.0, 1e6
LEVELS_FROM_MODE = 64
"""The path from a mode's mean field is short, and needs few levels."""
REVERSE_SHARE, FEWEST_REVERSE = 0.25, 8
"""How many chains run back."""


class OutOfTime(Exception):
    pass


@dataclass
class AnnealingSetup:
    """What the runs for some `rows` of clamps share: the model, the random streams and the clock."""

    model: Model
    device: Device
    rows: Array
    n_chains: int
    beta: float
    seed: np.random.SeedSequence
    report: Report
    seconds: float

    def __post_init__(self) -> None:
        self.watch = Stopwatch()
        self.seeds = (stream(self.seed, number) for number in itertools.count())
        scale = float(np.sqrt(np.mean(field_scales(self.model) ** 2)))
        self.beta = self.beta or HOTTEST / (scale or 1.0)
        self.field = self.beta * scale

    @property
    def seconds_left(self) -> float:
        return self.seconds - self.watch.seconds

    def for_rows(self, rows: Array, n_chains: int, seconds: float) -> AnnealingSetup:
        return replace(self, rows=rows, n_chains=n_chains, seed=next(self.seeds), seconds=seconds)


class AnnealingRun:
    """Starts from independent units with the log-odds `anchor`; the plain run starts without any."""

    walk: Walk
    """The latest round."""

    def __init__(self, setup: AnnealingSetup, anchor: Array | None = None) -> None:
        self.setup = setup
        model = setup.model
        n_scopes = sum(len(factor.columns) for factor in model.parts(Tabular))
        penalty = FIRST_PENALTY + math.log1p(n_scopes) + setup.field
        self.path = self._path(np.zeros(model.n_features) if anchor is None else anchor, penalty)
        self.schedule = AnnealingSchedule.first(setup.field if anchor is None else 0.0)
        self.is_plain = anchor is None
        self.n_sweeps = 0
        self.shorter: Walk | None = None
        """The last round that was shorter than the latest."""
        self.seconds = 0.0
        """What the latest round took."""

    def forward(self, n_sweeps: int, n_chains: int | None = None) -> None:
        """Replace the walk by a new one."""
        setup, began = self.setup, self.setup.watch.seconds
        n_chains = n_chains or setup.n_chains
        fewest_levels = FEWEST_LEVELS if self.is_plain else LEVELS_FROM_MODE
        schedule = self.schedule.resized(n_sweeps, setup.model.n_units, fewest_levels)
        tick = self._tick("forward", n_sweeps, n_chains)
        walk = self.path.forward(schedule, n_chains, next(setup.seeds), tick)
        if 0 < self.n_sweeps < n_sweeps:
            self.shorter = self.walk
        self.walk, self.schedule, self.n_sweeps = walk, schedule, n_sweeps
        self.seconds = setup.watch.seconds - began

    def repeat(self) -> None:
        """Add more chains to the walk."""
        earlier = self.walk
        self.forward(self.n_sweeps)
        self.walk = earlier.pooled_with(self.walk)

    def reverse(self, kept: Array) -> LogMean:
        """The weight of the region in which the `kept` chains ended, from chains that run back from it."""
        setup, walk = self.setup, self.walk
        n_back = max(FEWEST_REVERSE, int(REVERSE_SHARE * setup.n_chains))
        rng = np.random.default_rng(next(setup.seeds))
        picks = resample(np.where(kept, walk.log_weights, -np.inf), n_back, rng)
        states = np.take_along_axis(walk.states, picks[..., None], axis=1)
        tick = self._tick("reverse", self.n_sweeps, n_back)
        back = LogMean.of(self.path.backward(self.schedule, states, next(setup.seeds), tick))
        with np.errstate(divide="ignore"):
            share = np.log(walk.open_share * _allowed_share(walk, kept) * kept.mean(axis=1))
        return back._replace(value=share - back.value)

    def adapt(self) -> None:
        """Tune the schedule, and raise the penalty if the weight lies mostly on forbidden states."""
        self.schedule = self.schedule.tuned(self.walk.variances)
        if self.path.hard_tables and _allowed_share(self.walk, np.array(True)).mean() < 0.7:
            self.path = self._path(self.path.anchor, min(2 * self.path.penalty, MAX_PENALTY))

    def anchor_at(self, states: Array) -> None:
        self.path = self._path(self._anchor(states), self.path.penalty)

    def try_anchor(self) -> bool:
        """If the weights are uneven, try an anchor fitted to the final states. Says whether it did."""
        anchor = self._anchor(self.walk.states.reshape(-1, self.setup.model.n_units))
        if self.walk.variances.sum() < UNEVEN_VARIANCE or not anchor.any():
            return False
        path, schedule, walk = self.path, self.schedule, self.walk
        self.path, self.schedule = self._path(anchor, path.penalty), AnnealingSchedule.first(0.0)
        self.forward(self.n_sweeps)
        # The mean log weight is a lower bound on log Z, so the higher one is the closer.
        if _lower_bound(self.walk) > _lower_bound(walk):
            self.schedule = self.schedule.tuned(self.walk.variances)
        else:
            self.path, self.schedule, self.walk = path, schedule, walk
        return True

    def _anchor(self, states: Array) -> Array:
        model = self.setup.model
        return anchor_of(model, states, self.setup.beta) * self.path.is_free[model.unit_of]

    def _path(self, anchor: Array, penalty: float) -> Path:
        setup = self.setup
        return Path(setup.model, setup.device, setup.rows, setup.n_chains, setup.beta, anchor, penalty)

    def _tick(self, direction: str, n_sweeps: int, n_chains: int) -> Tick:
        setup, done = self.setup, 0

        def tick(count: int) -> None:
            nonlocal done
            done += count
            setup.report(done / (n_sweeps * n_chains * len(setup.rows)), f"{direction}, {n_sweeps:,} sweeps")
            # The first round always ends, so that there is something to return.
            if setup.seconds_left < 0 and n_sweeps > FIRST_SWEEPS:
                raise OutOfTime

        return tick


def _allowed_share(walk: Walk, kept: Array) -> Array:
    """For each row, the share of the `kept` chains' weight that lies on allowed states."""
    whole, allowed = (
        LogMean.of(np.where(kept, own, -np.inf)).value for own in (walk.log_weights, walk.counted)
    )
    return np.exp(allowed - np.where(whole > -np.inf, whole, 0.0))


def _lower_bound(walk: Walk) -> float:
    counted = walk.log_weights > -np.inf
    return float(walk.log_weights[counted].mean()) if counted.any() else -math.inf
