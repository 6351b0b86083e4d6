"""Check that moves of one unit at a time connect all the states that hard constraints allow."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor, Tabular
from ebm.graph.model import Model
from ebm.runtime.checks import Array

MAX_ENUMERATED = 1 << 20
"""Constraints with up to this many joint values are checked state by state."""


class _Constraint(NamedTuple):
    """The joint values that a factor allows, and the units of one scope or of many."""

    factor: Factor
    allowed: Array
    units: Array


def frozen_by(model: Model, clamp: Array) -> Factor | None:
    """A tabular factor whose forbidden states may trap single-unit moves, or None if none can.

    None is a proof, for every row of `clamp` (as `as_clamp` returns it). A factor is a proof
    of the opposite only where the constraints around it are few enough to enumerate.

    >>> import ebm
    >>> model = ebm.Model()
    >>> v = model.add_units("v", 3)
    >>> _ = model.add_factor(lambda x: 0 if x.sum() == 1 else np.inf, [tuple(v)], name="one-hot")
    >>> frozen_by(model, np.full(3, np.nan)), frozen_by(model, np.array([1, np.nan, np.nan]))
    (factor one-hot, None)
    """
    hard = [factor for factor in model.parts(Tabular) if np.isinf(factor.table).any()]
    if not hard:
        return None
    unit_of, rows = model.unit_of, np.atleast_2d(clamp)
    rules = [_Constraint(factor, np.isfinite(factor.table), unit_of[factor.columns]) for factor in hard]
    doubtful = _doubtful_units(rules, model.n_units)
    single = [r._replace(units=scope) for r in rules for scope in r.units[doubtful[r.units[:, 0]]]]
    for linked in _components(single):
        sizes = _sizes(linked)
        # As in a table, a spin of -1 is entry 0. Here -1 marks a free unit.
        codes = np.nan_to_num(rows[:, list(sizes)].clip(min=0), nan=-1).astype(int)
        for row in np.unique(codes, axis=0).tolist():
            domains = {u: [*range(sizes[u])] if c < 0 else [c] for u, c in zip(sizes, row, strict=True)}
            for core in _components(_simplified(linked, domains)):
                if not _is_connected(core):
                    return min(core, key=lambda rule: rule.allowed.mean()).factor
    return None


def _by_value(allowed: Array, position: int) -> Array:
    """A table as (values at `position`, joint values of the other units)."""
    return allowed.swapaxes(0, position).reshape(allowed.shape[position], -1)


def _most_blocked(by_value: Array) -> int:
    return int((~by_value).sum(axis=0).max())


def _doubtful_units(rules: list[_Constraint], n_units: int) -> Array:
    """Clear, in bulk and for any clamp, the connected components whose units are all safe or can all dodge.

    A safe unit has a value that it can always move to. For dodging, see `_can_dodge`.
    """
    from scipy.sparse.csgraph import connected_components

    unsafe = np.zeros((n_units, max(max(rule.allowed.shape) for rule in rules)), dtype=bool)
    room, blocked, links = np.ones(n_units), np.zeros(n_units), []
    for _, allowed, scopes in rules:
        for position, units in enumerate(scopes.T):
            table = _by_value(allowed, position)
            unsafe[units, : len(table)] |= (table < table.any(axis=0)).any(axis=1)
            unsafe[units, len(table) :], room[units] = True, len(table)
            most = np.full(units.size, _most_blocked(table))
            np.add.at(blocked, units, most)
            links += [(most, units, others) for others in np.delete(scopes, position, axis=1).T]
    if not links:
        return np.zeros(n_units, dtype=bool)
    most, units, others = map(np.concatenate, zip(*links, strict=True))
    blocked_by = sp.csr_array((most, (units, others)), shape=(n_units, n_units))
    cramped = room <= blocked + blocked_by.max(axis=1).toarray().ravel()
    _, sets = connected_components(blocked_by, directed=False)
    return np.isin(sets, sets[unsafe.all(axis=1)]) & np.isin(sets, sets[cramped])


def _simplified(rules: list[_Constraint], domains: dict[int, list[int]]) -> list[_Constraint]:
    """Rules on fewer values and units, whose states are connected exactly if the original ones are."""

    def narrowed(rule: _Constraint) -> _Constraint:
        return rule._replace(allowed=rule.allowed[np.ix_(*(domains[unit] for unit in rule.units))])

    live, around, queue = dict(enumerate(rules)), _rules_around(rules), deque(domains)
    while queue:
        unit = queue.popleft()
        own = {n: narrowed(live[n]) for n in around[unit] if n in live and len(domains[unit]) > 1}
        tables = [_by_value(rule.allowed, rule.units.tolist().index(unit)) for rule in own.values()]
        if not own:
            continue
        if _can_dodge(unit, list(own.values()), tables):
            for number in own:
                del live[number]
        elif len(kept := _undominated(np.concatenate(tables, axis=1))) < len(domains[unit]):
            domains[unit] = [domains[unit][place] for place in kept]
        else:
            continue
        queue.extend({other for rule in own.values() for other in rule.units.tolist()})
    settled = [(rule, np.array(rule.allowed.shape) == 1) for rule in map(narrowed, live.values())]
    return [
        _Constraint(rule.factor, rule.allowed.squeeze(), rule.units[~fixed])
        for rule, fixed in settled
        if not (fixed.all() or rule.allowed.all())
    ]


def _can_dodge(unit: int, rules: list[_Constraint], tables: list[Array]) -> bool:
    """Whether a unit always has a value that suits its neighbours both before and after one moves.

    It then hinders no move, and its rules can go. For colourings this asks for degree + 2 colours.
    """
    blocked, blocked_by = [_most_blocked(table) for table in tables], defaultdict[int, int](int)
    for rule, most in zip(rules, blocked, strict=True):
        for other in rule.units[rule.units != unit].tolist():
            blocked_by[other] += most
    return len(tables[0]) > sum(blocked) + max(blocked_by.values(), default=0)


def _undominated(table: Array) -> list[int]:
    """The values left after dropping each that can always be swapped for another that is left."""
    kept = np.ones(len(table), dtype=bool)
    for value, row in enumerate(table):
        kept[value] = False
        kept[value] = not (table[kept] >= row).all(axis=1).any()
    return np.flatnonzero(kept).tolist()


def _sizes(rules: list[_Constraint]) -> dict[int, int]:
    return {u: k for rule in rules for u, k in zip(rule.units.tolist(), rule.allowed.shape, strict=True)}


def _rules_around(rules: list[_Constraint]) -> dict[int, list[int]]:
    around = defaultdict(list)
    for number, rule in enumerate(rules):
        for unit in rule.units.tolist():
            around[unit].append(number)
    return around


def _components(rules: list[_Constraint]) -> Iterator[list[_Constraint]]:
    """The rules, in connected components: sets that share no unit."""
    around, seen = _rules_around(rules), set[int]()
    while around:
        linked, reached = [], around.popitem()[1]
        for number in reached:
            if number not in seen:
                seen.add(number)
                linked.append(rules[number])
                reached += [other for unit in rules[number].units.tolist() for other in around.pop(unit, ())]
        yield linked


def _is_connected(rules: list[_Constraint]) -> bool:
    """Whether a flood fill from one allowed state reaches all; False if there are too many to try."""
    sizes = _sizes(rules)
    if math.prod(sizes.values()) > max(MAX_ENUMERATED, rules[0].allowed.size):
        return False
    axes, allowed = list(sizes), np.ones(tuple(sizes.values()), dtype=bool)
    for rule in rules:
        view = np.moveaxis(allowed, [axes.index(unit) for unit in rule.units], range(-rule.units.size, 0))
        view &= rule.allowed
    reached, count = np.zeros_like(allowed), 0
    reached.flat[allowed.argmax()] = allowed.any()
    while count < reached.sum():
        count = int(reached.sum())
        for axis in range(allowed.ndim):
            reached = allowed & reached.any(axis=axis, keepdims=True)
    return count == allowed.sum()
