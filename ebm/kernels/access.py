"""How an update reads a row's weighted sum and writes a new value."""

from __future__ import annotations

from dataclasses import dataclass, field

from numpy import float64, int64

from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.compiler.primitives import cast, fill, gather, load, store
from ebm.kernels.layout import Site, Wiring


@dataclass(frozen=True)
class Access:
    """`total(wiring, site, row)` reads a sum; `assign(wiring, site, row, old, new)` writes a value."""

    name: str
    total: Function = field(repr=False)
    assign: Function = field(repr=False)


@inline
def read(site: Site, row: int) -> Value:
    return load(site.state, site.offset + row * site.stride, site.like)


@inline
def write(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
    store(site.state, site.offset + row * site.stride, new)


@inline
def entries(wiring: Wiring, row: int) -> range:
    """Where a row's sparse weights lie. Counting in 64 bits spares a conversion for each."""
    return range(int64(gather(wiring.start, row)), int64(gather(wiring.start, row + 1)))


@inline
def _sum_neighbours(wiring: Wiring, site: Site, row: int) -> Value:
    dtype = wiring.weight.dtype
    total = fill(cast(0, dtype), site.like)
    for at in entries(wiring, row):
        neighbour = cast(read(site, gather(wiring.neighbour, at)), dtype)
        total = cast(total + neighbour * gather(wiring.weight, at), dtype)
    return total


@inline
def kept_sum(wiring: Wiring, site: Site, row: int) -> Value:
    return load(site.sums, site.sums_offset + row, site.like)


RECOMPUTED = Access("recomputed", _sum_neighbours, write)
"""Add up the neighbours at every visit. It has no branches, so it suits many chains at once."""
GIVEN = Access("given", kept_sum, write)
"""A matrix product has just filled in the sums."""


def pairwise_energy(access: Access) -> Function:
    """The energy of some rows: their biases, and a `share` of the couplings of the coupled ones."""
    total_of = access.total

    @inline
    def energy(
        wiring: Wiring, site: Site, first: int, stop: int, first_coupled: int, stop_coupled: int, share: float
    ) -> Value:
        result = fill(0.0, site.like)
        for row in range(first, stop):
            field = fill(float64(gather(wiring.bias, row)), site.like)
            if first_coupled <= row < stop_coupled:
                field += cast(total_of(wiring, site, row), float64) * (share * wiring.scale)
            result -= cast(read(site, row), float64) * field
        return result

    return energy
