"""Features that follow from others: maxima, indicators of comparisons, and entries of tables.

In an expression, definition k of `Variables` is the feature -1 - k. `Derived` keeps those that are
used, and numbers them on from the variables' own features.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ebm.problems.terms import NO_TERMS, Constraints, Terms, require_few_terms
from ebm.problems.variables import Indicator, Lookup, Maximum, Variables
from ebm.runtime.checks import Array

MAXIMUM, INDICATOR, LOOKUP = range(3)
KINDS = {Maximum: MAXIMUM, Indicator: INDICATOR, Lookup: LOOKUP}


class Derived:
    """Feature k is worked out from its rows, from ``row_starts[k]`` on, or from ``lookups[k]``.

    A row's value is its load minus its lower bound. A feature depends only on those of lower `levels`.
    """

    def __init__(self, variables: Variables, users: Sequence[Terms]) -> None:
        self.variables = variables
        self.first = variables.n_features
        self._levels = _levels(variables, users)
        self._used = np.array(sorted(self._levels), int)
        definitions = [variables.definitions[number] for number in self._used.tolist()]
        self.count = len(definitions)
        self.levels = np.array([self._levels[number] for number in self._used.tolist()], int)
        self.depth = int(self.levels.max(initial=-1)) + 1
        self.kinds = np.array([KINDS[type(definition)] for definition in definitions], int)

        table_starts = np.cumsum([0, *(table.size for table in variables.tables)])
        self.cells = np.concatenate([np.zeros(0), *(table.ravel() for table in variables.tables)])
        self.lookups = np.zeros((self.count, 4), np.int64)
        """The two variables, and where in `cells` their table begins, and its width."""
        self.tables = np.zeros(self.count, int)
        polynomials, sizes, counts = [], [], []
        for k, definition in enumerate(definitions):
            if isinstance(definition, Lookup):
                self.tables[k], a, b = definition
                self.lookups[k] = (
                    a,
                    b,
                    table_starts[definition.table],
                    variables.tables[definition.table].shape[1],
                )
                counts.append(0)
            else:
                polynomials += definition.polynomials
                sizes += [definition.constant_size] * len(definition.polynomials)
                counts.append(len(definition.polynomials))
        self.row_starts = np.cumsum([0, *counts])
        self.row_owners = np.repeat(np.arange(self.count), counts)
        lower = [-polynomial.get((), 0.0) for polynomial in polynomials]
        terms = self.renumber(Terms.of(polynomials))
        self.rows = Constraints(terms, len(polynomials), int, lower, constant_sizes=sizes)
        self._find_ranges()
        self.rows = self.marked(self.rows)

    def renumber(self, terms: Terms) -> Terms:
        if not self.count:
            return terms
        places = self.first + self._used.searchsorted(-1 - terms.features)
        return terms._replace(features=np.where(terms.features < 0, places, terms.features))

    def marked(self, rows: Constraints) -> Constraints:
        """The same constraints, told which of them hold a feature that may be a fraction."""
        return replace(rows, has_fractions=self._has_fractions(rows)) if self.count else rows

    def _has_fractions(self, rows: Constraints) -> Array:
        holders = rows.terms.rows.repeat(rows.terms.degrees)
        return np.bincount(holders, self.is_fractional[rows.terms.features], rows.count) > 0

    def greatest(self, per_row: Array) -> Array:
        """For each feature, the greatest entry among its rows."""
        greatest = np.full(self.count, -np.inf)
        np.maximum.at(greatest, self.row_owners, per_row)
        return greatest

    def _find_ranges(self) -> None:
        """`low`, `high` and `is_fractional` cover the variables' own features too."""
        low, high = self.variables.feature_ranges()
        self.low, self.high = np.r_[low, np.zeros(self.count)], np.r_[high, np.ones(self.count)]
        self.is_fractional = np.zeros(self.low.size, dtype=bool)
        if (lookups := np.flatnonzero(self.kinds == LOOKUP)).size:
            facts = np.array([(t.min(), t.max(), (t % 1).any()) for t in self.variables.tables])
            own = self.first + lookups
            self.low[own], self.high[own], self.is_fractional[own] = facts[self.tables[lookups]].T
        rows, maxima = self.rows, np.flatnonzero(self.kinds == MAXIMUM)
        for _ in range(self.depth):
            for bound, ends in zip(
                (self.low, self.high), rows.terms.ranges(self.low, self.high), strict=True
            ):
                bound[self.first + maxima] = self.greatest(rows.total(ends) - rows.lower)[maxima]
            is_fractional = ~rows.is_whole | (rows.lower % 1 != 0) | self._has_fractions(rows)
            self.is_fractional[self.first + maxima] = self.greatest(is_fractional.astype(float))[maxima] > 0

    def features(self, values: Array, own: Array | None = None) -> Array:
        """All features of a state. Pass the variables' `own` if those are at hand."""
        own = self.variables.features(values) if own is None else own
        if not self.count:
            return own
        x, rows = np.r_[own, np.zeros(self.count)], self.rows
        derived, is_lookup = x[self.first :], self.kinds == LOOKUP
        a, b, start, width = self.lookups[is_lookup].T
        derived[is_lookup] = self.cells[start + values[a] * width + values[b]]
        is_indicator = self.kinds[self.row_owners] == INDICATOR
        for _ in range(self.depth if rows.count else 0):
            loads = rows.total(rows.terms.values(x))
            per_row = np.where(is_indicator, rows.excess(x) == 0, loads - rows.lower)
            derived[~is_lookup] = self.greatest(per_row)[~is_lookup]
        return x

    # For a QUBO

    def without_lookups(self, terms: Terms) -> Terms:
        """Write each lookup as a sum over its table, of products of two options."""
        is_lookup = np.pad(self.kinds == LOOKUP, (self.first, self.rows.count))
        while (places := np.flatnonzero(is_lookup[terms.features])).size:
            holders = np.arange(terms.rows.size).repeat(terms.degrees)[places]
            holders, firsts = np.unique(holders, return_index=True)
            ends, places, options = terms.degrees.cumsum(), places[firsts], self.variables.first
            numbers = terms.features[places] - self.first
            require_few_terms(sum(self.variables.tables[table].size for table in self.tables[numbers]))
            parts = [terms.select(~np.isin(np.arange(terms.rows.size), holders))]
            for term, place, k in zip(holders, places, numbers, strict=True):
                table, (a, b) = self.variables.tables[self.tables[k]], options[self.lookups[k, :2]]
                others = terms.features[
                    np.r_[ends[term] - terms.degrees[term] : place, place + 1 : ends[term]]
                ]
                i, j = table.nonzero()
                weights = terms.weights[term] * table[i, j]
                parts.append(Terms.products(terms.rows[term], weights, a + i, b + j, *others))
            terms = Terms.join(parts)
        return terms

    def as_constraints(self) -> Constraints:
        """Linear constraints that force each maximum and indicator, were it a variable, to be right.

        Row r has a bit of its own, the feature ``first + count + r``, which selects it for its maximum.
        """
        rows, n = self.rows, self.rows.count
        if not n:
            return Constraints(NO_TERMS, 0, int)
        if not rows.is_whole.all() or self.is_fractional[self.first + self.row_owners].any():
            raise ValueError("For a QUBO, abs, minimum, maximum and conditions need whole numbers inside")
        least, most = map(rows.total, rows.terms.ranges(self.low, self.high))
        row, own, lower = np.arange(n), self.first + self.row_owners, np.ceil(rows.lower - rows.tolerance)
        selector, is_maximum = self.first + self.count + row, self.kinds[self.row_owners] == MAXIMUM
        gap = np.where(is_maximum, self.high[own] - least + lower, 0.0)
        # A maximum y has load - y <= lower, and load - y >= lower where selected.
        # An indicator b has load <= lower - 1 unless b, and load >= lower if b.
        above = Terms.products(row, np.where(is_maximum, -1, np.minimum(lower - 1 - most, 0)), own)
        below = Terms.products(row, np.where(is_maximum, -1, least - lower), own)
        selected = Terms.products(row, -gap, selector)
        maxima = np.unique(self.row_owners[is_maximum], return_inverse=True)
        chosen = Terms.products(maxima[1], 1, selector[is_maximum])
        bounds = np.where(is_maximum, lower, lower - 1), np.where(is_maximum, lower - gap, least)
        return Constraints.join([
            Constraints(Terms.join([rows.terms, above]), n, _name, upper=bounds[0]),
            Constraints(Terms.join([rows.terms, below, selected]), n, _name, lower=bounds[1]),
            Constraints(chosen, maxima[0].size, _name, lower=1, upper=1),
        ])  # fmt: skip


def _name(row: int) -> str:
    return "abs, minimum, maximum or a condition"


def _levels(variables: Variables, users: Sequence[Terms]) -> dict[int, int]:
    """The level of each definition that the terms need, directly or not."""
    waiting = [-1 - feature for terms in users for feature in terms.features[terms.features < 0].tolist()]
    needs: dict[int, list[int]] = {}
    while waiting:
        if (number := waiting.pop()) not in needs:
            definition = variables.definitions[number]
            polynomials = [] if isinstance(definition, Lookup) else definition.polynomials
            monomials = (monomial for terms in polynomials for monomial, weight in terms.items() if weight)
            needs[number] = [-1 - feature for monomial in monomials for feature in monomial if feature < 0]
            waiting += needs[number]
    levels: dict[int, int] = {}
    for number in sorted(needs):
        levels[number] = 1 + max((levels[needed] for needed in needs[number]), default=-1)
    return levels
