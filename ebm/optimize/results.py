"""What `minimize` returns for a model, and how a finished search becomes its result."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ebm.graph.display import Displayed, Summary
from ebm.optimize.search import Search
from ebm.optimize.tasks import INFEASIBLE, ProblemTask
from ebm.problems.answer import Answer, Outcome
from ebm.runtime.checks import Array


@dataclass(frozen=True)
class Solution(Displayed):
    """The best state that the search saw, by label, and its float64 energy."""

    state: dict[Any, Any] = field(repr=False)
    energy: float
    states: Array = field(repr=False)
    """The `n_best` best distinct states, (n, n_units), the best first."""
    energies: Array = field(repr=False)
    chain_energies: Array = field(repr=False)
    """The energy of each chain where it stopped."""
    trace: Array = field(repr=False)
    """A row (seconds, energy) for each improvement."""
    stop_reason: str
    """One of "optimal", "finished", "time_limit", "target", "callback" and "interrupt"."""
    method: str
    """The name of the method that found `state`, or "start" if none did better than that."""
    seed: int
    sampler: Any = field(repr=False)
    n_chains: int = field(repr=False)
    seconds: float
    """Planning and search, without `compile_seconds`."""
    compile_seconds: float = field(repr=False)

    def _summary(self) -> Summary:
        facts = {
            "stopped": self.stop_reason,
            "method": self.method,
            "seconds": round(self.seconds, 3),
            "seed": self.seed,
        }
        return Summary(f"Solution of energy {self.energy:.15g}", facts, list(self.state), self.states)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `minimize`. `best` is what it would have returned at that moment."""

    def __init__(self, best: Solution | Answer) -> None:
        super().__init__("the best result so far is this exception's `best`")
        self.best = best


def result_of(search: Search, stop_reason: str) -> Solution | Answer:
    task, best = search.task, search.best
    method = next((own for own in search.methods if own.is_main()), None)
    trace = [(at, task.sign * cost + task.offset) for at, cost in search.trace if cost < INFEASIBLE]
    facts: dict[str, Any] = {
        "stop_reason": stop_reason,
        "method": search.found_by,
        "seed": search.seed,
        "n_chains": method.n_chains if method else 0,
        "trace": np.array(trace).reshape(-1, 2),
        "seconds": search.watch.seconds,
        "compile_seconds": search.watch.compile_seconds,
    }
    if isinstance(task, ProblemTask):
        feasible = [state for cost, state in zip(best.costs, best.states, strict=True) if cost < INFEASIBLE]
        judged = [(task.verdict(s), task.sign, task.variables, s) for s in feasible or best.states]
        return Answer._of(*judged[0], best=[Outcome._of(*fields) for fields in judged], **facts)
    if best.lowest == np.inf and stop_reason != "interrupt":
        raise ValueError("Every state that the search found is forbidden by a factor; there may be no other")
    states = np.array(best.states) + task.origin
    return Solution(
        state=dict(zip(task.model.labels, states[0].tolist(), strict=True)),
        energy=best.lowest + task.offset,
        states=states,
        energies=np.array(best.costs) + task.offset,
        chain_energies=getattr(method, "chain_energies", np.array(best.costs[:1])) + task.offset,
        sampler=getattr(method, "sampler", search.sampler),
        **facts,
    )
