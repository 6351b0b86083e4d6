"""Whatever can be saved, as a record. Deep belief and feed-forward networks are made of plain models."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from ebm.applications.application import Application
from ebm.graph.model import Model
from ebm.io.saving.applications import APPLICATIONS, decode_application, encode_application
from ebm.io.saving.container import Record
from ebm.io.saving.decode import decode_model
from ebm.io.saving.encode import encode_model
from ebm.io.saving.problems import decode_problem, encode_problem
from ebm.models.deep import DBN
from ebm.networks.network import Network
from ebm.problems import Problem


def encode_any(model: Any) -> Record:
    """The record of whatever `ebm.save` takes."""
    if isinstance(model, Problem):
        return encode_problem(model)
    if isinstance(model, DBN):
        layers = [encode_model(rbm) for rbm in model.layers]
        generators = [] if model.is_tied else [encode_model(rbm) for rbm in model.generators]
        return {"class": "DBN", "layers": layers, "generators": generators}
    if isinstance(model, Network):
        checked = Network(model.layers, inputs=model.inputs, code_depth=model.code_depth)
        record = {"class": "Network", "inputs": encode_model(checked.inputs)}
        return record | {"layers": checked.layers, "code_depth": checked.code_depth}
    return encode_application(model) if isinstance(model, Application) else encode_model(model)


def decode_any(record: Record, supplied: Mapping[str, Any]) -> Any:
    if record["class"] in APPLICATIONS:
        return decode_application(record)
    if record["class"] == "Problem":
        return decode_problem(record)
    if record["class"] == "Network":
        inputs = decode_model(record["inputs"], supplied)
        return Network(record["layers"], inputs=inputs, code_depth=record["code_depth"])
    if record["class"] != "DBN":
        return decode_model(record, supplied)
    dbn: Any = object.__new__(DBN)
    dbn.layers = [decode_model(layer, supplied) for layer in record["layers"]]
    dbn.generators = [decode_model(layer, supplied) for layer in record["generators"]] or dbn.layers[:-1]
    shapes = list(itertools.pairwise(dbn.sizes))
    if [*map(_shape, dbn.layers)] != shapes or [*map(_shape, dbn.generators)] != shapes[:-1]:
        raise ValueError("the layers of the DBN do not fit each other")
    return dbn


def _shape(rbm: Model) -> tuple[int, int]:
    return len(rbm.groups["v"]), len(rbm.groups["h"])
