"""The cells of stratified AIS, and the choice of the run that estimates each.

If the chains that end outside a cell count as zero, any run's mean weight is that cell's part of Z.
A run that rarely reaches a cell underestimates it, so a clearly higher estimate refutes that run.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.model import Model
from ebm.graph.terms import row_chunks
from ebm.graph.units import TwoValued, is_tabular
from ebm.inference.ais.path import Walk
from ebm.inference.exact.snapshot import finite_or_zero
from ebm.inference.modes.search import squared_distances
from ebm.runtime.checks import Array

PLAIN = 0
"""The position of the plain run among the runs."""
MIN_ESS = 0.25
"""With a lower ESS per chain, the weights are uneven: their variance cannot be estimated."""
MAX_SIGMAS = 3.0
"""Two estimates agree if they differ by this many standard errors at most."""
NEGLIGIBLE = 0.02
"""A share of Z that the error bar of any run covers."""
LEAST_VARIANCE = 0.01
"""A unit that a mode holds fixed counts as having this variance, when a state's distance is measured."""
SPREADS, SLACK = 4.0, 10.0
"""A core reaches this many standard deviations beyond its states' mean distance, and this much further."""


class Cells:
    """Mode k has the cell 2k for its core, and 2k + 1 for the other states that are nearest to it.

    The core is drawn tightly, so that it holds no other mode which only the plain run reaches.
    """

    def __init__(self, model: Model, scales: Array) -> None:
        self.model, self.scales = model, scales
        self.centres = np.empty((0, model.n_features))
        self.radii = np.empty(0)

    def __len__(self) -> int:
        return max(1, 2 * len(self.centres))

    def add(self, means: Array, radius: float = 0.0) -> None:
        self.centres, self.radii = np.vstack([self.centres, means]), np.append(self.radii, radius)

    def widen(self, mode: int, states: Array) -> float:
        """Let a mode's core hold those of the `states` that are nearest to it, and return their share."""
        is_near = self.of(states) // 2 == mode
        if is_near.any():
            distances = self._deviations(self.model.features(states[is_near]), self.centres[[mode]])
            self.radii[mode] = max(self.radii[mode], distances.mean() + SPREADS * distances.std() + SLACK)
        return float(is_near.mean())

    def of(self, states: Array) -> Array:
        """The cell of each state."""
        cells = np.zeros(len(states), dtype=int)
        for some in row_chunks(len(states) if len(self.centres) else 0, self.model.n_features):
            x = self.model.features(states[some])
            nearest = squared_distances(x, self.centres, self.scales).argmin(axis=1)
            is_core = self._deviations(x, self.centres[nearest]) <= self.radii[nearest]
            cells[some] = np.where(is_core, 2 * nearest, 2 * nearest + 1)
        return cells

    def _deviations(self, x: Array, centres: Array) -> Array:
        """Squared distances, with each feature in units of its variance in the mean field."""
        variances = np.full(centres.shape, 0.25)
        for group in self.model.groups.values():
            if is_tabular(group.units):
                low = group.units.low if isinstance(group.units, TwoValued) else 0
                chances = (centres[:, group.columns] - low) / (1 - low)
                variances[:, group.columns] = chances * (1 - chances)
        return (((x - centres) / self.scales) ** 2 / (variances + LEAST_VARIANCE)).sum(axis=1)


class CellWeights(NamedTuple):
    """Each run's estimate of each cell: arrays of (n_runs, n_cells), in units of ``exp(log_unit)``."""

    weights: Array
    errors: Array
    """Standard errors. They include one chain's weight, which is what a run cannot tell from none."""
    ess: Array
    is_even: Array
    """Whether a fair share of the run's chains is effective in the cell."""
    log_unit: float

    @classmethod
    def of(cls, walks: list[Walk], cells: Cells, row: int = 0) -> CellWeights:
        log_unit = float(finite_or_zero(np.max([walk.counted[row].max() for walk in walks])))
        found = []
        for walk in walks:
            own, where = np.exp(walk.counted[row] - log_unit), cells.of(walk.states[row])
            sums, squares = (np.bincount(where, own**power, len(cells)) for power in (1, 2))
            ess = np.divide(sums**2, squares, out=np.zeros(len(cells)), where=squares > 0)
            one_chain = squares.sum() / (sums.sum() or 1.0)
            errors = np.sqrt(np.maximum(squares - sums**2 / own.size, 0) + one_chain**2)
            found.append((sums / own.size, errors / own.size, ess, ess >= MIN_ESS * own.size))
        weights, errors, ess, is_even = map(np.array, zip(*found, strict=True))
        return cls(weights, errors, ess, is_even, log_unit)

    @property
    def lower(self) -> Array:
        """A lower confidence bound on each weight. An unbiased estimate is rarely far too high."""
        return self.weights * np.exp(-2 * self.errors / np.where(self.weights > 0, self.weights, 1.0))

    @property
    def is_refuted(self) -> Array:
        return self.weights + MAX_SIGMAS * self.errors < self.lower.max(axis=0)

    def owners(self, is_steady: Array) -> Array:
        """The run that estimates each cell: the most precise with even weights, else the plain one.

        Even weights prove nothing for a run that is not steady, whose chains drift out of its mode.
        """
        is_refuted = self.is_refuted
        cells = np.arange(self.weights.shape[1])
        most = self.weights.max(axis=0)
        is_missed = is_refuted[PLAIN] | ((self.weights[PLAIN] < most / 10) & (most > NEGLIGIBLE * most.sum()))
        owners = np.where(is_missed, self.lower.argmax(axis=0), PLAIN)
        # Cells that are each too light for the plain run to miss can add up to much.
        if self.lower.max(axis=0).sum() > self.weights[PLAIN].sum() + MAX_SIGMAS * self._plain_error():
            owners = np.where(self.ess[PLAIN] == 0, self.lower.argmax(axis=0), owners)
        errors = np.where(self.is_even & is_steady[:, None] & ~is_refuted, self.errors, np.inf)
        precise = np.where(errors.min(axis=0) < np.inf, errors.argmin(axis=0), owners)
        plain_lower = self.weights[PLAIN].sum() - 2 * self._plain_error()
        if plain_lower < 1.05 * self.weights[precise, cells].sum():
            owners = precise
        # A cell that no run has seen goes with the core beside it.
        return np.where(self.ess.any(axis=0), owners, owners[cells - cells % 2])

    def missed(self, owners: Array) -> float:
        """The weight that other runs prove the `owners` to have missed, relative to the owners' total."""
        cells = np.arange(owners.size)
        own = self.weights[owners, cells]
        missed = (self.lower.max(axis=0) - own)[self.is_refuted[owners, cells]].sum()
        return float(missed / (own.sum() or np.finfo(float).tiny ** 0.5))

    def _plain_error(self) -> float:
        weights, ess = self.weights[PLAIN], self.ess[PLAIN]
        return float(np.sqrt((weights[ess > 0] ** 2 / ess[ess > 0]).sum()))
