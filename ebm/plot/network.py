"""A model drawn as its graph."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from ebm.graph.model import Model
from ebm.graph.states import as_states
from ebm.graph.terms import Couplings
from ebm.inference.arguments import require_model
from ebm.models.deep import DBN
from ebm.models.deep.joint import undirected
from ebm.plot import layouts, style
from ebm.plot.layouts import GraphLayout, Links
from ebm.runtime.checks import Array, non_negative

MOST_EDGES, MOST_LATTICE_EDGES, MOST_NAMES, LONGEST_INSIDE = 3000, 40_000, 40, 4
STUB = 0.45
"""An edge that wraps around a lattice is drawn as this much of a step at either end."""
HIDDEN_FILL = "#FCE3B0"


def graph(
    model: Model | DBN,
    *,
    state: Any = None,
    layout: str | Mapping[Any, Any] | None = None,
    max_weight: float | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw units as circles, weights as lines and factors as squares.

    Positive weights are blue, negative ones red, and large ones thick. With a `state`, units that
    are on are dark. `layout` is "layers", "lattice", "circle", "spring" or a mapping from label to
    (x, y); by default it is the first of these that suits the graph. Of more than 3,000 weights
    only the strongest are drawn, and the title says so. Arrows mark the directed layers of a DBN.
    `max_weight` is the end of the colour scale: give several graphs the same one to compare them.
    """
    n_directed = len(model.generators) if isinstance(model, DBN) else 0
    model = undirected(model.generators, model.top) if isinstance(model, DBN) else model
    require_model(model)
    n_weights = sum(part.n_pairs for part in model.parts(Couplings))
    if model.n_units > layouts.MAX_UNITS or n_weights > layouts.MAX_WEIGHTS:
        raise ValueError(
            f"A graph is drawn for {layouts.MAX_UNITS:,} units and {layouts.MAX_WEIGHTS:,} weights at most, "
            f"not {model.n_units:,} and {n_weights:,}; use ebm.plot.weights"
        )
    edges = layouts.links(model)
    placed = layouts.arrange(model, edges, layout)
    fills = np.where(model.hidden, HIDDEN_FILL, "white") if state is None else state_fills(model, state)
    ax = style.axes(ax, (5.5, 4.5))
    _draw_edges(ax, edges, placed, max_weight, legend)
    _draw_factors(ax, model, placed.xy)
    diameter = _diameter(placed.xy) * (0.55 if placed.name == "lattice" else 1)
    circles = EllipseCollection(
        diameter,
        diameter,
        0,
        units="xy",
        offsets=placed.xy,
        offset_transform=ax.transData,
        facecolors=fills,
        edgecolors=np.where(model.hidden, style.ORANGE, style.INK),
        linewidths=min(1.4, 60 / model.n_units + 0.2),
        zorder=3,
        gid="units",
    )
    ax.add_collection(circles)
    ax.update_datalim([placed.xy.min(axis=0) - diameter, placed.xy.max(axis=0) + diameter])
    if model.n_units <= MOST_NAMES and placed.name != "lattice":
        _write_names(ax, model, placed, diameter, is_inside=state is None)
    if placed.name == "layers":
        _draw_arrows(ax, placed.xy, diameter, n_directed)
    if legend and model.hidden.any():
        marks = [
            Line2D([], [], ls="", marker="o", mfc="white", mec=style.INK, label="visible"),
            Line2D([], [], ls="", marker="o", mfc=HIDDEN_FILL, mec=style.ORANGE, label="hidden"),
        ]
        style.legend(ax, handles=marks, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0.02))
    ax.set_aspect("equal")
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def _draw_arrows(ax: Axes, xy: Array, diameter: float, count: int) -> None:
    left = xy[:, 0].min() - diameter
    for low, high in itertools.pairwise(np.unique(xy[:, 1])[: count + 1]):
        arrow = {"arrowstyle": "-|>", "color": style.INK, "shrinkA": 6, "shrinkB": 6}
        ax.annotate("", (left, low), (left, high), arrowprops=arrow, annotation_clip=False)


def state_fills(model: Model, state: Any) -> Array:
    """A colour for each unit: from white at its lowest value to dark at its highest."""
    values = as_states(model, state, "state").astype(float)
    if values.ndim != 1:
        raise ValueError(f"state must be one state, not {len(values)}")
    for group in model.groups.values():
        own = values[group.indices]
        span = group.units.values or own
        values[group.indices] = (own - min(span)) / (max(span) - min(span) or 1)
    white, dark = to_rgba_array(["white", style.INK])
    return white + values[:, None] * (dark - white)


