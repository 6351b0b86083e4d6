"""Shifting and scaling Gaussian columns changes nothing but the units in which results come."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ebm
from ebm.applications import Classifier, Forecaster, Recommender

QUICK = settings(max_examples=3, deadline=None, derandomize=True, database=None)
SCALES = st.integers(-20, 20).map(lambda power: 10.0**power)
FRAMES = st.tuples(st.sampled_from([-3e4, 250.0, 1.7e9]), SCALES)
"""(offset in standard deviations, scale)"""

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(2, size=200)
DATA = RNG.normal(size=(200, 3)) + 3.0 * np.outer(CLASSES - 0.5, [1, -1, 0])


def in_every_frame(test):
    return QUICK(example(frame=(1.7e9, 1.0))(given(frame=FRAMES)(test)))


def moved(values, frame):
    return (np.asarray(values) + frame[0]) * frame[1]


def back(values, frame):
    return np.asarray(values) / frame[1] - frame[0]


def machine(frame=(0.0, 1.0)):
    """Three Gaussian units, joined to each other and to two hidden ones, written out in a frame."""
    rng, (offset, scale) = np.random.default_rng(1), frame
    variance, weights = np.array([0.5, 1.0, 2.0]), rng.normal(0, 0.7, (3, 2))
    within = np.array([[0, 0.3, 0], [0.3, 0, -0.2], [0, -0.2, 0]])
    bias = rng.normal(size=3) + offset * (1 / variance - within.sum(axis=1))
    model = ebm.Model()
    v = model.add_units("v", 3, ebm.Gaussian(variance * scale**2), bias=bias / scale)
    h = model.add_units("h", 2, hidden=True, bias=rng.normal(size=2) - offset * weights.sum(axis=0))
    model.connect(v, h, weights=weights / scale)
    model.connect(v, weights=within / scale**2)
    return model


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


@in_every_frame
def test_likelihoods_change_by_the_jacobian_alone(frame):
    plain, model, rows, jacobian = machine(), machine(frame), moved(DATA, frame), 3 * np.log(frame[1])
    expected = ebm.exact.log_likelihood(plain, DATA)
    close(ebm.exact.log_likelihood(model, rows) + jacobian, expected)
    close(ebm.exact.Solver(model).log_likelihood(rows) + jacobian, expected)
    close(ebm.log_likelihood(model, rows).rows + jacobian, expected)
    annealed = ebm.log_likelihood(model, rows[:5], method="ais", n_sweeps=300, seed=0)
    close(annealed.value + jacobian, expected[:5].mean(), 0.1)


@in_every_frame
def test_conditional_queries_move_with_the_columns(frame):
    plain, model, gaps = machine(), machine(frame), np.where([0, 1, 0], np.nan, DATA[:4])
    close(back(ebm.impute(model, moved(gaps, frame)), frame), ebm.impute(plain, gaps))
    close(ebm.transform(model, moved(DATA, frame)), ebm.transform(plain, DATA))
    queries = (
        lambda model, clamp: ebm.marginals(model, clamp).means,
        lambda model, clamp: ebm.exact.marginals(model, clamp=clamp),
        lambda model, clamp: ebm.mean_field(model, clamp=clamp).means,
        lambda model, clamp: ebm.exact.ground_state(model, clamp=clamp).state,
        lambda model, clamp: ebm.minimize(model, clamp=clamp, seed=0).states[0],
    )
    for query in queries:
        for clamp in (np.full(3, np.nan), gaps[0]):
            found, expected = query(model, moved(clamp, frame)), query(plain, clamp)
            close(np.r_[back(found[:3], frame), found[3:]], expected, 1e-3)


@pytest.mark.parametrize("sampler", [None, ebm.Gibbs()], ids=repr)
@in_every_frame
def test_samples_move_with_the_columns(sampler, frame):
    options = {"sampler": sampler, "seed": 0} | ({"burn_in": 50, "thin": 1} if sampler else {})
    found, expected = (ebm.sample(model, 64, **options) for model in (machine(frame), machine()))
    close(back(found.visible, frame), expected.visible)
    found, expected = (ebm.sample(drawn.model, 64, start=drawn, thin=1) for drawn in (found, expected))
    close(back(found.visible, frame), expected.visible)


@in_every_frame
def test_tempering_weighs_states_by_energies_that_have_kept_their_digits(frame):
    samples = ebm.sample(machine(frame), 4000, sampler=ebm.ParallelTempering(), burn_in=50, thin=2, seed=0)
    means = np.r_[back(samples.visible, frame).mean(axis=0), samples.states[:, 3:].mean(axis=0)]
    close(means, ebm.exact.marginals(machine()), 0.15)  # Six standard errors.


def test_log_z_keeps_the_constant_of_the_shift():
    model = ebm.Model()
    model.add_units("x", 1, ebm.Gaussian(4.0), bias=500.0)
    expected = 2 * 0.5 * 4.0 * 500.0**2 + 0.5 * np.log(2 * np.pi * 4.0 / 2)
    close([ebm.log_partition(model, beta=2).value, ebm.exact.log_partition(model, beta=2)], expected, 1e-8)
    close([ebm.minimize(model, seed=0).energy, ebm.exact.ground_state(model).energy], -0.5 * 4 * 500.0**2)


@pytest.mark.parametrize("sampler", [None, ebm.CD(), ebm.Exact()], ids=repr)
@in_every_frame
def test_fit_learns_the_same_model(sampler, frame):
    def fitted(rows):
        rbm = ebm.RBM(3, 4, ebm.Gaussian())
        history = ebm.fit(rbm, rows, sampler=sampler, epochs=10, validation=rows, validate_every=10, seed=0)
        return rbm, history[-1]

    (plain, expected), (model, found) = fitted(DATA), fitted(moved(DATA, frame))
    close(model.weights * frame[1], plain.weights, 0.01)
    close(back(model.reconstruct(moved(DATA, frame)), frame), plain.reconstruct(DATA), 0.02)
    close(found.validation_log_likelihood + 3 * np.log(frame[1]), expected.validation_log_likelihood, 0.01)
    close(found.reconstruction_error / frame[1] ** 2, expected.reconstruction_error, 0.01)


def test_a_shifted_run_resumes_where_it_stopped(tmp_path):
    rows, (whole, resumed) = DATA + 1.7e9, (ebm.RBM(3, 4, ebm.Gaussian()) for _ in range(2))
    options = {"epochs": 4, "seed": 0, "checkpoint": ebm.Checkpoint(tmp_path / "run.ebm")}
    ebm.fit(whole, rows, epochs=4, seed=0)
    ebm.fit(resumed.copy(), rows, callback=lambda epoch: epoch.epoch == 2, **options)
    ebm.fit(resumed, rows, **options)
    for found, expected in zip(resumed.terms, whole.terms, strict=True):
        np.testing.assert_array_equal(found.parameters, expected.parameters)


@in_every_frame
def test_a_classifier_gives_the_same_probabilities(frame):
    def chances(rows):
        classifier = Classifier(8).fit(rows, CLASSES, epochs=15, seed=0)
        return classifier.predict_proba(np.r_[rows, np.where([0, 1, 0], np.nan, rows[:3])])

    expected = chances(DATA)
    close(chances(moved(DATA, frame)), expected, 0.02)
    close(chances(moved(DATA, (50, 0.01))), expected, 0.02)  # These all lie from 0 to 1.


@in_every_frame
def test_forecasts_and_ratings_move_with_their_scale(frame):
    def forecast(series):
        return Forecaster(2, 4).fit(series, epochs=3, seed=0).forecast(series, 2, n_paths=8, seed=0)

    def predicted(ratings):
        table = [(row // 6, row % 7, rating) for row, rating in enumerate(ratings)]
        return Recommender(3).fit(table, epochs=5, seed=0).predict([(0, 6), (1, 5)])

    close(back(forecast(moved(DATA, frame)), frame), forecast(DATA), 0.01)
    close(back(predicted(moved(DATA[:60, 0], frame)), frame), predicted(DATA[:60, 0]), 0.01)


@in_every_frame
def test_a_dbn_and_its_networks_learn_the_same(frame):
    def results(frame):
        rows, dbn = moved(DATA, frame), ebm.DBN([3, 4, 2], ebm.Gaussian())
        ebm.fit(dbn, rows, epochs=5, seed=0)
        classifier, regressor, autoencoder = dbn.classifier(2), dbn.regressor(), dbn.autoencoder()
        for network, targets in ((classifier, CLASSES), (regressor, rows[:, 0]), (autoencoder, None)):
            ebm.fine_tune(network, rows, targets, epochs=3, seed=0)
        dbn.up_down(rows, epochs=1, seed=0)
        scores = [ebm.log_likelihood(model, rows, seed=0).value for model in (dbn, dbn.to_model())]
        bound = scores + 3 * np.log(frame[1])
        values = regressor.predict(rows), autoencoder.predict(rows), ebm.sample(dbn, 8, seed=0).visible
        return [dbn.transform(rows), classifier.predict_proba(rows), bound, *(back(x, frame) for x in values)]

    for found, expected in zip(results(frame), results((0.0, 1.0)), strict=True):
        close(found, expected, 0.02)
