"""One pass of many rows through a layer of weights, on either device: a product, then an activation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import float64, int64
from numpy.typing import ArrayLike, DTypeLike

from ebm.graph.terms import row_chunks
from ebm.kernels.compiler.jit import Function, inline
from ebm.kernels.compiler.primitives import gather, reinterpret, store, where
from ebm.kernels.device import Device
from ebm.kernels.layout import MatrixView, entry
from ebm.kernels.noise import ONE, sigmoid
from ebm.kernels.weights import Matrix
from ebm.runtime.checks import Array
from ebm.runtime.progress import progress_bar

# Polynomials, unlike calls to the C library, let the compiler put several units in one vector.
EXP = tuple(1 / math.factorial(k) for k in range(14))
ATANH = tuple(2 / k for k in range(1, 34, 2))
LN_2_HIGH, LN_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
"""ln 2 in two parts, of which the first has so few bits that its multiples are exact."""
LOG2_E = 1 / math.log(2)
MANTISSA_BITS = 52
ROUNDER = 1.5 * 2**MANTISSA_BITS
UNDERFLOW = 700.0
ROW_WORK = 24
"""What converting and activating one entry of a row costs, in multiplications."""


def _polynomial(coefficients: tuple[float, ...]) -> Function:
    n_terms = len(coefficients)

    @inline
    def horner(x: float) -> float:
        total = 0.0
        for power in range(n_terms):
            total = total * x + coefficients[n_terms - 1 - power]
        return total

    return horner


_exp_near_zero, _atanh_series = _polynomial(EXP), _polynomial(ATANH)


@inline
def _exp_minus_abs(x: float) -> float:
    """exp(-|x|), to float64 accuracy."""
    exponent = -where(abs(x) < UNDERFLOW, abs(x), UNDERFLOW)
    rounded = float64(exponent * LOG2_E + ROUNDER)
    octaves = rounded - ROUNDER
    fraction = float64(_exp_near_zero(exponent - octaves * LN_2_HIGH - octaves * LN_2_LOW))
    return reinterpret(reinterpret(fraction, int64) + (reinterpret(rounded, int64) << MANTISSA_BITS), float64)


@inline
def _field(row: int, unit: int, sums: MatrixView, bias: Any, low: Any, out: Any) -> None:
    store(out, row * bias.size + unit, gather(sums.array, entry(sums, row, 0) + unit) + gather(bias, unit))


@inline
def _gain(row: int, unit: int, sums: MatrixView, bias: Any, low: Any) -> Any:
    """The log-odds of 1 against the unit's low value."""
    return (ONE - gather(low, unit)) * (gather(sums.array, entry(sums, row, 0) + unit) + gather(bias, unit))


@inline
def _precise_sigmoid(x: float) -> float:
    decay = _exp_minus_abs(x)
    return where(x > 0, 1.0, decay) / (1.0 + decay)


@inline
def _mean(row: int, unit: int, sums: MatrixView, bias: Any, low: Any, out: Any) -> None:
    least, chance = gather(low, unit), sigmoid(_gain(row, unit, sums, bias, low))
    store(out, row * bias.size + unit, least + (ONE - least) * chance)


@inline
def _precise_mean(row: int, unit: int, sums: MatrixView, bias: Any, low: Any, out: Any) -> None:
    least, chance = gather(low, unit), _precise_sigmoid(_gain(row, unit, sums, bias, low))
    store(out, row * bias.size + unit, least + (1.0 - least) * chance)


@inline
def _log_normaliser(row: int, unit: int, sums: MatrixView, bias: Any, low: Any, out: Any) -> None:
    gain = _gain(row, unit, sums, bias, low)
    decay = _exp_minus_abs(gain)
    s = decay / (2.0 + decay)  # ln(1 + decay) = 2 atanh(s)
    peak = where(gain > 0, gain, 0.0) + gain * (0.5 * gather(low, unit))
    store(out, row * bias.size + unit, peak + s * _atanh_series(s * s))


class Projection:
    """``x @ weights + bias``, as the field on a layer of units, in `dtype`. Threads can share one.

    `low` is 0 for each binary unit and -1 for each spin. Only `fields` suits other units.
    """

    def __init__(
        self, device: Device, weights: Array, bias: Array, dtype: DTypeLike, low: ArrayLike = 0
    ) -> None:
        self.device, self.dtype = device, np.dtype(dtype)
        self.n_inputs, self.n_outputs = weights.shape
        matrix = Matrix.of(range(self.n_inputs), range(self.n_outputs))
        packed = np.zeros(matrix.stop, dtype)
        matrix.view(packed)[...] = weights
        self._weights = MatrixView(device.upload(packed), 0, matrix.pitch)
        self._bias = device.upload(bias.astype(dtype))
        self._low = device.upload(np.full(self.n_outputs, low, dtype))

    def fields(self, x: Array) -> Array:
        return self._apply(_field, x)

    def means(self, x: Array) -> Array:
        return self._apply(_mean if self.dtype == np.float32 else _precise_mean, x)

    def log_normalisers(self, x: Array) -> Array:
        """For each row, the log of the sum of ``exp(field @ units)`` over the layer. It needs float64."""
        return self._apply(_log_normaliser, x).sum(axis=1)

    def _apply(self, activation: Function, x: Array) -> Array:
        device, n_rows, pitch = self.device, len(x), self._weights.row_step
        rows = MatrixView(device.readable(np.require(x, self.dtype, ["C", "W"]).ravel()), 0, self.n_inputs)
        sums = MatrixView(device.zeros(n_rows * pitch, self.dtype), 0, pitch)
        device.product(rows, self._weights, sums, (n_rows, self.n_inputs, self.n_outputs))
        out = device.zeros(n_rows * self.n_outputs, self.dtype)
        device.for_each(activation, range(n_rows), self.n_outputs, sums, self._bias, self._low, out)
        return device.download(out).reshape(n_rows, self.n_outputs)


def map_rows(
    function: Callable[[Array], Array],
    data: Any,
    out: Array,
    device: Device,
    width: int,
    progress: bool | None = False,
) -> Array:
    """Fill `out` with `function` of a few rows at a time of an array or a CSR matrix, on every thread.

    `width` is how many numbers `function` holds for each row.
    """

    def convert(some: list[slice], first: int, stop: int) -> None:
        for rows in some[first:stop]:
            out[rows] = function(data[rows].toarray() if sp.issparse(data) else data[rows])

    # Small pieces stay in a CPU's cache, while a GPU needs large ones to outweigh the cost of a launch.
    pieces = row_chunks(len(out), width * (8 if device.name == "cpu" else 1))
    step = 256
    with progress_bar("Computing", progress) as report:
        for done in range(0, len(pieces), step):
            some = pieces[done : done + step]
            work = (some[-1].stop - some[0].start) * width * ROW_WORK
            device.in_parts(functools.partial(convert, some), len(some), work)
            report(some[-1].stop / len(out))
    return out
