"""Whether running chains agree with each other, from sums that need no record of their past."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ebm.inference.mean_field import feature_scales
from ebm.inference.symmetry import Symmetry
from ebm.kernels.chains import Chains
from ebm.runtime.checks import Array

OBSERVATIONS = 32
"""How often the chains are observed in a round."""
NEGLIGIBLE = 0.01
"""A discrete feature's variance counts as at least this, so that one rare event is no alarm."""
ROUNDING = 1e-12
"""The same for the rest. Features are measured in their own scales, and energies times beta."""
MAX_FEATURES, MAX_ROWS, MAX_CHAINS = 2048, 64, 256
"""Slow modes are collective, so an even selection of this size shows them."""


class ConvergenceMonitor:
    """Follows features, the energy, and the direction in which the chains last differed most.

    That direction shows a mode which moves every unit too little to be seen in any one. The
    chains are `n_rows` groups side by side, and only those of one group have to agree, and only
    up to a `symmetry`. An even selection of the rows is watched, and all that are `suspects`.
    """

    def __init__(
        self, chains: Chains, n_rows: int, suspects: Sequence[int] = (), symmetry: Symmetry | None = None
    ) -> None:
        self.chains, model = chains, chains.model
        self.rows = np.union1d(np.arange(0, n_rows, -(-n_rows // MAX_ROWS)), suspects).astype(int)
        self.picks = np.arange(chains.n_chains).reshape(n_rows, -1)[self.rows, :MAX_CHAINS]
        free = np.flatnonzero(~chains.plan.clamped[model.unit_of])
        columns = np.sort(np.random.default_rng(0).permutation(free)[:MAX_FEATURES])
        self.units = model.unit_of[columns]
        is_categorical = np.diff(model.starts)[self.units] > 1
        self.category = np.where(is_categorical, columns - model.starts[self.units], -1)
        self.scales = feature_scales(model, chains.plan.beta)[columns]
        floors = np.array([NEGLIGIBLE if group.units.values else ROUNDING for group in model.groups.values()])
        self.floor = floors[model.group_of[self.units]]
        self.symmetry = None if symmetry is None else symmetry.on(self.units)
        self.reference = chains.states_of(range(1))[0, self.units]
        self.direction = np.zeros((len(self.picks), columns.size))
        self.n_observed = 0

    def observe(self) -> None:
        chains = self.chains
        values = chains.states[self.picks.ravel()][:, self.units]
        if self.symmetry is not None:
            values = self.symmetry.aligned(values, self.reference)
        x = np.where(self.category < 0, values, values == self.category) / self.scales
        x = x.reshape(*self.picks.shape, -1)
        along = np.einsum("rcf,rf->rc", x, self.direction)
        energies = chains.plan.beta * (chains.energies()[self.picks] - chains.plan.offset)
        observed = np.dstack([x, along, energies])
        if not self.n_observed:
            self.origin = observed[:, :1].copy()
            self.squares = np.zeros((len(observed), observed.shape[2]))
            self.halves = np.zeros((2, *observed.shape))
        # Sums of differences from a typical value lose no digits to a large mean.
        observed -= self.origin
        self.squares += np.einsum("rcf,rcf->rf", observed, observed)
        self.halves[2 * self.n_observed // OBSERVATIONS] += observed
        self.n_observed += 1

    def r_hats(self) -> Array:
        """Each watched row's worst split R-hat over the last `OBSERVATIONS`, which are then forgotten."""
        means = np.hstack(list(self.halves)) / (OBSERVATIONS // 2)
        self.n_observed = 0
        total = self.squares / (OBSERVATIONS // 2 * means.shape[1]) - means.mean(axis=1) ** 2
        within = np.maximum(total - means.var(axis=1), 0) * OBSERVATIONS / (OBSERVATIONS - 2)
        energy_floor = (1e-5 * self.origin[:, 0, -1]) ** 2 + ROUNDING + NEGLIGIBLE * total[:, -1]
        feature_floors = np.broadcast_to(self.floor, self.direction.shape)
        floor = np.column_stack([feature_floors, self.direction**2 @ self.floor + ROUNDING, energy_floor])
        self._update_direction(means[..., :-2] - means[..., :-2].mean(axis=1, keepdims=True))
        return np.sqrt(((total + floor) / (within + floor)).max(axis=1))

    def _update_direction(self, deviations: Array) -> None:
        """Point along the first principal axis of the chains' means, by power iteration."""
        weights = np.random.default_rng(0).normal(size=deviations.shape[:2])
        for _ in range(8):
            direction = np.einsum("rcf,rc->rf", deviations, weights)
            self.direction = direction / (np.sqrt((direction**2).sum(axis=1, keepdims=True)) + 1e-300)
            weights = np.einsum("rcf,rf->rc", deviations, self.direction)
