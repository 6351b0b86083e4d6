"""What is to be minimised, a model or a problem, with the user's clamp and starts in its own terms."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.labels import is_frame
from ebm.graph.model import Model
from ebm.graph.shift import shift_to_mode
from ebm.graph.states import as_clamp, as_states
from ebm.graph.units import TwoValued
from ebm.inference.arguments import require_model
from ebm.problems.answer import Outcome, Progress
from ebm.problems.problem import Problem
from ebm.problems.qubo import Qubo
from ebm.problems.statement import Polynomials, Verdict
from ebm.runtime.checks import Array

INFEASIBLE = 1e200
"""A state that breaks constraints costs this, times how badly it breaks them."""


class Status(NamedTuple):
    """What a callback is told: the time so far, and the lowest energy so far with its state."""

    seconds: float
    energy: float
    values: Array


class ModelTask:
    """A state has each unit's value, and its cost is its energy.

    If Gaussian units lie far from zero, `model` is shifted to their centre, and so are states and costs.
    """

    sign = 1
    offset = 0.0
    """The user's energy or objective is ``sign * cost + offset``."""

    def __init__(self, model: Model, clamp: Any, start: Any) -> None:
        require_model(model)
        self.counted = np.ones(model.n_units, dtype=bool)
        """The columns of a state that count in a distance."""
        self.model, self.clamp = model, as_clamp(model, clamp)
        if self.clamp.ndim != 1:
            raise ValueError("minimize takes one value for each clamped unit, not a batch")
        given = np.zeros((0, model.n_units)) if start is None else as_states(model, start, "start")
        self.origin = np.zeros(model.n_units, model.state_dtype)
        has_gaussians = any(group.variance for group in model.groups.values())
        if has_gaussians and (shift := shift_to_mode(model, self.clamp)):
            self.model, self.origin, self.offset = shift.model, shift.origin, shift.energy
        self.clamp = self.clamp - self.origin
        starts = np.where(np.isnan(self.clamp), np.atleast_2d(given) - self.origin, self.clamp)
        self.starts = list(starts.astype(model.state_dtype))
        is_two_valued = all(isinstance(group.units, TwoValued) for group in model.groups.values())
        self.is_quadratic = is_two_valued and not model.parts(Factor)

    def costs(self, states: Array) -> Array:
        return self.model.energy(states)

    def status(self, seconds: float, cost: float, state: Array) -> Status:
        return Status(seconds, cost + self.offset, state + self.origin)

    def describe(self, cost: float, state: Array) -> str:
        return f"best {cost + self.offset:.10g}"

    def to_units(self, state: Array) -> Array:
        return state

    def from_units(self, states: Array, energies: Array) -> tuple[Array, Array]:
        return states, energies


class ProblemTask:
    """A state has each variable's value. Any feasible state costs less than any other.

    Methods for models see its QUBO as `model` and `clamp`, and convert by `to_units` and `from_units`.
    """

    def __init__(self, problem: Problem, clamp: Any, start: Any) -> None:
        self.problem, self.given_clamp = problem, clamp
        self.statement = statement = problem.statement
        self.counted = statement.variables.column("is_hidden") == 0
        self.sign, self.offset = statement.sign, 0.0
        self.variables = statement.variables.snapshot()
        clamped = self.variables.encode({} if clamp is None else clamp, "clamp")
        self.pins, self.is_pinned = statement.with_fixed(*clamped)
        self.formulation = form = statement.formulation(self.pins, self.is_pinned)
        if is_frame(start):
            start = [row for _, row in start.astype(object).iterrows()]
        given = [] if start is None else start if isinstance(start, list) else [start]
        states = [state.state if isinstance(state, Outcome) else state for state in given]
        self.starts = [self.pinned(statement.values_of(state, "start")) for state in states]
        self.is_quadratic = isinstance(form, Polynomials) and Qubo.is_plain(form)
        # The best state is asked for again and again, by the progress bar and the callback.
        self._judge = functools.lru_cache(16)(lambda raw: form.judge(np.frombuffer(raw, np.int64)))

    def pinned(self, values: Array) -> Array:
        return self.statement.complete(self.variables.pin(values, self.pins, self.is_pinned))

    def random_state(self, seed: np.random.SeedSequence) -> Array:
        return self.pinned(self.variables.random_values(np.random.default_rng(seed)))

    def verdict(self, state: Array) -> Verdict:
        return self._judge(state.tobytes())

    def costs(self, states: Array) -> Array:
        costs = (
            INFEASIBLE * (len(broken) + np.log1p(excess)) if broken else self.sign * objective
            for objective, broken, excess in map(self.verdict, states)
        )
        return np.fromiter(costs, float)

    def status(self, seconds: float, cost: float, state: Array) -> Progress:
        return Progress._of(self.verdict(state), self.sign, self.variables, state, seconds=seconds)

    def describe(self, cost: float, state: Array) -> str:
        objective, broken, _ = self.verdict(state)
        return f"{len(broken):,} broken" if broken else f"best {objective:.10g}"

    @functools.cached_property
    def _qubo(self) -> Qubo:
        return Qubo(self.statement.polynomials())

    @functools.cached_property
    def model(self) -> Model:
        return self._qubo.model()

    @property
    def clamp(self) -> Array:
        own = np.where(self.is_pinned[self._qubo.owner], self._qubo.encode(self.pins), np.nan)
        return np.pad(own, (0, self.model.n_units - own.size), constant_values=np.nan)

    def to_units(self, state: Array) -> Array:
        return np.pad(self._qubo.encode(state), (0, self.model.n_units - self._qubo.owner.size))

    def from_units(self, states: Array, energies: Array) -> tuple[Array, Array]:
        """Energies include penalties, so the states are judged afresh."""
        own_bits = states[:, : self._qubo.owner.size]
        values = np.array([self.pinned(self._qubo.decode(bits)) for bits in own_bits])
        return values, self.costs(values)


SearchTask = ModelTask | ProblemTask
