"""Anneal a problem of any kind, with constraints as penalties whose weights tune themselves.

A move changes one variable, or swaps two. If it is refused, it may grow: the constraint that it
hurt most is mended by one more change, and so on. That finds the exchanges that a full knapsack or
an equality calls for, without knowing of either.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.jit import Value, inline, kernel
from ebm.kernels.moves.ledger import (
    LOAD,
    LOWER,
    MAX_CHANGES,
    N_BROKEN,
    N_QUEUED,
    N_TOUCHED,
    PER_UNIT,
    SHIFT,
    SPENT,
    UPPER,
    WEIGHT,
    Layout,
    Ledger,
    Move,
    apply_queued,
    clear,
    commit,
    cost_of,
    excess,
    refresh,
    trade_values,
    undo,
)
from ebm.kernels.moves.record import (
    DRAWS,
    WORK,
    Record,
    accepts,
    draw_member,
    is_worth_keeping,
    keep,
    pick,
    whole,
)

STEP_WORK, ROW_WORK = 40, 5
MAX_STEPS = MAX_CHANGES // 2
MAX_SCAN = 1024
DRAWS_PER_STEP = 8
NEXT_TUNING, NEXT_REFRESH = range(2)
NOBODY = -1
FINEST_EXCESS = 100


class Tuning(NamedTuple):
    """Every `period` of work, the weights of broken constraints rise; if there are none, all fall."""

    period: int
    least: float
    most: float
    refresh_period: int
    due: Array


@inline
def _may_change(layout: Layout, move: Move, variable: int) -> bool:
    is_free = layout.peers[variable, 0] < layout.peers[variable, 1]
    for change in range(move.counts[N_QUEUED]):
        is_free &= move.variables[change] != variable
    return is_free


@inline
def _queue(move: Move, variable: int, value: int) -> None:
    change = move.counts[N_QUEUED]
    move.variables[change], move.values[change], move.counts[N_QUEUED] = variable, value, change + 1


@inline
def _any_peer(layout: Layout, variable: int, key: Value, draw: int) -> int:
    first, stop = layout.peers[variable, 0], layout.peers[variable, 1]
    return layout.free[first + pick(key, draw, stop - first)]


@inline
def _other_value(layout: Layout, variable: int, value: int, key: Value, draw: int) -> int:
    low, high = layout.low[variable], layout.high[variable]
    if high - low <= max(layout.step[variable], 1):
        return low + high - value
    if layout.step[variable] == 0:
        other = pick(key, draw, high)
        return other + (other >= value)
    # Strides of every order of size, so that a wide range is both crossed and searched finely.
    fraction = pick(key, draw, 1 << 24) / (1 << 24)
    stride = whole((high - low + 1.0) ** (fraction * fraction))
    is_upward = value == low or (value < high and pick(key, draw + 1, 2) == 1)
    return min(value + stride, high) if is_upward else max(value - stride, low)


@inline
def _mending(layout: Layout, ledger: Ledger, move: Move, row: int, key: Value, draw: int) -> tuple[int, int]:
    """A variable that can bring a constraint's load nearer to its bounds, and the value for that."""
    rows, members = ledger.rows, layout.members
    load = rows[row, LOAD] + rows[row, SHIFT]
    wanted = min(max(load, rows[row, LOWER]), rows[row, UPPER]) - load
    first, stop = whole(members.starts[row]), whole(members.starts[row + 1])
    entry = first + pick(key, draw, stop - first)
    for _ in range(min(stop - first, MAX_SCAN)):
        entry = entry + 1 if entry + 1 < stop else first
        move.counts[SPENT] += 2
        feature, weight = members.items[entry], members.weights[entry]
        variable, x = layout.owner[feature], ledger.x[feature]
        value, step = ledger.values[variable], layout.step[variable]
        is_upward = weight * wanted > 0
        limit = (layout.high[variable] if step else 1) if is_upward else layout.low[variable]
        if (x == limit and (weight or not step)) or not _may_change(layout, move, variable):
            continue
        if step and weight:
            strides = min(np.ceil(abs(wanted / weight) / step), abs(limit - x) / step)
            return variable, value + whole(strides) * (step if is_upward else -step)
        if not step and not x:
            return variable, feature - layout.first[variable]
        if not step and move.counts[N_QUEUED] and pick(key, draw + 1, 4):
            # Going where the move's first variable came from closes a cycle.
            leader = move.variables[0]
            if layout.peers[leader, 0] == layout.peers[variable, 0] and move.values[0] != value:
                return variable, move.values[0]
        return variable, _other_value(layout, variable, value, key, draw + 2)
    return NOBODY, 0


