"""A set of small whole numbers, with constant time to add, remove or draw a member."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Value, inline
from ebm.optimize.walkers.record import below
from ebm.runtime.checks import Array


class IndexSet(NamedTuple):
    members: Array
    places: Array
    size: Array

    @classmethod
    def empty(cls, capacity: int) -> IndexSet:
        return cls(np.zeros(capacity, np.int32), np.zeros(capacity, np.int32), np.zeros(1, np.int64))

    @classmethod
    def of(cls, members: Array, capacity: int) -> IndexSet:
        indices = cls.empty(capacity)
        indices.members[: members.size] = members
        indices.places[members] = np.arange(members.size)
        indices.size[0] = members.size
        return indices


@inline
def add(indices: IndexSet, member: int) -> None:
    indices.members[indices.size[0]], indices.places[member] = member, indices.size[0]
    indices.size[0] += 1


@inline
def remove(indices: IndexSet, member: int) -> None:
    indices.size[0] -= 1
    last, place = indices.members[indices.size[0]], indices.places[member]
    indices.members[place], indices.places[last] = last, place


@inline
def has(indices: IndexSet, member: int) -> bool:
    return indices.places[member] < indices.size[0] and indices.members[indices.places[member]] == member


@inline
def draw(indices: IndexSet, key: Value, counter: int) -> Value:
    return indices.members[below(key, counter, indices.size[0])]
