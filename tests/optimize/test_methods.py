"""Tabu search, the exact methods, measured temperatures, hints and distances between the best states."""

import itertools

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import Case, complete, random_case, ring

import ebm
from ebm.kernels.cpu.device import Cpu
from ebm.optimize.exact import parts
from ebm.optimize.search import Search
from ebm.optimize.tabu.method import Tabu
from ebm.optimize.tabu.weights import IntegerGlass
from ebm.optimize.tasks import ModelTask
from ebm.samplers.temperatures import default_beta_range


def alone(method, model, clamp=None, **options):
    search = Search(ModelTask(model, clamp, None), Cpu(1), 0, **options)
    search.run([method])
    return search


# Tabu search


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([1e-9, 1.0, 1e9]))
def test_tabu_search_solves_small_models(seed, is_clamped, scale):
    rng = np.random.default_rng(seed)
    units = [(ebm.Binary(), ebm.Spin())[bit] for bit in rng.integers(2, size=9)]
    weights = {pair: scale * rng.normal() for pair in complete(9) if rng.random() < 0.8}
    case = Case(units, (scale * rng.normal(size=9)).tolist(), weights)
    clamp = {3: units[3].values[0]} if is_clamped else {}
    lowest = case.energies()[case.weights(0.0, clamp) > 0].min()
    assert alone(Tabu, case.model(), clamp).best.lowest == pytest.approx(lowest, rel=1e-4)


def test_repeated_weights_add_up_without_overflow():
    model = ebm.Model.from_ising({}, {(0, 1): -30_000, (1, 2): 1})
    model.connect(edges=[(1, 0)], weights=30_000)
    matrix, n, unit = IntegerGlass(model, np.full(3, np.nan)).dense
    assert (unit * matrix.reshape(n, -1)[:, :n]).tolist() == [[0, 60_000, 0], [60_000, 0, -1], [0, -1, 0]]


@pytest.mark.parametrize("is_full", [True, False])
def test_a_short_limit_on_a_dense_model_is_not_spent_on_listing_its_pairs(is_full, monkeypatch):
    rng = np.random.default_rng(0)
    costs = rng.normal(size=(600, 600)) if is_full else rng.integers(-20, 21, (600, 600))
    monkeypatch.setattr("ebm.optimize.population.method.Translation", None)
    best = ebm.minimize(ebm.Model.from_qubo(costs), time_limit=0.05, seed=0)
    assert best.method == "tabu"
    assert best.energy == pytest.approx(best.states[0] @ costs @ best.states[0])


# Exact methods


def family_tree(n_people=22, n_loci=2, n_founders=4):
    """Each person has two alleles at each locus, copied from the parents as two selectors say."""
    rng, model = np.random.default_rng(0), ebm.Model()
    keys = list(itertools.product(range(n_people), range(n_loci), range(2)))
    model.add_units(
        "alleles", [("a", *key) for key in keys], ebm.Categorical(3), bias=rng.random((len(keys), 3))
    )
    model.add_units("selectors", [("s", *key) for key in keys], ebm.Binary(), bias=rng.normal(size=len(keys)))
    first, second, selector, child = np.indices((3, 3, 2, 3))
    copies = np.where(child == np.where(selector, second, first), 0, np.inf)
    truth = rng.integers(3, size=(n_people, n_loci, 2))
    for person in range(n_founders, n_people):
        for side, parent in enumerate(
            rng.choice(range(max(0, person - 5), person), 2, replace=False).tolist()
        ):
            for locus in range(n_loci):
                truth[person, locus, side] = truth[parent, locus, rng.integers(2)]
                own = (person, locus, side)
                model.add_factor(
                    copies, [(("a", parent, locus, 0), ("a", parent, locus, 1), ("s", *own), ("a", *own))]
                )
            model.add_factor(2 - 2 * np.eye(2), [(("s", person, 0, side), ("s", person, 1, side))])
        for locus in range(n_loci * (person % 2)):
            seen, (a, b) = np.full((3, 3), np.inf), truth[person, locus]
            seen[a, b] = seen[b, a] = 0
            model.add_factor(seen, [(("a", person, locus, 0), ("a", person, locus, 1))])
    return model


