"""Units that are summed out in closed form, given all the others.

Their fields come as ``outer[o] + inner[i]``, for every pair of rows of two tables, already
multiplied by beta. `free` (n_outer, n_units) is False where a row holds a unit at a value instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ebm.graph.matrices import coupling_matrix
from ebm.graph.normalisable import require_normalisable
from ebm.graph.terms import as_slice, row_chunks
from ebm.graph.units import Gaussian, TwoValued, Unit
from ebm.inference.exact.snapshot import Snapshot, choose, value_scores
from ebm.inference.exact.tally import Tally
from ebm.runtime.checks import Array

COMPILE_FROM = 1 << 19
"""With this many fields to visit, the compiled loops are worth loading."""
MAX_EXPONENT = 700.0
"""``exp`` overflows a little above this."""


class Independent:
    """Units of one type that share no term. `pull` holds the inner rows' fields on all features."""

    def __init__(self, snapshot: Snapshot, kind: Unit, units: Array, pull: Array) -> None:
        self.kind, self.units, self.beta = kind, units, snapshot.beta
        self.columns = (snapshot.model.starts[units, None] + np.arange(kind.width)).ravel()
        self.inner = self.beta * pull[:, as_slice(self.columns)]

    def log_normaliser(self, outer: Array, free: Array) -> Array:
        """The log of the sum over the units' values: (n_outer, n_inner)."""
        with np.errstate(all="ignore"):
            result = self._sum_over_units(self._log_normalisers, outer, free)
        if not np.isfinite(result).all():
            raise ValueError(
                f"The model cannot be normalised: at beta = {self.beta}, the sum over "
                f"the values of its {self.kind!r} units is not finite"
            )
        return result

    def peak(self, outer: Array, free: Array) -> Array:
        """The log weight of the units' best values: (n_outer, n_inner)."""
        return self._sum_over_units(self._peaks, outer, free)

    def mean_sums(self, outer: Array, free: Array, weights: Array) -> tuple[Array, Array]:
        """The conditional means times `weights` (n_outer, n_inner), summed by outer and by inner row."""
        by_outer, by_inner = np.empty_like(outer), np.zeros_like(self.inner)
        for rows in row_chunks(len(outer), self.inner.size):
            means = self._means(outer[rows, None] + self.inner)
            if not free.all():
                means *= free[rows, None].repeat(self.kind.width, axis=2)
            by_outer[rows] = np.einsum("oi,oij->oj", weights[rows], means)
            by_inner += np.einsum("oi,oij->ij", weights[rows], means)
        return by_outer, by_inner

    def add_spread(self, tally: Tally, outer: Array, free: Array, weights: Array, centres: Array) -> None:
        """Tally second moments about each outer row's `centres`. Only Gaussian units need them."""

    def draw(self, field: Array, rng: np.random.Generator | None) -> Array:
        """A value for each unit in each row of whole fields; without `rng`, the best value."""
        if self.kind.values is not None:
            return np.array(self.kind.values)[choose(self._scores(field), rng)]
        assert rng is not None
        return self.kind.sample(field, self.beta, rng)

    def _log_normalisers(self, field: Array) -> Array:
        return self.kind.log_normaliser(field, self.beta)

    def _means(self, field: Array) -> Array:
        return self.kind.mean(field, self.beta)

    def _peaks(self, field: Array) -> Array:
        return self._scores(field).max(axis=0)

    def _scores(self, field: Array) -> Array:
        if self.kind.values is None:
            raise ValueError(f"{self.kind!r} lists no values, so the best one cannot be found exactly")
        return value_scores(self.kind, field, self.beta)

    def _sum_over_units(self, function: Callable[[Array], Array], outer: Array, free: Array) -> Array:
        result = np.empty((len(outer), len(self.inner)))
        for rows in row_chunks(len(outer), self.inner.size):
            result[rows] = (function(outer[rows, None] + self.inner) @ free[rows, :, None])[..., 0]
        return result


class TwoValuedUnits(Independent):
    """Binary or spin units. Their odds factorise, so no exponential is needed per pair of rows."""

    kind: TwoValued

    def log_normaliser(self, outer: Array, free: Array) -> Array:
        if not self._suits_products(outer):
            return super().log_normaliser(outer, free)
        from ebm.inference.exact.products import normaliser_products

        result = np.zeros((len(outer), len(self.inner)))
        if self.kind.low:
            result += self.kind.low * ((outer * free).sum(axis=1, keepdims=True) + free @ self.inner.T)
        odds, inner_odds = self._odds(outer) * free, self._inner_odds_by_unit
        # Multiply as many normalisers as cannot overflow, then take one logarithm.
        bounds = np.log1p(odds.max(axis=0) * inner_odds.max(axis=1)).cumsum()
        start, reached = 0, 0.0
        while start < len(bounds):
            stop = int(np.searchsorted(bounds, reached + MAX_EXPONENT + 1))
            products = normaliser_products(odds, inner_odds, start, stop)
            result += np.log(products, out=products)
            start, reached = stop, bounds[stop - 1]
        return result

    def mean_sums(self, outer: Array, free: Array, weights: Array) -> tuple[Array, Array]:
        if not self._suits_products(outer):
            return super().mean_sums(outer, free, weights)
        from ebm.inference.exact.products import probability_sums

        weights, low = np.ascontiguousarray(weights), self.kind.low
        by_outer, by_inner = probability_sums(self._odds(outer) * free, self._inner_odds, weights)
        if not low:
            return by_outer, by_inner
        return (
            low * weights.sum(axis=1, keepdims=True) * free + (1 - low) * by_outer,
            low * (weights.T @ free) + (1 - low) * by_inner,
        )

    def _suits_products(self, outer: Array) -> bool:
        if len(self.inner) < 8 or len(outer) * self.inner.size < COMPILE_FROM:
            return False
        return bool((1 - self.kind.low) * max(outer.max(), self.inner.max()) < MAX_EXPONENT / 2)

    def _odds(self, field: Array) -> Array:
        return np.exp((1 - self.kind.low) * field, order="C")

    @functools.cached_property
    def _inner_odds(self) -> Array:
        return self._odds(self.inner)

    @functools.cached_property
    def _inner_odds_by_unit(self) -> Array:
        return np.ascontiguousarray(self._inner_odds.T)


