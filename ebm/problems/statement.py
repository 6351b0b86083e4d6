"""What a problem says, as arrays: its variables, objective and constraints, and any structure it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ebm.problems.terms import NO_TERMS, Constraints, Terms
from ebm.problems.variables import Variables
from ebm.runtime.checks import Array

Sense: TypeAlias = Literal["minimize", "maximize"]


class Verdict(NamedTuple):
    objective: float
    broken: dict[Hashable, float]
    excess: float = 0.0
    """By how much the constraints are broken in all, each in units of its largest coefficient."""


class Formulation(ABC):
    """An objective with its constraints, held in whatever way suits them."""

    @abstractmethod
    def judge(self, values: Array) -> Verdict: ...


class SpecialisedFormulation(Formulation):
    """A well-known problem, which is far smaller in its own form than as polynomials."""

    @abstractmethod
    def expand(self) -> tuple[Terms, list[Constraints]]:
        """The same objective and constraints as polynomials."""

    def can_pin(self, is_pinned: Array) -> bool:
        """Whether it is still the same kind of problem once these variables are fixed."""
        return True

    def complete(self, values: Array) -> Array:
        """Set any hidden variables to suit the others."""
        return values


@dataclass
class Polynomials(Formulation):
    """The formulation that every problem has."""

    variables: Variables
    objective: Terms
    offset: float
    sign: int
    constraints: Constraints

    def judge(self, values: Array) -> Verdict:
        features, rows = self.variables.features(values), self.constraints
        excess, is_hard = rows.excess(features), rows.is_hard
        soft_cost = self.sign * (excess[~is_hard] * rows.weights[~is_hard]).sum()
        objective = self.offset + self.objective.values(features).sum() + soft_cost
        broken = np.flatnonzero(is_hard & (excess > 0)).tolist()
        total_excess = (excess / rows.scale)[is_hard].sum()
        return Verdict(float(objective), {rows.name(row): float(excess[row]) for row in broken}, total_excess)


@dataclass
class Statement:
    """Builders and file readers fill this in directly, and `Problem` does so from expressions."""

    variables: Variables
    sense: Sense = "minimize"
    objective: Terms = NO_TERMS
    offset: float = 0.0
    constraints: list[Constraints] = field(default_factory=list)
    structure: object = None
    """The well-known problem that a builder made, which tells `minimize` how to start and to move."""
    is_changed: bool = False
    """Whether anything was added since, so that `structure` no longer describes the whole."""
    _polynomials: Polynomials | None = None

    @property
    def sign(self) -> int:
        """The objective times this is to be minimised."""
        return -1 if self.sense == "maximize" else 1

    def begin_change(self) -> None:
        self._expand()
        self.is_changed = True
        self._polynomials = None

    def _expand(self) -> None:
        if isinstance(self.structure, SpecialisedFormulation) and not (self.is_changed or self._polynomials):
            self.objective, self.constraints = self.structure.expand()

    def polynomials(self) -> Polynomials:
        if not len(self.variables):
            raise ValueError("The problem has no variables")
        if self._polynomials is None:
            self._expand()
            self.objective.validate("the objective")
            variables, rows = self.variables.snapshot(), Constraints.join(self.constraints)
            self._polynomials = Polynomials(variables, self.objective, self.offset, self.sign, rows)
        return self._polynomials

    def formulation(self, is_pinned: Array) -> Formulation:
        """The specialised one where that applies, and else the polynomials."""
        structure = None if self.is_changed else self.structure
        if isinstance(structure, SpecialisedFormulation) and structure.can_pin(is_pinned):
            return structure
        return self.polynomials()

    def complete(self, values: Array) -> Array:
        structure = self.structure
        return structure.complete(values) if isinstance(structure, SpecialisedFormulation) else values

    def values_of(self, state: Mapping[Any, Any], name: str) -> Array:
        """A whole state by label, as values. `name` is for error messages."""
        values, is_given = self.variables.encode(state, name)
        if (is_missing := ~is_given & (self.variables.column("is_hidden") == 0)).any():
            raise ValueError(f"{name} has no value for {list(self.variables.index)[is_missing.argmax()]!r}")
        return self.complete(values)
