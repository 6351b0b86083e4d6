"""The verb `fine_tune`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.checks import Array, non_negative, whole_number
from ebm.kernels.device import open_device
from ebm.kernels.jit import Stopwatch
from ebm.kernels.pacing import progress_bar
from ebm.kernels.seeds import resolve_seed, stream
from ebm.learning.history import History
from ebm.learning.optimizers import (
    Adam,
    Optimizer,
    Schedule,
    as_schedule,
    require_fraction,
    require_optimizer,
)
from ebm.learning.trainer import DivergenceError
from ebm.networks.examples import Examples
from ebm.networks.network import Layer, Network, in_frames, note_usual_values, out_of_frames
from ebm.networks.passes import BackPropagation

START, SHUFFLE, DROPOUT = range(3)
"""The random streams of a run."""
BATCH = 128
UPDATES, FEWEST_EPOCHS, MOST_EPOCHS = 3000, 20, 1000
RUN_LENGTH = 8
"""This many batches go to the device at once."""
SIGMOID_GAIN = 4
"""A sigmoid's slope is a quarter at most, so weights into one start this much larger."""


class TuningEpoch(NamedTuple):
    """The state of fine-tuning after an epoch. All measures are per row, and without dropout."""

    epoch: int
    updates: int
    seconds: float
    learning_rate: float
    loss: float
    """Cross-entropy in nats, or half the squared error of linear outputs, on the first training rows."""
    error: float
    """A classifier's share of wrong classes, or else the squared error, on the same rows."""
    validation_loss: float = math.nan
    validation_error: float = math.nan


