"""Find the clusters of a table that have gaps between them. A model of it needs a mode for each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.graph.layer import UnitLayer
from ebm.graph.model import Model
from ebm.graph.terms import as_slice
from ebm.graph.units import Gaussian, is_tabular
from ebm.learning.data import Dataset
from ebm.learning.start import frame_of
from ebm.runtime.checks import Array

MOST_CLUSTERS = 64
FEWEST_ROWS = 4
"""Fewer rows than this say too little about their spread to count as a cluster."""
ROWS_PER_SEED = 8
LLOYD_STEPS = 6
ONE_CLOUD, SEPARATED = 4.0, 5.0
"""In standard deviations between two centres. The two halves of a uniform cloud are 3.5 apart."""
LEAST_DISCRETE_VARIANCE = 0.15
"""Without it, any two repeated rows would be separated, though a single flip may join them."""


class Clusters(NamedTuple):
    """Clusters of some rows of data. Arrays have a row per cluster, or a column per feature of `layer`."""

    layer: UnitLayer
    rows: Array
    labels: Array
    """The cluster of each row."""
    centres: Array
    counts: Array
    """How many values, which are not missing, each entry of `centres` rests on."""
    variance: Array
    """Within the clusters."""

    def picks(self, count: int) -> Array:
        """The positions of `count` rows from all over each cluster, or of all that it has."""
        members = (np.flatnonzero(self.labels == label) for label in range(len(self.centres)))
        return np.concatenate([own[:: max(1, len(own) // count)][:count] for own in members])

    @property
    def shares(self) -> Array:
        return np.bincount(self.labels) / len(self.labels)

    @property
    def mean(self) -> Array:
        return self.shares @ self.centres

    @property
    def total_variance(self) -> Array:
        return self.variance + self.shares @ (self.centres - self.mean) ** 2


# BLAS sometimes raises the invalid flag in a small float32 product of finite numbers.
@np.errstate(invalid="ignore")
def find_clusters(model: Model, data: Dataset, is_free: Array | None = None) -> Clusters | None:
    """Those of ``data.sample``, in the visible groups whose units all are free, as by default they are.

    None if there are no gaps, or if one of those units is of a user's own type.
    """
    groups = [group for group in model.groups.values() if not group.hidden]
    groups = [group for group in groups if is_free is None or is_free[group.indices].all()]
    if not (groups and all(is_tabular(group.units) or isinstance(group.units, Gaussian) for group in groups)):
        return None
    layer, frame = UnitLayer(model, groups), frame_of(model, data)
    rows = data.sample[:, as_slice(np.cumsum(~model.hidden)[layer.units] - 1)]
    centre, gain = frame.centre[layer.columns], frame.gain[layer.columns]
    is_known = ~np.isnan(rows).repeat(np.diff(model.starts)[layer.units], axis=1)
    is_discrete = np.zeros(layer.columns.size, dtype=bool)
    for group, _, own in layer.members:
        is_discrete[own] = is_tabular(group.units)
    values = np.where(is_known, (layer.features(rows) - centre) * gain, 0).astype(np.float32)
    points = _Points(values, None if is_known.all() else is_known.astype(np.float32))
    labels = _label(points, is_discrete, np.random.default_rng(0))
    if not labels.any():
        return None
    counts = _members(labels) @ is_known.astype(np.float32)
    centres = np.nan_to_num(points.centres(labels)).astype(np.float64)
    squares = np.square(values - centres[labels], where=is_known, out=np.zeros(values.shape)).sum(axis=0)
    variance = squares / np.maximum(counts.sum(axis=0), 1)
    return Clusters(layer, rows, labels, centre + centres / gain, counts, variance / gain**2)


class _Points:
    """Centred features, scaled so that a discrete one spans 1. A missing value is 0, and is not `known`."""

    def __init__(self, values: Array, known: Array | None) -> None:
        self.values, self.known = values, known
        self.squares = np.einsum("ij,ij->i", values, values)

    def select(self, rows: Array | list[int]) -> _Points:
        return _Points(self.values[rows], None if self.known is None else self.known[rows])

    def centres(self, labels: Array) -> Array:
        """They are NaN for a feature that no member has."""
        members = _members(labels)
        counts = members.sum(axis=1, keepdims=True) if self.known is None else members @ self.known
        return members @ self.values / np.where(counts > 0, counts, np.nan)

    def centre(self, rows: Array | list[int]) -> Array:
        return self.select(rows).centres(np.zeros(len(rows), dtype=np.intp))

    def distances(self, centres: Array) -> Array:
        """Squared, from each point to each centre. Over fewer features they are scaled up to all."""
        if self.known is None:
            return self.squares[:, None] - 2 * self.values @ centres.T + (centres**2).sum(axis=1)
        has, centres = (~np.isnan(centres)).astype(np.float32), np.nan_to_num(centres)
        sums = self.values**2 @ has.T - 2 * self.values @ centres.T + self.known @ (centres**2).T
        # One imagined feature of the usual spread serves a point and a centre that share none.
        return (sums + 0.25) / (self.known @ has.T + 1) * self.values.shape[1]


def _members(labels: Array) -> Array:
    return (np.arange(labels.max() + 1)[:, None] == labels).astype(np.float32)


def _renumbered(labels: Array) -> Array:
    return np.unique(labels, return_inverse=True)[1]


def _label(points: _Points, is_discrete: Array, rng: np.random.Generator) -> Array:
    """The number of each point's cluster, from the largest down. All are 0 if there are no gaps.

    K-means cuts the points into many pieces, and those with no gap between them are joined again.
    """
    from scipy.sparse.csgraph import connected_components

    clear, one_cluster = points, np.zeros(len(points.values), dtype=np.intp)
    if points.known is not None:
        # Rows with few values would blur the gaps.
        n_known = points.known.sum(axis=1)
        clear = points.select(np.flatnonzero(n_known >= np.median(n_known) / 2))
    n_seeds = min(MOST_CLUSTERS, len(clear.values) // ROWS_PER_SEED)
    if n_seeds < 2:
        return one_cluster
    labels = _merge_clouds(clear, _k_means(clear, _seeds(clear, n_seeds, rng)), is_discrete)[0]
    # A piece may have held a few rows of another cluster.
    labels, separation = _merge_clouds(clear, _k_means(clear, clear.centres(labels)), is_discrete)
    # Chains can walk between clouds that overlap, so those alone call for no special care.
    if connected_components(separation < SEPARATED)[0] == 1:
        return one_cluster
    labels = _renumbered(points.distances(clear.centres(labels)).argmin(axis=1))
    return np.argsort(-np.bincount(labels), kind="stable").argsort()[labels]


def _seeds(points: _Points, count: int, rng: np.random.Generator) -> Array:
    """Those of k-means++, taking turns with the farthest point, which no small cluster escapes."""
    distances = np.full(len(points.values), np.inf)
    seeds = [points.centre([int(rng.integers(distances.size))])]
    while len(seeds) < count:
        distances = np.minimum(distances, points.distances(seeds[-1])[:, 0].clip(min=0))
        if distances.max() <= 1e-4 * points.squares.mean():
            break
        pick = (
            rng.choice(distances.size, p=distances / distances.sum())
            if len(seeds) % 2
            else distances.argmax()
        )
        seeds.append(points.centre([int(pick)]))
    return np.concatenate(seeds)


def _k_means(points: _Points, centres: Array) -> Array:
    """Lloyd's algorithm, which drops the centres that draw too few points."""
    for _ in range(LLOYD_STEPS):
        centres = points.centres(_renumbered(points.distances(centres).argmin(axis=1)))
    distances = points.distances(centres)
    sizes = np.bincount(distances.argmin(axis=1), minlength=len(centres))
    return _renumbered(distances[:, sizes >= FEWEST_ROWS].argmin(axis=1))


