"""log Z and likelihoods. Estimates are held to five standard errors: a false alarm in a million each."""

import itertools
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zoo
from hypothesis import given
from hypothesis import strategies as st
from oracle import Case, bipartite, complete, random_case, ring

import ebm
from ebm.inference.ais.anchor import anchor_of
from ebm.inference.ais.schedule import AnnealingSchedule
from ebm.inference.ais.weights import LogMean, resample
from ebm.inference.estimate import ConvergenceWarning
from ebm.kernels.chains import Chains

NAN = np.nan


def assert_close(estimate, truth):
    assert not estimate.exact and estimate.converged
    assert np.all(np.abs(estimate.value - truth) < 5 * estimate.stderr + 1e-4)
    assert np.all(estimate.stderr < 0.15)


def glass(n=6, seed=0, **extras):
    return random_case([ebm.Spin()] * n, complete(n), seed, **extras)


def one_hot(x):
    return 0.0 if sum(x) == 1 else np.inf


def test_a_small_model_is_summed_exactly():
    case = glass(offset=2.0)
    estimate = ebm.log_partition(case.model(), beta=0.7, clamp={1: -1})
    assert estimate.exact and estimate.stderr == 0 and estimate.converged
    assert float(estimate) == pytest.approx(case.log_partition(0.7, {1: -1}))
    assert estimate.method in str(estimate)


@pytest.mark.parametrize(
    ("case", "beta", "clamp"),
    [
        (glass(offset=3.0), 1.0, None),
        (glass(), 3.0, {0: 1}),
        (glass(), 0.0, None),
        (zoo.mixed("lanes"), 1.5, None),
        (zoo.mixed("lanes"), 0.0, {0: 2}),
        (zoo.custom("sparse"), 0.6, {0: -1}),
        (random_case([ebm.Binary()] * 5, ring(5), 1, factors=[(one_hot, (0, 1, 2, 3))]), 1.0, None),
        (Case([ebm.Binary()] * 3, [40.0, 41.0, 39.5], factors=[(one_hot, (0, 1, 2))]), 1.0, None),
    ],
    ids=["plain", "cold", "molten", "tables", "molten tables", "custom", "one-hot", "tempting one-hot"],
)
def test_ais_agrees_with_the_oracle(case, beta, clamp, device):
    estimate = ebm.log_partition(case.model(), beta=beta, clamp=clamp, method="ais", seed=0, device=device)
    assert_close(estimate, case.log_partition(beta, clamp))


@pytest.mark.parametrize(("beta", "clamp"), [(1.0, None), (2.0, {0: 0.7})])
def test_ais_integrates_gaussian_units(beta, clamp):
    model = zoo.gaussian("lanes").model()
    estimate = ebm.log_partition(model, beta=beta, clamp=clamp, method="ais", seed=0)
    assert_close(estimate, ebm.exact.log_partition(model, beta=beta, clamp=clamp))


def test_ais_counts_only_what_a_compiled_factor_allows():
    model = ebm.Model()
    x = model.add_units("x", 1, ebm.Gaussian(), bias=0.5)
    model.add_factor(lambda x: x[0] ** 4 if x[0] > 0 else np.inf, [tuple(x)])
    grid = (np.arange(50_000) + 0.5) * 1e-4
    truth = np.log(np.exp(0.5 * grid - grid**2 / 2 - grid**4).sum() * 1e-4)
    estimate = ebm.log_partition(model, seed=0)
    assert_close(estimate, truth)
    assert estimate.reverse == pytest.approx(truth, abs=0.4)


def test_a_batch_of_clamps_gets_a_value_per_row():
    case = glass()
    estimate = ebm.log_partition(
        case.model(), clamp={0: [1, -1, NAN], 2: [1, NAN, NAN]}, method="ais", seed=0
    )
    assert_close(estimate, [case.log_partition(clamp=c) for c in ({0: 1, 2: 1}, {0: -1}, None)])


def test_both_modes_of_a_magnet_count_although_most_units_are_settled():
    model = ebm.Model.from_networkx(nx.grid_2d_graph(8, 8, periodic=True))
    model.add_units("settled", 3000, bias=-6.0)
    assert_close(ebm.log_partition(model, method="ais", seed=0), ebm.exact.log_partition(model))


