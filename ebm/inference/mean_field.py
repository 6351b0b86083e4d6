"""Mean field: the distribution with independent units that comes closest to a model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Tabular
from ebm.graph.group import Group
from ebm.graph.matrices import coupling_matrix
from ebm.graph.model import Model
from ebm.graph.normalisable import require_normalisable
from ebm.graph.states import as_clamp
from ebm.graph.terms import row_chunks
from ebm.graph.units import Gaussian, TwoValued
from ebm.inference import centring
from ebm.inference.exact.snapshot import Snapshot
from ebm.runtime.checks import Array, non_negative, whole_number

CERTAIN = 1000.0
"""A gap in log weight that makes a probability exactly zero."""


class MeanField(NamedTuple):
    """The result of `mean_field`. For a batch, each entry has a first axis for the rows."""

    means: Array
    """The mean of every feature, (n_features,)."""
    bound: Any
    """A lower bound on log Z. It holds whether or not the updates converged."""
    converged: Any


@centring.centred(centring.of_mean_field)
def mean_field(
    model: Model,
    *,
    beta: float = 1.0,
    clamp: Any = None,
    max_sweeps: int = 1000,
    tolerance: float = 1e-7,
    seed: Any = 0,
) -> MeanField:
    """Maximise ``entropy(q) - beta <E>_q <= log Z`` over distributions q with independent units.

    Units that share no term are updated together, so the bound never falls. The ascent finds a
    local maximum, and stops when no mean moves by more than `tolerance`. It starts from a slightly
    random state, from all-low and from all-high values, and keeps the best. Where factors forbid
    states q avoids them; if it finds no way to, the bound is minus infinity.

    >>> import ebm
    >>> result = mean_field(ebm.Model.from_ising({"a": -1.0}, {("a", "b"): -0.5}), clamp={"a": 1})
    >>> result.means.round(4), round(result.bound, 4), result.converged
    (array([1.    , 0.4621]), 1.8133, True)
    """
    snapshot, held = Snapshot(model, beta), as_clamp(model, clamp)
    max_sweeps, tolerance = whole_number("max_sweeps", max_sweeps), non_negative("tolerance", tolerance)
    rows = np.atleast_2d(held)
    ascent = MeanFieldAscent(snapshot, np.isnan(rows).any(axis=0))
    # Independent units end in the same place from any start.
    n_starts = 3 if ascent.weights.nnz or ascent.factors else 1
    starts = _starts(snapshot, np.random.default_rng(seed))[:n_starts]
    runs = []
    for some in row_chunks(len(rows), starts.size):
        clamps = rows[some].repeat(len(starts), axis=0)
        ends = ascent.run(clamps, np.tile(starts, (len(rows[some]), 1)), max_sweeps, tolerance)
        best = ends.bounds.reshape(-1, len(starts)).argmax(axis=1) + np.arange(0, len(clamps), len(starts))
        runs.append((ends.means[best], ends.bounds[best], ends.converged[best]))
    means, bound, converged = map(np.concatenate, zip(*runs, strict=True))
    if not (bound < np.inf).all():
        raise ValueError(f"The model cannot be normalised at beta = {beta}: its mean-field bound diverges")
    if held.ndim == 2:
        return MeanField(means, bound, converged)
    return MeanField(means[0], float(bound[0]), bool(converged[0]))


class AscentResult(NamedTuple):
    """Where some ascents ended, with a row for each."""

    means: Array
    fields: Array
    """Those behind the means, times beta."""
    bounds: Array
    converged: Array


def feature_scales(model: Model, beta: float) -> Array:
    """For each feature, the range of its values or, if it is continuous, two standard deviations."""
    scales = np.ones(model.n_features)
    for group in model.groups.values():
        units = group.units
        if isinstance(units, Gaussian):
            scales[group.columns] = 2 * np.sqrt(units.variance / (beta or 1.0))
        elif units.values is None:
            # A unit's variance is the slope of its mean against its field.
            step = np.full(len(group), 1e-4 * beta)
            with np.errstate(all="ignore"):
                variance = (units.mean(-step, beta) - units.mean(-2 * step, beta)) / step
            scales[group.columns] = 2 * np.sqrt(np.where(variance > 0, variance, 1.0))
        elif units.width == 1:
            scales[group.columns] = np.ptp(units.values) or 1.0
    return scales


class _AscentState(NamedTuple):
    """The ascent's arrays. All have a row per feature and a column per start and clamp."""

    means: Array
    """Those of the free features, and zero elsewhere."""
    held: Array
    """The clamped features, and zero elsewhere."""
    free: Array
    external: Array
    """The fields of the biases and of the clamped units."""

    def select(self, columns: Array) -> _AscentState:
        return _AscentState(*(array.take(columns, axis=1) for array in self))


