"""Lay out a problem's polynomials as the arrays that the general kernel reads."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from ebm.kernels.csr import CSR
from ebm.kernels.precision import EPSILON, sum_rounding
from ebm.optimize.walkers.definitions import Definitions
from ebm.optimize.walkers.incremental import ROW, FlatProblem
from ebm.problems.derived import LOOKUP, MAXIMUM, Derived
from ebm.problems.statement import Polynomials
from ebm.problems.terms import Constraints, Terms
from ebm.runtime.checks import Array

DRIFT_ROUNDINGS = 10_000
"""Between two refreshes, a load drifts by at most about this many times the rounding of its sum."""
USUAL_DRIFT_ROUNDINGS = 30
"""A derived feature is not summed afresh near a bound, so bounds on it are widened by this much."""


def flatten(form: Polynomials, is_pinned: Array) -> FlatProblem:
    variables, derived = form.variables, form.derived
    rows = Constraints.join([form.constraints, derived.rows]) if derived.count else form.constraints
    n, n_rows = derived.low.size, rows.count
    low, high = variables.column("low"), variables.column("high")
    owner = np.pad(variables.owner, (0, derived.count), constant_values=-1)
    is_free = ~is_pinned & (low < high)
    free, families = np.flatnonzero(is_free), [family.indices for family in variables.families.values()]
    ranges = free.searchsorted([(indices.start, indices.stop) for indices in families])
    peers = np.where(is_free[:, None], ranges.repeat(list(map(len, families)), axis=0), 0)

    objective = form.objective
    costs = objective._replace(rows=np.full(objective.rows.size, -1), weights=form.sign * objective.weights)
    is_pair = costs.degrees == 2
    ends = costs.select(is_pair).features.reshape(-1, 2).T
    is_pair[is_pair] = (ends[0] != ends[1]) & (ends.max(axis=0) < derived.first)
    alone, pairs, loads = costs.select(costs.degrees == 1), costs.select(is_pair), rows.terms
    half = sp.csr_array((pairs.weights, (pairs.features[::2], pairs.features[1::2])), (n, n))
    linear = loads.select(loads.degrees == 1)
    products = Terms.join([costs.select((costs.degrees > 1) & ~is_pair), loads]).sorted_by_row()
    higher = products.select(products.degrees > 1)
    holder = np.flatnonzero(products.degrees > 1).repeat(higher.degrees)
    powers = sp.csr_array((np.ones(holder.size), (higher.features, holder)), (n, products.rows.size))
    members, is_multiplied, pulls = _members(rows, is_free[owner] | (owner < 0), derived.low < 0)
    slack = derived.rows.tolerance + USUAL_DRIFT_ROUNDINGS * _rounding(derived.rows, derived)
    return FlatProblem(
        first=variables.first,
        owner=owner,
        limits=np.c_[derived.low, derived.high],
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
        members=members,
        is_multiplied=is_multiplied,
        pulls=pulls,
        products=CSR.from_scipy(powers),
        factors=CSR(np.r_[0, products.degrees.cumsum()], products.features, np.zeros(0)),
        product_rows=products.rows,
        product_weights=products.weights,
        row_starts=products.rows.searchsorted(np.arange(n_rows + 1)),
        exact_below=np.r_[form.constraints.exact_below, derived.rows.exact_below],
        definitions=Definitions.of(derived, form.constraints.count, slack),
    )


def _members(rows: Constraints, is_free: Array, may_be_negative: Array) -> tuple[CSR, Array, Array]:
    """The fields `members`, `is_multiplied` and `pulls`."""
    terms, n = rows.terms, is_free.size
    is_member = is_free[terms.features]
    term = np.arange(terms.rows.size).repeat(terms.degrees)[is_member]
    cells, entry = np.unique(terms.rows[term] * n + terms.features[is_member], return_inverse=True)
    weights, is_product = terms.weights[term], terms.degrees[term] > 1
    alone = np.bincount(entry, weights * ~is_product, cells.size).astype(float)
    least = alone + np.bincount(entry, np.minimum(weights, 0) * is_product, cells.size)
    most = alone + np.bincount(entry, np.maximum(weights, 0) * is_product, cells.size)
    is_signed = rows.total(terms.values(np.where(may_be_negative, 0.0, 1.0)) != terms.weights) > 0
    pulls = np.where(is_signed[cells // n], 0.0, np.sign(least) + np.sign(most))
    starts = cells.searchsorted(np.arange(rows.count + 1) * n)
    members = CSR(starts.astype(np.uint32), (cells % n).astype(np.uint32), alone)
    return members, np.bincount(entry, is_product, cells.size) > 0, pulls


def row_table(form: Polynomials, hot: float) -> Array:
    """The constraints as `ROW` records, and then the rows of derived features, which have no bounds."""
    rows, is_hard, derived = form.constraints, form.constraints.is_hard, form.derived
    rounding = _rounding(rows, derived)
    tolerance = np.where(is_hard, rows.tolerance + USUAL_DRIFT_ROUNDINGS * rounding * rows.has_fractions, 0.0)
    lower, upper = rows.lower - tolerance, rows.upper + tolerance
    whole_table = np.zeros(rows.count + derived.rows.count, ROW)
    whole_table["lower"], whole_table["upper"] = -np.inf, np.inf
    table = whole_table[: rows.count]
    table["lower"] = np.where(is_hard & rows.is_whole, np.ceil(lower), lower)
    table["upper"] = np.where(is_hard & rows.is_whole, np.floor(upper), upper)
    table["drift"] = np.where(is_hard, DRIFT_ROUNDINGS * rounding, 0.0)
    scale = np.zeros(rows.count)
    np.maximum.at(scale, rows.terms.rows, np.abs(rows.terms.values(usual_steps(derived))))
    scale[scale == 0] = 1.0
    # A coefficient above the greatest possible excess, as a big M is, says nothing of the usual excess.
    least, most, reach = _reach(rows, derived)
    worst = np.maximum(most - rows.upper, rows.lower - least)
    scale = np.where(worst > 100 * EPSILON * reach, np.minimum(scale, worst), scale)
    table["per_unit"] = np.where(is_hard, 1 / scale, 0.0)
    table["weight"] = np.where(is_hard, 4 * hot / scale, rows.weights)
    return whole_table


def _reach(rows: Constraints, derived: Derived) -> tuple[Array, Array, Array]:
    """The least and the greatest load of each row, and the greatest sum of the sizes of its terms."""
    least, most = rows.terms.ranges(derived.low, derived.high)
    return rows.total(least), rows.total(most), rows.total(np.maximum(-least, most))


def _rounding(rows: Constraints, derived: Derived) -> Array:
    return sum_rounding(_reach(rows, derived)[2], rows.total(np.ones(rows.terms.rows.size)), rows.exact_below)


def usual_steps(derived: Derived) -> Array:
    """About how far each feature moves when one variable takes one step."""
    steps, rows, tables = np.ones(derived.low.size), derived.rows, derived.variables.tables
    own, is_lookup, is_maximum = steps[derived.first :], derived.kinds == LOOKUP, derived.kinds == MAXIMUM
    spreads = {number: _spread(tables[number]) for number in np.unique(derived.tables[is_lookup]).tolist()}
    own[is_lookup] = [spreads[number] for number in derived.tables[is_lookup].tolist()]
    for _ in range(derived.depth):
        sizes = np.abs(rows.terms.values(steps))
        means = derived.greatest(rows.total(sizes) / np.maximum(rows.total(sizes > 0), 1))
        own[is_maximum] = np.where(means > 0, means, 1.0)[is_maximum]
    return steps


def _spread(table: Array) -> float:
    gaps = np.abs(table - table.min())
    return float(np.quantile(gaps[gaps > 0], 0.25)) if gaps.any() else 1.0
