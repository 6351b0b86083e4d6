"""The model that `ebm train` builds for a table: a unit type for each column, and the wiring."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ebm.cli.inputs import PIXEL_HINT, assignments
from ebm.graph.factor_graph import Declaration
from ebm.graph.model import Model
from ebm.graph.terms import row_chunks
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, Unit
from ebm.io.tables.files import DataTable
from ebm.models.deep import DBN
from ebm.models.machines import RBM, BoltzmannMachine
from ebm.runtime.checks import Array

TYPES = ("binary", "spin", "categorical", "gaussian")
LARGEST_CODE = 255
"""Whole numbers up to this could be categories, counts or pixels, so the user has to say which."""
FEWEST_HIDDEN, MOST_HIDDEN = 8, 500


def choose_units(table: DataTable, options: Sequence[str]) -> list[Unit]:
    """A type for each column: as `--units` says, of all columns or of named ones, or else from its values."""
    names = table.names or [str(position) for position in range(table.values.shape[1])]
    general = [option for option in options if "=" not in option]
    named = assignments("--units", [option for option in options if "=" in option], names)
    if len(general) > 1:
        raise ValueError("--units takes one type for all columns, and NAME=TYPE for any exceptions")
    for kind in (*general, *named.values()):
        if kind not in TYPES:
            raise ValueError(f"--units must be one of {', '.join(TYPES)}, not {kind!r}")
    low, high, is_whole, has_zero = _column_ranges(table.values)
    if (empty := np.flatnonzero(np.isnan(low))).size:
        raise ValueError(f"Column {names[empty[0]]!r} has no values; leave it out with --exclude")
    is_spin = is_whole & ~has_zero & (low >= -1) & (high <= 1)
    is_bounded = (low >= 0) & (high <= 1)
    others = [column for column in range(len(names)) if column not in named]

    def guess(column: int) -> str:
        if is_spin[column] and (low[column] < 0 or all_spins):
            return "spin"
        if is_bounded[column] and (is_whole[column] or all_bounded):
            return "binary"
        if is_whole[column] and 0 <= low[column] <= high[column] <= LARGEST_CODE:
            raise ValueError(
                f"Column {names[column]!r} holds whole numbers from {low[column]:g} to {high[column]:g}. "
                "Say what they are: --units categorical or --units gaussian, or --units NAME=TYPE for one "
                f"column. {PIXEL_HINT} or --scale 255"
            )
        return "gaussian"

    all_bounded = is_bounded[others].all()
    all_spins = is_spin[others].all() and not all_bounded
    kinds = [named.get(column) or (general[0] if general else guess(column)) for column in range(len(names))]
    if "binary" in general and not all_bounded:
        column = others[is_bounded[others].argmin()]
        raise ValueError(
            f"Column {names[column]!r} runs from {low[column]:g} to {high[column]:g}, but binary units take "
            f"0 to 1. {PIXEL_HINT} or --scale 255"
        )
    # Columns that are categorical alike, such as a sequence's sites, share one alphabet.
    highest = np.where([column in named for column in range(len(names))], high, high[others].max(initial=0))
    plain: dict[str, Unit] = {"binary": Binary(), "spin": Spin(), "gaussian": Gaussian()}
    return [
        plain.get(kind) or Categorical(int(max(top, 1)) + 1) for kind, top in zip(kinds, highest, strict=True)
    ]


def _column_ranges(values: Array) -> tuple[Array, Array, Array, Array]:
    """For each column: its least and greatest value, whether all are whole, and whether any is zero."""
    low, high = (reduce(values).astype(float) for reduce in (np.fmin.reduce, np.fmax.reduce))
    if np.isinf([low, high]).any():
        raise ValueError("The data holds an infinite value; leave its cell empty to mark it as missing")
    is_whole, has_zero = np.ones(values.shape[1], bool), np.zeros(values.shape[1], bool)
    for rows in row_chunks(*values.shape):
        has_zero |= (values[rows] == 0).any(axis=0)
        if values.dtype.kind == "f":
            is_whole &= ~(np.floor(values[rows]) < values[rows]).any(axis=0)
    return low, high, is_whole, has_zero


def hidden_sizes(kind: str, option: str | None) -> list[int]:
    parts = [] if option is None else [part.strip() for part in option.split(",")]
    if not all(part.isdecimal() for part in parts):
        raise ValueError(f"--hidden takes whole numbers, such as 500 or, for a DBN, 500,200; not {option!r}")
    if len(parts) > 1 and kind != "dbn":
        raise ValueError(f"--hidden {option} names several layers, which needs --model dbn")
    return list(map(int, parts))


def _default_hidden(units: list[Unit]) -> int:
    return int(np.clip(len(units), FEWEST_HIDDEN, MOST_HIDDEN))


def build_dbn(units: list[Unit], names: Sequence[str] | None, sizes: list[int]) -> DBN:
    kinds = set(map(type_name, units))
    if kinds not in ({"binary"}, {"gaussian"}):
        raise ValueError(
            f"A DBN's columns are all binary or all Gaussian, but these are {' and '.join(sorted(kinds))}; "
            "pass --units gaussian, or --exclude some"
        )
    return DBN([names or len(units), *(sizes or [_default_hidden(units)] * 2)], units[0])


def build(kind: str, units: list[Unit], names: Sequence[str] | None, n_hidden: int | None) -> Model:
    """An "rbm" or a fully connected "bm". Its hidden units are spins beside spins, and else binary."""
    if n_hidden is None:
        n_hidden = _default_hidden(units) if kind == "rbm" else 0
    if kind == "rbm" and not n_hidden:
        raise ValueError("An RBM needs hidden units; for a model without any, use --model bm")
    columns: dict[Unit, list[int]] = defaultdict(list)
    for column, own in enumerate(units):
        columns[own].append(column)
    hidden = Spin() if list(columns) == [Spin()] else Binary()
    if len(columns) == 1 and kind == "rbm":
        return RBM(names or len(units), n_hidden, units[0], hidden)
    if len(columns) == 1 and (units[0] == hidden or not n_hidden):
        return BoltzmannMachine(names or len(units), n_hidden, units[0])

    labels: Sequence[Hashable] = names or [("v", column) for column in range(len(units))]
    model = Model()
    groups = [
        Declaration(type_name(own), own, False, np.array(at), [labels[column] for column in at])
        for own, at in columns.items()
    ]
    visible = model.declare(groups)
    inner = [model.add_units("h", n_hidden, hidden, hidden=True)] if n_hidden else []
    everything = itertools.combinations_with_replacement(visible + inner, 2)
    for first, second in itertools.product(visible, inner) if kind == "rbm" else everything:
        model.connect(first, second)
    return model


def type_name(units: Unit) -> str:
    return type(units).__name__.lower() + (f" of {units.k}" if isinstance(units, Categorical) else "")
