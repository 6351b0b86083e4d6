"""The exact symmetries of a model: a flip of all two-valued units, or any permutation of Potts values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.factors import CompiledFunction, Tabular
from ebm.graph.matrices import biases, change_of_values, coupling_matrix
from ebm.graph.model import Model
from ebm.graph.terms import Couplings
from ebm.runtime.checks import Array
from ebm.samplers.clusters import PottsValues

ROUNDING = 1e-13
"""Relative to the terms that cancel, as they do in the 0/1 form of spins without a field."""


class Symmetry(NamedTuple):
    """Every permutation of the colours, applied to all units alike, leaves the energy as it is.

    Chains then need only agree up to a permutation, and each draw gets a random one.
    """

    colours: PottsValues

    @classmethod
    def of(cls, model: Model, clamp: Array) -> Symmetry | None:
        colours = PottsValues.of(model)
        if colours is None or model.parts(CompiledFunction) or not np.isnan(clamp).all():
            return None
        # A swap and a cycle generate all permutations.
        generators = np.r_[1, 0, 2 : colours.size], np.roll(np.arange(colours.size), 1)
        for table in (factor.table for factor in model.parts(Tabular)):
            if not all(np.array_equal(table, table[np.ix_(*[order] * table.ndim)]) for order in generators):
                return None
        if model.n_features == model.n_units:
            return cls(colours) if _has_no_spin_field(model) else None
        return cls(colours) if _is_potts_symmetric(model, generators) else None

    def on(self, units: Array) -> Symmetry:
        """For states that list only these units."""
        return Symmetry(self.colours._replace(lowest=self.colours.lowest[units]))

    def aligned(self, states: Array, reference: Array) -> Array:
        """Each state under the permutation that brings it nearest to the `reference` state."""
        from scipy.optimize import linear_sum_assignment

        numbers, k = self.colours.numbers(states), self.colours.size
        pairs = numbers.astype(int) * k + self.colours.numbers(reference)
        overlaps = (np.bincount(own, minlength=k * k).reshape(k, k) for own in pairs)
        best = np.array([linear_sum_assignment(own, maximize=True)[1] for own in overlaps])
        return self.colours.states(np.take_along_axis(best, numbers, axis=1))

    def scramble(self, draws: Array, rng: np.random.Generator) -> None:
        """Give each of the `draws` (n_draws, n_chains, n_units) a random permutation, in place."""
        in_order = np.tile(np.arange(self.colours.size, dtype=draws.dtype), (draws.shape[1], 1))
        for states in draws:
            permutations = rng.permuted(in_order, axis=1)
            numbers = np.take_along_axis(permutations, self.colours.numbers(states), axis=1)
            states[...] = self.colours.states(numbers)


def _has_no_spin_field(model: Model) -> bool:
    _, centre = change_of_values(model, low=-1)
    field, size = biases(model), np.abs(biases(model))
    for part in model.parts(Couplings):
        field += part.spread(part.parameters, centre)
        size += part.spread(np.abs(part.parameters), centre)
    return bool((np.abs(field) <= ROUNDING * size).all())


def _is_potts_symmetric(model: Model, generators: tuple[Array, Array]) -> bool:
    if np.ptp(biases(model).reshape(model.n_units, -1), axis=1).any():
        return False
    weights = coupling_matrix(model, np.ones(model.n_features, dtype=bool))
    orders = ((model.starts[:-1, None] + order).ravel() for order in generators)
    return not any((weights[order][:, order] != weights).nnz for order in orders)
