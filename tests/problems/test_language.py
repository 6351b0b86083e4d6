"""Logic, functions, lookups and changes to a problem, against brute force over plain Python."""

import copy
import itertools
import pickle
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm import problems
from ebm.optimize.tasks import ProblemTask
from ebm.optimize.walkers.choose import choose_walker
from ebm.optimize.walkers.hints import complete_hint
from ebm.optimize.walkers.placements import PlacementWalker
from ebm.optimize.walkers.tours import TourWalker
from ebm.problems import Problem

SEEDS = st.integers(0, 2**32)
few = settings(max_examples=10)
PLAIN = SimpleNamespace(
    maximum=max,
    minimum=min,
    any_of=any,
    all_of=all,
    implies=lambda a, b: not a or b,
    lookup=lambda table, a, b: table[a][b],
)


def reach(problem, objective, **options):
    target = objective + problem.statement.sign * 1e-9 * abs(objective)
    answer = ebm.minimize(problem, seed=0, n_threads=1, target=target, time_limit=10, **options)
    assert answer.feasible
    assert answer.objective == pytest.approx(objective, rel=1e-9, abs=0)
    return answer


def walker_of(problem):
    task = ProblemTask(problem, None, None)
    return choose_walker(task.formulation, task.random_state(np.random.SeedSequence(0)), task.is_pinned)


def plane(n, seed=0):
    points = 100 * np.random.default_rng(seed).random((n, 2))
    return np.linalg.norm(points[:, None] - points, axis=2).round()


@given(SEEDS, st.sampled_from([1, 0.1, 1e-20, 1e20]))
def test_every_function_means_what_python_means(seed, scale):
    rng = np.random.default_rng(seed)
    w, table = rng.integers(-3, 4, 8).tolist(), rng.integers(-5, 6, (3, 3))

    def state(f, x, m, n, c, d):
        cost = w[0] * abs(scale * (m - 2 * n)) + w[1] * f.maximum(scale * m, scale * n * x, scale * w[2])
        cost = cost + f.lookup(scale * table, c, d) * (x | (m >= n)) + scale * w[3] * (m != w[4])
        cost = cost + scale * f.minimum([abs(m) - n, f.lookup(table, d, c)]) * f.all_of([x, c != 1, n <= 0])
        rules = [m != n, f.implies(c == d, m + n >= w[5]), f.any_of([x, m == 0, (n >= 1) & (d == 2)])]
        return cost, rules

    problem = Problem()
    numbers, choices = problem.integer("n", 2, low=-2, high=2), problem.choice("c", 2, options=3)
    cost, rules = state(problems, problem.binary("x"), *numbers, *choices)
    problem.set_objective(cost)
    problem.add_constraint("rules", rules)
    space = list(itertools.product((False, True), range(-2, 3), range(-2, 3), range(3), range(3)))
    for x, m, n, c, d in space[seed % 23 :: 23]:
        outcome = problem.evaluate({"x": x, "n": [m, n], "c": [c, d]})
        expected, holds = state(PLAIN, x, m, n, c, d)
        assert [outcome.objective, outcome[cost]] == pytest.approx([expected] * 2, abs=1e-9 * scale)
        assert set(outcome.broken) == {("rules", row) for row in range(3) if not holds[row]}
    best = min(cost for cost, holds in (state(PLAIN, *values) for values in space) if all(holds))
    answer = ebm.minimize(problem, seed=0, n_threads=1, target=best + 1e-9 * scale)
    assert answer.feasible and answer.objective == pytest.approx(best, abs=1e-9 * scale)


@pytest.mark.parametrize(
    "state",
    [
        lambda f, n, c, d: (-abs(n), c != d),
        lambda f, n, c, d: (f.maximum(n, 1 - n) - (c == 1), (c == 0) | (d == 1)),
        lambda f, n, c, d: (n * n + (n >= 1), n != 0),
        lambda f, n, c, d: (n * f.lookup([[1, 2], [0, 3]], c, d), f.implies(c == 1, n >= 0)),
    ],
)
def test_the_qubo_of_functions_has_the_same_optimum(state):
    problem = Problem()
    cost, rule = state(problems, problem.integer("n", low=-1, high=2), *problem.choice("c", 2, options=2))
    problem.set_objective(cost)
    problem.add_constraint("rule", rule)
    judged = (state(PLAIN, *values) for values in itertools.product(range(-1, 3), range(2), range(2)))
    best, model = min(cost for cost, holds in judged if holds), problem.to_model()
    bits, energy = ebm.exact.ground_state(model)
    outcome = problem.decode(dict(zip(model.labels, bits, strict=True)))
    assert (energy, outcome.objective, outcome.feasible) == (best, best, True)


