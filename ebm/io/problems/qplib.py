"""Quadratic programs over binary and bounded integer variables, in the format of QPLIB."""

from __future__ import annotations

import re

import numpy as np
import scipy.sparse as sp

from ebm.graph.model import Model
from ebm.io.problems.triplets import count_from_one
from ebm.io.text import MAX_VARIABLES, MAX_WEIGHT, Lines
from ebm.problems.problem import MAX_INTEGER, Problem, build_problem
from ebm.problems.statement import Sense
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family
from ebm.runtime.checks import Array


def parse_qplib(text: str) -> tuple[Model | Problem, Sense]:
    """Variables 1 to n. Each quadratic entry counts once, halved. A plain QUBO becomes a `Model`."""
    lines = Lines(text, r"[!%#].*")
    lines.take("the problem's name")
    kind = lines.take("the problem's type")[0].upper()
    if not re.fullmatch("[LDCQ][CBMIG][NBLDCQ]", kind):
        raise lines.unexpected("the problem's type, three letters such as QBN")
    if kind[1] not in "BI":
        raise lines.error(
            f"the type {kind} has continuous variables; only binary and integer ones can be solved"
        )
    word = lines.take("minimize or maximize")[0].lower()
    if word not in ("minimize", "maximize"):
        raise lines.unexpected("minimize or maximize")
    sense: Sense = "maximize" if word == "maximize" else "minimize"
    n = _count(lines, "variables", 1, MAX_VARIABLES)
    m = 0 if kind[2] in "NB" else _count(lines, "constraints", 0, MAX_VARIABLES)
    ends, weights = _entries(lines, "quadratic terms of the objective", (n, n), kind[0] != "L")
    linear = _vector(lines, "linear terms of the objective", n)
    offset = lines.real(lines.take("the objective's constant")[0], "the objective's constant")
    products, product_weights = _entries(lines, "quadratic terms of constraints", (m, n, n), kind[2] in "DCQ")
    cells, cell_weights = _entries(lines, "linear terms of constraints", (m, n), kind[2] not in "NB")
    infinity = lines.real(lines.take("the value for infinity")[0], "the value for infinity", np.inf)

    def bounds(what: str, size: int) -> list[Array]:
        sides = (_vector(lines, f"{side} bounds of {what}", size, np.inf) for side in ("lower", "upper"))
        return [np.where(np.abs(side) >= infinity, np.copysign(np.inf, side), side) for side in sides]

    lower, upper = bounds("constraints", m) if kind[2] not in "NB" else (np.zeros(0),) * 2
    if kind[1] == "B" and not m:
        sign = -1 if sense == "maximize" else 1
        matrix = sp.coo_array((weights / 2, tuple(ends)), shape=(n, n)) + sp.diags_array(linear)
        return count_from_one(Model.from_qubo(sign * matrix, sign * offset + 0.0)), sense
    low, high = bounds("variables", n) if kind[1] == "I" else (np.zeros(n), np.ones(n))
    low, high = np.ceil(low), np.floor(high)
    if (is_unfit := (low > high) | (low < -MAX_INTEGER) | (high > MAX_INTEGER)).any():
        raise lines.error(f"variable {is_unfit.argmax() + 1} needs finite bounds with a whole number between")
    labels = range(1, n + 1)
    objective = Terms.join([Terms.products(0, weights / 2, *ends), Terms.products(0, linear, np.arange(n))])
    loads = [
        Terms.products(products[0], product_weights / 2, *products[1:]),
        Terms.products(cells[0], cell_weights, cells[1]),
    ]
    problem = build_problem(
        Family("x", labels, list(labels), low, high),
        sense=sense,
        objective=objective.select(objective.weights != 0),
        offset=offset,
        constraints=[Constraints(Terms.join(loads), m, lambda row: ("constraint", row + 1), lower, upper)],
    )
    return problem, sense


def _count(lines: Lines, things: str, least: int, most: int) -> int:
    """Words may follow the number, as a remark; but another number shows that a count was wrong."""
    what = f"the number of {things}"
    words = lines.take(what)
    if len(words) > 1 and not words[1][0].isalpha():
        raise lines.unexpected(what)
    return lines.whole(words[0], what, least, most)


def _entries(
    lines: Lines, things: str, shape: tuple[int, ...], is_present: bool = True, most: float = MAX_WEIGHT
) -> tuple[Array, Array]:
    """A count, and that many lines of indices and a value. The indices come as rows, counted from 0."""
    indices, values, what = [], [], f"{len(shape) + 1} numbers for one of the {things}"
    for _ in range(_count(lines, things, 0, 10**12) if is_present else 0):
        words = lines.take(what)
        if len(words) <= len(shape):
            raise lines.unexpected(what)
        indices += [lines.whole(word, "an index", 1, size) for word, size in zip(words, shape, strict=False)]
        values.append(lines.real(words[len(shape)], "a value", most))
    return np.array(indices, dtype=np.int64).reshape(-1, len(shape)).T - 1, np.array(values)


def _vector(lines: Lines, things: str, size: int, most: float = MAX_WEIGHT) -> Array:
    """A default value, and the entries that differ from it."""
    what = f"the default for the {things}"
    words = lines.take(what)
    if len(words) > 1 and not words[1][0].isalpha():
        raise lines.unexpected(what)
    vector = np.full(size, lines.real(words[0], what, most))
    [indices], values = _entries(lines, things, (size,), most=most)
    vector[indices] = values
    return vector
