"""A problem's variables, and the three forms of a state: by label, as values, and as features.

A value is a whole number: a number's own, or the position of a choice's option. A number has
one feature, its value. A choice has one for each option, which is 1 if that is taken.
"""

from __future__ import annotations

import copy
import numbers
import uuid
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.labels import Axis, as_mapping, in_order, is_frame, is_series
from ebm.problems.terms import Monomials
from ebm.runtime.checks import Array

MAX_VARIABLES = 10_000_000
RECENT_TABLES = 8


class Maximum(NamedTuple):
    polynomials: list[Monomials]
    constant_size: float


class Indicator(NamedTuple):
    """1 where its one polynomial is 0 or more, and else 0."""

    polynomials: list[Monomials]
    constant_size: float


class Lookup(NamedTuple):
    """The entry of a table at the values of two variables."""

    table: int
    a: int
    b: int


@dataclass(eq=False)
class Family:
    """Variables that were declared together."""

    name: Hashable
    labels: Sequence[Hashable]
    shape: tuple[int, ...] | list[Hashable]
    """The shape of their array, or the keys of their dict."""
    low: Any = 0
    high: Any = 1
    step: int = 1
    options: Sequence[Hashable] | None = None
    is_permutation: bool = False
    is_hidden: bool = False
    indices: range = field(init=False)
    first_feature: int = field(init=False)

    def __post_init__(self) -> None:
        if self.options is not None:
            self.high, self.step = len(self.options) - 1, 0
            if not self.options or len(self.positions) < len(self.options):
                raise ValueError(f"The options of {self.name!r} must be distinct, and at least one")

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return {option: position for position, option in enumerate(self.options or ())}

    @property
    def keys(self) -> Sequence[Hashable]:
        """What picks each variable out of the dict or the array."""
        if isinstance(self.shape, list):
            return self.shape
        return range(self.shape[0]) if len(self.shape) == 1 else list(np.ndindex(self.shape))

    @property
    def width(self) -> int:
        return 1 if self.options is None else len(self.options)

    @property
    def stop_feature(self) -> int:
        return self.first_feature + len(self.labels) * self.width

    def position(self, option: Any) -> int:
        if not isinstance(option, Hashable) or option not in self.positions:
            examples = ", ".join(map(repr, list(self.positions)[:5]))
            raise ValueError(f"{option!r} is not an option of {self.name!r}, whose options begin {examples}")
        return self.positions[option]

    def decode(self, values: Array) -> list[Any]:
        own = values[self.indices.start : self.indices.stop].tolist()
        return own if self.options is None else [self.options[position] for position in own]


