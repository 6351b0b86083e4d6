"""The GPU's loops over a sparse model, and what its other loops share with them."""

from __future__ import annotations

import functools
from typing import Any

from numpy import int32
from numpy.typing import DTypeLike

from ebm.kernels.access import Access, pairwise_energy, read, write
from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.compiler.primitives import cast, gather, where
from ebm.kernels.cuda.driver import Kernel, cuda, launch
from ebm.kernels.layout import (
    ENERGY_ROWS,
    FIRST,
    STOP,
    WIDTH,
    Buffers,
    Schedule,
    Site,
    Wiring,
    site_of,
    sweep_beta,
    sweep_key,
)
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.plan import Plan, Segments
from ebm.kernels.updates import Variant, visitor
from ebm.runtime.checks import Array

THREADS = 256
MAX_THREADS = 1024
"""A block this large leaves each thread 64 registers, which only the plainest update fits."""
MAX_GRID_HEIGHT = 65_535
BATCH = 4


@inline
def _sum_in_batches(wiring: Wiring, site: Site, row: int) -> Value:
    """A batch has no branch in it, so its loads are all under way at once. Zeros fill up the last."""
    at, last = gather(wiring.start, row), cast(gather(wiring.start, row + 1) - 1, int32)
    dtype = wiring.weight.dtype
    total = cast(0, dtype)
    while at <= last:
        for ahead in range(BATCH):
            entry = min(cast(at + ahead, int32), last)
            weight = where(entry == cast(at + ahead, int32), gather(wiring.weight, entry), cast(0, dtype))
            total = cast(total + cast(read(site, gather(wiring.neighbour, entry)), dtype) * weight, dtype)
        at = cast(at + BATCH, int32)
    return total


_BATCHED = Access("batched", _sum_in_batches, write)


def _unit_counts(segments: Segments) -> list[int]:
    return ((segments.host[:, STOP] - segments.host[:, FIRST]) // segments.host[:, WIDTH]).tolist()


@functools.cache
def _block_kernel(variant: Variant) -> Kernel:
    visit = visitor(variant, _BATCHED)

    def sweep_blocks(wiring: Wiring, chains: Buffers, segments: Any, schedule: Schedule) -> None:
        chain = cuda.blockIdx.x * chains.lanes + cuda.threadIdx.x
        site = site_of(chains, chain)
        for sweep in range(schedule.n_sweeps):
            key, beta = sweep_key(chains, schedule, sweep, chain, 0), sweep_beta(schedule, sweep, chain, 0)
            for segment in range(len(segments)):
                if chain < chains.n_chains:
                    visit(wiring, site, segments, segment, key, beta, cuda.threadIdx.y, cuda.blockDim.y)
                cuda.syncthreads()

    return Kernel(sweep_blocks, MAX_THREADS if variant.is_plain else THREADS)


class Blocks(Loop):
    """A block owns `lanes` chains for many sweeps. Its threads share out each colour's units."""

    keeps_sums = False

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes

    def state_dtype(self, plan: Plan) -> DTypeLike:
        # A byte each keeps forty million values in an H100's second-level cache.
        return plan.narrowest_state

    def sweep(self, chains: DeviceChains, request: SweepRequest) -> None:
        kernel = _block_kernel(request.variant)
        shape = self.lanes, min(kernel.max_threads // self.lanes, max(_unit_counts(request.segments[0])))
        arguments = chains.plan.wiring, chains.buffers, request.segments[0].table, request.schedule
        launch(kernel, -(-chains.n_chains // self.lanes), shape, 0, *arguments)

    def pairwise_energies(self, chains: DeviceChains) -> Array:
        return energies(chains, _BATCHED, chains.plan.sides[0], 0.5)


@functools.cache
def _segment_kernel(variant: Variant, access: Access) -> Kernel:
    visit = visitor(variant, access)

    def update_segment(
        wiring: Wiring, chains: Buffers, segments: Any, segment: int, schedule: Schedule, n_slots: int
    ) -> None:
        # Neighbouring threads take neighbouring addresses: lanes first, then units.
        chain = cuda.blockIdx.x * chains.lanes + cuda.threadIdx.x
        slot = cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y
        if slot < n_slots and chain < chains.n_chains:
            key, beta = sweep_key(chains, schedule, 0, chain, 0), sweep_beta(schedule, 0, chain, 0)
            visit(wiring, site_of(chains, chain), segments, segment, key, beta, slot, n_slots)

    return Kernel(update_segment, THREADS)


def update_segments(
    chains: DeviceChains, variant: Variant, access: Access, segments: Segments, schedule: Schedule
) -> None:
    """One sweep over the segments, each in a launch of its own."""
    lanes, kernel = chains.buffers.lanes, _segment_kernel(variant, access)
    for segment, n_units in enumerate(_unit_counts(segments)):
        height = min(THREADS // lanes, n_units)
        n_slots = min(n_units, MAX_GRID_HEIGHT * height)
        grid = -(-chains.n_chains // lanes), -(-n_slots // height)
        arguments = chains.plan.wiring, chains.buffers, segments.table, segment, schedule, n_slots
        launch(kernel, grid, (lanes, height), 0, *arguments)


class LaunchPerColour(Blocks):
    """A launch for each colour, with a thread for each unit and chain."""

    def sweep(self, chains: DeviceChains, request: SweepRequest) -> None:
        for sweep in range(request.schedule.n_sweeps):
            update_segments(
                chains, request.variant, _BATCHED, request.segments[0], request.schedule.only(sweep)
            )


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
        site = site_of(chains, chain)
        out[part * chains.n_chains + chain] = energy(
            wiring, site, first, stop, first_coupled, stop_coupled, share
        )

    return partial_energy


def energies(chains: DeviceChains, access: Access, coupled: range, share: float) -> Array:
    return chains.sum_by_rows(_partial_energy(access), coupled.start, coupled.stop, share)
