"""Penalties are written here by hand, and what is read from them is held against enumeration."""

import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.kernels.backends import open_device
from ebm.optimize.recognition.method import Recognition, restate_qubo
from ebm.optimize.recognition.program import BitProgram
from ebm.optimize.recognition.restating import restate
from ebm.optimize.search import Search
from ebm.optimize.tasks import ModelTask, ProblemTask


def penalised(costs, rows, totals, strength):
    """``x @ costs @ x + strength * |rows @ x - totals|^2`` but for its constant. `rows` may add bits."""
    rows = np.atleast_2d(rows).astype(float)
    costs = np.pad(costs, (0, rows.shape[1] - len(costs)))
    return costs + strength * (rows.T @ rows - 2 * np.diag(rows.T @ np.broadcast_to(totals, len(rows))))


def lines(n, m):
    return np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))


def table(rng, n, *, is_symmetric=True):
    numbers = rng.integers(1, 50, (n, n)) * (1 - np.eye(n))
    return numbers + numbers.T if is_symmetric else numbers


def placed(costs, n, strength=1e5):
    return penalised(costs, np.vstack(lines(n, n)), 1, strength)


def all_bits(n):
    return np.array(list(itertools.product((0, 1), repeat=n)))


def all_permutations(n):
    return np.array([np.eye(n)[list(order)].ravel() for order in itertools.permutations(range(n))])


def with_slack(weights, limit, digits):
    """Every load that fits, with each way to fill the rest."""
    states = all_bits(weights.size + len(digits))
    return states[states @ np.r_[weights, digits] == limit]


# Each gives a QUBO, its allowed states, and the kind and number of variables of the restatement.


def tour(rng):
    return placed(np.kron(np.roll(np.eye(5), 1, 1), table(rng, 5)), 5), all_permutations(5), "RoundTrip", 5


def one_way_path(rng):
    costs = np.kron(np.eye(5, k=1), table(rng, 5, is_symmetric=False))
    costs += np.diag(np.r_[rng.integers(50, size=5), np.zeros(15), rng.integers(50, size=5)])
    return placed(costs, 5), all_permutations(5), "RoundTrip", 6


def flows(rng):
    costs = np.kron(table(rng, 5, is_symmetric=False), table(rng, 5)) + np.diag(rng.integers(50, size=25))
    return placed(costs, 5), all_permutations(5), "QuadraticAssignment", 5


def any_permutation(rng):
    return placed(rng.integers(9, size=(16, 16)), 4), all_permutations(4), "NoneType", 4


def linear_assignment(rng):
    return placed(np.diag(rng.integers(50, size=16)), 4), all_permutations(4), "Assignment", 4


def choices(rng):
    states = all_bits(12)
    costs = rng.normal(size=(12, 12))
    rows, _ = lines(4, 3)
    return penalised(costs, rows, 1, 100), states[(states @ rows.T == 1).all(axis=1)], "NoneType", 4


def count(rng):
    states = all_bits(10)
    qubo = penalised(rng.normal(size=(10, 10)), np.ones(10), 3, 100)
    return qubo, states[states.sum(axis=1) == 3], "NoneType", 10


def bisection(rng):
    states, edges = all_bits(10), nx.to_numpy_array(nx.petersen_graph())
    qubo = penalised(np.diag(edges.sum(axis=1)) - edges, np.ones(10), 5, 10)
    return qubo, states[states.sum(axis=1) == 5], "GraphPartition", 10


def knapsack(rng):
    weights, digits = rng.integers(3, 9, 7), [1, 2, 4, 8]
    qubo = penalised(-np.diag(rng.integers(1, 20, 7)), np.r_[weights, digits], 15, 30)
    return qubo, with_slack(weights, 15, digits), "Knapsack", 7


def quadratic_cover(rng):
    weights, digits = rng.integers(1, 4, 7), [-1, -2, -4, -8]
    qubo = penalised(rng.random((7, 7)), np.r_[weights, digits], 6, 50)
    return qubo, with_slack(weights, 6, digits), "NoneType", 7


