"""One-flip tabu search with restarts near the best state (after Glover, Lü and Hao, 2010).

Weights and fields are integers, so that sums never drift. A move reads one row of the matrix.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import int32, uint32

from ebm.kernels.compiler.jit import Value, inline, kernel
from ebm.kernels.compiler.primitives import cast, fill, gather, lanes, load, local_array, store, where
from ebm.kernels.noise import subkey, word
from ebm.runtime.checks import Array

WIDTH = 16
FOUND = 2 * WIDTH
NEVER = np.iinfo(np.int32).max
"""The padding is tabu until this move, and no real flip costs as much."""
EXTRA_TENURE = 8
PATIENCE, LEAST_PATIENCE = 10, 2000
"""An episode ends after this many moves per spin, or this many in all, without a gain."""

MOVE, ENERGY, LOWEST, EPISODE_LOWEST, EPISODE_END, TENURE, N_COUNTERS = range(7)


class TabuChain(NamedTuple):
    """Energies are halves of the difference from the first state, in the matrix's unit."""

    spins: Array
    fields: Array
    tabu_until: Array
    best: Array
    counters: Array
    key: tuple[int, int]

    @classmethod
    def at(cls, spins: Array, fields: Array, n_spins: int, key: tuple[int, int]) -> TabuChain:
        tabu_until = np.where(np.arange(spins.size) < n_spins, 0, NEVER).astype(np.int32)
        counters = np.zeros(N_COUNTERS, np.int64)
        counters[EPISODE_END] = max(PATIENCE * n_spins, LEAST_PATIENCE)
        counters[TENURE] = 1 + n_spins // 100
        return cls(spins, fields, tabu_until, spins.copy(), counters, key)


@inline
def _flip(matrix: Array, chain: TabuChain, spin: int) -> None:
    fields, like = chain.fields, lanes(WIDTH)
    chain.counters[ENERGY] += chain.spins[spin] * fields[spin]
    chain.spins[spin] = -chain.spins[spin]
    times = int32(2 * chain.spins[spin])
    for column in range(0, fields.size, WIDTH):
        weights = cast(load(matrix, spin * fields.size + column, like), int32)
        store(fields, column, load(fields, column, like) + weights * times)


@inline
def _cheapest_flip(chain: TabuChain, n_spins: int, noise: Value, found: Array) -> Value:
    """Among those that are not tabu, or that beat the best. The scan starts at random, to break ties."""
    size, like, counters = chain.spins.size, lanes(WIDTH), chain.counters
    now = int32(counters[MOVE] + 1)
    record = int32(max(counters[LOWEST] - counters[ENERGY], -NEVER))
    first = (noise >> 8) % (size // WIDTH) * WIDTH
    least, place = fill(int32(NEVER), like), fill(int32(0), like)
    for offset in range(first, first + size, WIDTH):
        column = offset if offset < size else offset - size
        costs = load(chain.spins, column, like) * load(chain.fields, column, like)
        is_allowed = (load(chain.tabu_until, column, like) < now) | (costs < record)
        is_better = is_allowed & (costs < least)
        least, place = where(is_better, costs, least), where(is_better, fill(int32(column), like), place)
    store(found, 0, least)
    store(found, WIDTH, place)
    lowest, spin = int32(NEVER), np.int64(noise % n_spins)
    for turn in range(WIDTH):
        lane = (turn + (noise >> 4)) & (WIDTH - 1)
        is_lower = gather(found, lane) < lowest
        spin = gather(found, WIDTH + lane) + lane if is_lower else spin
        lowest = gather(found, lane) if is_lower else lowest
    return spin


@inline
def _log_uniform(top: float, noise: Value) -> int:
    return int(max(top, 2.0) ** (noise / 2.0**32))


@inline
def _begin_episode(matrix: Array, n_spins: int, chain: TabuChain) -> None:
    """Go back to the best state and flip some spins. No one tenure or number of flips suits all models."""
    key = subkey(chain.key, chain.counters[MOVE])
    chance = 2.0**32 / (1 + _log_uniform(30.0, word(key, uint32(n_spins))))
    for spin in range(n_spins):
        if (chain.spins[spin] != chain.best[spin]) != (word(key, uint32(spin)) < chance):
            _flip(matrix, chain, spin)
    chain.counters[TENURE] = _log_uniform(n_spins / 10, word(key, uint32(n_spins + 1)))
    chain.counters[EPISODE_LOWEST] = chain.counters[ENERGY] + 1


@kernel
def search(matrix: Array, n_spins: int, chain: TabuChain, n_moves: int) -> None:
    counters, found = chain.counters, local_array(FOUND, int32)
    for _ in range(n_moves):
        if counters[MOVE] >= counters[EPISODE_END]:
            _begin_episode(matrix, n_spins, chain)
        noise = np.int64(word(chain.key, uint32(counters[MOVE])))
        spin = _cheapest_flip(chain, n_spins, noise, found)
        _flip(matrix, chain, spin)
        counters[MOVE] += 1
        chain.tabu_until[spin] = counters[MOVE] + counters[TENURE] + noise % EXTRA_TENURE
        if counters[ENERGY] < counters[EPISODE_LOWEST] or counters[MOVE] > counters[EPISODE_END]:
            counters[EPISODE_LOWEST] = counters[ENERGY]
            counters[EPISODE_END] = counters[MOVE] + max(PATIENCE * n_spins, LEAST_PATIENCE)
        if counters[ENERGY] < counters[LOWEST]:
            counters[LOWEST] = counters[ENERGY]
            for column in range(0, chain.spins.size, WIDTH):
                store(chain.best, column, load(chain.spins, column, lanes(WIDTH)))
