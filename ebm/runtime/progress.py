"""Progress bars."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

QUIET_SECONDS = 0.5

Report: TypeAlias = Callable[..., None]
"""Called as ``report(fraction_done, note="")``."""


@contextlib.contextmanager
def progress_bar(description: str, show: bool | None) -> Iterator[Report]:
    """By default only a slow run on a terminal shows a bar."""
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
