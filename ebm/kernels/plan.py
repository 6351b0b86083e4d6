"""A model as flat arrays on a device, in the order in which a sweep visits its units."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.factors import CompiledFunction, FactorError, Tabular
from ebm.graph.matrices import biases
from ebm.graph.model import Model
from ebm.graph.terms import BuiltIn, Couplings, Variance
from ebm.graph.units import Categorical, Gaussian, TwoValued, Unit
from ebm.kernels import factors, structure
from ebm.kernels.device import Device
from ebm.kernels.layout import FIRST, Units, Wiring, padded
from ebm.kernels.precision import choose_precision
from ebm.kernels.rules import FORBIDDEN, Rule
from ebm.kernels.updates import CATEGORICAL, GAUSSIAN, TWO_VALUED, Variant
from ebm.kernels.weights import Dense, Sparse
from ebm.runtime.checks import Array
from ebm.runtime.workers import Parcel

UPDATE_WORK = 12
"""Drawing a unit costs about as much as this many weights."""


class Segments(NamedTuple):
    """Runs of rows to update, on the host and on the device, and the side that they lie on."""

    host: Array
    table: Any
    side: int


class Plan:
    """What kernels need of a model. Any number of `Chains` can share it.

    `clamped` marks the units that no chain ever updates. `beta` is the largest finite one to
    be used, and `ends_cold` says that an infinite one may follow. `learning` keeps weights and
    states in floating point. With an `anchor` (a bias per feature), sweeps at 0 draw independent
    units with those biases, and sweeps at `beta` draw the model, both at inverse temperature `beta`.
    `penalty` is the energy that stands for a forbidden table entry.
    """

    def __init__(
        self,
        model: Model,
        device: Device,
        n_chains: int,
        *,
        clamped: Array | None = None,
        beta: float = 1.0,
        ends_cold: bool = False,
        learning: bool = False,
        anchor: Array | None = None,
        penalty: float = FORBIDDEN,
        storage: structure.Storage | None = None,
    ) -> None:
        self._model = model
        self.device = device
        self.beta = beta
        self.options: dict[str, Any] = {"n_chains": n_chains, "clamped": clamped, "storage": storage}
        self.options.update(beta=beta, ends_cold=ends_cold, learning=learning, anchor=anchor, penalty=penalty)
        self.parcel: Parcel | None = None
        """The model and `options`, from which an executor's workers make the same plan."""
        self.clamped = np.zeros(model.n_units, dtype=bool) if clamped is None else clamped
        self.is_anchored = anchor is not None
        self.version = self._model_version = 0
        """Counts changes to the parameters, which make every kept sum stale."""
        self.tabular, self.compiled = model.parts(Tabular), model.parts(CompiledFunction)
        self.callees = factors.callees_of(self.compiled)
        kinds = [_kind_of(group.units) for group in model.groups.values()]
        self.kinds = tuple(sorted(set(kinds), key=str))
        self.offset = model.offset
        self.state_dtype = model.state_dtype
        self.is_discrete = set(kinds) <= {TWO_VALUED, CATEGORICAL}
        self.has_finite_values = all(group.units.values for group in model.groups.values())
        self.precision = choose_precision(model, beta, learning=learning, ends_cold=ends_cold)
        self.penalty = FORBIDDEN * self.precision.unit if penalty == FORBIDDEN else penalty
        self.narrowest_state = np.int8 if self.is_discrete and not learning else self.precision.weight

        if storage:
            found = structure.arrange(model, storage)
        else:
            found = structure.analyse(model, n_chains, learning=learning)
        self.storage = found.storage
        self._order_rows(found, np.array([self.kinds.index(kind) for kind in kinds]))
        parts = model.parts(Couplings)
        self.weights: Sparse | Dense = (
            Sparse(parts, self.row_of, self.n_rows)
            if self.storage == "sparse"
            else Dense(parts, self.row_of, self.sides)
        )
        self._anchor = self.by_row(0.0 if anchor is None else anchor / self.precision.unit)
        self.wiring = self._wire()
        uses = sum(factor.columns.size * len(factor.units) for factor in (*self.tabular, *self.compiled))
        self.work = 2 * sum(part.n_pairs for part in parts) + UPDATE_WORK * (model.n_features + uses)
        """About how many multiplications one sweep of one chain takes."""

    def _order_rows(self, found: structure.Arrangement, kind_of_group: Array) -> None:
        model, groups = self._model, self._model.groups.values()
        width, hidden, kind = np.diff(model.starts), model.hidden, kind_of_group[model.group_of]
        low = np.array([getattr(group.units, "low", 0) for group in groups])[model.group_of]
        # Equal degrees side by side make the inner loop's length predictable.
        order = np.lexsort((found.degree, low, width, kind, hidden, self.clamped, found.colour))
        stops = width[order].cumsum()
        self.sides = [range(stops[-1])]
        if self.storage == "layers":
            n_first = np.count_nonzero(found.colour == 0)
            split = int(stops[n_first - 1])
            stops[n_first:] += padded(split) - split
            self.sides = [range(split), range(padded(split), stops[-1])]
        self.n_rows = padded(int(stops[-1]))
        self.first_row = np.empty(model.n_units, dtype=np.int32)
        self.first_row[order] = stops - width[order]
        self.row_of = (
            np.repeat(self.first_row - model.starts[:-1], width) + np.arange(model.n_features)
        ).astype(np.int32)
        """The row of each feature."""
        self.units = Units(self.device.upload(self.first_row), self.device.upload(width.astype(np.int32)))

        traits = np.stack([trait[order] for trait in (found.colour, self.clamped, hidden, kind, width, low)])
        cuts = np.r_[0, np.flatnonzero(np.diff(traits).any(axis=0)) + 1, model.n_units]
        leaders = order[cuts[:-1]]
        columns = kind[leaders], self.first_row[leaders], stops[cuts[1:] - 1], width[leaders], low[leaders]
        table = np.column_stack(columns).astype(np.int32)
        free = ~self.clamped[leaders]
        self.segments = {
            False: self._by_side(table[free]),
            True: self._by_side(table[free & hidden[leaders]]),
        }
        """What a sweep visits. The key is `hidden_only`."""

    def _by_side(self, table: Array) -> list[Segments]:
        first, upload = table[:, FIRST], self.device.upload
        parts = (table[(first >= side.start) & (first < side.stop)] for side in self.sides)
        return [Segments(part, upload(part), side) for side, part in enumerate(parts) if len(part)]

    def by_row(self, values: Array | float, fill: float = 0.0) -> Array:
        """Spread a value per feature over the rows."""
        rows = np.full(self.n_rows, fill, dtype=self.precision.real)
        rows[self.row_of] = values
        return rows

    def _wire(self) -> Wiring:
        upload, model = self.device.upload, self._model
        real, _, scale, unit = self.precision
        variance = np.ones(model.n_features)
        for part in model.parts(Variance):
            variance[part.columns] = part.parameters
        tables: Any = ()
        calls: Any = ()
        if self.tabular:
            uses = factors.table_uses(self.tabular, self.row_of, self.n_rows)
            tables = factors.Tables(*map(upload, (*uses, self._table_energies())))
        if self.compiled:
            uses = factors.call_uses(self.compiled, self.row_of, self.n_rows)
            events = np.zeros((len(self.compiled), 2), dtype=np.int32)
            calls = factors.Calls(*map(upload, (*uses, self._call_parameters(), events)))
        return Wiring(
            bias=upload(self.by_row(biases(model) / unit) - self._anchor),
            anchor=upload(real(self.beta * unit) * self._anchor),
            anchored=real(self.beta if self.is_anchored else 0),
            inverse_unit=real(1 / unit),
            variance=upload(self.by_row(variance, fill=1.0)),
            scale=real(scale),
            weight=upload(self._packed_weights()),
            start=upload(self.weights.start),
            neighbour=upload(self.weights.neighbour),
            pitch=self.weights.pitch,
            tables=tables,
            calls=calls,
        )

    def _packed_weights(self) -> Array:
        _, dtype, scale, unit = self.precision
        values = [part.parameters for part in self._model.parts(Couplings)]
        if unit != 1:
            values = [own / unit for own in values]
        if dtype is np.int16:
            values = [np.rint(own / scale) for own in values]
        return self.weights.pack(values, dtype)

    def _table_energies(self) -> Array:
        energies = factors.table_energies(self.tabular, self.penalty) / self.precision.unit
        return energies.astype(self.precision.real)

    def _call_parameters(self) -> Array:
        return np.concatenate([factor.parameters for factor in self.compiled])

    def variant(self, rule: Rule, *, pinned: bool) -> Variant:
        return Variant(rule, self.kinds, bool(self.tabular), self.callees, pinned)

    def forbidding_function(self) -> CompiledFunction | None:
        """Raise for a function that gave a kernel NaN or minus infinity; return one that gave plus."""
        if not self.compiled:
            return None
        events = self.device.download(self.wiring.calls.events)
        for factor in itertools.compress(self.compiled, events[:, factors.GAVE_INVALID]):
            raise FactorError(f"{factor!r} gave NaN or minus infinity for a state that a chain tried")
        return next(itertools.compress(self.compiled, events[:, factors.GAVE_INFINITY]), None)

    # While learning, the device holds the newest biases, variances and weights.

    @property
    def model(self) -> Model:
        """The model, brought up to date with whatever has been learned on the device."""
        if self._model_version != self.version:
            self._model_version = self.version
            self._pull()
        return self._model

    def _pull(self) -> None:
        download, model = self.device.download, self._model
        bias, variance = (download(rows)[self.row_of] for rows in (self.wiring.bias, self.wiring.variance))
        weights = self.weights.unpack(download(self.wiring.weight))
        learned = dict(zip(map(id, self.weights.parts), weights, strict=True))
        for group in model.groups.values():
            learned[id(group.bias)] = bias[group.columns]
            learned[id(group.variance)] = variance[group.columns]
        for term in model.terms:
            if id(term) in learned and not term.frozen:
                term.parameters = learned[id(term)].reshape(term.parameters.shape)

    def push_host_terms(self) -> None:
        """Send the device the new parameters of factors and of the user's own terms."""
        model, overwrite = self._model, self.device.overwrite
        if not all(isinstance(term, BuiltIn) for term in model.terms):
            self.tabular, self.compiled = self.model.parts(Tabular), model.parts(CompiledFunction)
            overwrite(self.wiring.weight, self._packed_weights())
        if self.tabular:
            overwrite(self.wiring.tables.energies, self._table_energies())
        if self.compiled:
            overwrite(self.wiring.calls.parameters, self._call_parameters())


def _kind_of(units: Unit) -> Any:
    for built_in, kind in ((TwoValued, TWO_VALUED), (Categorical, CATEGORICAL), (Gaussian, GAUSSIAN)):
        if isinstance(units, built_in):
            return kind
    draw = units.draw  # type: ignore[attr-defined]
    return getattr(draw, "py_func", draw)
