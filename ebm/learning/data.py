"""Training data of any kind, checked once and then served a few batches at a time."""

from __future__ import annotations

import copy
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor
from ebm.graph.labels import is_frame, stack_rows
from ebm.graph.model import Model
from ebm.graph.shift import Shift
from ebm.graph.states import as_data, remember_columns
from ebm.graph.terms import as_slice, row_chunks
from ebm.graph.units import is_tabular
from ebm.runtime.checks import Array, numeric

PREVIEW_ROWS = 256
SAMPLE_ROWS, SAMPLE_ENTRIES = 4096, 1 << 22
"""The most that `Dataset.sample` holds, unless that leaves it fewer rows than a preview."""
LEAST_SPAN = 0.75
"""How much of the range from 0 to 1 dense probabilities cover."""
SHUFFLED_ENTRIES = 1 << 23
"""A stream that can be read again is shuffled in runs of this many values."""
LOOK_AHEAD_ROWS = 4096
"""A stream that can be read only once is summarised from this many rows."""


class Dataset:
    """A table, or a stream of tables. `mean` and `variance` are by feature, and 0 for hidden ones."""

    def __init__(self, model: Model, data: Any) -> None:
        self.model = model
        self._origin: Array | None = None
        self._stream = data if is_stream(data) else None
        self._table: Any = None if self._stream is not None else self._as_table(data)
        self.is_table = self._stream is None
        self.is_repeatable = not isinstance(self._stream, Iterator)
        pieces = self._pieces()
        if not self.is_repeatable:
            pieces, rest = _first_rows(pieces), pieces
            self._ahead, self._stream = pieces, itertools.chain(pieces, rest)
        self._summarise(pieces)

    def _as_table(self, data: Any) -> Any:
        """An array or a CSR matrix that shares the caller's memory wherever it can."""
        if sp.issparse(data):
            return sp.csr_array(data)
        if is_frame(data := stack_rows(data)):
            remember_columns(self.model, data)
            return self._checked(data)
        if hasattr(data, "__cuda_array_interface__") or hasattr(data, "copy_to_host"):
            from ebm.kernels.cuda.device import as_device_array

            return as_device_array(data).copy_to_host()
        table = numeric("data", data)
        # Picking rows out of columns is slow, and a copy of bytes is small.
        is_by_column = table.flags.f_contiguous and table.itemsize == 1 and not isinstance(data, np.memmap)
        return np.ascontiguousarray(table) if is_by_column else table

    def _checked(self, rows: Any) -> Array:
        # A factor's energy is defined at its units' values, and not between them.
        return as_data(self.model, rows, probabilities=not self.model.parts(Factor))

    def _pieces(self) -> Iterable[Array]:
        """All rows in order, checked, as dense arrays of moderate size."""
        stream = self._stream() if callable(self._stream) else self._stream
        first_row = 0
        for table in [self._table] if stream is None else map(self._as_table, stream):
            if table.ndim != 2:
                self._checked(table)
            for rows in row_chunks(*table.shape):
                try:
                    yield self._checked(table[rows])
                except ValueError as error:
                    skipped = first_row + rows.start
                    raise ValueError(
                        f"{error} (counting from row {skipped:,})" if skipped else error
                    ) from None
            first_row += table.shape[0]

    def _summarise(self, pieces: Iterable[Array]) -> None:
        model = self.model
        place = np.cumsum(~model.hidden) - 1
        groups = [(g, as_slice(place[g.indices])) for g in model.groups.values() if not g.hidden]
        origin, total, squares, self.count = np.zeros((4, model.n_features))
        self.n_rows = 0
        self.has_missing = False
        reservoir = _Reservoir(int(np.clip(SAMPLE_ENTRIES // model.n_features, PREVIEW_ROWS, SAMPLE_ROWS)))
        for piece in pieces:
            reservoir.add(piece)
            if not self.n_rows:
                self.preview = np.array(piece[:: -(-len(piece) // PREVIEW_ROWS)])
                """Some rows on which to watch the progress."""
            has_missing = piece.dtype.kind == "f" and bool(np.isnan(piece).any())
            for group, span in groups:
                x, columns = group.units.features(piece[:, span]), group.columns
                absent = np.isnan(piece[:, span]).sum(axis=0).repeat(group.units.width) if has_missing else 0
                if not is_tabular(group.units):
                    # Sums of differences from one of the values lose no digits to a large mean.
                    some_value = np.nan_to_num(np.fmax.reduce(x.astype(np.float64)))
                    origin[columns] = np.where(self.count[columns] > 0, origin[columns], some_value)
                    x = x - origin[columns]
                    squares[columns] += np.nansum(x * x, axis=0)
                total[columns] += (np.nansum if has_missing else np.sum)(x, axis=0, dtype=np.float64)
                self.count[columns] += len(piece) - absent
            self.n_rows += len(piece)
            self.has_missing |= has_missing
        if not self.n_rows:
            raise ValueError("data has no rows")
        self.sample = np.concatenate(reservoir.pieces)
        """Rows from all over the data, which may be sorted."""
        shift = total / np.maximum(self.count, 1)
        self.mean = origin + shift
        self.variance = np.maximum(squares / np.maximum(self.count, 1) - shift**2, 0)

    @functools.cached_property
    def digests(self) -> tuple[str, str | None]:
        """SHA-256 of the rows in any order, and in theirs. Neither depends on the dtype or container.

        A stream has no order, as it may shuffle itself. An iterator is known by its first rows.
        """
        total, order = 0, hashlib.sha256()
        for piece in self._pieces() if self.is_repeatable else self._ahead:
            # Adding zero turns -0.0 into 0.0, and NaN too has several bit patterns.
            values = np.ascontiguousarray(piece, "<f8") + 0.0
            values[np.isnan(values)] = np.nan
            for row in values:
                digest = hashlib.sha256(row).digest()
                total += int.from_bytes(digest, "big")
                order.update(digest)
        return f"{total % 2**256:064x}", None if self._table is None else order.hexdigest()

    def shifted(self, shift: Shift) -> Dataset:
        """The same data, less the origin of `shift`."""
        moved = copy.copy(self)
        moved._origin = shift.visible_origin
        moved.mean = self.mean - shift.origin[self.model.unit_of]
        moved.preview, moved.sample = self.preview - moved._origin, self.sample - moved._origin
        return moved

    def runs(self, size: int, rng: np.random.Generator | None) -> Iterator[Array]:
        """One pass in runs of `size` rows, and then the rest."""
        return (run if self._origin is None else run - self._origin for run in self._runs(size, rng))

    def _runs(self, size: int, rng: np.random.Generator | None) -> Iterator[Array]:
        if self._table is not None:
            order = None if rng is None else rng.permutation(self.n_rows)
            for first in range(0, self.n_rows, size):
                run = self._table[
                    slice(first, first + size) if order is None else order[first : first + size]
                ]
                yield run.toarray() if sp.issparse(run) else run
            return
        enough = size
        if rng is not None and self.is_repeatable:
            enough = max(size, SHUFFLED_ENTRIES // self.model.n_units)
        waiting: list[Array] = []
        n_waiting = n_read = 0
        for piece in self._pieces():
            # A copy, since a reader may fill the same buffer again.
            waiting.append(piece.copy())
            n_waiting, n_read = n_waiting + len(piece), n_read + len(piece)
            if n_waiting >= enough:
                *whole, rest = np.split(_joined(waiting, rng), range(size, n_waiting + 1, size))
                yield from whole
                waiting, n_waiting = [rest], len(rest)
        if not n_read:
            raise ValueError("data gave no rows when it was read again; pass a function that opens it anew")
        if n_waiting:
            yield from np.split(_joined(waiting, rng), range(size, n_waiting, size))


def _joined(pieces: list[Array], rng: np.random.Generator | None) -> Array:
    rows = np.concatenate(pieces)
    return rows if rng is None else rng.permutation(rows)


class _Reservoir:
    """Keeps the `size` rows with the smallest random keys, which do not depend on how the rows are cut."""

    def __init__(self, size: int) -> None:
        self.size, self.rng = size, np.random.default_rng(0)
        self.keys = np.zeros(0)
        self.pieces: list[Array] = []

    def add(self, rows: Array) -> None:
        keys = self.rng.random(len(rows))
        self.keys = np.r_[self.keys, keys]
        if len(self.keys) <= self.size:
            self.pieces.append(rows.copy())
            return
        is_kept = self.keys < np.partition(self.keys, self.size)[self.size]
        is_old, is_new = np.split(is_kept, [len(is_kept) - len(rows)])
        old = [np.concatenate(self.pieces)[is_old]] if self.pieces else []
        self.pieces, self.keys = [*old, rows[is_new]], self.keys[is_kept]


def are_probabilities(table: Any) -> bool:
    """Whether a table suits binary units: it lies from 0 to 1, and spans most of that or is mostly zeros.

    Values in a narrow part of that range are real ones on a small scale, which binary units would hardly see.
    """
    values = table.data if sp.issparse(table) else table
    n_zeros = math.prod(table.shape) - np.count_nonzero(values)
    low = float(np.fmin.reduce(values, axis=None, initial=0 if n_zeros else 1))
    high = float(np.fmax.reduce(values, axis=None, initial=0))
    is_spread = high - low >= LEAST_SPAN or 2 * n_zeros >= math.prod(table.shape) or low == 1
    return bool(low >= 0 and high <= 1 and is_spread)


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and getattr(data[0], "ndim", 0) == 2
    is_table = hasattr(data, "shape") or isinstance(data, str | bytes | dict)
    return not is_table and (callable(data) or isinstance(data, Iterable))


def _first_rows(pieces: Iterable[Array]) -> list[Array]:
    ahead, n_rows = [], 0
    for piece in pieces:
        ahead.append(piece.copy())
        if (n_rows := n_rows + len(piece)) >= LOOK_AHEAD_ROWS:
            break
    return ahead
