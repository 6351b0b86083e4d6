"""Starts for narrow wells of Gaussian units, from a random search that needs only energies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ebm.graph.factors import CompiledFunction
from ebm.graph.model import Model
from ebm.runtime.checks import Array

FARTHEST = 16.0
"""Radii are log-uniform from 1 to this, in standard deviations per unit."""
N_ROUNDS, N_TRIES = 24, 16
"""Each stage of the search evaluates N_TRIES candidates per start, N_ROUNDS times."""
SHORT_STEP, LONG_STEP = 0.03, 0.3
"""The longest steps of two stages, relative to a start's radius."""

Energy = Callable[[Array], Array]


def screened_states(model: Model, centres: Array, deviations: Array, rng: np.random.Generator) -> Array:
    """A state of low energy at a random radius from each of the `centres` (n, n_units).

    `deviations` has the same shape, and is zero for the units that must stay. Half of the starts first
    follow the compiled factors alone, in which a well shows from much further than in the whole energy.
    """
    radii = deviations * FARTHEST ** rng.random((len(centres), 1))

    def factor_energy(states: Array) -> Array:
        x = model.features(states)
        return np.sum([factor.energy(x) for factor in model.parts(CompiledFunction)], axis=0)

    states = np.empty_like(centres)
    states[0::2] = _best_on_spheres(model.energy, centres[0::2], radii[0::2], rng)
    states[1::2] = _best_on_spheres(factor_energy, centres[1::2], radii[1::2], rng)
    states[1::2] = _walk_down(factor_energy, states[1::2], LONG_STEP * radii[1::2], rng)
    # Long steps could leave a well for the slope of a broader one.
    return _walk_down(model.energy, states, SHORT_STEP * radii, rng)


def _best_on_spheres(energy: Energy, centres: Array, radii: Array, rng: np.random.Generator) -> Array:
    """Points at one radius have the same own energy, so the best of them shows what the factors add."""
    best = centres + radii * _directions(radii, rng)[0]
    for _ in range(N_ROUNDS):
        best = _lowest(energy, best, centres + radii * _directions(radii, rng))
    return best


def _walk_down(energy: Energy, states: Array, longest: Array, rng: np.random.Generator) -> Array:
    lengths = np.geomspace(0.03, 1, N_TRIES)[:, None, None] * longest
    for _ in range(N_ROUNDS):
        states = _lowest(energy, states, states + lengths * _directions(longest, rng))
    return states


def _directions(lengths: Array, rng: np.random.Generator) -> Array:
    """(N_TRIES, n, n_units), with a mean square of 1 over the units whose `lengths` are not zero."""
    is_free = lengths > 0
    noise = np.where(is_free, rng.normal(size=(N_TRIES, *lengths.shape)), 0.0)
    return noise * np.sqrt(is_free.sum(axis=1) / (noise**2).sum(axis=2).clip(1e-300))[..., None]


def _lowest(energy: Energy, states: Array, rivals: Array) -> Array:
    candidates = np.concatenate([states[None], rivals])
    energies = energy(candidates.reshape(-1, states.shape[1])).reshape(len(candidates), -1)
    return candidates[energies.argmin(axis=0), np.arange(len(states))]
