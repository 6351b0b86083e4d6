"""How training, annealing and sampling went."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ebm.inference import diagnostics
from ebm.inference.samples import Samples
from ebm.learning.history import History
from ebm.plot import style
from ebm.runtime.checks import Array, whole_number

METRICS = {
    "epoch": "epoch",
    "updates": "updates",
    "seconds": "seconds",
    "learning_rate": "learning rate",
    "reconstruction_error": "reconstruction error",
    "validation_log_likelihood": "validation log-likelihood (nats per row)",
}
FEW_POINTS = 30


def training(
    history: History | list[History] | Mapping[str, History],
    *,
    metric: str | None = None,
    x: str = "epoch",
    ax: Axes | None = None,
) -> Axes:
    """A metric of `fit` against "epoch", "updates" or "seconds", for one run or several by name.

    The default is the validation log-likelihood if it was measured, else the reconstruction error.
    A list, as a DBN's training returns, gives a curve for each layer.
    """
    if isinstance(history, list):
        history = {f"layer {number}": layer for number, layer in enumerate(history, 1)}
    runs = _by_name(history)
    for run in runs.values():
        if not isinstance(run, History):
            raise TypeError(f"training takes what ebm.fit returns, or a dict of it; not {type(run).__name__}")
    if metric is None:
        is_scored = all(np.isfinite(run["validation_log_likelihood"]).any() for run in runs.values())
        metric = "validation_log_likelihood" if is_scored else "reconstruction_error"
    for name in (metric, x):
        if name not in METRICS:
            raise ValueError(f"The metrics are {', '.join(METRICS)}; not {name!r}")
    if any(np.isnan(run[metric]).all() for run in runs.values()):
        raise ValueError(f"{metric} was not measured; give ebm.fit some validation data")
    curves = {name: (run[x], run[metric]) for name, run in runs.items()}
    return draw_curves(style.chart(ax, METRICS[x], METRICS[metric], is_counted=x != "seconds"), curves)


def annealing(run: Any, *, ax: Axes | None = None) -> Axes:
    """The progress of a search, or of several by name.

    For a result of `ebm.minimize`, that is the best so far against seconds. For an `ebm.trace`,
    it is the energy after every update.
    """
    runs = _by_name(run)
    if all(hasattr(each, "sweeps") for each in runs.values()):
        curves = {name: (each.sweeps, each.energies) for name, each in runs.items()}
        return draw_curves(style.chart(ax, "sweep", "energy"), curves, is_stepped=True)
    if not all(isinstance(getattr(each, "trace", None), np.ndarray) for each in runs.values()):
        raise TypeError("annealing takes what ebm.minimize or ebm.trace returns, or a dict of one kind")
    curves = {}
    for name, each in runs.items():
        # The last improvement stands until the search ends.
        points = np.vstack([each.trace, *([max(each.seconds, at), best] for at, best in each.trace[-1:])])
        curves[name] = points[:, 0], points[:, 1]
    quantity = "objective" if all(hasattr(each, "objective") for each in runs.values()) else "energy"
    return draw_curves(style.chart(ax, "seconds", f"best {quantity} so far"), curves, is_stepped=True)


def mixing(
    samples: Samples, values: ArrayLike | None = None, *, n_chains: int = 4, ax: Axes | None = None
) -> Axes:
    """A value per sample (by default the energy) along the first `n_chains` chains.

    Chains that mix well overlap. The title gives R-hat and the effective size of all the chains.
    """
    draws = _by_chain(samples, values)
    shown = draws[: whole_number("n_chains", n_chains)]
    ax = style.chart(ax, "draw", "energy" if values is None else "value", is_counted=True)
    for number, chain in enumerate(shown):
        ax.plot(chain, label=f"chain {number}", color=style.line(number)["color"], linewidth=1.1)
    ax.margins(y=0.2)
    style.legend(ax, ncols=4, loc="upper center", columnspacing=1)
    worth = f"{draws.size:,} draws are worth {diagnostics.ess(draws):,.0f}"
    ax.set_title(f"R-hat {diagnostics.r_hat(draws):.2f}; {worth}", fontsize="medium")
    return ax


def autocorrelation(
    samples: Samples | Mapping[str, Samples],
    values: ArrayLike | None = None,
    *,
    n_lags: int = 50,
    ax: Axes | None = None,
) -> Axes:
    """How long chains remember a value (by default the energy), for one run or several by name.

    The mean is that of all chains, so chains that are stuck apart never seem to forget.
    """
    curves = {}
    for name, each in _by_name(samples).items():
        draws = _by_chain(each, values)
        centred = draws - draws.mean()
        lags = np.arange(min(whole_number("n_lags", n_lags), draws.shape[1] // 2) + 1)
        products = np.array([(centred[:, lag:] * centred[:, : draws.shape[1] - lag]).mean() for lag in lags])
        curves[name] = lags, products / products[0] if products[0] else np.ones(len(lags))
    label = "autocorrelation of the energy" if values is None else "autocorrelation"
    ax = style.chart(ax, "lag (draws)", label, is_counted=True)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    return draw_curves(ax, curves)


def draw_curves(ax: Axes, curves: Mapping[str, tuple[Array, Array]], is_stepped: bool = False) -> Axes:
    """Add a line for each name, leaving out points that are NaN."""
    for name, (x, y) in curves.items():
        known = ~np.isnan(y)
        ax.plot(
            x[known],
            y[known],
            label=name or None,
            drawstyle="steps-post" if is_stepped else "default",
            marker="." if known.sum() <= FEW_POINTS else "",
            **style.line(sum(not str(line.get_label()).startswith("_") for line in ax.lines)),
        )
    if any(curves):
        style.legend(ax)
    return ax


def _by_name(runs: Any) -> dict[str, Any]:
    if isinstance(runs, Mapping) and not runs:
        raise ValueError("There is nothing to plot: the dict of runs is empty")
    return {str(name): run for name, run in runs.items()} if isinstance(runs, Mapping) else {"": runs}


def _by_chain(samples: Samples, values: ArrayLike | None) -> Array:
    if not isinstance(samples, Samples):
        raise TypeError(f"This plot takes what ebm.sample returns, not {type(samples).__name__}")
    draws = samples.by_chain(values).astype(float)
    if draws.ndim != 2:
        raise ValueError("This plot takes one number per sample, and no batch of clamps")
    if draws.shape[1] < diagnostics.MIN_DRAWS:
        raise ValueError(
            f"Each chain has {draws.shape[1]} draws, and this plot needs {diagnostics.MIN_DRAWS}; "
            "take more samples or fewer chains"
        )
    return draws
