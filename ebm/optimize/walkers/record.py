"""What every local search shares: its random draws, its clock, and the best states that it has passed.

A search runs until its clock, which counts work, reaches a given reading. So a hot step takes as
long as a cold one, and a run is the same wherever it is cut.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32, int64

from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.noise import word
from ebm.kernels.rules import EAGER_METROPOLIS, metropolis_accepts
from ebm.runtime.checks import Array

WORK, DRAWS, COPIED = range(3)
INFEASIBLE = 1e200
"""In a kernel, a state that breaks constraints costs this times how badly it does."""
HOPELESS = 17.0
"""The acceptance noise never reaches this, so a steeper move needs no draw."""
COPIES_PER_WORK = 2

signed: Function = int64
"""Numba turns arithmetic on a signed and an unsigned integer into a float."""
_noise = EAGER_METROPOLIS.noise


class WalkRecord(NamedTuple):
    key: tuple[np.uint32, np.uint32]
    clock: Array
    """The counts `WORK`, `DRAWS` and `COPIED`."""
    states: Array
    costs: Array
    """In rising order, and infinite where no state is kept yet."""
    slots: Array
    """The row of `states` that has each cost."""
    goal: float

    @classmethod
    def blank(cls, seed: np.random.SeedSequence, n_best: int, like: Array, goal: float) -> WalkRecord:
        states = np.zeros((n_best, like.size), like.dtype)
        key = tuple(seed.generate_state(2))
        return cls(key, np.zeros(3, int64), states, np.full(n_best, np.inf), np.arange(n_best), goal)

    def kept(self) -> list[tuple[float, Array]]:
        ranked = zip(self.costs.tolist(), self.slots, strict=True)
        return [(cost, self.states[slot]) for cost, slot in ranked if cost < np.inf]


@inline
def below(key: Value, counter: int, n: int) -> int:
    """A random whole number below `n`, which is at most 2**31."""
    return (signed(word(key, counter)) * n) >> 32


@inline
def accepts(key: Value, counter: int, rise: float, beta: float) -> bool:
    """Whether to take a move that raises the cost by `rise`."""
    if beta * rise > HOPELESS:
        return False
    return rise <= 0 or metropolis_accepts(float32(beta * rise), _noise(key, counter))


@inline
def should_keep(record: WalkRecord, cost: float, next_cost: float, work: int) -> bool:
    """Whether to record the state that a kernel is about to leave. Copies get a limited share of the work."""
    worst = record.costs[record.costs.size - 1]
    if cost >= worst or (next_cost < cost and record.costs.size == 1):
        return False
    is_milestone = cost <= record.goal or cost < INFEASIBLE <= worst
    return is_milestone or record.clock[COPIED] <= COPIES_PER_WORK * work


@inline
def keep(record: WalkRecord, state: Array, cost: float, beta: float) -> None:
    """Put `state` in the place of the worst one, unless it is there already."""
    costs, slots, place = record.costs, record.slots, record.costs.size - 1
    record.clock[COPIED] += state.size
    for rank in range(place):
        if abs(costs[rank] - cost) <= 1e-9 * (1 / beta + abs(cost)):
            same = 0
            while same < state.size and record.states[slots[rank], same] == state[same]:
                same += 1
            if same == state.size:
                return
    slot = slots[place]
    for position in range(state.size):
        record.states[slot, position] = state[position]
    while place and costs[place - 1] > cost:
        costs[place], slots[place] = costs[place - 1], slots[place - 1]
        place -= 1
    costs[place], slots[place] = cost, slot
