"""Compiled loops over two-valued units whose odds of being 1 are ``outer[o, j] * inner[j, i]``."""

import numpy as np

from ebm.kernels.compiler.jit import allocating_kernel
from ebm.runtime.checks import Array


@allocating_kernel
def normaliser_products(outer: Array, inner: Array, start: int, stop: int) -> Array:
    """The product of ``1 + odds`` over the units from `start` to `stop`: (n_outer, n_inner)."""
    products = np.ones((len(outer), inner.shape[1]))
    grouped = stop - (stop - start) % 4
    # Four units at a time stay in the first-level cache while every outer row passes them.
    for rows in range(0, len(outer), 16):
        for j in range(start, grouped, 4):
            p, q, r, s = inner[j], inner[j + 1], inner[j + 2], inner[j + 3]
            for o in range(rows, min(rows + 16, len(outer))):
                a, b, c, d, row = outer[o, j], outer[o, j + 1], outer[o, j + 2], outer[o, j + 3], products[o]
                for i in range(len(row)):
                    row[i] *= ((1 + a * p[i]) * (1 + b * q[i])) * ((1 + c * r[i]) * (1 + d * s[i]))
    for o in range(len(outer)):
        for j in range(grouped, stop):
            a, p, row = outer[o, j], inner[j], products[o]
            for i in range(len(row)):
                row[i] *= 1 + a * p[i]
    return products


@allocating_kernel
def probability_sums(outer: Array, inner: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted probabilities of 1, summed over i and over o. Here `inner` is indexed [i, j]."""
    by_outer, by_inner = np.zeros(outer.shape), np.zeros(inner.shape)
    for rows in range(0, len(inner), 16):
        for o in range(len(outer)):
            for i in range(rows, min(rows + 16, len(inner))):
                weight, a, b, own, other = weights[o, i], outer[o], inner[i], by_outer[o], by_inner[i]
                if weight != 0:
                    for j in range(len(a)):
                        odds = a[j] * b[j]
                        share = weight * (odds / (1 + odds))
                        own[j] += share
                        other[j] += share
    return by_outer, by_inner
