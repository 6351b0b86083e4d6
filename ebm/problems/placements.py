"""The quadratic assignment problem, and how to find it, or a tour, in a sum of lookups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.labels import align, square
from ebm.problems.derived import LOOKUP
from ebm.problems.problem import Problem, build_problem
from ebm.problems.statement import Constrained, Polynomials, SpecialisedFormulation, Verdict
from ebm.problems.terms import Constraints, Terms
from ebm.problems.tours import RoundTrip
from ebm.problems.variables import Family, Lookup, Variables
from ebm.runtime.checks import Array, finite_copy


def quadratic_assignment(flows: ArrayLike, distances: ArrayLike, costs: ArrayLike = 0.0) -> Problem:
    """Give each facility i a "location" p[i] of its own, to minimise the sum of flow times distance.

    That is the sum of ``flows[i, j] * distances[p[i], p[j]]`` over all i and j, plus that of
    ``costs[i, p[i]]``. The labels of DataFrames name the facilities and the locations.

    >>> import ebm
    >>> flows, distances = [[0, 5, 0], [0, 0, 1], [0, 0, 0]], [[0, 1, 9], [9, 0, 2], [9, 9, 0]]
    >>> ebm.minimize(quadratic_assignment(flows, distances))["location"]
    [0, 1, 2]
    """
    (facilities, flows), (locations, distances) = square("flows", flows), square("distances", distances)
    a, b = finite_copy("flows", flows), finite_copy("distances", distances)
    if a.ndim != 2 or not 0 < len(a) == a.shape[1] or a.shape != b.shape:
        raise ValueError(f"flows and distances must be square and of one size, not {a.shape} and {b.shape}")
    n = len(a)
    costs = finite_copy(
        "costs", align("costs", costs, facilities or range(n), locations or range(n)), a.shape
    )
    shape = list(facilities) if facilities else (n,)
    family = Family(
        "location", facilities or range(n), shape, options=locations or range(n), is_permutation=True
    )
    return build_problem(family, structure=QuadraticAssignment(a, b, costs))


@dataclass
class QuadraticAssignment(SpecialisedFormulation):
    flows: Array
    distances: Array
    costs: Array

    def judge(self, values: Array) -> Verdict:
        pairs = self.flows * self.distances[np.ix_(values, values)]
        return Verdict(float(pairs.sum() + self.costs[np.arange(values.size), values].sum()), {})

    def expand(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        table, (first, second) = variables.store(self.distances), self.flows.nonzero()
        features = [variables.define(Lookup(table, a, b)) for a, b in np.c_[first, second].tolist()]
        pairs = Terms.products(0, self.flows[first, second], features)
        linear = Terms.products(0, self.costs.ravel(), np.arange(self.costs.size))
        return Terms.join([pairs, linear.select(linear.weights != 0)]), []


def find_placement(form: Polynomials) -> Constrained | None:
    """Split a problem over one permutation into its lookups in one table, to be minimised, and the rest."""
    variables, derived, terms = form.variables, form.derived, form.objective
    if variables.permutations != [range(len(variables))] or not derived.count:
        return None
    n, firsts = len(variables), terms.features[terms.degrees.cumsum() - terms.degrees]
    numbers = np.maximum(firsts - derived.first, 0)
    is_own = (terms.degrees == 1) & (firsts < derived.first)
    is_lookup = (terms.degrees == 1) & ~is_own & (derived.kinds[numbers] == LOOKUP)
    tables = np.unique(derived.tables[numbers[is_lookup]])
    if tables.size != 1 or not (is_own | is_lookup).all():
        return None
    distances, (a, b, _, _) = variables.tables[tables[0]], derived.lookups[numbers[is_lookup]].T
    weights = form.sign * terms.weights
    flows = np.bincount(a * n + b, weights[is_lookup], n * n).reshape(n, n)
    costs = np.bincount(firsts[is_own], weights[is_own], n * n).reshape(n, n).astype(float)
    base: SpecialisedFormulation = QuadraticAssignment(flows, distances, costs)
    if n > 2 and not costs.any():
        ring = np.roll(np.eye(n), 1, axis=1)
        if np.array_equal(flows, flows[0, 1] * ring + flows[1, 0] * ring.T):
            base = RoundTrip(flows[0, 1] * distances + flows[1, 0] * distances.T)
    return Constrained(base, form.without_objective())
