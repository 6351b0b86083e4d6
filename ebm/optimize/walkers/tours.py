"""Anneal a round trip with 2-opt and Or-opt moves, which join a city to one of its nearest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.optimize.walkers import side as constraints
from ebm.optimize.walkers.record import DRAWS, WORK, WalkRecord, accepts, below, keep, should_keep, signed
from ebm.optimize.walkers.repairs import NONE
from ebm.optimize.walkers.side import Side, SideWalker
from ebm.optimize.walkers.temperatures import PLACEHOLDER_RATIO
from ebm.optimize.walkers.walker import CoolingStep, geometric_beta
from ebm.problems.tours import N_NEAREST, RoundTrip
from ebm.runtime.checks import Array

HOT, COLD = 0.5, 0.05
"""The temperatures of a run, as multiples of the usual spread of a city's distances to near neighbours."""
MOVE_WORK = 12
FAR_ODDS = 32
"""One partner in this many is any city at all, or else distant clusters could never be joined anew."""
SWAP_ODDS = 8
"""Under side constraints, one move in this many brings a city to a given position."""


class Distances(NamedTuple):
    matrix: Array
    nearest: Array
    is_symmetric: bool


class Trip(NamedTuple):
    cities: Array
    positions: Array
    length: Array
    scratch: Array


@inline
def _wrap(position: int, n: int) -> int:
    return position + n if position < 0 else position - n if position >= n else position


@inline
def _partner(distances: Distances, city: int, key: Value, counter: int) -> int:
    n, width = distances.nearest.shape
    draw = below(key, counter, FAR_ODDS * width * width)
    if draw < width * width:
        return below(key, counter + 1, n)
    # The smaller of two ranks, since a nearer city is likelier to belong.
    return distances.nearest[city, min(below(key, counter + 1, width), draw & (width - 1))]


