"""Travelling salesman problems, symmetric or not, in the format of TSPLIB."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ebm.io.text import Lines, quote
from ebm.problems import Problem, tsp
from ebm.problems.tours import MAX_CITIES
from ebm.runtime.checks import Array

EARTH_RADIUS, PI = 6378.388, 3.141592
"""The format's own values, on which its published optima rest."""


def _nearest(distance: Array) -> Array:
    return np.floor(distance + 0.5)


def _euclidean(a: Array, b: Array, divisor: float = 1.0) -> Array:
    return np.sqrt(((a - b) ** 2).sum(axis=0) / divisor)


def _geographic(a: Array, b: Array) -> Array:
    """Coordinates are degrees, with minutes after the point."""
    (lat_a, lon_a), (lat_b, lon_b) = (PI * (np.trunc(x) + 5 * (x - np.trunc(x)) / 3) / 180 for x in (a, b))
    east = np.cos(lon_a - lon_b)
    cosine = ((1 + east) * np.cos(lat_a - lat_b) - (1 - east) * np.cos(lat_a + lat_b)) / 2
    return np.floor(EARTH_RADIUS * np.arccos(np.clip(cosine, -1, 1)) + 1)


METRICS: dict[str, Callable[[Array, Array], Array]] = {
    **dict.fromkeys(("EUC_2D", "EUC_3D"), lambda a, b: _nearest(_euclidean(a, b))),
    **dict.fromkeys(("MAN_2D", "MAN_3D"), lambda a, b: _nearest(np.abs(a - b).sum(axis=0))),
    **dict.fromkeys(("MAX_2D", "MAX_3D"), lambda a, b: _nearest(np.abs(a - b).max(axis=0))),
    "CEIL_2D": lambda a, b: np.ceil(_euclidean(a, b)),
    "ATT": lambda a, b: np.ceil(_euclidean(a, b, 10.0)),
    "GEO": _geographic,
}
CELLS: dict[str, Callable[[int], Any]] = {
    "FULL_MATRIX": lambda n: np.ones((n, n), dtype=bool),
    **dict.fromkeys(("UPPER_ROW", "LOWER_COL"), lambda n: ~np.tri(n, dtype=bool)),
    **dict.fromkeys(("LOWER_ROW", "UPPER_COL"), lambda n: np.tri(n, k=-1, dtype=bool)),
    **dict.fromkeys(("UPPER_DIAG_ROW", "LOWER_DIAG_COL"), lambda n: ~np.tri(n, k=-1, dtype=bool)),
    **dict.fromkeys(("LOWER_DIAG_ROW", "UPPER_DIAG_COL"), lambda n: np.tri(n, dtype=bool)),
}
"""Which cells of the matrix a file lists, read by rows."""
CHOICES = {
    "TYPE": ["TSP", "ATSP"],
    "EDGE_WEIGHT_TYPE": ["EXPLICIT", *METRICS],
    "EDGE_WEIGHT_FORMAT": ["FUNCTION", *CELLS],
}


def parse_tsplib(text: str) -> Problem:
    """A tour of the cities 1 to n."""
    lines, distances = Lines(text), None
    settings: dict[str, str] = {}

    def setting(name: str) -> str:
        if name not in settings:
            raise lines.error(f"{name} must be given before this section")
        return settings[name]

    for words in lines:
        key, colon, value = (part.strip() for part in " ".join(words).upper().partition(":"))
        if key == "EOF":
            break
        if key in ("NODE_COORD_SECTION", "DISPLAY_DATA_SECTION"):
            metric = setting("EDGE_WEIGHT_TYPE") if key == "NODE_COORD_SECTION" else "EXPLICIT"
            points = _points(lines, int(setting("DIMENSION")), 3 if metric.endswith("3D") else 2)
            if metric != "EXPLICIT":
                distances = np.empty((points.shape[1],) * 2)
                for city, row in enumerate(distances):
                    row[:] = METRICS[metric](points[:, city, None], points)
        elif key == "EDGE_WEIGHT_SECTION" and setting("EDGE_WEIGHT_FORMAT") in CELLS:
            distances = _matrix(lines, CELLS[setting("EDGE_WEIGHT_FORMAT")](int(setting("DIMENSION"))))
        elif key.endswith("_SECTION"):
            raise lines.error(f"{key} is not supported here")
        elif not colon:
            raise lines.unexpected("'KEYWORD: value', a section or EOF")
        else:
            settings[key] = value = value.partition(" ")[0]
            if key == "DIMENSION":
                lines.whole(value, "the number of cities", 1, MAX_CITIES)
            if value not in CHOICES.get(key, [value]):
                raise lines.error(f"{key} must be one of {', '.join(CHOICES[key])}, not {quote(value)}")
    if distances is None:
        raise lines.error(
            "the file ends without a NODE_COORD_SECTION or EDGE_WEIGHT_SECTION to suit its type"
        )
    return tsp(distances, cities=range(1, len(distances) + 1))


def _points(lines: Lines, n: int, n_axes: int) -> Array:
    points = np.full((n_axes, n), np.nan)
    for done in range(n):
        number, *coordinates = lines.take(
            f"city {done + 1:,} of {n:,}, a number and {n_axes} coordinates", n_axes + 1
        )
        city = lines.whole(number, "a city", 1, n) - 1
        if not np.isnan(points[0, city]):
            raise lines.error(f"city {city + 1} is listed twice")
        points[:, city] = [lines.real(word, "a coordinate") for word in coordinates]
    return points


def _matrix(lines: Lines, is_listed: Array) -> Array:
    count, weights = int(is_listed.sum()), list[float]()
    while len(weights) < count:
        what = f"distance {len(weights) + 1:,} of {count:,}"
        weights += [lines.real(word, what) for word in lines.take(what)]
    lines.require_count(len(weights), count, "distances")
    matrix = np.zeros(is_listed.shape)
    matrix[is_listed] = weights
    return np.where(is_listed, matrix, matrix.T)
