"""The walkers' kernels, against their formulations' verdicts. The binomial test errs with `FALSE_ALARM`."""

import networkx as nx
import numpy as np
import pytest
from oracle import FALSE_ALARM
from scipy import stats

import ebm
from ebm import problems
from ebm.kernels.compiler.jit import kernel
from ebm.optimize.tasks import ProblemTask
from ebm.optimize.walkers.choose import choose_walker
from ebm.optimize.walkers.record import INFEASIBLE, WalkRecord, accepts
from ebm.optimize.walkers.walker import CoolingStep

RNG = np.random.default_rng(0)
GRAPH = nx.gnp_random_graph(30, 0.3, seed=0)


def mixed():
    problem = ebm.Problem()
    x, n, order = problem.binary("x", 8), problem.integer("n", high=20), problem.permutation("order", 4)
    problem.set_objective(x @ RNG.normal(size=(8, 8)) @ x + x[0] * x[1] * n - n + 3 * (order[0] == 2) * x[2])
    problem.add_constraint("hard", [x @ RNG.random(8) + 0.1 * n <= 2.5, x[3] * x[4] + (order[1] == 0) <= 1])
    problem.add_constraint("soft", x.sum() == 3, weight=0.7)
    return problem


def derived():
    problem = ebm.Problem()
    n, c = problem.integer("n", 5, low=-4, high=9), problem.choice("c", 3, options=4)
    legs = problems.lookup(RNG.random((4, 4)), c[:-1], c[1:])
    worst = problems.maximum(abs(n - 0.3 * np.arange(5)))
    problem.set_objective(
        worst * legs[0] + legs[1] + n[0] * (n[1] >= n[2]) - problems.minimum(n[3], 2 * n[4])
    )
    problem.add_constraint("hard", [n[0] != n[1], (n[2] >= 7) | (worst <= 3) | (c[0] == 1), legs.sum() <= 1])
    problem.add_constraint("soft", abs(n[3] - n[4]) >= 3, weight=0.7)
    return problem


def with_side_constraints(problem, name):
    c = problem[name]
    problem.add_constraint(
        "hard", [(c[1] == 1) | (c[5] == 1), c[2].lookup(range(99)) <= c[7].lookup(range(99))]
    )
    problem.add_constraint("soft", c[4] == 0, weight=0.3)
    return problem


def placement():
    return problems.quadratic_assignment(*RNG.random((3, 9, 9)))


def constrained_set():
    problem = problems.independent_set(GRAPH)
    x = problem["chosen"]
    problem.add_constraint("hard", [x[1] | x[2], sum(x[node] for node in range(10)) <= 3])
    problem.add_constraint("soft", x[4] == x[5], weight=0.3)
    return problem


def constrained_colouring():
    problem = problems.coloring(GRAPH)
    c = problem["color"]
    problem.add_constraint(
        "hard", [(c[1] == 7) | (c[2] == 7), sum(colour == 0 for colour in c.values()) <= 2]
    )
    return problem


CASES = {
    "constrained set": (constrained_set(), {0: 1, 29: 0}),
    "constrained colouring": (constrained_colouring(), {0: 3, 29: 0}),
    "derived": (derived(), {("n", 0): 1}),
    "placement": (placement(), {3: 7}),
    "constrained placement": (with_side_constraints(placement(), "location"), {3: 7}),
    "constrained tour": (with_side_constraints(problems.tsp(points=RNG.random((15, 2))), "tour"), {3: 7}),
    "constrained one-way tour": (with_side_constraints(problems.tsp(RNG.random((9, 9))), "tour"), {3: 7}),
    "pinned tour": (problems.tsp(points=RNG.random((14, 2))), {3: 7, 9: 2}),
    "parts": (problems.graph_partition(GRAPH, 4), {0: 1}),
    "constrained parts": (with_side_constraints(problems.graph_partition(GRAPH), "part"), {0: 1}),
    "mixed": (mixed(), {("x", 0): 1}),
    "tour": (problems.tsp(points=RNG.random((15, 2))), {3: 7}),
    "one-way tour": (problems.tsp(RNG.random((15, 15))), {0: 0}),
    "set": (problems.independent_set(GRAPH), {0: 1, 29: 0}),
    "colouring": (problems.coloring(GRAPH), {0: 3, 29: 0}),
    "clauses": (
        problems.max_sat(RNG.integers(1, 20, (150, 3)) * RNG.choice([-1, 1], (150, 3))),
        {1: 0, 2: 1},
    ),
}


def walk(task, cuts):
    values = task.random_state(np.random.SeedSequence(0))
    walker = choose_walker(task.formulation, values, task.is_pinned)
    state = walker.start(values)
    record = WalkRecord.blank(np.random.SeedSequence(1), 4, walker.current(state)[1], -np.inf)
    for until in cuts:
        walker.advance(state, record, CoolingStep(1e6, 0.2, until))
    return [
        (cost + walker.offset, walker.values(kept)) for cost, kept in [*record.kept(), walker.current(state)]
    ]


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_kept_costs_are_true_and_do_not_depend_on_the_cuts(name, is_pinned):
    problem, clamp = CASES[name]
    task = ProblemTask(problem, clamp if is_pinned else None, None)
    found, cut = walk(task, [500_000]), walk(task, [1, 777, 123_456, 500_000])
    assert [(cost, list(values)) for cost, values in found] == [(cost, list(values)) for cost, values in cut]
    assert len(found) == 5 and found[0][0] < INFEASIBLE
    for cost, own in found:
        values = task.statement.complete(own)
        assert (values == task.pins)[task.is_pinned].all()
        objective, broken, _ = task.verdict(values)
        if cost < INFEASIBLE and "colouring" in name:
            assert not broken and objective <= cost  # An open set may be empty.
        elif cost < INFEASIBLE:
            assert not broken and cost == pytest.approx(task.sign * objective)


def test_a_move_is_taken_by_the_metropolis_rule():
    def count(key, rise, n_tries):
        n_taken = 0
        for counter in range(n_tries):
            n_taken += accepts(key, counter, rise, 0.5)
        return n_taken

    count, key = kernel(count, cache=False), (np.uint32(1), np.uint32(2))
    assert (count(key, 0.0, 100), count(key, 100.0, 100)) == (100, 0)
    n_taken = count(key, 2.0, 10**5)
    assert stats.binomtest(n_taken, 10**5, np.exp(-1)).pvalue > FALSE_ALARM
    assert stats.binomtest(n_taken, 10**5, np.exp(-1.05)).pvalue < FALSE_ALARM