class Variables:
    def __init__(self, *families: Family) -> None:
        self.families: dict[Hashable, Family] = {}
        self.index: dict[Hashable, int] = {}
        self.n_features = 0
        self.definitions: list[Maximum | Indicator | Lookup] = []
        self.tables: list[Array] = []
        self.origin = uuid.uuid4().hex
        """Shared with every snapshot and copy."""
        self._columns: dict[str, Array] = {}
        for family in families:
            self.add(family)

    def __len__(self) -> int:
        return len(self.index)

    def add(self, family: Family) -> None:
        if family.name in self.families:
            raise ValueError(f"The problem already has variables named {family.name!r}")
        family.indices = range(len(self), len(self) + len(family.labels))
        index = dict(zip(family.labels, family.indices, strict=True))
        if len(index) < len(family.labels) or any(label in self.index for label in index):
            raise ValueError(f"The variables of {family.name!r} repeat a label")
        self.index |= index
        self.families[family.name] = family
        family.first_feature = self.n_features
        self.n_features = family.stop_feature
        self._columns.clear()

    def define(self, definition: Maximum | Indicator | Lookup) -> int:
        """A feature that follows from others. Its number is negative."""
        self.definitions.append(definition)
        return -len(self.definitions)

    def store(self, table: Array) -> int:
        """The number of a table, which is kept once if it is given again and again."""
        for number in reversed(range(len(self.tables))[-RECENT_TABLES:]):
            if np.array_equal(self.tables[number], table):
                return number
        self.tables.append(table)
        return len(self.tables) - 1

    def __getitem__(self, name: Hashable) -> Family:
        if name not in self.families:
            raise KeyError(f"No variables are named {name!r}; the names are {list(self.families)[:10]}")
        return self.families[name]

    @property
    def permutations(self) -> list[range]:
        """The variables of each permutation."""
        return [family.indices for family in self.families.values() if family.is_permutation]

    def snapshot(self) -> Variables:
        """A copy that later declarations leave alone."""
        copied = copy.copy(self)
        copied.families = dict(self.families)
        copied.index = dict(self.index)
        copied.definitions = list(self.definitions)
        copied.tables = list(self.tables)
        copied._columns = {}
        return copied

    def column(self, name: str) -> Array:
        """An attribute of the families, such as "low", for each variable."""
        if name not in self._columns:
            column = self._columns[name] = np.zeros(len(self), np.int64)
            for family in self.families.values():
                column[family.indices.start : family.indices.stop] = getattr(family, name)
        return self._columns[name]

    @property
    def first(self) -> Array:
        """Each variable's first feature."""
        return self.column("width").cumsum() - self.column("width")

    @property
    def owner(self) -> Array:
        """Each feature's variable."""
        return np.repeat(np.arange(len(self)), self.column("width"))

    def feature_ranges(self) -> tuple[Array, Array]:
        """The least and the greatest value of each feature."""
        high = np.where(self.column("step") == 0, 1, self.column("high"))
        return self.column("low")[self.owner], high[self.owner]

    def features(self, values: Array) -> Array:
        x, is_choice = np.zeros(self.n_features), self.column("step") == 0
        x[self.first + np.where(is_choice, values, 0)] = np.where(is_choice, 1, values)
        return x

    def state(self, values: Array) -> dict[Any, Any]:
        shown = (family for family in self.families.values() if not family.is_hidden)
        return {label: value for f in shown for label, value in zip(f.labels, f.decode(values), strict=True)}

    def encode(self, given: Any, name: str, *, is_lenient: bool = False) -> tuple[Array, Array]:
        """The values in a mapping from labels or names of families, and which variables it covers.

        If `is_lenient`, whatever does not fit the variables is left out, and else it is refused.
        """
        given = as_mapping(name, given)
        if not isinstance(given, Mapping):
            raise TypeError(f"{name} must be a dict from labels to values, not {type(given).__name__}")
        values, is_given = self.column("low").copy(), np.zeros(len(self), dtype=bool)
        families = [family for family in self.families.values() for _ in family.indices] if given else []
        for label, value in self._by_label(given, name, is_lenient=is_lenient):
            try:
                values[self.index[label]] = self._value(families[self.index[label]], label, value, name)
                is_given[self.index[label]] = True
            except KeyError:
                if not is_lenient:
                    examples = ", ".join(map(repr, list(self.index)[:3]))
                    message = f"{name} names {label!r}, which is no variable; the labels begin {examples}"
                    raise ValueError(message) from None
            except ValueError:
                if not is_lenient:
                    raise
        if (is_repeat := self.repeats(values, is_given)).any() and not is_lenient:
            raise ValueError(f"{name} puts an item in two places of {families[is_repeat.argmax()].name!r}")
        return values, is_given & ~is_repeat

    def _value(self, family: Family, label: Hashable, value: Any, name: str) -> int:
        if family.options is not None:
            return family.position(value)
        low, high, step = (int(self.column(column)[self.index[label]]) for column in ("low", "high", "step"))
        is_within = isinstance(value, numbers.Real | Decimal | np.bool_) and low <= float(value) <= high
        if not is_within or (float(value) - low) % step:
            allowed = f"{low} or {high}" if high - low == step else f"whole, from {low} to {high}"
            raise ValueError(f"{name} gives {label!r} the value {value!r}, but it must be {allowed}")
        return int(value)

    def repeats(self, values: Array, is_given: Array) -> Array:
        """Which given places of a permutation hold the item of an earlier one."""
        is_repeat = np.zeros(len(self), dtype=bool)
        for places in map(np.array, self.permutations):
            given = places[is_given[places]]
            is_repeat[np.delete(given, np.unique(values[given], return_index=True)[1])] = True
        return is_repeat

    def _by_label(self, given: Mapping[Any, Any], name: str, *, is_lenient: bool) -> list[tuple[Any, Any]]:
        pairs = []
        for key, value in given.items():
            if key in self.index or key not in self.families:
                pairs.append((key, value))
                continue
            family = self.families[key]
            if is_frame(value):
                value = value.stack(future_stack=True)
            if is_series(value):
                axis = Axis(family.keys, is_named=isinstance(family.shape, list))
                order = in_order(list(value.index), axis)
                value = as_mapping(name, value) if order is None else value.iloc[order].tolist()
            if isinstance(value, Mapping):
                labels = dict(zip(family.keys, family.labels, strict=True))
                pairs += [(labels.get(part, (key, part)), entry) for part, entry in value.items()]
                continue
            flat = list(value) if len(family.shape) == 1 or family.options else np.ravel(value).tolist()
            if is_lenient and family.is_permutation:
                # The items that remain keep their order.
                flat = [item for item in flat if item in family.positions]
            if len(flat) != len(family.labels) and not is_lenient:
                raise ValueError(f"{name} gives {len(flat)} values for the {len(family.labels)} of {key!r}")
            pairs += zip(family.labels, flat, strict=False)
        return pairs

    def random_values(self, rng: np.random.Generator) -> Array:
        low, step = self.column("low"), np.maximum(self.column("step"), 1)
        values = low + step * rng.integers((self.column("high") - low) // step + 1)
        for places in self.permutations:
            values[places] = rng.permutation(len(places))
        return values

    def pin(self, values: Array, pins: Array, is_pinned: Array) -> Array:
        """`values` with the pinned ones put in, and the permutations still whole."""
        pinned = np.where(is_pinned, pins, values)
        for places in map(np.array, self.permutations):
            items, is_fixed = values[places], is_pinned[places]
            pinned[places[~is_fixed]] = items[~np.isin(items, pins[places[is_fixed]])]
        return pinned
