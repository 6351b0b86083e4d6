"""Find the groups of bits in a QUBO of which a fixed number are to be on, mostly one.

A penalty couples every two bits of a group equally. So among the strongest couplings a group
is a connected component that is a clique, and an assignment is a grid of such rows and columns.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from ebm.graph.terms import row_chunks
from ebm.optimize.recognition.program import (
    ROUNDING,
    BitProgram,
    indicator_rows,
    row_entries,
    row_maxima,
    row_of_entries,
    selected,
)
from ebm.optimize.recognition.squares import LEAST_STRENGTH
from ebm.runtime.checks import Array

TOLERANCES = ROUNDING, 0.25
"""A group's couplings are equal, or differ by this share if the objective has some of them too."""
N_LEVELS = 4
"""Groups are sought among each bit's strongest couplings, then among its next strongest, and so on."""
LEAST_GROUPED = 1 / 3
"""Chance gives a few cliques. Groups of one level hold this share of the bits that are coupled."""
LEAST_TRIANGLES = 0.7
"""A group's coupling lies in this share of as many triangles as any other of its two bits does."""
N_SAMPLED, MOST_WORDS = 20_000, 2e7
"""Limits on the work of finding the commonest coupling, and of counting triangles."""
LEAST_REWARD = 0.75
"""One bit must be on, and not only may be, if each is rewarded with this share of the penalty's strength."""


class Level(NamedTuple):
    """Disjoint groups, as a label for each bit or -1, and the couplings within them."""

    labels: Array
    couplings: sp.csr_array


def without_groups(program: BitProgram, strengths: Array) -> tuple[BitProgram, Array]:
    """The program with a constraint for each group, and each bit's `strengths` raised to its groups'."""
    levels = _best_levels(program.couplings)
    # In a mean field, `wanted / crowding` of a group's bits are on.
    own = sum(row_maxima(level.couplings, level.couplings.data) for level in levels)
    wanted, crowding = own / 2 - program.linear, own + program.couplings.sum(axis=1)
    n_one_hot = np.zeros(program.n_bits)
    # Other constraints may leave no room for any bit of a group, unless it is a line of a grid.
    is_limited = (strengths > 0) & (len(levels) == 1)
    for labels, within in levels:
        rows = indicator_rows(labels)
        sizes = rows.sum(axis=1)
        coupling = rows @ within.sum(axis=1) / (sizes * (sizes - 1))
        estimates = sizes * (rows @ wanted) / np.maximum(rows @ crowding, coupling)
        counts = np.maximum(np.rint(estimates), 1)
        is_kept = (counts < sizes) & (coupling > LEAST_STRENGTH * row_maxima(rows, strengths[rows.indices]))
        if not is_kept.any():
            continue
        rows, coupling, counts = rows[is_kept], coupling[is_kept], counts[is_kept]
        is_rewarded = row_maxima(rows, program.linear[rows.indices]) <= -LEAST_REWARD * coupling / 2
        is_exact = (counts > 1) | (is_rewarded & (rows @ (n_one_hot + is_limited) == 0))
        n_one_hot += rows.T @ (counts == 1)
        strengths = np.maximum(strengths, rows.T @ (is_exact * coupling / 2))
        linear = program.linear + rows.T @ (is_exact * coupling * (counts - 0.5))
        couplings = _without_penalties(program.couplings, rows, counts)
        program = replace(program, linear=linear, couplings=couplings)
        program = program.constrained(rows, np.where(is_exact, counts, -np.inf), counts)
    # In a grid, a large coupling is a long distance rather than a conflict, and the grid's moves keep it.
    return program, np.where(n_one_hot > 1, np.inf, strengths)