class MeanFieldAscent:
    """Coordinate ascent of the bound over the units in the mask `free`, from any starts."""

    def __init__(self, snapshot: Snapshot, free: Array) -> None:
        from ebm.kernels.colouring import colour_units

        self.snapshot, model = snapshot, snapshot.model
        self.factors = [factor for factor in snapshot.factors if isinstance(factor, Tabular)]
        if compiled := [factor for factor in snapshot.factors if factor not in self.factors]:
            raise ValueError(
                f"Mean field needs a table of every factor, but {compiled[0]!r} is too wide for one, "
                "or has units that are not Binary, Spin or Categorical"
            )
        require_normalisable(model, free)
        self.weights = coupling_matrix(model, free[model.unit_of])
        colours = np.where(free, colour_units(model)[0], -1)
        self.classes = [
            _ColourClass(self, group, np.flatnonzero(colours[group.indices] == colour))
            for group in model.groups.values()
            for colour in np.unique(colours[group.indices][free[group.indices]])
        ]
        self.scales = feature_scales(model, snapshot.beta)

    # A model that cannot be normalised may overflow on the way; its bound then gives it away.
    @np.errstate(all="ignore")
    def run(
        self, clamps: Array, means: Array, max_sweeps: int, tolerance: float, quench: float = 1
    ) -> AscentResult:
        """Ascend from each row of `means` under that row of `clamps`, at `quench` times the beta."""
        snapshot, beta = self.snapshot, quench * self.snapshot.beta
        held, pull, energy = snapshot.partial(clamps)
        free = np.isnan(clamps)[:, snapshot.model.unit_of]
        by_start = means * free, held, free, pull + snapshot.bias
        rows = _AscentState(*(np.ascontiguousarray(array.T) for array in by_start))
        active, moving = np.arange(len(clamps)), rows
        limits = tolerance * self.scales[:, None]
        for _ in range(max_sweeps):
            before = moving.means.copy()
            for colour_class in self.classes:
                colour_class.update(moving, beta)
            unsettled = np.flatnonzero((np.abs(moving.means - before) > limits).any(axis=0))
            if unsettled.size < active.size:
                rows.means[:, active] = moving.means
                active, moving = active[unsettled], moving.select(unsettled)
            if not active.size:
                break
        rows.means[:, active] = moving.means
        # One more sweep supplies the fields behind the means.
        fields, entropy = np.zeros(free.shape), np.zeros(len(clamps))
        for colour_class in self.classes:
            fields[:, colour_class.columns] = field = colour_class.update(rows, beta)
            entropy += colour_class.entropy(field, rows)
        bounds = entropy + snapshot.log_weight(self._mean_energy(rows, energy))
        converged = ~np.isin(np.arange(len(clamps)), active)
        return AscentResult((rows.means + rows.held).T, fields * free, bounds, converged)

    def _mean_energy(self, rows: _AscentState, held_energy: Array) -> Array:
        """All of it but the free units' own."""
        energy = held_energy + self.snapshot.model.offset
        energy -= (rows.means * (rows.external + 0.5 * (self.weights @ rows.means))).sum(axis=0)
        for factor in self.factors:
            finite, forbidden = _expected_table(factor, factor.columns, rows).sum(axis=0)
            energy += np.where(forbidden > 0, np.inf, finite)
        return energy


