"""The verb `sample`. Means are held to five standard errors: a false alarm in a million each."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from oracle import Case, assert_distributed, complete, random_case, ring
from scipy.special import gammaln, softmax

import ebm
from ebm.inference import mixing, sampling
from ebm.inference.agreement import OBSERVATIONS, ConvergenceMonitor
from ebm.inference.estimate import ConvergenceWarning
from ebm.kernels.backends import open_device
from ebm.kernels.chains import Chains
from ebm.kernels.plan import Plan
from ebm.runtime.seeds import stream
from ebm.samplers.protocol import advance
from ebm.samplers.tempering import Ladder

NAN = np.nan


@pytest.fixture
def no_exact(monkeypatch):
    """Let small models, whose answers are known, take the way of large ones."""
    monkeypatch.setattr(sampling, "EXACT_VALUES", 0)


def assert_mean(mean, truth, largest_error):
    assert np.all(np.abs(mean.value - truth) <= 5 * mean.stderr) and np.all(mean.stderr < largest_error)


def magnet(n, field, hidden=0):
    model = ebm.Model()
    model.connect(model.add_units("s", n, ebm.Spin(), bias=field), weights=1 / n)
    if hidden:
        model.add_units("h", hidden, ebm.Spin(), hidden=True)
    return model


def chains_of(model, n_chains, beta=1.0):
    return Chains(Plan(model, open_device("cpu", 1), n_chains, beta=beta), n_chains, stream(0))


def one_hot(x):
    return 0.0 if sum(x) == 1 else np.inf


def test_a_small_model_is_drawn_exactly_and_compiles_nothing(monkeypatch):
    monkeypatch.delattr(Chains, "sweep")
    case = zoo.mixed("lanes")
    samples = ebm.sample(case.model(), 20_000, beta=0.8, clamp={1: 1}, seed=0)
    assert samples.sampler == "exact" and samples.converged
    assert_distributed(case, samples.states, 0.8, {1: 1})


def test_chains_that_agree_stay_with_gibbs(no_exact, device):
    case = random_case([ebm.Categorical(3)] * 4, ring(4), 0)
    samples = ebm.sample(case.model(), 10_000, seed=0, device=device)
    assert samples.sampler == ebm.Gibbs() and samples.converged
    assert samples.r_hat() < 1.02 and samples.ess() > 5000
    assert_mean(samples.mean(), case.probabilities() @ case.energies(), 0.05)


@pytest.mark.parametrize(("field", "tempers"), [(0.004, False), (0.004, True), (0.1, False)])
def test_a_cold_magnet_gets_the_right_weight_for_each_mode(field, tempers, monkeypatch):
    if tempers:
        monkeypatch.setattr(mixing.BurnIn, "_weigh_modes", lambda *_, **__: None)
    n, beta, n_up = 60, 2.0, np.arange(61)
    total = 2 * n_up - n
    weights = softmax(beta * (total**2 / (2 * n) + field * total) - gammaln(n_up + 1) - gammaln(n - n_up + 1))
    samples = ebm.sample(magnet(n, field), 2048, beta=beta, seed=0)
    assert isinstance(samples.sampler, ebm.ParallelTempering) == tempers and samples.converged
    # With 16 chains the standard error is itself uncertain, so the margin is fixed: five true ones.
    assert (samples.states.sum(axis=1) > 0).mean() == pytest.approx(weights[total > 0].sum(), abs=0.07)


def test_a_cold_potts_model_visits_every_colour(no_exact):
    model = ebm.Model()
    model.connect(model.add_units("s", 7, ebm.Categorical(3), bias=[0.0, 0.1, -0.1]), weights=3.0)
    samples = ebm.sample(model, 4096, seed=0)
    shares = np.bincount(samples.states[:, 0]) / 4096
    assert shares == pytest.approx(ebm.exact.marginals(model)[:3], abs=0.06)


def test_a_critical_lattice_has_the_right_energy(no_exact):
    model, beta = ebm.Model.from_networkx(nx.grid_2d_graph(8, 8, periodic=True)), 0.4407
    below, above = (ebm.exact.log_partition(model, beta=beta + step) for step in (-1e-4, 1e-4))
    energy = (below - above) / 2e-4
    assert_mean(ebm.sample(model, 4096, beta=beta, seed=0).mean(), energy, 1.0)


def test_chains_that_never_agree_raise_or_with_hidden_units_warn():
    with pytest.raises(ebm.MixingError, match="time_limit"):
        ebm.sample(magnet(60, 0.01), beta=2.0, time_limit=0, seed=0)
    with pytest.warns(ConvergenceWarning, match="R-hat"):
        samples = ebm.sample(magnet(60, 0.01, hidden=1), 10, beta=2.0, time_limit=0, seed=0)
    assert samples.converged is False and samples.states.shape == (10, 61)
    assert "NOT converged" in repr(samples)
    with pytest.raises(ValueError, match="ask for 256 samples"):
        samples.r_hat()


def test_a_mode_that_shows_in_no_single_unit_is_seen():
    model = ebm.Model()
    model.add_units("s", 1000, ebm.Spin())
    chains, rng = chains_of(model, 32), np.random.default_rng(0)
    for lean, agreed in ((0.0, True), (0.05, False)):
        watch, chance = ConvergenceMonitor(chains, 1), 0.5 + lean * np.resize([1, -1], (32, 1))
        for _ in range(2):
            for _ in range(OBSERVATIONS):
                chains.states = np.where(rng.random((32, 1000)) < chance, 1, -1)
                watch.observe()
            [r_hat] = watch.r_hats()
        assert (r_hat < 1.1) == agreed


def test_the_ladder_tunes_itself_to_even_swap_rates():
    chains = chains_of(magnet(60, 0.0), 16, beta=2.0)
    advance(ebm.ParallelTempering(), chains, np.full(500, 2.0))
    ladder, memory = Ladder(ebm.ParallelTempering(), chains), chains.memory
    rates = memory["refusals"] / (memory["n_swaps"] - memory["tuned_at"])
    assert 0.2 < rates.min() < rates.max() < 0.6 and ladder.round_trips > 1
    assert all(isinstance(value, int | np.ndarray | Chains) for value in memory.values())


def test_tempering_wraps_a_sampler_of_the_users():
    class Counting:
        sweeps = 0

        def advance(self, chains, betas):
            self.sweeps += len(betas)
            ebm.Gibbs().advance(chains, betas)

    case, inner = random_case([ebm.Spin()] * 4, complete(4), 0, scale=2.0), Counting()
    tempering = ebm.ParallelTempering(inner, n_temperatures=5, sweeps_per_swap=2)
    samples = ebm.sample(case.model(), 3000, sampler=tempering, n_chains=3000, burn_in=7, thin=1, seed=0)
    assert inner.sweeps == 2 * (512 + 8)
    assert_distributed(case, samples.states)


def test_tempering_inside_pcd_learns_the_weights_of_two_modes():
    model, data = ebm.BoltzmannMachine(8, units=ebm.Spin()), np.repeat([[1] * 8, [-1] * 8], [75, 25], axis=0)
    ebm.fit(
        model, data, sampler=ebm.PCD(sampler=ebm.ParallelTempering()), epochs=1000, batch_size=100, seed=0
    )
    assert np.exp(ebm.exact.log_likelihood(model, data[[0, -1]])) == pytest.approx([0.75, 0.25], abs=0.06)


def test_an_exactly_one_factor_is_sampled_exactly_or_refused():
    case = random_case([ebm.Binary()] * 5, ring(5), 0, factors=[(one_hot, (0, 1, 2))])
    samples = ebm.sample(case.model(), 5000, seed=0)
    assert_distributed(case, samples.states)
    assert not np.array_equal(ebm.sample(case.model(), 5000, start=samples).states, samples.states)
    for sampler in (ebm.Gibbs(), ebm.ParallelTempering()):
        with pytest.raises(ValueError, match="factor one_hot forbids may trap"):
            ebm.sample(case.model(), sampler=sampler)
    large = ebm.BoltzmannMachine(100)
    large.add_factor(one_hot, [large.labels[:3]])
    with pytest.raises(ValueError, match="too large to sample exactly"):
        ebm.sample(large)


@pytest.mark.parametrize("sampler", [None, ebm.Gibbs()])
def test_each_row_of_a_batch_has_its_own_clamp(sampler, no_exact):
    model = ebm.Model.from_ising({}, {("a", "b"): -0.8, ("b", "c"): -0.8})
    samples = ebm.sample(model, 4000, clamp=pd.DataFrame({"a": [1, -1, NAN]}), sampler=sampler, seed=0)
    assert samples.states.shape == (3, 4000, 3) and (samples["a"][0] == 1).all()
    assert samples["c"].mean(axis=1) == pytest.approx([0.440945, -0.440945, 0], abs=0.09)
    assert samples.to_frame().loc[1]["a"].eq(-1).all()


def test_a_seed_fixes_the_samples_at_any_thread_count(no_exact):
    model = zoo.two_valued("lanes").model()
    runs = [ebm.sample(model, 200, seed=seed, n_threads=n).states for seed, n in ((0, 1), (0, 7), (1, 1))]
    assert np.array_equal(runs[0], runs[1]) and not np.array_equal(runs[0], runs[2])


def test_a_run_continues_where_it_stopped():
    model = zoo.two_valued("lanes").model()
    whole, first = (ebm.sample(model, n, sampler=ebm.Gibbs(), seed=0) for n in (256, 128))
    assert np.array_equal(ebm.sample(model, 128, start=first).states, whole.states[128:])
    assert first.converged is None


@given(st.integers(1, 300), st.integers(4, 70), st.sampled_from([None, ebm.Gibbs()]))
def test_any_count_is_met_and_energies_recompute(n_samples, n_chains, sampler):
    case = zoo.two_valued("lanes")
    samples = ebm.sample(case.model(), n_samples, n_chains=n_chains, sampler=sampler, seed=0)
    assert samples.states.shape == (n_samples, 5)
    assert samples.energies[-1] == pytest.approx(case.energy(samples.states[-1]))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_finds_the_same_diagnostics():
    arviz = pytest.importorskip("arviz")
    samples = ebm.sample(magnet(20, 0.1), 6400, sampler=ebm.Gibbs(), thin=1, seed=0)
    exported = samples.to_arviz()
    assert exported.posterior["s"].shape == (64, 100, 20)
    energy = exported.sample_stats["energy"].to_numpy()
    assert float(arviz.rhat(energy)) == pytest.approx(samples.r_hat(), rel=1e-3)
    assert float(arviz.ess(energy)) == pytest.approx(samples.ess(), rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_samples": 0}, "n_samples"),
        ({"n_samples": 1 << 40}, "at most"),
        ({"start": (0, 3)}, "takes 0 or 1"),
        ({"clamp": {"z": 1}}, "No unit has the label 'z'"),
        ({"beta": -1}, "beta"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ebm.sample(Case([ebm.Binary()] * 2, [0.0, 0.0]).model(), **options)


def test_merged_and_sorted_states_keep_their_energies_and_counts():
    model = ebm.Model.from_qubo({("x0", "x0"): 4, ("x1", "x1"): -2, ("x2", "x2"): 1})
    samples = ebm.sample(model, 500, sampler=ebm.Gibbs(), n_chains=500, beta=0.1, seed=0)
    merged = samples.to_frame().assign(energy=samples.energies).value_counts().sort_index(level="energy")
    assert len(merged) == 8 and merged.sum() == 500
    assert all(energy == 4 * x0 - 2 * x1 + x2 for x0, x1, x2, energy in merged.index)
