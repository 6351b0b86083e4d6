"""The models of D-Wave's dimod, in ebm's terms. Nothing here imports dimod."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ebm.graph.model import Model
from ebm.graph.terms import Edges
from ebm.graph.units import Binary, Spin
from ebm.problems.problem import Problem, build_problem
from ebm.problems.programs import refuse_continuous, whole_bounds
from ebm.problems.terms import Constraints, Terms, require_few_terms
from ebm.problems.variables import Family
from ebm.runtime.checks import finite_copy

if TYPE_CHECKING:
    import dimod

Polynomial = dict[tuple[int, ...], float]
"""A coefficient for each product of variables, which are given by number."""


class BQM(Protocol):
    """Stands for ``dimod.BinaryQuadraticModel`` in annotations."""

    def to_numpy_vectors(self) -> Any: ...


class CQM(Protocol):
    """Stands for ``dimod.ConstrainedQuadraticModel`` in annotations."""

    def check_feasible(self, sample_like: Any) -> bool: ...


def from_dimod(model: Any) -> Any:
    """A `Model` for a BQM, and a `Problem` for a CQM, a QM or a polynomial. Anything else stays as it is."""
    # Whoever holds one of its models has imported it.
    dimod = sys.modules.get("dimod")
    if dimod is None:
        return model
    if isinstance(model, dimod.BinaryQuadraticModel):
        return bqm_model(model, model.variables, list(model.variables))
    if isinstance(model, dimod.ConstrainedQuadraticModel):
        return _cqm_problem(model)
    if isinstance(model, dimod.QuadraticModel):
        return _cqm_problem(dimod.ConstrainedQuadraticModel.from_quadratic_model(model))
    if isinstance(model, dimod.BinaryPolynomial):
        return _polynomial_problem(model)
    return model


def bqm_model(
    bqm: dimod.BinaryQuadraticModel, order: Iterable[Hashable], labels: Sequence[Hashable]
) -> Model:
    """The variables in `order` become units with these `labels`."""
    if not labels:
        raise ValueError("The BQM has no variables")
    linear, (first, second, quadratic), offset = bqm.to_numpy_vectors(variable_order=order)
    model, is_spin = Model(float(offset)), bqm.vartype.name == "SPIN"
    bias = 0.0 - finite_copy("The linear biases", linear.astype(float))
    model.add_units("s" if is_spin else "x", labels, Spin() if is_spin else Binary(), bias=bias)
    if len(quadratic):
        weights = 0.0 - finite_copy("The quadratic biases", quadratic.astype(float))
        model.add_term(Edges(first, second, weights))
    return model


def _polynomial_problem(polynomial: dimod.BinaryPolynomial) -> Problem:
    # A term is a set, whose order differs between processes; a seed must not depend on that.
    labels = sorted(polynomial.variables, key=repr)
    index = {label: number for number, label in enumerate(labels)}
    monomials = {tuple(sorted(index[v] for v in term)): float(bias) for term, bias in polynomial.items()}
    low, step = (-1, 2) if polynomial.vartype.name == "SPIN" else (0, 1)
    family = Family("x", labels, labels, low=low, step=step)
    return build_problem(family, objective=Terms.of([monomials]), offset=monomials.get((), 0.0))


def _cqm_problem(cqm: dimod.ConstrainedQuadraticModel) -> Problem:
    """Binary and integer variables are in the family "x", and spins in "s"."""
    kinds = {label: cqm.vartype(label).name for label in cqm.variables}
    refuse_continuous([label for label, kind in kinds.items() if kind == "REAL"])
    numbers = [label for label, kind in kinds.items() if kind != "SPIN"]
    spins = [label for label, kind in kinds.items() if kind == "SPIN"]
    labels = numbers + spins
    index = {label: number for number, label in enumerate(labels)}

    objective = _polynomial(cqm.objective, index)
    rows: list[tuple[Hashable, Polynomial, float, float, float]] = []
    for name, comparison in cqm.constraints.items():
        lhs, sense = comparison.lhs, comparison.sense.name
        load, bound = _polynomial(lhs, index), float(comparison.rhs - lhs.offset)
        lower, upper = -np.inf if sense == "Le" else bound, np.inf if sense == "Ge" else bound
        if not lhs.is_soft():
            rows.append((name, load, lower, upper, np.inf))
        elif lhs.penalty() == "linear":
            rows.append((name, load, lower, upper, lhs.weight()))
        elif sense == "Eq":
            _add_square(objective, load | {(): -bound}, lhs.weight())
        else:
            # A whole excess v has v^2 = v + 2 (v - 1) + 2 (v - 2) + ..., so each of these gets a row.
            for k in range(_largest_excess(name, load, bound)):
                rows.append((name, load, lower - k, upper + k, lhs.weight() * (2 if k else 1)))

    names, loads, *sides = zip(*rows, strict=True) if rows else ((), ())
    constraints = Constraints(Terms.of(loads), len(rows), names.__getitem__, *sides)
    cost = Terms.of([objective])
    low = np.array([cqm.lower_bound(label) for label in labels], float)
    high = np.array([cqm.upper_bound(label) for label in labels], float)
    low, high = whole_bounds(labels, low, high, cost, constraints)
    families = [
        Family("x", numbers, numbers, low[: len(numbers)], high[: len(numbers)]),
        Family("s", spins, spins, low=-1, step=2),
    ]
    return build_problem(
        *(family for family in families if family.labels),
        objective=cost,
        offset=float(cqm.objective.offset) + objective.get((), 0.0),
        constraints=[constraints],
    )


def _polynomial(expression: dimod.QuadraticModel, index: dict[Hashable, int]) -> Polynomial:
    """Without the constant."""
    terms: Polynomial = {(index[v],): float(bias) for v, bias in expression.iter_linear()}
    for u, v, bias in expression.iter_quadratic():
        terms[tuple(sorted((index[u], index[v])))] = float(bias)
    return terms


def _add_square(objective: Polynomial, root: Polynomial, weight: float) -> None:
    require_few_terms(len(root) ** 2)
    for (first, a), (second, b) in itertools.product(root.items(), repeat=2):
        product = tuple(sorted(first + second))
        objective[product] = objective.get(product, 0.0) + weight * a * b


def _largest_excess(name: Hashable, load: Polynomial, bound: float) -> int:
    """dimod allows a quadratic penalty only over two-valued variables, so no term passes its coefficient."""
    if not all(number.is_integer() for number in (bound, *load.values())):
        raise ValueError(
            f"The inequality {name!r} has a quadratic penalty, for which its numbers must be whole; "
            'scale it, or use penalty="linear"'
        )
    excess = math.ceil(abs(bound) + sum(map(abs, load.values())))
    require_few_terms(excess * len(load))
    return excess
