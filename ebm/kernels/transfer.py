"""Move values between arrays of states and the rows of chains."""

from __future__ import annotations

import functools
from typing import Any

from ebm.kernels.compiler.jit import Function, inline
from ebm.kernels.compiler.primitives import cast, gather, store
from ebm.kernels.factors import unit_value
from ebm.kernels.layout import Buffers, Recording, Units, offset_of

RECORD_TILE = 128
"""Lanes are read out this many units at a time, so that those rows stay in the first cache."""


@inline
def encode(chain: int, column: int, chains: Buffers, units: Units, values: Any, picks: Any) -> None:
    """Set a unit from row `picks[chain]` of `values`. NaN leaves it as it is."""
    value, dtype = values[gather(picks, chain), column], chains.state.dtype
    if value == value:
        width = gather(units.width, column)
        at = offset_of(chains, chain) + gather(units.row, column) * chains.lanes
        if width == 1:
            store(chains.state, at, cast(value, dtype))
        else:
            for category in range(width):
                store(chains.state, at + category * chains.lanes, cast(value == category, dtype))


@inline
def pin(chain: int, column: int, chains: Buffers, units: Units, values: Any, picks: Any) -> None:
    """Pin a unit if `encode` would set it, and release it if not."""
    value = values[gather(picks, chain), column]
    at = offset_of(chains, chain) + gather(units.row, column) * chains.lanes
    for category in range(gather(units.width, column)):
        store(chains.pinned, at + category * chains.lanes, cast(value == value, chains.pinned.dtype))


@inline
def decode(chain: int, unit: int, chains: Buffers, units: Units, states: Any, first_state: int) -> None:
    """Write a unit's value to a flat array of states, in which chain 0 is number `first_state`."""
    row, width = gather(units.row, unit), gather(units.width, unit)
    value = unit_value(chains.state, offset_of(chains, chain), chains.lanes, row, width)
    store(states, (first_state + chain) * units.row.size + unit, cast(value, states.dtype))


@inline
def record(chains: Buffers, recording: Recording, sweep: int, first: int, stop: int) -> None:
    """Called by a CPU loop after each sweep, to write out the states if a draw is due."""
    if recording.thin and (sweep + 1) % recording.thin == 0:
        n_units, first_state = recording.units.row.size, sweep // recording.thin * chains.n_chains
        for tile in range(0, n_units, RECORD_TILE):
            for chain in range(first, min(stop, chains.n_chains)):
                for unit in range(tile, min(tile + RECORD_TILE, n_units)):
                    decode(chain, unit, chains, recording.units, recording.states, first_state)


@inline
def copy_state(chain: int, row: int, target: Buffers, source: Buffers, picks: Any) -> None:
    """Give a chain the state of chain `picks[chain]` of another set on the same plan."""
    value = gather(source.state, offset_of(source, gather(picks, chain)) + row * source.lanes)
    store(target.state, offset_of(target, chain) + row * target.lanes, value)


@functools.cache
def chains_innermost(body: Function) -> Function:
    """`body` with its two indices swapped: the order of memory where chains are interleaved."""

    def swapped(i: int, chain: int, *arguments: Any) -> None:
        body(chain, i, *arguments)

    swapped.__qualname__ = f"{body.__qualname__}_chains_innermost"
    return inline(swapped)
