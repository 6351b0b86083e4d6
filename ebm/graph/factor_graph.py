"""The structure of a model: its groups of labelled units, their features, and the list of its terms."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.factors import Factor
from ebm.graph.group import Group
from ebm.graph.terms import Block, BuiltIn, Couplings, HasTerms, Term
from ebm.graph.units import Binary, Gaussian, Unit, is_tabular
from ebm.runtime.checks import Array, finite_copy, whole_number

MAX_FEATURES = 100_000_000

Part = TypeVar("Part", bound=BuiltIn)


class Declaration(NamedTuple):
    """A group to be added. `positions` places its units among those declared with it."""

    name: Hashable
    units: Unit
    hidden: bool
    positions: Array
    labels: Sequence[Hashable] | None = None
    bias: ArrayLike = 0.0


class FactorGraph(HasTerms):
    """Units and terms. `Model` adds the methods that connect, evaluate and convert them."""

    def __init__(self, offset: float = 0.0) -> None:
        self.offset = float(finite_copy("The offset", offset, ()))
        self.groups: dict[Hashable, Group] = {}
        self.terms: list[Term] = []
        self.starts: Array = np.zeros(1, dtype=np.int64)
        """Unit i has the features from ``starts[i]`` up to ``starts[i + 1]``."""
        self.group_of: Array = np.zeros(0, dtype=np.int32)
        """The position in `groups` of each unit's group."""
        self._data_columns: tuple[Hashable, ...] | None = None
        self._alias_index: dict[Hashable, int] = {}
        self._index: dict[Hashable, int] | None = None

    def add_units(
        self,
        name: Hashable,
        count: int | Iterable[Hashable],
        units: Unit = Binary(),  # noqa: B008
        *,
        hidden: bool = False,
        bias: ArrayLike = 0.0,
    ) -> Group:
        """Add a group of `count` units, or of one unit for each label in `count`."""
        if isinstance(count, str) or not isinstance(count, Iterable):
            labels, size = None, whole_number(f"The number of units in {name!r}", count)
        else:
            labels = count if isinstance(count, range) else tuple(count)
            size = whole_number(f"The number of labels in {name!r}", len(labels))
        if size > MAX_FEATURES:
            raise ValueError(f"A model can have {MAX_FEATURES:,} units at most, not {size:,}")
        return self.declare([Declaration(name, units, hidden, np.arange(size), labels, bias)])[0]

    def declare(self, declarations: Sequence[Declaration]) -> list[Group]:
        """Add several groups whose units may be interleaved."""
        size = sum(len(declared.positions) for declared in declarations)
        widths, group_of = np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int32)
        names = set(self.groups)
        for number, (name, units, _, positions, _, _) in enumerate(declarations, len(self.groups)):
            if name in names:
                raise ValueError(f"The model already has a group named {name!r}")
            names.add(name)
            if not isinstance(units, Unit):
                raise TypeError(f"units must be a unit type such as ebm.Binary(), not {units!r}")
            if not (is_tabular(units) or isinstance(units, Gaussian) or hasattr(units, "draw")):
                raise TypeError(f"{units!r} must define the static method draw(field, beta, u)")
            widths[positions], group_of[positions] = units.width, number
        starts = np.concatenate([self.starts, self.n_features + widths.cumsum()])
        if starts[-1] > MAX_FEATURES:
            raise ValueError(f"A model can have {MAX_FEATURES:,} features at most, not {starts[-1]:,}")
        groups = [
            Group(name, units, bool(hidden), at + self.n_units, starts[at + self.n_units], labels, bias)
            for name, units, hidden, at, labels, bias in declarations
        ]
        self._require_distinct_labels(groups)
        self.starts, self.group_of = starts, np.concatenate([self.group_of, group_of])
        for group in groups:
            self.groups[group.name] = group
            self.terms += group.terms
        return groups

    def _require_distinct_labels(self, new: list[Group]) -> None:
        everyone = [*self.groups.values(), *new]
        generated = all(group.own_labels is None for group in everyone)
        if generated or (len(everyone) == 1 and isinstance(new[0].own_labels, range)):
            self._index = None
            return
        index = {
            label: unit for group in new for label, unit in zip(group, group.indices.tolist(), strict=True)
        }
        known = self._label_index()
        if len(index) < sum(map(len, new)) or not known.keys().isdisjoint(index):
            [(label, _)] = Counter(label for group in everyone for label in group).most_common(1)
            raise ValueError(f"Two units have the label {label!r}")
        known.update(index)

    def copy(self) -> Self:
        """A model with the same labels and its own parameters."""
        # Labels may compare by identity, so they are shared rather than copied.
        shared: list[Any] = [*self.groups, self._data_columns, self._alias_index]
        shared += [names for group in self.groups.values() for names in (group.own_labels, group.aliases)]
        memo: dict[int, Any] = {id(item): item for item in shared}
        if self._index is not None:
            memo[id(self._index)] = None
        return copy.deepcopy(self, memo)

    @property
    def n_units(self) -> int:
        return self.starts.size - 1

    @property
    def n_features(self) -> int:
        return int(self.starts[-1])

    @property
    def labels(self) -> list[Any]:
        """Every unit's label, in the order of declaration, which is the column order of states."""
        labels = [label for group in self.groups.values() for label in group]
        if len(self.groups) < 2:
            return labels
        order = np.concatenate([group.indices for group in self.groups.values()]).argsort()
        return [labels[position] for position in order]

    @property
    def data_columns(self) -> tuple[Hashable, ...] | None:
        """The column names of the DataFrame that unlabelled visible units were fitted to.

        Each serves as a second label of its unit.
        """
        return self._data_columns

    @data_columns.setter
    def data_columns(self, names: tuple[Hashable, ...] | None) -> None:
        name_of = dict(zip(np.flatnonzero(~self.hidden).tolist(), names or (), strict=False))
        self._data_columns = names
        self._alias_index = {name: unit for unit, name in reversed(name_of.items())}
        for group in self.groups.values():
            units = group.indices.tolist()
            group.aliases = tuple(map(name_of.get, units)) if name_of.keys() >= set(units) else None

    @property
    def hidden(self) -> Array:
        """Whether each unit is hidden."""
        return np.array([group.hidden for group in self.groups.values()], dtype=bool)[self.group_of]

    @property
    def unit_of(self) -> Array:
        """The unit that each feature belongs to."""
        return np.repeat(np.arange(self.n_units), np.diff(self.starts))

    @property
    def state_dtype(self) -> np.dtype[Any]:
        """The type of returned states: int8, int16 past 128 categories, or float64."""
        if not all(is_tabular(group.units) for group in self.groups.values()):
            return np.dtype(np.float64)
        return np.dtype(np.int8 if all(g.units.width <= 128 for g in self.groups.values()) else np.int16)

    def _label_index(self) -> dict[Hashable, int]:
        if self._index is None:
            self._index = {label: unit for unit, label in enumerate(self.labels)}
        return self._index

    def index(self, label: Hashable) -> int:
        """The column of states that holds the unit with this label."""
        try:
            return self._alias_index[label] if label in self._alias_index else self._label_index()[label]
        except (KeyError, TypeError):
            examples = ", ".join(map(repr, (self._data_columns or self.labels)[:3]))
            raise ValueError(f"No unit has the label {label!r}; the labels begin {examples}") from None

    def parts(self, kind: type[Part]) -> list[Part]:
        """The built-in terms of one kind that the energy amounts to."""
        return [part for term in self.terms for part in term.parts() if isinstance(part, kind)]

    def features(self, states: Array) -> Array:
        """Valid states (n_rows, n_units) as float64 features (n_rows, n_features)."""
        if self.n_features == self.n_units:
            return states.astype(np.float64)
        x = np.empty((len(states), self.n_features))
        for group in self.groups.values():
            x[:, group.columns] = group.units.features(states[:, group.indices])
        return x


def hidden_dependence(model: FactorGraph) -> str | None:
    """What makes hidden units depend on each other given the visible ones, or None if nothing does."""
    hidden = model.hidden[model.unit_of]
    for part in model.parts(Couplings):
        # A block's side lies within one group, so one feature speaks for it.
        ends = slice(1 if isinstance(part, Block) else None)
        if part.n_pairs and (hidden[part.first[ends]] & hidden[part.second[ends]]).any():
            return "hidden units are joined to each other"
    for factor in model.parts(Factor):
        if (hidden[factor.columns].sum(axis=1) > 1).any():
            return f"{factor!r} has several hidden units in one scope"
    return None
