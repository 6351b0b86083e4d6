"""State an optimisation problem in its own terms, or build a well-known one."""

from ebm.problems.answer import Answer, Progress
from ebm.problems.expressions import Choice, Expression
from ebm.problems.graphs import clique, coloring, graph_partition, independent_set, max_cut
from ebm.problems.problem import Problem
from ebm.problems.quantities import assignment, knapsack, number_partition
from ebm.problems.satisfiability import max_sat
from ebm.problems.tours import tsp

__all__ = [
    "Answer",
    "Choice",
    "Expression",
    "Problem",
    "Progress",
    "assignment",
    "clique",
    "coloring",
    "graph_partition",
    "independent_set",
    "knapsack",
    "max_cut",
    "max_sat",
    "number_partition",
    "tsp",
]
