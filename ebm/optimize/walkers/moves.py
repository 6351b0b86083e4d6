"""Anneal a problem of any kind, with constraints as penalties whose weights tune themselves.

A move changes one variable, or swaps two. If it is refused, it may grow: the constraint that it
hurt most is mended by one more change, and so on. That finds the exchanges that a full knapsack or
an equality calls for, without knowing of either.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.optimize.walkers import incremental, index_set
from ebm.optimize.walkers.incremental import N_QUEUED, N_TOUCHED, SPENT, Evaluation, FlatProblem, Move, excess
from ebm.optimize.walkers.record import DRAWS, WORK, WalkRecord, accepts, below, keep, should_keep, signed

STEP_WORK, ROW_WORK = 40, 5
MAX_STEPS = incremental.MAX_CHANGES // 2
MAX_SCAN, PERIODS_PER_REFRESH = 1024, 64
DRAWS_PER_STEP = 8
NEXT_TUNING, NEXT_REFRESH = range(2)
NONE = -1
FINEST_EXCESS = 100
"""A weight may rise as if the excess were this many times greater, up to the constraint's usual one."""


class Tuning(NamedTuple):
    """Every `period` of work, the weights of broken constraints rise; if there are none, all fall."""

    period: int
    least: float
    most: float
    rise: float
    fall: float


@inline
def _may_change(problem: FlatProblem, move: Move, variable: int) -> bool:
    is_free = problem.peers[variable, 0] < problem.peers[variable, 1]
    for change in range(move.counts[N_QUEUED]):
        is_free &= move.variables[change] != variable
    return is_free


@inline
def _queue(move: Move, variable: int, value: int) -> None:
    move.variables[move.counts[N_QUEUED]], move.values[move.counts[N_QUEUED]] = variable, value
    move.counts[N_QUEUED] += 1


@inline
def _other_value(problem: FlatProblem, variable: int, value: int, key: Value, draw: int) -> int:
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
def _repair(
    problem: FlatProblem, state: Evaluation, move: Move, row: int, key: Value, draw: int
) -> tuple[int, int]:
    """A variable that can bring a constraint's load nearer to its bounds, and the value for that."""
    rows, members = state.rows, problem.members
    load = rows[row].load + rows[row].shift
    wanted = min(max(load, rows[row].lower), rows[row].upper) - load
    first, stop = signed(members.start[row]), signed(members.start[row + 1])
    entry = first + below(key, draw, stop - first)
    for _ in range(min(stop - first, MAX_SCAN)):
        entry = entry + 1 if entry + 1 < stop else first
        move.counts[SPENT] += 2
        feature, weight = members.column[entry], members.value[entry]
        variable, x = problem.owner[feature], state.x[feature]
        value, step = state.values[variable], problem.step[variable]
        is_upward = weight * wanted > 0
        limit = (problem.high[variable] if step else 1) if is_upward else problem.low[variable]
        if (x == limit and (weight or not step)) or not _may_change(problem, move, variable):
            continue
        if step and weight:
            strides = min(np.ceil(abs(wanted / weight) / step), abs(limit - x) / step)
            return variable, value + signed(strides) * (step if is_upward else -step)
        if not step and not x:
            return variable, feature - problem.first[variable]
        if not step and move.counts[N_QUEUED] and below(key, draw + 1, 4):
            # Going where the move's first variable came from closes a cycle.
            leader = move.variables[0]
            if problem.peers[leader, 0] == problem.peers[variable, 0] and move.values[0] != value:
                return variable, move.values[0]
        return variable, _other_value(problem, variable, value, key, draw + 2)
    return NONE, 0


