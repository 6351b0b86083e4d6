"""The graph of the free units, and what every exact method does with it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.inference.exact.snapshot import Snapshot
from ebm.inference.exact.tally import Tally
from ebm.runtime.checks import Array

Task: TypeAlias = Literal["log_partition", "marginals", "sample", "ground_state"]

MAX_BITS = 40
"""No method is planned that would visit more than 2**40 joint values of one set of units."""
CALL_SECONDS = 5e-4
"""The fixed cost of planning and running any method once."""


class FreeGraph:
    """What couples the units that are `free` in some row. The `mixed` ones are clamped in others.

    It is read from the terms and not from their values, so it holds as the parameters change.
    """

    def __init__(self, model: Model, free: Array, mixed: Array) -> None:
        self.model, self.free, self.mixed, self.unit_of = model, free, mixed, model.unit_of
        self.factors = model.parts(Factor)
        self.sizes = self.by_unit([len(group.units.values or ()) for group in model.groups.values()])
        """How many values each unit has, or 0 if it is continuous."""
        self.bits = np.log2(np.maximum(self.sizes, 1))
        self.edges = self._edges()
        """Each coupled pair of free units once, (2, n_edges); None if they are plainly too dense."""

    def by_unit(self, by_group: list[int] | list[bool]) -> Array:
        return np.array(by_group)[self.model.group_of]

    def values(self, unit: int) -> Array:
        group = list(self.model.groups.values())[self.model.group_of[unit]]
        return np.array(group.units.values, dtype=float)

    def _edges(self) -> Array | None:
        keys = [np.zeros(0, dtype=np.int64)]
        for part in self.model.parts(Couplings):
            a, b = self.unit_of[part.first], self.unit_of[part.second]
            if isinstance(part, Block):
                a, b = (np.unique(side[self.free[side]]) for side in (a, b))
                if self._is_hopeless(a, b):
                    return None
                a = a[:, None]
            pairs = np.minimum(a, b) * self.free.size + np.maximum(a, b)
            keys.append(pairs[self.free[a] & self.free[b] & (a != b)])
        return np.array(np.divmod(distinct(np.concatenate(keys)), self.free.size))

    def _is_hopeless(self, a: Array, b: Array) -> bool:
        """Whether a complete bipartite graph is out of reach: one side must be taken jointly."""
        smaller, larger = sorted((self.bits[a].sum(), self.bits[b].sum()))
        return bool(a.size and b.size and (smaller or larger) > MAX_BITS)


class ExactCost(NamedTuple):
    """An estimate for one present-day core, good to a factor of about three."""

    seconds: float
    bytes: float


class Method(ABC):
    """A way to sum over the free units. `rows` (n_rows, n_units) have NaN where a unit is free."""

    name: str
    entries_per_row: int
    """The size of the working arrays for each row. Callers cut batches to suit."""

    @abstractmethod
    def cost(self, n_rows: int, task: Task) -> ExactCost: ...

    @abstractmethod
    def log_partition(self, snapshot: Snapshot, rows: Array) -> Array:
        """Each row's log Z, which is minus infinity if all its states are forbidden."""

    @abstractmethod
    def marginals(self, snapshot: Snapshot, rows: Array, tally: Tally | None) -> tuple[Array, Array]:
        """Each row's log Z and mean features. Its expectations are added to `tally`."""

    @abstractmethod
    def draw(
        self, snapshot: Snapshot, rows: Array, n_samples: int, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Whether each row allows a state, and draws (n_rows, n_samples, n_units): the best, if no `rng`."""


def distinct(keys: Array) -> Array:
    """The distinct integers, ascending. Sorting is many times as fast as `np.unique`, which hashes."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def joint_values(values: list[Array], indices: Array) -> Array:
    """Rows `indices` of the table of all joint values, in which the last unit varies fastest."""
    table = np.empty((*indices.shape, len(values)))
    for position in reversed(range(len(values))):
        indices, codes = np.divmod(indices, len(values[position]))
        table[..., position] = values[position][codes]
    return table
