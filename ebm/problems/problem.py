"""An optimisation problem, stated in its own terms."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.checks import Array, finite_copy, non_negative, whole_number
from ebm.graph.labels import Axis, align, as_mapping, is_default, is_frame, is_series
from ebm.graph.model import Model
from ebm.problems.answer import Answer, Outcome
from ebm.problems.expressions import Choice, Comparison, Condition, Expression, Expressions
from ebm.problems.keys import VariableDict
from ebm.problems.polynomials import Polynomials
from ebm.problems.qubo import Qubo
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import MAX_VARIABLES, Family, Variables
from ebm.problems.walker import Form, Shortcut

if TYPE_CHECKING:
    from ebm.problems.answer import Progress

MAX_INTEGER = 10**15

Keys: TypeAlias = int | tuple[int, ...] | Iterable[Hashable] | None
Sense: TypeAlias = Literal["minimize", "maximize"]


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
        self.variables = Variables()
        self.sense: Sense = "minimize"
        self._objective, self._offset = Terms.of([]), 0.0
        self._constraints: list[Constraints] = []
        self._names: set[Hashable] = set()
        self._summed: list[Hashable] = []
        """The names of the dicts whose keys were summed since the last objective or constraint."""
        self._polynomials: Polynomials | None = None
        self.shortcut: Shortcut | None = None
        self._is_written = False
        self.guess: Array | None = None
        """Values that a builder knows to be a good start."""
        self.bound: float | None = None
        """An objective that a builder knows cannot be beaten."""
        self.complete: Callable[[Array], Array] = np.asarray
        """Sets a builder's hidden variables to suit the others."""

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
        self._change()
        self.variables.add(family)
        self.guess = None
        return self[family.name]

    def __getitem__(self, name: Hashable) -> Any:
        """The variables that were declared under a name, as by a builder."""
        if name not in self.variables.families:
            raise KeyError(
                f"No variables are named {name!r}; the names are {list(self.variables.families)[:10]}"
            )
        family, variables = self.variables.families[name], self.variables
        firsts = range(
            family.first_feature, family.first_feature + family.width * len(family.labels), family.width
        )
        made = [
            Choice(variables, family, at) if family.options else Expression(variables, {(at,): 1.0})
            for at in firsts
        ]
        if isinstance(family.shape, list):
            return VariableDict(zip(family.shape, made, strict=True), lambda: self._summed.append(name))
        array = np.fromiter(made, object, len(made)).reshape(family.shape)
        return array.view(Expressions) if family.shape else made[0]

    # The objective and the constraints

    def set_objective(self, objective: Expression | float, sense: Sense = "minimize") -> None:
        if sense not in ("minimize", "maximize"):
            raise ValueError(f'sense must be "minimize" or "maximize", not {sense!r}')
        if not isinstance(objective, Expression | numbers.Real):
            raise TypeError(f"The objective must be one expression, not {type(objective).__name__}")
        self._refuse_summed_keys("The objective", [objective])
        terms = (Expression(self.variables, {}) + objective).terms
        self._change()
        self.write_objective(Terms.of([terms]), terms.get((), 0.0))
        self.sense = sense

    def add_constraint(self, name: Hashable, constraint: Any, *, weight: float | None = None) -> None:
        """Require a comparison, or each one of an array, list or dict, which are named ``(name, key)``.

        With a `weight` it is soft: it may be broken, and each unit by which it is worsens the
        objective by that much.
        """
        if not isinstance(name, Hashable) or isinstance(name, Comparison):
            raise TypeError("add_constraint takes a name first, and then the constraint")
        if name in self._names:
            raise ValueError(f"The problem already has a constraint named {name!r}")
        names, entries = _named(name, constraint)
        self._refuse_summed_keys(f"The constraint {name!r}", entries)
        rows = [self._comparison(*entry) for entry in zip(names, entries, strict=True)]
        polynomials = [row.expression.terms for row in rows]
        constants = np.array([terms.get((), 0.0) for terms in polynomials])
        lower, upper = [row.lower for row in rows] - constants, [row.upper for row in rows] - constants
        cost = np.inf if weight is None else non_negative("weight", weight)
        sizes = [row.expression.constant_size for row in rows]
        self._change()
        self.write_constraints(
            Constraints.of(Terms.of(polynomials), len(rows), names.__getitem__, lower, upper, cost, sizes)
        )
        self._names.add(name)

    def _refuse_summed_keys(self, what: str, entries: list[Any]) -> None:
        summed, self._summed = self._summed, []
        if summed and any(isinstance(entry, numbers.Real | np.bool_) for entry in entries):
            raise TypeError(
                f"{what} has no variables: summing the dict {summed[-1]!r} adds its keys; sum its .values()"
            )

    def _comparison(self, name: Hashable, entry: Any) -> Comparison:
        if isinstance(entry, bool | np.bool_):  # a sum over nothing is a plain 0
            entry = Expression(self.variables, {(): float(entry)}) >= 1
        elif isinstance(entry, Condition):
            entry = entry >= 1
        if not isinstance(entry, Comparison):
            raise TypeError(f"The constraint {name!r} must be a comparison by <=, >= or ==, not {entry!r}")
        if entry.expression.variables is not self.variables:
            raise ValueError(f"The constraint {name!r} is over the variables of another problem")
        return entry

    def write_objective(self, terms: Terms, offset: float = 0.0) -> None:
        """`set_objective` for builders, which work on arrays."""
        terms.validate("the objective")
        self._objective, self._offset, self._polynomials = terms, offset, None

    def write_constraints(self, constraints: Constraints) -> None:
        """`add_constraint` for builders."""
        constraints.terms.validate("a constraint")
        self._constraints.append(constraints)
        self._polynomials = None

    def _write_out(self) -> None:
        if self.shortcut and not self._is_written:
            self.shortcut.write(self)
            self._is_written = True

    def _change(self) -> None:
        """What a builder knew of its problem need not hold for a changed one."""
        self._write_out()
        self.shortcut = self.bound = self._polynomials = None

    @property
    def sign(self) -> int:
        return -1 if self.sense == "maximize" else 1

    def polynomials(self) -> Polynomials:
        if not len(self.variables):
            raise ValueError("The problem has no variables")
        self._write_out()
        if self._polynomials is None:
            rows = Constraints.join(self._constraints)
            self._polynomials = Polynomials(
                self.variables.snapshot(), self._objective, self._offset, self.sign, rows
            )
        return self._polynomials

    @property
    def form(self) -> Form:
        return self.shortcut or self.polynomials()

    # Using it

    def values_of(self, state: Mapping[Any, Any] | Outcome, name: str = "state") -> Array:
        values, is_given = self.variables.encode(state.state if isinstance(state, Outcome) else state, name)
        if (is_missing := ~is_given & (self.variables.column("is_hidden") == 0)).any():
            raise ValueError(f"{name} has no value for {list(self.variables.index)[is_missing.argmax()]!r}")
        return self.complete(values)

    def evaluate(self, state: Mapping[Any, Any] | Outcome) -> Outcome:
        """The objective of a state, and the constraints that it breaks."""
        values = self.values_of(state)
        objective, broken, _ = self.form.judge(values)
        return Outcome(
            objective, not broken, broken, self.sign * objective, self.variables.snapshot(), values
        )

    def to_model(self, penalty: float | None = None) -> Model:
        """Binary units whose lowest energy is the best objective, negated if that is a maximum.

        Slack and penalties are added. The default `penalty` is large enough for any problem.
        """
        return Qubo(self.polynomials(), penalty).model()

    def to_qubo(self, penalty: float | None = None) -> tuple[dict[tuple[Any, Any], float], float]:
        """`to_model` as ``(Q, offset)``."""
        return self.to_model(penalty).to_qubo()

    def decode(self, bits: Mapping[Any, Any]) -> Outcome:
        """What a state of `to_model` or `to_qubo` means. A choice with no single 1 is mended."""
        qubo, bits = Qubo(self.polynomials()), as_mapping("bits", bits)
        if missing := [label for label in qubo.own_labels if label not in bits]:
            raise ValueError(f"bits has no value for {missing[0]!r}")
        values = qubo.decode(np.array([bits[label] for label in qubo.own_labels]))
        return self.evaluate(self.variables.state(values))

    def minimize(
        self,
        *,
        sampler: Any = None,
        time_limit: float | None = None,
        target: float | None = None,
        n_chains: int | None = None,
        n_best: int = 1,
        clamp: Mapping[Any, Any] | None = None,
        start: Any = None,
        callback: Callable[[Progress], Any] | None = None,
        seed: int | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Answer:
        """What `ebm.minimize` does with a problem. `target` is an objective, and `start` a state."""
        from ebm.problems.solving import Solve

        solve = Solve(self, time_limit, target, n_best, callback, seed, clamp, start)
        place = {"device": device, "n_threads": n_threads, "executor": executor}
        return solve.run(sampler, n_chains, place, progress)

    def __repr__(self) -> str:
        names = ", ".join(map(repr, list(self.variables.families)[:5]))
        return f"<Problem: {self.sense} over {len(self.variables):,} variables ({names})>"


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
    shape = tuple(whole_number(f"The size of {name!r}", size, least=0) for size in np.ravel(keys).tolist())  # type: ignore[arg-type]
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


def _named(name: Hashable, constraint: Any) -> tuple[list[Hashable], list[Any]]:
    constraint = as_mapping(
        "constraint", constraint.stack(future_stack=True) if is_frame(constraint) else constraint
    )
    if isinstance(constraint, Mapping):
        return [(name, key) for key in constraint], list(constraint.values())
    if isinstance(constraint, np.ndarray):
        return _labels(name, constraint.shape or None)[0], list(constraint.flat)
    if isinstance(constraint, Iterable) and not isinstance(constraint, str):
        entries = list(constraint)
        return [(name, number) for number in range(len(entries))], entries
    return [name], [constraint]
