"""Arrays of expressions, whose large matrix products are worked out as sparse matrices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from ebm.problems.expressions import MANY_TERMS, Expression
from ebm.problems.terms import Terms, require_few_terms
from ebm.problems.variables import Variables
from ebm.runtime.checks import Array, require_finite


class Expressions(np.ndarray):
    """An array of expressions or choices. NumPy would turn its comparisons into truth values."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(Expressions)

    __le__: Any = functools.partialmethod(np.less_equal, dtype=object)
    __ge__: Any = functools.partialmethod(np.greater_equal, dtype=object)
    __eq__: Any = functools.partialmethod(np.equal, dtype=object)
    __ne__: Any = functools.partialmethod(np.not_equal, dtype=object)

    def __matmul__(self, other: Any) -> Any:
        product: Expression | Expressions | None
        if isinstance(other, Expressions) and self.ndim == 1 and self.size**2 >= MANY_TERMS:
            product = _inner_product(self, other) if self.shape == other.shape else None
        else:
            product = _matrix_product(other.T, self) if _is_large_matrix(other) else None
        return super().__matmul__(other) if product is None else product

    def __rmatmul__(self, other: Any) -> Any:
        product = _matrix_product(other, self) if _is_large_matrix(other) else None
        return super().__rmatmul__(other) if product is None else product


def _is_large_matrix(matrix: Any) -> bool:
    is_large = isinstance(matrix, np.ndarray) and matrix.size >= MANY_TERMS
    return (is_large or sp.issparse(matrix)) and matrix.ndim == 2 and matrix.dtype.kind in "biuf"


def _coefficients(vector: Array, variables: Variables | None) -> sp.csr_array | None:
    """A row for each entry, with its constant last, if all are linear in the declared `variables`."""
    if variables is None or any(getattr(entry, "variables", None) is not variables for entry in vector):
        return None
    if not all(isinstance(entry, Expression) for entry in vector):
        return None
    parts, constants = zip(*(entry.flat() for entry in vector), strict=True)
    if any((part.degrees != 1).any() or (part.features < 0).any() for part in parts):
        return None
    starts = np.cumsum([0, *(part.weights.size + 1 for part in parts)])
    weights = np.concatenate([np.append(part.weights, c) for part, c in zip(parts, constants, strict=True)])
    columns = np.concatenate([np.append(part.features, variables.n_features) for part in parts])
    return sp.csr_array((weights, columns, starts), (len(vector), variables.n_features + 1))


def _constant_sizes(vector: Array) -> Array:
    return np.array([entry.constant_size for entry in vector])


def _matrix_product(matrix: Any, vector: Array) -> Expressions | None:
    variables = getattr(vector[0], "variables", None) if vector.shape == matrix.shape[1:] else None
    if (coefficients := _coefficients(vector, variables)) is None or variables is None:
        return None
    matrix = sp.csr_array(matrix, dtype=float)
    require_finite("The numbers in an expression", matrix.data)
    linear = matrix @ coefficients[:, :-1]
    constants = matrix @ coefficients[:, [-1]].toarray().ravel()
    product = np.empty(matrix.shape[0], object)
    for row, size in enumerate(abs(matrix) @ _constant_sizes(vector)):
        own = slice(*linear.indptr[row : row + 2])
        block = Terms.products(0, linear.data[own], linear.indices[own])
        product[row] = Expression(variables, {(): float(constants[row])}, [block])
        product[row].constant_size = float(size)
    return product.view(Expressions)


def _inner_product(left: Array, right: Array) -> Expression | None:
    variables = getattr(left[0], "variables", None)
    a, b = _coefficients(left, variables), _coefficients(right, variables)
    if a is None or b is None or variables is None:
        return None
    require_few_terms(min(int(np.diff(a.indptr) @ np.diff(b.indptr)), a.shape[1] ** 2) // 2)
    square = a.T.tocsr() @ b
    both = (square + square.T).tocoo()
    weights = np.where(both.row == both.col, both.data / 2, both.data)
    is_pair = (both.row <= both.col) & (both.col < variables.n_features)
    is_linear = (both.row < both.col) & ~is_pair
    pairs = Terms.products(0, weights[is_pair], both.row[is_pair], both.col[is_pair])
    linear = Terms.products(0, weights[is_linear], both.row[is_linear])
    product = Expression(variables, {(): float(square[-1, -1])}, [pairs, linear])
    product.constant_size = float(_constant_sizes(left) @ _constant_sizes(right))
    return product
