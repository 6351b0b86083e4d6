"""The moves for one formulation of a problem, as the search sees them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ebm.optimize.walkers.record import WalkRecord
from ebm.runtime.checks import Array

State = TypeVar("State")


class CoolingStep(NamedTuple):
    run_work: float
    """About the work of the whole cooling."""
    cooled: float
    """Goes from 0 to 1 over the cooling."""
    until: int
    """The count of work at which the step ends."""


class Walker(ABC, Generic[State]):
    """Made from a formulation, a state and which of its variables are pinned. It never changes after that.

    All that changes is in each chain's `State`, a tuple of arrays, so that only this need travel.
    """

    sweep_work: int
    """About the work of trying every move once."""
    offset = 0.0
    """What the pinned variables add to the kernel's cost."""

    @abstractmethod
    def start(self, values: Array) -> State: ...

    @abstractmethod
    def advance(self, state: State, record: WalkRecord, step: CoolingStep) -> None: ...

    @abstractmethod
    def current(self, state: State) -> tuple[float, Array]:
        """The kernel's cost, and the array that it would keep in its record."""

    def values(self, kept: Array) -> Array:
        """Such an array as the values of all variables."""
        return kept.astype(np.int64)


def geometric_beta(hot: float, cold: float, cooled: float) -> float:
    return float((hot / cold) ** cooled / hot)
