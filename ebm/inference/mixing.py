"""Burn chains in until they agree with each other, moving from Gibbs to tempering if they will not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ebm.inference.agreement import LOOKS, Watch
from ebm.inference.forbidden import require_allowed, require_open_ways
from ebm.kernels.chains import Chains
from ebm.kernels.jit import Stopwatch
from ebm.kernels.pacing import Pacer
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, advance
from ebm.samplers.tempering import WARM_UP, Ladder, ParallelTempering

FEWEST_CHAINS = 8
"""The agreement of fewer means little."""
AGREED = 1.1
"""Chains agree once every R-hat is below this. They have then run ten times as long as they remember."""
STUCK = 2.0
FIRST_SPACING, MAX_GIBBS_SPACING = 2, 1 << 12
GIBBS_SHARE = 0.6
"""Of the time limit."""
RENEWALS = 2
"""Cold replicas that only trade places look like agreement, so each must have melted this often."""
DRAWING_EFFORT, FREE_WORK = 2, 3e10
"""Thinning may take this many times the sweeps of the burn-in, or this many multiplications if more."""
CALL_WORK = 2e6
"""What one round of swaps costs besides its sweeps."""


class MixingError(RuntimeError):
    """The chains do not agree, so their states would not be draws from the model."""


class Mixed(NamedTuple):
    """Chains after a round of `LOOKS` looks, `spacing` sweeps apart."""

    chains: Chains
    sampler: Sampler
    spacing: int
    r_hat: float
    agreed: bool

    def thin(self, n_draws: int) -> int:
        """The sweeps that a chain takes to forget its state, if that many are affordable for each draw."""
        forgetting = self.spacing * np.clip((self.r_hat**2 - 1) * LOOKS / 2, 1, LOOKS)
        replicas = self.chains.memory.get("replicas")
        work = self.chains.work if replicas is None else 2 * replicas.work + CALL_WORK
        effort = DRAWING_EFFORT if self.agreed else 0.25
        affordable = max(effort * 2 * self.spacing * LOOKS, FREE_WORK / work) / n_draws
        return math.ceil(min(forgetting, affordable))


def burn_in_until_agreed(
    chains: Chains,
    new_ladders: Callable[[], Chains],
    beta: float,
    n_rows: int,
    seconds: float,
    report: Callable[..., None],
) -> Mixed:
    """Double the run until the chains of each of `n_rows` groups agree, or return the Gibbs chains."""
    watch, history = Stopwatch(), []
    _disperse(chains)
    for gibbs in _rounds(chains, Gibbs(), beta, n_rows, FIRST_SPACING, report):
        require_open_ways(chains, gibbs.sampler)
        history.append(gibbs.r_hat)
        if gibbs.agreed:
            return gibbs
        is_stuck = len(history) > 3 and min(history[-2:]) > max(STUCK, 0.9 * history[-4])
        if is_stuck or gibbs.spacing >= MAX_GIBBS_SPACING or 2 * watch.seconds > GIBBS_SHARE * seconds:
            break
    require_allowed(chains, chains.states)
    return _tempered(new_ladders(), beta, n_rows, seconds - watch.seconds, report) or gibbs


def _disperse(chains: Chains) -> None:
    """Start some chains in order, all low or all high, which random starts can fail to reach.

    In a model with hidden units those states are rarely modes, and often slow to leave.
    """
    if chains.model.hidden.any():
        return
    states = chains.states
    for group in chains.model.groups.values():
        if group.units.values:
            states[0::FEWEST_CHAINS, group.indices] = min(group.units.values)
            states[1::FEWEST_CHAINS, group.indices] = max(group.units.values)
    chains.states = states


def _tempered(
    chains: Chains, beta: float, n_rows: int, seconds: float, report: Callable[..., None]
) -> Mixed | None:
    watch, sampler = Stopwatch(), ParallelTempering()
    ladder, betas = Ladder(sampler, chains), np.full(chains.n_chains, beta)
    for done in range(WARM_UP):
        began = watch.seconds
        ladder.step(betas)
        report(done / WARM_UP, f"tuning a ladder of {ladder.n_rungs} temperatures")
        # At best, a round trip takes two swaps per rung, times the refusals along the way.
        fewest_steps = RENEWALS * ladder.n_rungs**2
        pace = min(watch.seconds - began, watch.seconds / (done + 1))
        if watch.seconds + fewest_steps * pace > seconds:
            return None
    for mixed in _rounds(chains, sampler, beta, n_rows, WARM_UP // LOOKS // 2, report):
        if mixed.agreed and ladder.renewals >= RENEWALS:
            return mixed
        if 2 * watch.seconds > seconds:
            break
    return None


def _rounds(
    chains: Chains, sampler: Sampler, beta: float, n_rows: int, spacing: int, report: Callable[..., None]
) -> Iterator[Mixed]:
    """Ever longer rounds. The first only shows where to look, and is not reported."""
    pacer, watch, first = Pacer(chains.plan.device, chains.work), Watch(chains, n_rows), spacing
    while True:
        for look in range(LOOKS):
            for steps in pacer.steps(spacing):
                advance(sampler, chains, np.broadcast_to(beta, steps.stop - steps.start))
            watch.look()
            report((look + 1) / LOOKS, f"burn-in, {type(sampler).__name__}, {spacing * LOOKS:,} sweeps")
        r_hat = watch.r_hat()
        if spacing > first:
            yield Mixed(chains, sampler, spacing, r_hat, r_hat < AGREED)
        spacing *= 2
