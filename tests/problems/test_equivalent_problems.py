"""Every builder gives the same answer at any scale, under any labels and in any order."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm import problems
from ebm.problems import Problem

SEEDS = st.integers(0, 2**32)
SCALES = st.sampled_from([1e-20, 1e20, 1e-9, 3e9, 0.1])
LABELLINGS = st.sampled_from([lambda i: i, lambda i: 100 + 7 * i, "n{}".format, lambda i: ("n", i), float])
few = settings(max_examples=10)
N = 7


def reach(problem, objective, **options):
    """Stop within rounding of `objective`. A search that is right takes milliseconds."""
    answer = ebm.minimize(
        problem, seed=0, target=objective + problem.statement.sign * 1e-9 * abs(objective), **options
    )
    assert answer.feasible
    assert answer.objective == pytest.approx(objective, rel=1e-9, abs=0)
    return answer


def optimum(problem):
    """By trying every state."""
    [family] = problem.statement.variables.families.values()
    if family.is_permutation:
        states = itertools.permutations(family.options)
    else:
        states = itertools.product(family.options or (family.low, family.high), repeat=len(family.labels))
    outcomes = (problem.evaluate({family.name: state}) for state in states)
    return problem.statement.sign * min(outcome.energy for outcome in outcomes if outcome.feasible)


def shuffled(values, rng, *labellings):
    """A Series or DataFrame of an array, with each axis in an order of its own."""
    orders = [rng.permutation(size) for size in values.shape]
    axes = [
        pd.Index([label(i) for i in order.tolist()], tupleize_cols=False)
        for label, order in zip(labellings, orders, strict=True)
    ]
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values[np.ix_(*orders)], *axes)


@pytest.mark.parametrize(
    "build",
    [
        problems.max_cut,
        problems.graph_partition,
        lambda graph: problems.clique(graph, "weight"),
        lambda graph: problems.independent_set(graph, "weight"),
    ],
)
@few
@given(SEEDS, SCALES, LABELLINGS)
def test_weighted_graphs(build, seed, scale, label):
    rng = np.random.default_rng(seed)
    graph, other = nx.gnp_random_graph(N, 0.6, seed=seed), nx.Graph()
    for node in rng.permutation(N).tolist():
        graph.nodes[node]["weight"] = weight = int(rng.integers(1, 9))
        other.add_node(label(node), weight=scale * weight)
    for a, b in reversed(list(graph.edges)):
        graph.edges[a, b]["weight"] = weight = int(rng.integers(1, 9))
        other.add_edge(label(b), label(a), weight=scale * weight)
    best = optimum(build(graph))
    answer = ebm.minimize(build(other), seed=0, target=scale * (best + build(graph).statement.sign / 2))
    outcome = build(graph).evaluate({node: answer[label(node)] for node in graph})
    assert (outcome.objective, outcome.feasible) == (best, True)
    assert answer.objective == pytest.approx(scale * best, abs=1e-9 * scale)


@few
@given(SEEDS, LABELLINGS)
def test_colourings(seed, label):
    graph = nx.gnp_random_graph(N, 0.5, seed=seed)
    other = nx.empty_graph(map(label, np.random.default_rng(seed).permutation(N).tolist()))
    other.add_edges_from((label(a), label(b)) for a, b in graph.edges)
    answer = reach(problems.coloring(other), ebm.minimize(problems.coloring(graph), seed=0).objective)
    assert all(answer[label(a)] != answer[label(b)] for a, b in graph.edges)


@given(SEEDS, SCALES, SCALES, LABELLINGS, st.integers(1, 2))
def test_knapsacks(seed, scale, unit, label, n_limits):
    rng = np.random.default_rng(seed)
    values, weights = rng.integers(1, 30, N), rng.integers(1, 30, (n_limits, N))
    capacity = weights[:, :3].sum(axis=1)
    best = optimum(problems.knapsack(values, weights, capacity))
    if n_limits == 1:
        limits = shuffled(unit * weights[0], rng, label), unit * capacity[0]
    else:
        limits = shuffled(unit * weights, rng, str, label), shuffled(unit * capacity, rng, str)
    answer = reach(problems.knapsack(shuffled(scale * values, rng, label), *limits), scale * best)
    chosen = np.array([answer[label(item)] for item in range(N)])
    assert (values @ chosen, (weights @ chosen <= capacity).all()) == (best, True)


@few
@given(SEEDS, SCALES, LABELLINGS, st.integers(3, 4))
def test_assignments(seed, scale, label, n_rows):
    rng = np.random.default_rng(seed)
    costs = rng.integers(1, 99, (n_rows, 4))
    best = optimum(problems.assignment(costs))
    answer = reach(problems.assignment(shuffled(scale * costs, rng, label, str)), scale * best)
    assert sum(costs[row, int(answer[label(row)])] for row in range(n_rows)) == best


@few
@given(SEEDS, SCALES, LABELLINGS)
def test_number_partitions(seed, scale, label):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(1, 999, N)
    best = optimum(problems.number_partition(numbers))
    problem = problems.number_partition(shuffled(scale * numbers, rng, label))
    answer = ebm.minimize(problem, seed=0, target=scale * (best + 0.5))
    assert abs(numbers @ [answer[label(i)] for i in range(N)]) == best


@few
@given(SEEDS, SCALES, LABELLINGS, st.booleans())
def test_tours(seed, scale, label, is_ordered):
    rng = np.random.default_rng(seed)
    distances, points = rng.integers(1, 99, (6, 6)), rng.random((6, 2))
    number = {label(city): city for city in range(6)}
    cities = list(number) if is_ordered else None
    for plain, other in (
        (
            problems.tsp(distances),
            problems.tsp(shuffled(scale * distances, rng, label, label), cities=cities),
        ),
        (
            problems.tsp(points=points),
            problems.tsp(points=shuffled(scale * points, rng, label, str), cities=cities),
        ),
    ):
        best = optimum(plain)
        tour = [number[city] for city in reach(other, scale * best)["tour"]]
        assert plain.evaluate({"tour": tour}).objective == pytest.approx(best)


@few
@given(SEEDS, SCALES, LABELLINGS)
def test_clauses(seed, scale, label):
    rng = np.random.default_rng(seed)
    clauses = (rng.integers(1, N, (30, 2)) * rng.choice([-1, 1], (30, 2))).tolist()
    weights = rng.integers(1, 9, 30)
    named = {label(row): clause for row, clause in enumerate(clauses)}
    problem = problems.max_sat(named, shuffled(scale * weights, rng, label))
    reach(problem, scale * optimum(problems.max_sat(clauses, weights)))


@given(SEEDS, SCALES, SCALES, st.booleans(), st.sampled_from([None, 2.0]))
def test_a_stated_problem(seed, scale, unit, has_spins, weight):
    rng = np.random.default_rng(seed)
    costs, loads, pairs = rng.integers(-9, 9, N), rng.integers(1, 9, (2, N)), rng.integers(-3, 4, (N, N))

    def state(scale, unit, has_spins, order):
        problem = Problem()
        declared = problem.spin("x", order) if has_spins else problem.binary("x", order)
        x = (pd.Series(declared) + 1) / 2 if has_spins else pd.Series(declared)
        quadratic = sum(pairs[a, b] * x[a] * x[b] for a in order for b in order)
        problem.set_objective(scale * ((x * pd.Series(costs)).sum() + quadratic - 1000))
        most, exactly = ((x * pd.Series(unit * row)).sum() for row in loads)
        price = weight and weight * scale / unit
        problem.add_constraint("most", most <= unit * 15, weight=price)
        problem.add_constraint("exactly", exactly == unit * loads[1, 0], weight=price)
        return problem

    best = optimum(state(1, 1, False, range(N)))
    reach(state(scale, unit, has_spins, rng.permutation(N)), scale * best)


def test_a_series_stands_for_a_dict_throughout_a_problem():
    hours = pd.Series({"cut": 3.0, "drill": 2.0, "pack": 1.0})
    problem = Problem()
    n, shift = problem.integer("n", hours, high=hours[::-1]), problem.choice("shift", options=[2, 0, 1])
    problem.set_objective(
        (pd.Series(n) * hours[::-1]).sum() + shift.lookup(pd.Series({1: 5, 2: 7, 0: 6})), "maximize"
    )
    problem.add_constraint("least", pd.Series({job: n[job] >= 1 for job in n}))
    answer = reach(problem, 21, start={"n": hours[::-1], "shift": 0})
    assert (answer["n"], answer[pd.Series(n)].to_dict()) == (hours.to_dict(),) * 2
    pinned = ebm.minimize(problem, clamp=pd.Series({("n", "pack"): 0}), time_limit=0.01)
    assert pinned.broken.keys() == {("least", "pack")}
    assert problem.evaluate(pd.Series(answer.state)[::-1]).objective == 21
    with pytest.raises(ValueError, match="unknown label 'b'"):
        problems.knapsack(pd.Series({"a": 1}), pd.Series({"b": 1}), 1)
