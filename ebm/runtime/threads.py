"""Share work among threads. Numba's own pools do not survive a fork, or two callers at once."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

MAX_THREADS = 1024

_pool: ThreadPoolExecutor


def _open_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="ebm")


_open_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_pool)


def share(task: Callable[[int, int], None], count: int, n_parts: int, n_threads: int) -> None:
    """Call ``task(first, stop)`` on `n_parts` even ranges of `count` items. The caller works too."""
    waiting = deque((count * part // n_parts, count * (part + 1) // n_parts) for part in range(n_parts))

    def work() -> None:
        while True:
            try:
                first, stop = waiting.popleft()
            except IndexError:
                return
            task(first, stop)

    helpers: list[Future[None]] = []
    try:
        with contextlib.suppress(RuntimeError):  # the pool closes once the main thread has ended
            helpers.extend(_pool.submit(work) for _ in range(min(n_threads, n_parts) - 1))
        work()
    finally:
        # After Ctrl-C too, nothing may go on writing to the chains.
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
