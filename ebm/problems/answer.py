"""What `minimize` returns for a problem, and what it tells a callback."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from ebm.graph.display import Displayed, Summary
from ebm.graph.labels import is_frame, is_series
from ebm.problems.derived import Derived
from ebm.problems.expressions import Choice, Expression
from ebm.problems.statement import Verdict
from ebm.problems.variables import Variables
from ebm.runtime.checks import Array


@dataclass(frozen=True, eq=False)
class Outcome(Displayed):
    """A state, judged by the objective and the constraints as they were stated."""

    objective: float
    feasible: bool
    broken: dict[Hashable, float] = field(repr=False)
    """How far each broken constraint lies beyond its bound, by name."""
    energy: float = field(repr=False)
    """The objective, negated if it is to be maximised."""
    _variables: Variables = field(repr=False)
    _values: Array = field(repr=False)

    @classmethod
    def _of(cls, verdict: Verdict, sign: int, variables: Variables, values: Array, **more: Any) -> Self:
        objective, broken, _ = verdict
        return cls(objective, not broken, dict(broken), sign * objective + 0.0, variables, values, **more)

    @cached_property
    def state(self) -> dict[Any, Any]:
        """Each variable's value, by label."""
        return self._variables.state(self._values)

    def __getitem__(self, wanted: Any) -> Any:
        """The value of a variable or an expression, of an array or dict of them, or of a name or label."""
        if isinstance(wanted, Expression | Choice):
            return self._evaluate(wanted)
        if isinstance(wanted, dict):
            return {key: self[entry] for key, entry in wanted.items()}
        if is_series(wanted) or is_frame(wanted):
            return wanted.map(self.__getitem__)
        if isinstance(wanted, np.ndarray):
            return _arrange([self[entry] for entry in wanted.flat], wanted.shape)
        if wanted in self.state:
            return self.state[wanted]
        family = self._variables[wanted]
        values = family.decode(self._values)
        if isinstance(family.shape, list):
            return dict(zip(family.shape, values, strict=True))
        return values if family.is_permutation else _arrange(values, family.shape)

    @cached_property
    def _features(self) -> Array:
        return self._variables.features(self._values)

    def _evaluate(self, wanted: Expression | Choice) -> Any:
        if wanted.variables.origin != self._variables.origin:
            raise ValueError("That variable belongs to another problem")
        if isinstance(wanted, Choice):
            family = wanted.family
            return self.state[family.labels[(wanted.first - family.first_feature) // family.width]]
        (terms, constant), x = wanted.flat(), self._features
        if (terms.features < 0).any():
            derived = Derived(wanted.variables, [terms])
            terms, x = (
                derived.renumber(terms),
                derived.features(self._values, np.pad(x, (0, derived.first - x.size))),
            )
        value = constant + float(terms.values(x).sum())
        return int(value) if value.is_integer() else value

    def _summary(self) -> Summary:
        return Summary(repr(self)[1:-1], {}, ("variable", "value"), list(self.state.items()))

    def __repr__(self) -> str:
        names = ", ".join(map(repr, list(self.broken)[:5])) + (", ..." if len(self.broken) > 5 else "")
        verdict = "feasible" if self.feasible else f"INFEASIBLE, breaks {names}"
        return f"<{type(self).__name__} objective {self.objective:.15g}, {verdict}>"


@dataclass(frozen=True, eq=False, repr=False)
class Progress(Outcome):
    """What a callback is told: the best state so far."""

    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Outcome):
    """The best feasible state that the search saw; if it saw none, the one that breaks least."""

    best: list[Outcome]
    """The `n_best` best distinct states, this one first. If any is feasible, all are."""
    trace: Array
    """A row (seconds, objective) for each better feasible state."""
    stop_reason: str
    """One of "optimal", "finished", "time_limit", "target", "callback" and "interrupt"."""
    method: str
    """The name of the method that found this state, or "start" if none did better than that."""
    seed: int
    n_chains: int
    seconds: float
    """Planning and search, without `compile_seconds`."""
    compile_seconds: float


def _arrange(values: list[Any], shape: tuple[int, ...]) -> Array:
    is_numeric = all(isinstance(value, int | float) for value in values)
    return (np.array(values) if is_numeric else np.fromiter(values, object, len(values))).reshape(shape)
