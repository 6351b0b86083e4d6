"""Checks on a model's support: that its density can be normalised, and that chains can cross it."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor, FactorError, Tabular
from ebm.graph.terms import CHUNK, Block, Couplings, Variance
from ebm.runtime.checks import Array

if TYPE_CHECKING:
    from ebm.graph.model import Model

MAX_DENSE = 500
"""Up to this many Gaussian units, all eigenvalues are found at once."""
SINGULAR = 1e-12
"""A precision matrix with a unit diagonal counts as singular below this eigenvalue."""
FARTHEST = 1e15
"""In standard deviations: an energy that outgrows the square this far out confines its units."""
MAX_ENUMERATED = 1 << 20
"""Constraints with up to this many joint values are checked state by state."""


def pairs_among(model: Model, chosen: Array) -> tuple[Array, Array, Array]:
    """The two ends and the weight of each coupling between features in the mask `chosen`."""
    entries = [(np.zeros(0, dtype=np.int32), np.zeros(0, dtype=np.int32), np.zeros(0))]
    for part in model.parts(Couplings):
        if chosen[part.first].any() and chosen[part.second].any():
            first, second, weights = part.pairs()
            kept = chosen[first] & chosen[second]
            entries.append((first[kept], second[kept], weights[kept]))
    first, second, weights = map(np.concatenate, zip(*entries, strict=True))
    return first, second, weights


def coupling_matrix(model: Model, chosen: Array) -> sp.csr_array:
    """The symmetric weights (n_features, n_features), among the features in the mask `chosen` only."""
    first, second, weights = pairs_among(model, chosen)
    matrix = sp.csr_array((weights, (first, second)), shape=(chosen.size, chosen.size))
    return matrix + matrix.T


def hidden_dependence(model: Model) -> str | None:
    """What makes hidden units depend on each other given the visible ones, or None if nothing does."""
    hidden = model.hidden[model.unit_of]
    for part in model.parts(Couplings):
        # A block's side lies within one group, so one feature speaks for it.
        ends = slice(1 if isinstance(part, Block) else None)
        if part.n_pairs and (hidden[part.first[ends]] & hidden[part.second[ends]]).any():
            return "hidden units are joined to each other"
    for factor in model.parts(Factor):
        if (hidden[factor.columns].sum(axis=1) > 1).any():
            return f"{factor!r} has several hidden units in one scope"
    return None


def require_normalisable(model: Model, free: Array, beta: float = 1.0) -> None:
    """Refuse a model whose density has no finite integral over the Gaussian units in the mask `free`.

    Their precision matrix, ``diag(1 / variance) - W``, must be positive definite. A factor can
    confine or release the units that it touches, so there the energy is probed far out along rays.
    That catches the usual mistakes, but proves nothing.
    """
    variances = [group.variance for group in model.groups.values() if isinstance(group.variance, Variance)]
    if not variances:
        return
    scale, touched = np.zeros(model.n_features), np.zeros(model.n_features, dtype=bool)
    for variance in variances:
        scale[variance.columns] = np.sqrt(variance.parameters)
    scale[~free[model.unit_of]] = 0
    for factor in model.parts(Factor):
        touched[factor.columns] = True
    ray = _unconfined_direction(model, scale * ~touched)
    cause = "its Gaussian units' precision matrix, diag(1 / variance) - weights, is not positive definite"
    if ray is None and scale[touched].any():
        temperature = 1 / beta if 0 < beta < math.inf else 1.0
        ray = _escaping_ray(model, free, _rays(model, scale) * temperature**0.5, temperature)
        cause = "with its factors, the energy does not grow as its Gaussian units move far out"
    if ray is not None:
        label = model.labels[model.unit_of[np.abs(ray).argmax()]]
        raise ValueError(f"The model cannot be normalised: {cause}. Look at the unit {label!r}")


def _unconfined_direction(model: Model, scale: Array) -> Array | None:
    """A direction in which the quadratic energy does not rise. `scale` is 0 for features held still."""
    columns, place = np.flatnonzero(scale), np.cumsum(scale > 0) - 1
    first, second, weights = pairs_among(model, scale > 0)
    # The weights in units of the deviations, each from both of its ends.
    ends, others = np.r_[first, second], np.r_[second, first]
    pulls = np.r_[weights, weights] * scale[ends] * scale[others]
    # Gershgorin's bound on their eigenvalues, in scaled and in the original coordinates.
    bounds = (np.bincount(ends, np.abs(pulls) * ratio) for ratio in (1, scale[ends] / scale[others]))
    if any((bound < 1 - SINGULAR).all() for bound in bounds):
        return None
    pull = sp.coo_array((pulls, (place[ends], place[others])), shape=(columns.size,) * 2)
    if columns.size <= MAX_DENSE:
        values, vectors = np.linalg.eigh(pull.toarray())
    else:
        from scipy.sparse.linalg import eigsh

        pull = pull.tocsr()
        vectors = np.random.default_rng(0).normal(1, 1, (columns.size, 1)) / scale[columns, None]
        # Lanczos approaches the largest eigenvalue from below, so only a close call needs accuracy.
        for tolerance in (1e-3, 1e-4, 1e-6, 1e-8):
            values, vectors = eigsh(pull, k=1, which="LA", v0=vectors[:, -1], tol=tolerance)
            if not 1 - 3 * tolerance < values[-1] < 1 - SINGULAR:
                break
    direction = np.zeros(scale.size)
    direction[columns] = vectors[:, -1] * scale[columns]
    return direction if values[-1] >= 1 - SINGULAR else None


def _rays(model: Model, scale: Array) -> Array:
    """Directions to probe, both ways: the diagonal, random ones, axes and the worst eigenvector."""
    rng, factors, columns = np.random.default_rng(0), model.parts(Factor), np.arange(scale.size)
    # A large model affords few axes, so one scope of every factor goes first.
    axes = np.concatenate([f.columns[:1].ravel() for f in factors] + [f.columns.ravel() for f in factors])
    axes = axes[scale[axes] > 0]
    axes = axes[np.sort(np.unique(axes, return_index=True)[1])][: max(8, CHUNK // 32 // scale.size)]
    rays = [scale, *scale * rng.normal(size=(8, scale.size)), *scale * (axes[:, None] == columns)]
    if (worst := _unconfined_direction(model, scale)) is not None:
        rays.append(worst)
    return np.concatenate([rays, np.negative(rays)])


def _escaping_ray(model: Model, free: Array, rays: Array, temperature: float) -> Array | None:
    """A ray along which the energy fails to grow, from extreme and from random values of the rest."""
    rng, origins = np.random.default_rng(0), np.empty((4, model.n_units))
    for group in model.groups.values():
        values = group.units.values or group.units.mean(np.zeros(len(group)))[:1]
        origins[:, group.indices] = rng.choice(values, (4, len(group)))
        origins[:2, group.indices] = [[values[0]], [values[-1]]]
    # The clamped values are unknown here, so a ray must escape at both their extremes.
    for held in origins[: 1 if free.all() else 2]:
        starts = model.features(np.where(free, origins, held))
        escapes = np.any([_escapes(model, start, rays, temperature) for start in starts], axis=0)
        if not escapes.any():
            return None
    return rays[escapes.argmax()]


def _escapes(model: Model, start: Array, rays: Array, temperature: float) -> Array:
    def energies(radius: float) -> Array:
        return sum((term.energy(start + radius * rays) for term in model.terms), np.zeros(len(rays)))

    # A sound function may overflow far out, as log(1 + exp(x)) does, so come closer until it works.
    for radius in 4.0 ** np.arange(10, 1, -1):
        try:
            near, far = energies(radius / 2), energies(radius)
        except FactorError:
            continue
        # A density must fall faster than 1 / radius to have an integral.
        escapes = np.isfinite(far) & (far <= near + temperature * np.log(2))
        if escapes.any():
            # The wells may lie farther out still, where the variance says little of a factor's scale.
            with contextlib.suppress(FactorError), np.errstate(invalid="ignore"):
                escapes &= ~(energies(FARTHEST) - energies(FARTHEST / 2) > temperature * FARTHEST**2)
        return escapes
    return np.zeros(len(rays), dtype=bool)


class _Rule(NamedTuple):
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
    rules = [_Rule(factor, np.isfinite(factor.table), unit_of[factor.columns]) for factor in hard]
    doubtful = _doubtful_units(rules, model.n_units)
    single = [r._replace(units=scope) for r in rules for scope in r.units[doubtful[r.units[:, 0]]]]
    for linked in _linked_sets(single):
        sizes = _sizes(linked)
        # As in a table, a spin of -1 is entry 0. Here -1 marks a free unit.
        codes = np.nan_to_num(rows[:, list(sizes)].clip(min=0), nan=-1).astype(int)
        for row in np.unique(codes, axis=0).tolist():
            domains = {u: [*range(sizes[u])] if c < 0 else [c] for u, c in zip(sizes, row, strict=True)}
            for core in _linked_sets(_simplified(linked, domains)):
                if not _is_connected(core):
                    return min(core, key=lambda rule: rule.allowed.mean()).factor
    return None


def _by_value(allowed: Array, position: int) -> Array:
    """A table as (values at `position`, joint values of the other units)."""
    return allowed.swapaxes(0, position).reshape(allowed.shape[position], -1)


def _most_blocked(by_value: Array) -> int:
    return int((~by_value).sum(axis=0).max())


def _doubtful_units(rules: list[_Rule], n_units: int) -> Array:
    """Clear, in bulk and for any clamp, the linked sets whose units are all safe or can all dodge.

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


