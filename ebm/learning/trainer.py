"""A run of training, as an object that is fed rows. `fit` adds epochs and bookkeeping to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.shift import Shift, movable_deviations, shift_to
from ebm.graph.support import frozen_by, require_normalisable
from ebm.graph.terms import Block, Couplings
from ebm.kernels.device import Device
from ebm.kernels.plan import Plan
from ebm.kernels.structure import LAYER_DENSITY
from ebm.learning.ascent import Ascent, is_centred, presence
from ebm.learning.conditional import ConditionalPhases
from ebm.learning.data import Dataset
from ebm.learning.defaults import decay_factors, default_decay, uses_jumps
from ebm.learning.discriminative import DiscriminativePhases
from ebm.learning.formulas import Formula
from ebm.learning.phases import Phases
from ebm.learning.region import Region
from ebm.learning.settings import Settings
from ebm.learning.start import frame_of
from ebm.samplers.conditional import Conditional, Discriminative
from ebm.samplers.contrastive import PCD, Contrastive
from ebm.samplers.protocol import moves_single_units

RECENTRE = 64
"""Hidden centres follow the mean activity of this many updates."""
GUARD = 256
"""The parameters are checked, and kept as the last good ones, after at most this many updates."""
MAX_LEAP = 100.0
"""A scaled weight or bias that moves by more than this between checks has diverged."""
RUN_WORK, RUN_ENTRIES = 2e10, 1 << 21
"""Limits on the steps that are taken without a return to Python, and on their data."""


class DivergenceError(ArithmeticError):
    """Training ran away. The model holds the last good parameters."""


class Trainer:
    """Call `learn` with rows, and `settle` before reading the model.

    `data` gives the centres and scales. Between calls, nothing else may change the model. Where
    Gaussian columns lie far from zero, `plan` holds a shifted copy of the model.
    """

    def __init__(self, model: Model, data: Dataset, settings: Settings, seed: int, device: Device) -> None:
        self.model, self.settings, self.n_updates = model, settings, 0
        self._arguments = data, seed, device
        self._prepare(data, seed, device, _shift(model, data, settings))

    def _prepare(self, data: Dataset, seed: int, device: Device, shift: Shift | None) -> None:
        model, settings = shift.model if shift else self.model, self.settings
        self._shift = shift
        self.data = data = data.shifted(shift) if shift else data
        """The data in the coordinates of `plan.model`."""
        method = settings.sampler
        self.batch_size = min(settings.batch_size, data.n_rows) if data.is_repeatable else settings.batch_size
        n_chains = (method.n_chains or settings.batch_size) if isinstance(method, PCD) else self.batch_size
        self._free = (
            method.free_units(model) if isinstance(method, Conditional) else np.ones(model.n_units, bool)
        )
        require_normalisable(model, self._free)
        self.frame = frame_of(model, data)
        self.plan = _plan(model, device, n_chains)
        self.ascent = Ascent(self.plan, self.frame, settings)
        self.steps: Phases | Formula
        if isinstance(method, Contrastive):
            _require_free_to_move(model, method)
        if isinstance(method, Conditional):
            self.steps = ConditionalPhases(self.ascent, method, self.batch_size, data.mean, seed)
        elif isinstance(method, Discriminative):
            self.steps = DiscriminativePhases(self.ascent, method, self.batch_size, seed)
        elif isinstance(method, Contrastive):
            self.steps = Phases(self.ascent, method, self.batch_size, n_chains, seed)
        else:
            self.steps = Formula(self.ascent, method, self.batch_size)
        most = min(RECENTRE, RUN_WORK / self.steps.work, RUN_ENTRIES / (self.batch_size * model.n_units))
        self.run_length = self.batch_size * max(1, int(most))
        """How many rows are best passed to `learn` at once."""
        # Code on the host reads the model at every step, and must never meet a broken one.
        is_read = self.ascent.host_terms or isinstance(self.steps, Formula)
        self._guard_every = 1 if is_read or not moves_single_units(method) else GUARD
        self._region = Region.of(self.ascent, self._free)
        if self._region:
            self._guard_every = min(self._guard_every, self._region.interval)
        self._keep_as_good()
        self._n_rows = data.n_rows if data.is_repeatable else np.inf
        self._set_decay()

    def _set_decay(self) -> None:
        decay = self.settings.weight_decay
        self.ascent.weight_decay = (
            default_decay(self.model, self.frame, self.settings, self._n_rows) if decay is None else decay
        )
        if decay is None and uses_jumps(self.settings.sampler):
            self.ascent.set_decay_factors(decay_factors(self.model, self.frame) / self.frame.gain)

    def learn(self, rows: Array, rate_at: Callable[[Array], Array]) -> None:
        """Take a step per batch of checked `rows`. `rate_at` maps numbers of earlier updates to rates.

        A short last batch gets a shorter step, so that every row counts the same.
        """
        size = self.batch_size
        if self._shift:
            rows = rows - self._shift.visible_origin
        while len(rows):
            n_steps = max(1, min(len(rows) // size, RECENTRE - self.n_updates % RECENTRE, self._guard_every))
            run, rows = rows[: n_steps * size], rows[n_steps * size :]
            updates = self.n_updates + np.arange(n_steps)
            rates = rate_at(updates) * self.settings.optimizer.corrections(updates + 1.0)
            if self._region:
                self._region.mark()
            self.steps.take_steps(run, rates * min(1, len(run) / size))
            self.n_updates += n_steps
            if self._region or self.n_updates - self._checked_at >= self._guard_every:
                self.settle()
            if self.n_updates % RECENTRE == 0:
                self.ascent.recentre(RECENTRE)
            if self.n_updates % GUARD == 0 and self.settings.weight_decay is None:
                self.settle()
                self._set_decay()

    def settle(self, *, after_interrupt: bool = False) -> None:
        """Write what has been learned to the model, or go back to the last good parameters and raise."""
        if self._checked_at == self.n_updates and not after_interrupt:
            return
        if after_interrupt:
            self.ascent.complete_step()
        if cause := self._fault():
            for term, parameters in zip(self._trained.terms, self._good, strict=True):
                term.parameters = parameters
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
        leaps = [np.abs(self._scaled_biases() - self._good_biases).max()]
        for term, before in zip(self.plan.model.terms, self._good, strict=True):
            if isinstance(term, Couplings) and term.n_pairs:
                leaps.append(np.abs(self.frame.scaled(term, term.parameters - before)).max())
            elif term in self.ascent.host_terms:
                change = np.abs(term.parameters - before)
                if (change > MAX_LEAP * np.maximum(np.abs(before), 1)).any():
                    return f"a parameter of {term!r} moved by {change.max():.3g}"
        if max(leaps) > MAX_LEAP:
            return f"a parameter moved by {max(leaps):.3g}"
        if self._region and (cause := self._region.retreat()):
            return f"even the shortest steps leave what can be normalised. {cause}"
        return None

    def _scaled_biases(self) -> Array:
        return self.plan.device.download(self.ascent.rows.centred_bias)[self.plan.row_of] / self.frame.gain

    def _keep_as_good(self) -> None:
        self._good = [term.parameters.copy() for term in self.plan.model.terms]
        self._good_biases, self._checked_at = self._scaled_biases(), self.n_updates

    def state(self) -> dict[str, Any]:
        """All but the model that a new trainer needs, to go on bit for bit: JSON values and arrays."""
        self.settle()
        return {
            "n_updates": self.n_updates,
            "origin": self._shift.origin if self._shift else None,
            "ascent": self.ascent.state(),
            "chains": self.steps.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from `state`. This trainer must have been made on the model as it was then."""
        # The saved centres and chains lie about the saved origin, which format 1 may lack.
        if (origin := state.get("origin")) is not None or self._shift:
            self._prepare(*self._arguments, None if origin is None else Shift(self.model, origin))
        self.n_updates = state["n_updates"]
        self.ascent.restore(state["ascent"])
        self.steps.restore(state["chains"])
        self._keep_as_good()


def _shift(model: Model, data: Dataset, settings: Settings) -> Shift | None:
    """Gaussian columns that lie far from zero are learned about their means."""
    if not is_centred(model, settings):
        return None
    deviations = movable_deviations(model)
    deviations = np.where((deviations > 0) & (data.variance > 0), np.sqrt(data.variance), deviations)
    return shift_to(model, data.mean, deviations)


def _plan(model: Model, device: Device, n_chains: int) -> Plan:
    plan = Plan(model, device, n_chains, learning=True, storage="layers" if _is_restricted(model) else None)
    parts = plan.weights.parts
    may_overlap = len(parts) > 1 or not all(isinstance(part, Block) for part in parts)
    if (
        plan.storage != "sparse"
        and may_overlap
        and plan.weights.pack(list(map(presence, parts)), np.float32).max() > 1
    ):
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


def _require_free_to_move(model: Model, method: Contrastive) -> None:
    if moves_single_units(method) and (factor := frozen_by(model, np.full(model.n_units, np.nan))):
        raise ValueError(
            f"The states that {factor!r} forbids may trap chains that change one unit at a time. "
            "Use sampler=ebm.Exact(), or let a Categorical unit stand for an exactly-one group."
        )
