"""The gradient of log p(label | inputs) in a restricted machine, for either device.

With the hidden units summed out, class k scores ``bias[k] + sum_j softplus(field[k, j])``. One
product serves all classes, since their fields differ only by the label's own weights.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy import float32

from ebm.kernels.compiler.jit import Value, inline
from ebm.kernels.compiler.primitives import cast, fill, gather, lane_count, lane_sum, load, store, where
from ebm.kernels.layout import PADDING, MatrixView, Wiring, entry
from ebm.kernels.noise import ONE, ZERO, log_ratio, sigmoid
from ebm.learning.kernels.backpropagation import softmax
from ebm.learning.kernels.gradients import Batch, RowState


class Labelled(NamedTuple):
    """A batch, as the label sees it."""

    sums: MatrixView
    """Each case's weighted sums at the hidden units, with its true label clamped."""
    truth: Any
    """Each case's class, or -1 if it does not count."""
    errors: Any
    """By case and class: first the score, and then (truth - probability) times the case's share."""
    first_class: int
    n_classes: int
    first_hidden: int
    n_hidden: int


@inline
def _field(wiring: Wiring, cases: Labelled, case: int, k: int, j: int, like: Value) -> Value:
    """The field on hidden unit j, were the case of class k."""
    weights = cases.first_class * wiring.pitch + j
    change = load(wiring.weight, weights + k * wiring.pitch, like)
    change -= load(wiring.weight, weights + gather(cases.truth, case) * wiring.pitch, like)
    own = load(cases.sums.array, entry(cases.sums, case, 0) + j, like)
    return cast(own + load(wiring.bias, cases.first_hidden + j, like) + change, float32)


@inline
def score(at: int, _: int, like: Value, wiring: Wiring, cases: Labelled) -> None:
    """The padding adds the same to every class."""
    case, k = at // cases.n_classes, at % cases.n_classes
    total = fill(ZERO, like)
    if gather(cases.truth, case) >= 0:
        for j in range(0, cases.n_hidden, lane_count(like)):
            field = _field(wiring, cases, case, k, j, like)
            size = where(field > ZERO, field, ZERO - field)
            total += where(field > ZERO, field, ZERO) + log_ratio(fill(ONE, like), sigmoid(size))
    store(cases.errors, at, lane_sum(total) + gather(wiring.bias, cases.first_class + k))


@inline
def compare(_: int, case: int, cases: Labelled, share: float) -> None:
    """Turn a case's scores into its errors."""
    errors, truth = cases.errors, gather(cases.truth, case)
    softmax(case, 0, MatrixView(errors, 0, cases.n_classes, 1), cases.n_classes)
    for k in range(cases.n_classes):
        at = case * cases.n_classes + k
        errors[at] = (cast(k == truth, float32) - errors[at]) * share * (truth >= 0)


@inline
def hidden_gradient(
    strip: int, lane: int, like: Value, wiring: Wiring, cases: Labelled, batch: Batch, rows: RowState
) -> None:
    """Add the errors' gradient to the hidden side of a tallied batch, for its product to pick up.

    After its states, the batch has one more for each class, in which only that class is on.
    """
    features, j = batch.features, strip * PADDING + lane
    row, nothing = cases.first_hidden + j, fill(cast(0, features.array.dtype), like)
    for k in range(cases.n_classes):
        store(features.array, entry(features, batch.n_states + k, 0) + row, nothing)
    slope = load(rows.slope, row, like)
    for case in range(batch.n_positive):
        truth, total = gather(cases.truth, case), nothing
        if truth < 0:
            continue
        for k in range(cases.n_classes):
            mean = cast(sigmoid(_field(wiring, cases, case, k, j, like)), features.array.dtype)
            own = mean * gather(cases.errors, case * cases.n_classes + k)
            _add(features, batch.n_states + k, row, own, like)
            total += own
        _add(features, case, row, total, like)
        # The case's own state has its true class on, and the line above has counted that class already.
        _add(features, batch.n_states + truth, row, nothing - total, like)
        slope += total
    store(rows.slope, row, slope)


@inline
def _add(features: MatrixView, state: int, row: int, amount: Value, like: Value) -> None:
    at = entry(features, state, 0) + row
    store(features.array, at, load(features.array, at, like) + amount)


@inline
def weigh(state: int, row: int, like: Value, batch: Batch, rows: RowState, weight: float) -> None:
    """Multiply a tallied batch's gradient by `weight`."""
    at = entry(batch.features, state, 0) + row
    store(batch.features.array, at, load(batch.features.array, at, like) * weight)
    if state == 0:
        store(rows.slope, row, load(rows.slope, row, like) * weight)
        store(rows.square_slope, row, load(rows.square_slope, row, like) * weight)


@inline
def class_gradient(_: int, k: int, cases: Labelled, rows: RowState) -> None:
    for at in range(k, cases.errors.size, cases.n_classes):
        rows.slope[cases.first_class + k] += cases.errors[at]
