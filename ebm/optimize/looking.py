"""Offer a search good states, paying for exact energies only where they may matter."""

from __future__ import annotations

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.convert import change_of_values
from ebm.graph.model import Model
from ebm.kernels.chains import Chains
from ebm.optimize.search import Search

ROUNDING = 1e-6
"""A generous bound on the relative error of a kernel's energy."""
NEAR_TIES = 4
NEIGHBOUR_ROUNDS = 12


def look(search: Search, chains: Chains, *, closely: bool = False) -> Array:
    """Return the chains' energies. Looking `closely` also settles near ties in float64."""
    energies = chains.energies()
    slack = ROUNDING * np.abs(energies - chains.plan.offset)
    order = energies.argsort(kind="stable")
    if search.n_best == 1:
        order = order[np.r_[True, np.diff(energies[order]) > 0]][: NEAR_TIES if closely else 1]
        order = order[~(energies[order] > energies[order[0]] + slack[order])]
    bar = search.threshold + (slack[order] if closely else -slack[order] / 100)
    chosen = order[~(energies[order] >= bar)] if search.best else order
    if chosen.size > NEAR_TIES:
        states = chains.states[chosen]
    elif chosen.size:
        states = np.concatenate([chains.states_of(range(chain, chain + 1)) for chain in chosen.tolist()])
    else:
        return energies
    search.offer(chains.model.energy(states), states)
    return energies


def offer_neighbours(search: Search, model: Model, is_free: Array) -> None:
    """Fill up the best states of a two-valued model with those that are a flip away, and so on."""
    _, shift = change_of_values(model, low=-1)
    expanded: set[bytes] = set()
    for _ in range(NEIGHBOUR_ROUNDS):
        fresh = [(energy, state) for energy, state in search.best if state.tobytes() not in expanded]
        if not fresh:
            return
        energies, states = map(np.array, zip(*fresh, strict=True))
        expanded.update(state.tobytes() for state in states)
        flipped = (2 * shift - states).astype(states.dtype)
        after = energies[:, None] - model.local_fields(states) * (flipped - states)
        after[:, ~is_free] = np.inf
        # Several flips lead to each state, and some lead back, so more are tried than are kept.
        cheapest = np.argsort(after, axis=None, kind="stable")[: 4 * search.n_best]
        rows, units = np.unravel_index(cheapest[after.flat[cheapest] < search.threshold], after.shape)
        neighbours = states[rows]
        neighbours[np.arange(rows.size), units] = flipped[rows, units]
        search.offer(model.energy(neighbours), neighbours)
        if search.remaining < 0 and len(search.best) == search.n_best:
            return
