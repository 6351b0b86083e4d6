"""A variational lower bound on the likelihood of a deep belief network.

``log p(v) >= <log p(v, h)>_q + entropy(q)``, where q has independent units with the means of the
pass up. The top layer is summed out. A directed layer's log probability is linear in its children, so
only its parents are averaged over: through all states of a small layer, and draws of a large one.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import entr, logsumexp

from ebm.graph.states import as_data
from ebm.graph.terms import row_chunks
from ebm.inference.estimate import Estimate
from ebm.inference.features import free_energy
from ebm.inference.likelihood import MAX_EXAMPLES, log_likelihood
from ebm.kernels.backends import open_device
from ebm.models.deep import features
from ebm.models.deep.generation import downward_fields, require_plain
from ebm.models.deep.joint import MOST_ENUMERATED, all_states
from ebm.models.deep.unrolling import inputs_of
from ebm.models.machines import RBM
from ebm.runtime.checks import Array
from ebm.runtime.seeds import resolve_seed, stream

DRAWS = 201
"""The number of the random stream that draws the parents."""
ALL_DRAWS, FEWEST_DRAWS, MOST_DRAWS = 20_000, 4, 256
"""Noise averages out over rows, so many rows need few draws each."""


class LowerBound(Estimate):
    """An `Estimate` of a lower bound. `method`, `ess`, `reverse` and `converged` are those of its log Z."""

    @property
    def exact(self) -> bool:
        return False

    def __str__(self) -> str:
        text = f"{self.value:.3f} +- {self.stderr:.3f}, a variational lower bound; log Z by {self.method}"
        return f"{text}, NOT converged" if self.converged is False else text


def lower_bound(layers: list[RBM], generators: list[RBM], data: Any, options: dict[str, Any]) -> LowerBound:
    """`options` are those of `ebm.log_partition`."""
    require_plain(options, may_clamp=False)
    rows = as_data(inputs_of(layers[0]), data)
    seed = resolve_seed(options.pop("seed", None))
    bound = _Bound(layers, generators, len(rows), seed, features.device_options(options))
    width = max(bound.n_draws * max(rbm.n_units for rbm in layers), 1 << MOST_ENUMERATED)
    by_row, variances = np.hstack([bound.unnormalised(rows[some]) for some in row_chunks(len(rows), width)])
    # The top RBM's likelihood of the rows' own codes has the same log Z, and looks for modes from them.
    codes = bound.codes(rows[:: 1 + len(rows) // MAX_EXAMPLES])
    unknown = np.full((len(codes), np.count_nonzero(~layers[-1].hidden) - codes.shape[1]), np.nan)
    top = log_likelihood(layers[-1], np.hstack([codes, unknown]), seed=seed, **options)
    by_row -= bound.top_score(codes).mean() - top.value
    if layers[0].groups["v"].units.values:
        by_row = np.minimum(by_row, 0)
    value = float(by_row.mean())
    stderr = math.hypot(top.stderr, math.sqrt(variances.sum()) / len(rows))
    reverse = None if top.reverse is None else float(value + top.reverse - top.value)
    return LowerBound(value, stderr, top.method, top.ess, reverse, top.converged, by_row)


class _Bound:
    def __init__(
        self, layers: list[RBM], generators: list[RBM], n_rows: int, seed: int, hardware: dict[str, Any]
    ) -> None:
        self.layers = layers
        self.generators = generators
        self.hardware = hardware
        device = open_device(hardware.get("device", "cpu"), hardware.get("n_threads"))
        self.projections = [downward_fields(rbm, device) for rbm in generators]
        self.n_draws = int(np.clip(ALL_DRAWS // n_rows, FEWEST_DRAWS, MOST_DRAWS))
        self.rng = np.random.default_rng(stream(seed, DRAWS))

    def codes(self, rows: Array) -> Array:
        """The most probable inputs of the top RBM."""
        if not self.generators:
            return rows.astype(np.float64)
        return features.upward(self.layers[:-1], rows, **self.hardware).round().astype(np.float64)

    def unnormalised(self, rows: Array) -> Array:
        """For each row, the bound plus log Z, and the variance of that estimate."""
        result = np.zeros((2, len(rows)))
        children = rows.astype(np.float64)
        if not self.generators:
            result[0] = self.top_score(children)
        for number, rbm in enumerate(self.generators):
            parents = features.upward([self.layers[number]], children, **self.hardware).astype(np.float64)
            result[0] += (entr(parents) + entr(1 - parents)).sum(axis=1)
            result[0] -= rbm.groups["v"].units.energy(children).sum(axis=1)
            result += self._average(number, children, parents)
            children = parents
        return result

    def _average(self, number: int, children: Array, parents: Array) -> Array:
        """The mean over a directed layer's parents of what depends on them, and its variance."""
        n_rows, n_units = parents.shape
        if n_units <= MOST_ENUMERATED:
            chances = np.ones((n_rows, 1))
            for on in parents.T:
                chances = (chances[:, :, None] * np.column_stack([1 - on, on])[:, None]).reshape(n_rows, -1)
            fields, rest = self._terms(number, all_states(n_units))
            return np.array([(chances * (children @ fields.T + rest)).sum(axis=1), np.zeros(n_rows)])
        draws = self.rng.random((self.n_draws, n_rows, n_units)) < parents
        fields, rest = self._terms(number, draws.reshape(-1, n_units))
        scores = np.einsum("dri,ri->dr", fields.reshape(self.n_draws, n_rows, -1), children)
        scores += rest.reshape(scores.shape)
        return np.array([scores.mean(axis=0), scores.var(axis=0, ddof=1) / self.n_draws])

    def _terms(self, number: int, parents: Array) -> tuple[Array, Array]:
        """For some states of the parents: the children's fields, and the part of log p without children."""
        fields = self.projections[number].fields(parents)
        rest = -self.generators[number].groups["v"].units.log_normaliser(fields).sum(axis=1)
        if number == len(self.generators) - 1:
            rest = rest + self.top_score(parents)
        return fields, rest

    def top_score(self, x: Array) -> Array:
        top = self.layers[-1]
        if features.LABEL in top.groups:
            return logsumexp(features.label_scores(top, x, **self.hardware), axis=1)
        return -free_energy(top, x, progress=False, **self.hardware)