def test_hard_zeros_are_solved_and_proved():
    model = family_tree()
    best = ebm.minimize(model, seed=0)
    assert (best.method, best.stop_reason) == ("exact", "optimal")
    assert best.energy == pytest.approx(ebm.exact.ground_state(model).energy)


@pytest.mark.parametrize(("width", "margin"), [(9, np.inf), (parts.WIDTH, 1)])
def test_parts_reach_an_allowed_state_where_the_whole_is_too_wide(width, margin, monkeypatch):
    monkeypatch.setattr(parts, "WIDTH", width)
    model = family_tree()
    search = alone(parts.ExactParts, model)
    assert search.methods[0].held and search.stop_reason is None
    assert search.best.lowest == model.energy(search.best.states[0])
    assert search.best.lowest < ebm.exact.ground_state(model).energy + margin


@given(st.integers(0, 10**6), st.booleans())
def test_a_part_that_is_the_whole_is_solved_exactly(seed, is_clamped):
    case = random_case([ebm.Categorical(3), ebm.Spin(), ebm.Binary()] * 2, ring(6), seed=seed)
    case.factors = [(lambda x: np.inf if x[0] == x[2] else 0.3 * x[1], (3, 1, 0))]
    clamp = {0: 1} if is_clamped else {}
    search = alone(parts.ExactParts, case.model(), clamp)
    assert search.best.lowest == pytest.approx(case.energies()[case.weights(1.0, clamp) > 0].min())
    assert search.stop_reason == "optimal"


def test_a_proof_ends_a_long_search():
    tree = ebm.Model.from_ising({}, dict.fromkeys(nx.balanced_tree(2, 10).edges, 1.0))
    for sampler in (None, ebm.PopulationSearch()):
        best = ebm.minimize(tree, sampler=sampler, time_limit=600)
        assert (best.energy, best.stop_reason) == (1 - tree.n_units, "optimal")


# Temperatures


def independent_set(penalty):
    """A planted set of 40 among 300 vertices."""
    conflicts = np.triu(np.random.default_rng(0).random((300, 300)) < 0.2, 1)
    conflicts[:40, :40] = False
    return ebm.Model.from_qubo(penalty * conflicts - np.eye(300))


@pytest.mark.parametrize("sampler", [ebm.PopulationSearch(), ebm.SimulatedAnnealing()], ids=type)
@pytest.mark.parametrize("penalty", [2, 99999])
def test_temperatures_reach_the_objective_beneath_penalties(sampler, penalty):
    assert ebm.minimize(independent_set(penalty), sampler=sampler, seed=0).energy <= -40


def test_placeholders_do_not_set_the_temperatures():
    ratios = np.divide(default_beta_range(independent_set(99999)), default_beta_range(independent_set(20)))
    assert ((ratios > 0.4) & (ratios < 2.5)).all()


def test_measured_temperatures_follow_the_scale_and_not_the_form():
    model = independent_set(2)
    h, J, _ = model.to_ising()
    scaled = ebm.Model.from_ising({k: 8 * v for k, v in h.items()}, {k: 8 * v for k, v in J.items()})
    np.testing.assert_allclose(default_beta_range(scaled), np.divide(default_beta_range(model), 8))


def test_more_sweeps_still_end_in_a_tour():
    n, points = 32, np.random.default_rng(0).random((32, 2))
    distances, same = np.hypot(*(points[:, None] - points).T), np.eye(32)
    once = distances.max() * (1 - 2 * same)
    model = ebm.Model.from_qubo(
        sp.coo_array(np.kron(np.roll(same, 1, 1), distances) + np.kron(same, once) + np.kron(once, same))
    )
    short, long = (
        ebm.minimize(model, sampler=ebm.SimulatedAnnealing(n_sweeps), n_chains=32, seed=0)
        for n_sweeps in (100, 3000)
    )
    places = long.states[0].reshape(n, n)
    assert (places.sum(axis=0) == 1).all() and (places.sum(axis=1) == 1).all()
    assert long.energy <= short.energy


