"""Independent sets and colourings, which share one search."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.moves import packing
from ebm.kernels.moves.packing import FEWEST_COLOURS, GIVEN_COLOURS, HEAVIEST_SET, OUTSIDE, Graph, Packing
from ebm.kernels.moves.record import Lists, Record, Roster, enrol
from ebm.problems.problem import Problem
from ebm.problems.terms import Constraints, Terms
from ebm.problems.walker import Brief, Run, Shortcut, Verdict, Walker, cooling

MAX_TABLE = 100_000_000
"""The most vertices times colours."""
SET_TEMPERATURES = 0.3, 0.12
COLOUR_TEMPERATURES = 0.28, 0.17
"""Where a run begins and ends, against the weight of a vertex."""


@dataclass
class Conflicts:
    """Pairs of vertices that may not share a set, as a symmetric boolean matrix."""

    nodes: Sequence[Hashable]
    matrix: Any
    word: str

    def among(self, is_in: Array) -> tuple[Array, Array]:
        """The pairs within some vertices."""
        vertices = np.flatnonzero(is_in)
        pairs = self.matrix[vertices][:, vertices].tocoo()
        is_first = pairs.row < pairs.col
        return vertices[pairs.row[is_first]], vertices[pairs.col[is_first]]

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        return self.among(np.ones(len(self.nodes), dtype=bool))

    def name(self, a: int, b: int) -> Hashable:
        return self.word, self.nodes[a], self.nodes[b]

    def broken(self, first: Array, second: Array) -> dict[Hashable, float]:
        return dict.fromkeys(map(self.name, first.tolist(), second.tolist()), 1.0)

    def constraints(self, terms: Terms, upper: float) -> Constraints:
        first, second = self.pairs
        return Constraints.of(terms, first.size, lambda row: self.name(first[row], second[row]), upper=upper)

    def neighbours(self, vertex: int) -> Array:
        return self.matrix.indices[self.matrix.indptr[vertex] : self.matrix.indptr[vertex + 1]]

    def lists(self, is_free: Array) -> Lists:
        matrix = self.matrix if is_free.all() else self.matrix[is_free][:, is_free]
        return Lists(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), np.zeros(0))

    def blocking(self, sets: Array, is_pinned: Array, n_sets: int) -> Array:
        """Infinite for each set and vertex where a pinned neighbour is in that set."""
        vertices = np.flatnonzero(is_pinned & (sets != OUTSIDE))
        links, table = self.matrix[vertices].tocoo(), np.zeros((n_sets, sets.size))
        table[sets[vertices[links.row]], links.col] = np.inf
        return table

    def greedy_colours(self) -> Array:
        """Each vertex, those with most neighbours first, gets the lowest colour that it can."""
        colours = np.full(len(self.nodes), len(self.nodes))
        for vertex in np.argsort(-np.diff(self.matrix.indptr), kind="stable").tolist():
            taken = set(colours[self.neighbours(vertex)].tolist())
            colours[vertex] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
        return colours


@dataclass
class HeaviestSet(Shortcut):
    conflicts: Conflicts
    weights: Array

    def judge(self, values: Array) -> Verdict:
        broken = self.conflicts.broken(*self.conflicts.among(values > 0))
        return Verdict(float((self.weights * values).sum()), broken)

    def write(self, problem: Problem) -> None:
        pairs = np.array(self.conflicts.pairs)
        problem.write_constraints(
            self.conflicts.constraints(Terms.products(np.arange(pairs.shape[1]), 1, pairs), 1)
        )
        problem.write_objective(Terms.products(0, self.weights, np.arange(self.weights.size)))

    def walkers(self, brief: Brief) -> list[Walker]:
        is_free, pins = ~brief.is_pinned, brief.starts[0] * brief.is_pinned
        blocking = self.conflicts.blocking(pins - 1, brief.is_pinned, 1)[:, is_free]
        graph = Graph(self.conflicts.lists(is_free), self.weights[is_free], HEAVIEST_SET, 0)
        sizes = np.abs(graph.weights[graph.weights != 0]) if graph.weights.any() else np.ones(1)
        hot, cold = SET_TEMPERATURES
        temperatures = (
            hot * sizes.mean(),
            cold * (sizes.mean() if np.ptp(sizes) == 0 else np.quantile(sizes, 0.1) / 3),
        )

        def values(sets: Array) -> Array:
            chosen = pins.copy()
            chosen[is_free] = sets + 1
            return chosen

        offset, like = -(self.weights * pins).sum(), np.zeros(graph.weights.size, np.int32)
        return [
            _Packer(
                graph,
                blocking,
                start[is_free] - 1,
                1,
                brief.record(chain, like, offset),
                temperatures,
                values,
            )
            for chain, start in enumerate(brief.starts)
        ]


@dataclass
class Colouring(Shortcut):
    """If it is to have the fewest colours, a hidden variable for each says whether it is used."""

    conflicts: Conflicts
    n_colours: int
    is_fewest: bool

    def complete(self, values: Array) -> Array:
        colours = values[: len(self.conflicts.nodes)]
        return np.r_[
            colours,
            np.bincount(colours, minlength=self.n_colours) > 0,
            values[colours.size + self.n_colours :],
        ]

    def judge(self, values: Array) -> Verdict:
        (first, second), colours = self.conflicts.pairs, values[: len(self.conflicts.nodes)]
        is_same = colours[first] == colours[second]
        return Verdict(
            float(np.unique(colours).size * self.is_fewest),
            self.conflicts.broken(first[is_same], second[is_same]),
        )

    def write(self, problem: Problem) -> None:
        n, k, nodes = len(self.conflicts.nodes), self.n_colours, self.conflicts.nodes
        (first, second), colours = self.conflicts.pairs, np.arange(k)
        same = Terms.products(
            np.arange(first.size)[:, None], 1, first[:, None] * k + colours, second[:, None] * k + colours
        )
        problem.write_constraints(self.conflicts.constraints(same, 0))
        if self.is_fewest:
            vertex = np.arange(n)[:, None]
            used = Terms.products(vertex, 1, vertex * k + colours, n * k + colours)
            problem.write_constraints(
                Constraints.of(used, n, lambda row: ("counted", nodes[row]), lower=1, upper=1)
            )
            problem.write_objective(Terms.products(0, 1, n * k + colours))

    def walkers(self, brief: Brief) -> list[Walker]:
        n, conflicts = len(self.conflicts.nodes), self.conflicts
        if n * self.n_colours > MAX_TABLE:
            raise ValueError(f"A colouring can have {MAX_TABLE:,} vertices times colours at most")
        is_pinned = brief.is_pinned[:n]
        is_free, pins = ~is_pinned, np.where(is_pinned, brief.starts[0][:n], OUTSIDE)
        # The kernel wants the pinned colours first.
        pinned_colours = np.unique(pins[is_pinned])
        colour_of = np.r_[pinned_colours, np.setdiff1d(np.arange(self.n_colours), pinned_colours)]
        set_of = colour_of.argsort()
        blocking = conflicts.blocking(set_of[pins], is_pinned, self.n_colours)[:, is_free]
        aim = FEWEST_COLOURS if self.is_fewest else GIVEN_COLOURS
        graph = Graph(conflicts.lists(is_free), np.ones(is_free.sum()), aim, pinned_colours.size)

        def values(sets: Array) -> Array:
            colours = pins.copy()
            colours[is_free] = np.where(sets == OUTSIDE, OUTSIDE, colour_of[sets])
            for vertex in np.flatnonzero(colours == OUTSIDE).tolist():
                clashes = np.bincount(colours[conflicts.neighbours(vertex)] + 1, minlength=self.n_colours + 1)
                colours[vertex] = clashes[1:].argmin()
            if not is_pinned.any():
                _, firsts, colours = np.unique(colours, return_index=True, return_inverse=True)
                colours = firsts.argsort().argsort()[colours]
            return np.r_[colours, brief.starts[0][n:]]

        like = np.zeros(graph.weights.size, np.int32)
        walkers: list[Walker] = []
        for chain, start in enumerate(brief.starts):
            wishes, record = set_of[start[:n][is_free]], brief.record(chain, like)
            is_legal = self.is_fewest and not self.judge(start).broken
            n_open = max(wishes.max(initial=0) + 1, pinned_colours.size) if is_legal else self.n_colours
            walkers.append(_Packer(graph, blocking, wishes, n_open, record, COLOUR_TEMPERATURES, values))
        return walkers


class _Packer(Walker):
    changing = "record", "packing"

    def __init__(
        self,
        graph: Graph,
        blocking: Array,
        wishes: Array,
        n_open: int,
        record: Record,
        temperatures: tuple[float, float],
        values: Any,
    ) -> None:
        n, self.graph, self.record = wishes.size, graph, record
        self.temperatures, self._values = temperatures, values
        self.sweep_work = 4 * packing.MOVE_WORK * n + graph.neighbours.items.size // 16
        sets, sizes, open_sets = (
            np.full(n, OUTSIDE, np.int32),
            np.zeros(n_open, np.int64),
            Roster.empty(n_open),
        )
        for number in range(n_open):
            enrol(open_sets, number)
        self.packing = Packing(
            sets, np.array(blocking[:n_open], order="C"), sizes, Roster.empty(n), open_sets, np.zeros(1)
        )
        packing.fill_packing(graph, self.packing, wishes)

    def advance(self, run: Run, cooled: float, until: int) -> None:
        if self.packing.sets.size:
            packing.anneal_packing(
                self.graph, self.packing, self.record, cooling(*self.temperatures, cooled), until
            )

    def current(self) -> tuple[float, Array]:
        return float(packing.cost_of(self.graph, self.packing)), self.packing.sets

    def values(self, state: Array) -> Array:
        return self._values(state)
