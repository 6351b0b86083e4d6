"""Find an order in which to eliminate units that keeps the tables small."""

from __future__ import annotations

import heapq
import math
import random
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.inference.exact.structure import MAX_BITS
from ebm.runtime.checks import Array

SECONDS_PER_ENTRY = 8e-9
MIN_FILL_SECONDS_PER_UNIT = 3e-4
SAMPLE_SIZE = 4096
"""A patch of a lattice with this many units is already too wide."""


class Order(NamedTuple):
    """An elimination order, with what it costs in table entries."""

    units: list[int]
    work: float
    largest: float
    live: float
    """The most entries of messages that wait at one time."""
    messages: float
    """The entries of all messages, which a backward pass needs."""


def find_order(graph: sp.csr_array, bits: Array, seconds: float, n_rows: int) -> Order | None:
    """A good order for a symmetric graph whose units have ``2**bits`` values, if one is within reach.

    The search takes a small share of `seconds`, the time that an order has to beat.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    sweep = reverse_cuthill_mckee(graph, symmetric_mode=True)[::-1]
    # A graph is no narrower than any patch of it, so growing classes refuse a large one early.
    size = SAMPLE_SIZE
    while size < bits.size // 2:
        patch = sweep[:size]
        if _EliminationGraph(graph[patch][:, patch], bits[patch]).quick_order(list(range(size))) is None:
            return None
        size *= 4
    whole = _EliminationGraph(graph, bits)
    best, spent = whole.quick_order(sweep.tolist()), 0.0
    for attempt in range(16):
        spent += MIN_FILL_SECONDS_PER_UNIT * bits.size
        if best is None or spent > min(1.0, seconds / 10, best.work * n_rows * SECONDS_PER_ENTRY / 3):
            break
        best = _cheaper(best, whole.priced(whole.greedy(by_fill=True, seed=attempt)))
    return best


def _cheaper(first: Order | None, second: Order | None) -> Order | None:
    return first if second is None or (first is not None and first.work <= second.work) else second


class _EliminationGraph:
    def __init__(self, graph: sp.csr_array, bits: Array) -> None:
        ends, starts = graph.indices.tolist(), graph.indptr.tolist()
        self.neighbours: list[list[int]] = [ends[starts[u] : starts[u + 1]] for u in range(bits.size)]
        self.bits: list[float] = bits.tolist()

    def quick_order(self, sweep: list[int]) -> Order | None:
        """The better of a sweep, which suits lattices, and of smallest table first, which suits trees."""
        return _cheaper(self.priced(sweep), self.priced(self.greedy(by_fill=False)))

    def width(self, unit: int, others: set[int]) -> float:
        """The bits of the table over a unit and its neighbours; infinite if that is out of reach."""
        if len(others) < MAX_BITS:
            width = self.bits[unit] + sum(map(self.bits.__getitem__, others))
            if width <= MAX_BITS:
                return width
        return math.inf

    def greedy(self, by_fill: bool, seed: int = 0) -> list[int] | None:
        """Always eliminate the unit with the smallest table, or the one that adds the fewest edges."""
        around, order, ties = [set(others) for others in self.neighbours], [], random.Random(seed)

        def score(unit: int) -> tuple[float, float, int]:
            others = around[unit]
            width = self.width(unit, others)
            if by_fill and width < math.inf:
                fill = sum(len(others - around[other]) - 1 for other in others)
                return fill, width + seed * ties.random(), unit
            return width, 0, unit

        scores = {unit: score(unit) for unit in range(len(around))}
        heap = sorted(scores.values())
        while scores:
            top = heapq.heappop(heap)
            cost, _, unit = top
            if scores.get(unit) != top:
                continue
            if cost == math.inf:
                return None
            del scores[unit]
            order.append(unit)
            others, changed = around[unit], set(around[unit])
            for other in others:
                around[other].remove(unit)
                if by_fill:
                    for linked in others - around[other] - {other}:
                        changed |= around[other] & around[linked]
                around[other] |= others
                around[other].remove(other)
            for other in changed - {unit}:
                scores[other] = score(other)
                heapq.heappush(heap, scores[other])
        return order

    def priced(self, units: list[int] | None) -> Order | None:
        if units is None:
            return None
        rank = np.argsort(units).tolist()
        incoming: dict[int, list[tuple[set[int], float]]] = {}
        work = largest = live = most_live = messages = 0.0
        for unit in units:
            inputs = incoming.pop(unit, [])
            later = {other for other in self.neighbours[unit] if rank[other] > rank[unit]}
            later = later.union(*(scope for scope, _ in inputs)) - {unit}
            entries = 2 ** self.width(unit, later)
            if entries == math.inf:
                return None
            message = entries / 2 ** self.bits[unit]
            if later:
                incoming.setdefault(min(later, key=rank.__getitem__), []).append((later, message))
            # Adding a message in costs about a quarter as much as summing a unit out.
            work += entries * (1 + len(inputs) / 4)
            largest, most_live, messages = max(largest, entries), max(most_live, live), messages + message
            live += message - sum(size for _, size in inputs)
        return Order(units, work, largest, most_live, messages)
