"""R-hat and effective sample size against processes whose answers are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from ebm.inference.diagnostics import ess, r_hat


def autoregressive(rho, shape, seed=0):
    """Stationary AR(1) chains of variance 1."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


@pytest.mark.parametrize("rho", [-0.3, 0.0, 0.5, 0.9])
def test_ar1_has_its_known_sample_size(rho):
    draws = autoregressive(rho, (4, 4000, 20))
    # The mean of 20 estimates has a relative error of 2% at most, so this allows five of those.
    assert ess(draws).mean() == pytest.approx(16_000 * (1 - rho) / (1 + rho), rel=0.1)
    assert r_hat(draws).max() < 1.05


def test_a_two_state_chain_has_its_known_sample_size():
    flips = np.random.default_rng(0).random((4, 4000, 20)) < 0.1
    spins = (2 * (flips.cumsum(axis=1) % 2) - 1).astype(np.int8)
    assert ess(spins).mean() == pytest.approx(16_000 * 0.2 / 1.8, rel=0.1)


@pytest.mark.parametrize("n_values", [2, 3, 1000])
def test_r_hat_follows_its_definition(n_values):
    def classic(chains):
        z = stats.norm.ppf((stats.rankdata(chains).reshape(chains.shape) - 0.375) / (chains.size + 0.25))
        n = z.shape[1]
        return np.sqrt((n - 1) / n + z.mean(axis=1).var(ddof=1) / z.var(axis=1, ddof=1).mean())

    draws = np.random.default_rng(0).integers(n_values, size=(3, 21))
    halves = np.concatenate([draws[:, :10], draws[:, 11:]])
    assert r_hat(draws) == pytest.approx(max(classic(halves), classic(np.abs(halves - np.median(halves)))))


def test_r_hat_sees_a_shift_a_drift_and_a_wider_chain():
    draws, first = autoregressive(0.0, (4, 1000)), np.eye(4)[:, :1]
    assert r_hat(draws + 2 * first) > 1.1
    assert r_hat(draws + np.linspace(0, 4, 1000)) > 1.1
    assert r_hat(draws * (1 + 5 * first)) > 1.1


def test_constants_agree_and_stuck_chains_do_not():
    draws = np.stack(np.broadcast_arrays(np.full((3, 50), 0.1), [[0], [1], [1]], [[0.1], [0.2], [0.7]]), -1)
    assert r_hat(draws).tolist() == [1, np.inf, np.inf]
    assert ess(draws)[0] == 150
    assert (ess(draws)[1:] < 6).all()


@pytest.mark.parametrize("statistic", [r_hat, ess])
@given(st.integers(1, 3), st.integers(4, 30), st.integers(0, 99))
def test_each_quantity_is_treated_by_itself(statistic, n_chains, n_draws, seed):
    draws = np.random.default_rng(seed).integers([[1, 2], [3, 100]], size=(n_chains, n_draws, 2, 2))
    alone = [[statistic(draws[..., i, j]) for j in range(2)] for i in range(2)]
    np.testing.assert_allclose(statistic(draws), alone)
    assert (statistic(draws) > 0).all()


def test_sample_size_depends_on_ranks_alone():
    draws = autoregressive(0.5, (2, 200))
    assert ess(np.exp(20 * draws)) == ess(draws)


@pytest.mark.parametrize("draws", [np.zeros(10), np.zeros((2, 3)), np.full((2, 10), np.nan)])
def test_unusable_draws_are_refused(draws):
    with pytest.raises(ValueError, match="draws must"):
        r_hat(draws)
