"""How a two-valued unit decides. These are the only copies of the acceptance rules.

A rule compares `gain`, the log-odds of 1 against the unit's low value, with noise that does
not depend on the state. So the noise can be drawn ahead, in vectors, for any kernel.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from numpy import float32

from ebm.kernels.compiler.jit import Function, Value, inline
from ebm.kernels.compiler.primitives import cast, where
from ebm.kernels.noise import LN_2, ZERO, exponential, logistic, sigmoid

HOTTEST, COLDEST = 1e-20, 1e19
"""Beta times the unit of energy is clipped to this range, so that no product of 0 and infinity arises."""
FORBIDDEN = 1e30
"""Stands for an infinite energy. It outweighs any noise even at the hottest beta."""

FROZEN, NEVER = float32(COLDEST / 2), float32(FORBIDDEN)


@dataclass(frozen=True)
class Rule:
    """`decide(gain, noise, old, low, high, beta)` gives a unit's new value: `high`, `low`, or their mean."""

    name: str
    noise: Function = field(repr=False)
    decide: Function = field(repr=False)

    def __reduce__(self) -> str:
        """Pickle by name, so that another process finds the kernels that it has compiled."""
        return self.name.upper().replace(" ", "_")


@inline
def _heat_bath(gain: Value, noise: Value, old: Value, low: Value, high: Value, beta: Value) -> Value:
    return where(gain > noise, high, low)


@inline
def metropolis_accepts(cost: Value, noise: Value) -> Value:
    """Whether to take a move that adds `cost` to beta times the energy. `noise` is exponential."""
    return cost < noise


def _metropolis(tie_cost: Value) -> Function:
    @inline
    def decide(gain: Value, noise: Value, old: Value, low: Value, high: Value, beta: Value) -> Value:
        is_high = old > 0
        tie = where(cast(beta, float32) < FROZEN, tie_cost, NEVER)
        cost = where(gain == ZERO, tie, where(is_high, gain, ZERO - gain))
        return where(is_high ^ metropolis_accepts(cost, noise), high, low)

    return decide


@inline
def _no_noise(key: Value, counter: Value) -> Value:
    return cast(counter, float32) * ZERO


@inline
def _mean(gain: Value, noise: Value, old: Value, low: Value, high: Value, beta: Value) -> Value:
    return cast(low, float32) + cast(high - low, float32) * sigmoid(gain)


GIBBS = Rule("gibbs", logistic, _heat_bath)
METROPOLIS = Rule("metropolis", exponential, _metropolis(LN_2))
"""Takes a flip that costs nothing half of the time. Taking them all can cycle for ever."""
EAGER_METROPOLIS = Rule("eager metropolis", exponential, _metropolis(ZERO))
"""Takes every flip that costs nothing, which carries domain walls across a plateau sooner."""
MEAN = Rule("mean", _no_noise, _mean)
"""Sets a two-valued unit to its conditional mean. Other units are drawn as usual."""
