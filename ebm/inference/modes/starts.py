"""States from which to look for modes. A unit that is NaN is left to follow the others."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from ebm.graph.model import Model
from ebm.graph.units import Categorical, Gaussian
from ebm.runtime.checks import Array

MAX_UNIFORM = 32
FARTHEST = 256.0
"""In standard deviations."""


def uniform_states(model: Model) -> Array:
    """All units low, all high, and all in each category between; then the same for the hidden ones alone."""
    n_values = max(len(group.units.values or (0, 1)) for group in model.groups.values())
    states = np.full((min(n_values, MAX_UNIFORM), model.n_units), np.nan)
    for group in model.groups.values():
        if group.units.values:
            picks = np.rint(np.linspace(0, len(group.units.values) - 1, len(states))).astype(int)
            states[:, group.indices] = np.sort(group.units.values)[picks, None]
    return np.vstack([states, np.where(model.hidden, states, np.nan)]) if model.hidden.any() else states


def random_states(model: Model, count: int, beta: float, rng: np.random.Generator) -> Array:
    """Discrete units at random, and Gaussian ones at every distance, along diagonals, axes and any line."""
    states = np.full((count, model.n_units), np.nan)
    radii = (np.geomspace(1, FARTHEST, count) * np.resize([1, -1], count))[:, None]
    directions = rng.normal(size=states.shape)
    directions[0::3] = 1
    directions[1::3] = np.arange(model.n_units) == rng.integers(model.n_units, size=(len(radii[1::3]), 1))
    for group in model.groups.values():
        if group.units.values:
            states[:, group.indices] = rng.choice(group.units.values, (count, len(group)))
        elif isinstance(group.units, Gaussian):
            variance = group.units.variance
            steps = radii * directions[:, group.indices] * np.sqrt(variance / beta)
            states[:, group.indices] = variance * group.bias.parameters + steps
    return states


def strongest_features(model: Model, weights: sp.csr_array, scales: Array) -> Array:
    """The coupled features: those of hidden units first, and each kind by the size of its weights."""
    strength = scales**2 * (weights**2 @ scales**2)
    order = np.lexsort((-strength, ~model.hidden[model.unit_of]))
    return order[strength[order] > 0]


def own_patterns(model: Model, weights: Array) -> Array:
    """For each row of weights from one feature, the values of its discrete neighbours that suit it best."""
    states = np.full((len(weights), model.n_units), np.nan)
    for group in model.groups.values():
        units, own = group.units, weights[:, group.columns]
        if units.values:
            is_linked = own.reshape(len(own), len(group), units.width).any(axis=2)
            if isinstance(units, Categorical):
                best = units.decode(own)
            else:
                best = np.where(own > 0, max(units.values), min(units.values))
            states[:, group.indices] = np.where(is_linked, best, np.nan)
    return states


def nearest_states(model: Model, means: Array) -> Array:
    """The state that is nearest to each row of mean features."""
    states = np.empty((len(means), model.n_units))
    for group in model.groups.values():
        own = group.units.decode(means[:, group.columns])
        if group.units.values and group.units.width == 1:
            listed = np.array(group.units.values)
            own = listed[np.abs(own[..., None] - listed).argmin(axis=-1)]
        states[:, group.indices] = own
    return states


def shifted_states(model: Model, states: Array) -> Array:
    """Each discrete unit at its next value, and the rest NaN. For two values this is the mirror image."""
    shifted = np.full(states.shape, np.nan)
    for group in model.groups.values():
        if group.units.values:
            listed = np.sort(group.units.values)
            following = listed.searchsorted(states[:, group.indices]) + 1
            shifted[:, group.indices] = listed[following % listed.size]
    return shifted


def far_apart(states: Array, count: int) -> Array:
    """Farthest-point sampling of the states, so that even a small cluster gives one."""
    if len(states) <= count:
        return states
    known = np.ma.masked_invalid(states[:, ~np.isnan(states).all(axis=0)])
    x = ((known - known.mean(axis=0)) / np.ptp(known, axis=0)).filled(0.0)
    lengths = (x**2).sum(axis=1)
    picks, gaps = [0], np.full(len(x), np.inf)
    while len(picks) < count:
        gaps = np.minimum(gaps, lengths + lengths[picks[-1]] - 2 * x @ x[picks[-1]])
        picks.append(int(gaps.argmax()))
    return states[picks]
