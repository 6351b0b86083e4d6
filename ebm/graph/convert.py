"""Models to and from Ising, QUBO and NetworkX form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import scipy.sparse as sp

from ebm.graph import wiring
from ebm.graph.factor_graph import Declaration, FactorGraph
from ebm.graph.factors import Factor
from ebm.graph.labels import align, as_mapping, is_series, square
from ebm.graph.matrices import biases, change_of_values, couplings, upper_triangle
from ebm.graph.terms import Block, Edges, upper_tiles
from ebm.graph.units import Gaussian, TwoValued, Unit
from ebm.runtime.checks import Array, finite_copy, numeric, require_finite

if TYPE_CHECKING:
    import networkx as nx

AnyModel = TypeVar("AnyModel", bound=FactorGraph)


def from_costs(model: AnyModel, units: TwoValued, linear: Any, quadratic: Any) -> AnyModel:
    """Fill an empty model so that its energy is the cost. A QUBO has no `linear` part."""
    name = "Q" if linear is None else "J"
    names, quadratic = square(name, as_mapping(name, quadratic))
    matrix = _full_matrix(name, quadratic)
    if matrix is not None:
        quadratic = sp.diags_array(np.diagonal(quadratic), dtype=float)
    labels, costs, (first, second, values) = _coefficients(name, names, linear, quadratic)
    diagonal = first == second
    if linear is None:
        costs = np.bincount(first[diagonal], values[diagonal], len(labels))
    elif diagonal.any():
        label = labels[first[diagonal][0]]
        raise ValueError(f"J has the diagonal entry ({label!r}, {label!r}), which joins a spin to itself")
    if not len(labels):
        raise ValueError(f"{name} names no variables")
    group = model.add_units("x" if linear is None else "s", labels, units, bias=0.0 - costs)
    upper = upper_triangle(first[~diagonal], second[~diagonal], 0.0 - values[~diagonal], len(labels))
    if len(labels) > 2 and upper.nnz == len(labels) * (len(labels) - 1) // 2:
        half = upper.toarray()
        matrix = half + half.T
    if matrix is not None:
        wiring.add_term(model, Block(group.columns, group.columns, matrix))
    elif upper.nnz:
        wiring.add_term(model, Edges(upper.row, upper.col, upper.data))
    return model


def _full_matrix(name: str, quadratic: Any) -> Array | None:
    """The weights, if an array of costs joins every pair. That spares a list of them all."""
    if not isinstance(quadratic, np.ndarray):
        return None
    costs = _square(name, quadratic)
    if len(costs) <= 2:
        return None
    require_finite(name, costs)
    for a, b in upper_tiles(len(costs)):
        tile = 0.0 - costs[a, b] - costs[b, a].T
        if a == b:
            np.fill_diagonal(tile, 0)
        if np.count_nonzero(tile) < (tile.size - len(tile) if a == b else tile.size):
            return None
        costs[a, b], costs[b, a] = tile, tile.T
    return costs


def _coefficients(
    name: str, names: Sequence[Hashable] | None, linear: Any, quadratic: Any
) -> tuple[Any, Array, tuple[Array, Array, Array]]:
    """The labels, the linear costs and the quadratic entries. `names` are those of a matrix's rows."""
    if not isinstance(quadratic, Mapping):
        matrix = sp.coo_array(quadratic if sp.issparse(quadratic) else _square(name, quadratic))
        n = _square(name, matrix).shape[0]
        stored = (matrix.row != matrix.col) | (matrix.data != 0)
        entries = matrix.row[stored], matrix.col[stored], finite_copy(name, matrix.data[stored])
        is_named = is_series(linear) and not set(linear.index) <= set(range(n))
        if names is None and is_named and len(linear) == n:
            # Only h has labels, so they name the rows of the matrix in order.
            names = tuple(linear.index)
        if names is None and isinstance(linear, Mapping) and (strangers := linear.keys() - range(n)):
            raise ValueError(f"h names {strangers.pop()!r}, but J is a matrix over 0 to {n - 1}")
        linear = 0.0 if linear is None else align("h", linear, names or range(n), fill=0.0)
        return names or range(n), finite_copy("h", linear, (n,)), entries

    linear = as_mapping("h", linear)
    if not isinstance(linear, Mapping):
        linear = {} if linear is None else dict(enumerate(np.atleast_1d(numeric("h", linear))))
    index = {label: unit for unit, label in enumerate(linear)}
    for key in quadratic:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise ValueError(f"The keys of {name} must be pairs of labels, not {key!r}")
    ends = np.array(
        [index.setdefault(label, len(index)) for key in quadratic for label in key], dtype=np.int64
    )
    costs = np.zeros(len(index))
    costs[: len(linear)] = _finite_values("h", linear)
    return list(index), costs, (ends[::2], ends[1::2], _finite_values(name, quadratic))


