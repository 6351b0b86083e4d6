"""One search: its clock, its target and its best states, and the methods that take turns in it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ebm.kernels.device import Device
from ebm.optimize.best import BestStates
from ebm.optimize.sharing import Sharer
from ebm.optimize.tasks import SearchTask
from ebm.runtime.checks import Array, finite_copy, non_negative, whole_number
from ebm.runtime.clock import Stopwatch
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import SPAWNED, stream

LAST_RUN = 8
"""With time for fewer than this many of the next run, one run should take it all."""
TRIAL_SHARE = 0.06
"""Of the time limit, for each method's first turn."""
LEADER_SHARE, CHALLENGER_SHARE = 2 / 3, 1 / 4
"""Of the time that is left, for the method that has done best, and for another when that one stalls."""
LAST_TURN_SHARE = 0.15
"""With less than this share of the time limit left, the leader takes it all."""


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
    min_distance: int = 1

    def __post_init__(self) -> None:
        self.deadline = math.inf if self.time_limit is None else non_negative("time_limit", self.time_limit)
        """When the current method's turn ends."""
        if self.deadline == 0:
            raise ValueError("time_limit must be above zero")
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function, not {self.callback!r}")
        self.n_chains = None if self.n_chains is None else whole_number("n_chains", self.n_chains)
        self.n_best = whole_number("n_best", self.n_best)
        self.min_distance = whole_number("min_distance", self.min_distance)
        self.goal = -math.inf
        """A cost that ends the search."""
        if self.target is not None:
            self.goal = self.task.sign * (float(finite_copy("target", self.target, ())) - self.task.offset)
        self.bound = -math.inf
        """A cost that is known to be unbeatable."""
        self.best = BestStates(self.n_best, self.min_distance, self.task.counted)
        self.found_by = "start"
        """The name of the method that offered the best state."""
        self.trace: list[tuple[float, float]] = []
        """(seconds, cost) at each improvement."""
        self.starts = self.task.starts
        """The states to go on from: the user's, and later the best of the methods so far."""
        self.guesses: list[Array] = []
        """States that are better than random ones to start from, though not worth staying near."""
        self.methods: list[SearchMethod] = []
        self.decisions: list[int] = []
        self.share = Sharer(self.device)
        self.n_turns = 0
        """How many turns have begun, without the preliminary ones."""
        self._current: SearchMethod | None = None
        self._limit = self.deadline
        self._is_cancelled = self._is_cut_short = False
        self._show: Callable[[float, str], None] = lambda fraction, note: None

    @property
    def is_default(self) -> bool:
        """Whether the choice of methods is open, since the user named no sampler."""
        return self.sampler is None

    def run(self, method_types: Sequence[type[SearchMethod]], progress: bool | None = None) -> None:
        """Run the preliminary methods, share the time among the others, and end with the closing ones."""
        closing = [method_type for method_type in method_types if method_type.closing_share]
        limit = self._limit
        with progress_bar("Searching", progress) as self._show:
            if self.starts:
                self.offer(np.array(self.starts))
            self.deadline = self._limit = limit * (1 - sum(own.closing_share for own in closing))
            self._compete([method_type for method_type in method_types if method_type not in closing])
            self.deadline = self._limit = limit
            for method_type in closing:
                if not self.is_finished:
                    self.take_turn(method_type(self), math.inf)

    def _compete(self, method_types: Sequence[type[SearchMethod]]) -> None:
        """Each has a short trial, unless it has no rival."""
        for method_type in method_types:
            if self.replayable(lambda: self.is_over and self.best.lowest < math.inf):
                return
            method = method_type(self)
            self.methods.append(method)
            is_alone = method_type is method_types[-1] and self._contenders() == [method]
            self.take_turn(
                method, math.inf if is_alone or method.is_preliminary else TRIAL_SHARE * self._limit
            )
            if is_alone:
                return
        self._share_by_progress()

    def _contenders(self) -> list[SearchMethod]:
        """The methods that can go on, the best first."""
        able = [method for method in self.methods if not (method.is_preliminary or method.is_exhausted)]
        return sorted(able, key=lambda method: method.lowest)

    def _share_by_progress(self) -> None:
        """The leader has long turns. Whenever one gains nothing, another method has a short one."""
        is_stalled = False
        while self._contenders() and self.replayable(lambda: self.is_timed and not self.is_over):
            method, *others = self._contenders()
            is_last = not others or self.replayable(lambda: self.remaining < LAST_TURN_SHARE * self._limit)
            share = 1 if is_last else CHALLENGER_SHARE if is_stalled else LEADER_SHARE
            if is_stalled and not is_last:
                method = min(others, key=lambda other: other.n_turns)
            before = self.best.lowest
            self.starts = self.best.states
            self.take_turn(method, share * self.remaining)
            is_stalled = not is_stalled and self.best.lowest == before
            if is_last and not method.is_exhausted:
                return

    def take_turn(self, method: SearchMethod, seconds: float) -> None:
        """Run one method for `seconds` at most."""
        if method.is_exhausted:
            return
        self.deadline = min(self.watch.seconds + seconds, self._limit)
        self._current = method
        method.begin_turn()
        if not method.is_preliminary:
            self.n_turns += 1
        try:
            self._is_cut_short = method.run()
        except KeyboardInterrupt:
            method.finish()
            raise
        method.finish()
        self.deadline = self._limit

    # The clock

    @property
    def is_timed(self) -> bool:
        return self.deadline < math.inf

    @property
    def remaining(self) -> float:
        return self.deadline - self.watch.seconds

    @property
    def time_left(self) -> float:
        """Of the whole search, where `remaining` is of the turn."""
        return self._limit - self.watch.seconds

    def reaches(self, cost: float) -> bool:
        lowest = self.best.lowest
        # The tolerance forgives the rounding in a sum of fractional coefficients. Whole ones have none.
        is_exact = abs(lowest) < 2**53 and float(lowest).is_integer() and float(cost).is_integer()
        return math.isfinite(lowest) and lowest - (0 if is_exact else 1e-12 * abs(lowest)) <= cost

    @property
    def is_finished(self) -> bool:
        """Whether the goal or the callback has ended the search, so that no last cooling is wanted."""
        return self._is_cancelled or self.reaches(self.goal)

    @property
    def is_over(self) -> bool:
        return self.is_finished or self.remaining <= 0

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

    def replayable(self, choose: Callable[[], float]) -> int:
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
        costs = self.task.costs(states) if costs is None else costs
        self.best.add(costs, states)
        if method := self._current:
            # Handing back the state that it was given earns a method nothing.
            own = costs[costs != before] if self.starts else costs
            method.lowest = min(method.lowest, own.min(initial=math.inf))
        if self.best.lowest < before:
            self.found_by = method.name if method else "start"
            self.trace.append((self.watch.seconds, self.best.lowest))

    def set_bound(self, cost: float) -> None:
        self.bound = cost
        if self.n_best == 1:
            self.goal = max(self.goal, cost)

    def report(self, fraction: float = 0.0) -> None:
        """Give the progress bar and the callback a turn. `fraction` is the share of the work done."""
        seconds, best = self.watch.seconds, self.best
        note = self.task.describe(best.lowest, best.states[0]) if best.states else ""
        self._show(seconds / self.time_limit if self.time_limit else fraction, note)
        if self.callback and best.states:
            self._is_cancelled |= bool(self.callback(self.task.status(seconds, best.lowest, best.states[0])))


