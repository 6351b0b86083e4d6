"""The verb `sample`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ebm.graph.checks import Array, non_negative, whole_number
from ebm.graph.model import Model
from ebm.graph.states import as_clamp
from ebm.graph.support import frozen_by, require_normalisable
from ebm.inference.mixing import GIBBS_WORK, burn_in_until_agreed
from ebm.inference.samples import Samples
from ebm.kernels.chains import Chains
from ebm.kernels.device import open_device
from ebm.kernels.pacing import Pacer, progress_bar
from ebm.kernels.plan import Plan
from ebm.kernels.seeds import resolve_seed, stream
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, advance, moves_single_units, record, require_sampler

DEFAULT_CHAINS, DEFAULT_BURN_IN, DEFAULT_THIN = 64, 1000, 10
CHAINS_PER_ROW = 8
"""For a batch of clamps, and the fewest chains whose agreement means anything."""
MAX_VALUES = 1 << 34


def sample(
    model: Model,
    n_samples: int = 1000,
    *,
    sampler: Sampler | None = None,
    n_chains: int | None = None,
    beta: float = 1.0,
    clamp: Any = None,
    start: Any = None,
    burn_in: int | None = None,
    thin: int | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Samples:
    """Draw states from ``p(x) = exp(-beta E(x)) / Z``, given any clamped units.

    By default, Gibbs chains run until they agree with each other, and are thinned by about the
    time they take to forget. If they never agree, parallel tempering takes over; if that fails
    too, `MixingError` is raised. Give a `sampler`, `burn_in` or `start`, or under 8 chains, and
    the chains instead run unchecked: `burn_in` sweeps (1,000), then `thin` (10) before each draw.

    `clamp` maps labels or groups to values. Give a value per row, a DataFrame, or an array with
    NaN for free units, and each row gets `n_samples` draws from `n_chains` chains of its own.
    `start` is one state, one per chain, or earlier `Samples` to continue without burn-in.

    >>> model = Model.from_ising({"a": 1.0}, {("a", "b"): -2.0})
    >>> samples = sample(model, 500, clamp={"a": 1}, seed=0)
    >>> samples.states.shape, bool(samples["b"].mean() > 0.9)
    ((500, 2), True)
    """
    require_model(model)
    n_samples, beta = whole_number("n_samples", n_samples), non_negative("beta", beta, infinite=True)
    fixed, place = as_clamp(model, clamp), open_device(device, n_threads)
    n_rows = len(fixed) if fixed.ndim == 2 else 1
    clamped = ~np.isnan(np.atleast_2d(fixed)).any(axis=0)
    require_normalisable(model, ~clamped)
    if beta == 0 and not all(group.units.values for group in model.groups.values()):
        raise ValueError("Continuous units have no distribution at beta = 0")
    if sampler is not None:
        require_sampler(sampler)
    burn_in = None if burn_in is None else whole_number("burn_in", burn_in, least=0)
    thin = None if thin is None else whole_number("thin", thin)
    n_sweeps = 0
    if isinstance(start, Samples):
        seed, n_sweeps, burn_in = start.seed if seed is None else seed, start.n_sweeps, burn_in or 0
        sampler = sampler or (None if start.sampler == "exact" else start.sampler)
        start = start.last_states
    if n_chains is None:
        given = np.ndim(start) == 2 and len(start) > 1
        n_chains = len(start) // n_rows if given else CHAINS_PER_ROW if n_rows > 1 else DEFAULT_CHAINS
    n_chains, seed = whole_number("n_chains", n_chains), resolve_seed(seed)
    shape = -(-n_samples // n_chains), n_rows * n_chains, model.n_units
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"One call returns {MAX_VALUES:,} values at most, not {math.prod(shape):,}")

    def result(draws: Array, used: Any, n_sweeps: int) -> Samples:
        rows = n_rows if fixed.ndim == 2 else None
        return Samples(model, draws, n_samples, n_rows=rows, sampler=used, seed=seed, n_sweeps=n_sweeps)

    if moves_single_units(sampler or Gibbs()) and (factor := frozen_by(model, fixed)):
        return result(_exact_draws(model, factor, shape, beta, fixed, seed, sampler), "exact", n_sweeps)

    annealer = sampler if isinstance(sampler, SimulatedAnnealing) else None
    coldest = (beta if beta < np.inf else 0.0) * (
        annealer.cooling(model).coldest_finite_beta if annealer else 1
    )
    plan = Plan(model, place, shape[1], clamped=clamped, beta=coldest)
    chains = Chains(plan, shape[1], stream(seed), fixed.repeat(n_chains, axis=0) if n_rows > 1 else fixed)
    chains.sweeps_done = n_sweeps
    if start is not None:
        chains.states = start
    is_checked = (
        sampler is None and burn_in is None and start is None and n_chains >= CHAINS_PER_ROW and beta < np.inf
    )
    with progress_bar("Sampling", progress) as report:
        if is_checked:
            sampler, forgetting = burn_in_until_agreed(chains, beta, n_rows, report)
            work = getattr(chains.memory.get("replicas"), "work", chains.work)
            burn_in, thin = 0, thin or max(1, min(forgetting, int(GIBBS_WORK / (work * shape[0]))))
        sampler = sampler or Gibbs()
        if burn_in is None:
            burn_in = 0 if annealer else DEFAULT_BURN_IN
        draws = np.empty(shape, dtype=model.state_dtype)
        _run(sampler, chains, beta, burn_in, thin or (1 if annealer else DEFAULT_THIN), draws, report)
    require_allowed(chains, draws[0], sampler)
    # Samplers that never sweep these chains themselves must still continue with new streams.
    return result(draws, sampler, max(chains.sweeps_done, n_sweeps + 1))


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be an ebm.Model, not {type(model).__name__}")
    model.validate()


def _run(
    sampler: Sampler,
    chains: Chains,
    beta: float,
    burn_in: int,
    thin: int,
    draws: Array,
    report: Callable[..., None],
) -> None:
    pacer, total, done = Pacer(chains.plan.device, chains.work), burn_in + thin * len(draws), 0
    for steps in pacer.steps(total):
        while done < steps.stop:
            n_drawn, into_draw = divmod(max(0, done - burn_in), thin)
            n_whole = (steps.stop - done) // thin if done >= burn_in and not into_draw else 0
            if n_whole:
                record(sampler, chains, beta, thin, draws[n_drawn : n_drawn + n_whole])
                done += n_whole * thin
                continue
            goal = burn_in if done < burn_in else done - into_draw + thin
            advance(sampler, chains, np.broadcast_to(beta, min(goal, steps.stop) - done))
            done = min(goal, steps.stop)
            if done == goal > burn_in:
                draws[n_drawn] = chains.states
        report(done / total)


def _exact_draws(
    model: Model, factor: Any, shape: tuple[int, ...], beta: float, fixed: Array, seed: int, sampler: Any
) -> Array:
    """Where forbidden states may trap the chains, draw exactly or refuse."""
    from ebm.inference import exact

    trapped = f"The states that {factor!r} forbids may trap chains that change one unit at a time"
    if sampler is not None:
        raise ValueError(f"{trapped}. Leave out sampler= to draw exactly. {_RESTATE}")
    n_rows = len(np.atleast_2d(fixed))
    try:
        states = exact.sample(model, shape[0] * shape[1] // n_rows, beta=beta, clamp=fixed, seed=seed)
    except exact.TooCostly as error:
        raise ValueError(f"{trapped}, and the model is too large to sample exactly. {_RESTATE}") from error
    return states.reshape(n_rows, shape[0], -1, shape[2]).swapaxes(0, 1).reshape(shape)


_RESTATE = (
    "A Categorical unit can stand for an exactly-one group, and a finite penalty for other constraints."
)


def require_allowed(chains: Chains, states: Array, sampler: Any) -> None:
    """Refuse a run that forbidden states may have spoilt."""
    plan, function = chains.plan, chains.plan.forbidding_function()
    if function is not None and function.dtype is np.int64 and moves_single_units(sampler):
        raise ValueError(
            f"{function!r} forbids states, and is too wide to check that chains which change one unit "
            f"at a time can reach all the others. {_RESTATE}"
        )
    can_forbid = function is not None or any(np.isinf(factor.table).any() for factor in plan.tabular)
    if can_forbid and np.isinf(chains.model.energy(states)).any():
        raise ValueError(
            "Some chains found no allowed state. Either the factors and the clamp leave none, "
            "or the chains need a longer burn_in or an allowed start."
        )
