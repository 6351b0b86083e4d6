"""Match pandas objects and dicts to labels. Every entry point that takes one comes here.

An axis of a Series or DataFrame is read by label. It is read in order only where labels cannot
be meant: it is pandas' default 0, 1, 2, ..., or what it is matched to has no names.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.terms import as_slice
from ebm.runtime.checks import Array, numeric

ABSENT = -1


class Axis(NamedTuple):
    """The labels along one axis of an array."""

    labels: Sequence[Hashable]
    is_named: bool = True
    """False if the labels were generated, so that a user may know the entries only by position."""
    aliases: Sequence[Hashable] | None = None
    """A second name for each entry: the column that a unit was fitted to."""

    @classmethod
    def of_size(cls, size: int, columns: Sequence[Hashable] | None = None) -> Axis:
        """Entries that have no names, or only those of the `columns` that they were fitted to."""
        return cls(columns or range(size), is_named=False, aliases=columns)


# Both ask by attribute, since importing pandas takes longer than a small solve.
def is_frame(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 2


def is_series(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 1


def is_default(index: Sequence[Hashable]) -> bool:
    """Whether an index is 0, 1, 2, ..., which pandas supplies where the user gives no labels."""
    return list(index) == list(range(len(index)))


def names_in(index: Sequence[Hashable]) -> tuple[Hashable, ...] | None:
    """The labels of a pandas index, or None if it is the default one."""
    return None if is_default(index) else tuple(index)


def as_mapping(name: str, values: Any) -> Any:
    """A Series as a dict. Anything else is returned as it is."""
    if not is_series(values):
        return values
    return dict(zip(places(name, values.index), values.tolist(), strict=True))


def stack_rows(values: Any) -> Any:
    """A list of Series or dicts as a DataFrame with a row for each. Anything else is returned as it is."""
    if not (isinstance(values, list | tuple) and values):
        return values
    if not all(is_series(row) or isinstance(row, Mapping) for row in values):
        return values
    import pandas as pd

    rows = [as_mapping("A row", row) for row in values]
    columns = list({label: None for row in rows for label in row})
    table = [[row.get(label, np.nan) for label in columns] for row in rows]
    return pd.DataFrame(table, columns=pd.Index(columns, tupleize_cols=False))


def numbers_in(name: str, values: Any) -> Array:
    """The values of a Series or DataFrame in its own order, with NaN for every kind of missing value."""
    for position, dtype in enumerate(values.dtypes) if is_frame(values) else ():
        if dtype.kind not in "biuf" and not _holds_numbers(values.iloc[:, position]):
            column = values.columns[position]
            raise ValueError(f"The column {column!r} of {name} holds {dtype} values, not numbers")
    array = values.to_numpy()
    return numeric(name, np.where(values.isna(), np.nan, array) if array.dtype == object else array)


def _holds_numbers(column: Any) -> bool:
    return all(isinstance(value, Number | np.bool_) for value in column.dropna())


def places(name: str, labels: Iterable[Hashable]) -> dict[Hashable, int]:
    """The position of each label. A label that appears twice is refused."""
    found: dict[Hashable, int] = {}
    for place, label in enumerate(labels):
        if found.setdefault(label, place) != place:
            raise ValueError(f"{name} has the label {label!r} twice")
    return found


def in_order(given: Sequence[Hashable], axis: Axis) -> Array | None:
    """Where `given` holds each entry of `axis` if it is to be read by position, and else None."""
    size = len(axis.labels)
    if len(given) != size:
        return None
    known, keys = {*axis.labels, *(axis.aliases or ())}, set(given)
    if keys <= known:
        return None
    if is_default(given):
        return np.arange(size)
    if axis.is_named or axis.aliases or not keys.isdisjoint(known):
        return None
    return np.argsort(list(given)) if keys == set(range(size)) else np.arange(size)  # type: ignore[arg-type]


def match(name: str, given: Sequence[Hashable], axis: Axis, *, extra: bool = False) -> Array:
    """Where `given` holds each entry of `axis`, or `ABSENT`. With `extra`, it may hold other labels too."""
    if (positions := in_order(given, axis)) is not None:
        return positions
    place = places(name, given)
    positions = np.array([place.get(label, ABSENT) for label in axis.labels], dtype=np.intp)
    if axis.aliases:
        by_alias = np.array([place.get(alias, ABSENT) for alias in axis.aliases])
        positions = np.where(by_alias == ABSENT, positions, by_alias)
    if not extra and (unused := np.setdiff1d(np.arange(len(place)), positions)).size:
        label = list(place)[unused[0]]
        examples = ", ".join(map(repr, (axis.aliases or axis.labels)[:3]))
        raise ValueError(f"{name} has the unknown label {label!r}; the labels begin {examples}")
    return positions


def align(name: str, values: Any, *axes: Axis | Sequence[Hashable] | None, fill: float | None = None) -> Any:
    """A dict, Series or DataFrame as an array in the order of `axes`. Anything else is returned as it is.

    An axis of None keeps its order. `fill` stands for an absent label, which is otherwise refused.

    >>> align("bias", {"b": 2, "a": 1}, ["a", "b", "c"], fill=0.0)
    array([1., 2., 0.])
    """
    if isinstance(values, Mapping):
        indexes, array = [list(values)], numeric(name, list(values.values()))
    elif is_series(values) or is_frame(values):
        indexes, array = values.axes, numbers_in(name, values)
    else:
        return values
    for dimension, (given, labels) in enumerate(zip(indexes, axes, strict=False)):
        if labels is None:
            continue
        axis = labels if isinstance(labels, Axis) else Axis(labels)
        positions = match(name, given, axis)
        if (positions == ABSENT).any():
            if fill is None:
                missing = (axis.aliases or axis.labels)[int(positions.argmin())]
                raise ValueError(f"{name} has no value for {missing!r}")
            # ABSENT counts from the end, where the fill goes.
            array = np.insert(array.astype(np.float64), len(given), fill, axis=dimension)
        array = array.take(positions, axis=dimension)
    return array


def square(name: str, matrix: Any) -> tuple[tuple[Hashable, ...] | None, Any]:
    """A square DataFrame's labels, and its values with the columns in the order of the rows.

    The labels are None if both axes are the default. Anything else is returned as it is, without labels.
    """
    if not is_frame(matrix):
        return None, matrix
    rows, columns = places(name, matrix.index), places(name, matrix.columns)
    values = numbers_in(name, matrix)
    if rows.keys() == columns.keys():
        return names_in(matrix.index), values[:, [columns[label] for label in rows]]
    # Reading a CSV file turns the numbers in its first column into integers, and leaves its header as text.
    if {str(label) for label in rows} == columns.keys() and len(rows) == len(columns):
        return names_in(matrix.index), values[:, [columns[str(label)] for label in rows]]
    if len(rows) == len(columns) and rows.keys().isdisjoint(columns):
        for unnamed, named in (matrix.axes, matrix.axes[::-1]):
            if is_default(unnamed):
                return tuple(named), values
    odd = next(label for label in (*rows, *columns) if label not in rows or label not in columns)
    raise ValueError(f"The rows and columns of {name} must have the same labels, but only one has {odd!r}")


def rows_like(values: Any, other: Any) -> Any:
    """`values` in the row order of `other`, if both are pandas objects over the same distinct row labels."""
    if not (hasattr(values, "iloc") and hasattr(other, "iloc")) or values.index.equals(other.index):
        return values
    place = {label: row for row, label in enumerate(values.index)}
    if len(values) == len(other) == len(place) and place.keys() == set(other.index):
        return values.iloc[[place[label] for label in other.index]]
    return values


def columns_of(name: str, table: Any, axis: Axis) -> Any:
    """The columns of a DataFrame that `axis` names, as an array. Anything else is returned as it is."""
    table = stack_rows(table)
    if not is_frame(table):
        return table
    return numbers_in(name, table.iloc[:, as_slice(column_positions(name, table, axis))])


def column_positions(name: str, frame: Any, axis: Axis) -> Array:
    """Where a table of data holds each entry of `axis`. It may have other columns too."""
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    names, given = axis.aliases or axis.labels, list(frame.columns)
    positions = match(name, given, axis, extra=True)
    if axis.is_named and in_order(given, axis) is not None:
        # Data that has lost its header may well have lost its order.
        positions = np.full(len(names), ABSENT)
    elif (positions == ABSENT).all() and not (axis.is_named or axis.aliases):
        return np.arange(len(given))  # The caller refuses its width.
    if (positions == ABSENT).any():
        missing = names[int(positions.argmin())]
        raise ValueError(f"{name} has no column {missing!r}; its columns begin {given[:5]}")
    return positions
