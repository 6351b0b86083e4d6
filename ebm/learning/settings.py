"""What a training step is to do."""

from __future__ import annotations

from dataclasses import dataclass

from ebm.learning.objectives.protocol import Objective
from ebm.learning.optimizers import Optimizer, require_optimizer
from ebm.runtime.checks import non_negative, whole_number

DEFAULT_BATCH = 100
SPARSITY_COST = 0.3
"""How far a hidden bias is pulled in one step, at most, at the full learning rate."""


@dataclass(frozen=True)
class Settings:
    """See `ebm.fit`."""

    objective: Objective
    batch_size: int
    optimizer: Optimizer
    weight_decay: float | None = None
    sparsity: float | None = None
    sparsity_cost: float = SPARSITY_COST
    centre: bool = True
    shuffle: bool = True

    def as_arguments(self) -> dict[str, object]:
        """By the names that `fit` gives them, which are those in a checkpoint."""
        return {"sampler" if name == "objective" else name: value for name, value in vars(self).items()}

    def __post_init__(self) -> None:
        if not isinstance(self.objective, Objective):
            raise TypeError(
                "sampler must be ebm.CD(), ebm.PCD(), ebm.Exact(), ebm.PseudoLikelihood(), "
                f"or have a method advance(chains, betas); got {self.objective!r}"
            )
        require_optimizer(self.optimizer)
        object.__setattr__(self, "batch_size", whole_number("batch_size", self.batch_size))
        if self.weight_decay is not None:
            non_negative("weight_decay", self.weight_decay)
        non_negative("sparsity_cost", self.sparsity_cost)
        if self.sparsity is not None and not 0 < non_negative("sparsity", self.sparsity) < 1:
            raise ValueError(
                f"sparsity is a mean activity, so it must lie between 0 and 1, not {self.sparsity}"
            )