def _simplified(rules: list[_Rule], domains: dict[int, list[int]]) -> list[_Rule]:
    """Rules on fewer values and units, whose states are connected exactly if the original ones are."""

    def narrowed(rule: _Rule) -> _Rule:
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
        elif len(kept := _unfolded(np.concatenate(tables, axis=1))) < len(domains[unit]):
            domains[unit] = [domains[unit][place] for place in kept]
        else:
            continue
        queue.extend({other for rule in own.values() for other in rule.units.tolist()})
    settled = [(rule, np.array(rule.allowed.shape) == 1) for rule in map(narrowed, live.values())]
    return [
        _Rule(rule.factor, rule.allowed.squeeze(), rule.units[~fixed])
        for rule, fixed in settled
        if not (fixed.all() or rule.allowed.all())
    ]


def _can_dodge(unit: int, rules: list[_Rule], tables: list[Array]) -> bool:
    """Whether a unit always has a value that suits its neighbours both before and after one moves.

    It then hinders no move, and its rules can go. For colourings this asks for degree + 2 colours.
    """
    blocked, blocked_by = [_most_blocked(table) for table in tables], defaultdict[int, int](int)
    for rule, most in zip(rules, blocked, strict=True):
        for other in rule.units[rule.units != unit].tolist():
            blocked_by[other] += most
    return len(tables[0]) > sum(blocked) + max(blocked_by.values(), default=0)


