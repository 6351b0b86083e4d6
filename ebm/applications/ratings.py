"""A table of (user, item, rating) as a sparse matrix."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.applications.application import python_values
from ebm.graph.labels import is_default, is_frame, is_series
from ebm.runtime.checks import Array

ROLES = {
    "user": ("user", "customer", "member", "reviewer"),
    "item": ("item", "movie", "film", "product", "book", "song"),
    "rating": ("rating", "stars", "score", "like", "liked"),
}
"""The names by which a column is known, whatever its case, and with or without "id"."""
TIME = re.compile(r"time|date|stamp|_at$|^ts$", re.IGNORECASE)


class RatingColumns(NamedTuple):
    users: Array
    items: Array
    ratings: Array


def as_table(table: Any, *, with_ratings: bool = True) -> RatingColumns:
    """The user, the item and the rating, by name or in that order. With two columns, every rating is 1."""
    import pandas as pd

    if is_series(table) and table.index.nlevels == 2:
        table = table.reset_index()
    if isinstance(table, str) or not np.iterable(table):
        raise TypeError(f"Ratings come as a DataFrame, or as rows of (user, item, rating), not {table!r}")
    frame: Any = table if is_frame(table) else pd.DataFrame(table)
    if frame.shape[1] < 2 or frame.empty:
        raise ValueError(f"The table needs rows of (user, item) or (user, item, rating), not {frame.shape}")
    n_roles = min(frame.shape[1], 3 if with_ratings else 2)
    frame = frame.iloc[:, _positions_of(list(ROLES)[:n_roles], frame)]
    is_nameless = frame.iloc[:, :2].isna().any(axis=1).to_numpy()
    if is_nameless.any():
        raise ValueError(f"Row {is_nameless.argmax():,} of the table has no user or no item")
    given = frame.iloc[:, 2] if frame.shape[1] > 2 else pd.Series(1.0, frame.index)
    values = pd.to_numeric(given, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_wrong = ~np.isfinite(values) & given.notna().to_numpy()
    if is_wrong.any():
        row = int(is_wrong.argmax())
        raise ValueError(f"Row {row:,} of the table has the rating {given.iloc[row]!r}, not a number")
    return RatingColumns(frame.iloc[:, 0].to_numpy(), frame.iloc[:, 1].to_numpy(), values)


def _positions_of(roles: list[str], frame: Any) -> list[int]:
    """The column of each role. Position decides only if no column's name contradicts it."""
    if is_default(frame.columns):
        return list(range(len(roles)))
    names = [re.sub(r"[^a-z]|id$", "", str(name).lower()) for name in frame.columns]
    candidates = {}
    for role, synonyms in ROLES.items():
        exact = [place for place, name in enumerate(frame.columns) if name == role]
        candidates[role] = exact or [place for place, name in enumerate(names) if name in synonyms]
    named = {place for places in candidates.values() for place in places}
    is_time = [TIME.search(str(name)) or dtype.kind in "mM" for name, dtype in frame.dtypes.items()]
    others = [place for place in range(len(names)) if place not in named and not is_time[place]]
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
        advice = f"Name it {unclear[0]!r}"
        if unclear == ["rating"]:
            advice += ", or pass the user and the item alone if every row is a like"
        raise ValueError(f"Which of the columns {list(frame.columns)} holds the {unclear[0]}? {advice}")
    return [candidates[role][0] for role in roles]


def distinct(names: Array) -> tuple[Hashable, ...]:
    """In order of first appearance."""
    import pandas as pd

    return python_values(pd.Series(names).unique())


def positions(names: Any, known: tuple[Hashable, ...]) -> Array:
    """Where each name lies in `known`, or -1."""
    import pandas as pd

    return pd.Index(known, tupleize_cols=False).get_indexer(pd.Index(names, tupleize_cols=False))


def as_matrix(table: RatingColumns, users: tuple[Hashable, ...], items: tuple[Hashable, ...]) -> sp.csr_array:
    """A row per user, in which a stored 0 is a rating. NaN ratings and other items are left out."""
    rows, columns = positions(table.users, users), positions(table.items, items)
    kept = np.flatnonzero((columns >= 0) & ~np.isnan(table.ratings))
    flat = rows[kept] * len(items) + columns[kept]
    cells, first, inverse = np.unique(flat, return_index=True, return_inverse=True)
    values = table.ratings[kept[first]]
    if (clashes := np.flatnonzero(table.ratings[kept] != values[inverse])).size:
        row = kept[clashes[0]]
        raise ValueError(
            f"The user {users[rows[row]]!r} rates the item {items[columns[row]]!r} both "
            f"{values[inverse[clashes[0]]]:g} and {table.ratings[row]:g}; keep one rating for each pair"
        )
    starts = np.searchsorted(cells, np.arange(len(users) + 1) * len(items))
    return sp.csr_array((values, cells % len(items), starts), shape=(len(users), len(items)))


def row_of_entries(matrix: sp.csr_array) -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def to_dense(matrix: sp.csr_array, blank: Array | float) -> Array:
    """A dense float32 copy, with `blank` (one value, or one per item) where nothing is stored."""
    dense = np.full(matrix.shape, blank, np.float32)
    dense[row_of_entries(matrix), matrix.indices] = matrix.data
    return dense
