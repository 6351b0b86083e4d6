"""Find the penalties ``P (a @ x - b)**2`` in a QUBO by the bits, such as slack, that nothing else couples.

The couplings of such a bit s are ``2 P a[s] a``, so those of any two are proportional.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from ebm.optimize.recognition.program import (
    BitProgram,
    off_diagonal,
    row_entries,
    row_maxima,
    row_of_entries,
    selected,
)
from ebm.runtime.checks import Array

ROUNDS = 3
"""Taking a square away can leave another with bits of its own."""
PROPORTIONAL, WHOLE, CANCELLED = 1e-9, 1e-6, 1e-13
"""Relative tolerances for rounding."""
NEARLY_WHOLE = 0.1
"""A small objective on the same bits moves the a and b that they imply by less than this."""
LEAST_STRENGTH = 0.02
"""A pattern with less than this share of the strength of its bits' other penalties is in the objective."""
LEAST_EXPLAINED = 0.99
"""The couplings among the bits of a square add up to this share of its own, or more."""
MOST_UNITS = 64
"""The smallest coefficient is at most this many times the unit of all."""


class Square(NamedTuple):
    bits: Array
    coefficients: Array
    total: float
    strength: float


def without_squares(program: BitProgram) -> tuple[BitProgram, Array]:
    """The program with equalities in place of squares, and for each bit the strongest P that holds it."""
    strengths = np.zeros(program.n_bits)
    for _ in range(ROUNDS):
        squares, is_touched = [], np.zeros(program.n_bits, dtype=bool)
        for twins in _twins(program.couplings):
            square = None if is_touched[twins].any() else _square_of(program, twins)
            if square and square.strength > LEAST_STRENGTH * strengths[square.bits].min():
                squares.append(square)
                is_touched[square.bits] = True
        squares += _with_one_slack_bit(program, is_touched | (strengths > 0))
        if not squares:
            break
        for square in squares:
            strengths[square.bits] = np.maximum(strengths[square.bits], square.strength)
        program = _subtract(program, squares)
    return program, strengths


def _twins(couplings: sp.csr_array) -> list[Array]:
    """Sets of coupled bits whose other couplings are proportional, those with fewest couplings first."""
    n, degrees = couplings.shape[0], np.diff(couplings.indptr)
    # Rows are compared by their products with random vectors. The result does not depend on which.
    rng = np.random.default_rng(0)
    tags, probes = rng.integers(1 << 30, size=n).astype(float), rng.normal(size=(2, n))
    pattern = sp.csr_array((np.ones(couplings.nnz), couplings.indices, couplings.indptr), (n, n))
    support = pattern @ tags + tags
    first, second = row_of_entries(couplings), couplings.indices
    is_alike = (first < second) & (support[first] == support[second])
    first, second, weights = first[is_alike], second[is_alike], couplings.data[is_alike]
    sums = [couplings @ probe for probe in probes]
    left, right = (
        (sums[k][first] - weights * probes[k, second])
        * (sums[1 - k][second] - weights * probes[1 - k, first])
        for k in range(2)
    )
    is_twin = (np.abs(left - right) < PROPORTIONAL * np.abs(left)) & (degrees[first] > 1)
    if not is_twin.any():
        return []
    first, second = first[is_twin], second[is_twin]
    _, labels = connected_components(sp.coo_array((np.ones(first.size), (first, second)), (n, n)), False)
    bits = np.flatnonzero(np.bincount(labels)[labels] > 1)
    bits = bits[np.lexsort((labels[bits], degrees[bits]))]
    return np.split(bits, np.flatnonzero(np.diff(labels[bits])) + 1)


