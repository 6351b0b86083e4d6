"""Time series with a conditional RBM (Taylor, Hinton and Roweis, 2007)."""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self, Unpack

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ebm.applications.application import Application, SamplingOptions, learned, python_values, require_known
from ebm.graph.labels import Axis, align, columns_of, is_frame
from ebm.graph.model import Model
from ebm.graph.terms import Block, row_chunks
from ebm.graph.units import Gaussian
from ebm.inference.sampling import sample
from ebm.learning.clusters.finding import SEPARATED, find_clusters
from ebm.learning.data import Dataset
from ebm.learning.fit import fit
from ebm.learning.objectives.conditional import Conditional
from ebm.learning.settings import DEFAULT_BATCH
from ebm.runtime.checks import Array, numeric, whole_number
from ebm.runtime.seeds import resolve_seed, stream
from ebm.samplers.jumps import ModeJumps
from ebm.samplers.local import Gibbs

RIDGE = 1e-2
UPDATES, FEWEST_EPOCHS, MOST_EPOCHS = 4000, 10, 400
BURN_IN = 30
JUMPS = ModeJumps(sweeps_per_jump=2)


@dataclass(eq=False)
class Forecaster(Application):
    """An RBM over the next step of a series, whose biases depend on the `order` steps before it.

    The model has the groups "past", "present" and "h", and learns ``p(present | past)``. The past
    is standardised. The present is what a linear forecast leaves unexplained, also standardised,
    since gradient steps would find that forecast only slowly.

    >>> wave = np.sin(np.arange(300) / 3)
    >>> ahead = Forecaster(order=2).fit(wave, epochs=5, seed=0).forecast(wave, 3, seed=0)
    >>> bool(np.allclose(ahead, np.sin(np.arange(300, 303) / 3), atol=0.02))
    True
    """

    order: int = 5
    n_hidden: int = 32

    model: Model = learned()
    columns: tuple[Hashable, ...] | None = learned()
    mean: Array = learned()
    scale: Array = learned()
    slopes: Array = learned()
    """From the past and a constant 1 to the change in one step, all standardised."""
    spread: Array = learned()
    """The standard deviations of that forecast's errors."""

    def __post_init__(self) -> None:
        self.order = whole_number("order", self.order)
        self.n_hidden = whole_number("n_hidden", self.n_hidden)

    def fit(self, series: Any, **options: Any) -> Self:
        """Train a new model on (n_steps, n_variables). `options` go to `ebm.fit`.

        Windows that hold a NaN are left out, so a row of NaN can part one recording from the next.
        """
        trained = copy.copy(self)
        trained.columns = python_values(series.columns) if is_frame(series) else None
        trained._train(trained._linear_fit(_as_series(series)), options)
        vars(self).update(vars(trained))
        return self

    def _linear_fit(self, values: Array) -> Array:
        """Fit the linear forecast by ridge regression. Returns rows of the past and its scaled errors."""
        n_variables = values.shape[1]
        windows = _windows(values, self.order + 1)
        is_whole = ~np.isnan(windows).any(axis=1)
        n_windows = np.count_nonzero(is_whole)
        least = 2 * (self.order * n_variables + 1)
        if n_windows < least:
            raise ValueError(
                f"An order of {self.order} in {n_variables:,} variables needs {least:,} windows of "
                f"{self.order + 1} steps without a NaN, but series has {n_windows:,}; lower the order"
            )
        self.mean = np.nanmean(values, axis=0)
        self.scale = _or_one(np.nanstd(values, axis=0))
        windows = _windows((values - self.mean) / self.scale, self.order + 1)[is_whole]
        past, present = np.hsplit(windows, [-n_variables])
        terms = np.c_[past, np.ones(len(past))]
        change = present - past[:, -n_variables:]
        self.slopes = np.linalg.solve(terms.T @ terms + RIDGE * np.eye(terms.shape[1]), terms.T @ change)
        errors = present - self._linear(past)
        self.spread = errors.std(axis=0)
        return np.c_[past, errors / _or_one(self.spread)]

    def _linear(self, past: Array) -> Array:
        return past[:, -len(self.mean) :] + past @ self.slopes[:-1] + self.slopes[-1]

    def _train(self, rows: Array, options: dict[str, Any]) -> None:
        self.model = model = Model()
        past = model.add_units("past", self.order * len(self.mean), Gaussian())
        present = model.add_units("present", len(self.mean), Gaussian())
        hidden = model.add_units("h", self.n_hidden, hidden=True)
        for pair in ((present, hidden), (past, hidden), (past, present)):
            model.connect(*pair)
        epochs = int(np.clip(UPDATES // math.ceil(len(rows) / DEFAULT_BATCH), FEWEST_EPOCHS, MOST_EPOCHS))
        sampler = Conditional(given=past, k=5)
        if find_clusters(model, Dataset(model, rows), sampler.free_units(model)):
            sampler = Conditional(given=past, k=2, sampler=JUMPS)
        defaults: dict[str, Any] = {"sampler": sampler, "epochs": epochs}
        self.history = fit(model, rows, **defaults | options)

    def simulate(
        self, series: Any, n_steps: int = 1, n_paths: int = 256, **options: Unpack[SamplingOptions]
    ) -> Array:
        """Random continuations of `series`: (n_paths, n_steps, n_variables), in the column order of `fit`.

        The `options`, here and in `predict`, are `seed`, `n_threads` and `device`.
        """
        require_known(options)
        recent = self._standardised(series)[-self.order :]
        if len(recent) < self.order or np.isnan(recent).any():
            raise ValueError(f"series must end in {self.order} steps without a NaN")
        past = np.tile(recent.ravel(), (whole_number("n_paths", n_paths), 1))
        steps = []
        for step in range(whole_number("n_steps", n_steps)):
            steps.append(self._draw(past, 1, step, options)[:, 0])
            past = np.c_[past[:, len(self.mean) :], steps[-1]]
        return self._in_units_of(series, np.stack(steps, axis=1))

    def forecast(
        self, series: Any, n_steps: int = 1, n_paths: int = 256, **options: Unpack[SamplingOptions]
    ) -> Array:
        """The expected next `n_steps` of `series`: the mean of `simulate`."""
        return self.simulate(series, n_steps, n_paths, **options).mean(axis=0)

    def predict(self, series: Any, n_samples: int = 128, **options: Unpack[SamplingOptions]) -> Array:
        """Each step of `series` as forecast from the steps before it; NaN where too few are known."""
        require_known(options)
        values = self._standardised(series)
        n_samples = whole_number("n_samples", n_samples)
        expected = np.full(values.shape, np.nan)
        past = _windows(values[:-1], self.order)
        known = np.flatnonzero(~np.isnan(past).any(axis=1))
        for chunk in row_chunks(len(known), n_samples * self.model.n_units // 8):
            draws = self._draw(past[known[chunk]], n_samples, chunk.start, options)
            expected[known[chunk] + self.order] = draws.mean(axis=1)
        return self._in_units_of(series, expected)

    def _in_units_of(self, series: Any, standardised: Array) -> Array:
        values = self.mean + self.scale * standardised
        return values if np.ndim(series) == 2 else values[..., 0]

    def _draw(self, past: Array, n_samples: int, stream_number: int, options: SamplingOptions) -> Array:
        """The next standardised step after each row of `past`: (n_rows, n_samples, n_variables)."""
        seeds = stream(resolve_seed(options.get("seed")), stream_number)
        samples = sample(
            self.model,
            n_samples,
            clamp={self.model.groups["past"]: past},
            sampler=JUMPS if self._has_modes() else Gibbs(),
            n_chains=min(n_samples, 8),
            burn_in=BURN_IN,
            thin=2,
            progress=False,
            **options | {"seed": int(seeds.generate_state(1)[0])},
        )
        present = samples.states[..., self.model.groups["present"].indices]
        return self._linear(past)[:, None] + self.spread * present

    def _has_modes(self) -> bool:
        """Whether a hidden unit moves the present so far that Gibbs chains would rarely switch it."""
        weights = self.model.parts(Block)[0].parameters
        variance = self.model.groups["present"].variance
        assert variance is not None
        return bool((variance.parameters @ weights**2).max() > SEPARATED**2)

    def _standardised(self, series: Any) -> Array:
        values = _as_series(columns_of("series", series, Axis.of_size(len(self.mean), self.columns)))
        if values.shape[1] != len(self.mean):
            raise ValueError(f"series must have {len(self.mean):,} variables, not {values.shape[1]:,}")
        return (values - self.mean) / self.scale


def _as_series(series: Any) -> Array:
    if is_frame(series) and (other := list(series.select_dtypes(exclude=["number", "bool"]).columns)):
        raise ValueError(f"The column {other[0]!r} of series does not hold numbers; make dates the index")
    values = numeric("series", align("series", series)).astype(np.float64)
    if values.ndim not in (1, 2) or not values.size or np.isinf(values).any():
        raise ValueError(f"series must be finite or NaN, of shape (n_steps, n_variables), not {values.shape}")
    return values.reshape(len(values), -1)


def _windows(values: Array, length: int) -> Array:
    """Every run of `length` steps as one row, the oldest step first."""
    width = length * values.shape[1]
    if values.size < width:
        return np.empty((0, width))
    return sliding_window_view(values.ravel(), width)[:: values.shape[1]]


def _or_one(deviations: Array) -> Array:
    return np.where(deviations > 0, deviations, 1.0)
