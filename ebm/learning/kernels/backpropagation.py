"""The element-wise steps of back-propagation, for either device.

A layer's values are followed by a column of ones, and its weights by a row of biases. So a bias
needs no code of its own, in the product, in the gradient or in the step.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy import float32, uint32

from ebm.kernels.compiler.jit import Value, inline
from ebm.kernels.compiler.primitives import cast, gather, load, store, where
from ebm.kernels.layout import MatrixView, entry
from ebm.kernels.noise import ONE, ZERO, sigmoid, uniform
from ebm.learning.kernels.gradients import Moments, OptimizerSettings, direction

NEGLIGIBLE = float32(1e-9)
"""Smaller activities become zero, as their products would be denormal numbers, which are slow."""


class Activation(NamedTuple):
    width: int
    is_sigmoid: bool
    keep: float
    """The share of values that dropout leaves. They are divided by it."""
    key: Any


@inline
def activate(row: int, j: int, like: Value, fields: MatrixView, values: MatrixView, how: Activation) -> None:
    x = load(fields.array, entry(fields, row, 0) + j, like)
    if how.is_sigmoid:
        x = sigmoid(x)
        x = where(x < NEGLIGIBLE, ZERO, x)
    if how.keep < ONE:
        noise = uniform(how.key, cast(like + (row * how.width + j), uint32))
        x = where(noise < how.keep, x * (ONE / how.keep), ZERO)
    store(values.array, entry(values, row, 0) + j, where(like + j < how.width, x, ONE))


@inline
def softmax(row: int, _: int, values: MatrixView, width: int) -> None:
    array, first = values.array, entry(values, row, 0)
    peak, total = gather(array, first), ZERO
    for at in range(first, first + width):
        peak = max(peak, gather(array, at))
    for at in range(first, first + width):
        # The odds of a sigmoid are the exponential, and exact where the sigmoid is below a half.
        share = sigmoid(cast(gather(array, at) - peak, float32))
        odds = where(share < NEGLIGIBLE, ZERO, share / (ONE - share))
        store(array, at, odds)
        total += odds
    for at in range(first, first + width):
        store(array, at, gather(array, at) / total)


@inline
def compare(
    row: int, j: int, like: Value, targets: MatrixView, values: MatrixView, errors: MatrixView, share: float
) -> None:
    """The slope of the log-likelihood in the last fields. It is the same for each kind of output."""
    error = load(targets.array, entry(targets, row, 0) + j, like) - load(
        values.array, entry(values, row, 0) + j, like
    )
    store(errors.array, entry(errors, row, 0) + j, error * share)


@inline
def through_sigmoid(
    row: int, j: int, like: Value, values: MatrixView, errors: MatrixView, keep: float
) -> None:
    """Turn slopes in a layer's values, as dropout left them, into slopes in its fields."""
    x, at = load(values.array, entry(values, row, 0) + j, like), entry(errors, row, 0) + j
    store(errors.array, at, load(errors.array, at, like) * x * (ONE - x * keep))


@inline
def step_weights(
    row: int,
    j: int,
    like: Value,
    weights: MatrixView,
    gradient: Any,
    settings: OptimizerSettings,
    averages: Moments,
    bias_row: int,
    rate: float,
) -> None:
    at = entry(weights, row, 0) + j
    weight, slope = load(weights.array, at, like), load(gradient, at, like)
    if row < bias_row:
        slope -= weight * gather(settings.weight_decay, 0)
    store(weights.array, at, weight + direction(settings, averages, at, slope, like) * rate)
