"""Find a change of one variable that brings a constraint's load nearer to its bounds."""

from __future__ import annotations

import numpy as np

from ebm.kernels.compiler.jit import Value, inline
from ebm.optimize.walkers.definitions import row_value
from ebm.optimize.walkers.incremental import N_QUEUED, SPENT, Evaluation, FlatProblem, Move, product_value
from ebm.optimize.walkers.record import below, signed
from ebm.problems.derived import INDICATOR, LOOKUP

MAX_SCAN = 1024
NONE = -1


@inline
def may_change(problem: FlatProblem, move: Move, variable: int) -> bool:
    is_free = problem.peers[variable, 0] < problem.peers[variable, 1]
    for change in range(move.counts[N_QUEUED]):
        is_free &= move.variables[change] != variable
    return is_free


@inline
def other_value(problem: FlatProblem, variable: int, value: int, key: Value, draw: int) -> int:
    low, high = problem.low[variable], problem.high[variable]
    if high - low <= max(problem.step[variable], 1):
        return low + high - value
    if problem.step[variable] == 0:
        other = below(key, draw, high)
        return other + (other >= value)
    # Strides of every order of size, so that a wide range is both crossed and searched finely.
    fraction = below(key, draw, 1 << 24) / (1 << 24)
    stride = signed((high - low + 1.0) ** (fraction * fraction))
    is_upward = value == low or (value < high and below(key, draw + 1, 2) == 1)
    return min(value + stride, high) if is_upward else max(value - stride, low)


@inline
def _product_slope(problem: FlatProblem, x: Value, move: Move, row: int, feature: int) -> float:
    """What the products in a row gain for each unit of a feature."""
    products, slope, own = problem.products, 0.0, x[feature]
    x[feature] = 1.0
    for entry in range(products.start[feature], products.start[feature + 1]):
        if problem.product_rows[products.column[entry]] == row:
            power = int(products.value[entry])
            slope += product_value(problem, x, products.column[entry]) * power * own ** (power - 1)
        move.counts[SPENT] += 1
    x[feature] = own
    return slope


@inline
def _find_feature(
    problem: FlatProblem, state: Evaluation, row: int, wanted: float, key: Value, draw: int
) -> tuple[int, float]:
    """A feature that can move a load by the sign of `wanted`, and by how much it should change.

    In a product, two features may have to change before the load does. The change of the first is then 0.
    """
    members, move = problem.members, state.move
    first, stop = signed(members.start[row]), signed(members.start[row + 1])
    entry, spare = first + below(key, draw, stop - first), NONE
    for _ in range(min(stop - first, MAX_SCAN)):
        entry = entry + 1 if entry + 1 < stop else first
        move.counts[SPENT] += 2
        feature, slope = signed(members.column[entry]), members.value[entry]
        x, variable = state.x[feature], problem.owner[feature]
        pull = slope
        if problem.is_multiplied[entry]:
            slope += _product_slope(problem, state.x, move, row, feature)
            pull = slope if slope else problem.pulls[entry]
        if x == problem.limits[feature, signed(pull * wanted > 0)] and pull:
            continue
        if variable == NONE or may_change(problem, move, variable):
            if slope:
                return feature, wanted / slope
            spare = feature if spare == NONE else spare
    return spare, 0.0


@inline
def _inner_row(
    problem: FlatProblem, state: Evaluation, feature: int, change: float, key: Value, draw: int
) -> tuple[int, float]:
    """The row to shift, and by how much, so that a maximum or an indicator changes."""
    definitions, rows = problem.definitions, state.rows
    number = feature - definitions.first
    first, stop = definitions.row_starts[number], definitions.row_starts[number + 1]
    if definitions.kinds[number] == INDICATOR:
        value = row_value(definitions, rows, first)
        return first, -value if value < 0 else -value - 1e-9 * (abs(value) + 1)
    row = first + below(key, draw, stop - first)
    for _ in range(stop - first if change < 0 else 0):
        if row_value(definitions, rows, row) >= state.x[feature] + 1e-9 * change:
            break
        row = row + 1 if row + 1 < stop else first
    return row, state.x[feature] + change - row_value(definitions, rows, row)


@inline
def repair(problem: FlatProblem, state: Evaluation, row: int, key: Value, draw: int) -> tuple[int, int]:
    """The variable and its value, or `NONE`. It uses five draws, and more under derived features."""
    rows, move, definitions = state.rows, state.move, problem.definitions
    load = rows[row].load + rows[row].shift
    wanted = min(max(load, rows[row].lower), rows[row].upper) - load
    while True:
        feature, change = _find_feature(problem, state, row, wanted, key, draw)
        if feature < definitions.first or definitions.kinds[feature - definitions.first] == LOOKUP:
            break
        # Negative counters are used by nothing else.
        draw = -abs(draw) - 2
        row, wanted = _inner_row(problem, state, feature, change, key, draw + 1)
    if feature == NONE:
        return NONE, 0
    variable = problem.owner[feature]
    if variable == NONE:
        variable = definitions.lookups[feature - definitions.first, below(key, draw + 4, 2)]
        if not may_change(problem, move, variable):
            return NONE, 0
    else:
        x, value, step = state.x[feature], state.values[variable], problem.step[variable]
        if step and change:
            room = abs(problem.limits[feature, signed(change > 0)] - x)
            strides = min(np.ceil(abs(change) / step), room / step)
            return variable, value + signed(strides) * (step if change > 0 else -step)
        if not step and not x:
            return variable, feature - problem.first[variable]
        if not step and move.counts[N_QUEUED] and below(key, draw + 1, 4):
            # Going where the move's first variable came from closes a cycle.
            leader = move.variables[0]
            if problem.peers[leader, 0] == problem.peers[variable, 0] and move.values[0] != value:
                return variable, move.values[0]
    return variable, other_value(problem, variable, state.values[variable], key, draw + 2)
