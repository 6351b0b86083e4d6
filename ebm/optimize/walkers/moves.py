"""Anneal a problem of any kind, with constraints as penalties whose weights tune themselves.

A move changes one variable, or swaps two. If it is refused, it may grow: the constraint that it
hurt most is mended by one more change, and so on. That finds the exchanges that a full knapsack or
an equality calls for, without knowing of either.
"""

from __future__ import annotations

from typing import NamedTuple

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.optimize.walkers import incremental, index_set
from ebm.optimize.walkers.incremental import N_QUEUED, N_TOUCHED, SPENT, Evaluation, FlatProblem, Move, excess
from ebm.optimize.walkers.record import DRAWS, WORK, WalkRecord, accepts, below, keep, should_keep, signed
from ebm.optimize.walkers.repairs import NONE, may_change, other_value, repair

STEP_WORK, ROW_WORK = 40, 5
MAX_STEPS = incremental.MAX_CHANGES // 2
PERIODS_PER_REFRESH = 64
DRAWS_PER_STEP = 8
NEXT_TUNING, NEXT_REFRESH = range(2)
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
def queue(move: Move, variable: int, value: int) -> None:
    move.variables[move.counts[N_QUEUED]], move.values[move.counts[N_QUEUED]] = variable, value
    move.counts[N_QUEUED] += 1


@inline
def _extend(problem: FlatProblem, state: Evaluation, move: Move, row: int, key: Value, draw: int) -> bool:
    """Queue a change: for `row` if there is one, and else at random. Say whether one was found."""
    values, partner = state.values, NONE
    if row != NONE:
        variable, value = repair(problem, state, row, key, draw)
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
            partner, value = NONE, other_value(problem, variable, values[variable], key, draw + 2)
    if value == values[variable] or (partner == NONE and problem.is_permuted[variable]):
        return False
    if partner != NONE:
        if not may_change(problem, move, partner):
            return False
        queue(move, partner, values[variable])
    queue(move, variable, value)
    return True


@inline
def added_penalty(state: Evaluation, move: Move) -> tuple[float, int]:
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
def _tune_weights(state: Evaluation, tuning: Tuning) -> None:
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


@inline
def tune(problem: FlatProblem, state: Evaluation, tuning: Tuning, work: int) -> None:
    """Called when the next tuning is due."""
    _tune_weights(state, tuning)
    state.due[NEXT_TUNING] = work + tuning.period
    if work >= state.due[NEXT_REFRESH]:
        incremental.refresh(problem, state)
        size = state.x.size + problem.factors.column.size + problem.couplings.column.size
        state.due[NEXT_REFRESH] = work + PERIODS_PER_REFRESH * (tuning.period + size)


@kernel
def anneal_problem(
    problem: FlatProblem, state: Evaluation, tuning: Tuning, record: WalkRecord, beta: float, until: int
) -> None:
    move, due = state.move, state.due
    key, work, draw = record.key, record.clock[WORK], record.clock[DRAWS]
    while work < until:
        if work >= due[NEXT_TUNING]:
            tune(problem, state, tuning, work)
        draw += DRAWS_PER_STEP
        bits, noise_counter = below(key, draw - 1, 1 << 16), draw - 2
        row, rise, is_taken = NONE, 0.0, False
        if state.broken.size[0] and bits & 3 == 0:
            row = signed(index_set.draw(state.broken, key, draw - 3))
        for step in range(MAX_STEPS):
            work += STEP_WORK
            draw += DRAWS_PER_STEP
            before = state.rows[row].shift if row != NONE else 0.0
            if not _extend(problem, state, move, row, key, draw - DRAWS_PER_STEP):
                break
            rise += incremental.apply_queued(problem, state, move)
            penalty, hurt = added_penalty(state, move)
            # A change within a product may leave the load as it was, until a second one follows.
            is_halfway = row != NONE and step < MAX_STEPS - 1 and state.rows[row].shift == before
            if is_halfway and (bits >> (2 * step + 2)) & 3:
                continue
            row = hurt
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
