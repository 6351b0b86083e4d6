"""A network on its device: the pass forward, and back-propagation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy import float32

from ebm.kernels.device import Device
from ebm.kernels.layout import PADDING, MatrixView, padded
from ebm.learning.kernels import backpropagation
from ebm.learning.kernels.backpropagation import Activation
from ebm.learning.kernels.gradients import Moments, OptimizerSettings
from ebm.learning.optimizers import Optimizer
from ebm.runtime.checks import Array

NO_KEY = (np.uint32(0), np.uint32(0))


class Layer(NamedTuple):
    """``activation(x @ weights + bias)``. `weights` is (n_inputs, n_outputs)."""

    weights: Array
    bias: Array
    activation: Literal["sigmoid", "linear", "softmax"] = "sigmoid"


def _pitch(width: int) -> int:
    """Room for a column of ones. An odd number of cache lines spreads the rows over the cache's sets."""
    return padded(width + 1) | PADDING


def _matrix(device: Device, n_rows: int, width: int) -> MatrixView:
    return MatrixView(device.zeros(padded(n_rows) * _pitch(width), float32), 0, _pitch(width))


class Forward:
    """Passes batches of up to `n_rows` rows through `layers`."""

    def __init__(self, layers: Sequence[Layer], n_rows: int, device: Device) -> None:
        self.device = device
        self.n_rows = n_rows
        self.activations = [layer.activation for layer in layers]
        self.sizes = [len(layers[0].weights), *(layer.bias.size for layer in layers)]
        self.weights = [self.upload(np.vstack([layer.weights, layer.bias])) for layer in layers]
        self.values = [_matrix(device, n_rows, size) for size in self.sizes]

    def upload(self, table: Array) -> MatrixView:
        """A padded copy on the device."""
        padding = np.zeros((len(table), _pitch(table.shape[1])), float32)
        padding[:, : table.shape[1]] = table
        return MatrixView(self.device.upload(padding.ravel()), 0, padding.shape[1])

    def _download(self, matrix: MatrixView, n_rows: int, width: int) -> Array:
        return self.device.download(matrix.array).reshape(-1, matrix.row_step)[:n_rows, :width]

    def layers(self) -> list[Layer]:
        """A copy of the parameters as they are now."""
        layers = []
        for level, weights in enumerate(self.weights):
            table = self._download(weights, self.sizes[level] + 1, self.sizes[level + 1]).astype(float)
            layers.append(Layer(table[:-1], table[-1], self.activations[level]))
        return layers

    def forward(self, inputs: MatrixView, n_rows: int, dropout: Sequence[tuple[float, Any]] = ()) -> None:
        """`dropout` has the share to keep, and a random key, for the inputs and each layer."""
        device = self.device
        for level, (values, size) in enumerate(zip(self.values, self.sizes, strict=True)):
            if level:
                shape = n_rows, self.sizes[level - 1] + 1, size
                device.product(self.values[level - 1], self.weights[level - 1], values, shape)
            is_sigmoid = level > 0 and self.activations[level - 1] == "sigmoid"
            keep, key = dropout[level] if dropout else (1, NO_KEY)
            how = Activation(size, is_sigmoid, float32(keep), key)  # type: ignore[arg-type]
            source = values if level else inputs
            device.for_vectors(backpropagation.activate, range(n_rows), size + 1, source, values, how)
        if self.activations[-1] == "softmax":
            device.for_each(backpropagation.softmax, range(n_rows), 1, self.values[-1], self.sizes[-1])

    def outputs(self, rows: Array) -> Array:
        """The last layer's float32 values, for any number of rows."""
        outputs = np.empty((len(rows), self.sizes[-1]), float32)
        for first in range(0, len(rows), self.n_rows):
            batch = rows[first : first + self.n_rows]
            self.forward(self.upload(batch), len(batch))
            outputs[first : first + len(batch)] = self._download(self.values[-1], len(batch), self.sizes[-1])
        return outputs


