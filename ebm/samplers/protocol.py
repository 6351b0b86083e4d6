"""What a sampler is, and how the verbs drive one."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ebm.kernels.chains import Chains
from ebm.runtime.checks import Array
from ebm.samplers.local import Local


class Sampler(Protocol):
    """Anything with this one method works in `sample`, `fit` and `minimize`.

    >>> class Independence:
    ...     "Propose a fresh binary state for every chain."
    ...     def advance(self, chains, betas):
    ...         for beta in betas:
    ...             old = chains.states
    ...             new = np.where(chains.free, chains.rng.integers(0, 2, old.shape), old)
    ...             cost = beta * (chains.model.energy(new) - chains.model.energy(old))
    ...             accepted = cost < chains.rng.exponential(size=chains.n_chains)
    ...             chains.states = np.where(accepted[:, None], new, old)
    """

    def advance(self, chains: Chains, betas: Array) -> None:
        """Do one sweep for each row of `betas`, which is read-only and (n_sweeps, n_chains)."""


def require_sampler(sampler: object) -> None:
    if isinstance(sampler, type):
        raise TypeError(f"sampler must be an instance: write {sampler.__name__}() with the brackets")
    if not callable(getattr(sampler, "advance", None)):
        raise TypeError(
            f"sampler must have a method advance(chains, betas), as ebm.Gibbs() has; got {sampler!r}"
        )


def advance(sampler: Sampler, chains: Chains, betas: Array) -> None:
    """Advance all chains through the same betas, one per sweep."""
    sampler.advance(chains, np.broadcast_to(betas[:, None], (len(betas), chains.n_chains)))


def record(sampler: Sampler, chains: Chains, beta: float, thin: int, draws: Array) -> None:
    """Fill `draws` (n_draws, n_chains, n_units) with the states after every `thin` sweeps."""
    if isinstance(sampler, Local) and type(sampler).advance is Local.advance:
        chains.sweep(sampler.rule, np.broadcast_to(beta, thin * len(draws)), draws=draws)
        return
    for draw in draws:
        advance(sampler, chains, np.broadcast_to(beta, thin))
        draw[...] = chains.states


def moves_single_units(sampler: object) -> bool:
    """Whether a sampler is, or only wraps, one that forbidden states can trap."""
    return isinstance(sampler, Local) or (hasattr(sampler, "sampler") and moves_single_units(sampler.sampler))
