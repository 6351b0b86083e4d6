"""Check a sampler against the exact distribution of small models."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ebm.graph.model import Model
from ebm.graph.units import Binary, Spin, Unit
from ebm.kernels.backends import open_device
from ebm.kernels.chains import Chains
from ebm.kernels.plan import Plan
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream
from ebm.samplers.protocol import Sampler, require_sampler
from ebm.testing.counts import require, require_counts

MAX_STATES = 1 << 16
BETAS = (1.0, 0.4)


def check_sampler(
    sampler: Sampler,
    models: Sequence[Model] | None = None,
    *,
    n_chains: int = 20_000,
    n_sweeps: int = 50,
    clamping: bool = True,
    seed: int = 0,
    device: str = "cpu",
) -> None:
    """Check that after `n_sweeps` from random states, independent chains follow ``exp(-beta E) / Z``.

    Neighbouring chains get different betas, as under tempering. With `clamping`, each model is
    also run with its first unit clamped. A seed must give the same states twice. `models` are
    small and discrete: by default, one of four spins and one of four binary units.

    >>> import ebm
    >>> check_sampler(ebm.Gibbs())
    """
    require_sampler(sampler)
    rng = np.random.default_rng(seed)
    for model in [_small(units, rng) for units in (Spin(), Binary())] if models is None else models:
        states = _all_states(model)
        energies = model.energy(states)
        index = {state: i for i, state in enumerate(map(tuple, states.tolist()))}
        for is_clamped in (False, True) if clamping else (False,):
            clamp = np.full(model.n_units, np.nan)
            where = f"{sampler!r} on {model!r}"
            if is_clamped:
                clamp[0] = states[energies.argmin(), 0]
                where += " with a unit clamped"
            once, again = (_run(sampler, model, clamp, 8, 3, seed, device) for _ in range(2))
            require((once == again).all(), f"One seed gave two results for {where}. Draw from chains.rng")
            draws = _run(sampler, model, clamp, n_chains, n_sweeps, seed, device)
            found = np.array([index[state] for state in map(tuple, draws.tolist())])
            agrees = ~(np.abs(states - clamp) > 0).any(axis=1)
            for first, beta in enumerate(BETAS):
                require_counts(
                    np.bincount(found[first :: len(BETAS)], minlength=len(states)),
                    np.where(agrees, np.exp(-beta * (energies - energies.min())), 0),
                    f"The states of {where} do not follow it after {n_sweeps} sweeps at beta = {beta}",
                )


def _small(units: Unit, rng: np.random.Generator) -> Model:
    model = Model()
    group = model.add_units("x", 4, units, bias=rng.normal(0, 0.5, 4))
    model.connect(edges=list(itertools.combinations(group, 2)), weights=rng.uniform(-0.7, 0.7, 6))
    return model


def _all_states(model: Model) -> Array:
    by_group = [group.units.values or () for group in model.groups.values()]
    values = [by_group[number] for number in model.group_of]
    if not 0 < math.prod(map(len, values)) <= MAX_STATES:
        raise ValueError(f"check_sampler needs discrete models of {MAX_STATES:,} states at most: {model!r}")
    return np.array(list(itertools.product(*values)))


def _run(
    sampler: Sampler, model: Model, clamp: Array, n_chains: int, n_sweeps: int, seed: int, device: str
) -> Array:
    plan = Plan(model, open_device(device, None), n_chains, clamped=~np.isnan(clamp))
    chains = Chains(plan, n_chains, stream(seed), clamp)
    sampler.advance(chains, np.broadcast_to(np.resize(BETAS, n_chains), (n_sweeps, n_chains)))
    return chains.states