def _square(name: str, matrix: Any) -> Any:
    matrix = matrix if sp.issparse(matrix) else numeric(name, matrix).astype(np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix or a dict, not of shape {matrix.shape}")
    return matrix


def _finite_values(name: str, costs: Mapping[Any, float]) -> Array:
    values = numeric(name, list(costs.values())).astype(np.float64)
    if not np.isfinite(values).all():
        key = list(costs)[np.isfinite(values).argmin()]
        raise ValueError(f"{name} must be finite, but {name}[{key!r}] is {costs[key]}")
    return values


def to_costs(
    model: FactorGraph, units: TwoValued
) -> tuple[dict[Any, float], dict[tuple[Any, Any], float], float]:
    """The linear and quadratic costs, and the offset, of the model written over `units`."""
    if model.parts(Factor) or not all(isinstance(g.units, TwoValued) for g in model.groups.values()):
        raise ValueError("Only a model of binary and spin units without factors has an Ising or QUBO form")
    scale, shift = change_of_values(model, units.low)
    bias, upper, labels = biases(model), couplings(model), model.labels
    pull = (upper + upper.T) @ shift
    linear = 0.0 - scale * (bias + pull)
    quadratic = 0.0 - upper.data * scale[upper.row] * scale[upper.col]
    edges = [(labels[a], labels[b]) for a, b in zip(upper.row, upper.col, strict=True)]
    return (
        dict(zip(labels, linear.tolist(), strict=True)),
        dict(zip(edges, quadratic.tolist(), strict=True)),
        float(model.offset - shift @ (bias + pull / 2)),
    )


def from_networkx(model: AnyModel, graph: nx.Graph, default_units: Unit) -> AnyModel:
    """Fill an empty model from a graph."""
    if graph.is_directed() or graph.is_multigraph():
        raise ValueError("The graph must be undirected, without parallel edges; try networkx.Graph(graph)")
    if not len(graph):
        raise ValueError("The graph has no nodes")
    members: dict[tuple[bool, Any], list[tuple[int, Hashable, Any, Unit]]] = defaultdict(list)
    for position, (label, node) in enumerate(graph.nodes(data=True)):
        units = node.get("units", default_units)
        kind = Gaussian if isinstance(units, Gaussian) else units
        members[bool(node.get("hidden", False)), kind].append((position, label, node.get("bias", 0.0), units))
    declarations: list[Declaration] = []
    for number, ((hidden, units), nodes) in enumerate(members.items()):
        positions, labels, bias, types = zip(*nodes, strict=True)
        if units is Gaussian:
            units = Gaussian([own.variance.item() for own in types])
        if getattr(units, "width", 1) > 1:
            bias = tuple(np.broadcast_to(own, units.width) for own in bias)
        name = "hidden" if hidden else "visible"
        if any(name == declared.name for declared in declarations):
            name += f" {number}"
        declarations.append(Declaration(name, units, hidden, np.array(positions), labels, bias))
    model.declare(declarations)

    widths, by_shape = np.diff(model.starts).tolist(), defaultdict(list)
    for a, b, weight in graph.edges(data="weight", default=1.0):
        first, second = model.index(a), model.index(b)
        by_shape[widths[first], widths[second], getattr(weight, "ndim", 0)].append((first, second, weight))
    for edges in by_shape.values():
        firsts, seconds, weights = zip(*edges, strict=True)
        wiring.add_term(model, wiring.between_units(model, np.array(firsts), np.array(seconds), weights))
    for factor, scopes in graph.graph.get("factors", ()):
        if hasattr(factor, "function"):
            wiring.add_factor(model, factor.function, scopes, factor.parameters, factor.name)
        else:
            wiring.add_factor(model, factor.table, scopes, (), factor.name)
    return model


def to_networkx(model: FactorGraph) -> nx.Graph:
    import networkx as nx

    labels, unit_of, starts = model.labels, model.unit_of, model.starts
    graph = nx.Graph(offset=model.offset)
    graph.add_nodes_from(labels)
    for group in model.groups.values():
        for position, (label, bias) in enumerate(zip(group, group.bias.parameters.tolist(), strict=True)):
            units = Gaussian(group.variance.parameters[position]) if group.variance else group.units
            graph.nodes[label].update(bias=bias, hidden=group.hidden, units=units)

    upper, widths = couplings(model), np.diff(starts).tolist()
    weights: dict[tuple[int, int], Any] = {}
    entries = (unit_of[upper.row], unit_of[upper.col], upper.row, upper.col, upper.data)
    for a, b, row, column, weight in zip(*(array.tolist() for array in entries), strict=True):
        if widths[a] == widths[b] == 1:
            weights[a, b] = weight
        else:
            matrix = weights.setdefault((a, b), np.zeros((widths[a], widths[b])).squeeze())
            matrix.reshape(widths[a], widths[b])[row - starts[a], column - starts[b]] = weight
    graph.add_weighted_edges_from((labels[a], labels[b], weight) for (a, b), weight in weights.items())
    if factors := model.copy().parts(Factor):
        graph.graph["factors"] = [
            (factor, [tuple(labels[unit] for unit in scope) for scope in unit_of[factor.columns]])
            for factor in factors
        ]
    return graph
