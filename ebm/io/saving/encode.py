"""A model as a tree of JSON values and arrays. `decode` is the way back."""

from __future__ import annotations

import functools
import warnings

import numpy as np

from ebm.graph.factors import CompiledFunction, Factor, Table, TabulatedFunction
from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.graph.terms import Block, Edges, Term
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, Unit
from ebm.io.saving.container import Record
from ebm.io.saving.custom import Catalogue, fingerprint
from ebm.io.saving.labels import encode_label, encode_labels
from ebm.models.deep import DBM
from ebm.models.machines import RBM, BoltzmannMachine
from ebm.runtime.checks import Array

CLASSES: dict[str, type[Model]] = {kind.__name__: kind for kind in (Model, RBM, BoltzmannMachine, DBM)}


def encode_model(model: Model) -> Record:
    """Everything that `decode_model` needs. The arrays are the model's own, not copies."""
    if not isinstance(model, Model):
        raise TypeError(f"Only a Model can be saved, not {model!r}; the call is save(model, path)")
    require_sound(model)
    encoder = _Encoder(model)
    return {
        "class": _class_name(model),
        "offset": float(model.offset),
        "data_columns": encode_labels(model.data_columns),
        "groups": [encoder.group(group) for group in model.groups.values()],
        "terms": [encoder.term(term) | {"frozen": bool(term.frozen)} for term in model.terms],
        "custom": list(encoder.catalogue.entries.values()),
    }


def require_sound(model: Model) -> None:
    """Saving and loading make the same check, so that whatever is saved also loads."""
    model.validate()
    listed = set(map(id, model.terms))
    own = {id(term) for group in model.groups.values() for term in group.terms}
    if len(listed) < len(model.terms) or not own <= listed:
        raise ValueError("A model must list each of its terms once, including its biases and variances")


def _class_name(model: Model) -> str:
    built_in = next(base for base in type(model).__mro__ if base in CLASSES.values())
    if built_in is not type(model):
        warnings.warn(
            f"{type(model).__name__} is saved as {built_in.__name__}, without its own methods or attributes",
            stacklevel=4,
        )
    return built_in.__name__


class _Encoder:
    """Types are compared exactly throughout: a subclass of a built-in one is the user's code."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.groups = list(model.groups.values())
        self.catalogue = Catalogue()
        self.group_terms = {
            id(term): {"kind": "bias" if term is group.bias else "variance", "group": number}
            for number, group in enumerate(self.groups)
            for term in group.terms
        }

    @functools.cached_property
    def unit_of(self) -> Array:
        return self.model.unit_of

    def group(self, group: Group) -> Record:
        return {
            "name": encode_label(group.name),
            "units": self.units(group.units),
            "hidden": bool(group.hidden),
            "indices": group.indices.astype(np.int32),
            "labels": encode_labels(group.own_labels),
            "bias": group.bias.parameters,
        }

    def units(self, units: Unit) -> Record:
        if type(units) is Binary:
            return {"kind": "binary"}
        if type(units) is Spin:
            return {"kind": "spin"}
        if type(units) is Categorical:
            return {"kind": "categorical", "k": units.k}
        if type(units) is Gaussian:
            return {"kind": "gaussian", "variance": units.variance}
        # Instances with the same settings share a name.
        name = self.catalogue.add("unit", type(units).__name__, (id(type(units)), repr(vars(units))))
        return {"kind": "custom", "custom": name, "fingerprint": fingerprint(units)}

    def term(self, term: Term) -> Record:
        if id(term) in self.group_terms:
            return self.group_terms[id(term)]
        if type(term) is Edges:
            return {"kind": "edges", "first": term.first, "second": term.second, "weights": term.parameters}
        if type(term) is Block:
            first, second = self.group_number(term.first), self.group_number(term.second)
            return {"kind": "block", "first": first, "second": second, "weights": term.parameters}
        if type(term) is Table:
            return self.factor(term) | {"kind": "table", "table": term.table}
        if type(term) is TabulatedFunction:
            return self.function(term, required=False) | {"table": term.table}
        if type(term) is CompiledFunction:
            return self.function(term, required=True)
        name = self.catalogue.add("term", type(term).__name__, id(term))
        return {"kind": "custom", "custom": name, "params": term.parameters, "fingerprint": fingerprint(term)}

    def factor(self, factor: Factor) -> Record:
        return {"name": str(factor.name), "scopes": self.unit_of[factor.columns].astype(np.int32)}

    def function(self, factor: TabulatedFunction | CompiledFunction, *, required: bool) -> Record:
        name = self.catalogue.add("function", str(factor.name), id(factor.function), required=required)
        code = {"custom": name, "params": factor.parameters, "fingerprint": fingerprint(factor)}
        return self.factor(factor) | {"kind": "function"} | code

    def group_number(self, columns: Array) -> int:
        number = int(self.model.group_of[self.unit_of[columns[0]]])
        if not np.array_equal(columns, self.groups[number].columns):
            raise ValueError("A dense block over part of a group cannot be saved; list its edges instead")
        return number
