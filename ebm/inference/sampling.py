"""The verb `sample`."""

from __future__ import annotations

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ebm.graph.ergodicity import frozen_by
from ebm.graph.model import Model
from ebm.graph.stack import accepts_stack
from ebm.graph.states import as_clamp
from ebm.inference import centring
from ebm.inference.arguments import require_distribution, require_model
from ebm.inference.drawing import Request
from ebm.inference.forbidden import trapped
from ebm.inference.mixing import FEWEST_CHAINS
from ebm.inference.samples import Samples
from ebm.kernels.backends import open_device
from ebm.runtime.checks import non_negative, whole_number
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import resolve_seed
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, moves_single_units, require_sampler

DEFAULT_CHAINS, DEFAULT_COSTLY_CHAINS = 64, 16
MAX_VALUES = 1 << 34
EXACT_VALUES = 1 << 25
"""Past this, chains are the faster way to draw."""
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
    n_samples = whole_number("n_samples", n_samples)
    beta = non_negative("beta", beta, infinite=True)
    held = as_clamp(model, clamp)
    hardware = open_device(device, n_threads, executor)
    require_distribution(model, held, beta)
    if sampler is not None:
        require_sampler(sampler)
    burn_in = None if burn_in is None else whole_number("burn_in", burn_in, least=0)
    thin = None if thin is None else whole_number("thin", thin)
    if time_limit is None:
        time_limit = TIME_LIMIT_IF_HIDDEN if model.hidden.any() else TIME_LIMIT
    time_limit = non_negative("time_limit", time_limit, infinite=True)

    sweeps_done = 0
    if isinstance(start, Samples):
        seed = start.seed if seed is None else seed
        sampler = sampler or (None if start.sampler == "exact" else start.sampler)
        sweeps_done, burn_in, start = start.n_sweeps, burn_in or 0, start.last_states
    n_chains, n_costly_chains = _chain_counts(n_chains, start, len(np.atleast_2d(held)))
    request = Request(
        model, n_samples, n_chains, beta, held, thin, time_limit, resolve_seed(seed), sweeps_done, hardware
    )
    n_values = request.n_draws * request.n_rows * n_chains * model.n_units
    if n_values > MAX_VALUES:
        raise ValueError(f"One call returns {MAX_VALUES:,} values at most, not {n_values:,}")

    is_default = sampler is None and burn_in is None and start is None and beta < math.inf
    trap = frozen_by(model, held) if moves_single_units(sampler or Gibbs()) else None
    if trap and sampler is not None:
        raise trapped(trap, "Leave out sampler= to draw exactly")
    must_be_exact = trap is not None
    may_be_exact = is_default and device == "cpu" and n_values <= EXACT_VALUES
    if must_be_exact or may_be_exact:
        samples = request.draw_exactly(trap)
        if samples is not None:
            return samples
    with progress_bar("Sampling", progress) as report:
        if is_default and n_chains >= FEWEST_CHAINS:
            return request.draw_checked(n_costly_chains, report)
        return request.draw_unchecked(sampler or Gibbs(), start, burn_in, report)


def _chain_counts(n_chains: int | None, start: Any, n_rows: int) -> tuple[int, int]:
    """For each row of clamps: how many chains run Gibbs sweeps, and how many tempering or cluster moves."""
    if n_chains is None and np.ndim(start) == 2 and len(start) > 1:
        n_chains = max(1, len(start) // n_rows)
    if n_chains is None and n_rows == 1:
        return DEFAULT_CHAINS, DEFAULT_COSTLY_CHAINS
    n_chains = FEWEST_CHAINS if n_chains is None else whole_number("n_chains", n_chains)
    return n_chains, n_chains
