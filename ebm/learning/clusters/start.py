"""Start a model with a mode for each cluster of its data.

From small random weights every hidden unit learns the largest split, even under the exact gradient,
and the small clusters get none.
"""

from __future__ import annotations

import numpy as np

from ebm.graph.layer import UnitLayer
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.graph.units import TwoValued
from ebm.learning.clusters.codes import factorial_code, tree_code
from ebm.learning.clusters.finding import Clusters
from ebm.learning.clusters.mixture import Machine, Mixture, closest_machine
from ebm.learning.start import LEAST_VARIANCE, Frame, learned_couplings, matching_bias
from ebm.runtime.checks import Array

BIT_COST = 0.002
"""In nats for each visible unit: what one of many hidden units might gain in other work."""
UNTRAINED_WEIGHT = 0.1
"""Weights below this are only a random start."""
LEAST_LINKED = 0.5


def code_units(model: Model, visible: UnitLayer, frame: Frame) -> Array:
    """The features of the hidden units that can stand for clusters: two-valued, and joined to most data.

    There are none if the model has learned something already, or if what the start would set is frozen.
    """
    links = np.zeros(model.n_features)
    for part in model.parts(Couplings):
        if np.abs(frame.scaled(part, part.parameters)).max(initial=0) > UNTRAINED_WEIGHT:
            return np.zeros(0, dtype=np.intp)
    for part in learned_couplings(model):
        links += part.spread(np.ones(part.parameters.shape), visible.has.astype(float))
    is_usable = np.zeros(model.n_features, dtype=bool)
    if not any(member.group.bias.frozen for member in visible.members):
        for group in model.groups.values():
            is_usable[group.columns] = (
                group.hidden and isinstance(group.units, TwoValued) and not group.bias.frozen
            )
    return np.flatnonzero(is_usable & (links >= LEAST_LINKED * visible.columns.size))


def give_modes(
    model: Model, clusters: Clusters, units: Array, frame: Frame, rng: np.random.Generator
) -> None:
    """Set the visible units' parameters, and those of as many of the `code_units` as the clusters need."""
    visible, centres = clusters.layer, clusters.centres
    noise = float(clusters.variance @ frame.gain[visible.columns] ** 2) / len(clusters.labels)
    scaled = (centres - frame.centre[visible.columns]) * frame.gain[visible.columns]
    codes = factorial_code(scaled, clusters.shares, units.size, noise), tree_code(scaled, units.size)

    links = np.zeros((max(code.shape[1] for code in codes), model.n_features))
    for own, unit in zip(links, units, strict=False):
        for part in learned_couplings(model):
            own += part.spread(np.ones(part.parameters.shape), 1.0 * (np.arange(own.size) == unit))

    def attempt(code: Array) -> tuple[float, Array, Machine]:
        variance = _unexplained_variance(clusters, code)
        mixture = _mixture(clusters, variance, frame)
        machine = closest_machine(mixture, code, links[: code.shape[1], visible.columns], rng)
        return machine.log_likelihood - _own_energy(clusters), variance, machine

    def merit(trial: tuple[float, Array, Machine]) -> float:
        # A unit is worth more for other work the fewer are left.
        share_left = 1 - trial[2].hidden_bias.size / (units.size + 1)
        return trial[0] + BIT_COST * visible.units.size * units.size * float(np.log(share_left))

    before = model.parameter_arrays
    log_likelihood, variance, machine = max(map(attempt, codes), key=merit)
    # Many close clusters can leave stray modes, which make the start worse than independent units.
    if log_likelihood < attempt(np.zeros((len(centres), 0)))[0]:
        model.parameter_arrays = before
        return
    _set_variances(clusters, variance)
    _set_parameters(model, visible, units[: machine.hidden_bias.size], machine, frame)


def _unexplained_variance(clusters: Clusters, code: Array) -> Array:
    """By feature: within the clusters, and of their centres around what is linear in the code."""
    roots, centres = np.sqrt(clusters.shares)[:, None], clusters.centres - clusters.mean
    design = np.c_[np.ones(len(code)), code] * roots
    residuals = centres * roots - design @ np.linalg.lstsq(design, centres * roots)[0]
    return clusters.variance + (residuals**2).sum(axis=0)


def _set_variances(clusters: Clusters, variance: Array) -> None:
    total = clusters.total_variance
    for group, _, own in clusters.layer.members:
        if group.variance is not None and not group.variance.frozen:
            least = np.where(total[own] > 0, LEAST_VARIANCE * total[own], group.variance.parameters)
            group.variance.parameters = np.maximum(variance[own], least)


def _mixture(clusters: Clusters, variance: Array, frame: Frame) -> Mixture:
    """Gaussian units count from the frame's centre."""
    _set_variances(clusters, variance)
    layer, fields = clusters.layer, np.empty(clusters.centres.shape)
    gain = frame.gain[layer.columns]
    for group, _, own in layer.members:
        centres = clusters.centres[:, own]
        if group.variance is not None:
            centres = centres - frame.centre[group.columns]
            gain[own] = 0.5 / np.sqrt(group.variance.parameters)
        fields[:, own] = matching_bias(group, centres, clusters.counts[:, own])
    return Mixture(layer, fields, clusters.shares, gain, len(clusters.labels))


def _own_energy(clusters: Clusters) -> float:
    """Its mean over the data, which differs between codes as the variances do."""
    return float(clusters.layer.own_energy(np.sqrt(clusters.total_variance)[None])[0])


def _set_parameters(model: Model, visible: UnitLayer, units: Array, machine: Machine, frame: Frame) -> None:
    """Write the machine into the model, in the values of its own units."""
    low, origin, bias = np.zeros((3, model.n_features))
    for group in model.groups.values():
        bias[group.columns] = group.bias.parameters.ravel()
        if isinstance(group.units, TwoValued):
            low[group.columns] = group.units.low
        elif group.variance is not None and visible.has[group.columns[0]]:
            origin[group.columns] = frame.centre[group.columns]
    bit = np.full(model.n_features, -1)
    bit[units] = np.arange(units.size)
    weights = machine.weights / (1 - low[units, None])

    # The other units keep their small weights, whose mean pull on the machine is taken out.
    others, pull = frame.centre * ~visible.has * (bit < 0), np.zeros(model.n_features)
    for part in learned_couplings(model):
        ends = np.ix_(part.first, part.second) if isinstance(part, Block) else (part.first, part.second)
        for first, second in (ends, ends[::-1]):
            is_set = (bit[first] >= 0) & visible.has[second]
            part.parameters = np.where(is_set, weights[bit[first], visible.place[second]], part.parameters)
        pull += part.spread(part.parameters, others)
    bias[visible.columns] = machine.visible_bias - low[units] @ weights
    bias[units] = machine.hidden_bias / (1 - low[units]) - weights @ origin[visible.columns]
    bias -= pull * (visible.has | (bit >= 0))
    for group in model.groups.values():
        if group.variance is not None:
            bias[group.columns] += origin[group.columns] / group.variance.parameters
        if not group.bias.frozen:
            group.bias.parameters = bias[group.columns].reshape(group.bias.parameters.shape)
