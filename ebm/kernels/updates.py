"""One update for each type of unit, assembled from a rule and an access. Every loop calls these."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba.extending import register_jitable
from numpy import float32, float64, int32, uint32

from ebm.kernels import factors
from ebm.kernels.access import Access, read
from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.compiler.primitives import (
    cast,
    fill,
    gather,
    lane_count,
    load,
    local_array,
    square_root,
    store,
    where,
)
from ebm.kernels.layout import FIRST, KIND, LANES, LOW, STOP, WIDTH, Site, Wiring
from ebm.kernels.noise import exponential, gumbel, normal, subkey, uniform
from ebm.kernels.rules import Rule

TWO_VALUED, CATEGORICAL, GAUSSIAN = "two-valued", "categorical", "gaussian"
"""The built-in kinds of unit. The kind of a user's unit is its `draw` function."""

SLICE_WIDTH = 8.0
"""In standard deviations: wide enough to hop between wells, and shrinking is cheap."""
MAX_SHRINKS = 100


@dataclass(frozen=True)
class Variant:
    """Everything that is fixed when a sweep is compiled. Unused features then cost nothing."""

    rule: Rule
    kinds: tuple[Any, ...]
    has_tables: bool
    callees: tuple[factors.Callee, ...]
    pinned: bool

    @property
    def is_built_in(self) -> bool:
        """Whether it holds no code of the user's, and so can be cached on disk."""
        return not self.callees and all(isinstance(kind, str) for kind in self.kinds)

    @property
    def is_plain(self) -> bool:
        """Whether it is for two-valued units without factors."""
        return self.kinds == (TWO_VALUED,) and not self.has_tables and not self.callees

    @property
    def slices(self) -> bool:
        """Whether it may slice sample, which takes each chain its own number of steps."""
        return bool(self.callees) and GAUSSIAN in self.kinds

    def noise_of(self, kind: Any) -> Function:
        return {TWO_VALUED: self.rule.noise, CATEGORICAL: gumbel, GAUSSIAN: normal}.get(kind, uniform)


class _UpdateParts(NamedTuple):
    drive: Function
    noise: Function
    assign: Function
    tables: Function
    calls: Function


@functools.cache
def updater(variant: Variant, kind: Any, access: Access, *, buffered: bool = False) -> Function:
    """`update(wiring, site, row, width, low, key, beta)` for one kind of unit.

    If `buffered`, the noise has been drawn ahead into `site.noise`.
    """
    total_of = access.total

    @inline
    def drive(wiring: Wiring, site: Site, row: int, beta: Value) -> Value:
        total = cast(total_of(wiring, site, row), wiring.bias.dtype)
        field = total * wiring.scale + load(wiring.bias, row, site.across)
        return load(wiring.anchor, row, site.across) + beta * field

    steps = _UpdateParts(
        drive,
        _noise_source(variant.noise_of(kind), buffered),
        _unless_pinned(access.assign) if variant.pinned else access.assign,
        factors.table_energy if variant.has_tables else factors.no_energy,
        factors.caller(variant.callees),
    )
    builders = {TWO_VALUED: _two_valued, CATEGORICAL: _categorical, GAUSSIAN: _gaussian}
    return builders[kind](variant, steps) if kind in builders else _custom(variant, kind, steps)


def visitor(variant: Variant, access: Access) -> Function:
    """`visit(wiring, site, segments, segment, key, beta, skip, step)` updates units of a segment.

    It takes every `step`-th unit from number `skip` on, so that threads can share a segment.
    """
    return by_kind([unit_by_unit(updater(variant, kind, access)) for kind in variant.kinds])


