"""One search: its clock, its target and its best states, and the methods that take turns in it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ebm.kernels.device import Device
from ebm.optimize.sharing import Sharer
from ebm.optimize.tasks import SearchTask
from ebm.runtime.checks import Array, finite_copy, non_negative, whole_number
from ebm.runtime.clock import Stopwatch
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import SPAWNED, stream

LAST_RUN = 8
"""With time for fewer than this many of the next run, one run should take it all."""


@dataclass
class BestStates:
    """The `n_best` distinct states of lowest cost among those that were added, the lowest first."""

    n_best: int
    costs: list[float] = field(default_factory=list)
    states: list[Array] = field(default_factory=list)

    @property
    def lowest(self) -> float:
        return self.costs[0] if self.costs else math.inf

    @property
    def threshold(self) -> float:
        """The cost that a state must beat to be kept."""
        return self.costs[-1] if len(self.costs) == self.n_best else math.inf

    def add(self, costs: Array, states: Array) -> None:
        known = {state.tobytes(): (cost, state) for cost, state in zip(self.costs, self.states, strict=True)}
        for cost, state in zip(costs.tolist(), states, strict=True):
            known.setdefault(state.tobytes(), (cost, state.copy()))
        kept = sorted(known.values(), key=lambda entry: entry[0])[: self.n_best]
        self.costs, self.states = [cost for cost, _ in kept], [state for _, state in kept]


@dataclass
class Search:
    """The driver. Its arguments are those of `minimize`; methods ask it for time and offer it states."""

    task: SearchTask
    device: Device
    seed: int
    time_limit: float | None = None
    target: float | None = None
    n_chains: int | None = None
    n_best: int = 1
    sampler: Any = None
    callback: Callable[[Any], object] | None = None
    watch: Stopwatch = field(default_factory=Stopwatch)

    def __post_init__(self) -> None:
        self.deadline = math.inf if self.time_limit is None else non_negative("time_limit", self.time_limit)
        """When the current method's turn ends."""
        if self.deadline == 0:
            raise ValueError("time_limit must be above zero")
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function, not {self.callback!r}")
        self.n_chains = None if self.n_chains is None else whole_number("n_chains", self.n_chains)
        self.n_best = whole_number("n_best", self.n_best)
        self.goal = -math.inf
        """A cost that ends the search."""
        if self.target is not None:
            self.goal = self.task.sign * (float(finite_copy("target", self.target, ())) - self.task.offset)
        self.bound = -math.inf
        """A cost that is known to be unbeatable."""
        self.best = BestStates(self.n_best)
        self.trace: list[tuple[float, float]] = []
        """(seconds, cost) at each improvement."""
        self.starts = self.task.starts
        """The states to go on from: the user's, and later the best of the methods so far."""
        self.guesses: list[Array] = []
        """States that are better than random ones to start from, though not worth staying near."""
        self.methods: list[SearchMethod] = []
        self.decisions: list[int] = []
        self.share = Sharer(self.device)
        self._limit = self.deadline
        self._is_cancelled = self._is_cut_short = False
        self._show: Callable[[float, str], None] = lambda fraction, note: None

    def run(self, methods: Sequence[type[SearchMethod]], progress: bool | None = None) -> None:
        """Give the methods a turn each, in order, with equal shares of the time that is left."""
        with progress_bar("Searching", progress) as self._show:
            if self.starts:
                self.offer(np.array(self.starts))
            for number, method in enumerate(methods):
                self.take_turn(method, self.remaining / (len(methods) - number))
                if self.is_decided:
                    return

    def take_turn(self, method_type: type[SearchMethod], seconds: float) -> None:
        """Run one method for `seconds` at most. The next one starts from the best states so far."""
        self.deadline = min(self.watch.seconds + seconds, self._limit)
        method = method_type(self)
        self.methods.append(method)
        try:
            self._is_cut_short = method.run()
        except KeyboardInterrupt:
            method.finish()
            raise
        method.finish()
        self.deadline = self._limit
        if not method.is_preliminary:
            self.starts = self.best.states

    # The clock

    @property
    def is_timed(self) -> bool:
        return self.deadline < math.inf

    @property
    def remaining(self) -> float:
        return self.deadline - self.watch.seconds

    def reaches(self, cost: float) -> bool:
        # The tolerance forgives the rounding in a sum of fractional coefficients.
        return math.isfinite(self.best.lowest) and self.best.lowest - 1e-12 * abs(self.best.lowest) <= cost

    @property
    def is_decided(self) -> bool:
        """Whether the goal or the callback has ended the search, so that no last cooling is wanted."""
        return self._is_cancelled or self.reaches(self.goal)

    @property
    def is_over(self) -> bool:
        return self.is_decided or self.remaining <= 0

    @property
    def stop_reason(self) -> str | None:
        if self.reaches(self.goal):
            return "optimal" if self.reaches(self.bound) else "target"
        if self._is_cancelled:
            return "callback"
        return "time_limit" if self._is_cut_short or self.remaining <= 0 else None

    def doubling(self, length: float, seconds: float = 0.0) -> Iterator[float]:
        """Lengths of runs, until time is left for only one long one. `seconds` is a guess for the first."""
        while not self.is_over and self.remaining > LAST_RUN * seconds:
            began = self.watch.seconds
            yield length
            length, seconds = 2 * length, 2 * (self.watch.seconds - began)

    def decide(self, choose: Callable[[], float]) -> int:
        """Record a choice that depends on the clock, or repeat the one in the sampler's `replay`."""
        replay, number = getattr(self.sampler, "replay", None), len(self.decisions)
        if replay is None:
            self.decisions.append(int(choose()))
        else:
            self.decisions.append(replay[number] if number < len(replay) else 0)
        return self.decisions[-1]

    # What methods find

    def offer(self, states: Array, costs: Array | None = None) -> None:
        """Consider some states of the task. Pass their exact `costs` if those are at hand."""
        before = self.best.lowest
        self.best.add(self.task.costs(states) if costs is None else costs, states)
        if self.best.lowest < before:
            self.trace.append((self.watch.seconds, self.best.lowest))

    def set_bound(self, cost: float) -> None:
        self.bound = cost
        if self.n_best == 1:
            self.goal = max(self.goal, cost)

    def report(self, fraction: float = 0.0) -> None:
        """Give the progress bar and the callback a turn. `fraction` is the share of the work done."""
        seconds, best = self.watch.seconds, self.best
        note = self.task.describe(best.lowest, best.states[0]) if best.states else ""
        self._show(seconds / self._limit if self.is_timed else fraction, note)
        if self.callback and best.states:
            self._is_cancelled |= bool(self.callback(self.task.status(seconds, best.lowest, best.states[0])))