@inline
def _extend(problem: FlatProblem, state: Evaluation, move: Move, row: int, key: Value, draw: int) -> bool:
    """Queue a change: for `row` if there is one, and else at random. Say whether one was found."""
    values, partner = state.values, NONE
    if row != NONE:
        variable, value = _repair(problem, state, move, row, key, draw)
        if variable == NONE:
            return False
        if problem.is_permuted[variable]:
            for place in range(problem.peers[variable, 0], problem.peers[variable, 1]):
                partner = problem.free[place] if values[problem.free[place]] == value else partner
            move.counts[SPENT] += problem.peers[variable, 1] - problem.peers[variable, 0]
    else:
        bits = below(key, draw, 4 * problem.free.size)
        variable = problem.free[bits >> 2]
        if problem.is_permuted[variable] or bits & 3 == 0:
            first, stop = problem.peers[variable, 0], problem.peers[variable, 1]
            partner = problem.free[first + below(key, draw + 1, stop - first)]
        if partner != NONE and problem.low[variable] <= values[partner] <= problem.high[variable]:
            value = values[partner]
            if not problem.low[partner] <= values[variable] <= problem.high[partner]:
                return False
        else:
            partner, value = NONE, _other_value(problem, variable, values[variable], key, draw + 2)
    if value == values[variable] or (partner == NONE and problem.is_permuted[variable]):
        return False
    if partner != NONE:
        if not _may_change(problem, move, partner):
            return False
        _queue(move, partner, values[variable])
    _queue(move, variable, value)
    return True


@inline
def _penalty(state: Evaluation, move: Move) -> tuple[float, int]:
    """What the move adds to the penalties, and the constraint that it hurts most."""
    rows, total, most, worst = state.rows, 0.0, 0.0, NONE
    for place in range(move.counts[N_TOUCHED]):
        row = move.touched[place]
        load = rows[row].load
        rise = rows[row].weight * (excess(rows, row, load + rows[row].shift) - excess(rows, row, load))
        total += rise
        if rise > most:
            most, worst = rise, signed(row)
    move.counts[SPENT] += ROW_WORK * move.counts[N_TOUCHED]
    return total, worst


@inline
def _tune(state: Evaluation, tuning: Tuning) -> None:
    rows, fall = state.rows, tuning.fall
    if state.totals[incremental.N_BROKEN]:
        is_saturated = False
        for place in range(state.broken.size[0]):
            row = state.broken.members[place]
            if rows[row].per_unit:
                rows[row].weight *= 1 + tuning.rise
                # An excess far below the coefficients needs a weight to match, or it would cost nothing.
                amount = min(FINEST_EXCESS * excess(rows, row, rows[row].load), 1 / rows[row].per_unit)
                is_saturated |= rows[row].weight * amount > tuning.most
        if not is_saturated:
            return
        fall = 1.0
    for row in range(len(rows)):
        if rows[row].per_unit:
            rows[row].weight = max(rows[row].weight / (1 + fall), tuning.least * rows[row].per_unit)


@kernel
def anneal_problem(
    problem: FlatProblem, state: Evaluation, tuning: Tuning, record: WalkRecord, beta: float, until: int
) -> None:
    move, due = state.move, state.due
    key, work, draw = record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        if work >= due[NEXT_TUNING]:
            _tune(state, tuning)
            due[NEXT_TUNING] = work + tuning.period
            if work >= due[NEXT_REFRESH]:
                incremental.refresh(problem, state)
                size = state.x.size + problem.factors.column.size + problem.couplings.column.size
                due[NEXT_REFRESH] = work + PERIODS_PER_REFRESH * (tuning.period + size)
        draw += DRAWS_PER_STEP
        bits, noise_counter = below(key, draw - 1, 1 << 16), draw - 2
        row, rise, is_taken = NONE, 0.0, False
        if state.broken.size[0] and bits & 3 == 0:
            row = signed(index_set.draw(state.broken, key, draw - 3))
        for step in range(MAX_STEPS):
            work += STEP_WORK
            draw += DRAWS_PER_STEP
            if not _extend(problem, state, move, row, key, draw - DRAWS_PER_STEP):
                break
            rise += incremental.apply_queued(problem, state, move)
            penalty, row = _penalty(state, move)
            is_taken = accepts(key, noise_counter, rise + penalty, beta)
            if is_taken or row == NONE or (bits >> (2 * step + 2)) & 3 == 0:
                break
        if is_taken:
            cost = incremental.cost_of(state)
            incremental.commit(problem, state, move, rise)
            if should_keep(record, cost, incremental.cost_of(state), work):
                incremental.swap_values(state, move)
                keep(record, state.values, cost, beta)
                incremental.swap_values(state, move)
        else:
            incremental.undo(state, move)
        work += move.counts[SPENT]
        incremental.clear(state, move)
    record.clock[WORK], record.clock[DRAWS] = work, draw
