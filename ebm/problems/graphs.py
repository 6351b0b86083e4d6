"""Problems on graphs. Each takes a NetworkX graph, and labels its variables by the nodes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.problems.conflicts import Colouring, Conflicts, HeaviestSet
from ebm.problems.problem import Problem, build_problem
from ebm.problems.statement import SpecialisedFormulation, Verdict
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family, Variables
from ebm.runtime.checks import Array, finite_copy, non_negative, whole_number

MAX_CLIQUE_VERTICES = 12_000
"""The search for a clique lists the pairs that are not edges."""


class EdgeList(NamedTuple):
    """A graph as arrays, which every builder here takes too. The ends are positions in `nodes`."""

    nodes: Sequence[Hashable]
    first: Array
    second: Array
    weights: Array
    node_weights: Array | None = None

    def family(self, name: str, **kind: Any) -> Family:
        return Family(name, self.nodes, list(self.nodes), **kind)

    def adjacency(self) -> sp.csr_array:
        ends = np.r_[self.first, self.second], np.r_[self.second, self.first]
        return sp.csr_array((np.ones(ends[0].size, dtype=bool), ends), (len(self.nodes),) * 2)


@dataclass
class GraphPartition(SpecialisedFormulation):
    """Each part has from `least` to `most` nodes."""

    edges: EdgeList
    n_parts: int
    least: int
    most: int

    def judge(self, values: Array) -> Verdict:
        sizes = np.bincount(values, minlength=self.n_parts)
        beyond = np.maximum(self.least - sizes, sizes - self.most).clip(0).astype(float)
        broken: dict[Hashable, float] = {("size", part): by for part, by in enumerate(beyond.tolist()) if by}
        cut = self.edges.weights[values[self.edges.first] != values[self.edges.second]].sum()
        return Verdict(float(cut), broken, float(beyond.sum()))

    def expand(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        """The cut is the weight of all edges, which is the statement's offset, less that within parts."""
        edges, k = self.edges, self.n_parts
        is_in_part = np.arange(len(edges.nodes) * k).reshape(-1, k)
        uncut = Terms.products(0, -edges.weights[:, None], is_in_part[edges.first], is_in_part[edges.second])
        sizes = Terms.products(np.arange(k), 1, is_in_part)
        return uncut, [Constraints(sizes, k, lambda row: ("size", row), self.least, self.most)]


def max_cut(graph: Any, weight: str | None = "weight") -> Problem:
    """Give each node a "side", -1 or +1, to maximise the weight of the edges between the sides.

    >>> import ebm, networkx as nx
    >>> ebm.minimize(max_cut(nx.cycle_graph(5))).objective
    4.0
    """
    edges = _edge_list(graph, weight)
    cut = Terms.products(0, -edges.weights / 2, edges.first, edges.second)
    sides = edges.family("side", low=-1, step=2)
    return build_problem(sides, sense="maximize", objective=cut, offset=edges.weights.sum() / 2)


def coloring(graph: Any, colors: int | None = None) -> Problem:
    """Give each node a "color" from 0 up, unlike its neighbours'.

    The objective is the number of colours used. With a given number of `colors`, it is 0.

    >>> import ebm, networkx as nx
    >>> ebm.minimize(coloring(nx.petersen_graph())).objective
    3.0
    """
    edges = _edge_list(graph, None, refuse_loops="be coloured")
    conflicts = Conflicts(edges.nodes, edges.adjacency(), "edge")
    # Twice the greedy count leaves room for a user's own start, pins and constraints.
    enough = 2 * (int(conflicts.greedy_colours.max()) + 1)
    count = min(enough if colors is None else whole_number("colors", colors), len(edges.nodes))
    families = [edges.family("color", options=range(count))]
    if colors is None:
        used = [("color used", colour) for colour in range(count)]
        families.append(Family("color used", used, (count,), is_hidden=True))
    return build_problem(*families, structure=Colouring(conflicts, count, is_fewest=colors is None))


def independent_set(graph: Any, weight: str | None = None) -> Problem:
    """The most nodes, or the heaviest by the node attribute `weight`, with no edge between any two.

    A node's variable, in "chosen", is 1 if it is in the set.
    """
    edges = _edge_list(graph, None, refuse_loops="be in an independent set")
    return _heaviest_set(graph, weight, Conflicts(edges.nodes, edges.adjacency(), "edge"))


