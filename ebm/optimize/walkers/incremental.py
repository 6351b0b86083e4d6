"""A problem of any kind as flat arrays, and what a move would do to it.

A number has one feature, its value; a choice has one for each option. A move is tried by changing
the values and noting how each constraint's load would shift, and is then committed or undone.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.kernels.csr import CSR
from ebm.kernels.precision import sum_rounding
from ebm.optimize.walkers import index_set
from ebm.optimize.walkers.definitions import END, Definitions, LevelQueue, pop, push, value_of
from ebm.optimize.walkers.index_set import IndexSet
from ebm.optimize.walkers.record import INFEASIBLE, signed
from ebm.problems.derived import Derived
from ebm.runtime.checks import Array

MAX_CHANGES = 12
"""The most variables that one move sets."""
FIELDS = ("load", "shift", "lower", "upper", "weight", "per_unit", "is_touched", "drift")
ROW = np.dtype([(name, float) for name in FIELDS])
"""A constraint, in one cache line. `per_unit` is 1 over its usual excess, or 0 if it is soft.

`drift` bounds the rounding that builds up in the load as moves shift it.
"""
OBJECTIVE, N_BROKEN, EXCESS, PENALTY = range(4)
N_APPLIED, N_QUEUED, N_SHIFTED, N_TOUCHED, SPENT = range(5)


class FlatProblem(NamedTuple):
    first: Array
    """Each variable's first feature."""
    owner: Array
    """Each feature's variable, or -1 for a derived one."""
    limits: Array
    """Each feature's least and greatest value."""
    low: Array
    high: Array
    step: Array
    """The gap between a number's values, and 0 for a choice."""
    is_permuted: Array
    """Whether the variable is a place in a permutation."""
    free: Array
    peers: Array
    """The range of `free` that was declared with each variable. It is empty for a pinned one."""
    offset: float
    linear: Array
    couplings: CSR
    """The objective's products of two different features, listed at both."""
    columns: CSR
    """For each feature, the constraints in which it stands alone."""
    members: CSR
    """For each constraint, its free features, with the weight that they have there alone."""
    is_multiplied: Array
    """For each entry of `members`, whether the feature is in a product there."""
    pulls: Array
    """For each entry of `members`, the sign of the feature's effect if that never changes, and else 0."""
    products: CSR
    """For each feature, the other products that hold it, with its power there."""
    factors: CSR
    product_rows: Array
    """The constraint of each product, or -1 for the objective."""
    product_weights: Array
    row_starts: Array
    """Each constraint's first product. They are sorted by constraint, and include its linear terms."""
    exact_below: Array
    definitions: Definitions


class Move(NamedTuple):
    variables: Array
    values: Array
    """The value that each variable is to get, and once it has, the one that it had."""
    features: Array
    shifts: Array
    touched: Array
    counts: Array
    stale: LevelQueue

    @classmethod
    def empty(cls, n_rows: int, n_changes: int, derived: Derived) -> Move:
        n_shifts = 2 * n_changes + MAX_CHANGES * derived.count
        variables, values, features, counts = (
            np.zeros(n, np.int64) for n in (n_changes, n_changes, n_shifts, 5)
        )
        touched = np.zeros(n_rows, np.uint32)
        return cls(
            variables, values, features, np.zeros(n_shifts), touched, counts, LevelQueue.empty(derived)
        )


class Evaluation(NamedTuple):
    values: Array
    x: Array
    """The features."""
    fields: Array
    rows: Array
    broken: IndexSet
    totals: Array
    move: Move
    due: Array
    """The work at which the weights are next tuned, and at which all is next refreshed."""


@inline
def excess(rows: Array, row: int, load: float) -> float:
    return max(rows[row].lower - load, load - rows[row].upper, 0.0)


@inline
def cost_of(state: Evaluation) -> float:
    totals = state.totals
    badness = totals[N_BROKEN] + max(totals[EXCESS], 0.0)
    return INFEASIBLE * badness if totals[N_BROKEN] else totals[OBJECTIVE]


@inline
def product_value(problem: FlatProblem, x: Array, product: int) -> float:
    value = problem.product_weights[product]
    for entry in range(problem.factors.start[product], problem.factors.start[product + 1]):
        value *= x[problem.factors.column[entry]]
    return value


