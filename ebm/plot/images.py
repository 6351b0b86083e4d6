"""Weights and states as images."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from ebm.graph.matrices import couplings
from ebm.graph.model import Model
from ebm.graph.terms import Couplings
from ebm.inference.arguments import require_model
from ebm.inference.samples import Samples
from ebm.models.deep import DBN
from ebm.plot import style
from ebm.runtime.checks import Array, numeric, whole_number

MAX_CELLS = 30_000_000
SMALLEST_IMAGE = 9
SMALLEST_TILE = 16
"""Smaller images are enlarged, so that the line of one pixel between them stays thin."""
GAP_RGBA = (0.75, 0.78, 0.81, 1.0)
VALUES = colormaps["gray_r"].with_extremes(bad=style.SKY)
"""Missing values are light blue."""


def weights(model: Model | DBN, *, ax: Axes | None = None) -> Axes:
    """The weights as a matrix: visible by hidden units for an RBM, else all units by all units.

    Pairs that are not joined are grey. A categorical unit has a row for each category.
    """
    model = _bottom(model)
    hidden = model.hidden[model.unit_of]
    upper = couplings(model)
    rows = columns = np.arange(model.n_features)
    x_label = y_label = "unit"
    if upper.nnz and (hidden[upper.row] != hidden[upper.col]).all():
        rows, columns = rows[~hidden], rows[hidden]
        x_label, y_label = "hidden unit", "visible unit"
    matrix = _matrix(model, rows, columns)
    ax = style.axes(ax, (5.5, 4.5))
    image = ax.imshow(matrix, style.SIGNED, style.symmetric(upper.data), aspect="auto")
    style.colour_bar(ax, image, "weight")
    ax.set(xlabel=x_label, ylabel=y_label)
    labels = model.labels
    for axis, features in ((ax.xaxis, columns), (ax.yaxis, rows)):
        style.name_ticks(axis, [labels[unit] for unit in model.unit_of[features]])
    return ax


def _bottom(model: Model | DBN) -> Model:
    """A DBN is shown by its first layer."""
    model = model.layers[0] if isinstance(model, DBN) else model
    require_model(model)
    return model


def _matrix(model: Model, rows: Array, columns: Array) -> Array:
    """The weights between two sets of features, with NaN where there is no edge."""
    if rows.size * columns.size > MAX_CELLS:
        raise ValueError(f"An image holds {MAX_CELLS:,} weights at most, not {rows.size * columns.size:,}")
    row_of, column_of = np.full((2, model.n_features), -1)
    row_of[rows], column_of[columns] = np.arange(rows.size), np.arange(columns.size)
    # The extra row and column take the weights that were not asked for.
    matrix = np.full((rows.size + 1, columns.size + 1), np.nan)
    upper = couplings(model)
    matrix[row_of[upper.row], column_of[upper.col]] = upper.data
    matrix[row_of[upper.col], column_of[upper.row]] = upper.data
    return matrix[:-1, :-1]


def filters(
    model: Model | DBN, *, shape: tuple[int, int] | None = None, n: int = 64, ax: Axes | None = None
) -> Axes:
    """For each of the first `n` hidden units, its weights from the visible units as an image.

    `shape` is an image's (height, width); by default it is square.
    """
    model = _bottom(model)
    hidden = model.hidden[model.unit_of]
    if hidden.all() or not hidden.any() or not model.parts(Couplings):
        raise ValueError("Filters are weights from visible to hidden units, and this model has none")
    matrix = _matrix(model, np.flatnonzero(hidden), np.flatnonzero(~hidden))
    matrix = np.nan_to_num(matrix[~np.isnan(matrix).all(axis=1)])
    shown = matrix[: whole_number("n", n)]
    images = as_images(shown, shape or _square(shown.shape[1]) or (1, shown.shape[1]))
    ax = style.axes(ax, (5.5, 4.5))
    style.colour_bar(ax, _tile(ax, images, style.SIGNED, style.symmetric(shown)), "weight")
    ax.set_xlabel(f"{len(shown):,} of {len(matrix):,} hidden units, a tile each")
    return ax


def samples(
    drawn: Samples | Any, *, shape: tuple[int, int] | None = None, n: int = 64, ax: Axes | None = None
) -> Axes:
    """The visible units of the first `n` samples, or rows of data: a grid of images of `shape`.

    Without a `shape`, a square number of unnamed units makes square images, and anything else a
    table with a row per sample. The highest value is black.
    """
    rows, labels = visible_rows(drawn)
    shown = rows[: whole_number("n", n)]
    shape = shape or image_shape(rows.shape[1], labels)
    images = as_images(shown, shape) if shape else None
    ax = style.axes(ax, (5.0, 4.5))
    scale = value_scale(rows)
    if images is not None:
        image = _tile(ax, images, VALUES, scale)
        ax.set_xlabel(f"{len(shown):,} of {len(rows):,} samples, a tile each")
    else:
        image = ax.imshow(shown, VALUES, scale, aspect="auto", interpolation="nearest")
        ax.set(xlabel="unit", ylabel="sample")
        ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        style.name_ticks(ax.xaxis, range(rows.shape[1]) if labels is None else labels)
    values = np.unique(shown[~np.isnan(shown)])
    if len(values) > 2:
        style.colour_bar(ax, image, "value")
    elif images is None:
        keys = [Patch(fc=VALUES(scale(value)), ec=style.INK, label=f"{value:g}") for value in values]
        style.legend(ax, handles=keys, title="value", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def visible_rows(drawn: Any) -> tuple[Array, list[Hashable] | None]:
    """Samples or a table as (n_rows, n_visible), and the columns' names if the user chose any."""
    if isinstance(drawn, Samples):
        rows = drawn.visible
        return rows.reshape(-1, rows.shape[-1]), visible_names(drawn.model)
    rows = np.atleast_2d(numeric("samples", drawn))
    if rows.ndim != 2 or not rows.size:
        raise ValueError(f"samples must have shape (n_samples, n_units), not {rows.shape}")
    return rows, list(drawn.columns) if hasattr(drawn, "columns") else None


