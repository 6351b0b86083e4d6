"""The distributions that lead from independent units to a model, and weighted walks along them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.units import is_tabular
from ebm.inference import exact
from ebm.inference.ais.schedule import AnnealingSchedule
from ebm.kernels import remote
from ebm.kernels.chains import Chains
from ebm.kernels.device import Device
from ebm.kernels.plan import Plan
from ebm.kernels.rules import GIBBS
from ebm.runtime.checks import Array
from ebm.runtime.pacing import Pacer
from ebm.runtime.seeds import stream

BATCH_ENTRIES = 1 << 20
"""Rows of clamps are annealed in batches of about this many chains times features."""

Tick = Callable[[int], None]
"""Called every few milliseconds with the number of sweeps of single chains since the last call."""


class Walk(NamedTuple):
    """One passage along the path. Arrays begin with the axes (n_rows, n_chains)."""

    log_weights: Array
    """Their weights have the mean Z, for the model with penalties in place of forbidden entries."""
    allowed: Array
    """Which chains ended in a state that pays no penalty."""
    states: Array
    open_share: Array
    """For each row, the share of q_0 that no compiled factor forbids."""
    variances: Array
    """How much of the log weights' variance arose in each stretch of the schedule."""

    @property
    def counted(self) -> Array:
        """The log weights for the model itself, in which forbidden states have none."""
        return np.where(self.allowed, self.log_weights, -np.inf)

    def pooled_with(self, other: Walk) -> Walk:
        """Both sets of chains as one. They must have taken the same path."""
        joined = [np.concatenate(pair, axis=1) for pair in zip(self[:3], other[:3], strict=True)]
        share = other.allowed.shape[1] / joined[0].shape[1]
        return Walk._make(joined + [a + share * (b - a) for a, b in zip(self[3:], other[3:], strict=True)])