def _square_of(program: BitProgram, twins: Array) -> Square | None:
    (others, weights), (twin_others, twin_weights) = (
        row_entries(program.couplings, bit) for bit in twins[:2]
    )
    if twins[1] not in others:
        return None
    third = others[others != twins[1]][0]
    ratio = weights[others == third][0] / twin_weights[twin_others == third][0]
    own_weight = ratio * weights[others == twins[1]][0]
    if own_weight <= 0:
        return None
    bits, row = np.r_[twins[0], others], np.r_[own_weight, weights]
    if (coefficients := _whole_numbers(row / np.abs(row).min())) is None:
        return None
    coefficients *= 1 if coefficients.sum() >= 0 else -1
    strength = own_weight / (2 * coefficients[0] ** 2)
    is_twin = np.isin(bits, twins)
    own = coefficients[is_twin]
    totals = (own - program.linear[bits[is_twin]] / (strength * own)) / 2
    errors = np.abs(totals - np.rint(totals))
    if errors.min() > NEARLY_WHOLE:
        return None
    values, counts = np.unique(np.rint(totals[errors <= errors.min() + WHOLE]), return_counts=True)
    total = values[counts.argmax()]
    # Whether one of a group must be on, or only may be, is decided with the other groups.
    is_uniform = (coefficients == 1).all()
    is_group = is_uniform and not (1 < total < bits.size - 1 and np.ptp(row) < WHOLE * own_weight)
    # Bits with equal couplings are common in any objective, such as two nodes with the same neighbours.
    if is_group or (not is_uniform and not np.ptp(own)):
        return None
    is_reachable = np.minimum(coefficients, 0).sum() <= total <= np.maximum(coefficients, 0).sum()
    return Square(bits, coefficients, total, strength) if is_reachable else None


def _with_one_slack_bit(program: BitProgram, is_taken: Array) -> list[Square]:
    """Squares whose coefficients are all 1 or -1, such as "at most one", need no second bit to show them."""
    couplings, degrees = program.couplings, np.diff(program.couplings.indptr)
    sizes = np.abs(couplings.data)
    weights = row_maxima(couplings, sizes)
    is_even = weights + row_maxima(couplings, -sizes) < PROPORTIONAL * weights
    totals = 0.5 - program.linear / np.where(is_even, weights, 1.0)
    is_slack = is_even & ~is_taken & (degrees > 1) & (np.abs(totals - np.rint(totals)) < WHOLE)
    if not is_slack.any():
        return []
    # Of two such bits in one square, the slack is the one that lies in no other.
    rivals = np.where(is_slack, degrees, np.inf)[couplings.indices]
    slack = np.flatnonzero(is_slack & (degrees < -row_maxima(couplings, -rivals)))
    rows = couplings[slack].sign() + sp.eye_array(program.n_bits, format="csr")[slack]
    within = (rows @ couplings).multiply(rows).sum(axis=1)
    is_square = within > LEAST_EXPLAINED * weights[slack] * degrees[slack] * (degrees[slack] + 1)
    return [
        Square(*row_entries(rows, row), np.rint(totals[bit]), weights[bit] / 2)
        for row, bit in zip(np.flatnonzero(is_square).tolist(), slack[is_square].tolist(), strict=True)
    ]


def _whole_numbers(ratios: Array) -> Array | None:
    for multiple, tolerance in [
        *((multiple, WHOLE) for multiple in range(1, MOST_UNITS + 1)),
        (1, NEARLY_WHOLE),
    ]:
        whole = np.rint(multiple * ratios)
        if np.abs(multiple * ratios - whole).max() < tolerance:
            return whole
    return None


def _subtract(program: BitProgram, squares: list[Square]) -> BitProgram:
    bits, coefficients, totals, strengths = zip(*squares, strict=True)
    numbers = np.arange(len(squares)).repeat([own.size for own in bits])
    shape = len(squares), program.n_bits
    rows = sp.csr_array((np.concatenate(coefficients), (numbers, np.concatenate(bits))), shape)
    weighted = sp.csr_array(rows.T @ sp.diags_array(2 * np.array(strengths)))
    penalties = weighted @ rows
    linear = program.linear - penalties.diagonal() / 2 + weighted @ np.array(totals)
    couplings = off_diagonal(program.couplings - penalties)
    couplings.sort_indices()
    noise = np.sqrt(CANCELLED * penalties.diagonal())
    is_real = np.abs(couplings.data) > noise[row_of_entries(couplings)] * noise[couplings.indices]
    program = replace(program, linear=linear, couplings=selected(couplings, is_real))
    return program.constrained(rows, np.array(totals), np.array(totals))