def independent_set(rng):
    edges = np.triu(nx.to_numpy_array(nx.petersen_graph()))
    states = all_bits(10)
    allowed = states[((states @ edges) * states).sum(axis=1) == 0]
    return 7 * edges - np.diag(rng.integers(1, 7, 10)), allowed, "HeaviestSet", 10


def packing_with_slack(rng):
    members = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 0], [0, 1, 0, 1, 0, 1], [1, 0, 0, 0, 1, 1]])
    rows, states = np.c_[members, np.eye(4)], all_bits(10)
    qubo = penalised(-np.diag(rng.integers(1, 9, 6)), rows, 1, 10)
    return qubo, states[(states @ rows.T == 1).all(axis=1)], "HeaviestSet", 6


def nested_products(rng):
    qubo, states = np.triu(rng.normal(size=(8, 8))), all_bits(5)
    for y, (a, b) in enumerate([(0, 1), (2, 3), (5, 4)], start=5):
        qubo[[a, a, b, y], [b, y, y, y]] += 100 * np.array([1, -2, -2, 3])
        states = np.c_[states, states[:, a] * states[:, b]]
    return qubo, states, "NoneType", 5


FAMILIES = [
    tour,
    one_way_path,
    flows,
    any_permutation,
    linear_assignment,
    choices,
    count,
    bisection,
    knapsack,
    quadratic_cover,
    independent_set,
    packing_with_slack,
    nested_products,
]


def energies(qubo, states):
    return ((states @ qubo) * states).sum(axis=1)


def every_value(variables):
    if variables.permutations:
        return np.array(list(itertools.permutations(range(len(variables)))))
    return np.array(list(itertools.product(*(range(high + 1) for high in variables.column("high")))))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1, 1.37e-9, 7.3e8]), is_complemented=st.booleans())
def test_the_restatement_has_the_allowed_states_and_their_energies(family, seed, scale, is_complemented):
    rng = np.random.default_rng(seed)
    qubo, allowed, kind, n_variables = family(rng)
    order = rng.permutation(len(qubo))
    qubo, allowed = scale * qubo[np.ix_(order, order)], allowed[:, order]
    if is_complemented:
        qubo, allowed = qubo - np.diag((qubo + qubo.T).sum(axis=1)), 1 - allowed
    problem, to_bits, _ = restate_qubo(BitProgram.of_model(ebm.Model.from_qubo(qubo)))
    task = ProblemTask(problem, None, None)
    assert (type(problem.statement.structure).__name__, len(task.variables)) == (kind, n_variables)
    values = np.array([own for own in every_value(task.variables) if not task.verdict(own).broken])
    states = np.array([to_bits(own) for own in values])
    assert set(map(tuple, states.tolist())) == set(map(tuple, allowed.tolist()))
    assert np.ptp(energies(qubo, states) - task.costs(values)) < 1e-6 * scale


def recognition_alone(task, **options):
    search = Search(task, open_device("cpu", 1, None), 0, **options)
    assert Recognition.suits(search)
    search.run([Recognition], progress=False)
    return search


@pytest.mark.parametrize("family", [tour, knapsack, independent_set, nested_products])
def test_the_search_reports_the_energy_of_the_spin_form_and_keeps_a_clamp(family):
    qubo, allowed, _, _ = family(np.random.default_rng(0))
    model = ebm.Model.from_ising(*ebm.Model.from_qubo(qubo).to_ising())
    bit = 2
    lowest = energies(qubo, allowed).min()
    search = recognition_alone(ModelTask(model, None, None), target=lowest)
    assert search.best.lowest == pytest.approx(lowest)
    assert energies(qubo, np.array(search.best.states) > 0) == pytest.approx(lowest)
    if family is not tour:
        lowest = energies(qubo, allowed[allowed[:, bit] == 0]).min()
        search = recognition_alone(ModelTask(model, {bit: -1}, None), target=lowest)
        assert search.best.states[0][bit] == -1
        assert search.best.lowest == pytest.approx(lowest)


