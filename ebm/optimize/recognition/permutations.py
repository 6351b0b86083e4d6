"""Tell which well-known problem the costs over a square grid of one-hot rows and columns are."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from ebm.problems import Problem, quadratic_assignment, tsp
from ebm.runtime.checks import Array

CLOSE = 1e-7
"""Costs are equal if they differ by this share of the largest."""


def tour_problem(costs: Array, couplings: sp.coo_array) -> tuple[Problem, Array] | None:
    """The tour, if the rows are its places and the columns its cities, and the rows in its order.

    `couplings` is between the cells, numbered row by row. If the places form a path, the tour has
    one more city, the last, from which it starts.
    """
    n = len(costs)
    (place, city), (other_place, other_city) = np.divmod(couplings.row, n), np.divmod(couplings.col, n)
    is_next = np.bincount(place * n + other_place, minlength=n * n).reshape(n, n) > 0
    degrees = is_next.sum(axis=1)
    if degrees.max() > 2:
        return None
    order = [int(degrees.argmin())]
    while others := [
        int(near) for near in np.flatnonzero(is_next[order[-1]]) if near not in order[-2:] + order[:1]
    ]:
        order.append(others[0])
    if len(order) < n:
        return None
    is_path = degrees.min() == 1
    rank = np.argsort(order)
    is_forward = (rank[place] + 1) % n == rank[other_place]
    steps = np.zeros((n, n, n))
    steps[rank[place[is_forward]], city[is_forward], other_city[is_forward]] = couplings.data[is_forward]
    # A cost that depends on the place alone, or on the city alone, is the same for every tour.
    visits = costs[order] - costs[order[n // 2]]
    visits -= visits.min(axis=1, keepdims=True)
    steps, inner = (steps[:-1], visits[1:-1]) if is_path else (steps, visits)
    if max(np.ptp(steps, axis=0).max(), inner.max()) > CLOSE * np.abs(steps).max():
        return None
    distances = np.block([[steps[0], visits[-1][:, None]], [visits[0], 0]]) if is_path else steps[0]
    if is_path:
        # The start's distances are known only up to a constant, so the way out may be made the way back.
        distances[n, :n] += distances[:n, n].mean() - distances[n, :n].mean()
    if np.abs(distances - distances.T).max() <= CLOSE * np.abs(distances).max():
        distances = (distances + distances.T) / 2
    return tsp(distances), np.array(order)


def flow_problem(costs: Array, couplings: sp.coo_array) -> Problem | None:
    """The quadratic assignment, if the couplings are flows times distances and either is symmetric."""
    n = len(costs)
    (row, column), (other_row, other_column) = np.divmod(couplings.row, n), np.divmod(couplings.col, n)
    row_pairs, column_pairs, weights = row * n + other_row, column * n + other_column, couplings.data
    pivot = np.abs(weights).argmax()
    flows = np.bincount(row_pairs, weights * (column_pairs == column_pairs[pivot]), n * n)
    distances = np.bincount(column_pairs, weights * (row_pairs == row_pairs[pivot]), n * n) / weights[pivot]
    error = np.abs(flows[row_pairs] * distances[column_pairs] - weights).max()
    if np.count_nonzero(flows) * np.count_nonzero(distances) != weights.size or error > CLOSE * abs(
        weights[pivot]
    ):
        return None
    costs = costs - costs.min(axis=1, keepdims=True)
    return quadratic_assignment(flows.reshape(n, n) / 2, distances.reshape(n, n), costs - costs.min(axis=0))
