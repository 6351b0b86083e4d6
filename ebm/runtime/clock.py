"""A clock that leaves out the time for which Numba compiles."""

from __future__ import annotations

import time

from numba.core import event


class _CompileClock(event.Listener):
    """Adds up the time for which Numba has been compiling, or loading compiled code."""

    def __init__(self) -> None:
        self.seconds, self.depth, self.since = 0.0, 0, 0.0

    def on_start(self, _: event.Event) -> None:
        self.depth += 1
        if self.depth == 1:
            self.since = time.perf_counter()

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.perf_counter() - self.since


_COMPILING = _CompileClock()
event.register("numba:compiler_lock", _COMPILING)


def count_as_compiling(seconds: float) -> None:
    """Take time that was spent waiting for another process to get ready off every running `Stopwatch`."""
    _COMPILING.seconds += seconds


class Stopwatch:
    """Wall-clock time that stands still while kernels compile."""

    def __init__(self) -> None:
        self._began, self._compiled = time.perf_counter(), _COMPILING.seconds

    @property
    def compile_seconds(self) -> float:
        return _COMPILING.seconds - self._compiled

    @property
    def seconds(self) -> float:
        return max(0.0, time.perf_counter() - self._began - self.compile_seconds)