def test_error_bars_have_the_right_size():
    case = glass(8, scale=1.0)
    model, truth = case.model(), case.log_partition()
    runs = [ebm.log_partition(model, method="ais", n_sweeps=30, seed=seed) for seed in range(200)]
    scores = np.array([(run.value - truth) / run.stderr for run in runs])
    # Five standard deviations of the mean and of the spread of 200 normal scores.
    assert abs(scores.mean()) < 0.36 and 0.75 < scores.std() < 1.25


@pytest.mark.parametrize("n_sweeps", [1, 50, 2345])
def test_n_sweeps_is_all_the_work_that_is_done(n_sweeps, monkeypatch):
    done, sweep = [], Chains.sweep

    def counted(chains, rule, betas):
        # The draw that a run starts from is no sweep of the model.
        done.append(len(betas) * bool(betas[0]))
        sweep(chains, rule, betas)

    monkeypatch.setattr(Chains, "sweep", counted)
    estimate = ebm.log_partition(glass().model(), method="ais", n_sweeps=n_sweeps, seed=0)
    assert sum(done) == n_sweeps
    assert estimate.converged is None and estimate.reverse is None


def test_a_seed_fixes_the_estimate_at_any_thread_count():
    model = glass().model()
    values = [
        ebm.log_partition(model, method="ais", seed=s, n_threads=n).value for s, n in ((1, 1), (1, 3), (2, 1))
    ]
    assert values[0] == values[1] != values[2]


def test_a_run_that_is_cut_short_says_so():
    model = ebm.Model.from_ising({}, np.triu(np.random.default_rng(0).normal(size=(100, 100)), 1))
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        estimate = ebm.log_partition(model, time_limit=0, seed=0)
    assert estimate.converged is False and "NOT converged" in str(estimate)
    assert estimate.stderr >= abs(estimate.reverse - estimate.value) / 2
    with pytest.raises(ebm.exact.TooCostly):
        ebm.log_partition(model, method="exact")


