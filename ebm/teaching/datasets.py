"""Small tables of 0s and 1s, whose distribution is known exactly."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ebm.graph.display import name_of
from ebm.graph.labels import is_frame
from ebm.graph.model import Model
from ebm.inference import exact
from ebm.io.tables.columns import require_distinct
from ebm.io.tables.files import DataTable, read_table
from ebm.models.deep.joint import all_states
from ebm.runtime.checks import Array, numeric

MAX_COLUMNS = 12


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct `rows` of a table, commonest first, and the `counts` of each."""

    name: str
    description: str
    columns: tuple[str, ...]
    rows: Array
    counts: Array
    n_hidden: int = 6
    """How many hidden units suit it."""
    shape: tuple[int, int] | None = None
    """The height and width of a row, if it is a picture."""

    @property
    def shares(self) -> Array:
        return self.counts / self.counts.sum()

    @property
    def table(self) -> Array:
        return self.rows.repeat(self.counts, axis=0)

    def kl(self, model: Model) -> float:
        """The exact Kullback-Leibler divergence of `model` from the data, in nats."""
        return max(0.0, float(self.shares @ (np.log(self.shares) - exact.log_likelihood(model, self.rows))))


def parity() -> Patterns:
    rows = [bits for bits in all_states(3) if sum(bits) % 2 == 0]
    about = "Every row of three bits has an even number of ones, so c is a XOR b."
    return replace(_count("Parity", about, rows, "abc"), n_hidden=5)


def bars_and_stripes() -> Patterns:
    bars = all_states(3)[:, :, None].repeat(3, axis=2)
    rows = np.unique(np.concatenate([bars, bars.swapaxes(1, 2)]).reshape(-1, 9), axis=0)
    about = "In these pictures of 3 by 3 pixels, either every row or every column is of one colour."
    return replace(_count("Bars and stripes", about, rows, [f"v{i}" for i in range(9)]), shape=(3, 3))


def films() -> Patterns:
    names = "Harry Potter", "Avatar", "LOTR 3", "Gladiator", "Titanic", "Glitter"
    rows = [list(map(int, row)) for row in ("111000", "101000", "111000", "001110", "001101", "001110")]
    about = "Six people say which of six films they like."
    return replace(_count("Six films", about, rows, names), n_hidden=2)


BUILT_IN = {"bars-and-stripes": bars_and_stripes, "parity": parity, "films": films}


def as_patterns(data: Any) -> Patterns:
    """From the name of a built-in set, a file, a DataFrame or an array."""
    if isinstance(data, Patterns):
        return data
    if isinstance(data, str) and data in BUILT_IN:
        return BUILT_IN[data]()
    if isinstance(data, str | os.PathLike):
        return from_file(Path(data))
    if not is_frame(data):
        return _count("Your data", "", data, None)
    for name, dtype in data.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"The column {name!r} holds {dtype} values, not 0s and 1s")
    return _count("Your data", "", data.to_numpy(float, na_value=np.nan), list(map(str, data.columns)))


def from_file(path: Path, read: Callable[[Path], DataTable] = read_table) -> Patterns:
    if not path.exists():
        raise ValueError(f"{path} is neither a file nor one of {', '.join(BUILT_IN)}")
    table = read(path)
    return _count(name_of(path.name), "", table.values, table.names)


def _count(name: str, description: str, rows: Any, columns: Sequence[str] | None) -> Patterns:
    table = numeric("data", rows)
    if table.ndim != 2 or not len(table):
        raise ValueError(f"data must have shape (n_rows, n_columns), with some rows; not {table.shape}")
    if not 2 <= table.shape[1] <= MAX_COLUMNS:
        raise ValueError(
            f"The comparison sums over every state, so it takes 2 to {MAX_COLUMNS} columns, "
            f"not {table.shape[1]:,}; read fewer, by choosing `columns`"
        )
    columns = tuple(columns or (f"v{i}" for i in range(table.shape[1])))
    require_distinct(columns)
    if (is_bad := (table != 0) & (table != 1)).any():
        row, column = np.argwhere(is_bad)[0]
        found = "no value" if np.isnan(table[row, column]) else f"{table[row, column]:g}"
        raise ValueError(f"The column {columns[column]!r} has {found} in data row {row + 1}, not 0 or 1")
    counts = np.bincount(np.ravel_multi_index(table.T.astype(int), [2] * len(columns)))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return Patterns(name, description, columns, all_states(len(columns))[order], counts[order])
