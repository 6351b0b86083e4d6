"""The travelling salesman."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ebm.graph.checks import Array, finite_copy, numeric, require_finite
from ebm.graph.labels import align, is_frame, names_in, square
from ebm.kernels.moves.record import Record
from ebm.kernels.moves.tours import MOVE_WORK, Map, Trip, anneal_tour
from ebm.problems.problem import Problem
from ebm.problems.terms import Terms
from ebm.problems.variables import Family
from ebm.problems.walker import Brief, Run, Shortcut, Verdict, Walker, cooling

MAX_CITIES = 10_000
N_NEAREST = 16
HOT, COLD = 0.5, 0.05
"""The temperatures of a run, against the usual choice between a city's near neighbours."""


def tsp(distances: Any = None, *, points: Any = None, cities: Sequence[Hashable] | None = None) -> Problem:
    """The shortest round trip. ``answer["tour"]`` lists the cities in order.

    `distances` is a square matrix, which need not be symmetric, or a NetworkX graph with "weight"
    on its edges; where it lacks an edge, the trip takes the shortest path. Or give `points`, an
    array (n, dimensions), for Euclidean distances. `cities` names the rows, as the index
    of a DataFrame does.

    >>> import ebm
    >>> ebm.minimize(tsp(points=[(0, 0), (1, 1), (0, 1), (1, 0)], cities="abcd"))["tour"]
    ['a', 'c', 'b', 'd']
    """
    if (distances is None) == (points is None):
        raise ValueError("tsp takes either distances or points")
    cities = None if cities is None else list(cities)
    given = points if distances is None else distances
    if not 1 <= len(given) <= MAX_CITIES:
        raise ValueError(f"A tour can have 1 to {MAX_CITIES:,} cities, not {len(given):,}")
    if points is not None:
        from scipy.spatial.distance import cdist

        if is_frame(points):
            cities = names_in(points.index) if cities is None else cities
            points = align("points", points, cities)
        matrix = cdist(*[finite_copy("points", points)] * 2)
    elif is_frame(distances):
        names, matrix = square("distances", distances)
        if names is not None and cities is not None:
            order = align("distances", dict(zip(names, range(len(names)), strict=True)), cities)
            matrix = matrix[np.ix_(order, order)]
        cities = names if cities is None else cities
        matrix = np.array(matrix, dtype=float, order="C")
    elif hasattr(distances, "nodes"):
        cities = list(distances) if cities is None else cities
        matrix = _graph_distances(distances, cities)
    else:
        matrix = np.array(numeric("distances", distances), dtype=float, order="C")
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(f"distances must be a square matrix, not of shape {matrix.shape}; or pass points=")
    np.fill_diagonal(matrix, 0.0)
    require_finite("distances", matrix)
    n, problem = len(matrix), Problem()
    options = range(n) if cities is None else tuple(cities)
    if len(options) != n:
        raise ValueError(f"cities must name each of the {n:,} rows, not {len(options):,}")
    problem.variables.add(Family("tour", range(n), (n,), options=options, is_permutation=True))
    problem.shortcut = shortcut = _RoundTrip(matrix)
    problem.guess = shortcut.nearest_first()
    return problem


def _graph_distances(graph: Any, cities: Sequence[Hashable]) -> Array:
    import networkx as nx
    from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

    matrix = nx.to_numpy_array(graph, list(cities), nonedge=np.inf, multigraph_weight=min)
    np.fill_diagonal(matrix, 0.0)
    if (is_missing := np.isinf(matrix)).any():
        matrix[is_missing] = shortest_path(csgraph_from_dense(matrix, null_value=np.inf))[is_missing]
    if np.isinf(matrix).any():
        start, end = np.argwhere(np.isinf(matrix))[0]
        raise ValueError(f"The graph has no path from {cities[start]!r} to {cities[end]!r}")
    return matrix


class _RoundTrip(Shortcut):
    def __init__(self, distances: Array) -> None:
        n = len(distances)
        nearest = np.zeros((n, N_NEAREST), np.int32)
        for city, row in enumerate(distances):
            close = row.argpartition(min(N_NEAREST, n - 1))[: N_NEAREST + 1]
            close = close[close != city]
            nearest[city] = np.resize(close[row[close].argsort(kind="stable")], N_NEAREST)
        self.map = Map(distances, nearest, bool(np.array_equal(distances, distances.T)))
        near = np.take_along_axis(distances, nearest[:, :8], axis=1)
        spread = near.max(axis=1) - near.min(axis=1)
        usual = spread[spread > 0] if spread.any() else np.array([np.ptp(distances) or 1.0])
        self.hot, self.cold = HOT * usual.mean(), COLD * np.quantile(usual, 0.3)

    def nearest_first(self) -> Array:
        tour, visited = [0], np.zeros(len(self.map.distances))
        for _ in range(visited.size - 1):
            visited[tour[-1]] = np.inf
            tour.append(int((self.map.distances[tour[-1]] + visited).argmin()))
        return _usual_form(self.map, np.array(tour))

    def judge(self, values: Array) -> Verdict:
        return Verdict(float(self.map.distances[values, np.roll(values, -1)].sum()), {})

    def can_pin(self, is_pinned: Array) -> bool:
        return bool(is_pinned.sum() <= 1)

    def walkers(self, brief: Brief) -> list[Walker]:
        return [
            _Salesman(self, start, brief.is_pinned, brief.record(chain, start.astype(np.int32)))
            for chain, start in enumerate(brief.starts)
        ]

    def write(self, problem: Problem) -> None:
        n = len(self.map.distances)
        place, a, b = np.ogrid[:n, :n, :n]
        terms = Terms.products(0, self.map.distances, place * n + a, (place + 1) % n * n + b)
        problem.write_objective(terms.select(terms.weights != 0))


def _usual_form(chart: Map, cities: Array) -> Array:
    tour = np.roll(cities, -cities.argmin())
    return np.roll(tour[::-1], 1) if chart.is_symmetric and tour[-1] < tour[1 % tour.size] else tour


class _Salesman(Walker):
    changing = "record", "trip"

    def __init__(self, form: _RoundTrip, start: Array, is_pinned: Array, record: Record) -> None:
        self.form, self.record, self.sweep_work = form, record, 2 * N_NEAREST * MOVE_WORK * start.size
        self.pinned_place = int(is_pinned.argmax())
        self.pinned_city = start[self.pinned_place] if is_pinned.any() else 0
        cities, length = start.astype(np.int32), np.array([form.judge(start).objective])
        self.trip = Trip(cities, cities.argsort().astype(np.int32), length, np.empty_like(cities))

    def advance(self, run: Run, cooled: float, until: int) -> None:
        anneal_tour(
            self.form.map, self.trip, self.record, cooling(self.form.hot, self.form.cold, cooled), until
        )

    def current(self) -> tuple[float, Array]:
        return float(self.trip.length[0]), self.trip.cities

    def values(self, state: Array) -> Array:
        tour = _usual_form(self.form.map, state.astype(np.int64))
        return np.roll(tour, self.pinned_place - (tour == self.pinned_city).argmax())
