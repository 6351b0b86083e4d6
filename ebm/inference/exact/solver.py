"""Exact answers for one model, with the plans kept as its parameters change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.model import Model
from ebm.graph.states import as_clamp, as_data, with_hidden
from ebm.graph.terms import row_chunks
from ebm.inference import centring
from ebm.inference.exact.planner import MAX_BYTES, MAX_SECONDS, Choice, Job, Planner
from ebm.inference.exact.snapshot import Snapshot
from ebm.inference.exact.structure import Method, Task
from ebm.inference.exact.tally import Tally
from ebm.runtime.checks import Array, whole_number


class GroundState(NamedTuple):
    """A state (n_units,) of least energy, and that energy; for a batch, one of each per row."""

    state: Array
    energy: Any


class Solver:
    """The functions of `ebm.exact` for one model. Every call reads its current parameters.

    `only` allows a single method: "enumeration", "summing out" or "elimination".

    >>> import ebm
    >>> rbm = ebm.RBM(3, 2)
    >>> solver = Solver(rbm)
    >>> for _ in range(100):
    ...     value, slopes = solver.log_likelihood_and_gradient([[1, 0, 1]])
    ...     for term, slope in zip(rbm.terms, slopes):
    ...         term.parameters += slope
    >>> round(value, 1)
    -0.0
    """

    def __init__(
        self,
        model: Model,
        *,
        max_seconds: float = MAX_SECONDS,
        max_bytes: float = MAX_BYTES,
        only: str | None = None,
    ) -> None:
        self.model = model
        self._limits: dict[str, Any] = {"max_seconds": max_seconds, "max_bytes": max_bytes, "only": only}
        self._planner = Planner(model, max_seconds, max_bytes, only)

    def _for_model(self, model: Model) -> Solver:
        """A solver with the same limits for another model."""
        return Solver(model, **self._limits)

    def method(self, clamp: Any = None, *, task: Task = "log_partition") -> Choice:
        """See `ebm.exact.method`."""
        self.model.validate()
        return _choice(self._planner.jobs(np.isnan(np.atleast_2d(as_clamp(self.model, clamp))), task))

    @centring.centred(centring.of_log_z)
    def log_partition(self, *, beta: float = 1.0, clamp: Any = None) -> Any:
        """See `ebm.exact.log_partition`."""
        snapshot, held = Snapshot(self.model, beta), as_clamp(self.model, clamp)
        rows = np.atleast_2d(held)
        log_z = np.empty(len(rows))
        for method, some in _batches(self._planner.jobs(np.isnan(rows), "log_partition")):
            log_z[some] = method.log_partition(snapshot, rows[some])
        _require_allowed(log_z > -np.inf, held)
        return log_z if held.ndim == 2 else float(log_z[0])

    @centring.centred(centring.of_means)
    def marginals(self, *, beta: float = 1.0, clamp: Any = None) -> Array:
        """See `ebm.exact.marginals`."""
        snapshot, held = Snapshot(self.model, beta), as_clamp(self.model, clamp)
        rows = np.atleast_2d(held)
        log_z, means = np.empty(len(rows)), np.empty((len(rows), self.model.n_features))
        for method, some in _batches(self._planner.jobs(np.isnan(rows), "marginals")):
            log_z[some], means[some] = method.marginals(snapshot, rows[some], None)
        _require_allowed(log_z > -np.inf, held)
        # Clamped features come out as value times total probability, which rounding can blur.
        np.copyto(means, self.model.features(rows), where=~np.isnan(rows)[:, self.model.unit_of])
        return means if held.ndim == 2 else means[0]

    @centring.centred(centring.of_states)
    def sample(self, n_samples: int, *, beta: float = 1.0, clamp: Any = None, seed: Any = None) -> Array:
        """See `ebm.exact.sample`."""
        return self._draw(whole_number("n_samples", n_samples), beta, clamp, np.random.default_rng(seed))

    @centring.centred(centring.of_ground_state)
    def ground_state(self, *, clamp: Any = None) -> GroundState:
        """See `ebm.exact.ground_state`."""
        state = self._draw(1, 1.0, clamp, None)[..., 0, :]
        return GroundState(state, self.model.energy(state))

    @centring.centred()
    def log_likelihood(self, data: Any, *, beta: float = 1.0) -> Array:
        """See `ebm.exact.log_likelihood`."""
        rows = as_data(self.model, data)
        self.method()
        return self.log_weights(rows, beta=beta)[0] - self.log_partition(beta=beta)

    def log_weights(self, rows: Array, *, beta: float = 1.0) -> tuple[Array, Choice]:
        """log Z with each row clamped, which is minus infinity if it is forbidden, and the method.

        `rows` have been checked, and have a column for every unit or for every visible one.
        """
        snapshot, is_wide = Snapshot(self.model, beta), rows.shape[1] == self.model.n_units
        jobs = self._planner.jobs(np.isnan(rows) if is_wide else self._unknown(rows), "log_partition")
        values = np.empty(len(rows))
        for method, some in _batches(jobs):
            clamps = rows[some].astype(np.float64) if is_wide else with_hidden(self.model, rows[some])
            values[some] = method.log_partition(snapshot, clamps)
        return values, _choice(jobs)

    def gradient(self, data: Any, *, beta: float = 1.0) -> list[Array]:
        """See `ebm.exact.gradient`."""
        return self.log_likelihood_and_gradient(data, beta=beta)[1]

    def log_likelihood_and_gradient(
        self, data: Any, *, beta: float = 1.0, activity: Array | None = None
    ) -> tuple[float, list[Array]]:
        """The mean log-likelihood and its gradient. `activity` gains each feature's mean given the data."""
        snapshot, rows = Snapshot(self.model, beta), as_data(self.model, data)
        nothing = as_clamp(self.model, None)
        [everything] = self._planner.jobs(np.isnan(nothing)[None], "marginals")
        jobs = self._planner.jobs(self._unknown(rows), "marginals")
        expected, seen, values = Tally(snapshot), Tally(snapshot), np.empty(len(rows))
        log_z, _ = everything.method.marginals(snapshot, nothing[None], expected)
        _require_allowed(log_z > -np.inf, nothing)
        for method, some in _batches(jobs):
            values[some], means = method.marginals(snapshot, with_hidden(self.model, rows[some]), seen)
            if activity is not None:
                activity += means.sum(axis=0) / len(rows)
        if values.min() == -np.inf:
            raise ValueError(f"The model forbids row {values.argmin()} of the data, so there is no gradient")
        pairs = zip(expected.gradient(), seen.gradient(), strict=True)
        return float(values.mean() - log_z[0]), [beta * (free - held / len(rows)) for free, held in pairs]

    def _unknown(self, data: Array) -> Array:
        """Which units are hidden or missing in each row."""
        hidden = self.model.hidden
        unknown = np.tile(hidden, (len(data), 1))
        if data.dtype.kind == "f" and (missing := np.isnan(data)).any():
            unknown[:, ~hidden] = missing
        return unknown

    def _draw(self, n_samples: int, beta: float, clamp: Any, rng: np.random.Generator | None) -> Array:
        snapshot, held = Snapshot(self.model, beta), as_clamp(self.model, clamp)
        rows = np.atleast_2d(held)
        jobs = self._planner.jobs(np.isnan(rows), "ground_state" if rng is None else "sample")
        allowed = np.empty(len(rows), dtype=bool)
        states = np.empty((len(rows), n_samples, self.model.n_units), dtype=self.model.state_dtype)
        for method, some in _batches(jobs):
            allowed[some], states[some] = method.draw(snapshot, rows[some], n_samples, rng)
        _require_allowed(allowed, held)
        return states if held.ndim == 2 else states[0]


def _choice(jobs: list[Job]) -> Choice:
    return Choice(max(jobs, key=lambda job: job.seconds).method.name, sum(job.seconds for job in jobs))


def _batches(jobs: list[Job]) -> Iterator[tuple[Method, Array]]:
    for method, rows, _ in jobs:
        for run in row_chunks(rows.size, method.entries_per_row):
            yield method, rows[run]


def _require_allowed(allowed: Array, clamp: Array) -> None:
    if allowed.all():
        return
    which = f"row {allowed.argmin()} of the clamp" if clamp.ndim == 2 else "the clamp"
    given = "" if np.isnan(clamp).all() else f" that agrees with {which}"
    raise ValueError(f"The model's factors forbid every state{given}")
