"""Questions about some units, given the values of others: `marginals` and `impute`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from ebm.graph.group import Group
from ebm.graph.labels import is_frame
from ebm.graph.model import Model
from ebm.graph.states import as_clamp, as_data, visible_positions, with_hidden
from ebm.graph.terms import row_chunks
from ebm.graph.units import Categorical, TwoValued
from ebm.inference import centring, exact
from ebm.inference.arguments import require_distribution, require_model
from ebm.inference.completion import is_atypical, may_clash, most_probable
from ebm.inference.forbidden import can_forbid, has_hard_tables
from ebm.inference.mean_field import feature_scales
from ebm.inference.mixing import FEWEST_CHAINS
from ebm.inference.modes.starts import nearest_states
from ebm.inference.samples import UNSEEN, Samples
from ebm.inference.sampling import DEFAULT_CHAINS, sample
from ebm.kernels.backends import open_device
from ebm.runtime.checks import Array, non_negative, whole_number
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import resolve_seed, stream
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.protocol import Sampler

Method = Literal["exact", "sample"]

EXACT_SECONDS = 10.0
N_SAMPLES, N_SAMPLES_PER_ROW = 4096, 256
N_CANDIDATES, N_CANDIDATES_IF_HARD = 8, 64
"""Draws against which a row's most probable values are held."""
BATCH_VALUES = 1 << 26
"""Rows are sampled in batches whose draws have about this many values."""
TIME_LIMIT, LEAST_SHARE = 50.0, 0.1
"""The batches share the time that chains get to agree, but each gets this part of it at least."""


class Marginals:
    """The mean of every feature, given a clamp. For a batch, every array begins with an axis of rows.

    ``marginals[label]`` is a unit's mean, which for a binary unit is its probability of 1, or the
    probabilities of a categorical unit's values. ``marginals[group]`` has those of a whole group.
    """

    def __init__(
        self, model: Model, means: Array, stderr: Array, method: str, converged: bool | None, index: Any
    ) -> None:
        self.model, self.means, self.stderr = model, means, stderr
        self.method, self.converged, self._index = method, converged, index

    @property
    def exact(self) -> bool:
        return self.method != "sampling"

    def __getitem__(self, key: Hashable | Group) -> Any:
        if isinstance(key, Group):
            return self.means[..., key.columns.reshape(key.bias.parameters.shape)]
        unit = self.model.index(key)
        first, stop = self.model.starts[unit : unit + 2]
        return self.means[..., first][()] if stop == first + 1 else self.means[..., first:stop]

    def probability(self, label: Hashable, value: float = 1) -> Any:
        """The probability that a binary, spin or categorical unit has this value."""
        units = list(self.model.groups.values())[self.model.group_of[self.model.index(label)]].units
        if not isinstance(units, TwoValued | Categorical):
            raise ValueError(f"The unit {label!r} is {units!r}, of which only the mean is known")
        if not units.allows(np.array(value)):
            raise ValueError(f"The unit {label!r} is {units!r}, which cannot be {value!r}")
        if isinstance(units, Categorical):
            return self[label][..., int(value)][()]
        high = (self[label] - units.low) / (1 - units.low)
        return high if value == 1 else 1 - high

    def to_frame(self) -> Any:
        """A DataFrame with a column per label, or per (label, value) for a categorical unit."""
        import pandas as pd

        columns = [
            label if width == 1 else (label, value)
            for label, width in zip(self.model.labels, np.diff(self.model.starts), strict=True)
            for value in range(width)
        ]
        return pd.DataFrame(np.atleast_2d(self.means), self._index, pd.Index(columns, tupleize_cols=False))

    def __repr__(self) -> str:
        rows = f" in {len(self.means):,} rows" if self.means.ndim == 2 else ""
        error = "exact" if self.exact else f"each +- {self.stderr.max():.3f} at most"
        return f"<marginals of {self.model.n_units:,} units{rows} by {self.method}, {error}>"


