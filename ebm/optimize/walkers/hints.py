"""Complete a partial plan, which may be out of date, to a state that a search can start from."""

from __future__ import annotations

from typing import Any

from ebm.optimize.tasks import ProblemTask
from ebm.optimize.walkers.choose import choose_walker
from ebm.optimize.walkers.walker import short_cooling
from ebm.problems.answer import Outcome
from ebm.runtime.checks import Array
from ebm.runtime.seeds import HOST, stream


def complete_hint(task: ProblemTask, hint: Any, seed: int) -> Array:
    """Keep what still fits the variables and the clamp, and find the rest by a short search."""
    statement, variables = task.statement, task.variables
    hint = hint.state if isinstance(hint, Outcome) else hint
    hinted, is_hinted = variables.encode(hint, "hint", is_lenient=True)
    state = task.pinned(variables.pin(task.random_state(stream(seed, HOST)), hinted, is_hinted))
    is_held = task.is_pinned | (is_hinted & (state == hinted))
    if (is_held | (variables.column("is_hidden") > 0)).all():
        return state
    walker = choose_walker(statement.formulation(state, is_held), state, is_held)
    return statement.complete(walker.values(short_cooling(walker, state)))
