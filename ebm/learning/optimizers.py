"""How far and which way parameters move, given their gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ebm.runtime.checks import Array, non_negative

Schedule: TypeAlias = str | Callable[[float], float]

SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "constant": np.ones_like,
}


@dataclass(frozen=True)
class SGD:
    """``velocity = momentum * velocity + gradient``, and the step is the learning rate times that."""

    momentum: float = 0.0

    def __post_init__(self) -> None:
        require_fraction("momentum", self.momentum)

    @property
    def constants(self) -> tuple[float, float, float]:
        """The momentum, memory and epsilon of the one rule that serves both optimisers."""
        return self.momentum, 0.0, 0.0

    def corrections(self, updates: Array) -> Array:
        return np.ones(len(updates))


@dataclass(frozen=True)
class Adam:
    """Steps of about the learning rate, whatever a gradient's scale (Kingma and Ba, 2015).

    `momentum` and `memory` are the paper's beta 1 and beta 2. Gradients well below `epsilon`, such
    as those of very rare features, are not scaled up.
    """

    momentum: float = 0.9
    memory: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        require_fraction("momentum", self.momentum)
        require_fraction("memory", self.memory)
        if non_negative("epsilon", self.epsilon) < 1e-12:
            raise ValueError(f"epsilon must be at least 1e-12, not {self.epsilon}")

    @property
    def constants(self) -> tuple[float, float, float]:
        return self.momentum, self.memory, self.epsilon

    def corrections(self, updates: Array) -> Array:
        """What makes up for averages that start at zero, at each update from the first, number 1."""
        return (1 - self.momentum) * np.sqrt(1 - self.memory**updates) / (1 - self.momentum**updates)


Optimizer: TypeAlias = SGD | Adam


def require_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be ebm.Adam() or ebm.SGD(), not {optimizer!r}")


def require_fraction(name: str, value: float) -> None:
    if non_negative(name, value) >= 1:
        raise ValueError(f"{name} must be below 1, not {value}")


def as_schedule(schedule: Schedule) -> Callable[[Array], Array]:
    """A function from fractions of the run to multiples of the learning rate."""
    if callable(schedule):
        return lambda done: np.array(
            [non_negative("The schedule's value", schedule(x)) for x in done.tolist()]
        )
    if not isinstance(schedule, str) or schedule not in SCHEDULES:
        raise ValueError(f'schedule must be "linear", "cosine", "constant" or a function, not {schedule!r}')
    return SCHEDULES[schedule]
