"""A table of (user, item, rating) as a sparse matrix."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.applications.application import plain
from ebm.graph.labels import is_default, is_frame, is_series
from ebm.runtime.checks import Array

ROLES = {
    "user": ("user", "customer", "member", "reviewer"),
    "item": ("item", "movie", "film", "product", "book", "song"),
    "rating": ("rating", "stars", "score", "like", "liked"),
}
"""The names by which a column is known, whatever its case, and with or without "id"."""
TIME = re.compile(r"time|date|stamp|_at$|^ts$", re.IGNORECASE)


class Table(NamedTuple):
    users: Array
    items: Array
    ratings: Array


def as_table(table: Any, *, with_ratings: bool = True) -> Table:
    """The user, the item and the rating, by name or in that order. With two columns, every rating is 1."""
    import pandas as pd

    if is_series(table) and table.index.nlevels == 2:
        table = table.reset_index()
    if isinstance(table, str) or not np.iterable(table):
        raise TypeError(f"Ratings come as a DataFrame, or as rows of (user, item, rating), not {table!r}")
    frame: Any = table if is_frame(table) else pd.DataFrame(table)
    if frame.shape[1] < 2 or frame.empty:
        raise ValueError(
            f"The table needs rows of (user, item) or (user, item, rating); its shape is {frame.shape}"
        )
    frame = frame.iloc[:, _positions_of(list(ROLES)[: min(frame.shape[1], 3 if with_ratings else 2)], frame)]
    if (is_nameless := frame.iloc[:, :2].isna().any(axis=1).to_numpy()).any():
        raise ValueError(f"Row {is_nameless.argmax():,} of the table has no user or no item")
    given = frame.iloc[:, 2] if frame.shape[1] > 2 else pd.Series(1.0, frame.index)
    values = pd.to_numeric(given, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (is_wrong := ~np.isfinite(values) & given.notna().to_numpy()).any():
        row = int(is_wrong.argmax())
        raise ValueError(
            f"Row {row:,} of the table has the rating {given.iloc[row]!r}, which is not a number"
        )
    return Table(frame.iloc[:, 0].to_numpy(), frame.iloc[:, 1].to_numpy(), values)


def _positions_of(roles: list[str], frame: Any) -> list[int]:
    """The column of each role. Order decides only where no name speaks against it."""
    if is_default(frame.columns):
        return list(range(len(roles)))
    names = [re.sub(r"[^a-z]|id$", "", str(name).lower()) for name in frame.columns]
    candidates = {}
    for role, synonyms in ROLES.items():
        exact = [place for place, name in enumerate(frame.columns) if name == role]
        candidates[role] = exact or [place for place, name in enumerate(names) if name in synonyms]
    others = [
        place
        for place, (name, dtype) in enumerate(frame.dtypes.items())
        if not (
            TIME.search(str(name)) or dtype.kind in "mM" or any(place in own for own in candidates.values())
        )
    ]
    unknown = [role for role in roles if not candidates[role]]
    if len(unknown) == len(others) == 1:
        candidates[unknown[0]] = others
    elif "rating" not in unknown or len(others) == len(unknown):
        in_order = {role: [place] for place, role in enumerate(roles)}
        if all(
            in_order[role] == candidates[role] or (role in unknown and in_order[role][0] in others)
            for role in roles
        ):
            candidates = in_order
    if unclear := [role for role in roles if len(candidates[role]) != 1]:
        raise ValueError(
            f"Which of the columns {list(frame.columns)} holds the {unclear[0]}? Name it {unclear[0]!r}"
            + (
                ", or pass the user and the item alone if every row is a like"
                if unclear == ["rating"]
                else ""
            )
        )
    return [candidates[role][0] for role in roles]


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
