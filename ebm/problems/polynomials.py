"""Any problem, as a polynomial objective and polynomial constraints, and its general search."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from ebm.graph.checks import Array
from ebm.kernels.moves import general, ledger
from ebm.kernels.moves.ledger import Layout, Ledger, Move
from ebm.kernels.moves.record import Lists, Record, Roster
from ebm.problems.terms import EPSILON, Constraints, Terms, require_few_terms
from ebm.problems.variables import Variables
from ebm.problems.walker import Brief, Form, Run, Verdict, Walker, cooling

HOT, COLD = 0.2, 0.05
"""The temperatures of a run, against a large change of the cost and a small one."""
LEAST_WEIGHT, MOST_WEIGHT = 1e-2, 1e4
"""The range of a constraint's weight, against the coldest temperature and the hottest."""
RISE, FALL = 0.6, 8.0
"""Weights fall faster than they rise, which keeps the search at the edge of what is feasible."""
DRIFT_ROUNDINGS = 10_000
"""Between two refreshes, moves shift a load by at most about this many times the rounding of its sum."""
CLOSING = 0.9
"""From here on in a run the two trade places, so that it ends at a feasible state."""


@dataclass
class Polynomials(Form):
    variables: Variables
    objective: Terms
    offset: float
    sign: int
    constraints: Constraints

    def judge(self, values: Array) -> Verdict:
        x, rows = self.variables.features(values), self.constraints
        excess, is_hard = rows.excess(x), rows.is_hard
        soft = self.sign * (excess[~is_hard] * rows.weights[~is_hard]).sum()
        broken = {rows.name(row): float(excess[row]) for row in np.flatnonzero(excess * is_hard).tolist()}
        objective = float(self.offset + self.objective.values(x).sum() + soft)
        return Verdict(objective, broken, float((excess / rows.scale)[is_hard].sum()))

    def walkers(self, brief: Brief) -> list[Walker]:
        require_few_terms(self.variables.n_features)
        layout, (hot, cold) = self._layout(brief.is_pinned), self._temperatures()
        rows = self._rows(hot)
        return [
            _Chain(
                layout,
                rows.copy(),
                start,
                self.variables.features(start),
                brief.record(chain, start),
                hot,
                cold,
            )
            for chain, start in enumerate(brief.starts)
        ]

    def _layout(self, is_pinned: Array) -> Layout:
        variables, n, n_rows = self.variables, self.variables.n_features, self.constraints.lower.size
        low, high, owner = variables.column("low"), variables.column("high"), variables.owner
        is_free = ~is_pinned & (low < high)
        free, families = np.flatnonzero(is_free), [family.indices for family in variables.families.values()]
        ranges = free.searchsorted([(indices.start, indices.stop) for indices in families])
        peers = ranges.repeat(list(map(len, families)), axis=0) * is_free[:, None]

        costs = self.objective._replace(
            rows=self.objective.rows * 0 - 1, weights=self.sign * self.objective.weights
        )
        is_pair = costs.degrees == 2
        is_pair[is_pair] = np.not_equal(*costs.select(is_pair).features.reshape(-1, 2).T)
        alone, pairs, loads = costs.select(costs.degrees == 1), costs.select(is_pair), self.constraints.terms
        half = sp.csr_array((pairs.weights, (pairs.features[::2], pairs.features[1::2])), (n, n))
        linear = loads.select(loads.degrees == 1)
        products = Terms.join([costs.select((costs.degrees > 1) & ~is_pair), loads]).sorted_by_row()
        higher = products.select(products.degrees > 1)
        holder = np.flatnonzero(products.degrees > 1).repeat(higher.degrees)
        powers = sp.csr_array((np.ones(holder.size), (higher.features, holder)), (n, products.rows.size))
        is_member = is_free[owner[loads.features]]
        entries = (loads.rows.repeat(loads.degrees)[is_member], loads.features[is_member])
        member_weights = (loads.weights * (loads.degrees == 1)).repeat(loads.degrees)[is_member]
        return Layout(
            first=variables.first,
            owner=owner,
            low=low,
            high=high,
            step=variables.column("step"),
            is_ordered=variables.column("is_permutation").astype(bool),
            free=free,
            peers=peers,
            offset=float(self.sign * self.offset),
            linear=np.bincount(alone.features, alone.weights, n).astype(float),
            couplings=Lists.of(half + half.T),
            columns=Lists.of(sp.coo_array((linear.weights, (linear.features, linear.rows)), (n, n_rows))),
            members=Lists.of(sp.coo_array((member_weights, entries), (n_rows, n))),
            products=Lists.of(powers),
            factors=Lists(np.r_[0, products.degrees.cumsum()], products.features, np.zeros(0)),
            product_rows=products.rows,
            product_weights=products.weights,
            row_starts=products.rows.searchsorted(np.arange(n_rows + 1)),
            exact_below=self.constraints.exact_below,
        )

    def _rows(self, hot: float) -> Array:
        rows, is_hard = self.constraints, self.constraints.is_hard
        lower, upper = rows.lower - rows.tolerance * is_hard, rows.upper + rows.tolerance * is_hard
        table = np.zeros((lower.size, ledger.ROW_WIDTH))
        table[:, ledger.LOWER] = np.where(is_hard & rows.is_whole, np.ceil(lower), lower)
        table[:, ledger.UPPER] = np.where(is_hard & rows.is_whole, np.floor(upper), upper)
        least, most = rows.terms.ranges(*self.variables.feature_ranges())
        reach = rows.total(np.maximum(-least, most))
        rounding = ledger.sum_rounding(reach, rows.total(np.ones(most.size)), rows.exact_below)
        table[:, ledger.DRIFT] = np.where(is_hard, DRIFT_ROUNDINGS * rounding, 0.0)
        # A coefficient above the greatest possible excess, as a big M is, says nothing of the usual excess.
        worst = np.maximum(rows.total(most) - rows.upper, rows.lower - rows.total(least))
        scale = np.where(worst > 100 * EPSILON * reach, np.minimum(rows.scale, worst), rows.scale)
        table[:, ledger.PER_UNIT] = is_hard / scale
        table[:, ledger.WEIGHT] = np.where(is_hard, 4 * hot / scale, rows.weights)
        return table

    def _temperatures(self) -> tuple[float, float]:
        """Hot enough to move a variable across its range, and too cold for the smallest steps."""
        variables, rows = self.variables, self.constraints
        soft = rows.terms.select(~rows.is_hard[rows.terms.rows])
        terms = Terms.join([self.objective, soft._replace(weights=soft.weights * rows.weights[soft.rows])])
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


