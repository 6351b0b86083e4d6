"""An RBM's two conditional means, as layers of a network."""

from __future__ import annotations

from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.models.machines import RBM
from ebm.networks.passes import Layer
from ebm.runtime.checks import Array


def upward(rbm: RBM) -> Layer:
    return _mean_of(rbm.groups["h"], rbm.weights)


def downward(rbm: RBM) -> Layer:
    return _mean_of(rbm.groups["v"], rbm.weights.T)


def _mean_of(group: Group, weights: Array) -> Layer:
    if group.variance is None:
        return Layer(weights, group.bias.parameters)
    variance = group.variance.parameters
    return Layer(weights * variance, group.bias.parameters * variance, "linear")


def add_like(model: Model, name: str, group: Group, *, hidden: bool = False) -> Group:
    """Add units with the labels, the biases and the variances of `group`."""
    units = group.own_labels or len(group)
    return model.add_units(name, units, group.units, hidden=hidden, bias=group.bias.parameters)


def inputs_of(rbm: RBM) -> Model:
    """The visible units alone, which say what data may hold."""
    model = Model()
    add_like(model, "v", rbm.groups["v"])
    model.data_columns = rbm.groups["v"].aliases
    return model
