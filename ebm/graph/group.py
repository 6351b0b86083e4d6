"""A named set of units of one type."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.checks import Array, finite_copy
from ebm.graph.terms import Bias, Term, Variance
from ebm.graph.units import Gaussian, Unit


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
        self.columns = (first_columns[:, None] + np.arange(units.width)).ravel()
        shape = (indices.size, units.width) if units.width > 1 else (indices.size,)
        self.bias = Bias(self.columns, finite_copy(f"The bias of group {name!r}", bias, shape))
        self.variance: Variance | None = None
        if isinstance(units, Gaussian):
            self.variance = Variance(self.columns, finite_copy("The variance", units.variance, shape))
            self.units = copy.copy(units)
            self.units.variance = self.variance.parameters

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
        return (
            (self.name, range(len(self))[position]) if self.own_labels is None else self.own_labels[position]
        )

    def __iter__(self) -> Iterator[Any]:
        if self.own_labels is None:
            return ((self.name, position) for position in range(len(self)))
        return iter(self.own_labels)

    def __repr__(self) -> str:
        return f"<group {self.name!r}: {len(self)} {'hidden' if self.hidden else 'visible'} {self.units!r}>"