@inline
def _fresh_load(problem: FlatProblem, state: Evaluation, row: int) -> float:
    """Sum a load from its terms, and put it on its bound if only rounding keeps it from there."""
    load, size, n_active = 0.0, 0.0, 0
    for product in range(problem.row_starts[row], problem.row_starts[row + 1]):
        value = product_value(problem, state.x, product)
        load, size, n_active = load + value, size + abs(value), n_active + (value != 0)
    if excess(state.rows, row, load) > sum_rounding(size, n_active, problem.exact_below[row]):
        return load
    return min(max(load, state.rows[row].lower), state.rows[row].upper)


@inline
def _update_totals(state: Evaluation, row: int, before: float, after: float) -> None:
    """Account for a change in a constraint's excess."""
    if state.rows[row].per_unit:
        state.totals[EXCESS] += (after - before) * state.rows[row].per_unit
        state.totals[N_BROKEN] += signed(after > 0) - signed(before > 0)
    else:
        state.totals[OBJECTIVE] += (after - before) * state.rows[row].weight
    if before == 0 and after > 0:
        index_set.add(state.broken, row)
    elif before > 0 and after == 0:
        index_set.remove(state.broken, row)


@kernel
def refresh(problem: FlatProblem, state: Evaluation) -> None:
    """Work everything out from the features, which also clears the rounding that has built up."""
    x, rows, couplings = state.x, state.rows, problem.couplings
    objective, definitions = problem.offset, problem.definitions
    for number in range(definitions.kinds.size):
        for row in range(definitions.row_starts[number], definitions.row_starts[number + 1]):
            rows[row].load = _fresh_load(problem, state, row)
        x[definitions.first + number] = value_of(definitions, rows, state.values, number)
    for row in range(definitions.row_starts[0]):
        rows[row].load = _fresh_load(problem, state, row)
    for feature in range(x.size):
        field = problem.linear[feature]
        for entry in range(couplings.start[feature], couplings.start[feature + 1]):
            field += couplings.value[entry] * x[couplings.column[entry]]
        state.fields[feature] = field
        objective += x[feature] * (field + problem.linear[feature]) / 2
    for product in range(problem.row_starts[0]):
        objective += product_value(problem, x, product)
    state.totals[OBJECTIVE], state.totals[N_BROKEN], state.totals[EXCESS] = objective, 0.0, 0.0
    state.broken.size[0] = 0
    for row in range(len(rows)):
        _update_totals(state, row, 0.0, excess(rows, row, rows[row].load))


@inline
def _shift_load(rows: Array, move: Move, row: int, amount: float) -> None:
    rows[row].shift += amount
    if not rows[row].is_touched:
        rows[row].is_touched, move.touched[move.counts[N_TOUCHED]] = 1.0, row
        move.counts[N_TOUCHED] += 1


@inline
def _coupling(couplings: CSR, feature: int, other: int) -> Value:
    low, high = signed(couplings.start[feature]), signed(couplings.start[feature + 1])
    size = high - low
    while size > 1:
        half = size >> 1
        low, size = low + half * (couplings.column[low + half] <= other), size - half
    return couplings.value[low] if couplings.column[low] == other else 0.0


@inline
def _shift_feature(problem: FlatProblem, state: Evaluation, move: Move, feature: int, shift: float) -> float:
    """Return what this adds to the objective. The fields do not yet know of the move's earlier shifts."""
    field, count, x = state.fields[feature], move.counts[N_SHIFTED], state.x
    columns, products = problem.columns, problem.products
    if problem.couplings.start[feature] < problem.couplings.start[feature + 1]:
        for earlier in range(count):
            field += move.shifts[earlier] * _coupling(problem.couplings, feature, move.features[earlier])
        move.counts[SPENT] += 8 * count
    move.features[count], move.shifts[count], move.counts[N_SHIFTED] = feature, shift, count + 1
    for entry in range(columns.start[feature], columns.start[feature + 1]):
        _shift_load(state.rows, move, columns.column[entry], shift * columns.value[entry])
    rise, old = shift * field, x[feature]
    x[feature] = 1.0
    for entry in range(products.start[feature], products.start[feature + 1]):
        product, before, after = products.column[entry], old, old + shift
        for _ in range(1, int(products.value[entry])):
            before, after = before * old, after * (old + shift)
        amount = product_value(problem, x, product) * (after - before)
        if problem.product_rows[product] < 0:
            rise += amount
        elif amount:
            _shift_load(state.rows, move, problem.product_rows[product], amount)
        move.counts[SPENT] += 4
    x[feature] = old + shift
    return rise