@inline
def _extend(layout: Layout, ledger: Ledger, move: Move, row: int, key: Value, draw: int) -> bool:
    """Queue a change: for `row` if there is one, and else at random. Say whether one was found."""
    values, partner = ledger.values, NOBODY
    if row != NOBODY:
        variable, value = _mending(layout, ledger, move, row, key, draw)
        if variable == NOBODY:
            return False
        if layout.is_ordered[variable]:
            for place in range(layout.peers[variable, 0], layout.peers[variable, 1]):
                partner = layout.free[place] if values[layout.free[place]] == value else partner
            move.counts[SPENT] += layout.peers[variable, 1] - layout.peers[variable, 0]
    else:
        bits = pick(key, draw, 4 * layout.free.size)
        variable = layout.free[bits >> 2]
        if layout.is_ordered[variable] or bits & 3 == 0:
            partner = _any_peer(layout, variable, key, draw + 1)
        if partner != NOBODY and layout.low[variable] <= values[partner] <= layout.high[variable]:
            value = values[partner]
            if not layout.low[partner] <= values[variable] <= layout.high[partner]:
                return False
        else:
            partner, value = NOBODY, _other_value(layout, variable, values[variable], key, draw + 2)
    if value == values[variable] or (partner == NOBODY and layout.is_ordered[variable]):
        return False
    if partner != NOBODY:
        if not _may_change(layout, move, partner):
            return False
        _queue(move, partner, values[variable])
    _queue(move, variable, value)
    return True


@inline
def _penalty(ledger: Ledger, move: Move) -> tuple[float, int]:
    """What the move adds to the penalties, and the constraint that it hurts most."""
    rows, total, most, worst = ledger.rows, 0.0, 0.0, NOBODY
    for place in range(move.counts[N_TOUCHED]):
        row = move.touched[place]
        load = rows[row, LOAD]
        rise = rows[row, WEIGHT] * (excess(rows, row, load + rows[row, SHIFT]) - excess(rows, row, load))
        total += rise
        if rise > most:
            most, worst = rise, whole(row)
    move.counts[SPENT] += ROW_WORK * move.counts[N_TOUCHED]
    return total, worst


@inline
def _tune(ledger: Ledger, tuning: Tuning, rise: float, fall: float) -> None:
    rows = ledger.rows
    if ledger.totals[N_BROKEN]:
        is_saturated = False
        for place in range(ledger.broken.size[0]):
            row = ledger.broken.members[place]
            if rows[row, PER_UNIT]:
                rows[row, WEIGHT] *= 1 + rise
                # An excess far below the coefficients needs a weight to match, or it would cost nothing.
                amount = min(FINEST_EXCESS * excess(rows, row, rows[row, LOAD]), 1 / rows[row, PER_UNIT])
                is_saturated |= rows[row, WEIGHT] * amount > tuning.most
        if not is_saturated:
            return
        fall = 1.0
    for row in range(len(rows)):
        if rows[row, PER_UNIT]:
            rows[row, WEIGHT] = max(rows[row, WEIGHT] / (1 + fall), tuning.least * rows[row, PER_UNIT])


@kernel
def anneal_problem(
    layout: Layout,
    ledger: Ledger,
    move: Move,
    tuning: Tuning,
    record: Record,
    beta: float,
    rise_rate: float,
    fall_rate: float,
    until: int,
) -> None:
    key, work, draw = record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        if work >= tuning.due[NEXT_TUNING]:
            _tune(ledger, tuning, rise_rate, fall_rate)
            tuning.due[NEXT_TUNING] = work + tuning.period
            if work >= tuning.due[NEXT_REFRESH]:
                refresh(layout, ledger)
                tuning.due[NEXT_REFRESH] = work + tuning.refresh_period
        draw += DRAWS_PER_STEP
        bits, verdict, row, rise, is_taken = pick(key, draw - 1, 1 << 16), draw - 2, NOBODY, 0.0, False
        if ledger.broken.size[0] and bits & 3 == 0:
            row = whole(draw_member(ledger.broken, key, draw - 3))
        for step in range(MAX_STEPS):
            work += STEP_WORK
            draw += DRAWS_PER_STEP
            if not _extend(layout, ledger, move, row, key, draw - DRAWS_PER_STEP):
                break
            rise += apply_queued(layout, ledger, move)
            penalty, row = _penalty(ledger, move)
            is_taken = accepts(key, verdict, rise + penalty, beta)
            if is_taken or row == NOBODY or (bits >> (2 * step + 2)) & 3 == 0:
                break
        if is_taken:
            cost = cost_of(ledger)
            commit(layout, ledger, move, rise)
            if is_worth_keeping(record, cost, cost_of(ledger), work):
                trade_values(ledger, move)
                keep(record, ledger.values, cost, beta)
                trade_values(ledger, move)
        else:
            undo(ledger, move)
        work += move.counts[SPENT]
        clear(ledger, move)
    record.clock[WORK], record.clock[DRAWS] = work, draw