@inline
def _reverse(trip: Trip, first: int, count: int) -> None:
    cities, n = trip.cities, trip.cities.size
    left, right = first, _wrap(first + count - 1, n)
    for _ in range(count // 2):
        a, b = cities[left], cities[right]
        cities[left], cities[right] = b, a
        trip.positions[a], trip.positions[b] = right, left
        left, right = _wrap(left + 1, n), _wrap(right - 1, n)


@inline
def _rearrange(trip: Trip, first: int, a: int, b: int) -> int:
    """From position `first`, swap a stretch of a cities with the next b; if b is 0, reverse it."""
    _reverse(trip, first, a + b)
    if b:
        _reverse(trip, first, b)
        _reverse(trip, _wrap(first + b, trip.cities.size), a)
    return 2 * (a + b) if b else a


@inline
def _equivalent(first: int, a: int, b: int, n: int, turns: int) -> tuple[int, int, int]:
    """A rearrangement of other stretches that gives the same round trip, at other positions."""
    for _ in range(turns):
        first, a, b = _wrap(first + a, n), b if b else n - a, n - a - b if b else 0
    return first, a, b


@inline
def _keep(distances: Distances, trip: Trip, record: WalkRecord, beta: float) -> None:
    """Write the tour from city 0, in a fixed direction, so that one tour has one form."""
    cities, n, at = trip.cities, trip.cities.size, trip.positions[0]
    step = -1 if distances.is_symmetric and cities[_wrap(at - 1, n)] < cities[_wrap(at + 1, n)] else 1
    for position in range(n):
        trip.scratch[position], at = cities[at], _wrap(at + step, n)
    keep(record, trip.scratch, trip.length[0], beta)


@inline
def _draw_move(distances: Distances, trip: Trip, key: Value, draw: int) -> tuple[float, int, int, int]:
    """The rise in length, which is infinite if the draw makes no move, and the arguments of `_rearrange`."""
    cities, positions, d, n = trip.cities, trip.positions, distances.matrix, trip.cities.size
    bits = below(key, draw, 4 * n)
    a, step = bits >> 2, -1 if distances.is_symmetric and bits & 1 else 1
    at, b = positions[a], _partner(distances, a, key, draw + 1)
    to_b = _wrap((positions[b] - at) * step, n)
    if to_b < 2:
        return np.inf, 0, 0, 0
    after_a = cities[_wrap(at + step, n)]
    rise = d[a, b] - d[a, after_a]
    if distances.is_symmetric and bits & 2:
        after_b = cities[_wrap(positions[b] + step, n)]
        rise += d[after_a, after_b] - d[b, after_b]
        return rise, _wrap(at + 1, n) if step > 0 else signed(positions[b]), to_b, 0
    # a [after_a .. before_b] [b .. before_c] c becomes a [b .. before_c] [after_a .. before_b] c.
    before_b = cities[_wrap(positions[b] - step, n)]
    c = _partner(distances, before_b, key, draw + 3)
    to_c = n if c == a else _wrap((positions[c] - at) * step, n)
    if to_c <= to_b:
        return np.inf, 0, 0, 0
    before_c = cities[_wrap(positions[c] - step, n)]
    rise += d[before_b, c] - d[before_b, b] + d[before_c, after_a] - d[before_c, c]
    near, far = to_b - 1, to_c - to_b
    if step > 0:
        return rise, _wrap(at + 1, n), near, far
    return rise, _wrap(at - near - far, n), far, near


@kernel
def anneal_tour(distances: Distances, trip: Trip, record: WalkRecord, beta: float, until: int) -> None:
    n, key, work, draw = trip.cities.size, record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + 6
        rise, first, a, b = _draw_move(distances, trip, key, draw)
        if not accepts(key, draw + 5, rise, beta):
            continue
        if should_keep(record, trip.length[0], trip.length[0] + rise, work):
            _keep(distances, trip, record, beta)
        trip.length[0] += rise
        # The longest stretch stays where it is.
        rest = n - a - b
        first, a, b = _equivalent(first, a, b, n, 1 if a > b and a > rest else 2 if b > rest else 0)
        work += _rearrange(trip, first, a, b)
    record.clock[WORK], record.clock[DRAWS] = work, draw


@inline
def _swap(distances: Distances, trip: Trip, i: int, j: int) -> float:
    """Swap the cities at two positions, and return the rise in length."""
    cities, n, rise = trip.cities, trip.cities.size, 0.0
    for sign in (-1, 1):
        for start in (_wrap(i - 1, n), i):
            rise += sign * distances.matrix[cities[start], cities[_wrap(start + 1, n)]]
        for start in (_wrap(j - 1, n), j):
            if start not in (_wrap(i - 1, n), i):
                rise += sign * distances.matrix[cities[start], cities[_wrap(start + 1, n)]]
        if sign < 0:
            cities[i], cities[j] = cities[j], cities[i]
            trip.positions[cities[i]], trip.positions[cities[j]] = i, j
    return rise


@inline
def _is_allowed(
    trip: Trip, side: Side, key: Value, counter: int, rise: float, beta: float
) -> tuple[bool, int]:
    """Whether the side constraints take the tour as it now is, and the work."""
    known, peers, n_changed = side.state.values, side.problem.peers, 0
    for place in side.watched:
        if trip.cities[place] != known[place]:
            if peers[place, 0] == peers[place, 1]:
                return False, side.watched.size
            n_changed += 1
    if not n_changed:
        return accepts(key, counter, rise, beta), side.watched.size
    for place in side.watched:
        constraints.propose(side, place, trip.cities[place])
    return constraints.allows(side, key, counter, rise, beta)


@kernel
def anneal_constrained_tour(
    distances: Distances, trip: Trip, side: Side, record: WalkRecord, beta: float, until: int
) -> None:
    """Positions matter here, so any equivalent of a move may be made, and cities are swapped and turned."""
    n, key, work, draw = trip.cities.size, record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + 16
        constraints.tune(side, work)
        if constraints.is_worth_keeping(side, record, trip.length[0], np.inf, work):
            keep(record, trip.cities, constraints.total_cost(side, trip.length[0]), beta)
        bits = below(key, draw + 6, 6 * SWAP_ODDS)
        is_swap, place, other = bits < 6, 0, 0
        if is_swap:
            place, city = constraints.suggestion(side, key, draw + 7) if bits < 2 else (NONE, 0)
            if place == NONE:
                place = below(key, draw, n)
                city = _partner(distances, trip.cities[place], key, draw + 1)
            other = signed(trip.positions[city])
            if other == place:
                continue
            is_swap = below(key, draw + 3, n + SWAP_ODDS) >= SWAP_ODDS
            # A turn of the whole tour, or its mirror image, brings the city there at no cost in length.
            rise, first, a, b = 0.0, 0, _wrap(other - place, n), _wrap(place - other, n)
            if distances.is_symmetric and bits & 1:
                first, a, b = (place + other + 1) // 2, n - (place + other + 1) % 2, 0
                first = _wrap(first + (place + other + 1) % 2, n)
        else:
            rise, first, a, b = _draw_move(distances, trip, key, draw)
        if is_swap:
            rise = _swap(distances, trip, place, other)
        is_taken = accepts(key, draw + 5, rise - constraints.relief(side), beta)
        if is_taken:
            if not is_swap:
                first, a, b = _equivalent(first, a, b, n, 0 if bits < 6 else bits % 3 if b else bits & 1)
                work += _rearrange(trip, first, a, b)
            is_taken, spent = _is_allowed(trip, side, key, draw + 5, rise, beta)
            work += spent
            if is_taken:
                trip.length[0] += rise
            elif not is_swap:
                work += _rearrange(trip, first, b if b else a, a if b else 0)
        if is_swap and not is_taken:
            _swap(distances, trip, place, other)
    record.clock[WORK], record.clock[DRAWS] = work, draw


class TourWalker(SideWalker[Trip]):
    """One pinned place only turns the tour."""

    def __init__(self, problem: RoundTrip, values: Array, is_pinned: Array) -> None:
        self.problem = problem
        self.distances = Distances(problem.distances, problem.nearest, problem.is_symmetric)
        self.sweep_work = 2 * N_NEAREST * MOVE_WORK * values.size
        self.pinned_place = int(is_pinned.argmax())
        self.pinned_city = values[self.pinned_place] if is_pinned.any() else 0
        near = np.take_along_axis(problem.distances, problem.nearest[:, :8], axis=1)
        # A distance that is among a city's nearest, and yet about its greatest, stands for an absent road.
        greatest = problem.distances.max(axis=1, keepdims=True)
        is_real = (near < greatest) & (
            near <= np.maximum(greatest / 2, PLACEHOLDER_RATIO * np.abs(near[:, :1]))
        )
        spread = np.where(is_real, near - near[:, :1], 0.0).max(axis=1)
        usual = spread[spread > 0] if spread.any() else np.array([np.ptp(problem.distances) or 1.0])
        self.temperatures = HOT * usual.mean(), COLD * np.quantile(usual, 0.3)

    def start(self, values: Array, *, is_constrained: bool = False) -> Trip:
        cities, length = values.astype(np.int32), self.problem.distances[values, np.roll(values, -1)].sum()
        return Trip(cities, cities.argsort().astype(np.int32), np.array([length]), np.empty_like(cities))

    def advance(self, state: Trip, record: WalkRecord, step: CoolingStep, side: Side | None = None) -> None:
        beta = geometric_beta(*self.temperatures, step.cooled)
        if side is None:
            anneal_tour(self.distances, state, record, beta, step.until)
        else:
            anneal_constrained_tour(self.distances, state, side, record, beta, step.until)

    def current(self, state: Trip) -> tuple[float, Array]:
        return float(state.length[0]), state.cities

    def values(self, kept: Array) -> Array:
        tour = self.problem.canonical(kept.astype(np.int64))
        return np.roll(tour, self.pinned_place - (tour == self.pinned_city).argmax())
