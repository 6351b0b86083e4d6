"""Choose units to enumerate, such that the rest have a closed form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ebm.inference.exact.structure import MAX_BITS, FreeGraph
from ebm.runtime.checks import Array


class Cover(NamedTuple):
    """A division of the free units."""

    listed: Array
    """A mask of the units to enumerate."""
    factored: Array
    """A mask of the units in factors, all of which are listed if they are free."""
    independent: Array
    """The units that have only listed or clamped neighbours."""
    coupled: Array
    """The edges (2, n_edges) among the remaining units, which are Gaussian."""


def covers(structure: FreeGraph) -> Iterator[Cover]:
    """The cover of all free units, and a small one, as far as either is within reach."""
    free, edges = structure.free, structure.edges
    assert edges is not None
    continuous, factored = free & (structure.sizes == 0), np.zeros_like(free)
    for factor in structure.factors:
        factored[structure.unit_of[factor.columns]] = True
    if not continuous.any() and structure.bits[free].sum() <= MAX_BITS:
        yield Cover(free, factored, np.zeros(0, dtype=int), edges[:, :0])
    coupled = edges[:, continuous[edges].all(axis=0)]
    gaussian = structure.by_unit([group.variance is not None for group in structure.model.groups.values()])
    if (continuous & factored).any() or not (gaussian & ~structure.mixed)[coupled].all():
        return
    listed = free & factored
    listed[edges[:, continuous[edges].any(axis=0)]] = True
    listed &= ~continuous
    if _cover_edges(listed, edges[:, ~(listed | continuous)[edges].any(axis=0)], structure.bits):
        independent = free & ~listed
        independent[coupled] = False
        yield Cover(listed, factored, np.flatnonzero(independent), coupled)


def _cover_edges(listed: Array, edges: Array, bits: Array) -> bool:
    """List units until every edge has a listed end, and say whether that was within reach.

    Each time it takes the unit whose neighbours have the most joint values, which finds the
    cheaper side of a complete bipartite graph.
    """
    first, second = edges
    while (spare := MAX_BITS - bits[listed].sum()) >= 0 and first.size:
        gain = np.bincount(first, bits[second], bits.size) + np.bincount(second, bits[first], bits.size)
        unit = gain.argmax()
        if first.size > spare * gain[unit]:
            return False
        listed[unit] = True
        open_edges = (first != unit) & (second != unit)
        first, second = first[open_edges], second[open_edges]
    return bool(spare >= 0)