def _unfolded(table: Array) -> list[int]:
    """The values left after dropping each that can always be swapped for another that is left."""
    kept = np.ones(len(table), dtype=bool)
    for value, row in enumerate(table):
        kept[value] = False
        kept[value] = not (table[kept] >= row).all(axis=1).any()
    return np.flatnonzero(kept).tolist()


def _sizes(rules: list[_Rule]) -> dict[int, int]:
    return {u: k for rule in rules for u, k in zip(rule.units.tolist(), rule.allowed.shape, strict=True)}


def _rules_around(rules: list[_Rule]) -> dict[int, list[int]]:
    around = defaultdict(list)
    for number, rule in enumerate(rules):
        for unit in rule.units.tolist():
            around[unit].append(number)
    return around


def _linked_sets(rules: list[_Rule]) -> Iterator[list[_Rule]]:
    """The rules, in sets that share no unit."""
    around, seen = _rules_around(rules), set[int]()
    while around:
        linked, reached = [], around.popitem()[1]
        for number in reached:
            if number not in seen:
                seen.add(number)
                linked.append(rules[number])
                reached += [other for unit in rules[number].units.tolist() for other in around.pop(unit, ())]
        yield linked


def _is_connected(rules: list[_Rule]) -> bool:
    """Whether a flood from one allowed state reaches all; False if there are too many to try."""
    sizes = _sizes(rules)
    if math.prod(sizes.values()) > max(MAX_ENUMERATED, rules[0].allowed.size):
        return False
    axes, allowed = list(sizes), np.ones(tuple(sizes.values()), dtype=bool)
    for rule in rules:
        view = np.moveaxis(allowed, [axes.index(unit) for unit in rule.units], range(-rule.units.size, 0))
        view &= rule.allowed
    reached, count = np.zeros_like(allowed), 0
    reached.flat[allowed.argmax()] = allowed.any()
    while count < (count := int(reached.sum())):
        for axis in range(allowed.ndim):
            reached = allowed & reached.any(axis=axis, keepdims=True)
    return count == allowed.sum()