def test_a_weak_penalty_is_broken_where_that_pays():
    qubo = penalised(-np.diag([90, 80, 70, 60, 50]), [3, 4, 5, 6, 7, 1, 2, 4, 4], 11, 3)
    best = ebm.minimize(ebm.Model.from_qubo(qubo), seed=0)
    assert best.energy == energies(qubo, all_bits(9)).min()
    assert best.states[0, :5] @ [3, 4, 5, 6, 7] > 11


def test_a_knapsack_has_one_answer_by_every_route():
    rng = np.random.default_rng(0)
    weights = rng.integers(10, 100, 80)
    values = weights + rng.integers(1, 20, 80)
    built = ebm.problems.knapsack(values, weights, 1500)
    best = ebm.minimize(built).objective
    for has_slack in (False, True):
        problem = ebm.Problem()
        x = problem.binary("x", 80)
        problem.set_objective(-(x @ values))
        if has_slack:
            problem.add_constraint("fits", x @ weights + problem.binary("s", 11) @ 2 ** np.arange(11) == 1500)
        else:
            problem.add_constraint("fits", -(x @ weights) >= -1500)
        answer = ebm.minimize(problem, seed=0)
        assert (answer.objective, answer.feasible, answer.stop_reason) == (-best, True, "optimal")
    solution = ebm.minimize(built.to_model(), seed=0)
    assert (solution.energy, solution.method) == (-best, "recognition")


@settings(max_examples=40)
@given(seed=st.integers(0, 10_000))
def test_a_program_over_bits_keeps_its_optimum_when_it_is_restated(seed):
    rng = np.random.default_rng(seed)
    problem = ebm.Problem()
    x, states = problem.binary("x", 7), all_bits(7)
    costs = np.diag(rng.integers(-3, 3, 7)) + rng.integers(2) * np.eye(7, k=4)
    problem.set_objective(x @ costs @ x)
    for number in range(rng.integers(1, 4)):
        row = rng.integers(0, 2, 7) if rng.random() < 0.6 else rng.integers(-2, 4, 7)
        total, is_equal = rng.choice([1, 1, 2]), rng.random() < 0.5
        row[number] = 1
        problem.add_constraint(number, x @ row == total if is_equal else x @ row <= total)
        states = states[states @ row == total if is_equal else states @ row <= total]
    found = restate(BitProgram.of_polynomials(problem.statement.polynomials()))
    task = ProblemTask(found.problem, None, None)
    values = every_value(task.variables)
    bits = found.to_bits(values[task.costs(values).argmin()])
    if len(states):
        assert bits.tolist() in states.tolist()
        assert bits @ costs @ bits == energies(costs, states).min()


def test_a_large_cover_is_tried_although_its_couplings_add_up_to_little():
    qubo = penalised(np.eye(128), np.r_[np.ones(128), -(2 ** np.arange(7))], 1, 10)
    task = ModelTask(ebm.Model.from_qubo(qubo, offset=10), None, None)
    assert recognition_alone(task, target=1).best.lowest == 1


def test_a_tour_is_found_beneath_distances_that_reach_and_pass_its_penalty():
    distances = table(np.random.default_rng(0), 12)
    qubo = placed(
        np.kron(np.roll(np.eye(12), 1, 1), distances), 12, np.quantile(distances, 0.8, method="lower") / 2
    )
    found = restate_qubo(BitProgram.of_model(ebm.Model.from_qubo(qubo)))
    assert np.array_equal(found.problem.statement.structure.distances, distances)


def test_models_without_penalties_are_passed_over():
    rng = np.random.default_rng(0)
    cut = dict.fromkeys(nx.random_regular_graph(3, 100, seed=0).edges, 1.0)
    glasses = [ebm.Model.from_qubo(rng.normal(size=(200, 200))), ebm.Model.from_ising({}, cut)]
    for model in [*glasses, ebm.Model.from_qubo(*glasses[1].to_qubo())]:
        assert not Recognition.suits(Search(ModelTask(model, None, None), open_device("cpu", 1, None), 0))
    for density in (0.02, 0.1, 1):
        qubo = rng.normal(size=(60, 60)) * (rng.random((60, 60)) < density) + np.diag(rng.normal(size=60))
        assert restate_qubo(BitProgram.of_model(ebm.Model.from_qubo(qubo))) is None
