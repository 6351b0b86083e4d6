"""Pick the cheapest exact method for a batch of rows, or refuse."""

from __future__ import annotations

import math
from typing import NamedTuple, get_args

import numpy as np

from ebm.graph.model import Model
from ebm.inference.exact.cover import covers
from ebm.inference.exact.elimination import Elimination, plan_elimination
from ebm.inference.exact.enumeration import Enumeration
from ebm.inference.exact.structure import CALL_SECONDS, FreeGraph, Method, Task
from ebm.runtime.checks import Array, non_negative

MAX_SECONDS = 60.0
MAX_BYTES = 4e9
METHODS = ("enumeration", "summing out", "elimination")
MAX_REMEMBERED_UNITS = 1 << 21
"""Plans are forgotten once they describe this many units between them."""


class TooCostly(ValueError):
    """No exact method fits the limits on time and memory."""


class Choice(NamedTuple):
    """An exact method, and a rough estimate of its running time that depends on structure alone."""

    name: str
    seconds: float


class Job(NamedTuple):
    method: Method
    rows: Array
    seconds: float


class Planner:
    """Plans for one model, remembered by which units are free."""

    def __init__(self, model: Model, max_seconds: float, max_bytes: float, only: str | None) -> None:
        if only not in (None, *METHODS):
            raise ValueError(f"The method must be one of {', '.join(map(repr, METHODS))}, not {only!r}")
        self.model, self.allowed = model, METHODS if only is None else (only,)
        self.max_seconds = non_negative("max_seconds", max_seconds, infinite=True)
        self.max_bytes = non_negative("max_bytes", max_bytes, infinite=True)
        self._known: dict[object, list[Method]] = {}

    def jobs(self, free: Array, task: Task) -> list[Job]:
        """Share out the rows of the mask `free` (n_rows, n_units) among methods.

        Rows with different free units go together, with the clamps as evidence, or go apart
        by pattern, whichever is cheaper.
        """
        if task not in get_args(Task):
            raise ValueError(f"task must be one of {', '.join(map(repr, get_args(Task)))}, not {task!r}")
        anywhere = np.asarray(free.any(axis=0))
        mixed = anywhere & ~free.all(axis=0)
        together = self._cheapest(anywhere, mixed, np.arange(len(free)), task)
        seconds = math.inf if together is None else together.seconds
        if mixed.any() and (apart := self._apart(free, mixed, task, min(seconds, self.max_seconds))):
            return apart
        if together is not None and seconds <= self.max_seconds:
            return [together]
        found = f"{together.method.name} needs {seconds:.2g} s" if together else "no method is in reach"
        raise TooCostly(
            f"Exact inference over {np.count_nonzero(anywhere):,} free units does not fit in "
            f"{self.max_seconds:g} s and {self.max_bytes / 1e9:g} GB: {found}. It needs a narrow graph of "
            "discrete units, or a few discrete units given which the rest are independent"
        )

    def _apart(self, free: Array, mixed: Array, task: Task, seconds: float) -> list[Job] | None:
        packed = np.ascontiguousarray(np.packbits(free[:, mixed], axis=1))
        keys = packed.view(f"V{packed.shape[1]}")
        _, pattern, counts = np.unique(keys, return_inverse=True, return_counts=True)
        seconds -= counts.size * CALL_SECONDS
        if seconds < 0:
            return None
        batches, jobs = np.split(pattern.ravel().argsort(kind="stable"), counts.cumsum()[:-1]), []
        # The hardest rows go first, so that a refusal comes early.
        for rows in sorted(batches, key=lambda rows: -np.count_nonzero(free[rows[0]])):
            job = self._cheapest(free[rows[0]].copy(), np.zeros_like(mixed), rows, task)
            if job is None or (seconds := seconds - job.seconds + CALL_SECONDS) < 0:
                return None
            jobs.append(job)
        return jobs

    def _cheapest(self, free: Array, mixed: Array, rows: Array, task: Task) -> Job | None:
        # Batches of a similar size share their plans, so the plans are made for a rounded size.
        n_rows = 1 << (rows.size - 1).bit_length()
        key = np.packbits([free, mixed]).tobytes(), n_rows, task, len(self.model.terms)
        if key not in self._known:
            if len(self._known) * max(free.size, 100) > MAX_REMEMBERED_UNITS:
                self._known.clear()
            self._known[key] = self._methods(FreeGraph(self.model, free, mixed), n_rows, task)
        jobs = [Job(method, rows, method.cost(rows.size, task).seconds) for method in self._known[key]]
        return min(jobs, key=lambda job: job.seconds, default=None)

    def _methods(self, structure: FreeGraph, n_rows: int, task: Task) -> list[Method]:
        def usable(method: Method) -> bool:
            wanted = method.name in self.allowed or not structure.free.any()
            return wanted and method.cost(n_rows, task).bytes <= self.max_bytes

        if structure.edges is None:
            return []
        methods: list[Method] = [Enumeration(structure, cover, n_rows) for cover in covers(structure)]
        methods = list(filter(usable, methods))
        if Elimination.name in self.allowed:
            to_beat = min([self.max_seconds, *(method.cost(n_rows, task).seconds for method in methods)])
            elimination = plan_elimination(structure, to_beat, n_rows)
            if elimination is not None and usable(elimination):
                methods.append(elimination)
        return methods
