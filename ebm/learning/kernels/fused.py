"""Many training steps of a restricted machine in one kernel.

The arithmetic is that of the step-by-step path, so the results are too. The gain is in the
schedule: each thread owns a range of each layer, with the weights that lead into it, and the
threads wait for each other only between layers.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from ebm.kernels.compiler.jit import Function, inline, kernel
from ebm.kernels.compiler.primitives import cast, lanes, load, store
from ebm.kernels.cpu import matrices, team
from ebm.kernels.cpu.matrices import NARROW, prefetch, transpose_bands
from ebm.kernels.cpu.one_chain import chain_site, chain_visitor
from ebm.kernels.layout import (
    FIRST,
    PADDING,
    STOP,
    Buffers,
    MatrixView,
    Schedule,
    Units,
    Wiring,
    entry,
    padded,
    sweep_key,
)
from ebm.kernels.rules import GIBBS, MEAN
from ebm.kernels.transfer import encode
from ebm.kernels.updates import Variant
from ebm.kernels.weights import Dense
from ebm.learning.kernels import gradients
from ebm.learning.kernels.gradients import Batch, Learner
from ebm.runtime import threads
from ebm.runtime.checks import Array

if TYPE_CHECKING:
    from ebm.kernels.chains import Chains
    from ebm.kernels.plan import Plan

BAND = 16
"""The gradient is computed, used and forgotten this many rows at a time, while they are in the cache."""
PART_WORK = 5e5
"""A step of less work than this per thread costs more in barriers than it saves."""
NARROWEST_PART = 64
VISIBLE, HIDDEN = range(2)


class FusedRun(NamedTuple):
    """What one launch works on. `data`, `seeds` and `means` are views of other buffers."""

    wiring: Wiring
    learner: Learner
    batch: Batch
    free: Buffers
    """The negative chains."""
    data: Buffers
    """The positive rows of the batch."""
    seeds: Buffers
    """The negative chains, with the data's sums: where CD starts."""
    means: Buffers
    """The negative rows of the batch, with the chains' sums."""
    forward: MatrixView
    backward: MatrixView
    cuts: Any
    """(side, part): where each part's rows begin, and where the last part's end."""
    segments: Any
    """(side, part, segment, column): the side's segments, clipped to the part."""
    n_sources: tuple[int, int]
    is_in_order: bool
    """Whether column i of the data is row i."""


def _drawer(variant: Variant) -> Function:
    visit = chain_visitor(variant, "layers")

    @register_jitable
    def draw(wiring: Wiring, chains: Buffers, segments: Array, sweep: int, noise: Array) -> None:
        schedule, beta = Schedule(noise, 0, 0, 0, 1, sweep), cast(1, wiring.bias.dtype)
        for chain in range(chains.n_chains):
            site, key = chain_site(chains, chain, noise), sweep_key(chains, schedule, 0, chain, 0)
            for segment in range(len(segments)):
                visit(wiring, site, segments, segment, key, beta, 0, 1)

    return draw


