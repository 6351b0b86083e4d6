"""The pass up through a stack of RBMs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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


def place_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a verb's options that say where it runs."""
    return {name: options[name] for name in ("n_threads", "device") if name in options}


def as_table(rbm: RBM, data: Any) -> Any:
    """`data` as something whose rows can be sliced, without a copy where it already is."""
    if is_frame(data := stack_rows(data)):
        return as_data(inputs_of(rbm), data, probabilities=True)
    table = sp.csr_array(data) if sp.issparse(data) else numeric("data", data)
    if table.ndim != 2 or not table.shape[0]:
        as_data(rbm, table)
    return table


def chunks(layers: list[RBM], n_rows: int) -> Iterator[slice]:
    size = max(1, CHUNK_ENTRIES // max(layer.n_features for layer in layers))
    return (slice(first, first + size) for first in range(0, n_rows, size))


def upward(layers: list[RBM], data: Any, progress: bool | None = False, **place: Any) -> Array:
    """The float32 means of the last layer's hidden units, each layer being fed the means below it."""
    table = as_table(layers[0], data)
    features = np.empty((table.shape[0], len(layers[-1].groups["h"])), np.float32)
    with progress_bar("Transforming", progress) as report:
        for rows in chunks(layers, len(features)):
            x = table[rows]
            try:
                for layer in layers:
                    x = _hidden_means(layer, x, place)
            except ValueError as error:
                raise ValueError(
                    f"{error} (counting from row {rows.start:,})" if rows.start else error
                ) from None
            features[rows] = x
            report(rows.stop / len(features))
    return features


def lifted(layers: list[RBM], data: Any, **place: Any) -> Any:
    """What the RBM above `layers` is trained on. A stream stays one."""
    if not layers or data is None:
        return data
    if is_stream(data):
        return lambda: (upward(layers, piece, **place) for piece in (data() if callable(data) else data))
    return upward(layers, data, **place)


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
    n_rows, count = np.shape(data)[0], top.groups[LABEL].units.width
    if values.shape != (n_rows,):
        raise ValueError(f"labels must have an entry for each of {n_rows:,} rows, not shape {values.shape}")
    if (wrong := values[~(np.isin(values, range(count)) | np.isnan(values))]).size:
        raise ValueError(f"labels must be whole numbers from 0 to {count - 1}, not {wrong[0]}")
    return values


def with_labels(x: Any, labels: Any) -> Array:
    """The visible values of a top RBM: features, and then one label, or a label for each row."""
    x = x.toarray() if sp.issparse(x) else x
    return np.column_stack([x, np.broadcast_to(np.asarray(labels, np.float32), len(x))])


def label_scores(top: RBM, x: Any, **place: Any) -> Array:
    """``log p(x, label) + log Z`` of a top RBM: (n_rows, n_labels)."""
    classes = range(top.groups[LABEL].units.width)
    energies = [free_energy(top, with_labels(x, label), progress=False, **place) for label in classes]
    return -np.column_stack(energies)


def label_probabilities(top: RBM, x: Any, **place: Any) -> Array:
    if shift := shift_to_mode(top):
        top, x = cast(RBM, shift.model), (x.toarray() if sp.issparse(x) else x) - shift.visible_origin[:-1]
    return softmax(label_scores(top, x, **place), axis=1)


def _hidden_means(layer: RBM, x: Any, place: dict[str, Any]) -> Array:
    if LABEL not in layer.groups:
        return transform(layer, x, progress=False, **place)
    shares = label_probabilities(layer, x, **place).T
    means = (transform(layer, with_labels(x, label), progress=False, **place) for label in range(len(shares)))
    return sum(share[:, None] * mean for share, mean in zip(shares, means, strict=True))  # type: ignore[return-value]
