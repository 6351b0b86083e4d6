"""Find modes by mean-field ascent from many starts, or by descent where a factor has no table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ebm.graph.factors import CompiledFunction
from ebm.graph.layer import UnitLayer
from ebm.graph.matrices import biases
from ebm.graph.model import Model
from ebm.graph.terms import Couplings, row_chunks
from ebm.graph.units import Gaussian, is_tabular
from ebm.inference.exact.snapshot import Snapshot
from ebm.inference.mean_field import MeanFieldAscent, feature_scales
from ebm.inference.modes import starts
from ebm.inference.modes.screening import N_TRIES, screened_states
from ebm.kernels.chains import Chains
from ebm.kernels.device import Device
from ebm.kernels.plan import Plan
from ebm.kernels.rules import GIBBS
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream

WORK, FEATURE_WORK = 3e8, 600
"""The multiplications in one sweep of all starts, and what the update of one feature counts as."""
FEWEST_STARTS, MOST_STARTS, MOST_NEIGHBOURS = 16, 256, 4096
HELD_SWEEPS, MAX_SWEEPS, TOLERANCE = 2, 60, 3e-3
QUENCH = 4.0
"""Half of the starts are first quenched at this many times beta, where modes have wider basins."""
SAME_MODE = 0.1
"""Mean fields whose squared distance is less than this are one mode. One flipped unit gives 1."""
CUTOFF = 7.0
"""A mode this many nats below the best has a thousandth of its weight. Those above it are heavy."""
GAP_PER_UNIT = 0.1
"""How much weaker one mode's bound may be than another's. A critical lattice's falls short by this."""
MAX_GENERATIONS = 16
DESCENT = np.r_[np.ones(50), np.geomspace(1, 1e5, 100)]
"""The multiples of beta that lead a chain to a local minimum."""
ANCHOR_LOG_ODDS = 4.0
"""The log-odds with which a discrete unit keeps its value in the anchor at such a minimum."""


class Modes(NamedTuple):
    """Distributions with independent units, the heaviest first. Arrays have a row for each."""

    means: Array
    fields: Array
    """Their log-odds, which make an anchor for AIS."""
    log_weights: Array
    """A lower bound on each mode's weight, or where a compiled factor rules out a mean field, a guess."""

    def select(self, rows: Array | slice | list[int]) -> Modes:
        return Modes(*(array[rows] for array in self))


