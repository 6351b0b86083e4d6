"""Combine good states into a better one (after Houdayer and Martin's genetic renormalisation, 1999).

Where a few states agree on how neighbouring spins lie, those spins are tied into one piece. The
pieces form a far smaller glass, in which one flip moves a whole piece, and which is solved in turn.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.glass.graph import Glass, contract, eliminate, energy, pieces, restore, strongest_ties
from ebm.optimize.quadratic.replicas import QUENCH, Landscape, Packed, random_words

LEAST_ELIMINATED = 0.02
SHRINKAGE = 0.3
"""As many states are merged at once as leave at most this share of the spins."""
INNER_SWEEPS, INNER_STATES, SMALL = 100, 8, 60


def merge(
    glass: Glass,
    best: Array,
    words: Array,
    lanes: list[int],
    rng: np.random.Generator,
    go_on: Callable[[], bool],
) -> Array:
    """A state at least as good as `best`, with whatever the `lanes` of `words` do better."""
    count, most = 4, max(SHRINKAGE * glass.n_spins, min(SMALL, glass.n_spins - 1))
    may_grow = True
    while lanes and go_on():
        mask = np.uint32(sum(1 << number for number in lanes[:count]))
        label, n_pieces = pieces(glass, (words ^ -best) & mask)
        if n_pieces > most and count > 1:
            count, may_grow = count * 2 // 3, False
            continue
        if n_pieces < most / 2 and count < len(lanes) and may_grow:
            count *= 2
            continue
        lanes = lanes[count:]
        best = _move_pieces(glass, best, label, n_pieces, rng, go_on)
    return best


def coarsen(landscape: Landscape, best: Array, rng: np.random.Generator, go_on: Callable[[], bool]) -> Array:
    """Where weights differ vastly, strong ones freeze long before weak ones count. So tie spins by those."""
    if not (landscape.is_uneven and go_on()):
        return best
    return _move_pieces(landscape.glass, best, *strongest_ties(landscape.glass, best), rng, go_on)


def _move_pieces(
    glass: Glass,
    best: Array,
    label: Array,
    n_pieces: int,
    rng: np.random.Generator,
    go_on: Callable[[], bool],
) -> Array:
    if not 1 < n_pieces < glass.n_spins:
        return best
    small = contract(glass, label, n_pieces, best)
    kept = _solve(small, rng, go_on)
    return best ^ (1 - kept)[label] if energy(small, kept) <= energy(small, np.ones_like(kept)) else best


def _solve(glass: Glass, rng: np.random.Generator, go_on: Callable[[], bool]) -> Array:
    core, rounds = eliminate(glass, LEAST_ELIMINATED)
    if not core.weight.size:
        return restore(rounds, np.ones(core.n_spins, np.uint32))
    landscape = Landscape(core)
    replicas = Packed(landscape, random_words(1, core.n_spins, rng), Cpu(1))
    replicas.sweep(
        np.r_[landscape.betas(np.arange(INNER_SWEEPS) / INNER_SWEEPS), landscape.cold * QUENCH], rng
    )
    first, *others = replicas.precise_energies().argsort(kind="stable").tolist()
    best = replicas.state(first)
    if core.n_spins > SMALL:
        best = merge(core, best, replicas.words[0], others[:INNER_STATES], rng, go_on)
    return restore(rounds, coarsen(landscape, best, rng, go_on))