def _diameter(xy: Array) -> float:
    if len(xy) < 2:
        return 1.0
    gap = np.median(KDTree(xy).query(xy, k=2)[0][:, 1])
    extent = np.ptp(xy, axis=0).max() or 1.0
    return float(np.clip(0.8 * gap, 0.006 * extent, 0.14 * extent))


def _draw_edges(ax: Axes, edges: Links, placed: GraphLayout, max_weight: float | None, has_bar: bool) -> None:
    is_lattice = placed.name == "lattice"
    kept = np.argsort(np.abs(edges.weight))[-(MOST_LATTICE_EDGES if is_lattice else MOST_EDGES) :]
    if len(kept) < len(edges.weight):
        ax.set_title(f"the {len(kept):,} strongest of {len(edges.weight):,} weights", fontsize="medium")
    start, end, weight = placed.xy[edges.first[kept]], placed.xy[edges.second[kept]], edges.weight[kept]
    if is_lattice:
        step = end - start
        wraps = ((np.abs(step) == np.ptp(placed.xy, axis=0)) & (np.abs(step) > 1)).any(axis=1)
        stub, far_end = STUB * np.sign(step[wraps]), end[wraps]
        end[wraps] = start[wraps] - stub
        start, end = np.concatenate([start, far_end]), np.concatenate([end, far_end + stub])
        weight = np.concatenate([weight, weight[wraps]])
    limit = weight if max_weight is None else non_negative("max_weight", max_weight)
    scale = style.symmetric(limit)
    size = np.minimum(np.abs(weight) / scale.vmax, 1)
    # The scale's white middle would hide weak edges, and the point is to show which exist.
    colours = np.where(size[:, None] < 0.1, to_rgba_array(style.PALE), style.SIGNED(scale(weight)))
    thickest = float(np.clip((40 if is_lattice else 24) / np.sqrt(len(weight) + 1), 0.6, 3))
    widths = thickest * (0.25 + 0.75 * size)
    ax.add_collection(LineCollection(list(np.stack([start, end], axis=1)), colors=colours, linewidths=widths))
    if has_bar and weight.any():
        style.colour_bar(ax, ScalarMappable(scale, style.SIGNED), "weight")


def _draw_factors(ax: Axes, model: Model, xy: Array) -> None:
    if not (scopes := layouts.scopes(model)):
        return
    # Off centre, so that the factor of a single unit is not hidden behind it.
    centres = np.array([xy[scope].mean(axis=0) for scope in scopes])
    centres[[len(scope) == 1 for scope in scopes]] += 0.7 * _diameter(xy)
    spokes = [(centre, xy[unit]) for centre, scope in zip(centres, scopes, strict=True) for unit in scope]
    ax.add_collection(LineCollection(spokes, colors=style.GREY, linewidths=0.8, linestyles=":"))
    size = min(40, 2000 / len(scopes))
    ax.scatter(centres[:, 0], centres[:, 1], marker="s", s=size, color=style.GREEN, zorder=2)


def _write_names(ax: Axes, model: Model, placed: GraphLayout, diameter: float, is_inside: bool) -> None:
    xy = placed.xy
    names = [style.short_name(label) for label in model.labels]
    font: dict[str, Any] = {"fontsize": 8 if len(names) <= 20 else 6.5, "parse_math": False, "zorder": 4}
    for at, name in zip(xy, names, strict=True):
        if is_inside and len(name) <= LONGEST_INSIDE:
            ax.text(at[0], at[1], name, ha="center", va="center_baseline", color=style.INK, **font)
            continue
        is_slanted = placed.name == "layers" and at[1] == 0 and max(map(len, names)) > LONGEST_INSIDE
        outward = at if placed.name == "circle" else np.array([0, 1 if at[1] > xy[:, 1].min() else -1])
        x, y = at + 0.65 * diameter * outward
        across = "right" if is_slanted or outward[0] < -0.2 else "left" if outward[0] > 0.2 else "center"
        down = "top" if outward[1] < -0.5 else "bottom" if outward[1] > 0.5 else "center"
        angle = 35 if is_slanted else 0
        ax.text(x, y, name, ha=across, va=down, rotation=angle, rotation_mode="anchor", **font)
        ax.update_datalim([(x, y) + outward * diameter * min(0.2 * len(name), 1.5)])
