"""A partial state of a model, which may be out of date, as a clamp."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ebm.graph.group import Group
from ebm.graph.labels import as_mapping
from ebm.graph.model import Model
from ebm.graph.states import as_clamp
from ebm.runtime.checks import Array


def hinted_values(model: Model, hint: Any) -> Array:
    """A value for each unit, or NaN. Labels and values that the model does not have are passed over."""
    hint = as_mapping("hint", getattr(hint, "state", hint))
    if not isinstance(hint, Mapping):
        raise TypeError(f"hint must be a dict from labels to values, not {type(hint).__name__}")
    values = np.full(model.n_units, np.nan)
    for label, value in hint.items():
        with contextlib.suppress(ValueError, TypeError):
            if isinstance(label, Group):
                values[label.indices] = as_clamp(model, {label: value})[label.indices]
            else:
                values[model.index(label)] = value
    for group in model.groups.values():
        values[group.indices[~group.units.allows(values[group.indices])]] = np.nan
    return values
