"""The user's own code in a saved model: factor functions, unit types and terms.

A file holds no code. For each such object it holds a name, under which the caller supplies the
object again, and a fingerprint, which shows up a wrong one.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.factors import Factor, Function, Tabular
from ebm.graph.terms import Edges, Term
from ebm.graph.units import Unit
from ebm.io.saving.container import Record
from ebm.runtime.checks import Array

EXPECTED = {
    "function": "the function",
    "unit": "an instance of the unit type",
    "term": "an instance of the term",
}


class Catalogue:
    """Names the user's objects while a model is encoded."""

    def __init__(self) -> None:
        self.entries: dict[str, Record] = {}
        self._names: dict[tuple[str, Hashable], str] = {}

    def add(self, kind: str, name: str, identity: Hashable, *, required: bool = True) -> str:
        """The name to supply an object under. Different objects of one name get "#2", "#3" and so on."""
        if (name, identity) not in self._names:
            free = name
            number = 1
            while free in self.entries:
                number += 1
                free = f"{name}#{number}"
            self._names[name, identity] = free
            self.entries[free] = {"name": free, "kind": kind, "required": False}
        entry = self.entries[self._names[name, identity]]
        entry["required"] |= required
        return entry["name"]


def check_supplied(entries: list[Record], supplied: Mapping[str, Any]) -> None:
    """Refuse objects that are missing, unasked for or of the wrong kind."""
    kinds = {entry["name"]: entry["kind"] for entry in entries}
    for name, given in supplied.items():
        if name not in kinds:
            raise ValueError(f"functions has {name!r}, but the names in the file are {list(kinds)}")
        fits = {"function": callable(given), "unit": isinstance(given, Unit), "term": isinstance(given, Term)}
        if not fits[kinds[name]]:
            raise ValueError(f"functions[{name!r}] must be {EXPECTED[kinds[name]]}, not {given!r}")
    if missing := [entry["name"] for entry in entries if entry["required"] and entry["name"] not in supplied]:
        wanted = ", ".join(f"{name!r}: <{EXPECTED[kinds[name]]}>" for name in missing)
        raise ValueError(
            f"the model uses code that a file cannot hold. Pass it: ebm.load(path, functions={{{wanted}}})"
        )


def fingerprint(custom: Unit | Term) -> Array:
    """Numbers that depend on how a unit type or a term behaves."""
    if isinstance(custom, Unit):
        values = np.array(custom.values or [0.5], dtype=np.float64)
        with np.errstate(all="ignore"):
            pieces: list[ArrayLike] = [custom.width, values, custom.energy(values)]
    else:
        pieces = [piece for part in custom.parts() for piece in _traits(part)]
    return np.concatenate([np.zeros(0), *map(np.ravel, pieces)], dtype=np.float64)


def _traits(part: Term) -> list[ArrayLike]:
    if isinstance(part, Tabular):
        return [part.columns, part.table]
    if isinstance(part, Function):
        # The state at which every function was tried when its factor was built.
        probe = np.array([units.values[-1] if units.values else 0.5 for units in part.units])
        return [part.columns, part.call(probe)]
    if isinstance(part, Edges):
        return list(part.pairs())
    return [part.columns, part.parameters] if isinstance(part, Factor) else [part.parameters]


def require_same(name: str, found: Array, saved: Array) -> None:
    # The tolerance allows for another machine's exp and log.
    if found.shape != saved.shape or not np.allclose(found, saved, rtol=1e-9, atol=1e-12, equal_nan=True):
        raise ValueError(f"functions[{name!r}] gives other energies than the one that was saved")
