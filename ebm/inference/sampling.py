"""The verb `sample`."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ebm.graph.model import Model
from ebm.graph.stack import accepts_stack
from ebm.graph.states import as_clamp
from ebm.graph.support import frozen_by
from ebm.inference import centring, exact
from ebm.inference.arguments import require_distribution
from ebm.inference.arguments import require_model as require_model
from ebm.inference.estimate import ConvergenceWarning
from ebm.inference.forbidden import require_allowed, require_open_ways, trapped
from ebm.inference.mixing import FEWEST_CHAINS, BurnIn, Mixed, MixingError
from ebm.inference.resampling import Ancestry
from ebm.inference.samples import Samples
from ebm.inference.symmetry import Symmetry
from ebm.kernels.chains import Chains
from ebm.kernels.device import open_device
from ebm.kernels.plan import Plan
from ebm.runtime.checks import Array, non_negative, whole_number
from ebm.runtime.pacing import Pacer
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import resolve_seed, stream
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, advance, moves_single_units, record, require_sampler

DEFAULT_CHAINS, DEFAULT_BURN_IN, DEFAULT_THIN = 64, 1000, 10
TEMPERED_CHAINS = 16
"""With a whole ladder behind each, or with cluster moves, there are fewer by default."""
LADDERS = 100
"""Names their random streams."""
MAX_VALUES = 1 << 34
EXACT_SECONDS, EXACT_VALUES = 1.0, 1 << 25
"""Past either, chains are the faster way to draw."""
TIME_LIMIT, TIME_LIMIT_IF_HIDDEN = 60.0, 25.0


@accepts_stack
@centring.centred(centring.of_samples)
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
    time_limit: float | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Samples:
    """Draw states from ``p(x) = exp(-beta E(x)) / Z``, given any clamped units.

    By default the draws are exact where that is cheap. Otherwise chains start at every mode that a
    search finds, run until they agree up to the model's symmetries, and are thinned by about the time
    they take to forget. If they stay apart, AIS weighs the modes and each draw starts from one picked
    by weight; failing that, parallel tempering takes over. If all fails within `time_limit` seconds
    (60), `MixingError` is raised. The chains of a model with hidden units are then still worth a look,
    so those get 25 seconds, then a `ConvergenceWarning`, and `converged` is False.

    Give a `sampler`, `burn_in` or `start`, or under 8 chains, and the chains instead run
    unchecked: `burn_in` sweeps (1,000), then `thin` (10) before each draw.

    `clamp` maps labels or groups to values. Give a value per row, a DataFrame, or an array with
    NaN for free units, and each row gets `n_samples` draws from `n_chains` chains of its own.
    `start` is one state, one per chain, or earlier `Samples` to continue without burn-in.
    An `executor`, or a Dask client, shares out the chains, and the draws stay the same.

    >>> model = Model.from_ising({"a": 1.0}, {("a", "b"): -2.0})
    >>> samples = sample(model, 500, clamp={"a": 1}, seed=0)
    >>> samples.states.shape, bool(samples["b"].mean() > 0.9)
    ((500, 2), True)
    """
    require_model(model)
    n_samples, beta = whole_number("n_samples", n_samples), non_negative("beta", beta, infinite=True)
    fixed, place = as_clamp(model, clamp), open_device(device, n_threads, executor)
    n_rows = len(fixed) if fixed.ndim == 2 else 1
    require_distribution(model, fixed, beta)
    if sampler is not None:
        require_sampler(sampler)
    burn_in = None if burn_in is None else whole_number("burn_in", burn_in, least=0)
    thin = None if thin is None else whole_number("thin", thin)
    if time_limit is None:
        time_limit = TIME_LIMIT_IF_HIDDEN if model.hidden.any() else TIME_LIMIT
    time_limit, n_sweeps = non_negative("time_limit", time_limit, infinite=True), 0
    if isinstance(start, Samples):
        seed, n_sweeps, burn_in = start.seed if seed is None else seed, start.n_sweeps, burn_in or 0
        sampler = sampler or (None if start.sampler == "exact" else start.sampler)
        start = start.last_states
    if n_chains is not None:
        n_chains = n_ladders = whole_number("n_chains", n_chains)
    elif np.ndim(start) == 2 and len(start) > 1:
        n_chains = n_ladders = max(1, len(start) // n_rows)
    else:
        n_chains, n_ladders = (FEWEST_CHAINS,) * 2 if n_rows > 1 else (DEFAULT_CHAINS, TEMPERED_CHAINS)
    seed, n_draws = resolve_seed(seed), -(-n_samples // n_chains)
    if (n_values := n_draws * n_rows * n_chains * model.n_units) > MAX_VALUES:
        raise ValueError(f"One call returns {MAX_VALUES:,} values at most, not {n_values:,}")
    is_default = sampler is None and burn_in is None and start is None and beta < math.inf

    def result(draws: Array, used: Any, n_sweeps: int, converged: bool | None) -> Samples:
        rows = n_rows if fixed.ndim == 2 else None
        return Samples(
            model,
            draws,
            n_samples,
            n_rows=rows,
            sampler=used,
            seed=seed,
            n_sweeps=n_sweeps,
            converged=converged,
        )

    trap = frozen_by(model, fixed) if moves_single_units(sampler or Gibbs()) else None
    if trap and sampler is not None:
        raise trapped(trap, "Leave out sampler= to draw exactly")
    if trap or (is_default and device == "cpu" and n_values <= EXACT_VALUES):
        solver = exact.Solver(model, max_seconds=time_limit if trap else EXACT_SECONDS)
        try:
            states = solver.sample(n_draws * n_chains, beta=beta, clamp=fixed, seed=stream(seed, n_sweeps))
        except exact.TooCostly as error:
            if trap:
                raise trapped(trap, "The model is too large to sample exactly") from error
        else:
            by_draw = states.reshape(n_rows, n_draws, n_chains, -1).swapaxes(0, 1)
            return result(by_draw.reshape(n_draws, n_rows * n_chains, -1), "exact", n_sweeps + 1, True)

    cooling = sampler.cooling(model) if isinstance(sampler, SimulatedAnnealing) else None
    plan = Plan(
        model,
        place,
        n_rows * n_chains,
        clamped=~np.isnan(np.atleast_2d(fixed)).any(axis=0),
        beta=(beta if beta < math.inf else 0.0) * (cooling.coldest_finite_beta if cooling else 1),
        ends_cold=beta == math.inf or cooling is not None,
    )

    def new_chains(per_row: int, *path: int) -> Chains:
        clamps = fixed.repeat(per_row, axis=0) if n_rows > 1 else fixed
        return Chains(plan, n_rows * per_row, stream(seed, *path), clamps)

    chains = new_chains(n_chains)
    chains.sweeps_done = n_sweeps
    if start is not None:
        chains.states = start
    with progress_bar("Sampling", progress) as report:
        ancestries: dict[int, Ancestry] = {}
        if is_default and n_chains >= FEWEST_CHAINS:
            symmetry, fewer = Symmetry.of(model, fixed), functools.partial(new_chains, n_ladders, LADDERS)
            mixed = BurnIn(np.atleast_2d(fixed), beta, symmetry, fewer, n_samples, time_limit, report).run(
                chains
            )
            chains, sampler, converged = mixed.chains, mixed.sampler, _judged(mixed)
            n_draws = -(-n_samples * n_rows // chains.n_chains)
            draws = np.empty((n_draws, chains.n_chains, model.n_units), dtype=model.state_dtype)
            if mixed.particles:
                ancestries = _resample(mixed, n_rows, beta, thin or mixed.thin(n_draws), draws, report)
            else:
                _run(sampler, chains, beta, 0, thin or mixed.thin(n_draws), draws, report)
            if symmetry is not None:
                symmetry.scramble(draws, chains.rng)
        else:
            sampler, converged = sampler or Gibbs(), None
            burn_in = (0 if cooling else DEFAULT_BURN_IN) if burn_in is None else burn_in
            draws = np.empty((n_draws, chains.n_chains, model.n_units), dtype=model.state_dtype)
            _run(sampler, chains, beta, burn_in, thin or (1 if cooling else DEFAULT_THIN), draws, report)
    require_open_ways(chains, sampler)
    require_allowed(chains, draws[0])
    # Samplers that never sweep these chains themselves must still continue with new streams.
    samples = result(draws, sampler, max(chains.sweeps_done, n_sweeps + 1), converged)
    samples.ancestries = ancestries
    return samples


def _judged(mixed: Mixed) -> bool:
    """Whether the chains agreed. If not, raise, or for a model with hidden units warn."""
    if mixed.agreed:
        return True
    message = (
        f"The chains still disagree (R-hat {mixed.worst_r_hat:.2f}), and neither AIS nor parallel tempering "
        "could give each mode its right weight in time. Raise time_limit, or name a sampler, "
        "such as sampler=ebm.Gibbs() with a burn_in, to take the states unchecked."
    )
    if not mixed.chains.model.hidden.any():
        raise MixingError(message)
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return False


def _resample(
    mixed: Mixed, n_rows: int, beta: float, thin: int, draws: Array, report: Callable[..., None]
) -> dict[int, Ancestry]:
    """Fill `draws`. Before each, the chains of rows whose modes were weighed start anew from particles."""
    chains, per_row = mixed.chains, mixed.chains.n_chains // n_rows
    picks = {row: own.pick((len(draws), per_row), chains.rng) for row, own in mixed.particles.items()}
    states = chains.states.reshape(n_rows, per_row, -1)
    for number, draw in enumerate(draws):
        for row, own in mixed.particles.items():
            states[row] = own.states[picks[row][number]]
        chains.states = states.reshape(draw.shape)
        _run(mixed.sampler, chains, beta, 0, thin, draw[None], lambda _: None)
        states[...] = draw.reshape(states.shape)
        for row, own in mixed.particles.items():
            own.states[picks[row][number]] = states[row]
        report((number + 1) / len(draws))
    return {row: own.ancestry(picks[row]) for row, own in mixed.particles.items()}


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
