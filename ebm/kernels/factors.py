"""Factors as kernels see them: tables to look up, and compiled functions to call."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float64, int32, uint32

from ebm.graph.factors import CompiledFunction, Tabular
from ebm.graph.units import Categorical, Spin
from ebm.kernels.access import read
from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.compiler.primitives import (
    cast,
    fill,
    gather,
    lane_count,
    lane_sum,
    load,
    local_array,
    store,
    where,
)
from ebm.kernels.csr import compress
from ebm.kernels.layout import ENERGY_ROWS, LANES, Buffers, Site, Wiring, site_of
from ebm.kernels.noise import ZERO
from ebm.kernels.rules import FORBIDDEN
from ebm.runtime.checks import Array

MAX_TABLE_ENTRIES = 1 << 29
GAVE_INFINITY, GAVE_INVALID = range(2)
"""The columns of `Calls.events`."""


class Tables(NamedTuple):
    """Each row's uses of a table. An entry's index is linear in the rows of the other members.

    Bases and steps are doubled, since a spin moves by 2 where its index moves by 1. For whole
    energies, each scope has one more use, with every unit a member, at `n_rows` past its first row.
    """

    start: Any
    base: Any
    stride: Any
    """How far the index moves with the unit's own value."""
    first_member: Any
    n_members: Any
    member_row: Any
    member_step: Any
    energies: Any


class Calls(NamedTuple):
    """Each row's uses of a compiled function."""

    start: Any
    callee: Any
    scope: Any
    """Where the scope's members begin in `member_row` and `member_width`."""
    member_row: Any
    member_width: Any
    parameters: Any
    events: Any
    """For each function, whether it has returned plus infinity, and whether NaN or minus infinity."""


@dataclass(frozen=True)
class Callee:
    """What the compiler must know of a function factor."""

    function: Function
    takes_parameters: bool
    arity: int
    dtype: Any
    first_parameter: int
    n_parameters: int
    has_categories: bool


# On the host


def _by_row(n_rows: int, rows: list[Array], *columns: list[Array]) -> list[Array]:
    """Sort uses by their row. Returns where each row's uses start, then the sorted columns."""
    owner = np.concatenate(rows, dtype=int32)
    uses = np.arange(owner.size, dtype=int32)
    start, order, _ = compress(n_rows, owner, uses, uses)
    return [array.astype(int32) for array in (start, *(np.concatenate(column)[order] for column in columns))]


def table_uses(factors: list[Tabular], row_of: Array, n_rows: int) -> list[Array]:
    """Every array of `Tables` but the energies."""
    rows, bases, strides, firsts, counts, member_rows, member_steps = ([] for _ in range(7))  # type: ignore[var-annotated]
    n_entries = n_members = 0
    for factor in factors:
        scopes, shape = row_of[factor.columns], factor.shape
        steps = [math.prod(shape[position + 1 :]) for position in range(len(shape))]
        for own in range(len(shape) + 1):
            is_whole = own == len(shape)
            base, members = 2 * n_entries, []
            for position, (units, step) in enumerate(zip(factor.units, steps, strict=True)):
                if position == own:
                    continue
                if isinstance(units, Categorical):
                    members += [(position, category, 2 * category * step) for category in range(1, units.k)]
                else:
                    members.append((position, 0, step if isinstance(units, Spin) else 2 * step))
                    base += step if isinstance(units, Spin) else 0
            positions, categories, member_step = np.array(members, dtype=np.int64).reshape(-1, 3).T
            member_rows.append((scopes[:, positions] + categories).ravel())
            member_steps.append(np.tile(member_step, len(scopes)))
            rows.append(n_rows + scopes[:, 0] if is_whole else scopes[:, own])
            firsts.append(n_members + len(members) * np.arange(len(scopes)))
            stride = 0 if is_whole else steps[own]
            for column, value in ((bases, base), (strides, stride), (counts, len(members))):
                column.append(np.full(len(scopes), value))
            n_entries += math.prod(shape)
            n_members += len(members) * len(scopes)
    if max(n_entries, n_members) > MAX_TABLE_ENTRIES:
        raise ValueError(f"The model's tables need more than {MAX_TABLE_ENTRIES:,} entries")
    members_by_use = [np.concatenate(arrays).astype(int32) for arrays in (member_rows, member_steps)]
    return _by_row(2 * n_rows, rows, bases, strides, firsts, counts) + members_by_use


def table_energies(factors: list[Tabular], penalty: float) -> Array:
    """A copy of each table for each position and one for the whole, with `penalty` for infinity.

    For a two-valued position it holds the difference from the low value, which saves a look-up.
    """
    copies = []
    for factor in factors:
        table = np.where(np.isfinite(factor.table), factor.table, penalty)
        for position, units in enumerate(factor.units):
            baseline = 0 if isinstance(units, Categorical) else table.take([0], axis=position)
            copies.append((table - baseline).ravel())
        copies.append(table.ravel())
    return np.concatenate(copies)


