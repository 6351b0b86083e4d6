"""Spend the budget on coolings that double in length, so that an easy problem ends early."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.kernels.cpu.device import Cpu
from ebm.optimize.search import Search, SearchMethod
from ebm.optimize.tasks import ProblemTask
from ebm.optimize.walkers.choose import choose_walker
from ebm.optimize.walkers.record import WalkRecord
from ebm.optimize.walkers.walker import CoolingStep, Walker
from ebm.runtime.checks import Array
from ebm.runtime.pacing import Pacer
from ebm.runtime.seeds import HOST, KEYS, stream

UNTIMED_CHAINS = 2
"""Not the number of threads, so that a seed fixes the result."""
N_STAGES, STEPS_PER_BUDGET = 32, 100
FIRST_SWEEPS, LEAST_WORK = 16, 500_000
UNTIMED_SWEEPS, UNTIMED_WORK = 20_000, (3e7, 1e9)
"""Without a time limit, the last run has this many sweeps, within these bounds on its work."""
SECONDS_PER_WORK, MULTIPLICATIONS_PER_WORK = 2e-9, 200
WORK_PER_ITEM = 1000
"""The pacer counts items, of which a step holds a million at most."""
WARM = 0.6
"""How far cooled the first run begins from given starts, which more heat would erase."""
COLLECT_SHARE = 0.05
"""Judging states exactly takes at most this share of a time limit."""


class Walkers(SearchMethod):
    @staticmethod
    def suits(search: Search) -> bool:
        is_default = search.sampler is None and isinstance(search.device, Cpu)
        return is_default and isinstance(search.task, ProblemTask)

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        assert isinstance(search.task, ProblemTask) and isinstance(search.device, Cpu)
        self.task = search.task
        usual = search.device.n_at_once if search.is_timed else UNTIMED_CHAINS
        self.n_chains = search.n_chains or max(usual, len(search.starts))
        self.chains: list[tuple[Any, WalkRecord]] = []
        self.item_work = WORK_PER_ITEM * MULTIPLICATIONS_PER_WORK * self.n_chains
        self.pacer = Pacer(search.device, self.item_work, self.budget / STEPS_PER_BUDGET)
        self.clock = 0
        """The work that each chain has done."""
        self.lowest = np.inf
        self.collect_seconds = self.next_collection = 0.0

    def run(self) -> bool:
        search = self.search
        if self.task.is_pinned.all() or search.is_over:
            return False
        self._start_chains()
        first_work = max(FIRST_SWEEPS * self.walker.sweep_work, LEAST_WORK)
        longest = max(np.clip(UNTIMED_SWEEPS * self.walker.sweep_work, *UNTIMED_WORK), 2 * first_work)
        first_cooled = WARM if search.starts else 0.0
        began = search.watch.seconds
        for work in search.doubling(first_work, first_work * SECONDS_PER_WORK):
            if work > longest and not search.is_timed:
                return False
            self._run_for_work(work, first_cooled, 2 * longest)
            first_cooled = 0.0
        if not search.is_over:
            seconds_per_work = (search.watch.seconds - began) / self.clock if self.clock else SECONDS_PER_WORK
            self._run_for_time(max(search.remaining, 1e-9) / seconds_per_work, first_cooled)
        return search.is_timed

    def finish(self) -> None:
        if self.chains and not self.search.reaches(self.search.goal):
            self._collect_best()

    def _start_chains(self) -> None:
        search, task = self.search, self.task
        given = search.starts or search.guesses
        given = given or [task.random_state(stream(self.seed, HOST, chain)) for chain in range(self.n_chains)]
        starts = [given[chain % len(given)] for chain in range(self.n_chains)]
        self.walker = choose_walker(task.formulation, starts[0], task.is_pinned)
        goal = search.goal + 1e-9 * abs(search.goal) if search.goal > -np.inf else -np.inf
        for chain, state in enumerate(map(self.walker.start, starts)):
            seed, (_, like) = stream(self.seed, KEYS, chain), self.walker.current(state)
            self.chains.append(
                (state, WalkRecord.blank(seed, search.n_best, like, goal - self.walker.offset))
            )

    def _run_for_work(self, work: float, first_cooled: float, total_work: float) -> None:
        """Collections fall at the ends of stages, so that a seed fixes the result."""
        for cooled in np.linspace(first_cooled, 1, N_STAGES).tolist():
            for items in self.pacer.steps(int(np.ceil(work / (WORK_PER_ITEM * N_STAGES)))):
                self._advance(work, cooled, items)
                self.search.report(min(self.clock / total_work, 1.0))
                if self.search.is_over:
                    return
            self._collect_if_due(is_wanted=cooled == 1 or self.search.n_best == 1)
            if self.search.is_over:
                return

    def _run_for_time(self, work: float, first_cooled: float) -> None:
        search, duration = self.search, max(self.search.remaining, 1e-9)
        for items in self.pacer.steps(1 << 62):
            left = (search.remaining - self.collect_seconds - self.pacer.seconds) / duration
            self._advance(work, 1 - (1 - first_cooled) * float(np.clip(left, 0, 1)), items)
            self._collect_if_due(is_wanted=True)
            search.report()
            if search.is_over:
                return

    def _advance(self, run_work: float, cooled: float, items: slice) -> None:
        count = items.stop - items.start
        self.clock += WORK_PER_ITEM * count
        step = CoolingStep(run_work, cooled, self.clock)
        self.search.share(_advance_chain, self.walker, self.chains, step, count * self.item_work)

    def _collect_if_due(self, *, is_wanted: bool) -> None:
        current = self.walker.current
        is_done = any(min(record.costs[0], current(state)[0]) <= record.goal for state, record in self.chains)
        is_affordable = not self.search.is_timed or self.search.watch.seconds >= self.next_collection
        if is_done or (is_wanted and is_affordable):
            self._collect_best()

    def _collect_best(self) -> None:
        search, began = self.search, self.search.watch.seconds
        found: list[tuple[float, Array]] = []
        for state, record in self.chains:
            found += [self.walker.current(state), *record.kept()]
        found.sort(key=lambda entry: entry[0])
        if search.n_best == 1:
            if found[0][0] >= self.lowest:
                return
            found, self.lowest = found[:1], found[0][0]
        search.offer(np.array([self.task.statement.complete(self.walker.values(own)) for _, own in found]))
        self.collect_seconds = search.watch.seconds - began
        self.next_collection = began + self.collect_seconds / COLLECT_SHARE


def _advance_chain(walker: Walker[Any], chain: tuple[Any, WalkRecord], step: CoolingStep) -> None:
    walker.advance(*chain, step)
