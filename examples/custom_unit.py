"""A unit type of your own: a real number from 0 to 1, as grey levels are."""

import math

import numpy as np

import ebm
from ebm.testing import check_unit


class Bounded(ebm.Unit):
    """Its density is proportional to ``exp(field * x)`` between 0 and 1."""

    @staticmethod
    def draw(field, beta, u):
        if abs(field) < 1e-6:
            return u
        # Invert the distribution function from the likelier end, which cannot overflow.
        distance = -math.log1p(u * math.expm1(-abs(field))) / abs(field)
        return 1 - distance if field > 0 else distance

    def allows(self, x):
        return (x >= 0) & (x <= 1)

    def log_normaliser(self, field, beta=1.0):
        size = np.maximum(np.abs(field), 1e-6)
        return np.maximum(field, 0) + np.log(-np.expm1(-size) / size)

    def mean(self, field, beta=1.0):
        field = np.where(np.abs(field) < 1e-6, 1e-6, field)
        return 0.5 + 0.5 / np.tanh(field / 2) - 1 / field


check_unit(Bounded())

model = ebm.RBM(3, 2, visible_units=Bounded())
model.weights = [[4, -4], [4, -4], [-4, 4]]
model.hidden_bias = [-2, 2]
samples = ebm.sample(model, 20_000, sampler=ebm.Gibbs(), clamp={("h", 0): 1}, seed=0)
print("sampled means:", samples.visible.mean(axis=0).round(2))
print("exact means:  ", ebm.marginals(model, {("h", 0): 1})[model.groups["v"]].round(2))
print("log Z:", ebm.log_partition(model))
