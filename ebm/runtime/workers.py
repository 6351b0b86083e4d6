"""Work on the workers of an executor. Scheduling, retries and transport are the executor's."""

from __future__ import annotations

import itertools
import os
import pickle
import platform
import secrets
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ebm.runtime.clock import Stopwatch, count_as_compiling

STEP_SECONDS = 2.0
"""How long a task is at most. A round trip is then a small part of it, and a lost worker costs little."""
KEPT_PARCELS = 4


class Parcel(NamedTuple):
    """Something large that all tasks need. A worker builds it once, and remembers it by name."""

    name: str
    recipe: Any


class Workers:
    """A `concurrent.futures.Executor` or a Dask client, and the threads that each task may use."""

    def __init__(self, executor: Any, n_threads: int | None) -> None:
        if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}"
            )
        # The executor runs a task per core already, so more threads in each would only get in the way.
        self.executor, self.n_threads = executor, n_threads or 1
        client = getattr(executor, "_client", executor)
        self._dask = client if hasattr(client, "nthreads") else None
        slots = sum(client.nthreads().values()) if self._dask else getattr(executor, "_max_workers", None)
        self.n_slots: int = slots or os.cpu_count() or 1
        # A new worker has yet to import the library, which no time limit should pay for.
        watch = Stopwatch()
        self._gather([self._submit(_process) for _ in range(self.n_slots)])
        count_as_compiling(watch.seconds)

    def shares(self, count: int) -> list[slice]:
        """Even runs of `count` items, one for each task that can run at once."""
        n_parts = min(self.n_slots, count)
        cuts = (count * part // n_parts for part in range(n_parts + 1))
        return list(itertools.starmap(slice, itertools.pairwise(cuts)))

    def parcel(self, build: Callable[..., Any], *arguments: Any) -> Parcel:
        """Tasks will get ``build(*arguments)``. Functions that a worker cannot import travel too."""
        import cloudpickle

        try:
            recipe = cloudpickle.dumps((build, arguments))
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(f"The model cannot be sent to the executor's workers: {error}") from error
        if self._dask:
            # Unlike scattered data, the result of a task can be made again if its workers die.
            recipe = _submit_to_dask(self._dask, bytes, recipe)
        return Parcel(secrets.token_hex(16), recipe)

    def map(
        self, function: Callable[..., Any], parcel: Parcel, tasks: Iterable[tuple[Any, ...]]
    ) -> list[Any]:
        """``function(contents, *task)`` for each task. It gets copies, so that it can be tried again."""
        calls = (pickle.dumps((function, task)) for task in tasks)
        answers = self._gather([self._submit(_run, *parcel, call) for call in calls])
        elsewhere = [seconds for _, seconds, process in answers if process != _process()]
        count_as_compiling(max(elsewhere, default=0.0))
        return [result for result, _, _ in answers]

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self._dask:
            return self.executor.submit(function, *arguments)
        return _submit_to_dask(self.executor, function, *arguments)

    @staticmethod
    def _gather(futures: list[Any]) -> list[Any]:
        try:
            return [future.result() for future in futures]
        except BaseException:
            for future in futures:
                future.cancel()
            raise


def _submit_to_dask(target: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return target.submit(function, *arguments, pure=False)


def _process() -> tuple[str, int]:
    return platform.node(), os.getpid()


_opened: dict[str, Any] = {}
_opening = threading.Lock()


def _run(name: str, recipe: bytes, call: bytes) -> tuple[Any, float, tuple[str, int]]:
    watch = Stopwatch()
    with _opening:
        if name not in _opened:
            build, arguments = pickle.loads(recipe)
            _opened[name] = build(*arguments)
            if len(_opened) > KEPT_PARCELS:
                del _opened[next(iter(_opened))]
        contents = _opened[name]
    function, task = pickle.loads(call)
    return function(contents, *task), watch.compile_seconds, _process()
