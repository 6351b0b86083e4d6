"""Choose the unit of energy, and the narrowest number types that are safe for a model's coefficients."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ebm.graph.factors import CompiledFunction, Tabular
from ebm.graph.matrices import biases
from ebm.graph.model import Model
from ebm.graph.terms import Couplings
from ebm.graph.units import is_tabular
from ebm.kernels.compiler.jit import Value, inline
from ebm.kernels.rules import COLDEST, HOTTEST
from ebm.runtime.checks import Array

MAX_DRIVE = 4096.0
"""Up to this beta times field, float32 rounding moves a log-odds by under 0.001."""
MAX_SPREAD = 1e5
"""A field this many times the small coefficients would leave them two digits in float32."""
MAX_FLOAT32_FIELD = 2.0**24
"""Above this, whole numbers are no longer exact."""
ORDINARY = 2.0**16
"""Energies within this factor of 1 are used as they are."""
SAMPLE = 4096
EPSILON = float(np.finfo(float).eps)


class Precision(NamedTuple):
    real: type[np.float32 | np.float64]
    """The type of biases, fields and betas."""
    weight: type[np.int16 | np.float32 | np.float64]
    scale: float
    """What one unit of a stored weight is worth."""
    unit: float
    """Kernels see energies divided by this, and betas multiplied by it."""


def energy_unit(model: Model, beta: float) -> float:
    """A power of two near the temperature, so that the kernels' limits on beta suit energies of any size.

    For a discrete model it is clipped to the range of the coefficients: far outside, temperatures act alike.
    """
    unit = 1 / beta if beta else math.inf
    if not (_is_ordinary(unit) or _has_unknown_sizes(model)):
        sizes = [own for own in _weight_sizes(model) + _other_sizes(model) if own.any()]
        smallest = min((own.min(where=own > 0, initial=np.inf) for own in sizes), default=1.0)
        unit = min(max(unit, smallest), max((own.max() for own in sizes), default=1.0))
    return 1.0 if _is_ordinary(unit) or unit == math.inf else math.ldexp(0.5, math.frexp(unit)[1])


def _is_ordinary(unit: float) -> bool:
    return 1 / ORDINARY <= unit <= ORDINARY


def kernel_betas(betas: Array, unit: float) -> Array:
    with np.errstate(over="ignore"):
        return np.minimum(np.maximum(betas * unit, HOTTEST), COLDEST)


def choose_precision(model: Model, beta: float, *, learning: bool, ends_cold: bool) -> Precision:
    """`beta` is the largest finite one to be used. `learning` keeps weights unscaled floats."""
    unit = 1.0 if learning else energy_unit(model, beta)
    if _has_unknown_sizes(model):
        return Precision(np.float64, np.float64, 1.0, unit)
    couplings, ones = model.parts(Couplings), np.ones(model.n_features)
    weights, others = _weight_sizes(model), _other_sizes(model)
    row_sums = sum(
        (part.spread(own, ones) for part, own in zip(couplings, weights, strict=True)), np.zeros_like(ones)
    )
    largest = row_sums.max() + max(own.max(initial=0) for own in others)
    if (
        beta * largest >= MAX_DRIVE
        or largest >= MAX_FLOAT32_FIELD
        or (ends_cold and not _resolves_small_terms(weights + others, largest))
    ):
        return Precision(np.float64, np.float64, 1.0, unit)
    if not learning:
        smallest = min((own.min(where=own > 0, initial=np.inf) for own in weights), default=np.inf)
        # Quarters cover integer problems, and their Ising forms, whose smallest weight is not 1.
        for scale in (smallest if smallest < np.inf else unit, 0.25):
            fits_int16 = row_sums.max() <= scale * np.iinfo(np.int16).max
            if fits_int16 and all(_are_multiples(w, scale) for w in weights):
                return Precision(np.float32, np.int16, float(scale / unit), unit)
    return Precision(np.float32, np.float32, 1.0, unit)


def _has_unknown_sizes(model: Model) -> bool:
    """Whether the coefficients alone do not bound the energy."""
    return bool(model.parts(CompiledFunction)) or not all(is_tabular(g.units) for g in model.groups.values())


def _weight_sizes(model: Model) -> list[Array]:
    return [np.abs(part.parameters) for part in model.parts(Couplings)]


def _other_sizes(model: Model) -> list[Array]:
    return [np.abs(biases(model))] + [np.abs(f.table[np.isfinite(f.table)]) for f in model.parts(Tabular)]


def _resolves_small_terms(sizes: list[Array], largest: float) -> bool:
    """At zero temperature no noise hides rounding, so the small coefficients must survive it."""
    typical = np.concatenate([own.ravel()[:: 1 + own.size // SAMPLE] for own in sizes])
    typical = np.sort(typical[typical > 0])
    return not typical.size or largest < MAX_SPREAD * typical[typical.size // 10]


def _are_multiples(values: Array, scale: float) -> bool:
    # Checking a sample first rules out most real-valued weights cheaply.
    ratios = (some / scale for some in (values.ravel()[:: 1 + values.size // SAMPLE], values))
    return all((np.abs(own - np.rint(own)) <= 1e-12 * own).all() for own in ratios)


@inline
def sum_rounding(size: Value, n_terms: Value, exact_below: Value) -> Value:
    """The most by which float64 rounding moves a sum of `n_terms` terms whose sizes add up to `size`."""
    return (n_terms + 4) * EPSILON * size * (size >= exact_below)
