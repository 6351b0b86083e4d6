"""A model as tables of log weights over its free units, and the way back from their marginals.

Every table has an axis for each unit of its scope, and a last axis for the rows of a batch,
which has length 1 where all rows agree.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor
from ebm.graph.matrices import coupling_matrix
from ebm.inference.exact.snapshot import Snapshot
from ebm.inference.exact.structure import FreeGraph, joint_values
from ebm.inference.exact.tally import Tally
from ebm.runtime.checks import Array


class Scopes:
    """The scopes of one factor that have free units in the same positions."""

    def __init__(self, structure: FreeGraph, number: int, members: Array) -> None:
        self.number, self.members = number, members
        self.is_free = structure.free[members[0]]
        self.units = members[:, self.is_free]
        self.values = [structure.values(unit) for unit in self.units[0]]
        self.shape = tuple(map(len, self.values))

    def joint_values(self, rows: Array) -> Array:
        """Every joint value: (n_scopes, n_entries, n_rows, arity), with axes of 1 if none is clamped."""
        free = joint_values(self.values, np.arange(math.prod(self.shape)))[None, :, None]
        if self.is_free.all():
            return free
        values = rows[:, self.members].swapaxes(0, 1)[:, None].repeat(free.shape[1], axis=1)
        values[..., self.is_free] = free
        return values


def factor_scopes(structure: FreeGraph) -> Iterator[Scopes]:
    for number, factor in enumerate(structure.factors):
        members = structure.unit_of[factor.columns]
        while len(members):
            alike = (structure.free[members] == structure.free[members[0]]).all(axis=1)
            yield Scopes(structure, number, members[alike])
            members = members[~alike]


class Potentials:
    """A table for each free unit, for each edge and for each scope of a factor, in that order.

    A *slot* is one value of one free unit. It sets the feature `column` to `level`.
    """

    def __init__(self, structure: FreeGraph, factors: list[Scopes]) -> None:
        assert structure.edges is not None
        self.structure, self.factors, model = structure, factors, structure.model
        units, edges = np.flatnonzero(structure.free), structure.edges
        self.scopes: list[list[int]] = units[:, None].tolist() + edges.T.tolist()
        self.shapes = structure.sizes[units, None].tolist() + structure.sizes[edges.T].tolist()
        for scopes in factors:
            self.scopes += scopes.units.tolist()

        sizes = structure.sizes * structure.free
        self.first_slot = sizes.cumsum() - sizes
        self.unit, code = _runs(sizes)
        self.value, self.own_energy = np.empty(code.size), np.empty(code.size)
        for group in model.groups.values():
            values = np.array(group.units.values or (), dtype=float)
            slots = self.first_slot[group.indices[structure.free[group.indices]], None] + np.arange(
                values.size
            )
            if slots.size:
                self.value[slots], self.own_energy[slots] = values, group.units.energy(values)
        one_hot = np.diff(model.starts)[self.unit] > 1
        self.column, self.level = model.starts[self.unit] + code * one_hot, np.where(one_hot, 1.0, self.value)

        edge, entry = _runs(sizes[edges].prod(axis=0))
        self.slot_pairs = self.first_slot[edges[:, edge]] + np.divmod(entry, sizes[edges[1, edge]])
        """The two slots behind each entry of the edges' tables."""

    def tables(self, snapshot: Snapshot, rows: Array) -> tuple[Array, list[Array]]:
        """The log weight that each row has in any state, and the tables."""
        _, pull, energy = snapshot.partial(np.where(self.structure.free, np.nan, rows))
        single = (self.own_energy - self.level * (pull + snapshot.bias)[:, self.column]).T.copy()
        single[np.abs(rows[:, self.unit] - self.value).T > 0] = np.inf
        paired = -self.level[self.slot_pairs].prod(axis=0)
        if paired.size:
            weights = coupling_matrix(snapshot.model, self.structure.free[self.structure.unit_of])
            paired *= weights[tuple(self.column[self.slot_pairs])]
        flat, start, tables = snapshot.log_weight(single), 0, []
        for shape in self.shapes:
            if start == len(flat):
                flat, start = snapshot.log_weight(paired)[:, None], 0
            tables.append(flat[start : (start := start + math.prod(shape))].reshape(*shape, -1))
        for scopes, factor in self._with_factors(snapshot):
            table = snapshot.log_weight(factor.evaluate(scopes.joint_values(rows)))
            table = table.reshape(len(table), *scopes.shape, -1)
            tables += list(np.broadcast_to(table, (len(scopes.units), *table.shape[1:])))
        return snapshot.log_weight(energy + snapshot.model.offset), tables

    def means(self, snapshot: Snapshot, rows: Array, marginals: list[Array], tally: Tally | None) -> Array:
        """Each row's mean features, from the marginal of every table."""
        n_units, flat = np.count_nonzero(self.structure.free), [m.reshape(-1, len(rows)) for m in marginals]
        single = np.concatenate(flat[:n_units])
        x = np.nan_to_num(snapshot.model.features(np.where(self.structure.free, np.nan, rows)))
        slots = np.arange(len(single))
        x += (sp.csr_array((self.level, (self.column, slots)), shape=(x.shape[1], slots.size)) @ single).T
        if tally is None:
            return x
        tally.add_means(x, np.ones(len(x)))
        if self.slot_pairs.size:
            excess = np.concatenate(flat[n_units : len(self.shapes)]) - single[self.slot_pairs].prod(axis=0)
            first, second = self.column[self.slot_pairs]
            tally.add_covariances(
                first, second, self.level[self.slot_pairs].prod(axis=0) * excess.sum(axis=1)
            )
        start = len(self.shapes)
        for scopes, factor in self._with_factors(snapshot):
            weights = np.array(flat[start : (start := start + len(scopes.units))])
            if scopes.is_free.all():
                weights = weights.sum(axis=(0, 2), keepdims=True)
            tally.add_factor(factor, scopes.joint_values(rows), weights)
        return x

    def _with_factors(self, snapshot: Snapshot) -> list[tuple[Scopes, Factor]]:
        return [(scopes, snapshot.factors[scopes.number]) for scopes in self.factors]


def _runs(lengths: Array) -> tuple[Array, Array]:
    """For runs of these lengths laid end to end, each entry's run and its place in that run."""
    run = np.repeat(np.arange(lengths.size), lengths)
    return run, np.arange(run.size) - (lengths.cumsum() - lengths)[run]
