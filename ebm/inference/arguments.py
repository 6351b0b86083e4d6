"""Checks on the arguments that the verbs of inference share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.graph.model import Model
from ebm.graph.normalisable import require_normalisable
from ebm.graph.stack import Stack
from ebm.runtime.checks import Array


def require_model(model: Any) -> None:
    if isinstance(model, Stack):
        raise TypeError(f"This needs one undirected model, which {model!r} gives with its to_model()")
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be an ebm.Model, not {type(model).__name__}")
    model.validate()


def require_distribution(model: Model, clamp: Array, beta: float) -> None:
    """Refuse a model that has no finite Z over the units which `clamp` leaves free in some row."""
    free = np.isnan(np.atleast_2d(clamp)).any(axis=0)
    require_normalisable(model, free, beta)
    if beta == 0 and any(free[g.indices].any() for g in model.groups.values() if not g.units.values):
        raise ValueError("Continuous units have no distribution at beta = 0")
