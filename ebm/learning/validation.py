"""Score a model on held-out data as it learns, and remember it at its best."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ebm.graph.model import Model
from ebm.graph.stack import Stack
from ebm.graph.states import as_data
from ebm.inference import exact
from ebm.inference.likelihood import log_likelihood
from ebm.learning.checkpoints import Trainable
from ebm.runtime.checks import Array, whole_number

EXACT_SECONDS = 2.0
AIS_SWEEPS, AIS_CHAINS = 2000, 64
CAUTION = 2.0
"""Epochs are ranked by their score less this many standard errors, so that no error can win."""

Validator: TypeAlias = Callable[[], tuple[float, Sequence[float]]]
"""Returns the merit by which epochs are ranked, the higher the better, and the scores for the history."""


@contextlib.contextmanager
def reading_validation_data() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the validation data: {error}") from None


def likelihood_validator(
    model: Model | Stack, data: Any, ends: tuple[Model, Model], **options: Any
) -> Validator:
    """Exact where that is cheap, and else a short run of AIS. `options` go to `log_likelihood`.

    `ends` are the model that holds the data and the one whose log Z is needed, which differ in a stack.
    """
    with reading_validation_data():
        rows = as_data(ends[0], data)
    try:
        exact.method(ends[1], max_seconds=EXACT_SECONDS)
    except exact.TooCostly:
        options |= {"method": "ais", "n_sweeps": AIS_SWEEPS, "n_chains": AIS_CHAINS}

    def validate() -> tuple[float, Sequence[float]]:
        estimate = log_likelihood(model, rows, progress=False, **options)
        return float(estimate.value - CAUTION * estimate.stderr), [float(estimate.value)]

    return validate


class EarlyStopping:
    """Notes the best epoch. With `patience`, it also keeps that epoch's parameters."""

    def __init__(self, model: Trainable, patience: int | None) -> None:
        self.model = model
        self.patience = None if patience is None else whole_number("patience", patience)
        self.best_merit = -np.inf
        self.best_epoch = self.n_worse = 0
        self.best: list[Array] = []

    def note(self, epoch: int, merit: float) -> None:
        self.n_worse += 1
        if merit > self.best_merit:
            self.best_merit, self.best_epoch, self.n_worse = merit, epoch, 0
            self.best = self.model.parameter_arrays if self.patience else []

    @property
    def is_exhausted(self) -> bool:
        return self.patience is not None and self.n_worse >= self.patience

    def go_back_to_best(self) -> None:
        if self.best:
            self.model.parameter_arrays = self.best

    def state(self) -> dict[str, Any]:
        merit = np.array(self.best_merit)
        return {"score": merit, "epoch": self.best_epoch, "n_worse": self.n_worse, "best": self.best}

    def restore(self, state: dict[str, Any]) -> None:
        self.best_merit, self.best_epoch = float(state["score"]), state["epoch"]
        self.n_worse, self.best = state["n_worse"], state["best"]
