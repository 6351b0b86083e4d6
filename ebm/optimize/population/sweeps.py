"""Annealing sweeps for search only. They reuse noise from a pool, which would bias a sampler.

That, and a state of one bit per spin and replica, make them several times as fast as the samplers'.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint32

from ebm.kernels.compiler import primitives
from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.kernels.compiler.primitives import (
    cast,
    fill,
    gather,
    lane_bits,
    lanes,
    load,
    local_array,
    store,
    where,
)
from ebm.kernels.compiler.vector import Vector
from ebm.kernels.noise import exponential, subkey, word
from ebm.kernels.rules import metropolis_accepts
from ebm.optimize.population.glass import Glass
from ebm.runtime.checks import Array

REPLICAS = 32
POOL_BITS = 11
POOL_ROOM = (1 << POOL_BITS) + REPLICAS
POOL_UPDATES = 1 << 14
"""The pool is drawn anew after about this many updates."""


def _bit_lanes(bits: Any) -> Any:
    result = Vector(types.boolean, REPLICAS)

    def emit(context: Any, builder: Any, x: Any) -> Any:
        word = context.cast(builder, x, bits, types.uint32)
        return builder.bitcast(word, ir.VectorType(ir.IntType(1), REPLICAS))

    return result, emit


@primitives.primitive(_bit_lanes)
def bit_lanes(bits: int) -> Value:
    """The inverse of `lane_bits`."""
    return (bits >> np.arange(REPLICAS)) & 1 == 1


class SweepOrder(NamedTuple):
    """A glass in the order of a sweep. Half a spin's field is its `base` plus the weights of set bits."""

    spin: Array
    start: Array
    neighbour: Array
    weight: Array
    base: Array


class DenseWeights(NamedTuple):
    """A flat matrix with padded rows, in which 1 stands for a weight of `unit`."""

    matrix: Array
    n_spins: int
    unit: float


@kernel
def _arrange(glass: Glass, scale: float, rows: SweepOrder) -> None:
    count = 0
    for turn in range(rows.spin.size):
        spin, total = rows.spin[turn], 0.0
        for at in range(glass.start[spin], glass.start[spin + 1]):
            rows.neighbour[count], rows.weight[count] = glass.neighbour[at], glass.weight[at] * scale
            total += rows.weight[count]
            count += 1
        rows.start[turn + 1], rows.base[turn] = count, -total / 2


def arrange(glass: Glass, scale: float, dtype: Any) -> SweepOrder:
    """Equal degrees in a row make the inner loop predictable, and a stride keeps neighbours apart."""
    degree = np.minimum(np.diff(glass.start), 4000).astype(np.uint16)
    order = np.argsort(8 * degree + (np.arange(glass.n_spins) % 7).astype(np.uint16), kind="stable")
    rows = SweepOrder(
        order.astype(np.uint32),
        np.zeros(glass.n_spins + 1, np.int64),
        np.empty(glass.weight.size, np.uint32),
        np.empty(glass.weight.size, dtype),
        np.empty(glass.n_spins, dtype),
    )
    _arrange(glass, scale, rows)
    return rows


@inline
def _flip_costs(rows: SweepOrder, words: Array, turn: int) -> Value:
    """A quarter of what it costs to flip a spin, in each replica."""
    total = fill(gather(rows.base, turn), lanes(REPLICAS))
    for at in range(gather(rows.start, turn), gather(rows.start, turn + 1)):
        is_up = bit_lanes(gather(words, gather(rows.neighbour, at)))
        total = where(is_up, total + gather(rows.weight, at), total)
    return where(bit_lanes(gather(words, gather(rows.spin, turn))), total, 0 - total)


@inline
def _fill_pool(pool: Array, key: Value) -> None:
    like = lanes(REPLICAS)
    keys = fill(key[0], like), fill(key[1], like)
    for at in range(0, POOL_ROOM, REPLICAS):
        store(pool, at, exponential(keys, like + uint32(at)))


