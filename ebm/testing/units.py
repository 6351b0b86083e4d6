"""Check a unit type's `draw`, `energy`, `log_normaliser` and `mean` against each other."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from ebm.graph.factors import FactorError
from ebm.graph.model import Model
from ebm.graph.units import Unit
from ebm.inference.sampling import sample
from ebm.runtime.checks import Array
from ebm.samplers.local import Gibbs
from ebm.testing.counts import FALSE_ALARM, require, require_counts

N_DRAWS = 200_000
N_BINS, POINTS_PER_BIN = 50, 2000
MASS_TOLERANCE = 0.005


def check_unit(
    units: Unit,
    *,
    fields: Sequence[float] = (-1.0, 0.0, 0.3),
    betas: Sequence[float] = (1.0, 0.6),
    seed: int = 0,
    device: str = "cpu",
) -> None:
    """Check that the compiled `draw` follows ``exp(field * x - beta * energy(x) - log_normaliser)``.

    The draws must also be allowed values, with the stated `mean`. Choose `fields` and `betas` at
    which the unit has a distribution.

    >>> import ebm
    >>> check_unit(ebm.Gaussian(2.0))
    """
    require(isinstance(units, Unit), f"{units!r} is not an instance of a subclass of ebm.Unit")
    require(units.width == 1, f"{units!r} has {units.width} features, but a unit type of your own has one")
    for number, (field, beta) in enumerate(itertools.product(fields, betas)):
        where = f"for {units!r} at field = {field}, beta = {beta}"
        draws = _draws(units, field, beta, seed * len(fields) * len(betas) + number, device)
        allowed = np.isfinite(draws) & units.allows(draws)
        require(allowed.all(), f"draw gave {draws[allowed.argmin()]}, which is not allowed, {where}")
        counts, probabilities = _cells(units, draws, field, beta)
        require(
            abs(probabilities.sum() - 1) < MASS_TOLERANCE,
            f"By energy and log_normaliser, the range of the draws has a probability of "
            f"{probabilities.sum():.3f} rather than 1, {where}",
        )
        require_counts(counts, probabilities, f"The draws do not follow the energy, {where}")
        mean = units.mean(np.array([field]), beta)[0]
        margin = -ndtri(FALSE_ALARM / 2) * draws.std() / np.sqrt(draws.size) + 1e-4 * abs(mean)
        require(
            abs(draws.mean() - mean) <= margin,
            f"mean is {mean:.4g}, but the draws average {draws.mean():.4g}, {where}",
        )


def _draws(units: Unit, field: float, beta: float, seed: int, device: str) -> Array:
    model = Model()
    model.add_units("x", N_DRAWS, units, bias=field / beta)
    try:
        samples = sample(
            model, 1, sampler=Gibbs(), n_chains=1, beta=beta, burn_in=0, thin=1, seed=seed, device=device
        )
    except FactorError as error:
        raise AssertionError(f"Numba cannot compile the draw of {units!r}; the cause is above") from error
    return samples.states[0].astype(np.float64)


def _cells(units: Unit, draws: Array, field: float, beta: float) -> tuple[Array, Array]:
    """The count and the stated probability of each value, or of each of some intervals."""

    def density(x: Array) -> Array:
        with np.errstate(all="ignore"):
            log_weight = field * x - beta * units.energy(x) - units.log_normaliser(np.array([field]), beta)
            return np.where(units.allows(x), np.exp(log_weight), 0.0)

    values = np.unique(draws if units.values is None else units.values).astype(np.float64)
    if units.values is not None or values.size < draws.size / 10:
        return np.bincount(np.searchsorted(values, draws), minlength=values.size), density(values)
    edges = np.quantile(draws, np.linspace(0, 1, N_BINS + 1))
    widths = np.diff(edges)
    midpoints = edges[:-1, None] + widths[:, None] * (np.arange(POINTS_PER_BIN) + 0.5) / POINTS_PER_BIN
    return np.histogram(draws, edges)[0], density(midpoints).mean(axis=1) * widths
