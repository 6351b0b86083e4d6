"""What importance weights say about their mean."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.inference.exact.snapshot import finite_or_zero
from ebm.runtime.checks import Array


class LogMean(NamedTuple):
    """The log of the mean weight, for each row."""

    value: Array
    stderr: Array
    ess: Array

    @classmethod
    def of(cls, log_weights: Array) -> LogMean:
        """From (n_rows, n_chains). A row whose weights are all zero gets minus infinity and no ESS."""
        n_chains, peak = log_weights.shape[1], log_weights.max(axis=1)
        weights = _relative(log_weights)
        ess = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
        variance = np.maximum(n_chains / ess - 1, 0) / (n_chains - 1)
        # The log of an unbiased mean falls short by about half its variance, which would add up over rows.
        value = peak + np.log(weights.mean(axis=1)) + variance / 2
        return cls(value, np.sqrt(variance), np.where(peak > -np.inf, ess, 0.0))


def shortfall(log_weights: Array) -> float:
    """How far the log of the mean of these weights may fall short, because the largest were not drawn.

    The log weights are taken to be normal, with the spread that their upper half shows. That holds
    only so far into the tail, so the result is one such spread at most.
    """
    seen = log_weights[log_weights > -np.inf]
    if not seen.size:
        return 0.0
    median, upper = np.quantile(seen - seen.max(), [0.5, 0.84])
    spread = upper - median
    gap = median + spread**2 / 2 - np.log(np.exp(seen - seen.max()).mean())
    return float(np.clip(gap, 0, spread))


def resample(log_weights: Array, n_picks: int, rng: np.random.Generator) -> Array:
    """Pick chains of each row in proportion to their weights, as evenly as can be: (n_rows, n_picks)."""
    ends = _relative(log_weights).cumsum(axis=1)
    offsets = np.arange(len(ends))[:, None]
    points = (np.arange(n_picks) + rng.uniform(1e-6, 1 - 1e-6, (len(ends), 1))) / n_picks
    picks = np.searchsorted((ends / ends[:, -1:] + offsets).ravel(), points + offsets)
    return picks - offsets * ends.shape[1]


def _relative(log_weights: Array) -> Array:
    peak = log_weights.max(axis=1, keepdims=True)
    return np.where(peak > -np.inf, np.exp(log_weights - finite_or_zero(peak)), 1.0)
