"""The GPU's loops over sweeps.

| Model | Launch |
|---|---|
| Sparse, many chains | A block owns 32 chains, a warp one unit of them, for many sweeps |
| Sparse, few chains | One launch per colour class, a thread per unit and chain |
| Dense | A block owns one chain, with its sums in shared memory, for many sweeps |
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import float32, uint32

from ebm.graph.checks import Array
from ebm.kernels.access import GIVEN, RECOMPUTED, Access, kept_sum, pairwise_energy, read, write
from ebm.kernels.cuda.driver import cuda, launch
from ebm.kernels.device import Loop, Recording
from ebm.kernels.jit import Function, Value, inline
from ebm.kernels.layout import (
    FIRST,
    LANES,
    REFRESH,
    STOP,
    WIDTH,
    Buffers,
    Schedule,
    Site,
    Wiring,
    offset_of,
    padded,
    site_at,
    sweep_beta,
    sweep_key,
)
from ebm.kernels.primitives import cast, gather, store
from ebm.kernels.updates import Variant, by_kind, visitor

if TYPE_CHECKING:
    from ebm.kernels.chains import Chains
    from ebm.kernels.plan import Segments

THREADS = 256
BLOCK_THREADS = 1024
"""The most threads that work on one block of lanes."""
SHARED_BYTES = 48 * 1024
ENERGY_ROWS = 256
"""How many rows one thread adds to a partial energy."""


@inline
def _site(chains: Buffers, chain: int, stride: int) -> Site:
    return site_at(chains, offset_of(chains, chain), stride, 0, chains.sums)


# A block per 32 chains


def _block_threads(variant: Variant) -> int:
    """A block of 1,024 threads leaves each 64 registers, which only the plainest update fits."""
    return BLOCK_THREADS if variant.is_plain else max(LANES, BLOCK_THREADS // 4)


@functools.cache
def block_kernel(variant: Variant) -> Function:
    visit = visitor(variant, RECOMPUTED)

    def sweep_blocks(wiring: Wiring, chains: Buffers, segments: Any, schedule: Schedule) -> None:
        chain = cuda.blockIdx.x * LANES + cuda.threadIdx.x
        site = _site(chains, chain, LANES)
        for sweep in range(schedule.n_sweeps):
            key, beta = sweep_key(chains, schedule, sweep, chain, 0), sweep_beta(schedule, sweep, chain, 0)
            for segment in range(len(segments)):
                visit(wiring, site, segments, segment, key, beta, cuda.threadIdx.y, cuda.blockDim.y)
                cuda.syncthreads()

    return cuda.jit(sweep_blocks, launch_bounds=_block_threads(variant))


class Blocks(Loop):
    lanes, keeps_sums = LANES, False

    def sweep(
        self,
        chains: Chains,
        variant: Variant,
        segments: list[Segments],
        schedule: Schedule,
        recording: Recording,
    ) -> None:
        shape = LANES, min(_block_threads(variant) // LANES, int(_unit_counts(segments[0]).max()))
        arguments = chains.plan.wiring, chains.buffers, segments[0].table, schedule
        launch(block_kernel(variant), padded(chains.n_chains, LANES) // LANES, shape, 0, *arguments)

    def pairwise_energies(self, chains: Chains) -> Array:
        return energies(chains, RECOMPUTED, chains.plan.sides[0], 0.5)


def _unit_counts(segments: Segments) -> Array:
    return (segments.host[:, STOP] - segments.host[:, FIRST]) // segments.host[:, WIDTH]


# A launch per segment


@functools.cache
def segment_kernel(variant: Variant, access: Access) -> Function:
    visit = visitor(variant, access)

    def update_segment(
        wiring: Wiring, chains: Buffers, segments: Any, segment: int, schedule: Schedule, n_slots: int
    ) -> None:
        # Neighbouring threads take neighbouring addresses: lanes first, then units.
        thread = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x
        chain = cuda.blockIdx.x * chains.lanes + (thread & (chains.lanes - 1))
        slot = cast(thread, uint32) // cast(chains.lanes, uint32)
        if slot < n_slots:
            key, beta = sweep_key(chains, schedule, 0, chain, 0), sweep_beta(schedule, 0, chain, 0)
            visit(
                wiring,
                _site(chains, chain, chains.lanes),
                segments,
                segment,
                key,
                beta,
                np.int64(slot),
                n_slots,
            )

    return cuda.jit(update_segment, launch_bounds=THREADS)


def update_segments(
    chains: Chains, variant: Variant, access: Access, segments: Segments, schedule: Schedule
) -> None:
    """One sweep over the segments, each in a launch of its own."""
    lanes, kernel = chains.buffers.lanes, segment_kernel(variant, access)
    for segment, n_units in enumerate(_unit_counts(segments).tolist()):
        # A grid's second axis ends at 65,535 blocks; past that, threads take several units.
        n_slots = min(n_units, 65_535 * THREADS // lanes)
        n_threads = min(THREADS, n_slots * lanes)
        grid = padded(chains.n_chains, lanes) // lanes, -(-n_slots * lanes // n_threads)
        launch(
            kernel,
            grid,
            n_threads,
            0,
            chains.plan.wiring,
            chains.buffers,
            segments.table,
            segment,
            schedule,
            n_slots,
        )


class Colours(Blocks):
    def __init__(self, n_chains: int) -> None:
        self.lanes = min(LANES, 1 << (n_chains - 1).bit_length())

    def sweep(
        self,
        chains: Chains,
        variant: Variant,
        segments: list[Segments],
        schedule: Schedule,
        recording: Recording,
    ) -> None:
        for sweep in range(schedule.n_sweeps):
            update_segments(chains, variant, RECOMPUTED, segments[0], schedule.only(sweep))


# A block per chain


@inline
def _assign_together(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
    """Every thread of the block makes the same decision, and then they share out the row of weights."""
    if new != old:
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            write(wiring, site, row, old, new)
        change = cast(new - old, wiring.weight.dtype)
        for column in range(cuda.threadIdx.x, wiring.pitch & -LANES, cuda.blockDim.x):
            at = site.sums_offset + column
            store(
                site.sums,
                at,
                gather(site.sums, at) + change * gather(wiring.weight, row * wiring.pitch + column),
            )
        cuda.syncthreads()


_TOGETHER = Access("together", kept_sum, _assign_together)


@inline
def _refresh(wiring: Wiring, site: Site, n_rows: int) -> None:
    for column in range(cuda.threadIdx.x, n_rows, cuda.blockDim.x):
        total = cast(0, wiring.weight.dtype)
        for row in range(n_rows):
            total = cast(
                total + read(site, row) * gather(wiring.weight, row * wiring.pitch + column),
                wiring.weight.dtype,
            )
        store(site.sums, site.sums_offset + column, total)


def _noise_filler(draw: Function) -> Function:
    @inline
    def fill_noise(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        for row in range(segments[segment, FIRST] + skip, segments[segment, STOP], step):
            store(site.noise, row, draw(key, cast(row, uint32)))

    return fill_noise


@functools.cache
def chain_kernel(variant: Variant, dtype: Any, in_shared_memory: bool) -> Function:
    visit = visitor(variant, _TOGETHER, buffered=in_shared_memory)
    fill_noise = by_kind([_noise_filler(variant.noise_of(kind)) for kind in variant.kinds])
    sums_per_noise = 4 / np.dtype(dtype).itemsize
    numerator, denominator = sums_per_noise.as_integer_ratio()

    def sweep_chain(
        wiring: Wiring, chains: Buffers, segments: Any, schedule: Schedule, is_stale: bool
    ) -> None:
        chain, thread, step, n_rows = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x, chains.n_rows
        offset = chain * n_rows
        if in_shared_memory:
            # One region holds a float32 of noise per row, and after them the sums.
            noise, sums = cuda.shared.array(0, float32), cuda.shared.array(0, dtype)
            after_noise = n_rows * numerator // denominator
            site = Site(
                chains.state, chains.pinned, offset, 1, 0, sums, noise, after_noise, uint32(0), (0, 0)
            )
            for row in range(thread, n_rows, step):
                store(sums, site.sums_offset + row, gather(chains.sums, offset + row))
        else:
            site = _site(chains, chain, 1)
        for sweep in range(schedule.n_sweeps):
            cuda.syncthreads()
            if (is_stale and sweep == 0) or (schedule.first_sweep + sweep + 1) % REFRESH == 0:
                _refresh(wiring, site, n_rows)
            key, beta = sweep_key(chains, schedule, sweep, chain, 0), sweep_beta(schedule, sweep, chain, 0)
            if in_shared_memory:
                for segment in range(len(segments)):
                    fill_noise(wiring, site, segments, segment, key, beta, thread, step)
            cuda.syncthreads()
            for segment in range(len(segments)):
                visit(wiring, site, segments, segment, key, beta, 0, 1)
        if in_shared_memory:
            for row in range(thread, n_rows, step):
                store(chains.sums, offset + row, gather(site.sums, site.sums_offset + row))

    return cuda.jit(sweep_chain, launch_bounds=THREADS)


class ChainPerBlock(Loop):
    def sweep(
        self,
        chains: Chains,
        variant: Variant,
        segments: list[Segments],
        schedule: Schedule,
        recording: Recording,
    ) -> None:
        plan, dtype = chains.plan, chains.plan.precision.weight
        n_bytes = plan.n_rows * (4 + np.dtype(dtype).itemsize)
        fits = n_bytes <= SHARED_BYTES
        # Every warp repeats every decision, so a block is only as large as a row of weights repays.
        n_threads = min(THREADS, padded(plan.n_rows // 16, LANES))
        arguments = plan.wiring, chains.buffers, segments[0].table, schedule, chains.current_side is None
        launch(chain_kernel(variant, dtype, fits), chains.n_chains, n_threads, n_bytes * fits, *arguments)
        if schedule.n_sweeps:
            chains.current_side = 0

    def pairwise_energies(self, chains: Chains) -> Array:
        access = _FROM_MATRIX if chains.current_side is None else GIVEN
        return energies(chains, access, chains.plan.sides[0], 0.5)


@inline
def _sum_matrix_row(wiring: Wiring, site: Site, row: int) -> Value:
    total = 0.0
    for column in range(wiring.pitch & -LANES):
        total += read(site, column) * np.float64(gather(wiring.weight, row * wiring.pitch + column))
    return total


_FROM_MATRIX = Access("from matrix", _sum_matrix_row, write)


# Energies


@functools.cache
def _partial_energy(access: Access) -> Function:
    energy = pairwise_energy(access)

    @inline
    def partial_energy(
        part: int,
        chain: int,
        wiring: Wiring,
        chains: Buffers,
        first_coupled: int,
        stop_coupled: int,
        share: float,
        out: Any,
    ) -> None:
        first = part * ENERGY_ROWS
        stop = min(first + ENERGY_ROWS, chains.n_rows)
        site = _site(chains, chain, chains.lanes)
        out[part * chains.n_chains + chain] = energy(
            wiring, site, first, stop, first_coupled, stop_coupled, share
        )

    return partial_energy


def energies(chains: Chains, access: Access, coupled: range, share: float) -> Array:
    """Threads add up runs of rows, and the host adds up those, in a fixed order."""
    device, n_parts = chains.plan.device, -(-chains.plan.n_rows // ENERGY_ROWS)
    parts = device.zeros(n_parts * chains.n_chains, np.float64)
    arguments = chains.plan.wiring, chains.buffers, coupled.start, coupled.stop, share, parts
    device.for_each(_partial_energy(access), range(n_parts), chains.n_chains, *arguments)
    return device.download(parts).reshape(n_parts, chains.n_chains).sum(axis=0)
