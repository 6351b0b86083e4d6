"""A quadratic cost and linear constraints over bits, which is what recognition works on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ebm.graph.matrices import biases, change_of_values, couplings
from ebm.graph.model import Model
from ebm.problems.statement import Polynomials
from ebm.runtime.checks import Array

ROUNDING = 1e-9
"""Costs that differ by this share are equal."""


@dataclass(frozen=True)
class BitProgram:
    """Minimise ``linear @ x + x @ couplings @ x / 2`` with ``lower <= rows @ x <= upper``, up to a constant.

    Each line (y, a, b) of `products` says that y = a b. Its a and b may be the y of later lines.
    """

    linear: Array
    couplings: sp.csr_array
    """Symmetric, with no diagonal and no stored zeros."""
    rows: sp.csr_array
    lower: Array
    upper: Array
    products: Array

    @classmethod
    def of_costs(cls, linear: Array, pairs: sp.sparray) -> BitProgram:
        """Each entry of `pairs` counts once, and those on its diagonal are linear costs."""
        rows, bounds, products = sp.csr_array((0, linear.size)), np.zeros(0), np.zeros((0, 3), int)
        pairs = sp.csr_array(pairs)
        return cls(linear + pairs.diagonal(), off_diagonal(pairs + pairs.T), rows, bounds, bounds, products)

    @classmethod
    def of_model(cls, model: Model) -> BitProgram:
        scale, shift = change_of_values(model, low=0)
        upper = couplings(model)
        linear = -scale * (biases(model) + upper @ shift + upper.T @ shift)
        upper.data = -upper.data * scale[upper.row] * scale[upper.col]
        return cls.of_costs(linear, upper)

    @classmethod
    def of_polynomials(cls, form: Polynomials) -> BitProgram:
        n, limits = len(form.variables), form.constraints
        alone, pairs = (form.objective.select(form.objective.degrees == degree) for degree in (1, 2))
        linear = np.bincount(alone.features, form.sign * alone.weights, n).astype(float)
        ends = pairs.features[::2], pairs.features[1::2]
        program = cls.of_costs(linear, sp.coo_array((form.sign * pairs.weights, ends), (n, n)))
        loads = limits.terms
        rows = sp.csr_array((loads.weights, (loads.rows, loads.features)), (limits.count, n))
        rows.eliminate_zeros()
        return program.constrained(rows, limits.lower, limits.upper)

    @property
    def n_bits(self) -> int:
        return self.linear.size

    def constrained(self, rows: sp.csr_array, lower: Array | float, upper: Array | float) -> BitProgram:
        """With some more constraints."""
        return replace(
            self,
            rows=sp.vstack([self.rows, rows], format="csr"),
            lower=np.r_[self.lower, np.full(rows.shape[0], lower)],
            upper=np.r_[self.upper, np.full(rows.shape[0], upper)],
        )

    def restricted(self, is_kept: Array, values: Array) -> BitProgram:
        """Over some of the bits, with the others fixed at their `values`. None of those is in a product."""
        if is_kept.all():
            return self
        fixed = np.where(is_kept, 0.0, values)
        loads = self.rows @ fixed
        return BitProgram(
            linear=(self.linear + self.couplings @ fixed)[is_kept],
            couplings=self.couplings[is_kept][:, is_kept],
            rows=self.rows[:, is_kept],
            lower=self.lower - loads,
            upper=self.upper - loads,
            products=(is_kept.cumsum() - 1)[self.products],
        )

    def complemented(self) -> BitProgram:
        """The same costs over ``1 - x``, for a program that has no constraints yet."""
        return replace(self, linear=-self.linear - self.couplings.sum(axis=1))

    def descended(self, bits: Array, most_flips: int) -> Array:
        """Flip the bit that lowers the cost most, again and again, with no regard to the constraints."""
        bits = bits.astype(float)
        fields = self.linear + self.couplings @ bits
        for _ in range(most_flips):
            changes = 1 - 2 * bits
            bit = int((fields * changes).argmin())
            if fields[bit] * changes[bit] >= -ROUNDING * abs(self.linear[bit]):
                break
            others, weights = row_entries(self.couplings, bit)
            fields[others] += changes[bit] * weights
            bits[bit] += changes[bit]
        return bits


def row_of_entries(matrix: sp.csr_array) -> Array:
    return np.arange(matrix.shape[0], dtype=matrix.indices.dtype).repeat(np.diff(matrix.indptr))


def row_entries(matrix: sp.csr_array, row: int) -> tuple[Array, Array]:
    """A row's columns and values."""
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]


def row_maxima(matrix: sp.csr_array, values: Array) -> Array:
    """The largest of each row's `values`, which has one for each entry, and 0 for an empty row."""
    maxima, is_used = np.zeros(matrix.shape[0]), np.diff(matrix.indptr) > 0
    maxima[is_used] = np.maximum.reduceat(values, matrix.indptr[:-1][is_used])
    return maxima


def selected(matrix: sp.csr_array, is_kept: Array) -> sp.csr_array:
    """Only some of the stored entries."""
    kept = np.flatnonzero(is_kept)
    starts = kept.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return sp.csr_array((matrix.data[kept], matrix.indices[kept], starts), matrix.shape)


def off_diagonal(matrix: sp.sparray) -> sp.csr_array:
    matrix = sp.csr_array(matrix)
    return selected(matrix, (row_of_entries(matrix) != matrix.indices) & (matrix.data != 0))


def indicator_rows(labels: Array) -> sp.csr_array:
    """A row of ones for each distinct label that is not negative, in the columns that have it."""
    columns = np.flatnonzero(labels >= 0)
    distinct, rows = np.unique(labels[columns], return_inverse=True)
    return sp.csr_array((np.ones(columns.size), (rows, columns)), (distinct.size, labels.size))