def by_kind(functions: list[Function], kind: int = 0) -> Function:
    """Pass each segment on to the function for its kind."""
    own = functions[kind]
    if kind == len(functions) - 1:
        return own
    others = by_kind(functions, kind + 1)

    @inline
    def choose(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        if segments[segment, KIND] == kind:
            own(wiring, site, segments, segment, key, beta, skip, step)
        else:
            others(wiring, site, segments, segment, key, beta, skip, step)

    return choose


def unit_by_unit(update: Function) -> Function:
    """Turn an update into a visit."""

    @inline
    def visit(
        wiring: Wiring, site: Site, segments: Any, segment: int, key: Value, beta: Value, skip: int, step: int
    ) -> None:
        width, stop, low = segments[segment, WIDTH], segments[segment, STOP], segments[segment, LOW]
        row = segments[segment, FIRST] + skip * width
        while row < stop:
            update(wiring, site, row, width, low, key, beta)
            row += step * width

    return visit


def _noise_source(draw: Function, buffered: bool) -> Function:
    @inline
    def from_buffer(site: Site, row: int, key: Value) -> Value:
        return load(site.noise, (row - site.span[0]) * site.stride, site.like)

    @inline
    def on_the_spot(site: Site, row: int, key: Value) -> Value:
        return draw(key, cast(site.across + cast(row, uint32), uint32))

    return from_buffer if buffered else on_the_spot


def _unless_pinned(assign: Function) -> Function:
    @inline
    def assign_if_free(wiring: Wiring, site: Site, row: int, old: Value, new: Value) -> None:
        pinned = load(site.pinned, site.offset + row * site.stride, site.like)
        assign(wiring, site, row, old, where(pinned > 0, old, cast(new, site.state.dtype)))

    return assign_if_free


def _two_valued(variant: Variant, steps: _UpdateParts) -> Function:
    drive, noise, assign, tables, calls = steps
    decide, has_tables, has_calls = variant.rule.decide, variant.has_tables, bool(variant.callees)

    @inline
    def update(wiring: Wiring, site: Site, row: int, width: int, low: int, key: Value, beta: Value) -> None:
        gain = drive(wiring, site, row, beta) * cast(1 - low, float32)
        if has_tables:
            gain -= beta * tables(wiring, site, row, 1)
        if has_calls:
            gain -= beta * (calls(wiring, site, row, 1.0) - calls(wiring, site, row, float(low)))
        old, dtype = read(site, row), site.state.dtype
        new = decide(cast(gain, float32), noise(site, row, key), old, cast(low, dtype), cast(1, dtype), beta)
        assign(wiring, site, row, old, new)

    return update


def _categorical(variant: Variant, steps: _UpdateParts) -> Function:
    """The Gumbel-max trick: the category with the largest score plus noise is a draw from the softmax."""
    drive, noise, assign, tables, calls = steps
    has_tables, has_calls = variant.has_tables, bool(variant.callees)

    @inline
    def update(wiring: Wiring, site: Site, row: int, width: int, low: int, key: Value, beta: Value) -> None:
        real, dtype = wiring.bias.dtype, site.state.dtype
        best, winner = fill(cast(0, real), site.like), fill(int32(0), site.like)
        for category in range(width):
            score = drive(wiring, site, row + category, beta) + cast(noise(site, row + category, key), real)
            if has_tables:
                score -= beta * tables(wiring, site, row, category)
            if has_calls:
                score -= beta * calls(wiring, site, row, float(category))
            if category == 0:
                best = score
            winner = where(score > best, int32(category), winner)
            best = where(score > best, score, best)
        for category in range(width):
            new = where(winner == category, cast(1, dtype), cast(0, dtype))
            assign(wiring, site, row + category, read(site, row + category), new)

    return update


@inline
def _own_beta(wiring: Wiring, beta: Value) -> Value:
    """The inverse temperature that multiplies a unit's own energy."""
    return wiring.anchored + cast(wiring.anchored == 0, wiring.bias.dtype) * wiring.inverse_unit * beta


def _gaussian(variant: Variant, steps: _UpdateParts) -> Function:
    drive, noise, assign, _, calls = steps
    has_calls = bool(variant.callees)

    @inline
    def slice_sample(
        wiring: Wiring, site: Site, row: int, mean: float, variance: float, key: Value, beta: float
    ) -> Value:
        """Neal's slice sampler, shrinking a fixed interval. It needs no tuning to the factors' scale."""
        old, key = read(site, row), subkey(key, row)
        limit = (old - mean) ** 2 / (2 * variance) + beta * calls(wiring, site, row, old)
        limit += exponential(key, uint32(0))
        width = SLICE_WIDTH * square_root(variance)
        left = old - width * uniform(key, uint32(1))
        right = left + width
        for attempt in range(MAX_SHRINKS):
            new = left + (right - left) * uniform(key, uint32(2 + attempt))
            if (new - mean) ** 2 / (2 * variance) + beta * calls(wiring, site, row, new) <= limit:
                return new
            if new < old:
                left = new
            else:
                right = new
        return old

    @inline
    def update(wiring: Wiring, site: Site, row: int, width: int, low: int, key: Value, beta: Value) -> None:
        variance = load(wiring.variance, row, site.across) / _own_beta(wiring, beta)
        mean = variance * drive(wiring, site, row, beta)
        new = mean + square_root(variance) * cast(noise(site, row, key), wiring.bias.dtype)
        if has_calls:  # noqa: SIM102 (a test of its own, so that Numba prunes the branch)
            if factors.has_calls(wiring, row):
                new = slice_sample(wiring, site, row, mean, variance, key, beta)
        assign(wiring, site, row, read(site, row), new)

    return update


def _custom(variant: Variant, function: Function, steps: _UpdateParts) -> Function:
    drive, noise, assign, _, calls = steps
    draw, has_calls = register_jitable(function), bool(variant.callees)

    @inline
    def draw_lanes(field: Value, own_beta: Value, u: Value) -> Value:
        fields, betas = local_array(LANES, float64), local_array(LANES, float64)
        values = local_array(LANES, float64)
        store(fields, 0, field)
        store(betas, 0, own_beta)
        store(values, 0, u)
        for lane in range(lane_count(u)):
            store(values, lane, draw(gather(fields, lane), gather(betas, lane), gather(values, lane)))
        return load(values, 0, u)

    @inline
    def update(wiring: Wiring, site: Site, row: int, width: int, low: int, key: Value, beta: Value) -> None:
        old = read(site, row)
        new = draw_lanes(drive(wiring, site, row, beta), _own_beta(wiring, beta), noise(site, row, key))
        if has_calls:
            # The draw knows nothing of factors, so it serves as a Metropolis-Hastings proposal.
            cost = beta * (calls(wiring, site, row, new) - calls(wiring, site, row, old))
            new = where(cost < cast(exponential((key[1], key[0]), cast(row, uint32)), float64), new, old)
        assign(wiring, site, row, old, new)

    return update
