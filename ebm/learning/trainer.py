"""The trainer of one undirected model: its plan, its optimiser and its objective's steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.normalisable import require_normalisable
from ebm.graph.shift import Shift, movable_deviations, shift_to
from ebm.graph.terms import Block, Couplings
from ebm.kernels.device import Device
from ebm.kernels.plan import Plan
from ebm.kernels.structure import LAYER_DENSITY
from ebm.learning import defaults
from ebm.learning.checkpoints import identity_of
from ebm.learning.data import Dataset
from ebm.learning.loop import DivergenceError, Rates, Trainer
from ebm.learning.objectives.protocol import StepSetup
from ebm.learning.optimizer_state import OptimizerState, can_centre, presence
from ebm.learning.reconstruction import Reconstruction
from ebm.learning.region import Region
from ebm.learning.settings import Settings
from ebm.learning.start import frame_of
from ebm.learning.streams import SHUFFLE
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream

RECENTRE_EVERY = 64
"""Hidden centres follow the mean activity of this many updates."""
CHECK_EVERY = 256
"""The parameters are checked, and kept as the last good ones, after at most this many updates."""
MAX_CHANGE = 100.0
"""A scaled weight or bias that moves by more than this between checks has diverged."""
RUN_WORK, RUN_ENTRIES = 2e10, 1 << 21
"""Limits on the steps that are taken without a return to Python, and on their data."""


class ModelTrainer(Trainer):
    """Call `learn` with rows, and `synchronise` before reading the model.

    `data` gives the centres and scales. Between calls, nothing else may change the model. Where
    Gaussian columns lie far from zero, `plan` holds a shifted copy of the model.
    """

    def __init__(self, model: Model, data: Dataset, settings: Settings, seed: int, device: Device) -> None:
        self.model, self.data, self.settings = model, data, settings
        self.seed, self.device = seed, device
        self.n_updates = 0
        self.batch_size = min(settings.batch_size, data.n_rows) if data.is_repeatable else settings.batch_size
        self._prepare(_shift(model, data, settings))

    def _prepare(self, shift: Shift | None) -> None:
        settings, objective = self.settings, self.settings.objective
        self._shift = shift
        self._shifted_data = self.data.shifted(shift) if shift else self.data
        model, free = self._trained, objective.free_units(self._trained)
        require_normalisable(model, free)
        n_chains = objective.persistent_chains(settings.batch_size) or self.batch_size
        self.frame = frame_of(model, self._shifted_data)
        self.plan = _plan(model, self.device, n_chains)
        self.optimizer = OptimizerState(
            self.plan, self.frame, settings.optimizer, settings.sparsity, centre=settings.centre
        )
        setup = StepSetup(self.optimizer, self._shifted_data, self.batch_size, n_chains, self.seed)
        self.steps = objective.steps(setup)
        most = min(
            RECENTRE_EVERY, RUN_WORK / self.steps.work, RUN_ENTRIES / (self.batch_size * model.n_units)
        )
        self.run_length = self.batch_size * max(1, int(most))
        """How many rows are best passed to `learn` at once."""
        self._check_every = 1 if self.optimizer.host_terms or self.steps.reads_model else CHECK_EVERY
        self._region = Region.of(self.optimizer, free)
        if self._region:
            self._check_every = min(self._check_every, self._region.interval)
        self._keep_as_good()
        self._set_decay()

    def _set_decay(self) -> None:
        model, frame, settings = self.model, self.frame, self.settings
        if settings.weight_decay is not None:
            self.optimizer.weight_decay = settings.weight_decay
            return
        n_rows = self.data.n_rows if self.data.is_repeatable else np.inf
        self.optimizer.weight_decay = defaults.default_decay(model, frame, settings, n_rows)
        if settings.objective.uses_jumps:
            self.optimizer.set_decay_factors(defaults.decay_factors(model, frame) / frame.gain)

    def default_epochs(self, n_batches: int) -> int:
        return defaults.default_epochs(n_batches)

    def default_rate(self, n_updates: int) -> float:
        return defaults.default_rate(self.model, self.data, self.settings, n_updates)

    def begin(self, rate: float) -> None:
        self._reconstruction = Reconstruction(self.plan, self._shifted_data, self.seed)
        if self.settings.sparsity and rate:
            self.optimizer.set_sparsity_cost(self.settings.sparsity_cost / rate)

    def epoch(self, number: int, rate_at: Rates) -> Iterator[None]:
        rng = np.random.default_rng(stream(self.seed, SHUFFLE, number)) if self.settings.shuffle else None
        for rows in self.data.runs(self.run_length, rng):
            self.learn(rows, rate_at)
            yield

    def measure(self) -> list[float]:
        with np.errstate(all="ignore"):  # `synchronise` reports a divergence, with its cause
            return [self._reconstruction.error()]

    def identity(self) -> dict[str, str]:
        settings = self.settings.as_arguments() | {"shuffle": str(bool(self.settings.shuffle))}
        return {"verb": "fit", **identity_of(self.data, **settings)}

    def learn(self, rows: Array, rate_at: Rates) -> None:
        """Take a step per batch of checked `rows`.

        A short last batch gets a shorter step, so that every row counts the same.
        """
        size = self.batch_size
        if self._shift:
            rows = rows - self._shift.visible_origin
        while len(rows):
            n_steps = max(
                1, min(len(rows) // size, RECENTRE_EVERY - self.n_updates % RECENTRE_EVERY, self._check_every)
            )
            run, rows = rows[: n_steps * size], rows[n_steps * size :]
            updates = self.n_updates + np.arange(n_steps)
            rates = rate_at(updates) * self.settings.optimizer.corrections(updates + 1.0)
            if self._region:
                self._region.mark()
            self.steps.take(run, rates * min(1, len(run) / size))
            self.n_updates += n_steps
            if self._region or self.n_updates - self._checked_at >= self._check_every:
                self.synchronise()
            if self.n_updates % RECENTRE_EVERY == 0:
                # New centres move the centred biases, though the model stays the same.
                self._good_biases -= self._scaled_biases()
                self.optimizer.recentre(RECENTRE_EVERY)
                self._good_biases += self._scaled_biases()
            if self.n_updates % CHECK_EVERY == 0 and self.settings.weight_decay is None:
                self.synchronise()
                self._set_decay()

    def synchronise(self, *, after_interrupt: bool = False) -> None:
        if self._checked_at == self.n_updates and not after_interrupt:
            return
        if after_interrupt:
            self.optimizer.complete_step()
        if cause := self._fault():
            self._trained.parameter_arrays = self._good
        else:
            self._keep_as_good()
        if self._shift:
            self._shift.write_back()
        if cause:
            raise DivergenceError(
                f"Training diverged between updates {self._checked_at:,} and {self.n_updates:,}: {cause}. "
                "The model keeps the parameters from before. Lower the learning_rate, or add weight_decay."
            )

    @property
    def _trained(self) -> Model:
        """`plan.model`, without a look at the device."""
        return self._shift.model if self._shift else self.model

    def _fault(self) -> str | None:
        wiring, download = self.plan.wiring, self.plan.device.download
        if not all(
            np.isfinite(download(array)).all() for array in (wiring.weight, wiring.bias, wiring.variance)
        ):
            return "a parameter is no longer finite"
        self.plan.forbidding_function()
        changes = [np.abs(self._scaled_biases() - self._good_biases).max()]
        for term, before in zip(self.plan.model.terms, self._good, strict=True):
            if isinstance(term, Couplings) and term.n_pairs:
                changes.append(np.abs(self.frame.scaled(term, term.parameters - before)).max())
            elif term in self.optimizer.host_terms:
                change = np.abs(term.parameters - before)
                if (change > MAX_CHANGE * np.maximum(np.abs(before), 1)).any():
                    return f"a parameter of {term!r} moved by {change.max():.3g}"
        if max(changes) > MAX_CHANGE:
            return f"a parameter moved by {max(changes):.3g}"
        if self._region and (cause := self._region.retreat()):
            return f"even the shortest steps leave what can be normalised. {cause}"
        return None

    def _scaled_biases(self) -> Array:
        return self.plan.device.download(self.optimizer.rows.centred_bias)[self.plan.row_of] / self.frame.gain

    def _keep_as_good(self) -> None:
        self._good = self.plan.model.parameter_arrays
        self._good_biases, self._checked_at = self._scaled_biases(), self.n_updates

    def state(self) -> dict[str, Any]:
        return {
            "n_updates": self.n_updates,
            "origin": self._shift.origin if self._shift else None,
            "ascent": self.optimizer.state(),
            "chains": self.steps.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        # The saved centres and chains lie about the saved origin, which format 1 may lack.
        if (origin := state.get("origin")) is not None or self._shift:
            self._prepare(None if origin is None else Shift(self.model, origin))
        self.n_updates = state["n_updates"]
        self.optimizer.restore(state["ascent"])
        self.steps.restore(state["chains"])
        self._keep_as_good()


def _shift(model: Model, data: Dataset, settings: Settings) -> Shift | None:
    """Gaussian columns that lie far from zero are learned about their means."""
    if not (settings.centre and can_centre(model)):
        return None
    deviations = movable_deviations(model)
    deviations = np.where((deviations > 0) & (data.variance > 0), np.sqrt(data.variance), deviations)
    return shift_to(model, data.mean, deviations)


def _plan(model: Model, device: Device, n_chains: int) -> Plan:
    plan = Plan(model, device, n_chains, learning=True, storage="layers" if _is_restricted(model) else None)
    parts = plan.weights.parts
    may_overlap = len(parts) > 1 or not all(isinstance(part, Block) for part in parts)
    if plan.storage != "sparse" and may_overlap:
        weights_per_pair = plan.weights.pack(list(map(presence, parts)), np.float32)
        if weights_per_pair.max() > 1:
            # A matrix would add up two weights on one pair, and could not part them again.
            return Plan(model, device, n_chains, learning=True, storage="sparse")
    return plan


def _is_restricted(model: Model) -> bool:
    """Whether it is two well-joined layers, visible and hidden. However small, those train fastest so."""
    hidden, parts = model.hidden[model.unit_of], model.parts(Couplings)
    n_pairs, n_hidden = sum(part.n_pairs for part in parts), np.count_nonzero(hidden)
    if model.parts(Factor) or not n_pairs or n_pairs < LAYER_DENSITY * n_hidden * (hidden.size - n_hidden):
        return False
    ends = ((p.first[:1], p.second[:1]) if isinstance(p, Block) else (p.first, p.second) for p in parts)
    return all((hidden[first] != hidden[second]).all() for first, second in ends)
