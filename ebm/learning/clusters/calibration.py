"""Set the weights of a trained model's modes by measuring them, where its chains could not follow them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.graph.model import Model
from ebm.graph.shift import shift_to_mode
from ebm.graph.states import with_hidden
from ebm.graph.units import TwoValued
from ebm.inference.mean_field import mean_field
from ebm.inference.partition import log_partition
from ebm.learning.clusters.finding import Clusters
from ebm.runtime.checks import Array

ROWS_PER_CLUSTER = 32
MOST_DOUBT = 0.1
"""A hidden unit tells clusters apart if each of them has it the other way this often at most."""
N_CHAINS, FEWEST_SWEEPS = 128, 200


def calibrate(model: Model, clusters: Clusters, n_sweeps: int, **options: Any) -> None:
    """Shift the biases of the hidden units that tell the clusters apart, until each has its share.

    With those units clamped a cluster's mode is alone, so AIS can weigh it. The runs share `n_sweeps`
    per chain, and `options` go to `log_partition`.
    """
    columns, codes = _switches(model, clusters)
    if not columns.size:
        return
    codes, code_of = np.unique(codes, axis=0, return_inverse=True)
    clamps = np.full((len(codes), model.n_units), np.nan)
    clamps[:, model.unit_of[columns]] = codes
    n_sweeps = max(FEWEST_SWEEPS, n_sweeps // len(codes))
    # Far from the origin, log Z would have no digits left for the differences between the modes.
    shift = shift_to_mode(model)
    log_z = log_partition(
        shift.model if shift else model,
        clamp=clamps,
        n_sweeps=n_sweeps,
        n_chains=N_CHAINS,
        progress=False,
        **options,
    )

    shares = np.bincount(code_of, clusters.shares)
    errors = np.log(shares) - log_z.value
    errors -= shares @ errors
    # An error that the estimate cannot tell from its own noise is mostly left alone.
    errors *= errors**2 / np.maximum(errors**2 + log_z.stderr**2, 1e-12)
    roots, shifts = np.sqrt(shares), np.zeros(model.n_features)
    shifts[columns] = np.linalg.lstsq((codes - shares @ codes) * roots[:, None], errors * roots)[0]
    for group in model.groups.values():
        group.bias.parameters += shifts[group.columns].reshape(group.bias.parameters.shape)


def _switches(model: Model, clusters: Clusters) -> tuple[Array, Array]:
    """The features of a few hidden units that tell the clusters apart, and each cluster's values there."""
    picks = clusters.picks(ROWS_PER_CLUSTER)
    means = mean_field(model, clamp=with_hidden(model, clusters.rows[picks]), tolerance=1e-3).means
    means = np.array(
        [means[clusters.labels[picks] == label].mean(axis=0) for label in range(len(clusters.centres))]
    )
    values, doubt = np.zeros(means.shape), np.ones(model.n_features)
    for group in model.groups.values():
        if group.hidden and isinstance(group.units, TwoValued) and not group.bias.frozen:
            low, own = group.units.low, means[:, group.columns]
            values[:, group.columns] = np.where(own > (1 + low) / 2, 1, low)
            doubt[group.columns] = np.abs(own - values[:, group.columns]).max(axis=0) / (1 - low)

    chosen: list[int] = []
    for column in doubt.argsort(kind="stable")[: np.count_nonzero(doubt <= MOST_DOUBT)].tolist():
        if np.linalg.matrix_rank(values[:, [*chosen, column]] - values[0, [*chosen, column]]) > len(chosen):
            chosen.append(column)
    return np.array(chosen, dtype=np.intp), values[:, chosen]
