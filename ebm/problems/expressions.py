"""Polynomials and conditions in a problem's variables, written with Python's own operators."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from ebm.graph.labels import align, is_series
from ebm.problems.terms import MAX_TERMS, Monomials, Terms
from ebm.problems.variables import Family, Indicator, Maximum, Variables

Number = int | float | numbers.Real | Decimal | np.bool_
MANY_TERMS = 10_000
"""From this many terms on, a product is worked out on arrays."""
MAX_POWER, MAX_SHARED_PARTS = 1000, 64


class Expression:
    """Combine with numbers and each other by + - * / ** and abs, and compare by <=, >=, == and !=."""

    __slots__ = ("_blocks", "_n_parts", "_parts", "_terms", "constant_size", "variables")

    def __init__(self, variables: Variables, terms: Monomials, blocks: Sequence[Terms] = ()) -> None:
        self.variables = variables
        self._terms = terms
        self._blocks = blocks
        """More terms, which were too many for a dict."""
        self._parts: tuple[Expression, ...] = ()
        self._n_parts = 1
        self.constant_size = abs(terms.get((), 0.0))
        """What the constant would be if none of its parts had cancelled. Its rounding follows that."""

    def _own_terms(self) -> Monomials:
        return self._terms

    def _sum_parts(self) -> None:
        """A sum is put off until now, or `sum` over n expressions would take n * n steps."""
        if not self._parts:
            return
        total: Monomials = {}
        blocks: list[Terms] = []
        waiting = [self]
        while waiting:
            part = waiting.pop()
            waiting += part._parts
            blocks += part._blocks
            for monomial, weight in part._own_terms().items():
                total[monomial] = total.get(monomial, 0.0) + weight
        self._terms, self._blocks = total, blocks
        self._parts, self._n_parts = (), 1

    @property
    def terms(self) -> Monomials:
        self._sum_parts()
        if self._blocks:
            self._terms, self._blocks = Terms.join(self._blocks).added_to(self._terms), ()
        return self._own_terms()

    def flat(self) -> tuple[Terms, float]:
        """The terms as arrays, in which a product may repeat, and the constant."""
        self._sum_parts()
        own = self._own_terms()
        return Terms.join([Terms.of([own]), *self._blocks]), own.get((), 0.0)

    def lift(self, other: Any) -> Expression | None:
        """A number or an expression as an expression of this problem, and anything else as None."""
        if isinstance(other, Expression):
            if other.variables is not self.variables:
                raise ValueError("An expression cannot mix the variables of two problems")
            return other
        if not isinstance(other, Number):
            return None
        if not math.isfinite(other):
            raise ValueError(f"The numbers in an expression must be finite, not {other}")
        return Expression(self.variables, {(): float(other)})

    def __add__(self, other: Any) -> Expression:
        if (addend := self.lift(other)) is None:
            return NotImplemented
        # Sums that share their parts, as in e + e, would otherwise take exponential time to add up.
        smaller = self if self._n_parts < addend._n_parts else addend
        if smaller._n_parts > MAX_SHARED_PARTS:
            smaller._sum_parts()
        total = Expression(self.variables, {})
        total._parts, total._n_parts = (self, addend), self._n_parts + addend._n_parts
        total.constant_size = self.constant_size + addend.constant_size
        return total

    def __mul__(self, other: Any) -> Expression:
        if (factor := self.lift(other)) is None:
            return NotImplemented
        product = self._times_expression(factor) if factor is other else self._times_number(float(other))
        product.constant_size = self.constant_size * factor.constant_size
        return product

    def _times_number(self, times: float) -> Expression:
        self._sum_parts()
        terms = {monomial: w * times for monomial, w in self._own_terms().items() if w and times}
        blocks = [block._replace(weights=block.weights * times) for block in self._blocks]
        return Expression(self.variables, terms, blocks)

    def _times_expression(self, factor: Expression) -> Expression:
        ours, theirs = self.terms, factor.terms
        if len(ours) * len(theirs) > MAX_TERMS:
            raise ValueError(f"A product of expressions can have {MAX_TERMS:,} terms at most")
        if len(ours) * len(theirs) >= MANY_TERMS and max(map(len, [*ours, *theirs])) == 1:
            (a, a_constant), (b, b_constant) = self.flat(), factor.flat()
            pairs = Terms.products(0, np.outer(a.weights, b.weights), a.features[:, None], b.features)
            linear = a._replace(weights=a.weights * b_constant), b._replace(weights=b.weights * a_constant)
            return Expression(self.variables, {(): a_constant * b_constant}, [pairs, *linear])
        product: Monomials = {}
        for right, times in theirs.items():
            for left, weight in ours.items():
                if weight and times:
                    monomial = tuple(sorted(left + right)) if left and right else left or right
                    product[monomial] = product.get(monomial, 0.0) + weight * times
        return Expression(self.variables, product)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expression:
        return self * -1

    def __pos__(self) -> Expression:
        return self

    def __abs__(self) -> Expression:
        return largest([self, -self])

    def __sub__(self, other: Any) -> Expression:
        subtrahend = self.lift(other)
        return NotImplemented if subtrahend is None else self + -subtrahend

    def __rsub__(self, other: Any) -> Expression:
        return -self + other

    def __truediv__(self, other: Any) -> Expression:
        return self * (1 / float(other)) if isinstance(other, Number) else NotImplemented

    def __pow__(self, power: Any) -> Expression:
        if not (isinstance(power, Number) and 0 <= float(power) <= MAX_POWER and float(power).is_integer()):
            raise ValueError(f"An expression takes a whole power from 0 to {MAX_POWER:,}, not {power!r}")
        return math.prod([self] * int(float(power)), start=Expression(self.variables, {(): 1.0}))

    def _compare(self, other: Any, lower: float, upper: float) -> Any:
        return NotImplemented if self.lift(other) is None else Relation(self - other, lower, upper)

    def __le__(self, other: Any) -> Relation:
        return self._compare(other, -math.inf, 0.0)

    def __ge__(self, other: Any) -> Relation:
        return self._compare(other, 0.0, math.inf)

    def __eq__(self, other: Any) -> Relation:  # type: ignore[override]
        return self._compare(other, 0.0, 0.0)

    def __ne__(self, other: Any) -> Condition:  # type: ignore[override]
        return NotImplemented if self.lift(other) is None else ~(self == other)

    def __lt__(self, other: Any) -> Any:
        raise TypeError(
            "Compare expressions by <=, >= or ==, or by !=; for whole numbers, a < b is a <= b - 1. "
            "For min and max, use ebm.problems.minimum and maximum"
        )

    __gt__ = __lt__

    def __or__(self, other: Any) -> Condition:
        return Junction([self, other], needs_all=False)

    def __and__(self, other: Any) -> Condition:
        return Junction([self, other], needs_all=True)

    __ror__, __rand__ = __or__, __and__

    def __bool__(self) -> bool:
        # pandas would swallow a TypeError, and take the comparison of a Series for plainly true or false.
        raise ValueError(
            "An expression has no truth value until the problem is solved; write 'and', 'or' and 'not' "
            "as &, | and ~, give a range as two comparisons: [a <= x, x <= b], and compare a Series "
            "entry by entry: series.map(lambda x: x != 1)"
        )

    def __repr__(self) -> str:
        return f"<Expression of degree {max(map(len, self.terms), default=0)} with {len(self.terms):,} terms>"


class Condition(Expression):
    """A binary variable or a comparison: 1 where it holds and else 0. It is a constraint as it stands."""

    __slots__ = ()

    def __invert__(self) -> Condition:
        return Condition(self.variables, (1 - self).terms)


class Relation(Condition):
    """That `expression` lies within bounds, each 0 or infinite. Used as a number, it defines a feature."""

    __slots__ = ("expression", "lower", "upper")

    def __init__(self, expression: Expression, lower: float, upper: float) -> None:
        super().__init__(expression.variables, {})
        self.expression = expression
        self.lower, self.upper = lower, upper

    def _own_terms(self) -> Monomials:
        if not self._terms:
            sides = [self.expression * sign for sign, at in ((1, self.lower), (-1, self.upper)) if at == 0]
            features = [self.variables.define(Indicator([e.terms], e.constant_size)) for e in sides]
            self._terms = {(): 1.0 - len(sides)} | {(feature,): 1.0 for feature in features}
        return self._terms

    def __repr__(self) -> str:
        return f"<Comparison of {self.expression!r} with 0>"


class Junction(Relation):
    """That any of some conditions holds, or all. As a constraint, it counts those that do."""

    __slots__ = ("needs_all", "operands")

    def __init__(self, operands: Sequence[Any], *, needs_all: bool) -> None:
        self.needs_all = needs_all
        self.operands: list[Any] = []
        for operand in operands:
            if not isinstance(operand, Condition | bool | np.bool_):
                raise TypeError(f"Logic takes binary variables and comparisons, not {operand!r}")
            if isinstance(operand, Junction) and operand.needs_all == needs_all:
                self.operands += operand.operands
            else:
                self.operands.append(operand)
        count: Any = sum(self.operands)
        super().__init__(count - (len(self.operands) if needs_all else 1), 0.0, math.inf)

    def _own_terms(self) -> Monomials:
        if not self._terms and len(self.operands) == 2:
            a, b = self.operands
            self._terms = {(): 0.0} | (a * b if self.needs_all else a + b - a * b).terms
        return super()._own_terms()


def largest(expressions: Sequence[Expression]) -> Expression:
    variables = expressions[0].variables
    unit = unit_of(max((abs(w) for e in expressions for w in e.terms.values()), default=0.0))
    size = max(expression.constant_size for expression in expressions)
    feature = variables.define(Maximum([(e / unit).terms for e in expressions], size / unit))
    result = Expression(variables, {(feature,): unit})
    result.constant_size = size
    return result


def unit_of(largest_size: float) -> float:
    """Tiny numbers are held in units of a power of two, so that tolerances keep their proportion."""
    return 2.0 ** math.frexp(largest_size)[1] if 0 < largest_size < 1 else 1.0


@dataclass(eq=False, slots=True)
class Choice:
    """A variable that takes one of some options. Compare it with an option, or another choice."""

    variables: Variables
    family: Family
    first: int

    @property
    def index(self) -> int:
        """Its place among all variables."""
        return self.family.indices[(self.first - self.family.first_feature) // self.family.width]

    def __eq__(self, other: Any) -> Condition:  # type: ignore[override]
        if not isinstance(other, Choice):
            return Condition(self.variables, {(self.first + self.family.position(other),): 1.0})
        if other.variables is not self.variables:
            raise ValueError("An expression cannot mix the variables of two problems")
        ours, theirs = self.family.positions, other.family.positions
        pairs = ((self.first + ours[key], other.first + theirs[key]) for key in ours if key in theirs)
        return Condition(self.variables, {(min(pair), max(pair)): 1.0 for pair in pairs})

    def __ne__(self, other: Any) -> Condition:  # type: ignore[override]
        return ~(self == other)

    def lookup(self, table: Any) -> Expression:
        """The number that `table`, a dict, Series or array, has at the option taken."""
        options: list[Hashable] = list(self.family.positions)
        if is_series(table):
            has_all = all(option in table.index for option in options)
            table = table.loc if has_all else dict(zip(options, align("table", table, options), strict=True))
        return sum(((self == option) * table[option] for option in options), Expression(self.variables, {}))

    def __repr__(self) -> str:
        return f"<Choice in {self.family.name!r} among {self.family.width:,} options>"
