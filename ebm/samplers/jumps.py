"""Jumps between modes: another sampler, with a Metropolis move that can land anywhere."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from ebm.graph.layer import UnitLayer
from ebm.graph.states import with_hidden
from ebm.graph.terms import as_slice
from ebm.graph.units import Categorical, TwoValued
from ebm.kernels.chains import Chains
from ebm.runtime.checks import Array, whole_number
from ebm.samplers.local import Gibbs
from ebm.samplers.marginal import Marginal, split
from ebm.samplers.protocol import Sampler, require_sampler

N_SCOUTS, N_HEAVIEST, SCOUT_LIFE = 48, 32, 4
"""A scout lives for this many jumps."""
N_EXAMPLES, N_PARTNERS = 64, 64
"""How many of the examples, and of the chains that stay, a proposal is built from."""
MOST_REFUSED = 30
STRAY_UNITS = 0.1
"""However sure the fields are, a proposal expects this many units to stray from them."""

_layers: WeakKeyDictionary[Chains, tuple[UnitLayer, UnitLayer]] = WeakKeyDictionary()
"""These follow from the graph, so unlike the chains' memory they need no place in a checkpoint."""


@dataclass(frozen=True)
class ModeJumps:
    """Run `sampler`, and let every chain try to jump to another mode every `sweeps_per_jump` sweeps.

    A jump is an independence Metropolis move (Tierney, 1994), so it crosses any barrier, and leaves
    each mode its exact weight. It proposes from a mixture of independent units, which are centred on:

    - scouts, which are mean fields that climb to a mode from ever new starts;
    - the other half of the chains;
    - under `fit`, the rows of the batch.

    Groups that share no term, such as an RBM's larger layer, are summed out first. Jumps are
    accepted where the other units are nearly independent within a mode.

    >>> import ebm
    >>> rbm = ebm.RBM.from_arrays(np.full((100, 40), 0.5), np.zeros(100), np.full(40, -48.8))
    >>> round(float(ebm.sample(rbm, sampler=ModeJumps(), burn_in=100, seed=0).visible.mean()), 1)
    0.5
    """

    sampler: Sampler = Gibbs()  # noqa: RUF009 (it is frozen)
    sweeps_per_jump: int = 4

    def __post_init__(self) -> None:
        require_sampler(self.sampler)
        object.__setattr__(self, "sweeps_per_jump", whole_number("sweeps_per_jump", self.sweeps_per_jump))

    def advance(self, chains: Chains, betas: Array) -> None:
        while len(betas):
            n_sweeps = self.sweeps_per_jump - chains.memory.get("n_sweeps", 0) % self.sweeps_per_jump
            some, betas = betas[:n_sweeps], betas[n_sweeps:]
            self.jump_if_due(chains, some[0], len(some))
            self.sampler.advance(chains, some)

    def jump_if_due(self, chains: Chains, betas: Array, n_sweeps: int, examples: Array | None = None) -> None:
        """For a caller who does the next `n_sweeps` sweeps of `sampler` itself, and may have rows of data."""
        memory = chains.memory
        done, n_jumps = memory.get("n_sweeps", 0), memory.get("n_jumps", 0)
        memory["n_sweeps"] = done + n_sweeps
        if -done % self.sweeps_per_jump < n_sweeps:
            memory["n_jumps"] = n_jumps + 1
            states = None if examples is None else with_hidden(chains.model, examples[:N_EXAMPLES])
            _jump(chains, betas, states, n_jumps)


