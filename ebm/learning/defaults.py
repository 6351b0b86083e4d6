"""The settings of `fit` that follow from the model and the data, where the user gives none."""

from __future__ import annotations

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.kernels.plan import UPDATE_WORK
from ebm.learning.optimizers import Adam
from ebm.learning.settings import DEFAULT_BATCH, Settings
from ebm.learning.start import Frame, learned_couplings
from ebm.samplers.contrastive import PCD, Contrastive

UPDATES = 10_000
FEWEST_EPOCHS, MOST_EPOCHS = 10, 1000
SWEEP_WORK, MOST_SWEEPS = 4e5, 20
PRIOR_VARIANCE = 0.1
PATTERNS, NARROW = 100, 32
"""Fewer rows than this are patterns to be stored, and fewer features a table to be matched."""


def default_sampler(model: Model) -> PCD:
    """Chains that lag behind the model spoil it, so a small model gets the sweeps that it can afford."""
    work = 2 * sum(part.n_pairs for part in model.parts(Couplings)) + UPDATE_WORK * model.n_features
    work += 10 * UPDATE_WORK * sum(factor.columns.size for factor in model.parts(Factor))
    return PCD(k=int(np.clip(SWEEP_WORK / work, 1, MOST_SWEEPS)))


def default_decay(model: Model, frame: Frame, n_rows: float) -> float:
    """A Gaussian prior on the weights, as wide as they have turned out to be.

    It holds back weights that fit noise, and gives way where the data calls for large ones.
    """
    parts = learned_couplings(model)
    if n_rows < PATTERNS or np.count_nonzero(~model.hidden[model.unit_of]) < NARROW or not parts:
        return 0.0
    scaled = (frame.scaled(part, part.parameters).ravel() for part in parts)
    mean_square = sum(np.einsum("i,i->", w, w) for w in scaled) / max(
        1, sum(p.parameters.size for p in parts)
    )
    return float(1 / (n_rows * (PRIOR_VARIANCE + mean_square)))


def default_epochs(n_batches: int) -> int:
    return int(np.clip(-(-UPDATES // n_batches), FEWEST_EPOCHS, MOST_EPOCHS))


def default_rate(model: Model, settings: Settings) -> float:
    """The more weights lead into a unit, the further one step of each moves its field."""
    unit_of, width = model.unit_of, np.diff(model.starts)
    # Only one of a categorical unit's features is on at a time.
    presence, fan_in = 1 / width[unit_of], np.zeros(model.n_features)
    for part in model.parts(Couplings):
        ones = np.broadcast_to(1.0, part.parameters.shape)
        if isinstance(part, Block):
            fan_in[part.first] += presence[part.second].sum()
            fan_in[part.second] += presence[part.first].sum() * (not part.within)
        else:
            fan_in += part.spread(ones, presence)
    optimizer = settings.optimizer
    # A larger batch has less noise, which allows longer steps.
    scale = min(settings.batch_size / DEFAULT_BATCH, 4) ** 0.5 / max(float(fan_in.max()), 4.0) ** 0.5
    if isinstance(optimizer, Adam):
        return (0.08 if isinstance(settings.sampler, Contrastive) else 0.15) * scale
    return (1 - optimizer.momentum) * min(4 * scale, 0.3)


def default_optimizer(sampler: object) -> Adam:
    """Momentum and lagging chains swing each other up, so only formulas get it."""
    return Adam(momentum=0.0 if isinstance(sampler, Contrastive) else 0.9, epsilon=1e-3)