def test_the_gpu_anneals_too(cuda):
    model = glass(3).model()
    values = [
        ebm.log_partition(model, method="ais", n_sweeps=5, n_chains=4, seed=0, device=device).value
        for device in (cuda, "cpu")
    ]
    assert values[0] == pytest.approx(values[1], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "AIS"}, "method must be"),
        ({"beta": np.inf}, "beta must be finite"),
        ({"n_sweeps": 0}, "n_sweeps"),
        ({"n_chains": 1}, "n_chains"),
        ({"device": "gpu"}, "device"),
        ({"clamp": {0: 1, 1: 1}}, "forbid every state that agrees with the clamp"),
        ({"clamp": {0: 1, 1: 1}, "method": "ais", "n_sweeps": 5}, "No chain found an allowed state"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ebm.log_partition(
            Case([ebm.Binary()] * 3, [0.0] * 3, factors=[(one_hot, (0, 1, 2))]).model(), **options
        )


def log_probabilities(case, data, given=None):
    clamps = [{unit: value for unit, value in enumerate(row) if not np.isnan(value)} for row in data]
    return [
        case.log_partition(clamp=clamp | (given or {})) - case.log_partition(clamp=given) for clamp in clamps
    ]


DATA = np.array([[1, 0, 1], [0, NAN, 1], [NAN, NAN, NAN], [0, 0, 0]])


def test_the_likelihood_sums_out_hidden_and_missing_units():
    case = random_case([ebm.Binary()] * 6, complete(6), 0, hidden=(3, 4, 5))
    estimate = ebm.log_likelihood(case.model(), DATA)
    assert estimate.exact
    assert estimate.rows == pytest.approx(log_probabilities(case, DATA))
    assert estimate.value == pytest.approx(estimate.rows.mean())
    assert_close(ebm.log_likelihood(case.model(), DATA, method="ais", seed=0), estimate.value)


def test_a_chain_of_hidden_units():
    case = Case([ebm.Binary()] * 3, [0.0] * 3, {(0, 1): 1.0, (1, 2): 2.0}, hidden=(1, 2))
    assert ebm.log_likelihood(case.model(), [[1]]).value == pytest.approx(-0.349846, abs=1e-6)


@pytest.mark.parametrize("hidden", [(), (3, 4, 5)])
def test_rows_that_are_too_dear_to_sum_are_annealed(hidden, monkeypatch):
    case = random_case([ebm.Binary()] * (3 + len(hidden)), complete(3 + len(hidden)), 0, hidden=hidden)
    log_weights = ebm.exact.Solver.log_weights

    def only_complete(solver, rows, **options):
        if hidden or np.isnan(rows).any():
            raise ebm.exact.TooCostly
        return log_weights(solver, rows, **options)

    monkeypatch.setattr(ebm.exact.Solver, "log_weights", only_complete)
    monkeypatch.setattr("ebm.inference.ais.path.BATCH_ENTRIES", 2000)
    estimate, truth = ebm.log_likelihood(case.model(), DATA, seed=0), log_probabilities(case, DATA)
    assert_close(estimate, np.mean(truth))
    assert estimate.rows == pytest.approx(truth, abs=0.05)


def test_a_clamp_conditions_the_likelihood():
    case = random_case([ebm.Binary()] * 5, bipartite(3, 2), 0, hidden=(3, 4))
    model = case.model()
    assert ebm.log_likelihood(model, DATA, clamp={4: 1}).rows == pytest.approx(
        log_probabilities(case, DATA, {4: 1})
    )
    by_row = ebm.log_likelihood(model, DATA[[0, 3]], clamp={0: [1, 0]}).rows
    assert by_row == pytest.approx([log_probabilities(case, [DATA[r]], {0: DATA[r, 0]})[0] for r in (0, 3)])
    with pytest.raises(ValueError, match="Row 1 of the data disagrees with the clamp on the unit 0"):
        ebm.log_likelihood(model, DATA, clamp={0: 1})


def test_data_in_any_container_scores_the_same():
    model = ebm.RBM(["a", "b", "c"], 2)
    model.weights = [[1, -1], [0.5, 2], [-2, 0]]
    rows = np.array(list(itertools.product([0, 1], repeat=3)))
    frame = pd.DataFrame(rows, columns=["a", "b", "c"])[["c", "a", "b"]]
    scores = [ebm.log_likelihood(model, data).rows for data in (rows, sp.csr_array(rows), frame, rows > 0)]
    assert np.exp(scores[0]).sum() == pytest.approx(1)
    assert all(np.allclose(scores[0], other) for other in scores)


def test_a_gaussian_likelihood_is_a_density():
    model = ebm.Model()
    model.add_units("x", 1, ebm.Gaussian(4.0), bias=0.25)
    assert ebm.log_likelihood(model, [[3.0]]).value == pytest.approx(-0.5 - np.log(8 * np.pi) / 2)


def test_a_forbidden_row_has_no_probability():
    model = Case([ebm.Binary()] * 3, [0.0] * 3, factors=[(one_hot, (0, 1, 2))]).model()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ebm.log_likelihood(model, [[0, 1, 0], [1, 1, 0]]).rows == pytest.approx([-np.log(3), -np.inf])


def test_the_anchor_ignores_a_mere_majority():
    states = np.zeros((200, 3))
    states[:, 0], states[:160, 1] = 1, 1
    anchor = anchor_of(ebm.BoltzmannMachine(3), states, 1.0)
    assert anchor[0] > 4 and anchor[1] == 0 and anchor[2] < -4


@given(st.integers(1, 5000), st.floats(0, 1e6), st.integers(0, 1000))
def test_a_schedule_rises_from_0_to_1_in_the_sweeps_asked_for(n_sweeps, field, seed):
    schedule = AnnealingSchedule.first(field).resized(n_sweeps, 10)
    schedule = schedule.tuned(np.random.default_rng(seed).exponential(size=len(schedule.stretches())) ** 4)
    assert schedule.sweeps.sum() == n_sweeps and schedule.sweeps.min() >= 1
    assert schedule.levels[0] == 0 and schedule.levels[-1] == 1 and (np.diff(schedule.levels) >= 0).all()


@given(st.integers(0, 1000), st.floats(0, 50))
def test_resampling_keeps_each_chain_within_one_pick_of_its_share(seed, spread):
    rng = np.random.default_rng(seed)
    log_weights = rng.normal(0, spread, (3, 10))
    log_weights[:, 0] = -np.inf
    shares = np.exp(log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True))
    counts = np.array([np.bincount(row, minlength=10) for row in resample(log_weights, 20, rng)])
    assert (np.abs(counts - 20 * shares) < 1 + 1e-9).all() and not counts[:, 0].any()
    assert LogMean.of(log_weights).ess == pytest.approx(1 / (shares**2).sum(axis=1))
