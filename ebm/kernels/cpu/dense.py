"""Two-valued units of a dense model, a vector of rows at a time.

The units must be updated in turn. All of a vector decide at once, the first change is
applied, and those after it decide again. So units that stay as they are cost almost nothing.
"""

from __future__ import annotations

from typing import Any

from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint32

from ebm.kernels.access import Access, kept_sum, read
from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.compiler.primitives import (
    cast,
    fill,
    gather,
    lane_bits,
    lanes,
    load,
    local_array,
    store,
    where,
)
from ebm.kernels.layout import FIRST, LOW, PADDING, STOP, Site, Wiring
from ebm.kernels.updates import TWO_VALUED, Variant, updater

SCRATCH_SIZE = 2 * PADDING
"""A vector of noise, and one of the changes that the units would make."""


@inline
def _propose(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
    store(site.noise, PADDING, cast(new, float32) - cast(old, float32))


_PROPOSING = Access("proposing", kept_sum, _propose)


@inline
def spread_row(wiring: Wiring, site: Site, row: int, change: Value) -> None:
    """Add to every sum what a change in one row does to it."""
    like = lanes(PADDING)
    for column in range(0, wiring.pitch & -PADDING, PADDING):
        at, weights = site.sums_offset + column, load(wiring.weight, row * wiring.pitch + column, like)
        store(site.sums, at, load(site.sums, at, like) + weights * change)


def dense_visitor(variant: Variant) -> Function:
    draw, propose = variant.rule.noise, updater(variant, TWO_VALUED, _PROPOSING, buffered=True)

    @inline
    def visit(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        first, stop, low = segments[segment, FIRST], segments[segment, STOP], segments[segment, LOW]
        across, dtype = lanes(PADDING), site.state.dtype
        scratch, sums = local_array(SCRATCH_SIZE, float32), local_array(PADDING, dtype)
        keys, betas = (fill(key[0], across), fill(key[1], across)), fill(beta, across)
        for row in range(first & -PADDING, stop, PADDING):
            # With a copy of these rows' sums, the next decision need not wait for the others.
            span = row, row + PADDING
            rows = Site(site.state, site.pinned, site.offset, 1, across, sums, scratch, -row, across, span)
            store(sums, 0, load(site.sums, site.sums_offset + row, across))
            store(scratch, 0, draw(keys, across + cast(row, uint32)))
            states = read(rows, row)
            undecided = lane_bits((across > first - row - 1) & (across < stop - row))
            while True:
                propose(wiring, rows, row, 1, low, keys, betas)
                changing = lane_bits(load(scratch, PADDING, across) != 0) & undecided
                if not changing:
                    break
                lane = trailing_zeros(changing)
                change = cast(gather(scratch, PADDING + lane), dtype)
                weights = load(wiring.weight, (row + lane) * wiring.pitch + row, across)
                store(sums, 0, load(sums, 0, across) + weights * change)
                spread_row(wiring, site, row + lane, change)
                # The old value may be a mean, to which adding the change would leave a rounding error.
                states = where(across == lane, cast(1 if change > 0 else low, dtype), states)
                undecided &= -2 << lane
            store(site.state, site.offset + row, states)

    return visit
