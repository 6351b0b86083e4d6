"""Where training starts: each feature's centre and scale, and the parameters of an untrained model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.graph.units import Binary, Categorical, Gaussian, TwoValued, is_tabular
from ebm.learning.data import Dataset
from ebm.runtime.checks import Array

LEAST_SPREAD, MOST_SPREAD = 0.01, 0.7
"""Of the first weights. A tiny model needs large ones, to leave the plateau of a problem such as XOR."""
MANY_HIDDEN, SPARSE_BIAS = 64, -2.5
"""A wide hidden layer starts mostly off, and stays so. Its products are then far cheaper."""
GAUSSIAN_SPREAD, MOST_GAUSSIAN_SPREAD = 7.0, 2.5
"""Under small weights a few Gaussian columns stay one Gaussian, so theirs get GAUSSIAN_SPREAD / n_columns."""
MOST_HIDDEN, MOST_NORM = 128, 15.0
"""But large weights to many hidden units would add far modes, which are slow to unlearn."""
HIDDEN_VARIANCE = 0.2
LEAST_VARIANCE = 1e-3
"""As a share of the data's. Without a floor, a column of few distinct values takes it to zero."""


class Frame(NamedTuple):
    """By feature: ``(x - centre) * gain`` varies about as much as a binary unit does."""

    centre: Array
    gain: Array

    def pair_gains(self, part: Couplings) -> Array:
        first, second = self.gain[part.first], self.gain[part.second]
        return np.outer(first, second) if isinstance(part, Block) else first * second

    def scaled(self, part: Couplings, weights: Array) -> Array:
        """Weights of the shape of the part's, as weights between the scaled features."""
        if (self.gain == self.gain[0]).all():
            return weights if self.gain[0] == 1 else weights / self.gain[0] ** 2
        return weights / self.pair_gains(part)


def frame_of(model: Model, data: Dataset) -> Frame:
    centre, gain = data.mean.copy(), np.ones(model.n_features)
    # A hidden unit's bias makes up for the means of Gaussian columns, which must not move its centre.
    means = np.where(data.variance > 0, data.mean, 0.0)
    pull = np.zeros(model.n_features)
    for part in model.parts(Couplings) if means.any() else ():
        pull += part.spread(part.parameters, means)
    for group in model.groups.values():
        units, columns = group.units, group.columns
        if group.hidden:
            centre[columns] = units.mean(group.bias.parameters.ravel() + pull[columns])
        if isinstance(units, TwoValued):
            gain[columns] = 1 / (1 - units.low)
        elif not is_tabular(units):
            own = units.variance if isinstance(units, Gaussian) else 1.0
            gain[columns] = 0.5 / np.sqrt(np.where(data.variance[columns] > 0, data.variance[columns], own))
    return Frame(centre, gain)


def is_untrained(model: Model) -> bool:
    return not any(term.parameters.any() for term in learned_couplings(model))


def matching_bias(group: Group, means: Array, counts: Array) -> Array:
    """The bias, (..., n_features), that gives lone units the `means` of `counts` rows. Others get 0."""
    units = group.units
    # Half an imagined row for each value keeps constant columns from infinite biases.
    if isinstance(units, TwoValued):
        high = counts * (means - units.low) / (1 - units.low)
        return np.log((high + 0.5) / (counts - high + 0.5)) / (1 - units.low)
    if isinstance(units, Categorical):
        logs = np.log(counts * means + 0.5).reshape(*means.shape[:-1], len(group), -1)
        return (logs - logs.mean(axis=-1, keepdims=True)).reshape(means.shape)
    return np.zeros(means.shape) if group.variance is None else means / group.variance.parameters


def initialise(
    model: Model, data: Dataset, sparsity: float | None, rng: np.random.Generator, *, all_small: bool = False
) -> None:
    """Fit each visible unit by itself, and give hidden units random weights that tell them apart.

    Parameters that the user has set, or frozen, stay as they are.
    """
    is_blank = {name: not (g.bias.frozen or g.bias.parameters.any()) for name, g in model.groups.items()}
    wide_spread = 0.0 if all_small else _gaussian_spread(model)
    starts_wide = np.zeros(model.n_features, dtype=bool)
    for group in model.groups.values():
        if group.hidden or not is_blank[group.name]:
            continue
        term = group.variance
        if term is not None and not term.frozen and (term.parameters == 1).all():
            variance = data.variance[group.columns]
            term.parameters = np.where(variance > 0, variance, 1.0)
            starts_wide[group.columns] = (variance > 0) & (wide_spread > 0)
        bias = matching_bias(group, data.mean[group.columns], data.count[group.columns])
        group.bias.parameters = bias.reshape(group.bias.parameters.shape)

    for group in model.groups.values():
        if group.hidden and is_blank[group.name] and isinstance(group.units, Binary):
            if sparsity:
                group.bias.parameters = np.log(sparsity / (1 - sparsity))
            elif len(group) >= MANY_HIDDEN and not starts_wide.any():
                group.bias.parameters = SPARSE_BIAS

    pull, squares = _draw_weights(model, frame_of(model, data), starts_wide, wide_spread, rng)
    for group in model.groups.values():
        own = group.columns
        if group.variance is not None and starts_wide[own].any():
            # The hidden units now account for a part of each column's variance.
            share = 2 / (1 + np.sqrt(1 + 4 * HIDDEN_VARIANCE * squares[own] * group.variance.parameters))
            group.variance.parameters = share * group.variance.parameters
            group.bias.parameters = group.bias.parameters / share
        if is_blank[group.name]:
            group.bias.parameters -= pull[own].reshape(group.bias.parameters.shape)


def _gaussian_spread(model: Model) -> float:
    hidden = [group for group in model.groups.values() if group.hidden]
    n_hidden = sum(map(len, hidden))
    if not (0 < n_hidden <= MOST_HIDDEN and all(is_tabular(group.units) for group in hidden)):
        return 0.0
    n_visible = max(1, model.n_units - n_hidden)
    return min(GAUSSIAN_SPREAD / n_visible, MOST_GAUSSIAN_SPREAD, MOST_NORM / n_hidden**0.5)


def _draw_weights(
    model: Model, frame: Frame, starts_wide: Array, wide_spread: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw the weights of hidden units. Returns each feature's mean field, and its sum of squared weights."""
    hidden = model.hidden[model.unit_of]
    pull, squares = np.zeros((2, model.n_features))
    spread = np.clip(5 / model.n_features, LEAST_SPREAD, MOST_SPREAD)
    for part in learned_couplings(model):
        touches = _joins(part, hidden, np.ones_like(hidden))
        if touches.any():
            spreads = np.where(_joins(part, starts_wide, hidden), max(wide_spread, spread), spread)
            weights = rng.normal(0, spreads) * touches * frame.pair_gains(part)
            if isinstance(part, Block) and part.within:
                weights = np.triu(weights * part.present())
                weights += weights.T
            part.parameters = weights
            pull += part.spread(weights, frame.centre)
            squares += part.spread(weights**2, np.ones(model.n_features))
    return pull, squares


def _joins(part: Couplings, some: Array, others: Array) -> Array:
    """Which of the part's weights join a feature of `some` to one of `others`."""
    both = np.logical_and.outer if isinstance(part, Block) else np.logical_and
    return both(some[part.first], others[part.second]) | both(others[part.first], some[part.second])


def learned_couplings(model: Model) -> list[Couplings]:
    return [term for term in model.terms if isinstance(term, Couplings) and not term.frozen]