# Hints and distances


def test_a_hint_may_be_partial_and_out_of_date():
    model, frozen = independent_set(2), ebm.SimulatedAnnealing(n_sweeps=1, beta_range=(0, 0))
    hint = dict.fromkeys(range(30), 1) | {"gone": 1, 31: "old", 32: 7, 33: None}
    best = ebm.minimize(model, hint=hint, clamp={0: 0}, sampler=frozen, seed=0)
    assert (best.method, best.state[0]) == ("start", 0) and best.energy <= -39
    assert ebm.minimize(model, hint=best, sampler=frozen).state == best.state
    with pytest.raises(TypeError, match="hint"):
        ebm.minimize(model, hint=[1, 0])


def test_a_forbidden_hint_does_no_harm():
    case = Case([ebm.Binary()] * 3, [1, 2, 3], factors=[(lambda x: np.inf if x[0] and x[1] else 0, (0, 1))])
    assert ebm.minimize(case.model(), hint={0: 1, 1: 1}).energy == -5


def distances(states):
    return [np.count_nonzero(np.not_equal(a, b)) for a, b in itertools.combinations(states, 2)]


@pytest.mark.parametrize("units", [[ebm.Spin()] * 12, [ebm.Categorical(3), ebm.Binary()] * 4], ids=len)
def test_each_of_the_best_states_is_the_best_that_lies_far_from_the_better_ones(units):
    case = random_case(units, ring(len(units)), seed=1)
    best = ebm.minimize(case.model(), n_best=4, min_distance=4, seed=0)
    assert len(best.states) == 4 and min(distances(best.states)) >= 4
    states, energies = np.array(case.states()), case.energies()
    for rank in range(4):
        is_far = ((states[:, None] != best.states[:rank]).sum(axis=2) >= 4).all(axis=1)
        assert best.energies[rank] == pytest.approx(energies[is_far].min())


def test_plans_of_a_problem_really_differ():
    costs = np.random.default_rng(0).integers(1, 50, (7, 7))
    answer = ebm.minimize(ebm.problems.assignment(costs), n_best=3, min_distance=5, seed=0)
    plans = [list(plan.state.values()) for plan in answer.best]
    assert len(plans) == 3 and min(distances(plans)) >= 5
    others = np.array(list(itertools.permutations(range(7))))
    is_far = (others != plans[0]).sum(axis=1) >= 5
    assert answer.best[1].objective == costs[range(7), others[is_far]].sum(axis=1).min()


def test_a_hint_and_distances_serve_a_problem_with_integers():
    problem = ebm.Problem()
    amounts = problem.integer("amount", 4, high=5)
    problem.set_objective(amounts @ [1, 2, 3, 4], "maximize")
    problem.add_constraint("room", amounts.sum() <= 10)
    answer = ebm.minimize(problem, hint={("amount", 3): 5, "gone": 1}, n_best=2, min_distance=4, seed=0)
    assert [plan[amounts].tolist() for plan in answer.best] == [[0, 0, 5, 5], [1, 1, 4, 4]]


def test_distant_tours_are_not_rotations_or_reversals_of_each_other():
    points = np.random.default_rng(0).random((9, 2))
    problem = ebm.problems.tsp(np.hypot(*(points[:, None] - points).T))
    answer = ebm.minimize(problem, n_best=3, min_distance=5, seed=0)
    assert len({round(plan.objective, 9) for plan in answer.best}) == 3
    assert min(distances([list(plan.state.values()) for plan in answer.best])) >= 5