class ModeSearch:
    """Finds the modes of a model under each of the `rows` of clamps."""

    def __init__(
        self,
        model: Model,
        device: Device,
        rows: Array,
        beta: float,
        seed: np.random.SeedSequence,
        most_starts: int = MOST_NEIGHBOURS,
    ) -> None:
        self.model, self.device, self.rows, self.beta = model, device, rows, beta
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.free = np.asarray(np.isnan(rows).any(axis=0))
        self.scales = feature_scales(model, beta)
        self.ascent: MeanFieldAscent | None = None
        if not model.parts(CompiledFunction):
            self.ascent = MeanFieldAscent(Snapshot(model, beta), self.free)
        work = 4 * sum(part.n_pairs for part in model.parts(Couplings)) + FEATURE_WORK * model.n_features
        self.affordable = min(int(WORK / work / len(rows)), most_starts)
        self.n_starts = int(np.clip(self.affordable, FEWEST_STARTS, MOST_STARTS))
        self.is_complete = True
        """False if the search was still finding heavy modes when it stopped."""

    @property
    def gives_bounds(self) -> bool:
        return self.ascent is not None

    def bound(self, modes: Modes) -> float:
        """The lower bound on log Z that these modes give."""
        return float(modes.log_weights.max(initial=-np.inf)) if self.gives_bounds else -np.inf

    def margin(self, modes: Modes) -> float:
        """A mode whose log weight is lower than the best by more than this cannot matter."""
        rounding = 1e-14 * float(np.abs(modes.log_weights).max(initial=0))
        return 2 * CUTOFF + GAP_PER_UNIT * np.count_nonzero(self.free) + rounding

    def find(self, examples: Array | None = None, states: Array | None = None) -> Iterator[Modes]:
        """The modes that may matter, for each row.

        `examples` (n, n_units) are rows of data, and `states` (n_rows, n, n_units) are each row's own starts.
        """
        count, shared = self.n_starts, self._shared_starts(examples)
        own = np.empty((len(self.rows), 0, self.model.n_units)) if states is None else states[:, : count // 2]
        if self.ascent is None:
            own = np.hstack([own, self._screened_starts()])
        n_starts = len(shared) + own.shape[1]
        for some in row_chunks(len(self.rows), n_starts * self.model.n_features):
            rows = self.rows[some]
            initial = np.hstack([np.broadcast_to(shared, (len(rows), *shared.shape)), own[some]])
            optima = self._optimise(rows.repeat(n_starts, axis=0), initial.reshape(-1, self.model.n_units))
            for first in range(0, len(optima.means), n_starts):
                modes = self._distinct(optima.select(slice(first, first + n_starts)))
                if len(self.rows) == 1 and len(modes.means):
                    extend = self._with_neighbours if self.gives_bounds else self._with_crossovers
                    modes = extend(modes)
                yield modes

    def _shared_starts(self, examples: Array | None) -> Array:
        model, count = self.model, self.n_starts
        found = [starts.uniform_states(model)]
        if examples is not None:
            found.append(starts.far_apart(examples, count // 4))
        if self.ascent is not None:
            features = starts.strongest_features(model, self.ascent.weights, self.scales)[: count // 4]
            weights = self.ascent.weights[features].toarray()
            found.append(starts.own_patterns(model, np.vstack([weights, -weights])))
        n_random = count // 4 if self.gives_bounds else count
        return np.vstack([*found, starts.random_states(model, n_random, self.beta, self.rng)])

    def _screened_starts(self) -> Array:
        """Each row's starts from a random search over its free Gaussian units: (n_rows, n, n_units)."""
        model, count = self.model, self.n_starts // 2
        deviations = np.zeros(model.n_units)
        for group in model.groups.values():
            if isinstance(group.units, Gaussian):
                deviations[group.indices] = self.scales[group.columns] / 2
        if not deviations[self.free].any():
            return np.empty((len(self.rows), 0, model.n_units))
        with np.errstate(all="ignore"):  # a unit that only a factor confines has no mean of its own
            means = np.nan_to_num(self._independent_means(), posinf=0.0, neginf=0.0)
        centre, states = starts.nearest_states(model, means), self.rows.repeat(count, axis=0)
        for some in row_chunks(len(states), N_TRIES * model.n_features):
            is_free = np.isnan(states[some])
            centres = np.where(is_free, centre, states[some])
            states[some] = screened_states(model, centres, np.where(is_free, deviations, 0.0), self.rng)
        return states.reshape(len(self.rows), count, -1)

    def _independent_means(self) -> Array:
        layer = UnitLayer(self.model, self.model.groups.values())
        return layer.means(self.beta * biases(self.model)[None], self.beta)

    def _optimise(self, clamps: Array, initial: Array, means: Array | None = None) -> Modes:
        """Hold the values in `initial` while the other units follow them from `means`, then release them."""
        held = np.where(np.isnan(clamps), initial, clamps)
        if self.ascent is None:
            return self._descend(clamps, held)
        is_fresh = means is None
        if means is None:
            means = self._independent_means().repeat(len(held), axis=0)
        means = self.ascent.run(held, means, HELD_SWEEPS, TOLERANCE).means
        cold = self.rng.random(len(held)) < 0.5 if is_fresh else np.zeros(len(held), dtype=bool)
        if cold.any():
            means[cold] = self.ascent.run(clamps[cold], means[cold], MAX_SWEEPS // 6, TOLERANCE, QUENCH).means
        return Modes(*self.ascent.run(clamps, means, MAX_SWEEPS, TOLERANCE)[:3])

    def _descend(self, clamps: Array, held: Array) -> Modes:
        """Local minima of the energy, which stand in for mean fields next to a compiled factor."""
        model, beta = self.model, self.beta
        plan = Plan(model, self.device, len(held), clamped=~self.free, beta=beta * DESCENT[-1])
        chains = Chains(plan, len(held), stream(self.seed, 0), self.rows if len(self.rows) == 1 else clamps)
        chains.states = np.where(np.isnan(held), chains.states, held)
        chains.sweep(GIBBS, beta * DESCENT)
        means = model.features(chains.states)
        fields = np.zeros(means.shape)
        for group in model.groups.values():
            units, own = group.units, means[:, group.columns]
            if isinstance(units, Gaussian):
                fields[:, group.columns] = beta * own / units.variance
            elif is_tabular(units):
                log_odds = ANCHOR_LOG_ODDS / self.scales[group.columns]
                fields[:, group.columns] = np.where(own > 0, log_odds, -log_odds if units.width == 1 else 0)
        return Modes(means, fields * np.isnan(clamps)[:, model.unit_of], -beta * model.energy(chains.states))

    def _distinct(self, modes: Modes) -> Modes:
        """Without repeats, and without those that cannot matter."""
        modes = modes.select(np.isfinite(modes.log_weights))
        order = np.argsort(-modes.log_weights, kind="stable")
        order = order[modes.log_weights[order] >= modes.log_weights[order[:1]] - self.margin(modes)]
        x = (modes.means[order] - modes.means[order[:1]]) / self.scales
        lengths = (x**2).sum(axis=1)
        kept, is_new = [], np.ones(order.size, dtype=bool)
        while is_new.any():
            first = int(is_new.argmax())
            kept.append(first)
            is_new &= lengths + lengths[first] - 2 * x @ x[first] > SAME_MODE
            is_new[first] = False
        return modes.select(order[kept])

    def _with_neighbours(self, modes: Modes) -> Modes:
        """Add the modes reached from each heavy mode's mirror image, and from changes of one unit."""
        assert self.ascent is not None
        model, left = self.model, self.affordable
        features = starts.strongest_features(model, self.ascent.weights, self.scales)
        units = np.array(list(dict.fromkeys(model.unit_of[features].tolist())), dtype=int)
        units = units[: max(np.count_nonzero(model.hidden), FEWEST_STARTS)][: left // 2]
        changed = np.vstack([np.ones(model.n_units, dtype=bool), units[:, None] == np.arange(model.n_units)])
        visited = modes.select(slice(0))
        for _ in range(MAX_GENERATIONS):
            waiting = self._unvisited(modes, visited)
            parents = waiting.select(slice(min(left, MOST_STARTS * 4) // len(changed)))
            if not len(parents.means):
                break
            shifted = starts.shifted_states(model, starts.nearest_states(model, parents.means))
            initial = np.where(changed, shifted[:, None], np.nan).reshape(-1, model.n_units)
            clamps = self.rows.repeat(len(initial), axis=0)
            optima = self._optimise(clamps, initial, parents.means.repeat(len(changed), axis=0))
            modes = self._distinct(_joined(modes, optima))
            visited = _joined(visited, parents)
            left -= len(initial)
        weights = np.exp(self._unvisited(modes, visited).log_weights - np.logaddexp.reduce(modes.log_weights))
        self.is_complete = not len(visited.means) or bool(weights.sum() < 0.5)
        return modes

    def _with_crossovers(self, modes: Modes) -> Modes:
        """Add the modes reached by crossover of a heavy mode with another, or with a random state."""
        model, count = self.model, self.n_starts
        for _ in range(MAX_GENERATIONS):
            known = self._unvisited(modes, modes.select(slice(0)))
            first, second = self.rng.choice(starts.nearest_states(model, known.means), (2, count))
            second[::2] = starts.random_states(model, len(second[::2]), self.beta, self.rng)
            is_taken = self.rng.random(first.shape) < self.rng.choice([0.5, 1 / model.n_units], (count, 1))
            crossovers: Array = np.asarray(np.where(is_taken, second, first))
            optima = self._optimise(self.rows.repeat(count, axis=0), crossovers)
            modes = self._distinct(_joined(modes, optima))
            if not len(self._unvisited(modes, known).means):
                return modes
        self.is_complete = False
        return modes

    def _unvisited(self, modes: Modes, visited: Modes) -> Modes:
        heavy = modes.select(modes.log_weights > modes.log_weights[0] - CUTOFF)
        gaps = squared_distances(heavy.means, visited.means, self.scales)
        return heavy.select(gaps.min(axis=1, initial=np.inf) > SAME_MODE)


def squared_distances(x: Array, centres: Array, scales: Array) -> Array:
    """Between rows of features, in units of `scales`: (len(x), len(centres))."""
    origin = x[:1] if len(x) else 0.0
    x, centres = (x - origin) / scales, (centres - origin) / scales
    return (x**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1) - 2 * x @ centres.T


def _joined(first: Modes, second: Modes) -> Modes:
    return Modes(*map(np.concatenate, zip(first, second, strict=True)))
