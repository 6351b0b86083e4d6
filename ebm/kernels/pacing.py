"""Cut a long run into short steps, between which Ctrl-C, time limits and progress bars get a turn."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from ebm.kernels.device import Device
from ebm.kernels.jit import Stopwatch

FIRST_STEP_WORK = 2e7
MAX_STEP = 1 << 20
"""So that a step's betas are always a small array."""
QUIET_SECONDS = 0.5


class Pacer:
    """Learns how many items, each of about `work` multiplications, fill one step."""

    def __init__(self, device: Device, work: float, seconds: float = float("inf")) -> None:
        self.seconds = min(seconds, device.step_seconds)
        self.device, self.size = device, max(1, min(int(FIRST_STEP_WORK / work), MAX_STEP))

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


@contextlib.contextmanager
def progress_bar(description: str, show: bool | None) -> Iterator[Callable[..., None]]:
    """Yield ``report(fraction_done, note="")``. By default only a slow run on a terminal shows a bar."""
    wanted = (sys.stderr is not None and sys.stderr.isatty()) if show is None else show
    due = time.monotonic() + (0 if show else QUIET_SECONDS)
    with contextlib.ExitStack() as stack:
        update = None

        def report(fraction: float, note: str = "") -> None:
            nonlocal update
            if wanted and update is None and time.monotonic() >= due:
                update = stack.enter_context(_rich_bar(description, transient=not show))
            if update is not None:
                update(fraction, note)

        yield report


@contextlib.contextmanager
def _rich_bar(description: str, transient: bool) -> Iterator[Callable[[float, str], None]]:
    from rich.console import Console
    from rich.progress import Progress

    columns: list[Any] = [*Progress.get_default_columns(), "{task.fields[note]}"]
    with Progress(*columns, console=Console(stderr=True), transient=transient, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=1.0, note="")
        yield lambda fraction, note: bar.update(task, completed=fraction, note=note)
