"""Factors: any energy over a few units, given as a Python function or as a table."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.captures import digest_of_captures, version_of
from ebm.graph.labels import Axis, align
from ebm.graph.terms import BuiltIn, central_differences, row_chunks
from ebm.graph.units import Categorical, Unit, is_tabular
from ebm.runtime.checks import Array, numeric

MAX_TABLE = 1 << 16
"""A function with more joint values than this is compiled rather than tabulated."""
MAX_LEARNED_TABLE = 1 << 10
"""The same for a function with parameters, whose table is rebuilt whenever they change."""
SMALL_TABLE = 64
"""Up to this size, rebuilding a table is cheaper than finding out whether it is stale."""


class FactorError(ValueError):
    """A factor's function failed, or returned something that is not an energy."""


class Factor(BuiltIn):
    """One energy summed over many scopes. `Model.add_factor` builds these.

    `columns` (n_scopes, arity) holds the first feature of each unit in each scope, and
    `units` the unit type at each position of a scope.
    """

    def __init__(self, columns: ArrayLike, units: Sequence[Unit], parameters: ArrayLike, name: str) -> None:
        super().__init__(parameters)
        self.columns = np.array(columns, dtype=np.int32).reshape(-1, len(units))
        self.units, self.name = tuple(units), name

    @staticmethod
    def of(
        energy: Callable[..., float] | ArrayLike,
        columns: ArrayLike,
        units: Sequence[Unit],
        params: ArrayLike = (),
        name: str | None = None,
    ) -> Factor:
        """The factor that suits `energy`: a table, or a function that is tabulated or compiled."""
        if not callable(energy):
            if np.size(params):
                raise ValueError("A table takes no params: its entries are its parameters")
            return Table(columns, units, energy, name or "table")
        limit = MAX_LEARNED_TABLE if np.size(params) else MAX_TABLE
        small = all(map(is_tabular, units)) and math.prod(len(u.values or ()) for u in units) <= limit
        return (TabulatedFunction if small else CompiledFunction)(columns, units, energy, params, name)

    def values(self, x: Array) -> Array:
        """The value of every unit in every scope: (n_rows, n_scopes, arity)."""
        values = x[:, self.columns]
        for position, units in enumerate(self.units):
            if isinstance(units, Categorical):
                values[..., position] = x[:, self.columns[:, position, None] + np.arange(units.k)].argmax(-1)
        return values

    def evaluate(self, values: Array) -> Array:
        """The energy of each joint value: (..., arity) to (...)."""
        raise NotImplementedError

    def slopes(self, values: Array, weights: Array) -> Array:
        """The gradient of ``sum(weights * evaluate(values))`` with respect to the parameters."""
        allowed = np.isfinite(self.evaluate(values))
        values, weights = values[allowed], np.broadcast_to(weights, allowed.shape)[allowed]
        return central_differences(lambda: weights @ self.evaluate(values), self.parameters)

    def energy(self, x: Array, penalty: float = np.inf) -> Array:
        """The factor's energy in each row of `x`, with `penalty` for each scope that is forbidden."""
        energies = np.empty(len(x))
        for rows in row_chunks(len(x), self.columns.size):
            by_scope = self.evaluate(self.values(x[rows]))
            energies[rows] = np.where(by_scope == np.inf, penalty, by_scope).sum(axis=1)
        return energies

    def gradient(self, x: Array, weights: Array) -> Array:
        total = np.zeros(self.parameters.shape)
        for rows in row_chunks(len(x), self.columns.size):
            total += self.slopes(self.values(x[rows]), weights[rows, None])
        return total

    def add_fields(self, x: Array, fields: Array) -> None:
        values = self.values(x)
        for position, units in enumerate(self.units):
            if not is_tabular(units):
                raise ValueError(f"{self!r} leaves its {units!r} units without a closed-form conditional")
            assert units.values is not None
            trial, energies = values.copy(), []
            for value in units.values:
                trial[..., position] = value
                energies.append(self.evaluate(trial))
            if not isinstance(units, Categorical):
                low, high = energies
                gap = np.subtract(high, low, out=np.zeros_like(low), where=high != low)
                energies = [gap / (units.values[1] - units.values[0])]
            for feature, energy in enumerate(energies):
                np.subtract.at(fields.T, self.columns[:, position] + feature, energy.T)

    def _checked(self, energies: Array, values: Array) -> Array:
        faulty = ~(energies > -np.inf)
        if faulty.any():
            raise FactorError(
                f"{self!r} gave {energies[faulty][0]} at x = {values[faulty][0].tolist()}; "
                "an energy is a finite number, or plus infinity to forbid a state"
            )
        return energies

    def __repr__(self) -> str:
        return f"factor {self.name}"


class Tabular(Factor):
    """A factor whose every joint value is listed in `table`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(units.values or ()) for units in self.units)

    @property
    def table(self) -> Array:
        """The energies, with an axis per position that runs over that unit's values, ascending."""
        raise NotImplementedError

    def joint_values(self) -> Array:
        """The joint value behind each entry of the flattened table."""
        return np.array(list(itertools.product(*(units.values or () for units in self.units))))

    def entries(self, values: Array) -> Array:
        """Where each joint value lies in the flattened table."""
        # A spin of -1 is entry 0, like a binary 0.
        codes = np.maximum(values, 0).astype(np.intp)
        return np.ravel_multi_index(tuple(np.moveaxis(codes, -1, 0)), self.shape)

    def evaluate(self, values: Array) -> Array:
        return self.table.ravel()[self.entries(values)]

    def slopes(self, values: Array, weights: Array) -> Array:
        entries = self.entries(values)
        mass = np.bincount(entries.ravel(), np.broadcast_to(weights, entries.shape).ravel(), self.table.size)
        return self.table_slopes(mass.reshape(self.shape))

    def table_slopes(self, mass: Array) -> Array:
        """The gradient of ``sum(mass * table)``, over allowed entries, for the parameters."""
        allowed = np.isfinite(self.table)
        return central_differences(lambda: mass[allowed] @ self.table[allowed], self.parameters)


