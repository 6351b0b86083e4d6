"""The verb `minimize`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ebm.graph.checks import whole_number
from ebm.graph.factors import CompiledFunction, Tabular
from ebm.graph.model import Model
from ebm.graph.states import as_clamp
from ebm.graph.support import require_normalisable
from ebm.inference.sampling import require_model
from ebm.kernels.chains import Chains
from ebm.kernels.device import open_device
from ebm.kernels.pacing import progress_bar
from ebm.kernels.plan import Plan
from ebm.kernels.rules import FORBIDDEN
from ebm.kernels.seeds import resolve_seed, stream
from ebm.optimize.looking import look
from ebm.optimize.runs import run_for_sweeps, run_for_time, run_to_target
from ebm.optimize.search import Interrupted, Search, Status
from ebm.optimize.solution import Solution
from ebm.samplers.annealing import DEFAULT_SWEEPS, SimulatedAnnealing
from ebm.samplers.protocol import Sampler
from ebm.samplers.temperatures import field_scales

DEFAULT_CHAINS = 64


@runtime_checkable
class Solvable(Protocol):
    """A problem stated in its own terms, which takes the options of `minimize` and answers in kind."""

    def minimize(self, **options: Any) -> Any: ...


def minimize(
    model: Model | Solvable,
    *,
    sampler: Sampler | None = None,
    time_limit: float | None = None,
    target: float | None = None,
    n_chains: int | None = None,
    n_best: int = 1,
    clamp: Any = None,
    start: Any = None,
    callback: Callable[[Status], Any] | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Any:
    """Search for the state of lowest energy, by annealing.

    The search fills `time_limit` seconds, or without one takes the annealer's number of sweeps.
    It ends early at an energy of `target` or less. Any other `sampler` is annealed on the default
    schedule. Ctrl-C raises `Interrupted`, whose `best` is the result so far.

    >>> best = minimize(Model.from_ising({"a": 2}, {("a", "b"): -1}, offset=10))
    >>> best.state, best.energy
    ({'a': -1, 'b': -1}, 7.0)
    """
    if isinstance(model, Solvable):
        return model.minimize(
            sampler=sampler,
            time_limit=time_limit,
            target=target,
            n_chains=n_chains,
            n_best=n_best,
            clamp=clamp,
            start=start,
            callback=callback,
            seed=seed,
            n_threads=n_threads,
            device=device,
            progress=progress,
        )
    search = Search(time_limit=time_limit, target=target, n_best=n_best, callback=callback)
    require_model(model)
    annealer = SimulatedAnnealing() if sampler is None else sampler
    if not isinstance(annealer, SimulatedAnnealing):
        annealer = SimulatedAnnealing(sampler=annealer)
    fixed, seed = as_clamp(model, clamp), resolve_seed(seed)
    if fixed.ndim != 1:
        raise ValueError("minimize takes one value for each clamped unit, not a batch")
    require_normalisable(model, np.isnan(fixed))
    if n_chains is None:
        n_chains = len(start) if np.ndim(start) == 2 and len(start) > 1 else DEFAULT_CHAINS
    n_chains, cooling = whole_number("n_chains", n_chains), annealer.cooling(model)
    plan = Plan(
        model,
        open_device(device, n_threads),
        n_chains,
        clamped=~np.isnan(fixed),
        beta=cooling.coldest_finite_beta,
        penalty=_penalty(model),
    )
    chains = Chains(plan, n_chains, stream(seed), fixed)

    def solution(stop_reason: str) -> Solution:
        chain_energies = look(search, chains, closely=True)
        plan.forbidding_function()
        energies, states = map(np.array, zip(*search.best, strict=True))
        return Solution(
            state=dict(zip(model.labels, states[0].tolist(), strict=True)),
            energy=search.energy,
            states=states,
            energies=energies,
            chain_energies=chain_energies,
            trace=np.array(search.trace).reshape(-1, 2),
            stop_reason="target" if search.stop_reason == "target" else stop_reason,
            seed=seed,
            sampler=annealer,
            n_chains=n_chains,
            seconds=search.watch.seconds,
            compile_seconds=search.watch.compile_seconds,
        )

    with progress_bar("Annealing", progress) as search.show:
        if start is not None:
            chains.states = start
            look(search, chains)
        try:
            if annealer.n_sweeps or time_limit is None:
                run_for_sweeps(search, chains, annealer.sampler, cooling, annealer.n_sweeps or DEFAULT_SWEEPS)
            else:
                (run_for_time if target is None else run_to_target)(search, chains, annealer.sampler, cooling)
        except KeyboardInterrupt:
            raise Interrupted(solution("interrupt")) from None
    best = solution(search.stop_reason or "finished")
    if best.energy == np.inf:
        raise ValueError("Every state that the search found is forbidden by a factor; there may be no other")
    return best


def _penalty(model: Model) -> float:
    """Forbidden states are passable while it is hot, since they may be the only way between allowed ones."""
    if not model.parts(CompiledFunction) and not any(np.isinf(f.table).any() for f in model.parts(Tabular)):
        return FORBIDDEN
    highest = max((np.ma.masked_invalid(f.table).filled(0).max() for f in model.parts(Tabular)), default=0.0)
    return float(max(highest, 0.0) + 4 * (field_scales(model).max() or 1.0))
