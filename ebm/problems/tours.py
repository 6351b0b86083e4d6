"""The travelling salesman."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ebm.graph.labels import align, is_frame, names_in, square
from ebm.problems.problem import Problem, build_problem
from ebm.problems.statement import SpecialisedFormulation, Verdict
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family
from ebm.runtime.checks import Array, finite_copy, numeric, require_finite

MAX_CITIES = 10_000
N_NEAREST = 16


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
    elif hasattr(distances, "nodes"):
        cities = list(distances) if cities is None else cities
        matrix = _graph_distances(distances, cities)
    else:
        matrix = numeric("distances", distances)
    # The diagonal is overwritten, so the user's own array needs a copy.
    matrix = np.array(matrix, dtype=float, order="C") if points is None else matrix
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(f"distances must be a square matrix, not of shape {matrix.shape}; or pass points=")
    np.fill_diagonal(matrix, 0.0)
    require_finite("distances", matrix)
    n = len(matrix)
    options = range(n) if cities is None else tuple(cities)
    if len(options) != n:
        raise ValueError(f"cities must name each of the {n:,} rows, not {len(options):,}")
    tour = Family("tour", range(n), (n,), options=options, is_permutation=True)
    return build_problem(tour, structure=RoundTrip(matrix))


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


class RoundTrip(SpecialisedFormulation):
    def __init__(self, distances: Array) -> None:
        self.distances = distances
        self.is_symmetric = bool(np.array_equal(distances, distances.T))
        self.nearest = np.zeros((len(distances), N_NEAREST), np.int32)
        """Each city's nearest others in order, repeated if there are too few."""
        for city, row in enumerate(distances):
            close = row.argpartition(min(N_NEAREST, row.size - 1))[: N_NEAREST + 1]
            close = close[close != city]
            self.nearest[city] = np.resize(close[row[close].argsort(kind="stable")], N_NEAREST)

    def canonical(self, cities: Array) -> Array:
        """The same tour from city 0 and in a fixed direction, so that one tour has one form."""
        tour = np.roll(cities, -cities.argmin())
        return np.roll(tour[::-1], 1) if self.is_symmetric and tour[-1] < tour[1 % tour.size] else tour

    def judge(self, values: Array) -> Verdict:
        return Verdict(float(self.distances[values, np.roll(values, -1)].sum()), {})

    def can_pin(self, is_pinned: Array) -> bool:
        return bool(is_pinned.sum() <= 1)

    def expand(self) -> tuple[Terms, list[Constraints]]:
        n = len(self.distances)
        place, a, b = np.ogrid[:n, :n, :n]
        terms = Terms.products(0, self.distances, place * n + a, (place + 1) % n * n + b)
        return terms.select(terms.weights != 0), []
