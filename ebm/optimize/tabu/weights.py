"""A model and its clamp as a matrix of integers between spins, made in few passes over its weights."""

from __future__ import annotations

import math

import numpy as np

from ebm.graph.matrices import biases, change_of_values
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings, row_chunks
from ebm.kernels.compiler.jit import kernel
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.layout import padded
from ebm.optimize.population.glass import Pairs
from ebm.optimize.population.sweeps import DenseWeights
from ebm.runtime.checks import Array

SAMPLE, TILE = 4099, 64
LARGEST_WEIGHT, LARGEST_FIELD = 2**15 - 1, 2**29
FINE = 100
"""Weights get 16 bits only if they are exact so, or if typical ones lie this many steps apart."""


class IntegerGlass:
    """``E(s) = -unit * (bias . s + s . matrix . s / 2)`` over the free units, up to a constant."""

    def __init__(self, model: Model, clamp: Array) -> None:
        self.is_free = np.isnan(clamp)
        self.n_spins = n = int(self.is_free.sum())
        scale, shift = change_of_values(model, low=-1)
        self.high = np.where(self.is_free, 1, clamp).astype(model.state_dtype)
        self.low = (shift - scale)[self.is_free]
        parts = model.parts(Couplings)
        weights: _FullMatrix | _PairLists
        if self.is_free.all() and _is_full_matrix(parts, n):
            weights = _FullMatrix(parts[0].parameters, scale[0], shift)
        else:
            weights = _PairLists(parts, scale * self.is_free, np.where(self.is_free, shift, clamp))
        bias = ((biases(model) + weights.pull) * scale)[self.is_free]
        self.typical_field = math.sqrt(np.mean(bias**2) + weights.squares / n) or 1.0

        # With a power of two as the unit, whole weights stay exact.
        reach = np.abs(bias).max() + n * weights.largest
        unit = _power_of_two_above(max(weights.largest / LARGEST_WEIGHT, reach / LARGEST_FIELD))
        matrix = Cpu().zeros(n * padded(n), np.int16)
        is_fine = _rounds_well(weights.sample[weights.sample != 0] / unit, bias / unit)
        if not (is_fine and weights.write(matrix.reshape(n, -1), unit)):
            unit = _power_of_two_above((np.abs(bias) + weights.reaches()[self.is_free]).max() / LARGEST_FIELD)
            matrix = Cpu().zeros(n * padded(n), np.int32)
            weights.write(matrix.reshape(n, -1), unit)
        self.dense = DenseWeights(matrix, n, unit)
        self.bias = np.pad(np.rint(bias / unit).astype(np.int32), (0, padded(n) - n))

    def to_values(self, spins: Array) -> Array:
        values = self.high.copy()
        values[self.is_free] = np.where(spins[: self.n_spins] > 0, 1, self.low)
        return values

    def to_spins(self, values: Array) -> Array:
        return np.where(values[self.is_free] > 0, 1, -1)


def _is_full_matrix(parts: list[Couplings], n_units: int) -> bool:
    if len(parts) != 1 or not isinstance(block := parts[0], Block):
        return False
    return block.within and np.array_equal(block.first, np.arange(n_units))


class _FullMatrix:
    """A block that joins all units, which is read where it lies."""

    def __init__(self, weights: Array, scale: float, centre: Array) -> None:
        self.weights, self.factor = weights, scale**2
        self.pull = weights @ centre
        self.largest = self.factor * max(weights.max(), -weights.min())
        self.sample = self.factor * _sample(weights)
        self.squares = np.mean(self.sample**2) * weights.size

    def reaches(self) -> Array:
        chunks = row_chunks(*self.weights.shape)
        return self.factor * np.concatenate([np.abs(self.weights[rows]).sum(axis=1) for rows in chunks])

    def write(self, matrix: Array, unit: float) -> bool:
        _round(self.weights, self.factor / unit, matrix)
        return True


class _PairLists:
    """Any couplings. `scale` is zero for clamped units, and `centre` has their values."""

    def __init__(self, parts: list[Couplings], scale: Array, centre: Array) -> None:
        self.lists, self.scale = [Pairs(*part.pairs()) for part in parts], scale
        self.pull, self._reaches = np.zeros((2, scale.size))
        totals = np.array([_survey(pairs, scale, centre, self.pull, self._reaches) for pairs in self.lists])
        self.largest, self.squares = totals[:, 0].max(), 2 * totals[:, 1].sum()
        samples = (map(_sample, pairs) for pairs in self.lists)
        self.sample = np.concatenate([weight * scale[a] * scale[b] for a, b, weight in samples])

    def reaches(self) -> Array:
        return self._reaches

    def write(self, matrix: Array, unit: float) -> bool:
        """Say whether the weights fit, since repeated pairs add up."""
        place = np.maximum(np.cumsum(self.scale > 0) - 1, 0)
        largest = max(_scatter(pairs, place, self.scale, 1 / unit, matrix) for pairs in self.lists)
        _mirror(matrix)
        return bool(largest <= np.iinfo(matrix.dtype).max)


def _sample(values: Array) -> Array:
    return values.ravel()[:: 1 + values.size // SAMPLE]


def _power_of_two_above(value: float) -> float:
    return math.ldexp(1.0, math.frexp(value)[1]) if value else 2.0**-100


def _rounds_well(weights: Array, bias: Array) -> bool:
    is_exact = not ((weights % 1).any() or (bias % 1).any())
    return is_exact or bool(weights.size and np.median(np.abs(weights - np.median(weights))) >= FINE)


@kernel
def _round(weights: Array, factor: float, matrix: Array) -> None:
    for row in range(weights.shape[0]):
        source, target = weights[row], matrix[row]
        for column in range(source.size):
            target[column] = np.rint(source[column] * factor)


@kernel
def _survey(pairs: Pairs, scale: Array, centre: Array, pull: Array, reaches: Array) -> tuple[float, float]:
    """Add to each unit's `pull` and `reaches`, and return the largest weight and the sum of squares."""
    largest = squares = 0.0
    for at in range(pairs.weight.size):
        first, second, weight = np.uint32(pairs.first[at]), np.uint32(pairs.second[at]), pairs.weight[at]
        size = abs(weight * scale[first] * scale[second])
        pull[first] += weight * centre[second]
        pull[second] += weight * centre[first]
        reaches[first] += size
        reaches[second] += size
        largest, squares = max(largest, size), squares + size * size
    return largest, squares


@kernel
def _scatter(pairs: Pairs, place: Array, scale: Array, factor: float, matrix: Array) -> int:
    """Add to the upper triangle, and return the largest sum."""
    largest = 0
    for at in range(pairs.weight.size):
        first, second = np.uint32(pairs.first[at]), np.uint32(pairs.second[at])
        weight = np.int64(np.rint(pairs.weight[at] * scale[first] * scale[second] * factor))
        row, column = np.uint32(place[min(first, second)]), np.uint32(place[max(first, second)])
        total = matrix[row, column] + weight
        matrix[row, column], largest = total, max(largest, abs(total))
    return largest


@kernel
def _mirror(matrix: Array) -> None:
    """Copy the upper triangle to the lower, in tiles that stay in the cache."""
    size = len(matrix)
    for top in range(0, size, TILE):
        for left in range(0, top + 1, TILE):
            for row in range(top, min(top + TILE, size)):
                for column in range(left, min(left + TILE, row)):
                    matrix[np.uint32(row), np.uint32(column)] = matrix[np.uint32(column), np.uint32(row)]
