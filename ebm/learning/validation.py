"""Score a model on held-out data as it learns, and remember it at its best."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ebm.graph.checks import Array, whole_number
from ebm.graph.model import Model
from ebm.graph.states import as_data
from ebm.inference import exact
from ebm.inference.likelihood import log_likelihood

EXACT_SECONDS = 2.0
AIS_SWEEPS, AIS_CHAINS = 2000, 64
CAUTION = 2.0
"""Epochs are ranked by their score less this many standard errors, so that no error can win."""


class Validation:
    """The likelihood is exact where that is cheap, and else a short run of AIS with a fixed seed."""

    def __init__(self, model: Model, data: Any, every: int, patience: int | None, **options: Any) -> None:
        self.model, self.every = model, whole_number("validate_every", every)
        self.patience = None if patience is None else whole_number("patience", patience)
        try:
            rows = as_data(model, data)
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from None
        try:
            exact.method(model, max_seconds=EXACT_SECONDS)
        except exact.TooCostly:
            options |= {"method": "ais", "n_sweeps": AIS_SWEEPS, "n_chains": AIS_CHAINS}
        self._estimate = functools.partial(log_likelihood, model, rows, progress=False, **options)
        self.best_score, self.best_epoch, self.n_worse = -np.inf, 0, 0
        self.best: list[Array] = []

    def score(self, epoch: int) -> float:
        estimate = self._estimate()
        assured = float(estimate.value - CAUTION * estimate.stderr)
        self.n_worse += 1
        if assured > self.best_score:
            self.best_score, self.best_epoch, self.n_worse = assured, epoch, 0
            self.best = [term.parameters.copy() for term in self.model.terms] if self.patience else []
        return float(estimate.value)

    @property
    def is_exhausted(self) -> bool:
        return self.patience is not None and self.n_worse >= self.patience

    def go_back_to_best(self) -> None:
        for term, parameters in zip(self.model.terms, self.best, strict=False):
            term.parameters = parameters

    def state(self) -> dict[str, Any]:
        return {
            "score": np.array(self.best_score),
            "epoch": self.best_epoch,
            "n_worse": self.n_worse,
            "best": self.best,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.best_score, self.best_epoch = float(state["score"]), state["epoch"]
        self.n_worse, self.best = state["n_worse"], state["best"]
