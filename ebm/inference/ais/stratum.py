"""A stratum: the cells that one run estimates, and whether the run was long enough for them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.inference.ais.cells import MAX_SIGMAS, Cells
from ebm.inference.ais.path import Walk
from ebm.inference.ais.run import AnnealingRun
from ebm.inference.ais.weights import LogMean, shortfall
from ebm.inference.exact.snapshot import finite_or_zero, log_sum_exp
from ebm.runtime.checks import Array

TRUSTED_SWEEPS = 512
"""A shorter run can be even only because no chain has had time to find a narrow mode."""
MAX_VARIANCE = 1.1
"""A variance of the log weights that leaves a third of the chains effective."""
MAX_ESCAPE = 0.25
"""Escapes add to the error up to this share. Beyond it, returns are common enough to be sampled."""
PILOT_BIAS = 0.1
"""By how many nats a short round may be too low even where chains mix well."""


class Stratum(NamedTuple):
    """The cells that one run owns. Arrays begin with an axis of rows."""

    run: AnnealingRun
    kept: Array
    """Which of its chains ended in them."""
    log_weights: Array
    log_z: LogMean
    is_growing: bool
    """Whether a shorter round found clearly less, as it does where chains leave a mode slowly."""

    @classmethod
    def of(cls, run: AnnealingRun, cells: Cells, is_owned: Array) -> Stratum:
        def keep(walk: Walk) -> Array:
            if is_owned.all():
                return np.ones(walk.allowed.shape, dtype=bool)
            return is_owned[cells.of(walk.states[0])][None]

        kept, is_growing = keep(run.walk), False
        log_weights = np.where(kept, run.walk.counted, -np.inf)
        log_z = LogMean.of(log_weights)
        if run.shorter is not None and not run.is_plain:
            before = LogMean.of(np.where(keep(run.shorter), run.shorter.counted, -np.inf))
            noise = np.hypot(log_z.stderr, np.hypot(before.stderr, 1 / run.shorter.allowed.size))
            is_growing = bool((log_z.value > before.value + MAX_SIGMAS * noise + PILOT_BIAS).any())
        return cls(run, kept, log_weights, log_z, is_growing)

    @property
    def log_variance(self) -> float:
        """About the variance of the log weights. For the plain run, at most that of all its chains."""
        own = float(np.log(np.maximum(self.kept.sum(axis=1), 1) / np.maximum(self.log_z.ess, 1)).mean())
        if not self.run.is_plain or self.kept.all():
            return own
        return min(own, float(np.log(self.kept.size / max(LogMean.of(self.run.walk.counted).ess[0], 1))))

    @property
    def escape_share(self) -> float:
        """The share of a mode's chains that ended in cells which other runs own."""
        return 0.0 if self.run.is_plain else 1 - float(self.kept.mean())

    @property
    def relative_error(self) -> Array:
        """The standard error, with two things that the weights cannot show.

        A region with the weight of one chain may well have been seen by none. And where chains leave
        a mode, the few that come back have large weights, and may not have been drawn.
        """
        unseen = np.hypot(1 / self.kept.size, min(self.escape_share, MAX_ESCAPE) / 2)
        return np.hypot(self.log_z.stderr, unseen)

    @property
    def is_long(self) -> bool:
        is_even = self.log_variance <= MAX_VARIANCE and self.log_z.ess.min() > 1
        return self.run.n_sweeps >= TRUSTED_SWEEPS and bool(is_even) and not self.is_growing

    @property
    def optimistic_log_z(self) -> float:
        """The highest log Z that a longer round might give. An uneven run may repeat its last rise."""
        rise, whole = 0.0, LogMean.of(self.run.walk.counted)
        if self.run.shorter is not None and np.log(self.kept.size) > np.log1p(whole.ess[0]) + MAX_VARIANCE:
            rise = float(finite_or_zero(whole.value)[0] - LogMean.of(self.run.shorter.counted).value[0])
        return float(self.log_z.value[0]) + max(shortfall(self.log_weights), min(rise, 1e9))


def shares_of(strata: list[Stratum]) -> Array:
    """Each stratum's share of Z: (n_strata, n_rows)."""
    values = np.array([stratum.log_z.value for stratum in strata])
    return np.exp(values - finite_or_zero(log_sum_exp(values)))
