"""Functions of expressions that Python has no operator for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ebm.graph.labels import align, is_frame
from ebm.problems.arrays import Expressions
from ebm.problems.expressions import Choice, Condition, Expression, Junction, largest, unit_of
from ebm.problems.variables import Family, Lookup
from ebm.runtime.checks import Array, finite_copy


def any_of(*conditions: Any) -> Any:
    """The condition that at least one holds. Give several conditions, or one list, array or dict."""
    operands = _operands(conditions)
    return Junction(operands, needs_all=False) if _has_variables(operands) else any(operands)


def all_of(*conditions: Any) -> Any:
    """The condition that all hold. Give several conditions, or one list, array or dict."""
    operands = _operands(conditions)
    return Junction(operands, needs_all=True) if _has_variables(operands) else all(operands)


def implies(premise: Any, conclusion: Any) -> Any:
    """The condition that `conclusion` holds wherever `premise` does. Arrays are taken entry by entry."""
    if _has_arrays([premise, conclusion]):
        return _entry_by_entry(implies, premise, conclusion)
    return any_of(~premise if isinstance(premise, Condition) else not any_of(premise), conclusion)


def maximum(*expressions: Any) -> Any:
    """The greatest of several expressions and numbers, or of one list, array or dict.

    Among several, arrays are taken entry by entry.

    >>> import ebm
    >>> problem = ebm.Problem()
    >>> n = problem.integer("n", high=9)
    >>> problem.set_objective(maximum(n, 12 - 2 * n))
    >>> ebm.minimize(problem).state
    {'n': 4}
    """
    if len(expressions) > 1 and _has_arrays(expressions):
        return _entry_by_entry(maximum, *expressions)
    operands = _operands(expressions)
    if not _has_variables(operands):
        return max(operands)
    first = next(operand for operand in operands if isinstance(operand, Expression))
    zero = Expression(first.variables, {})
    return largest([zero + operand for operand in operands])


def minimum(*expressions: Any) -> Any:
    """The least, with the arguments of `maximum`."""
    operands = expressions if len(expressions) > 1 else _operands(expressions)
    return -maximum(*(-operand for operand in operands))


def lookup(table: Any, a: Any, b: Any) -> Any:
    """``table[a, b]`` for two choices, as one term. Arrays of choices broadcast against each other.

    `table` is a matrix, a DataFrame, a dict of dicts or a dict by pairs. A matrix is indexed by
    the options if they are whole numbers that fit, and else by their positions.

    >>> import ebm
    >>> problem = ebm.Problem()
    >>> a, b = problem.choice("c", 2, options=2)
    >>> problem.set_objective(lookup([[5, 3], [1, 4]], a, b))
    >>> ebm.minimize(problem)["c"]
    array([1, 0])
    """
    stored: dict[tuple[Family, Family], tuple[int, float]] = {}

    def entry(first: Any, second: Any) -> Expression:
        if not (isinstance(first, Choice) and isinstance(second, Choice)):
            raise TypeError(f"lookup takes two choices, not {first!r} and {second!r}; for one, use c.lookup")
        variables, families = first.variables, (first.family, second.family)
        if second.variables is not variables:
            raise ValueError("An expression cannot mix the variables of two problems")
        if families not in stored:
            matrix = _matrix(table, *families)
            unit = unit_of(max(matrix.max(), -matrix.min()))
            stored[families] = variables.store(matrix if unit == 1 else matrix / unit), unit
        number, unit = stored[families]
        return Expression(variables, {(variables.define(Lookup(number, first.index, second.index)),): unit})

    return _entry_by_entry(entry, a, b) if _has_arrays([a, b]) else entry(a, b)


def _matrix(table: Any, first: Family, second: Family) -> Array:
    rows, columns = list(first.positions), list(second.positions)
    if isinstance(table, Mapping):
        try:
            is_nested = isinstance(table.get(rows[0]), Mapping)
            table = [[table[a][b] if is_nested else table[a, b] for b in columns] for a in rows]
        except KeyError as error:
            raise ValueError(f"table has no entry for {error.args[0]!r}") from None
        return finite_copy("table", table)
    if is_frame(table):
        has_all = set(rows) <= set(table.index) and set(columns) <= set(table.columns)
        return finite_copy(
            "table", align("table", table.loc[rows, columns] if has_all else table, rows, columns)
        )
    matrix = finite_copy("table", table)
    if matrix.ndim != 2:
        raise ValueError(f"table must be a matrix, not of shape {matrix.shape}")
    for axis, family in enumerate((first, second)):
        size = matrix.shape[axis]
        if family.options != range(size) and set(family.positions) <= set(range(size)):
            matrix = matrix.take(np.array(family.options, int), axis)
        elif family.width != size:
            raise ValueError(f"table has {size:,} entries on axis {axis}, for {family.width:,} options")
    return matrix


def _operands(arguments: tuple[Any, ...]) -> list[Any]:
    if len(arguments) != 1 or not isinstance(arguments[0], Iterable):
        return list(arguments)
    [many] = arguments
    if isinstance(many, Mapping):
        return list(many.values())
    return list(np.ravel(many) if hasattr(many, "shape") else many)


def _has_variables(operands: list[Any]) -> bool:
    return any(isinstance(operand, Expression | Choice) for operand in operands)


def _has_arrays(arguments: Iterable[Any]) -> bool:
    return any(isinstance(argument, np.ndarray) for argument in arguments)


def _entry_by_entry(function: Any, *arrays: Any) -> Any:
    return np.frompyfunc(function, len(arrays), 1)(*arrays).view(Expressions)
