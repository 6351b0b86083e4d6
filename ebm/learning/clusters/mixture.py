"""The restricted machine that comes closest to a mixture of independent units.

Each cluster is given a state of the hidden units, its code. With the codes as data the likelihood is
concave, and with the visible units summed out it needs only the few hidden states that carry weight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.layer import UnitLayer
from ebm.runtime.checks import Array

FEATURES_PER_NAT = 40
"""Log weights grow with the number of features, and the first stage smooths them in proportion."""
N_STAGES, STEPS_PER_STAGE = 4, 50
N_SEARCHES, SEARCH_STEPS = 64, 4
PRIOR_VARIANCE = 10.0
"""Wide enough only to fix the directions that the clusters leave open."""


class Mixture(NamedTuple):
    """Clusters of independent units. Arrays have a row per cluster, or a column per feature of `layer`."""

    layer: UnitLayer
    fields: Array
    shares: Array
    gain: Array
    """Features times this vary about as much as a binary unit does."""
    n_rows: int


class Machine(NamedTuple):
    """A restricted machine with 0/1 hidden units, whose `weights` have a row for each."""

    visible_bias: Array
    weights: Array
    hidden_bias: Array
    log_likelihood: float
    """Of the mixture with its codes, but for the visible units' own energies."""


@np.errstate(invalid="ignore")  # for the reason given at `find_clusters`
def closest_machine(mixture: Mixture, code: Array, links: Array, rng: np.random.Generator) -> Machine:
    """Maximise the likelihood by L-BFGS, at temperatures that fall to 1, looking for stray modes between.

    `links` counts the edges from each hidden unit to each feature.
    """
    from scipy.optimize import minimize

    objective = _CodeLikelihood(mixture, code, links)
    vector = objective.least_squares()
    for temperature in np.geomspace(max(1, mixture.gain.size / FEATURES_PER_NAT), 1, N_STAGES):
        options = {"maxiter": STEPS_PER_STAGE}
        vector = minimize(objective, vector, (temperature,), "L-BFGS-B", jac=True, options=options).x
        objective.add_modes(vector, rng)
    fields, bias = objective.unpack(vector)
    hidden_bias = bias - fields[1:] @ objective.centre
    return Machine(fields[0], fields[1:] / np.maximum(links, 1), hidden_bias, -objective(vector, 1.0)[0])


class _CodeLikelihood:
    """Minus the log-likelihood, of a vector that holds the parameters in centred and scaled form.

    Hidden states begin with a constant 1, so that the first row of `fields` is the visible bias.
    """

    def __init__(self, mixture: Mixture, code: Array, links: Array) -> None:
        self.mixture, self.layer = mixture, mixture.layer
        self.code = np.c_[np.ones(len(code)), code]
        means = self.layer.means(mixture.fields)
        self.centre = mixture.shares @ means
        self.activity = mixture.shares @ self.code
        self.moments = (self.code.T * mixture.shares) @ (means - self.centre)
        rarity = 1 / np.sqrt(np.maximum(self.activity, mixture.shares.min()))
        self.field_scale = np.outer(rarity, mixture.gain)
        self.is_present = np.r_[np.ones((1, links.shape[1])), links] > 0
        self.bias_scale = rarity[1:] * np.sqrt(mixture.gain.size) / 2
        flips = np.eye(self.code.shape[1])
        flips[0] = 0
        self.states = np.unique(np.abs(self.code[:, None] - flips).reshape(-1, len(flips)), axis=0)
        """The hidden states that Z is summed over: at first the codes and their neighbours."""

    def unpack(self, vector: Array) -> tuple[Array, Array]:
        fields, bias = np.split(vector, [self.field_scale.size])
        fields = fields.reshape(self.field_scale.shape) * self.field_scale * self.is_present
        return fields, bias * self.bias_scale

    def least_squares(self) -> Array:
        """Parameters that give each code its cluster's fields, and all codes the same weight."""
        inverse = np.linalg.pinv(self.code)
        fields = inverse @ self.mixture.fields * self.is_present
        bias = -inverse[1:] @ self._log_weights(self.code, fields, np.zeros(self.bias_scale.size))[0]
        return np.r_[(fields / self.field_scale).ravel(), bias / self.bias_scale]

    def _log_weights(self, states: Array, fields: Array, bias: Array) -> tuple[Array, Array]:
        """Each state's log weight, and its fields on the visible units."""
        by_state = states.astype(np.float32) @ fields.astype(np.float32)
        normalisers = self.layer.log_normalisers(by_state).sum(axis=1, dtype=np.float64)
        return states[:, 1:] @ bias + normalisers - states @ (fields @ self.centre), by_state

    def __call__(self, vector: Array, temperature: float) -> tuple[float, Array]:
        fields, bias = self.unpack(vector)
        log_weights, by_state = self._log_weights(self.states, fields, bias)
        log_z = temperature * np.logaddexp.reduce(log_weights / temperature)
        chances = np.exp((log_weights - log_z) / temperature)
        counts = chances > 1e-9
        weighted = self.states[counts] * chances[counts, None]
        decay = fields / self.mixture.gain**2 / (PRIOR_VARIANCE * self.mixture.n_rows)
        decay[0] = 0

        value = log_z - self.activity[1:] @ bias - np.vdot(self.moments - decay / 2, fields)
        field_slope = weighted.T @ (self.layer.means(by_state[counts]) - self.centre) - self.moments + decay
        bias_slope = (weighted.sum(axis=0) - self.activity)[1:]
        return float(value), np.r_[
            (field_slope * self.field_scale * self.is_present).ravel(), bias_slope * self.bias_scale
        ]

    def add_modes(self, vector: Array, rng: np.random.Generator) -> None:
        """Add the states on the way uphill from random ones, which have from none to all units on."""
        fields, bias = self.unpack(vector)
        states = (rng.random((N_SEARCHES, len(fields))) < np.linspace(0, 1, N_SEARCHES)[:, None]).astype(
            float
        )
        states[:, 0] = 1
        for _ in range(SEARCH_STEPS):
            states[:, 1:] = (self.layer.means(states @ fields) - self.centre) @ fields[1:].T + bias > 0
            self.states = np.unique(np.r_[self.states, states], axis=0)
