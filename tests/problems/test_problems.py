"""Problems and their builders, against brute force over plain Python functions."""

import itertools
import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm import problems
from ebm.problems import Problem

SEEDS = st.integers(0, 2**32)


def solve(problem, **options):
    return ebm.minimize(problem, **{"seed": 0, "n_threads": 1, "n_chains": 1} | options)


def reach(problem, objective, **options):
    """Search until `objective`. A correct search takes milliseconds; a wrong one would pass or miss it."""
    answer = solve(problem, target=objective, time_limit=10, **options)
    assert answer.feasible
    assert answer.objective == pytest.approx(objective)
    return answer


def qubo_minimum(problem):
    costs, offset = problem.to_qubo()
    labels = problem.to_model().labels
    assert len(labels) <= 18
    bits = dict(
        zip(labels, (np.arange(1 << len(labels)) >> np.arange(len(labels))[:, None]) & 1, strict=True)
    )
    energies = offset + sum(weight * bits[a] * bits[b] for (a, b), weight in costs.items())
    return energies.min(), problem.decode({label: row[energies.argmin()] for label, row in bits.items()})


def selection():
    problem = Problem()
    a, b, c = (problem.binary(name) for name in "abc")
    problem.set_objective(-3 * a - 4 * b - 3 * c + 9 * a * b + 9 * b * c)
    return problem


def packing(n=30):
    rng, problem = np.random.default_rng(0), Problem()
    x = problem.binary("x", n)
    problem.set_objective(x @ rng.integers(1, 50, n), "maximize")
    problem.add_constraint("room", rng.random((3, n)) @ x <= n / 5)
    return problem


@pytest.mark.parametrize("penalty", [None, 200, 1e9])
def test_exactly_one_of_three(penalty):
    problem = Problem()
    x = problem.binary("x", 3)
    problem.set_objective(x @ [3, 1, 2])
    problem.add_constraint("one", x.sum() == 1)
    assert reach(problem, 1)[x].tolist() == [0, 1, 0]
    best = ebm.minimize(problem.to_model(penalty), seed=0)
    assert (best.energy, problem.decode(best.state).feasible) == (1, True)


def test_every_load_up_to_the_capacity_is_legal():
    assert solve(problems.knapsack([7, 3], [5, 9], 11)).objective == 7
    for load in range(13):
        problem = problems.knapsack([1], [load], 11)
        assert qubo_minimum(problem)[0] == -(load <= 11)


def test_fractions_are_compared_with_a_tolerance_and_large_integers_exactly():
    problem = problems.knapsack([2, 2, 3], [0.1, 0.2, 0.25], 0.3)
    assert reach(problem, 4).state == {0: 1, 1: 1, 2: 0}
    assert qubo_minimum(problem)[0] == -4
    assert problems.knapsack([1], [10**12 + 1], 10**12).evaluate({0: 1}).broken == {"capacity": 1}


def test_a_higher_order_objective_and_a_plain_one():
    problem = Problem()
    a, b, c = (problem.binary(name) for name in "abc")
    problem.set_objective(40 * a * b * c - 3 * a - 2 * b - c)
    assert solve(problem).state == {"a": 1, "b": 1, "c": 0}
    assert problem.evaluate({"a": 1, "b": 1, "c": 1}).objective == 34
    assert qubo_minimum(problem)[0] == -5
    assert ebm.minimize(selection(), seed=0).state == {"a": 1, "b": 0, "c": 1}
    assert ebm.minimize(selection(), clamp={"b": 1}, start={"a": 1, "b": 0, "c": 0}).objective == -4