def _jump(chains: Chains, betas: Array, examples: Array | None, number: int) -> None:
    """Move the even chains and then the odd ones. Where their `betas` differ, only the coldest move."""
    beta, model = float(betas.max()), chains.model
    if chains not in _layers:
        _layers[chains] = split(model, np.asarray(chains.free.all(axis=0)))
    if not (_layers[chains][0].units.size and 0 < beta < np.inf):
        return
    states = chains.states
    origin = chains.memory.setdefault("origin", states[0].copy())
    marginal = Marginal(model, _layers[chains], beta, origin, chains.plan.precision.real)
    near = [] if examples is None else [_fields_near(marginal, examples)]
    scouts = _scouts(chains, marginal, near[0] if near else None, number)
    near += [scouts, _heaviest(chains, marginal, scouts)]

    # No part of a proposal may depend on a chain that it moves.
    is_odd = np.arange(chains.n_chains) % 2 == 1
    waits = chains.memory["jumps_refused"] = chains.memory.get("jumps_refused", np.zeros(is_odd.size)) + 1
    for is_moving in (~is_odd, is_odd):
        partners = _fields_near(marginal, states[~is_moving][:N_PARTNERS])
        proposal = _softened(marginal, np.concatenate([*near, partners]))
        waits[_move(chains, marginal, proposal, states, np.flatnonzero(is_moving & (betas == beta)))] = 0
    chains.states = states


def is_keeping_up(chains: Chains) -> bool:
    """Whether nearly all chains have had a jump accepted of late, and so know the weights of the modes."""
    return bool(np.quantile(chains.memory.get("jumps_refused", np.inf), 0.8, method="lower") < MOST_REFUSED)


def _move(chains: Chains, marginal: Marginal, proposal: Array, states: Array, movers: Array) -> Array:
    """Take a Metropolis step in the rows `movers` of `states`, and return those that were accepted.

    `proposal` has the fields on the kept layer for each part of the mixture.
    """
    kept, summed, beta, rng = marginal.kept, marginal.summed, marginal.beta, chains.rng
    present, units = states[movers], as_slice(kept.units)
    is_free, proposed = chains.free[movers][:, units], present.copy()
    values = kept.draw(proposal[rng.integers(len(proposal), size=movers.size)], beta, rng)
    proposed[:, units] = np.where(is_free, values + marginal.origin[units], present[:, units])

    x = marginal.features(kept, np.concatenate([present, proposed]))
    fields = marginal.summed_fields(x)
    weights = marginal.log_weights(x, fields) - _log_density(marginal, proposal, x, np.tile(is_free, (2, 1)))
    is_accepted = weights[movers.size :] > weights[: movers.size] - rng.exponential(size=movers.size)

    # A chain that lands where it was has no need of new values for the layer that was summed out.
    has_moved = is_accepted & (proposed != present).any(axis=1)
    landed, units = proposed[has_moved], as_slice(summed.units)
    landed[:, units] = summed.draw(fields[movers.size :][has_moved], beta, rng) + marginal.origin[units]
    states[movers[has_moved]] = landed
    return movers[is_accepted]


def _fields_near(marginal: Marginal, states: Array) -> Array:
    """Each kept unit's field from the rest of a state, whose unknown values are replaced by means."""
    kept, summed = marginal.kept, marginal.summed
    x_kept, x_summed = marginal.features(kept, states), marginal.features(summed, states)
    fields = marginal.kept_fields(x_kept, x_summed)
    is_unknown = np.isnan(states)
    if is_unknown[:, summed.units].any():
        is_unknown = is_unknown[:, marginal.model.unit_of]
        x_kept = np.where(is_unknown[:, kept.columns], kept.means(fields, marginal.beta), x_kept)
        means = summed.means(marginal.summed_fields(x_kept), marginal.beta)
        fields = marginal.kept_fields(x_kept, np.where(is_unknown[:, summed.columns], means, x_summed))
    return fields


