"""From the files and the text that a command is given, to models, clamps and tables."""

from __future__ import annotations

import csv
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ebm.graph.model import Model
from ebm.graph.units import Binary
from ebm.io.formats import read, read_evidence
from ebm.io.saving.archive import load
from ebm.io.tables.files import DataTable, read_table
from ebm.io.text import content_suffix
from ebm.models.deep import DBN
from ebm.runtime.checks import Array

PIXEL_HINT = "For 0-255 pixels, add --threshold 127"


def open_model(path: Path, format: str | None) -> tuple[Model | DBN, Model]:
    """What to sample or score, and the model that names its units. They differ for a DBN."""
    if format is None and content_suffix(path) != ".uai":
        saved = load(path)
        if not isinstance(saved, Model | DBN):
            raise ValueError(f"{path} holds {saved!r}, which is no distribution to sample or score")
        return saved, saved.to_model() if isinstance(saved, DBN) else saved
    model = read(path, format)
    if not isinstance(model, Model):
        raise ValueError(f"{path} holds a problem with constraints, which only `ebm solve` takes")
    return model, model


def unit_names(model: Model) -> list[str]:
    """What each unit is called in files and options: ("h", 3) is h3, unless that would be ambiguous."""
    labels = model.labels
    for unit, column in zip(np.flatnonzero(~model.hidden), model.data_columns or (), strict=False):
        labels[unit] = column
    for spell in (_short_name, str):
        names = list(map(spell, labels))
        if len(set(names)) == len(names):
            return names
    return list(map(repr, labels))


def _short_name(label: Hashable) -> str:
    match label:
        case (str(group), int(number)):
            return f"{group}{number}"
    return str(label)


def assignments(option: str, texts: Sequence[str], names: Sequence[str]) -> dict[int, str]:
    """The position among `names`, and the value, of each NAME=VALUE. Commas may join several."""
    place = {name: position for position, name in enumerate(names)}
    found = {}
    for text in texts:
        for item in [text] if text.rpartition("=")[0] in place else text.split(","):
            name, equals, value = item.rpartition("=")
            name = name if name in place else name.strip()
            if not equals:
                raise ValueError(f"{option} takes NAME=VALUE, not {item!r}")
            if name not in place:
                raise ValueError(f"{option}: nothing is named {name!r}; the names begin {list(names[:8])}")
            if place[name] in found:
                raise ValueError(f"{option} names {name!r} twice")
            found[place[name]] = value.strip()
    return found


def parse_clamp(
    model: Model, texts: Sequence[str] | None, evidence: Path | None = None
) -> dict[Hashable, float] | None:
    """The values that --clamp and --evidence give."""
    if not texts and evidence is None:
        return None
    labels, names = model.labels, unit_names(model)
    clamp: dict[Hashable, float] = {}
    for unit, value in assignments("--clamp", texts or (), names).items():
        try:
            clamp[labels[unit]] = float(np.asarray_chkfinite(value, dtype=float))
        except ValueError:
            raise ValueError(f"--clamp gives {names[unit]} the value {value!r}, not a number") from None
    for variable, observed in ({} if evidence is None else read_evidence(evidence)).items():
        if clamp.setdefault(variable, observed) != observed:
            raise ValueError(f"--clamp and {evidence} disagree on the variable {variable}")
    return clamp


@dataclass(frozen=True)
class Reader:
    """The options that say how to read a table."""

    columns: list[str] | None
    exclude: list[str] | None
    header: bool | None
    threshold: float | None
    scale: float | None

    def __post_init__(self) -> None:
        if self.threshold is not None and self.scale is not None:
            raise ValueError("Give --threshold or --scale, not both")
        if not (np.isfinite(self.threshold or 0) and (self.scale is None or 0 < self.scale < np.inf)):
            raise ValueError("--threshold must be a finite number, and --scale one above zero")

    def read(self, path: Path, key: str | None, columns: Sequence[str] | None = None) -> DataTable:
        chosen = columns or _split(self.columns)
        table = read_table(path, key=key, columns=chosen, exclude=_split(self.exclude), header=self.header)
        return DataTable(self._converted(table.values), table.names)

    def _converted(self, values: Array) -> Array:
        if self.scale is not None:
            return np.true_divide(values, self.scale, dtype=np.result_type(values, np.float32))
        if self.threshold is None:
            return values
        above = values > self.threshold
        has_gaps = values.dtype.kind == "f" and np.isnan(values.min())
        return np.where(np.isnan(values), np.float32("nan"), above) if has_gaps else above

    def read_for(self, model: Model, path: Path, key: str | None) -> Array:
        """A column for each visible unit: by name where the file has the units' names, else in order."""
        visible = np.flatnonzero(~model.hidden)
        names = np.array(unit_names(model), dtype=object)[visible].tolist()
        table = self._by_name_if_possible(model, path, key, names)
        values = table.values
        if values.shape[1] != len(names):
            raise ValueError(
                f"{path} has {values.shape[1]:,} columns, but the model has {len(names):,} visible units; "
                "choose among them with --columns or --exclude"
            )
        if table.names is not None and set(table.names) == set(names) and list(table.names) != names:
            place = {name: position for position, name in enumerate(table.names)}
            values = values[:, [place[name] for name in names]]
        if all(isinstance(group.units, Binary) for group in model.groups.values() if not group.hidden):
            _require_bits(path, values)
        return values

    def _by_name_if_possible(self, model: Model, path: Path, key: str | None, names: list[str]) -> DataTable:
        if self.columns:
            return self.read(path, key)
        mismatch = None
        try:
            table = self.read(path, key, names)
            if table.names is not None:
                return table
        except ValueError as error:
            mismatch = error
        # Numbers, such as a UAI file's, and generated labels say nothing of what a column is called.
        first = model.labels[model.hidden.argmin()]
        if mismatch is None or not (isinstance(first, str) or model.data_columns):
            return self.read(path, key)
        try:
            table = self.read(path, key)
        except ValueError:
            raise mismatch from None
        if table.names is not None:
            raise mismatch
        return table


def _require_bits(path: Path, values: Array) -> None:
    faulty = (values != 0) & (values != 1) & ~np.isnan(values)
    if faulty.any():
        row, column = np.unravel_index(faulty.argmax(), faulty.shape)
        raise ValueError(
            f"{path} has {values[row, column]:g} in row {row} of the data, but a likelihood needs 0 or 1 "
            f"for binary units. {PIXEL_HINT}, without --scale; for probabilities, --threshold 0.5"
        )


def _split(options: list[str] | None) -> list[str] | None:
    """Commas separate names, as in a CSV file: quote a name that holds one."""
    return options and [name.strip() for row in csv.reader(options, skipinitialspace=True) for name in row]
