"""Anneal a round trip with 2-opt and Or-opt moves, which join a city to one of its nearest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.optimize.walkers.record import DRAWS, WORK, WalkRecord, accepts, below, keep, should_keep
from ebm.optimize.walkers.walker import CoolingStep, Walker, geometric_beta
from ebm.problems.tours import N_NEAREST, RoundTrip
from ebm.runtime.checks import Array

HOT, COLD = 0.5, 0.05
"""The temperatures of a run, as multiples of the usual spread of a city's distances to near neighbours."""
MOVE_WORK = 12
FAR_ODDS = 32
"""One partner in this many is any city at all, or else distant clusters could never be joined anew."""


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
def _exchange(trip: Trip, first: int, a: int, b: int, c: int) -> int:
    """The tour from position `first` is stretches of a, b and c cities. Swapping any two is the same move."""
    n = trip.cities.size
    if a > b and a > c:
        first, a, b = _wrap(first + a, n), b, c
    elif b > c:
        first, a, b = _wrap(first - c, n), c, a
    _reverse(trip, first, a + b)
    _reverse(trip, first, b)
    _reverse(trip, _wrap(first + b, n), a)
    return 2 * (a + b)


@inline
def _keep(distances: Distances, trip: Trip, record: WalkRecord, beta: float) -> None:
    """Write the tour from city 0, in a fixed direction, so that one tour has one form."""
    cities, n, at = trip.cities, trip.cities.size, trip.positions[0]
    step = -1 if distances.is_symmetric and cities[_wrap(at - 1, n)] < cities[_wrap(at + 1, n)] else 1
    for position in range(n):
        trip.scratch[position], at = cities[at], _wrap(at + step, n)
    keep(record, trip.scratch, trip.length[0], beta)


@kernel
def anneal_tour(distances: Distances, trip: Trip, record: WalkRecord, beta: float, until: int) -> None:
    cities, positions, d, n = trip.cities, trip.positions, distances.matrix, trip.cities.size
    key, work, draw = record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + 6
        bits = below(key, draw, 4 * n)
        a, step = bits >> 2, -1 if distances.is_symmetric and bits & 1 else 1
        at, b = positions[a], _partner(distances, a, key, draw + 1)
        to_b = _wrap((positions[b] - at) * step, n)
        if to_b < 2:
            continue
        after_a, is_two_opt, to_c = cities[_wrap(at + step, n)], distances.is_symmetric and bits & 2, 0
        rise = d[a, b] - d[a, after_a]
        if is_two_opt:
            after_b = cities[_wrap(positions[b] + step, n)]
            rise += d[after_a, after_b] - d[b, after_b]
        else:
            # a [after_a .. before_b] [b .. before_c] c becomes a [b .. before_c] [after_a .. before_b] c.
            before_b = cities[_wrap(positions[b] - step, n)]
            c = _partner(distances, before_b, key, draw + 3)
            to_c = n if c == a else _wrap((positions[c] - at) * step, n)
            if to_c <= to_b:
                continue
            before_c = cities[_wrap(positions[c] - step, n)]
            rise += d[before_b, c] - d[before_b, b] + d[before_c, after_a] - d[before_c, c]
        if not accepts(key, draw + 5, rise, beta):
            continue
        if should_keep(record, trip.length[0], trip.length[0] + rise, work):
            _keep(distances, trip, record, beta)
        trip.length[0] += rise
        if is_two_opt:
            first, count = _wrap(at + 1, n) if step > 0 else positions[b], to_b
            if 2 * count > n:
                first, count = _wrap(first + count, n), n - count
            _reverse(trip, first, count)
            work += count
        else:
            near, far, rest = to_b - 1, to_c - to_b, n - to_c + 1
            first = _wrap(at + 1, n) if step > 0 else _wrap(at - near - far, n)
            work += _exchange(trip, first, near if step > 0 else far, far if step > 0 else near, rest)
    record.clock[WORK], record.clock[DRAWS] = work, draw


class TourWalker(Walker[Trip]):
    """One pinned place only turns the tour."""

    def __init__(self, problem: RoundTrip, values: Array, is_pinned: Array) -> None:
        self.problem = problem
        self.distances = Distances(problem.distances, problem.nearest, problem.is_symmetric)
        self.sweep_work = 2 * N_NEAREST * MOVE_WORK * values.size
        self.pinned_place = int(is_pinned.argmax())
        self.pinned_city = values[self.pinned_place] if is_pinned.any() else 0
        spread = np.ptp(np.take_along_axis(problem.distances, problem.nearest[:, :8], axis=1), axis=1)
        usual = spread[spread > 0] if spread.any() else np.array([np.ptp(problem.distances) or 1.0])
        self.temperatures = HOT * usual.mean(), COLD * np.quantile(usual, 0.3)

    def start(self, values: Array) -> Trip:
        cities, length = values.astype(np.int32), self.problem.judge(values).objective
        return Trip(cities, cities.argsort().astype(np.int32), np.array([length]), np.empty_like(cities))

    def advance(self, state: Trip, record: WalkRecord, step: CoolingStep) -> None:
        beta = geometric_beta(*self.temperatures, step.cooled)
        anneal_tour(self.distances, state, record, beta, step.until)

    def current(self, state: Trip) -> tuple[float, Array]:
        return float(state.length[0]), state.cities

    def values(self, kept: Array) -> Array:
        tour = self.problem.canonical(kept.astype(np.int64))
        return np.roll(tour, self.pinned_place - (tour == self.pinned_city).argmax())