def test_a_table_is_read_by_label():
    problem = Problem()
    a, b = problem.choice("a", options="xy"), problem.choice("b", options=[2, 0])
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 6]], index=["y", "x"])
    tables = frame, frame.stack().to_dict(), frame.T.to_dict(), [[4, 5, 6], [1, 2, 3]]
    outcome = problem.evaluate({"a": "y", "b": 2})
    assert [outcome[problems.lookup(table, a, b)] for table in tables] == [3] * 4
    with pytest.raises(ValueError, match="3 entries on axis 0"):
        problems.lookup(np.ones((3, 3)), a, b)


@few
@given(SEEDS, st.integers(1, 6), st.sampled_from([None, 0, 1]))
def test_quadratic_assignments(seed, n, symmetric):
    flows, distances, costs = matrices = np.random.default_rng(seed).integers(-3, 9, (3, n, n))
    if symmetric is not None:
        matrices[symmetric] = matrices[symmetric] + matrices[symmetric].T
    totals = {
        p: sum(costs[i, p[i]] + sum(flows[i, j] * distances[p[i], p[j]] for j in range(n)) for i in range(n))
        for p in itertools.permutations(range(n))
    }
    problem = problems.quadratic_assignment(flows, distances, costs)
    assert totals[tuple(reach(problem, min(totals.values()))["location"])] == min(totals.values())
    reach(problem, min(totals[p] for p in totals if p[0] == n - 1), clamp={0: n - 1})
    problem.add_constraint("order", problem["location"][0].lookup(range(n)) <= n // 2)
    reach(problem, min(totals[p] for p in totals if p[0] <= n // 2))

    stated = Problem()
    place = stated.permutation("place", n)
    pairs = (flows * problems.lookup(distances, place[:, None], place)).sum()
    stated.set_objective(pairs + sum(place[i].lookup(costs[i]) for i in range(n)) + 1, "maximize")
    reach(stated, max(totals.values()) + 1)


def test_sums_of_lookups_get_the_fast_moves():
    problem, distances = Problem(), plane(30)
    order = problem.permutation("order", 30)
    problem.set_objective(problems.lookup(distances, order, np.roll(order, -1)).sum())
    assert isinstance(walker_of(problem), TourWalker)
    problem.set_objective(sum(problems.lookup(distances, order[0], other) for other in order))
    assert isinstance(walker_of(problem), PlacementWalker)
    assert len(problem.statement.variables.tables) == 1


@few
@given(SEEDS, st.booleans())
def test_a_tour_with_side_constraints(seed, is_symmetric):
    distances = plane(7, seed) + (0 if is_symmetric else np.tri(7) * 30)
    problem = problems.tsp(distances)
    tour = problem["tour"]
    problem.add_constraint("early", (tour[1] == 4) | (tour[2] == 4))
    problem.add_constraint("order", (tour == 5) @ np.arange(7) <= (tour == 3) @ np.arange(7))
    problem.add_constraint("wish", tour[6] == 0, weight=20)
    costs = [
        distances[t, np.roll(t, -1)].sum() + 20 * (t[6] != 0)
        for t in itertools.permutations(range(7))
        if 4 in t[1:3] and t.index(5) < t.index(3)
    ]
    reach(problem, min(costs))
    problem.binary("another")
    reach(problem, min(costs))


def test_a_large_tour_is_never_written_out():
    problem = problems.tsp(plane(400))
    problem.add_constraint("start", problem["tour"][0] == 7)
    assert isinstance(walker_of(problem), TourWalker)
    problem.add_constraint("second", problem["tour"][1] != 3)
    assert isinstance(walker_of(problem).base, TourWalker)
    assert problem.statement.polynomials().objective.weights.size == 400


@few
@given(SEEDS)
def test_graphs_with_side_constraints(seed):
    graph = nx.gnp_random_graph(6, 0.4, seed=seed)
    states = np.array(list(itertools.product(range(6), repeat=6)))
    n_same = sum(states[:, a] == states[:, b] for a, b in graph.edges) + np.zeros(len(states))
    colouring = problems.coloring(graph)
    c = colouring["color"]
    colouring.add_constraint("apart", [c[0] != c[1], c[1] != c[2]])
    allowed = states[(n_same == 0) & (states[:, 0] != states[:, 1]) & (states[:, 1] != states[:, 2])]
    reach(colouring, allowed.max(axis=1).min() + 1)

    bits = [state for state in itertools.product((0, 1), repeat=6) if state[0] != state[1]]
    halves, chosen = problems.graph_partition(graph), problems.independent_set(graph)
    halves.add_constraint("apart", halves["part"][0] != halves["part"][1])
    chosen.add_constraint("one", chosen["chosen"][0] != chosen["chosen"][1])
    reach(halves, min(sum(x[a] != x[b] for a, b in graph.edges) for x in bits if sum(x) == 3))
    reach(chosen, max(sum(x) for x in bits if not any(x[a] and x[b] for a, b in graph.edges)))


def test_absent_roads():
    star = ebm.minimize(problems.tsp(nx.star_graph(4)), seed=0)
    assert not star.feasible and len(star.broken) == 3
    assert all(word == "road" and a and b for word, a, b in star.broken)
    is_absent = np.triu(np.random.default_rng(0).random((40, 40)) < 0.8, 2)
    is_absent[0, -1] = False
    tours = [problems.tsp(np.where(is_absent | is_absent.T, big, plane(40))) for big in (200, 99999, np.inf)]
    length = ebm.minimize(tours[0], seed=0).objective
    for problem in tours[1:]:
        assert walker_of(problem).temperatures[0] < 100
        assert ebm.minimize(problem, seed=0).objective <= 1.01 * length


def test_a_few_tiny_costs_do_not_set_the_temperatures():
    rng = np.random.default_rng(0)
    triples = 1000 * rng.random((30, 1, 2)) + 0.01 * rng.random((30, 3, 2))
    assert walker_of(problems.tsp(points=triples.reshape(-1, 2))).temperatures[0] > 10
    sizes = np.repeat([1, 1000], 15)
    flows = np.outer(sizes, sizes) * rng.random((30, 30))
    assert walker_of(problems.quadratic_assignment(flows, plane(30))).temperatures[0] > 1e5


def test_placeholders_do_not_set_the_general_temperatures():
    rng, problem = np.random.default_rng(0), Problem()
    costs = np.where(rng.random((20, 20)) < 0.5, 99999, rng.integers(1, 99, (20, 20)))
    problem.set_objective(
        sum(c.lookup(row) for c, row in zip(problem.permutation("p", 20), costs, strict=True))
    )
    assert walker_of(problem).hot < 100


def test_a_product_in_a_constraint_is_searched():
    """Each of 40 people would like to work all four days, but may work only one of the two weekends."""
    problem = Problem()
    work = problem.choice("shift", (40, 2, 2), options=["off", "early", "late"]) != "off"
    saturday, sunday = work[..., 0], work[..., 1]
    problem.set_objective(work.sum(), "maximize")
    problem.add_constraint("weekends", (saturday + sunday - saturday * sunday).sum(axis=1) <= 1)
    problem.add_constraint("whole", saturday == sunday)
    reach(problem, 80, start={"shift": ["early"] * 160})


@pytest.mark.parametrize("kind", ["binary", "spin"])
def test_a_big_m_that_cancels_its_bound_excuses_nothing(kind):
    problem = Problem()
    x, y = problem.integer("x", high=100), getattr(problem, kind)("y")
    problem.add_constraint("off", [0.001 * x <= 1e12 * (1 - y), 1e12 * (1 - y) + 1 >= 0.02 * x])
    assert problem.evaluate({"x": 100, "y": 0 if kind == "binary" else -1}).feasible
    assert problem.evaluate({"x": 0, "y": 1}).feasible
    assert problem.evaluate({"x": 1, "y": 1}).broken == {("off", 0): pytest.approx(0.001)}
    assert problem.evaluate({"x": 51, "y": 1}).broken[("off", 1)] == pytest.approx(0.02)


def test_hard_clauses():
    problem = problems.max_sat([[1], [2], [-1, -2], [-2, 3], [-3]], [5, 7, np.inf, np.inf, 1])
    assert reach(problem, 6).state == {1: 0, 2: 1, 3: 1}
    assert problem.evaluate({"x": [1, 1, 1]}).broken == {("clause", 2): 1}


def test_a_constraint_is_replaced_or_removed():
    problem = problems.knapsack([7, 3, 2], [5, 9, 1], 11)
    x = problem["chosen"]
    problem.add_constraint("ban", [x[0] == 0, x[2] == 0])
    problem.add_constraint("other", x.sum() >= 1)
    reach(problem, 3)
    problem.remove_constraint(("ban", 1))
    reach(problem, 5)
    with pytest.raises(TypeError):
        problem.replace_constraint("ban", x[0] + 1)
    problem.replace_constraint("ban", ~x[2])
    reach(problem, 7)
    problem.remove_constraint("capacity")
    reach(problem, 10)
    problem.remove_constraint("ban")
    assert problem.evaluate({"chosen": [0, 0, 0]}).broken == {"other": 1}
    with pytest.raises(KeyError, match="No constraint is named 'ban'"):
        problem.remove_constraint("ban")
    pair = problems.independent_set(nx.complete_graph(3))
    pair.remove_constraint(("edge", 0, 1))
    reach(pair, 2)


def test_a_hint_may_be_out_of_date():
    problem = Problem()
    place = problem.choice("place", ["cut", "drill", "weld"], options=["old", "new"])
    problem.permutation("order", "abc")
    problem.add_constraint("apart", [place["cut"] != place["drill"], place["cut"] != place["weld"]])
    hint = {"place": {"cut": "new", "drill": "sold", "paint": "old"}, "order": list("cxab"), "gone": 3}
    task = ProblemTask(problem, None, None)
    assert list(task.variables.state(complete_hint(task, hint, 0)).values()) == ["new", "old", "old", *"cab"]


@pytest.mark.parametrize("matrix", [np.array, sp.csr_array])
def test_large_products_agree_with_numpy(matrix):
    rng, problem = np.random.default_rng(0), Problem()
    x, q, at = problem.integer("x", 120, high=3), rng.normal(size=(120, 120)), rng.integers(0, 4, 120)

    dense = q

    def costs(x, q):
        return [
            2 * ((x - 1) @ q @ (x + 2)) - x[0],
            (x + 1) @ (dense @ x),
            (x.sum() - 5) ** 2,
            (x @ q)[3] * x[1],
        ]

    outcome = problem.evaluate({"x": at})
    assert [outcome[cost] for cost in costs(x, matrix(q))] == pytest.approx(costs(at, q))


def test_shared_sums_and_great_powers_take_no_time():
    problem = Problem()
    total = x = problem.binary("x")
    for _ in range(60):
        total = total + (total + 0)
    assert problem.evaluate({"x": 1})[total] == 2**60
    with pytest.raises(ValueError, match="whole power"):
        x**10**9


def test_number_types():
    problem = Problem()
    x = problem.binary("x")
    cost = Decimal("1.5") * x + x / Decimal(4) + Fraction(1, 4) * x ** Decimal(2) - Decimal(3)
    problem.set_objective(cost)
    problem.add_constraint("least", x >= Decimal("0.5"))
    assert reach(problem, -1, clamp={"x": Decimal(1)})[cost] == -1


@pytest.mark.parametrize("travel", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_problem_travels(travel):
    graph = nx.cycle_graph(5)
    built = [problems.coloring(graph), problems.graph_partition(graph), problems.tsp(graph)]
    for problem in [*built, problems.assignment([[1, 2, 3], [2, 9, 9]]), problems.number_partition([1, 2])]:
        n = problem.integer("n", high=5)
        problem.add_constraint("far", abs(n - 1) >= 4)
        answer = travel(ebm.minimize(travel(problem), seed=0))
        assert (answer[n], answer.objective) == (5, problem.evaluate(answer).objective)
        assert travel(problem).evaluate(answer.state | {"n": 1}).broken == {"far": 4}


def test_a_dict_of_variables_is_compared_by_key_and_a_series_is_refused():
    problem = ebm.Problem()
    shade = problem.choice("shade", ["a", "b"], options=["red", "green"])
    problem.set_objective(sum(own == "red" for own in shade.values()), "maximize")
    with pytest.raises(ValueError, match="Series"):
        problem.add_constraint("none red", pd.Series(shade) != "red")
    problem.add_constraint("none red", shade != "red")
    assert ebm.minimize(problem, seed=0).objective == 0


def test_a_replaced_member_goes_with_its_group():
    problem = ebm.Problem()
    x = problem.binary("x", 3)
    problem.add_constraint("off", x <= 0)
    problem.add_constraint("some", x.sum() <= 2)
    problem.replace_constraint(("off", 1), x[1] <= 0)
    problem.remove_constraint("off")
    assert list(problem.evaluate({"x": [1, 1, 1]}).broken) == ["some"]


def test_a_huge_whole_objective_is_not_called_optimal_too_soon():
    knapsack = ebm.problems.knapsack([1e13, 3, 4, 5], [1, 3, 4, 5], 6)
    assert ebm.minimize(knapsack, clamp={3: 0}, seed=0).objective == 1e13 + 4
