"""Combine good states into a better one (after Houdayer and Martin's genetic renormalisation, 1999).

Where a few states agree on how neighbouring spins lie, those spins are tied into one piece. The
pieces form a far smaller glass, in which one flip moves a whole piece, and which is solved in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebm.kernels.cpu.device import Cpu
from ebm.optimize.population.glass import Glass, contract, eliminate, energy, pieces, restore, strongest_ties
from ebm.optimize.population.replicas import QUENCH, BitPackedReplicas, ScaledGlass
from ebm.optimize.sharing import Sharer
from ebm.runtime.checks import Array

LEAST_ELIMINATED = 0.02
SHRINKAGE = 0.3
"""As many states are merged at once as leave at most this share of the spins."""
INNER_SWEEPS, INNER_STATES, SMALL = 100, 8, 60


@dataclass
class Merger:
    rng: np.random.Generator
    may_go_on: Callable[[], bool]

    def merge(self, glass: Glass, best: Array, words: Array, lanes: list[int]) -> Array:
        """A state at least as good as `best`, with whatever the `lanes` of `words` do better."""
        count, most = 4, max(SHRINKAGE * glass.n_spins, min(SMALL, glass.n_spins - 1))
        may_grow = True
        while lanes and self.may_go_on():
            mask = np.uint32(sum(1 << number for number in lanes[:count]))
            label, n_pieces = pieces(glass, (words ^ -best) & mask)
            if n_pieces > most and count > 1:
                count, may_grow = count * 2 // 3, False
                continue
            if n_pieces < most / 2 and count < len(lanes) and may_grow:
                count *= 2
                continue
            lanes = lanes[count:]
            best = self._move_pieces(glass, best, label, n_pieces)
        return best

    def coarsen(self, scaled: ScaledGlass, best: Array) -> Array:
        """Tie spins along their strongest weights, which freeze long before much weaker ones count."""
        if not (scaled.is_uneven and self.may_go_on()):
            return best
        return self._move_pieces(scaled.glass, best, *strongest_ties(scaled.glass, best))

    def _move_pieces(self, glass: Glass, best: Array, label: Array, n_pieces: int) -> Array:
        if not 1 < n_pieces < glass.n_spins:
            return best
        small = contract(glass, label, n_pieces, best)
        kept = self._solve(small)
        return best ^ (1 - kept)[label] if energy(small, kept) <= energy(small, np.ones_like(kept)) else best

    def _solve(self, glass: Glass) -> Array:
        core, rounds = eliminate(glass, LEAST_ELIMINATED)
        if not core.weight.size:
            return restore(rounds, np.ones(core.n_spins, np.uint32))
        scaled = ScaledGlass(core)
        replicas = BitPackedReplicas.random(scaled, 1, self.rng, Sharer(Cpu(1)))
        cooling = scaled.betas(np.arange(INNER_SWEEPS) / INNER_SWEEPS)
        replicas.sweep(np.r_[cooling, scaled.cold * QUENCH], self.rng)
        first, *others = replicas.precise_energies().argsort(kind="stable").tolist()
        best = replicas.state(first)
        if core.n_spins > SMALL:
            best = self.merge(core, best, replicas.words[0], others[:INNER_STATES])
        return restore(rounds, self.coarsen(scaled, best))
