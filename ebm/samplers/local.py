"""Samplers that update one unit at a time, on the compiled kernels."""

from __future__ import annotations

from dataclasses import dataclass

from ebm.kernels.chains import Chains
from ebm.kernels.rules import EAGER_METROPOLIS, GIBBS, METROPOLIS, Rule
from ebm.runtime.checks import Array


class Local:
    """A sweep updates every free unit once, by `rule`."""

    @property
    def rule(self) -> Rule:
        raise NotImplementedError

    def advance(self, chains: Chains, betas: Array) -> None:
        chains.sweep(self.rule, betas)


@dataclass(frozen=True)
class Gibbs(Local):
    """Draw each unit from its conditional: a binary one is 1 with probability ``sigmoid(beta * field)``.

    At infinite beta a unit follows the sign of its field, and a fair coin settles a zero field.
    """

    @property
    def rule(self) -> Rule:
        return GIBBS


@dataclass(frozen=True)
class Metropolis(Local):
    """Flip each two-valued unit with probability ``min(1, exp(-beta * dE))``; draw others as `Gibbs` does.

    A flip with dE = 0 is taken half of the time. With `always_flip_ties` it is always taken,
    which anneals faster but can cycle for ever at a fixed beta. At infinite beta it is never
    taken: these are Hopfield's dynamics, which come to rest in a local minimum.
    """

    always_flip_ties: bool = False

    @property
    def rule(self) -> Rule:
        return EAGER_METROPOLIS if self.always_flip_ties else METROPOLIS
