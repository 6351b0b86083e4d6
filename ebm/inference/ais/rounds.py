"""Stratified AIS: split the states into cells around the modes, and add up an estimate of each cell's Z.

1. The plain run anneals from a broad distribution, as ordinary AIS does (`warm_up`).
2. Each mode that a search found gets a short pilot run from its own mean field (`add_modes`).
3. Each cell goes to the run that estimates it best. The cells of one run form a stratum.
4. Runs grow until their weights are even, and are repeated until the error is small (`adaptive`).
5. Reverse runs check the sum, and widen its error bar (`_cross_checked`).
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from ebm.inference.ais.cells import MAX_SIGMAS, MIN_ESS, NEGLIGIBLE, PLAIN, Cells, CellWeights
from ebm.inference.ais.run import (
    FIRST_SWEEPS,
    REVERSE_SHARE,
    UNEVEN_VARIANCE,
    AnnealingRun,
    AnnealingSetup,
    OutOfTime,
)
from ebm.inference.ais.stratum import MAX_VARIANCE, TRUSTED_SWEEPS, Stratum, shares_of
from ebm.inference.ais.weights import LogMean, shortfall
from ebm.inference.estimate import Estimate
from ebm.inference.exact.snapshot import finite_or_zero, log_sum_exp
from ebm.inference.mean_field import feature_scales
from ebm.inference.modes.search import CUTOFF, Modes, ModeSearch, squared_distances
from ebm.runtime.checks import Array

MAX_GROWTH, MIN_GROWTH = 8, 1.5
"""Limits on the factor by which a run is lengthened."""
PILOT_SWEEPS, PILOT_CHAINS = 64, 32
ROUNDING = 1e-3
PILOT_SHARE = 0.1
FEWEST_MODES, MOST_MODES = 12, 300
"""Pilots go to the first FEWEST_MODES whatever their bounds, and to up to MOST_MODES with high ones."""
LARGE_SHARE = 0.05
"""A stratum with this share of Z gets all chains."""


class StratifiedAIS:
    """Estimates log Z for each row of clamps. Modes get runs of their own where there is a single row."""

    def __init__(self, setup: AnnealingSetup) -> None:
        self.setup = setup
        self.plain = AnnealingRun(setup)
        self.runs = [self.plain]
        self.cells = Cells(setup.model, feature_scales(setup.model, setup.beta))
        self.owners = np.array([PLAIN])
        self.repeated: set[AnnealingRun] = set()
        self.bound = -math.inf
        self.may_miss_modes = False
        self.left_out = 0.0
        """The share of Z that the modes without a run may have."""

    def run_plain(self, n_sweeps: int, examples: Array | None) -> None:
        """Spend `n_sweeps` per chain on the plain run, pilots included.

        A pilot is too short here to find typical states, so `examples` of them make a better start.
        """
        if examples is not None:
            self.plain.anchor_at(examples)
        if (n_pilot := int(PILOT_SHARE * n_sweeps)) >= FIRST_SWEEPS:
            self.plain.forward(n_pilot)
            self.plain.adapt()
            n_sweeps -= n_pilot * (2 if examples is None and self.plain.try_anchor() else 1)
        self.plain.forward(n_sweeps)

    def warm_up(self) -> None:
        """Lengthen the plain run to `TRUSTED_SWEEPS`, as far as time allows."""
        plain = self.plain
        plain.forward(FIRST_SWEEPS)
        with contextlib.suppress(OutOfTime):
            while plain.n_sweeps < TRUSTED_SWEEPS and (growth := self._max_growth([plain])) >= MIN_GROWTH:
                plain.adapt()
                plain.forward(int(plain.n_sweeps * min(growth, MAX_GROWTH)))
            if plain.n_sweeps >= TRUSTED_SWEEPS and self.strata()[PLAIN].log_variance > MAX_VARIANCE:
                plain.try_anchor()

    def add_modes(self, search: ModeSearch, modes: Modes, most_sweeps: int = TRUSTED_SWEEPS) -> None:
        """Give a pilot to each mode that may matter, and keep the runs that find any weight."""
        log_z = max(self.bound, _log_z(self.plain))
        untried = np.ones(len(modes.means), dtype=bool)
        with contextlib.suppress(OutOfTime):
            for number, (means, fields, log_weight) in enumerate(zip(*modes, strict=True)):
                is_heavy = log_weight > log_z - CUTOFF or not search.gives_bounds
                if number >= (MOST_MODES if is_heavy else FEWEST_MODES):
                    break
                if not self._is_within_a_run(means, log_weight if search.gives_bounds else -math.inf):
                    log_z = max(log_z, self._pilot(means, fields, log_z, most_sweeps))
                untried[number] = log_weight < log_z - CUTOFF
        if search.gives_bounds and untried.any():
            shares = np.exp(modes.log_weights - np.logaddexp.reduce([log_z, *modes.log_weights[~untried]]))
            self.left_out = float(shares[untried].sum())
        self.may_miss_modes = not search.is_complete or self.left_out > LARGE_SHARE

    def _is_within_a_run(self, means: Array, bound: float) -> bool:
        """Whether the run from the nearest mode spreads to this one, and finds its weight there."""
        cells = self.cells
        if not len(cells.centres):
            return False
        nearest = int(squared_distances(means[None], cells.centres, cells.scales).argmin())
        walk, pair = self.runs[1 + nearest].walk, np.array([cells.centres[nearest], means])
        distances = squared_distances(cells.model.features(walk.states[0]), pair, cells.scales)
        is_there = distances.argmin(axis=1) == 1
        there = LogMean.of(np.where(is_there, walk.counted, -np.inf))
        return bool(MIN_ESS / 2 < is_there.mean() < 1 - MIN_ESS / 2 and there.value[0] > bound - 1)

    def _pilot(self, means: Array, fields: Array, log_z: float, most_sweeps: int) -> float:
        run = AnnealingRun(self.setup, fields)
        run.forward(min(PILOT_SWEEPS, most_sweeps), PILOT_CHAINS)
        is_promising = _log_z(run) + shortfall(run.walk.counted) > log_z - CUTOFF / 2
        if is_promising and run.walk.variances.sum() > MAX_VARIANCE and most_sweeps > PILOT_SWEEPS:
            run.adapt()
            run.forward(most_sweeps, PILOT_CHAINS)
        if _log_z(run) + shortfall(run.walk.counted) > log_z - CUTOFF:
            self.runs.append(run)
            self.cells.add(means)
            self.cells.widen(len(self.runs) - 2, run.walk.states[0])
        return _log_z(run)

    def fixed(self, n_sweeps: int) -> Estimate:
        """Weigh the modes by one round of `n_sweeps` at most, and check nothing."""
        self._assign()
        strata = self.strata()
        for stratum, share in zip(strata, shares_of(strata).mean(axis=1), strict=True):
            if stratum.run is not self.plain:
                is_short = stratum.log_variance > MAX_VARIANCE and share > LARGE_SHARE
                length = n_sweeps if is_short else min(n_sweeps, TRUSTED_SWEEPS)
                stratum.run.adapt()
                stratum.run.forward(length, self._chains(share))
        strata = self.strata()
        estimate = self._total(strata)
        if len(self.setup.rows) == 1:
            # Uneven weights understate their own error.
            gaps = [shortfall(s.log_weights) if s.log_variance > MAX_VARIANCE else 0.0 for s in strata]
            high = log_sum_exp(np.array([s.log_z.value + gap for s, gap in zip(strata, gaps, strict=True)]))
            short = np.maximum(high - finite_or_zero(estimate.value), 0)
            estimate = replace(estimate, stderr=np.hypot(estimate.stderr, short))
        return replace(estimate, converged=None).at_least(self.bound)

    def adaptive(self, tolerance: float, least_ess: float = 0) -> Estimate:
        """Lengthen the runs until their weights are even and both directions agree.

        From then on more chains lower the error as fast as longer ones, so runs are repeated, and
        pooled, until the standard error is within `tolerance` and the plain run, which may hold many
        modes, has its share of `least_ess` effective chains.
        """
        unconfirmed: list[Stratum] = []
        with contextlib.suppress(OutOfTime):
            while True:
                self._assign()
                is_last = not self._lengthen(unconfirmed or self._too_short())
                if any(stratum.escape_share > NEGLIGIBLE for stratum in self.strata()):
                    # The new runs have shown that a mode is not isolated. A stratum that seems light counts
                    # too, since it may have won a heavy cell by one lucky chain.
                    self._assign()
                is_long = all(stratum.is_long for stratum in self._significant())
                unconfirmed = []
                if is_long:
                    self._pool(tolerance, least_ess)
                runs = [stratum.run for stratum in self._significant()]
                is_last = is_last or self._max_growth(runs, REVERSE_SHARE) < MIN_GROWTH
                if is_last or (is_long and self._missed(self.owners) < NEGLIGIBLE):
                    estimate = self._cross_checked()
                    if is_last or estimate.converged or self._has_too_many_modes():
                        return estimate.at_least(self.bound)
                    unconfirmed = self._significant()
        return self._total(self.strata()).at_least(self.bound)

    def strata(self) -> list[Stratum]:
        """One stratum for each run that owns a cell. The plain run's comes first, even if it is empty."""
        numbers = np.union1d(PLAIN, self.owners)
        return [Stratum.of(self.runs[n], self.cells, self.owners == n) for n in numbers]

    def cannot_converge(self, quickly: bool) -> bool:
        """Whether the weights cannot become even in time; if `quickly`, without a long plain run."""
        self._assign()
        uneven = [stratum.run for stratum in self._too_short() if stratum.log_variance > MAX_VARIANCE]
        variance = min((float(run.walk.variances.sum()) for run in uneven), default=0.0)
        if quickly and self.plain in uneven and self.plain.walk.variances.sum() > UNEVEN_VARIANCE:
            return True
        return bool(uneven) and variance > MAX_GROWTH * self._max_growth(uneven)

    def plain_misses(self) -> bool:
        """Whether the plain path, which tempering would take too, has been shown to miss much weight."""
        return self._missed(np.full(len(self.cells), PLAIN)) > LARGE_SHARE

    def _whole(self, run: AnnealingRun) -> Stratum:
        return Stratum.of(run, self.cells, np.ones(1, dtype=bool))

    def _too_short(self) -> list[Stratum]:
        """The strata to lengthen, or only the plain run if it finds nearly all of Z and may replace them."""
        short = [s for s in self._significant() if not s.is_long]
        plain = self._whole(self.plain)
        is_close = (plain.log_z.value > self._total(self.strata()).value - CUTOFF / 2).all()
        is_cheap = all(MAX_GROWTH**2 * s.run.n_sweeps > self.plain.n_sweeps for s in short)
        is_needed = any(s.run.is_plain or s.is_growing or s.log_variance > MAX_VARIANCE for s in short)
        return [plain] if is_close and is_cheap and is_needed and not plain.is_long else short

    def _cell_weights(self) -> CellWeights:
        return CellWeights.of([run.walk for run in self.runs], self.cells)

    def _assign(self) -> None:
        """Decide which run estimates each cell."""
        if len(self.runs) > 1:
            # A run whose chains drift out of its mode loses its cells only once the plain run is long.
            is_plain_long = self._whole(self.plain).is_long
            is_steady = [True]
            for mode, run in enumerate(self.runs[1:]):
                is_isolated = self.cells.widen(mode, run.walk.states[0]) > 1 - NEGLIGIBLE
                is_steady.append(not is_plain_long or (is_isolated and not self._whole(run).is_growing))
            self.owners = self._cell_weights().owners(np.array(is_steady))

    def _missed(self, owners: Array) -> float:
        return self._cell_weights().missed(owners) if len(self.runs) > 1 else 0.0

    def _has_too_many_modes(self) -> bool:
        """Whether modes were left out that the plain run cannot be trusted to weigh."""
        return self.may_miss_modes and (self.plain_misses() or self.setup.seconds_left < 0)

    def _significant(self) -> list[Stratum]:
        """All strata but the lightest, which together have a negligible share of Z at best."""
        strata = self.strata()
        if len(strata) == 1:
            return strata
        highs = np.array([stratum.optimistic_log_z for stratum in strata])
        shares = np.exp(np.minimum(highs - finite_or_zero(self._total(strata).value), 0))
        order = shares.argsort()
        return [strata[number] for number in order[shares[order].cumsum() > NEGLIGIBLE]] or strata

    def _chains(self, share: float) -> int:
        return self.setup.n_chains if share > LARGE_SHARE else min(PILOT_CHAINS, self.setup.n_chains)

    def _max_growth(self, runs: list[AnnealingRun], rounds_first: float = 0) -> float:
        """The factor by which these runs can be lengthened in the time left, with a reverse run."""
        seconds = max(sum(run.seconds for run in runs), 1e-9)
        return (self.setup.seconds_left / seconds - rounds_first) / (1.3 + REVERSE_SHARE)

    def _lengthen(self, short: list[Stratum]) -> bool:
        """Lengthen the `short` strata, and say whether time allowed that.

        Other runs are repeated once: a pilot that won its cells by a high estimate is biased upwards.
        """
        # The variance of the log weights falls about in proportion to the length.
        growths = {s.run: float(np.clip(2.5 * s.log_variance / MAX_VARIANCE, 2, MAX_GROWTH)) for s in short}
        growths |= {run: TRUSTED_SWEEPS / run.n_sweeps for run in growths if run.n_sweeps < TRUSTED_SWEEPS}
        if any(stratum.run.n_sweeps >= self.plain.n_sweeps for stratum in short):
            # While a mode's run is not even, the plain one may prove the better.
            growths.setdefault(self.plain, 2.0)
        strata = self.strata()
        shares = dict(zip([s.run for s in strata], shares_of(strata).mean(axis=1), strict=True))
        affordable = self._max_growth(list(growths))
        if affordable < MIN_GROWTH:
            return False
        for run in shares | growths:
            has_weight = len(shares) > 1 and shares.get(run, 0) > NEGLIGIBLE / len(shares)
            if run in growths:
                run.adapt()
            if run in growths or (has_weight and run not in self.repeated):
                self.repeated.add(run)
                n_sweeps = math.ceil(run.n_sweeps * min(growths.get(run, 1), max(affordable, 1)))
                run.forward(n_sweeps, None if run is self.plain else self._chains(shares.get(run, 0.0)))
        return all(growth < affordable for growth in growths.values())

    def _pool(self, tolerance: float, least_ess: float) -> None:
        while True:
            strata = self.strata()
            shares = shares_of(strata)
            variances = ((shares * [s.log_z.stderr for s in strata]) ** 2).mean(axis=1)
            if variances.sum() > tolerance**2:
                run = strata[int(variances.argmax())].run
            elif strata[PLAIN].log_z.ess.mean() < least_ess * shares[PLAIN].mean() ** 2:
                run = self.plain
            else:
                return
            if self._max_growth([run]) <= 1 or not all(s.is_long for s in self._significant()):
                return
            run.repeat()

    def _total(self, strata: list[Stratum]) -> Estimate:
        shares = shares_of(strata)
        values, _, ess = np.array([s.log_z for s in strata]).swapaxes(0, 1)
        spread = (shares**2 / np.maximum(ess, 1)).sum(axis=0)
        total_ess = np.divide(1, spread, out=np.zeros(spread.shape), where=spread > 0)
        stderr = np.sqrt(((shares * [s.relative_error for s in strata]) ** 2).sum(axis=0))
        if len(strata) > 1:
            # Outside the plain run's cells, weight may lie beyond a run's reach, or in modes without one.
            stderr = np.hypot(stderr, (1 - shares[PLAIN]) * (NEGLIGIBLE / 2 + self.left_out))
        return Estimate(log_sum_exp(values), stderr, "AIS", total_ess, converged=False)

    def _cross_checked(self) -> Estimate:
        """Run back from the final states, resampled, and widen the error bar to cover the difference."""
        strata = self.strata()
        estimate, shares = self._total(strata), shares_of(strata)
        found = estimate.value > -np.inf
        if not found.any():
            return estimate
        backs = [
            stratum.run.reverse(stratum.kept)
            if share.mean() >= min(LARGE_SHARE, shares.max())
            else stratum.log_z
            for stratum, share in zip(strata, shares, strict=True)
        ]
        reverse = log_sum_exp(np.array([back.value for back in backs]))
        gap = np.subtract(reverse, estimate.value, out=np.zeros(len(reverse)), where=found)
        variance = estimate.stderr**2 + ((shares * [back.stderr for back in backs]) ** 2).sum(axis=0)
        is_even = all(
            s.is_long
            or (s.log_z.ess.mean() >= MIN_ESS * s.kept.sum(axis=1).mean() and s.run.n_sweeps >= PILOT_SWEEPS)
            for s in self._significant()
        )
        is_whole = self._missed(self.owners) < NEGLIGIBLE and not self._has_too_many_modes()
        agree = abs(gap.mean()) <= MAX_SIGMAS * np.sqrt(variance.mean() / len(gap)) + ROUNDING
        converged = bool(found.all() and is_even and is_whole and agree)
        # Where the two agree, the gap is mostly the noise of the fewer reverse chains.
        stderr = np.hypot(estimate.stderr, gap / (4 if converged else 2))
        return replace(estimate, stderr=stderr, reverse=reverse, converged=converged)


def _log_z(run: AnnealingRun) -> float:
    return float(LogMean.of(run.walk.counted).value[0])