def call_uses(factors: list[CompiledFunction], row_of: Array, n_rows: int) -> list[Array]:
    """The arrays of `Calls` up to the parameters."""
    rows, callees, scopes, widths, n_members = [], [], [], [], 0
    for number, factor in enumerate(factors):
        size, arity = factor.columns.size, len(factor.units)
        rows.append(row_of[factor.columns].ravel())
        callees.append(np.full(size, number))
        scopes.append(n_members + np.arange(size) // arity * arity)
        widths.append(np.tile([units.width for units in factor.units], len(factor.columns)))
        n_members += size
    return _by_row(n_rows, rows, callees, scopes) + [np.concatenate(a).astype(int32) for a in (rows, widths)]


def callees_of(factors: list[CompiledFunction]) -> tuple[Callee, ...]:
    firsts = np.cumsum([0, *(factor.parameters.size for factor in factors)]).tolist()
    return tuple(
        Callee(
            f.current_function,
            f.takes_parameters,
            len(f.units),
            f.dtype,
            first,
            f.parameters.size,
            any(units.width > 1 for units in f.units),
        )
        for f, first in zip(factors, firsts, strict=False)
    )


# In kernels


@inline
def no_energy(wiring: Wiring, site: Site, row: int, value: Value) -> Value:
    return ZERO


@inline
def table_energy(wiring: Wiring, site: Site, row: int, choice: int) -> Value:
    """The energy of the tables around a unit, were it to take its `choice`-th value."""
    tables = wiring.tables
    total = fill(cast(0, tables.energies.dtype), site.like)
    for use in range(gather(tables.start, row), gather(tables.start, row + 1)):
        index = fill(gather(tables.base, use), site.like)
        first = gather(tables.first_member, use)
        for member in range(first, first + gather(tables.n_members, use)):
            value = cast(read(site, gather(tables.member_row, member)), int32)
            index = cast(index + value * gather(tables.member_step, member), int32)
        total += gather(tables.energies, cast((index >> 1) + choice * gather(tables.stride, use), uint32))
    return total


@inline
def sum_tables(part: int, chain: int, wiring: Wiring, chains: Buffers, out: Any) -> None:
    """The energy of the tables whose scopes begin in one run of `ENERGY_ROWS` rows."""
    site, total = site_of(chains, chain), 0.0
    for row in range(part * ENERGY_ROWS, min((part + 1) * ENERGY_ROWS, chains.n_rows)):
        total += float64(table_energy(wiring, site, chains.n_rows + row, 0))
    out[part * chains.n_chains + chain] = total


@inline
def has_calls(wiring: Wiring, row: int) -> bool:
    return wiring.calls.start[row] < wiring.calls.start[row + 1]


@inline
def _report(calls: Calls, use: int, terms: Any, n_lanes: int) -> None:
    """Flag each term that is not finite in `calls.events`, and forbid its state."""
    for lane in range(n_lanes):
        if not abs(terms[lane]) < math.inf:
            calls.events[calls.callee[use], GAVE_INFINITY if terms[lane] > 0 else GAVE_INVALID] = 1
            terms[lane] = FORBIDDEN


@functools.cache
def caller(callees: tuple[Callee, ...]) -> Function:
    """`energy(wiring, site, row, value)`: the functions around a unit, were it to take `value`."""
    if not callees:
        return no_energy
    evaluate = _evaluator(callees, 0)

    @inline
    def energy(wiring: Wiring, site: Site, row: int, value: Value) -> Value:
        calls, total = wiring.calls, fill(0.0, site.like)
        values, terms = local_array(LANES, float64), local_array(LANES, float64)
        store(values, 0, total + value)
        for use in range(gather(calls.start, row), gather(calls.start, row + 1)):
            for lane in range(lane_count(total)):
                term = evaluate(calls, site, lane, use, row, gather(values, lane))
                store(terms, lane, term * wiring.inverse_unit)
            if not abs(lane_sum(load(terms, 0, total))) < math.inf:
                _report(calls, use, terms, lane_count(total))
            total += load(terms, 0, total)
        return total

    return energy


def _evaluator(callees: tuple[Callee, ...], number: int) -> Function:
    """Evaluate one use, if it belongs to function `number`, or pass it on to the next."""
    callee, is_last = callees[number], number == len(callees) - 1
    others = no_energy if is_last else _evaluator(callees, number + 1)
    arity, dtype, takes_parameters = callee.arity, callee.dtype, callee.takes_parameters
    first, stop = callee.first_parameter, callee.first_parameter + callee.n_parameters
    function, has_categories = _jitable(callee.function), callee.has_categories

    @inline
    def evaluate(calls: Calls, site: Site, lane: int, use: int, row: int, value: float) -> float:
        if not is_last:  # noqa: SIM102 (a test of its own, so that Numba prunes the branch)
            if gather(calls.callee, use) != number:
                return others(calls, site, lane, use, row, value)
        x, scope = local_array(arity, dtype), gather(calls.scope, use)
        for position in range(arity):
            other = gather(calls.member_row, scope + position)
            width = gather(calls.member_width, scope + position) if has_categories else 1
            present = unit_value(site.state, site.offset + lane, site.stride, other, width)
            store(x, position, where(other == row, value, present))
        if takes_parameters:
            return float(function(x, calls.parameters[first:stop]))
        return float(function(x))

    return evaluate


_jitable = functools.cache(register_jitable)


@inline
def unit_value(state: Any, offset: int, stride: int, row: int, width: int) -> Value:
    """A unit's value in one chain: its row, or for a categorical unit the row that is on."""
    value = gather(state, offset + row * stride)
    if width > 1:
        value = cast(0, state.dtype)
        for category in range(1, width):
            if gather(state, offset + (row + category) * stride) > 0:
                value = cast(category, state.dtype)
    return value
