"""Choose the narrowest number types that are safe for a model's coefficients."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.convert import biases
from ebm.graph.factors import CompiledFunction, Tabular
from ebm.graph.model import Model
from ebm.graph.terms import Couplings
from ebm.graph.units import is_tabular

MAX_DRIVE = 4096.0
"""Up to this beta times field, float32 rounding moves a log-odds by under 0.001."""
MAX_SPREAD = 1e5
"""A field this many times the small coefficients would leave them two digits in float32."""
FLOAT32_FIELDS = (1e-9, 2.0**24)
"""Below, the coldest beta no longer freezes a unit. Above, whole numbers are no longer exact."""
SAMPLE = 4096


class Precision(NamedTuple):
    real: Any
    """The type of biases, fields and betas."""
    weight: Any
    scale: float
    """What one unit of a stored weight is worth."""


def choose_precision(model: Model, beta: float, *, whole_numbers: bool, ends_cold: bool) -> Precision:
    """`beta` is the largest finite one to be used. `whole_numbers` permits integer weights."""
    if model.parts(CompiledFunction) or not all(is_tabular(group.units) for group in model.groups.values()):
        return Precision(np.float64, np.float64, 1.0)
    couplings, ones = model.parts(Couplings), np.ones(model.n_features)
    weights = [np.abs(part.parameters) for part in couplings]
    reach = sum((part.spread(own, ones) for part, own in zip(couplings, weights, strict=True)), 0 * ones)
    others = [np.abs(biases(model))] + [np.abs(f.table[np.isfinite(f.table)]) for f in model.parts(Tabular)]
    largest = reach.max() + max(own.max(initial=0) for own in others)
    if (
        beta * largest >= MAX_DRIVE
        or largest >= FLOAT32_FIELDS[1]
        or (ends_cold and not _resolves_small_terms(weights + others, largest))
    ):
        return Precision(np.float64, np.float64, 1.0)
    if whole_numbers:
        smallest = min((own.min(where=own > 0, initial=np.inf) for own in weights), default=np.inf)
        # Quarters cover integer problems, and their Ising forms, whose smallest weight is not 1.
        for scale in (smallest if smallest < np.inf else 1.0, 0.25):
            if reach.max() <= scale * np.iinfo(np.int16).max and all(
                _are_multiples(w, scale) for w in weights
            ):
                return Precision(np.float32, np.int16, float(scale))
    return Precision(np.float32, np.float32, 1.0)


def _resolves_small_terms(sizes: list[Array], largest: float) -> bool:
    """At zero temperature no noise hides rounding, so the small coefficients must survive it."""
    typical = np.concatenate([own.ravel()[:: 1 + own.size // SAMPLE] for own in sizes])
    typical = np.sort(typical[typical > 0])
    return not typical.size or FLOAT32_FIELDS[0] < largest < MAX_SPREAD * typical[typical.size // 10]


def _are_multiples(values: Array, scale: float) -> bool:
    # A glance at a few settles it for most real-valued weights.
    ratios = (some / scale for some in (values.ravel()[:: 1 + values.size // SAMPLE], values))
    return all(np.abs(own - np.rint(own)).max(initial=0) < 1e-9 for own in ratios)
