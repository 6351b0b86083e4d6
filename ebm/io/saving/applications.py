"""A fitted application as a record: its settings and what it has learned, field by field."""

from __future__ import annotations

import dataclasses
from typing import Any

import scipy.sparse as sp

from ebm.applications import AssociativeMemory, Associator, Classifier, Forecaster, Recommender
from ebm.applications.application import Application
from ebm.graph.model import Model
from ebm.io.saving.container import Record
from ebm.io.saving.decode import decode_model
from ebm.io.saving.encode import encode_model
from ebm.io.saving.labels import decode_labels, encode_labels

APPLICATIONS: dict[str, type[Application]] = {
    kind.__name__: kind for kind in (AssociativeMemory, Associator, Classifier, Forecaster, Recommender)
}


def encode_application(application: Application) -> Record:
    kind = next(base for base in type(application).__mro__ if base in APPLICATIONS.values())
    if "model" not in vars(application):
        raise ValueError(f"This {kind.__name__} has learned nothing to save; call its fit() first")
    fields = {field.name: _encode(getattr(application, field.name)) for field in dataclasses.fields(kind)}
    return {"class": kind.__name__, "fields": fields}


def decode_application(record: Record) -> Application:
    kind = APPLICATIONS[record["class"]]
    values = {field: _decode(record["fields"][field.name]) for field in dataclasses.fields(kind)}
    application = kind(**{field.name: value for field, value in values.items() if field.init})
    vars(application).update((field.name, value) for field, value in values.items() if not field.init)
    return application


def _encode(value: Any) -> Any:
    if isinstance(value, Model):
        return {"model": encode_model(value)}
    if isinstance(value, tuple):
        return {"labels": encode_labels(value)}
    if sp.issparse(value):
        return {"csr": [value.data, value.indices, value.indptr], "shape": value.shape}
    return value


def _decode(stored: Any) -> Any:
    match stored:
        case {"model": model}:
            return decode_model(model, {})
        case {"labels": labels}:
            return decode_labels(labels)
        case {"csr": arrays, "shape": shape}:
            matrix = sp.csr_array(tuple(arrays), tuple(shape))
            matrix.check_format(full_check=True)
            return matrix
    return stored
