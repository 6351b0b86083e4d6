"""Cut a long run into short steps, between which Ctrl-C, time limits and progress bars get a turn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from ebm.runtime.clock import Stopwatch

FIRST_STEP_WORK = 2e7
MAX_STEP = 1 << 20
"""So that a step's betas are always a small array."""


class Paced(Protocol):
    """What a `Pacer` needs of a device."""

    step_seconds: float

    def finish(self) -> None: ...


class Pacer:
    """Learns how many items, each of about `work` multiplications, fill one step."""

    def __init__(self, device: Paced, work: float, seconds: float = float("inf")) -> None:
        self.seconds = min(seconds, device.step_seconds)
        self.device = device
        self.size = max(1, min(int(FIRST_STEP_WORK / work), MAX_STEP))

    def steps(self, count: int) -> Iterator[slice]:
        """Consecutive slices of ``range(count)``. Results never depend on where they are cut."""
        first = 0
        while first < count:
            size, watch = min(self.size, count - first), Stopwatch()
            yield slice(first, first + size)
            self.device.finish()
            fitting = int(size * self.seconds / max(watch.seconds, 1e-6))
            if size == self.size or fitting < size:
                self.size = max(1, min(fitting, 8 * size, MAX_STEP))
            first += size
