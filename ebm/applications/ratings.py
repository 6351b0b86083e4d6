"""A table of (user, item, rating) as a sparse matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.applications.application import plain
from ebm.graph.checks import Array
from ebm.graph.states import is_frame

COLUMNS = ["user", "item", "rating"]


class Table(NamedTuple):
    users: Array
    items: Array
    ratings: Array


def as_table(table: Any, *, with_ratings: bool = True) -> Table:
    """The columns "user", "item" and "rating", or else the first three. With two, every rating is 1."""
    import pandas as pd

    if isinstance(table, str) or not np.iterable(table):
        raise TypeError(f"Ratings come as a DataFrame, or as rows of (user, item, rating), not {table!r}")
    frame: Any = table if is_frame(table) else pd.DataFrame(table)
    if {"user", "item"} <= set(frame.columns):
        ratings = ["rating"] if "rating" in frame.columns else frame.columns.drop(COLUMNS[:2])[:1]
        frame = frame[[*COLUMNS[:2], *ratings]]
    if frame.shape[1] < 2 or frame.empty:
        raise ValueError(
            f"The table needs rows of (user, item) or (user, item, rating); its shape is {frame.shape}"
        )
    if (is_nameless := frame.iloc[:, :2].isna().any(axis=1).to_numpy()).any():
        raise ValueError(f"Row {is_nameless.argmax():,} of the table has no user or no item")
    given = frame.iloc[:, 2] if with_ratings and frame.shape[1] > 2 else pd.Series(1.0, frame.index)
    values = pd.to_numeric(given, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (is_wrong := ~np.isfinite(values) & given.notna().to_numpy()).any():
        row = int(is_wrong.argmax())
        raise ValueError(
            f"Row {row:,} of the table has the rating {given.iloc[row]!r}, which is not a number"
        )
    return Table(frame.iloc[:, 0].to_numpy(), frame.iloc[:, 1].to_numpy(), values)


def distinct(names: Array) -> tuple[Any, ...]:
    """In order of first appearance."""
    import pandas as pd

    return plain(pd.Series(names).unique())


def positions(names: Any, known: tuple[Any, ...]) -> Array:
    """Where each name lies in `known`, or -1."""
    import pandas as pd

    return pd.Index(known, tupleize_cols=False).get_indexer(pd.Index(names, tupleize_cols=False))


def as_matrix(table: Table, users: tuple[Any, ...], items: tuple[Any, ...]) -> Any:
    """A row per user, in which a stored 0 is a rating. NaN ratings and other items are left out."""
    rows, columns = positions(table.users, users), positions(table.items, items)
    kept = np.flatnonzero((columns >= 0) & ~np.isnan(table.ratings))
    cells, first, inverse = np.unique(rows[kept] * len(items) + columns[kept], True, True)
    values = table.ratings[kept[first]]
    if (clashes := np.flatnonzero(table.ratings[kept] != values[inverse])).size:
        row = kept[clashes[0]]
        raise ValueError(
            f"The user {users[rows[row]]!r} rates the item {items[columns[row]]!r} both "
            f"{values[inverse[clashes[0]]]:g} and {table.ratings[row]:g}; keep one rating for each pair"
        )
    starts = np.searchsorted(cells, np.arange(len(users) + 1) * len(items))
    return sp.csr_array((values, cells % len(items), starts), shape=(len(users), len(items)))


def row_of_entries(matrix: Any) -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def spelt_out(matrix: Any, blank: Any) -> Array:
    """A dense float32 copy, with `blank` (one value, or one per item) where nothing is stored."""
    dense = np.full(matrix.shape, blank, np.float32)
    dense[row_of_entries(matrix), matrix.indices] = matrix.data
    return dense


def shrunk_means(groups: Array, values: Array, n_groups: int, n_zeros: float) -> Array:
    """The mean of each group's values and `n_zeros` more that are 0."""
    return np.bincount(groups, values, n_groups) / (np.bincount(groups, minlength=n_groups) + n_zeros)
