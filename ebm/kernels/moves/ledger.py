"""A problem of any kind as flat arrays, and what a move would do to it.

A number has one feature, its value; a choice has one for each option. A move is tried by changing
the values and noting how each constraint's load would shift, and is then committed or undone.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.jit import Value, inline, kernel
from ebm.kernels.moves.record import INFEASIBLE, Lists, Roster, enrol, strike, whole

MAX_CHANGES = 12
"""The most variables that one move sets."""
LOAD, SHIFT, LOWER, UPPER, WEIGHT, PER_UNIT, IS_TOUCHED, DRIFT = range(8)
"""The columns of `Ledger.rows`. A soft constraint has no `PER_UNIT`.

`DRIFT` bounds the rounding that builds up in a load as moves shift it, and is 0 where there is none.
"""
ROW_WIDTH = 8
EPSILON = float(np.finfo(float).eps)
OBJECTIVE, N_BROKEN, EXCESS = range(3)
N_APPLIED, N_QUEUED, N_SHIFTED, N_TOUCHED, SPENT = range(5)


class Layout(NamedTuple):
    first: Array
    """Each variable's first feature."""
    owner: Array
    low: Array
    high: Array
    step: Array
    """The gap between a number's values, and 0 for a choice."""
    is_ordered: Array
    """Whether the variable is a place in a permutation."""
    free: Array
    peers: Array
    """The range of `free` that was declared with each variable. It is empty for a pinned one."""
    offset: float
    linear: Array
    couplings: Lists
    """The objective's products of two different features, listed at both."""
    columns: Lists
    """For each feature, the constraints in which it stands alone."""
    members: Lists
    """For each constraint, its free features; those in products have the weight 0."""
    products: Lists
    """For each feature, the other products that hold it, with its power there."""
    factors: Lists
    product_rows: Array
    """The constraint of each product, or -1 for the objective."""
    product_weights: Array
    row_starts: Array
    """The products are sorted by constraint, and include the linear terms. Each constraint's first one."""
    exact_below: Array


class Ledger(NamedTuple):
    values: Array
    x: Array
    fields: Array
    rows: Array
    broken: Roster
    totals: Array


class Move(NamedTuple):
    variables: Array
    values: Array
    """The value that each variable is to get, and once it has, the one that it had."""
    features: Array
    shifts: Array
    touched: Array
    counts: Array

    @classmethod
    def empty(cls, n_rows: int) -> Move:
        variables, values, features = (np.zeros(k * MAX_CHANGES, np.int64) for k in (1, 1, 2))
        touched = np.zeros(n_rows, np.uint32)
        return cls(variables, values, features, np.zeros(features.size), touched, np.zeros(5, np.int64))


@inline
def excess(rows: Array, row: int, load: float) -> float:
    return max(rows[row, LOWER] - load, load - rows[row, UPPER], 0.0)


@inline
def sum_rounding(size: Value, n_terms: Value, exact_below: Value) -> Value:
    """The most by which rounding moves a sum of `n_terms` terms whose sizes add up to `size`."""
    return (n_terms + 4) * EPSILON * size * (size >= exact_below)


@inline
def cost_of(ledger: Ledger) -> float:
    totals = ledger.totals
    return (
        INFEASIBLE * (totals[N_BROKEN] + max(totals[EXCESS], 0.0)) if totals[N_BROKEN] else totals[OBJECTIVE]
    )


@inline
def _product(layout: Layout, x: Array, product: int) -> float:
    value = layout.product_weights[product]
    for entry in range(layout.factors.starts[product], layout.factors.starts[product + 1]):
        value *= x[layout.factors.items[entry]]
    return value


@inline
def _fresh_load(layout: Layout, ledger: Ledger, row: int) -> float:
    """Sum a load from its terms, and put it on its bound if only rounding keeps it from there."""
    load, size, n_active = 0.0, 0.0, 0
    for product in range(layout.row_starts[row], layout.row_starts[row + 1]):
        value = _product(layout, ledger.x, product)
        load, size, n_active = load + value, size + abs(value), n_active + (value != 0)
    if excess(ledger.rows, row, load) > sum_rounding(size, n_active, layout.exact_below[row]):
        return load
    return min(max(load, ledger.rows[row, LOWER]), ledger.rows[row, UPPER])


@inline
def _book(ledger: Ledger, row: int, before: float, after: float) -> None:
    """Account for a change in a constraint's excess."""
    if ledger.rows[row, PER_UNIT]:
        ledger.totals[EXCESS] += (after - before) * ledger.rows[row, PER_UNIT]
        ledger.totals[N_BROKEN] += whole(after > 0) - whole(before > 0)
    else:
        ledger.totals[OBJECTIVE] += (after - before) * ledger.rows[row, WEIGHT]
    if before == 0 and after > 0:
        enrol(ledger.broken, row)
    elif before > 0 and after == 0:
        strike(ledger.broken, row)


@kernel
def refresh(layout: Layout, ledger: Ledger) -> None:
    """Work everything out from the features, which also clears the rounding that has built up."""
    x, rows, couplings = ledger.x, ledger.rows, layout.couplings
    objective = layout.offset
    for row in range(len(rows)):
        rows[row, LOAD] = _fresh_load(layout, ledger, row)
    for feature in range(x.size):
        field = layout.linear[feature]
        for entry in range(couplings.starts[feature], couplings.starts[feature + 1]):
            field += couplings.weights[entry] * x[couplings.items[entry]]
        ledger.fields[feature] = field
        objective += x[feature] * (field + layout.linear[feature]) / 2
    for product in range(layout.row_starts[0]):
        objective += _product(layout, x, product)
    ledger.totals[OBJECTIVE], ledger.totals[N_BROKEN], ledger.totals[EXCESS] = objective, 0.0, 0.0
    ledger.broken.size[0] = 0
    for row in range(len(rows)):
        _book(ledger, row, 0.0, excess(rows, row, rows[row, LOAD]))


