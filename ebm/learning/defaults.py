"""The learning rate and the length of a run, where the user gives none."""

from __future__ import annotations

import numpy as np

from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.learning.optimizers import Adam
from ebm.learning.settings import Settings

UPDATES = 5000
FEWEST_EPOCHS, MOST_EPOCHS = 10, 1000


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
    reach = max(float(fan_in.max()), 4.0)
    if isinstance(settings.optimizer, Adam):
        return 0.15 / reach**0.5
    return (1 - settings.optimizer.momentum) * 2 / reach**0.5
