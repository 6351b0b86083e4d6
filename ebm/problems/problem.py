"""An optimisation problem, stated in its own terms."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.labels import Axis, align, as_mapping, is_default, is_frame, is_series
from ebm.graph.model import Model
from ebm.problems.answer import Outcome
from ebm.problems.arrays import Expressions
from ebm.problems.expressions import Choice, Condition, Expression, Number, Relation
from ebm.problems.keys import VariableDict
from ebm.problems.qubo import Qubo
from ebm.problems.statement import Sense, Statement
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import MAX_VARIABLES, Family, Variables
from ebm.runtime.checks import Array, finite_copy, non_negative, whole_number

MAX_INTEGER = 10**15

Keys: TypeAlias = int | tuple[int, ...] | Iterable[Hashable] | None


class Problem:
    """Variables, an objective and named constraints. `ebm.minimize` solves it, whichever its sense.

    Each way to declare variables takes a name and `keys`. Without keys it gives one variable,
    labelled by the name. A count or a shape gives an array, and any other keys give a dict;
    their labels are ``(name, key)``.

    >>> import ebm
    >>> problem = Problem()
    >>> x = problem.binary("x", 3)
    >>> problem.set_objective(x @ [2, 2, 3], "maximize")
    >>> problem.add_constraint("weight", x @ [0.1, 0.2, 0.25] <= 0.3)
    >>> answer = ebm.minimize(problem)
    >>> answer, answer[x]
    (<Answer objective 4, feasible>, array([1, 1, 0]))
    """

    def __init__(self) -> None:
        self.statement = Statement(Variables())
        self._names: dict[Hashable, None] = {}
        """The names of the last of the statement's constraints, which are the user's own."""
        self._summed: list[Hashable] = []
        """The names of the dicts whose keys were summed since the last objective or constraint."""

    # Variables

    def binary(self, name: Hashable, keys: Keys = None) -> Any:
        """Variables that are 0 or 1."""
        return self._declare(Family(name, *_labels(name, keys)))

    def spin(self, name: Hashable, keys: Keys = None) -> Any:
        """Variables that are -1 or +1."""
        return self._declare(Family(name, *_labels(name, keys), low=-1, step=2))

    def integer(self, name: Hashable, keys: Keys = None, *, low: ArrayLike = 0, high: ArrayLike) -> Any:
        """Whole numbers from `low` to `high`, both included. Each bound is a number, an array or a dict."""
        labels, shape = _labels(name, keys)
        size = shape if isinstance(shape, tuple) else (len(shape),)
        axes = [Axis.of_size(length) for length in shape] if isinstance(shape, tuple) else [Axis(shape)]
        least = np.ceil(finite_copy("low", align("low", low, *axes), size)).ravel()
        most = np.floor(finite_copy("high", align("high", high, *axes), size)).ravel()
        if (least > most).any() or (np.abs([least, most]) > MAX_INTEGER).any():
            raise ValueError(f"{name!r} needs low <= high, both within {MAX_INTEGER:.0e} of zero")
        return self._declare(Family(name, labels, shape, least, most))

    def choice(self, name: Hashable, keys: Keys = None, *, options: int | Iterable[Hashable]) -> Any:
        """Variables that each take one of `options`, which are labels or a count."""
        return self._declare(Family(name, *_labels(name, keys), options=_options(name, options)))

    def permutation(self, name: Hashable, items: int | Iterable[Hashable]) -> Any:
        """An array of choices, a place for each of `items`, in which every item appears once."""
        options = _options(name, items)
        return self._declare(Family(name, *_labels(name, len(options)), options=options, is_permutation=True))

    def _declare(self, family: Family) -> Any:
        self.statement.variables.add(family)
        self.statement.begin_addition()
        self.statement.has_more_variables = True
        return self[family.name]

    def __getitem__(self, name: Hashable) -> Any:
        """The variables that were declared under a name, as by a builder."""
        variables = self.statement.variables
        family = variables[name]
        firsts = range(family.first_feature, family.stop_feature, family.width)
        is_binary = np.all(family.low == 0) and np.all(family.high <= 1)
        number = Condition if is_binary else Expression
        made = [
            Choice(variables, family, at) if family.options else number(variables, {(at,): 1.0})
            for at in firsts
        ]
        if isinstance(family.shape, list):
            return VariableDict(zip(family.shape, made, strict=True), partial(self._summed.append, name))
        array = np.fromiter(made, object, len(made)).reshape(family.shape)
        return array.view(Expressions) if family.shape else made[0]

    # The objective and the constraints

    def set_objective(self, objective: Expression | float, sense: Sense = "minimize") -> None:
        if sense not in ("minimize", "maximize"):
            raise ValueError(f'sense must be "minimize" or "maximize", not {sense!r}')
        if not isinstance(objective, Expression | Number):
            raise TypeError(f"The objective must be one expression, not {type(objective).__name__}")
        self._refuse_summed_keys("The objective", [objective])
        terms, offset = (Expression(self.statement.variables, {}) + objective).flat()
        terms.validate("the objective")
        self.statement.begin_change()
        self.statement.objective = terms.select(terms.weights != 0)
        self.statement.offset = offset
        self.statement.sense = sense

    def add_constraint(self, name: Hashable, constraint: Any, *, weight: float | None = None) -> None:
        """Require a comparison, or each one of an array, list or dict, which are named ``(name, key)``.

        With a `weight` it is soft: it may be broken, and each unit by which it is worsens the
        objective by that much.
        """
        if not isinstance(name, Hashable):
            raise TypeError("add_constraint takes a name first, and then the constraint")
        if name in self._names:
            raise ValueError(f"The problem already has a constraint named {name!r}; use replace_constraint")
        self._append(name, self._constraints(name, constraint, weight))

    def replace_constraint(self, name: Hashable, constraint: Any, *, weight: float | None = None) -> None:
        """Remove the constraints of this name, and add `constraint` under it."""
        added = self._constraints(name, constraint, weight)
        self.remove_constraint(name)
        self._append(name, added)

    def remove_constraint(self, name: Hashable) -> None:
        """Remove the constraint of this name, or all that were added under it. It may be a builder's own."""
        statement = self.statement
        if name in self._names:
            statement.begin_addition()
            n_built = len(statement.constraints) - len(self._names)
            # A member that was replaced has a place of its own, but goes with its group.
            for place, own in reversed(list(enumerate(self._names, n_built))):
                if _belongs_to(own, name):
                    del statement.constraints[place], self._names[own]
            return
        rows = Constraints.join(statement.constraints)
        if not _is_named(rows, name).any():
            if not (statement.specialised and _is_named(statement.polynomials().constraints, name).any()):
                raise KeyError(f"No constraint is named {name!r}")
            statement.begin_change()
        elif not statement.specialised:
            statement.begin_change()
        statement.begin_addition()
        statement.constraints = [part.select(~_is_named(part, name)) for part in statement.constraints]

    def _append(self, name: Hashable, constraints: Constraints) -> None:
        self.statement.begin_addition()
        self.statement.constraints.append(constraints)
        self._names[name] = None

    def _constraints(self, name: Hashable, constraint: Any, weight: float | None) -> Constraints:
        names, entries = _named(name, constraint)
        self._refuse_summed_keys(f"The constraint {name!r}", entries)
        rows = [self._comparison(*entry) for entry in zip(names, entries, strict=True)]
        polynomials = [row.expression.terms for row in rows]
        constants = np.array([terms.get((), 0.0) for terms in polynomials])
        lower = [row.lower for row in rows] - constants
        upper = [row.upper for row in rows] - constants
        cost = np.inf if weight is None else non_negative("weight", weight)
        sizes = [row.expression.constant_size for row in rows]
        return Constraints(Terms.of(polynomials), len(rows), names.__getitem__, lower, upper, cost, sizes)

    def _refuse_summed_keys(self, what: str, entries: list[Any]) -> None:
        summed = self._summed.copy()
        self._summed.clear()
        if summed and any(isinstance(entry, numbers.Real | np.bool_) for entry in entries):
            raise TypeError(f"{what} has no variables: it sums the keys of {summed[-1]!r}, not its .values()")

    def _comparison(self, name: Hashable, entry: Any) -> Relation:
        if isinstance(entry, bool | np.bool_):  # a sum over nothing is a plain 0
            entry = Expression(self.statement.variables, {(): float(entry)}) >= 1
        elif isinstance(entry, Condition) and not isinstance(entry, Relation):
            entry = entry >= 1
        if not isinstance(entry, Relation):
            raise TypeError(f"The constraint {name!r} must be a comparison or a condition, not {entry!r}")
        if entry.expression.variables is not self.statement.variables:
            raise ValueError(f"The constraint {name!r} is over the variables of another problem")
        return entry

    # Using it

    def evaluate(self, state: Mapping[Any, Any] | Outcome) -> Outcome:
        """The objective of a state, and the constraints that it breaks."""
        statement = self.statement
        values = statement.values_of(state.state if isinstance(state, Outcome) else state, "state")
        verdict = statement.formulation(values, np.zeros(values.size, dtype=bool)).judge(values)
        return Outcome._of(verdict, statement.sign, statement.variables.snapshot(), values)

    def to_model(self, penalty: float | None = None) -> Model:
        """Binary units whose lowest energy is the best objective, negated if that is a maximum.

        Slack and penalties are added. The default `penalty` is large enough for any problem.
        """
        return Qubo(self.statement.polynomials(), penalty).model()

    def to_qubo(self, penalty: float | None = None) -> tuple[dict[tuple[Any, Any], float], float]:
        """`to_model` as ``(Q, offset)``."""
        return self.to_model(penalty).to_qubo()

    def decode(self, bits: Mapping[Any, Any]) -> Outcome:
        """What a state of `to_model` or `to_qubo` means. A choice with no single 1 is mended."""
        qubo = Qubo(self.statement.polynomials())
        bits = as_mapping("bits", bits)
        if missing := [label for label in qubo.own_labels if label not in bits]:
            raise ValueError(f"bits has no value for {missing[0]!r}")
        values = qubo.decode(np.array([bits[label] for label in qubo.own_labels]))
        return self.evaluate(self.statement.variables.state(values))

    def __repr__(self) -> str:
        variables = self.statement.variables
        names = ", ".join(map(repr, list(variables.families)[:5]))
        return f"<Problem: {self.statement.sense} over {len(variables):,} variables ({names})>"


