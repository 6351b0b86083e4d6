"""The walker for any problem: its polynomials as flat arrays, and temperatures that suit them."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from ebm.kernels.csr import CSR
from ebm.kernels.precision import EPSILON, sum_rounding
from ebm.optimize.walkers.incremental import ROW, Evaluation, FlatProblem, Move, cost_of, refresh
from ebm.optimize.walkers.index_set import IndexSet
from ebm.optimize.walkers.moves import STEP_WORK, Tuning, anneal_problem
from ebm.optimize.walkers.record import WalkRecord
from ebm.optimize.walkers.walker import CoolingStep, Walker, geometric_beta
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
DRIFT_ROUNDINGS = 10_000
"""Between two refreshes, a load drifts by at most about this many times the rounding of its sum."""


class PolynomialWalker(Walker[Evaluation]):
    def __init__(self, form: Polynomials, values: Array, is_pinned: Array) -> None:
        require_few_terms(form.variables.n_features)
        self.variables = form.variables
        self.problem = _flatten(form, is_pinned)
        self.hot, self.cold = _temperatures(form)
        self.rows = _rows(form, self.hot)
        self.sweep_work = 2 * STEP_WORK * max(self.problem.free.size, 16) + 2 * len(self.rows)

    def start(self, values: Array) -> Evaluation:
        x, rows = self.variables.features(values), self.rows.copy()
        broken, move = IndexSet.empty(len(rows)), Move.empty(len(rows))
        state = Evaluation(values.copy(), x, np.zeros(x.size), rows, broken, np.zeros(3), move, np.zeros(2))
        refresh(self.problem, state)
        return state

    def advance(self, state: Evaluation, record: WalkRecord, step: CoolingStep) -> None:
        # A longer run can afford to tune its weights more gently.
        pace = (self.sweep_work / step.run_work) ** 0.5
        rates = [min(pace * rate, 1.0) for rate in ((RISE, FALL) if step.cooled < CLOSING else (FALL, RISE))]
        tuning = Tuning(self.sweep_work, LEAST_WEIGHT * self.cold, MOST_WEIGHT * self.hot, *rates)
        beta = geometric_beta(self.hot, self.cold, step.cooled)
        if self.problem.free.size:
            anneal_problem(self.problem, state, tuning, record, beta, step.until)

    def current(self, state: Evaluation) -> tuple[float, Array]:
        return float(cost_of(state)), state.values


def _flatten(form: Polynomials, is_pinned: Array) -> FlatProblem:
    variables, n, n_rows = form.variables, form.variables.n_features, form.constraints.count
    low, high, owner = variables.column("low"), variables.column("high"), variables.owner
    is_free = ~is_pinned & (low < high)
    free, families = np.flatnonzero(is_free), [family.indices for family in variables.families.values()]
    ranges = free.searchsorted([(indices.start, indices.stop) for indices in families])
    peers = np.where(is_free[:, None], ranges.repeat(list(map(len, families)), axis=0), 0)

    objective = form.objective
    costs = objective._replace(rows=np.full(objective.rows.size, -1), weights=form.sign * objective.weights)
    is_pair = costs.degrees == 2
    is_pair[is_pair] = np.not_equal(*costs.select(is_pair).features.reshape(-1, 2).T)
    alone, pairs, loads = costs.select(costs.degrees == 1), costs.select(is_pair), form.constraints.terms
    half = sp.csr_array((pairs.weights, (pairs.features[::2], pairs.features[1::2])), (n, n))
    linear = loads.select(loads.degrees == 1)
    products = Terms.join([costs.select((costs.degrees > 1) & ~is_pair), loads]).sorted_by_row()
    higher = products.select(products.degrees > 1)
    holder = np.flatnonzero(products.degrees > 1).repeat(higher.degrees)
    powers = sp.csr_array((np.ones(holder.size), (higher.features, holder)), (n, products.rows.size))
    is_member = is_free[owner[loads.features]]
    entries = (loads.rows.repeat(loads.degrees)[is_member], loads.features[is_member])
    member_weights = np.where(loads.degrees == 1, loads.weights, 0.0).repeat(loads.degrees)[is_member]
    return FlatProblem(
        first=variables.first,
        owner=owner,
        low=low,
        high=high,
        step=variables.column("step"),
        is_permuted=variables.column("is_permutation").astype(bool),
        free=free,
        peers=peers,
        offset=float(form.sign * form.offset),
        linear=np.bincount(alone.features, alone.weights, n).astype(float),
        couplings=CSR.from_scipy(half + half.T),
        columns=CSR.from_scipy(sp.coo_array((linear.weights, (linear.features, linear.rows)), (n, n_rows))),
        members=CSR.from_scipy(sp.coo_array((member_weights, entries), (n_rows, n))),
        products=CSR.from_scipy(powers),
        factors=CSR(np.r_[0, products.degrees.cumsum()], products.features, np.zeros(0)),
        product_rows=products.rows,
        product_weights=products.weights,
        row_starts=products.rows.searchsorted(np.arange(n_rows + 1)),
        exact_below=form.constraints.exact_below,
    )


def _rows(form: Polynomials, hot: float) -> Array:
    rows, is_hard = form.constraints, form.constraints.is_hard
    tolerance = np.where(is_hard, rows.tolerance, 0.0)
    lower, upper = rows.lower - tolerance, rows.upper + tolerance
    table = np.zeros(lower.size, ROW)
    table["lower"] = np.where(is_hard & rows.is_whole, np.ceil(lower), lower)
    table["upper"] = np.where(is_hard & rows.is_whole, np.floor(upper), upper)
    least, most = rows.terms.ranges(*form.variables.feature_ranges())
    reach = rows.total(np.maximum(-least, most))
    rounding = sum_rounding(reach, rows.total(np.ones(most.size)), rows.exact_below)
    table["drift"] = np.where(is_hard, DRIFT_ROUNDINGS * rounding, 0.0)
    # A coefficient above the greatest possible excess, as a big M is, says nothing of the usual excess.
    worst = np.maximum(rows.total(most) - rows.upper, rows.lower - rows.total(least))
    scale = np.where(worst > 100 * EPSILON * reach, np.minimum(rows.scale, worst), rows.scale)
    table["per_unit"] = np.where(is_hard, 1 / scale, 0.0)
    table["weight"] = np.where(is_hard, 4 * hot / scale, rows.weights)
    return table


def _temperatures(form: Polynomials) -> tuple[float, float]:
    """Hot enough to move a variable across its range, and too cold for the smallest steps."""
    variables, rows = form.variables, form.constraints
    soft = rows.terms.select(~rows.is_hard[rows.terms.rows])
    terms = Terms.join([form.objective, soft._replace(weights=soft.weights * rows.weights[soft.rows])])
    terms = terms.select(terms.weights != 0)
    if not terms.rows.size:
        return 1.0, 0.25
    low, high, step, width = (variables.column(name) for name in ("low", "high", "step", "width"))
    typical = np.where(step, np.maximum(np.maximum(np.abs(low), np.abs(high)), 1), width**-0.5)
    sizes = np.abs(terms.values(typical[variables.owner])).repeat(terms.degrees)
    swings = np.sqrt(np.bincount(variables.owner[terms.features], sizes**2, len(variables)))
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
