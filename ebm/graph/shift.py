"""A model written about another origin, for Gaussian units whose values lie far from zero.

Near x = 1e9, the terms ``x**2 / 2`` and ``b x`` cancel all digits of a float64. The same distribution
over ``x - origin`` differs only in its biases and in a constant, and has no such terms.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor
from ebm.graph.matrices import biases, coupling_matrix
from ebm.graph.model import Model
from ebm.graph.terms import Couplings, Variance
from ebm.runtime.checks import Array

FAR = 100.0
"""In standard deviations. Nearer to zero than this, cancellation costs an energy four digits at most."""


class Shift:
    """`model` is a copy of `original` over ``x - origin``. Its energy is lower by `energy`.

    `origin` has a value for each unit, which is zero unless `movable_deviations` allows another.
    """

    def __init__(self, original: Model, origin: Array) -> None:
        self.original, self.origin, self.model = original, origin, original.copy()
        self.visible_origin = origin[~original.hidden]
        self._x = origin[original.unit_of]
        fields = self._fields()
        self.energy = original.offset - float(self._x @ (biases(original) + fields / 2))
        # The offset may be as huge as the terms that the shift removes.
        self.model.offset = 0.0
        for group in self.model.groups.values():
            group.bias.parameters += fields[group.columns].reshape(group.bias.parameters.shape)

    def _fields(self) -> Array:
        """What the shift adds to each feature's bias."""
        fields = np.zeros(self._x.size)
        for part in self.model.parts(Couplings):
            fields += part.spread(part.parameters, self._x)
        for own in self.model.parts(Variance):
            fields[own.columns] -= self._x[own.columns] / own.parameters
        return fields

    def write_back(self) -> None:
        """Give `original` the parameters that those of `model` amount to."""
        for term, shifted in zip(self.original.terms, self.model.terms, strict=True):
            term.parameters = shifted.parameters
        fields = self._fields()
        for group in self.original.groups.values():
            group.bias.parameters -= fields[group.columns].reshape(group.bias.parameters.shape)


def movable_deviations(model: Model) -> Array:
    """Each Gaussian feature's conditional deviation; zero for others, and for those that a factor reads."""
    deviations = np.zeros(model.n_features)
    for own in model.parts(Variance):
        deviations[own.columns] = np.sqrt(own.parameters)
    for factor in model.parts(Factor) if deviations.any() else ():
        deviations[factor.columns] = 0
    return deviations


def shift_to(model: Model, centre: Array, deviations: Array) -> Shift | None:
    """The shift of the features whose `centre` is far from zero, if there are any."""
    is_far = (deviations > 0) & (np.abs(centre) > FAR * deviations)
    return Shift(model, np.where(is_far, centre, 0.0)[model.starts[:-1]]) if is_far.any() else None


def shift_to_mode(model: Model, clamp: Array | None = None) -> Shift | None:
    """The shift to where the Gaussian units lie, given a `clamp` as `as_clamp` returns it."""
    deviations, centre = movable_deviations(model), np.zeros(model.n_features)
    free = deviations > 0
    if clamp is not None:
        values = np.fmax.reduce(np.atleast_2d(clamp))[model.unit_of]
        is_held = free & ~np.isnan(values)
        centre[is_held], free = values[is_held], free & ~is_held
    bias = biases(model)
    if not ((np.abs(bias) * deviations > FAR) | (np.abs(centre) > FAR * deviations)).any():
        return None
    if free.any():
        from scipy.sparse.linalg import minres

        # Any origin gives the same distribution, so an inexact solution costs only digits.
        weights, scale = coupling_matrix(model, deviations > 0), sp.diags_array(deviations[free])
        precision = sp.eye_array(np.count_nonzero(free)) - scale @ weights[free][:, free] @ scale
        solution, _ = minres(precision, scale @ (bias + weights @ centre)[free], rtol=1e-14, maxiter=1000)
        centre[free] = scale @ np.nan_to_num(solution, posinf=0, neginf=0)
    return shift_to(model, centre, deviations)