def build_problem(*families: Family, **parts: Any) -> Problem:
    """For builders and file readers, which work on arrays. `parts` are fields of `Statement`."""
    problem = Problem()
    problem.statement = Statement(Variables(*families), **parts)
    return problem


def _labels(name: Hashable, keys: Keys) -> tuple[list[Hashable], Any]:
    """The labels, and the shape of an array or the keys of a dict."""
    if keys is None:
        return [name], ()
    if isinstance(keys, str):
        raise TypeError(f"The keys of {name!r} must be a count, a shape or a collection, not {keys!r}")
    is_shape = isinstance(keys, tuple) and keys and all(isinstance(size, numbers.Integral) for size in keys)
    if isinstance(keys, Iterable) and not is_shape:
        listed = _listed(keys)
        return [(name, key) for key in listed], listed
    sizes = keys if isinstance(keys, tuple) else (keys,)
    shape = tuple(whole_number(f"The size of {name!r}", size, least=0) for size in sizes)
    if math.prod(shape) > MAX_VARIABLES:
        raise ValueError(f"{name!r} can have {MAX_VARIABLES:,} variables at most, not {math.prod(shape):,}")
    return [(name, at) for at in (range(shape[0]) if len(shape) == 1 else np.ndindex(shape))], shape


def _listed(keys: Any) -> list[Hashable]:
    """A Series of numbers stands for a dict, unless it could be a column of identifiers."""
    if is_series(keys) and keys.dtype.kind in "biuf" and not is_default(keys.index):
        may_be_identifiers = keys.dtype.kind in "iu" and keys.index.dtype.kind in "iu" and keys.is_unique
        return list(keys if may_be_identifiers else keys.index)
    if isinstance(keys, Mapping):
        return list(keys.keys())
    return keys.tolist() if isinstance(keys, np.ndarray) and keys.ndim == 1 else list(keys)


