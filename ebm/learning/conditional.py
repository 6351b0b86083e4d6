"""The gradient of a conditional likelihood from chains, which keep the given units clamped."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.factors import Factor
from ebm.graph.states import as_clamp
from ebm.kernels.chains import Chains
from ebm.kernels.seeds import stream
from ebm.learning.ascent import Ascent
from ebm.learning.phases import NEGATIVE, Phases
from ebm.samplers.conditional import Conditional


class ConditionalPhases(Phases):
    """Steps of `Conditional`. `means` has the data's mean of each feature."""

    def __init__(self, ascent: Ascent, method: Conditional, batch_size: int, means: Array, seed: int) -> None:
        super().__init__(ascent, method, batch_size, batch_size, seed)
        plan, model = self.plan, self.plan.model
        self.is_given = ~method.free_units(model)[~model.hidden]
        self.negative = Chains(plan, batch_size, stream(seed, NEGATIVE), pinnable=True)
        if not self.uses_means:
            self.means = self.negative
        self.stand_ins = None
        if method.skip_missing:
            if factors := model.parts(Factor):
                raise ValueError(
                    f"skip_missing clamps units at their means, which {factors[0]!r} cannot take"
                )
            state = self.positive.buffers.state
            block = plan.by_row(means).repeat(self.positive.loop.lanes).astype(state.dtype)
            self.stand_ins = plan.device.upload(np.tile(block, state.size // block.size))

    def _can_fuse(self) -> bool:
        return False

    def _take_steps(self, rows: Array, rates: Array) -> None:
        is_missing = np.isnan(rows)
        is_held = self.is_given & ~is_missing if self.stand_ins is None else self.is_given | is_missing
        real = self.ascent.real
        self._pins = self.plan.device.readable(
            np.require(np.where(is_held, real(0), real(np.nan)), real, "C")
        )
        if self.limit:
            # Jumps are made on the host, which cannot see the pins. They come a batch at a time.
            held = np.resize(np.where(is_held, rows, np.nan), (self.batch_size, rows.shape[1]))
            self.negative.clamp = as_clamp(self.plan.model, held)
        super()._take_steps(rows, rates)

    def _clamp(self, values: Any, picks: Any, is_complete: bool) -> Chains:
        # This only sets the pins. The values under them come with the positive chains' states.
        self.negative.load(self._pins, self.columns, picks)
        if self.stand_ins is None:
            return super()._clamp(values, picks, is_complete)
        # Loading leaves a missing unit as it was.
        self.plan.device.overwrite(self.positive.buffers.state, self.stand_ins)
        return super()._clamp(values, picks, is_complete=True)
