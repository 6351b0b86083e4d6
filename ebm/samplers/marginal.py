"""A model on the host with one layer summed out, which leaves a smoother distribution over the rest."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor
from ebm.graph.group import Group
from ebm.graph.layer import UnitLayer
from ebm.graph.matrices import biases, coupling_matrix
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings, as_slice
from ebm.runtime.checks import Array

SPARSEST_MATRIX = 0.05
"""Below this share of all pairs, weights stay in compressed rows."""


def split(model: Model, is_free: Array) -> tuple[UnitLayer, UnitLayer]:
    """The groups to keep, and those to sum out: free ones that share no term, the largest first.

    Continuous groups go before all others, since independent units are a poor proposal for them.
    """
    group_of = model.group_of[model.unit_of]
    joined = np.zeros((len(model.groups),) * 2, dtype=bool)
    for part in model.parts(Couplings):
        ends = (part.first[0], part.second[0]) if isinstance(part, Block) else (part.first, part.second)
        if part.n_pairs:
            joined[group_of[ends[0]], group_of[ends[1]]] = True
    joined |= joined.T
    is_kept = joined.diagonal().copy()
    is_kept[model.group_of[~is_free]] = True
    for factor in model.parts(Factor):
        is_kept[group_of[factor.columns]] = True

    groups: list[Group] = list(model.groups.values())
    order = sorted(range(len(groups)), key=lambda n: (bool(groups[n].units.values), -groups[n].columns.size))
    for number in order:
        if not is_kept[number]:
            is_kept |= joined[number]
    kept = [group for group, keep in zip(groups, is_kept, strict=True) if keep]
    summed = [group for group, keep in zip(groups, is_kept, strict=True) if not keep]
    return UnitLayer(model, kept), UnitLayer(model, summed)


class Marginal:
    """The model's current parameters times `beta`, arranged for the two layers of `split`.

    Gaussian values count from `origin`, one of the model's states, so that a large mean costs no digits.
    """

    def __init__(
        self,
        model: Model,
        layers: tuple[UnitLayer, UnitLayer],
        beta: float,
        origin: Array,
        dtype: type[np.floating],
    ) -> None:
        self.model, self.beta, self.dtype = model, beta, dtype
        self.kept, self.summed = layers
        self.factors = model.parts(Factor)
        self.origin = np.zeros(model.n_units)
        bias, shift = biases(model), np.zeros(model.n_features)
        for group in model.groups.values():
            if group.variance is not None:
                self.origin[group.indices] = shift[group.columns] = origin[group.indices]
                bias[group.columns] -= shift[group.columns] / group.variance.parameters
        if shift.any():
            bias += sum(part.spread(part.parameters, shift) for part in model.parts(Couplings))
        self.kept_bias = (beta * bias[self.kept.columns]).astype(dtype)
        self.summed_bias = (beta * bias[self.summed.columns]).astype(dtype)
        self.within = self._weights(self.kept)
        self.across = self._weights(self.summed)

    def _weights(self, target: UnitLayer) -> Array | sp.csr_array:
        """From the kept features to those of `target`."""
        source, parts = self.kept, self.model.parts(Couplings)
        shape = source.columns.size, target.columns.size
        if sum(part.n_pairs for part in parts) < SPARSEST_MATRIX * shape[0] * shape[1]:
            matrix = coupling_matrix(self.model, source.has | target.has)
            return (self.beta * matrix[source.columns][:, target.columns]).astype(self.dtype)
        matrix = np.zeros(shape, self.dtype)
        for part in parts:
            first, second, weights = part.first, part.second, part.parameters
            if not isinstance(part, Block):
                for rows, columns in ((first, second), (second, first)):
                    own = source.has[rows] & target.has[columns]
                    at = source.place[rows[own]], target.place[columns[own]]
                    np.add.at(matrix, at, self.beta * weights[own])
                continue
            directions = [(first, second, weights), (second, first, weights.T)]
            for rows, columns, block in directions[: 1 if part.within else 2]:
                if source.has[rows[0]] and target.has[columns[0]]:
                    span = as_slice(target.place[columns])
                    rows = source.place[rows]
                    matrix[as_slice(rows) if isinstance(span, slice) else rows[:, None], span] += (
                        self.beta * block
                    )
        return matrix

    def features(self, layer: UnitLayer, states: Array) -> Array:
        """A layer's features in whole states. Those of a unit that is NaN are 0."""
        values = states[:, as_slice(layer.units)]
        if self.origin.any():
            values = values - self.origin[layer.units]
        x = layer.features(values).astype(self.dtype)
        return np.nan_to_num(x, copy=False) if states.dtype.kind == "f" and np.isnan(values).any() else x

    def summed_fields(self, kept: Array) -> Array:
        return kept @ self.across + self.summed_bias

    def kept_fields(self, kept: Array, summed: Array) -> Array:
        """Factors are left out, since they take no means."""
        return kept @ self.within + summed @ self.across.T + self.kept_bias

    def log_weights(self, kept: Array, summed_fields: Array) -> Array:
        """For each row of kept features, but without their own energies, which every proposal shares."""
        weights = np.einsum("ri,ri->r", kept, self.kept_bias + kept @ self.within / 2, dtype=np.float64)
        weights += self.summed.log_normalisers(summed_fields, self.beta).sum(axis=1, dtype=np.float64)
        if self.factors:
            x = np.zeros((len(kept), self.model.n_features))
            x[:, self.kept.columns] = kept + self.origin[self.model.unit_of[self.kept.columns]]
            energies = sum((factor.energy(x) for factor in self.factors), np.zeros(len(x)))
            weights -= self.beta * energies
        return weights
