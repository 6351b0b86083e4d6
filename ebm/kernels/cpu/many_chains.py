"""Sweeps of a sparse model with a chain in each lane of a vector."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy import float32, uint32
from numpy.typing import DTypeLike

from ebm.kernels.access import RECOMPUTED, pairwise_energy
from ebm.kernels.compiler.jit import Function, Value, inline, kernel
from ebm.kernels.compiler.primitives import cast, lanes, load, local_array, store
from ebm.kernels.compiler.vector import WORKING_BYTES
from ebm.kernels.layout import (
    FIRST,
    LANES,
    LOW,
    STOP,
    Buffers,
    Recording,
    Schedule,
    Site,
    Wiring,
    padded,
    site_at,
    spanning,
    sweep_beta,
    sweep_key,
)
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.plan import Plan
from ebm.kernels.rules import GIBBS
from ebm.kernels.structure import FEW_CHAINS
from ebm.kernels.transfer import record
from ebm.kernels.updates import CATEGORICAL, Variant, by_kind, unit_by_unit, updater
from ebm.runtime.checks import Array

NOISE_WIDTH = max(LANES, WORKING_BYTES // 8)
"""A draw is a long chain of dependent steps, so several rows' worth at once keep the CPU busier."""
NOISE_ROWS = 64
NOISE_SIZE, KEYS_SIZE = NOISE_ROWS * LANES, 2 * NOISE_WIDTH
LARGE = 1 << 15
"""From this many rows on, states outgrow the caches, so they are stored as bytes."""
LANE_BITS = LANES.bit_length() - 1


@inline
def _lane_site(chains: Buffers, block: int, noise: Any) -> Site:
    return site_at(chains, block * LANES * chains.n_rows, LANES, lanes(LANES), noise)


@inline
def _repeated(key: Value) -> Value:
    """The chains' keys, once for each row that is drawn at a time."""
    words, wide = local_array(KEYS_SIZE, uint32), lanes(NOISE_WIDTH)
    for lane in range(0, NOISE_WIDTH, LANES):
        store(words, lane, key[0])
        store(words, NOISE_WIDTH + lane, key[1])
    return load(words, 0, wide), load(words, NOISE_WIDTH, wide)


def _lane_visitor(variant: Variant, kind: Any) -> Function:
    if kind == CATEGORICAL:
        return unit_by_unit(updater(variant, kind, RECOMPUTED))
    draw, update = variant.noise_of(kind), updater(variant, kind, RECOMPUTED, buffered=True)

    @inline
    def visit(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        keys, rows_ahead = _repeated(key), lanes(NOISE_WIDTH) >> LANE_BITS
        end, low = segments[segment, STOP], segments[segment, LOW]
        for first in range(segments[segment, FIRST], end, NOISE_ROWS):
            stop = min(first + NOISE_ROWS, end)
            for row in range(first, stop, NOISE_WIDTH // LANES):
                store(site.noise, (row - first) * LANES, draw(keys, rows_ahead + cast(row, uint32)))
            rows = spanning(site, first, stop)
            for row in range(first, stop):
                update(wiring, rows, row, 1, low, key, beta)

    return visit


@functools.cache
def _lane_kernel(variant: Variant) -> Function:
    visit = by_kind([_lane_visitor(variant, kind) for kind in variant.kinds])

    def sweep_lanes(
        wiring: Wiring,
        chains: Buffers,
        segments: Array,
        schedule: Schedule,
        recording: Recording,
        first: int,
        stop: int,
    ) -> None:
        noise = local_array(NOISE_SIZE, float32)
        for block in range(first, stop):
            site, chain = _lane_site(chains, block, noise), block * LANES
            for sweep in range(schedule.n_sweeps):
                key = sweep_key(chains, schedule, sweep, chain, site.like)
                beta = sweep_beta(schedule, sweep, chain, site.like)
                for segment in range(len(segments)):
                    visit(wiring, site, segments, segment, key, beta, 0, 1)
                record(chains, recording, sweep, chain, chain + LANES)

    return kernel(sweep_lanes, variant, cache=variant.is_built_in, allocates=not variant.is_built_in)


_recomputed_energy = pairwise_energy(RECOMPUTED)


@kernel
def _lane_energies(wiring: Wiring, chains: Buffers, energies: Array, first: int, stop: int) -> None:
    for block in range(first, stop):
        site, n_rows = _lane_site(chains, block, chains.sums), chains.n_rows
        store(energies, block * LANES, _recomputed_energy(wiring, site, 0, n_rows, 0, n_rows, 0.5))


def suits(plan: Plan, n_chains: int) -> bool:
    variant = plan.variant(GIBBS, pinned=False)
    # The user's code runs lane by lane, so an idle lane costs as much as a busy one.
    fewest = FEW_CHAINS if variant.is_built_in else LANES // 2
    return plan.storage == "sparse" and n_chains >= fewest and not variant.slices


class ChainPerLane(Loop):
    lanes = LANES
    keeps_sums = False
    records = True

    def state_dtype(self, plan: Plan) -> DTypeLike:
        return plan.narrowest_state if plan.n_rows >= LARGE else plan.precision.weight

    def sweep(self, chains: DeviceChains, request: SweepRequest) -> None:
        variant, segments, schedule, recording = request
        arguments = chains.plan.wiring, chains.buffers, segments[0].table, schedule, recording
        self._in_parts(chains, functools.partial(_lane_kernel(variant), *arguments), schedule.n_sweeps)

    def pairwise_energies(self, chains: DeviceChains) -> Array:
        energies = np.empty(padded(chains.n_chains, LANES))
        task = functools.partial(_lane_energies, chains.plan.wiring, chains.buffers, energies)
        self._in_parts(chains, task, 1)
        return energies[: chains.n_chains]

    def _in_parts(self, chains: DeviceChains, task: Function, n_sweeps: int) -> None:
        n_slots = padded(chains.n_chains, LANES)
        chains.plan.device.in_parts(task, n_slots // LANES, chains.plan.work * n_slots * n_sweeps)
