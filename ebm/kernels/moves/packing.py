"""Anneal disjoint independent sets: one for a clique or an independent set, several for a colouring.

A move puts a vertex from outside into a set and evicts its neighbours there, so that no set ever
holds an edge. The cost is the weight left outside.
"""

from __future__ import annotations

from typing import NamedTuple

from ebm.graph.checks import Array
from ebm.kernels.jit import Value, inline, kernel
from ebm.kernels.moves.record import (
    DRAWS,
    INFEASIBLE,
    WORK,
    Lists,
    Record,
    Roster,
    accepts,
    draw_member,
    enrol,
    is_worth_keeping,
    keep,
    pick,
    strike,
    whole,
)

OUTSIDE = -1
HEAVIEST_SET, GIVEN_COLOURS, FEWEST_COLOURS = range(3)
MOVE_WORK = 6
LEAVING_ODDS = 256
"""One move in this many takes a vertex out, without which lesser states could never be listed."""


class Graph(NamedTuple):
    """The vertices that may move. Pinned ones show only as infinite entries of `Packing.blocking`."""

    neighbours: Lists
    weights: Array
    aim: int
    n_pinned_sets: int
    """The first sets hold pinned vertices, and so are never closed."""


class Packing(NamedTuple):
    sets: Array
    """Each vertex's set, or `OUTSIDE`."""
    blocking: Array
    """For each set and vertex, the weight of the vertex's neighbours in the set."""
    sizes: Array
    outside: Roster
    open_sets: Roster
    weight_inside: Array


@inline
def _move(graph: Graph, packing: Packing, vertex: int, number: int, sign: int) -> int:
    """Put a vertex into a set, or take it out, and return the work."""
    starts, weight, blocking = graph.neighbours.starts, sign * graph.weights[vertex], packing.blocking[number]
    for edge in range(starts[vertex], starts[vertex + 1]):
        blocking[graph.neighbours.items[edge]] += weight
    packing.sets[vertex] = number if sign > 0 else OUTSIDE
    packing.sizes[number] += sign
    packing.weight_inside[0] += weight
    if sign > 0:
        strike(packing.outside, vertex)
    else:
        enrol(packing.outside, vertex)
    return 2 * MOVE_WORK + (whole(starts[vertex + 1]) - whole(starts[vertex])) // 2


@inline
def cost_of(graph: Graph, packing: Packing) -> float:
    if graph.aim == HEAVIEST_SET:
        return -packing.weight_inside[0]
    if packing.outside.size[0]:
        return INFEASIBLE * packing.outside.size[0]
    return float(packing.open_sets.size[0]) if graph.aim == FEWEST_COLOURS else 0.0


@inline
def _close_smallest_set(graph: Graph, packing: Packing) -> None:
    smallest = OUTSIDE
    for place in range(packing.open_sets.size[0]):
        number = packing.open_sets.members[place]
        if number >= graph.n_pinned_sets and (
            smallest < 0 or packing.sizes[number] < packing.sizes[smallest]
        ):
            smallest = number
    strike(packing.open_sets, smallest)
    for vertex in range(packing.sets.size):
        if packing.sets[vertex] == smallest:
            _move(graph, packing, vertex, smallest, -1)


@kernel
def fill_packing(graph: Graph, packing: Packing, wishes: Array) -> None:
    """Grant each vertex the set that it wishes for, unless a neighbour is there."""
    for vertex in range(wishes.size):
        enrol(packing.outside, vertex)
        if wishes[vertex] != OUTSIDE and packing.blocking[wishes[vertex], vertex] == 0:
            _move(graph, packing, vertex, wishes[vertex], 1)


@kernel
def anneal_packing(graph: Graph, packing: Packing, record: Record, beta: float, until: int) -> None:
    sets, starts, key = packing.sets, graph.neighbours.starts, record.key
    work, draw = record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + 3
        is_full = packing.outside.size[0] == 0
        is_leaving = is_full or draw % LEAVING_ODDS == 0
        number: Value
        if is_leaving:
            vertex: Value = pick(key, draw, sets.size)
            number, rise = sets[vertex], graph.weights[vertex]
            if number == OUTSIDE:
                continue
        else:
            vertex = draw_member(packing.outside, key, draw)
            number = 0 if graph.aim == HEAVIEST_SET else draw_member(packing.open_sets, key, draw + 1)
            rise = packing.blocking[number, vertex] - graph.weights[vertex]
        if not (is_full or accepts(key, draw + 2, rise, beta)):
            continue
        cost = cost_of(graph, packing)
        if is_worth_keeping(record, cost, cost + rise, work):
            keep(record, sets, cost, beta)
        if is_full and graph.aim == FEWEST_COLOURS and cost > max(graph.n_pinned_sets, record.goal, 1):
            _close_smallest_set(graph, packing)
            work += sets.size
            continue
        if not is_leaving:
            for edge in range(starts[vertex], starts[vertex + 1]):
                if sets[graph.neighbours.items[edge]] == number:
                    work += _move(graph, packing, graph.neighbours.items[edge], number, -1)
        work += 2 * _move(graph, packing, vertex, number, -1 if is_leaving else 1)
    record.clock[WORK], record.clock[DRAWS] = work, draw