@inline
def _shift_load(rows: Array, move: Move, row: int, amount: float) -> None:
    rows[row, SHIFT] += amount
    if not rows[row, IS_TOUCHED]:
        rows[row, IS_TOUCHED], move.touched[move.counts[N_TOUCHED]] = 1.0, row
        move.counts[N_TOUCHED] += 1


@inline
def _coupling(couplings: Lists, feature: int, other: int) -> Value:
    low, high = whole(couplings.starts[feature]), whole(couplings.starts[feature + 1])
    if low == high:
        return 0.0
    size = high - low
    while size > 1:
        half = size >> 1
        low, size = low + half * (couplings.items[low + half] <= other), size - half
    return couplings.weights[low] if couplings.items[low] == other else 0.0


@inline
def _shift_feature(layout: Layout, ledger: Ledger, move: Move, feature: int, shift: float) -> float:
    """Return what this adds to the objective. The fields do not yet know of the move's earlier shifts."""
    field, count, x = ledger.fields[feature], move.counts[N_SHIFTED], ledger.x
    columns, products = layout.columns, layout.products
    if layout.couplings.items.size:
        for earlier in range(count):
            field += move.shifts[earlier] * _coupling(layout.couplings, feature, move.features[earlier])
        move.counts[SPENT] += 8 * count
    move.features[count], move.shifts[count], move.counts[N_SHIFTED] = feature, shift, count + 1
    for entry in range(columns.starts[feature], columns.starts[feature + 1]):
        _shift_load(ledger.rows, move, columns.items[entry], shift * columns.weights[entry])
    rise, old = shift * field, x[feature]
    x[feature] = 1.0
    for entry in range(products.starts[feature], products.starts[feature + 1]):
        product, before, after = products.items[entry], old, old + shift
        for _ in range(1, int(products.weights[entry])):
            before, after = before * old, after * (old + shift)
        amount = _product(layout, x, product) * (after - before)
        if layout.product_rows[product] < 0:
            rise += amount
        elif amount:
            _shift_load(ledger.rows, move, layout.product_rows[product], amount)
        move.counts[SPENT] += 4
    x[feature] = old + shift
    return rise


@inline
def apply_queued(layout: Layout, ledger: Ledger, move: Move) -> float:
    """Set the variables that have been queued, and return what that adds to the objective."""
    rise = 0.0
    for change in range(move.counts[N_APPLIED], move.counts[N_QUEUED]):
        variable, new = move.variables[change], move.values[change]
        old, first, is_choice = ledger.values[variable], layout.first[variable], layout.step[variable] == 0
        ledger.values[variable], move.values[change] = new, old
        for side in range(2 if is_choice else 1):
            feature = first + (new if side else old) if is_choice else first
            rise += _shift_feature(layout, ledger, move, feature, 2.0 * side - 1 if is_choice else new - old)
    move.counts[N_APPLIED] = move.counts[N_QUEUED]
    return rise


@inline
def trade_values(ledger: Ledger, move: Move) -> None:
    """Switch between the values before the move and after it."""
    for change in range(move.counts[N_APPLIED]):
        variable = move.variables[change]
        ledger.values[variable], move.values[change] = move.values[change], ledger.values[variable]


@inline
def commit(layout: Layout, ledger: Ledger, move: Move, rise: float) -> None:
    rows, couplings = ledger.rows, layout.couplings
    ledger.totals[OBJECTIVE] += rise
    for change in range(move.counts[N_SHIFTED]):
        feature, shift = move.features[change], move.shifts[change]
        for entry in range(couplings.starts[feature], couplings.starts[feature + 1]):
            ledger.fields[couplings.items[entry]] += shift * couplings.weights[entry]
        move.counts[SPENT] += (whole(couplings.starts[feature + 1]) - couplings.starts[feature]) // 2
    for place in range(move.counts[N_TOUCHED]):
        row = move.touched[place]
        before = excess(rows, row, rows[row, LOAD])
        load = rows[row, LOAD] + rows[row, SHIFT]
        if min(abs(load - rows[row, LOWER]), abs(load - rows[row, UPPER])) < rows[row, DRIFT]:
            load = _fresh_load(layout, ledger, row)
            move.counts[SPENT] += 2 * (layout.row_starts[row + 1] - layout.row_starts[row])
        rows[row, LOAD] = load
        _book(ledger, row, before, excess(rows, row, rows[row, LOAD]))


@inline
def undo(ledger: Ledger, move: Move) -> None:
    trade_values(ledger, move)
    for change in range(move.counts[N_SHIFTED]):
        ledger.x[move.features[change]] -= move.shifts[change]


@inline
def clear(ledger: Ledger, move: Move) -> None:
    for place in range(move.counts[N_TOUCHED]):
        ledger.rows[move.touched[place], SHIFT] = ledger.rows[move.touched[place], IS_TOUCHED] = 0.0
    for count in range(move.counts.size):
        move.counts[count] = 0
