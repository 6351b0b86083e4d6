"""The three ways in which a plan stores weights: compressed rows, one matrix, or two layers.

Each packs a model's coupling terms into one flat array and unpacks them again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ebm.graph.terms import Block, Couplings, as_slice
from ebm.kernels.colouring import adjacency
from ebm.kernels.layout import padded
from ebm.runtime.checks import Array

LINE = 16
"""Float32s in a cache line."""


class Sparse:
    """Every pair twice, once in each of its rows."""

    pitch = 0

    def __init__(self, parts: Sequence[Couplings], row_of: Array, n_rows: int) -> None:
        ends = [part.pairs()[:2] for part in parts]
        self.start, self.neighbour, self.pair = adjacency(
            n_rows, [row_of[first] for first, _ in ends], [row_of[second] for _, second in ends]
        )
        self.parts = parts

    def pack(self, values: Sequence[Array], dtype: DTypeLike) -> Array:
        """Lay out one array per part, shaped like its parameters."""
        listed = [own[_listed(part)] for part, own in zip(self.parts, values, strict=True)]
        return np.concatenate([np.zeros(0), *listed]).astype(dtype)[self.pair]

    def unpack(self, packed: Array) -> list[Array]:
        by_pair = np.empty(packed.size // 2)
        by_pair[self.pair] = packed
        arrays, first = [], 0
        for part in self.parts:
            own = np.zeros(part.parameters.shape)
            own[_listed(part)] = by_pair[first : first + part.n_pairs]
            arrays.append(own + own.T if _is_within(part) else own)
            first += part.n_pairs
        return arrays


def _is_within(part: Couplings) -> bool:
    return isinstance(part, Block) and part.within


def _listed(part: Couplings) -> Array:
    """Which parameters `part.pairs()` lists."""
    if isinstance(part, Block) and part.within:
        return np.triu(part.present())
    return np.ones(part.parameters.shape, dtype=bool)


class Matrix(NamedTuple):
    """Where the weights from the rows in `sources` to those in `targets` lie in the flat array."""

    sources: range
    targets: range
    offset: int
    pitch: int

    @classmethod
    def of(cls, sources: range, targets: range, offset: int = 0) -> Matrix:
        # An odd number of cache lines per row spreads a column over all cache sets.
        return cls(sources, targets, offset, padded(len(targets)) + LINE)

    @property
    def stop(self) -> int:
        return self.offset + padded(len(self.sources)) * self.pitch

    def view(self, packed: Array) -> Array:
        whole = packed[self.offset : self.stop].reshape(-1, self.pitch)
        return whole[: len(self.sources), : len(self.targets)]


class Dense:
    """One symmetric matrix; or, given two sides, the matrix between them and its transpose."""

    start = neighbour = np.zeros(0, dtype=np.int32)

    def __init__(self, parts: Sequence[Couplings], row_of: Array, sides: Sequence[range]) -> None:
        self.parts, self.row_of = parts, row_of
        self.forward = Matrix.of(sides[0], sides[-1])
        self.is_layered = len(sides) == 2
        self.backward = Matrix.of(sides[1], sides[0], self.forward.stop) if self.is_layered else self.forward
        self.pitch = self.forward.pitch

    def pack(self, values: Sequence[Array], dtype: DTypeLike) -> Array:
        """Lay out one array per part, shaped like its parameters. Weights on one pair add up."""
        packed = np.zeros(self.backward.stop, dtype=dtype)
        forward, backward = self.forward.view(packed), self.backward.view(packed)
        for part, own in zip(self.parts, values, strict=True):
            (rows, columns), flipped = self._place(part)
            own = (own.T if flipped else own).astype(dtype)
            if isinstance(part, Block):
                forward[_grid(rows, columns)] += own
                if not part.within:
                    backward[_grid(columns, rows)] += own.T
            else:
                np.add.at(packed, (rows * self.forward.pitch + columns).ravel(), own.ravel())
                mirrored = self.backward.offset + columns * self.backward.pitch + rows
                np.add.at(packed, mirrored.ravel(), own.ravel())
        return packed

    def unpack(self, packed: Array) -> list[Array]:
        forward, arrays = self.forward.view(packed), []
        for part in self.parts:
            (rows, columns), flipped = self._place(part)
            own = forward[_grid(rows, columns)] if isinstance(part, Block) else forward[rows, columns]
            arrays.append(own.T if flipped else own)
        return arrays

    def _place(self, part: Couplings) -> tuple[tuple[Array, Array], bool]:
        """A part's rows and columns in the forward matrix, and whether it lies there transposed."""
        first, second = self.row_of[part.first].astype(np.int64), self.row_of[part.second].astype(np.int64)
        flipped = isinstance(part, Block) and bool(first[0] > second[0])
        if not isinstance(part, Block):
            first, second = np.minimum(first, second), np.maximum(first, second)
        elif flipped:
            first, second = second, first
        return (first, second - self.forward.targets.start), flipped


def _grid(rows: Array, columns: Array) -> Any:
    spans = as_slice(rows), as_slice(columns)
    return spans if any(isinstance(span, slice) for span in spans) else np.ix_(rows, columns)
