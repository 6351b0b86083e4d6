"""A model and its clamp as a glass without fields, and the way back."""

from __future__ import annotations

import numpy as np

from ebm.graph.matrices import biases, change_of_values
from ebm.graph.model import Model
from ebm.graph.terms import Couplings
from ebm.optimize.population.glass import Glass, Pairs, assemble, contract
from ebm.runtime.checks import Array


class Translation:
    """Spin 0 stands for +1. Biases are weights to it, and clamped units are merged into it."""

    def __init__(self, model: Model, clamp: Array) -> None:
        self.model = model
        self.scale, self.shift = change_of_values(model, low=-1)
        field, listed = biases(model), []
        for part in model.parts(Couplings):
            first, second, weights = part.pairs()
            if self.shift.any():
                field += part.spread(part.parameters, self.shift)
                weights = weights * self.scale[first] * self.scale[second]
            listed.append((first + 1, second + 1, weights))
        biased = np.flatnonzero(field)
        listed.append((np.zeros_like(biased), biased + 1, (field * self.scale)[biased]))
        columns = zip(zip(*listed, strict=True), (np.int32, np.int32, np.float64), strict=True)
        pairs = Pairs(*(np.concatenate(arrays, dtype=dtype, casting="unsafe") for arrays, dtype in columns))
        self.glass: Glass = assemble(model.n_units + 1, pairs)

        self.is_free = np.r_[False, np.isnan(clamp)]
        self.label = np.where(self.is_free, self.is_free.cumsum(), 0).astype(np.int32)
        self.is_low = np.r_[False, clamp <= 0].astype(np.uint32)
        if not self.is_free[1:].all():
            self.glass = contract(self.glass, self.label, int(self.is_free.sum()) + 1, self.is_low)
        self.has_fields = bool(self.glass.start[1])

    def to_values(self, state: Array) -> Array:
        """The units' values, from a 0 or 1 for each spin."""
        is_high = (state[self.label] ^ self.is_low)[1:] == state[0]
        return np.where(is_high, 1, self.shift - self.scale).astype(self.model.state_dtype)

    def to_state(self, values: Array) -> Array:
        return np.r_[True, (values > 0)[self.is_free[1:]]].astype(np.uint32)
