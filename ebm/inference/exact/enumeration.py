"""Enumerate some units, and sum out the rest in closed form.

The enumerated units are split in two. Given the joint values of the *outer* ones (and a row's
clamps) and of the *inner* ones, the energy is a sum of two small tables and their product, and
each field is a sum of two small tables. So no array of all states is ever built.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ebm.graph.terms import CHUNK, Couplings, row_chunks
from ebm.graph.units import TwoValued
from ebm.inference.exact.closed_forms import CoupledGaussians, Independent, independent_forms
from ebm.inference.exact.cover import Cover
from ebm.inference.exact.snapshot import Snapshot, finite_or_zero, log_sum_exp
from ebm.inference.exact.structure import CALL_SECONDS, ExactCost, FreeGraph, Method, Task, joint_values
from ebm.inference.exact.tally import Tally
from ebm.runtime.checks import Array

MAX_INNER = 1 << 10
"""The inner table stays about this short, so that it stays in the cache."""


class Enumeration(Method):
    """Enumerate the units of a cover. `n_rows` is how many rows to expect."""

    def __init__(self, structure: FreeGraph, cover: Cover, n_rows: int) -> None:
        self.structure, self.cover, model = structure, cover, structure.model
        self.name = "summing out" if cover.independent.size or cover.coupled.size else "enumeration"
        n_states = math.prod(structure.sizes[cover.listed].tolist())
        room = min(MAX_INNER, CHUNK // model.n_features, 2 * math.isqrt(n_states * n_rows))
        # Factors and clamps are applied to outer rows only.
        plain = np.flatnonzero(cover.listed & ~cover.factored & ~structure.mixed)[::-1]
        self.inner = np.sort(plain[structure.bits[plain].cumsum() <= math.log2(max(room, 1))])
        self.outer = np.setdiff1d(np.flatnonzero(cover.listed), self.inner)
        self.n_inner = math.prod(structure.sizes[self.inner].tolist())
        self.n_outer = n_states // self.n_inner
        self.inner_columns = np.flatnonzero(np.isin(structure.unit_of, self.inner))
        self.inner_values = [structure.values(unit) for unit in self.inner]
        self.outer_values = [structure.values(unit) for unit in self.outer]
        self.n_scope_entries = sum(factor.columns.size for factor in structure.factors)
        # Many summed units make shorter tiles, so that no compiled loop runs for long.
        depth = 1 + cover.independent.size // 256
        self.entries_per_outer = model.n_features + self.n_scope_entries + self.n_inner * depth
        self.entries_per_row = self.n_outer * self.entries_per_outer

    def cost(self, n_rows: int, task: Task) -> ExactCost:
        structure, model, summed = self.structure, self.structure.model, self.cover.independent
        is_coin = structure.by_unit([isinstance(g.units, TwoValued) for g in model.groups.values()])[summed]
        compiled = self.n_inner >= 8 and task != "ground_state"
        n_coupled = np.unique(self.cover.coupled).size
        n_weights = sum(part.n_pairs for part in model.parts(Couplings))
        nanoseconds_per_state = (
            6
            + is_coin.sum() * (0.12 if compiled else 15)
            + 6 * np.maximum(structure.sizes[summed[~is_coin]], 1).sum()
            + n_coupled * (6 + 0.2 * n_coupled)
        )
        nanoseconds_per_row = 15 * (model.n_features + self.n_scope_entries) + 0.2 * n_weights
        nanoseconds = (
            n_rows * self.n_outer * (self.n_inner * nanoseconds_per_state + nanoseconds_per_row)
            + self.n_inner * nanoseconds_per_row
            + 0.04 * n_coupled**3
        )
        seconds = CALL_SECONDS + nanoseconds * (4e-9 if task == "marginals" else 1e-9)
        return ExactCost(float(seconds), 8.0 * (6 * max(CHUNK, self.entries_per_outer) + 5 * n_coupled**2))

    def log_partition(self, snapshot: Snapshot, rows: Array) -> Array:
        return _log_total(_Sweep(self, snapshot, rows).tiles())

    def marginals(self, snapshot: Snapshot, rows: Array, tally: Tally | None) -> tuple[Array, Array]:
        sweep = _Sweep(self, snapshot, rows)
        kept = list(sweep.tiles()) if len(sweep.runs) == 1 else None
        log_z, means = _log_total(kept or sweep.tiles()), np.zeros((len(rows), snapshot.bias.size))
        for tile in kept or sweep.tiles():
            weights = np.subtract(tile.scores, finite_or_zero(log_z)[:, None], out=tile.scores)
            x, mass = sweep.means(tile, np.exp(weights, out=weights).reshape(-1, self.n_inner), tally)
            means += np.einsum(
                "ro,roi->ri", mass.reshape(len(rows), -1), x.reshape(len(rows), -1, x.shape[1])
            )
        return log_z, means

    def draw(
        self, snapshot: Snapshot, rows: Array, n_samples: int, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        sweep = _Sweep(self, snapshot, rows)
        log_z, picks = np.full(len(rows), -np.inf), np.zeros((len(rows), n_samples), dtype=np.int64)
        for first, scores, *_ in sweep.tiles(best=rng is None):
            if rng is None:
                better = scores.max(axis=1) > log_z
                picks[better] = first + scores[better].argmax(axis=1)[:, None]
                log_z = np.maximum(log_z, scores.max(axis=1))
                continue
            # Each tile takes over every draw with a chance equal to its share of the weight so far.
            own = log_sum_exp(scores, axis=1)
            log_z = np.logaddexp(log_z, own)
            for row in np.flatnonzero(own > -np.inf):
                taken = rng.random(n_samples) < np.exp(own[row] - log_z[row])
                weights = np.exp(scores[row] - scores[row].max())
                picks[row, taken] = first + rng.choice(weights.size, taken.sum(), p=weights / weights.sum())
        states = np.empty((picks.size, rows.shape[1]), dtype=snapshot.model.state_dtype)
        for run in row_chunks(picks.size, snapshot.bias.size):
            states[run] = sweep.states(
                rows[np.arange(run.start, run.stop) // n_samples], picks.flat[run], rng
            )
        return log_z > -np.inf, states.reshape(*picks.shape, -1)


class _Tile(NamedTuple):
    """A run of outer values for every row, with every inner value."""

    first: int
    """The number of the first state, among all of a row's."""
    scores: Array
    """The log weights, (n_rows, n_run * n_inner). The other arrays have n_rows * n_run rows."""
    x: Array
    fields: Array
    unset: Array


