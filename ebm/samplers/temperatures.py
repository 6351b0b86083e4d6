"""The range of temperatures over which a model goes from molten to frozen."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ebm.graph.factors import CompiledFunction, Factor, Tabular
from ebm.graph.matrices import biases, change_of_values
from ebm.graph.model import Model
from ebm.graph.shift import movable_deviations
from ebm.graph.terms import Couplings, Variance
from ebm.graph.units import Categorical, is_tabular
from ebm.kernels.chains import Chains
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.plan import Plan
from ebm.kernels.rules import EAGER_METROPOLIS, FORBIDDEN
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream

HOT = 0.9
"""A spin glass freezes near a temperature equal to its typical field, and annealing gains little above."""
COLD_QUANTILE = 0.05
RUNG, MOST_RUNGS = 1.5, 80
"""A measurement raises beta by this factor at a time."""
PILOT_CHAINS, PILOT_UNITS = 32, 200_000
"""It has this many chains at most, and fewer if those would have more units than this between them."""
SETTLING_SWEEPS, MEMORY_SWEEPS = 3, 8
UNEVEN = 3
FORGOTTEN = 0.8
"""A chain has forgotten a state once it differs from it by this share of what another chain does."""
FROZEN, WIDEST_RANGE = 0.01, 6
N_PROBES = 64
DESCENT = 1e12
"""Beta times the depth of a quadratic energy, at which noise no longer matters."""

Sweep = Callable[[float, int], Array]
"""Advances several chains at a beta for a number of sweeps, and returns their states."""


def field_scales(model: Model) -> Array:
    """For each unit, the root mean square of its field when all units are random.

    Two-valued units count as spins, so that a model's Ising and QUBO forms agree.
    """
    scale, centre = change_of_values(model, low=-1)
    for group in model.groups.values():
        if isinstance(group.units, Categorical):
            scale[group.columns], centre[group.columns] = group.units.k**-0.5, 1 / group.units.k
    # A Gaussian unit that no factor reads follows its neighbours, whatever its scale and offset.
    spread = movable_deviations(model) ** 2
    follows, couplings = spread > 0, model.parts(Couplings)
    scale[follows] = 0
    mean, (variance, gain) = biases(model), np.zeros((2, model.n_features))
    for part in couplings:
        mean += part.spread(part.parameters, centre)
        variance += part.spread(part.parameters**2, scale**2)
    if follows.any():
        means = spread * mean
        for part in couplings:
            mean += part.spread(part.parameters, means)
            gain += part.spread(part.parameters**2, spread)
    for own in model.parts(Variance):
        variance[own.columns] += np.where(follows[own.columns], 0.0, own.parameters**-2.0)
    for group in model.groups.values():
        if isinstance(group.units, Categorical):
            by_unit = mean[group.columns].reshape(len(group), -1)
            mean[group.columns] = (by_unit - by_unit.mean(axis=1, keepdims=True)).ravel()
    by_feature = scale**2 * (mean**2 + variance) + (scale**2 * gain) ** 2 + (spread * variance) ** 2
    squares = np.add.reduceat(by_feature, model.starts[:-1])
    unit_of = model.unit_of
    for table in model.parts(Tabular):
        energies = table.table
        for position, columns in enumerate(table.columns.T):
            np.add.at(squares, unit_of[columns], _mean_variance(energies, position))
    for function in model.parts(CompiledFunction):
        np.add.at(squares, unit_of[function.columns], _probe(function))
    return np.sqrt(squares)


def _mean_variance(energies: Array, axis: int) -> float:
    """The variance of the finite entries along one axis, averaged over the lines that have any."""
    is_finite = energies < np.inf
    counts = is_finite.sum(axis, keepdims=True)
    weights, finite = is_finite / np.maximum(counts, 1), np.where(is_finite, energies, 0.0)
    deviations = finite - (weights * finite).sum(axis, keepdims=True)
    return float((weights * deviations**2).sum() / max(np.count_nonzero(counts), 1))


def _probe(function: CompiledFunction) -> float:
    """The mean square of half the change in a function when one of its units is redrawn."""
    rng = np.random.default_rng(0)
    draws = [
        rng.choice(units.values, (2, N_PROBES)) if units.values else np.abs(rng.normal(size=(2, N_PROBES)))
        for units in function.units
    ]
    before, other = np.stack(draws, axis=-1)
    redrawn = np.arange(len(draws)) == rng.integers(len(draws), size=(N_PROBES, 1))
    with np.errstate(invalid="ignore"):
        change = function.evaluate(np.asarray(np.where(redrawn, other, before))) - function.evaluate(before)
    return float(np.mean(np.where(np.isfinite(change), change, 0.0) ** 2)) / 2


def default_beta_range(model: Model, clamp: Array | None = None) -> tuple[float, float]:
    """Start where typical units begin to freeze, and end where even the loosest have.

    The more units there are, the colder it must be for none of them to be excited. A formula
    in the fields gives both ends, and a short run then shows whether they must be colder.
    """
    scales = field_scales(model)
    scales = np.sort(scales[scales > 0])
    if not scales.size:
        # A quadratic energy has no barriers, so it is best descended from the start.
        depth = np.sum((movable_deviations(model) * biases(model)) ** 2)
        return (DESCENT / depth,) * 2 if depth else (1.0, 1.0)
    hot = 1 / (HOT * np.sqrt(np.mean(scales**2)))
    cold = np.log(model.n_units + 20) / (HOT * scales[int(COLD_QUANTILE * scales.size)])
    if not all(is_tabular(group.units) for group in model.groups.values()):
        # A continuous unit never freezes: its excess energy falls only as 1 / beta.
        cold *= 1e3
    elif model.parts(Factor) or has_fields(model) or scales[-1] > UNEVEN * np.median(scales):
        # Only such a model can hold penalties or placeholders, which mislead the formula.
        hot, frozen = freezing_range(_pilot(model, hot, clamp), hot, WIDEST_RANGE)
        cold = max(cold, frozen)
    return float(hot), float(max(hot, cold))


def has_fields(model: Model) -> bool:
    """Whether any unit has a bias, once two-valued units are written as spins."""
    fields, (_, shift) = biases(model), change_of_values(model, low=-1)
    if shift.any():
        fields += sum(part.spread(part.parameters, shift) for part in model.parts(Couplings))
    return bool(fields.any())


def freezing_range(sweep: Sweep, beta: float, widest: float) -> tuple[float, float]:
    """The last beta, from `beta` up, at which chains soon forget their states, and one at which they stop.

    Penalties make fields large, though units that keep the constraints move freely until the objective
    freezes them. Some may never stop, so it cools by a factor of `widest` at most from there.
    """
    hot = melting = beta
    for rung in range(1, MOST_RUNGS):
        current = beta * RUNG**rung
        if current > widest * melting:
            return hot, widest * melting
        before = sweep(current, SETTLING_SWEEPS)
        after = sweep(current, MEMORY_SWEEPS)
        from_own, from_other = np.mean(before != after), np.mean(before[1:] != after[:-1])
        if from_own > FORGOTTEN * from_other:
            melting = current
            # Chains that coincide may share one valley, which a run from another start must be able to reach.
            if (before[1:] != after[:-1]).any(axis=1).all():
                hot = current
        elif melting == beta:
            break
        elif from_own <= FROZEN * from_other:
            return hot, current
    # Either `beta` is cold enough, or the chains move for ever between states of equal energy.
    return beta, beta


def _pilot(model: Model, beta: float, clamp: Array | None) -> Sweep:
    clamped = None if clamp is None else ~np.isnan(clamp)
    n_chains = int(np.clip(PILOT_UNITS // model.n_units, 2, PILOT_CHAINS))
    penalty = passable_penalty(model)
    plan = Plan(model, Cpu(1), n_chains, clamped=clamped, beta=beta, ends_cold=True, penalty=penalty)
    chains = Chains(plan, n_chains, stream(0), clamp)

    def sweep(beta: float, n_sweeps: int) -> Array:
        chains.sweep(EAGER_METROPOLIS, np.full(n_sweeps, beta))
        return chains.states

    return sweep


def passable_penalty(model: Model) -> float:
    """Forbidden states are passable while it is hot, since they may be the only way between allowed ones."""
    if not model.parts(CompiledFunction) and not forbids_states(model):
        return FORBIDDEN
    tables = [factor.table for factor in model.parts(Tabular)]
    highest = max((table.max(where=table < np.inf, initial=0.0) for table in tables), default=0.0)
    return float(highest + 4 * (field_scales(model).max() or 1.0))


def forbids_states(model: Model) -> bool:
    """Whether a table has an infinite entry."""
    return any(np.isinf(factor.table).any() for factor in model.parts(Tabular))
