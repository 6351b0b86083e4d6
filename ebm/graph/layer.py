"""Some whole groups of a model, side by side, as independent units under given fields."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.graph.terms import as_slice
from ebm.graph.units import is_tabular
from ebm.runtime.checks import Array


class Member(NamedTuple):
    """A group, and its columns in the layer's arrays of values and of features."""

    group: Group
    units: slice | Array
    columns: slice | Array


class UnitLayer:
    """Its arrays have a row per state, and the columns of its own units alone, in the model's order.

    Fields are already multiplied by beta, as `Unit` has them.
    """

    def __init__(self, model: Model, groups: Iterable[Group]) -> None:
        groups = list(groups)
        has_unit = np.zeros(model.n_units, dtype=bool)
        for group in groups:
            has_unit[group.indices] = True
        self.has = has_unit[model.unit_of]
        """Which of the model's features belong to the layer."""
        self.units = np.flatnonzero(has_unit)
        self.columns = np.flatnonzero(self.has)
        self.place = self.has.cumsum() - 1
        """The layer's column for each of the model's features that it has."""
        unit_place = has_unit.cumsum() - 1
        self.members = [
            Member(group, as_slice(unit_place[group.indices]), as_slice(self.place[group.columns]))
            for group in groups
        ]

    def features(self, values: Array) -> Array:
        if self.columns.size == self.units.size:
            return values
        x = np.empty((len(values), self.columns.size), np.result_type(values, np.float32))
        for group, units, columns in self.members:
            x[:, columns] = group.units.features(values[:, units])
        return x

    def decode(self, x: Array) -> Array:
        if self.columns.size == self.units.size:
            return x
        values = np.empty((len(x), self.units.size))
        for group, units, columns in self.members:
            values[:, units] = group.units.decode(x[:, columns])
        return values

    def means(self, fields: Array, beta: float = 1.0) -> Array:
        means = np.empty_like(fields)
        for group, _, columns in self.members:
            means[:, columns] = group.units.mean(fields[:, columns], beta)
        return means

    def log_normalisers(self, fields: Array, beta: float = 1.0) -> Array:
        """One for each unit."""
        normalisers = np.empty((len(fields), self.units.size), fields.dtype)
        for group, units, columns in self.members:
            normalisers[:, units] = group.units.log_normaliser(fields[:, columns], beta)
        return normalisers

    def draw(self, fields: Array, beta: float, rng: np.random.Generator) -> Array:
        """A value for each unit."""
        values = np.empty((len(fields), self.units.size), fields.dtype)
        for group, units, columns in self.members:
            values[:, units] = group.units.sample(fields[:, columns], beta, rng)
        return values

    def own_energy(self, x: Array) -> Array:
        """What the units have by themselves, for each row of features."""
        energies = np.zeros(len(x))
        for group, _, columns in self.members:
            if not is_tabular(group.units):
                energies += group.units.energy(x[:, columns]).sum(axis=1)
        return energies
