"""`marginals` and `impute`. Sampled means are held to margins of five standard errors or more."""

import numpy as np
import pandas as pd
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_distributed, complete, random_case

import ebm
from ebm.inference import conditionals, sampling

NAN = np.nan


def mean_features(case, clamp=None, beta=1.0):
    features = [
        np.concatenate([case.features(*pair) for pair in enumerate(state)]) for state in case.states()
    ]
    return case.probabilities(beta, clamp) @ features


def test_marginals_are_read_by_label():
    case = zoo.mixed("lanes")
    model, truth = case.model(), mean_features(case, {2: 1}, 0.7)
    found = ebm.marginals(model, {2: 1}, beta=0.7)
    assert found.exact and found.means == pytest.approx(truth)
    assert found[0] == pytest.approx(truth[:3]) and found[1] == pytest.approx(truth[3])
    assert found[model.groups["g0"]].shape == (1, 3)
    assert found.probability(0, 2) == pytest.approx(truth[2])
    assert found.probability(1, -1) == pytest.approx((1 - truth[3]) / 2)
    assert list(found.to_frame().columns) == [(0, 0), (0, 1), (0, 2), 1, 2, (3, 0), (3, 1)]
    with pytest.raises(ValueError, match="cannot be 0"):
        found.probability(1, 0)


@pytest.mark.parametrize("options", [{}, {"method": "sample"}, {"sampler": ebm.Gibbs()}])
def test_a_frame_asks_a_batch_of_questions(options, monkeypatch):
    monkeypatch.setattr(sampling, "EXACT_VALUES", 0)
    monkeypatch.setattr(conditionals, "BATCH_VALUES", 40_000)
    case, questions = zoo.mixed("lanes"), pd.DataFrame({1: [1, NAN, -1], 0: [NAN, 2, 0]}, index=list("xyz"))
    found = ebm.marginals(case.model(), questions, n_samples=5000, seed=0, **options)
    truth = np.array([mean_features(case, clamp) for clamp in ({1: 1}, {0: 2}, {0: 0, 1: -1})])
    assert found.exact == (not options)
    assert found.means == pytest.approx(truth, abs=0.08 if options else 1e-9)
    assert (0.003 < found.stderr.max() < 0.04) if options else not found.stderr.any()
    assert list(found.to_frame().index) == list("xyz")


def test_a_large_model_is_sampled():
    model = ebm.BoltzmannMachine(100, units=ebm.Spin())
    model.terms[-1].parameters[0, 1] = model.terms[-1].parameters[1, 0] = 0.8
    found = ebm.marginals(model, {("v", 0): 1}, seed=0)
    assert found.method == "sampling" and found.converged
    assert found["v", 1] == pytest.approx(np.tanh(0.8), abs=0.07)
    with pytest.raises(ebm.exact.TooCostly):
        ebm.marginals(model, method="exact")


@given(st.integers(0, 1000))
def test_impute_keeps_what_is_known_and_fills_in_the_mode(seed):
    case = random_case(
        [ebm.Spin(), ebm.Binary(), ebm.Categorical(3), ebm.Spin()], complete(4), seed, hidden=(3,)
    )
    data = np.array([[NAN, 1, 2], [1, NAN, NAN], [-1, 0, 0]])
    before, filled = data.copy(), ebm.impute(case.model(), data)
    first, second = mean_features(case, {1: 1, 2: 2}), mean_features(case, {0: 1})
    assert filled.tolist() == [
        [np.sign(first[0]), 1, 2],
        [1, round(second[1]), second[2:5].argmax()],
        [-1, 0, 0],
    ]
    assert ebm.impute(case.model(), data, fill="mean")[0, 0] == pytest.approx(first[0])
    assert np.array_equal(data, before, equal_nan=True)


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_imputed_draws_follow_the_joint_conditional(method, monkeypatch):
    monkeypatch.setattr(sampling, "EXACT_VALUES", 0)
    case = zoo.two_valued("lanes")
    data = np.tile([1, NAN, NAN, 0, NAN], (3000, 1))
    filled = ebm.impute(case.model(), data, fill="draw", method=method, seed=0)
    assert_distributed(case, filled, clamp={0: 1, 3: 0})


def test_a_frame_comes_back_with_its_own_order_index_and_extra_columns():
    model = ebm.Model()
    model.add_units("x", ["height", "weight"], ebm.Gaussian())
    model.connect(edges=[("height", "weight", 0.5)])
    frame = pd.DataFrame({"weight": [2.0, NAN], "name": ["a", "b"], "height": [NAN, -1.0]}, index=[7, 7])
    filled = ebm.impute(model, frame)
    pd.testing.assert_frame_equal(filled, frame.assign(weight=[2.0, -0.5], height=[1.0, -1.0]))
    assert frame["weight"].isna().any()


@pytest.mark.parametrize(
    "options",
    [{"fill": "median"}, {"method": "ais"}, {"method": "exact", "sampler": ebm.Gibbs()}, {"device": "tpu"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ebm.impute(ebm.RBM(2, 1), [[0, NAN]], **options)