class Gaussians(Independent):
    """Gaussian units, of any groups, that share no term."""

    kind: Gaussian

    def __init__(self, snapshot: Snapshot, units: Array, pull: Array) -> None:
        if not snapshot.beta:
            raise ValueError("The model cannot be normalised: Gaussian units need a beta above zero")
        variance = np.zeros(snapshot.model.n_units)
        for group in snapshot.model.groups.values():
            if group.variance is not None:
                variance[group.indices] = group.variance.parameters
        super().__init__(snapshot, Gaussian(variance[units]), units, pull)

    def add_spread(self, tally: Tally, outer: Array, free: Array, weights: Array, centres: Array) -> None:
        near, far = self._means(outer) - centres, self._means(self.inner)
        squares = weights.sum(axis=1, keepdims=True) * (near**2 + self.kind.variance / self.beta)
        squares += 2 * near * (weights @ far) + weights @ far**2
        tally.add_variances(self.columns, (squares * free).sum(axis=0))

    def draw(self, field: Array, rng: np.random.Generator | None) -> Array:
        return self._means(field) + (0 if rng is None else self._coloured(rng.normal(size=field.shape)))

    def _coloured(self, noise: Array) -> Array:
        return noise * np.sqrt(self.kind.variance / self.beta)

    def _peaks(self, field: Array) -> Array:
        return 0.5 * field * self._means(field)


class CoupledGaussians(Gaussians):
    """Gaussian units that are joined by the edges `pairs` (2, n_edges), and free in every row."""

    def __init__(self, snapshot: Snapshot, pairs: Array, pull: Array) -> None:
        super().__init__(snapshot, np.unique(pairs), pull)
        model, self.pairs = snapshot.model, np.searchsorted(self.units, pairs)
        chosen = np.isin(np.arange(model.n_units), self.units)
        require_normalisable(model, chosen)
        precision = -coupling_matrix(model, chosen[model.unit_of])[self.columns][:, self.columns].toarray()
        np.fill_diagonal(precision, 1 / self.kind.variance)
        self.root = _inverse_cholesky(precision) / np.sqrt(self.beta)
        """The covariance is ``root.T @ root``."""

    def add_spread(self, tally: Tally, outer: Array, free: Array, weights: Array, centres: Array) -> None:
        near, far = self._means(outer) - centres, self._means(self.inner)
        cross = near.T @ weights @ far
        moments = (near.T * weights.sum(axis=1)) @ near + (far.T * weights.sum(axis=0)) @ far
        moments += cross + cross.T + weights.sum() * (self.root.T @ self.root)
        first, second = self.pairs
        tally.add_variances(self.columns, moments.diagonal())
        tally.add_covariances(self.columns[first], self.columns[second], moments[first, second])

    def _log_normalisers(self, field: Array) -> Array:
        return self._peaks(field) + np.log(np.sqrt(2 * np.pi) * self.root.diagonal())

    def _means(self, field: Array) -> Array:
        return field @ self.root.T @ self.root

    def _coloured(self, noise: Array) -> Array:
        return noise @ self.root


def _inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor, in strips, since one LAPACK call ignores Ctrl-C."""
    root = np.zeros_like(matrix)
    for start in range(0, len(matrix), 64):
        strip, done = slice(start, start + 64), root[:start, :start]
        lower = matrix[strip, :start] @ done.T
        root[strip, strip] = np.linalg.inv(np.linalg.cholesky(matrix[strip, strip] - lower @ lower.T))
        root[strip, :start] = -root[strip, strip] @ (lower @ done)
    return root


def independent_forms(snapshot: Snapshot, units: Array, pull: Array) -> list[Independent]:
    """The closed forms of `units`, which share no term with each other: one for each group."""
    forms: list[Independent] = []
    groups, group_of = list(snapshot.model.groups.values()), snapshot.model.group_of[units]
    for number in np.unique(group_of):
        kind, members = groups[number].units, units[group_of == number]
        if isinstance(kind, Gaussian):
            forms.append(Gaussians(snapshot, members, pull))
        else:
            form = TwoValuedUnits if isinstance(kind, TwoValued) else Independent
            forms.append(form(snapshot, kind, members, pull))
    return forms
