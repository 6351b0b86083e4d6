"""Where training starts decides whether a few Gaussian columns are learned at all."""

import numpy as np
import pytest

import ebm

RNG = np.random.default_rng(0)


def test_hidden_units_find_the_clusters_of_two_raw_columns():
    angles = RNG.integers(6, size=3000) * np.pi / 3
    rows = 50 * np.c_[np.cos(angles), np.sin(angles)] + RNG.normal(1000, 5, (3000, 2))
    model = ebm.RBM(2, 16, ebm.Gaussian())
    ebm.fit(model, rows, sampler=ebm.CD(), epochs=150, seed=0)
    one_gaussian = -0.5 * np.log(2 * np.pi * np.e * rows.var(axis=0)).sum()
    assert ebm.log_likelihood(model, rows).value > one_gaussian + 1


@pytest.mark.parametrize("n_hidden", [8, 128, 1000])
def test_many_hidden_units_add_no_far_modes(n_hidden):
    rows = np.c_[RNG.normal(1e4, 300, 500), np.ones(500)]
    model = ebm.RBM(2, n_hidden, ebm.Gaussian())
    ebm.fit(model, rows, sampler=ebm.PCD(), epochs=100, seed=0)
    drawn = ebm.sample(model, 1000, burn_in=500, seed=0).visible[:, 0]
    assert abs(drawn.mean() - 1e4) < 120 and 220 < drawn.std() < 400
