"""The verb `log_partition`."""

from __future__ import annotations

import math
import warnings
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ebm.graph.model import Model
from ebm.graph.states import as_clamp
from ebm.graph.terms import Couplings
from ebm.inference import centring, exact
from ebm.inference.ais.batches import anneal
from ebm.inference.ais.run import AnnealingSetup
from ebm.inference.ais.stratum import TRUSTED_SWEEPS
from ebm.inference.arguments import require_distribution, require_model
from ebm.inference.estimate import ConvergenceWarning, Estimate
from ebm.kernels.backends import open_device
from ebm.kernels.device import Device
from ebm.runtime.checks import Array, non_negative, whole_number
from ebm.runtime.clock import Stopwatch
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import resolve_seed, stream

Method = Literal["exact", "ais"]

TIME_LIMIT = 50.0
TOLERANCE = 0.07
"""The standard error that AIS aims for, in nats."""
EXACT_SHARE = 0.6
"""An exact method is chosen if its estimated time is at most this share of the limit."""
EXACT_SECONDS_IF_FIXED = 1.0
"""The same for a caller who has fixed `n_sweeps`, and so wants an answer soon."""
WEIGHTS_PER_SECOND = 1e11
"""AIS at its fastest. An exact method that beats this is always chosen."""


@centring.centred(centring.of_estimate)
def log_partition(
    model: Model,
    *,
    beta: float = 1.0,
    clamp: Any = None,
    method: Method | None = None,
    n_sweeps: int | None = None,
    n_chains: int | None = None,
    time_limit: float = TIME_LIMIT,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Estimate:
    """``log Z = log sum_x exp(-beta E(x))``, over the states that agree with `clamp`.

    The answer is exact if that is cheap, and otherwise comes from annealed importance sampling;
    `method` insists on one. AIS first searches for modes, and gives each that matters a run of its
    own. It lengthens the runs until the standard error is 0.07 at most and reverse runs agree. If
    `time_limit` seconds do not suffice, it warns and `converged` is False. With `n_sweeps`, no
    chain does more than that many sweeps, and there is no time limit and no reverse run.
    An `executor`, or a Dask client, shares out the chains.

    >>> import ebm
    >>> model = ebm.Model.from_ising({"a": 1.0}, {("a", "b"): -2.0})
    >>> log_partition(model)
    <3.145078 by summing out, exact>
    >>> round(log_partition(model, method="ais", seed=0).value, 1)
    3.1
    """
    require_model(model)
    held, hardware = as_clamp(model, clamp), open_device(device, n_threads, executor)
    sums = Sums(model, beta, method, n_sweeps, n_chains, time_limit, seed, hardware, progress)
    estimate = sums.log_partition(np.atleast_2d(held))
    estimate = estimate if held.ndim == 2 else first_row(estimate)
    warn_if_not_converged(estimate)
    return estimate


class Sums:
    """The checked options of one call, and the two ways of summing over states that they allow."""

    def __init__(
        self,
        model: Model,
        beta: float,
        method: Method | None,
        n_sweeps: int | None,
        n_chains: int | None,
        time_limit: float,
        seed: int | None,
        device: Device,
        progress: bool | None,
    ) -> None:
        if method not in (None, "exact", "ais"):
            raise ValueError(f'method must be "exact", "ais" or None, not {method!r}')
        self.model, self.method, self.progress = model, method, progress
        self.beta = non_negative("beta", beta)
        self.n_sweeps = None if n_sweeps is None else whole_number("n_sweeps", n_sweeps)
        self.n_chains = None if n_chains is None else whole_number("n_chains", n_chains, least=2)
        self.time_limit = non_negative("time_limit", time_limit, infinite=True)
        self.seed, self.device, self.watch = resolve_seed(seed), device, Stopwatch()

    def log_partition(self, rows: Array, examples: Array | None = None) -> Estimate:
        """log Z for each row of clamps, none of which may forbid everything."""
        require_distribution(self.model, rows, self.beta)
        estimate = None if self.method == "ais" else self.exactly(rows)
        estimate = estimate or self.by_annealing(rows, examples=examples)
        if (estimate.value == -np.inf).any():
            row = "" if len(rows) == 1 else f"row {estimate.value.argmin()} of "
            given = "" if np.isnan(rows).all() else f" that agrees with {row}the clamp"
            finding = "The model's factors forbid every" if estimate.exact else "No chain found an allowed"
            raise ValueError(f"{finding} state{given}")
        return estimate

    def exactly(self, rows: Array) -> Estimate | None:
        """None if that would take too long, unless the caller insisted."""
        n_pairs = sum(part.n_pairs for part in self.model.parts(Couplings))
        n_sweeps = len(rows) * self._chains_for(rows) * (self.n_sweeps or TRUSTED_SWEEPS)
        rival = n_sweeps * (n_pairs + self.model.n_features) / WEIGHTS_PER_SECOND
        share = EXACT_SECONDS_IF_FIXED if self.n_sweeps else EXACT_SHARE * min(self.time_limit, TIME_LIMIT)
        seconds = self.time_limit if self.method == "exact" else max(share, rival)
        try:
            values, choice = exact.Solver(self.model, max_seconds=seconds).log_weights(rows, beta=self.beta)
        except exact.TooCostly:
            if self.method == "exact":
                raise
            return None
        return Estimate(values, np.zeros(len(rows)), choice.name)

    def by_annealing(
        self,
        rows: Array,
        *,
        examples: Array | None = None,
        tolerance: float = TOLERANCE,
        time_share: float = 1.0,
        number: int = 0,
    ) -> Estimate:
        """Each `number` gives other random streams."""
        n_chains, seed = self._chains_for(rows), stream(self.seed, number)
        seconds = math.inf if self.n_sweeps else time_share * (self.time_limit - self.watch.seconds)
        with progress_bar("Annealing", self.progress) as report:
            setup = AnnealingSetup(self.model, self.device, rows, n_chains, self.beta, seed, report, seconds)
            return anneal(setup, self.n_sweeps, tolerance, examples)

    def _chains_for(self, rows: Array) -> int:
        return self.n_chains or (128 if len(rows) <= 8 else 32 if len(rows) <= 256 else 16)


def first_row(estimate: Estimate) -> Estimate:
    """An estimate for a batch of one, as plain numbers."""
    fields = {name: getattr(estimate, name) for name in ("value", "stderr", "ess", "reverse")}
    numbers: dict[str, Any] = {name: float(own[0]) for name, own in fields.items() if own is not None}
    return replace(estimate, **numbers)


def warn_if_not_converged(estimate: Estimate) -> None:
    if estimate.converged is False:
        warnings.warn(
            f"AIS could not weigh every mode, with even weights and both directions agreeing: {estimate}. "
            "The error bar may be too small. A higher time_limit may help.",
            ConvergenceWarning,
            stacklevel=4,
        )
