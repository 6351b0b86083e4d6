"""Check the states, data and clamps that users pass in, and put them in the model's column order."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from ebm.graph.factor_graph import FactorGraph
from ebm.graph.group import Group
from ebm.graph.labels import (
    Axis,
    align,
    column_positions,
    columns_of,
    in_order,
    is_frame,
    is_series,
    names_in,
    numbers_in,
    places,
    rows_like,
    stack_rows,
)
from ebm.graph.terms import as_slice, row_chunks
from ebm.graph.units import Binary
from ebm.runtime.checks import Array, numeric


def as_states(model: FactorGraph, states: Any, name: str = "states") -> Array:
    """One state (n_units,) or many (n_rows, n_units), from an array, a mapping or a pandas object."""
    states = stack_rows(states)
    if is_frame(states) or is_series(states) or isinstance(states, Mapping):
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
    _check_values(model, np.atleast_2d(array), np.arange(model.n_units), name)
    return array


def as_data(model: FactorGraph, data: Any, *, probabilities: bool = False) -> Array:
    """Rows of visible values (n_rows, n_visible), with NaN for missing ones, in their own dtype.

    With `probabilities`, a binary unit may take any value from 0 to 1.
    """
    visible = np.flatnonzero(~model.hidden)
    if not visible.size:
        raise ValueError("The model has no visible units to hold data")
    data = stack_rows(data)
    if is_frame(data):
        array = columns_of("data", data, _axis(model, ~model.hidden))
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


def as_clamp(model: FactorGraph, clamp: Any) -> Array:
    """Clamped values as float64 with NaN for free units: (n_units,), or (n_rows, n_units) for a batch.

    `clamp` maps labels, or whole groups, to a value or to one value per row. It may also be a
    Series, a DataFrame, or an array over all units or over the visible ones, with NaN for free units.
    """
    if clamp is None:
        return np.full(model.n_units, np.nan)
    clamp = stack_rows(clamp)
    if isinstance(clamp, Mapping) or is_series(clamp) or (is_frame(clamp) and not _is_data(model, clamp)):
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


def with_hidden(model: FactorGraph, data: Array) -> Array:
    """Widen rows of visible values to all units, with NaN for the hidden ones."""
    states = np.full((*data.shape[:-1], model.n_units), np.nan)
    states[..., as_slice(np.flatnonzero(~model.hidden))] = data
    return states


def visible_positions(model: FactorGraph, frame: Any) -> Array:
    """Where a frame holds the visible units: by name if the units have names, else in order."""
    return column_positions("data", frame, _axis(model, ~model.hidden))


def remember_columns(model: FactorGraph, frame: Any) -> None:
    """Let visible units without names take the columns in order, and from then on by name."""
    if model.data_columns or _is_labelled(model) or len(frame.columns) != np.count_nonzero(~model.hidden):
        return
    if set(frame.columns).isdisjoint(model.labels):
        model.data_columns = names_in(frame.columns)


def _is_labelled(model: FactorGraph) -> bool:
    return any(group.own_labels is not None for group in model.groups.values() if not group.hidden)


def _is_data(model: FactorGraph, frame: Any) -> bool:
    """Whether a clamp is a table like the one that the model was fitted to, which may have other columns."""
    given, names = set(frame.columns), set(model.data_columns or ())
    return bool(names) and names <= given and (given - names).isdisjoint(model.labels)


def _axis(model: FactorGraph, chosen: Array) -> Axis:
    """The labels of the units in a mask."""
    labels, aliases = model.labels, model.labels
    for unit, name in zip(np.flatnonzero(~model.hidden), model.data_columns or (), strict=False):
        aliases[unit] = name
    return Axis(
        list(itertools.compress(labels, chosen)),
        _is_labelled(model),
        list(itertools.compress(aliases, chosen)) if model.data_columns else None,
    )


def _by_label(model: FactorGraph, values: Any, name: str) -> Array:
    """Spread values keyed by label over all units, with NaN where none is given."""
    if isinstance(values, Mapping):
        return _from_mapping(model, values, name)
    given, numbers = list(places(name, values.axes[-1])), numbers_in(name, values)
    array = np.full((*numbers.shape[:-1], model.n_units), np.nan)
    for chosen in (np.ones(model.n_units, dtype=bool), ~model.hidden):
        if (positions := in_order(given, _axis(model, chosen))) is not None:
            array[..., chosen] = numbers[..., positions]
            return array
    array[..., [model.index(label) for label in given]] = numbers
    return array


def _from_mapping(model: FactorGraph, values: Mapping[Any, Any], name: str) -> Array:
    entries, first_table = [], None
    for key, value in values.items():
        title, is_group = f"{name}[{key!r}]", isinstance(key, Group)
        if is_frame(value) or (is_series(value) and not is_group):
            first_table = value if first_table is None else first_table
            value = rows_like(value, first_table)
        axes = [key.axis] if is_group else []
        value = align(title, value, *([None, *axes] if is_frame(value) else axes), fill=np.nan)
        entries.append((key.indices if is_group else np.array(model.index(key)), numeric(title, value)))
    rows = {value.shape[: value.ndim - units.ndim] for units, value in entries if value.ndim > units.ndim}
    if len(rows) > 1 or any(len(shape) > 1 for shape in rows):
        raise ValueError(f"{name} must give each unit one value, or one per row; found shapes {sorted(rows)}")
    array = np.full((*next(iter(rows), ()), model.n_units), np.nan)
    for units, value in entries:
        if units.ndim and value.ndim and value.shape[-1] != units.size:
            raise ValueError(f"{name} gives {value.shape[-1]} values for a group of {units.size} units")
        array[..., units] = value
    return array


def _check_values(
    model: FactorGraph,
    table: Array,
    units: Array,
    name: str,
    *,
    missing: bool = False,
    probabilities: bool = False,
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
