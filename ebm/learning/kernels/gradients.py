"""The arithmetic of a training step, for either device: sums over a batch, and the update.

The update is taken in centred and scaled coordinates. With z = (x - centre) * gain, the energy is
``-b' z - z W' z / 2``, and the optimiser moves b' and W'. Without centring, the part of a weight's
gradient that only mimics a bias swamps the rest (Melchior, Fischer and Wiskott, 2016).
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy import float32

from ebm.kernels.access import entries
from ebm.kernels.compiler.jit import Value, inline
from ebm.kernels.compiler.primitives import (
    cast,
    fill,
    gather,
    lane_count,
    lane_sum,
    load,
    square_root,
    store,
    where,
)
from ebm.kernels.layout import Buffers, MatrixView, Wiring, entry, offset_of
from ebm.kernels.noise import HALF, ONE, TWO

TINY = float32(1e-15)
"""Added to a gradient, it keeps averages of zeros from becoming denormal numbers, which are slow."""


class OptimizerSettings(NamedTuple):
    """The optimiser's settings, in the kernels' float type."""

    momentum: float
    memory: float
    epsilon: float
    sparsity: float
    weight_decay: Any
    """An array of one number, as it may change during a run."""


class Moments(NamedTuple):
    """Running averages of a gradient and of its square. Those that the optimiser lacks are empty."""

    first: Any
    second: Any


class RowState(NamedTuple):
    """What learning keeps for each row. Flags are 0 or 1."""

    centre: Any
    gain: Any
    spread: Any
    """1 / gain."""
    centred_bias: Any
    slope: Any
    """The mean under the data less that under the model."""
    square_slope: Any
    """The same for the square."""
    activity: Any
    """The mean under the data, in this batch."""
    total_activity: Any
    pull: Any
    """The weighted sum of the neighbours' centres."""
    is_gaussian: Any
    learns_bias: Any
    learns_variance: Any
    least_variance: Any
    sparsity_cost: Any


class Learner(NamedTuple):
    settings: OptimizerSettings
    rows: RowState
    of_bias: Moments
    of_variance: Moments
    of_weight: Moments
    learns_weight: Any
    """A flag for each stored weight, or empty if all are learned."""


class Batch(NamedTuple):
    """The features of the positive chains and then of the negative ones, with what each counts for."""

    features: MatrixView
    transposed: MatrixView
    shares: Any
    n_positive: int
    n_states: int


@inline
def direction(settings: OptimizerSettings, averages: Moments, at: int, gradient: Value, like: Value) -> Value:
    """Where a parameter moves: along its gradient, with momentum, or as Adam has it."""
    step = gradient = gradient + TINY
    if averages.first.size:
        step += load(averages.first, at, like) * settings.momentum
        store(averages.first, at, step)
    if averages.second.size:
        second = load(averages.second, at, like) * settings.memory + gradient * gradient * (
            ONE - settings.memory
        )
        store(averages.second, at, second)
        step = step / (square_root(second) + settings.epsilon)
    return step


@inline
def step_parameter(
    _: int, at: int, settings: OptimizerSettings, averages: Moments, gradient: Any, steps: Any
) -> None:
    """`direction`, for the terms that learn on the host."""
    steps[at] = direction(settings, averages, at, gradient[at], 0)


@inline
def collect(chain: int, row: int, chains: Buffers, features: MatrixView) -> None:
    value = gather(chains.state, offset_of(chains, chain) + row * chains.lanes)
    store(features.array, entry(features, chain, row), value)


@inline
def tally(_: int, row: int, like: Value, batch: Batch, rows: RowState) -> None:
    """Sum some rows over the batch, and leave their features multiplied by the shares."""
    features = batch.features
    total = squares = fill(cast(0, features.array.dtype), like)
    for state in range(batch.n_states):
        x = load(features.array, entry(features, state, 0) + row, like)
        share = x * gather(batch.shares, state)
        store(features.array, entry(features, state, 0) + row, share)
        total += share
        squares += share * x
        if state == batch.n_positive - 1:
            store(rows.activity, row, total)
    store(rows.slope, row, total)
    store(rows.square_slope, row, squares)


@inline
def correlate(row: int, _: int, like: Value, wiring: Wiring, batch: Batch, gradient: Any) -> None:
    """The gradient of one row's sparse weights."""
    transposed = batch.transposed
    for at in entries(wiring, row):
        own, other = entry(transposed, row, 0), entry(transposed, gather(wiring.neighbour, at), 0)
        total = fill(cast(0, gradient.dtype), like)
        for state in range(0, batch.n_states, lane_count(like)):
            both = load(transposed.array, own + state, like) * load(transposed.array, other + state, like)
            total += both * load(batch.shares, state, like)
        store(gradient, at, lane_sum(total))