def _without_penalties(couplings: sp.csr_array, rows: sp.csr_array, counts: Array) -> sp.csr_array:
    """No two bits of a one-hot group are ever on. In a larger count, a constant coupling adds a constant."""
    labels = (rows.T @ np.arange(1, counts.size + 1)).astype(int) - 1
    label = labels[row_of_entries(couplings)]
    is_within = (label >= 0) & (label == labels[couplings.indices])
    couplings = couplings.copy()
    label, weights = label[is_within], couplings.data[is_within]
    sizes = np.bincount(label, minlength=counts.size)
    medians = weights[np.lexsort((weights, label))][sizes.cumsum() - (sizes + 1) // 2]
    couplings.data[is_within] = np.where(counts[label] > 1, weights - medians[label], 0.0)
    couplings.eliminate_zeros()
    return couplings


def _best_levels(couplings: sp.csr_array) -> list[Level]:
    """Of several ways to look for groups, the one that accounts for most couplings."""
    positive = selected(couplings, couplings.data > 0)
    least_bits = LEAST_GROUPED * np.count_nonzero(np.diff(couplings.indptr))
    options = [_levels(couplings, positive, tolerance, least_bits) for tolerance in TOLERANCES]
    if positive.nnz and not any(options):
        options.append(_levels(couplings, _commonest_cliques(positive), ROUNDING, least_bits))
    levels = max(options, key=lambda found: sum(level.couplings.nnz for level in found))
    return sorted(levels, key=lambda level: (np.count_nonzero(level.labels < 0), -level.couplings.nnz))


def _levels(couplings: sp.csr_array, left: sp.csr_array, tolerance: float, least_bits: float) -> list[Level]:
    """The groups among the couplings that are `left`, from the strongest down."""
    levels, n_groups = [], np.zeros(left.shape[0])
    for depth in range(N_LEVELS):
        if not left.nnz:
            break
        top = (1 - tolerance) * row_maxima(left, left.data)
        first, second = row_of_entries(left), left.indices
        is_top = left.data >= np.maximum(top[first], top[second])
        graph = selected(left, is_top)
        _, labels = connected_components(graph, connection="strong")
        sizes, degrees = np.bincount(labels), np.diff(graph.indptr)
        is_clique = np.bincount(labels, degrees) == sizes * (sizes - 1)
        is_grouped = is_clique[labels] & (degrees > 1)
        if depth == 0 and (sizes == 2).any():
            # Any two bits are a clique, so a pair counts only if its coupling is far above their others.
            is_large = np.abs(couplings.data) > top[row_of_entries(couplings)] / 2
            is_held = np.diff(selected(couplings, is_large).indptr) == 1
            is_grouped |= (sizes[labels] == 2) & (np.bincount(labels, is_held)[labels] == 2)
        found = [np.where(is_grouped, labels, -1)]
        if not is_clique.all():
            found += _grid(graph, labels == np.where(is_clique, 0, sizes).argmax())
        for own in found:
            if np.count_nonzero(own >= 0) >= least_bits:
                label = own[row_of_entries(graph)]
                levels.append(Level(own, selected(graph, (label >= 0) & (label == own[graph.indices]))))
                n_groups += own >= 0
        left = selected(left, ~is_top & (n_groups[first] < 2) & (n_groups[second] < 2))
    return levels


def _commonest_cliques(positive: sp.csr_array) -> sp.csr_array:
    """The couplings of the value with most weight in all, without those that lie in few triangles.

    This finds a penalty that is weaker than some of the objective, or no stronger than other penalties.
    """
    n = positive.shape[0]
    values, counts = np.unique(positive.data[:: 1 + positive.nnz // N_SAMPLED], return_counts=True)
    value = values[(values * (counts - 1)).argmax()]
    graph = selected(positive, np.abs(positive.data - value) <= ROUNDING * value)
    first, second, n_words = row_of_entries(graph), graph.indices, -(-n // 64)
    if not n <= graph.nnz <= MOST_WORDS / n_words:
        return sp.csr_array((n, n))
    words = np.zeros((n, n_words), np.uint64)
    np.bitwise_or.at(words, (first, second // 64), np.uint64(1) << (second % 64).astype(np.uint64))
    chunks = row_chunks(graph.nnz, n_words)
    triangles = np.concatenate(
        [np.bitwise_count(words[first[at]] & words[second[at]]).sum(axis=1) for at in chunks]
    )
    usual = LEAST_TRIANGLES * row_maxima(graph, triangles)
    return selected(graph, triangles > np.maximum(usual[first], usual[second]))


def _grid(graph: sp.csr_array, is_in: Array) -> list[Array]:
    """If these bits are coupled just as the cells of a grid that share a line, their rows and columns."""
    bits = np.flatnonzero(is_in)
    degrees = np.diff(graph.indptr)[bits]
    if np.ptp(degrees):
        return []
    near, _ = row_entries(graph, bits[0])
    is_in_line = np.isin(near, row_entries(graph, near[0])[0]) | (near == near[0])
    lines = sorted([np.r_[bits[0], near[is_in_line]], np.r_[bits[0], near[~is_in_line]]], key=len)
    if lines[0].size < 3 or lines[0].size * lines[1].size != bits.size:
        return []
    rows, columns = np.full((2, is_in.size), -1)
    for labels, line in zip((rows, columns), lines, strict=True):
        for number, bit in enumerate(line):
            labels[row_entries(graph, bit)[0]] = number
        labels[line] = np.arange(line.size)
    first, second = row_of_entries(graph), graph.indices
    share_a_line = (rows[first] == rows[second]) | (columns[first] == columns[second])
    n_cells = np.unique(rows[bits] * lines[1].size + columns[bits]).size
    is_placed = min(rows[bits].min(), columns[bits].min()) >= 0
    return [rows, columns] if is_placed and n_cells == bits.size and share_a_line.all() else []
