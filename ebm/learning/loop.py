"""The one training loop: epochs and their history, the schedule, patience, callbacks and checkpoints."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ebm.learning.checkpoints import Store, Trainable, read_run, require_same_run
from ebm.learning.data import Dataset
from ebm.learning.history import Epoch, History
from ebm.learning.optimizers import Schedule, as_schedule
from ebm.learning.validation import EarlyStopping, Validator
from ebm.runtime.checks import Array, non_negative, whole_number
from ebm.runtime.clock import Stopwatch
from ebm.runtime.progress import Report, progress_bar
from ebm.runtime.seeds import resolve_seed

Rates: TypeAlias = Callable[[Array], Array]
"""Maps numbers of earlier updates to learning rates."""


class DivergenceError(ArithmeticError):
    """Training ran away. The model holds the last good parameters."""


class Trainer(ABC):
    """What the loop drives: something that learns from batches of `data`, and counts its updates."""

    record: ClassVar[Any] = Epoch
    """The named tuple of an epoch: four fields that the loop fills, then `measure`'s, then a score's."""
    n_validations: ClassVar[float] = 25
    """How often a run is scored by default."""

    data: Dataset
    batch_size: int
    n_updates: int

    @abstractmethod
    def default_epochs(self, n_batches: int) -> int: ...

    @abstractmethod
    def default_rate(self, n_updates: int) -> float: ...

    def begin(self, rate: float) -> None:  # noqa: B027
        """Called once before the first epoch, and after any `restore`, with the full learning rate."""

    @abstractmethod
    def epoch(self, number: int, rate_at: Rates) -> Iterator[None]:
        """Pass over the data once, and yield every few batches."""

    @abstractmethod
    def synchronise(self, *, after_interrupt: bool = False) -> None:
        """Write what has been learned to the model, or leave the last good parameters there and raise."""

    @abstractmethod
    def measure(self) -> Sequence[float]: ...

    @abstractmethod
    def identity(self) -> dict[str, str]:
        """What a run must share with the checkpoint that it resumes."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All but the model that a new trainer needs, to go on bit for bit: JSON values and arrays."""

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> None:
        """Go on from `state`. This trainer must have been made on the model as it was then."""


