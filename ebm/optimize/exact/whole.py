"""Prove the answer, if `ebm.exact` can do that in a small share of the time."""

from __future__ import annotations

import importlib

import numpy as np

from ebm.graph.model import Model
from ebm.graph.terms import Couplings
from ebm.inference import exact
from ebm.inference.exact.elimination import SECONDS_PER_TABLE
from ebm.optimize.search import Search, SearchMethod
from ebm.optimize.tasks import ModelTask
from ebm.runtime.clock import Stopwatch, count_as_compiling

MAX_BYTES = 5e8
SHARE, UNTIMED_SECONDS, MOST_SECONDS = 1 / 3, 2.0, 20.0
"""What the estimate of its running time may be. It can be wrong by a factor of three."""
QUADRATIC_SHARE, QUADRATIC_SECONDS = 0.05, 0.02
"""The same where the other methods are quick and seldom miss the answer that it would prove."""


class ExactWhole(SearchMethod):
    name = "exact"
    is_preliminary = is_replayable = True

    @staticmethod
    def suits(search: Search) -> bool:
        task = search.task
        # Whoever asks for a number of chains wants to see where each one ends.
        if not (search.is_default and search.n_chains is None and isinstance(task, ModelTask)):
            return False
        n_pairs = sum(part.n_pairs for part in task.model.parts(Couplings))
        is_small = n_pairs * SECONDS_PER_TABLE < _allowed_seconds(search) or np.isnan(task.clamp).sum() < 20
        return is_discrete(task.model) and bool(is_small)

    def run(self) -> bool:
        search, watch = self.search, Stopwatch()
        importlib.import_module("scipy.sparse.csgraph")
        count_as_compiling(watch.seconds)  # No time limit should pay for this slow import.
        microseconds = search.replayable(lambda: 1e6 * _allowed_seconds(search))
        solver = exact.Solver(search.task.model, max_seconds=microseconds / 1e6, max_bytes=MAX_BYTES)
        try:
            state, energy = solver.ground_state(clamp=search.task.clamp)
        except exact.TooCostly:
            return False
        search.offer(state[None], np.array([energy]))
        search.set_bound(energy)
        search.report()
        return False


def is_discrete(model: Model) -> bool:
    return all(group.units.values for group in model.groups.values())


def _allowed_seconds(search: Search) -> float:
    if search.time_limit is None:
        return QUADRATIC_SECONDS if search.task.is_quadratic else UNTIMED_SECONDS
    if not search.task.is_quadratic:
        return min(SHARE * search.time_limit, MOST_SECONDS)
    # A target is likely to be reached long before the limit.
    return min(
        QUADRATIC_SHARE * search.time_limit, MOST_SECONDS if search.target is None else QUADRATIC_SECONDS
    )
