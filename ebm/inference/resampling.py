"""Draws for chains that cannot cross between modes: resampled from the weighted end states of AIS."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.inference.ais.stratum import Stratum
from ebm.runtime.checks import Array


class Ancestry(NamedTuple):
    """Where each sample of one row came from."""

    particles: Array
    strata: Array
    """The stratum of each sample's particle."""
    stratum_errors: Array
    """The relative standard error of each stratum's weight."""

    def stderr(self, values: Array) -> Array:
        """Of the mean of `values` (n_samples, ...). It allows for shared ancestors and uncertain weights."""
        n = len(values)
        strata, centred = self.strata[:n], (values - values.mean(axis=0)).reshape(n, -1)
        counts = np.bincount(strata, minlength=self.stratum_errors.size)
        means = _sums(strata, counts.size, centred) / np.maximum(counts, 1)[:, None]
        within = _sums(self.particles[:n], self.particles.max() + 1, centred - means[strata])
        variance = (within**2).sum(axis=0) + (counts + (counts * self.stratum_errors) ** 2) @ means**2
        return np.sqrt(variance).reshape(values.shape[1:]) / n


class Particles:
    """Weighted states. Each is replaced by the draw that started from it, so that its draws differ."""

    def __init__(self, strata: list[Stratum]) -> None:
        from scipy.special import softmax  # slow to import

        alive = [stratum.log_weights[0] > -np.inf for stratum in strata]
        pairs = list(zip(strata, alive, strict=True))
        self.states = np.concatenate([stratum.run.walk.states[0, own] for stratum, own in pairs])
        log_weights = np.concatenate([s.log_weights[0, own] - np.log(own.size) for s, own in pairs])
        self.weights = softmax(log_weights)
        self.strata = np.repeat(np.arange(len(strata)), [own.sum() for own in alive])
        self.stratum_errors = np.array([stratum.relative_error[0] for stratum in strata])

    def pick(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        return rng.choice(self.weights.size, shape, p=self.weights)

    def ancestry(self, picks: Array) -> Ancestry:
        return Ancestry(picks.ravel(), self.strata[picks.ravel()], self.stratum_errors)


def _sums(groups: Array, n_groups: int, values: Array) -> Array:
    members = np.ones(groups.size), (groups, np.arange(groups.size))
    return sp.csr_array(members, shape=(n_groups, groups.size)) @ values
