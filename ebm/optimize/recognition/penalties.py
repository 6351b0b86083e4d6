"""Read a QUBO's penalties back as constraints. Where they hold, the costs that are left are its energy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ebm.optimize.recognition.groups import without_groups
from ebm.optimize.recognition.program import ROUNDING, BitProgram, row_maxima, row_of_entries, selected
from ebm.optimize.recognition.squares import CANCELLED, without_squares
from ebm.runtime.checks import Array

LEAST_CONSTRAINED, LEAST_CONFLICTING = 1 / 3, 0.8
"""Chance gives any QUBO a few patterns. Penalties hold this share of the bits, or of the couplings' size."""
PRODUCT_TOLERANCE = 0.3
"""The share by which the objective may alter a coefficient of a product's penalty."""


def read_penalties(qubo: BitProgram) -> BitProgram | None:
    reward = -qubo.linear.min() * (1 - ROUNDING)
    if reward > 0 and qubo.linear.max() <= -reward and qubo.couplings.data.min() >= reward:
        # An independent set needs no groups, though it may have some.
        return _without_conflicts(qubo, np.zeros(qubo.n_bits))
    program, strengths = without_squares(qubo)
    program, strengths = _without_products(program, strengths)
    program, strengths = without_groups(program, strengths)
    noise = CANCELLED * (np.abs(qubo.linear) + abs(qubo.couplings).sum(axis=1))
    program = replace(program, linear=np.where(np.abs(program.linear) > noise, program.linear, 0.0))
    n_constrained = np.union1d(program.rows.indices, program.products).size
    size = np.abs(program.couplings.data).sum()
    program = _without_conflicts(program, strengths)
    is_conflicting = np.abs(program.couplings.data).sum() < (1 - LEAST_CONFLICTING) * size
    return program if is_conflicting or n_constrained >= LEAST_CONSTRAINED * qubo.n_bits else None


def _without_products(program: BitProgram, strengths: Array) -> tuple[BitProgram, Array]:
    """Rosenberg's penalty ``P (a b - 2 a y - 2 b y + 3 y)`` is 0 where y = a b, and else P or more."""
    products, is_helper = [program.products], np.zeros(program.n_bits, dtype=bool)
    linear, couplings, strengths = program.linear, program.couplings, strengths.copy()
    # A helper that is a factor of another shows its own pattern only once the other's is taken away.
    while True:
        pulls = selected(couplings, couplings.data < 0)
        bit, strongest = row_of_entries(pulls), row_maxima(pulls, -pulls.data)
        is_strong = -pulls.data > strongest[bit] / 2
        is_candidate = (np.bincount(bit[is_strong], minlength=linear.size) == 2) & (linear > 0) & ~is_helper
        pulls, y = selected(pulls, is_strong & is_candidate[bit]), np.flatnonzero(is_candidate)
        if not y.size:
            break
        (a, b), weights = pulls.indices.reshape(-1, 2).T, pulls.data.reshape(-1, 2).T
        strength = -weights.sum(axis=0) / 4
        ratios = np.array([*weights / -2, linear[y] / 3, np.minimum(couplings[a, b], strength)]) / strength
        is_product = (np.abs(ratios - 1) < PRODUCT_TOLERANCE).all(axis=0)
        is_product &= ~np.isin(y, [a[is_product], b[is_product]]) & ~is_helper[a] & ~is_helper[b]
        if not is_product.any():
            break
        y, a, b, strength = y[is_product], a[is_product], b[is_product], strength[is_product]
        entries = np.r_[strength, -2 * strength, -2 * strength], (np.r_[a, a, b], np.r_[b, y, y])
        half = sp.csr_array(entries, couplings.shape)
        couplings = couplings - half - half.T
        linear = linear - np.bincount(y, 3 * strength, linear.size)
        products.append(np.c_[y, a, b])
        is_helper[y] = True
        strengths[y] = np.inf
        np.maximum.at(strengths, np.r_[a, b], np.r_[strength, strength])
    return replace(program, linear=linear, couplings=couplings, products=np.concatenate(products)), strengths


def _without_conflicts(program: BitProgram, strengths: Array) -> BitProgram:
    """Two bits conflict if their coupling costs more than one of them can gain by being on.

    A bit in an equality can also gain the `strengths` of that penalty.
    """
    couplings = program.couplings
    first, second = row_of_entries(couplings), couplings.indices
    pulls = np.bincount(first, np.minimum(couplings.data, 0), program.n_bits)
    gains = np.maximum(-program.linear - pulls, strengths) * (1 - 2 * ROUNDING)
    gains[program.products] = np.inf
    is_conflict = couplings.data > np.minimum(gains[first], gains[second])
    pairs = np.c_[first[is_conflict & (first < second)], second[is_conflict & (first < second)]]
    starts = np.arange(0, pairs.size + 1, 2)
    rows = sp.csr_array((np.ones(pairs.size), pairs.ravel(), starts), (len(pairs), program.n_bits))
    return replace(program, couplings=selected(couplings, ~is_conflict)).constrained(rows, -np.inf, 1.0)
