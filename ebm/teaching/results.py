"""The numbers of a comparison."""

from __future__ import annotations

from dataclasses import dataclass

from ebm.teaching.datasets import Patterns
from ebm.teaching.experiments import Dependence, TrainedMachine, UpdateCost


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The dicts are keyed by "Visible-only BM", "Full BM" and "RBM", unless they say otherwise."""

    data: Patterns
    seed: int
    machines: dict[str, TrainedMachine]
    parity: dict[str, TrainedMachine]
    """The same three kinds of machine, trained on parity."""
    gradients: dict[str, TrainedMachine]
    """The RBM, trained by "CD-1", "CD-10", "PCD" and "Exact"."""
    copier: TrainedMachine
    """An RBM that reconstructs every row, and has learned nothing."""
    dependence: dict[str, Dependence]
    """For the two machines that have hidden units."""
    cost: dict[str, UpdateCost]
