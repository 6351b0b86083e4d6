"""The verb `log_likelihood`."""

from __future__ import annotations

import math
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from ebm.graph.labels import rows_like
from ebm.graph.model import Model
from ebm.graph.stack import accepts_stack
from ebm.graph.states import as_clamp, as_data, with_hidden
from ebm.inference import centring
from ebm.inference.arguments import require_distribution, require_model
from ebm.inference.estimate import Estimate
from ebm.inference.partition import TIME_LIMIT, TOLERANCE, Method, Sums, warn_if_not_converged
from ebm.kernels.backends import open_device
from ebm.runtime.checks import Array

ROW_TOLERANCE = 0.2
"""Errors average out over many rows, but only while each is small enough to have little bias."""
MAX_EXAMPLES = 1000


@accepts_stack
@centring.centred()
def log_likelihood(
    model: Model,
    data: Any,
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
    """The mean of ``log p(v)`` over the rows of `data`, in nats; `rows` of the result has each one.

    Hidden units and NaN values are summed out: exactly where that is cheap, and else by AIS with
    each row clamped. A forbidden row gets minus infinity. With a `clamp`, which may have a row
    for each row of the data, it is ``log p(v | clamp)``. For the other options see `log_partition`.

    >>> import ebm
    >>> estimate = log_likelihood(ebm.RBM(2, 1), [[0, 1], [0, float("nan")]])
    >>> round(estimate.value, 4), estimate.rows, estimate.exact
    (-1.0397, array([-1.38629436, -0.69314718]), True)
    """
    require_model(model)
    rows, held = as_data(model, data), np.atleast_2d(as_clamp(model, rows_like(clamp, data)))
    hardware = open_device(device, n_threads, executor)
    sums = Sums(model, beta, method, n_sweeps, n_chains, time_limit, seed, hardware, progress)
    require_distribution(model, held, sums.beta)
    if clamp is not None:
        rows = _with_clamp(model, rows, held)
    above = _sum_out(sums, rows)
    examples = _widened(model, rows if len(held) > 1 else rows[_example_rows(above.value)])
    below = sums.log_partition(held, examples)
    if all(group.units.values for group in model.groups.values() if not group.hidden):
        if above.exact and not below.exact:
            below = below.at_least(above.value if len(held) > 1 else log_total(model, rows, above.value))
        above = replace(above, value=np.minimum(above.value, below.value))
    annealed = [part for part in (above, below) if not part.exact]
    by_row = above.value - below.value
    has_reverse = all(part.reverse is not None for part in annealed)
    verdicts = [part.converged for part in annealed]
    estimate = Estimate(
        float(by_row.mean()),
        math.hypot(_stderr_of_mean(above), _stderr_of_mean(below)),
        "AIS" if annealed else below.method,
        ess=min((float(np.mean(part.ess)) for part in annealed), default=None),
        reverse=_reverse_mean(above) - _reverse_mean(below) if annealed and has_reverse else None,
        converged=None if None in verdicts else all(verdicts),
        rows=by_row,
    )
    warn_if_not_converged(estimate)
    return estimate


def _widened(model: Model, rows: Array) -> Array:
    return rows.astype(np.float64) if rows.shape[1] == model.n_units else with_hidden(model, rows)


def _example_rows(log_weights: Array) -> Array:
    """Which rows the search for modes may start from: the heaviest, and an even selection."""
    return np.r_[log_weights.argmax(), 0 : len(log_weights) : 1 + len(log_weights) // MAX_EXAMPLES]


def log_total(model: Model, rows: Array, log_weights: Array) -> float:
    """A lower bound on log Z from discrete rows: the sum over the distinct complete ones, or any other."""
    visible = rows[:, ~model.hidden] if rows.shape[1] == model.n_units else rows
    complete = np.flatnonzero(~np.isnan(visible).any(axis=1))
    distinct = list({(visible[row] + 0.0).tobytes(): row for row in complete}.values())
    return float(max(np.logaddexp.reduce(log_weights[distinct], initial=-np.inf), log_weights.max()))


def _with_clamp(model: Model, data: Array, clamp: Array) -> Array:
    """The data over all units, with the clamped values filled in."""
    if len(clamp) not in (1, len(data)):
        raise ValueError(f"clamp has {len(clamp)} rows, but data has {len(data)}")
    rows = with_hidden(model, data)
    if (clashes := np.argwhere(np.abs(rows - clamp) > 0)).size:
        row, unit = clashes[0]
        raise ValueError(f"Row {row} of the data disagrees with the clamp on the unit {model.labels[unit]!r}")
    return np.where(np.isnan(rows), clamp, rows)


def _sum_out(sums: Sums, rows: Array) -> Estimate:
    """log Z with each row clamped. Exact sums serve every row, or the complete ones, or none."""
    if (estimate := sums.exactly(rows)) is not None:
        return estimate
    model = sums.model
    wide = _widened(model, rows)
    is_easy = ~np.isnan(wide[:, ~model.hidden]).any(axis=1)
    easy = sums.exactly(wide[is_easy]) if 0 < is_easy.sum() < len(wide) else None
    is_easy &= easy is not None
    tolerance = min(ROW_TOLERANCE, TOLERANCE * math.sqrt(len(wide)))
    hard = sums.by_annealing(wide[~is_easy], tolerance=tolerance, time_share=0.5, number=1)
    if easy is None:
        return hard
    return Estimate.gathered([(np.flatnonzero(~is_easy), hard), (np.flatnonzero(is_easy), easy)])


def _reverse_mean(part: Estimate) -> float:
    return float(np.mean(part.value if part.exact else part.reverse))


def _stderr_of_mean(part: Estimate) -> float:
    """Noise averages out over rows; a gap between the two directions does not."""
    noise = float(np.sqrt(np.sum(part.stderr**2))) / len(part.value)
    mean = float(part.value.mean())
    if part.reverse is None or mean == -math.inf:
        return noise
    return max(noise, abs(_reverse_mean(part) - mean) / 2)