class TrainingLoop:
    """Making one checks the options, and gives `model` the parameters of the checkpoint, if that exists.

    The caller then makes a trainer on the model, with the loop's `seed`, and calls `start` and `run`.
    """

    def __init__(
        self,
        model: Trainable,
        *,
        epochs: int | None,
        learning_rate: float | None,
        schedule: Schedule,
        has_validation: bool,
        validate_every: int | None,
        patience: int | None,
        callback: Callable[[Any], object] | None,
        checkpoint: Store | None,
        seed: int | None,
    ) -> None:
        self.watch = Stopwatch()
        if not (callback is None or callable(callback)):
            raise TypeError(f"callback must be a function, not {callback!r}")
        if not has_validation and (patience, validate_every) != (None, None):
            raise ValueError("patience and validate_every need validation data")
        self.model = model
        self.callback = callback
        self.checkpoint = checkpoint
        self.schedule = as_schedule(schedule)
        self.stopping = EarlyStopping(model, patience)
        self._epochs = None if epochs is None else whole_number("epochs", epochs)
        self._rate = None if learning_rate is None else non_negative("learning_rate", learning_rate)
        self._every = None if validate_every is None else whole_number("validate_every", validate_every)
        self.saved = read_run(checkpoint, model, seed)
        self.seed: int = self.saved["seed"] if self.saved else resolve_seed(seed)

    def start(self, trainer: Trainer, validator: Validator | None) -> None:
        """Fill in the defaults, and resume the checkpoint. Nothing is learned yet."""
        self.trainer = trainer
        self.validator = validator
        n_batches = math.ceil(trainer.data.n_rows / trainer.batch_size)
        if not trainer.data.is_repeatable and self._epochs not in (None, 1):
            raise ValueError("An iterator gives one epoch; for more, pass a function that returns a new one")
        self.epochs = (self._epochs or trainer.default_epochs(n_batches)) if trainer.data.is_repeatable else 1
        self.n_updates = self.epochs * n_batches
        self.validate_every = self._every or max(1, math.ceil(self.epochs / trainer.n_validations))
        self.history = History(self.seed, metrics=trainer.record._fields)
        if self.saved:
            require_same_run(self.saved, trainer.identity())
            trainer.restore(self.saved["trainer"])
            self.history.epochs = History.from_state(self.saved["history"], trainer.record).epochs
            if validator and self.saved["validation"]:
                self.stopping.restore(self.saved["validation"])
        usual_rate = self.saved["rate"] if self.saved else trainer.default_rate(self.n_updates)
        self.rate: float = usual_rate if self._rate is None else self._rate
        trainer.begin(self.rate)

    def run(self, progress: bool | None) -> History:
        history, trainer = self.history, self.trainer
        earlier_seconds = history[-1].seconds if history else 0.0
        with progress_bar("Training", progress) as report, self._keeping_what_is_learned():
            while not self._is_over():
                history.epochs.append(self._epoch(len(history) + 1, earlier_seconds, report))
                if self.callback:
                    trainer.synchronise()
                    if self.callback(history[-1]):
                        history.stop_reason = "callback"
                if self.checkpoint and (self._is_over() or self.checkpoint.is_due(len(history))):
                    self.checkpoint.write(self.model, self._state())
            trainer.synchronise()
        history.best_epoch = self.stopping.best_epoch or None
        self.stopping.go_back_to_best()
        return history

    @contextlib.contextmanager
    def _keeping_what_is_learned(self) -> Iterator[None]:
        """Neither Ctrl-C nor a faulty batch late in a stream costs the epochs before it."""
        try:
            yield
        except DivergenceError:
            raise
        except BaseException:
            self.trainer.synchronise(after_interrupt=True)
            raise

    def _is_over(self) -> bool:
        if self.stopping.is_exhausted:
            self.history.stop_reason = "patience"
        return self.history.stop_reason != "finished" or len(self.history) >= self.epochs

    def _rate_at(self, updates: Array) -> Array:
        # Nothing says how long an iterator is, so its schedule stays at the start.
        done = updates / self.n_updates if self.trainer.data.is_repeatable else np.zeros(len(updates))
        return self.rate * self.schedule(np.minimum(done, 1))

    def _epoch(self, number: int, earlier_seconds: float, report: Report) -> Any:
        trainer = self.trainer
        for _ in trainer.epoch(number, self._rate_at):
            report(trainer.n_updates / self.n_updates, f"epoch {number:,} of {self.epochs:,}")
        scores: Sequence[float] = ()
        if self.validator and (number % self.validate_every == 0 or number == self.epochs):
            trainer.synchronise()
            merit, scores = self.validator()
            self.stopping.note(number, merit)
        rate = float(self._rate_at(np.array([trainer.n_updates - 1]))[0])
        measures = trainer.measure()
        seconds = earlier_seconds + self.watch.seconds
        return trainer.record(number, trainer.n_updates, seconds, rate, *measures, *scores)

    def _state(self) -> dict[str, Any]:
        self.trainer.synchronise()
        return {
            "identity": self.trainer.identity(),
            "seed": self.seed,
            "rate": self.rate,
            "trainer": self.trainer.state(),
            "history": self.history.state(),
            "validation": self.stopping.state() if self.validator else None,
        }


@contextlib.contextmanager
def unchanged_on_error(model: Trainable, *attributes: str) -> Iterator[None]:
    """For a verb's set-up, which may read a checkpoint or draw weights before it finds a fault."""
    before = {name: getattr(model, name) for name in ("parameter_arrays", *attributes)}
    try:
        yield
    except BaseException:
        for name, value in before.items():
            setattr(model, name, value)
        raise
