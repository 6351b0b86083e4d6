"""Turn expectations under a distribution into the gradient of the expected energy."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor, Tabular
from ebm.graph.terms import CHUNK, Bias, Block, BuiltIn, Edges, Term, Variance, as_slice, central_differences
from ebm.inference.exact.snapshot import Snapshot
from ebm.runtime.checks import Array

SMALL = 256
"""Up to this many features, a dense matrix is quicker to index than a sparse one."""


class Tally:
    """A running sum of the energy's derivatives over weighted states, which need not be listed.

    Biases, couplings and variances need only the first two moments of the features, so they take
    means and then what the means leave out. A factor takes the joint values of its scopes.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._totals = {part: np.zeros(_coefficients(part).shape) for part in snapshot.parts}
        self._covariances: list[list[Array]] = []
        self._n_pending = 0

    def add_means(self, x: Array, weights: Array) -> None:
        """Add rows of mean features, as though they were states."""
        for part, total in self._totals.items():
            if not isinstance(part, Factor):
                total += part.gradient(x, weights)

    def add_shifts(self, x: Array, shifts: Array) -> None:
        """Add the first-order change in biases and couplings as each row of `x` moves by its shift."""
        ones = np.ones(len(x))
        for part, total in self._totals.items():
            if isinstance(part, Bias):
                total += part.gradient(shifts, ones)
            elif isinstance(part, Edges):
                total += part.gradient(x + shifts, ones / 2) - part.gradient(x - shifts, ones / 2)
            elif isinstance(part, Block):
                first, second = as_slice(part.first), as_slice(part.second)
                half = x[:, first].T @ shifts[:, second]
                other = half.T if part.within else shifts[:, first].T @ x[:, second]
                total -= (half + other) * part.present()

    def add_covariances(self, first: Array, second: Array, values: Array) -> None:
        """Add to the expected products of pairs of features. The arguments broadcast."""
        self._covariances.append([array.ravel() for array in np.broadcast_arrays(first, second, values)])
        self._n_pending += self._covariances[-1][0].size
        if self._n_pending > CHUNK:
            self._settle_covariances()

    def add_variances(self, columns: Array, values: Array) -> None:
        """Add to the expected squares of Gaussian features."""
        squares = np.bincount(columns, values, self._snapshot.bias.size)
        for part, total in self._totals.items():
            if isinstance(part, Variance):
                total -= 0.5 * squares[part.columns] / part.parameters**2

    def add_factor(self, factor: Factor, values: Array, weights: Array) -> None:
        """Add joint values (..., arity) of one of the snapshot's factors, with weights (...)."""
        total = self._totals[factor]
        if isinstance(factor, Tabular):
            entries, weights = np.broadcast_arrays(factor.entries(values), weights)
            total += np.bincount(entries.ravel(), weights.ravel(), total.size).reshape(total.shape)
        elif total.size:
            total += factor.slopes(values, weights)

    def gradient(self) -> list[Array]:
        """The derivatives so far, as an array for each entry of ``model.terms``."""
        self._settle_covariances()
        totals = (self._totals[part] for part in self._snapshot.parts)
        terms = self._snapshot.model.terms
        return [_chain_rule(term, list(itertools.islice(totals, len(term.parts())))) for term in terms]

    def _settle_covariances(self) -> None:
        if self._n_pending:
            first, second, values = map(np.concatenate, zip(*self._covariances, strict=True))
            n = self._snapshot.bias.size
            matrix = sp.coo_array((values, (first, second)), shape=(n, n))
            matrix = matrix.toarray() if n <= SMALL else matrix.tocsr()
            matrix = matrix + matrix.T
            for part, total in self._totals.items():
                if isinstance(part, Block):
                    total -= _dense(matrix[part.first][:, part.second]) * part.present()
                elif isinstance(part, Edges) and total.size:
                    total -= matrix[part.first.ravel(), part.second.ravel()].reshape(total.shape)
        self._covariances, self._n_pending = [], 0


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def _coefficients(part: Term) -> Array:
    """What a part's total is the derivative with respect to."""
    return np.nan_to_num(part.table, posinf=0.0) if isinstance(part, Tabular) else part.parameters


def _linearised_energy(term: Term, totals: list[Array]) -> Array:
    pairs = zip(totals, term.parts(), strict=True)
    return np.array(sum(np.vdot(total, _coefficients(part)) for total, part in pairs))


def _chain_rule(term: Term, totals: list[Array]) -> Array:
    if isinstance(term, BuiltIn):
        return term.table_slopes(totals[0]) if isinstance(term, Tabular) else totals[0]
    return central_differences(functools.partial(_linearised_energy, term, totals), term.parameters)
