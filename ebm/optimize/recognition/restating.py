"""State a program over bits as the `Problem` whose moves suit it best."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.optimize.recognition.permutations import CLOSE, flow_problem, tour_problem
from ebm.optimize.recognition.program import (
    ROUNDING,
    BitProgram,
    off_diagonal,
    row_entries,
    row_maxima,
    row_of_entries,
)
from ebm.optimize.recognition.slack import fill_slack, without_slack
from ebm.problems import Problem, assignment, graph_partition, knapsack
from ebm.problems.conflicts import Conflicts, HeaviestSet
from ebm.problems.graphs import EdgeList
from ebm.problems.problem import build_problem
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family
from ebm.runtime.checks import Array

MAX_KNAPSACK_LIMITS, MAX_CONFLICTS = 50, 10_000_000


class Restatement(NamedTuple):
    problem: Problem
    to_bits: Callable[[Array], Array]
    """From the values of the problem's variables."""
    is_plain: bool = False
    """Whether it is the program as that stood, with no better moves."""


def restate(program: BitProgram, tolerance: float = 0.0) -> Restatement:
    """`tolerance` is the share by which the linear costs may be wrong."""
    if bisection := _as_bisection(program):
        return bisection
    loose, slacks = without_slack(program, tolerance)
    is_kept = np.ones(program.n_bits, dtype=bool)
    for slack in slacks:
        is_kept[slack.bits] = False
    core = _one_sided(loose.restricted(is_kept, np.zeros(program.n_bits)))
    groups = _one_hot_groups(core)
    inner = _as_permutation(core, groups) or _as_packing(core, groups) or _as_knapsack(core, groups)
    inner = inner or _as_polynomials(core, groups)

    def to_bits(values: Array) -> Array:
        bits = np.zeros(program.n_bits)
        bits[is_kept] = inner.to_bits(values)
        fill_slack(program, slacks, bits)
        return bits

    return Restatement(inner.problem, to_bits, inner.is_plain and not slacks)


def _one_sided(program: BitProgram) -> BitProgram:
    """Without the bounds that always hold, and with a lone lower bound turned into an upper one."""
    rows, count = program.rows, program.upper.size
    entry_rows = row_of_entries(rows)
    least, most = (np.bincount(entry_rows, part(rows.data, 0), count) for part in (np.minimum, np.maximum))
    lower = np.where(program.lower <= least, -np.inf, program.lower)
    upper = np.where((program.upper >= most) & (lower < program.upper), np.inf, program.upper)
    is_turned, is_kept = np.isinf(upper), np.isfinite(lower) | np.isfinite(upper)
    rows = sp.csr_array(
        (np.where(is_turned[entry_rows], -rows.data, rows.data), rows.indices, rows.indptr), rows.shape
    )
    lower, upper = np.where(is_turned, -np.inf, lower), np.where(is_turned, -lower, upper)
    return replace(program, rows=rows[is_kept], lower=lower[is_kept], upper=upper[is_kept])


def _is_at_most_one(program: BitProgram) -> Array:
    rows = program.rows
    is_count = (row_maxima(rows, np.abs(rows.data - 1)) == 0) & (np.diff(rows.indptr) > 1)
    return is_count & (program.upper == 1) & np.isin(program.lower, (1, -np.inf))


def _one_hot_groups(program: BitProgram) -> list[int]:
    """Disjoint rows that can be choices: equalities first, and then the largest."""
    sizes, is_exact = np.diff(program.rows.indptr), program.lower == 1
    candidates = np.flatnonzero(_is_at_most_one(program) & (is_exact | (sizes > 2)))
    is_taken, groups = np.zeros(program.n_bits, dtype=bool), []
    is_taken[program.products[:, 0]] = True
    for row in candidates[np.lexsort((-sizes[candidates], ~is_exact[candidates]))].tolist():
        bits, _ = row_entries(program.rows, row)
        if not is_taken[bits].any():
            is_taken[bits] = True
            groups.append(row)
    return groups