def visible_names(model: Model) -> list[Hashable] | None:
    if model.data_columns:
        return list(model.data_columns)
    if all(group.own_labels is None for group in model.groups.values() if not group.hidden):
        return None
    return [label for label, is_hidden in zip(model.labels, model.hidden, strict=True) if not is_hidden]


def image_shape(n_columns: int, labels: list[Hashable] | None) -> tuple[int, int] | None:
    """A square, unless the columns are few enough to be shown by name."""
    is_named = labels is not None and n_columns <= style.MOST_TICKS and isinstance(labels[0], str)
    return None if is_named or n_columns < SMALLEST_IMAGE else _square(n_columns)


def value_scale(rows: Array) -> Normalize:
    known = rows[np.isfinite(rows)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
    return Normalize(low, high) if low < high else Normalize(min(low, 0), max(high, 1))


def _square(n_pixels: int) -> tuple[int, int] | None:
    side = math.isqrt(n_pixels)
    return (side, side) if side * side == n_pixels else None


def as_images(rows: Array, shape: tuple[int, int]) -> Array:
    if np.shape(shape) != (2,) or math.prod(shape) != rows.shape[1]:
        raise ValueError(f"shape must be a (height, width) of {rows.shape[1]:,} pixels, not {shape!r}")
    return rows.reshape(len(rows), *shape)


def _tile(ax: Axes, images: Array, colours: Colormap, scale: Normalize) -> AxesImage:
    """Lay the images out in a grid that is about square, with a gap between them."""
    n, height, width = images.shape
    n_columns = min(n, math.ceil(math.sqrt(n * (height + 1) / (width + 1))))
    n_rows = math.ceil(n / n_columns)
    zoom = math.ceil(SMALLEST_TILE / max(height, width))
    tiles = np.full((n_rows * n_columns, height * zoom + 1, width * zoom + 1, 4), GAP_RGBA)
    pixels = ScalarMappable(scale, colours).to_rgba(np.ma.masked_invalid(images.astype(float).ravel()))
    tiles[:n, 1:, 1:] = pixels.reshape(n, height, width, 4).repeat(zoom, axis=1).repeat(zoom, axis=2)
    sheet = tiles.reshape(n_rows, n_columns, *tiles.shape[1:]).swapaxes(1, 2)
    sheet = np.pad(sheet.reshape(n_rows * tiles.shape[1], -1, 4), ((0, 1), (0, 1), (0, 0)), "wrap")
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax.imshow(sheet, colours, scale, interpolation="nearest")
