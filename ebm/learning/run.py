"""Epochs of training, with their history, their validation, and what a checkpoint keeps of them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.model import Model
from ebm.graph.stack import Stack
from ebm.kernels.jit import Stopwatch
from ebm.kernels.seeds import stream
from ebm.learning.data import Dataset
from ebm.learning.history import Epoch, History, Reconstruction
from ebm.learning.phases import SHUFFLE
from ebm.learning.settings import Settings
from ebm.learning.trainer import Trainer
from ebm.learning.validation import Validation
from ebm.samplers.jumps import ModeJumps

VALUES, ORDER, MEANS = "data's digest", "row order's digest", "sum of the data's means"
"""What a checkpoint knows of its data."""


class Store(Protocol):
    """Where a run is kept between processes: an `ebm.Checkpoint`."""

    def read(self, model: Model | Stack) -> dict[str, Any] | None:
        """Give `model` the saved parameters and return the rest of the run; None if there is none yet."""

    def is_due(self, epoch: int) -> bool: ...

    def write(self, model: Model | Stack, run: dict[str, Any]) -> None: ...


def require_store(checkpoint: object) -> None:
    if not (checkpoint is None or hasattr(checkpoint, "is_due")):
        raise TypeError(f"checkpoint must be an ebm.Checkpoint(path), not {checkpoint!r}")


@dataclass
class Run:
    trainer: Trainer
    data: Dataset
    history: History
    epochs: int
    rate: float
    schedule: Callable[[Array], Array]
    shuffle: bool
    validation: Validation | None
    watch: Stopwatch
    earlier_seconds: float = 0.0

    def __post_init__(self) -> None:
        self.n_updates = self.epochs * math.ceil(self.data.n_rows / self.trainer.batch_size)
        self._start()

    def _start(self) -> None:
        self.reconstruction = Reconstruction(self.trainer.plan, self.trainer.data, self.history.seed)
        if self.trainer.settings.sparsity and self.rate:
            self.trainer.ascent.set_sparsity_cost(self.trainer.settings.sparsity_cost / self.rate)

    def complete(
        self, callback: Callable[[Epoch], Any] | None, store: Store | None, report: Callable[..., None]
    ) -> None:
        history, trainer, validation = self.history, self.trainer, self.validation
        while not self._is_over():
            history.epochs.append(self._epoch(len(history) + 1, report))
            if callback:
                trainer.settle()
                if callback(history[-1]):
                    history.stop_reason = "callback"
            if store and (self._is_over() or store.is_due(len(history))):
                store.write(trainer.model, self.state())
        trainer.settle()
        if validation:
            history.best_epoch = validation.best_epoch or None
            validation.go_back_to_best()

    def _is_over(self) -> bool:
        if self.validation and self.validation.is_exhausted:
            self.history.stop_reason = "patience"
        return self.history.stop_reason != "finished" or len(self.history) >= self.epochs

    def _rate_at(self, updates: Array) -> Array:
        # Nothing says how long an iterator is, so its schedule stays at the start.
        return self.rate * self.schedule(np.minimum(updates * self.data.is_repeatable / self.n_updates, 1))

    def _epoch(self, epoch: int, report: Callable[..., None]) -> Epoch:
        trainer, score = self.trainer, math.nan
        rng = np.random.default_rng(stream(self.history.seed, SHUFFLE, epoch)) if self.shuffle else None
        for rows in self.data.runs(trainer.run_length, rng):
            trainer.learn(rows, self._rate_at)
            report(trainer.n_updates / self.n_updates, f"epoch {epoch:,} of {self.epochs:,}")
        if self.validation and (epoch % self.validation.every == 0 or epoch == self.epochs):
            trainer.settle()
            score = self.validation.score(epoch)
        rate = float(self._rate_at(np.array([trainer.n_updates - 1]))[0])
        with np.errstate(all="ignore"):  # the trainer reports a divergence, with its cause
            error = self.reconstruction.error()
        return Epoch(epoch, trainer.n_updates, self.earlier_seconds + self.watch.seconds, rate, error, score)

    def state(self) -> dict[str, Any]:
        return {
            "identity": identity(self.trainer.settings, self.data, self.shuffle),
            "seed": self.history.seed,
            "rate": self.rate,
            "trainer": self.trainer.state(),
            "history": self.history.state(),
            "validation": self.validation.state() if self.validation else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.trainer.restore(state["trainer"])
        self._start()
        self.history.epochs = History.from_state(state["history"]).epochs
        self.earlier_seconds = self.history[-1].seconds
        if self.validation and state["validation"]:
            self.validation.restore(state["validation"])


def identity(settings: Settings, data: Dataset, shuffle: bool) -> dict[str, str]:
    """What a run must share with the checkpoint that it resumes."""
    facts = {"shuffle": str(bool(shuffle)), "number of rows": str(data.n_rows)}
    facts |= {MEANS: f"{data.mean.sum():.6g}", **data_identity(data)}
    pending: list[tuple[str, Any]] = list(vars(settings).items())
    for name, value in pending:
        is_plain = isinstance(value, int | float | np.number | None)
        facts[name] = f"{value:g}" if is_plain and value is not None else type(value).__name__
        if dataclasses.is_dataclass(value):
            pending += [
                (f"{name}.{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)
            ]
    return facts


def data_identity(data: Dataset) -> dict[str, str]:
    return {name: digest for name, digest in zip((VALUES, ORDER), data.digests, strict=True) if digest}


def was_jumping(saved: dict[str, Any]) -> bool:
    """Whether a checkpoint's chains jumped between modes, which by default depends on the data."""
    return saved["identity"].get("sampler.sampler") == ModeJumps.__name__


def require_same_run(saved: dict[str, Any], facts: dict[str, str], seed: int | None) -> None:
    before = saved["identity"] | {"seed": str(saved["seed"])}
    if VALUES in before:
        # The sum only stands in for the digest that early checkpoints lack, and rounding can change it.
        before.pop(MEANS, None)
    for name, now in (facts if seed is None else facts | {"seed": str(seed)}).items():
        if before.get(name, now) != now:
            raise ValueError(
                f"The checkpoint is of another run: its {name} is {before[name]:.24}, not {now:.24}. "
                "Go on as it was made, or name another file."
            )
