"""Anneal a truth assignment, by flipping variables of clauses that are unsatisfied.

Variable v has the literals 2v, which says that it is false, and 2v + 1. A clause that holds out
can be stressed: it then weighs more with the search, until the stress fades.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.jit import inline, kernel
from ebm.kernels.moves.record import (
    DRAWS,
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

MOVE_WORK, CLAUSE_WORK = 10, 6
N_TRUE, SUPPORT = range(2)
COST, STRESS = range(2)
STRESS_LOAD, KEPT_STRESS = 0.1, 0.8
"""Whenever this much stress has been added for each clause, all of it fades to this share."""


class Formula(NamedTuple):
    """No clause is empty, and none names a variable twice."""

    literals: Lists
    occurrences: Lists
    weights: Array


class Assignment(NamedTuple):
    values: Array
    tallies: Array
    """For each clause, its number of true literals and the exclusive or of their variables."""
    stressed: Array
    """The weights as the search sees them."""
    rises: Array
    """What flipping each variable would add to the stressed cost."""
    unsatisfied: Roster
    totals: Array


@inline
def _credit(formula: Formula, state: Assignment, clause: int, amount: float) -> None:
    for entry in range(formula.literals.starts[clause], formula.literals.starts[clause + 1]):
        state.rises[formula.literals.items[entry] >> 1] += amount


@kernel
def recount(formula: Formula, state: Assignment) -> None:
    """Work everything else out from the values and the stressed weights."""
    state.unsatisfied.size[0], state.totals[COST], state.totals[STRESS] = 0, 0.0, 0.0
    for variable in range(state.values.size):
        state.rises[variable] = 0.0
    for clause in range(formula.weights.size):
        n_true, support = 0, 0
        for entry in range(formula.literals.starts[clause], formula.literals.starts[clause + 1]):
            literal = whole(formula.literals.items[entry])
            is_true = state.values[literal >> 1] == literal & 1
            n_true, support = n_true + is_true, support ^ (literal >> 1) * is_true
        state.tallies[clause, N_TRUE], state.tallies[clause, SUPPORT] = n_true, support
        if n_true == 1:
            state.rises[support] += state.stressed[clause]
        elif n_true == 0:
            enrol(state.unsatisfied, clause)
            state.totals[COST] += formula.weights[clause]
            _credit(formula, state, clause, -state.stressed[clause])


@inline
def _flip(formula: Formula, state: Assignment, variable: int) -> int:
    starts, tallies, rise = formula.occurrences.starts, state.tallies, state.rises[variable]
    state.values[variable] ^= 1
    made = 2 * variable + state.values[variable]
    for entry in range(starts[made], starts[made + 1]):
        clause = formula.occurrences.items[entry]
        if tallies[clause, N_TRUE] == 0:
            strike(state.unsatisfied, clause)
            state.totals[COST] -= formula.weights[clause]
            _credit(formula, state, clause, state.stressed[clause])
        else:
            sole = tallies[clause, N_TRUE] == 1
            state.rises[tallies[clause, SUPPORT] * sole] -= state.stressed[clause] * sole
        tallies[clause, N_TRUE] += 1
        tallies[clause, SUPPORT] ^= variable
    for entry in range(starts[made ^ 1], starts[(made ^ 1) + 1]):
        clause = formula.occurrences.items[entry]
        tallies[clause, N_TRUE] -= 1
        tallies[clause, SUPPORT] ^= variable
        if tallies[clause, N_TRUE] == 0:
            enrol(state.unsatisfied, clause)
            state.totals[COST] += formula.weights[clause]
            _credit(formula, state, clause, -state.stressed[clause])
        else:
            sole = tallies[clause, N_TRUE] == 1
            state.rises[tallies[clause, SUPPORT] * sole] += state.stressed[clause] * sole
    state.rises[variable] = -rise
    return CLAUSE_WORK * (whole(starts[2 * variable + 2]) - whole(starts[2 * variable]))


@kernel
def anneal_clauses(
    formula: Formula, state: Assignment, record: Record, beta: float, stress: float, until: int
) -> None:
    """Each move that is refused adds `stress` times its weight to the clause that it was for."""
    starts, key, work, draw = formula.literals.starts, record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        work, draw = work + MOVE_WORK, draw + 3
        if state.unsatisfied.size[0] == 0 or (record.costs.size > 1 and draw % 8 == 0):
            variable = pick(key, draw, state.values.size)
            if not accepts(key, draw + 2, state.rises[variable], beta):
                continue
        else:
            clause = draw_member(state.unsatisfied, key, draw)
            entry = starts[clause] + pick(key, draw + 1, whole(starts[clause + 1]) - starts[clause])
            variable = whole(formula.literals.items[entry]) >> 1
            if not accepts(key, draw + 2, state.rises[variable], beta):
                if stress:
                    state.stressed[clause] += stress * formula.weights[clause]
                    _credit(formula, state, clause, -stress * formula.weights[clause])
                    state.totals[STRESS] += stress
                if state.totals[STRESS] > STRESS_LOAD * formula.weights.size:
                    for clause in range(formula.weights.size):
                        extra = state.stressed[clause] - formula.weights[clause]
                        state.stressed[clause] = formula.weights[clause] + KEPT_STRESS * extra
                    recount(formula, state)
                    work += 2 * formula.literals.items.size
                continue
        if is_worth_keeping(record, state.totals[COST], np.inf, work):
            keep(record, state.values, state.totals[COST], beta)
        work += _flip(formula, state, variable)
    record.clock[WORK], record.clock[DRAWS] = work, draw
