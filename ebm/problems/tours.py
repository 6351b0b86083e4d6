"""The travelling salesman."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ebm.graph.labels import align, is_frame, names_in, square
from ebm.problems.problem import Problem, build_problem
from ebm.problems.statement import SpecialisedFormulation, Verdict
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family, Lookup, Variables
from ebm.runtime.checks import Array, finite_copy, numeric, require_finite

MAX_CITIES = 10_000
N_NEAREST = 16


def tsp(distances: Any = None, *, points: Any = None, cities: Sequence[Hashable] | None = None) -> Problem:
    """The shortest round trip. ``answer["tour"]`` lists the cities in order.

    `distances` is a square matrix, which need not be symmetric, or a NetworkX graph with "weight"
    on its edges. Where an edge is absent or infinite, a tour that needs it is infeasible. Or give
    `points`, an array (n, dimensions), for Euclidean distances. `cities` names the rows, as the index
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
    require_finite("distances", np.where(matrix == np.inf, 0.0, matrix) if matrix.max() == np.inf else matrix)
    n = len(matrix)
    options = range(n) if cities is None else tuple(cities)
    if len(options) != n:
        raise ValueError(f"cities must name each of the {n:,} rows, not {len(options):,}")
    tour = Family("tour", range(n), (n,), options=options, is_permutation=True)
    return build_problem(tour, structure=RoundTrip(matrix, options))


def _graph_distances(graph: Any, cities: Sequence[Hashable]) -> Array:
    import networkx as nx

    return nx.to_numpy_array(graph, list(cities), nonedge=np.inf, multigraph_weight=min)


class RoundTrip(SpecialisedFormulation):
    def __init__(self, distances: Array, cities: Sequence[Hashable] = ()) -> None:
        self.cities = cities
        self.absent = np.inf
        """What `distances` holds for an absent road: more than any tour could save by taking it."""
        if distances.max() == np.inf:
            is_absent = np.isinf(distances)
            self.absent = 2 * len(distances) * (float(np.abs(distances[~is_absent]).max()) or 1.0)
            distances = np.where(is_absent, self.absent, distances)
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
        following = np.roll(values, -1)
        legs = self.distances[values, following]
        ends = np.c_[values, following][legs == self.absent].tolist()
        broken: dict[Hashable, float] = {("road", self.cities[a], self.cities[b]): 1.0 for a, b in ends}
        return Verdict(float(legs[legs != self.absent].sum()), broken)

    def can_pin(self, is_pinned: Array) -> bool:
        return bool(is_pinned.sum() <= 1)

    def expand(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        n, is_absent = len(self.distances), self.distances == self.absent

        def legs(table: Array) -> list[int]:
            number = variables.store(table.astype(float))
            return [variables.define(Lookup(number, place, (place + 1) % n)) for place in range(n)]

        length = Terms.products(0, 1, legs(np.where(is_absent, 0.0, self.distances)))
        if not is_absent.any():
            return length, []
        absences = Terms.products(np.arange(n), 1, legs(is_absent))
        return length, [Constraints(absences, n, lambda place: ("road", place), upper=0)]
