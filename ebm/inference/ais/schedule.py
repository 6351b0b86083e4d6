"""Where along the path to spend the sweeps."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ebm.runtime.checks import Array

N_STRETCHES = 32
FEWEST_LEVELS = 512
LEVELS_PER_UNIT = 4
"""A path's squared length is about the number of units, so more levels than this gain little."""
EVEN_SHARE = 0.2
"""The part of a tuned schedule that stays as it was, in case the measurement missed something."""


class AnnealingSchedule(NamedTuple):
    """Step i moves from ``levels[i]`` to ``levels[i + 1]``, then does ``sweeps[i]`` sweeps there."""

    levels: Array
    sweeps: Array

    @classmethod
    def first(cls, field: float) -> AnnealingSchedule:
        """A shape that is even up to where a typical `field` freezes a unit, and geometric after."""
        growth = np.log1p(max(field, 1e-3))
        levels = np.expm1(np.linspace(0, growth, 4 * N_STRETCHES + 1))
        return cls(levels / levels[-1], np.ones(4 * N_STRETCHES, dtype=np.int64))

    def resized(self, n_sweeps: int, n_units: int, fewest_levels: int = FEWEST_LEVELS) -> AnnealingSchedule:
        """The same shape with `n_sweeps` in all. Weighing costs time, so long runs share levels."""
        n_steps = min(n_sweeps, max(fewest_levels, LEVELS_PER_UNIT * n_units))
        positions = np.linspace(0, self.sweeps.size, n_steps + 1)
        levels = np.interp(positions, range(self.levels.size), self.levels)
        return AnnealingSchedule(levels, np.diff(np.arange(n_steps + 1) * n_sweeps // n_steps))

    def stretches(self) -> list[range]:
        """The steps, in runs of equal length."""
        n_runs = min(N_STRETCHES, self.sweeps.size)
        ends = np.arange(n_runs + 1) * self.sweeps.size // n_runs
        return [range(first, stop) for first, stop in itertools.pairwise(ends)]

    def tuned(self, variances: Array) -> AnnealingSchedule:
        """Share the sweeps out by thermodynamic length, which minimises the total variance."""
        steps = np.array([len(stretch) for stretch in self.stretches()])
        lengths = np.sqrt(variances * steps)
        if not 0 < lengths.sum() < np.inf:
            return self
        shares = (1 - EVEN_SHARE) * lengths / lengths.sum() + EVEN_SHARE * steps / steps.sum()
        position = np.r_[0, np.repeat(shares / steps, steps).cumsum()]
        even = np.linspace(0, position[-1], position.size)
        return self._replace(levels=np.interp(even, position, self.levels))

    def reversed(self) -> AnnealingSchedule:
        return AnnealingSchedule(self.levels[::-1], self.sweeps[::-1])
