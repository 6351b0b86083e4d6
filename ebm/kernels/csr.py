"""Compressed sparse rows, as kernels take them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import inline, kernel
from ebm.runtime.checks import Array


class CSR(NamedTuple):
    """Row i has the entries of `column` and `value` from ``start[i]`` up to ``start[i + 1]``."""

    start: Array
    column: Array
    value: Array

    @classmethod
    def from_scipy(cls, matrix: Any) -> CSR:
        """With sorted columns. Indices are unsigned, since Numba tests a signed one for wrapping around."""
        rows = matrix.tocsr()
        rows.sort_indices()
        return cls(rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data.astype(float))


@inline
def _prepend(csr: CSR, row: int, column: int, value: Any) -> None:
    csr.start[row] -= 1
    csr.column[csr.start[row]] = column
    csr.value[csr.start[row]] = value


@kernel
def _sort_by_row(rows: Array, columns: Array, values: Array, symmetric: bool, csr: CSR) -> None:
    for entry in range(rows.size):
        csr.start[rows[entry]] += 1
        if symmetric:
            csr.start[columns[entry]] += 1
    for row in range(1, csr.start.size):
        csr.start[row] += csr.start[row - 1]
    for entry in range(rows.size - 1, -1, -1):
        if symmetric:
            _prepend(csr, columns[entry], rows[entry], values[entry])
        _prepend(csr, rows[entry], columns[entry], values[entry])


def compress(n_rows: int, rows: Array, columns: Array, values: Array, *, symmetric: bool = False) -> CSR:
    """Group entries by row, in the order given. If `symmetric`, each is listed in its column's row too."""
    size = 2 * rows.size if symmetric else rows.size
    csr = CSR(np.zeros(n_rows + 1, np.int32), np.empty(size, np.int32), np.empty(size, values.dtype))
    _sort_by_row(rows, columns, values, symmetric, csr)
    return csr


@kernel
def _sum_duplicates(csr: CSR, place: Array) -> int:
    start, column, value = csr
    count = 0
    for row in range(start.size - 1):
        first = merged = count
        for at in range(start[row], start[row + 1]):
            other = column[at]
            if first <= place[other] < merged and column[place[other]] == other:
                value[place[other]] += value[at]
            else:
                place[other], column[merged], value[merged] = merged, other, value[at]
                merged += 1
        for at in range(first, merged):
            column[count], value[count] = column[at], value[at]
            count += value[at] != 0
        start[row] = first
    start[-1] = count
    return count


def sum_duplicates(csr: CSR) -> CSR:
    """Add up the repeated entries of a square matrix and drop its zeros. The arrays of `csr` are reused."""
    count = _sum_duplicates(csr, np.zeros(csr.start.size, np.int32))
    return CSR(csr.start, csr.column[:count], csr.value[:count])