def _merge_clouds(points: _Points, labels: Array, is_discrete: Array) -> tuple[Array, Array]:
    """Merge the pieces of each cloud, closest first. Returns the new labels and their separations."""
    centres = points.centres(labels)
    distances = points.distances(centres)
    while True:
        separation = _separations(distances.astype(np.float64), labels, centres[:, is_discrete])
        first, second = sorted(np.unravel_index(separation.argmin(), separation.shape))
        if separation[first, second] >= ONE_CLOUD:
            return labels, separation
        labels = _renumbered(np.where(labels == second, first, labels))
        centres, distances = np.delete(centres, second, axis=0), np.delete(distances, second, axis=1)
        centres[[first]] = points.centre(np.flatnonzero(labels == first))
        distances[:, [first]] = points.distances(centres[[first]])


def _separations(distances: Array, labels: Array, discrete_centres: Array) -> Array:
    """For each two clusters, how many standard deviations lie between them along the line that joins them.

    `distances` are squared, from each point to each centre. A point is left out of its own centre,
    since with many features any two sets of points would else look separated.
    """
    sizes, own = np.bincount(labels), (np.arange(len(labels)), labels)
    distances[own] *= (sizes / np.maximum(sizes - 1, 1))[labels] ** 2
    margins = distances - distances[own][:, None]
    averaging = _members(labels) / sizes[:, None]
    means = averaging @ margins
    variances = averaging @ (margins - means[labels]) ** 2
    gram = np.nan_to_num(discrete_centres) @ np.nan_to_num(discrete_centres).T
    lengths = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    deviations = np.sqrt(np.maximum(variances, 4 * LEAST_DISCRETE_VARIANCE * lengths.clip(min=0)))
    separation = 2 * (means + means.T) / np.maximum(deviations + deviations.T, 1e-12)
    # K-means chose the rows of a small cluster for being alike, which leaving one out does not undo.
    separation /= 1 + FEWEST_ROWS / np.minimum.outer(sizes, sizes)
    np.fill_diagonal(separation, np.inf)
    return separation
