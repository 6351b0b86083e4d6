"""The walker for any problem: its polynomials as flat arrays, and temperatures that suit them."""

from __future__ import annotations

import numpy as np

from ebm.optimize.walkers.flatten import flatten, row_table, usual_steps
from ebm.optimize.walkers.incremental import MAX_CHANGES, Evaluation, Move, cost_of, refresh
from ebm.optimize.walkers.index_set import IndexSet
from ebm.optimize.walkers.moves import STEP_WORK, Tuning, anneal_problem
from ebm.optimize.walkers.record import WalkRecord
from ebm.optimize.walkers.temperatures import placeholder_size
from ebm.optimize.walkers.walker import CoolingStep, Walker, geometric_beta, short_cooling
from ebm.problems.statement import Polynomials
from ebm.problems.terms import Terms, require_few_terms
from ebm.runtime.checks import Array

HOT, COLD = 0.2, 0.05
"""The temperatures of a run, as multiples of a large change of the cost and of a small one."""
LEAST_WEIGHT, MOST_WEIGHT = 1e-2, 1e4
"""The range of a constraint's weight, as multiples of the coldest temperature and of the hottest."""
RISE, FALL = 0.6, 8.0
"""Weights fall faster than they rise, which keeps the search at the edge of what is feasible."""
CLOSING = 0.9
"""From here on in a run the two trade places, so that it ends at a feasible state."""
DERIVED_STEPS = 5.0
"""A large change of a derived feature, in its usual steps."""


class PolynomialWalker(Walker[Evaluation]):
    def __init__(
        self,
        form: Polynomials,
        temperatures: tuple[float, float],
        is_pinned: Array,
        n_changes: int = MAX_CHANGES,
    ) -> None:
        require_few_terms(form.variables.n_features)
        self.derived = form.derived
        self.n_changes = n_changes
        self.problem = flatten(form, is_pinned)
        self.hot, self.cold = temperatures
        self.rows = row_table(form, self.hot)
        self.sweep_work = 2 * STEP_WORK * max(self.problem.free.size, 16) + 2 * len(self.rows)

    def start(self, values: Array) -> Evaluation:
        x, rows = self.derived.features(values), self.rows.copy()
        broken, move = IndexSet.empty(len(rows)), Move.empty(len(rows), self.n_changes, self.derived)
        state = Evaluation(values.copy(), x, np.zeros(x.size), rows, broken, np.zeros(4), move, np.zeros(2))
        refresh(self.problem, state)
        return state

    def tuning(self, step: CoolingStep) -> Tuning:
        # A longer run can afford to tune its weights more gently.
        pace = (self.sweep_work / step.run_work) ** 0.5
        rates = [min(pace * rate, 1.0) for rate in ((RISE, FALL) if step.cooled < CLOSING else (FALL, RISE))]
        return Tuning(self.sweep_work, LEAST_WEIGHT * self.cold, MOST_WEIGHT * self.hot, *rates)

    def advance(self, state: Evaluation, record: WalkRecord, step: CoolingStep) -> None:
        beta = geometric_beta(self.hot, self.cold, step.cooled)
        if self.problem.free.size:
            anneal_problem(self.problem, state, self.tuning(step), record, beta, step.until)

    def current(self, state: Evaluation) -> tuple[float, Array]:
        return float(cost_of(state)), state.values


def measure_temperatures(form: Polynomials, values: Array, is_pinned: Array) -> tuple[float, float]:
    """Costs far above the others count only where a short search does not get rid of them."""
    costs = form.objective._replace(weights=form.sign * form.objective.weights)
    sizes = np.abs(costs.weights[costs.weights != 0])
    is_huge = costs.weights >= placeholder_size(sizes)
    if not is_huge.any():
        return _temperatures(form, costs)
    walker = PolynomialWalker(form, _temperatures(form, costs.select(~is_huge)), is_pinned)
    found = short_cooling(walker, values)
    if form.judge(found).broken:
        return _temperatures(form, costs)
    return _temperatures(form, costs.select(~is_huge | (costs.values(form.derived.features(found)) != 0)))


def _temperatures(form: Polynomials, costs: Terms) -> tuple[float, float]:
    """Hot enough to move a variable across its range, and too cold for the smallest steps."""
    variables, rows, derived = form.variables, form.constraints, form.derived
    soft = rows.terms.select(~rows.is_hard[rows.terms.rows])
    terms = Terms.join([costs, soft._replace(weights=soft.weights * rows.weights[soft.rows])])
    terms = terms._replace(weights=terms.values(usual_steps(derived))).select(terms.weights != 0)
    if not terms.rows.size:
        return 1.0, 0.25
    low, high, step, width = (variables.column(name) for name in ("low", "high", "step", "width"))
    typical = np.where(step, np.maximum(np.maximum(np.abs(low), np.abs(high)), 1), width**-0.5)
    # A derived feature stands for the variables beneath it, which are not traced.
    sizes = np.abs(terms.values(np.r_[typical[variables.owner], np.full(derived.count, DERIVED_STEPS)]))
    owner = np.r_[variables.owner, len(variables) + np.arange(derived.count)]
    swings = np.sqrt(np.bincount(owner[terms.features], sizes.repeat(terms.degrees) ** 2))
    weights = np.unique(np.abs(terms.weights))
    # Where costs compete, their differences decide.
    gaps = np.diff(weights, prepend=0.0)
    small = np.quantile(np.abs(terms.weights), 0.05)
    finest = max(np.median(gaps[gaps > 1e-9 * weights]), small / 100)
    hot = HOT * np.quantile(swings[swings > 0], 0.95)
    if (terms.degrees > 1).any():
        # Variables that agree pull together, harder than at a random state.
        hot = max(hot, 0.8 * np.median(np.abs(terms.weights[terms.degrees > 1])))
    return float(hot), float(min(hot / 8, COLD * small, 0.2 * finest))
