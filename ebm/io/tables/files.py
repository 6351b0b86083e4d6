"""Tables of data in .npy, .npz, CSV and TSV files."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.io.atomic import FilePath, atomic_write
from ebm.io.tables.columns import Selection, require_distinct
from ebm.io.tables.delimited import parse_delimited, write_delimited
from ebm.io.text import PARSE_ERRORS, content_suffix, read_text, require_within_limit
from ebm.runtime.checks import Array, numeric

NAMES = "names"
"""The array of an .npz file that holds the column names."""
TRAINING_KEYS = ("train", "x_train")
WRITABLE = (".npy", ".npz", ".csv", ".tsv")


@dataclass(frozen=True, eq=False)
class DataTable:
    """`values` (n_rows, n_columns) in their own dtype, and the columns' `names` if the file has any."""

    values: Array
    names: tuple[str, ...] | None


def read_table(
    path: FilePath,
    *,
    key: str | None = None,
    columns: Iterable[str | int] | None = None,
    exclude: Iterable[str | int] | None = None,
    header: bool | None = None,
) -> DataTable:
    """Read rows of numbers from an .npy or .npz file, or from delimited text, where empty cells are NaN.

    `key` picks an array of an .npz file. `columns` and `exclude` take names or, where the file
    has none, positions from 0. `header` says whether text starts with names, if that is unclear.
    """
    suffix = content_suffix(path)
    selection = Selection(columns, exclude)
    if key is not None and suffix != ".npz":
        raise ValueError(f"`key` picks an array of an .npz file, which {path} is not")
    content = _load(path, key) if suffix in (".npy", ".npz") else read_text(path)
    try:
        if isinstance(content, str):
            return DataTable(*parse_delimited(content, selection, header))
        return _from_array(*content, selection)
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from None


def write_table(path: FilePath, values: ArrayLike, labels: Iterable[Hashable]) -> None:
    """Write `values` (n_rows, n_labels) atomically, as the suffix says: .npy, .npz, .csv or .tsv.

    Each column is named ``str(label)``, except in an .npy file, which holds no names.
    """
    suffix = Path(path).suffix.lower()
    table = numeric("values", values)
    names = list(map(str, labels))
    if suffix not in WRITABLE:
        raise ValueError(f"Cannot write a table to {path}: its name must end in one of {', '.join(WRITABLE)}")
    if table.ndim != 2 or table.shape[1] != len(names):
        raise ValueError(f"values must have a column for each of {len(names)} labels, not {table.shape}")
    if suffix != ".npy":
        require_distinct(names)
    with atomic_write(path) as file:
        if suffix == ".npy":
            np.save(file, table)
        elif suffix == ".npz":
            np.savez(file, values=table, names=np.array(names))
        else:
            write_delimited(file, table, names, "\t" if suffix == ".tsv" else ",")


def _load(path: FilePath, key: str | None) -> tuple[Array, Array]:
    """The chosen array of a NumPy file, and the names stored beside it, if any."""

    def unpack(read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except PARSE_ERRORS as error:
            raise ValueError(f"{path} is damaged, or is not a NumPy file of plain numbers: {error}") from None

    with Path(path).open("rb") as file:
        content = unpack(np.load, file)
        if isinstance(content, np.ndarray):
            return content, np.array([])
        if any(member.compress_type for member in content.zip.infolist()):
            require_within_limit(path, sum(member.file_size for member in content.zip.infolist()))
        key = _choose_key(path, content.files, key)
        # In other people's files, an array called "names" may mean anything.
        names = unpack(content.get, NAMES) if set(content.files) == {"values", NAMES} else []
        return np.asarray(unpack(content.get, key)), np.asarray(names)


def _choose_key(path: FilePath, keys: list[str], key: str | None) -> str:
    if key is None:
        arrays = [name for name in keys if name != NAMES]
        likely = arrays if len(arrays) == 1 else [name for name in arrays if name.lower() in TRAINING_KEYS]
        if len(likely) != 1:
            raise ValueError(f"{path} holds the arrays {keys}; pick one with `key`")
        return likely[0]
    if key not in keys:
        raise ValueError(f"{path} has no array {key!r}; it holds {keys}")
    return key


def _from_array(array: Array, stored_names: Array, selection: Selection) -> DataTable:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"values: expected real numbers, but found the type {array.dtype}")
    if array.ndim < 2 or not array.size:
        raise ValueError(f"shape: expected (n_rows, n_columns) or a stack of images, but found {array.shape}")
    # Numba takes only the machine's own byte order.
    values = array.reshape(len(array), -1).astype(array.dtype.newbyteorder("="), copy=False)
    width = values.shape[1]
    named = stored_names.shape == (width,)
    names = list(map(str, stored_names if named else range(width)))
    kept = selection.positions(names)
    if kept != list(range(width)):
        values = values[:, kept]
    return DataTable(values, tuple(names[position] for position in kept) if named else None)
