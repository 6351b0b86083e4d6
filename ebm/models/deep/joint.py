"""A deep belief network's joint distribution, as one undirected model.

A directed layer is ``p(x | h) = exp(x W h + b x - A(h))``. So it is an RBM's energy without the
hidden biases, plus the log normaliser A as a further energy over the parents h.
"""

from __future__ import annotations

import math

import numpy as np

from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.graph.terms import Block
from ebm.models.deep.features import LABEL
from ebm.models.deep.unrolling import add_like, inputs_of
from ebm.models.machines import RBM
from ebm.runtime.checks import Array

MOST_ENUMERATED = 12
"""The states of a layer are enumerated up to this many units."""


def all_states(n_units: int) -> Array:
    """In the order of a factor's table."""
    return np.indices((2,) * n_units, np.int8).reshape(n_units, -1).T


def undirected(generators: list[RBM], top: RBM) -> Model:
    """The units of every layer and the generative weights, without the normalisers."""
    chain = [*generators, top]
    model = inputs_of(chain[0])
    groups = [model.groups["v"]]
    for number, own in enumerate([*(rbm.groups["v"] for rbm in chain[1:]), top.groups["h"]], 1):
        groups.append(add_like(model, f"h{number}", own, hidden=True))
        model.connect(groups[-2], groups[-1], weights=chain[number - 1].weights)
    if LABEL in top.groups:
        label = add_like(model, LABEL, top.groups[LABEL], hidden=True)
        model.connect(label, groups[-1], weights=top.parts(Block)[1].parameters)
    return model


def joint_model(generators: list[RBM], top: RBM) -> Model:
    model = undirected(generators, top)
    for number, rbm in enumerate(generators, 1):
        _add_normaliser(model, rbm, model.groups[f"h{number}"])
    return model


def _add_normaliser(model: Model, rbm: RBM, parents: Group) -> None:
    children, weights, bias = rbm.groups["v"], rbm.weights, rbm.visible_bias
    if children.variance is not None:
        # A Gaussian's is a square, which needs only weights between the parents.
        scaled = weights.T * children.variance.parameters
        square = scaled @ weights
        model.offset += children.units.log_normaliser(bias).sum()
        parents.bias.parameters -= scaled @ bias + square.diagonal() / 2
        above = np.triu(square, 1)
        model.connect(parents, weights=-(above + above.T))
    elif len(parents) <= MOST_ENUMERATED:
        table = children.units.log_normaliser(all_states(len(parents)) @ weights.T + bias).sum(axis=1)
        model.add_factor(table.reshape((2,) * len(parents)), [parents], name="softplus_sum")
    else:
        model.add_factor(softplus_sum, [parents], np.column_stack([bias, weights]).ravel())


def softplus_sum(x: Array, w: Array) -> float:
    """The log normaliser of binary children of `x`. `w` has each child's bias and then its weights."""
    total = 0.0
    for first in range(0, len(w), len(x) + 1):
        field = w[first]
        for parent in range(len(x)):
            field += x[parent] * w[first + 1 + parent]
        total += max(field, 0.0) + math.log1p(math.exp(-abs(field)))
    return total
