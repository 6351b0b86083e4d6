"""Values for a row's missing units that are probable together, and not only one by one."""

from __future__ import annotations

import contextlib

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.model import Model
from ebm.graph.units import Categorical, TwoValued
from ebm.inference import exact
from ebm.inference.forbidden import can_forbid, has_hard_tables

ATYPICAL = 3.0
"""Values that are less probable together than a median draw, by this many nats, contradict each other."""


def may_clash(model: Model, rows: Array, means: Array) -> Array:
    """The rows in which the missing units' own most probable values may be improbable together."""
    is_missing = np.isnan(rows) & ~model.hidden
    doubt = np.zeros(rows.shape)
    for group in model.groups.values():
        units, own = group.units, means[:, group.columns]
        if isinstance(units, TwoValued):
            doubt[:, group.indices] = np.minimum(1 - own, own - units.low) / (1 - units.low)
        elif isinstance(units, Categorical):
            doubt[:, group.indices] = 1 - own.reshape(len(own), -1, units.k).max(axis=2)
        elif units.values or can_forbid(model):
            doubt[:, group.indices] = 1.0
    doubt *= is_missing
    # By the union bound, less doubt than this leaves those values more than half of the probability.
    return (doubt.sum(axis=1) >= 0.5) & (can_forbid(model) | (np.count_nonzero(doubt, axis=1) > 1))


def reconciled(solver: exact.Solver, beta: float, separate: Array, draws: Array, optima: Array) -> Array:
    """For each row, `separate` or the most probable of the other states, which are (n_rows, n, n_units).

    `separate` stays where it is about as probable as the `draws`. Under hard constraints it must be the best.
    """
    model = solver.model
    is_real = np.array([not group.units.values for group in model.groups.values()])[model.group_of]
    candidates = np.concatenate([separate[:, None], draws, optima], axis=1)
    scores = _log_weights(solver, beta, candidates.reshape(-1, model.n_units)).reshape(len(separate), -1)
    best = candidates[np.arange(len(scores)), scores.argmax(axis=1)]
    if has_hard_tables(model):
        is_kept = scores[:, 0] >= scores.max(axis=1) - 1e-9
    else:
        is_kept = scores[:, 0] >= np.median(scores[:, 1 : 1 + draws.shape[1]], axis=1) - ATYPICAL
    # A continuous unit keeps its mean unless that is forbidden, or the discrete ones change.
    is_kept |= (scores[:, 0] > -np.inf) & ((best == separate) | is_real | model.hidden).all(axis=1)
    return np.where(is_kept[:, None], separate, best)


def _log_weights(solver: exact.Solver, beta: float, states: Array) -> Array:
    """With the hidden units summed out, if that is cheap."""
    model = solver.model
    if model.hidden.any():
        with contextlib.suppress(exact.TooCostly):
            return solver.log_weights(states[:, ~model.hidden], beta=beta)[0]
    energies = model.energy(states)
    return np.where(energies < np.inf, -beta * np.nan_to_num(energies, posinf=0.0), -np.inf)
