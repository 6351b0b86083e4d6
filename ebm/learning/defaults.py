"""The settings of `fit` that follow from the model and the data, where the user gives none.

Plain persistent chains freeze once the weights are large, and a model that they have stopped
following is ruined. Much of what follows keeps clear of that.
"""

from __future__ import annotations

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.graph.units import is_tabular
from ebm.kernels.plan import UPDATE_WORK
from ebm.learning.data import Dataset
from ebm.learning.objectives.contrastive import PCD, Contrastive
from ebm.learning.objectives.discriminative import Discriminative
from ebm.learning.objectives.protocol import Objective
from ebm.learning.optimizers import Adam
from ebm.learning.settings import DEFAULT_BATCH, Settings
from ebm.learning.start import Frame, learned_couplings
from ebm.runtime.checks import Array
from ebm.samplers.jumps import ModeJumps
from ebm.samplers.tempering import ParallelTempering

UPDATES = 10_000
FEWEST_EPOCHS, MOST_EPOCHS = 10, 3000
TEMPERING_WORK, SWEEP_WORK = 2e4, 4e5
"""In multiplications for one sweep of one chain: below the first, tempering is cheap."""
FEWEST_VISIBLE_SWEEPS = 5
CLUSTER_SAMPLER = PCD(sampler=ModeJumps())
"""The sampler for data with clusters, whose modes melt too abruptly for tempering."""
JUMP_RATE = 1.5
"""Steps with jumps have a limit of their own, so they can start out this much longer."""
PRIOR_VARIANCE = 0.1
PRIOR_ROWS, PRIOR_FEATURES = 100, 32
"""Less data gets no prior: few rows are patterns to be stored, and few features a table to be matched."""
MIXING_DECAY, MOST_MIXING_DECAY = 2e-4, 6e-3
"""Plain persistent chains keep mixing under a decay of ``MIXING_DECAY * mean(weight ** 2)``."""
FEATURE_DECAY = 1e-4
"""For hidden units that are wanted as features. The prior would silence the weaker ones."""
MOST_DRIFT = 0.5
"""Under plain persistent chains, noise may move a weight by this much: ``rate * sqrt(n_updates)``."""


def default_epochs(n_batches: int) -> int:
    return int(np.clip(-(-UPDATES // n_batches), FEWEST_EPOCHS, MOST_EPOCHS))


def default_sampler(model: Model) -> PCD:
    """The best mixing that the model's size affords, for data without clusters."""
    work = 2 * sum(part.n_pairs for part in model.parts(Couplings)) + UPDATE_WORK * model.n_features
    work += 10 * UPDATE_WORK * sum(factor.columns.size for factor in model.parts(Factor))
    if work < TEMPERING_WORK:
        return PCD(k=2, sampler=ParallelTempering(), n_chains=32)
    # Units that are all coupled forget more slowly than two layers do.
    return PCD(k=max(1 if model.hidden.any() else FEWEST_VISIBLE_SWEEPS, int(SWEEP_WORK / work)))


def default_optimizer(objective: Objective) -> Adam:
    """Momentum makes the parameters oscillate when chains lag behind them, so only formulas get it.

    When many chains jump to a rare mode its gradient spikes, and under a long memory so would its steps.
    """
    if isinstance(objective, Contrastive) and objective.uses_jumps:
        return Adam(momentum=0.0, memory=0.95, epsilon=1e-3)
    return Adam(momentum=0.0 if isinstance(objective, Contrastive) else 0.9, epsilon=1e-3)


def _may_freeze(model: Model, settings: Settings) -> bool:
    objective = settings.objective
    is_plain = isinstance(objective, PCD) and not isinstance(objective.sampler, ParallelTempering | ModeJumps)
    return is_plain and bool(model.hidden.any())


def default_decay(model: Model, frame: Frame, settings: Settings, n_rows: float) -> float:
    """A Gaussian prior as wide as the weights have turned out to be, and more decay for very large ones.

    The prior holds back weights that fit noise, and gives way where the data calls for large ones.
    """
    square = _mean_square(model, frame)
    n_features = np.count_nonzero(~model.hidden[model.unit_of])
    decay = min(MIXING_DECAY * square, MOST_MIXING_DECAY) if _may_freeze(model, settings) else 0.0
    # A label alone says too little to pull any weight away from the prior's centre.
    if (
        n_features >= PRIOR_FEATURES
        and n_rows >= PRIOR_ROWS
        and not isinstance(settings.objective, Discriminative)
    ):
        # Most pairs of categories are rare, so their weights need a narrower prior.
        width = n_features / np.count_nonzero(~model.hidden)
        decay += width**0.5 / (n_rows * (PRIOR_VARIANCE + square))
    return float(decay)


def decay_factors(model: Model, frame: Frame) -> Array:
    """By feature, what gives each hidden unit a prior as wide as its own weights to the data.

    The few units that stand for clusters need large weights, which would else be held back, and
    which would in turn let all the others fit noise.
    """
    is_visible = ~model.hidden[model.unit_of]
    squares, links = np.zeros((2, model.n_features))
    for part in learned_couplings(model):
        squares += part.spread(frame.scaled(part, part.parameters) ** 2, is_visible.astype(float))
        links += part.spread(np.ones(part.parameters.shape), is_visible.astype(float))
    own_variance = PRIOR_VARIANCE + squares / np.maximum(links, 1)
    factors = (PRIOR_VARIANCE + _mean_square(model, frame)) / own_variance
    return np.where(is_visible | (links == 0), 1.0, factors)


def _mean_square(model: Model, frame: Frame) -> float:
    parts = learned_couplings(model)
    scaled = (frame.scaled(part, part.parameters).ravel() for part in parts)
    return sum(np.einsum("i,i->", w, w) for w in scaled) / max(1, sum(p.parameters.size for p in parts))


def default_rate(model: Model, data: Dataset, settings: Settings, n_updates: int) -> float:
    # A larger batch has less noise, which allows longer steps.
    batch = min(settings.batch_size / DEFAULT_BATCH, 4) ** 0.5
    rate = 0.2 * batch / max(float(_fan_in(model, data).max()), 3.0) ** 0.8
    if settings.objective.uses_jumps:
        rate *= JUMP_RATE
    if _may_freeze(model, settings):
        rate = min(rate, MOST_DRIFT / n_updates**0.5)
    optimizer = settings.optimizer
    return rate if isinstance(optimizer, Adam) else (1 - optimizer.momentum) * min(50 * rate, 0.3)


def _fan_in(model: Model, data: Dataset) -> Array:
    """About how far each feature's field moves when all of its weights take a step of 1."""
    activity, fan_in = np.ones(model.n_features), np.zeros(model.n_features)
    for group in model.groups.values():
        if group.hidden:
            activity[group.columns] = 0.4 / group.units.width
        elif is_tabular(group.units):
            low = getattr(group.units, "low", 0)
            share = (data.mean[group.columns] - low) / (1 - low)
            activity[group.columns] = 2 * np.minimum(share, 1 - share)
    for part in model.parts(Couplings):
        if isinstance(part, Block):
            fan_in[part.first] += activity[part.second].sum()
            if not part.within:
                fan_in[part.second] += activity[part.first].sum()
        else:
            fan_in += part.spread(np.ones(part.parameters.shape), activity)
    return fan_in