def _options(name: Hashable, options: int | Iterable[Hashable]) -> Sequence[Hashable]:
    if isinstance(options, Iterable):
        return tuple(_listed(options))
    if (count := whole_number(f"The number of options of {name!r}", options)) > MAX_VARIABLES:
        raise ValueError(f"{name!r} can have {MAX_VARIABLES:,} options at most, not {count:,}")
    return range(count)


def _is_named(rows: Constraints, name: Hashable) -> Array:
    return np.array([_belongs_to(rows.name(row), name) for row in range(rows.count)], bool)


def _belongs_to(own: Hashable, name: Hashable) -> bool:
    """Whether a constraint has this name, or one that begins with it."""
    return own == name or (isinstance(own, tuple) and own[:1] == (name,))


def _named(name: Hashable, constraint: Any) -> tuple[list[Hashable], list[Any]]:
    if is_frame(constraint):
        constraint = constraint.stack(future_stack=True)
    constraint = as_mapping("constraint", constraint)
    if isinstance(constraint, Mapping):
        return [(name, key) for key in constraint], list(constraint.values())
    if isinstance(constraint, np.ndarray):
        return _labels(name, constraint.shape or None)[0], list(constraint.flat)
    if isinstance(constraint, Iterable) and not isinstance(constraint, str):
        entries = list(constraint)
        return [(name, number) for number in range(len(entries))], entries
    return [name], [constraint]
