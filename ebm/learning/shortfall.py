"""Say so if training has left a model that is worse than independent units, or that neglects a cluster."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.graph.layer import UnitLayer
from ebm.graph.model import Model
from ebm.graph.units import Binary, Gaussian, is_tabular
from ebm.inference.likelihood import log_likelihood
from ebm.learning.clusters.finding import Clusters
from ebm.learning.data import Dataset
from ebm.learning.start import LEAST_VARIANCE, matching_bias
from ebm.runtime.checks import Array

FEWEST_UPDATES = 50
"""A shorter run would take less time than the check."""
UPDATES_PER_SWEEP, FEWEST_SWEEPS, MOST_SWEEPS = 50, 30, 300
N_ROWS, N_CHAINS = 128, 16
MARGIN, MARGIN_PER_UNIT = 1.0, 0.02
"""A model is worse than independent units if it is so by this many nats, and this many for each unit."""
NEGLECT = 10.0
"""In nats, beyond `MARGIN_PER_UNIT`. A cluster then has under 1 in 20,000 of its due probability."""


def shortfall(
    model: Model, data: Dataset, clusters: Clusters | None, n_updates: int, **options: Any
) -> str | None:
    """What is plainly wrong with a trained model, if anything. `options` go to `log_likelihood`.

    A short run of AIS overstates a likelihood, so a sound model is not blamed for the estimate's error.
    """
    groups = [group for group in model.groups.values() if not group.hidden]
    is_built_in = all(is_tabular(group.units) or isinstance(group.units, Gaussian) for group in groups)
    if n_updates < FEWEST_UPDATES or not is_built_in:
        return None
    layer, rng = UnitLayer(model, groups), np.random.default_rng(0)
    if clusters:
        picks = clusters.picks(max(4, N_ROWS // len(clusters.centres)))
        labels = clusters.labels[picks]
        weights = (clusters.shares / np.bincount(labels))[labels]
    else:
        picks = rng.permutation(len(data.sample))[:N_ROWS]
        weights = np.full(picks.size, 1 / picks.size)
    rows = data.sample[picks].astype(np.float64)
    for group, units, _ in layer.members:
        if isinstance(group.units, Binary):
            # A probability stands for a draw, and NaN stays as it is.
            rows[:, units] = np.floor(rows[:, units] + rng.random(rows[:, units].shape))

    n_sweeps = int(np.clip(n_updates // UPDATES_PER_SWEEP, FEWEST_SWEEPS, MOST_SWEEPS))
    options |= {"method": "ais", "n_sweeps": n_sweeps, "n_chains": N_CHAINS, "progress": False}
    estimate = log_likelihood(model, rows, **options)
    assert estimate.rows is not None
    at_best, own = estimate.rows + 3 * estimate.stderr, layer.columns

    rows_seen = "" if data.is_repeatable else " on the first rows of the stream"
    alone = weights @ _independent(layer, rows, data.mean[own], data.count[own], data.variance[own])
    if weights @ at_best < alone - MARGIN - MARGIN_PER_UNIT * layer.units.size:
        return (
            f"The model ends with a log-likelihood of about {weights @ estimate.rows:.1f} per row"
            f"{rows_seen}, below the {alone:.1f} of independent units"
        )
    if not clusters:
        return None
    variance = np.maximum(clusters.variance, LEAST_VARIANCE * data.variance[own])
    due = _independent(layer, rows, clusters.centres[labels], clusters.counts[labels], variance)
    gaps = np.bincount(labels, due + np.log(clusters.shares[labels]) - at_best) / np.bincount(labels)
    # A centre fits its own rows better than it would fit others, by about half a nat for each parameter.
    allowed = NEGLECT + MARGIN_PER_UNIT * layer.units.size + own.size / np.bincount(clusters.labels)
    if (is_neglected := gaps > allowed).any():
        return (
            f"The model leaves {np.count_nonzero(is_neglected)} of the data's {gaps.size} clusters, with "
            f"{clusters.shares @ is_neglected:.1%} of the rows, next to no probability: "
            f"up to {gaps.max():.0f} nats per row less than a mixture of independent units gives them"
        )
    return None


def _independent(layer: UnitLayer, rows: Array, means: Array, counts: Array, variance: Array) -> Array:
    """Each row's log-likelihood under independent units. `means` and `counts` may have a row for each."""
    total = np.zeros(len(rows))
    for group, units, columns in layer.members:
        values = rows[:, units]
        if group.variance is None:
            fields = matching_bias(group, means[..., columns], counts[..., columns])
            scores = (group.units.features(values) * fields).reshape(*values.shape, -1).sum(axis=2)
            scores -= group.units.log_normaliser(fields)
        else:
            # A constant column has no variance to beat, so it counts as the model has it.
            own = np.where(variance[columns] > 0, variance[columns], group.variance.parameters)
            scores = -((values - means[..., columns]) ** 2 / own + np.log(2 * np.pi * own)) / 2
        total += scores.sum(axis=1, where=~np.isnan(values))
    return total
