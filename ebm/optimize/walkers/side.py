"""Constraints that were added to a well-known problem, as penalties on that problem's own moves.

A kernel first tests a move against its own cost, less the penalties that the move could remove. Few
moves pass, and only those are shown to the constraints. Where `side` is None, Numba drops all of this.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.optimize.walkers import incremental, index_set, moves
from ebm.optimize.walkers.incremental import PENALTY, SPENT, Evaluation, FlatProblem, excess
from ebm.optimize.walkers.polynomials import PolynomialWalker
from ebm.optimize.walkers.record import WalkRecord, accepts, should_keep, signed
from ebm.optimize.walkers.repairs import NONE, repair
from ebm.optimize.walkers.walker import CoolingStep, State, Walker
from ebm.problems.statement import Polynomials
from ebm.runtime.checks import Array

SETTLE_WORK = 60


class Side(NamedTuple):
    problem: FlatProblem
    state: Evaluation
    tuning: moves.Tuning
    watched: Array
    """The variables that are pinned or that a constraint depends on."""


@inline
def relief(side: Side | None) -> float:
    """The most that a move could save in penalties."""
    if side is None:
        return 0.0
    return side.state.totals[PENALTY]


@inline
def count_watched(side: Side | None, values: Array, value: int) -> int:
    """How many of the watched variables have this value."""
    if side is None:
        return 0
    count = 0
    for variable in side.watched:
        count += values[variable] == value
    return count


@inline
def total_cost(side: Side | None, cost: float) -> float:
    if side is None:
        return cost
    return cost + incremental.cost_of(side.state)


@inline
def is_worth_keeping(side: Side | None, record: WalkRecord, cost: float, next_cost: float, work: int) -> bool:
    if side is None:
        return should_keep(record, cost, next_cost, work)
    return should_keep(record, total_cost(side, cost), np.inf, work)


@inline
def propose(side: Side | None, variable: int, value: int) -> None:
    """Make a change part of the move that is settled next."""
    if side is not None:  # noqa: SIM102 (Numba drops a branch only if this test stands alone.)
        if side.state.values[variable] != value:
            moves.queue(side.state.move, variable, value)


@inline
def allows(side: Side | None, key: Value, counter: int, rise: float, beta: float) -> tuple[bool, int]:
    """Whether the proposed move is taken, and the work. `counter` is that of the kernel's own test."""
    if side is None:
        return True, 0
    return _settle(side, key, counter, rise, beta)


@inline
def tune(side: Side | None, work: int) -> None:
    if side is not None:  # noqa: SIM102
        if work >= side.state.due[moves.NEXT_TUNING]:
            _tune(side, work)


@inline
def suggestion(side: Side | None, key: Value, draw: int) -> tuple[int, int]:
    """A variable and a value that would help a broken constraint, or `NONE`. It uses six draws."""
    if side is None:
        return NONE, 0
    return _suggest(side, key, draw) if side.state.broken.size[0] else (NONE, 0)


@inline
def _sum_penalties(state: Evaluation) -> None:
    state.totals[PENALTY] = 0.0
    for place in range(state.broken.size[0]):
        row = state.broken.members[place]
        state.totals[PENALTY] += state.rows[row].weight * excess(state.rows, row, state.rows[row].load)


@kernel
def _tune(side: Side, work: int) -> None:
    moves.tune(side.problem, side.state, side.tuning, work)
    _sum_penalties(side.state)


@kernel
def _suggest(side: Side, key: Value, draw: int) -> tuple[int, int]:
    return repair(
        side.problem, side.state, signed(index_set.draw(side.state.broken, key, draw + 5)), key, draw
    )


@kernel
def _settle(side: Side, key: Value, counter: int, rise: float, beta: float) -> tuple[bool, int]:
    problem, state, move = side.problem, side.state, side.state.move
    incremental.apply_queued(problem, state, move)
    is_taken = accepts(key, counter, rise + moves.added_penalty(state, move)[0], beta)
    if is_taken:
        incremental.commit(problem, state, move, 0.0)
        _sum_penalties(state)
    else:
        incremental.undo(state, move)
    work = SETTLE_WORK + move.counts[SPENT] + 8 * move.counts[incremental.N_SHIFTED] + state.broken.size[0]
    incremental.clear(state, move)
    return is_taken, work


class SideWalker(Walker[State]):
    """A walker whose kernel takes side constraints."""

    temperatures: tuple[float, float]

    @abstractmethod
    def start(self, values: Array, *, is_constrained: bool = False) -> State: ...

    def plain_values(self, kept: Array) -> Array:
        """As `values`, but with no use of symmetries, which side constraints break."""
        return kept.astype(np.int64)

    @abstractmethod
    def advance(
        self, state: State, record: WalkRecord, step: CoolingStep, side: Side | None = None
    ) -> None: ...


class ConstrainedWalker(Walker[tuple[Any, Evaluation]]):
    def __init__(self, base: SideWalker[Any], side: Polynomials, is_pinned: Array) -> None:
        self.base = base
        self.offset = base.offset
        self.side = PolynomialWalker(side, base.temperatures, is_pinned, n_changes=is_pinned.size)
        self.sweep_work = self.side.sweep_work = base.sweep_work + 2 * len(self.side.rows)
        problem = self.side.problem
        used = problem.owner[problem.factors.column]
        read = np.flatnonzero(np.diff(problem.definitions.readers.start))
        self.watched = np.unique(np.r_[used[used != NONE], read, np.flatnonzero(is_pinned)]).astype(np.int64)

    def start(self, values: Array) -> tuple[Any, Evaluation]:
        state = self.base.start(values, is_constrained=True)
        # The base may have changed a state that it cannot hold.
        held = self.base.plain_values(self.base.current(state)[1])
        return state, self.side.start(np.r_[held, values[held.size :]])

    def values(self, kept: Array) -> Array:
        return self.base.plain_values(kept)

    def advance(self, state: tuple[Any, Evaluation], record: WalkRecord, step: CoolingStep) -> None:
        side = Side(self.side.problem, state[1], self.side.tuning(step), self.watched)
        self.base.advance(state[0], record, step, side)

    def current(self, state: tuple[Any, Evaluation]) -> tuple[float, Array]:
        cost, kept = self.base.current(state[0])
        return cost + self.side.current(state[1])[0], kept
