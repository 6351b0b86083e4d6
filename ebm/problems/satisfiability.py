"""Satisfiability, and its weighted form."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ebm.graph.checks import Array, finite_copy, numeric, whole_number
from ebm.graph.labels import Axis, align, as_mapping
from ebm.kernels.moves import clauses as kernels
from ebm.kernels.moves.clauses import Assignment, Formula
from ebm.kernels.moves.record import Lists, Record, Roster
from ebm.problems.problem import Problem
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import MAX_VARIABLES, Family
from ebm.problems.walker import Brief, Run, Shortcut, Verdict, Walker, cooling

COOLED = (0.0, 0.3, 0.31, 0.75, 1.0)
TEMPERATURES = (0.25, 0.55, 1.0, 0.7, 0.2)
STRESSES = (0.03, 0.003, 0.0, 0.0, 0.0)
"""A run has three parts. Stress suits structured formulas, a steady heat suits large random ones,
and cooling suits those that cannot be satisfied."""


def max_sat(
    clauses: Iterable[Iterable[int]], weights: ArrayLike = 1.0, n_variables: int | None = None
) -> Problem:
    """Set the variables 1 to n, in "x", to minimise the weight of the unsatisfied clauses.

    A clause lists literals, as in DIMACS files: 3 says that variable 3 is 1, and -3 that it is 0.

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
    costs, literals = finite_copy("weights", weights, (len(listed),)), literals.astype(np.int64)
    if (costs < 0).any():
        raise ValueError("weights must be zero or more")
    entries = (
        np.arange(len(listed)).repeat(list(map(len, listed))),
        2 * (np.abs(literals) - 1) + (literals > 0),
    )
    problem = Problem()
    problem.variables.add(Family("x", range(1, n + 1), list(range(1, n + 1))))
    table = sp.csr_array((np.ones(literals.size, dtype=bool), entries), (len(listed), 2 * n))
    problem.shortcut, problem.bound = _Clauses(table, costs), 0.0
    return problem


@dataclass
class _Clauses(Shortcut):
    table: Any
    """Whether each clause has each literal, numbered as in the kernel."""
    weights: Array

    def _is_satisfied(self, values: Array, is_counted: Any = True) -> Array:
        is_true = np.zeros(self.table.shape[1], dtype=bool)
        is_true[2 * np.arange(values.size) + values] = is_counted
        return self.table @ is_true

    def judge(self, values: Array) -> Verdict:
        return Verdict(float(self.weights[~self._is_satisfied(values)].sum()), {})

    def write(self, problem: Problem) -> None:
        entries, m = self.table.tocoo(), self.weights.size
        terms = Terms.products(entries.row, 2 * (entries.col % 2) - 1, entries.col // 2)
        lower = 1 - np.bincount(entries.row, entries.col % 2 == 0, m)
        problem.write_constraints(
            Constraints.of(terms, m, lambda row: ("clause", row), lower, weights=self.weights)
        )

    def walkers(self, brief: Brief) -> list[Walker]:
        is_free = ~brief.is_pinned
        table = self.table if is_free.all() else self.table[:, is_free.repeat(2)]
        is_always_true = table[:, ::2].multiply(table[:, 1::2]).sum(axis=1) > 0
        is_open = ~self._is_satisfied(brief.starts[0], brief.is_pinned) & ~is_always_true & (self.weights > 0)
        is_empty = np.diff(table.indptr) == 0
        table, offset = table[is_open & ~is_empty], self.weights[is_open & is_empty].sum()
        formula = Formula(Lists.of(table), Lists.of(table.T), self.weights[is_open & ~is_empty])
        like = np.zeros(is_free.sum(), np.int8)
        return [
            _Flipper(formula, start, is_free, brief.record(chain, like, offset))
            for chain, start in enumerate(brief.starts)
        ]


class _Flipper(Walker):
    changing = "record", "state", "is_stressed"

    def __init__(self, formula: Formula, start: Array, is_free: Array, record: Record) -> None:
        self.formula, self.start, self.is_free, self.record = formula, start, is_free, record
        values, weights = start[is_free].astype(np.int8), formula.weights
        tallies = np.zeros((weights.size, 2), np.int32)
        self.state = Assignment(
            values, tallies, weights.copy(), np.zeros(values.size), Roster.empty(weights.size), np.zeros(2)
        )
        self.sweep_work = kernels.MOVE_WORK * values.size + formula.literals.items.size
        sizes = weights if weights.size else np.ones(1)
        self.heavy, self.light = float(sizes.mean()), float(np.quantile(sizes, 0.1))
        self.is_stressed: bool = False
        kernels.recount(formula, self.state)

    def advance(self, run: Run, cooled: float, until: int) -> None:
        temperature, stress = (float(np.interp(cooled, COOLED, line)) for line in (TEMPERATURES, STRESSES))
        if self.is_stressed and not stress:
            self.state.stressed[:] = self.formula.weights
            kernels.recount(self.formula, self.state)
        self.is_stressed = stress > 0
        # The last stretch of a run brings the temperature down to the scale of the light clauses.
        beta = cooling(self.heavy, self.light, max(4 * cooled - 3, 0)) / temperature
        kernels.anneal_clauses(self.formula, self.state, self.record, beta, stress, until)

    def current(self) -> tuple[float, Array]:
        return float(
            self.state.totals[kernels.COST] * (self.state.unsatisfied.size[0] > 0)
        ), self.state.values

    def values(self, state: Array) -> Array:
        values = self.start.copy()
        values[self.is_free] = state
        return values
