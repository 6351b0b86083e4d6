"""Independent sets and colourings: problems in which some pairs of vertices may not share a set."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ebm.problems.statement import Polynomials, SpecialisedFormulation, Verdict
from ebm.problems.terms import NO_TERMS, Constraints, Terms
from ebm.problems.variables import Variables
from ebm.runtime.checks import Array


@dataclass
class Conflicts:
    """The pairs, as a symmetric boolean matrix. `kind` begins the name of each one's constraint."""

    nodes: Sequence[Hashable]
    matrix: sp.csr_array
    kind: str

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
        return self.kind, self.nodes[a], self.nodes[b]

    def broken(self, first: Array, second: Array) -> dict[Hashable, float]:
        return dict.fromkeys(map(self.name, first.tolist(), second.tolist()), 1.0)

    def constraints(self, terms: Terms, upper: float) -> Constraints:
        first, second = self.pairs
        return Constraints(terms, first.size, lambda row: self.name(first[row], second[row]), upper=upper)

    def neighbours(self, vertex: int) -> Array:
        return self.matrix.indices[self.matrix.indptr[vertex] : self.matrix.indptr[vertex + 1]]

    @cached_property
    def greedy_colours(self) -> Array:
        """Each vertex, those with most neighbours first, gets the lowest colour that it can."""
        colours = np.full(len(self.nodes), len(self.nodes))
        for vertex in np.argsort(-np.diff(self.matrix.indptr), kind="stable").tolist():
            taken = set(colours[self.neighbours(vertex)].tolist())
            colours[vertex] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
        return colours


@dataclass
class HeaviestSet(SpecialisedFormulation):
    conflicts: Conflicts
    weights: Array

    def judge(self, values: Array) -> Verdict:
        broken = self.conflicts.broken(*self.conflicts.among(values > 0))
        return Verdict(float((self.weights * values).sum()), broken)

    def expand(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        pairs = np.array(self.conflicts.pairs)
        at_most_one = self.conflicts.constraints(Terms.products(np.arange(pairs.shape[1]), 1, pairs), upper=1)
        return Terms.products(0, self.weights, np.arange(self.weights.size)), [at_most_one]


@dataclass
class Colouring(SpecialisedFormulation):
    """If it is to have the fewest colours, a hidden variable for each says whether it is used."""

    conflicts: Conflicts
    n_colours: int
    is_fewest: bool

    def takes(self, side: Polynomials) -> bool:
        """A vertex would sooner go without a colour than pay a soft constraint's price."""
        features = np.r_[side.constraints.terms.features, side.derived.rows.terms.features]
        is_hidden = (features >= len(self.conflicts.nodes) * self.n_colours) & (features < side.derived.first)
        return bool(side.constraints.is_hard.all() and not is_hidden.any())

    def complete(self, values: Array) -> Array:
        if not self.is_fewest:
            return values
        n = len(self.conflicts.nodes)
        is_used = np.bincount(values[:n], minlength=self.n_colours) > 0
        return np.r_[values[:n], is_used, values[n + self.n_colours :]]

    def judge(self, values: Array) -> Verdict:
        first, second = self.conflicts.pairs
        is_same = values[first] == values[second]
        n_used = np.unique(values[: len(self.conflicts.nodes)]).size if self.is_fewest else 0
        return Verdict(float(n_used), self.conflicts.broken(first[is_same], second[is_same]))

    def expand(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        nodes, (first, second) = self.conflicts.nodes, self.conflicts.pairs
        has_colour = np.arange(len(nodes) * self.n_colours).reshape(len(nodes), -1)
        same = Terms.products(np.arange(first.size)[:, None], 1, has_colour[first], has_colour[second])
        differ = self.conflicts.constraints(same, upper=0)
        if not self.is_fewest:
            return NO_TERMS, [differ]
        is_used = has_colour.size + np.arange(self.n_colours)
        used = Terms.products(np.arange(len(nodes))[:, None], 1, has_colour, is_used)
        counted = Constraints(used, len(nodes), lambda row: ("counted", nodes[row]), lower=1, upper=1)
        return Terms.products(0, 1, is_used), [differ, counted]
