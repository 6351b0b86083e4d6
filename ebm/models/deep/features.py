"""The pass up through a stack of RBMs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from ebm.graph.labels import is_frame, rows_like, stack_rows
from ebm.graph.shift import shift_to_mode
from ebm.graph.states import as_data
from ebm.inference.features import free_energy, transform
from ebm.learning.data import is_stream
from ebm.models.deep.unrolling import inputs_of
from ebm.models.machines import RBM
from ebm.runtime.checks import Array, numeric
from ebm.runtime.progress import progress_bar

LABEL = "label"
"""The name of the group, and of its one unit, that a top RBM may have for a class label."""
CHUNK_ENTRIES = 1 << 23
"""Rows pass through all layers in chunks of about this many values, so that no layer is held whole."""


def device_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `options` that say where to compute."""
    return {name: options[name] for name in ("n_threads", "device") if name in options}


def as_table(rbm: RBM, data: Any) -> Any:
    """`data` as something whose rows can be sliced, without a copy where it already is."""
    data = stack_rows(data)
    if is_frame(data):
        return as_data(inputs_of(rbm), data, probabilities=True)
    table = sp.csr_array(data) if sp.issparse(data) else numeric("data", data)
    if table.ndim != 2 or not table.shape[0]:
        as_data(rbm, table)  # This raises the usual error for a wrong shape.
    return table


def upward(layers: list[RBM], data: Any, progress: bool | None = False, **hardware: Any) -> Array:
    """The float32 means of the last layer's hidden units, each layer being fed the means below it."""
    table = as_table(layers[0], data)
    features = np.empty((table.shape[0], len(layers[-1].groups["h"])), np.float32)
    step = max(1, CHUNK_ENTRIES // max(layer.n_features for layer in layers))
    with progress_bar("Transforming", progress) as report:
        for first in range(0, len(features), step):
            x = table[first : first + step]
            try:
                for layer in layers:
                    x = _hidden_means(layer, x, hardware)
            except ValueError as error:
                raise ValueError(f"{error} (counting from row {first:,})" if first else error) from None
            features[first : first + step] = x
            report((first + step) / len(features))
    return features


def inputs_above(layers: list[RBM], data: Any, **hardware: Any) -> Any:
    """What the RBM above `layers` is trained on. A stream stays one."""
    if not layers or data is None:
        return data
    if is_stream(data):
        return lambda: (upward(layers, piece, **hardware) for piece in (data() if callable(data) else data))
    return upward(layers, data, **hardware)


def require_label_unit(top: RBM) -> None:
    if LABEL not in top.groups:
        raise ValueError("This DBN has no label unit; make it with n_labels=, or use its classifier()")


def checked_labels(top: RBM, labels: Any, data: Any) -> Array | None:
    """A class, or NaN, for each row of `data`, if the top RBM has a label unit."""
    if labels is None:
        if LABEL in top.groups:
            raise ValueError("This DBN has a label unit, so it needs labels=; NaN stands for a missing one")
        return None
    require_label_unit(top)
    if is_stream(data):
        raise ValueError("labels need the data as one table, and not as a stream")
    values = numeric("labels", rows_like(labels, data))
    n_rows = np.shape(data)[0]
    count = top.groups[LABEL].units.width
    if values.shape != (n_rows,):
        raise ValueError(f"labels must have an entry for each of {n_rows:,} rows, not shape {values.shape}")
    if (wrong := values[~(np.isin(values, range(count)) | np.isnan(values))]).size:
        raise ValueError(f"labels must be whole numbers from 0 to {count - 1}, not {wrong[0]}")
    return values


def with_labels(x: Any, labels: Any) -> Array:
    """The visible values of a top RBM: features, and then one label, or a label for each row."""
    x = x.toarray() if sp.issparse(x) else x
    return np.column_stack([x, np.broadcast_to(np.asarray(labels, np.float32), len(x))])


def label_scores(top: RBM, x: Any, **hardware: Any) -> Array:
    """``log p(x, label) + log Z`` of a top RBM: (n_rows, n_labels)."""
    classes = range(top.groups[LABEL].units.width)
    energies = [free_energy(top, with_labels(x, label), progress=False, **hardware) for label in classes]
    return -np.column_stack(energies)


def label_probabilities(top: RBM, x: Any, **hardware: Any) -> Array:
    if shift := shift_to_mode(top):
        top = cast(RBM, shift.model)
        x = (x.toarray() if sp.issparse(x) else x) - shift.visible_origin[:-1]
    return softmax(label_scores(top, x, **hardware), axis=1)


def _hidden_means(layer: RBM, x: Any, hardware: dict[str, Any]) -> Array:
    if LABEL not in layer.groups:
        return transform(layer, x, progress=False, **hardware)
    shares = label_probabilities(layer, x, **hardware).T
    by_label = (with_labels(x, label) for label in range(len(shares)))
    means = (transform(layer, rows, progress=False, **hardware) for rows in by_label)
    return sum(share[:, None] * mean for share, mean in zip(shares, means, strict=True))  # type: ignore[return-value]
