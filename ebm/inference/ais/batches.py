"""AIS for rows of clamps: together where the plain run covers their modes, and else stratified singly."""

from __future__ import annotations

import math

import numpy as np

from ebm.inference.ais.cells import LEAST_VARIANCE, MAX_SIGMAS, MIN_ESS, PLAIN, Cells, CellWeights
from ebm.inference.ais.path import Walk
from ebm.inference.ais.rounds import StratifiedAIS
from ebm.inference.ais.run import FIRST_SWEEPS, AnnealingSetup
from ebm.inference.ais.stratum import TRUSTED_SWEEPS
from ebm.inference.ais.weights import LogMean
from ebm.inference.estimate import Estimate
from ebm.inference.exact.snapshot import finite_or_zero
from ebm.inference.modes.search import MOST_NEIGHBOURS, Modes, ModeSearch
from ebm.runtime.checks import Array

FEW_ROWS = 8
"""Up to this many rows are always taken one by one."""
UNSEEN_SHARE = 0.03
"""A mode that none of a row's chains reached is weighed if its bound gives it this share of Z."""
CHAINS_ALONE = 64
MOST_ALONE_IF_FIXED = 32
"""With a fixed length, and so no time limit, any further rows are only raised to their bounds."""
SWEEPS_PER_START = 64
"""With a fixed length, the search gets one start per this many sweeps of single chains."""
SHARE_ALONE = 0.6
"""The share of the remaining time for the rows that are taken one by one."""


def anneal(setup: AnnealingSetup, n_sweeps: int | None, tolerance: float, examples: Array | None) -> Estimate:
    """With `n_sweeps` nothing is checked. `examples` are rows of data, or one for each row of clamps."""
    rows = setup.rows
    if 1 < len(rows) <= FEW_ROWS:
        return Estimate.gathered(_one_by_one(setup, np.arange(len(rows)), 1.0, n_sweeps, tolerance, examples))
    if len(rows) == 1:
        return _finished(after_pilots(setup, n_sweeps, examples), n_sweeps, tolerance)
    ais = _after_plain_run(setup, n_sweeps, examples)
    search = _search(setup, n_sweeps)
    walk = ais.plain.walk
    starts = _heaviest_first(walk)
    if examples is not None and len(examples) == len(rows):
        starts = np.hstack([examples[:, None], starts])
    bounds, is_covered = np.empty(len(rows)), np.empty(len(rows), dtype=bool)
    for row, modes in enumerate(search.find(examples, starts)):
        bounds[row] = search.bound(modes)
        is_covered[row] = _is_covered(search, modes, walk, row, UNSEEN_SHARE)
    if n_sweeps is not None:
        deficits = np.where(is_covered, -np.inf, bounds - finite_or_zero(LogMean.of(walk.counted).value))
        is_covered[np.argsort(-deficits)[MOST_ALONE_IF_FIXED:]] = True
    share = SHARE_ALONE if is_covered.any() else 1.0
    pieces = _one_by_one(setup, np.flatnonzero(~is_covered), share, n_sweeps, tolerance, examples)
    if is_covered.any():
        if not is_covered.all():
            rest = setup.for_rows(rows[is_covered], setup.n_chains, setup.seconds_left)
            ais = _after_plain_run(rest, n_sweeps, examples)
        pieces.append((np.flatnonzero(is_covered), _finished(ais, n_sweeps, tolerance)))
    return Estimate.gathered(pieces).at_least(bounds)


def after_pilots(setup: AnnealingSetup, n_sweeps: int | None, examples: Array | None) -> StratifiedAIS:
    """The estimator for a single row, after its plain run, the search for modes, and their pilots."""
    ais = _after_plain_run(setup, n_sweeps, examples)
    search = _search(setup, n_sweeps)
    [modes] = search.find(examples, _heaviest_first(ais.plain.walk))
    ais.bound = search.bound(modes)
    walk = ais.plain.walk
    is_even = LogMean.of(walk.counted).ess[0] >= MIN_ESS * setup.n_chains
    # A run of very few sweeps would add nothing to a mode's bound.
    if n_sweeps is None:
        ais.add_modes(search, modes)
    elif n_sweeps >= FIRST_SWEEPS and not (is_even and _is_covered(search, modes, walk, 0, 0.0)):
        ais.add_modes(search, modes, min(n_sweeps, TRUSTED_SWEEPS))
    return ais


def distinct_rows(rows: Array, chosen: Array) -> list[Array]:
    """The `chosen` positions, in sets whose rows are the same."""
    _, kinds = np.unique(np.nan_to_num(rows[chosen], nan=np.inf), axis=0, return_inverse=True)
    return [chosen[kinds.ravel() == kind] for kind in range(kinds.max(initial=-1) + 1)]


def time_for_one(seconds: float, n_rows: int) -> float:
    """Most rows need little of their time, so each may take more than an even part."""
    return seconds / math.sqrt(n_rows)


def _search(setup: AnnealingSetup, n_sweeps: int | None) -> ModeSearch:
    most = MOST_NEIGHBOURS if n_sweeps is None else n_sweeps * setup.n_chains // SWEEPS_PER_START
    return ModeSearch(setup.model, setup.device, setup.rows, setup.beta, next(setup.seeds), most)


def _heaviest_first(walk: Walk) -> Array:
    return np.take_along_axis(walk.states, np.argsort(-walk.counted, axis=1)[..., None], axis=1)


def _after_plain_run(setup: AnnealingSetup, n_sweeps: int | None, examples: Array | None) -> StratifiedAIS:
    ais = StratifiedAIS(setup)
    if n_sweeps is None:
        ais.warm_up()
    else:
        ais.run_plain(n_sweeps, examples)
    return ais


def _finished(ais: StratifiedAIS, n_sweeps: int | None, tolerance: float) -> Estimate:
    return ais.adaptive(tolerance) if n_sweeps is None else ais.fixed(n_sweeps)


def _one_by_one(
    setup: AnnealingSetup,
    chosen: Array,
    share: float,
    n_sweeps: int | None,
    tolerance: float,
    examples: Array | None,
) -> list[tuple[Array, Estimate]]:
    """An estimate for each distinct row among the `chosen`, with the rows that it serves."""
    pieces: list[tuple[Array, Estimate]] = []
    kinds = distinct_rows(setup.rows, chosen)
    spare = (1 - share) * min(setup.seconds_left, 1e9)
    for number, same in enumerate(kinds):
        seconds = time_for_one(setup.seconds_left - spare, len(kinds) - number)
        alone = setup.for_rows(setup.rows[same[:1]], max(setup.n_chains, CHAINS_ALONE), seconds)
        pieces.append((same, anneal(alone, n_sweeps, tolerance, examples)))
    return pieces


def _is_covered(search: ModeSearch, modes: Modes, walk: Walk, row: int, unseen_share: float) -> bool:
    """Whether a row's chains reached its modes, and found there the weight that their bounds promise."""
    if not len(modes.means):
        return True
    cells = Cells(search.model, search.scales)
    for means in modes.means:
        # In its own variance each feature adds 1 at most. Correlations may double that, or flip a unit.
        cells.add(means, 2 * means.size + 1 / LEAST_VARIANCE)
    found = CellWeights.of([walk], cells, row)
    weights, errors = found.weights[PLAIN, ::2], found.errors[PLAIN, ::2]
    if not search.gives_bounds:
        return bool(weights.all())
    bounds = np.exp(np.minimum(modes.log_weights - found.log_unit, 100))
    is_unseen = (weights == 0) & (bounds > unseen_share * found.weights.sum())
    return not (is_unseen | (bounds > weights + MAX_SIGMAS * errors)).any()