@inline
def step_biases(_: int, row: int, like: Value, wiring: Wiring, learner: Learner, rate: float) -> None:
    """Move the biases and the variances of some rows."""
    settings, rows = learner.settings, learner.rows
    gain, slope, activity = (
        load(rows.gain, row, like),
        load(rows.slope, row, like),
        load(rows.activity, row, like),
    )
    store(rows.total_activity, row, load(rows.total_activity, row, like) + activity)
    # The pull towards the target bypasses the optimiser, under which the many weights would outrun it.
    shortfall = (settings.sparsity - activity) / where(
        activity > TINY, activity + settings.sparsity, settings.sparsity + TINY
    )
    step = (
        direction(settings, learner.of_bias, row, slope * gain, like)
        + load(rows.sparsity_cost, row, like) * shortfall
    )
    step = step * load(rows.learns_bias, row, like)
    store(rows.centred_bias, row, load(rows.centred_bias, row, like) + step * gain * rate)

    variance, least = load(wiring.variance, row, like), load(rows.least_variance, row, like)
    gradient = (
        (load(rows.square_slope, row, like) - TWO * load(rows.centre, row, like) * slope) * HALF / variance
    )
    step = (
        direction(settings, learner.of_variance, row, gradient, like)
        * load(rows.learns_variance, row, like)
        * rate
    )
    # This stands for exp(step): it is as positive, and far slower to overflow.
    variance = variance * (step + square_root(ONE + step * step))
    store(wiring.variance, row, where(variance < least, least, variance))


@inline
def step_weights(
    wiring: Wiring, learner: Learner, at: int, row: int, column: int, like: Value, slope: Value, rate: float
) -> None:
    """Move the weights at `at`, which join `row` to `column` and the columns after it."""
    settings, rows = learner.settings, learner.rows
    slope -= load(rows.slope, column, like) * gather(rows.centre, row)
    slope -= load(rows.centre, column, like) * gather(rows.slope, row)
    gain, weight = load(rows.gain, column, like) * gather(rows.gain, row), load(wiring.weight, at, like)
    gradient = slope * gain
    decay = gather(settings.weight_decay, 0) * gather(rows.spread, row)
    gradient -= weight * load(rows.spread, column, like) * decay
    if learner.learns_weight.size:
        gain = gain * load(learner.learns_weight, at, like)
    store(
        wiring.weight, at, weight + direction(settings, learner.of_weight, at, gradient, like) * gain * rate
    )


@inline
def step_matrix(
    row: int,
    j: int,
    like: Value,
    wiring: Wiring,
    learner: Learner,
    gradient: MatrixView,
    first_column: int,
    rate: float,
) -> None:
    slope = load(gradient.array, entry(gradient, row, 0) + j, like)
    step_weights(wiring, learner, row * wiring.pitch + j, row, first_column + j, like, slope, rate)


@inline
def step_sparse(row: int, _: int, wiring: Wiring, learner: Learner, gradient: Any, rate: float) -> None:
    for at in entries(wiring, row):
        # The same order at both ends gives a pair's two copies the same rounding.
        other = gather(wiring.neighbour, at)
        step_weights(wiring, learner, at, min(row, other), max(row, other), 0, gather(gradient, at), rate)


@inline
def mirror(row: int, column: int, wiring: Wiring) -> None:
    """Make a square matrix symmetric again, where rounding has parted its halves."""
    if column < row:
        store(wiring.weight, row * wiring.pitch + column, gather(wiring.weight, column * wiring.pitch + row))


@inline
def pull_sparse(_: int, row: int, wiring: Wiring, rows: RowState) -> None:
    total = cast(0, rows.pull.dtype)
    for at in entries(wiring, row):
        total += gather(wiring.weight, at) * gather(rows.centre, gather(wiring.neighbour, at))
    store(rows.pull, row, total)


@inline
def uncentre(_: int, row: int, like: Value, wiring: Wiring, rows: RowState) -> None:
    """Give the samplers the plain bias that the centred one amounts to."""
    own = load(rows.is_gaussian, row, like) * load(rows.centre, row, like) / load(wiring.variance, row, like)
    store(wiring.bias, row, load(rows.centred_bias, row, like) + own - load(rows.pull, row, like))
