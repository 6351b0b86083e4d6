"""Where the path starts."""

from __future__ import annotations

import numpy as np

from ebm.graph.model import Model
from ebm.graph.units import Categorical, Gaussian, TwoValued
from ebm.runtime.checks import Array

RARE = 0.07
"""A value is rare if it is seen this often at most, relative to chance."""
OFF_CENTRE = 2.0
"""In standard deviations."""


def anchor_of(model: Model, states: Array, beta: float) -> Array:
    """Log-odds for independent units that avoid only the values which nearly all `states` avoid.

    Matching every marginal would be as fast, but not safe. A chance majority among the states
    would steer all chains into one mode of a magnet, and no diagnostic would miss the other.
    NaN values are ignored.
    """
    anchor = np.zeros(model.n_features)
    for group in model.groups.values():
        units, values = group.units, states[:, group.indices]
        if isinstance(units, Gaussian):
            known = np.ma.masked_invalid(values)
            mean = known.mean(axis=0).filled(0.0)
            is_off_centre = np.abs(mean) > OFF_CENTRE * known.std(axis=0).filled(0.0)
            anchor[group.columns] = np.where(is_off_centre, beta * mean / units.variance, 0.0)
        elif isinstance(units, TwoValued | Categorical) and units.values:
            counts = np.stack([(values == value).sum(axis=0) for value in units.values], axis=1)
            ratios = (counts + 0.5) / (counts.mean(axis=1, keepdims=True) + 0.5)
            scores = np.where(ratios < RARE, np.log(ratios), 0.0)
            if isinstance(units, TwoValued):
                scores = (scores[:, 1] - scores[:, 0]) / (1 - units.low)
            anchor[group.columns] = scores.ravel()
    return anchor
