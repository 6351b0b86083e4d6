"""Sweeps of one chain at a time, which keep every weighted sum and pay only for changes."""

from __future__ import annotations

import functools
from itertools import pairwise
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint32

from ebm.kernels.access import GIVEN, Access, entries, kept_sum, pairwise_energy, read, write
from ebm.kernels.compiler.jit import Function, Value, inline, kernel
from ebm.kernels.compiler.primitives import cast, fill, gather, lane_bits, lanes, local_array, store, where
from ebm.kernels.cpu.dense import dense_visitor, spread_row
from ebm.kernels.layout import (
    FIRST,
    KIND,
    LOW,
    PADDING,
    STOP,
    WIDTH,
    Buffers,
    Recording,
    Schedule,
    Site,
    Wiring,
    is_refresh_due,
    site_at,
    sweep_beta,
    sweep_key,
)
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.rules import MEAN
from ebm.kernels.transfer import record
from ebm.kernels.updates import GAUSSIAN, TWO_VALUED, Variant, by_kind, unit_by_unit, updater
from ebm.runtime.checks import Array

DENSE_GROUP, DENSE_TILE = 32, 64
"""This many chains take turns at this many rows of a dense matrix, while those are in the cache."""


@inline
def _spread_sparsely(wiring: Wiring, site: Site, row: int, change: Value) -> None:
    for at in entries(wiring, row):
        target = site.sums_offset + gather(wiring.neighbour, at)
        store(site.sums, target, gather(site.sums, target) + change * gather(wiring.weight, at))


@inline
def _spread_nothing(wiring: Wiring, site: Site, row: int, change: Value) -> None:
    pass


_SPREADS = {"sparse": _spread_sparsely, "dense": spread_row, "layers": _spread_nothing}


