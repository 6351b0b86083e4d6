"""A model's current energy, for states in which only some units have a value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.matrices import biases
from ebm.graph.model import Model
from ebm.graph.terms import BuiltIn, Couplings
from ebm.graph.units import Categorical, Unit, is_tabular
from ebm.runtime.checks import Array, non_negative


class Partial(NamedTuple):
    """What the units that have a value amount to, row by row."""

    x: Array
    """Their features, with zeros for the other units."""
    pull: Array
    """The field that their couplings put on every feature."""
    energy: Array
    """Their own energies, biases and mutual couplings: everything but factors and the offset."""


class Snapshot:
    """The built-in parts of a model, checked and collected once for one computation."""

    def __init__(self, model: Model, beta: float = 1.0) -> None:
        model.validate()
        self.model, self.beta = model, non_negative("beta", beta)
        self.parts = model.parts(BuiltIn)
        self.factors = [part for part in self.parts if isinstance(part, Factor)]
        self.bias = biases(model)

    def partial(self, states: Array) -> Partial:
        """Take in states (n_rows, n_units) that have NaN for the units without a value."""
        x, unset = self.model.features(states), np.isnan(states)
        x[np.isnan(x)] = 0
        pull = np.zeros_like(x) if unset.all() else self.pull(x)
        energy = -(x @ self.bias) - 0.5 * np.einsum("ri,ri->r", x, pull)
        for group in self.model.groups.values():
            if not is_tabular(group.units):
                with np.errstate(all="ignore"):
                    own = group.units.energy(states[:, group.indices])
                energy += own.sum(axis=1, where=~unset[:, group.indices])
        return Partial(x, pull, energy)

    def pull(self, x: Array) -> Array:
        """The field that couplings put on every feature, for each row of features."""
        fields = np.zeros_like(x)
        for part in self.parts:
            if isinstance(part, Couplings):
                part.add_fields(x, fields)
        return fields

    def log_weight(self, energy: Array) -> Array:
        """``-beta * energy``, where a forbidden state stays forbidden at beta = 0."""
        return -self.beta * energy if self.beta else np.where(energy == np.inf, -np.inf, 0.0)


def value_scores(units: Unit, field: Array, beta: float) -> Array:
    """The log weight of each listed value: fields (..., n * width) to scores (n_values, ..., n)."""
    if isinstance(units, Categorical):
        return np.moveaxis(field.reshape(*field.shape[:-1], -1, units.k), -1, 0)
    values = np.array(units.values, dtype=float).reshape(-1, *[1] * field.ndim)
    return values * field if is_tabular(units) else values * field - beta * units.energy(values)


def finite_or_zero(log_weights: Array) -> Array:
    """A shift that is safe to subtract, even from the minus infinity of a forbidden state."""
    return np.where(log_weights == -np.inf, 0.0, log_weights)


def log_sum_exp(scores: Array, axis: int = 0) -> Array:
    peak = finite_or_zero(scores.max(axis=axis, keepdims=True))
    weights = scores - peak
    total = np.exp(weights, out=weights).sum(axis=axis)
    with np.errstate(divide="ignore"):
        return np.log(total) + peak.squeeze(axis)


def choose(scores: Array, rng: np.random.Generator | None) -> Array:
    """Draw an index on the first axis in proportion to ``exp(scores)``; without `rng`, the best."""
    return (scores if rng is None else scores + rng.gumbel(size=scores.shape)).argmax(axis=0)
