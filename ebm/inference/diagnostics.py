"""Convergence diagnostics for Markov chains, after Vehtari et al. (2021).

Both split each chain in two, so that a drift shows as disagreement, and both replace draws by
the normal scores of their ranks, so that heavy tails do no harm.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.terms import row_chunks
from ebm.runtime.checks import Array, numeric

MIN_DRAWS = 4
"""Each half of a chain needs two draws to have a variance."""


def r_hat(draws: ArrayLike) -> Any:
    """The rank-normalised split R-hat of each quantity: (n_chains, n_draws, ...) to (...).

    ``R = sqrt(pooled variance / variance within chains)``, the larger of its values for the draws
    and for their distances from the median. Chains that agree give less than about 1.01.
    A constant gives 1, and chains stuck at different constants give infinity.

    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> round(r_hat(draws), 2), r_hat(draws + [[0], [0], [0], [3]]) > 1.1
    (1.0, True)
    """
    return _by_quantity(_r_hat, draws)


def ess(draws: ArrayLike) -> Any:
    """The bulk effective sample size of each quantity: (n_chains, n_draws, ...) to (...).

    ``ESS = n_chains * n_draws / (1 + 2 sum_t rho_t)``, where the autocorrelations are pooled over
    chains and cut off by Geyer's initial monotone sequence. For a constant, every draw counts.

    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> round(ess(draws), -3), round(ess(draws.repeat(10, axis=1)), -3)
    (4000.0, 4000.0)
    """
    return _by_quantity(_ess, draws)


def _by_quantity(statistic: Callable[[Array], Array], draws: ArrayLike) -> Any:
    """Apply `statistic` to split chains, laid out as (n_quantities, n_halves, n_draws)."""
    array = numeric("draws", draws)
    if array.ndim < 2 or not len(array) or array.shape[1] < MIN_DRAWS:
        raise ValueError(f"draws must have shape (n_chains, n_draws >= {MIN_DRAWS}, ...), not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError("draws must be finite")
    n_chains, n_draws, *shape = array.shape
    quantities, half = np.moveaxis(array.reshape(n_chains, n_draws, -1), 2, 0), n_draws // 2
    result = np.empty(len(quantities))
    for some in row_chunks(len(quantities), n_chains * n_draws):
        halves = np.concatenate([quantities[some, :, :half], quantities[some, :, -half:]], axis=1)
        result[some] = statistic(np.ascontiguousarray(halves))
    return result.reshape(shape) if shape else float(result[0])


def _normal_scores(chains: Array) -> tuple[Array, Array]:
    """Rank-normalised chains, and which quantities have more than two values."""
    # Any map of two values is affine, which changes neither statistic, so those skip the sort.
    is_high = chains == chains.max(axis=(1, 2), keepdims=True)
    varied = ~(is_high | (chains == chains.min(axis=(1, 2), keepdims=True))).all(axis=(1, 2))
    scores = is_high.astype(np.float64)
    if varied.any():
        from scipy.special import ndtri

        for quantity in np.flatnonzero(varied):
            _, which, ties = np.unique(chains[quantity], return_inverse=True, return_counts=True)
            ranks = ties.cumsum() - (ties - 1) / 2
            # Blom's offsets bring the scores closest to the expected normal order statistics.
            scores[quantity] = ndtri((ranks - 3 / 8) / (which.size + 1 / 4))[which].reshape(chains.shape[1:])
    return scores, varied


def _variances(chains: Array) -> tuple[Array, Array]:
    """The mean variance within chains, and the pooled estimate of the target's variance."""
    n_draws = chains.shape[2]
    # Measured from its first draw, a stuck chain has a variance of exactly zero.
    within = (chains - chains[..., :1]).var(axis=2, ddof=1).mean(axis=1)
    return within, within * (n_draws - 1) / n_draws + chains.mean(axis=2).var(axis=1, ddof=1)


def _scale_reduction(chains: Array) -> Array:
    within, pooled = _variances(chains)
    return np.sqrt(np.divide(pooled, within, out=np.where(pooled > 0, np.inf, 1.0), where=within > 0))


def _r_hat(chains: Array) -> Array:
    scores, varied = _normal_scores(chains)
    result = _scale_reduction(scores)
    if varied.any():
        values = chains[varied].astype(np.float64)
        distances, _ = _normal_scores(np.abs(values - np.median(values, axis=(1, 2), keepdims=True)))
        result[varied] = np.maximum(result[varied], _scale_reduction(distances))
    return result


def _autocovariance(chains: Array) -> Array:
    """The autocovariance at every lag, averaged over chains."""
    from scipy import fft

    n_draws = chains.shape[2]
    padded = fft.next_fast_len(2 * n_draws, real=True)
    spectrum = fft.rfft(chains - chains.mean(axis=2, keepdims=True), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return fft.irfft(power, padded)[:, :n_draws] / n_draws


def _ess(chains: Array) -> Array:
    scores, _ = _normal_scores(chains)
    n_draws, total = scores.shape[2], scores[0].size
    within, pooled = _variances(scores)
    rho = 1 - (within[:, None] - _autocovariance(scores)) / np.where(pooled > 0, pooled, 1.0)[:, None]
    rho[:, 0] = 1
    # Sums of neighbouring lags are positive and falling in theory; past that point they are noise.
    n_lags = 2 * max(1, (n_draws - 1) // 2)
    even, pairs = rho[:, :n_lags:2], rho[:, :n_lags:2] + rho[:, 1:n_lags:2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    # One more even lag steadies the estimate for antithetic chains.
    last = even[np.arange(len(even)), kept.sum(axis=1)].clip(min=0)
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(axis=1) - 1 + last
    return np.where(pooled > 0, total / np.maximum(time, 1 / np.log10(total)), total)
