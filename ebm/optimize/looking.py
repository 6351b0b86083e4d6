"""Offer a search the best of some chains, paying for exact energies only where they may matter."""

from __future__ import annotations

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.chains import Chains
from ebm.optimize.search import Search

ROUNDING = 1e-6
"""A generous bound on the relative error of a kernel's energy."""
NEAR_TIES = 4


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