@inline
def _update_derived(problem: FlatProblem, state: Evaluation, move: Move) -> float:
    """Shift the derived features that the latest changes reach. Return what that adds to the objective."""
    definitions, stale, readers = problem.definitions, move.stale, problem.definitions.readers
    for change in range(move.counts[N_APPLIED], move.counts[N_QUEUED]):
        variable = move.variables[change]
        for entry in range(readers.start[variable], readers.start[variable + 1]):
            push(definitions, stale, signed(readers.column[entry]))
    rise, n_seen = 0.0, 0
    for level in range(stale.heads.size):
        for place in range(n_seen, move.counts[N_TOUCHED]):
            push(definitions, stale, definitions.row_owners[move.touched[place]])
        n_seen = move.counts[N_TOUCHED]
        while stale.heads[level] != END:
            number = pop(stale, level)
            feature = definitions.first + number
            shift = value_of(definitions, state.rows, state.values, number) - state.x[feature]
            if shift:
                rise += _shift_feature(problem, state, move, feature, shift)
            move.counts[SPENT] += 8 + definitions.row_starts[number + 1] - definitions.row_starts[number]
    move.counts[SPENT] += stale.heads.size
    return rise


@inline
def apply_queued(problem: FlatProblem, state: Evaluation, move: Move) -> float:
    """Set the variables that have been queued, and return what that adds to the objective."""
    rise = 0.0
    for change in range(move.counts[N_APPLIED], move.counts[N_QUEUED]):
        variable, new = move.variables[change], move.values[change]
        old, first, is_choice = state.values[variable], problem.first[variable], problem.step[variable] == 0
        state.values[variable], move.values[change] = new, old
        for side in range(2 if is_choice else 1):
            feature = first + (new if side else old) if is_choice else first
            rise += _shift_feature(problem, state, move, feature, 2.0 * side - 1 if is_choice else new - old)
    if move.stale.heads.size:
        rise += _update_derived(problem, state, move)
    move.counts[N_APPLIED] = move.counts[N_QUEUED]
    return rise


@inline
def swap_values(state: Evaluation, move: Move) -> None:
    """Switch between the values before the move and after it."""
    for change in range(move.counts[N_APPLIED]):
        variable = move.variables[change]
        state.values[variable], move.values[change] = move.values[change], state.values[variable]


@inline
def commit(problem: FlatProblem, state: Evaluation, move: Move, rise: float) -> None:
    rows, couplings = state.rows, problem.couplings
    state.totals[OBJECTIVE] += rise
    for change in range(move.counts[N_SHIFTED]):
        feature, shift = move.features[change], move.shifts[change]
        for entry in range(couplings.start[feature], couplings.start[feature + 1]):
            state.fields[couplings.column[entry]] += shift * couplings.value[entry]
        move.counts[SPENT] += (signed(couplings.start[feature + 1]) - couplings.start[feature]) // 2
    for place in range(move.counts[N_TOUCHED]):
        row = move.touched[place]
        before = excess(rows, row, rows[row].load)
        load = rows[row].load + rows[row].shift
        if min(abs(load - rows[row].lower), abs(load - rows[row].upper)) < rows[row].drift:
            load = _fresh_load(problem, state, row)
            move.counts[SPENT] += 2 * (problem.row_starts[row + 1] - problem.row_starts[row])
        rows[row].load = load
        _update_totals(state, row, before, excess(rows, row, rows[row].load))


@inline
def undo(state: Evaluation, move: Move) -> None:
    swap_values(state, move)
    for change in range(move.counts[N_SHIFTED]):
        state.x[move.features[change]] -= move.shifts[change]


@inline
def clear(state: Evaluation, move: Move) -> None:
    for place in range(move.counts[N_TOUCHED]):
        state.rows[move.touched[place]].shift = state.rows[move.touched[place]].is_touched = 0.0
    for count in range(move.counts.size):
        move.counts[count] = 0
