"""Every state of a small model at once, computed exactly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from ebm.graph.model import Model
from ebm.graph.states import as_data, with_hidden
from ebm.inference import exact
from ebm.inference.arguments import require_model
from ebm.plot import style
from ebm.runtime.checks import Array, whole_number

MAX_STATES = 4096
FEW_STATES = 32
"""Up to here, a landscape shows every move and names every state."""


def visible_values(model: Model) -> list[tuple[float, ...]]:
    """The values that each visible unit can take, if all their combinations can be listed."""
    require_model(model)
    groups = list(model.groups.values())
    values = [groups[number].units.values or () for number in model.group_of[~model.hidden]]
    if not values or not all(values):
        raise ValueError("This plot lists every state, so it needs visible units, all of them discrete")
    if len(values) > MAX_STATES or math.prod(map(len, values)) > MAX_STATES:
        raise ValueError(
            f"This plot lists every state, {MAX_STATES:,} at most (12 binary units); "
            f"the model has {len(values):,} visible units"
        )
    return values


def pattern(state: Array, is_signed: bool) -> str:
    """A state in few characters: 0110, or arrows for spins."""
    if is_signed:
        return "".join("↑" if value > 0 else "↓" for value in state)
    return ("" if np.isin(state, range(10)).all() else " ").join(f"{value:g}" for value in state)


def landscape(model: Model, *, ax: Axes | None = None) -> Axes:
    """The energy of every state, against how many units differ from a lowest state.

    Lines are moves of one unit: all of them up to 32 states, and past that each state's steepest
    way down. From a local minimum no such move leads down. Hidden units are summed out, which
    gives the free energy. The limit is 4,096 visible states.
    """
    values = visible_values(model)
    states = np.array(list(itertools.product(*values)))
    has_hidden = model.hidden.any()
    if has_hidden:
        energy = -exact.log_partition(model, clamp=with_hidden(model, states))
    else:
        energy = model.energy(states)
    allowed = np.isfinite(energy)
    neighbours = _neighbours([len(own) for own in values])
    if not allowed.any():
        raise ValueError("The model forbids every state")
    lowest = neighbours[np.arange(len(states)), energy[neighbours].argmin(axis=1)]
    is_minimum = allowed & (energy <= energy[lowest] + 1e-9 * np.abs(energy[allowed]).max())
    distance = (states != states[energy.argmin()]).sum(axis=1)
    points = np.column_stack([distance + _dodge(distance), energy])

    is_small = len(states) <= FEW_STATES
    targets = neighbours if is_small else lowest[:, None]
    moves = np.stack(np.broadcast_arrays(np.arange(len(states))[:, None], targets), axis=-1).reshape(-1, 2)
    moves = moves[allowed[moves].all(axis=1) & (is_small | ~is_minimum[moves[:, 0]])]
    ax = style.chart(ax, "units that differ from the lowest state", "free energy" if has_hidden else "energy")
    ax.grid(False)
    width = 1 if is_small else 0.4
    ax.add_collection(LineCollection(list(points[moves]), colors=style.PALE, linewidths=width))
    size = float(np.clip(1500 / len(states), 3, 36))
    others, minima = points[allowed & ~is_minimum].T, points[is_minimum].T
    ax.scatter(others[0], others[1], s=size, color=style.BLUE, lw=0, label="state", zorder=2)
    ax.scatter(minima[0], minima[1], s=60, color=style.RED, marker="v", label="local minimum", zorder=3)
    is_signed = all(own == (-1, 1) for own in values)
    for state in np.flatnonzero(allowed) if is_small else ():
        name = pattern(states[state], is_signed)
        ax.annotate(name, points[state], (0, -13), textcoords="offset points", ha="center", fontsize=8)
    ax.xaxis.set_major_locator(MaxNLocator(13, integer=True))
    ax.margins(0.08, 0.14)
    style.legend(ax, ncols=2, loc="upper center", borderaxespad=0)
    return ax


def _neighbours(sizes: list[int]) -> Array:
    """For each state, in the order of `itertools.product`, those that differ from it in one unit."""
    number = np.arange(math.prod(sizes)).reshape(sizes)
    shifted = (np.roll(number, step, axis) for axis, size in enumerate(sizes) for step in range(1, size))
    return np.column_stack([others.ravel() for others in shifted])


def _dodge(distance: Array) -> Array:
    """Offsets that set states of one distance side by side."""
    offsets = np.zeros(len(distance))
    for level in np.unique(distance):
        count = np.count_nonzero(distance == level)
        offsets[distance == level] = 0.8 * ((np.arange(count) + 0.5) / count - 0.5)
    return offsets


def probabilities(
    model: Model | Mapping[str, Model],
    data: Any = None,
    *,
    beta: float = 1.0,
    n: int = 16,
    ax: Axes | None = None,
) -> Axes:
    """The exact probability of each visible state, for one model or several by name.

    `data`, which is rows or `Samples`, adds how often each state occurs in it. Of more than `n`
    states, the likeliest are shown (those of the data, if given), and the others as one sum.
    """
    models = dict(model) if isinstance(model, Mapping) else {"model": model}
    kinds = {tuple(visible_values(each)) for each in models.values()}
    if len(kinds) != 1:
        raise ValueError("probabilities takes one model, or several with the same visible units")
    values = kinds.pop()
    states = np.array(list(itertools.product(*values)))
    series = []
    if data is not None:
        rows = as_data(next(iter(models.values())), getattr(data, "visible", data))
        if np.isnan(rows).any():
            raise ValueError("data has missing values, so its states cannot be counted")
        places = [(column[:, None] == own).argmax(axis=1) for column, own in zip(rows.T, values, strict=True)]
        counts = np.bincount(np.ravel_multi_index(places, list(map(len, values))), minlength=len(states))
        series.append(("samples" if hasattr(data, "visible") else "data", counts / len(rows), style.GREY))
    for number, (name, each) in enumerate(models.items()):
        shares = np.exp(exact.log_likelihood(each, states, beta=beta))
        series.append((str(name), shares, style.line(number)["color"]))

    shown = np.arange(len(states))
    if len(states) > whole_number("n", n):
        shown = np.argsort(-series[0][1], kind="stable")[: min(int(n), np.count_nonzero(series[0][1]))]
    is_signed = all(own == (-1, 1) for own in values)
    names = [pattern(state, is_signed) for state in states[shown]]
    if len(shown) < len(states):
        names.append("all others")
    ax = style.chart(ax, "state" if data is None else "state of the visible units", "probability")
    width = 0.8 / len(series)
    for number, (name, shares, colour) in enumerate(series):
        heights = np.append(shares[shown], max(0.0, 1 - shares[shown].sum()))[: len(names)]
        ax.bar(np.arange(len(names)) + width * (number + 0.5) - 0.4, heights, width, color=colour, label=name)
    angle = 90 if len(names) * max(map(len, names)) > 32 else 0
    ax.set_xticks(range(len(names)), names, rotation=angle, family="monospace", fontsize="small")
    if len(series) > 1:
        ax.margins(y=0.2)
        style.legend(ax, ncols=4, loc="upper center", borderaxespad=0, columnspacing=1, handlelength=1)
    return ax
