"""Exact inference, by the cheapest method that the model's structure allows.

- "enumeration" visits every state of the free units.
- "summing out" enumerates some units, given which the rest have a closed form: they are
  independent of each other, as one side of an RBM is, or jointly Gaussian.
- "elimination" sums over one unit at a time, which suits narrow graphs of any size.

The cost is estimated from the structure alone before any work is done. Past `max_seconds` (a
minute) or `max_bytes` (4 GB), the answer is `TooCostly`. A `Solver` keeps its plans between calls.
"""

from ebm.inference.exact.planner import Choice, TooCostly
from ebm.inference.exact.queries import (
    gradient,
    ground_state,
    log_likelihood,
    log_partition,
    marginals,
    method,
    sample,
)
from ebm.inference.exact.solver import GroundState, Solver

__all__ = [
    "Choice",
    "GroundState",
    "Solver",
    "TooCostly",
    "gradient",
    "ground_state",
    "log_likelihood",
    "log_partition",
    "marginals",
    "method",
    "sample",
]
