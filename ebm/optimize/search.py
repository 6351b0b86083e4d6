"""The budget of one call to `minimize`, and the best states that it has found."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.checks import Array, finite_copy, non_negative, whole_number
from ebm.kernels.jit import Stopwatch


class Status(NamedTuple):
    """What a callback is told: the time so far, and the lowest energy so far with its state."""

    seconds: float
    energy: float
    values: Array


class Search:
    """Knows when to stop, and keeps the `n_best` distinct states of lowest energy that it is offered."""

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        target: float | None = None,
        n_best: int = 1,
        callback: Callable[[Status], Any] | None = None,
    ) -> None:
        self.watch = Stopwatch()
        self.time_limit = np.inf if time_limit is None else non_negative("time_limit", time_limit)
        if self.time_limit == 0:
            raise ValueError("time_limit must be above zero")
        self.target = -np.inf if target is None else float(finite_copy("target", target, ()))
        self.n_best = whole_number("n_best", n_best)
        if not (callback is None or callable(callback)):
            raise TypeError(f"callback must be a function, not {callback!r}")
        self._callback, self._is_cancelled = callback, False
        self.show: Callable[..., None] = lambda fraction, note: None
        """Set this to a progress bar."""
        self.best: list[tuple[float, Array]] = []
        """(energy, state), lowest first."""
        self.trace: list[tuple[float, float]] = []
        """(seconds, energy) at each improvement."""

    @property
    def remaining(self) -> float:
        return self.time_limit - self.watch.seconds

    @property
    def energy(self) -> float:
        return self.best[0][0] if self.best else np.inf

    @property
    def threshold(self) -> float:
        """The energy that a state must beat to be kept."""
        return self.best[-1][0] if len(self.best) == self.n_best else np.inf

    @property
    def stop_reason(self) -> str | None:
        """Why the search should stop now, if it should: "target", "callback" or "time_limit"."""
        # The tolerance forgives the rounding in a sum of fractional coefficients.
        if np.isfinite(self.energy) and self.energy - 1e-12 * abs(self.energy) <= self.target:
            return "target"
        return "callback" if self._is_cancelled else "time_limit" if self.remaining <= 0 else None

    @property
    def is_over(self) -> bool:
        return self.stop_reason is not None

    def offer(self, energies: Array, states: Array) -> None:
        """Consider some states, with their exact energies."""
        before, known = self.energy, {state.tobytes(): (energy, state) for energy, state in self.best}
        for energy, state in zip(energies.tolist(), states, strict=True):
            known.setdefault(state.tobytes(), (energy, state.copy()))
        self.best = sorted(known.values(), key=lambda entry: entry[0])[: self.n_best]
        if self.energy < before:
            self.trace.append((self.watch.seconds, self.energy))

    def report(self, fraction: float = 0.0) -> None:
        """Give the progress bar and the callback a turn. `fraction` is the share of the work done."""
        seconds = self.watch.seconds
        self.show(max(fraction, seconds / self.time_limit), f"best {self.energy:.10g}" if self.best else "")
        if (
            self._callback
            and self.best
            and self._callback(Status(seconds, self.energy, self.best[0][1].copy()))
        ):
            self._is_cancelled = True


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `minimize`. `best` is what it would have returned at that moment."""

    def __init__(self, best: Any) -> None:
        super().__init__("the best result so far is this exception's `best`")
        self.best = best