def _scouts(chains: Chains, marginal: Marginal, examples: Array | None, number: int) -> Array:
    """Start the oldest scouts afresh, and take a mean-field step with all of them."""
    scouts, n_steps = chains.memory.get("scouts"), 1
    if scouts is None:
        scouts, n_steps = _starts(marginal, examples, N_SCOUTS, chains.rng), SCOUT_LIFE
    else:
        oldest = slice(number % SCOUT_LIFE, None, SCOUT_LIFE)
        scouts[oldest] = _starts(marginal, examples, N_SCOUTS // SCOUT_LIFE, chains.rng)

    kept, summed, beta = marginal.kept, marginal.summed, marginal.beta
    for _ in range(n_steps):
        means = kept.means(scouts, beta)
        if chains.clamp is not None:
            clamps = chains.clamp[chains.rng.integers(len(chains.clamp), size=N_SCOUTS)]
            is_free = np.isnan(clamps)[:, marginal.model.unit_of[kept.columns]]
            means = np.where(is_free, means, marginal.features(kept, clamps))
        fields = marginal.kept_fields(means, summed.means(marginal.summed_fields(means), beta))
        # Half steps keep units that are updated all at once from swinging in unison.
        scouts = (_softened(marginal, scouts) + fields) / 2
    chains.memory["scouts"] = scouts
    return scouts


def _heaviest(chains: Chains, marginal: Marginal, scouts: Array) -> Array:
    """Scouts picked by the weight of their modes, so that chains flock to one that has grown unseen."""
    kept, beta, rng = marginal.kept, marginal.beta, chains.rng
    if chains.clamp is not None:
        return scouts[:0]
    x = kept.features(kept.draw(scouts, beta, rng))
    log_chances = np.einsum("ri,ri->r", x, scouts) - kept.log_normalisers(scouts, beta).sum(axis=1)
    log_weights = marginal.log_weights(x, marginal.summed_fields(x)) - log_chances
    return scouts[(log_weights + rng.gumbel(size=(N_HEAVIEST, len(scouts)))).argmax(axis=1)]


def _starts(marginal: Marginal, examples: Array | None, count: int, rng: np.random.Generator) -> Array:
    """Fields that set anything from none to all of the discrete features high, and others at the origin.

    Most of them keep a part of an example, since stray modes tend to lie between those of the data.
    """
    fields = np.zeros((count, marginal.kept.columns.size), marginal.dtype)
    share = np.sin(rng.uniform(0, np.pi / 2, (count, 1))) ** 2
    for group, _, columns in marginal.kept.members:
        if group.units.values:
            fields[:, columns] = np.where(rng.random((count, group.columns.size)) < share, 4.0, -4.0)
    if examples is not None:
        first, second = examples[rng.integers(len(examples), size=(2, count))]
        others = np.where(np.arange(count)[:, None] % 2, second, fields)
        is_changed = rng.random(fields.shape) < rng.random((count, 1))
        fields[1:] = np.where(is_changed, others, first)[1:]
    return fields


def _softened(marginal: Marginal, fields: Array) -> Array:
    """A state that the proposal could never reach would be one that no chain can leave."""
    fields, most = fields.copy(), float(np.log(marginal.kept.columns.size / STRAY_UNITS))
    for group, _, columns in marginal.kept.members:
        if isinstance(group.units, TwoValued):
            limit = most / (1 - group.units.low)
            fields[:, columns] = fields[:, columns].clip(-limit, limit)
        elif isinstance(group.units, Categorical):
            scores = fields[:, columns].reshape(len(fields), len(group), -1)
            scores = np.maximum(scores - scores.max(axis=2, keepdims=True), -most)
            fields[:, columns] = scores.reshape(len(fields), -1)
    return fields


def _log_density(marginal: Marginal, proposal: Array, x: Array, is_free: Array) -> Array:
    """That of the mixture at the free features of each row of `x`, up to a constant and own energies."""
    kept = marginal.kept
    normalisers = kept.log_normalisers(proposal, marginal.beta)
    if is_free.all():
        scores = x @ proposal.T - normalisers.sum(axis=1)
    else:
        widths = np.diff(marginal.model.starts)[kept.units]
        scores = (x * is_free.repeat(widths, axis=1)) @ proposal.T - is_free @ normalisers.T
    peak = scores.max(axis=1)
    return peak + np.log(np.exp(scores - peak[:, None]).sum(axis=1))
