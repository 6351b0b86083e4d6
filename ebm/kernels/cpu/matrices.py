"""Matrix products for states, which are mostly zeros, and transposition.

Each entry of a product adds its terms in ascending order whichever routine computes it. So
results depend neither on the density nor on how rows are shared among threads, as with BLAS.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import register_jitable

from ebm.kernels.compiler.jit import Function, inline, kernel
from ebm.kernels.compiler.primitives import (
    address,
    cast,
    fill,
    gather,
    lane_bits,
    lanes,
    load,
    primitive,
    store,
)
from ebm.kernels.compiler.vector import WORKING_BYTES, Vector, shuffle
from ebm.kernels.layout import MatrixView, entry

NARROW = 16
"""The narrowest strip of columns. Rows of `b` and `out` are padded to a multiple of it."""
ROWS, DEPTH = 128, 208
"""The block of `a` that is worked on at once. The strip of `b` that it needs stays in the first cache."""
STRIP_BYTES = 256
DENSE_FROM = 0.45
"""From this share of non-zero entries on, sharing loads among four rows beats skipping zeros."""

BYTE = 8
_BITS = (np.arange(1 << BYTE)[:, None] >> np.arange(BYTE)) & 1
_SET_BITS = np.argsort(-_BITS, kind="stable").astype(np.uint32).ravel()
_N_SET_BITS = _BITS.sum(axis=1)


def _prefetch(array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> None:
        data, word = context.make_array(array)(context, builder, values).data, ir.IntType(32)
        pointer = builder.bitcast(builder.gep(data, [at]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        for_writing, into_every_cache, of_data = word(1), word(3), word(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, for_writing, into_every_cache, of_data])

    return types.none, emit


@primitive(_prefetch)
def prefetch(array: Any, index: int) -> None:
    """Ask for an entry's cache line, to write to it soon. Any index is harmless."""


def _listed_strip(width: int, *, all_ones: bool = False) -> Function:
    @inline
    def strip(
        a: MatrixView,
        b: MatrixView,
        out: MatrixView,
        first: int,
        stop: int,
        lists: Any,
        column: int,
        add: bool,
    ) -> None:
        ends, places = lists
        like, at = lanes(width), 0
        for row in range(first, stop):
            source, target = entry(a, row, 0), entry(out, row, 0) + column
            total = load(out.array, target, like) if add else fill(cast(0, out.array.dtype), like)
            while at < gather(ends, row - first):
                k = gather(places, at)
                line = load(b.array, entry(b, k, 0) + column, like)
                total += line if all_ones else line * gather(a.array, source + k)
                at += 1
            store(out.array, target, total)

    return strip


def _dense_strip(width: int) -> Function:
    @inline
    def strip(
        a: MatrixView,
        b: MatrixView,
        out: MatrixView,
        first: int,
        stop: int,
        inner: Any,
        column: int,
        add: bool,
    ) -> None:
        like = lanes(width)
        for row in range(first, stop, 4):
            # Past the end, the last row is simply computed again.
            r0, r1, r2, r3 = row, min(row + 1, stop - 1), min(row + 2, stop - 1), min(row + 3, stop - 1)
            t0 = t1 = t2 = t3 = fill(cast(0, out.array.dtype), like)
            if add:
                t0 = load(out.array, entry(out, r0, column), like)
                t1 = load(out.array, entry(out, r1, column), like)
                t2 = load(out.array, entry(out, r2, column), like)
                t3 = load(out.array, entry(out, r3, column), like)
            for k in range(inner[0], inner[1]):
                line = load(b.array, entry(b, k, 0) + column, like)
                t0 += line * gather(a.array, entry(a, r0, k))
                t1 += line * gather(a.array, entry(a, r1, k))
                t2 += line * gather(a.array, entry(a, r2, k))
                t3 += line * gather(a.array, entry(a, r3, k))
            store(out.array, entry(out, r0, column), t0)
            store(out.array, entry(out, r1, column), t1)
            store(out.array, entry(out, r2, column), t2)
            store(out.array, entry(out, r3, column), t3)

    return strip


@inline
def _list_non_zeros(a: MatrixView, first: int, stop: int, inner: Any, lists: Any) -> tuple[int, bool]:
    """How many there are, and whether all are 1. A table turns eight entries' bits into their places."""
    ends, places = lists
    count, others, byte = 0, 0, lanes(BYTE)
    whole = inner[1] - (inner[1] - inner[0]) % BYTE
    for row in range(first, stop):
        at = entry(a, row, 0)
        for k in range(inner[0], whole, BYTE):
            values = load(a.array, at + k, byte)
            bits = lane_bits(values != 0)
            others |= bits ^ lane_bits(values == 1)
            store(places, count, load(_SET_BITS, bits * BYTE, byte) + k)
            count += gather(_N_SET_BITS, bits)
        for k in range(whole, inner[1]):
            store(places, count, k)
            value = gather(a.array, at + k)
            count += value != 0
            others |= value != value * value
        store(ends, row - first, count)
    return count, not others