class Table(Tabular):
    """A factor given as a table. Its finite entries are its parameters."""

    def __init__(self, columns: ArrayLike, units: Sequence[Unit], table: ArrayLike, name: str) -> None:
        axes = [Axis(own.values or (), is_named=False) for own in units]
        energies = numeric("A factor's table", align("A factor's table", table, *axes))
        self.forbidden = energies == np.inf
        super().__init__(columns, units, (), name)
        if not all(map(is_tabular, units)):
            raise ValueError(f"{self!r} is a table, which needs Binary, Spin or Categorical units")
        if energies.shape != self.shape:
            raise ValueError(f"{self!r} needs a table of shape {self.shape}, not {energies.shape}")
        if not (energies > -np.inf).all():
            self._checked(energies.ravel(), self.joint_values())
        self._parameters = np.where(self.forbidden, 0.0, energies).astype(np.float64)

    @property
    def table(self) -> Array:
        return np.where(self.forbidden, np.inf, self.parameters)

    def table_slopes(self, mass: Array) -> Array:
        return np.where(self.forbidden, 0.0, mass)


class Function(Factor):
    """A factor given as ``function(x, w)``, or as ``function(x)`` if it has no parameters."""

    _captures: bytes | None = None
    """The digest of the variables that the function read at the last `refresh`."""

    def __init__(
        self,
        columns: ArrayLike,
        units: Sequence[Unit],
        function: Callable[..., float],
        params: ArrayLike,
        name: str | None,
    ) -> None:
        super().__init__(columns, units, np.atleast_1d(params), name or _describe(function))
        self.function = getattr(function, "py_func", function)
        self.dtype = np.int64 if all(map(is_tabular, units)) else np.float64
        """The type of `x`. Discrete values are integers, so that they can index `w`."""
        if self.parameters.ndim != 1:
            raise ValueError(f"The params of {self!r} must be a flat list, not shaped {np.shape(params)}")
        arguments = inspect.signature(self.function).parameters.values()
        self.takes_parameters = bool(self.parameters.size) or sum(a.default is a.empty for a in arguments) > 1
        self.validate()

    def call(self, x: Array) -> float:
        """Run the function in plain Python, on copies that it cannot damage."""
        parameters = [self.parameters.copy()] if self.takes_parameters else []
        try:
            with np.errstate(all="ignore"):
                return float(self.function(x.astype(self.dtype), *parameters))
        except Exception as error:
            raise FactorError(f"{self!r} failed at x = {x.tolist()}: {error!r}") from error


class TabulatedFunction(Function, Tabular):
    """A function of few discrete units. It need not compile, as kernels only see its table."""

    _memo: tuple[bytes, Array] | None = None

    @property
    def table(self) -> Array:
        key = self.parameters.tobytes()
        if self._memo is None or self._memo[0] != key:
            values = self.joint_values()
            energies = self._checked(np.array([self.call(x) for x in values]), values)
            self._memo = key, energies.reshape(self.shape)
        return self._memo[1]

    def refresh(self) -> None:
        captures = digest_of_captures(self.function) if math.prod(self.shape) > SMALL_TABLE else None
        if captures is None or captures != self._captures:
            self._captures, self._memo = captures, None

    def validate(self) -> None:
        super().validate()
        self.refresh()
        _ = self.table


class CompiledFunction(Function):
    """A function of many or of continuous units, which Numba compiles."""

    @property
    def current_function(self) -> Callable[..., float]:
        """What to compile: another object whenever a variable that the function reads has changed."""
        return version_of(self.function, self._captures)

    def refresh(self) -> None:
        self._captures = digest_of_captures(self.function)

    def evaluate(self, values: Array) -> Array:
        rows = np.array(values.reshape(-1, len(self.units)), dtype=self.dtype, order="C")
        energies = np.empty(len(rows))
        try:
            _row_loop(self.current_function, self.takes_parameters)(rows, self.parameters.copy(), energies)
        except Exception as error:
            raise FactorError(f"{self!r} failed under Numba, which must compile it: {error}") from error
        return self._checked(energies, rows).reshape(values.shape[:-1])

    def validate(self) -> None:
        super().validate()
        self.refresh()
        probe = np.array([units.values[-1] if units.values else 0.5 for units in self.units])
        self.call(probe)
        self.evaluate(probe)


@functools.lru_cache(maxsize=256)
def _row_loop(function: Callable[..., float], takes_parameters: bool) -> Callable[..., None]:
    import numba

    compiled = numba.njit(boundscheck=True, error_model="numpy")(function)
    energy = compiled if takes_parameters else numba.njit(lambda x, w: compiled(x))

    @numba.njit(nogil=True)
    def loop(rows: Array, parameters: Array, energies: Array) -> None:
        for row in range(len(rows)):
            energies[row] = energy(rows[row], parameters)

    return loop


def _describe(function: Callable[..., float]) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return f"<lambda> of line {code.co_firstlineno}" if code and name == "<lambda>" else name
