"""Which walker searches which formulation."""

from __future__ import annotations

from typing import Any

from ebm.optimize.walkers.clauses import ClauseWalker
from ebm.optimize.walkers.packing import PackingWalker
from ebm.optimize.walkers.partitions import PartitionWalker
from ebm.optimize.walkers.placements import PlacementWalker
from ebm.optimize.walkers.polynomials import PolynomialWalker, measure_temperatures
from ebm.optimize.walkers.side import ConstrainedWalker
from ebm.optimize.walkers.tours import TourWalker
from ebm.optimize.walkers.walker import Walker
from ebm.problems.conflicts import Colouring, HeaviestSet
from ebm.problems.graphs import GraphPartition
from ebm.problems.placements import QuadraticAssignment, find_placement
from ebm.problems.satisfiability import Clauses
from ebm.problems.statement import Constrained, Formulation, Polynomials
from ebm.problems.tours import RoundTrip
from ebm.runtime.checks import Array

WALKERS: dict[type, Any] = {
    Clauses: ClauseWalker,
    Colouring: PackingWalker,
    GraphPartition: PartitionWalker,
    HeaviestSet: PackingWalker,
    QuadraticAssignment: PlacementWalker,
    RoundTrip: TourWalker,
}


def choose_walker(form: Formulation, values: Array, is_pinned: Array) -> Walker[Any]:
    """`values` is a state with the pinned variables in place."""
    if isinstance(form, Polynomials):
        if (placement := find_placement(form)) is None:
            return PolynomialWalker(form, measure_temperatures(form, values, is_pinned), is_pinned)
        form = placement
    base = form.base if isinstance(form, Constrained) else form
    walker: Any = WALKERS[type(base)](base, values, is_pinned)
    if isinstance(form, Constrained):
        if not (form.side.is_settled(values, is_pinned) and form.base.can_pin(is_pinned)):
            return ConstrainedWalker(walker, form.side, is_pinned)
        walker.offset += form.side.sign * form.side.offset
    return walker