def _grid_of(program: BitProgram, groups: list[int]) -> tuple[Array, Array] | None:
    """If the groups are the rows of an assignment's matrix, its bits, and the constraints on its columns."""
    n, rows = len(groups), program.rows
    is_column = _is_at_most_one(program) & (np.diff(rows.indptr) == n)
    is_column[groups] = False
    columns = np.flatnonzero(is_column)
    if not 3 <= n <= columns.size or rows[groups].nnz != n * columns.size:
        return None
    if ((rows[groups] @ rows[columns].T).toarray() != 1).any() or rows[columns].sum(axis=0).max() > 1:
        return None
    numbered = rows[groups] @ sp.diags_array(np.arange(program.n_bits, dtype=float)) @ rows[columns].T
    return numbered.toarray().astype(int), columns


def _as_permutation(program: BitProgram, groups: list[int]) -> Restatement | None:
    if not (found := _grid_of(program, groups)):
        return None
    grid, columns = found
    n, m = grid.shape
    if program.n_bits != grid.size or program.upper.size != n + m:
        return None
    is_exact = (program.lower[groups] == 1).all()
    if not program.couplings.nnz:
        is_filled = (is_exact or (program.linear <= 0).all()) and (
            n == m or (program.lower[columns] < 1).all()
        )
        return _placing(assignment(program.linear[grid]), grid) if is_filled else None
    if n < m or not is_exact:
        return None
    for cells in (grid, grid.T):
        costs, couplings = program.linear[cells], program.couplings[cells.ravel()][:, cells.ravel()].tocoo()
        if n > 3 and (tour := tour_problem(costs, couplings)):
            return _placing(tour[0], cells[tour[1]])
    problem = flow_problem(costs, couplings)
    return _placing(problem, cells) if problem else None


def _placing(problem: Problem, cells: Array) -> Restatement:
    """The problem's values are the column of each row of `cells`, after a tour's start if it has one."""
    n = len(cells)

    def to_bits(values: Array) -> Array:
        columns = np.roll(values, -values.argmax())[1:] if values.size > n else values
        return np.bincount(cells[np.arange(n), columns], minlength=cells.size)

    return Restatement(problem, to_bits)


def _as_packing(program: BitProgram, groups: list[int]) -> Restatement | None:
    """An independent set. If it must meet some groups, a bit weighs as many as it meets."""
    rows, is_exact = program.rows, program.lower == 1
    if program.couplings.nnz or program.products.size or not _is_at_most_one(program).all():
        return None
    if not rows.nnz or (np.diff(rows.indptr).astype(float) ** 2).sum() > MAX_CONFLICTS:
        return None
    weights = -program.linear
    is_even = np.ptp(weights) <= ROUNDING * np.abs(weights).max()
    # If every bit is in a group and all weigh much the same, it is the differences within groups that count.
    has_choices = rows[groups].nnz == program.n_bits and weights.min() > weights.max() / 3
    if not is_even and (is_exact.any() or has_choices):
        return None
    if is_exact.any():
        if weights.any() and rows[groups].nnz < program.n_bits:
            return None
        weights = rows[is_exact].sum(axis=0)
    useful = np.flatnonzero(weights > 0)
    if not useful.size:
        return None
    rows = rows[:, useful]
    conflicts = Conflicts(range(useful.size), off_diagonal(rows.T @ rows).astype(bool), "conflict")
    chosen = Family("chosen", range(useful.size), (useful.size,))
    problem = build_problem(chosen, sense="maximize", structure=HeaviestSet(conflicts, weights[useful]))
    return Restatement(problem, lambda values: np.bincount(useful, values, program.n_bits))


def _as_knapsack(program: BitProgram, groups: list[int]) -> Restatement | None:
    is_linear = not (program.couplings.nnz or program.products.size or groups)
    if is_linear and 0 < program.upper.size <= MAX_KNAPSACK_LIMITS and np.isinf(program.lower).all():
        return Restatement(knapsack(-program.linear, program.rows.toarray(), program.upper), np.asarray)
    return None


def _as_bisection(program: BitProgram) -> Restatement | None:
    """Half of all bits are on, and the cost is the weight of the edges between the halves."""
    n, rows, couplings = program.n_bits, program.rows, program.couplings
    if program.upper.size != 1 or rows.nnz != n or program.products.size or not couplings.nnz:
        return None
    is_half = (rows.data == 1).all() and program.lower[0] == program.upper[0] == n / 2
    fields = program.linear + couplings.sum(axis=1) / 2
    if not is_half or couplings.data.max() > 0 or np.ptp(fields) > -CLOSE * couplings.data.min():
        return None
    pairs = sp.triu(couplings).tocoo()
    return Restatement(graph_partition(EdgeList(range(n), pairs.row, pairs.col, -pairs.data / 2)), np.asarray)


