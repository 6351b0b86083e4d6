"""A named set of units of one type."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.labels import Axis, align, is_series
from ebm.graph.terms import Bias, Term, Variance
from ebm.graph.units import Gaussian, Unit
from ebm.runtime.checks import Array, finite_copy


class Group(Sequence[Any]):
    """Units of one type, all visible or all hidden. Indexing it gives their labels.

    `indices` are the units' columns in an array of states, and `columns` those of their
    features. Without labels of their own, the units are ``(name, 0)``, ``(name, 1)`` and so on.
    """

    def __init__(
        self,
        name: Hashable,
        units: Unit,
        hidden: bool,
        indices: Array,
        first_columns: Array,
        labels: Sequence[Hashable] | None,
        bias: ArrayLike,
    ) -> None:
        self.name, self.units, self.hidden = name, units, hidden
        self.indices, self.own_labels = indices, labels
        self.aliases: tuple[Hashable, ...] | None = None
        """The names of the columns that the units were fitted to."""
        self.columns = (first_columns[:, None] + np.arange(units.width)).ravel()
        shape = (indices.size, units.width) if units.width > 1 else (indices.size,)
        title = f"The bias of group {name!r}"
        self.bias = Bias(self.columns, finite_copy(title, self.by_unit(title, bias, fill=0.0), shape))
        self.variance: Variance | None = None
        if isinstance(units, Gaussian):
            given = units.variance if units.by_label is None else self.by_unit("The variance", units.by_label)
            self.variance = Variance(self.columns, finite_copy("The variance", given, shape))
            self.units = copy.copy(units)
            self.units.variance, self.units.by_label = self.variance.parameters, None
        for term in self.terms:
            term.by_label = self.by_unit

    @property
    def axis(self) -> Axis:
        return Axis(self, self.own_labels is not None, self.aliases)

    @property
    def feature_axis(self) -> Axis:
        """As `axis`, with ``(label, value)`` for each feature of a categorical unit."""
        if self.units.width == 1:
            return self.axis
        labels = list(itertools.product(self, range(self.units.width)))
        aliases = self.aliases and list(itertools.product(self.aliases, range(self.units.width)))
        return Axis(labels, self.own_labels is not None, aliases)

    def by_unit(self, name: str, values: Any, fill: float | None = None) -> Any:
        """A dict, Series or DataFrame of numbers for the units, as an array in their order."""
        categories = Axis.of_size(self.units.width)
        if self.units.width == 1 or not is_series(values):
            return align(name, values, self.axis, categories, fill=fill)
        if values.index.nlevels > 1:
            return align(name, values, self.feature_axis, fill=fill).reshape(len(self), -1)
        # As a vector does, it gives each category a number that holds for every unit.
        return align(name, values, categories, fill=fill)

    @property
    def terms(self) -> list[Term]:
        """The terms that belong to the units themselves."""
        return [self.bias] if self.variance is None else [self.bias, self.variance]

    def __len__(self) -> int:
        return self.indices.size

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[i] for i in range(len(self))[position]]
        if not -len(self) <= position < len(self):
            raise IndexError(f"Group {self.name!r} has {len(self)} units, so none at {position}")
        if self.own_labels is None:
            return self.name, range(len(self))[position]
        return self.own_labels[position]

    def __iter__(self) -> Iterator[Any]:
        if self.own_labels is None:
            return ((self.name, position) for position in range(len(self)))
        return iter(self.own_labels)

    def __repr__(self) -> str:
        return f"<group {self.name!r}: {len(self)} {'hidden' if self.hidden else 'visible'} {self.units!r}>"
