"""The verb `minimize`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ebm.graph.checks import whole_number
from ebm.graph.model import Model
from ebm.graph.states import as_clamp, as_states
from ebm.inference.arguments import require_model
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.device import open_device
from ebm.kernels.pacing import progress_bar
from ebm.kernels.seeds import resolve_seed
from ebm.optimize.annealing import Annealing
from ebm.optimize.centring import centred
from ebm.optimize.quadratic.population import Evolution, PopulationSearch
from ebm.optimize.quadratic.translate import is_quadratic
from ebm.optimize.search import Interrupted, Search, Status
from ebm.optimize.solution import Solution
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.protocol import Sampler


@runtime_checkable
class Solvable(Protocol):
    """A problem stated in its own terms, which takes the options of `minimize` and answers in kind."""

    @property
    def minimize(self) -> Callable[..., Any]: ...


@centred
def minimize(
    model: Model | Solvable,
    *,
    sampler: Sampler | PopulationSearch | None = None,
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
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Any:
    """Search for the state of lowest energy.

    The search fills `time_limit` seconds, or without one takes about 1,000 sweeps. It ends early
    at an energy of `target` or less, or when `callback(status)` returns True. The result is never
    worse than `start`, and keeps the units in `clamp` as they are.

    The default is `PopulationSearch` where that applies, and else `SimulatedAnnealing`. Any other
    `sampler` is annealed on the default schedule. An `executor`, or a Dask client, shares out the chains.
    Ctrl-C raises `Interrupted`, whose `best` is the result so far.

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
            executor=executor,
            progress=progress,
        )
    search = Search(time_limit=time_limit, target=target, n_best=n_best, callback=callback)
    require_model(model)
    fixed, seed = as_clamp(model, clamp), resolve_seed(seed)
    place = open_device(device, n_threads, executor)
    if fixed.ndim != 1:
        raise ValueError("minimize takes one value for each clamped unit, not a batch")
    n_chains = None if n_chains is None else whole_number("n_chains", n_chains)
    starts = (
        np.zeros((0, model.n_units)) if start is None else np.atleast_2d(as_states(model, start, "start"))
    )
    can_evolve = isinstance(place, Cpu) and is_quadratic(model)
    if sampler is None:
        sampler = PopulationSearch() if can_evolve else SimulatedAnnealing()
    method: Evolution | Annealing
    if not isinstance(sampler, PopulationSearch):
        method = Annealing(
            sampler, search, model, fixed, n_chains or (len(starts) if len(starts) > 1 else None), seed, place
        )
    elif isinstance(place, Cpu) and can_evolve:
        method = Evolution(sampler, search, model, fixed, n_chains, seed, place)
    else:
        raise ValueError(
            'PopulationSearch needs device="cpu", and binary or spin units without factors; '
            "SimulatedAnnealing takes any model on either device"
        )

    def solution(stop_reason: str) -> Solution:
        chain_energies = method.finish()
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
            sampler=method.sampler,
            n_chains=method.n_chains,
            seconds=search.watch.seconds,
            compile_seconds=search.watch.compile_seconds,
        )

    with progress_bar("Annealing", progress) as search.show:
        try:
            is_cut_short = method.run(starts)
        except KeyboardInterrupt:
            raise Interrupted(solution("interrupt")) from None
    best = solution(search.stop_reason or ("time_limit" if is_cut_short else "finished"))
    if best.energy == np.inf:
        raise ValueError("Every state that the search found is forbidden by a factor; there may be no other")
    return best
