"""The verb `minimize`, and the methods that it can choose from."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from ebm.graph.model import Model
from ebm.kernels.backends import open_device
from ebm.optimize.alternatives import ModelAlternatives, ProblemAlternatives
from ebm.optimize.annealing.method import Annealing
from ebm.optimize.construction.method import Construction
from ebm.optimize.exact.parts import ExactParts
from ebm.optimize.exact.whole import ExactWhole
from ebm.optimize.hints import hinted_values
from ebm.optimize.population.method import Population, PopulationSearch
from ebm.optimize.recognition.method import Recognition
from ebm.optimize.results import Interrupted, Solution, result_of
from ebm.optimize.search import Search, SearchMethod
from ebm.optimize.tabu.method import SoleTabu, Tabu
from ebm.optimize.tasks import ModelTask, ProblemTask, Status
from ebm.optimize.walkers.hints import complete_hint
from ebm.optimize.walkers.method import Walkers
from ebm.problems import Answer, Problem, Progress
from ebm.problems.dimod_models import BQM, CQM, from_dimod
from ebm.runtime.checks import Array
from ebm.runtime.clock import Stopwatch
from ebm.runtime.seeds import resolve_seed
from ebm.samplers.protocol import Sampler

METHODS: tuple[type[SearchMethod], ...] = (
    Construction,
    ExactWhole,
    Recognition,
    ExactParts,
    Tabu,
    SoleTabu,
    Population,
    Walkers,
    Annealing,
    ModelAlternatives,
    ProblemAlternatives,
)
"""In the order of their first turns. Of the main ones, only the first that suits runs."""
HINT_SHARE = 0.1
"""Of the time limit, to fill in what a hint leaves open."""


class _Options(TypedDict, total=False):
    sampler: Sampler | PopulationSearch | None
    time_limit: float | None
    target: float | None
    n_chains: int | None
    n_best: int
    min_distance: int
    clamp: Any
    start: Any
    hint: Any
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
    min_distance: int = 1,
    clamp: Any = None,
    start: Any = None,
    hint: Any = None,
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
    A `hint` is a start that may leave labels out, and may name some that no longer exist.
    Any two of the `n_best` states differ in `min_distance` variables or more.

    By default the methods that suit the model share the time by how they progress, and the search
    ends once the answer is proved. A `Problem` is searched by moves that keep its constraints.
    `PopulationSearch` or `SimulatedAnnealing` as `sampler` runs alone,
    and any other is annealed on the default schedule. An `executor`, or a Dask client, shares out the chains.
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
    search = Search(
        task, opened, seed, time_limit, target, n_chains, n_best, sampler, callback, watch, min_distance
    )
    try:
        if hint is not None:
            search.starts = [*search.starts, _complete(search, hint)]
        search.run(_choose_methods(search), progress)
    except KeyboardInterrupt:
        if not search.best.states:
            raise
        raise Interrupted(result_of(search, "interrupt")) from None
    return result_of(search, search.stop_reason or "finished")


def _choose_methods(search: Search) -> list[type[SearchMethod]]:
    """Each choice is recorded, so that a replay runs the same methods."""
    chosen: list[type[SearchMethod]] = []
    has_main = False
    for method in METHODS:
        is_main = method.is_main()
        if not (is_main and has_main) and search.replayable(functools.partial(method.suits, search)):
            chosen.append(method)
            has_main |= is_main
    return chosen


def _complete(search: Search, hint: Any) -> Array:
    """A whole state, from a short search over what the hint leaves open."""
    task = search.task
    if isinstance(task, ProblemTask):
        return complete_hint(task, hint, search.seed)
    clamp = np.where(np.isnan(task.clamp), hinted_values(task.model, hint) - task.origin, task.clamp)
    if not np.isnan(clamp).any():
        return clamp.astype(task.model.state_dtype)
    seconds = None if search.time_limit is None else HINT_SHARE * search.time_limit
    inner = Search(ModelTask(task.model, clamp, None), search.device, search.seed, seconds)
    # The exact method would refuse a hint that the model forbids, which is still a place to start from.
    inner.run([method for method in _choose_methods(inner) if method is not ExactWhole], progress=False)
    assert isinstance(inner.task, ModelTask)
    return inner.best.states[0] + inner.task.origin
