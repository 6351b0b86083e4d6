"""Rows of data beside their targets, on the scale at which a network learns them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ebm.graph.labels import Axis, columns_of, is_frame, names_in, rows_like
from ebm.graph.model import Model
from ebm.graph.units import Binary, Categorical
from ebm.learning.data import is_stream
from ebm.networks.network import Network, complete_rows, real_columns, shifted
from ebm.runtime.checks import Array, numeric

CERTAINTY = 1e-7
"""A float32 probability tells no smaller distance from 1."""


class Examples:
    """`frames` holds the (centre, scale) of the inputs and of the targets: their own, or those of `like`."""

    def __init__(self, network: Network, data: Any, targets: Any, like: Examples | None = None) -> None:
        self.activation = network.layers[-1].activation
        self.target_names: tuple[Any, ...] | None = None
        self.inputs = self.targets = complete_rows(network.inputs, data)
        if not self.inputs.is_repeatable:
            raise ValueError("An iterator can be read only once; pass a function that returns a new one")
        if targets is None and not network.code_depth:
            raise ValueError(f"{network!r} needs targets; only an autoencoder learns from the data alone")
        if targets is not None:
            if is_stream(data):
                raise ValueError("targets need the data as one table, and not as a stream")
            if is_frame(targets := rows_like(targets, data)):
                targets = columns_of("targets", targets, self._target_axis(network, targets, like))
            self.targets = _checked_targets(network, targets, self.inputs.n_rows)
        self.frames: tuple[tuple[Any, Any], tuple[Any, Any]] = like.frames if like else self._own_frames()

    def _target_axis(self, network: Network, targets: Any, like: Examples | None) -> Axis:
        """An autoencoder's outputs are named as its inputs are, and held-out targets as those of `like`."""
        inputs = next(iter(network.inputs.groups.values())).axis
        if network.code_depth and set(targets.columns) <= {*inputs.labels, *(inputs.aliases or ())}:
            return inputs
        self.target_names = like.target_names if like else names_in(targets.columns)
        return Axis.of_size(targets.shape[1], self.target_names) if like else Axis(list(targets.columns))

    def _own_frames(self) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        x, y = self.inputs, self.targets
        is_real = x.model.state_dtype == np.float64
        inputs = (x.mean, np.sqrt(np.where(x.variance > 0, x.variance, 1))) if is_real else (0, 1)
        # One scale for all targets leaves the squared error what it was, but for a factor.
        return inputs, (y.mean, np.sqrt(y.variance.mean()) or 1.0) if self.activation == "linear" else (0, 1)

    def runs(self, size: int, seed: np.random.SeedSequence | None) -> Iterator[tuple[Array, Array]]:
        """One pass, shuffled if there is a `seed`."""
        inputs, targets = (
            rows.runs(size, None if seed is None else np.random.default_rng(seed))
            for rows in (self.inputs, self.targets)
        )
        units = next(iter(self.targets.model.groups.values())).units
        for x in inputs:
            y = x if self.targets is self.inputs else units.features(next(targets))
            yield shifted(x, *self.frames[0]), shifted(y, *self.frames[1])

    def scores(self, outputs: Array, targets: Array) -> Array:
        """The loss and the error, each summed over some rows."""
        if self.activation == "softmax":
            chances = np.maximum(outputs[targets], CERTAINTY)
            return np.array([-np.log(chances).sum(), (outputs.argmax(1) != targets.argmax(1)).sum()])
        squares = np.square(outputs - targets).sum(dtype=np.float64) * self.frames[1][1] ** 2
        if self.activation == "linear":
            return np.array([squares / 2, squares])
        p = np.clip(outputs, CERTAINTY, 1 - CERTAINTY)
        return np.array([-(targets * np.log(p) + (1.0 - targets) * np.log1p(-p)).sum(dtype=float), squares])


def _checked_targets(network: Network, targets: Any, n_rows: int) -> Any:
    values, width = numeric("targets", targets), network.sizes[-1]
    shape = n_rows, 1 if network.is_classifier else width
    if values.shape != shape and (*values.shape, 1) != shape:
        raise ValueError(f"targets must have shape {shape[: 1 + (shape[1] > 1)]}, not {values.shape}")
    columns = real_columns("target", width)
    if network.layers[-1].activation != "linear":
        columns = Model()
        columns.add_units("target", shape[1], Categorical(width) if network.is_classifier else Binary())
    try:
        return complete_rows(columns, values.reshape(shape))
    except ValueError as error:
        raise ValueError(f"In the targets: {error}") from None