@functools.cache
def _one_row(storage: str) -> Access:
    spread = _SPREADS[storage]

    @inline
    def assign(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
        if new != old:
            write(wiring, site, row, old, new)
            spread(wiring, site, row, cast(new - old, wiring.weight.dtype))

    return Access(storage, kept_sum, assign)


@functools.cache
def _many_rows(storage: str) -> Access:
    """Units of one colour decide together. Only the changes branch, so few branches are mispredicted."""
    spread, spreads = _SPREADS[storage], storage != "layers"

    @inline
    def assign(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
        is_inside = (site.across > site.span[0] - row - 1) & (site.across < site.span[1] - row)
        new = where(is_inside, cast(new, site.state.dtype), old)
        write(wiring, site, row, old, new)
        if spreads:
            changes = local_array(PADDING, site.state.dtype)
            store(changes, 0, new - old)
            changed = lane_bits(new != old)
            while changed:
                lane = trailing_zeros(changed)
                spread(wiring, site, row + lane, gather(changes, lane))
                changed &= changed - 1

    return Access(f"{storage} rows", kept_sum, assign)


@inline
def chain_site(chains: Buffers, chain: int, noise: Array) -> Site:
    return site_at(chains, chain * chains.n_rows, 1, 0, noise)


@functools.cache
def _refresher(storage: str) -> Function:
    spread = _SPREADS[storage]

    @inline
    def refresh(wiring: Wiring, site: Site, n_rows: int) -> None:
        for row in range(n_rows):
            store(site.sums, site.sums_offset + row, 0)
        for row in range(n_rows):
            if read(site, row) != 0:
                spread(wiring, site, row, read(site, row))

    return refresh


def _vector_by_vector(update: Function) -> Function:
    @inline
    def visit(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        first, stop, low = segments[segment, FIRST], segments[segment, STOP], segments[segment, LOW]
        across, offset = lanes(PADDING), site.offset
        rows = Site(
            site.state, site.pinned, offset, 1, across, site.sums, site.noise, offset, across, (first, stop)
        )
        keys, betas = (fill(key[0], across), fill(key[1], across)), fill(beta, across)
        # Aligned vectors never reach into the next chain, which another thread may be writing.
        for row in range(first - first % PADDING, stop, PADDING):
            update(wiring, rows, row, 1, low, keys, betas)

    return visit


def _with_noise_drawn_ahead(draw: Function, visit_units: Function) -> Function:
    @inline
    def visit(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        across = lanes(PADDING)
        keys = fill(key[0], across), fill(key[1], across)
        for row in range(segments[segment, FIRST], segments[segment, STOP], PADDING):
            store(site.noise, row, draw(keys, across + cast(row, uint32)))
        visit_units(wiring, site, segments, segment, key, beta, skip, step)

    return visit


@functools.cache
def chain_visitor(variant: Variant, storage: str) -> Function:
    """Like `updates.visitor`, with a vector of units at a time wherever they are independent and alike."""
    return by_kind([_kind_visitor(variant, kind, storage) for kind in variant.kinds])


def _kind_visitor(variant: Variant, kind: Any, storage: str) -> Function:
    if not (variant.has_tables or variant.callees):
        if storage != "dense" and kind in (TWO_VALUED, GAUSSIAN):
            return _vector_by_vector(updater(variant, kind, _many_rows(storage)))
        if storage == "dense" and kind == TWO_VALUED and variant.rule != MEAN:
            return dense_visitor(variant)
    update = updater(variant, kind, _one_row(storage), buffered=True)
    return _with_noise_drawn_ahead(variant.noise_of(kind), unit_by_unit(update))


@functools.cache
def _chain_kernel(variant: Variant, storage: str) -> Function:
    visit, refresh = chain_visitor(variant, storage), _refresher(storage)
    keeps_own_sums = storage != "layers"
    group = DENSE_GROUP if storage == "dense" else 1

    def sweep_chains(
        wiring: Wiring,
        chains: Buffers,
        segments: Array,
        schedule: Schedule,
        recording: Recording,
        is_stale: bool,
        noise: Array,
        first: int,
        stop: int,
    ) -> None:
        for leader in range(first, stop, group):
            end = min(leader + group, stop)
            for sweep in range(schedule.n_sweeps):
                if keeps_own_sums:  # noqa: SIM102 (a test of its own, so that Numba prunes the branch)
                    if is_refresh_due(schedule, sweep, is_stale):
                        for chain in range(leader, end):
                            refresh(wiring, chain_site(chains, chain, noise), chains.n_rows)
                for segment in range(len(segments)):
                    for chain in range(leader, end):
                        key = sweep_key(chains, schedule, sweep, chain, 0)
                        beta = sweep_beta(schedule, sweep, chain, 0)
                        visit(wiring, chain_site(chains, chain, noise), segments, segment, key, beta, 0, 1)
                record(chains, recording, sweep, leader, end)

    return kernel(
        sweep_chains, (variant, storage), cache=variant.is_built_in, allocates=not variant.is_built_in
    )


def sweep_chains(chains: DeviceChains, request: SweepRequest, table: Array, first: int, stop: int) -> None:
    """Run the requested sweeps over the segments in `table`, for the chains from `first` up to `stop`."""
    plan, is_stale = chains.plan, chains.current_side is None
    noise = np.empty(plan.n_rows + PADDING, dtype=float32)
    sweep = _chain_kernel(request.variant, plan.storage)
    sweep(
        plan.wiring, chains.buffers, table, request.schedule, request.recording, is_stale, noise, first, stop
    )


@functools.cache
def _refresh_kernel(storage: str) -> Function:
    refresh = _refresher(storage)

    def refresh_chains(wiring: Wiring, chains: Buffers, first: int, stop: int) -> None:
        for chain in range(first, stop):
            refresh(wiring, chain_site(chains, chain, chains.sums), chains.n_rows)

    return kernel(refresh_chains, storage)


_kept_energy = pairwise_energy(GIVEN)


@kernel
def _kept_energies(
    wiring: Wiring, chains: Buffers, first_row: int, stop_row: int, share: float, out: Array
) -> None:
    for chain in range(chains.n_chains):
        site = chain_site(chains, chain, chains.sums)
        out[chain] = _kept_energy(wiring, site, 0, chains.n_rows, first_row, stop_row, share)


def energies_from_sums(chains: DeviceChains, coupled: range, share: float) -> Array:
    """The energy of all biases, and a share of that of the `coupled` rows' kept sums."""
    energies = np.empty(chains.n_chains)
    _kept_energies(chains.plan.wiring, chains.buffers, coupled.start, coupled.stop, share, energies)
    return energies


@functools.lru_cache(maxsize=64)
def _tiles(segments: tuple[tuple[int, ...], ...]) -> Array:
    """The same segments, cut between units about every `DENSE_TILE` rows."""
    tiles = []
    for segment in segments:
        first, stop, width = segment[FIRST], segment[STOP], segment[WIDTH]
        step = max(1, DENSE_TILE // width) * width
        aligned = first - first % step if width == 1 else first
        cuts = range(aligned + step, stop, step)
        tiles += [(segment[KIND], *span, width, segment[LOW]) for span in pairwise([first, *cuts, stop])]
    return np.array(tiles, dtype=np.int32)


class ChainByChain(Loop):
    """Keeps every sum up to date, so that a unit which stays put costs almost nothing."""

    records = True

    def sweep(self, chains: DeviceChains, request: SweepRequest) -> None:
        table = request.segments[0].table
        if chains.plan.storage == "dense":
            table = _tiles(tuple(map(tuple, table.tolist())))
        task = functools.partial(sweep_chains, chains, request, table)
        chains.plan.device.in_parts(task, chains.n_chains, self._work(chains) * request.schedule.n_sweeps)
        if request.schedule.n_sweeps:
            chains.current_side = 0

    def pairwise_energies(self, chains: DeviceChains) -> Array:
        plan = chains.plan
        if chains.current_side is None:
            task = functools.partial(_refresh_kernel(plan.storage), plan.wiring, chains.buffers)
            plan.device.in_parts(task, chains.n_chains, self._work(chains))
            chains.current_side = 0
        return energies_from_sums(chains, plan.sides[0], 0.5)

    def _work(self, chains: DeviceChains) -> float:
        # Scalar code does less per cycle than the vector code by which work is measured.
        return chains.plan.work * chains.n_chains * (8 if chains.plan.storage == "sparse" else 1)
