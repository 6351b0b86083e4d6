"""Check the states, data and clamps that users pass in, and put them in the model's column order."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from ebm.graph.checks import Array, numeric
from ebm.graph.group import Group
from ebm.graph.terms import as_slice, row_chunks
from ebm.graph.units import Binary

if TYPE_CHECKING:
    from ebm.graph.model import Model


def as_states(model: Model, states: Any, name: str = "states") -> Array:
    """One state (n_units,) or many (n_rows, n_units), from an array, a mapping or a DataFrame."""
    everyone = np.arange(model.n_units)
    if is_frame(states) or isinstance(states, Mapping):
        array = _by_label(model, states, name)
        if np.isnan(array).any():
            label = model.labels[np.isnan(np.atleast_2d(array)).any(axis=0).argmax()]
            raise ValueError(f"{name} has no value for the unit {label!r}")
    else:
        array = numeric(name, states)
    if array.ndim not in (1, 2) or array.shape[-1] != model.n_units:
        raise ValueError(
            f"{name} must have a column for each of {model.n_units} units, not shape {array.shape}"
        )
    _check_values(model, np.atleast_2d(array), everyone, name)
    return array


def as_data(model: Model, data: Any, *, probabilities: bool = False) -> Array:
    """Rows of visible values (n_rows, n_visible), with NaN for missing ones, in their own dtype.

    With `probabilities`, a binary unit may take any value from 0 to 1.
    """
    visible = np.flatnonzero(~model.hidden)
    if not visible.size:
        raise ValueError("The model has no visible units to hold data")
    if is_frame(data):
        array = _frame_values(data.iloc[:, as_slice(visible_positions(model, data))], "data")
    else:
        array = numeric("data", data.toarray() if sp.issparse(data) else data)
    if array.ndim != 2 or array.shape[1] != visible.size:
        raise ValueError(
            f"data must have shape (n_rows, {visible.size}), a column per visible unit, not {array.shape}"
        )
    if not len(array):
        raise ValueError("data has no rows")
    _check_values(model, array, visible, "data", missing=True, probabilities=probabilities)
    return array


def as_clamp(model: Model, clamp: Any) -> Array:
    """Clamped values as float64 with NaN for free units: (n_units,), or (n_rows, n_units) for a batch.

    `clamp` maps labels, or whole groups, to a value or to one value per row. It may also be a
    DataFrame, or an array over all units or over the visible ones, with NaN for free units.
    """
    if clamp is None:
        return np.full(model.n_units, np.nan)
    if isinstance(clamp, Mapping) or (is_frame(clamp) and _is_labelled(model)):
        array = _by_label(model, clamp, "clamp")
    else:
        array = as_data(model, clamp) if is_frame(clamp) else numeric("clamp", clamp)
        if array.ndim in (1, 2) and array.shape[-1] == np.count_nonzero(~model.hidden):
            array = with_hidden(model, array)
        if array.ndim not in (1, 2) or array.shape[-1] != model.n_units:
            raise ValueError(
                f"clamp must map labels to values, or have a column per unit; got shape {array.shape}"
            )
    if not array.size:
        raise ValueError("clamp has no rows")
    _check_values(model, np.atleast_2d(array), np.arange(model.n_units), "clamp", missing=True)
    return array.astype(np.float64)


def with_hidden(model: Model, data: Array) -> Array:
    """Widen rows of visible values to all units, with NaN for the hidden ones."""
    states = np.full((*data.shape[:-1], model.n_units), np.nan)
    states[..., as_slice(np.flatnonzero(~model.hidden))] = data
    return states


def is_frame(data: Any) -> bool:
    # Asked by attribute, since importing pandas takes longer than a small solve.
    return hasattr(data, "columns") and hasattr(data, "iloc")


def _is_labelled(model: Model) -> bool:
    return any(group.own_labels is not None for group in model.groups.values() if not group.hidden)


def _by_label(model: Model, values: Any, name: str) -> Array:
    """Spread values keyed by label over all units, with NaN where none is given."""
    if is_frame(values):
        _require_distinct(values)
        array = np.full((len(values), model.n_units), np.nan)
        array[:, [model.index(label) for label in values.columns]] = _frame_values(values, name)
        return array
    entries = []
    for key, value in values.items():
        units = key.indices if isinstance(key, Group) else np.array(model.index(key))
        entries.append((units, numeric(f"{name}[{key!r}]", value)))
    rows = {value.shape[: value.ndim - units.ndim] for units, value in entries if value.ndim > units.ndim}
    if len(rows) > 1 or any(len(shape) > 1 for shape in rows):
        raise ValueError(f"{name} must give each unit one value, or one per row; found shapes {sorted(rows)}")
    array = np.full((*next(iter(rows), ()), model.n_units), np.nan)
    for units, value in entries:
        if units.ndim and value.ndim and value.shape[-1] != units.size:
            raise ValueError(f"{name} gives {value.shape[-1]} values for a group of {units.size} units")
        array[..., units] = value
    return array


def visible_positions(model: Model, frame: Any) -> Array:
    """Where a frame holds the visible units: by name if the units have names, else in order."""
    _require_distinct(frame)
    labels, given, visible = model.labels, set(frame.columns), np.flatnonzero(~model.hidden)
    names: list[Hashable] = list(model.data_columns or (labels[unit] for unit in visible))
    if model.data_columns is None and not _is_labelled(model) and given.isdisjoint(names):
        return np.arange(len(frame.columns))
    if absent := [name for name in names if name not in given]:
        raise ValueError(f"data has no column {absent[0]!r}; its columns begin {list(frame.columns[:5])}")
    position = {name: place for place, name in enumerate(frame.columns)}
    return np.array([position[name] for name in names])


def _require_distinct(frame: Any) -> None:
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")


def _frame_values(frame: Any, name: str) -> Array:
    for column, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"The column {column!r} of {name} holds {dtype} values, not numbers")
    array = frame.to_numpy()
    return frame.to_numpy(dtype=np.float64, na_value=np.nan) if array.dtype == object else array


def _check_values(
    model: Model, table: Array, units: Array, name: str, *, missing: bool = False, probabilities: bool = False
) -> None:
    """Refuse the first value that its unit cannot take. `units` says whose column each is."""
    group_of = model.group_of[units]
    for number, group in enumerate(model.groups.values()):
        columns = np.flatnonzero(group_of == number)
        span, binary = as_slice(columns), isinstance(group.units, Binary)
        for rows in row_chunks(len(table), columns.size):
            values = table[rows, span]
            fine = (values >= 0) & (values <= 1) if probabilities and binary else group.units.allows(values)
            if missing and values.dtype.kind == "f":
                fine = fine | np.isnan(values)
            if fine.all():
                continue
            row, column = np.argwhere(~fine)[0]
            value, label = values[row, column], model.labels[units[columns[column]]]
            takes = f"takes {_describe(group.units.values)}" if group.units.values else "cannot take it"
            pixels = binary and name == "data" and values.min() >= 0 and 16 <= values.max() <= 255
            raise ValueError(
                f"{name} has {value} in row {rows.start + row} for the unit {label!r}, "
                f"but {group.units!r} {takes}"
                + (". For 0-255 pixels, pass data > 127 or data / 255" if pixels else "")
            )


def _describe(values: tuple[float, ...]) -> str:
    return " or ".join(map(str, values)) if len(values) < 5 else f"{values[0]} to {values[-1]}"