class _Chain(Walker):
    changing = "record", "ledger", "move", "tuning"

    def __init__(
        self, layout: Layout, rows: Array, values: Array, x: Array, record: Record, hot: float, cold: float
    ) -> None:
        self.layout, self.record, self.hot, self.cold = layout, record, hot, cold
        self.ledger = Ledger(values.copy(), x, np.zeros(x.size), rows, Roster.empty(len(rows)), np.zeros(3))
        self.move = Move.empty(len(rows))
        entries = layout.columns.items.size + layout.factors.items.size
        self.sweep_work = 2 * general.STEP_WORK * max(layout.free.size, 16) + 2 * len(rows)
        refresh_period = 64 * (self.sweep_work + x.size + entries + layout.couplings.items.size)
        self.tuning = general.Tuning(
            self.sweep_work, LEAST_WEIGHT * cold, MOST_WEIGHT * hot, refresh_period, np.zeros(2, np.int64)
        )
        ledger.refresh(layout, self.ledger)

    def advance(self, run: Run, cooled: float, until: int) -> None:
        if not self.layout.free.size:
            return
        # A longer run can afford to tune its weights more gently.
        rate = (self.sweep_work / run.work) ** 0.5
        beta = cooling(self.hot, self.cold, cooled)
        rise, fall = (min(pace * rate, 1.0) for pace in ((RISE, FALL) if cooled < CLOSING else (FALL, RISE)))
        general.anneal_problem(
            self.layout, self.ledger, self.move, self.tuning, self.record, beta, rise, fall, until
        )

    def current(self) -> tuple[float, Array]:
        return float(ledger.cost_of(self.ledger)), self.ledger.values
