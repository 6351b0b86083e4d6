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
    points = np.where(is_known, (layer.features(rows) - centre) * gain, 0).astype(np.float32)
    labels = label_points(points, is_discrete, np.random.default_rng(0))
    if not labels.any():
        return None
    counts = centres_of(is_known.astype(np.float32), labels) * np.bincount(labels)[:, None]
    centres = centres_of(points, labels) * np.bincount(labels)[:, None] / np.maximum(counts, 1)
    squares = np.square(points - centres[labels], where=is_known, out=np.zeros(points.shape)).sum(axis=0)
    variance = squares / np.maximum(counts.sum(axis=0), 1)
    return Clusters(layer, rows, labels, centre + centres / gain, counts, variance / gain**2)


def label_points(points: Array, is_discrete: Array, rng: np.random.Generator) -> Array:
    """The number of each point's cluster, from the largest down. All are 0 if there are no gaps.

    The `points` (n_rows, n_features) are centred, and scaled so that a discrete feature spans 1.
    K-means cuts them into many pieces, and those with no gap between them are joined again.
    """
    from scipy.sparse.csgraph import connected_components

    n_seeds = min(MOST_CLUSTERS, len(points) // ROWS_PER_SEED)
    if n_seeds < 2:
        return np.zeros(len(points), dtype=np.intp)
    labels = _k_means(points, _seeds(points, n_seeds, rng))
    labels = _merge_clouds(points, labels, is_discrete)[0]
    # A piece may have held a few rows of another cluster.
    labels, separation = _merge_clouds(points, _k_means(points, centres_of(points, labels)), is_discrete)
    # Chains can walk between clouds that overlap, so those alone call for no special care.
    if connected_components(separation < SEPARATED)[0] == 1:
        return np.zeros(len(points), dtype=np.intp)
    return np.argsort(-np.bincount(labels), kind="stable").argsort()[labels]


def centres_of(points: Array, labels: Array) -> Array:
    members = (np.arange(labels.max() + 1)[:, None] == labels).astype(points.dtype)
    return members @ points / members.sum(axis=1, keepdims=True)


def nearest(points: Array, centres: Array) -> Array:
    return (points @ centres.T - _squares(centres) / 2).argmax(axis=1)


def _squares(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


def _seeds(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Those of k-means++, taking turns with the farthest point, which no small cluster escapes."""
    squares, picks = _squares(points), [int(rng.integers(len(points)))]
    distances = np.full(len(points), np.inf)
    while len(picks) < count:
        last = picks[-1]
        distances = np.minimum(distances, np.maximum(squares + squares[last] - 2 * points @ points[last], 0))
        if distances.max() <= 1e-4 * squares.mean():
            break
        if len(picks) % 2:
            picks.append(int(rng.choice(len(points), p=distances / distances.sum())))
        else:
            picks.append(int(distances.argmax()))
    return points[picks]


def _k_means(points: Array, centres: Array) -> Array:
    """Lloyd's algorithm, which drops the centres that draw too few points."""
    for _ in range(LLOYD_STEPS):
        labels = nearest(points, centres)
        centres = centres_of(points, np.unique(labels, return_inverse=True)[1])
    sizes = np.bincount(nearest(points, centres), minlength=len(centres))
    return np.unique(nearest(points, centres[sizes >= FEWEST_ROWS]), return_inverse=True)[1]


def _merge_clouds(points: Array, labels: Array, is_discrete: Array) -> tuple[Array, Array]:
    """Merge the pieces of each cloud, closest first. Returns the new labels and their separations."""
    centres = centres_of(points, labels).astype(np.float64)
    products, squares = points @ centres.T.astype(points.dtype), _squares(points)
    while True:
        distances = squares[:, None] - 2 * products + _squares(centres)
        separation = _separations(distances, labels, centres[:, is_discrete])
        first, second = sorted(np.unravel_index(separation.argmin(), separation.shape))
        if separation[first, second] >= ONE_CLOUD:
            return labels, separation
        sizes = np.bincount(labels)[[first, second]]
        centres[first] = sizes @ centres[[first, second]] / sizes.sum()
        products[:, first] = products[:, [first, second]] @ sizes / sizes.sum()
        centres, products = np.delete(centres, second, axis=0), np.delete(products, second, axis=1)
        labels = np.where(labels == second, first, labels - (labels > second))


def _separations(distances: Array, labels: Array, discrete_centres: Array) -> Array:
    """For each two clusters, how many standard deviations lie between them along the line that joins them.

    `distances` are squared, from each point to each centre. A point is left out of its own centre,
    since with many features any two sets of points would else look separated.
    """
    sizes, own = np.bincount(labels), (np.arange(len(labels)), labels)
    distances[own] *= (sizes / np.maximum(sizes - 1, 1))[labels] ** 2
    margins = distances - distances[own][:, None]
    means = centres_of(margins, labels)
    variances = centres_of((margins - means[labels]) ** 2, labels)
    gram = discrete_centres @ discrete_centres.T
    lengths = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    deviations = np.sqrt(np.maximum(variances, 4 * LEAST_DISCRETE_VARIANCE * lengths.clip(min=0)))
    separation = 2 * (means + means.T) / np.maximum(deviations + deviations.T, 1e-12)
    # K-means chose the rows of a small cluster for being alike, which leaving one out does not undo.
    separation /= 1 + FEWEST_ROWS / np.minimum.outer(sizes, sizes)
    np.fill_diagonal(separation, np.inf)
    return separation
