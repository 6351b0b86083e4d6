"""Satisfiability, and its weighted form."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ebm.graph.labels import Axis, align, as_mapping
from ebm.problems.problem import Problem, build_problem
from ebm.problems.statement import Polynomials, SpecialisedFormulation, Verdict
from ebm.problems.terms import NO_TERMS, Constraints, Terms
from ebm.problems.variables import MAX_VARIABLES, Family, Variables
from ebm.runtime.checks import Array, finite_copy, numeric, whole_number


def max_sat(
    clauses: Iterable[Iterable[int]], weights: ArrayLike = 1.0, n_variables: int | None = None
) -> Problem:
    """Set the variables 1 to n, in "x", to minimise the weight of the unsatisfied clauses.

    A clause lists literals, as in DIMACS files: 3 says that variable 3 is 1, and -3 that it is 0.
    A clause of infinite weight is hard: it is the constraint ``("clause", position)``.

    >>> import ebm
    >>> ebm.minimize(max_sat([[1, 2], [-1], [-2, 3]])).state
    {1: 0, 2: 1, 3: 1}
    """
    named_clauses = as_mapping("clauses", clauses)
    if isinstance(named_clauses, Mapping):
        clauses, weights = named_clauses.values(), align("weights", weights, list(named_clauses))
    listed = [tuple(clause) for clause in clauses]
    weights = align("weights", weights, Axis.of_size(len(listed)))
    literals = numeric("clauses", list(itertools.chain.from_iterable(listed)))
    if literals.ndim != 1 or not np.isfinite(literals).all() or not literals.all() or (literals % 1).any():
        raise ValueError("A literal must be a whole number other than 0")
    named = int(np.abs(literals).max(initial=1))
    n = named if n_variables is None else whole_number("n_variables", n_variables, least=named)
    if n > MAX_VARIABLES:
        raise ValueError(f"A formula can have {MAX_VARIABLES:,} variables at most, not {n:,}")
    given = numeric("weights", weights)
    costs = finite_copy("weights", np.where(given == np.inf, 0, given), (len(listed),))
    costs[np.broadcast_to(given == np.inf, costs.shape)] = np.inf
    if (costs < 0).any():
        raise ValueError("weights must be zero or more")
    rows = np.arange(len(listed)).repeat(list(map(len, listed)))
    columns = np.where(literals > 0, 2 * literals - 1, -2 * literals - 2).astype(np.int64)
    table = sp.csr_array((np.ones(literals.size, dtype=bool), (rows, columns)), (len(listed), 2 * n))
    return build_problem(Family("x", range(1, n + 1), list(range(1, n + 1))), structure=Clauses(table, costs))


@dataclass
class Clauses(SpecialisedFormulation):
    table: sp.csr_array
    """Whether each clause has each literal. Column 2v says that variable v is false, and 2v + 1 true."""
    weights: Array

    def is_satisfied(self, values: Array, is_counted: Array | bool = True) -> Array:
        """Whether each clause has a true literal among the variables that are counted."""
        is_true = np.zeros(self.table.shape[1], dtype=bool)
        is_true[2 * np.arange(values.size) + values] = is_counted
        return self.table @ is_true

    def judge(self, values: Array) -> Verdict:
        is_open, is_hard = ~self.is_satisfied(values), np.isinf(self.weights)
        broken: dict[Hashable, float] = {
            ("clause", row): 1.0 for row in np.flatnonzero(is_open & is_hard).tolist()
        }
        return Verdict(float(self.weights[is_open & ~is_hard].sum()), broken)

    def takes(self, side: Polynomials) -> bool:
        """The general search already flips variables of broken clauses."""
        return False

    def can_pin(self, is_pinned: Array) -> bool:
        """Hard clauses are left to the general search, whose weights tune themselves."""
        return bool(np.isfinite(self.weights).all())

    def expand(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        entries, count = self.table.tocoo(), self.weights.size
        terms = Terms.products(entries.row, 2 * (entries.col % 2) - 1, entries.col // 2)
        n_negated = np.bincount(entries.row[entries.col % 2 == 0], minlength=count)
        soft = Constraints(terms, count, lambda row: ("clause", row), 1 - n_negated, weights=self.weights)
        return NO_TERMS, [soft]
