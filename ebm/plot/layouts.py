"""Where to draw each unit. The choice follows the graph's structure, not the model's class."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from ebm.graph.factors import Factor
from ebm.graph.matrices import couplings
from ebm.graph.model import Model
from ebm.runtime.checks import Array

MAX_UNITS, MAX_SPRING_UNITS, MAX_WEIGHTS = 20_000, 1000, 5_000_000
STRESS_UNITS = 150
"""Up to here, the slower layout of Kamada and Kawai gives the tidier picture."""


class Links(NamedTuple):
    """Pairs of joined units. Between categorical units, `weight` is the largest entry in size."""

    first: Array
    second: Array
    weight: Array


class GraphLayout(NamedTuple):
    name: str
    xy: Array
    """(n_units, 2)."""


def links(model: Model) -> Links:
    upper, unit_of = couplings(model), model.unit_of
    first, second, weight = unit_of[upper.row], unit_of[upper.col], upper.data
    if model.n_features == model.n_units:
        return Links(first, second, weight)
    order = np.argsort(-np.abs(weight), kind="stable")
    kept = order[np.unique((first * model.n_units + second)[order], return_index=True)[1]]
    return Links(first[kept], second[kept], weight[kept])


def scopes(model: Model) -> list[Array]:
    """The units of every scope of every factor."""
    return [scope for factor in model.parts(Factor) for scope in model.unit_of[factor.columns]]


def arrange(model: Model, edges: Links, layout: str | Mapping[Any, Any] | None = None) -> GraphLayout:
    """The named layout, or else the first that suits the model."""
    if isinstance(layout, Mapping):
        if absent := [label for label in model.labels if label not in layout]:
            raise ValueError(f"layout has no position for the unit {absent[0]!r}")
        return GraphLayout("given", np.array([layout[label] for label in model.labels], dtype=float))
    known = {"layers": _layers, "lattice": _lattice, "circle": _circle, "spring": _spring}
    if layout is None:
        n = model.n_units
        is_ring = np.isin(edges.second - edges.first, (1, n - 1)).all() and not model.parts(Factor)
        names = ["layers", "lattice", "circle" if is_ring or 4 * len(edges.first) >= n * n else "spring"]
    elif layout in known:
        names = [layout]
    else:
        raise ValueError(f"layout must be one of {list(known)} or positions by label, not {layout!r}")
    for name in names:
        if (xy := known[name](model, edges)) is not None:
            return GraphLayout(name, xy)
    raise ValueError(f"The model's graph does not have the shape that layout={layout!r} needs")


def _adjacency(model: Model, edges: Links) -> sp.csr_array:
    ends = edges.first.astype(np.int32), edges.second.astype(np.int32)
    return sp.csr_array((np.ones(len(edges.first)), ends), shape=(model.n_units,) * 2)


def _layers(model: Model, edges: Links) -> Array | None:
    """Rows by distance from the visible units; or the two sides of a dense bipartite graph."""
    n = model.n_units
    is_layered = model.hidden.any() and not model.hidden.all()
    sources = np.flatnonzero(~model.hidden) if is_layered else [0]
    depth = dijkstra(_adjacency(model, edges), directed=False, indices=sources, min_only=True)
    depth = np.where(np.isfinite(depth), depth, 1).astype(int)
    if not is_layered:
        depth %= 2
        if n < 5 or len(edges.first) < max(n, 0.75 * depth.sum() * (n - depth.sum())):
            return None
    if (depth[edges.first] == depth[edges.second]).any():
        return None
    counts = np.bincount(depth)
    xy = np.zeros((n, 2))
    for row, count in enumerate(counts):
        width = 2 * math.sqrt((count - 1) / max(counts.max() - 1, 1))
        xy[depth == row, 0] = np.linspace(-width / 2, width / 2, count)
    xy[:, 1] = depth * max(1.4 / max(len(counts) - 1, 1), 0.5)
    return xy


def _lattice(model: Model, edges: Links) -> Array | None:
    """Labels that are (row, column), or units numbered row by row, with or without wrapping around."""
    labels, n = model.labels, model.n_units
    if all(isinstance(at, tuple) and len(at) == 2 and np.array(at).dtype.kind == "i" for at in labels):
        return np.array([(column, -row) for row, column in labels], dtype=float)
    if len(edges.first) < n or n < 6:
        return None
    for width in (width for width in range(2, n // 2 + 1) if n % width == 0):
        row, column = np.divmod(np.arange(n), width)
        down, across = (np.abs(at[edges.first] - at[edges.second]) for at in (row, column))
        is_across = (down == 0) & np.isin(across, (1, width - 1))
        if (is_across | (across == 0) & np.isin(down, (1, n // width - 1))).all():
            return np.column_stack([column, -row]).astype(float)
    return None


def _circle(model: Model, edges: Links) -> Array:
    """The visible units along the bottom, from left to right, and the hidden ones above."""
    n, n_visible = model.n_units, np.count_nonzero(~model.hidden)
    place = np.argsort(np.argsort(model.hidden, kind="stable"))
    place = np.where(model.hidden, n + n_visible - 1 - place, place)
    angle = 2 * np.pi * (place - (n_visible - 1) / 2) / n - np.pi / 2
    return np.column_stack([np.cos(angle), np.sin(angle)])


def _spring(model: Model, edges: Links) -> Array:
    import networkx as nx

    n = model.n_units
    if n > MAX_SPRING_UNITS:
        raise ValueError(
            f"A spring layout takes {MAX_SPRING_UNITS:,} units at most, not {n:,}; "
            'give layout="circle" or positions by label, or use ebm.plot.weights'
        )
    skeleton = nx.from_scipy_sparse_array(_adjacency(model, edges))
    for scope in scopes(model):
        nx.add_cycle(skeleton, scope.tolist())
    is_small = n <= STRESS_UNITS and nx.is_connected(skeleton)
    at = nx.kamada_kawai_layout(skeleton) if is_small else nx.spring_layout(skeleton, seed=0)
    return np.array([at[unit] for unit in range(n)])
