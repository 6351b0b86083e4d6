"""The records that kernels take: flat arrays and numbers, the same on either device.

Kernels know features by row. The plan orders the rows so that a sweep runs through them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy import int32, uint32

from ebm.kernels.compiler.jit import Value, inline
from ebm.kernels.compiler.primitives import cast, fill, load
from ebm.kernels.noise import subkey

LANES = 32
"""How many chains lie side by side in memory: a CPU's vector, or a GPU's warp."""

PADDING = 32
"""Rows are padded to a multiple of this, so that vectors never overrun them."""

REFRESH = 256
"""Kept sums are recomputed every so many sweeps, long before rounding errors add up."""

ENERGY_ROWS = 256
"""How many rows one thread adds to a partial energy."""

KIND, FIRST, STOP, WIDTH, LOW = range(5)
"""The columns of a table of segments: runs of rows whose units are of one type."""


def padded(count: int, multiple: int = PADDING) -> int:
    return -(-count // multiple) * multiple


class MatrixView(NamedTuple):
    """A matrix within a flat array. Entry (i, j) is at ``offset + i * row_step + j * column_step``."""

    array: Any
    offset: int
    row_step: int
    column_step: int = 1

    def shifted(self, rows: int = 0, columns: int = 0) -> MatrixView:
        offset = self.offset + rows * self.row_step + columns * self.column_step
        return MatrixView(self.array, offset, self.row_step, self.column_step)

    def transposed(self) -> MatrixView:
        return MatrixView(self.array, self.offset, self.column_step, self.row_step)


@inline
def entry(matrix: MatrixView, row: int, column: int) -> int:
    return matrix.offset + row * matrix.row_step + column * matrix.column_step


class Wiring(NamedTuple):
    """A model's parameters by row. A row's drive is ``anchor + beta * (bias + scale * sum)``.

    Biases, weights and tables are in the plan's unit of energy, and a sweep's beta is in its inverse.
    """

    bias: Any
    anchor: Any
    """A bias that beta leaves alone. It shapes the distribution that AIS starts from."""
    anchored: Any
    """The fixed beta of the units' own energies, or 0 where they follow the sweep's."""
    inverse_unit: Any
    """Converts what is still in the model's terms: functions' values, and the beta of own energies."""
    variance: Any
    scale: Any
    weight: Any
    start: Any
    """Sparse weights: where each row's entries begin."""
    neighbour: Any
    pitch: int
    """Dense weights: the distance between rows."""
    tables: Any
    calls: Any


class Units(NamedTuple):
    """The first row and the number of rows of each column of an array of states."""

    row: Any
    width: Any


class Buffers(NamedTuple):
    """What a set of chains keeps on its device. Blocks of `lanes` chains are interleaved by row."""

    state: Any
    sums: Any
    """Each row's weighted sum of its neighbours, for the kernels that keep it."""
    pinned: Any
    keys: Any
    """Every chain's first key word, then every chain's second."""
    n_chains: int
    n_rows: int
    lanes: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.n_chains, self.n_rows, self.lanes


class Schedule(NamedTuple):
    """The sweeps of one launch. A step of 0 means that beta does not vary along that axis."""

    betas: Any
    offset: int
    sweep_step: int
    chain_step: int
    n_sweeps: int
    first_sweep: int

    def only(self, sweep: int, n_sweeps: int = 1) -> Schedule:
        offset, first = self.offset + sweep * self.sweep_step, self.first_sweep + sweep
        return Schedule(self.betas, offset, self.sweep_step, self.chain_step, n_sweeps, first)


class Recording(NamedTuple):
    """Where to write the states after every `thin`-th sweep: (n_draws, n_chains, n_units), flat."""

    states: Any
    thin: int
    units: Units


class Site(NamedTuple):
    """One chain, or one vector of chains, as an update sees it. Row r is at ``offset + r * stride``."""

    state: Any
    pinned: Any
    offset: int
    stride: int
    like: Value
    """A scalar or a vector: what `load` should return."""
    sums: Any
    noise: Any
    """Scratch space of the loop's, mostly for noise that is drawn ahead."""
    sums_offset: int
    across: Value
    """A uint32 zero; or 0, 1, 2 and so on, where the lanes are consecutive rows of one chain."""
    span: tuple[int, int]
    """The rows at hand: `noise` begins with the first, and lanes outside them change nothing."""


@inline
def site_at(chains: Buffers, offset: int, stride: int, like: Value, noise: Any) -> Site:
    return Site(
        chains.state, chains.pinned, offset, stride, like, chains.sums, noise, offset, uint32(0), (0, 0)
    )


@inline
def spanning(site: Site, first: int, stop: int) -> Site:
    state, pinned, offset, stride, like, sums, noise, sums_offset, across, _ = site
    return Site(state, pinned, offset, stride, like, sums, noise, sums_offset, across, (first, stop))


@inline
def offset_of(chains: Buffers, chain: int) -> int:
    """Where a chain's row 0 lies. Its other rows follow at steps of `chains.lanes`."""
    lane = chain & (chains.lanes - 1)
    return (chain - lane) * chains.n_rows + lane


@inline
def site_of(chains: Buffers, chain: int) -> Site:
    """One chain by itself, however the chains are interleaved."""
    # A GPU multiplies 32-bit numbers in one step, and 64-bit ones in four.
    return site_at(chains, offset_of(chains, chain), cast(chains.lanes, int32), 0, chains.sums)


@inline
def is_refresh_due(schedule: Schedule, sweep: int, is_stale: bool) -> bool:
    """Whether kept sums are to be recomputed before a sweep. It does not depend on how a run is cut."""
    return (is_stale and sweep == 0) or (schedule.first_sweep + sweep + 1) % REFRESH == 0


@inline
def sweep_key(chains: Buffers, schedule: Schedule, sweep: int, chain: int, like: Value) -> Value:
    key = load(chains.keys, chain, like), load(chains.keys, (chains.keys.size >> 1) + chain, like)
    return subkey(key, schedule.first_sweep + sweep)


@inline
def sweep_beta(schedule: Schedule, sweep: int, chain: int, like: Value) -> Value:
    at = schedule.offset + sweep * schedule.sweep_step
    if schedule.chain_step:
        return load(schedule.betas, at + chain, like)
    return fill(load(schedule.betas, at, 0), like)
