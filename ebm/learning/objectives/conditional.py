"""The gradient of a conditional likelihood from chains, which keep the given units clamped."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.states import as_clamp
from ebm.kernels.chains import Chains
from ebm.learning.objectives.contrastive import CD, ContrastiveSteps
from ebm.learning.objectives.protocol import Steps, StepSetup
from ebm.learning.streams import NEGATIVE
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream
from ebm.samplers.jumps import ModeJumps
from ebm.samplers.local import Gibbs, Metropolis


@dataclass(frozen=True, kw_only=True)
class Conditional(CD):
    """Contrastive divergence for ``log p(other visible units | given)``: `given` stays clamped throughout.

    `given` is a group, or any labels of visible units. With `skip_missing`, a missing value is not
    summed out but clamped at its column's mean, so that a row moves only the weights of the units
    that it has. That suits tables which are mostly missing, such as ratings.

    >>> import ebm
    >>> model = ebm.BoltzmannMachine(["rain", "wet"])
    >>> rows = [[1, 1]] * 3 + [[1, 0], [0, 0]]
    >>> _ = ebm.fit(model, rows, sampler=Conditional(given=["rain"]), epochs=500, seed=0)
    >>> bool(0.65 < ebm.marginals(model, {"rain": 1})["wet"] < 0.85)
    True
    """

    given: Iterable[Hashable] = ()
    skip_missing: bool = False

    is_joint = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.given, str) or not isinstance(self.given, Iterable):
            raise TypeError(f"given must be a group or a list of labels, not {self.given!r}")
        local = self.sampler
        if isinstance(local, ModeJumps) and not self.skip_missing:
            local = local.sampler
        if not isinstance(local, Gibbs | Metropolis):
            raise TypeError(
                "Conditional runs ebm.Gibbs() or ebm.Metropolis(), and without skip_missing "
                f"ebm.ModeJumps() around either; not {self.sampler!r}"
            )
        object.__setattr__(self, "given", tuple(self.given))

    def free_units(self, model: Model) -> Array:
        free = np.ones(model.n_units, dtype=bool)
        free[[model.index(label) for label in self.given]] = False
        if (hidden := np.flatnonzero(model.hidden & ~free)).size:
            raise ValueError(f"given has {model.labels[hidden[0]]!r}, which is hidden and so has no data")
        if model.hidden[free].all():
            raise ValueError("given has every visible unit, which leaves nothing to learn")
        return free

    def steps(self, setup: StepSetup) -> Steps:
        return ConditionalSteps(self, setup)


class ConditionalSteps(ContrastiveSteps):
    def __init__(self, method: Conditional, setup: StepSetup) -> None:
        super().__init__(method, setup)
        plan, model = self.plan, self.plan.model
        self.is_given = ~method.free_units(model)[~model.hidden]
        self.negative = Chains(plan, setup.batch_size, stream(setup.seed, NEGATIVE), pinnable=True)
        if not self.uses_means:
            self.means = self.negative
        self.stand_ins = None
        if method.skip_missing:
            if factors := model.parts(Factor):
                raise ValueError(
                    f"skip_missing clamps units at their means, which {factors[0]!r} cannot take"
                )
            state = self.positive.buffers.state
            block = plan.by_row(setup.data.mean).repeat(self.positive.loop.lanes).astype(state.dtype)
            self.stand_ins = plan.device.upload(np.tile(block, state.size // block.size))

    def _can_fuse(self) -> bool:
        return False

    def _take_steps(self, rows: Array, rates: Array) -> None:
        is_missing = np.isnan(rows)
        is_held = self.is_given & ~is_missing if self.stand_ins is None else self.is_given | is_missing
        real = self.optimizer.real
        self._pins = self.plan.device.readable(
            np.require(np.where(is_held, real(0), real(np.nan)), real, "C")
        )
        if self.limit:
            # Jumps are made on the host, which cannot see the pins. They come a batch at a time.
            held = np.resize(np.where(is_held, rows, np.nan), (self.batch_size, rows.shape[1]))
            self.negative.clamp = as_clamp(self.plan.model, held)
        super()._take_steps(rows, rates)

    def _positive_phase(self, values: Any, picks: Any, is_complete: bool) -> Chains:
        # This only sets the pins. The values under them come with the positive chains' states.
        self.negative.load(self._pins, self.columns, picks)
        if self.stand_ins is None:
            return super()._positive_phase(values, picks, is_complete)
        # Loading leaves a missing unit as it was.
        self.plan.device.overwrite(self.positive.buffers.state, self.stand_ins)
        return super()._positive_phase(values, picks, is_complete=True)
