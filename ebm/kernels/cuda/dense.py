"""The GPU's loop over a dense model: a block owns one chain, with its sums in shared memory.

Units must be updated in turn, but most stay as they are. So each thread tries one of the next
units, the block skips to the first that would change, and all threads apply that change.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy import int32, uint32

from ebm.kernels.access import GIVEN, Access, kept_sum, read, write
from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.compiler.primitives import cast, gather, store
from ebm.kernels.cuda.driver import Kernel, cuda, launch
from ebm.kernels.cuda.sweeps import THREADS, energies
from ebm.kernels.layout import (
    FIRST,
    LANES,
    LOW,
    PADDING,
    STOP,
    WIDTH,
    Buffers,
    Schedule,
    Site,
    Wiring,
    is_refresh_due,
    padded,
    sweep_beta,
    sweep_key,
)
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.updates import Variant, by_kind, updater
from ebm.runtime.checks import Array

SHARED_BYTES = 47 * 1024
"""What any GPU grants a block without being asked, less room for the vote."""
COLUMNS_PER_THREAD = 4
NOBODY = THREADS


@inline
def _vote(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
    if new != old:
        cuda.atomic.min(site.noise, 0, int32(cuda.threadIdx.x))


@inline
def _assign_together(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
    """Every thread of the block has made the same decision, and they share out the row of weights."""
    if new != old:
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            write(wiring, site, row, old, new)
        change, column = cast(new - old, wiring.weight.dtype), cuda.threadIdx.x
        while column < wiring.pitch & -PADDING:
            at, weight = site.sums_offset + column, gather(wiring.weight, row * wiring.pitch + column)
            store(site.sums, at, gather(site.sums, at) + change * weight)
            column += cuda.blockDim.x
        cuda.syncthreads()


@inline
def _sum_matrix_column(wiring: Wiring, site: Site, column: int) -> Value:
    dtype = wiring.weight.dtype
    total = cast(0, dtype)
    for row in range(wiring.pitch & -PADDING):
        total = cast(total + read(site, row) * gather(wiring.weight, row * wiring.pitch + column), dtype)
    return total


_VOTING = Access("voting", kept_sum, _vote)
_TOGETHER = Access("together", kept_sum, _assign_together)
_FROM_MATRIX = Access("from matrix", _sum_matrix_column, write)


def _skipping_ahead(try_unit: Function, update: Function) -> Function:
    @inline
    def visit(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        width, stop, low = segments[segment, WIDTH], segments[segment, STOP], segments[segment, LOW]
        row = segments[segment, FIRST]
        while row < stop:
            if row + skip * width < stop:
                try_unit(wiring, site, row + skip * width, width, low, key, beta)
            cuda.syncthreads()
            first = site.noise[0]
            cuda.syncthreads()
            if first == NOBODY:
                row += step * width
                continue
            site.noise[0] = NOBODY
            update(wiring, site, row + first * width, width, low, key, beta)
            row += (first + 1) * width
            cuda.syncthreads()

    return visit


@functools.cache
def _chain_kernel(variant: Variant, dtype: np.dtype[Any], in_shared_memory: bool) -> Kernel:
    updates = ((updater(variant, kind, _VOTING), updater(variant, kind, _TOGETHER)) for kind in variant.kinds)
    visit = by_kind([_skipping_ahead(*pair) for pair in updates])

    def sweep_chain(
        wiring: Wiring, chains: Buffers, segments: Any, schedule: Schedule, is_stale: bool
    ) -> None:
        chain, thread, step, n_rows = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x, chains.n_rows
        offset = chain * n_rows
        vote = cuda.shared.array(1, int32)
        vote[0] = NOBODY
        if in_shared_memory:
            sums, sums_offset = cuda.shared.array(0, dtype), 0
            for row in range(thread, n_rows, step):
                store(sums, row, gather(chains.sums, offset + row))
        else:
            sums, sums_offset = chains.sums, offset
        site = Site(chains.state, chains.pinned, offset, 1, 0, sums, vote, sums_offset, uint32(0), (0, 0))
        for sweep in range(schedule.n_sweeps):
            if is_refresh_due(schedule, sweep, is_stale):
                for row in range(thread, n_rows, step):
                    store(sums, sums_offset + row, _sum_matrix_column(wiring, site, row))
            cuda.syncthreads()
            key, beta = sweep_key(chains, schedule, sweep, chain, 0), sweep_beta(schedule, sweep, chain, 0)
            for segment in range(len(segments)):
                visit(wiring, site, segments, segment, key, beta, thread, step)
        if in_shared_memory:
            for row in range(thread, n_rows, step):
                store(chains.sums, offset + row, gather(sums, row))

    return Kernel(sweep_chain, THREADS)


class ChainPerBlock(Loop):
    def sweep(self, chains: DeviceChains, request: SweepRequest) -> None:
        plan, dtype = chains.plan, np.dtype(chains.plan.precision.weight)
        n_bytes = plan.n_rows * dtype.itemsize
        fits = n_bytes <= SHARED_BYTES
        n_threads = min(THREADS, padded(plan.n_rows // COLUMNS_PER_THREAD, LANES), len(plan.sides[0]))
        is_stale = chains.current_side is None
        arguments = plan.wiring, chains.buffers, request.segments[0].table, request.schedule, is_stale
        kernel = _chain_kernel(request.variant, dtype, fits)
        launch(kernel, chains.n_chains, n_threads, n_bytes if fits else 0, *arguments)
        if request.schedule.n_sweeps:
            chains.current_side = 0

    def pairwise_energies(self, chains: DeviceChains) -> Array:
        access = _FROM_MATRIX if chains.current_side is None else GIVEN
        return energies(chains, access, chains.plan.sides[0], 0.5)
