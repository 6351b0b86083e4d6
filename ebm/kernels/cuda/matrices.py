"""The GPU's matrix product: tiles in shared memory, and a square of sums in each thread's registers."""

from __future__ import annotations

import functools
from typing import Any

from ebm.kernels.compiler.jit import inline
from ebm.kernels.compiler.primitives import cast, gather, store
from ebm.kernels.cuda.driver import Kernel, cuda
from ebm.kernels.layout import MatrixView, entry

SIDE = 16
"""A block is SIDE x SIDE threads."""
DEPTH = 16
"""How far along the inner axis one pair of tiles reaches."""


@inline
def _entry_or_zero(matrix: MatrixView, row: int, column: int, n_rows: int, n_columns: int) -> Any:
    if row < n_rows and column < n_columns:
        return gather(matrix.array, entry(matrix, row, column))
    return cast(0, matrix.array.dtype)


@functools.cache
def product_kernel(dtype: Any, reach: int) -> Kernel:
    """Each thread computes `reach` x `reach` entries, `SIDE` apart so that neighbours coalesce."""
    tile = SIDE * reach
    a_shape, b_shape, square = (DEPTH, tile + 1), (DEPTH, tile), (reach, reach)

    def product(
        a: MatrixView, b: MatrixView, out: MatrixView, n_rows: int, n_inner: int, n_columns: int, add: bool
    ) -> None:
        # The odd width keeps the transposing writes off a single bank.
        a_tile = cuda.shared.array(a_shape, dtype)
        b_tile = cuda.shared.array(b_shape, dtype)
        sums = cuda.local.array(square, dtype)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        top, left = cuda.blockIdx.x * tile, cuda.blockIdx.y * tile
        for i in range(reach):
            for j in range(reach):
                sums[i, j] = 0
        for near in range(0, n_inner, DEPTH):
            for item in range(y * SIDE + x, DEPTH * tile, SIDE * SIDE):
                k, place = item // tile, item % tile
                b_tile[k, place] = _entry_or_zero(b, near + k, left + place, n_inner, n_columns)
                if a.column_step == 1:
                    k, place = item % DEPTH, item // DEPTH
                a_tile[k, place] = _entry_or_zero(a, top + place, near + k, n_rows, n_inner)
            cuda.syncthreads()
            for k in range(DEPTH):
                for i in range(reach):
                    for j in range(reach):
                        sums[i, j] += a_tile[k, y + i * SIDE] * b_tile[k, x + j * SIDE]
            cuda.syncthreads()
        for i in range(reach):
            for j in range(reach):
                row, column = top + y + i * SIDE, left + x + j * SIDE
                if row < n_rows and column < n_columns:
                    at = entry(out, row, column)
                    store(out.array, at, gather(out.array, at) + sums[i, j] if add else sums[i, j])

    return Kernel(product, SIDE * SIDE)


@inline
def transpose_entry(row: int, column: int, source: MatrixView, target: MatrixView) -> None:
    """Writes coalesce; the strided reads are served by the second-level cache."""
    store(target.array, entry(target, row, column), gather(source.array, entry(source, column, row)))
