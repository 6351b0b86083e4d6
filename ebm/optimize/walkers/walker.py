"""The moves for one formulation of a problem, as the search sees them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ebm.optimize.walkers.record import WalkRecord
from ebm.runtime.checks import Array

State = TypeVar("State")
SHORT_SWEEPS, MAX_SHORT_WORK, SHORT_STAGES = 500, 10_000_000, 16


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


def short_cooling(walker: Walker[Any], values: Array) -> Array:
    """The best that a cooling of some milliseconds finds, as the walker keeps it."""
    state, work = walker.start(values), min(SHORT_SWEEPS * walker.sweep_work, MAX_SHORT_WORK)
    record = WalkRecord.blank(np.random.SeedSequence(0), 1, walker.current(state)[1], -np.inf)
    for done in np.linspace(0, 1, SHORT_STAGES + 1)[1:].tolist():
        walker.advance(state, record, CoolingStep(work, (1 + done) / 2, int(done * work)))
    return min([walker.current(state), *record.kept()], key=lambda entry: entry[0])[1]


def geometric_beta(hot: float, cold: float, cooled: float) -> float:
    return float((hot / cold) ** cooled / hot)
