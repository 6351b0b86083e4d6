"""The scikit-learn adapter, against scikit-learn's own checks and its own estimator."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import ebm
from ebm.sklearn import BernoulliRBM

ATTRIBUTES = ["components_", "intercept_hidden_", "intercept_visible_", "h_samples_"]
PIXELS, LABELS = load_digits(return_X_y=True)
BITS = PIXELS > 7


def assert_same(first, second):
    for name in ATTRIBUTES:
        assert np.array_equal(getattr(first, name), getattr(second, name)), name


@parametrize_with_checks([BernoulliRBM(n_components=8, n_iter=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_attributes_and_methods_match_the_original(dtype):
    X = BITS[:200].astype(dtype)
    ours = BernoulliRBM(12, n_iter=1, random_state=0).fit(X)
    original = neural_network.BernoulliRBM(12, n_iter=1, random_state=0).fit(X)
    assert original.get_params().items() <= ours.get_params().items()
    for name in ATTRIBUTES:
        mine, theirs = getattr(ours, name), getattr(original, name)
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        setattr(original, name, mine)
    expected = original.transform(X)
    assert ours.transform(X).dtype == expected.dtype
    np.testing.assert_allclose(ours.transform(X), expected, rtol=30 * np.finfo(expected.dtype).eps)
    assert ours.score_samples(X).dtype == expected.dtype
    assert np.array_equal(ours.gibbs(X), original.gibbs(X))
    assert ours.get_feature_names_out().tolist() == original.get_feature_names_out().tolist()


@pytest.mark.parametrize(("columns", "tolerance"), [(slice(20, 26), 1e-12), (slice(None), 0.2)])
def test_scores_are_the_pseudo_likelihood(columns, tolerance):
    X = BITS[:, columns]
    fitted = BernoulliRBM(12, n_iter=2, random_state=0).fit(X)
    scores = fitted.score_samples(X)
    assert scores.mean() == pytest.approx(ebm.pseudo_log_likelihood(fitted.to_rbm(), X), rel=tolerance)
    assert np.array_equal(fitted.score_samples(sp.csr_array(X[::-7])), scores[::-7])


def test_a_zero_rbm_scores_a_coin_per_feature():
    fitted = BernoulliRBM(3, n_iter=0).fit(BITS[:, :6])
    fitted.components_[:] = 0
    assert fitted.score_samples(BITS[:2, :6]) == pytest.approx([-4.158883] * 2)


def test_a_step_is_the_rate_times_the_exact_pcd_gradient():
    """The bound is over six standard errors, so false alarms are under 1e-7."""
    rng, n_chains = np.random.default_rng(0), 100_000
    weights, a, b, h = rng.normal(size=(2, 3)), rng.normal(size=3), rng.normal(size=2), np.array([1.0, 0.0])
    X = np.array([[0, 1, 0.5], [2.0, -1, 1]])
    rbm = BernoulliRBM(2, learning_rate=0.5, batch_size=n_chains, random_state=0).partial_fit(X)
    rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_ = weights, a, b
    rbm.h_samples_[:] = h
    rbm.partial_fit(X)

    v, on = np.array(list(itertools.product([0, 1], repeat=3))), expit(h @ weights + a)
    chance = np.where(v, on, 1 - on).prod(axis=1)
    rows, shares = np.vstack([X, v]), np.r_[0.5, 0.5, -chance]
    means = expit(rows @ weights.T + b)
    assert (rbm.components_ - weights) / 0.5 == pytest.approx(means.T * shares @ rows, abs=0.01)
    assert (rbm.intercept_visible_ - a) / 0.5 == pytest.approx(shares @ rows, abs=0.01)
    assert (rbm.intercept_hidden_ - b) / 0.5 == pytest.approx(shares @ means, abs=0.01)
    assert rbm.h_samples_.mean(axis=0) == pytest.approx(chance @ means[2:], abs=0.01)


def test_it_learns_as_well_as_the_original():
    def likelihood(kind):
        fitted = kind(12, learning_rate=0.02, n_iter=20, random_state=0).fit(BITS)
        rbm = ebm.RBM.from_arrays(fitted.components_.T, fitted.intercept_visible_, fitted.intercept_hidden_)
        return ebm.log_likelihood(rbm, BITS).value

    original = likelihood(neural_network.BernoulliRBM)
    assert original > -23  # independent pixels score -25
    assert likelihood(BernoulliRBM) == pytest.approx(original, abs=0.5)


def test_a_seed_fixes_the_fit_whatever_the_container():
    def fit(X, seed=3, **options):
        return BernoulliRBM(20, n_iter=2, random_state=seed, **options).fit(X)

    expected = fit(BITS[:205].astype(float), n_threads=1)
    for X in (BITS[:205], sp.csc_matrix(BITS[:205]), pd.DataFrame(BITS[:205]), BITS[:205].tolist()):
        assert_same(fit(X, n_threads=2), expected)
    assert not np.array_equal(fit(BITS[:205], seed=4).h_samples_, expected.h_samples_)


def test_partial_fit_goes_on_alike_after_a_pickle():
    batches = [BITS[:10], BITS[10:20], BITS[20:30], BITS[30:37], BITS[37:44]]
    kept, pickled = BernoulliRBM(9, random_state=0), BernoulliRBM(9, random_state=0)
    for batch in batches:
        kept.partial_fit(batch)
        pickled = pickle.loads(pickle.dumps(pickled.partial_fit(batch)))
        assert_same(kept, pickled)


def test_values_outside_the_unit_interval_are_taken_as_they_are():
    rbm = BernoulliRBM(4, learning_rate=5, n_iter=3, random_state=0).fit(PIXELS * 16 - 3)
    assert np.isfinite(rbm.components_).all()
    assert rbm.intercept_visible_.max() > 1e4


def test_verbose_prints_a_line_per_pass(capsys):
    quiet = BernoulliRBM(4, n_iter=2, random_state=0).fit(BITS[:50])
    assert_same(BernoulliRBM(4, n_iter=2, verbose=1, random_state=0).fit(BITS[:50]), quiet)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(" = ")[0] for line in lines] == [
        f"[BernoulliRBM] Iteration {n}, pseudo-likelihood" for n in (1, 2)
    ]


def test_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(BernoulliRBM(random_state=0), RidgeClassifier())
    here, apart = (
        GridSearchCV(pipeline, {"bernoullirbm__n_components": [1, 48]}, cv=2, n_jobs=n).fit(BITS, LABELS)
        for n in (1, 2)
    )
    assert apart.best_params_ == {"bernoullirbm__n_components": 48}
    assert apart.best_score_ > 0.7  # chance is 0.1
    assert apart.cv_results_["mean_test_score"] == pytest.approx(here.cv_results_["mean_test_score"])


def test_to_rbm_is_an_independent_copy():
    fitted = BernoulliRBM(5, n_iter=1, random_state=0).fit(BITS)
    rbm = fitted.to_rbm()
    np.testing.assert_allclose(rbm.transform(BITS), fitted.transform(BITS), atol=1e-6)
    rbm.weights = 0
    assert fitted.components_.any()


def test_cuda_agrees(cuda):
    X = BITS[:4, 18:23]
    on_gpu, on_cpu = (BernoulliRBM(2, n_iter=1, random_state=0, device=d).fit(X) for d in (cuda, "cpu"))
    np.testing.assert_allclose(on_gpu.transform(X), on_cpu.transform(X), atol=1e-5)
