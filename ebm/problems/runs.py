"""Spend a search's budget on coolings that double in length, so that an easy problem ends early."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.cpu.threads import share
from ebm.kernels.pacing import Pacer
from ebm.optimize.search import Search
from ebm.problems.walker import Run, Walker

N_STAGES = 32
FIRST_SWEEPS, LEAST_WORK = 16, 500_000
UNTIMED_SWEEPS, UNTIMED_WORK = 20_000, (3e7, 1e9)
"""Without a time limit, the last run has this many sweeps, within these bounds on its work."""
SECONDS_PER_WORK = 2e-9
"""A guess, which serves until a run has been timed."""
LAST_RUN = 8
"""With less time left than this many of the next run, one run takes it all."""
WARM = 0.6
"""How far cooled the first run begins from a user's start, which more heat would erase."""
STEPS_PER_LIMIT = 100
MULTIPLICATIONS_PER_WORK = 200
TRIP_WORK = 5e6
"""A shorter step is done here, sooner than an executor could be asked."""
LOOK_SHARE = 0.05
"""Judging states exactly takes at most this share of a time limit."""


class Runs:
    def __init__(
        self, search: Search, walkers: list[Walker], cpu: Cpu, offer: Callable[[Iterable[Array]], None]
    ) -> None:
        self.search, self.walkers, self.cpu, self.offer = search, walkers, cpu, offer
        self.is_timed = search.time_limit < np.inf
        # The pacer counts items of 1,000 units of work, since a step holds a million items at most.
        self.pacer = Pacer(
            cpu, 1000 * MULTIPLICATIONS_PER_WORK * len(walkers), search.time_limit / STEPS_PER_LIMIT
        )
        self.clock, self.look_seconds, self.next_look = 0, 0.0, 0.0
        self.lowest, self.parcel = np.inf, cpu.workers and cpu.workers.parcel(list, walkers)

    def fill(self, *, is_warm: bool) -> None:
        search, sweep = self.search, self.walkers[0].sweep_work
        work, seconds_per_work = max(FIRST_SWEEPS * sweep, LEAST_WORK), SECONDS_PER_WORK
        longest = max(float(np.clip(UNTIMED_SWEEPS * sweep, *UNTIMED_WORK)), 2 * work)
        try:
            for number in itertools.count():
                began, first = search.watch.seconds, WARM if is_warm and number == 0 else 0.0
                if search.is_over or (work > longest and not self.is_timed):
                    break
                if search.remaining < LAST_RUN * work * seconds_per_work:
                    self._run_for_time(Run(number, search.remaining / seconds_per_work), first)
                    break
                self._run_for_work(Run(number, work), first, 2 * longest)
                work, seconds_per_work = 2 * work, (search.watch.seconds - began) / work
        finally:
            if search.stop_reason != "target":
                self._look()

    def _run_for_work(self, run: Run, first: float, total: float) -> None:
        """Looks fall at the ends of stages, so that a seed fixes the result."""
        for cooled in np.linspace(first, 1, N_STAGES).tolist():
            for steps in self.pacer.steps(-(-int(run.work) // (1000 * N_STAGES))):
                self._advance(run, cooled, steps)
                self.search.report(0.0 if self.is_timed else min(self.clock / total, 1.0))
                if self.search.is_over:
                    return
            self._look_if_due(is_wanted=cooled == 1 or self.search.n_best == 1)
            if self.search.is_over:
                return

    def _run_for_time(self, run: Run, first: float) -> None:
        search, duration = self.search, max(self.search.remaining, 1e-9)
        for steps in self.pacer.steps(1 << 62):
            left = (search.remaining - self.look_seconds - self.pacer.seconds) / duration
            self._advance(run, 1 - (1 - first) * float(np.clip(left, 0, 1)), steps)
            self._look_if_due()
            search.report()
            if search.is_over:
                return

    def _advance(self, run: Run, cooled: float, steps: slice) -> None:
        work = 1000 * (steps.stop - steps.start)
        self.clock += work
        if (workers := self.cpu.workers) and self.parcel and work * len(self.walkers) >= TRIP_WORK:
            states, shares = list(map(_state_of, self.walkers)), workers.shares(len(self.walkers))
            tasks = ((own, states[own], (run, cooled, self.clock)) for own in shares)
            results = itertools.chain(*workers.map(_advance_copies, self.parcel, tasks))
            for walker, state in zip(self.walkers, results, strict=True):
                vars(walker).update(state)
            return

        def task(first: int, stop: int) -> None:
            for walker in self.walkers[first:stop]:
                walker.advance(run, cooled, self.clock)

        n_parts = min(self.cpu.n_threads, len(self.walkers))
        share(task, len(self.walkers), n_parts, n_parts)

    def _look_if_due(self, *, is_wanted: bool = True) -> None:
        is_done = any(min(w.record.costs[0], w.current()[0]) <= w.record.goal for w in self.walkers)
        is_affordable = not self.is_timed or self.search.watch.seconds >= self.next_look
        if is_done or (is_wanted and is_affordable):
            self._look()

    def _look(self) -> None:
        began, n_best = self.search.watch.seconds, self.search.n_best
        found = [(cost, walker, state) for walker in self.walkers for cost, state in walker.found()]
        found.sort(key=lambda entry: entry[0])
        if n_best == 1:
            found = found[:1] if found[0][0] < self.lowest else []
            self.lowest = found[0][0] if found else self.lowest
        self.offer(walker.values(state) for _, walker, state in found)
        if found:
            self.look_seconds = self.search.watch.seconds - began
            self.next_look = began + self.look_seconds / LOOK_SHARE


def _state_of(walker: Walker) -> dict[str, Any]:
    return {name: getattr(walker, name) for name in walker.changing}


def _advance_copies(
    walkers: list[Walker], own: slice, states: list[dict[str, Any]], step: tuple[Run, float, int]
) -> list[dict[str, Any]]:
    copies = list(map(copy.copy, walkers[own]))
    for walker, state in zip(copies, states, strict=True):
        vars(walker).update(state)
        walker.advance(*step)
    return list(map(_state_of, copies))
