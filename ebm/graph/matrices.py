"""The biases and pairwise weights of a model, as vectors and sparse matrices over its features."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from ebm.graph.factor_graph import FactorGraph
from ebm.graph.terms import Bias, Couplings, Edges
from ebm.graph.units import TwoValued
from ebm.runtime.checks import Array


def biases(model: FactorGraph) -> Array:
    """The bias of every feature."""
    bias = np.zeros(model.n_features)
    for part in model.parts(Bias):
        bias[part.columns] += part.parameters.ravel()
    return bias


def couplings(model: FactorGraph) -> sp.coo_array:
    """The weights between features as an upper triangle, with zero-weight edges kept."""
    listed = [part.pairs() for part in model.parts(Couplings)] or [Edges([], [], []).pairs()]
    first, second, weights = map(np.concatenate, zip(*listed, strict=True))
    return upper_triangle(first, second, weights, model.n_features)


def upper_triangle(first: Array, second: Array, values: Array, n: int) -> sp.coo_array:
    ends = np.minimum(first, second), np.maximum(first, second)
    # The way through CSR adds up repeated entries.
    return sp.coo_array((values, ends), shape=(n, n)).tocsr().tocoo()


def pairs_among(model: FactorGraph, chosen: Array) -> tuple[Array, Array, Array]:
    """The two ends and the weight of each coupling between features in the mask `chosen`."""
    entries = [(np.zeros(0, dtype=np.int32), np.zeros(0, dtype=np.int32), np.zeros(0))]
    for part in model.parts(Couplings):
        if chosen[part.first].any() and chosen[part.second].any():
            first, second, weights = part.pairs()
            kept = chosen[first] & chosen[second]
            entries.append((first[kept], second[kept], weights[kept]))
    first, second, weights = map(np.concatenate, zip(*entries, strict=True))
    return first, second, weights


def coupling_matrix(model: FactorGraph, chosen: Array) -> sp.csr_array:
    """The symmetric weights (n_features, n_features), among the features in the mask `chosen` only."""
    first, second, weights = pairs_among(model, chosen)
    matrix = sp.csr_array((weights, (first, second)), shape=(chosen.size, chosen.size))
    return matrix + matrix.T


def change_of_values(model: FactorGraph, low: int) -> tuple[Array, Array]:
    """(scale, shift) with x = scale * y + shift, where y is 1 or `low` for each two-valued unit."""
    scale, shift = np.ones(model.n_features), np.zeros(model.n_features)
    for group in model.groups.values():
        if isinstance(group.units, TwoValued):
            scale[group.columns] = (1 - group.units.low) / (1 - low)
            shift[group.columns] = 1 - scale[group.columns]
    return scale, shift
