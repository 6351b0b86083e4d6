"""Values for a row's missing units that are probable together, and not only one by one."""

from __future__ import annotations

import contextlib

import numpy as np

from ebm.graph.model import Model
from ebm.graph.units import Categorical, TwoValued
from ebm.inference import exact
from ebm.inference.forbidden import can_forbid
from ebm.runtime.checks import Array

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


def is_atypical(solver: exact.Solver, beta: float, states: Array, draws: Array) -> Array:
    """Whether each row's state is far less probable than its `draws` (n_rows, n, n_units)."""
    scores = _log_weights(solver, beta, np.hstack([states[:, None], draws]))
    return scores[:, 0] < np.median(scores[:, 1:], axis=1) - ATYPICAL


def most_probable(solver: exact.Solver, beta: float, states: Array, rivals: Array) -> Array:
    """For each row, its state or the best of its `rivals` (n_rows, n, n_units)."""
    model, candidates = solver.model, np.hstack([states[:, None], rivals])
    scores = _log_weights(solver, beta, candidates)
    best = candidates[np.arange(len(scores)), scores.argmax(axis=1)]
    # A continuous unit keeps its mean unless that is forbidden, or the discrete ones change.
    is_real = np.array([not group.units.values for group in model.groups.values()])[model.group_of]
    is_kept = (scores[:, 0] > -np.inf) & ((best == states) | is_real | model.hidden).all(axis=1)
    return np.where(is_kept[:, None], states, best)


def _log_weights(solver: exact.Solver, beta: float, candidates: Array) -> Array:
    """With the hidden units summed out, if that is cheap."""
    model, shape = solver.model, candidates.shape[:2]
    states = candidates.reshape(-1, model.n_units)
    if model.hidden.any():
        with contextlib.suppress(exact.TooCostly):
            return solver.log_weights(states[:, ~model.hidden], beta=beta)[0].reshape(shape)
    energies = model.energy(states).reshape(shape)
    return np.where(energies < np.inf, -beta * np.nan_to_num(energies, posinf=0.0), -np.inf)