def fine_tune(
    network: Network,
    data: Any,
    targets: Any = None,
    *,
    epochs: int | None = None,
    batch_size: int = BATCH,
    optimizer: Optimizer = Adam(),  # noqa: B008 (it is frozen)
    learning_rate: float | None = None,
    schedule: Schedule = "linear",
    weight_decay: float = 0.0,
    dropout: float = 0.0,
    input_dropout: float = 0.0,
    validation: Any = None,
    patience: int | None = None,
    callback: Callable[[TuningEpoch], Any] | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> History:
    """Train every layer of `network` by back-propagation.

    `targets` has a class from 0 for each row of `data`, or a value for each output. An autoencoder
    needs none. A layer whose weights are all zero first gets random ones. Real-valued data and
    targets are standardised while the network learns, so they may have any scale.

    `dropout` and `input_dropout` are the shares of hidden sigmoid units and of inputs that each step
    leaves out. `validation` is ``(data, targets)``, or data alone for an autoencoder, and is scored
    after each epoch. With `patience`, the run stops after that many epochs without a new lowest
    loss, and the network ends at its best. The other options are as for `ebm.fit`.

    >>> import ebm
    >>> network, rows = ebm.DBN([2, 8]).classifier(2), [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> history = fine_tune(network, rows, [0, 1, 1, 0], seed=0)
    >>> network.predict(rows)
    array([0, 1, 1, 0])
    """
    watch = Stopwatch()
    if not isinstance(network, Network):
        raise TypeError(
            "fine_tune takes an ebm.Network, such as dbn.classifier(10), dbn.regressor() or "
            f"dbn.autoencoder(); not {network!r}"
        )
    require_optimizer(optimizer)
    require_fraction("dropout", dropout)
    require_fraction("input_dropout", input_dropout)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function, not {callback!r}")
    if patience is not None and validation is None:
        raise ValueError("patience needs validation data")
    patience = None if patience is None else whole_number("patience", patience)
    shape, seed = as_schedule(schedule), resolve_seed(seed)
    examples = Examples(network, data, targets)
    held_out = None if validation is None else _held_out(network, validation, examples)
    batch_size = min(whole_number("batch_size", batch_size), examples.inputs.n_rows)
    n_batches = math.ceil(examples.inputs.n_rows / batch_size)
    if epochs is None:
        epochs = int(np.clip(UPDATES // n_batches, FEWEST_EPOCHS, MOST_EPOCHS))
    epochs = whole_number("epochs", epochs)
    rate = (
        default_rate(network, optimizer)
        if learning_rate is None
        else non_negative("learning_rate", learning_rate)
    )
    passes = BackPropagation(
        _started(network.layers, examples, np.random.default_rng(stream(seed, START))),
        batch_size,
        open_device(device, n_threads),
        optimizer,
        weight_decay=non_negative("weight_decay", weight_decay),
        dropout=dropout,
        input_dropout=input_dropout,
    )
    note_usual_values(network.inputs, examples.inputs.mean)

    def scores(runs: Iterable[tuple[Array, Array]]) -> list[float]:
        totals = sum(np.append(examples.scores(passes.outputs(x), y), len(x)) for x, y in runs)
        return (totals[:2] / totals[2]).tolist()  # type: ignore[index]

    history, run_size = History(seed, metrics=TuningEpoch._fields), RUN_LENGTH * batch_size
    noise, best = np.random.default_rng(stream(seed, DROPOUT)), network.layers
    with progress_bar("Fine-tuning", progress) as report:
        for epoch in range(1, epochs + 1):
            try:
                for x, y in examples.runs(run_size, stream(seed, SHUFFLE, epoch)):
                    updates = passes.n_updates + np.arange(math.ceil(len(x) / batch_size))
                    rates = rate * shape(updates / (epochs * n_batches))
                    passes.learn(x, y, rates, noise)
                    report(passes.n_updates / (epochs * n_batches), f"epoch {epoch:,} of {epochs:,}")
            finally:  # Ctrl-C does not cost what has been learned
                network.layers = _learned(passes, examples, epoch)
            measures = scores(itertools.islice(examples.runs(2 * batch_size, None), 1))
            measures += scores(held_out.runs(run_size, None)) if held_out else []
            history.epochs.append(
                TuningEpoch(epoch, passes.n_updates, watch.seconds, float(rates[-1]), *measures)
            )
            if held_out and history["validation_loss"].argmin() == epoch - 1:
                history.best_epoch, best = epoch, network.layers
            if patience and epoch - (history.best_epoch or 0) >= patience:
                history.stop_reason = "patience"
            if callback and callback(history[-1]):
                history.stop_reason = "callback"
            if history.stop_reason != "finished":
                break
    if patience:
        network.layers = best
    return history


def default_rate(network: Network, optimizer: Optimizer) -> float:
    """Adam moves all weights of a unit at once, so wide layers need shorter steps."""
    rate = min(0.03, 0.08 / max(network.sizes) ** 0.5)
    return rate if isinstance(optimizer, Adam) else (1 - optimizer.momentum) * 30 * rate


def _held_out(network: Network, validation: Any, examples: Examples) -> Examples:
    is_pair = isinstance(validation, tuple) and len(validation) == 2
    if not is_pair and not network.code_depth:
        raise TypeError("validation must be a tuple (data, targets)")
    data, targets = validation if is_pair else (validation, None)
    try:
        return Examples(network, data, targets, like=examples)
    except ValueError as error:
        raise ValueError(f"In the validation data: {error}") from None


def _started(layers: list[Layer], examples: Examples, rng: np.random.Generator) -> list[Layer]:
    """The layers in the examples' frames, with weights after Glorot and Bengio (2010) for blank ones."""
    framed = in_frames(layers, *examples.frames)
    for number, (weights, bias, activation) in enumerate(layers):
        if weights.any():
            continue
        gain = SIGMOID_GAIN if activation == "sigmoid" and number < len(layers) - 1 else 1
        weights = rng.normal(0, gain * math.sqrt(2 / sum(weights.shape)), weights.shape)
        usual_input = 0.5 * (number > 0 and layers[number - 1].activation == "sigmoid")
        bias = framed[number].bias if bias.any() else -usual_input * weights.sum(axis=0)
        framed[number] = Layer(weights, bias, activation)
    return framed


def _learned(passes: BackPropagation, examples: Examples, epoch: int) -> list[Layer]:
    layers = passes.layers()
    if not all(np.isfinite(array).all() for layer in layers for array in layer[:2]):
        raise DivergenceError(
            f"Fine-tuning diverged in epoch {epoch:,}: a parameter is no longer finite. "
            "The network keeps the parameters from before. Lower the learning_rate."
        )
    return out_of_frames(layers, *examples.frames)
