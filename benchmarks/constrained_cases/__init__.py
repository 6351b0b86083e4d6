"""The problems of `benchmarks.constrained`, each stated for both solvers and for an evaluator."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Case(NamedTuple):
    name: str
    problem: Any
    """What `ebm.minimize` is given."""
    from_answer: Callable
    """From ebm's answer to a solution."""
    cp_model: Any
    from_solver: Callable
    """From CP-SAT's solver, after a run, to a solution."""
    evaluate: Callable
    """A solution's objective, or None if it is infeasible. It uses nothing of ebm."""
    is_maximum: bool = False
