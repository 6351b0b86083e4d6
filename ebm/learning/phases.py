"""The gradient from chains: statistics with the data clamped, less those of the free model."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.terms import Block, BuiltIn, Couplings
from ebm.graph.units import TwoValued
from ebm.kernels import learning
from ebm.kernels.chains import Chains
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.cpu.training import FusedSteps
from ebm.kernels.layout import Units, Window, padded
from ebm.kernels.rules import GIBBS, MEAN
from ebm.kernels.seeds import stream
from ebm.kernels.weights import Dense
from ebm.learning import chain_states
from ebm.learning.ascent import Ascent
from ebm.learning.step_limit import StepLimit
from ebm.samplers.contrastive import PCD, Contrastive
from ebm.samplers.jumps import ModeJumps
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import advance

POSITIVE, NEGATIVE, INCOMPLETE, MONITOR, SHUFFLE, JITTER, VALIDATION, CLUSTERS, PROBES = range(10, 19)
"""The random streams of a run."""
MAX_FUSED_WORK = 2e10
"""A longer step goes through Python, where Ctrl-C can reach it."""
ONE_SWEEP = np.ones(1)


def hidden_are_independent(model: Model) -> bool:
    """Whether, given the visible units, no hidden one depends on another."""
    hidden = model.hidden[model.unit_of]
    for part in model.parts(Couplings):
        first, second = hidden[part.first], hidden[part.second]
        if part.n_pairs and (first[0] and second[0] if isinstance(part, Block) else (first & second).any()):
            return False
    return all((hidden[factor.columns].sum(axis=1) <= 1).all() for factor in model.parts(Factor))


class Phases:
    """Steps of CD or PCD."""

    def __init__(
        self, ascent: Ascent, method: Contrastive, batch_size: int, n_chains: int, seed: int
    ) -> None:
        plan, model, device = ascent.plan, ascent.plan.model, ascent.device
        self.ascent, self.plan, self.method, self.seed = ascent, plan, method, seed
        self.is_persistent, self.batch_size = isinstance(method, PCD), batch_size
        self.positive = Chains(plan, batch_size, stream(seed, POSITIVE))
        self.incomplete: Chains | None = None
        """Positive chains for batches with missing values, which each row clamps differently."""
        self.negative = Chains(plan, n_chains, stream(seed, NEGATIVE))
        self.has_hidden, self.is_direct = bool(model.hidden.any()), hidden_are_independent(model)
        # A conditional mean has the same expectation as a draw, with less noise; factors need values.
        takes_means = (
            not model.parts(Factor)
            and all(isinstance(term, BuiltIn) for term in model.terms)
            and all(isinstance(g.units, TwoValued) for g in model.groups.values() if g.hidden)
        )
        self.uses_means = self.has_hidden and self.is_direct and takes_means
        if method.mean_field and not takes_means:
            raise ValueError(
                "mean_field needs binary or spin hidden units, and no factors or terms of your own"
            )
        wanted = (
            getattr(model, "prefers_mean_field", False) if method.mean_field is None else method.mean_field
        )
        self.blank = None
        """Where mean field starts for every batch, if the positive phase uses it."""
        if wanted and takes_means and not self.is_direct:
            self.blank = Chains(plan, batch_size, stream(seed, POSITIVE))
            lowest = [getattr(group.units, "low", 0) for group in model.groups.values()]
            self.blank.states = np.take(lowest, model.group_of)
        self.means = Chains(plan, n_chains, stream(seed, NEGATIVE)) if self.uses_means else self.negative
        visible = np.flatnonzero(~model.hidden)
        self.columns = Units(*(device.upload(device.download(array)[visible]) for array in plan.units))
        self.is_started = False

        room = padded(batch_size + n_chains)
        self.batch = learning.Batch(
            features=Window(device.zeros(room * plan.n_rows, ascent.real), 0, plan.n_rows),
            transposed=Window(device.zeros(room * plan.n_rows, ascent.real), 0, room),
            shares=device.zeros(room, ascent.real),
            n_positive=batch_size,
            n_states=batch_size + n_chains,
        )
        self._shares = np.zeros(room)
        self.jumps = method.sampler if self.is_persistent and isinstance(method.sampler, ModeJumps) else None
        """Persistent chains jump between steps, which lets the steps themselves be fused."""
        self.sampler = self.jumps.sampler if self.jumps else method.sampler
        self.limit = None
        if isinstance(method.sampler, ModeJumps):
            self.limit = StepLimit(self.negative, self.columns, stream(seed, PROBES))
        self.fused = None
        if isinstance(device, Cpu) and self._can_fuse():
            self.fused = FusedSteps(
                self.positive, self.negative, ascent.learner, self.batch, device.n_threads
            )

    def _can_fuse(self) -> bool:
        plan = self.plan
        return bool(
            self.uses_means
            and plan.storage == "layers"
            and self.ascent.is_hidden[plan.sides[1]].all()
            and not self.ascent.is_hidden[plan.sides[0]].any()
            and self.sampler == Gibbs()
            and plan.variant(GIBBS, pinned=False).is_built_in
            and self.work < MAX_FUSED_WORK
        )

    @property
    def work(self) -> float:
        """About how many multiplications a step takes."""
        return float(self.plan.work) * (self.batch.n_states + self.method.k * self.negative.n_chains + 32)

    def take_steps(self, rows: Array, rates: Array) -> None:
        """A step for each rate: on whole batches of `rows`, or on one short batch."""
        size = self.batch_size
        self._share_out(min(len(rows), size))
        if self.is_persistent and not self.is_started:
            self._start_chains(rows[:size])
        self.is_started = True
        if self.limit is None:
            self._take_steps(rows, rates)
            return
        n_steps = max(1, self.jumps.sweeps_per_jump // self.method.k) if self.jumps else 1
        for first in range(0, len(rates), n_steps):
            some, own = rows[first * size : (first + n_steps) * size], rates[first : first + n_steps]
            if self.jumps:
                self.jumps.jump_if_due(self.negative, np.ones(1), self.method.k * len(own), examples=some)
            with self.limit.steps(own, some) as limited:
                self._take_steps(some, limited)

    def _start_chains(self, batch: Array) -> None:
        device = self.plan.device
        values = device.readable(np.require(batch, self.ascent.real, ["C", "W"]))
        self.negative.load(
            values, self.columns, device.upload(np.arange(self.negative.n_chains) % len(batch))
        )
        self.negative.sweep(GIBBS, ONE_SWEEP, hidden_only=True)

    def _take_steps(self, rows: Array, rates: Array) -> None:
        device, size = self.plan.device, self.batch_size
        values = device.readable(np.require(rows, self.ascent.real, ["C", "W"]))
        picks = np.arange(len(rates) * size) % len(rows)
        has_missing = rows.dtype.kind == "f" and bool(np.isnan(rows).any())
        if self.fused and not has_missing:
            self.fused.take(
                values, self.columns, picks, rates.astype(self.ascent.real), self.method.k, self.is_persistent
            )
            self.ascent.uncentre()
            return
        placed_picks = device.readable(picks)
        for step, rate in enumerate(rates.tolist()):
            own = slice(step * size, (step + 1) * size)
            is_complete = not (has_missing and np.isnan(rows[own]).any())
            positive = self._clamp(values, placed_picks[own], is_complete)
            self._release(positive)
            self._climb(positive, rate)

    def _share_out(self, n_rows: int) -> None:
        """A short batch is filled up with rows that count for nothing."""
        n_free = self.negative.n_chains if self.is_persistent else n_rows
        if self._shares[0] != 1 / n_rows:
            self._shares[:] = 0
            self._shares[:n_rows] = 1 / n_rows
            self._shares[self.batch_size : self.batch_size + n_free] = -1 / n_free
            self.plan.device.overwrite(self.batch.shares, self._shares.astype(self.ascent.real))

    def _clamp(self, values: Any, picks: Any, is_complete: bool) -> Chains:
        """The positive phase."""
        chains = self.positive if is_complete else self._pinnable()
        blank = self.blank if is_complete else None
        if blank:
            chains.take(blank)
        chains.load(values, self.columns, picks)
        if not (is_complete and self.is_direct):
            betas = np.broadcast_to(1.0, self.method.positive_sweeps)
            chains.sweep(MEAN if blank else GIBBS, betas, hidden_only=is_complete)
        elif self.has_hidden:
            chains.sweep(MEAN if self.uses_means else GIBBS, ONE_SWEEP, hidden_only=True)
        return chains

    def _pinnable(self) -> Chains:
        if self.incomplete is None:
            self.incomplete = Chains(self.plan, self.batch_size, stream(self.seed, INCOMPLETE), pinnable=True)
        return self.incomplete

    def _release(self, positive: Chains) -> None:
        """The negative phase."""
        if not self.is_persistent:
            self.negative.take(positive)
            if self.uses_means or self.blank:
                self.negative.sweep(GIBBS, ONE_SWEEP, hidden_only=True)
        advance(self.sampler, self.negative, np.broadcast_to(1.0, self.method.k))
        if self.uses_means:
            self.means.take(self.negative)
            self.means.sweep(MEAN, ONE_SWEEP, hidden_only=True)

    def _climb(self, positive: Chains, rate: float) -> None:
        plan, device, batch, ascent = self.plan, self.plan.device, self.batch, self.ascent
        for chains, first in ((positive, 0), (self.means, self.batch_size)):
            features = batch.features.shifted(rows=first)
            chains.for_each(learning.collect, range(chains.n_chains), plan.n_rows, chains.buffers, features)
        host_gradients = []
        if ascent.host_terms:
            x = device.download(batch.features.array).reshape(-1, plan.n_rows)[: batch.n_states, plan.row_of]
            shares = self._shares[: batch.n_states]
            host_gradients = [-term.gradient(x.astype(np.float64), shares) for term in ascent.host_terms]
        device.transpose(batch.features, batch.transposed, batch.n_states, plan.n_rows)
        device.for_vectors(learning.tally, range(1), plan.n_rows, batch, ascent.rows)
        if isinstance(plan.weights, Dense):
            sources, targets, _, pitch = plan.weights.forward
            shape = len(sources), batch.n_states, len(targets)
            shared = batch.features.shifted(columns=targets.start)
            device.product(batch.transposed, shared, Window(ascent.gradient, 0, pitch), shape)
        else:
            device.for_vectors(learning.correlate, range(plan.n_rows), 1, plan.wiring, batch, ascent.gradient)
        ascent.climb(rate, host_gradients)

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
