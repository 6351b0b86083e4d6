"""Markov and Bayesian networks in the format of the UAI competitions."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from typing import TypeAlias

import numpy as np

from ebm.graph import wiring
from ebm.graph.factor_graph import Declaration
from ebm.graph.model import Model
from ebm.graph.units import MAX_CATEGORIES, Binary, Categorical
from ebm.io.text import MAX_VARIABLES, LineError, quote
from ebm.runtime.checks import Array

MAX_SCOPE = 32

Scope: TypeAlias = list[int]


def parse_uai(text: str) -> Model:
    """Units 0 to n - 1, whose energy is minus the log of the product of the file's potentials."""
    words = _Words(text)
    if words.take(1, "MARKOV or BAYES")[0].upper() not in ("MARKOV", "BAYES"):
        raise words.unexpected("MARKOV or BAYES")
    n = words.whole("the number of variables", 1, MAX_VARIABLES)
    sizes = [words.whole("a variable's number of values", 1, MAX_CATEGORIES) for _ in range(n)]
    if sum(size if size > 2 else 1 for size in sizes) > MAX_VARIABLES:
        raise words.error(f"the variables can have {MAX_VARIABLES:,} categories in all at most")
    scopes = [_scope(words, n) for _ in range(words.whole("the number of factors", 0, len(text)))]
    potentials = [_potentials(words, math.prod(sizes[variable] for variable in scope)) for scope in scopes]
    words.require_end("the last table")
    return _build(sizes, scopes, potentials)


def parse_evidence(text: str) -> dict[int, int]:
    """A count, and that many pairs of a variable and its value. Older files begin with a number of cases."""
    words = _Words(text)
    if words.remaining % 2 == 0:
        words.whole("the number of cases", 1, 1)
    evidence: dict[int, int] = {}
    for _ in range(words.whole("the number of observed variables", 0, MAX_VARIABLES)):
        variable = words.whole("a variable", 0, MAX_VARIABLES - 1)
        value = words.whole("a value", 0, MAX_CATEGORIES - 1)
        if evidence.setdefault(variable, value) != value:
            raise words.error(f"variable {variable} has another value already")
    words.require_end("the last observed variable")
    return evidence


class _Words:
    """A cursor over the file's words. Line breaks mean nothing in this format, except to errors."""

    def __init__(self, text: str) -> None:
        self.text = re.sub("#.*", "", text)
        self.words = self.text.split()
        self.taken = 0

    @property
    def remaining(self) -> int:
        return len(self.words) - self.taken

    def take(self, count: int, what: str) -> list[str]:
        if count > self.remaining:
            raise LineError(self.text.rstrip().count("\n") + 1, f"the file ends where {what} should follow")
        self.taken += count
        return self.words[self.taken - count : self.taken]

    def whole(self, what: str, least: int, most: int) -> int:
        [word] = self.take(1, what)
        if not (word.isdecimal() and least <= float(word) <= most):
            raise self.unexpected(f"{what}, {least:,}" + f" to {most:,}" * (most > least))
        return int(float(word))

    def require_end(self, last: str) -> None:
        if self.remaining:
            self.taken += 1
            raise self.unexpected(f"the end of the file after {last}")

    def error(self, problem: str, back: int = 1) -> LineError:
        """An error at the word taken last, or `back` words before the next."""
        word = next(itertools.islice(re.finditer(r"\S+", self.text), self.taken - back, None))
        return LineError(self.text.count("\n", 0, word.start()) + 1, problem)

    def unexpected(self, what: str, back: int = 1) -> LineError:
        return self.error(f"expected {what}, but found {quote(self.words[self.taken - back])}", back)


def _scope(words: _Words, n: int) -> Scope:
    scope = [words.whole("a variable", 0, n - 1) for _ in range(words.whole("a scope's size", 0, MAX_SCOPE))]
    if len(set(scope)) < len(scope):
        raise words.error(f"the scope {scope} names a variable twice")
    return scope


def _potentials(words: _Words, size: int) -> list[float]:
    words.whole("the size of a table", size, size)
    potentials = list(map(_float_or_nan, words.take(size, "the rest of a table")))
    for position, potential in enumerate(potentials):
        if not 0 <= potential < math.inf:
            raise words.unexpected("a potential, finite and zero or more (not its log)", size - position)
    if not any(potentials):
        raise words.error("this table is all zeros, so no state is possible")
    return potentials


def _float_or_nan(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def _build(sizes: list[int], scopes: list[Scope], potentials: list[list[float]]) -> Model:
    model = _declare(sizes)
    foldable: dict[tuple[int, ...], list[tuple[Scope, list[float]]]] = defaultdict(list)
    for number, (listed, table) in enumerate(zip(scopes, potentials, strict=True)):
        # A variable with one value adds no axis to a table.
        scope = [variable for variable in listed if sizes[variable] > 1]
        shape = tuple(sizes[variable] for variable in scope)
        if len(scope) <= 2 and all(table):
            foldable[shape].append((scope, table))
        else:
            with np.errstate(divide="ignore"):
                model.add_factor(0.0 - np.log(table).reshape(shape), [scope], name=f"table {number}")
    for shape, factors in foldable.items():
        members, tables = zip(*factors, strict=True)
        _fold(model, np.array(members, dtype=np.int64), np.log(tables).reshape(len(tables), *shape))
    if constants := [(variable,) for variable, size in enumerate(sizes) if size == 1]:
        model.add_factor([0.0, np.inf], constants, name="one value").frozen = True
    return model


def _declare(sizes: list[int]) -> Model:
    """A group per number of values. A variable with one value is a binary unit that may not be 1."""
    model, counts = Model(), np.maximum(sizes, 2)
    distinct, declarations = np.unique(counts).tolist(), []
    for k in distinct:
        positions = np.flatnonzero(counts == k)
        name, labels = (f"x{k}", tuple(positions.tolist())) if distinct[1:] else ("x", range(len(sizes)))
        declarations.append(
            Declaration(name, Binary() if k == 2 else Categorical(k), False, positions, labels)
        )
    model.declare(declarations)
    return model


def _fold(model: Model, scopes: Array, logs: Array) -> None:
    """Add log potentials (n_factors, ...) over at most two variables to the offset, biases and edges."""
    arity = logs.ndim - 1
    for axis in range(1, logs.ndim):
        logs = _in_features(logs, axis)
    model.offset -= float(logs.reshape(len(logs), -1)[:, 0].sum())
    bias = np.zeros(model.n_features)
    for position in range(arity):
        slopes = logs[:, 1:] if arity == 1 else logs.take(0, axis=2 - position)[:, 1:]
        np.add.at(bias, model.starts[scopes[:, position], None] + np.arange(slopes.shape[1]), slopes)
    for group in model.groups.values():
        group.bias.parameters += bias[group.columns].reshape(group.bias.parameters.shape)
    if arity == 2:
        weights = logs[:, 1:, 1:]
        single = tuple(axis for axis in (1, 2) if weights.shape[axis] == 1)
        model.add_term(wiring.between_units(model, scopes[:, 0], scopes[:, 1], weights.squeeze(single)))


def _in_features(table: Array, axis: int) -> Array:
    """Turn an axis over a unit's values into one over a constant and then the unit's features.

    For a binary unit, ``f(x) = f(0) + (f(1) - f(0)) x``. One-hot features need no constant.
    """
    if table.shape[axis] == 2:
        return np.diff(table, axis=axis, prepend=0.0)
    return np.insert(table, 0, 0.0, axis=axis)
