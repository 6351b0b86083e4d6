"""Compare counts with the probabilities that they should follow."""

import numpy as np
from scipy.special import chdtrc

from ebm.runtime.checks import Array

FALSE_ALARM = 1e-6
SMALLEST_CELL = 20
"""The chi-square law holds that far into its tail only for cells that expect this many."""


def require(condition: object, fault: str) -> None:
    """An `assert` that ``python -O`` leaves in."""
    if not condition:
        raise AssertionError(fault)


def require_counts(counts: Array, probabilities: Array, fault: str) -> None:
    """Pearson's chi-square test on independent draws, with the rarest cells pooled."""
    require(not counts[probabilities == 0].any(), f"{fault}: some of them are impossible")
    order = np.argsort(probabilities)
    seen = counts[order]
    expected = probabilities[order] / probabilities.sum() * counts.sum()
    n_to_fill_one = int(np.searchsorted(expected.cumsum(), SMALLEST_CELL)) + 1
    n_rare = max(n_to_fill_one, np.count_nonzero(expected < SMALLEST_CELL))
    seen, expected = (np.r_[cells[:n_rare].sum(), cells[n_rare:]] for cells in (seen, expected))
    if len(seen) > 1:
        p = chdtrc(len(seen) - 1, ((seen - expected) ** 2 / expected).sum())
        require(p > FALSE_ALARM, f"{fault} (chi-square test, p = {p:.1g})")
