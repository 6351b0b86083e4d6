"""State an optimisation problem in its own terms, or build a well-known one."""

from ebm.problems.answer import Answer, Progress
from ebm.problems.expressions import Choice, Condition, Expression
from ebm.problems.functions import all_of, any_of, implies, lookup, maximum, minimum
from ebm.problems.graphs import clique, coloring, graph_partition, independent_set, max_cut
from ebm.problems.placements import quadratic_assignment
from ebm.problems.problem import Problem
from ebm.problems.quantities import assignment, knapsack, number_partition
from ebm.problems.satisfiability import max_sat
from ebm.problems.tours import tsp

__all__ = [
    "Answer",
    "Choice",
    "Condition",
    "Expression",
    "Problem",
    "Progress",
    "all_of",
    "any_of",
    "assignment",
    "clique",
    "coloring",
    "graph_partition",
    "implies",
    "independent_set",
    "knapsack",
    "lookup",
    "max_cut",
    "max_sat",
    "maximum",
    "minimum",
    "number_partition",
    "quadratic_assignment",
    "tsp",
]