@given(SEEDS, st.sampled_from(["minimize", "maximize"]))
def test_a_problem_of_every_kind_of_variable(seed, sense):
    w, sign = np.random.default_rng(seed).integers(-9, 10, 14) / 4, -1 if sense == "maximize" else 1

    def state(x, s, n, c, p):
        cost = (
            w[0] * x * s * n + w[1] * n**2 + w[2] * (c == "b") * n + w[3] * (p[0] == 2) + w[4] * s - w[5] * x
        )
        cost = cost + w[6] * (p[1] == 0) * (c != "a") + w[7] * (p[2] == 1) * (p[0] == 0) + 3
        return cost, w[8] * n + w[9] * s + w[10] * (p[0] == 1), w[11] * x * n + (c == "c"), w[12] * x + n

    problem = Problem()
    kinds = problem.binary("x"), problem.spin("s"), problem.integer("n", low=-2, high=3)
    cost, first, second, third = state(
        *kinds, problem.choice("c", options="abc"), problem.permutation("p", 3)
    )
    problem.set_objective(cost, sense)
    problem.add_constraint("hard", [first <= 3, second >= 0])
    problem.add_constraint("soft", third == w[13], weight=0.5)
    space = itertools.product((0, 1), (-1, 1), range(-2, 4), "abc", itertools.permutations(range(3)))
    judged = (state(*values) for values in space)
    costs = sorted(sign * c + abs(t - w[13]) / 2 for c, f, s, t in judged if f <= 3 and s >= 0)
    answer = solve(problem, n_best=5)
    assert [sign * outcome.objective for outcome in answer.best] == pytest.approx(costs[:5])
    assert len({tuple(outcome.state.values()) for outcome in answer.best}) == 5
    assert sorted(answer["p"]) == [0, 1, 2]
    assert answer[cost] == state(*(answer[name] for name in "xsncp"))[0]


@settings(max_examples=60)
@given(SEEDS, st.sampled_from(["__le__", "__ge__", "__eq__"]), st.sampled_from([None, 1.5]), st.booleans())
def test_the_qubo_has_the_same_optimum(seed, comparison, weight, is_linear):
    w = np.random.default_rng(seed).integers(-2, 3, 8).tolist()

    def state(x, s, n, c):
        load = x + w[4] * n + w[5] * (c == "a") * (1 if is_linear else x)
        return w[0] * x * s * (c == "b") + w[1] * n * n + w[2] * s + w[3] * x * n, load / 10

    problem = Problem()
    kinds = problem.binary("x"), problem.spin("s"), problem.integer("n", low=-1, high=1)
    cost, load = state(*kinds, problem.choice("c", options="ab"))
    problem.set_objective(cost)
    problem.add_constraint("limit", getattr(load, comparison)(w[6] / 10), weight=weight)
    judged = [state(*values) for values in itertools.product((0, 1), (-1, 1), (-1, 0, 1), "ab")]
    over = {"__le__": lambda d: max(d, 0), "__ge__": lambda d: max(-d, 0), "__eq__": abs}[comparison]
    costs = [c + (weight or 1e9) * over(round(load - w[6] / 10, 9)) for c, load in judged]
    if min(costs) < 1e6:
        energy, outcome = qubo_minimum(problem)
        assert outcome.feasible
        assert (energy, outcome.objective) == pytest.approx((min(costs),) * 2)


def test_a_wide_integer_range_is_searched_to_the_unit():
    problem = Problem()
    a, b = problem.integer("n", 2, low=-(10**6), high=10**6)
    problem.set_objective((a - 123_456) ** 2 + b)
    problem.add_constraint("sum", a + b == 1000)
    assert solve(problem).objective == 1000 - 123_456


def test_an_infeasible_answer_names_what_it_breaks():
    problem = Problem()
    x = problem.binary("x", ["AB", "c"])
    problem.add_constraint("demand", x["AB"] + x["c"] >= 3)
    problem.add_constraint("fine", x["c"] <= 1)
    answer = solve(problem, target=0)
    assert (answer.feasible, answer.broken, answer.stop_reason) == (False, {"demand": 1}, "finished")
    assert "INFEASIBLE, breaks 'demand'" in repr(answer)
    with pytest.raises(ValueError, match="'demand' can never hold"):
        problem.to_qubo()


def test_a_seed_fixes_the_answer_at_any_thread_count():
    one, two = (ebm.minimize(packing(200), seed=3, n_threads=n_threads) for n_threads in (1, 2))
    assert (one.state, one.trace[:, 1].tolist()) == (two.state, two.trace[:, 1].tolist())
    assert (np.diff(one.trace[:, 1]) > 0).all()


