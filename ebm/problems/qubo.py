"""Write a problem over bits, with penalties, slack, and a new bit for each product that needs one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.graph.model import Model
from ebm.kernels.precision import sum_rounding
from ebm.problems.derived import LOOKUP, MAXIMUM
from ebm.problems.statement import Polynomials
from ebm.problems.terms import Constraints, Terms, require_few_terms
from ebm.runtime.checks import Array, non_negative

ONE = 0
"""Bit 0 is always 1, so that every term can be padded to the same number of factors."""
MAX_DENOMINATOR, MAX_LOAD = 10**6, 2**26
"""The square of a greater load would be rounded."""


class _Products(NamedTuple):
    """Like `Terms`, with a line of `bits` for each term."""

    rows: Array
    weights: Array
    bits: Array


class Qubo:
    """The variables' own bits come first. Each adds its `digits` entry to its `features` entry when set."""

    def __init__(self, form: Polynomials, penalty: float | None = None) -> None:
        variables = form.variables
        self.form = form
        self.penalty = None if penalty is None else non_negative("penalty", penalty)
        require_few_terms(variables.n_features)
        self.own_labels: list[Hashable] = []
        places: list[tuple[int, int]] = []
        spans = (variables.column("high") - variables.column("low")).tolist()
        for family in variables.families.values():
            firsts = range(family.first_feature, family.stop_feature, family.width)
            for label, variable, first in zip(family.labels, family.indices, firsts, strict=True):
                if family.options:
                    self.own_labels += [(label, option) for option in family.options]
                    places += [(first + position, 1) for position in range(family.width)]
                elif spans[variable] <= family.step:
                    self.own_labels.append(label)
                    places.append((first, spans[variable]))
                else:
                    digits = _digits(spans[variable])
                    self.own_labels += [(label, "bit", place) for place in range(len(digits))]
                    places += [(first, digit) for digit in digits]
        self.features, self.digits = np.array(places).T
        self.owner = variables.owner[self.features]

    @staticmethod
    def is_plain(form: Polynomials) -> bool:
        """Whether the problem is a QUBO as it stands."""
        low, high, step = (form.variables.column(name) for name in ("low", "high", "step"))
        is_two_valued = ((high - low == step) & (step > 0)).all()
        is_quadratic = form.objective.degrees.max(initial=0) <= 2
        return bool(is_two_valued and is_quadratic and not form.constraints.count and not form.derived.count)

    # States

    def encode(self, values: Array) -> Array:
        variables = self.form.variables
        left = variables.features(values) - variables.column("low")[variables.owner]
        bits = (left[self.features] >= self.digits).astype(np.int8)
        shared = np.flatnonzero(np.bincount(self.features)[self.features] > 1)
        for bit in shared[np.argsort(-self.digits[shared], kind="stable")]:
            bits[bit] = left[self.features[bit]] >= self.digits[bit]
            left[self.features[bit]] -= self.digits[bit] * int(bits[bit])
        return bits

    def decode(self, bits: Array) -> Array:
        variables = self.form.variables
        x = np.bincount(self.features, self.digits * (bits > 0), variables.n_features)
        values = variables.column("low") + x[variables.first].astype(np.int64)
        for family in variables.families.values():
            if family.options:
                table = x[family.first_feature : family.stop_feature].reshape(-1, family.width)
                values[family.indices] = _matching(table) if family.is_permutation else table.argmax(axis=1)
        return values

    # The energy

    def model(self) -> Model:
        form, variables = self.form, self.form.variables
        self.labels: list[Any] = [None, *self.own_labels]
        self._costs: list[tuple[Array, Array, Array]] = []
        self._penalties: list[tuple[Array, Array, Array]] = []
        self._product_bits: dict[tuple[int, int], int] = {}
        self._table = self._bits_of_features()
        self._rows = form.constraints
        if form.derived.count:
            self._rows = Constraints.join([form.constraints, form.derived.as_constraints()])
        objective = self._over_bits(form.objective)
        self._add(self._costs, form.sign * objective.weights, objective.bits)
        self._add(self._costs, np.array([form.sign * form.offset]), np.array([[ONE]]))
        self._span = np.abs(objective.weights[objective.bits[:, -1] != ONE]).sum()
        """The most by which the costs can vary."""
        loads = self._over_bits(self._rows.terms)
        ends = loads.rows.searchsorted(np.arange(self._rows.count + 1))
        for row, (first, stop) in enumerate(itertools.pairwise(ends)):
            self._constrain(row, loads.weights[first:stop], loads.bits[first:stop])
        for family in variables.families.values():
            if family.options:
                first = 1 + self.features.searchsorted(family.first_feature)
                table = first + np.arange(len(family.labels) * family.width).reshape(-1, family.width)
                require_few_terms(table.size * family.width)
                for bits in [*table, *(table.T if family.is_permutation else ())]:
                    self._add_square(self._penalties, 1.0, np.r_[np.ones(bits.size), -1], np.r_[bits, ONE])
        for (a, b), y in self._product_bits.items():
            # Rosenberg's penalty, which is 0 where y = ab.
            self._add(self._penalties, np.array([1.0, -2, -2, 3]), np.array([[a, b], [a, y], [b, y], [y, y]]))
        penalty = (2 * self._span or 1.0) if self.penalty is None else self.penalty
        return self._assemble(self._matrix(self._costs) + penalty * self._matrix(self._penalties))

    def _matrix(self, entries: list[tuple[Array, Array, Array]]) -> Any:
        weights, a, b = (np.concatenate(parts) for parts in zip(([], [], []), *entries, strict=True))
        a, b = a.astype(int), b.astype(int)
        a, b = np.where(a == ONE, b, a), np.where(b == ONE, a, b)
        return sp.csr_array((weights, (np.minimum(a, b), np.maximum(a, b))), (len(self.labels),) * 2)

    def _assemble(self, matrix: Any) -> Model:
        matrix.eliminate_zeros()
        if len(set(self.labels[1:])) < len(self.labels) - 1:
            raise ValueError("Two bits of the QUBO would have the same label; rename a variable")
        model = Model.from_qubo(matrix[1:, 1:], offset=float(matrix[ONE, ONE]))
        [group] = model.groups.values()
        group.own_labels = tuple(self.labels[1:])
        return model

    def _bits_of_features(self) -> sp.csr_array:
        """Each feature is its lowest value plus some bits. Selectors follow the derived ones, and then 1."""
        derived, first = self.form.derived, self.form.derived.first
        spans = np.where(derived.kinds == LOOKUP, 0, (derived.high - derived.low)[first:])
        spans = np.r_[spans, derived.kinds[derived.row_owners] == MAXIMUM].astype(int).tolist()
        places = [(first + k, digit) for k, span in enumerate(spans) for digit in _digits(span)]
        features, digits = np.array(places, int).reshape(-1, 2).T
        self._new_bits("helper", digits.size)
        lowest = np.r_[derived.low, np.zeros(derived.rows.count), 1]
        ends = (
            np.r_[: lowest.size, self.features, features],
            np.r_[np.full(lowest.size, ONE), 1 : len(self.labels)],
        )
        table = sp.csr_array((np.r_[lowest, self.digits, digits].astype(float), ends))
        table.eliminate_zeros()
        return table

    def _over_bits(self, terms: Terms) -> _Products:
        """Multiply out."""
        terms, table = self.form.derived.without_lookups(terms), self._table
        n = table.shape[0] - 1
        degree = terms.degrees.max(initial=1)
        require_few_terms(terms.rows.size * degree // 2)
        bits = np.full((terms.rows.size, degree), n)
        bits[np.arange(degree) < terms.degrees[:, None]] = terms.features
        rows, weights = terms.rows, terms.weights
        for place in range(degree):
            require_few_terms(np.diff(table.indptr)[bits[:, place]].sum())
            parts = table[bits[:, place]].tocoo()
            rows, weights, bits = rows[parts.row], weights[parts.row] * parts.data, bits[parts.row]
            bits[:, place] = parts.col
        bits.sort(axis=1)
        bits[:, 1:][bits[:, 1:] == bits[:, :-1]] = ONE
        order = rows.argsort(kind="stable")
        return _Products(rows[order], weights[order], np.sort(bits[order], axis=1))

    def _new_bits(self, kind: str, count: int) -> Array:
        first = len(self.labels)
        self.labels += [(kind, bit - 1) for bit in range(first, first + count)]
        return np.arange(first, first + count)

    def _lower(self, bits: Array, degree: int) -> Array:
        """Replace pairs of factors by bits that stand for their product, until `degree` are left."""
        bits = np.pad(bits, ((0, 0), (max(degree - bits.shape[1], 0), 0)), constant_values=ONE)
        while bits.shape[1] > degree:
            for term in np.flatnonzero(bits[:, 0] != ONE):
                pair = tuple(bits[term, :2].tolist())
                if pair not in self._product_bits:
                    self._product_bits[pair] = int(self._new_bits("product", 1)[0])
                bits[term, 1] = self._product_bits[pair]
            bits = bits[:, 1:]
        return bits

    def _add(self, entries: list[Any], weights: Array, bits: Array) -> None:
        entries.append((weights, *self._lower(bits, 2).T))

    def _add_square(self, entries: list[Any], times: float, weights: Array, bits: Array) -> None:
        require_few_terms(weights.size**2)
        products = times * np.outer(weights, weights).ravel()
        entries.append((products, bits.repeat(bits.size), np.tile(bits, bits.size)))

    def _constrain(self, row: int, weights: Array, bits: Array) -> None:
        """Add a penalty that is 0 where the constraint holds, and else at least 1."""
        rows, is_constant = self._rows, bits[:, -1] == ONE
        constant, bits = weights[is_constant].sum(), bits[~is_constant]
        weights, unit = _whole(weights[~is_constant], rows.name(row))
        least, most = weights[weights < 0].sum(), weights[weights > 0].sum()
        lower, upper = (rows.lower[row] - constant) / unit, (rows.upper[row] - constant) / unit
        size = abs(constant) + rows.constant_sizes[row]
        slop = (rows.tolerance[row] + sum_rounding(size, 0, rows.exact_below[row])) / unit
        low, high = max(np.ceil(lower - slop), least), min(np.floor(upper + slop), most)
        if low == least and high == most:
            return
        entries, times = self._penalties, 1.0
        is_extreme = low == high and low in (least, most)
        if rows.is_hard[row] and low > high:
            raise ValueError(f"The constraint {rows.name(row)!r} can never hold")
        if not rows.is_hard[row]:
            under, over, price = max(lower - least, 0), max(most - upper, 0), rows.weights[row] * unit
            if max(abs(under - round(under)), abs(over - round(over))) > slop:
                raise ValueError(f"For a QUBO, the bound of {rows.name(row)!r} must be in whole steps")
            under, over = round(under), round(over)
            self._span += price * max(under, over)
            if low <= high and (is_extreme or max(under, over) == 1):
                entries, times = self._costs, price
            else:
                # What lies beyond the bounds is bought with bits of its own, and then the constraint holds.
                digits = np.r_[_digits(under), -np.array(_digits(over))]
                extra = self._new_bits("slack", digits.size)[:, None]
                self._add(self._costs, price * np.abs(digits), extra)
                weights, is_extreme = np.r_[weights, digits], False
                bits = np.r_[bits, np.pad(extra, ((0, 0), (bits.shape[1] - 1, 0)), constant_values=ONE)]
                low, high = least + under, most - over
                low, high = (low, high) if low <= high else (low, low) if under else (high, high)
        if is_extreme:
            signed = times if low == least else -times
            self._add(entries, signed * weights, bits)
            self._add(entries, np.array([-signed * low]), np.array([[ONE]]))
            return
        single = self._lower(bits, 1)[:, 0]
        if high - low == 1:
            # (load - low) (load - high) / 2 needs no slack.
            self._add_square(entries, times / 2, np.r_[weights, -low - 0.5], np.r_[single, ONE])
            self._add(entries, np.array([-times / 8]), np.array([[ONE]]))
        else:
            slack = -np.array(_digits(int(high - low)), float)
            single = np.r_[single, self._new_bits("slack", slack.size), ONE]
            self._add_square(entries, times, np.r_[weights, slack, -low], single)


def _digits(span: int) -> list[int]:
    """Weights of bits whose sums are exactly 0 to `span`."""
    powers = [1 << place for place in range(span.bit_length() - 1)]
    return [*powers, span - sum(powers)] if span else []


def _whole(weights: Array, name: Hashable) -> tuple[Array, float]:
    """The smallest whole numbers in the same proportions, and what one unit of them is worth."""
    scale = 1.0
    if (weights % 1).any() or np.abs(weights).sum() > MAX_LOAD * math.gcd(*map(int, weights.tolist())):
        smallest = np.abs(weights[weights != 0]).min()
        ratios = map(Fraction, np.unique(weights / smallest))
        denominators = (ratio.limit_denominator(MAX_DENOMINATOR).denominator for ratio in ratios)
        scale = min(math.lcm(*denominators), 2 * MAX_LOAD) / smallest
    whole = np.rint(weights * scale)
    divisor = math.gcd(*map(int, whole.tolist())) or 1
    is_faithful = np.allclose(whole, weights * scale, rtol=1e-14, atol=0)
    if not is_faithful or np.abs(whole).sum() / divisor > MAX_LOAD:
        raise ValueError(f"The coefficients of {name!r} have too many digits for a QUBO; round them")
    return whole / divisor, divisor / scale


def _matching(table: Array) -> Array:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(table, maximize=True)[1]
