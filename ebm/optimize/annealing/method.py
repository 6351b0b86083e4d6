"""Cool chains for a number of sweeps, for a time, or until a target."""

from __future__ import annotations

import numpy as np

from ebm.graph.normalisable import require_normalisable
from ebm.kernels.chains import Chains
from ebm.kernels.plan import Plan
from ebm.optimize.search import ModelMethod, Search
from ebm.runtime.checks import Array
from ebm.runtime.pacing import Pacer
from ebm.samplers.annealing import DEFAULT_SWEEPS, MAX_DESCENT, SimulatedAnnealing
from ebm.samplers.protocol import advance
from ebm.samplers.temperatures import passable_penalty

COLLECT_SWEEPS, COLLECT_WORK, HURRY = 64, {"cpu": 2e9, "cuda": 4e10}, 20
"""At least this many sweeps and this much work lie between collections; `HURRY` times less with a target."""
STEPS_PER_RUN, FEWEST_COLLECTIONS = 50, 20
FIRST_RESTART = 100
DEFAULT_CHAINS = {"cpu": 64, "cuda": 1024}
ROUNDING = 1e-6
"""A generous bound on the relative error of a kernel's energy."""
NEAR_TIES = 4


class Annealing(ModelMethod):
    """Runs the user's annealer, or the default schedule around any other sampler."""

    @staticmethod
    def suits(search: Search) -> bool:
        return True

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        model, device, clamped = self.model, search.device, ~np.isnan(self.clamp)
        given = SimulatedAnnealing() if search.sampler is None else search.sampler
        self.sampler = given if isinstance(given, SimulatedAnnealing) else SimulatedAnnealing(sampler=given)
        require_normalisable(model, ~clamped)
        self.cooling = self.sampler.cooling(model, self.clamp)
        usual = len(self.starts) if len(self.starts) > 1 else DEFAULT_CHAINS[device.name]
        self.n_chains = search.n_chains or usual
        beta, penalty = self.cooling.coldest_finite_beta, passable_penalty(model)
        plan = Plan(model, device, self.n_chains, clamped=clamped, beta=beta, penalty=penalty, ends_cold=True)
        self.chains = Chains(plan, self.n_chains, self.seed, self.clamp)

    def run(self) -> bool:
        search = self.search
        self.pacer = Pacer(search.device, self.chains.work, self.budget / STEPS_PER_RUN)
        if starts := self.starts:
            self.chains.states = np.resize(starts, (self.n_chains, self.model.n_units))
        if self.sampler.n_sweeps or not search.is_timed:
            self._run_for_sweeps(self.sampler.n_sweeps or DEFAULT_SWEEPS)
            return False
        if search.goal > -np.inf:
            # A run is good only near its end, so an easy target calls for short runs first.
            for n_sweeps in search.doubling(FIRST_RESTART):
                self._run_for_sweeps(int(n_sweeps))
                self._collect_best()
        if not search.is_finished:
            self._run_for_time()
        return True

    def finish(self) -> None:
        self.chain_energies = self._collect_best(settle_ties=True)
        self.chains.plan.forbidding_function()

    def _run_for_sweeps(self, n_sweeps: int) -> None:
        """Collections fall on fixed sweeps, so that a seed fixes the result."""
        search, has_goal = self.search, self.search.goal > -np.inf
        work = COLLECT_WORK[search.device.name] / (HURRY if has_goal else 1)
        gap = max(COLLECT_SWEEPS, int(work / self.chains.work))
        # Early collections give a callback something to see. Later, unless there is a target, few are needed.
        widest = gap if has_goal else max(gap, n_sweeps // FEWEST_COLLECTIONS)
        first = 0
        while first < n_sweeps and not (first and search.is_over):
            for steps in self.pacer.steps(min(gap, n_sweeps - first)):
                self._sweep(self.cooling.betas(slice(first + steps.start, first + steps.stop), n_sweeps))
                search.report((first + steps.stop) / n_sweeps)
                if search.is_over:
                    return
            first, gap = first + gap, min(2 * gap, widest)
            if first < n_sweeps:
                self._collect_best()

    def _run_for_time(self) -> None:
        """One run that follows the clock, and so ends cold when the time is up."""
        search, duration = self.search, self.search.remaining
        began = now = search.watch.seconds
        reserved_sweeps = 3 + (MAX_DESCENT if self.cooling.ends_in_descent else 0)
        seconds_per_sweep, n_uncollected = 0.0, 0
        for steps in self.pacer.steps(1 << 62):
            size = steps.stop - steps.start
            cooling_time = max(duration - seconds_per_sweep * reserved_sweeps, duration / 2, 1e-9)
            done = (now - began + seconds_per_sweep * np.arange(size)) / cooling_time
            if not (done < 1).any():
                break
            self._sweep(self.cooling.beta_at(done[done < 1]))
            if (n_uncollected := n_uncollected + size) >= COLLECT_SWEEPS:
                self._collect_best()
                n_uncollected = 0
            search.device.finish()
            seconds_per_sweep, now = (search.watch.seconds - now) / size, search.watch.seconds
            search.report()
            if search.is_finished:
                return
        if self.cooling.ends_in_descent:
            affordable = int(search.remaining / max(seconds_per_sweep, 1e-9))
            self._sweep(np.full(min(max(affordable, 1), MAX_DESCENT), np.inf))

    def _sweep(self, betas: Array) -> None:
        advance(self.sampler.sampler, self.chains, betas)

    def _collect_best(self, *, settle_ties: bool = False) -> Array:
        """Return the chains' energies. Exact ones are costly, so offer only states that may be kept."""
        chains, energies = self.chains, self.chains.energies()
        slack = ROUNDING * np.abs(energies - chains.plan.offset)
        order = energies.argsort(kind="stable")
        if self.best.n_best == 1:
            order = order[np.r_[True, np.diff(energies[order]) > 0]][: NEAR_TIES if settle_ties else 1]
            order = order[~(energies[order] > energies[order[0]] + slack[order])]
        bar = self.best.threshold + (slack[order] if settle_ties else -slack[order] / 100)
        chosen = order[~(energies[order] >= bar)] if self.best.states else order
        if chosen.size > NEAR_TIES:
            self.offer(chains.states[chosen])
        elif chosen.size:
            self.offer(np.concatenate([chains.states_of(range(at, at + 1)) for at in chosen.tolist()]))
        return energies