@inline
def _next_noise(pool: Array, place: Value) -> tuple[Value, Value]:
    """A run of the pool that a linear congruential generator picks, and that generator's new state."""
    place = cast(place * 1664525 + 1013904223, uint32)
    return load(pool, place >> (32 - POOL_BITS), lanes(REPLICAS)), place


@kernel
def sweep(rows: SweepOrder, block: tuple[Array, tuple[int, int]], betas: Array) -> None:
    """Metropolis sweeps with a replica in each lane. `block` is their words and a random key."""
    words, key = block
    pool, age = local_array(POOL_ROOM, float32), POOL_UPDATES
    for number in range(betas.size):
        own = subkey(key, number)
        if age >= POOL_UPDATES:
            _fill_pool(pool, own)
            age = 0
        age += rows.spin.size
        beta, place = cast(4 * betas[number], rows.weight.dtype), word(own, uint32(0xFFFFFFFF))
        for turn in range(rows.spin.size):
            noise, place = _next_noise(pool, place)
            flips = metropolis_accepts(cast(_flip_costs(rows, words, turn) * beta, float32), noise)
            spin = gather(rows.spin, turn)
            store(words, spin, gather(words, spin) ^ lane_bits(flips))


@inline
def _add_row(matrix: Array, row: int, times: Value, fields: Array) -> None:
    for column in range(0, fields.size, REPLICAS):
        weights = cast(load(matrix, row * fields.size + column, lanes(REPLICAS)), fields.dtype)
        store(fields, column, load(fields, column, lanes(REPLICAS)) + weights * times)


@kernel
def sweep_dense(dense: DenseWeights, replica: tuple[Array, Array, tuple[int, int]], betas: Array) -> None:
    """Metropolis sweeps of one replica that keeps its fields, and scans a vector at a time for flips."""
    (matrix, n_spins, unit), (spins, fields, key) = dense, replica
    pool, like = local_array(POOL_ROOM, float32), lanes(REPLICAS)
    for number in range(betas.size):
        own = subkey(key, number)
        if number % (1 + POOL_UPDATES // n_spins) == 0:
            _fill_pool(pool, own)
        beta, place = float32(2 * betas[number] * unit), word(own, uint32(0xFFFFFFFF))
        for first in range(0, n_spins, REPLICAS):
            noise, place = _next_noise(pool, place)
            waiting = (1 << min(REPLICAS, n_spins - first)) - 1
            while True:
                costs = cast(load(fields, first, like) * load(spins, first, like), float32) * beta
                flips = lane_bits(metropolis_accepts(costs, noise)) & waiting
                if not flips:
                    break
                spin = first + trailing_zeros(flips)
                waiting &= -2 << (spin - first)
                store(spins, spin, -gather(spins, spin))
                _add_row(matrix, spin, 2 * gather(spins, spin), fields)


@kernel
def fill_fields(matrix: Array, n_spins: int, spins: Array, fields: Array) -> None:
    """Add to `fields` what `spins` give rise to."""
    for spin in range(n_spins):
        _add_row(matrix, spin, gather(spins, spin), fields)


@kernel
def energies(rows: SweepOrder, words: Array, out: Array) -> None:
    total = fill(0.0, lanes(REPLICAS))
    for turn in range(rows.spin.size):
        total -= cast(_flip_costs(rows, words, turn), np.float64)
    store(out, 0, total)


@kernel
def copy_replicas(words: Array, sources: Array, out: Array) -> None:
    """Replica r of `out` becomes replica `sources[r]` of `words`, or stays if that is past the last."""
    own = load(sources, 0, lanes(REPLICAS))
    masks = where(own < REPLICAS, fill(uint32(1), own) << (own & (REPLICAS - 1)), uint32(0))
    kept = lane_bits(masks == 0)
    for spin in range(words.size):
        store(out, spin, lane_bits((masks & gather(words, spin)) != 0) | (gather(out, spin) & kept))