class SearchMethod(ABC):
    """One way to search. In each turn it goes on from `search.starts` and offers `search` what it finds."""

    name: str
    """For the result. It is the name of the class, in lower case, unless the class gives another."""
    is_preliminary = False
    """Whether it has one turn before the others, to prepare their way or to make them needless."""
    is_rival = False
    """Whether it shares the time with the first method that suits and has no other role."""
    closing_share = 0.0
    """If above zero, it has one turn after all the others, with this share of the time limit."""
    is_replayable = False
    """Whether all that it does by the clock goes through `search.replayable`."""
    is_exhausted = False
    """Set this to have no further turn."""
    n_chains = n_turns = 0

    def __init__(self, search: Search) -> None:
        self.search = search
        self.lowest = math.inf
        """The lowest cost that it has found."""
        self.budget, self.seed = search.remaining, self._next_seed()

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    @classmethod
    def is_main(cls) -> bool:
        return not (cls.is_preliminary or cls.is_rival or cls.closing_share)

    def begin_turn(self) -> None:
        self.budget, self.seed = self.search.remaining, self._next_seed()
        self.n_turns += 1

    def _next_seed(self) -> np.random.SeedSequence:
        search = self.search
        return stream(search.seed, SPAWNED, search.n_turns) if search.n_turns else stream(search.seed)

    @staticmethod
    @abstractmethod
    def suits(search: Search) -> bool: ...

    @abstractmethod
    def run(self) -> bool:
        """Search, and call `search.report` often, until `search.is_over`. Say whether the clock ended it."""

    def finish(self) -> None:  # noqa: B027
        """Offer whatever is still held back. The driver calls this after each turn, and after Ctrl-C."""


class ModelMethod(SearchMethod):
    """A method that works on a `Model`: the task's own, or the QUBO of a problem."""

    sampler: Any
    chain_energies: Array
    """For the `Solution`, once `finish` has run."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self.model, self.clamp = search.task.model, search.task.clamp
        self.best = BestStates(search.n_best, search.min_distance)
        """By the model's energy, which for a QUBO includes penalties."""

    @property
    def starts(self) -> list[Array]:
        return [self.search.task.to_units(state) for state in self.search.starts]

    def offer(self, states: Array) -> None:
        if not len(states):
            return
        energies = self.model.energy(states)
        lowest = int(energies.argmin())
        if len(states) > 1 and energies[lowest] < self.best.lowest:
            # A batch rounds in another way, and the result should equal `model.energy(state)` to the bit.
            energies[lowest] = self.model.energy(states[lowest])
        self.best.add(energies, states)
        is_kept = energies <= max(self.best.threshold, energies.min())
        self.search.offer(*self.search.task.from_units(states[is_kept], energies[is_kept]))
