"""Train a network by back-propagation."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ebm.kernels.backends import open_device
from ebm.kernels.device import Device
from ebm.learning.checkpoints import Store, data_identity, identity_of
from ebm.learning.history import History
from ebm.learning.loop import DivergenceError, Rates, Trainer, TrainingLoop, unchanged_on_error
from ebm.learning.optimizers import Adam, Optimizer, Schedule, require_fraction, require_optimizer
from ebm.learning.streams import DROPOUT, INITIAL_WEIGHTS, SHUFFLE
from ebm.learning.validation import reading_validation_data
from ebm.networks.examples import Examples
from ebm.networks.network import Network, first_group
from ebm.networks.passes import BackPropagation, Layer
from ebm.networks.scaling import rescaled
from ebm.runtime.checks import Array, non_negative, whole_number
from ebm.runtime.seeds import stream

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
    validate_every: int | None = None,
    patience: int | None = None,
    callback: Callable[[TuningEpoch], Any] | None = None,
    checkpoint: Store | None = None,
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
    by its loss, by default after each epoch. The other options are as for `ebm.fit`.

    >>> import ebm
    >>> network, rows = ebm.DBN([2, 8]).classifier(2), [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> history = fine_tune(network, rows, [0, 1, 1, 0], seed=0)
    >>> network.predict(rows)
    array([0, 1, 1, 0])
    """
    if not isinstance(network, Network):
        raise TypeError(
            "fine_tune takes an ebm.Network, such as dbn.classifier(10), dbn.regressor() or "
            f"dbn.autoencoder(); not {network!r}"
        )
    require_optimizer(optimizer)
    require_fraction("dropout", dropout)
    require_fraction("input_dropout", input_dropout)
    weight_decay = non_negative("weight_decay", weight_decay)
    penalties = {"weight_decay": weight_decay, "dropout": dropout, "input_dropout": input_dropout}
    with unchanged_on_error(network):
        loop = TrainingLoop(
            network,
            epochs=epochs,
            learning_rate=learning_rate,
            schedule=schedule,
            has_validation=validation is not None,
            validate_every=validate_every,
            patience=patience,
            callback=callback,
            checkpoint=checkpoint,
            seed=seed,
        )
        examples = Examples(network, data, targets)
        hardware = open_device(device, n_threads)
        trainer = NetworkTrainer(network, examples, batch_size, optimizer, penalties, loop.seed, hardware)
        validator = None
        if validation is not None:
            validator = functools.partial(trainer.validate, _held_out(network, validation, examples))
        loop.start(trainer, validator)
    return loop.run(progress)


class NetworkTrainer(Trainer):
    record = TuningEpoch
    n_validations = math.inf

    def __init__(
        self,
        network: Network,
        examples: Examples,
        batch_size: int,
        optimizer: Optimizer,
        penalties: dict[str, float],
        seed: int,
        device: Device,
    ) -> None:
        self.network = network
        self.examples = examples
        self.data = examples.inputs
        self.optimizer = optimizer
        self.penalties = penalties
        self.seed = seed
        self.batch_size = min(whole_number("batch_size", batch_size), self.data.n_rows)
        self.n_updates = 0
        layers = _initialised(network.layers, examples, np.random.default_rng(stream(seed, INITIAL_WEIGHTS)))
        self.passes = BackPropagation(layers, self.batch_size, device, optimizer, **penalties)

    def default_epochs(self, n_batches: int) -> int:
        return int(np.clip(UPDATES // n_batches, FEWEST_EPOCHS, MOST_EPOCHS))

    def default_rate(self, n_updates: int) -> float:
        """Adam moves all weights of a unit at once, so wide layers need shorter steps."""
        rate = min(0.03, 0.08 / max(self.network.sizes) ** 0.5)
        return rate if isinstance(self.optimizer, Adam) else (1 - self.optimizer.momentum) * 30 * rate

    def begin(self, rate: float) -> None:
        """Store the means of real-valued inputs in their biases, for predictions to be centred on."""
        group = first_group(self.network.inputs)
        if group.variance is not None:
            group.bias.parameters = self.data.mean / group.variance.parameters

    def epoch(self, number: int, rate_at: Rates) -> Iterator[None]:
        noise = np.random.default_rng(stream(self.seed, DROPOUT, number))
        for x, y in self.examples.runs(RUN_LENGTH * self.batch_size, stream(self.seed, SHUFFLE, number)):
            updates = self.n_updates + np.arange(math.ceil(len(x) / self.batch_size))
            self.passes.learn(x, y, rate_at(updates), noise)
            self.n_updates = self.passes.n_updates
            yield
        self._write_back(f"in epoch {number:,}")

    def synchronise(self, *, after_interrupt: bool = False) -> None:
        """Every whole epoch has been written back already."""
        if after_interrupt:
            self._write_back("in its last epoch")

    def _write_back(self, when: str) -> None:
        layers = self.passes.layers()
        if not all(np.isfinite(array).all() for layer in layers for array in layer[:2]):
            raise DivergenceError(
                f"Fine-tuning diverged {when}: a parameter is no longer finite. "
                "The network keeps the parameters from before. Lower the learning_rate."
            )
        inputs, targets = self.examples.input_scaling, self.examples.target_scaling
        self.network.layers = rescaled(layers, inputs.inverse, targets.inverse)

    def measure(self) -> list[float]:
        return self._scores(itertools.islice(self.examples.runs(2 * self.batch_size, None), 1))

    def validate(self, held_out: Examples) -> tuple[float, list[float]]:
        loss, error = self._scores(held_out.runs(RUN_LENGTH * self.batch_size, None))
        return -loss, [loss, error]

    def _scores(self, runs: Iterable[tuple[Array, Array]]) -> list[float]:
        """The mean loss and the mean error."""
        totals = np.zeros(2)
        n_rows = 0
        for x, y in runs:
            totals += self.examples.scores(self.passes.outputs(x), y)
            n_rows += len(x)
        return (totals / n_rows).tolist()

    def identity(self) -> dict[str, str]:
        facts = identity_of(self.data, batch_size=self.batch_size, optimizer=self.optimizer, **self.penalties)
        return {"verb": "fine_tune", **facts, **data_identity(self.examples.targets, "target")}

    def state(self) -> dict[str, Any]:
        return self.passes.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.passes.restore(state)
        self.n_updates = self.passes.n_updates


def _held_out(network: Network, validation: Any, examples: Examples) -> Examples:
    is_pair = isinstance(validation, tuple) and len(validation) == 2
    if not is_pair and not network.code_depth:
        raise TypeError("validation must be a tuple (data, targets)")
    data, targets = validation if is_pair else (validation, None)
    with reading_validation_data():
        return Examples(network, data, targets, like=examples)


def _initialised(layers: list[Layer], examples: Examples, rng: np.random.Generator) -> list[Layer]:
    """The layers for standardised examples. Zero weights are drawn as by Glorot and Bengio (2010)."""
    scaled = rescaled(layers, examples.input_scaling, examples.target_scaling)
    for number, (weights, bias, activation) in enumerate(layers):
        if weights.any():
            continue
        gain = SIGMOID_GAIN if activation == "sigmoid" and number < len(layers) - 1 else 1
        weights = rng.normal(0, gain * math.sqrt(2 / sum(weights.shape)), weights.shape)
        mean_input = 0.5 if number > 0 and layers[number - 1].activation == "sigmoid" else 0.0
        bias = scaled[number].bias if bias.any() else -mean_input * weights.sum(axis=0)
        scaled[number] = Layer(weights, bias, activation)
    return scaled
