"""Temperatures from measured changes of the cost, which a few huge ones do not sway."""

from __future__ import annotations

import numpy as np

from ebm.runtime.checks import Array

QUENCH_BETA = 1e200
PLACEHOLDER_RATIO = 8.0


def temperature_for(rises: Array, n_accepted: float) -> float:
    """The temperature at which about so many of these moves, out of a local minimum, would be taken.

    No more than a third of those below any placeholder are asked for.
    """
    rises = rises[rises > 0]
    rises = rises[rises < placeholder_size(rises)]
    if not rises.size:
        return 1.0
    low, high = float(rises.min()) / 100, float(rises.max())
    while high > 1.01 * low:
        middle = low * (high / low) ** 0.5
        if np.exp(-rises / middle).sum() < min(n_accepted, rises.size / 3):
            low = middle
        else:
            high = middle
    return high


def placeholder_size(sizes: Array) -> float:
    """The least of the positive sizes that lie far above the rest, as 99999 for "never" does, or infinity."""
    ordered = np.sort(sizes)[sizes.size // 10 :]
    is_gap = ordered[1:] > PLACEHOLDER_RATIO * ordered[:-1]
    return float(ordered[1:][is_gap].min(initial=np.inf))