@centring.centred(centring.of_marginals)
def marginals(
    model: Model,
    clamp: Any = None,
    *,
    beta: float = 1.0,
    method: Method | None = None,
    n_samples: int | None = None,
    sampler: Sampler | None = None,
    time_limit: float = TIME_LIMIT,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Marginals:
    """What each unit is on average, given `clamp`: exact if that is cheap, and else from `sample`.

    `clamp` maps labels to values. A value per row, a DataFrame, or an array with NaN for free
    units asks a batch of questions. `n_samples` is 4,096 by default, or 256 for each row of a
    batch. Naming a `sampler` implies ``method="sample"``. `time_limit` is for the chains to agree.

    >>> import ebm
    >>> chain = ebm.Model.from_ising({}, {("a", "b"): -0.8, ("b", "c"): -0.8})
    >>> marginals(chain, {"a": [1, -1]})["c"]
    array([ 0.44094483, -0.44094483])
    """
    query = _Query(model, beta, method, n_samples, sampler, time_limit, seed, n_threads, device, progress)
    held = as_clamp(model, clamp)
    means, stderr, name, _ = query.means(np.atleast_2d(held))
    rows = slice(None) if held.ndim == 2 else 0
    index = clamp.index if is_frame(clamp) else None
    return Marginals(model, means[rows], stderr[rows], name, query.converged, index)


@centring.centred(centring.of_data)
def impute(
    model: Model,
    data: Any,
    *,
    fill: Literal["mode", "mean", "draw"] = "mode",
    beta: float = 1.0,
    method: Method | None = None,
    n_samples: int | None = None,
    sampler: Sampler | None = None,
    time_limit: float = TIME_LIMIT,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Any:
    """A copy of `data`, as a float array or a DataFrame, with every NaN filled in from its row.

    "mode" gives a binary, spin or categorical unit its most probable value, and a continuous one its mean.
    Under hard constraints, or where those values contradict each other, the row gets the values that
    are most probable together. "mean" gives two-valued units their means. "draw" takes a row's values
    from their joint distribution, which keeps their spread. For the rest see `marginals`.

    >>> import ebm
    >>> model = ebm.Model.from_ising({}, {("a", "b"): -2.0})
    >>> impute(model, [[1, float("nan")], [float("nan"), -1]])
    array([[ 1.,  1.],
           [-1., -1.]])
    """
    if fill not in ("mode", "mean", "draw"):
        raise ValueError(f'fill must be "mode", "mean" or "draw", not {fill!r}')
    query = _Query(model, beta, method, n_samples, sampler, time_limit, seed, n_threads, device, progress)
    values = as_data(model, data).astype(np.float64)
    missing = np.isnan(values)
    if (gaps := np.flatnonzero(missing.any(axis=1))).size:
        rows = with_hidden(model, values[gaps])
        guesses = query.values(rows, fill)[:, ~model.hidden]
        values[gaps] = np.where(missing[gaps], guesses, values[gaps])
    if not is_frame(data):
        return values
    frame, positions = data.copy(), visible_positions(model, data)
    for column in np.flatnonzero(missing.any(axis=0)):
        frame.isetitem(positions[column], values[:, column])
    return frame


class _Means(NamedTuple):
    values: Array
    stderr: Array
    method: str
    draws: Array | None
    """A few for each row, if it was sampled."""


class _Query:
    """The checked options of one call. Its methods take rows of clamps (n_rows, n_units)."""

    def __init__(
        self,
        model: Model,
        beta: float,
        method: Method | None,
        n_samples: int | None,
        sampler: Sampler | None,
        time_limit: float,
        seed: int | None,
        n_threads: int | None,
        device: str,
        progress: bool | None,
    ) -> None:
        require_model(model)
        if method not in (None, "exact", "sample"):
            raise ValueError(f'method must be "exact", "sample" or None, not {method!r}')
        if method == "exact" and sampler is not None:
            raise ValueError('method="exact" takes no sampler')
        open_device(device, n_threads)
        self.model, self.beta, self.seed = model, non_negative("beta", beta), resolve_seed(seed)
        self.method, self.progress = "sample" if sampler else method, progress
        self.n_samples = None if n_samples is None else whole_number("n_samples", n_samples)
        self.options: dict[str, Any] = {"sampler": sampler, "n_threads": n_threads, "device": device}
        self.solver = exact.Solver(model) if method else exact.Solver(model, max_seconds=EXACT_SECONDS)
        self.time_limit = non_negative("time_limit", time_limit, infinite=True)
        self.converged: bool | None = None if sampler else True

    def means(self, rows: Array, n_kept: int = 0) -> _Means:
        if name := self._exact_method(rows, "marginals"):
            means = self.solver.marginals(beta=self.beta, clamp=rows)
            return _Means(means, np.zeros_like(means), name, None)
        means, stderr = np.empty((2, len(rows), self.model.n_features))
        draws = []
        for some, samples in self._batches(rows):
            draws.append(samples.states[:, samples.states.shape[1] - n_kept :].copy())
            for row, states in enumerate(samples.states, some.start):
                by_chain = states.reshape(-1, samples.n_chains, self.model.n_units).swapaxes(0, 1)
                own = np.array([self._mean_features(chain) for chain in by_chain])
                means[row], stderr[row] = own.mean(axis=0), own.std(axis=0, ddof=1) / np.sqrt(len(own))
                if ancestry := samples.ancestries.get(row - some.start):
                    stderr[row] = np.maximum(stderr[row], ancestry.stderr(self.model.features(states)))
            # A value that is too rare to be drawn still moves the mean.
            unseen = UNSEEN * feature_scales(self.model, self.beta) / samples.states.shape[1]
            stderr[some] = np.hypot(stderr[some], unseen) * np.isnan(rows[some])[:, self.model.unit_of]
        return _Means(means, stderr, "sampling", np.concatenate(draws))

    def values(self, rows: Array, fill: str) -> Array:
        """A value for every unit."""
        if fill == "draw":
            if self._exact_method(rows, "sample"):
                return self.solver.sample(1, beta=self.beta, clamp=rows, seed=self.seed)[:, 0]
            # Some chains of each row start at its modes, and the last one at random.
            return np.concatenate([samples.states[:, -1] for _, samples in self._batches(rows, 1)])
        n_draws = N_CANDIDATES_IF_HARD if can_forbid(self.model) else N_CANDIDATES
        means = self.means(rows, n_draws)
        values = np.where(np.isnan(rows), nearest_states(self.model, means.values), rows)
        doubtful = np.flatnonzero(may_clash(self.model, rows, means.values))
        if fill == "mean" and self.model.n_features == self.model.n_units:
            doubtful = doubtful[:0]
        for run in row_chunks(doubtful.size, n_draws * self.model.n_units // 8):
            some = doubtful[run]
            if means.draws is None:
                draws = self.solver.sample(n_draws, beta=self.beta, clamp=rows[some], seed=self.seed)
            else:
                draws = means.draws[some]
            if not has_hard_tables(self.model):
                clashes = is_atypical(self.solver, self.beta, values[some], draws)
                some, draws = some[clashes], draws[clashes]
            if some.size:
                rivals = np.hstack([draws, self._optima(rows[some])])
                values[some] = most_probable(self.solver, self.beta, values[some], rivals)
        for group in self.model.groups.values():
            if fill == "mean" and group.units.width == 1:
                values[:, group.indices] = means.values[:, group.columns]
        return values

    def _optima(self, rows: Array) -> Array:
        """States of least energy, (n_rows, n, n_units). Only hard constraints are worth annealing for."""
        try:
            return self.solver.ground_state(clamp=rows).state[:, None]
        except exact.TooCostly:
            if not can_forbid(self.model):
                return np.empty((len(rows), 0, self.model.n_units))
            options: dict[str, Any] = self.options | {"sampler": SimulatedAnnealing(), "progress": False}
            return sample(
                self.model, FEWEST_CHAINS, n_chains=FEWEST_CHAINS, clamp=rows, seed=self.seed, **options
            ).states

    def _exact_method(self, rows: Array, task: Any) -> str | None:
        require_distribution(self.model, rows, self.beta)
        try:
            return None if self.method == "sample" else self.solver.method(rows, task=task).name
        except exact.TooCostly:
            if self.method == "exact":
                raise
            return None

    def _mean_features(self, states: Array) -> Array:
        runs = row_chunks(len(states), self.model.n_features)
        return np.sum([self.model.features(states[run]).sum(axis=0) for run in runs], axis=0) / len(states)

    def _batches(self, rows: Array, n_samples: int | None = None) -> Iterator[tuple[slice, Samples]]:
        wanted = n_samples or self.n_samples or (N_SAMPLES if len(rows) == 1 else N_SAMPLES_PER_ROW)
        # Every chain gives the same number of draws.
        n_samples = wanted + -wanted % (FEWEST_CHAINS if n_samples else DEFAULT_CHAINS)
        step = max(1, BATCH_VALUES // (max(n_samples, N_SAMPLES_PER_ROW) * self.model.n_units))
        seconds = self.time_limit * np.clip(step / len(rows), LEAST_SHARE, 1)
        has_one_batch = step >= len(rows)
        with progress_bar("Sampling", not has_one_batch and self.progress) as report:
            for first in range(0, len(rows), step):
                some, seed = slice(first, first + step), int(stream(self.seed, first).generate_state(1)[0])
                samples = sample(
                    self.model,
                    n_samples,
                    beta=self.beta,
                    clamp=rows[some],
                    time_limit=seconds,
                    seed=seed,
                    progress=has_one_batch and self.progress,
                    **self.options,
                )
                self.converged = self.converged and samples.converged
                report(min(1, some.stop / len(rows)))
                yield some, samples
