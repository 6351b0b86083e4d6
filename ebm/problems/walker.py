"""What a search needs from a problem: a verdict on any state, and chains that look for good ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.moves.record import Record

if TYPE_CHECKING:
    from ebm.problems.problem import Problem


class Verdict(NamedTuple):
    objective: float
    broken: dict[Hashable, float]
    excess: float = 0.0
    """By how much the constraints are broken in all, each in units of its largest coefficient."""


class Brief(NamedTuple):
    """A start and a seed for each chain. Pinned variables have the same value in every start."""

    starts: list[Array]
    seeds: list[np.random.SeedSequence]
    is_pinned: Array
    n_best: int
    goal: float

    def record(self, chain: int, like: Array, offset: float = 0.0) -> Record:
        return Record.blank(self.seeds[chain], self.n_best, like, self.goal - offset)


class Run(NamedTuple):
    """One cooling, of about this much work."""

    number: int
    work: float


class Walker(ABC):
    """One chain. Costs are objectives, negated if they are to be maximised."""

    record: Record
    sweep_work: int
    """About the work of trying every move once."""
    changing: tuple[str, ...]
    """The attributes that `advance` alters. Only they travel to an executor's workers and back."""

    @abstractmethod
    def advance(self, run: Run, cooled: float, until: int) -> None:
        """Search until the clock reads `until`. `cooled` goes from 0 to 1 over a run."""

    @abstractmethod
    def current(self) -> tuple[float, Array]:
        """The cost and the state, in the kernel's terms."""

    def found(self) -> list[tuple[float, Array]]:
        kept = zip(self.record.costs.tolist(), self.record.slots, strict=True)
        return [self.current(), *((cost, self.record.states[slot]) for cost, slot in kept if cost < np.inf)]

    def values(self, state: Array) -> Array:
        """A state in the kernel's terms as the values of all variables."""
        return state.astype(np.int64)


class Form(ABC):
    """An objective with its constraints, held in whatever way suits them."""

    @abstractmethod
    def judge(self, values: Array) -> Verdict: ...

    @abstractmethod
    def walkers(self, brief: Brief) -> list[Walker]: ...


class Shortcut(Form):
    """A well-known problem with a search of its own. It is written out as polynomials only on demand."""

    @abstractmethod
    def write(self, problem: Problem) -> None: ...

    def can_pin(self, is_pinned: Array) -> bool:
        return True


def cooling(hot: float, cold: float, cooled: float) -> float:
    """Beta on a geometric schedule between two temperatures."""
    return float((hot / cold) ** cooled / hot)
