"""Keep training inside the region where a continuous energy can be normalised."""

from __future__ import annotations

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.matrices import pairs_among
from ebm.graph.normalisable import require_normalisable
from ebm.graph.terms import Variance
from ebm.learning.optimizer_state import OptimizerState
from ebm.runtime.checks import Array

HALVINGS = 8
"""A step that still leaves the region after this many is taken back whole."""
MOST_TRIED = 16
"""Up to this many parameters of factors are tried one by one as the cause."""
MOST_REFUSALS = 50
"""After this many steps in a row are taken back whole, training has run away."""
PAIRS_PER_STEP = 20_000
"""With more weights between Gaussian units, a check costs several steps, and is made less often."""


class Region:
    """Call `mark` before some steps, and `retreat` after them. `free` marks the units that are not given."""

    def __init__(self, optimizer: OptimizerState, free: Array, n_pairs: int) -> None:
        self.optimizer, self.free = optimizer, free
        self.interval = 1 + n_pairs // PAIRS_PER_STEP
        """How many steps may lie between the two calls."""
        self.n_refusals = 0
        self.mark()

    @classmethod
    def of(cls, optimizer: OptimizerState, free: Array) -> Region | None:
        """None if no step can leave the region: no factor reads a Gaussian unit, and no weight joins two."""
        model = optimizer.plan.model
        is_gaussian = np.zeros(model.n_features, dtype=bool)
        for own in model.parts(Variance):
            is_gaussian[own.columns] = True
        is_gaussian &= free[model.unit_of]
        n_pairs = pairs_among(model, is_gaussian)[0].size
        is_read = any(is_gaussian[factor.columns].any() for factor in model.parts(Factor))
        return cls(optimizer, free, n_pairs) if n_pairs or is_read else None

    def mark(self) -> None:
        self._before = self.optimizer.position()

    def retreat(self) -> str | None:
        """Shorten steps that have left the region. Returns the cause once `MOST_REFUSALS` is reached."""
        if (cause := self._violation()) is None:
            self.n_refusals = 0
            return None
        after = self.optimizer.position()
        if self._hold_some_parameters(after) or self._shorten(after):
            self.n_refusals = 0
            return None
        self.optimizer.move_to(self._before)
        self.n_refusals += 1
        return cause if self.n_refusals >= MOST_REFUSALS else None

    def _hold_some_parameters(self, after: list[Array]) -> bool:
        """Take back only the factors' parameters that are to blame, so that the others still learn."""
        n_terms = len(self.optimizer.host_terms)
        if not 0 < sum(array.size for array in after[:n_terms]) <= MOST_TRIED:
            return False
        position = [array.copy() for array in self._before[:n_terms]] + after[n_terms:]
        if not self._is_inside(position):
            return False
        for own, old, new in zip(position[:n_terms], self._before, after, strict=False):
            for index in np.ndindex(own.shape):
                own[index] = new[index]
                if not self._is_inside(position):
                    own[index] = old[index]
        self.optimizer.move_to(position)
        return True

    def _shorten(self, after: list[Array]) -> bool:
        def part_way(share: float) -> list[Array]:
            return [old + share * (new - old) for old, new in zip(self._before, after, strict=True)]

        for halvings in range(1, HALVINGS + 1):
            if self._is_inside(part_way(0.5**halvings)):
                # Right at the boundary the variance has no bound, so go at most half of the way there.
                return self._is_inside(part_way(0.5 ** (halvings + 1)))
        return False

    def _is_inside(self, position: list[Array]) -> bool:
        """Move to `position`, and say whether the model can be normalised there."""
        self.optimizer.move_to(position)
        return self._violation() is None

    def _violation(self) -> str | None:
        try:
            require_normalisable(self.optimizer.plan.model, self.free)
        except ValueError as error:
            return str(error)
        return None