def _log_total(tiles: Iterable[_Tile]) -> Array:
    return np.logaddexp.reduce([log_sum_exp(tile.scores, axis=1) for tile in tiles])


class _Sweep:
    """An enumeration of some rows at the current parameters."""

    def __init__(self, plan: Enumeration, snapshot: Snapshot, rows: Array) -> None:
        self.plan, self.snapshot, self.rows = plan, snapshot, rows
        self.runs = row_chunks(plan.n_outer, len(rows) * plan.entries_per_outer)
        states = np.full((plan.n_inner, rows.shape[1]), np.nan)
        states[:, plan.inner] = joint_values(plan.inner_values, np.arange(plan.n_inner))
        x, pull, energy = snapshot.partial(states)
        self.inner_x, self.inner_scores = x[:, plan.inner_columns], snapshot.log_weight(energy)
        self.forms: list[Independent] = independent_forms(snapshot, plan.cover.independent, pull)
        if plan.cover.coupled.size:
            self.forms.append(CoupledGaussians(snapshot, plan.cover.coupled, pull))

    def tiles(self, best: bool = False) -> Iterator[_Tile]:
        """All states. With `best`, the summed units take their best values instead."""
        plan, snapshot = self.plan, self.snapshot
        for run in self.runs:
            values = joint_values(plan.outer_values, np.arange(run.start, run.stop))
            clash = (np.abs(self.rows[:, None, plan.outer] - values) > 0).any(axis=2).ravel()
            states = self.rows[:, None].repeat(len(values), axis=1)
            states[..., plan.outer] = values
            states = states.reshape(-1, states.shape[2])
            x, pull, energy = snapshot.partial(states)
            energy += sum(factor.energy(x) for factor in snapshot.factors) + snapshot.model.offset
            energy[clash] = np.inf
            scores = (snapshot.beta * pull[:, plan.inner_columns]) @ self.inner_x.T
            scores += snapshot.log_weight(energy)[:, None]
            scores += self.inner_scores
            fields, unset = snapshot.beta * (pull + snapshot.bias), np.isnan(states)
            for form in self.forms:
                scores += (form.peak if best else form.log_normaliser)(
                    fields[:, form.columns], unset[:, form.units]
                )
            yield _Tile(run.start * plan.n_inner, scores.reshape(len(self.rows), -1), x, fields, unset)

    def means(self, tile: _Tile, weights: Array, tally: Tally | None) -> tuple[Array, Array]:
        """The mean features and the probability of each outer row, from `weights` (n_outer, n_inner)."""
        x, columns, mass = tile.x, self.plan.inner_columns, weights.sum(axis=1)
        divisor, inner_sums = np.where(mass > 0, mass, 1.0)[:, None], weights @ self.inner_x
        x[:, columns] = inner_means = inner_sums / divisor
        for form in self.forms:
            outer, free = tile.fields[:, form.columns], tile.unset[:, form.units]
            by_outer, by_inner = form.mean_sums(outer, free, weights)
            means = by_outer / divisor
            x[:, form.columns] += means
            if tally is not None:
                covariance = self.inner_x.T @ by_inner - inner_sums.T @ means
                tally.add_covariances(columns[:, None], form.columns, covariance)
                form.add_spread(tally, outer, free, weights, means)
        if tally is not None:
            covariance = (self.inner_x.T * weights.sum(axis=0)) @ self.inner_x - inner_sums.T @ inner_means
            tally.add_covariances(columns[:, None], columns, np.triu(covariance, 1))
            tally.add_means(x, mass)
            for factor in self.snapshot.factors:
                tally.add_factor(factor, factor.values(x), mass[:, None])
        return x, mass

    def states(self, rows: Array, picks: Array, rng: np.random.Generator | None) -> Array:
        """Fill in `rows` with the numbered states, and then with draws of the summed units."""
        plan, snapshot = self.plan, self.snapshot
        rows[:, plan.outer] = joint_values(plan.outer_values, picks // plan.n_inner)
        rows[:, plan.inner] = joint_values(plan.inner_values, picks % plan.n_inner)
        if self.forms:
            fields = snapshot.beta * (snapshot.partial(rows).pull + snapshot.bias)
            for form in self.forms:
                held = rows[:, form.units]
                rows[:, form.units] = np.where(np.isnan(held), form.draw(fields[:, form.columns], rng), held)
        return rows
