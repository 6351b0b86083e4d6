"""Models with modes that plain chains miss. Estimates are held to five standard errors."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.special import logsumexp

import ebm
from benchmarks import hard_models
from ebm.inference import sampling
from ebm.inference.ais import batches
from ebm.inference.estimate import ConvergenceWarning, Estimate
from ebm.learning import validation

NAN = np.nan


@pytest.fixture(autouse=True)
def no_exact_draws(monkeypatch):
    monkeypatch.setattr(sampling, "EXACT_VALUES", 0)


def assert_close(estimate, truth):
    assert not estimate.exact and estimate.converged is not False
    assert np.all(np.abs(estimate.value - truth) < 5 * estimate.stderr) and np.all(estimate.stderr < 0.15)


def one_narrow_well(n_hidden=40, log_odds=10.0, scale=1.0):
    """Hidden unit 0 is on with these odds, and then fixes all visible units. Returns log Z too."""
    weights, bias = np.zeros((100, n_hidden)), np.zeros(n_hidden)
    weights[:, 0] = np.random.default_rng(0).choice([-4.0, 4.0], 100)
    bias[0] = log_odds + 100 * np.log(2) - np.logaddexp(0, weights[:, 0]).sum()
    model = ebm.RBM.from_arrays(scale * weights, np.zeros(100), scale * bias)
    return model, (99 + n_hidden) * np.log(2) + np.logaddexp(0, log_odds)


@pytest.fixture(scope="module")
def trained():
    """An RBM whose clusters have very uneven weights, and its data."""
    data = hard_models.clusters(np.random.default_rng(3), 200)
    centres = data[:8] - 0.5
    return ebm.RBM.from_arrays(1.2 * centres.T, np.zeros(200), -0.6 * centres.sum(axis=1) - 12), data


def test_a_broad_mode_outweighs_the_one_that_chains_fall_into():
    model = ebm.RBM.from_arrays(np.full((100, 40), 0.5), np.zeros(100), np.full(40, -48.8))
    found = ebm.marginals(model, seed=0)
    assert found.converged and found.means[:100] == pytest.approx(0.5, abs=0.04)
    assert_close(ebm.log_partition(model, seed=0), 69.3147)


@pytest.mark.parametrize(("scale", "n_sweeps"), [(1.0, None), (1.0, 200), (1e-20, None), (1e20, None)])
def test_a_narrow_well_is_weighed_without_data_at_any_scale(scale, n_sweeps):
    model, log_z = one_narrow_well(scale=scale)
    assert_close(ebm.log_partition(model, beta=1 / scale, method="ais", n_sweeps=n_sweeps, seed=0), log_z)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_samples_give_a_narrow_well_its_share(scale):
    model, _ = one_narrow_well(log_odds=1.0, scale=scale)
    samples = ebm.sample(model, 4000, beta=1 / scale, seed=0)
    share = samples.mean(samples["h", 0])
    assert samples.converged and abs(share.value - 0.731059) < 5 * share.stderr < 0.05


def far_well(x):
    return -np.logaddexp(-(x[0] ** 2) / 2, 2 - (x[0] - 15) ** 2 / 2) - x[0] ** 2 / 2


def test_a_far_well_of_a_continuous_unit_is_found():
    model = ebm.Model()
    model.add_factor(far_well, [tuple(model.add_units("x", 1, ebm.Gaussian()))])
    assert_close(ebm.log_partition(model, seed=0), np.log(2 * np.pi) / 2 + np.logaddexp(0, 2))
    found = ebm.marginals(model, seed=0)
    assert abs(found.means[0] - 15 * 0.880797) < 5 * found.stderr[0] < 1


def narrow_well(x, w):
    """Adds e^2 N(w[1:], w[0]^2 I) to the density N(0, I)."""
    log_ratio = 2.0
    for i in range(len(x)):
        log_ratio += x[i] ** 2 / 2 - (x[i] - w[i + 1]) ** 2 / (2 * w[0] ** 2) - np.log(w[0])
    return -np.logaddexp(0.0, log_ratio)


@pytest.mark.parametrize(("size", "width"), [(3, 0.1), (10, 0.5)])
def test_a_narrow_well_of_continuous_units_is_found(size, width):
    model = ebm.Model()
    centre = [5, -8, 3, 6, -2, 4, 4, -5, 1, -6][:size]
    units = model.add_units("x", size, ebm.Gaussian())
    model.add_factor(narrow_well, [tuple(units)], params=[width, *centre])
    assert_close(ebm.log_partition(model, seed=0), size * np.log(2 * np.pi) / 2 + np.logaddexp(0, 2))
    samples = ebm.sample(model, 500, seed=0)
    share = samples.mean(samples.states[:, 0] > 4)
    assert samples.converged and abs(share.value - 0.880797) < 5 * share.stderr < 0.2


@pytest.mark.parametrize("family", ["hopfield", "narrow_wells", "uniform_rbm", "three_body", "trained_rbm"])
def test_generated_models_get_their_exact_answers(family):
    known = getattr(hard_models, family)(np.random.default_rng(0))
    assert_close(ebm.log_partition(known.model, method="ais", seed=0), known.log_z)
    found = ebm.marginals(known.model, method="sample", seed=0)
    # Over some hundreds of features, six standard errors keep the false alarms rare.
    assert found.converged and (np.abs(found.means - known.means) < 6 * found.stderr).all()
    assert found.stderr.max() < 0.04


@pytest.mark.parametrize("n_sweeps", [None, 100])
def test_the_likelihood_of_clusters_is_right(trained, n_sweeps):
    model, data = trained
    estimate = ebm.log_likelihood(model, data, method="ais", n_sweeps=n_sweeps, seed=0)
    assert_close(estimate, ebm.exact.log_likelihood(model, data).mean())


def test_a_dbn_finds_the_modes_of_its_top_layer():
    dbn, (top, _) = ebm.DBN([100, 100, 8]), one_narrow_well(8)
    dbn.layers[0].weights, dbn.layers[0].visible_bias = 12 * np.eye(100), np.full(100, -6.0)
    dbn.layers[0].hidden_bias = np.full(100, -6.0)
    dbn.top.weights, dbn.top.hidden_bias = top.weights, top.hidden_bias
    rows = [top.weights[:, 0] > 0]
    annealed, summed = (dbn.log_likelihood(rows, method=method, seed=0) for method in ("ais", "exact"))
    assert annealed.converged and annealed.value == pytest.approx(summed.value, abs=0.05)


@pytest.mark.parametrize("n_rows", [3, 12])
def test_each_row_of_a_batch_gets_its_own_modes(n_rows):
    model, _ = one_narrow_well(6, log_odds=0.0)
    rows = np.full((n_rows, 106), NAN)
    for row in range(n_rows):
        # A value that suits the well doubles its odds, and one that does not all but rules it out.
        rows[row, row : row + 2] = (model.weights[row : row + 2, 0] > 0) ^ (row % 3 == 0)
    truth = ebm.exact.log_partition(model, clamp=rows)
    assert_close(ebm.log_partition(model, clamp=rows, method="ais", seed=0), truth)
    found = ebm.marginals(model, rows, method="sample", seed=0)
    errors = np.abs(found.means - ebm.exact.marginals(model, clamp=rows))[:, 100]
    assert found.converged and (errors < 5 * found.stderr[:, 100]).all() and errors.max() < 0.15


def test_known_bounds_hold_even_if_annealing_fails(trained, monkeypatch):
    model, data = trained
    far_too_low = Estimate(np.zeros(1), np.full(1, 0.01), "AIS", np.full(1, 100.0), np.zeros(1))
    monkeypatch.setattr(batches, "_finished", lambda *_: far_too_low)
    with pytest.warns(ConvergenceWarning):
        estimate = ebm.log_likelihood(model, np.vstack([data, data]), method="ais", seed=0)
    assert estimate.converged is False and logsumexp(estimate.rows[: len(data)]) < 1e-9


def test_with_no_time_the_estimate_is_still_above_the_mean_field_of_a_well():
    model, log_z = one_narrow_well()
    with pytest.warns(ConvergenceWarning):
        estimate = ebm.log_partition(model, method="ais", time_limit=0, seed=0)
    assert estimate.value == pytest.approx(log_z, abs=0.01)


def test_more_modes_than_can_be_weighed_are_reported(monkeypatch):
    monkeypatch.setattr("ebm.inference.ais.rounds.MOST_MODES", 3)
    weights = np.kron(np.eye(3), np.full((60, 1), 4.0))
    model = ebm.RBM.from_arrays(weights, np.zeros(180), np.full(3, 60 * (np.log(2) - np.logaddexp(0, 4))))
    with pytest.warns(ConvergenceWarning):
        assert ebm.log_partition(model, method="ais", seed=0).converged is False
    monkeypatch.undo()
    assert_close(ebm.log_partition(model, method="ais", seed=0), 183 * np.log(2))


def test_validation_scores_are_right_and_no_error_wins(trained, monkeypatch):
    model, data = trained
    monkeypatch.setattr(validation, "EXACT_SECONDS", 0)
    validate = validation.likelihood_validator(model, data, (model, model), seed=0)
    merit, [score] = validate()
    assert score == pytest.approx(ebm.exact.log_likelihood(model, data).mean(), abs=0.2)
    monkeypatch.setattr(validation, "log_likelihood", lambda *_, **__: Estimate(score + 1, 3.0, "AIS"))
    assert validate()[0] < merit


def test_an_event_too_rare_to_be_drawn_is_within_its_error_bar():
    model = ebm.Model()
    model.add_units("x", ["rare", "held"], bias=-10.0)
    found = ebm.marginals(model, {"held": 1}, method="sample", seed=0)
    assert found["rare"] == 0 and 4.5e-5 < found.stderr[0] < 1e-3 and found.stderr[1] == 0
    samples = ebm.sample(model, seed=0)
    assert samples.mean(samples["rare"]).stderr > 4.5e-5


def exactly_one(x, w):
    return 0.0 if x.sum() == 1 else w[0]


@pytest.mark.parametrize("penalty", [np.inf, 30.0])
@pytest.mark.parametrize("n_hidden", [0, 2])
def test_impute_fills_in_values_that_go_together(penalty, n_hidden):
    model = ebm.Model()
    units = model.add_units("x", 4, bias=[0.0, 0.2, 0.1, 1.0])
    table = np.reshape(
        [exactly_one(np.array(x), [penalty]) for x in itertools.product([0, 1], repeat=3)], [2] * 3
    )
    model.add_factor(table, [units[:3]])
    if n_hidden:
        # Summed over the hidden units, unit 1 is still the best. With them at their best, unit 2 would be.
        hidden = model.add_units("h", n_hidden, hidden=True, bias=[-3.0, 0.0])
        model.connect(
            edges=[(units[2], hidden[0], 4.0), (units[2], hidden[1], -5.0), (units[1], hidden[0], 2.9)]
        )
    filled = ebm.impute(model, [[NAN, NAN, NAN, 0], [NAN, 0, NAN, NAN]], seed=0)
    assert filled.tolist() == [[0, 1, 0, 0], [0, 0, 1, 1]]


def test_impute_colours_a_triangle():
    model = ebm.Model()
    units = model.add_units("x", 3, ebm.Categorical(3))
    model.add_factor(np.where(np.eye(3), np.inf, 0.0), list(nx.cycle_graph(units).edges))
    for fill in ("mode", "mean", "draw"):
        assert sorted(ebm.impute(model, [[NAN] * 3], fill=fill, seed=0)[0]) == [0, 1, 2]


def test_a_cell_won_by_one_lucky_chain_goes_back_to_the_plain_run():
    """With this seed, the pilot from a light mode has one heavy chain in the cell of a fifth of Z."""
    known = hard_models.cold_glass(np.random.default_rng(567))
    samples = ebm.sample(known.model, 2048, seed=567)
    assert samples.states.mean(axis=0) == pytest.approx(known.means, abs=0.15)
