"""What every local search shares: its random draws, its clock, and the best states that it has passed.

A search runs until its clock, which counts work, reaches a given reading. So a hot step takes as
long as a cold one, and a run is the same wherever it is cut.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32, int64

from ebm.graph.checks import Array
from ebm.kernels.jit import Function, Value, inline
from ebm.kernels.noise import word
from ebm.kernels.rules import EAGER_METROPOLIS

WORK, DRAWS, COPIED = range(3)
INFEASIBLE = 1e200
"""A state that breaks constraints costs this, times how badly it breaks them."""
HOPELESS = 17.0
"""The acceptance noise never reaches this, so a steeper move needs no draw."""
COPIES_PER_WORK = 2

whole: Function = int64
"""Also makes an index signed, without which Numba would mix it with others as a float."""
_noise, _decide = EAGER_METROPOLIS.noise, EAGER_METROPOLIS.decide


class Record(NamedTuple):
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
    def blank(cls, seed: np.random.SeedSequence, n_best: int, like: Array, goal: float) -> Record:
        states = np.zeros((n_best, like.size), like.dtype)
        key = tuple(seed.generate_state(2))
        return cls(key, np.zeros(3, int64), states, np.full(n_best, np.inf), np.arange(n_best), goal)


@inline
def pick(key: Value, counter: int, n: int) -> int:
    """A random whole number below `n`, which is at most 2**31."""
    return (whole(word(key, counter)) * n) >> 32


@inline
def accepts(key: Value, counter: int, rise: float, beta: float) -> bool:
    """Whether to take a move that raises the cost by `rise`."""
    if beta * rise > HOPELESS:
        return False
    return rise <= 0 or _decide(float32(-beta * rise), _noise(key, counter), 0, 0, 1, beta) == 1


@inline
def is_worth_keeping(record: Record, cost: float, next_cost: float, work: int) -> bool:
    """Asked as a state is left. A long descent on a huge problem must not be spent on copying."""
    worst = record.costs[record.costs.size - 1]
    if cost >= worst or (next_cost < cost and record.costs.size == 1):
        return False
    is_milestone = cost <= record.goal or cost < INFEASIBLE <= worst
    return is_milestone or record.clock[COPIED] <= COPIES_PER_WORK * work


@inline
def keep(record: Record, state: Array, cost: float, beta: float) -> None:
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


class Roster(NamedTuple):
    """A set of small whole numbers, from which a member can be drawn at once."""

    members: Array
    places: Array
    size: Array

    @classmethod
    def empty(cls, capacity: int) -> Roster:
        return cls(np.zeros(capacity, np.int32), np.zeros(capacity, np.int32), np.zeros(1, int64))


@inline
def enrol(roster: Roster, member: int) -> None:
    roster.members[roster.size[0]], roster.places[member] = member, roster.size[0]
    roster.size[0] += 1


@inline
def strike(roster: Roster, member: int) -> None:
    roster.size[0] -= 1
    last, place = roster.members[roster.size[0]], roster.places[member]
    roster.members[place], roster.places[last] = last, place


@inline
def draw_member(roster: Roster, key: Value, counter: int) -> Value:
    return roster.members[pick(key, counter, roster.size[0])]


class Lists(NamedTuple):
    """Compressed rows: list i has the `items` and `weights` from ``starts[i]`` up to ``starts[i + 1]``."""

    starts: Array
    items: Array
    weights: Array

    @classmethod
    def of(cls, matrix: Value) -> Lists:
        rows = matrix.tocsr()
        rows.sort_indices()
        # Numba tests a signed index for wrapping around at every use.
        return cls(rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data.astype(float))
