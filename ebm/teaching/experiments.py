"""The measurements behind the comparison. All but the timings are exact."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ebm.graph.model import Model
from ebm.learning.fit import fit
from ebm.learning.history import Epoch, History
from ebm.learning.objectives.contrastive import CD, PCD
from ebm.learning.objectives.formulas import Exact
from ebm.learning.optimizers import SGD
from ebm.models.deep.joint import all_states
from ebm.models.machines import RBM, BoltzmannMachine
from ebm.runtime.checks import Array
from ebm.runtime.clock import Stopwatch
from ebm.teaching.datasets import Patterns
from ebm.teaching.tracing import count_blocks

VISIBLE, FULL, RESTRICTED = "Visible-only BM", "Full BM", "RBM"
MACHINES: dict[str, Callable[[int | Iterable[Hashable], int], Model]] = {
    VISIBLE: lambda visible, n_hidden: BoltzmannMachine(visible),
    FULL: BoltzmannMachine,
    RESTRICTED: RBM,
}
METHOD = PCD(k=10)
GRADIENTS = {"CD-1": CD(k=1), "CD-10": CD(k=10), "PCD": PCD(k=1), "Exact": Exact()}
BATCH, RATE, N_SCORES = 100, 0.4, 40
SIZES, TIMED_UPDATES = (8, 16, 32, 64, 128, 256), 24
COPY_WEIGHT = 24.0


@dataclass(frozen=True, eq=False)
class TrainedMachine:
    """A trained `model`, and how it scored on the way."""

    model: Model
    updates: Array
    seconds: Array
    """Of training alone, without scoring and compiling."""
    kl: Array
    reconstruction_error: Array


class Dependence(NamedTuple):
    """How the hidden units move together when the visible ones are clamped to `row`."""

    row: Array
    correlation: Array
    """(n_hidden, n_hidden)."""
    pair: tuple[int, int]
    """The two with the largest covariance."""
    joint: float
    """The probability that both are 1."""
    product: float
    """What that would be, were they independent."""

    @property
    def strongest(self) -> float:
        """The size of the largest correlation between two of them."""
        return float(np.abs(np.triu(self.correlation, 1)).max())


class UpdateCost(NamedTuple):
    """One step of PCD-1, with `sizes` visible units and as many hidden ones."""

    sizes: Array
    seconds: Array
    stages: Array
    """How many updates have to wait for the one before."""


@dataclass(frozen=True)
class Experiment:
    """Trains every machine in the same plain way, so that they differ in one thing at a time."""

    n_updates: int
    seed: int
    n_threads: int | None
    device: str

    def _fit(self, model: Model, data: Any, sampler: Any, epochs: int, **options: Any) -> History:
        return fit(
            model,
            data,
            sampler=sampler,
            epochs=epochs,
            batch_size=BATCH,
            optimizer=SGD(),
            weight_decay=0,
            seed=self.seed,
            n_threads=self.n_threads,
            device=self.device,
            progress=False,
            **options,
        )

    def train(self, model: Model, data: Patterns, sampler: Any = METHOD) -> TrainedMachine:
        """`n_updates` steps on batches that are drawn afresh from the data's distribution."""
        rng = np.random.default_rng(self.seed)
        n_rows = BATCH * math.ceil(self.n_updates / N_SCORES)
        scores, pauses = [], [0.0]

        def score(epoch: Epoch) -> None:
            watch = Stopwatch()
            scores.append(data.kl(model))
            pauses.append(watch.seconds)

        def batches() -> list[Array]:
            return [rng.choice(data.rows, n_rows, p=data.shares)]

        history = self._fit(model, batches, sampler, N_SCORES, learning_rate=RATE, callback=score)
        seconds = history["seconds"] - np.cumsum(pauses[:-1])
        errors = history["reconstruction_error"]
        return TrainedMachine(model, history["updates"], seconds, np.array(scores), errors)

    def copier(self, data: Patterns) -> TrainedMachine:
        """An untrained RBM in which each hidden unit copies one column. All rows are equally likely."""
        n = len(data.columns)
        bias = np.full(n, -COPY_WEIGHT / 2)
        model = RBM.from_arrays(COPY_WEIGHT * np.eye(n), bias, bias)
        error = self._fit(model, data.rows, CD(), 1, learning_rate=0.0)["reconstruction_error"]
        return TrainedMachine(model, np.zeros(1), np.zeros(1), np.array([data.kl(model)]), error)

    def cost(self, machine: str, sizes: Iterable[int] = SIZES) -> UpdateCost:
        rng = np.random.default_rng(self.seed)
        method = PCD(k=1)
        rows = []
        for size in sizes:
            model = MACHINES[machine](size, size)
            noise = rng.integers(2, size=(BATCH * TIMED_UPDATES, size), dtype=np.int8)
            # The first epoch pays for setting up, and the quickest of the others was disturbed least.
            epochs = np.diff(self._fit(model, noise, method, 4, learning_rate=0.01)["seconds"])
            clamped = count_blocks(model, model.hidden)
            positive = clamped if clamped <= 1 else clamped * method.positive_sweeps
            rows.append((size, epochs.min() / TIMED_UPDATES, positive + count_blocks(model)))
        return UpdateCost(*map(np.array, zip(*rows, strict=True)))


def dependence(model: Model, rows: Array) -> Dependence:
    """Sum over all hidden states for each of `rows`, and report the row with the largest covariance."""
    hidden = all_states(int(model.hidden.sum()))
    found = []
    for row in rows:
        posterior = softmax(-model.energy(np.hstack([np.tile(row, (len(hidden), 1)), hidden])))
        mean = posterior @ hidden
        # Measured from the likeliest state, the tiny variances of saturated units keep their digits.
        moved = hidden - hidden[posterior.argmax()]
        covariance = (moved.T * posterior) @ moved - np.outer(posterior @ moved, posterior @ moved)
        spread = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        pairs = itertools.combinations(range(len(mean)), 2)
        i, j = max(pairs, key=lambda pair: abs(covariance[pair]))
        joint = float(posterior @ (hidden[:, i] * hidden[:, j]))
        found.append(Dependence(row, covariance / np.outer(spread, spread), (i, j), joint, mean[i] * mean[j]))
    return max(found, key=lambda each: abs(each.joint - each.product))
