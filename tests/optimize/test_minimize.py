"""`minimize` on models, against enumeration and against planted optima."""

import os
import signal
import threading

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import Case, complete, random_case, ring

import ebm
from ebm.samplers.temperatures import default_beta_range

SEARCHES = {
    "default": None,
    "population": ebm.PopulationSearch(),
    "plain population": ebm.PopulationSearch(eliminate=False, merge=False),
    "annealing": ebm.SimulatedAnnealing(),
    "gibbs": ebm.Gibbs(),
}
every_search = pytest.mark.parametrize("sampler", SEARCHES.values(), ids=SEARCHES)


def glass(n=300, degree=6, seed=0):
    rng = np.random.default_rng(seed)
    edges = nx.random_regular_graph(degree, n, seed=seed).edges
    return ebm.Model.from_ising(rng.normal(0, 0.2, n), {edge: rng.normal() for edge in edges})


@st.composite
def small_cases(draw):
    n = draw(st.integers(1, 9))
    units = draw(st.lists(st.sampled_from([ebm.Binary(), ebm.Spin()]), min_size=n, max_size=n))
    numbers = draw(st.sampled_from([st.integers(-2, 2), st.floats(-3, 3).map(lambda x: round(x, 3))]))
    pairs = [pair for pair in complete(n) if draw(st.booleans())]
    return Case(units, [draw(numbers) for _ in units], {pair: draw(numbers) for pair in pairs}, offset=1.5)


@every_search
@given(small_cases(), st.booleans())
def test_small_models_are_solved_exactly(sampler, case, is_clamped):
    clamp = {0: case.units[0].values[0]} if is_clamped else {}
    best = ebm.minimize(case.model(), sampler=sampler, clamp=clamp, seed=0)
    assert best.energy == pytest.approx(case.energies()[case.weights(0.0, clamp) > 0].min())
    assert best.energy == pytest.approx(case.energy(list(best.state.values())))
    assert clamp.items() <= best.state.items()


def test_a_lattice_glass_reaches_its_exact_ground_state():
    rng = np.random.default_rng(0)
    model = ebm.Model.from_ising({}, {edge: rng.normal() for edge in nx.grid_2d_graph(12, 120).edges})
    exact = ebm.exact.ground_state(model).energy
    assert ebm.minimize(model, seed=0).energy == pytest.approx(exact)
    assert ebm.minimize(model, sampler=ebm.PopulationSearch(merge=False), seed=0).energy > exact + 1e-6


@pytest.mark.parametrize("kind", ["whole", "real", "heavy-tailed"])
def test_a_dense_glass_reaches_its_planted_optimum(kind):
    """Weights that all agree with one state, plus a frustrated part that is too weak to move it."""
    rng = np.random.default_rng(0)
    planted, size = rng.choice([-1, 1], 450), {"whole": 1, "real": rng.random((450, 450))}.get(kind)
    size = rng.pareto(0.7, (450, 450)) if size is None else size
    signs = np.where(rng.random((450, 450)) < (1 if kind == "heavy-tailed" else 0.7), 1, -1)
    model = ebm.Model.from_ising(np.zeros(450), -np.triu(size * signs * np.outer(planted, planted), 1))
    assert ebm.minimize(model, seed=0).energy == pytest.approx(model.energy(planted), rel=1e-12)


@every_search
def test_the_known_small_cases(sampler):
    def solve(model):
        best = ebm.minimize(model, sampler=sampler, seed=0)
        return list(best.state.values()), best.energy

    ising = ebm.Model.from_ising({0: 2}, {(0, 1): -1}, offset=10)
    assert solve(ising) == ([-1, -1], 7)
    assert solve(ebm.Model.from_qubo(*ising.to_qubo())) == ([0, 0], 7)
    assert solve(ebm.Model.from_qubo({("x10", "x10"): 5, ("x2", "x2"): -2, ("x1", "x1"): 1})) == (
        [0, 1, 0],
        -2,
    )
    assert solve(ebm.Model.from_qubo(np.zeros((3, 3)), offset=4))[1] == 4
    assert solve(ebm.Model.from_qubo([[-3, 9, 0], [0, -4, 9], [0, 0, -3]])) == ([1, 0, 1], -6)
    for penalty in (200, 1e9):
        exactly_one = np.diag([3.0, 1, 2]) + penalty * (np.ones((3, 3)) - 2 * np.eye(3))
        assert solve(ebm.Model.from_qubo(exactly_one, offset=penalty)) == ([0, 1, 0], 1)


def test_small_costs_count_beside_huge_penalties():
    costs = np.random.default_rng(0).integers(1, 50, (12, 6))
    exactly_one = np.kron(np.eye(12), 1e9 * (np.ones((6, 6)) - 2 * np.eye(6))) + np.diag(costs.ravel())
    for sampler in (None, ebm.PopulationSearch()):
        best = ebm.minimize(ebm.Model.from_qubo(exactly_one, 12e9), sampler=sampler, seed=0)
        assert best.energy == costs.min(axis=1).sum()


def test_factors_and_categories_are_annealed(device):
    cubic = Case([ebm.Binary()] * 3, [3, 2, 1], factors=[(lambda x: 40 * x[0] * x[1] * x[2], (0, 1, 2))])
    potts = random_case([ebm.Categorical(3)] * 5, ring(5), seed=0)
    for case in (cubic, potts):
        best = ebm.minimize(case.model(), sampler=ebm.SimulatedAnnealing(), seed=0, device=device)
        assert best.energy == pytest.approx(case.energies().min())
    with pytest.raises(ValueError, match="SimulatedAnnealing"):
        ebm.minimize(potts.model(), sampler=ebm.PopulationSearch())