def test_starts_and_pins():
    problem = packing()
    best = solve(problem)
    assert solve(problem, start=best, time_limit=1e-6).state == best.state
    flipped = {("x", item): 1 - best["x", item] for item in range(3)}
    pinned = solve(problem, clamp=flipped, start={"x": [0] * 30})
    assert pinned.feasible
    assert flipped.items() <= pinned.state.items()
    assert solve(problem, clamp={"x": [1] * 30}).broken.keys() == {("room", row) for row in range(3)}


def test_a_callback_can_cancel_and_ctrl_c_keeps_the_best():
    def interrupt(progress):
        raise KeyboardInterrupt

    assert solve(packing(), time_limit=60, callback=lambda best: best.objective > 0).stop_reason == "callback"
    assert solve(packing(), time_limit=0.05).stop_reason == "time_limit"
    with pytest.raises(ebm.Interrupted) as caught:
        solve(packing(), time_limit=60, callback=interrupt)
    assert caught.value.best.stop_reason == "interrupt"


def test_a_named_sampler_works_on_the_qubo(device):
    problem = problems.knapsack([2, 2, 3], [0.1, 0.2, 0.25], 0.3)
    problem.statement.structure = None
    answer = ebm.minimize(problem, sampler=ebm.SimulatedAnnealing(n_sweeps=200), seed=0, device=device)
    assert (answer.state, answer.n_chains > 2) == ({0: 1, 1: 1, 2: 0}, True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p, x, c: 0 <= x[0] <= 1, "two comparisons"),
        (lambda p, x, c: x[0] < 1, "by <=, >= or =="),
        (lambda p, x, c: x[0] * math.nan, "finite"),
        (lambda p, x, c: x[0] + Problem().binary("y"), "two problems"),
        (lambda p, x, c: c == "gren", "'gren' is not an option"),
        (lambda p, x, c: p.binary("x"), "already has"),
        (lambda p, x, c: p.add_constraint("a", x[0] + 1), "must be a comparison"),
        (lambda p, x, c: p.set_objective(x), "one expression"),
        (lambda p, x, c: p.integer("n", low=2, high=1), "low <= high"),
        (lambda p, x, c: solve(p, clamp={("x", 0): 0.5}), "must be 0 or 1"),
        (lambda p, x, c: solve(p, clamp={"y": 1}), "no variable"),
        (lambda p, x, c: solve(p, start={"x": [0, 1]}), "no value for 'c'"),
        (lambda p, x, c: solve(Problem()), "no variables"),
        (lambda p, x, c: problems.tsp(np.ones((3, 2))), "square"),
        (lambda p, x, c: problems.coloring(nx.Graph([(1, 1)])), "edge to itself"),
        (lambda p, x, c: problems.max_sat([[1, 0]]), "other than 0"),
    ],
)
def test_mistakes_are_named(mistake, message):
    problem = Problem()
    with pytest.raises((ValueError, TypeError), match=message):
        mistake(problem, problem.binary("x", 2), problem.choice("c", options=["red", "green"]))


# Builders


def subsets(items):
    return (set(chosen) for size in range(len(items) + 1) for chosen in itertools.combinations(items, size))


@given(SEEDS)
def test_sets_and_cuts_of_a_graph(seed):
    graph, rng = nx.gnp_random_graph(8, 0.5, seed=seed), np.random.default_rng(seed)
    nx.set_node_attributes(graph, dict(enumerate(rng.integers(1, 9, 8).tolist())), "worth")
    answer = reach(problems.clique(graph, "worth"), nx.max_weight_clique(graph, "worth")[1])
    chosen = [node for node in graph if answer[node]]
    assert all(graph.has_edge(*pair) for pair in itertools.combinations(chosen, 2))
    apart = [nodes for nodes in subsets(graph) if 0 in nodes and not graph.subgraph(nodes).size()]
    assert reach(problems.independent_set(graph), max(map(len, apart)), clamp={0: 1})[0] == 1
    cuts = [(nx.cut_size(graph, nodes), len(nodes)) for nodes in subsets(graph)]
    reach(problems.max_cut(graph), max(cuts)[0], n_chains=None)
    halves = reach(problems.graph_partition(graph), min(cut for cut, size in cuts if size == 4))
    assert sum(halves.state.values()) == 4