def clique(graph: Any, weight: str | None = None) -> Problem:
    """The most nodes, or the heaviest by the node attribute `weight`, with an edge between every two.

    A node's variable, in "chosen", is 1 if it is in the clique.
    """
    edges = _edge_list(graph, None)
    if len(edges.nodes) > MAX_CLIQUE_VERTICES:
        raise ValueError(
            f"clique takes {MAX_CLIQUE_VERTICES:,} nodes at most, not {len(edges.nodes):,}; "
            "a clique of k + 1 nodes lies within networkx.k_core(graph, k), which may be small enough"
        )
    is_apart = ~edges.adjacency().toarray()
    np.fill_diagonal(is_apart, False)
    starts = np.r_[0, is_apart.sum(axis=1).cumsum()].astype(np.int32)
    others = np.broadcast_to(np.arange(len(is_apart), dtype=np.int32), is_apart.shape)[is_apart]
    matrix = sp.csr_array((np.ones(others.size, dtype=bool), others, starts), is_apart.shape)
    return _heaviest_set(graph, weight, Conflicts(edges.nodes, matrix, "no edge"))


def graph_partition(
    graph: Any, parts: int = 2, imbalance: float = 0.0, weight: str | None = "weight"
) -> Problem:
    """Give each node a "part" from 0 up, to minimise the weight of the edges between parts.

    A part's size may differ from the even share by the fraction `imbalance`, or by rounding.
    """
    edges = _edge_list(graph, weight)
    n, k = len(edges.nodes), whole_number("parts", parts)
    if k > n:
        raise ValueError(f"{n:,} nodes cannot fill {k:,} parts")
    slack = non_negative("imbalance", imbalance) * n / k + 1e-9
    least = min(np.floor(n / k), np.ceil(n / k - slack))
    most = max(np.ceil(n / k), np.floor(n / k + slack))
    structure = GraphPartition(edges, k, int(least), int(most))
    return build_problem(
        edges.family("part", options=range(k)), offset=edges.weights.sum(), structure=structure
    )


def _heaviest_set(graph: Any, weight: str | None, conflicts: Conflicts) -> Problem:
    nodes = conflicts.nodes
    if isinstance(graph, EdgeList) and graph.node_weights is not None:
        by_node = dict(zip(nodes, graph.node_weights, strict=True))
    else:
        by_node = dict.fromkeys(nodes, 1.0) if weight is None else dict(graph.nodes(data=weight))
    if missing := [node for node, value in by_node.items() if value is None]:
        raise ValueError(f"The node {missing[0]!r} has no attribute {weight!r}")
    structure = HeaviestSet(conflicts, finite_copy("The node weights", list(by_node.values()), (len(nodes),)))
    return build_problem(Family("chosen", nodes, list(nodes)), sense="maximize", structure=structure)


def _edge_list(graph: Any, weight: str | None, refuse_loops: str = "") -> EdgeList:
    """Edges lose their direction, and loops are dropped or refused."""
    if not isinstance(graph, EdgeList):
        if not hasattr(graph, "nodes"):
            raise TypeError(f"graph must be a NetworkX graph, not {type(graph).__name__}")
        index = {node: position for position, node in enumerate(graph)}
        ends = np.fromiter((index[node] for edge in graph.edges() for node in edge), np.int64)
        listed = 1.0 if weight is None else [value for *_, value in graph.edges(data=weight, default=1.0)]
        weights = finite_copy("The edge weights", listed, (ends.size // 2,))
        graph = EdgeList(list(index), ends[::2], ends[1::2], weights)
    if not len(graph.nodes):
        raise ValueError("The graph has no nodes")
    is_link = graph.first != graph.second
    if refuse_loops and not is_link.all():
        node = graph.nodes[graph.first[is_link.argmin()]]
        raise ValueError(f"The node {node!r} has an edge to itself, so it cannot {refuse_loops}; remove it")
    return EdgeList(graph.nodes, graph.first[is_link], graph.second[is_link], graph.weights[is_link])
