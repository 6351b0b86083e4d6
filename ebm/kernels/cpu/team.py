"""Threads that go through many short phases together, inside one kernel.

A phase has several parts. Each member starts with its own, so that its data stays in its cache,
and then takes any that nobody has claimed. So a member that is late, or never comes, holds up no one.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from ebm.kernels.compiler.jit import Function, inline
from ebm.kernels.compiler.primitives import address, primitive
from ebm.runtime.checks import Array

SPACING = 16
"""Counters lie two cache lines apart."""
MAX_SPINS = 2000
"""After this many polls, about a microsecond, a waiting member yields its core."""


def new_board(n_parts: int) -> Array:
    """The number of parts that are finished, and then the next phase of each part."""
    return np.zeros((n_parts + 1) * SPACING, dtype=np.int64)


def _on_counter(operation: Function) -> Function:
    def compiled(board: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, values: Any, at: Any, x: Any) -> Any:
            return operation(builder, address(context, builder, board, values, at, types.int64), x)

        return types.int64, emit

    return compiled


@primitive(_on_counter(lambda builder, at, _: builder.load_atomic(at, "acquire", 8)))
def _atomic_load(board: Array, index: int, unused: int) -> int:
    return board[index]


@primitive(_on_counter(lambda builder, at, x: builder.atomic_rmw("max", at, x, "acq_rel")))
def _atomic_max(board: Array, index: int, value: int) -> int:
    """Returns the value before."""
    before, board[index] = board[index], max(board[index], value)
    return before


@primitive(_on_counter(lambda builder, at, x: builder.atomic_rmw("add", at, x, "acq_rel")))
def _atomic_add(board: Array, index: int, value: int) -> int:
    """Returns the value before."""
    board[index] += value
    return board[index] - value


def _emit_yield(context: Any, builder: Any) -> None:
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    signature = ir.FunctionType(ir.IntType(32), [])
    builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [])


@primitive(lambda: (types.none, _emit_yield))
def _yield_core() -> None:
    pass


@inline
def claims(board: Array, part: int, phase: int) -> bool:
    """Whether the caller is the first to ask for this part of this phase."""
    at = (part + 1) * SPACING
    return _atomic_load(board, at, 0) <= phase and _atomic_max(board, at, phase + 1) <= phase


@inline
def finish(board: Array) -> None:
    _atomic_add(board, 0, 1)


@inline
def wait(board: Array, n_finished: int) -> None:
    spins = 0
    while _atomic_load(board, 0, 0) < n_finished:
        spins += 1
        if spins > MAX_SPINS:
            _yield_core()
