"""The best states of a search, kept apart from each other."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ebm.runtime.checks import Array

RESERVE = 20
"""This many times `n_best` states are held, since a new one may displace several that lie near it."""


@dataclass
class BestStates:
    """Up to `n_best` states, the lowest cost first. Each is the best that lies far from those before it."""

    n_best: int
    min_distance: int = 1
    counted: Array | slice = field(default_factory=lambda: slice(None))
    """The columns in which differences count."""
    costs: list[float] = field(default_factory=list)
    states: list[Array] = field(default_factory=list)
    _reserve: list[tuple[float, Array]] = field(default_factory=list)

    @property
    def lowest(self) -> float:
        return self.costs[0] if self.costs else math.inf

    @property
    def threshold(self) -> float:
        """The cost that a state must beat to be kept."""
        return self.costs[-1] if len(self.costs) == self.n_best else math.inf

    def add(self, costs: Array, states: Array) -> None:
        held = [*zip(self.costs, self.states, strict=True), *self._reserve]
        known = {state.tobytes(): (cost, state) for cost, state in held}
        for cost, state in zip(costs.tolist(), states, strict=True):
            known.setdefault(state.tobytes(), (cost, state.copy()))
        ranked = sorted(known.values(), key=lambda entry: entry[0])
        kept = ranked[: self.n_best]
        if self.min_distance > 1 and self.n_best > 1 and ranked:
            table = np.array([state for _, state in ranked])[:, self.counted]
            kept = [ranked[row] for row in _far_apart(table, self.min_distance, self.n_best)]
            rows = _far_apart(table, (self.min_distance + 1) // 2, RESERVE * self.n_best)
            self._reserve = [ranked[row] for row in rows]
        self.costs, self.states = [cost for cost, _ in kept], [state for _, state in kept]


def _far_apart(states: Array, distance: int, count: int) -> list[int]:
    """The first `count` rows that differ in `distance` places or more from each one chosen before."""
    chosen: list[int] = []
    rows = np.arange(len(states))
    while rows.size and len(chosen) < count:
        chosen.append(int(rows[0]))
        rows = rows[np.count_nonzero(states[rows] != states[rows[0]], axis=1) >= distance]
    return chosen