class SearchMethod(ABC):
    """One turn of one way to search. It goes on from `search.starts` and offers `search` what it finds."""

    is_preliminary = False
    """Whether it only prepares the way for another method."""
    n_chains = 0

    def __init__(self, search: Search) -> None:
        self.search = search
        self.budget = search.remaining
        n_earlier = sum(not method.is_preliminary for method in search.methods)
        self.seed = stream(search.seed, SPAWNED, n_earlier) if n_earlier else stream(search.seed)

    @staticmethod
    @abstractmethod
    def suits(search: Search) -> bool: ...

    @abstractmethod
    def run(self) -> bool:
        """Search, and call `search.report` often, until `search.is_over`. Say whether the clock ended it."""

    def finish(self) -> None:  # noqa: B027
        """Offer whatever is still held back. The driver calls this after Ctrl-C too."""


class ModelMethod(SearchMethod):
    """A method that works on a `Model`: the task's own, or the QUBO of a problem."""

    sampler: Any
    chain_energies: Array
    """For the `Solution`, once `finish` has run."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self.model, self.clamp = search.task.model, search.task.clamp
        self.starts = [search.task.to_units(state) for state in search.starts]
        self.best = BestStates(search.n_best)
        """By the model's energy, which for a QUBO includes penalties."""

    def offer(self, states: Array) -> None:
        energies = self.model.energy(states)
        self.best.add(energies, states)
        is_kept = energies <= self.best.threshold
        self.search.offer(*self.search.task.from_units(states[is_kept], energies[is_kept]))
