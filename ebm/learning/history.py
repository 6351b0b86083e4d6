"""What training reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.display import Displayed, Summary


class Epoch(NamedTuple):
    """The state of training after an epoch."""

    epoch: int
    """Counted from 1."""
    updates: int
    seconds: float
    """Since the run began, without compilation."""
    learning_rate: float
    reconstruction_error: float
    """The mean squared change of a visible feature in a sweep from the data. It shows life, not quality."""
    validation_log_likelihood: float = float("nan")
    """Per row, in nats; NaN for an epoch at which it was not measured."""


@dataclass(repr=False)
class History(Displayed, Sequence[Any]):
    """An `Epoch` for each epoch. ``history["seconds"]`` is one metric as an array."""

    seed: int
    epochs: list[Any] = field(default_factory=list)
    stop_reason: str = "finished"
    """Or "patience", or "callback"."""
    best_epoch: int | None = None
    """With validation data: the epoch that scored best."""
    metrics: tuple[str, ...] = Epoch._fields

    def __len__(self) -> int:
        return len(self.epochs)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self.epochs[key]
        if key not in self.metrics:
            raise KeyError(f"The metrics are {', '.join(self.metrics)}; not {key!r}")
        return np.array([getattr(epoch, key) for epoch in self.epochs])

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.epochs, columns=self.metrics).set_index("epoch")

    def state(self) -> dict[str, Any]:
        facts = {"seed": self.seed, "stop_reason": self.stop_reason, "best_epoch": self.best_epoch}
        return facts | {name: self[name] for name in self.metrics}

    @classmethod
    def from_state(cls, state: dict[str, Any], record: Any = Epoch) -> History:
        columns = (state[name].tolist() for name in record._fields)
        epochs = [record(*row) for row in zip(*columns, strict=True)]
        return cls(state["seed"], epochs, state["stop_reason"], state["best_epoch"], record._fields)

    def _summary(self) -> Summary:
        measured = [name for name in self.metrics if not np.isnan(self[name]).all()]
        rows = [[getattr(epoch, name) for name in measured] for epoch in self.epochs]
        facts = {"stopped": self.stop_reason, "best epoch": self.best_epoch, "seed": self.seed}
        facts = {name: fact for name, fact in facts.items() if fact is not None}
        return Summary(f"History of {len(self):,} epochs", facts, measured, rows)

    def __repr__(self) -> str:
        last = f", last {self.epochs[-1]}" if self.epochs else ""
        return f"<History of {len(self):,} epochs, {self.stop_reason}{last}>"
