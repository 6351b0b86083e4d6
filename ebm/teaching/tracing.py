"""One chain, one unit at a time, with the arithmetic of every update written down."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ebm.graph.display import Displayed, Summary
from ebm.graph.model import Model
from ebm.graph.states import as_clamp, as_states
from ebm.graph.units import Categorical, Gaussian, TwoValued, Unit, is_tabular
from ebm.inference.arguments import require_distribution, require_model
from ebm.plot.layouts import links, scopes
from ebm.runtime.checks import Array, non_negative, whole_number
from ebm.runtime.seeds import resolve_seed
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.local import Gibbs, Metropolis

MAX_FEATURES, MAX_STEPS, ANNEALING_SWEEPS = 1000, 20_000, 20


class Step(NamedTuple):
    """The update of one unit."""

    sweep: int
    """Counted from 1."""
    block: int
    """Counted from 1. No two units of a block are joined, so they could be updated at once."""
    beta: float
    unit: Hashable
    net_input: Any
    """``b_i + sum_j w_ij x_j``, with what factors add. A categorical unit has one per category."""
    probability: Any
    """Of the value 1 under `Gibbs`, of a flip under `Metropolis`, or of each category; else NaN."""
    draw: float
    """The uniform random number. The event happens if it is below `probability`."""
    before: float
    after: float
    energy_change: float
    energy: float


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Displayed, Sequence[Step]):
    """A `Step` for each update. `states`, `energies` and `sweeps` have one more row, for the start."""

    model: Model
    sampler: Gibbs | Metropolis | SimulatedAnnealing
    seed: int
    steps: list[Step]
    states: Array
    energies: Array
    sweeps: Array
    """How many sweeps have been done, in fractions."""

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, position: Any) -> Any:
        return self.steps[position]

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.steps, columns=Step._fields)

    def __repr__(self) -> str:
        return f"<Trace of {len(self):,} updates, energy {self.energies[0]:g} to {self.energies[-1]:g}>"

    def _summary(self) -> Summary:
        is_flip = isinstance(getattr(self.sampler, "sampler", self.sampler), Metropolis)
        chance = "p(flip)" if is_flip else "p(1)"
        is_plain = all(isinstance(group.units, TwoValued) for group in self.model.groups.values())
        columns = ["sweep", "beta", "unit", "net input", chance if is_plain else "probability", "draw"]
        rows = [
            [
                *(step.sweep, f"{step.beta:.3g}", step.unit),
                *map(_decimals, (step.net_input, step.probability, step.draw)),
                f"{step.before:.3g} -> {step.after:.3g}",
                *map(_decimals, (step.energy_change, step.energy)),
            ]
            for step in self.steps
        ]
        title = f"{type(self.sampler).__name__}, {len(self):,} updates from energy {self.energies[0]:z.6g}"
        return Summary(title, {}, [*columns, "value", "energy change", "energy"], rows, most_rows=40)


def trace(
    model: Model,
    n_sweeps: int | None = None,
    *,
    sampler: Gibbs | Metropolis | SimulatedAnnealing | None = None,
    beta: float = 1.0,
    start: Any = None,
    clamp: Any = None,
    seed: int | None = None,
) -> Trace:
    """Run one chain slowly, and record each update: unit, net input, probability, draw, energy change.

    `sampler` is `Gibbs` (the default), `Metropolis`, or `SimulatedAnnealing` around either, whose
    schedule `beta` then multiplies. A sweep takes the free units in order; there is one by default,
    or the annealer's number (else 20). `start` is a state, random by default. The rules are those of
    `sample`, but the random numbers are not. The limits are 1,000 units and 20,000 updates.

    >>> import ebm
    >>> step = trace(ebm.RBM.from_arrays([[3.0]], [-1.0], [-2.0]), start=[0, 1], seed=0)[0]
    >>> step.net_input, round(step.probability, 3), round(step.draw, 3), step.after, step.energy_change
    (2.0, 0.881, 0.637, 1, -2.0)
    """
    require_model(model)
    if model.n_features > MAX_FEATURES:
        raise ValueError(f"A trace takes {MAX_FEATURES:,} units at most, not {model.n_features:,}")
    sampler = Gibbs() if sampler is None else sampler
    rule = sampler.sampler if isinstance(sampler, SimulatedAnnealing) else sampler
    if type(rule) not in (Gibbs, Metropolis):
        raise TypeError(f"trace follows ebm.Gibbs(), ebm.Metropolis() or their annealing, not {rule!r}")
    fixed = as_clamp(model, clamp)
    beta = non_negative("beta", beta, infinite=True)
    free = np.flatnonzero(np.isnan(fixed))
    if fixed.ndim != 1 or not free.size:
        raise ValueError("clamp must give one value to each of some units, and leave at least one free")
    require_distribution(model, fixed, beta)
    kinds = [group.units for group in model.groups.values()]
    units = [kinds[number] for number in model.group_of]
    if any(not is_tabular(units[unit]) for scope in scopes(model) for unit in np.intersect1d(scope, free)):
        raise ValueError("A trace cannot follow a factor over continuous units, which have no net input")
    betas = _betas(model, sampler, n_sweeps, beta, free.size)
    labels = model.labels
    blocks = _number_blocks(model, free)
    seed = resolve_seed(seed)
    rng = np.random.default_rng(seed)

    if start is None:
        start = [rng.choice(own.values) if own.values else own.mean(np.zeros(1))[0] for own in units]
    state = as_states(model, start, "start")
    if state.ndim != 1:
        raise ValueError(f"A trace follows one chain, so start must be one state, not {len(state)}")
    state = np.where(np.isnan(fixed), state, fixed).astype(model.state_dtype)
    steps = []
    states = [state.copy()]
    energies = [model.energy(state)]
    for sweep, own_beta in enumerate(betas.tolist(), 1):
        for unit, block in zip(free.tolist(), blocks, strict=True):
            before = state[unit].item()
            draw = rng.random()
            net_input, chance, state[unit] = _update(model, state, unit, units[unit], rule, own_beta, draw)
            states.append(state.copy())
            energies.append(model.energy(state))
            change = 0.0 if energies[-1] == energies[-2] else energies[-1] - energies[-2]
            outcome = before, state[unit].item(), change, energies[-1]
            steps.append(Step(sweep, block, own_beta, labels[unit], net_input, chance, draw, *outcome))
    sweeps = np.arange(len(states)) / free.size
    return Trace(model.copy(), sampler, seed, steps, np.array(states), np.array(energies), sweeps)


def _betas(model: Model, sampler: Any, n_sweeps: int | None, beta: float, n_free: int) -> Array:
    is_annealed = isinstance(sampler, SimulatedAnnealing)
    own = sampler.n_sweeps if is_annealed else None
    if own and n_sweeps not in (None, own):
        raise ValueError(f"n_sweeps is {n_sweeps}, but the annealer has {own}; give one of them")
    default = own or (ANNEALING_SWEEPS if is_annealed else 1)
    n_sweeps = default if n_sweeps is None else whole_number("n_sweeps", n_sweeps)
    if n_sweeps * n_free > MAX_STEPS:
        raise ValueError(f"A trace holds {MAX_STEPS:,} updates at most, not {n_sweeps * n_free:,}")
    if not is_annealed or beta in (0, math.inf):
        return np.full(n_sweeps, beta)
    return beta * sampler.cooling(model).betas(slice(0, n_sweeps), n_sweeps)


def count_blocks(model: Model, is_free: Array | None = None) -> int:
    """How many steps a sweep of the free units takes, if units that are not joined move at once."""
    free = np.arange(model.n_units) if is_free is None else np.flatnonzero(is_free)
    return _number_blocks(model, free)[-1] if free.size else 0


def _number_blocks(model: Model, free: Array) -> list[int]:
    """Number the runs of consecutive units in which no two are joined."""
    edges = links(model)
    is_joined = np.zeros((model.n_units,) * 2, dtype=bool)
    is_joined[edges.first, edges.second] = is_joined[edges.second, edges.first] = True
    for scope in scopes(model):
        is_joined[np.ix_(scope, scope)] = True
    blocks = [[free[0]]]
    for unit in free[1:]:
        if is_joined[unit, blocks[-1]].any():
            blocks.append([])
        blocks[-1].append(unit)
    return [number for number, block in enumerate(blocks, 1) for _ in block]


def _update(
    model: Model, state: Array, unit: int, units: Unit, rule: Any, beta: float, draw: float
) -> tuple[Any, Any, float]:
    """The unit's net input, the probability that decides, and its new value."""
    own = slice(model.starts[unit], model.starts[unit + 1])
    fields = model.local_fields(state)[own]
    field = float(fields[0])
    if isinstance(units, TwoValued) and isinstance(rule, Metropolis):
        other = 1 + units.low - state[unit].item()
        chance = _acceptance((state[unit].item() - other) * field, beta, rule.always_flip_ties)
        return field, chance, other if draw < chance else state[unit]
    if isinstance(units, TwoValued):
        chance = float(model.conditionals(state, beta)[own.start])
        return field, chance, 1 if draw < chance else units.low
    if isinstance(units, Categorical):
        chances = model.conditionals(state, beta)[own]
        return fields, chances, int(np.searchsorted(chances.cumsum()[:-1], draw, side="right"))
    if isinstance(units, Gaussian):
        variance = float(units.variance[np.count_nonzero(model.group_of[:unit] == model.group_of[unit])])
        return field, math.nan, variance * field + math.sqrt(variance / beta) * NormalDist().inv_cdf(draw)
    return field, math.nan, units.draw(beta * field, beta, draw)  # type: ignore[attr-defined]


def _acceptance(cost: float, beta: float, always_flip_ties: bool) -> float:
    if cost == math.inf or (cost >= 0 and beta == math.inf):
        return 0.0
    if cost == 0:
        return 1.0 if always_flip_ties else 0.5
    return 1.0 if cost < 0 else math.exp(-beta * cost)


def _decimals(values: Any) -> str:
    return " ".join("-" if math.isnan(value) else f"{value:z.3f}" for value in np.atleast_1d(values))
