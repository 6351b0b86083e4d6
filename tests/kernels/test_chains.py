"""What `sample` and the kernels promise besides the right distribution."""

import networkx as nx
import numpy as np
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from oracle import FALSE_ALARM, complete, random_case
from scipy import stats

import ebm
from ebm.kernels.backends import open_device
from ebm.kernels.chains import Chains
from ebm.kernels.colouring import colour_units
from ebm.kernels.cpu import device as cpu
from ebm.kernels.plan import Plan
from ebm.kernels.rules import GIBBS
from ebm.runtime.seeds import stream

every_loop = pytest.mark.parametrize("loop", zoo.LOOPS)


def spins(bias, weights):
    model = ebm.Model()
    model.add_units("s", bias, ebm.Spin(), bias=list(bias.values()))
    if weights:
        model.connect(edges=list(weights), weights=list(weights.values()))
    return model


def assert_frequency(hits, expected):
    assert stats.binomtest(int(hits.sum()), hits.size, expected).pvalue > FALSE_ALARM


def independent(model, device, **options):
    return ebm.sample(model, 100_000, n_chains=1000, burn_in=20, thin=20, seed=0, device=device, **options)


def test_sign(device):
    assert_frequency(independent(ebm.Model.from_ising({"a": 1}, {}), device)["a"] == 1, 0.119203)
    assert_frequency(independent(spins({"a": 1}, {}), device)["a"] == 1, 0.880797)


def test_spins_and_binary_units_agree_after_conversion(device):
    as_spins = spins({"a": 0, "b": 0}, {("a", "b"): 0.5})
    as_binary = ebm.Model.from_qubo({("a", "a"): 1, ("b", "b"): 1, ("a", "b"): -2})
    for model in (as_spins, as_binary, ebm.Model.from_qubo(*as_spins.to_qubo())):
        samples = independent(model, device)
        assert_frequency(samples["a"] == samples["b"], 0.731059)


def test_clamping(device):
    chain = spins({"a": 0, "b": 0, "c": 0}, {("a", "b"): 0.8, ("b", "c"): 0.8})
    samples = independent(chain, device, clamp={"a": 1})
    assert (samples["a"] == 1).all()
    assert_frequency(samples["c"] == 1, (1 + 0.440945) / 2)
    assert (independent(chain, device, clamp={"a": 1, "b": -1, "c": 1}).states == [1, -1, 1]).all()


def test_zero_weights(device):
    visible = independent(ebm.RBM.from_arrays(np.zeros((2, 1)), [-3, 3], [0]), device).visible
    assert_frequency(visible[:, 0], 0.047426)
    assert_frequency(visible[:, 1], 0.952574)


@every_loop
def test_ties_at_infinite_beta(loop, monkeypatch, device):
    """Gibbs tosses a coin, Metropolis stays put, and a field of any size decides."""
    options = {"n_chains": zoo.force(monkeypatch, loop), "beta": np.inf, "burn_in": 0, "thin": 1, "seed": 0}
    model, start = spins({"a": 0, "b": 1e-3, "c": 0}, {("b", "c"): 0.0, ("a", "b"): 0.0}), [1, -1, -1]
    gibbs = ebm.sample(model, 2000, start=start, device=device, **options)
    assert (gibbs["b"] == 1).all() and np.isfinite(gibbs.energies).all()
    assert_frequency(gibbs["a"] == 1, 0.5)
    metropolis = ebm.sample(model, 20, sampler=ebm.Metropolis(), start=start, device=device, **options)
    assert (metropolis.states == [1, 1, -1]).all()


@every_loop
def test_a_seed_gives_the_same_chains_on_any_number_of_threads(loop, monkeypatch):
    n_chains = max(16, zoo.force(monkeypatch, loop)) if loop != "sparse" else zoo.force(monkeypatch, loop) + 2
    monkeypatch.setattr(cpu, "THREAD_WORK", 1)
    model = zoo.tiled(zoo.two_valued(loop), 20)

    def run(seed, n_threads):
        return ebm.sample(model, n_chains, n_chains=n_chains, burn_in=300, seed=seed, n_threads=n_threads)

    first = run(0, 1).states
    for n_threads in (2, 7):
        np.testing.assert_array_equal(run(0, n_threads).states, first)
    assert len(np.unique(np.vstack([first, run(1, 1).states]), axis=0)) == 2 * n_chains


