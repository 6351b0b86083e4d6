"""Rows of data beside their targets, on the scale at which a network learns them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ebm.graph.labels import Axis, columns_of, is_frame, names_in, rows_like
from ebm.graph.model import Model
from ebm.graph.units import Binary, Categorical
from ebm.learning.data import Dataset, is_stream
from ebm.networks.network import Network, complete_rows, first_group, real_columns
from ebm.networks.scaling import UNSCALED, Scaling
from ebm.runtime.checks import Array, numeric

EPSILON = 1e-7
"""Probabilities are kept this far from 0 and 1, which is about the resolution of a float32."""


class Examples:
    """Inputs and targets are standardised by their own means and variances, or by those of `like`."""

    def __init__(self, network: Network, data: Any, targets: Any, like: Examples | None = None) -> None:
        self.activation = network.layers[-1].activation
        self.target_names: tuple[Hashable, ...] | None = None
        self.inputs = self.targets = repeatable_rows(network.inputs, data)
        if targets is None and not network.code_depth:
            raise ValueError(f"{network!r} needs targets; only an autoencoder learns from the data alone")
        if targets is not None:
            if is_stream(data):
                raise ValueError("targets need the data as one table, and not as a stream")
            targets = rows_like(targets, data)
            if is_frame(targets):
                targets = columns_of("targets", targets, self._target_axis(network, targets, like))
            self.targets = _checked_targets(network, targets, self.inputs.n_rows)
        self.input_scaling: Scaling = like.input_scaling if like else UNSCALED
        self.target_scaling: Scaling = like.target_scaling if like else UNSCALED
        if not like and network.inputs.state_dtype == np.float64:
            variance = self.inputs.variance
            self.input_scaling = Scaling(self.inputs.mean, np.sqrt(np.where(variance > 0, variance, 1)))
        if not like and self.activation == "linear":
            # One scale for all targets changes the squared error only by a factor.
            self.target_scaling = Scaling(self.targets.mean, np.sqrt(self.targets.variance.mean()) or 1.0)

    def _target_axis(self, network: Network, targets: Any, like: Examples | None) -> Axis:
        """An autoencoder's outputs are named as its inputs are, and held-out targets as those of `like`."""
        inputs = first_group(network.inputs).axis
        if network.code_depth and set(targets.columns) <= {*inputs.labels, *(inputs.aliases or ())}:
            return inputs
        self.target_names = like.target_names if like else names_in(targets.columns)
        return Axis.of_size(targets.shape[1], self.target_names) if like else Axis(list(targets.columns))

    def runs(self, size: int, seed: np.random.SeedSequence | None) -> Iterator[tuple[Array, Array]]:
        """One pass, shuffled if there is a `seed`."""
        inputs, targets = (
            rows.runs(size, None if seed is None else np.random.default_rng(seed))
            for rows in (self.inputs, self.targets)
        )
        units = first_group(self.targets.model).units
        for x in inputs:
            y = x if self.targets is self.inputs else units.features(next(targets))
            yield self.input_scaling.apply(x), self.target_scaling.apply(y)

    def scores(self, outputs: Array, targets: Array) -> Array:
        """The loss and the error, each summed over some rows."""
        if self.activation == "softmax":
            chances = np.maximum(outputs[targets], EPSILON)
            return np.array([-np.log(chances).sum(), (outputs.argmax(1) != targets.argmax(1)).sum()])
        squares = np.square(outputs - targets).sum(dtype=np.float64) * self.target_scaling.scale**2
        if self.activation == "linear":
            return np.array([squares / 2, squares])
        p = np.clip(outputs, EPSILON, 1 - EPSILON)
        return np.array([-(targets * np.log(p) + (1.0 - targets) * np.log1p(-p)).sum(dtype=float), squares])


def repeatable_rows(columns: Model, data: Any) -> Dataset:
    rows = complete_rows(columns, data)
    if not rows.is_repeatable:
        raise ValueError("An iterator can be read only once; pass a function that returns a new one")
    return rows


def _checked_targets(network: Network, targets: Any, n_rows: int) -> Dataset:
    values = numeric("targets", targets)
    width = network.sizes[-1]
    shape = n_rows, 1 if network.is_classifier else width
    if values.shape != shape and (*values.shape, 1) != shape:
        expected = shape if shape[1] > 1 else (n_rows,)
        raise ValueError(f"targets must have shape {expected}, not {values.shape}")
    columns = real_columns("target", width)
    if network.layers[-1].activation != "linear":
        columns = Model()
        columns.add_units("target", shape[1], Categorical(width) if network.is_classifier else Binary())
    try:
        return complete_rows(columns, values.reshape(shape))
    except ValueError as error:
        raise ValueError(f"In the targets: {error}") from None
