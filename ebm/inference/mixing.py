"""Burn chains in until they agree with each other, moving from Gibbs to tempering if they will not."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.terms import row_chunks
from ebm.kernels.chains import Chains
from ebm.kernels.pacing import Pacer
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, advance
from ebm.samplers.tempering import ParallelTempering

LOOKS = 32
"""How often a round looks at the chains."""
FIRST_SPACING = 4
AGREED = 1.1
"""Chains agree once the R-hat of every feature, and of the energy, is below this."""
NEGLIGIBLE = 0.01
"""A discrete feature's variance counts as at least this, so that one rare event is no alarm."""
GIBBS_WORK, TEMPERING_WORK = 1e12, 4e12
"""The most effort spent on each, in multiplications: some ten seconds and a minute on two cores."""
CALL_WORK = 5e6
"""What one round of swaps costs besides its sweeps."""
MAX_GIBBS_SPACING = 1 << 12


class MixingError(RuntimeError):
    """The chains do not agree, so their states would not be draws from the model."""


class Mixed(NamedTuple):
    sampler: Sampler
    thin: int
    """About how many sweeps a chain takes to forget its state."""


def burn_in_until_agreed(chains: Chains, beta: float, n_rows: int, report: Callable[..., None]) -> Mixed:
    """Double the run until the chains of each of `n_rows` groups agree, or raise `MixingError`."""
    sampler: Sampler
    for sampler, budget in ((Gibbs(), GIBBS_WORK), (ParallelTempering(), TEMPERING_WORK)):
        pacer, spacing, spent, history = Pacer(chains.plan.device, chains.work), FIRST_SPACING, 0.0, []
        # The first stretch only carries the chains away from where they started.
        advance(sampler, chains, np.broadcast_to(beta, 1))
        for steps in pacer.steps(spacing * LOOKS):
            advance(sampler, chains, np.broadcast_to(beta, steps.stop - steps.start))
        while True:
            moments = _Moments(chains, n_rows)
            for look in range(LOOKS):
                for steps in pacer.steps(spacing):
                    advance(sampler, chains, np.broadcast_to(beta, steps.stop - steps.start))
                moments.add(half=2 * look // LOOKS)
                report((look + 1) / LOOKS, f"burn-in, {type(sampler).__name__}, {spacing * LOOKS:,} sweeps")
            r_hat = moments.worst_r_hat()
            if r_hat < AGREED:
                return Mixed(sampler, math.ceil(spacing * max(1.0, (r_hat**2 - 1) * LOOKS / 2)))
            history.append(r_hat)
            replicas = chains.memory.get("replicas")
            cost = spacing * LOOKS * (chains.work if replicas is None else 2 * replicas.work + CALL_WORK)
            spent, spacing = spent + cost, 2 * spacing
            is_stuck = len(history) > 3 and min(history[-2:]) > max(2.0, 0.9 * history[-4])
            if spent + 2 * cost > budget or (replicas is None and (is_stuck or spacing > MAX_GIBBS_SPACING)):
                break
    raise MixingError(
        f"The chains still disagree (R-hat {r_hat:.2f}) after Gibbs sampling and parallel tempering. "
        "To take their states as they are, or to run for longer, name a sampler: "
        "sampler=ebm.Gibbs() or ebm.ParallelTempering(), with a burn_in of your choice."
    )


class _Moments:
    """Running sums of every feature and of the energy, for each half of each chain's round."""

    def __init__(self, chains: Chains, n_rows: int) -> None:
        self.chains, self.n_rows, model = chains, n_rows, chains.model
        self.floor = np.full(model.n_features + 1, 1e-12)
        for group in model.groups.values():
            if group.units.values:
                self.floor[group.columns] = NEGLIGIBLE * (
                    1 if group.units.width > 1 else np.ptp(group.units.values) ** 2
                )
        self.origin: Array | None = None
        self.sums = np.zeros((2, chains.n_chains, self.floor.size), dtype=np.float32)
        self.squares = np.zeros((n_rows, self.floor.size))

    def add(self, half: int) -> None:
        chains, states, energies = self.chains, self.chains.states, self.chains.energies()
        x = np.empty(self.sums.shape[1:])
        for rows in row_chunks(*x.shape):
            x[rows, :-1] = chains.model.features(states[rows])
        x[:, -1] = energies
        by_row = x.reshape(self.n_rows, -1, self.floor.size)
        if self.origin is None:
            # Sums of differences from a typical value lose no digits to a large mean.
            self.origin = by_row[:, :1].copy()
            self.floor[-1] = (1e-5 * np.abs(energies).max()) ** 2 + 1e-12
        by_row -= self.origin
        self.sums[half] += x
        self.squares += np.einsum("rcf,rcf->rf", by_row, by_row)

    def worst_r_hat(self) -> float:
        means = self.sums.reshape(2, self.n_rows, -1, self.floor.size) / (LOOKS / 2)
        between = means.var(axis=(0, 2), dtype=np.float64)
        mean = means.mean(axis=(0, 2), dtype=np.float64)
        total = self.squares / (LOOKS * means.shape[2]) - mean**2
        within = np.maximum(total - between, 0) * (LOOKS / 2) / (LOOKS / 2 - 1)
        floor = self.floor + np.where(
            np.arange(self.floor.size) == self.floor.size - 1, NEGLIGIBLE * total, 0
        )
        ratios = (total + floor) / (within + floor)
        # Over many rows, chance alone makes a few look bad.
        return float(np.sqrt(np.quantile(ratios.max(axis=1), 0.9)))
