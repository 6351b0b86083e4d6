"""What a problem says, as arrays: its variables, objective and constraints, and any structure it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ebm.problems.derived import Derived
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
    def expand(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        """The same objective and constraints as polynomials, which may define features of `variables`."""

    def takes(self, side: Polynomials) -> bool:
        """Whether its own moves can be searched under these added constraints."""
        return True

    def can_pin(self, is_pinned: Array) -> bool:
        """Whether it is still the same kind of problem once these variables are fixed."""
        return True

    def complete(self, values: Array) -> Array:
        """Set any hidden variables to suit the others."""
        return values


class Polynomials(Formulation):
    """The formulation that every problem has."""

    def __init__(
        self, variables: Variables, objective: Terms, offset: float, sign: int, parts: list[Constraints]
    ) -> None:
        objective.validate("the objective")
        self.variables = variables
        self.offset = offset
        self.sign = sign
        self._parts = parts
        rows = Constraints.join(parts)
        self.derived = Derived(variables, [objective, rows.terms])
        self.objective = self.derived.renumber(objective)
        rows.terms = self.derived.renumber(rows.terms)
        low, high, steps = self.derived.low, self.derived.high, np.maximum(variables.column("step"), 1)
        is_two_valued = np.pad(steps[variables.owner], (0, self.derived.count)) == high - low
        self.constraints = self.derived.marked(rows.tightened(low, high, is_two_valued & (low < high)))

    def without_objective(self) -> Polynomials:
        return Polynomials(self.variables, NO_TERMS, self.offset, self.sign, self._parts)

    def judge(self, values: Array) -> Verdict:
        features, rows = self.derived.features(values), self.constraints
        excess, is_hard = rows.excess(features), rows.is_hard
        soft_cost = self.sign * (excess[~is_hard] * rows.weights[~is_hard]).sum()
        objective = self.offset + self.objective.values(features).sum() + soft_cost
        broken = np.flatnonzero(is_hard & (excess > 0)).tolist()
        total_excess = (excess / rows.scale)[is_hard].sum()
        return Verdict(float(objective), {rows.name(row): float(excess[row]) for row in broken}, total_excess)

    def is_settled(self, pins: Array, is_pinned: Array) -> bool:
        """Whether the pinned variables alone satisfy all constraints."""
        rows = self.constraints
        if self.derived.count or not is_pinned[self.variables.owner[rows.terms.features]].all():
            return False
        return not rows.excess(self.variables.features(pins)).any()


@dataclass
class Constrained(Formulation):
    """A well-known problem, and the constraints that were added to it."""

    base: SpecialisedFormulation
    side: Polynomials

    def judge(self, values: Array) -> Verdict:
        base, side = self.base.judge(values), self.side.judge(values)
        return Verdict(base.objective + side.objective, base.broken | side.broken, base.excess + side.excess)


@dataclass
class Statement:
    """Builders and file readers fill this in directly, and `Problem` does so from expressions."""

    variables: Variables
    sense: Sense = "minimize"
    objective: Terms = NO_TERMS
    offset: float = 0.0
    constraints: list[Constraints] = field(default_factory=list)
    """Those of a specialised `structure` are not among them until it `is_changed`."""
    structure: object = None
    """The well-known problem that a builder made, which tells `minimize` how to start and to move."""
    is_changed: bool = False
    """Whether `structure` has lost its objective or a constraint, so that its bounds no longer hold."""
    has_more_variables: bool = False
    _polynomials: Polynomials | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_polynomials": None}

    @property
    def sign(self) -> int:
        """The objective times this is to be minimised."""
        return -1 if self.sense == "maximize" else 1

    @property
    def specialised(self) -> SpecialisedFormulation | None:
        is_intact = not self.is_changed
        return self.structure if is_intact and isinstance(self.structure, SpecialisedFormulation) else None

    def begin_addition(self) -> None:
        self._polynomials = None

    def begin_change(self) -> None:
        self.objective, self.constraints = self._expanded(self.variables)
        self.is_changed = True
        self._polynomials = None

    def _expanded(self, variables: Variables) -> tuple[Terms, list[Constraints]]:
        objective, own = self.specialised.expand(variables) if self.specialised else (self.objective, [])
        return objective, own + self.constraints

    def polynomials(self) -> Polynomials:
        if not len(self.variables):
            raise ValueError("The problem has no variables")
        if self._polynomials is None:
            variables = self.variables.snapshot()
            objective, constraints = self._expanded(variables)
            self._polynomials = Polynomials(variables, objective, self.offset, self.sign, constraints)
        return self._polynomials

    def formulation(self, pins: Array, is_pinned: Array) -> Formulation:
        """The specialised one where that applies, and else the polynomials."""
        if (base := self.specialised) is None or self.has_more_variables:
            return self.polynomials()
        if not self.constraints and base.can_pin(is_pinned):
            return base
        side = Polynomials(self.variables.snapshot(), NO_TERMS, 0.0, self.sign, self.constraints)
        if side.is_settled(pins, is_pinned) and base.can_pin(is_pinned):
            return base
        return Constrained(base, side) if base.takes(side) else self.polynomials()

    def with_fixed(self, pins: Array, is_pinned: Array) -> tuple[Array, Array]:
        """These pins, and one for each variable that a constraint of one term leaves a single value."""
        variables, values, is_fixed = self.variables, pins.copy(), is_pinned.copy()
        step, first, owner = variables.column("step"), variables.first, variables.owner
        low, high = variables.feature_ranges()
        for rows in self.constraints:
            is_single = rows.is_hard & (np.bincount(rows.terms.rows, minlength=rows.count) == 1)
            terms = rows.terms.select(is_single[rows.terms.rows] & (rows.terms.degrees == 1))
            row, weight, _, feature = terms.select((terms.features >= 0) & (np.abs(terms.weights) == 1))
            ends = np.sort([rows.lower[row] * weight, rows.upper[row] * weight], axis=0)
            least, most = np.maximum(ends[0], low[feature]), np.minimum(ends[1], high[feature])
            variable, is_choice = owner[feature], step[owner[feature]] == 0
            is_value = np.where(
                is_choice, least == 1, (least - low[feature]) % np.maximum(step[variable], 1) == 0
            )
            is_kept = (
                (least == most)
                & is_value
                & ~is_pinned[variable]
                & (variables.column("is_hidden")[variable] == 0)
            )
            values[variable[is_kept]] = np.where(is_choice, feature - first[variable], least)[is_kept]
            is_fixed[variable[is_kept]] = True
        return (pins, is_pinned) if variables.repeats(values, is_fixed).any() else (values, is_fixed)

    def complete(self, values: Array) -> Array:
        structure = self.structure
        return structure.complete(values) if isinstance(structure, SpecialisedFormulation) else values

    def values_of(self, state: Mapping[Any, Any], name: str) -> Array:
        """A whole state by label, as values. `name` is for error messages."""
        values, is_given = self.variables.encode(state, name)
        if (is_missing := ~is_given & (self.variables.column("is_hidden") == 0)).any():
            raise ValueError(f"{name} has no value for {list(self.variables.index)[is_missing.argmax()]!r}")
        return self.complete(values)
