"""Contrastive divergence: statistics with the data clamped, less those of the free model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ebm.graph.ergodicity import frozen_by
from ebm.graph.factor_graph import hidden_dependence
from ebm.graph.factors import Factor
from ebm.graph.terms import BuiltIn
from ebm.graph.units import TwoValued
from ebm.kernels.chains import Chains
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.layout import MatrixView, Units, padded
from ebm.kernels.rules import GIBBS, MEAN
from ebm.kernels.weights import Dense
from ebm.learning.kernels import gradients
from ebm.learning.kernels.fused import FusedSteps
from ebm.learning.objectives import chain_states
from ebm.learning.objectives.protocol import Objective, Steps, StepSetup
from ebm.learning.objectives.step_limit import StepLimit
from ebm.learning.streams import INCOMPLETE, NEGATIVE, POSITIVE, PROBES
from ebm.runtime.checks import Array, whole_number
from ebm.runtime.seeds import stream
from ebm.samplers.jumps import ModeJumps, is_keeping_up
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, advance, moves_single_units, require_sampler

MAX_FUSED_WORK = 2e10
"""A longer step goes through Python, where Ctrl-C can reach it."""
ONE_SWEEP = np.ones(1)


@dataclass(frozen=True)
class Contrastive(Objective):
    k: int = 1
    sampler: Sampler = Gibbs()  # noqa: RUF009 (it is frozen)
    positive_sweeps: int = 10
    mean_field: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_sampler(self.sampler)
        for name in ("k", "positive_sweeps"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))

    @property
    def uses_jumps(self) -> bool:
        return isinstance(self.sampler, ModeJumps)

    def steps(self, setup: StepSetup) -> Steps:
        return ContrastiveSteps(self, setup)


@dataclass(frozen=True)
class CD(Contrastive):
    """Contrastive divergence: chains start at each batch of data and take `k` sweeps of `sampler`.

    Where hidden or missing units depend on each other, the positive phase samples them for
    `positive_sweeps` Gibbs sweeps, with the data clamped. With `mean_field`, which is the default
    for a `DBM`, those sweeps set each hidden unit to its mean instead.
    """


@dataclass(frozen=True)
class PCD(Contrastive):
    """Persistent contrastive divergence: as `CD`, but the chains carry on from batch to batch.

    There are `n_chains` of them, by default as many as a batch has rows.
    """

    n_chains: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_chains is not None:
            object.__setattr__(self, "n_chains", whole_number("n_chains", self.n_chains))

    def persistent_chains(self, batch_size: int) -> int:
        return self.n_chains or batch_size


class ContrastiveSteps(Steps):
    """Steps of CD or PCD."""

    def __init__(self, objective: Contrastive, setup: StepSetup) -> None:
        optimizer, _, batch_size, n_chains, seed = setup
        plan, model, device = optimizer.plan, optimizer.plan.model, optimizer.device
        sampler = objective.sampler
        if moves_single_units(sampler) and (factor := frozen_by(model, np.full(model.n_units, np.nan))):
            raise ValueError(
                f"The states that {factor!r} forbids may trap chains that change one unit at a time. "
                "Use sampler=ebm.Exact(), or let a Categorical unit stand for an exactly-one group."
            )
        self.optimizer, self.plan, self.objective = optimizer, plan, objective
        self.batch_size, self.seed = batch_size, seed
        self.is_persistent = isinstance(objective, PCD)
        self.reads_model = not moves_single_units(sampler)
        self.positive = Chains(plan, batch_size, stream(seed, POSITIVE))
        self.incomplete: Chains | None = None
        """Positive chains for batches with missing values, which each row clamps differently."""
        self.negative = Chains(plan, n_chains, stream(seed, NEGATIVE))
        self.has_hidden = bool(model.hidden.any())
        self.is_direct = hidden_dependence(model) is None
        """Whether one sweep of the hidden units is the whole positive phase."""
        # A conditional mean has the same expectation as a draw, with less noise; factors need values.
        takes_means = (
            not model.parts(Factor)
            and all(isinstance(term, BuiltIn) for term in model.terms)
            and all(isinstance(g.units, TwoValued) for g in model.groups.values() if g.hidden)
        )
        self.uses_means = self.has_hidden and self.is_direct and takes_means
        if objective.mean_field and not takes_means:
            raise ValueError(
                "mean_field needs binary or spin hidden units, and no factors or terms of your own"
            )
        is_preferred = getattr(model, "prefers_mean_field", False)
        wanted = is_preferred if objective.mean_field is None else objective.mean_field
        self.mean_field_start = None
        """Where mean field starts for every batch, if the positive phase uses it."""
        if wanted and takes_means and not self.is_direct:
            self.mean_field_start = Chains(plan, batch_size, stream(seed, POSITIVE))
            lowest = [getattr(group.units, "low", 0) for group in model.groups.values()]
            self.mean_field_start.states = np.take(lowest, model.group_of)
        self.means = Chains(plan, n_chains, stream(seed, NEGATIVE)) if self.uses_means else self.negative
        visible = np.flatnonzero(~model.hidden)
        self.columns = Units(*(device.upload(device.download(array)[visible]) for array in plan.units))
        self.is_started = False

        room = padded(batch_size + n_chains)
        self.batch = gradients.Batch(
            features=MatrixView(device.zeros(room * plan.n_rows, optimizer.real), 0, plan.n_rows),
            transposed=MatrixView(device.zeros(room * plan.n_rows, optimizer.real), 0, room),
            shares=device.zeros(room, optimizer.real),
            n_positive=batch_size,
            n_states=batch_size + n_chains,
        )
        self._shares = np.zeros(room)
        self.jumps = sampler if self.is_persistent and isinstance(sampler, ModeJumps) else None
        """Persistent chains jump between steps, which lets the steps themselves be fused."""
        self.sampler = self.jumps.sampler if self.jumps else sampler
        self.limit = None
        if isinstance(sampler, ModeJumps):
            self.limit = StepLimit(self.negative, self.columns, stream(seed, PROBES))
        self.work = float(plan.work) * (self.batch.n_states + objective.k * n_chains + 32)
        self.fused = None
        if isinstance(device, Cpu) and self._can_fuse():
            self.fused = FusedSteps(
                self.positive, self.negative, optimizer.learner, self.batch, device.n_threads
            )

    def _can_fuse(self) -> bool:
        plan = self.plan
        return bool(
            self.uses_means
            and plan.storage == "layers"
            and self.optimizer.is_hidden[plan.sides[1]].all()
            and not self.optimizer.is_hidden[plan.sides[0]].any()
            and self.sampler == Gibbs()
            and plan.variant(GIBBS, pinned=False).is_built_in
            and self.work < MAX_FUSED_WORK
        )

    def tracks_modes(self) -> bool:
        return not self.jumps or is_keeping_up(self.negative)

    def take(self, rows: Array, rates: Array) -> None:
        size = self.batch_size
        self._weigh_rows(min(len(rows), size))
        if self.is_persistent and not self.is_started:
            self._start_chains(rows[:size])
        self.is_started = True
        if self.limit is None:
            self._take_steps(rows, rates)
            return
        n_steps = max(1, self.jumps.sweeps_per_jump // self.objective.k) if self.jumps else 1
        for first in range(0, len(rates), n_steps):
            some, own = rows[first * size : (first + n_steps) * size], rates[first : first + n_steps]
            if self.jumps:
                self.jumps.jump_if_due(self.negative, np.ones(1), self.objective.k * len(own), examples=some)
            with self.limit.steps(own, some) as limited:
                self._take_steps(some, limited)

    def _start_chains(self, batch: Array) -> None:
        device = self.plan.device
        values = device.readable(np.require(batch, self.optimizer.real, ["C", "W"]))
        self.negative.load(
            values, self.columns, device.upload(np.arange(self.negative.n_chains) % len(batch))
        )
        self.negative.sweep(GIBBS, ONE_SWEEP, hidden_only=True)

    def _take_steps(self, rows: Array, rates: Array) -> None:
        device, size = self.plan.device, self.batch_size
        values = device.readable(np.require(rows, self.optimizer.real, ["C", "W"]))
        picks = np.arange(len(rates) * size) % len(rows)
        has_missing = rows.dtype.kind == "f" and bool(np.isnan(rows).any())
        if self.fused and not has_missing:
            self.fused.take(
                values,
                self.columns,
                picks,
                rates.astype(self.optimizer.real),
                self.objective.k,
                self.is_persistent,
            )
            self.optimizer.uncentre()
            return
        placed_picks = device.readable(picks)
        for step, rate in enumerate(rates.tolist()):
            own = slice(step * size, (step + 1) * size)
            is_complete = not (has_missing and np.isnan(rows[own]).any())
            positive = self._positive_phase(values, placed_picks[own], is_complete)
            self._negative_phase(positive)
            self._step(positive, rate)

    def _weigh_rows(self, n_rows: int) -> None:
        """A short batch is filled up with rows that count for nothing."""
        n_free = self.negative.n_chains if self.is_persistent else n_rows
        if self._shares[0] != 1 / n_rows:
            self._shares[:] = 0
            self._shares[:n_rows] = 1 / n_rows
            self._shares[self.batch_size : self.batch_size + n_free] = -1 / n_free
            self.plan.device.overwrite(self.batch.shares, self._shares.astype(self.optimizer.real))

    def _positive_phase(self, values: Any, picks: Any, is_complete: bool) -> Chains:
        chains = self.positive if is_complete else self._pinnable()
        mean_field_start = self.mean_field_start if is_complete else None
        if mean_field_start:
            chains.take(mean_field_start)
        chains.load(values, self.columns, picks)
        if not (is_complete and self.is_direct):
            betas = np.broadcast_to(1.0, self.objective.positive_sweeps)
            chains.sweep(MEAN if mean_field_start else GIBBS, betas, hidden_only=is_complete)
        elif self.has_hidden:
            chains.sweep(MEAN if self.uses_means else GIBBS, ONE_SWEEP, hidden_only=True)
        return chains

    def _pinnable(self) -> Chains:
        if self.incomplete is None:
            self.incomplete = Chains(self.plan, self.batch_size, stream(self.seed, INCOMPLETE), pinnable=True)
        return self.incomplete

    def _negative_phase(self, positive: Chains) -> None:
        if not self.is_persistent:
            self.negative.take(positive)
            if self.uses_means or self.mean_field_start:
                self.negative.sweep(GIBBS, ONE_SWEEP, hidden_only=True)
        advance(self.sampler, self.negative, np.broadcast_to(1.0, self.objective.k))
        if self.uses_means:
            self.means.take(self.negative)
            self.means.sweep(MEAN, ONE_SWEEP, hidden_only=True)

    def _step(self, positive: Chains, rate: float) -> None:
        plan, device, batch, optimizer = self.plan, self.plan.device, self.batch, self.optimizer
        for chains, first in ((positive, 0), (self.means, self.batch_size)):
            features = batch.features.shifted(rows=first)
            chains.for_each(gradients.collect, range(chains.n_chains), plan.n_rows, chains.buffers, features)
        host_gradients = []
        if optimizer.host_terms:
            x = device.download(batch.features.array).reshape(-1, plan.n_rows)[: batch.n_states, plan.row_of]
            shares = self._shares[: batch.n_states]
            host_gradients = [-term.gradient(x.astype(np.float64), shares) for term in optimizer.host_terms]
        device.transpose(batch.features, batch.transposed, batch.n_states, plan.n_rows)
        device.for_vectors(gradients.tally, range(1), plan.n_rows, batch, optimizer.rows)
        if isinstance(plan.weights, Dense):
            sources, targets, _, pitch = plan.weights.forward
            shape = len(sources), batch.n_states, len(targets)
            shared = batch.features.shifted(columns=targets.start)
            device.product(batch.transposed, shared, MatrixView(optimizer.gradient, 0, pitch), shape)
        else:
            device.for_vectors(
                gradients.correlate, range(plan.n_rows), 1, plan.wiring, batch, optimizer.gradient
            )
        optimizer.step(rate, host_gradients)

    def state(self) -> dict[str, Any]:
        named = {"positive": self.positive, "incomplete": self.incomplete, "negative": self.negative}
        if self.uses_means:
            # These hold nothing that outlasts a step.
            del named["positive"]
        saved = {name: chain_states.state_of(chains) for name, chains in named.items() if chains is not None}
        return {"is_started": self.is_started, **saved}

    def restore(self, state: dict[str, Any]) -> None:
        self.is_started = state["is_started"]
        chain_states.restore(self.negative, state["negative"])
        if "positive" in state:
            chain_states.restore(self.positive, state["positive"])
        if "incomplete" in state:
            chain_states.restore(self._pinnable(), state["incomplete"])