@every_loop
@given(cuts=st.lists(st.integers(0, 300), max_size=3))
def test_a_run_is_the_same_wherever_it_is_cut(loop, cuts):
    (storage, n_chains), betas = zoo.LOOPS[loop], np.linspace(0.1, 2, 300)
    plan = Plan(zoo.tiled(zoo.two_valued(loop), 15), open_device("cpu", 1), n_chains, storage=storage)
    whole, pieces = Chains(plan, n_chains, stream(0)), Chains(plan, n_chains, stream(0))
    whole.sweep(GIBBS, betas)
    for piece in np.split(betas, sorted(cuts)):
        pieces.sweep(GIBBS, piece)
    np.testing.assert_array_equal(pieces.states, whole.states)


@pytest.mark.parametrize("case", [zoo.two_valued("lanes"), zoo.mixed("lanes")], ids=["two-valued", "mixed"])
def test_the_byte_states_of_a_large_model_change_no_draw(case, monkeypatch):
    usual = ebm.sample(case.model(), 640, burn_in=5, seed=0).states
    monkeypatch.setattr("ebm.kernels.cpu.many_chains.LARGE", 0)
    np.testing.assert_array_equal(ebm.sample(case.model(), 640, burn_in=5, seed=0).states, usual)


def test_continuing_equals_one_longer_run(device):
    model, options = zoo.two_valued("lanes", "int16").model(), {"n_chains": 8, "thin": 3, "device": device}
    first = ebm.sample(model, 80, burn_in=5, seed=0, **options)
    rest = ebm.sample(model, 80, start=first, **options)
    whole = ebm.sample(model, 160, burn_in=5, seed=0, **options)
    np.testing.assert_array_equal(np.vstack([first.states, rest.states]), whole.states)


def test_calls_leave_no_trace_and_nothing_is_aliased(device):
    model, sampler, start = zoo.two_valued("lanes").model(), ebm.Gibbs(), np.ones((64, 5), dtype=np.int8)
    early = ebm.sample(model, 64, sampler=sampler, start=start, burn_in=7, seed=1, device=device)
    kept = early.states.copy()
    used, fresh = (ebm.sample(model, 64, sampler=s, seed=0, device=device) for s in (sampler, ebm.Gibbs()))
    ebm.sample(model, 64, start=early, device=device)
    np.testing.assert_array_equal(used.states, fresh.states)
    assert (start == 1).all() and (early.states == kept).all()
    assert not np.shares_memory(early.states, early.last_states)


def test_a_sampler_written_in_numpy_cannot_move_clamped_units():
    class FlipEverything:
        def advance(self, chains, betas):
            for _ in betas:
                chains.states = -chains.states

    model = spins({"a": 0, "b": 0}, {})
    options = {"n_chains": 1, "start": [1, 1], "burn_in": 0, "thin": 1}
    samples = ebm.sample(model, 2, sampler=FlipEverything(), clamp={"a": 1}, **options)
    assert samples.states.tolist() == [[1, -1], [1, 1]]


