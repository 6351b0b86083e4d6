"""The look that all plots share. Nothing here changes Matplotlib's global settings."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from ebm.graph.display import name_of
from ebm.runtime.checks import Array

BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
"""From the palette of Okabe and Ito, which stays distinct in the common kinds of colour blindness."""
INK, GREY, PALE = "#22272E", "#8C959F", "#D8DEE4"

SIGNED_COLOURS = ["#8F3500", RED, "#F7F7F7", BLUE, "#003C5F"]
SIGNED = LinearSegmentedColormap.from_list("signed", SIGNED_COLOURS).with_extremes(bad=PALE)
LINES = list(zip((BLUE, ORANGE, GREEN, PURPLE, RED, SKY), ("-", "--", "-.", ":", "-", "--"), strict=True))
LONGEST_NAME, MOST_TICKS = 16, 32


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    return ax


def chart(ax: Axes | None, x_label: str, y_label: str, *, is_counted: bool = False) -> Axes:
    """Labelled axes for lines or bars. If x `is_counted`, its ticks are whole numbers."""
    ax = axes(ax)
    if is_counted:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color=PALE, linewidth=0.6)
    return ax


def line(number: int) -> dict[str, Any]:
    """The style of the curve with this number. Dashes tell curves apart without colour."""
    colour, dashes = LINES[number % len(LINES)]
    return {"color": colour, "linestyle": dashes, "linewidth": 2}


def legend(ax: Axes, **placement: Any) -> None:
    for text in ax.legend(frameon=False, fontsize="small", **placement).get_texts():
        text.set_parse_math(False)


def short_name(label: Hashable) -> str:
    name = name_of(label)
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def name_ticks(axis: Axis, labels: Sequence[Hashable]) -> None:
    """A tick with its name for each label, or numbered ticks if there are many."""
    if len(labels) > MOST_TICKS:
        axis.set_major_locator(MaxNLocator("auto", integer=True))
        return
    names = [short_name(label) for label in labels]
    is_crowded = isinstance(axis, XAxis) and max(map(len, names)) * len(names) > 40
    angle = 90 if is_crowded else 0
    axis.set_ticks(range(len(names)), names, parse_math=False, fontsize="small", rotation=angle)


def symmetric(values: Array | float) -> Normalize:
    """A colour scale with zero in the middle."""
    limit = float(np.abs(values).max(initial=0)) or 1.0
    return Normalize(-limit, limit)


def colour_bar(ax: Axes, drawn: ScalarMappable, label: str) -> None:
    bar = ax.figure.colorbar(drawn, ax=ax, label=label, shrink=0.7, aspect=25)
    bar.ax.spines["outline"].set_visible(False)