@functools.cache
def _training_kernel(sampled: Variant, averaged: Variant, itemsize: int) -> Function:
    multiply, draw, average = matrices.multiplier(itemsize), _drawer(sampled), _drawer(averaged)

    @register_jitable
    def feed(run: FusedRun, side: int, part: int, states: Any, sums: Any, n_states: int, lists: Any) -> None:
        """Fill in the part's sums, from the other side of `states`."""
        first, stop, n_rows = run.cuts[side, part], run.cuts[side, part + 1], run.free.n_rows
        matrix = run.forward if side == HIDDEN else run.backward
        weights = MatrixView(matrix.array, matrix.offset + first - run.cuts[side, 0], matrix.row_step, 1)
        sources, targets = (
            MatrixView(states, run.cuts[1 - side, 0], n_rows, 1),
            MatrixView(sums, first, n_rows, 1),
        )
        multiply(
            sources, weights, targets, 0, n_states, run.n_sources[side], stop - first, n_states < 0, lists
        )

    def train(
        run: FusedRun,
        values: Array,
        units: Units,
        picks: Array,
        rates: Array,
        k: int,
        is_persistent: bool,
        first_sweep: int,
        board: Array,
        scratch: Any,
        member: int,
    ) -> None:
        wiring, learner, batch, free, data = run.wiring, run.learner, run.batch, run.free, run.data
        lists, band, noise = scratch
        n_parts, like, n_phases = run.cuts.shape[1] - 1, lanes(PADDING), 2 * (k + 1)
        for phase in range(len(rates) * n_phases):
            step, sweep, side = phase // n_phases, phase % n_phases >> 1, phase & 1
            number = first_sweep + step * (k + 1 - is_persistent) + sweep - is_persistent
            for turn in range(n_parts):
                part = (member + turn) % n_parts
                if not team.claims(board, part, phase):
                    continue
                first, stop, segments = (
                    run.cuts[side, part],
                    run.cuts[side, part + 1],
                    run.segments[side, part],
                )
                if sweep == 0:
                    feed(run, side, part, learner.rows.centre, learner.rows.pull, np.int64(1), lists)
                    for row in range(first, stop, PADDING):
                        gradients.uncentre(0, row, like, wiring, learner.rows)
                    if side == VISIBLE:
                        own = picks[step * data.n_chains :]
                        for chain in range(
                            data.n_chains * part // n_parts, data.n_chains * (part + 1) // n_parts
                        ):
                            _load_row(chain, data, units, values, own, run.is_in_order)
                    else:
                        feed(run, side, part, data.state, data.sums, data.n_chains, lists)
                        average(wiring, data, segments, number, noise)
                        if not is_persistent:
                            draw(wiring, run.seeds, segments, number, noise)
                else:
                    feed(run, side, part, free.state, free.sums, free.n_chains, lists)
                    draw(wiring, free, segments, number, noise)
                if sweep == k:
                    if side == VISIBLE:
                        _add_chains_to_batch(run, first, stop)
                    else:
                        average(wiring, run.means, segments, number, noise)
                    for row in range(first, stop, PADDING):
                        gradients.tally(0, row, like, batch, learner.rows)
                        gradients.step_biases(0, row, like, wiring, learner, rates[step])
                    if side == HIDDEN:
                        step_weights(run, first, stop, rates[step], band, lists)
                team.finish(board)
            team.wait(board, (phase + 1) * n_parts)

    @register_jitable
    def step_weights(run: FusedRun, first: int, stop: int, rate: float, band: Array, lists: Any) -> None:
        """Move the weights into some hidden rows, in both of their copies."""
        batch, forward, backward, first_hidden = run.batch, run.forward, run.backward, run.cuts[HIDDEN, 0]
        hidden = MatrixView(batch.features.array, first, batch.features.row_step, 1)
        skip, width = first - first_hidden, stop - first
        for top in range(0, run.n_sources[HIDDEN], BAND):
            slopes = MatrixView(band, -top * width, width, 1)
            multiply(batch.transposed, hidden, slopes, top, top + BAND, batch.n_states, width, top < 0, lists)
            slopes = MatrixView(band, slopes.offset - skip, width, 1)
            for row in range(top, top + BAND):
                for j in range(skip, skip + width, PADDING):
                    # The transposition will write one line in each of many rows, which no CPU foresees.
                    for ahead in range(row - top, PADDING, BAND):
                        prefetch(backward.array, entry(backward, j + ahead, top))
                    gradients.step_matrix(
                        row, j, lanes(PADDING), run.wiring, run.learner, slopes, first_hidden, rate
                    )
            source = MatrixView(forward.array, skip, forward.row_step, 1)
            target = MatrixView(backward.array, entry(backward, skip, 0), backward.row_step, 1)
            transpose_bands(source, target, width, top // NARROW, (top + BAND) // NARROW)

    return kernel(train, (sampled, itemsize))


@inline
def _load_row(
    chain: int, data: Buffers, units: Units, values: Array, picks: Array, is_in_order: bool
) -> None:
    n_columns = values.shape[1]
    n_copied = (n_columns - n_columns % NARROW) * is_in_order
    for column in range(0, n_copied, NARROW):
        store(data.state, chain * data.n_rows + column, load(values[picks[chain]], column, lanes(NARROW)))
    for column in range(n_copied, n_columns):
        encode(chain, column, data, units, values, picks)


@register_jitable
def _add_chains_to_batch(run: FusedRun, first: int, stop: int) -> None:
    """Add the chains' visible rows to the batch, and transpose those rows of it."""
    free, features, transposed = run.free, run.batch.features, run.batch.transposed
    for chain in range(free.n_chains):
        for at in range(chain * free.n_rows + first, chain * free.n_rows + stop, PADDING):
            store(run.means.state, at, load(free.state, at, lanes(PADDING)))
    source = MatrixView(features.array, first, features.row_step, 1)
    target = MatrixView(transposed.array, entry(transposed, first, 0), transposed.row_step, 1)
    transpose_bands(source, target, stop - first, np.int64(0), -(-run.batch.n_states // NARROW))


class FusedSteps:
    """CD-k or PCD-k with Gibbs sampling, where one layer is visible and the other two-valued."""

    def __init__(
        self, positive: Chains, negative: Chains, learner: Learner, batch: Batch, n_threads: int
    ) -> None:
        plan, free = negative.plan, negative.buffers
        assert isinstance(plan.weights, Dense)
        self.negative = negative
        most = min(plan.work * batch.n_states / PART_WORK, max(map(len, plan.sides)) / NARROWEST_PART)
        self.n_parts = max(1, min(n_threads, int(most)))
        cuts = np.array([_cuts(plan, side, self.n_parts) for side in plan.sides])
        features, dtype = batch.features.array, plan.precision.real
        forward, backward = (
            MatrixView(plan.wiring.weight, matrix.offset, matrix.pitch)
            for matrix in (plan.weights.forward, plan.weights.backward)
        )
        self.run = FusedRun(
            plan.wiring,
            learner,
            batch,
            free,
            data=positive.buffers._replace(state=features),
            seeds=free._replace(sums=positive.buffers.sums),
            means=free._replace(state=features[batch.n_positive * plan.n_rows :]),
            forward=forward,
            backward=backward,
            cuts=cuts,
            segments=_clipped_segments(plan, cuts),
            n_sources=(len(plan.sides[HIDDEN]), len(plan.sides[VISIBLE])),
            is_in_order=np.array_equal(plan.first_row[~plan.model.hidden], plan.sides[VISIBLE]),
        )
        self.scratch = [
            (
                matrices.new_lists(),
                plan.device.zeros(BAND * plan.n_rows, dtype),
                np.empty(plan.n_rows + PADDING, np.float32),
            )
            for _ in range(self.n_parts)
        ]
        variants = (plan.variant(rule, pinned=False) for rule in (GIBBS, MEAN))
        self.kernel = _training_kernel(*variants, np.dtype(dtype).itemsize)

    def take(
        self, values: Array, units: Units, picks: Array, rates: Array, k: int, is_persistent: bool
    ) -> None:
        """Take a step at each of `rates`, on consecutive batches of the rows `picks` of `values`."""
        board, first_sweep = team.new_board(self.n_parts), self.negative.sweeps_done
        launch = functools.partial(
            self.kernel, self.run, values, units, picks, rates, k, is_persistent, first_sweep, board
        )
        # The members of the team wait for each other, so each needs a thread of its own.
        size = self.n_parts
        threads.share(lambda member, _: launch(self.scratch[member], member), size, size, n_threads=size)
        self.negative.sweeps_done += len(rates) * (k + (not is_persistent))


def _cuts(plan: Plan, side: range, n_parts: int) -> Array:
    """Even ranges of a side, that split neither a vector nor a unit."""
    starts = plan.first_row[
        (plan.first_row % PADDING == 0) & (plan.first_row >= side.start) & (plan.first_row < side.stop)
    ]
    allowed = np.r_[np.sort(starts), padded(side.stop)].astype(np.int64)
    wanted = np.linspace(side.start, allowed[-1], n_parts + 1)
    return allowed[np.abs(allowed[:, None] - wanted).argmin(axis=0)]


def _clipped_segments(plan: Plan, cuts: Array) -> Array:
    tables = [segments.host for segments in plan.segments[False]]
    clipped = np.empty((2, cuts.shape[1] - 1, max(map(len, tables)), tables[0].shape[1]), dtype=np.int32)
    for side, table in enumerate(tables):
        # The shorter table is filled up with empty segments.
        clipped[side] = table[-1]
        clipped[side, ..., FIRST] = clipped[side, ..., STOP] = 0
        clipped[side, :, : len(table)] = table
        for end in (FIRST, STOP):
            clipped[side, ..., end] = clipped[side, ..., end].clip(
                cuts[side, :-1, None], cuts[side, 1:, None]
            )
    return clipped
