"""What an objective is, and what it gives the trainer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ebm.graph.model import Model
from ebm.learning.data import Dataset
from ebm.learning.optimizer_state import OptimizerState
from ebm.runtime.checks import Array


class StepSetup(NamedTuple):
    optimizer: OptimizerState
    data: Dataset
    batch_size: int
    n_chains: int
    seed: int


class Steps(ABC):
    """Estimates an objective's gradient on batches of rows, and hands it to the optimiser."""

    work = float("inf")
    """About how many multiplications a step takes."""
    reads_model = True
    """Whether each step reads the model on the host, where it must never meet a broken one."""

    @abstractmethod
    def take(self, rows: Array, rates: Array) -> None:
        """Take a step for each rate: on whole batches of `rows`, or on one short batch."""

    def tracks_modes(self) -> bool:
        """False if the steps can tell that they have lost sight of the weights of the modes."""
        return True

    def state(self) -> dict[str, Any]:
        """What a checkpoint must keep: JSON values and arrays."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """The inverse of `state`."""


class Objective(ABC):
    """Frozen settings. Their traits tell `fit` which defaults and checks suit them."""

    is_joint: ClassVar[bool] = True
    """Whether it raises the likelihood of all the visible units."""

    @property
    def uses_jumps(self) -> bool:
        return False

    @property
    def weighs_modes(self) -> bool:
        """Whether its gradient is right however far apart the modes lie."""
        return self.uses_jumps

    def free_units(self, model: Model) -> Array:
        """Whether each unit is one whose distribution is learned."""
        return np.ones(model.n_units, dtype=bool)

    def persistent_chains(self, batch_size: int) -> int:
        """How many chains carry on from batch to batch."""
        return 0

    @abstractmethod
    def steps(self, setup: StepSetup) -> Steps: ...
