"""Simulated annealing: another sampler, with beta raised as it goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ebm.graph.model import Model
from ebm.kernels.chains import Chains
from ebm.kernels.plan import Plan
from ebm.runtime.checks import Array, non_negative, numeric, whole_number
from ebm.runtime.pacing import Pacer
from ebm.samplers.local import Metropolis
from ebm.samplers.protocol import Sampler, advance, require_sampler
from ebm.samplers.temperatures import default_beta_range

DEFAULT_SWEEPS = 1000
MAX_DESCENT = 10
HUGE = 1e150
SHAPES = {
    "geometric": lambda hot, cold, done: hot * (cold / hot) ** done,
    "linear": lambda hot, cold, done: hot + (cold - hot) * done,
}
_LAST_COOLING: WeakKeyDictionary[Plan, tuple[SimulatedAnnealing, int, Cooling]] = WeakKeyDictionary()
"""Measuring the temperatures costs sweeps, so it is done once for each version of a plan's parameters."""


@dataclass(frozen=True)
class Cooling:
    """A schedule made definite for one model. `beta_at` maps fractions of a run, 0 to 1, to betas."""

    beta_at: Callable[[Array], Array]
    ends_in_descent: bool

    def betas(self, sweeps: slice, n_sweeps: int) -> Array:
        """The betas of some sweeps of a run of `n_sweeps`."""
        n_cooling = n_sweeps - self.ends_in_descent * min(MAX_DESCENT, -(-n_sweeps // 20))
        sweep = np.arange(sweeps.start, sweeps.stop)
        done = np.minimum(sweep / (n_cooling - 1), 1.0) if n_cooling > 1 else np.ones(len(sweep))
        return np.where(sweep < n_cooling, self.beta_at(done), np.inf)

    @property
    def beta_range(self) -> tuple[float, float]:
        hot, cold = self.beta_at(np.array([0.0, 1.0]))
        return float(hot), float(cold)

    @property
    def coldest_finite_beta(self) -> float:
        betas = self.beta_at(np.linspace(0, 1, 17))
        return float(betas.max(where=np.isfinite(betas), initial=0.0))


@dataclass(frozen=True)
class SimulatedAnnealing:
    """Run `sampler` while beta rises.

    `schedule` is "geometric" or "linear" in beta over `beta_range`, a sequence with one beta
    per sweep, or a function from the fraction of the run done to beta. The default range
    is measured on the model, and the last few sweeps are then at zero temperature.
    Without `n_sweeps`, a run fills `minimize`'s time limit, or else takes 1,000 sweeps.

    Under `sample`, every draw ends a run of its own, and `beta` multiplies the schedule.

    >>> hopfield = SimulatedAnnealing(n_sweeps=10, beta_range=(np.inf, np.inf))
    """

    n_sweeps: int | None = None
    beta_range: tuple[float, float] | None = None
    schedule: str | Sequence[float] | Array | Callable[[float], float] = "geometric"
    sampler: Sampler = Metropolis(always_flip_ties=True)  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        require_sampler(self.sampler)
        if self.n_sweeps is not None:
            self._set("n_sweeps", whole_number("n_sweeps", self.n_sweeps))
        if isinstance(self.schedule, str):
            self._check_shape()
        elif self.beta_range is not None:
            raise ValueError("A custom schedule gives the betas itself, so leave out beta_range")
        elif not callable(self.schedule):
            betas = _checked(numeric("schedule", self.schedule))
            if betas.ndim != 1 or self.n_sweeps not in (None, betas.size) or not betas.size:
                raise ValueError(f"schedule must list one beta per sweep; its shape is {betas.shape}")
            self._set("schedule", tuple(betas.tolist()))
            self._set("n_sweeps", betas.size)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_shape(self) -> None:
        if self.schedule not in SHAPES:
            raise ValueError(
                f'schedule must be "geometric", "linear", betas or a function, not {self.schedule!r}'
            )
        if self.beta_range is None:
            return
        if np.shape(self.beta_range) != (2,):
            raise ValueError(f"beta_range must be a pair (hot, cold), not {self.beta_range!r}")
        hot, cold = (non_negative("beta_range", beta, infinite=True) for beta in self.beta_range)
        if hot > cold:
            raise ValueError(f"beta_range must rise, as beta is 1 / temperature; got {self.beta_range}")
        if hot < cold and (cold == np.inf or (hot == 0 and self.schedule == "geometric")):
            raise ValueError(f"No {self.schedule} schedule runs from {hot} to {cold}; list the betas instead")
        self._set("beta_range", (hot, cold))

    def cooling(self, model: Model, clamp: Array | None = None) -> Cooling:
        schedule = self.schedule
        if callable(schedule):
            return Cooling(
                lambda done: _checked(np.array([schedule(x) for x in done.tolist()], float)), False
            )
        if not isinstance(schedule, str):
            listed = np.array(schedule)
            return Cooling(lambda done: listed[np.rint(done * (listed.size - 1)).astype(int)], False)
        hot, cold = self.beta_range or default_beta_range(model, clamp)
        shape = SHAPES[schedule] if hot < cold else lambda hot, cold, done: np.full(done.shape, hot)
        return Cooling(lambda done: shape(hot, cold, done), self.beta_range is None)

    def advance(self, chains: Chains, betas: Array) -> None:
        """Do a whole run for each row of `betas`."""
        owner, version, cooling = _LAST_COOLING.get(chains.plan, (None, None, None))
        if cooling is None or owner is not self or version != chains.plan.version:
            cooling = self.cooling(chains.model)
            _LAST_COOLING[chains.plan] = self, chains.plan.version, cooling
        n_sweeps = self.n_sweeps or DEFAULT_SWEEPS
        pacer = Pacer(chains.plan.device, chains.work)
        for factors in betas:
            for sweeps in pacer.steps(n_sweeps):
                own = cooling.betas(sweeps, n_sweeps)
                if (factors == 1).all():
                    advance(self.sampler, chains, own)
                else:
                    # With finite stand-ins for infinity, a product with zero is zero.
                    self.sampler.advance(chains, np.outer(np.minimum(own, HUGE), np.minimum(factors, HUGE)))


def _checked(betas: Array) -> Array:
    if not (betas >= 0).all():
        raise ValueError(f"The betas of a schedule must be zero or more, not {betas[~(betas >= 0)][0]}")
    return betas.astype(np.float64)