class BackPropagation(Forward):
    """Raises the mean log-likelihood of targets, under the distribution that the last layer stands for.

    That is categorical for "softmax", Bernoulli for "sigmoid", and a normal of variance 1 for "linear".
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        n_rows: int,
        device: Device,
        optimizer: Optimizer,
        *,
        weight_decay: float = 0.0,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(layers, n_rows, device)
        self.optimizer = optimizer
        self.n_updates = 0
        hidden = (1 - dropout if kind == "sigmoid" else 1 for kind in self.activations[:-1])
        self.keep_rates = [1 - input_dropout, *hidden, 1.0]
        momentum, memory, epsilon = optimizer.constants
        numbers = map(float32, (momentum, memory, epsilon, 0))
        self.settings = OptimizerSettings._make([*numbers, device.upload(np.array([weight_decay], float32))])
        n_weights = [weights.array.size for weights in self.weights]
        self.averages = [
            Moments(*(device.zeros(n if used else 0, float32) for used in (momentum, epsilon)))
            for n in n_weights
        ]
        self.gradient = device.zeros(max(n_weights), float32)
        self.errors = [_matrix(device, n_rows, size) for size in self.sizes[1:]]
        # Errors travel back with a row per unit, which spares transposing the far larger weights.
        self.errors_by_unit = [_matrix(device, size, n_rows) for size in self.sizes[1:]]
        self.values_by_unit = _matrix(device, max(self.sizes) + 1, n_rows)

    def learn(self, inputs: Array, targets: Array, rates: Array, rng: np.random.Generator) -> None:
        """Take a step for each batch of rows, at its rate. A short last batch gets a shorter step."""
        x = self.upload(inputs)
        y = x if targets is inputs else self.upload(targets)
        keys = rng.integers(1 << 32, size=(len(rates), len(self.keep_rates), 2), dtype=np.uint32)
        rates = rates * self.optimizer.corrections(self.n_updates + 1.0 + np.arange(len(rates)))
        for step, rate in enumerate(rates):
            first = step * self.n_rows
            n_rows = min(self.n_rows, len(inputs) - first)
            dropout = list(zip(self.keep_rates, map(tuple, keys[step]), strict=True))
            self.forward(x.shifted(rows=first), n_rows, dropout)
            self._backward(y.shifted(rows=first), n_rows, float32(rate * n_rows / self.n_rows))
            self.n_updates += 1

    def _learned_matrices(self) -> Iterator[tuple[MatrixView, int, int]]:
        """Each layer's weights and the optimiser's averages of them, with their shape."""
        for level, (weights, averages) in enumerate(zip(self.weights, self.averages, strict=True)):
            for array in (weights.array, *(own for own in averages if own.size)):
                yield MatrixView(array, 0, weights.row_step), self.sizes[level] + 1, self.sizes[level + 1]

    def state(self) -> dict[str, Any]:
        matrices = [self._download(*matrix).copy() for matrix in self._learned_matrices()]
        return {"n_updates": self.n_updates, "matrices": matrices}

    def restore(self, state: dict[str, Any]) -> None:
        self.n_updates = state["n_updates"]
        for (matrix, _, _), saved in zip(self._learned_matrices(), state["matrices"], strict=True):
            self.device.overwrite(matrix.array, self.upload(saved).array)

    def _backward(self, targets: MatrixView, n_rows: int, rate: float32) -> None:
        device, sizes, errors, by_unit = self.device, self.sizes, self.errors, self.errors_by_unit
        arguments = targets, self.values[-1], errors[-1], float32(1 / n_rows)
        device.for_vectors(backpropagation.compare, range(n_rows), sizes[-1], *arguments)
        device.transpose(errors[-1], by_unit[-1], n_rows, sizes[-1])
        for level, weights in reversed(list(enumerate(self.weights))):
            n_in, n_out = sizes[level : level + 2]
            values = self.values_by_unit
            device.transpose(self.values[level], values, n_rows, n_in + 1)
            if level:
                below = by_unit[level - 1]
                device.product(weights, by_unit[level], below, (n_in, n_out, n_rows))
                if self.activations[level - 1] == "sigmoid":
                    operands = values, below, float32(self.keep_rates[level])
                    device.for_vectors(backpropagation.through_sigmoid, range(n_in), n_rows, *operands)
                device.transpose(below, errors[level - 1], n_in, n_rows)
            gradient = MatrixView(self.gradient, 0, weights.row_step)
            device.product(values, errors[level], gradient, (n_in + 1, n_rows, n_out))
            state = self.gradient, self.settings, self.averages[level]
            device.for_vectors(
                backpropagation.step_weights, range(n_in + 1), n_out, weights, *state, n_in, rate
            )
