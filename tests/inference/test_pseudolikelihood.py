"""Pseudo-likelihood against ratios of summed weights, and its gradient against finite differences."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from test_exact import (
    BINARY,
    POTTS,
    SPIN,
    Exponential,
    Trit,
    assert_is_gradient,
    cases,
    every_kind_of_term,
    randomise,
)

import ebm
from ebm.graph import terms
from ebm.inference import exact
from ebm.inference.exact import closed_forms
from ebm.inference.pseudolikelihood import pseudo_log_likelihood, pseudo_log_likelihood_and_gradient


def assert_matches_exact_conditionals(model, data):
    data = np.array(data, dtype=float)
    without = np.where(np.eye(data.shape[1], dtype=bool)[:, None], np.nan, data)
    joint = exact.log_likelihood(model, data)
    expected = sum((joint - exact.log_likelihood(model, rows)).mean() for rows in without)
    value, slopes = pseudo_log_likelihood_and_gradient(model, data)
    assert value == pytest.approx(expected)
    assert_is_gradient(model, lambda: pseudo_log_likelihood(model, data), slopes)


def test_a_zero_rbm_scores_a_coin_for_every_unit():
    assert pseudo_log_likelihood(ebm.RBM(6, 3), np.eye(6)) == pytest.approx(-4.158883, abs=1e-6)


@given(cases(), st.booleans(), st.integers(0, 999))
def test_discrete_models_match_the_oracle(case, hide, seed):
    case.hidden = (4,) if hide else ()
    model, n_visible = case.model(), 5 - hide
    data = np.random.default_rng(seed).choice(case.states()[case.weights() > 0], 2)[:, :n_visible]
    weights, expected = case.weights(), 0.0
    for row, unit in itertools.product(data, range(n_visible)):
        agree = case.states()[:, :n_visible] == row
        rest = np.delete(agree, unit, axis=1).all(axis=1)
        expected += np.log(weights[agree.all(axis=1)].sum() / weights[rest].sum()) / 2
    value, slopes = pseudo_log_likelihood_and_gradient(model, data)
    assert value == pytest.approx(expected)
    assert_is_gradient(model, lambda: pseudo_log_likelihood(model, data), slopes)


@pytest.mark.parametrize("chunk", [terms.CHUNK, 40])
def test_every_kind_of_term(chunk, monkeypatch):
    model, data = every_kind_of_term(), [[1, -1, 1, 0, 2, 2, 0], [-1, 1, -1, 1, 0, 0, -1]]
    assert_matches_exact_conditionals(model, data)
    whole = pseudo_log_likelihood_and_gradient(model, data)[1]
    monkeypatch.setattr(terms, "CHUNK", chunk)
    for slope, in_chunks in zip(whole, pseudo_log_likelihood_and_gradient(model, data)[1], strict=True):
        np.testing.assert_allclose(in_chunks, slope, atol=1e-8)


@pytest.mark.parametrize("visible", [BINARY, SPIN, ebm.Categorical(8), Trit()])
@pytest.mark.parametrize("hidden", [BINARY, SPIN, POTTS, ebm.Gaussian(), Exponential()])
def test_hidden_units_of_any_type_are_summed_out(visible, hidden, monkeypatch):
    monkeypatch.setattr(closed_forms, "COMPILE_FROM", 0)
    rbm = randomise(ebm.RBM(4, 2, visible, hidden), scale=0.1)
    assert_matches_exact_conditionals(rbm, np.random.default_rng(0).choice(visible.values, (3, 4)))


def test_continuous_visible_units():
    model = ebm.Model()
    x, s = model.add_units("x", 2, ebm.Gaussian()), model.add_units("s", 2, SPIN)
    for groups in [(x, x), (x, s), (s, model.add_units("e", 1, Exponential()))]:
        model.connect(*groups)
    assert_matches_exact_conditionals(randomise(model, scale=0.2), [[0.3, -2, 1, -1, 0.5], [1, 0, 1, 1, 2]])
    alone = ebm.Model()
    alone.add_units("x", 1, ebm.Gaussian(4.0), bias=0.5)
    assert pseudo_log_likelihood(alone, [[1.0]]) == pytest.approx(stats.norm(2, 2).logpdf(1))


def test_a_forbidden_row_scores_minus_infinity():
    model = ebm.Model()
    model.add_factor([[np.inf, np.inf], [np.inf, 0.0]], [tuple(model.add_units("v", 2))])
    assert pseudo_log_likelihood(model, [[1, 1]]) == 0
    assert pseudo_log_likelihood(model, [[1, 1], [0, 0]]) == -np.inf
    with pytest.raises(ValueError, match="forbids a row"):
        pseudo_log_likelihood_and_gradient(model, [[0, 1]])


def test_what_has_no_closed_form_is_refused():
    factored = ebm.RBM(2, 1)
    factored.add_factor(np.eye(2), [(("v", 0), ("h", 0))])
    for model, row, cause in [
        (ebm.RBM(2, 2), [0, np.nan], "complete rows"),
        (ebm.BoltzmannMachine(2, 2), [0, 1], "joined to each other"),
        (ebm.RBM(2, 2, ebm.Gaussian()), [0, 1], "continuous visible"),
        (factored, [0, 1], "factor table has hidden"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pseudo_log_likelihood(model, [row])