def test_colourings():
    crown = nx.Graph((2 * a, 2 * b + 1) for a in range(6) for b in range(6) if a != b)
    crown = nx.compose(nx.empty_graph(12), crown)  # in this order, greedy colouring takes six colours
    answer = solve(problems.coloring(crown))
    assert (answer.objective, answer.stop_reason, list(answer.state)) == (2, "optimal", list(range(12)))
    pinned = reach(problems.coloring(crown), 3, clamp={0: 4, 2: 1})
    assert all(pinned[a] != pinned[b] for a, b in crown.edges)
    assert (pinned[0], pinned[2], len(set(pinned.state.values()))) == (4, 1, 3)
    assert solve(problems.coloring(crown, 2)).feasible
    [(word, a, b)] = (too_few := solve(problems.coloring(nx.cycle_graph(5), 2))).broken
    assert (word, too_few[a]) == ("edge", too_few[b])
    assert qubo_minimum(problems.coloring(nx.path_graph(2)))[0] == 2


@given(SEEDS, st.integers(1, 7), st.booleans())
def test_tours(seed, n, is_symmetric):
    distances = np.random.default_rng(seed).integers(1, 99, (n, n)) * (1 - np.eye(n))
    distances += distances.T * is_symmetric
    lengths = {tour: distances[tour, np.roll(tour, -1)].sum() for tour in itertools.permutations(range(n))}
    for clamp in ({}, {n - 1: 0}, {0: n - 1, n // 2: 0}):
        shortest = min(
            length for tour, length in lengths.items() if all(tour[at] == clamp[at] for at in clamp)
        )
        answer = reach(problems.tsp(distances), shortest, clamp=clamp)
        assert lengths[tuple(answer["tour"])] == shortest
        assert clamp.items() <= answer.state.items()


def test_a_shuffled_grid_of_cities_and_a_graph_of_roads():
    reach(problems.tsp(points=np.random.default_rng(0).permutation(list(np.ndindex(10, 10)))), 100)
    reach(problems.tsp(nx.cycle_graph("abcd")), 4)
    assert qubo_minimum(problems.tsp([[0, 1, 9], [9, 0, 2], [3, 9, 0]]))[0] == 6


@given(SEEDS)
def test_clauses(seed):
    rng = np.random.default_rng(seed)
    clauses = [
        (rng.integers(1, 7, size) * rng.choice([-1, 1], size)).tolist() for size in rng.integers(0, 4, 30)
    ]
    weights = rng.integers(0, 5, 30)

    def cost(true):
        return weights @ [not any((abs(literal) in true) == (literal > 0) for literal in c) for c in clauses]

    problem = problems.max_sat(clauses, weights, n_variables=6)
    answer = reach(problem, min(cost(true) for true in subsets(range(1, 7)) if 2 in true), clamp={2: 1})
    assert cost({label for label, value in answer.state.items() if value}) == answer.objective
    problem.add_constraint("three", sum(problem["x"].values()) == 3)
    reach(problem, min(cost(true) for true in subsets(range(1, 7)) if len(true) == 3))


@given(SEEDS)
def test_lists_of_numbers(seed):
    values, weights = np.random.default_rng(seed).integers(1, 60, (2, 8))
    picks = np.array(list(itertools.product((0, 1), repeat=8)))
    for unit in (1, 0.1):
        reach(
            problems.knapsack(values, weights * unit, 99 * unit),
            (picks @ values)[picks @ weights <= 99].max(),
        )
    reach(problems.number_partition(values), np.abs((2 * picks - 1) @ values).min())
    costs = np.reshape([values, weights], (4, 4))
    for rows in (3, 4):
        totals = {order: costs[range(rows), order].sum() for order in itertools.permutations(range(4), rows)}
        reach(problems.assignment(costs[:rows]), min(totals.values()))
        reach(problems.assignment(costs[:rows]), min(totals[o] for o in totals if o[0] == 2), clamp={0: 2})


def test_the_known_assignment():
    answer = ebm.minimize(problems.assignment([[4, 1, 3], [2, 0, 5], [3, 2, 2]]))
    assert (answer.objective, answer.feasible) == (5, True)