def _as_polynomials(program: BitProgram, groups: list[int]) -> Restatement:
    """A choice for each group, with one more option if it may be empty, and the other bits but helpers."""
    is_stated = np.zeros(program.upper.size, dtype=bool)
    is_stated[groups] = True
    tables: dict[tuple[int, bool], list[Array]] = collections.defaultdict(list)
    found = _grid_of(program, groups)
    if found and found[1].size == len(groups) and (program.lower[groups] == 1).all():
        tables[len(groups), True] = list(found[0])
        is_stated[found[1]] = True
    else:
        for row in groups:
            bits, _ = row_entries(program.rows, row)
            options = bits if program.lower[row] == 1 else np.r_[bits, program.n_bits]
            tables[options.size, False].append(options)
    families, feature_bits = [], []
    for (width, is_permutation), table in tables.items():
        labels = [(width, number) for number in range(len(table))]
        families.append(
            Family(width, labels, (len(table),), options=range(width), is_permutation=is_permutation)
        )
        feature_bits += table
    plain = np.setdiff1d(np.arange(program.n_bits), np.concatenate([program.products[:, 0], *feature_bits]))
    if plain.size:
        families.append(Family("bit", range(plain.size), (plain.size,)))
    bit_of_feature = np.concatenate([*feature_bits, plain])
    factors = _factors(program, bit_of_feature)

    # Temperatures follow the sizes of the costs, so what all options of a choice share is left out.
    costs = np.r_[program.linear, 0.0]
    feature_costs = np.concatenate([*(costs[own] - costs[own].min() for own in feature_bits), costs[plain]])
    feature_costs[np.abs(feature_costs) < ROUNDING * np.abs(costs[bit_of_feature])] = 0
    pairs, helpers = sp.triu(program.couplings).tocoo(), program.products[:, 0]
    alone = sp.eye_array(feature_costs.size, format="csr")
    monomials = sp.vstack([alone, factors[helpers], factors[pairs.row] + factors[pairs.col]], format="csr")
    weights = np.r_[feature_costs, program.linear[helpers], pairs.data]
    objective = _monomials(0, *(_merged(weights, monomials) if helpers.size else (weights, monomials)))
    loads = program.rows[~is_stated].tocoo()
    terms = _monomials(loads.row, loads.data, factors[loads.col])
    limits = Constraints(terms, loads.shape[0], int, program.lower[~is_stated], program.upper[~is_stated])
    problem = build_problem(
        *families, objective=objective.select(objective.weights != 0), constraints=[limits]
    )
    variables, degrees = problem.statement.variables, np.diff(factors.indptr)

    def to_bits(values: Array) -> Array:
        return (factors @ variables.features(values) == degrees).astype(float)

    return Restatement(problem, to_bits, is_plain=not (groups or program.products.size))


def _factors(program: BitProgram, bit_of_feature: Array) -> sp.csr_array:
    """For each bit, the features whose product it is."""
    n, features = program.n_bits, np.flatnonzero(bit_of_feature < program.n_bits)
    factors = sp.csr_array(
        (np.ones(features.size), (bit_of_feature[features], features)), (n, bit_of_feature.size)
    )
    y, a, b = program.products.T
    parents = sp.csr_array((np.ones(2 * y.size), (np.r_[y, y], np.r_[a, b])), (n, n))
    added = factors
    while (added := parents @ added).nnz:
        factors = factors + added
    factors.data[:] = 1
    return factors


def _merged(weights: Array, monomials: sp.csr_array) -> tuple[Array, sp.csr_array]:
    """Equal monomials as one. They are told apart by sums of random 64-bit tags."""
    tags = np.random.default_rng(0).integers(1 << 63, size=monomials.shape[1], dtype=np.uint64)
    keys = np.add.reduceat(tags[monomials.indices], monomials.indptr[:-1])
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    sums = np.bincount(numbers, weights)
    sums[np.abs(sums) < ROUNDING * np.bincount(numbers, np.abs(weights))] = 0
    return sums, monomials[firsts]


def _monomials(rows: Array | int, weights: Array, factors: sp.csr_array) -> Terms:
    return Terms(
        np.full(weights.size, rows, int),
        weights,
        np.diff(factors.indptr).astype(int),
        factors.indices.astype(np.int64),
    )