def test_the_k_best_states_are_distinct_and_in_order():
    case = random_case([ebm.Spin()] * 8, complete(8), seed=3)
    best = ebm.minimize(case.model(), n_best=10, seed=0)
    np.testing.assert_allclose(best.energies, np.sort(case.energies())[:10])
    np.testing.assert_allclose(best.energies, [case.energy(state) for state in best.states])
    assert len(ebm.minimize(ebm.Model.from_qubo([[-3, 4], [0, -1]]), n_best=9).states) == 4


@pytest.mark.parametrize("sampler", [ebm.PopulationSearch(n_sweeps=1), ebm.SimulatedAnnealing(n_sweeps=1)])
def test_a_warm_start_is_never_lost(sampler):
    model = glass()
    good = ebm.minimize(model, seed=0)
    assert ebm.minimize(model, sampler=sampler, start=good.state, seed=1).energy <= good.energy


@every_search
def test_a_target_or_a_callback_ends_a_long_search(sampler):
    model, seen = glass(), []
    target = 0.97 * ebm.minimize(model, seed=0).energy
    best = ebm.minimize(model, sampler=sampler, time_limit=600, target=target)
    assert (best.stop_reason, best.energy <= target) == ("target", True)
    best = ebm.minimize(
        model, sampler=sampler, time_limit=600, callback=lambda s: seen.append(s) or len(seen) > 2
    )
    assert best.stop_reason == "callback"
    assert best.energy <= seen[-1].energy == model.energy(seen[-1].values)
    assert (np.diff(best.trace, axis=0) * [1, -1] > 0).all()


@every_search
def test_ctrl_c_gives_the_best_so_far(sampler):
    model, timer = glass(), threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))

    def press_once(_):
        if not timer.ident:
            timer.start()

    with pytest.raises(ebm.Interrupted) as caught:
        ebm.minimize(model, sampler=sampler, time_limit=600, callback=press_once)
    assert caught.value.best.energy == model.energy(caught.value.best.state) < 0


@every_search
def test_a_seed_fixes_the_result_at_any_thread_count(sampler):
    model = glass(2000)
    first, *others = (ebm.minimize(model, sampler=sampler, seed=4, n_threads=n) for n in (1, 2, 7))
    assert all(other.state == first.state for other in others)
    assert ebm.minimize(model, sampler=sampler, seed=5).trace[0, 1] != first.trace[0, 1]


@pytest.mark.parametrize("size", [300, 3100], ids=["with tabu search", "alone"])
def test_a_timed_run_can_be_replayed(size):
    model = glass(size)
    timed = ebm.minimize(model, time_limit=0.3)
    again = ebm.minimize(model, sampler=timed.sampler, seed=timed.seed, n_threads=1)
    assert timed.stop_reason == "time_limit"
    assert (again.state, again.trace[:, 1].tolist()) == (timed.state, timed.trace[:, 1].tolist())


def test_default_temperatures_follow_the_scale_and_not_the_form():
    model = glass(50)
    h, J, _ = model.to_ising()
    scaled = ebm.Model.from_ising({k: 8 * v for k, v in h.items()}, {k: 8 * v for k, v in J.items()})
    np.testing.assert_allclose(default_beta_range(scaled), np.divide(default_beta_range(model), 8))
    np.testing.assert_allclose(
        default_beta_range(ebm.Model.from_qubo(*model.to_qubo())), default_beta_range(model)
    )


@pytest.mark.parametrize(
    ("options", "first", "last"),
    [
        ({"beta_range": (0.5, 2)}, [0.5, 0.5 * 4 ** (1 / 2344)], 2),
        ({"beta_range": (0, 2), "schedule": "linear"}, [0, 2 / 2344], 2),
        ({"schedule": lambda done: 1 + done}, [1, 1 + 1 / 2344], 2),
        ({"schedule": np.arange(2345.0)}, [0, 1], 2344),
    ],
)
def test_a_users_sampler_gets_every_sweep_of_the_schedule(options, first, last):
    class Listener:
        def advance(self, chains, betas):
            heard.extend(betas[:, 0])

    heard = []
    ebm.minimize(glass(20), sampler=ebm.SimulatedAnnealing(n_sweeps=2345, sampler=Listener(), **options))
    assert len(heard) == 2345
    np.testing.assert_allclose([*heard[:2], heard[-1]], [*first, last])


def test_zero_temperature_descends_to_the_nearest_memory():
    rng = np.random.default_rng(0)
    memories = rng.choice([-1, 1], (3, 100))
    model = ebm.Model.from_ising(np.zeros(100), -np.triu(memories.T @ memories, 1))
    hopfield = ebm.SimulatedAnnealing(n_sweeps=10, beta_range=(np.inf, np.inf))
    for memory in memories:
        start = memory * np.where(rng.random(100) < 0.15, -1, 1)
        assert list(ebm.minimize(model, sampler=hopfield, start=start, n_chains=1).state.values()) == list(
            memory
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": 0}, "time_limit"),
        ({"target": np.nan}, "target"),
        ({"start": [0, 3]}, "start"),
        ({"start": [0.5, 1]}, "start"),
        ({"clamp": {"z": 1}}, "label"),
        ({"n_chains": 0}, "n_chains"),
        ({"sampler": "sa"}, "sampler"),
        ({"timelimit": 1}, "timelimit"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ebm.minimize(ebm.Model.from_qubo([[-3, 4], [0, -1]]), **options)
