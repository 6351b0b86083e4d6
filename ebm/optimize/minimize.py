"""The verb `minimize`, and the methods that it can choose from."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypedDict, Unpack, overload

from ebm.graph.model import Model
from ebm.kernels.backends import open_device
from ebm.optimize.annealing.method import Annealing
from ebm.optimize.construction.method import Construction
from ebm.optimize.population.method import Population, PopulationSearch
from ebm.optimize.results import Interrupted, Solution, result_of
from ebm.optimize.search import Search, SearchMethod
from ebm.optimize.tasks import ModelTask, ProblemTask, Status
from ebm.optimize.walkers.method import Walkers
from ebm.problems import Answer, Problem, Progress
from ebm.problems.dimod_models import BQM, CQM, from_dimod
from ebm.runtime.clock import Stopwatch
from ebm.runtime.seeds import resolve_seed
from ebm.samplers.protocol import Sampler

METHODS: tuple[type[SearchMethod], ...] = (Construction, Population, Walkers, Annealing)
"""In order of preference. The first that suits a search runs, after any preliminary ones that do."""


class _Options(TypedDict, total=False):
    sampler: Sampler | PopulationSearch | None
    time_limit: float | None
    target: float | None
    n_chains: int | None
    n_best: int
    clamp: Any
    start: Any
    seed: int | None
    n_threads: int | None
    device: str
    executor: Executor | None
    progress: bool | None


@overload
def minimize(
    model: Model | BQM, *, callback: Callable[[Status], object] | None = None, **options: Unpack[_Options]
) -> Solution: ...
@overload
def minimize(
    model: Problem | CQM, *, callback: Callable[[Progress], object] | None = None, **options: Unpack[_Options]
) -> Answer: ...
def minimize(
    model: Model | Problem | BQM | CQM,
    *,
    sampler: Sampler | PopulationSearch | None = None,
    time_limit: float | None = None,
    target: float | None = None,
    n_chains: int | None = None,
    n_best: int = 1,
    clamp: Any = None,
    start: Any = None,
    callback: Callable[[Any], object] | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Solution | Answer:
    """Search for the state of lowest energy.

    The search fills `time_limit` seconds, or without one takes about 1,000 sweeps. It ends early
    at an energy of `target` or less, or when `callback(status)` returns True. The result is never
    worse than `start`, and keeps the units in `clamp` as they are. For a `Problem`, all of these
    are in its own terms. A BQM of dimod counts as a `Model`, and a CQM or a polynomial as a `Problem`.

    The default is `PopulationSearch` where that applies, and else `SimulatedAnnealing`. Any other
    `sampler` is annealed on the default schedule. An `executor`, or a Dask client, shares out the chains.
    Ctrl-C raises `Interrupted`, whose `best` is the result so far.

    >>> best = minimize(Model.from_ising({"a": 2}, {("a", "b"): -1}, offset=10))
    >>> best.state, best.energy
    ({'a': -1, 'b': -1}, 7.0)
    """
    watch = Stopwatch()
    own = from_dimod(model)
    task = ProblemTask(own, clamp, start) if isinstance(own, Problem) else ModelTask(own, clamp, start)
    opened = open_device(device, n_threads, executor)
    seed = resolve_seed(seed)
    search = Search(task, opened, seed, time_limit, target, n_chains, n_best, sampler, callback, watch)
    methods = [method for method in METHODS if method.suits(search)]
    n_preliminary = [method.is_preliminary for method in methods].index(False)
    try:
        search.run(methods[: n_preliminary + 1], progress)
    except KeyboardInterrupt:
        if not search.best.states:
            raise
        raise Interrupted(result_of(search, "interrupt")) from None
    return result_of(search, search.stop_reason or "finished")