def _multiply(itemsize: int) -> Function:
    """`multiply(a, b, out, first, stop, n_inner, n_columns, add, lists)`, for some rows of `a`."""
    listed_width, dense_width = STRIP_BYTES // itemsize, max(NARROW, WORKING_BYTES // itemsize // 4)
    listed_wide, listed_narrow = _listed_strip(listed_width), _listed_strip(NARROW)
    added_wide = _listed_strip(listed_width, all_ones=True)
    dense_wide, dense_narrow = _dense_strip(dense_width), _dense_strip(NARROW)

    def multiply(
        a: MatrixView,
        b: MatrixView,
        out: MatrixView,
        first: int,
        stop: int,
        n_inner: int,
        n_columns: int,
        add: bool,
        lists: Any,
    ) -> None:
        n_columns += -n_columns % NARROW
        for top in range(first, stop, ROWS):
            bottom = min(top + ROWS, stop)
            for near in range(0, n_inner, DEPTH):
                far = min(near + DEPTH, n_inner)
                count, all_ones = _list_non_zeros(a, top, bottom, (near, far), lists)
                if count < DENSE_FROM * (bottom - top) * (far - near) or bottom - top < 3:
                    wide = n_columns - n_columns % listed_width
                    for column in range(0, wide, listed_width):
                        if all_ones:
                            added_wide(a, b, out, top, bottom, lists, column, add or near > 0)
                        else:
                            listed_wide(a, b, out, top, bottom, lists, column, add or near > 0)
                    for column in range(wide, n_columns, NARROW):
                        listed_narrow(a, b, out, top, bottom, lists, column, add or near > 0)
                    continue
                wide = n_columns - n_columns % dense_width
                for column in range(0, wide, dense_width):
                    dense_wide(a, b, out, top, bottom, (near, far), column, add or near > 0)
                for column in range(wide, n_columns, NARROW):
                    dense_narrow(a, b, out, top, bottom, (near, far), column, add or near > 0)

    return multiply


def new_lists() -> tuple[Any, Any]:
    """One thread's scratch space for `multiply`."""
    return np.empty(ROWS, np.int64), np.empty(ROWS * DEPTH + BYTE, np.uint32)


@functools.cache
def multiplier(itemsize: int) -> Function:
    """The product, for other kernels to call."""
    return register_jitable(_multiply(itemsize))


@functools.cache
def product_kernel(itemsize: int) -> Function:
    return kernel(_multiply(itemsize), (itemsize, WORKING_BYTES))


def _transpose_tile(
    source: Any, source_at: Any, source_step: Any, target: Any, target_at: Any, target_step: Any
) -> Any:
    line = Vector(source.dtype, NARROW)

    def emit(context: Any, builder: Any, *values: Any) -> None:
        def pointers(array: Any, data: Any, at: Any, step: Any) -> list[Any]:
            places = (builder.add(at, builder.mul(step, step.type(row))) for row in range(NARROW))
            return [address(context, builder, array, data, place, line) for place in places]

        half = NARROW // 2
        zips = [[start + i // 2 + NARROW * (i % 2) for i in range(NARROW)] for start in (0, half)]
        rows = [builder.load(pointer, align=1) for pointer in pointers(source, *values[:3])]
        # Interleaving the two halves rotates the bits of an entry's index; four times swaps row and column.
        for _ in range(half.bit_length()):
            rows = [shuffle(builder, rows[i], rows[i + half], picks) for i in range(half) for picks in zips]
        for row, pointer in zip(rows, pointers(target, *values[3:]), strict=True):
            builder.store(row, pointer, align=1)

    return types.none, emit


@primitive(_transpose_tile)
def transpose_tile(
    source: Any, source_at: int, source_step: int, target: Any, target_at: int, target_step: int
) -> None:
    """Transpose a square of `NARROW` rows, in registers."""
    rows, columns = np.indices((NARROW, NARROW))
    target[target_at + columns * target_step + rows] = source[source_at + rows * source_step + columns]


@register_jitable
def transpose_bands(source: MatrixView, target: MatrixView, n_columns: int, first: int, stop: int) -> None:
    """Transpose the bands of `NARROW` rows from `first` to `stop`."""
    for row in range(first * NARROW, stop * NARROW, NARROW):
        for column in range(0, n_columns, NARROW):
            at, to = entry(source, row, column), entry(target, column, row)
            transpose_tile(source.array, at, source.row_step, target.array, to, target.row_step)


@kernel
def transpose(source: MatrixView, target: MatrixView, n_columns: int, first: int, stop: int) -> None:
    transpose_bands(source, target, n_columns, first, stop)
