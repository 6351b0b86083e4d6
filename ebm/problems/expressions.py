"""Polynomials in a problem's variables, written with Python's own operators."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ebm.graph.labels import align, is_series
from ebm.problems.variables import Family, Variables

MAX_TERMS = 20_000_000

Monomials: TypeAlias = dict[tuple[int, ...], float]
"""The coefficient of each product of features. The empty product holds the constant."""


class Expression:
    """Combine with numbers and each other by + - * / and **, and compare by <=, >= and ==."""

    __slots__ = ("_parts", "_terms", "constant_size", "variables")

    def __init__(self, variables: Variables, terms: Monomials, parts: tuple[Expression, ...] = ()) -> None:
        self.variables = variables
        self._terms = terms
        self._parts = parts
        size = parts[0].constant_size + parts[1].constant_size if parts else abs(terms.get((), 0.0))
        self.constant_size: float = size
        """What the constant would be if none of its parts had cancelled. Its rounding follows that."""

    @property
    def terms(self) -> Monomials:
        # A sum is put off until now, or `sum` over n expressions would take n * n steps.
        if self._parts:
            total: Monomials = {}
            waiting = [self]
            while waiting:
                part = waiting.pop()
                waiting += part._parts
                for monomial, weight in part._terms.items():
                    total[monomial] = total.get(monomial, 0.0) + weight
            self._terms, self._parts = total, ()
        return self._terms

    def _lift(self, other: Any) -> Expression | None:
        if isinstance(other, Expression):
            if other.variables is not self.variables:
                raise ValueError("An expression cannot mix the variables of two problems")
            return other
        if not isinstance(other, int | float | numbers.Real | np.bool_):
            return None
        if not math.isfinite(other):
            raise ValueError(f"The numbers in an expression must be finite, not {other}")
        return Expression(self.variables, {(): float(other)})

    def __add__(self, other: Any) -> Expression:
        addend = self._lift(other)
        return NotImplemented if addend is None else Expression(self.variables, {}, (self, addend))

    def __mul__(self, other: Any) -> Expression:
        if (factor := self._lift(other)) is None:
            return NotImplemented
        if len(self.terms) * len(factor.terms) > MAX_TERMS:
            raise ValueError(f"A product of expressions can have {MAX_TERMS:,} terms at most")
        product: Monomials = {}
        for right, times in factor.terms.items():
            for left, weight in self.terms.items():
                if weight and times:
                    monomial = tuple(sorted(left + right)) if left and right else left or right
                    product[monomial] = product.get(monomial, 0.0) + weight * times
        result = Expression(self.variables, product)
        result.constant_size = self.constant_size * factor.constant_size
        return result

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expression:
        return self * -1

    def __pos__(self) -> Expression:
        return self

    def __sub__(self, other: Any) -> Expression:
        subtrahend = self._lift(other)
        return NotImplemented if subtrahend is None else self + -subtrahend

    def __rsub__(self, other: Any) -> Expression:
        return -self + other

    def __truediv__(self, other: Any) -> Expression:
        return self * (1 / float(other)) if isinstance(other, numbers.Real) else NotImplemented

    def __pow__(self, power: Any) -> Expression:
        if not (isinstance(power, numbers.Real) and float(power) >= 0 and float(power).is_integer()):
            raise ValueError(f"An expression can be raised to a whole power of 0 or more, not {power!r}")
        return math.prod([self] * int(float(power)), start=Expression(self.variables, {(): 1.0}))

    def _compare(self, other: Any, lower: float, upper: float) -> Any:
        return NotImplemented if self._lift(other) is None else Relation(self - other, lower, upper)

    def __le__(self, other: Any) -> Relation:
        return self._compare(other, -math.inf, 0.0)

    def __ge__(self, other: Any) -> Relation:
        return self._compare(other, 0.0, math.inf)

    def __eq__(self, other: Any) -> Relation:  # type: ignore[override]
        return self._compare(other, 0.0, 0.0)

    def __lt__(self, other: Any) -> Any:
        raise TypeError("Compare expressions by <=, >= or ==; for whole numbers, a < b is a <= b - 1")

    __gt__ = __ne__ = __lt__

    def __bool__(self) -> bool:
        raise TypeError("An expression has no truth value until the problem is solved; write 'and' as *")

    def __repr__(self) -> str:
        return f"<Expression of degree {max(map(len, self.terms), default=0)} with {len(self.terms):,} terms>"


class Condition(Expression):
    """What comparing a choice gives: 1 where it holds and else 0. It is a constraint as it stands."""

    __slots__ = ()


@dataclass(frozen=True, eq=False, slots=True)
class Relation:
    expression: Expression
    lower: float
    upper: float

    def __bool__(self) -> bool:
        raise TypeError(
            "A comparison of expressions has no truth value; pass it to add_constraint, "
            "and give a range as two comparisons: [a <= x, x <= b]"
        )


@dataclass(eq=False, slots=True)
class Choice:
    """A variable that takes one of some options. Compare it with an option, or another choice."""

    variables: Variables
    family: Family
    first: int

    def __eq__(self, other: Any) -> Condition:  # type: ignore[override]
        if not isinstance(other, Choice):
            return Condition(self.variables, {(self.first + self.family.position(other),): 1.0})
        if other.variables is not self.variables:
            raise ValueError("An expression cannot mix the variables of two problems")
        ours, theirs = self.family.positions, other.family.positions
        pairs = ((self.first + ours[key], other.first + theirs[key]) for key in ours if key in theirs)
        return Condition(self.variables, {(min(pair), max(pair)): 1.0 for pair in pairs})

    def __ne__(self, other: Any) -> Condition:  # type: ignore[override]
        return Condition(self.variables, (1 - (self == other)).terms)

    def lookup(self, table: Any) -> Expression:
        """The number that `table`, a dict, Series or array, has at the option taken."""
        options: list[Hashable] = list(self.family.positions)
        if is_series(table):
            has_all = all(option in table.index for option in options)
            table = table.loc if has_all else dict(zip(options, align("table", table, options), strict=True))
        return sum(((self == option) * table[option] for option in options), Expression(self.variables, {}))

    def __repr__(self) -> str:
        return f"<Choice in {self.family.name!r} among {self.family.width:,} options>"


class Expressions(np.ndarray):
    """An array of expressions or choices. NumPy would turn its comparisons into truth values."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(Expressions)

    __le__: Any = functools.partialmethod(np.less_equal, dtype=object)
    __ge__: Any = functools.partialmethod(np.greater_equal, dtype=object)
    __eq__: Any = functools.partialmethod(np.equal, dtype=object)
    __ne__: Any = functools.partialmethod(np.not_equal, dtype=object)