def test_a_unit_that_does_not_compile_is_named():
    class Lazy(ebm.Unit):
        values = (0, 2)

        @staticmethod
        def draw(field, beta, u):
            return stats.bernoulli(0.5).rvs() * 2

    model = ebm.Model()
    model.add_units("x", 2, Lazy())
    with pytest.raises(ValueError, match=r"Lazy\.draw"):
        ebm.sample(model, 1, burn_in=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": [0, 3]}, "3"),
        ({"start": [0.5, 1]}, "0.5"),
        ({"start": np.zeros((3, 2)), "n_chains": 2}, "3 states for 2 chains"),
        ({"beta": -1}, "beta"),
        ({"n_threads": 0}, "n_threads"),
        ({"device": "gpu"}, '"cpu" or "cuda"'),
        ({"sampler": ebm.Gibbs}, "brackets"),
        ({"sampler": "gibbs"}, "advance"),
        ({"burnin": 3}, "burnin"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ebm.sample(ebm.RBM(1, 1), 1, **options)


def glass(graph):
    weights = np.random.default_rng(0).normal(size=graph.number_of_edges())
    return ebm.Model.from_ising({}, dict(zip(graph.edges, weights, strict=True)))


@pytest.mark.parametrize(
    ("graph", "n_chains", "storage"),
    [
        (nx.grid_2d_graph(30, 30), 1000, "sparse"),
        (nx.complete_graph(30), 1, "dense"),
        (nx.complete_graph(30), 64, "sparse"),
        (nx.complete_bipartite_graph(100, 50), 64, "layers"),
        (nx.bipartite.random_graph(200, 50, 0.3, seed=0), 128, "layers"),
    ],
)
def test_the_planner_goes_by_the_graph(graph, n_chains, storage):
    assert Plan(glass(graph), open_device("cpu", 1), n_chains).storage == storage


def test_only_a_run_that_ends_cold_needs_float64_for_tiny_weights():
    case = random_case([ebm.Spin()] * 5, complete(5), seed=0, scale=1e-6)
    plans = (Plan(case.model(), open_device("cpu", 1), 1, ends_cold=cold) for cold in (False, True))
    assert [plan.precision.real for plan in plans] == [np.float32, np.float64]


@given(st.lists(st.lists(st.integers(0, 11), min_size=2, max_size=4, unique=True), max_size=15))
def test_units_of_one_colour_share_no_term(scopes):
    model = ebm.Model()
    model.add_units("x", range(12))
    for scope in scopes:
        if len(scope) == 2:
            model.connect(edges=[scope])
        else:
            model.add_factor(np.zeros([2] * len(scope)), [scope])
    colour, _ = colour_units(model)
    assert all(len(set(colour[scope])) == len(scope) for scope in scopes)


@every_loop
@given(sizes=st.lists(st.integers(1, 70), min_size=3, max_size=3), seed=st.integers(0, 99))
def test_blocks_and_edges_of_any_size_reach_the_kernels(loop, sizes, seed):
    """At zero temperature, with some units clamped, every free unit comes to follow its field."""
    (storage, n_chains), rng, model = zoo.LOOPS[loop], np.random.default_rng(seed), ebm.Model()
    a, b, c = (
        model.add_units(name, n, zoo.TWO_VALUED[name], hidden=name == seed % 3, bias=rng.normal(size=n))
        for name, n in enumerate(sizes)
    )
    model.connect(a, b, weights=rng.normal(size=(len(a), len(b))))
    model.connect(c, b, weights=rng.normal(size=(len(c), len(b))))
    model.connect(edges=[(b[-1], a[0]), (b[0], c[-1])], weights=[0.7, -0.3])
    if storage != "layers":
        half = np.triu(rng.normal(size=(len(b), len(b))), 1)
        model.connect(b, weights=half + half.T)
    clamped = rng.random(model.n_units) < 0.2
    plan = Plan(model, open_device("cpu", 1), n_chains, clamped=clamped, storage=storage)
    chains = Chains(plan, n_chains, stream(seed), np.where(clamped, 1, np.nan))
    chains.sweep(GIBBS, np.full(50, np.inf))
    states, fields = chains.states, model.local_fields(chains.states)
    assert (states[:, clamped] == 1).all()
    assert ((states == 1) == (fields > 0))[~clamped & (np.abs(fields) > 1e-4)].all()
    np.testing.assert_allclose(chains.energies(), model.energy(states), atol=1e-3)


def test_a_compiled_function_that_goes_wrong_in_a_run_is_named():
    def faulty(x):
        return np.sqrt(1 + x[0] * x[1])

    model = ebm.Model()
    model.add_units("x", range(2), ebm.Gaussian())
    model.add_factor(faulty, [(0, 1)])
    with pytest.raises(ebm.FactorError, match="faulty gave NaN"):
        ebm.sample(model, 10, burn_in=100, seed=0)
