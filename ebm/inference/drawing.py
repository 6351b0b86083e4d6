"""The three ways in which `sample` draws: exactly, from checked chains, and from unchecked ones."""

from __future__ import annotations

import functools
import math
import warnings
from dataclasses import dataclass

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.inference import exact
from ebm.inference.estimate import ConvergenceWarning
from ebm.inference.forbidden import require_allowed, require_ergodic, trapped
from ebm.inference.mixing import BurnIn, BurntIn, MixingError
from ebm.inference.resampling import Ancestry
from ebm.inference.samples import Samples
from ebm.inference.symmetry import Symmetry
from ebm.kernels.chains import Chains
from ebm.kernels.device import Device
from ebm.kernels.plan import Plan
from ebm.runtime.checks import Array
from ebm.runtime.pacing import Pacer
from ebm.runtime.progress import Report
from ebm.runtime.seeds import stream
from ebm.samplers.annealing import Cooling, SimulatedAnnealing
from ebm.samplers.protocol import Sampler, advance, record

DEFAULT_BURN_IN, DEFAULT_THIN = 1000, 10
EXACT_SECONDS = 1.0
COSTLY_STREAM = 100
"""The random stream of the chains for tempering or cluster moves."""


@dataclass(frozen=True)
class Request:
    """The checked arguments of one call of `sample`. `n_chains` is for each row of clamps."""

    model: Model
    n_samples: int
    n_chains: int
    beta: float
    clamp: Array
    thin: int | None
    time_limit: float
    seed: int
    sweeps_done: int
    """By the earlier call that this one continues."""
    device: Device

    @property
    def n_rows(self) -> int:
        return len(np.atleast_2d(self.clamp))

    @property
    def n_draws(self) -> int:
        return math.ceil(self.n_samples / self.n_chains)

    def draw_exactly(self, trap: Factor | None) -> Samples | None:
        """None if chains are the faster way. They are no way at all if a factor is a `trap` for them."""
        solver = exact.Solver(self.model, max_seconds=self.time_limit if trap else EXACT_SECONDS)
        seed = stream(self.seed, self.sweeps_done)
        try:
            states = solver.sample(self.n_draws * self.n_chains, beta=self.beta, clamp=self.clamp, seed=seed)
        except exact.TooCostly as error:
            if trap:
                raise trapped(trap, "The model is too large to sample exactly") from error
            return None
        by_draw = states.reshape(self.n_rows, self.n_draws, self.n_chains, -1).swapaxes(0, 1)
        return self._samples(by_draw.reshape(self.n_draws, -1, self.model.n_units), None, 0, converged=True)

    def draw_checked(self, n_costly_chains: int, report: Report) -> Samples:
        """Burn in until the chains agree or their modes are weighed, then draw, then apply symmetries."""
        plan = self._plan(None)
        symmetry = Symmetry.of(self.model, self.clamp)
        costly_chains = functools.partial(self._chains, plan, n_costly_chains, COSTLY_STREAM)
        rows = np.atleast_2d(self.clamp)
        burn_in = BurnIn(rows, self.beta, symmetry, costly_chains, self.n_samples, self.time_limit, report)
        ready = burn_in.run(self._chains(plan, self.n_chains))
        if not ready.agreed:
            _report_disagreement(ready)
        chains, draws = ready.chains, self._room_for(ready.chains)
        thin = self.thin or ready.thin(len(draws))
        ancestries = {}
        if ready.particles:
            ancestries = self._resample(ready, thin, draws, report)
        else:
            self._run(ready.sampler, chains, 0, thin, draws, report)
        if symmetry is not None:
            symmetry.scramble(draws, chains.rng)
        samples = self._from_chains(draws, chains, ready.sampler, converged=ready.agreed)
        samples.ancestries = ancestries
        return samples

    def draw_unchecked(self, sampler: Sampler, start: object, burn_in: int | None, report: Report) -> Samples:
        cooling = sampler.cooling(self.model) if isinstance(sampler, SimulatedAnnealing) else None
        chains = self._chains(self._plan(cooling), self.n_chains)
        chains.sweeps_done = self.sweeps_done
        if start is not None:
            chains.states = start  # type: ignore[assignment]
        # One step of annealing is a whole run, which leaves nothing to burn in or to thin.
        usual_burn_in, usual_thin = (0, 1) if cooling else (DEFAULT_BURN_IN, DEFAULT_THIN)
        burn_in, draws = usual_burn_in if burn_in is None else burn_in, self._room_for(chains)
        self._run(sampler, chains, burn_in, self.thin or usual_thin, draws, report)
        return self._from_chains(draws, chains, sampler, converged=None)

    def _plan(self, cooling: Cooling | None) -> Plan:
        finite_beta = self.beta if self.beta < math.inf else 0.0
        return Plan(
            self.model,
            self.device,
            self.n_rows * self.n_chains,
            clamped=~np.isnan(np.atleast_2d(self.clamp)).any(axis=0),
            beta=finite_beta * cooling.coldest_finite_beta if cooling else finite_beta,
            ends_cold=self.beta == math.inf or cooling is not None,
        )

    def _chains(self, plan: Plan, per_row: int, *path: int) -> Chains:
        clamps = self.clamp.repeat(per_row, axis=0) if self.n_rows > 1 else self.clamp
        return Chains(plan, self.n_rows * per_row, stream(self.seed, *path), clamps)

    def _room_for(self, chains: Chains) -> Array:
        n_draws = math.ceil(self.n_samples * self.n_rows / chains.n_chains)
        return np.empty((n_draws, chains.n_chains, self.model.n_units), self.model.state_dtype)

    def _run(
        self, sampler: Sampler, chains: Chains, burn_in: int, thin: int, draws: Array, report: Report
    ) -> None:
        """Fill `draws`, in steps of the pacer's, whose ends may fall between two draws."""
        total, done, n_drawn = burn_in + thin * len(draws), 0, 0
        for step in Pacer(chains.plan.device, chains.work).steps(total):
            while done < step.stop:
                last_draw_at = burn_in + thin * n_drawn
                if done == last_draw_at and done + thin <= step.stop:
                    # As many whole draws as fit in this step take one call.
                    count = (step.stop - done) // thin
                    record(sampler, chains, self.beta, thin, draws[n_drawn : n_drawn + count])
                    done += count * thin
                    n_drawn += count
                    continue
                next_draw_at = last_draw_at + thin
                stop = min(burn_in if done < burn_in else next_draw_at, step.stop)
                advance(sampler, chains, np.broadcast_to(self.beta, stop - done))
                done = stop
                if done == next_draw_at:
                    draws[n_drawn] = chains.states
                    n_drawn += 1
            report(done / total)

    def _resample(self, ready: BurntIn, thin: int, draws: Array, report: Report) -> dict[int, Ancestry]:
        """Fill `draws`. Before each, the chains of rows whose modes were weighed restart from particles."""
        chains, particles = ready.chains, ready.particles
        states = chains.states.reshape(self.n_rows, -1, self.model.n_units)
        picks = {row: own.pick((len(draws), states.shape[1]), chains.rng) for row, own in particles.items()}
        for number, draw in enumerate(draws):
            for row, own in particles.items():
                states[row] = own.states[picks[row][number]]
            chains.states = states.reshape(draw.shape)
            self._run(ready.sampler, chains, 0, thin, draw[None], lambda _: None)
            states[...] = draw.reshape(states.shape)
            for row, own in particles.items():
                own.states[picks[row][number]] = states[row]
            report((number + 1) / len(draws))
        return {row: own.ancestry(picks[row]) for row, own in particles.items()}

    def _from_chains(self, draws: Array, chains: Chains, sampler: Sampler, converged: bool | None) -> Samples:
        require_ergodic(chains, sampler)
        require_allowed(chains, draws[0])
        return self._samples(draws, sampler, chains.sweeps_done, converged)

    def _samples(
        self, draws: Array, sampler: Sampler | None, sweeps_done: int, converged: bool | None
    ) -> Samples:
        return Samples(
            self.model,
            draws,
            self.n_samples,
            n_rows=self.n_rows if self.clamp.ndim == 2 else None,
            sampler=sampler or "exact",
            seed=self.seed,
            # A continuation needs new random streams, even if these chains were never swept.
            n_sweeps=max(sweeps_done, self.sweeps_done + 1),
            converged=converged,
        )


def _report_disagreement(ready: BurntIn) -> None:
    """Raise, or for a model with hidden units warn."""
    message = (
        f"The chains still disagree (R-hat {ready.worst_r_hat:.2f}), and neither AIS nor parallel tempering "
        "could give each mode its right weight in time. Raise time_limit, or name a sampler, "
        "such as sampler=ebm.Gibbs() with a burn_in, to take the states unchecked."
    )
    if not ready.chains.model.hidden.any():
        raise MixingError(message)
    warnings.warn(message, ConvergenceWarning, stacklevel=6)
