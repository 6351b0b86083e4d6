"""Binary codes for clusters: a row for each cluster, with a column for each hidden unit that it takes."""

from __future__ import annotations

import numpy as np

from ebm.runtime.checks import Array

TIGHT = 0.85
"""A branch of the hierarchy gets a bit if it is at most this much as wide as its parent."""
TWO_MEANS_STEPS = 10
NEAR = 0.1
"""Points closer than this share of the widest squared distance differ only in what is explained."""


def tree_code(centres: Array, n_bits: int) -> Array:
    """A bit for each cluster, and then for each tight family of clusters, as far as the bits reach."""
    from scipy.cluster.hierarchy import linkage

    n_clusters, merges = len(centres), linkage(centres, "average")
    members, parent_width = list(np.eye(n_clusters)), np.empty(2 * n_clusters - 2)
    for first, second, width, _ in merges:
        members.append(members[int(first)] + members[int(second)])
        parent_width[[int(first), int(second)]] = width
    tightness = np.r_[np.zeros(n_clusters), merges[:-1, 2]] / np.maximum(parent_width, 1e-12)
    order = tightness.argsort(kind="stable")
    return np.array(members)[order[tightness[order] <= TIGHT][:n_bits]].T


def factorial_code(centres: Array, shares: Array, n_bits: int, noise: float) -> Array:
    """Few bits, in which the centres are linear. It finds the causes of clusters that vary independently.

    Each bit splits what the earlier ones leave unexplained. It ends when that is no more than
    the centres' error, of which each cluster contributes `noise`.
    """
    design, roots = np.ones((len(centres), 1)), np.sqrt(shares)
    while design.shape[1] <= min(n_bits, len(centres) - 1):
        unexplained = np.eye(len(centres)) - design @ np.linalg.pinv(design * roots[:, None]) * roots
        residuals = unexplained @ centres
        gram = residuals @ residuals.T
        if design.shape[1] > 1 and shares @ gram.diagonal() < 2 * noise * (len(centres) - design.shape[1]):
            break
        splits = _two_means(gram, shares)
        news = unexplained @ splits
        weighted = news * shares[:, None]
        explained = (weighted * (gram @ weighted)).sum(axis=0) / ((news * weighted).sum(axis=0) + 1e-12)
        bit = splits[:, explained.argmax()]
        design = np.c_[design, bit if shares @ bit <= 0.5 else 1 - bit]
    return design[:, 1:]


def _two_means(gram: Array, shares: Array) -> Array:
    """A split of the points behind a Gram matrix in each column.

    One starts from each point against the mean, and one from each against its nearest neighbour.
    """
    closeness = gram - gram.diagonal() / 2
    distances = gram.diagonal()[:, None] - 2 * closeness
    neighbours = np.where(distances > NEAR * distances.max(), distances, np.inf).argmin(axis=1)
    splits = np.c_[gram > 0, closeness > closeness[:, neighbours]].astype(float)
    for _ in range(TWO_MEANS_STEPS):
        sides = np.array([splits, 1 - splits]) * shares[:, None]
        sides /= sides.sum(axis=1, keepdims=True) + 1e-12
        products = gram @ sides
        closeness = products - (sides * products).sum(axis=1, keepdims=True) / 2
        splits = (closeness[0] > closeness[1]).astype(float)
    return splits