class _ColourClass:
    """Units of one group that share no term, so that they can be updated at once."""

    def __init__(self, ascent: MeanFieldAscent, group: Group, positions: Array) -> None:
        self.beta, self.kind = ascent.snapshot.beta, group.units
        if group.variance is not None:
            self.kind = Gaussian(group.variance.parameters[positions])
        by_unit = group.columns.reshape(len(group), -1)[positions]
        self.columns, self.first_columns = by_unit.ravel(), by_unit[:, 0]
        weights = ascent.weights[self.columns]
        # BLAS is about ten times as fast per entry.
        self.weights = weights.toarray() if 10 * weights.nnz > np.prod(weights.shape) else weights
        self.links: list[tuple[Tabular, int, Array, sp.csr_array]] = []
        """For each position of a factor: the scopes with one of these units there, and whose each is."""
        place = np.full(ascent.snapshot.bias.size, -1)
        place[self.first_columns] = np.arange(positions.size)
        for factor in ascent.factors:
            for position, units in enumerate(place[factor.columns].T):
                if (own := units >= 0).any():
                    owners = sp.eye_array(positions.size, format="csr")[:, units[own]]
                    self.links.append((factor, position, factor.columns[own], owners))

    def update(self, rows: _AscentState, beta: float) -> Array:
        """Give the units their best means, and return the fields (n_rows, n_features) behind those."""
        field = beta * (rows.external[self.columns] + self.weights @ rows.means)
        if self.links:
            field = self._with_factors(field, rows, beta)
        rows.means[self.columns] = self.kind.mean(field.T, beta).T * rows.free[self.columns]
        return field.T

    def entropy(self, field: Array, rows: _AscentState) -> Array:
        """The entropy of the free units, less beta times their own expected energy."""
        normalisers = self.kind.log_normaliser(field, self.beta).T
        total = normalisers.sum(axis=0, where=rows.free[self.first_columns])
        return total - (field.T * rows.means[self.columns]).sum(axis=0)

    def _with_factors(self, field: Array, rows: _AscentState, beta: float) -> Array:
        totals = np.zeros((self.first_columns.size, 2, len(self.kind.values or ()), field.shape[1]))
        for factor, position, scopes, owners in self.links:
            expected = _expected_table(factor, scopes, rows, position)
            totals += (owners @ expected.reshape(len(scopes), -1)).reshape(totals.shape)
        energy, forbidden = totals.swapaxes(0, 1)
        # An infinite energy is the limit of a penalty, which leaves only the least forbidden values.
        excluded = forbidden > forbidden.min(axis=1, keepdims=True) * (1 + 1e-9)
        if isinstance(self.kind, TwoValued):
            field -= beta * (energy[:, 1] - energy[:, 0]) / (1 - self.kind.low)
            return np.select([excluded[:, 0], excluded[:, 1]], [CERTAIN, -CERTAIN], field)
        scores = np.where(excluded, -np.inf, field.reshape(energy.shape) - beta * energy)
        return np.maximum(scores - scores.max(axis=1, keepdims=True), -CERTAIN).reshape(field.shape)


def _expected_table(factor: Tabular, scopes: Array, rows: _AscentState, kept: int | None = None) -> Array:
    """A factor's mean finite energy and its chance of being infinite: (n_scopes, 2, n_rows).

    With a position `kept`, they are given each value there: (n_scopes, 2, n_values, n_rows).
    """
    table, n_rows = factor.table, rows.means.shape[1]
    tables = np.array([np.where(np.isinf(table), 0, table), np.isinf(table)])
    others = [position for position in range(table.ndim) if position != kept]
    tables = np.moveaxis(tables, [1 + position for position in others], range(len(others)))
    result = np.empty((*tables.shape[len(others) :], len(scopes), n_rows))
    for some in row_chunks(len(scopes), tables.size * n_rows):
        partial = tables[..., None, None]
        for position in others:
            units = factor.units[position]
            columns = scopes[some, position] + np.arange(units.width)[:, None]
            chances = rows.means.take(columns, axis=0) + rows.held.take(columns, axis=0)
            if isinstance(units, TwoValued):
                chances = np.concatenate([1 - chances, chances - units.low]) / (1 - units.low)
            partial = np.einsum("k...,k...->...", partial, chances)
        result[..., some, :] = partial
    return np.moveaxis(result, -2, 0)


def _starts(snapshot: Snapshot, rng: np.random.Generator) -> Array:
    """Means (3, n_features): nearly neutral, which breaks symmetries, then all low and all high."""
    starts = np.empty((3, snapshot.model.n_features))
    for group in snapshot.model.groups.values():
        units = group.units
        field = rng.normal(0, 0.01, group.columns.size) * (units.values is not None)
        with np.errstate(all="ignore"):
            starts[:, group.columns] = units.mean(field, snapshot.beta)
        if units.values is not None:
            extremes = np.array([[min(units.values)], [max(units.values)]]).repeat(len(group), axis=1)
            starts[1:, group.columns] = units.features(extremes)
    return starts
