"""The comparison's figures. Each is one panel, so that the page can stack them on a phone."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ebm import plot
from ebm.plot import style
from ebm.plot.curves import draw_curves
from ebm.plot.layouts import links
from ebm.runtime.checks import Array
from ebm.teaching import datasets
from ebm.teaching.experiments import Dependence, TrainedMachine
from ebm.teaching.results import Results

PANEL, SQUARE, WIDE = (4.6, 3.3), (3.7, 3.3), (7.5, 3.5)
KL, SMALLEST_KL = "KL divergence (nats)", 1e-4
MOST_PATTERNS = 14


def draw(results: Results) -> dict[str, Figure]:
    figures: dict[str, Figure] = {}

    def panel(name: str, size: tuple[float, float] = PANEL) -> Axes:
        figures[name] = Figure(size, layout="constrained")
        return figures[name].subplots()

    largest = max(np.abs(links(run.model).weight).max() for run in results.machines.values())
    for name, run in results.machines.items():
        plot.graph(run.model, max_weight=largest, ax=panel(f"graph: {name}", SQUARE))
    limit = max(0.05, *(found.strongest for found in results.dependence.values()))
    for name, found in results.dependence.items():
        _correlation(panel(f"dependence: {name}", SQUARE), found, limit)
    for x in ("updates", "seconds"):
        _divergence(panel(f"kl by {x}"), results.machines, x)
    _bars(panel("probabilities", WIDE), results.machines, results.data)
    _divergence(panel("parity kl"), results.parity, "updates", is_log=False).set_ylim(bottom=0)
    _bars(panel("parity probabilities"), results.parity, datasets.parity())
    _divergence(panel("gradient kl"), results.gradients, "updates")
    errors = {name: (run.updates, run.reconstruction_error) for name, run in results.gradients.items()}
    draw_curves(style.chart(panel("gradient reconstruction"), "updates", "reconstruction error"), errors)
    times = {name: (cost.sizes, 1000 * cost.seconds) for name, cost in results.cost.items()}
    _growth(panel("cost in seconds"), times, "milliseconds per update")
    stages = {name: (cost.sizes, cost.stages) for name, cost in results.cost.items()}
    _growth(panel("cost in stages"), stages, "steps that wait for each other")
    return figures


def _correlation(ax: Axes, found: Dependence, limit: float) -> None:
    matrix = np.where(np.eye(len(found.correlation)), np.nan, found.correlation)
    image = ax.imshow(matrix, style.SIGNED, vmin=-limit, vmax=limit)
    for (row, column), value in np.ndenumerate(matrix):
        if row != column:
            colour = "white" if abs(value) > limit / 2 else style.INK
            text = f"{value:z.2f}".replace("0.", ".")
            ax.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
    for axis in (ax.xaxis, ax.yaxis):
        style.name_ticks(axis, [("h", unit) for unit in range(len(matrix))])
        axis.set_label_text("hidden unit")
    style.colour_bar(ax, image, "correlation, given the row")


def _divergence(ax: Axes, runs: dict[str, TrainedMachine], x: str, is_log: bool = True) -> Axes:
    curves = {name: (getattr(run, x), np.maximum(run.kl, SMALLEST_KL)) for name, run in runs.items()}
    draw_curves(style.chart(ax, x, KL), curves)
    if is_log:
        _log_scale(ax)
    return ax


def _bars(ax: Axes, runs: dict[str, TrainedMachine], data: datasets.Patterns) -> None:
    models = {name: run.model for name, run in runs.items()}
    plot.probabilities(models, data.table, n=MOST_PATTERNS, ax=ax)


def _growth(ax: Axes, curves: dict[str, tuple[Array, Array]], label: str) -> None:
    draw_curves(style.chart(ax, "visible units (and as many hidden)", label), curves)
    sizes = next(iter(curves.values()))[0]
    ax.set_xscale("log")
    ax.set_xticks(sizes, map(str, sizes))
    ax.set_xticks([], minor=True)
    _log_scale(ax)


def _log_scale(ax: Axes) -> None:
    """With plain numbers, and enough of them however narrow the range is."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())
