"""What hidden units make of data, where they are independent of each other given the visible ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from ebm.graph.factor_graph import hidden_dependence
from ebm.graph.factors import Factor
from ebm.graph.layer import UnitLayer
from ebm.graph.matrices import biases
from ebm.graph.model import Model
from ebm.graph.stack import accepts_stack
from ebm.graph.states import as_data
from ebm.graph.terms import Block, Couplings, as_slice, row_chunks
from ebm.graph.units import Binary, Categorical, TwoValued, is_tabular
from ebm.inference.arguments import require_model
from ebm.kernels.backends import open_device
from ebm.kernels.device import Device
from ebm.kernels.projection import Projection, map_rows
from ebm.runtime.checks import Array

SPARSEST_MATRIX = 0.01
"""Below this share of all pairs between the sides, weights are not spelt out as a matrix."""
CERTAIN = 1e15
"""Stands for the infinite field of a forbidden value."""


@accepts_stack
def transform(
    model: Model,
    data: Any,
    *,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Array:
    """The hidden units' means given each row of `data`: for binary units, ``P(h = 1 | v)``.

    `data` is (n_rows, n_visible): an array, a memory map, a scipy.sparse matrix or a DataFrame,
    without missing values. A binary unit may take a probability. The result has a column per
    hidden unit, or per category of one. It is float32 unless the model has continuous units.

    >>> import ebm
    >>> transform(ebm.RBM.from_arrays([[3.0]], [-1.0], [-3.0]), [[0], [1]]).round(3)
    array([[0.047],
           [0.5  ]], dtype=float32)
    """
    sides = _Sides(model, open_device(device, n_threads))
    sides.require_hidden_units("transform")
    return sides.map(sides.hidden_means, data, (sides.hidden.columns.size,), progress)


def reconstruct(
    model: Model,
    data: Any,
    *,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Array:
    """The visible units' means given ``transform(model, data)``, shaped like `data`. Nothing is random.

    A categorical unit gets its most probable category instead of a mean.

    >>> import ebm
    >>> reconstruct(ebm.RBM.from_arrays([[3.0]], [-1.5], [-3.0]), [[1]])
    array([[0.5]], dtype=float32)
    """
    sides = _Sides(model, open_device(device, n_threads))
    sides.require_hidden_units("reconstruct")
    if sides.hidden.factors:
        raise ValueError(f"reconstruct needs hidden means, which {sides.hidden.factors[0]!r} cannot take")
    downward = sides.projection(sides.visible)

    def visible_values(rows: Array) -> Array:
        means = sides.means(sides.visible, downward, sides.hidden_means(rows), rows)
        return sides.visible.decode(means)

    return sides.map(visible_values, data, (sides.visible.units.size,), progress)


def free_energy(
    model: Model,
    data: Any,
    *,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Array:
    """``F(v) = -log sum_h exp(-E(v, h))`` for each row of `data`, in float64; ``log p(v) = -F(v) - log Z``.

    `data` is as for `transform`. A row that the model forbids gets infinity.

    >>> import ebm
    >>> free_energy(ebm.RBM.from_arrays([[3.0]], [-1.0], [-2.0]), [[0], [1]]).round(6)
    array([-0.126928, -0.313262])
    """
    sides = _Sides(model, open_device(device, n_threads), np.float64)
    return sides.map(sides.free_energies, data, (), progress)


class _Side(UnitLayer):
    """The visible or the hidden units."""

    def __init__(self, model: Model, hidden: bool) -> None:
        super().__init__(model, (group for group in model.groups.values() if group.hidden == hidden))
        self.bias = biases(model)[self.columns]
        self.factors = [factor for factor in model.parts(Factor) if self.has[factor.columns].any()]
        self.is_two_valued = all(isinstance(member.group.units, TwoValued) for member in self.members)


class _Sides:
    """A model as two sides, the matrix between them, and whatever other terms it has."""

    def __init__(self, model: Model, device: Device, dtype: Any = None) -> None:
        require_model(model)
        self.model, self.device = model, device
        self.dtype = dtype or (np.float64 if model.state_dtype == np.float64 else np.float32)
        self.visible, self.hidden = _Side(model, hidden=False), _Side(model, hidden=True)
        if cause := hidden_dependence(model):
            raise ValueError(
                f"The hidden units must be independent given the visible ones, but {cause}. "
                "Use ebm.marginals(model, clamp=data) or ebm.log_likelihood instead."
            )
        couplings, shape = model.parts(Couplings), (self.visible.columns.size, self.hidden.columns.size)
        across = [part for part in couplings if self._joins_sides(part)]
        self.weights: Array | None = None
        if sum(part.n_pairs for part in across) >= SPARSEST_MATRIX * shape[0] * shape[1] > 0:
            self.weights = np.zeros(shape)
            for part in across:
                self._add_weights(self.weights, part)
            couplings = [part for part in couplings if not any(part is known for known in across)]
        self.other_couplings = couplings
        self.upward = self.projection(self.hidden)

    def require_hidden_units(self, verb: str) -> None:
        if not self.hidden.units.size:
            raise ValueError(f"{verb} needs hidden units, and the model has none")

    def _joins_sides(self, part: Couplings) -> bool:
        first, second = self.hidden.has[part.first], self.hidden.has[part.second]
        return bool((first[0] != second[0] if isinstance(part, Block) else first != second).all())

    def _add_weights(self, weights: Array, part: Couplings) -> None:
        first, second, values = part.first, part.second, part.parameters
        if isinstance(part, Block):
            if self.hidden.has[first[0]]:
                first, second, values = second, first, values.T
            rows, columns = self.visible.place[first], self.hidden.place[second]
            span = as_slice(columns)
            weights[as_slice(rows) if isinstance(span, slice) else rows[:, None], span] += values
        else:
            flipped = self.hidden.has[first]
            first, second = np.where(flipped, second, first), np.where(flipped, first, second)
            np.add.at(weights, (self.visible.place[first], self.hidden.place[second]), values)

    def projection(self, side: _Side) -> Projection | None:
        """The pass from the other side to `side`, if there is a matrix between them."""
        if self.weights is None:
            return None
        low = np.zeros(side.columns.size)
        for group, _, columns in side.members:
            low[columns] = getattr(group.units, "low", 0)
        weights = self.weights if side is self.hidden else self.weights.T
        return Projection(self.device, weights, side.bias, self.dtype, low)

    def map(
        self, function: Callable[[Array], Array], data: Any, shape: tuple[int, ...], progress: bool | None
    ) -> Array:
        """Check `data`, and apply `function`, whose result for one row has `shape`."""
        rows = self._checked(data)
        out = np.empty((rows.shape[0], *shape), self.dtype)
        return map_rows(function, rows, out, self.device, self.model.n_features, progress)

    def _checked(self, data: Any) -> Any:
        # A factor is defined at its units' values only, and not between them.
        probabilities = not self.visible.factors
        if not sp.issparse(data):
            rows = as_data(self.model, data, probabilities=probabilities)
            for some in row_chunks(*rows.shape) if rows.dtype.kind == "f" else ():
                _require_complete(rows[some])
            return rows
        matrix = sp.csr_array(data)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        _require_complete(matrix.data)
        is_binary = all(isinstance(group.units, Binary) for group, _, _ in self.visible.members)
        is_fine = is_binary and probabilities and ((matrix.data >= 0) & (matrix.data <= 1)).all()
        as_data(self.model, matrix[:1], probabilities=probabilities)
        for some in () if is_fine else row_chunks(*matrix.shape):
            try:
                as_data(self.model, matrix[some], probabilities=probabilities)
            except ValueError as error:
                raise ValueError(f"{error} (counting from row {some.start:,})") from None
        return matrix

    def _joined(self, visible: Array, hidden: Any) -> Array:
        x = np.empty((len(visible), self.model.n_features))
        x[:, as_slice(self.visible.columns)], x[:, as_slice(self.hidden.columns)] = visible, hidden
        return x

    def _is_plain(self, side: _Side) -> bool:
        return side.is_two_valued and not (self.other_couplings or side.factors)

    def _fields(self, side: _Side, projection: Projection | None, other: Array, rows: Array) -> Array:
        """The float64 field on `side`, from the `other` side's features and from `rows` of data."""
        linear = side.bias if projection is None else projection.fields(other)
        fields = np.broadcast_to(linear, (len(rows), side.columns.size)).astype(np.float64)
        if self.other_couplings or side.factors:
            x = self._joined(self.visible.features(rows), 0.0 if side is self.hidden else other)
            extra = np.zeros_like(x)
            with np.errstate(invalid="ignore"):  # in a forbidden row, infinities of both signs can meet
                for part in (*self.other_couplings, *side.factors):
                    part.add_fields(x, extra)
            fields += np.nan_to_num(extra[:, as_slice(side.columns)], posinf=CERTAIN, neginf=-CERTAIN)
        return fields

    def means(self, side: _Side, projection: Projection | None, other: Array, rows: Array) -> Array:
        if projection is not None and self._is_plain(side):
            return projection.means(other)
        return side.means(self._fields(side, projection, other, rows))

    def hidden_means(self, rows: Array) -> Array:
        return self.means(self.hidden, self.upward, self.visible.features(rows), rows)

    def free_energies(self, rows: Array) -> Array:
        rows = rows.astype(np.float64, order="C")
        v, energies = self.visible.features(rows), np.full(len(rows), self.model.offset)
        if self.upward is None or self.visible.factors or not self._is_plain(self.hidden):
            for group, units, _ in self.visible.members:
                if not is_tabular(group.units) and group.variance is None:
                    energies += group.units.energy(rows[:, units]).sum(axis=1)
            return energies + self._by_one_state(v, self._fields(self.hidden, self.upward, v, rows))
        energies += self.visible.own_energy(v)
        return energies - np.einsum("ri,i->r", v, self.visible.bias) - self.upward.log_normalisers(v)

    def _by_one_state(self, v: Array, fields: Array) -> Array:
        """``F(v) = E(v, h) + log p(h | v)`` for any h. A likely one is never forbidden."""
        h, log_p = np.zeros_like(fields), np.zeros(len(v))
        for group, _, columns in self.hidden.members:
            units, field = group.units, fields[:, columns]
            if isinstance(units, Categorical):
                h[:, columns] = units.features(units.decode(field))
            elif isinstance(units, TwoValued):
                h[:, columns] = np.where(field > 0, 1, units.low)
            # Any other unit stays at 0, and its own energy is left out of both terms.
            scores = (h[:, columns] * field).reshape(len(v), len(group), -1).sum(axis=2)
            log_p += (scores - units.log_normaliser(field)).sum(axis=1)
        x = self._joined(v, h)
        return sum((term.energy(x) for term in self.model.terms), log_p)


def _require_complete(values: Array) -> None:
    if np.isnan(values.min(initial=0)):
        raise ValueError("data has missing values (NaN); fill them with ebm.impute, or use ebm.marginals")
