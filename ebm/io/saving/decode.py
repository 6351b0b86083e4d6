"""Rebuild a model from what `encode` made of it.

Nothing in the file is trusted. The model is built through its public methods, and every index
is checked first, as the kernels check none.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ebm.graph.factor_graph import Declaration
from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.graph.terms import Edges, Term
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, Unit
from ebm.graph.wiring import label_block
from ebm.io.saving.container import Record
from ebm.io.saving.custom import check_supplied, fingerprint, require_same
from ebm.io.saving.encode import CLASSES, require_sound
from ebm.io.saving.labels import decode_label, decode_labels
from ebm.runtime.checks import Array


def decode_model(record: Record, supplied: Mapping[str, Any]) -> Model:
    """The model in `record`. `supplied` maps names to the user's functions, unit types and terms."""
    check_supplied(record["custom"], supplied)
    # The constructors of RBM and BoltzmannMachine only add groups and terms, which the record has.
    model = object.__new__(CLASSES[record["class"]])
    Model.__init__(model, record["offset"])
    decoder = _Decoder(model, supplied)
    decoder.declare(record["groups"])
    model.terms = [decoder.term(stored) for stored in record["terms"]]
    for term in model.terms:
        label_block(model, term)
    if record["data_columns"] is not None:
        model.data_columns = tuple(map(decode_label, record["data_columns"]))
    require_sound(model)
    return model


class _Decoder:
    def __init__(self, model: Model, supplied: Mapping[str, Any]) -> None:
        self.model = model
        self.supplied = supplied
        self.groups: dict[int, Group] = {}

    @functools.cached_property
    def labels(self) -> list[Hashable]:
        return self.model.labels

    def declare(self, records: list[Record]) -> None:
        n_units = sum(record["indices"].size for record in records)
        declarations = [self.declaration(record, n_units) for record in records]
        if not np.bincount(np.concatenate([d.positions for d in declarations]), minlength=n_units).all():
            raise ValueError("two groups claim the same unit")
        if len({declared.name for declared in declarations}) < len(declarations):
            raise ValueError("two groups have the same name")
        self.groups = dict(enumerate(self.model.declare(declarations)))

    def declaration(self, record: Record, n_units: int) -> Declaration:
        name = decode_label(record["name"])
        labels = decode_labels(record["labels"])
        units = self.units(record["units"])
        positions = _indices(record["indices"], n_units)
        size = positions.size if labels is None else len(labels)
        if not size or positions.shape != (size,) or record["bias"].size != size * units.width:
            raise ValueError(f"the units, labels and biases of group {name!r} differ in number")
        return Declaration(name, units, record["hidden"], positions, labels, record["bias"])

    def units(self, record: Record) -> Unit:
        match record["kind"]:
            case "binary":
                return Binary()
            case "spin":
                return Spin()
            case "categorical":
                return Categorical(record["k"])
            case "gaussian":
                return Gaussian(record["variance"])
            case "custom":
                units = self.supplied[record["custom"]]
                require_same(record["custom"], fingerprint(units), record["fingerprint"])
                return units
        raise ValueError(f"this version of ebm knows no unit type {record['kind']!r}")

    def term(self, record: Record) -> Term:
        if record["kind"] == "function" and record["custom"] not in self.supplied:
            # Fitting the table's entries freely would not be fitting the function's parameters.
            record = record | {"kind": "table", "frozen": True}
        term = self.add(record)
        if record["kind"] in ("function", "custom"):
            require_same(record["custom"], fingerprint(term), record["fingerprint"])
        term.frozen = bool(record["frozen"])
        return term

    def add(self, record: Record) -> Term:
        model = self.model
        match record["kind"]:
            case "bias":
                return self.groups[record["group"]].terms[0]
            case "variance":
                return self.groups[record["group"]].terms[1]
            case "edges":
                first, second = (_indices(record[end], model.n_features) for end in ("first", "second"))
                return model.add_term(Edges(first, second, record["weights"]))
            case "block":
                rows, columns = self.groups[record["first"]], self.groups[record["second"]]
                if record["weights"].shape != (rows.columns.size, columns.columns.size):
                    raise ValueError(f"the weights between {rows!r} and {columns!r} have the wrong shape")
                return model.connect(rows, columns, weights=record["weights"])
            case "table":
                return model.add_factor(record["table"], self.scopes(record), name=record["name"])
            case "function":
                function = self.supplied[record["custom"]]
                return model.add_factor(function, self.scopes(record), record["params"], name=record["name"])
            case "custom":
                # A copy, so that loading leaves the caller's own parameters alone.
                term = copy.deepcopy(self.supplied[record["custom"]])
                term.parameters = record["params"]
                return model.add_term(term)
        raise ValueError(f"this version of ebm knows no term {record['kind']!r}")

    def scopes(self, record: Record) -> list[list[Hashable]]:
        members = _indices(record["scopes"], self.model.n_units).tolist()
        return [[self.labels[unit] for unit in scope] for scope in members]


def _indices(array: Array, limit: int) -> Array:
    if array.dtype.kind not in "iu" or ((array < 0) | (array >= limit)).any():
        raise ValueError(f"an index is not a whole number from 0 to {limit - 1}")
    return array.astype(np.int64)
