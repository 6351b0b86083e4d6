"""Check that the density of a model with Gaussian units has a finite integral."""

from __future__ import annotations

import contextlib
import math

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor, FactorError
from ebm.graph.matrices import pairs_among
from ebm.graph.model import Model
from ebm.graph.terms import CHUNK, Variance
from ebm.runtime.checks import Array

MAX_DENSE = 500
"""Up to this many Gaussian units, all eigenvalues are found at once."""
SINGULAR = 1e-12
"""A precision matrix with a unit diagonal counts as singular below this eigenvalue."""
FARTHEST = 1e15
"""In standard deviations: an energy that outgrows the square this far out confines its units."""


def require_normalisable(model: Model, free: Array, beta: float = 1.0) -> None:
    """Refuse a model whose density has no finite integral over the Gaussian units in the mask `free`.

    Their precision matrix, ``diag(1 / variance) - W``, must be positive definite. A factor can
    confine or release the units that it touches, so there the energy is probed far out along rays.
    That catches the usual mistakes, but proves nothing.
    """
    variances = [group.variance for group in model.groups.values() if isinstance(group.variance, Variance)]
    if not variances:
        return
    scale, touched = np.zeros(model.n_features), np.zeros(model.n_features, dtype=bool)
    for variance in variances:
        scale[variance.columns] = np.sqrt(variance.parameters)
    scale[~free[model.unit_of]] = 0
    for factor in model.parts(Factor):
        touched[factor.columns] = True
    ray = _unconfined_direction(model, scale * ~touched)
    cause = "its Gaussian units' precision matrix, diag(1 / variance) - weights, is not positive definite"
    if ray is None and scale[touched].any():
        temperature = 1 / beta if 0 < beta < math.inf else 1.0
        ray = _escaping_ray(model, free, _rays(model, scale) * temperature**0.5, temperature)
        cause = "with its factors, the energy does not grow as its Gaussian units move far out"
    if ray is not None:
        label = model.labels[model.unit_of[np.abs(ray).argmax()]]
        raise ValueError(f"The model cannot be normalised: {cause}. Look at the unit {label!r}")


def _unconfined_direction(model: Model, scale: Array) -> Array | None:
    """A direction in which the quadratic energy does not rise. `scale` is 0 for features held still."""
    columns, place = np.flatnonzero(scale), np.cumsum(scale > 0) - 1
    first, second, weights = pairs_among(model, scale > 0)
    # The weights in units of the deviations, each from both of its ends.
    ends, others = np.r_[first, second], np.r_[second, first]
    pulls = np.r_[weights, weights] * scale[ends] * scale[others]
    # Gershgorin's bound on their eigenvalues, in scaled and in the original coordinates.
    bounds = (np.bincount(ends, np.abs(pulls) * ratio) for ratio in (1, scale[ends] / scale[others]))
    if any((bound < 1 - SINGULAR).all() for bound in bounds):
        return None
    pull = sp.coo_array((pulls, (place[ends], place[others])), shape=(columns.size,) * 2)
    if columns.size <= MAX_DENSE:
        values, vectors = np.linalg.eigh(pull.toarray())
    else:
        from scipy.sparse.linalg import eigsh

        pull = pull.tocsr()
        vectors = np.random.default_rng(0).normal(1, 1, (columns.size, 1)) / scale[columns, None]
        # Lanczos approaches the largest eigenvalue from below, so only a close call needs accuracy.
        for tolerance in (1e-3, 1e-4, 1e-6, 1e-8):
            values, vectors = eigsh(pull, k=1, which="LA", v0=vectors[:, -1], tol=tolerance)
            if not 1 - 3 * tolerance < values[-1] < 1 - SINGULAR:
                break
    direction = np.zeros(scale.size)
    direction[columns] = vectors[:, -1] * scale[columns]
    return direction if values[-1] >= 1 - SINGULAR else None


def _rays(model: Model, scale: Array) -> Array:
    """Directions to probe, both ways: the diagonal, random ones, axes and the worst eigenvector."""
    rng, factors, columns = np.random.default_rng(0), model.parts(Factor), np.arange(scale.size)
    # A large model affords few axes, so one scope of every factor goes first.
    axes = np.concatenate([f.columns[:1].ravel() for f in factors] + [f.columns.ravel() for f in factors])
    axes = axes[scale[axes] > 0]
    axes = axes[np.sort(np.unique(axes, return_index=True)[1])][: max(8, CHUNK // 32 // scale.size)]
    rays = [scale, *scale * rng.normal(size=(8, scale.size)), *scale * (axes[:, None] == columns)]
    if (worst := _unconfined_direction(model, scale)) is not None:
        rays.append(worst)
    return np.concatenate([rays, np.negative(rays)])


def _escaping_ray(model: Model, free: Array, rays: Array, temperature: float) -> Array | None:
    """A ray along which the energy fails to grow, from extreme and from random values of the rest."""
    rng, origins = np.random.default_rng(0), np.empty((4, model.n_units))
    for group in model.groups.values():
        values = group.units.values or group.units.mean(np.zeros(len(group)))[:1]
        origins[:, group.indices] = rng.choice(values, (4, len(group)))
        origins[:2, group.indices] = [[values[0]], [values[-1]]]
    # The clamped values are unknown here, so a ray must escape at both their extremes.
    for held in origins[: 1 if free.all() else 2]:
        starts = model.features(np.where(free, origins, held))
        escapes = np.any([_escapes(model, start, rays, temperature) for start in starts], axis=0)
        if not escapes.any():
            return None
    return rays[escapes.argmax()]


def _escapes(model: Model, start: Array, rays: Array, temperature: float) -> Array:
    def energies(radius: float) -> Array:
        return sum((term.energy(start + radius * rays) for term in model.terms), np.zeros(len(rays)))

    # A sound function may overflow far out, as log(1 + exp(x)) does, so come closer until it works.
    for radius in 4.0 ** np.arange(10, 1, -1):
        try:
            near, far = energies(radius / 2), energies(radius)
        except FactorError:
            continue
        # A density must fall faster than 1 / radius to have an integral.
        escapes = np.isfinite(far) & (far <= near + temperature * np.log(2))
        if escapes.any():
            # The wells may lie farther out still, where the variance says little of a factor's scale.
            with contextlib.suppress(FactorError), np.errstate(invalid="ignore"):
                escapes &= ~(energies(FARTHEST) - energies(FARTHEST / 2) > temperature * FARTHEST**2)
        return escapes
    return np.zeros(len(rays), dtype=bool)
