"""Adjacency lists, and colour classes: sets of units that share no term and so update at once."""

from __future__ import annotations

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.kernels.compiler.jit import kernel
from ebm.kernels.csr import CSR, compress
from ebm.runtime.checks import Array

MAX_PAIRS = (1 << 30) - 1


def adjacency(n_nodes: int, firsts: list[Array], seconds: list[Array]) -> CSR:
    """Compressed rows of an undirected graph: (start, neighbour, the number of each entry's pair)."""
    first, second = (
        np.concatenate([np.zeros(0, np.int32), *ends], dtype=np.int32) for ends in (firsts, seconds)
    )
    if first.size > MAX_PAIRS:
        raise ValueError(f"A sparse model can have {MAX_PAIRS:,} weights at most, not {first.size:,}")
    return compress(n_nodes, first, second, np.arange(first.size, dtype=np.int32), symmetric=True)


@kernel
def _colour_greedily(start: Array, neighbour: Array, colour: Array, queue: Array, taken: Array) -> None:
    """Breadth first, which gives any bipartite graph two colours. Nodes past `colour` are scopes."""
    unseen, queued = -1, -2
    head = tail = 0
    for root in range(colour.size):
        if colour[root] == unseen:
            queue[tail] = root
            tail += 1
        while head < tail:
            node = queue[head]
            head += 1
            colour[node] = queued
            for at in range(start[node], start[node + 1]):
                link = neighbour[at]
                first, stop = (at, at + 1) if link < colour.size else (start[link] + 0, start[link + 1] + 0)
                for member in range(first, stop):
                    other = neighbour[member]
                    if colour[other] >= 0:
                        taken[colour[other]] = node
                    elif colour[other] == unseen:
                        colour[other], queue[tail] = queued, other
                        tail += 1
            lowest = 0
            while taken[lowest] == node:
                lowest += 1
            colour[node] = lowest


def colour_units(model: Model, *, blocks_by_parity: bool = False) -> tuple[Array, Array]:
    """A colour for each unit, and its number of links.

    `blocks_by_parity` spares listing the edges of dense blocks. The colours are then valid
    only if there are two of them, which is so exactly when the graph is bipartite.
    """
    unit_of, n_nodes = model.unit_of, model.n_units
    firsts, seconds = [], []
    for part in model.parts(Couplings):
        if blocks_by_parity and isinstance(part, Block):
            # A path of three links through two new nodes has the same parity as a direct edge.
            near, far = unit_of[part.first], unit_of[part.second]
            firsts += [near, far, np.array([n_nodes])]
            seconds += [np.full(near.size, n_nodes), np.full(far.size, n_nodes + 1), np.array([n_nodes + 1])]
            n_nodes += 2
        else:
            first, second, _ = part.pairs()
            firsts.append(unit_of[first])
            seconds.append(unit_of[second])
    colour = np.full(n_nodes, -1, dtype=np.int32)
    for factor in model.parts(Factor):
        firsts.append(unit_of[factor.columns].ravel())
        seconds.append(n_nodes + np.arange(factor.columns.size) // len(factor.units))
        n_nodes += len(factor.columns)
    start, neighbour, _ = adjacency(n_nodes, firsts, seconds)
    _colour_greedily(start, neighbour, colour, np.empty_like(colour), np.full(colour.size + 1, -1, np.int32))
    if blocks_by_parity and colour.max() > 1:
        colour[0] = colour.max()
    return colour[: model.n_units], np.diff(start[: model.n_units + 1])