@dataclass
class Path:
    """``q_t = q_0 ** (1 - t) * p ** t``, where q_0 has independent units with the log-odds `anchor`.

    A forbidden table entry costs `penalty` nats in p, so that chains can cross it on the way.
    Each of the `rows` of clamps, with NaN for free units, gets up to `n_chains` chains.
    """

    model: Model
    device: Device
    rows: Array
    n_chains: int
    beta: float
    anchor: Array
    penalty: float

    def __post_init__(self) -> None:
        self.is_free = np.asarray(np.isnan(self.rows).any(axis=0))
        step = max(1, BATCH_ENTRIES // (self.n_chains * self.model.n_features))
        self.batches = [slice(first, first + step) for first in range(0, len(self.rows), step)]
        size = min(len(self.rows), step) * self.n_chains
        beta, anchor, penalty = self.beta, self.anchor / self.beta, self.penalty / self.beta
        self.plan = Plan(
            self.model, self.device, size, clamped=~self.is_free, beta=beta, anchor=anchor, penalty=penalty
        )
        self.hard_tables = [factor for factor in self.plan.tabular if np.isinf(factor.table).any()]

    def forward(
        self, schedule: AnnealingSchedule, n_chains: int, seed: np.random.SeedSequence, tick: Tick
    ) -> Walk:
        """Anneal exact draws from q_0 to the model."""
        walks = []
        for number, batch in enumerate(self.batches):
            rows = self.rows[batch]
            chains = self._start(rows, n_chains, stream(seed, number))
            # No penalty softens a compiled factor, so chains that start where it forbids count for nothing.
            is_open = self._obey(chains, self.plan.compiled).reshape(len(rows), -1)
            gains = self._walk(chains, schedule, tick).reshape(-1, *is_open.shape)
            log_weights = np.where(is_open, gains.sum(axis=0) + self._log_start(rows)[:, None], -np.inf)
            allowed = is_open & self._obey(chains, self.hard_tables).reshape(is_open.shape)
            counts = is_open | ~is_open.any(axis=1, keepdims=True)
            spread = gains - gains.mean(axis=2, keepdims=True, where=counts)
            variances = (spread**2 * is_open).mean(axis=2).T
            states = chains.states.reshape(*is_open.shape, -1)
            walks.append((log_weights, allowed, states, is_open.mean(axis=1), variances))
        *by_row, variances = map(np.concatenate, zip(*walks, strict=True))
        return Walk._make([*by_row, variances.mean(axis=0)])

    def backward(
        self, schedule: AnnealingSchedule, states: Array, seed: np.random.SeedSequence, tick: Tick
    ) -> Array:
        """Run back from `states` (n_rows, n, n_units). For draws from the model, the mean weight is 1 / Z."""
        log_weights = np.empty(states.shape[:2])
        for number, batch in enumerate(self.batches):
            rows = self.rows[batch]
            chains = self._chains(rows, states.shape[1], stream(seed, number))
            chains.states = states[batch].reshape(chains.n_chains, -1)
            gains = self._walk(chains, schedule.reversed(), tick).sum(axis=0)
            log_weights[batch] = gains.reshape(len(rows), -1) - self._log_start(rows)[:, None]
        return log_weights

    def _chains(self, rows: Array, n_chains: int, seed: np.random.SeedSequence) -> Chains:
        clamp = rows if len(rows) == 1 else rows.repeat(n_chains, axis=0)
        return Chains(self.plan, len(rows) * n_chains, seed, clamp)

    def _start(self, rows: Array, n_chains: int, seed: np.random.SeedSequence) -> Chains:
        chains = self._chains(rows, n_chains, seed)
        if not self.plan.compiled:
            chains.sweep(GIBBS, np.zeros(1))
            return chains
        # Next to a compiled factor, one update is not an independent draw.
        base = self.model.copy()
        base.terms = [term for group in base.groups.values() for term in group.terms]
        for group in base.groups.values():
            bias = self.anchor[group.columns] / self.beta
            group.bias.parameters = bias.reshape(group.bias.parameters.shape)
        states = exact.sample(base, n_chains, beta=self.beta, clamp=rows, seed=chains.rng)
        chains.states = states.reshape(chains.n_chains, -1)
        return chains

    def _log_start(self, rows: Array) -> Array:
        """log Z of q_0 for each row of clamps."""
        total = np.zeros(len(rows))
        for group in self.model.groups.values():
            units, field, values = group.units, self.anchor[group.columns], rows[:, group.indices]
            free = np.isnan(values)
            total += free @ units.log_normaliser(field, self.beta)
            total += np.nan_to_num(units.features(values)) @ field
            if not is_tabular(units):
                total -= self.beta * units.energy(values).sum(axis=1, where=~free)
        return total

    def _obey(self, chains: Chains, factors: Sequence[Factor]) -> Array:
        """Which chains are in a state that none of these factors forbids."""
        obey = np.ones(chains.n_chains, dtype=bool)
        if factors:
            x = self.model.features(chains.states)
            obey &= np.isfinite(sum(factor.energy(x) for factor in factors))
        return obey

    def _walk(self, chains: Chains, schedule: AnnealingSchedule, tick: Tick) -> Array:
        """The log weight that each chain gains in each stretch: (n_stretches, n_chains)."""
        betas, stretches = self.beta * schedule.levels, schedule.stretches()
        stretch_of = np.repeat(np.arange(len(stretches)), [len(stretch) for stretch in stretches])
        firsts, gains = np.r_[0, schedule.sweeps.cumsum()], np.zeros((len(stretches), chains.n_chains))
        for sweeps in Pacer(self.plan.device, chains.work).steps(int(firsts[-1])):
            levels = firsts.searchsorted(np.arange(sweeps.start, sweeps.stop), side="right")
            steps = np.arange(*firsts.searchsorted([sweeps.start, sweeps.stop]))
            energies = remote.apply(chains, _weigh_and_sweep, betas[levels], firsts[steps] - sweeps.start)
            np.subtract.at(gains, stretch_of[steps], (betas[steps + 1] - betas[steps])[:, None] * energies)
            tick((sweeps.stop - sweeps.start) * chains.n_chains)
        self.plan.forbidding_function()
        return gains


def _weigh_and_sweep(chains: Chains, betas: Array, marks: Array) -> Array:
    """Sweep through `betas`. Returns the chains' energies before each of the sweeps `marks`."""
    energies, cuts = np.empty((len(marks), chains.n_chains)), [*marks.tolist(), len(betas)]
    if cuts[0]:
        chains.sweep(GIBBS, np.broadcast_to(betas[0], cuts[0]))
    for row, (first, stop) in zip(energies, itertools.pairwise(cuts), strict=True):
        row[:] = chains.energies()
        chains.sweep(GIBBS, np.broadcast_to(betas[first], stop - first))
    return energies
