"""Whether running chains agree with each other, from sums that need no record of their past."""

from __future__ import annotations

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.chains import Chains

LOOKS = 32
"""How often a round looks at the chains."""
NEGLIGIBLE = 0.01
"""A discrete feature's variance counts as at least this, so that one rare event is no alarm."""
MAX_FEATURES, MAX_ROWS, MAX_CHAINS = 2048, 64, 256
"""Slow modes are collective, so an even selection of this size shows them."""


class Watch:
    """Follows features, the energy, and the direction in which the chains last differed most.

    That direction shows a mode which moves every unit too little to be seen in any one. The
    chains are `n_rows` groups side by side, and only those of one group have to agree.
    """

    def __init__(self, chains: Chains, n_rows: int) -> None:
        self.chains, model = chains, chains.model
        by_row = np.arange(chains.n_chains).reshape(n_rows, -1)
        self.picks = by_row[:: -(-n_rows // MAX_ROWS), :MAX_CHAINS]
        free = np.flatnonzero(~chains.plan.clamped[model.unit_of])
        columns = np.sort(np.random.default_rng(0).permutation(free)[:MAX_FEATURES])
        self.units = model.unit_of[columns]
        self.category = np.where(
            np.diff(model.starts)[self.units] > 1, columns - model.starts[self.units], -1
        )
        spans = [np.ptp(g.units.values or 0) if g.units.width == 1 else 1 for g in model.groups.values()]
        self.floor = NEGLIGIBLE * np.array(spans)[model.group_of[self.units]] ** 2 + 1e-12
        self.direction = np.zeros((len(self.picks), columns.size))
        self.n_looks = 0

    def look(self) -> None:
        values = self.chains.states[self.picks.ravel()][:, self.units]
        x = np.where(self.category < 0, values, values == self.category).reshape(*self.picks.shape, -1)
        along = np.einsum("rcf,rf->rc", x, self.direction)
        look = np.dstack([x, along, self.chains.energies()[self.picks]])
        if not self.n_looks:
            self.origin = look[:, :1].copy()
            self.squares = np.zeros((len(look), look.shape[2]))
            self.halves = np.zeros((2, *look.shape))
        # Sums of differences from a typical value lose no digits to a large mean.
        look -= self.origin
        self.squares += np.einsum("rcf,rcf->rf", look, look)
        self.halves[2 * self.n_looks // LOOKS] += look
        self.n_looks += 1

    def r_hat(self) -> float:
        """The worst split R-hat over the last `LOOKS` looks, which are then forgotten."""
        means, self.n_looks = np.hstack(list(self.halves)) / (LOOKS // 2), 0
        total = self.squares / (LOOKS // 2 * means.shape[1]) - means.mean(axis=1) ** 2
        within = np.maximum(total - means.var(axis=1), 0) * LOOKS / (LOOKS - 2)
        rounding = (1e-5 * self.origin[:, 0, -1]) ** 2 + 1e-12
        floor = np.column_stack(
            [
                np.broadcast_to(self.floor, self.direction.shape),
                self.direction**2 @ self.floor + 1e-12,
                rounding + NEGLIGIBLE * total[:, -1],
            ]
        )
        self._turn(means[..., :-2] - means[..., :-2].mean(axis=1, keepdims=True))
        # Over many rows, chance alone makes a few look bad.
        return float(np.sqrt(np.quantile(((total + floor) / (within + floor)).max(axis=1), 0.9)))

    def _turn(self, deviations: Array) -> None:
        """Point along the first principal axis of the chains' means, by power iteration."""
        weights = np.random.default_rng(0).normal(size=deviations.shape[:2])
        for _ in range(8):
            direction = np.einsum("rcf,rc->rf", deviations, weights)
            self.direction = direction / (np.sqrt((direction**2).sum(axis=1, keepdims=True)) + 1e-300)
            weights = np.einsum("rcf,rf->rc", deviations, self.direction)
