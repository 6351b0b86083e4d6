"""Anneal a truth assignment, by flipping variables of clauses that are unsatisfied.

Variable v has the literals 2v, which says that it is false, and 2v + 1. Clauses are weighted dynamically:
one that stays unsatisfied gains extra weight, its stress, which fades later.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import inline, kernel
from ebm.kernels.csr import CSR
from ebm.optimize.walkers import index_set
from ebm.optimize.walkers.index_set import IndexSet
from ebm.optimize.walkers.record import DRAWS, WORK, WalkRecord, accepts, below, keep, should_keep, signed
from ebm.optimize.walkers.walker import CoolingStep, Walker, geometric_beta
from ebm.problems.satisfiability import Clauses
from ebm.runtime.checks import Array

COOLED = (0.0, 0.3, 0.31, 0.75, 1.0)
TEMPERATURES = (0.25, 0.55, 1.0, 0.7, 0.2)
STRESSES = (0.03, 0.003, 0.0, 0.0, 0.0)
"""A run has three parts. Stress suits structured formulas, a steady heat suits large random ones,
and cooling suits those that cannot be satisfied."""
MOVE_WORK, CLAUSE_WORK = 10, 6
N_TRUE, SUPPORT = range(2)
COST, STRESS = range(2)
STRESS_LOAD, KEPT_STRESS = 0.1, 0.8
"""Whenever this much stress has been added for each clause, all of it fades to this share."""


class ClauseLists(NamedTuple):
    """No clause is empty, and none names a variable twice."""

    literals: CSR
    occurrences: CSR
    weights: Array


class Truths(NamedTuple):
    values: Array
    tallies: Array
    """For each clause, its number of true literals and the exclusive or of their variables."""
    stressed: Array
    """The weights as the search sees them."""
    rises: Array
    """What flipping each variable would add to the stressed cost."""
    unsatisfied: IndexSet
    totals: Array


@inline
def _add_to_rises(formula: ClauseLists, state: Truths, clause: int, amount: float) -> None:
    for entry in range(formula.literals.start[clause], formula.literals.start[clause + 1]):
        state.rises[formula.literals.column[entry] >> 1] += amount


@kernel
def recount(formula: ClauseLists, state: Truths) -> None:
    """Work everything else out from the values and the stressed weights."""
    state.unsatisfied.size[0], state.totals[COST], state.totals[STRESS] = 0, 0.0, 0.0
    for variable in range(state.values.size):
        state.rises[variable] = 0.0
    for clause in range(formula.weights.size):
        n_true, support = 0, 0
        for entry in range(formula.literals.start[clause], formula.literals.start[clause + 1]):
            literal = signed(formula.literals.column[entry])
            is_true = state.values[literal >> 1] == literal & 1
            n_true, support = n_true + is_true, support ^ (literal >> 1) * is_true
        state.tallies[clause, N_TRUE], state.tallies[clause, SUPPORT] = n_true, support
        if n_true == 1:
            state.rises[support] += state.stressed[clause]
        elif n_true == 0:
            index_set.add(state.unsatisfied, clause)
            state.totals[COST] += formula.weights[clause]
            _add_to_rises(formula, state, clause, -state.stressed[clause])


@inline
def _flip(formula: ClauseLists, state: Truths, variable: int) -> int:
    starts, tallies, rise = formula.occurrences.start, state.tallies, state.rises[variable]
    state.values[variable] ^= 1
    made = 2 * variable + state.values[variable]
    for entry in range(starts[made], starts[made + 1]):
        clause = formula.occurrences.column[entry]
        if tallies[clause, N_TRUE] == 0:
            index_set.remove(state.unsatisfied, clause)
            state.totals[COST] -= formula.weights[clause]
            _add_to_rises(formula, state, clause, state.stressed[clause])
        else:
            sole = tallies[clause, N_TRUE] == 1
            state.rises[tallies[clause, SUPPORT] * sole] -= state.stressed[clause] * sole
        tallies[clause, N_TRUE] += 1
        tallies[clause, SUPPORT] ^= variable
    for entry in range(starts[made ^ 1], starts[(made ^ 1) + 1]):
        clause = formula.occurrences.column[entry]
        tallies[clause, N_TRUE] -= 1
        tallies[clause, SUPPORT] ^= variable
        if tallies[clause, N_TRUE] == 0:
            index_set.add(state.unsatisfied, clause)
            state.totals[COST] += formula.weights[clause]
            _add_to_rises(formula, state, clause, -state.stressed[clause])
        else:
            sole = tallies[clause, N_TRUE] == 1
            state.rises[tallies[clause, SUPPORT] * sole] += state.stressed[clause] * sole
    state.rises[variable] = -rise
    return CLAUSE_WORK * (signed(starts[2 * variable + 2]) - signed(starts[2 * variable]))


@kernel
def anneal_clauses(
    formula: ClauseLists, state: Truths, record: WalkRecord, beta: float, stress: float, until: int
) -> None:
    """Each move that is refused adds `stress` times its weight to the clause that it was for."""
    starts, key, work, draw = formula.literals.start, record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + 3
        if state.unsatisfied.size[0] == 0 or (record.costs.size > 1 and draw % 8 == 0):
            variable = below(key, draw, state.values.size)
            if not accepts(key, draw + 2, state.rises[variable], beta):
                continue
        else:
            clause = index_set.draw(state.unsatisfied, key, draw)
            entry = starts[clause] + below(key, draw + 1, signed(starts[clause + 1]) - starts[clause])
            variable = signed(formula.literals.column[entry]) >> 1
            if not accepts(key, draw + 2, state.rises[variable], beta):
                if stress:
                    state.stressed[clause] += stress * formula.weights[clause]
                    _add_to_rises(formula, state, clause, -stress * formula.weights[clause])
                    state.totals[STRESS] += stress
                if state.totals[STRESS] > STRESS_LOAD * formula.weights.size:
                    for clause in range(formula.weights.size):
                        extra = state.stressed[clause] - formula.weights[clause]
                        state.stressed[clause] = formula.weights[clause] + KEPT_STRESS * extra
                    recount(formula, state)
                    work += 2 * formula.literals.column.size
                continue
        if should_keep(record, state.totals[COST], np.inf, work):
            keep(record, state.values, state.totals[COST], beta)
        work += _flip(formula, state, variable)
    record.clock[WORK], record.clock[DRAWS] = work, draw


class ClauseWalker(Walker[Truths]):
    def __init__(self, problem: Clauses, values: Array, is_pinned: Array) -> None:
        self.pins, self.is_free = values, ~is_pinned
        table = problem.table[:, self.is_free.repeat(2)] if is_pinned.any() else problem.table
        is_always_true = table[:, ::2].multiply(table[:, 1::2]).sum(axis=1) > 0
        is_open = ~problem.is_satisfied(values, is_pinned) & ~is_always_true & (problem.weights > 0)
        is_empty = np.diff(table.indptr) == 0
        table, weights = table[is_open & ~is_empty], problem.weights[is_open & ~is_empty]
        self.offset = problem.weights[is_open & is_empty].sum()
        self.formula = ClauseLists(CSR.from_scipy(table), CSR.from_scipy(table.T), weights)
        self.sweep_work = MOVE_WORK * int(self.is_free.sum()) + table.nnz
        sizes = weights if weights.size else np.ones(1)
        self.heavy, self.light = float(sizes.mean()), float(np.quantile(sizes, 0.1))

    def start(self, values: Array) -> Truths:
        own, weights = values[self.is_free].astype(np.int8), self.formula.weights
        tallies = np.zeros((weights.size, 2), np.int32)
        unsatisfied = IndexSet.empty(weights.size)
        state = Truths(own, tallies, weights.copy(), np.zeros(own.size), unsatisfied, np.zeros(2))
        recount(self.formula, state)
        return state

    def advance(self, state: Truths, record: WalkRecord, step: CoolingStep) -> None:
        temperature = float(np.interp(step.cooled, COOLED, TEMPERATURES))
        stress = float(np.interp(step.cooled, COOLED, STRESSES))
        if not stress and (state.stressed != self.formula.weights).any():
            state.stressed[:] = self.formula.weights
            recount(self.formula, state)
        # The last quarter of a run brings the temperature down to the scale of the light clauses.
        beta = geometric_beta(self.heavy, self.light, max(4 * step.cooled - 3, 0)) / temperature
        anneal_clauses(self.formula, state, record, beta, stress, step.until)

    def current(self, state: Truths) -> tuple[float, Array]:
        return float(state.totals[COST]) if state.unsatisfied.size[0] else 0.0, state.values

    def values(self, kept: Array) -> Array:
        values = self.pins.copy()
        values[self.is_free] = kept
        return values
