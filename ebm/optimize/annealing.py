"""Search by annealing chains, for any model on any device."""

from __future__ import annotations

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.factors import CompiledFunction, Tabular
from ebm.graph.model import Model
from ebm.graph.support import require_normalisable
from ebm.kernels.chains import Chains
from ebm.kernels.device import Device
from ebm.kernels.pacing import Pacer
from ebm.kernels.plan import Plan
from ebm.kernels.rules import FORBIDDEN
from ebm.kernels.seeds import stream
from ebm.optimize.looking import look
from ebm.optimize.search import Search
from ebm.samplers.annealing import DEFAULT_SWEEPS, MAX_DESCENT, Cooling, SimulatedAnnealing
from ebm.samplers.protocol import Sampler, advance
from ebm.samplers.temperatures import field_scales

LOOK_SWEEPS, LOOK_WORK, HURRY = 64, {"cpu": 2e9, "cuda": 4e10}, 20
"""Looks at the chains are at least this many sweeps and this much work apart; less, to catch a target."""
STEPS_PER_RUN, FEWEST_LOOKS = 50, 20
FIRST_RESTART = 100
DEFAULT_CHAINS = {"cpu": 64, "cuda": 1024}


class Annealing:
    """One run of `sampler`, or of the default schedule around it if it is no annealer."""

    def __init__(
        self,
        sampler: Sampler,
        search: Search,
        model: Model,
        clamp: Array,
        n_chains: int | None,
        seed: int,
        device: Device,
    ) -> None:
        self.sampler = (
            sampler if isinstance(sampler, SimulatedAnnealing) else SimulatedAnnealing(sampler=sampler)
        )
        require_normalisable(model, np.isnan(clamp))
        self.search, self.cooling = search, self.sampler.cooling(model)
        self.n_chains = n_chains or DEFAULT_CHAINS[device.name]
        beta, clamped = self.cooling.coldest_finite_beta, ~np.isnan(clamp)
        plan = Plan(
            model, device, self.n_chains, clamped=clamped, beta=beta, penalty=_penalty(model), ends_cold=True
        )
        self.chains = Chains(plan, self.n_chains, stream(seed), clamp)

    def run(self, starts: Array) -> bool:
        """Search, with some states of the model to start from. Returns whether the clock ended it."""
        search, n_sweeps = self.search, self.sampler.n_sweeps
        if len(starts):
            self.chains.states = starts
            look(search, self.chains)
        arguments = search, self.chains, self.sampler.sampler, self.cooling
        if n_sweeps or search.time_limit == np.inf:
            run_for_sweeps(*arguments, n_sweeps or DEFAULT_SWEEPS)
            return False
        (run_for_time if search.target == -np.inf else run_to_target)(*arguments)
        return True

    def finish(self) -> Array:
        """Offer the last states, and return each chain's energy."""
        energies = look(self.search, self.chains, closely=True)
        self.chains.plan.forbidding_function()
        return energies


def _penalty(model: Model) -> float:
    """Forbidden states are passable while it is hot, since they may be the only way between allowed ones."""
    if not model.parts(CompiledFunction) and not any(np.isinf(f.table).any() for f in model.parts(Tabular)):
        return FORBIDDEN
    highest = max((np.ma.masked_invalid(f.table).filled(0).max() for f in model.parts(Tabular)), default=0.0)
    return float(max(highest, 0.0) + 4 * (field_scales(model).max() or 1.0))


def run_for_sweeps(search: Search, chains: Chains, sampler: Sampler, cooling: Cooling, n_sweeps: int) -> None:
    """Looks fall on fixed sweeps, so that a seed fixes the result."""
    pacer = Pacer(chains.plan.device, chains.work, search.time_limit / STEPS_PER_RUN)
    work = LOOK_WORK[chains.plan.device.name] / (1 if search.target == -np.inf else HURRY)
    gap = max(LOOK_SWEEPS, int(work / chains.work))
    # Early looks give a callback something to see. Later, unless there is a target, few are needed.
    widest, first = max(gap, n_sweeps // FEWEST_LOOKS * (search.target == -np.inf)), 0
    while first < n_sweeps:
        for steps in pacer.steps(min(gap, n_sweeps - first)):
            advance(sampler, chains, cooling.betas(slice(first + steps.start, first + steps.stop), n_sweeps))
            search.report((first + steps.stop) / n_sweeps)
            if search.is_over:
                return
        if first + gap < n_sweeps:
            look(search, chains)
            if search.is_over:
                return
        first, gap = first + gap, min(2 * gap, widest)


def run_for_time(search: Search, chains: Chains, sampler: Sampler, cooling: Cooling) -> None:
    """One run that follows the clock, and so ends cold when the time is up."""
    began, duration = search.watch.seconds, search.remaining
    pacer = Pacer(chains.plan.device, chains.work, duration / STEPS_PER_RUN)
    seconds_per_sweep, unlooked, now = 0.0, 0, began
    for steps in pacer.steps(1 << 62):
        size = steps.stop - steps.start
        reserve = seconds_per_sweep * (MAX_DESCENT * cooling.ends_in_descent + 3)
        cooling_time = max(duration - reserve, duration / 2, 1e-9)
        done = (now - began + seconds_per_sweep * np.arange(size)) / cooling_time
        if not (done < 1).any():
            break
        advance(sampler, chains, cooling.beta_at(done[done < 1]))
        if (unlooked := unlooked + size) >= LOOK_SWEEPS:
            look(search, chains)
            unlooked = 0
        chains.plan.device.finish()
        seconds_per_sweep, now = (search.watch.seconds - now) / size, search.watch.seconds
        search.report()
        if search.stop_reason in ("target", "callback"):
            return
    if cooling.ends_in_descent:
        affordable = int(search.remaining / max(seconds_per_sweep, 1e-9))
        advance(sampler, chains, np.full(min(max(affordable, 1), MAX_DESCENT), np.inf))


def run_to_target(search: Search, chains: Chains, sampler: Sampler, cooling: Cooling) -> None:
    """A run is good only near its end, so runs double in length until one has to fill the time."""
    n_sweeps, last_took = FIRST_RESTART, 0.0
    while not search.is_over and search.remaining > 8 * last_took:
        began = search.watch.seconds
        run_for_sweeps(search, chains, sampler, cooling, n_sweeps)
        look(search, chains)
        n_sweeps, last_took = 2 * n_sweeps, search.watch.seconds - began
    if not search.is_over:
        run_for_time(search, chains, sampler, cooling)
