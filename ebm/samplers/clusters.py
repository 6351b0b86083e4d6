"""The cluster move of Swendsen and Wang (1987), for Ising and Potts models."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.graph.factors import Factor
from ebm.graph.matrices import biases, change_of_values, couplings
from ebm.graph.model import Model
from ebm.graph.units import Categorical, TwoValued
from ebm.kernels.chains import Chains
from ebm.kernels.plan import Plan
from ebm.runtime.checks import Array, whole_number
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, require_sampler

FROZEN = 1e200
"""Stands for an infinite beta, which would turn a cost of zero into NaN."""


class PottsValues(NamedTuple):
    """Numbers the values of a model whose units all have the same number of them."""

    size: int
    lowest: Array
    """Each unit's value with the number 0."""

    @classmethod
    def of(cls, model: Model) -> PottsValues | None:
        """None unless all units are two-valued, or all are the same `Categorical`."""
        kinds = [group.units for group in model.groups.values()]
        if lows := [units.low for units in kinds if isinstance(units, TwoValued)]:
            return cls(2, np.array(lows, dtype=np.int8)[model.group_of]) if len(lows) == len(kinds) else None
        if isinstance(kinds[0], Categorical) and all(units == kinds[0] for units in kinds):
            return cls(kinds[0].k, np.zeros(model.n_units, dtype=np.int8))
        return None

    def numbers(self, states: Array) -> Array:
        return np.maximum(states, 0)

    def states(self, numbers: Array) -> Array:
        return np.where(numbers == 0, self.lowest, numbers)


class PottsForm(NamedTuple):
    """An energy that falls by an edge's weight where its ends agree, and by the field of each colour."""

    colours: PottsValues
    first: Array
    """Ascending."""
    second: Array
    weights: Array
    fields: Array
    """(n_units, n_colours)."""

    @classmethod
    def of(cls, model: Model) -> PottsForm | None:
        if (colours := PottsValues.of(model)) is None or model.parts(Factor):
            return None
        upper, k = couplings(model), colours.size
        upper.eliminate_zeros()
        if model.n_features == model.n_units:
            scale, shift = change_of_values(model, low=-1)
            field = scale * (biases(model) + (upper + upper.T) @ shift)
            weights = 2 * upper.data * scale[upper.row] * scale[upper.col]
            return cls(colours, upper.row, upper.col, weights, np.column_stack([-field, field]))
        shared = upper.tocsr()[::k, ::k].tocoo()
        if (sp.kron(shared, sp.eye_array(k), format="csr") != upper).nnz:
            return None
        return cls(colours, shared.row, shared.col, shared.data, biases(model).reshape(-1, k))

    def is_frustrated(self) -> bool:
        """Whether clusters will span units that do not move together, which makes their moves useless."""
        from scipy.sparse.csgraph import connected_components

        if (self.weights > 0).all() or self.colours.size > 2:
            return bool((self.weights < 0).any())
        # Node i + n stands for unit i flipped. A frustrated cycle leads from a unit to its flipped self.
        n = len(self.fields)
        ends = self.second + n * (self.weights < 0)
        links = np.r_[self.first, self.first + n], np.r_[ends, (ends + n) % (2 * n)]
        _, sets = connected_components(sp.coo_array((np.ones(links[0].size), links), shape=(2 * n, 2 * n)))
        return bool((sets[:n] == sets[n:]).any())


_forms: weakref.WeakKeyDictionary[Plan, tuple[int, PottsForm | None]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class SwendsenWang:
    """Change whole clusters of units at once, between `sweeps_per_move` sweeps of `sampler`.

    It suits Ising and Potts models, with fields and weights of either sign, and is far faster than
    single moves on a lattice near or below its transition. Each move pairs up the colours at random
    (Wolff, 1989). An edge becomes a bond with probability ``1 - exp(-beta dE)``, if swapping the colour
    at one of its ends costs dE > 0. Each cluster then swaps or stays, as its fields decide.

    >>> import ebm
    >>> magnet = ebm.Model.from_ising({"a": -0.5}, {("a", "b"): -20.0})
    >>> samples = ebm.sample(magnet, 5000, sampler=SwendsenWang(), burn_in=10, thin=1, seed=0)
    >>> round(float((samples["b"] == 1).mean()), 1)
    0.7
    """

    sampler: Sampler = Gibbs()  # noqa: RUF009 (it is frozen)
    sweeps_per_move: int = 8

    def __post_init__(self) -> None:
        require_sampler(self.sampler)
        object.__setattr__(self, "sweeps_per_move", whole_number("sweeps_per_move", self.sweeps_per_move))

    def advance(self, chains: Chains, betas: Array) -> None:
        """Do `sweeps_per_move` sweeps and one cluster move for each row of `betas`."""
        plan = chains.plan
        if plan not in _forms or _forms[plan][0] != plan.version:
            _forms[plan] = plan.version, PottsForm.of(chains.model)
        if (form := _forms[plan][1]) is None:
            raise ValueError(
                "SwendsenWang needs an Ising or Potts model without factors: binary and spin units, "
                "or categorical ones of one size whose edges each have a single weight"
            )
        for beta in betas:
            self.sampler.advance(chains, np.broadcast_to(beta, (self.sweeps_per_move, chains.n_chains)))
            _move(form, chains, np.minimum(beta, FROZEN)[:, None])


def _move(form: PottsForm, chains: Chains, beta: Array) -> None:
    old, rng = form.colours.numbers(chains.states), chains.rng
    new = np.take_along_axis(_pairings(form.colours.size, len(old), rng).astype(old.dtype), old, axis=1)
    others = old.take(form.second, axis=1)
    agree, would_agree = (own.take(form.first, axis=1) == others for own in (old, new))
    is_satisfied = np.where(form.weights > 0, agree > would_agree, agree < would_agree)
    is_bond = is_satisfied & (rng.standard_exponential(agree.shape) < beta * np.abs(form.weights))
    cluster = _clusters(form, is_bond)
    gains = np.where(chains.free, 0.0, -np.inf)
    if form.fields.any():
        units = np.arange(old.shape[1])
        gains += beta * (form.fields[units, new] - form.fields[units, old])
    totals = np.bincount(cluster, gains.ravel())
    swaps = (totals > rng.logistic(size=totals.size))[cluster].reshape(old.shape)
    chains.states = form.colours.states(np.where(swaps, new, old))


def _pairings(n_colours: int, n_chains: int, rng: np.random.Generator) -> Array:
    """For each chain, the partner of each colour. With an odd number, one is its own."""
    order = rng.permuted(np.tile(np.arange(n_colours), (n_chains, 1)), axis=1)
    partners = np.empty_like(order)
    np.put_along_axis(partners, order, order[:, ::-1], axis=1)
    return partners


def _clusters(form: PottsForm, is_bond: Array) -> Array:
    """The number of the cluster of every unit of every chain, from one graph that holds all chains."""
    from scipy.sparse.csgraph import connected_components

    size = len(is_bond) * len(form.fields)
    offsets = np.arange(0, size, len(form.fields))[:, None]
    bonds = np.flatnonzero(is_bond)
    first, second = ((offsets + ends).take(bonds) for ends in (form.first, form.second))
    starts = np.r_[0, np.bincount(first, minlength=size).cumsum()]
    graph = sp.csr_array((np.ones(first.size), second, starts), shape=(size, size))
    return connected_components(graph, directed=False)[1]
