"""Data with well separated clusters: finding them, starting from them, and giving each its weight."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import ebm
from ebm.applications import Forecaster
from ebm.learning import fit as fitting
from ebm.learning.clusters.calibration import calibrate
from ebm.learning.clusters.finding import find_clusters
from ebm.learning.data import Dataset

SHARES, NOISE = (0.6, 0.25, 0.1, 0.05), 0.05
KINDS = [ebm.Binary(), ebm.Spin(), ebm.Categorical(3), ebm.Gaussian()]
pytestmark = pytest.mark.filterwarnings("error::ebm.ConvergenceWarning")


class Table:
    """Noisy copies of some prototypes, with the log-likelihood that their generator gives them."""

    def __init__(self, n_columns, units=KINDS[0], shares=SHARES, seed=0, prototypes=None, n_rows=1000):
        rng, n_values = np.random.default_rng(seed), len(units.values or (0, 1))
        if prototypes is None:
            prototypes = rng.integers(n_values, size=(len(shares), n_columns))
        self.units, self.labels = units, rng.choice(len(shares), n_rows, p=shares)
        self.shares = np.bincount(self.labels) / n_rows
        if units.values is None:
            self.prototypes = 1e3 + 4.0 * prototypes
            self.rows = self.prototypes[self.labels] + rng.normal(size=(n_rows, n_columns))
            logs = -(((self.rows[:, None] - self.prototypes) ** 2 + np.log(2 * np.pi)) / 2).sum(axis=2)
        else:
            changes = (rng.random((n_rows, n_columns)) < NOISE) * rng.integers(
                1, n_values, (n_rows, n_columns)
            )
            self.prototypes = np.take(units.values, prototypes)
            self.rows = np.take(units.values, (prototypes[self.labels] + changes) % n_values)
            agrees = self.rows[:, None] == self.prototypes
            logs = np.log(np.where(agrees, 1 - NOISE, NOISE / (n_values - 1))).sum(axis=2)
        self.log_likelihood = logsumexp(logs + np.log(shares), axis=1).mean()

    def nearest(self, features):
        centres = self.units.features(self.prototypes)
        return ((features[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)

    def judge(self, rbm):
        """The log-likelihood and the clusters' shares, by listing every state of the hidden layer."""
        units, hidden = rbm.groups["v"].units, rbm.groups["h"]
        h = np.array(list(itertools.product(hidden.units.values, repeat=len(hidden))), dtype=float)
        fields, x = h @ rbm.weights.T + rbm.visible_bias.ravel(), units.features(self.rows)
        log_weights = h @ rbm.hidden_bias + units.log_normaliser(fields).sum(axis=1)
        by_row = logsumexp(x @ fields.T + h @ rbm.hidden_bias, axis=1) - units.energy(x).sum(axis=1)
        chances = np.exp(log_weights - logsumexp(log_weights))
        shares = np.bincount(self.nearest(units.mean(fields)), chances, len(self.shares))
        return by_row.mean() - logsumexp(log_weights), shares

    def assert_learned_by(self, rbm):
        log_likelihood, shares = self.judge(rbm)
        assert log_likelihood > 1.02 * self.log_likelihood
        assert np.abs(shares - self.shares).max() < 0.05


def clusters_of(rows, units=KINDS[0]):
    model = ebm.RBM(rows.shape[1], 4, units)
    return find_clusters(model, Dataset(model, rows))


@given(st.integers(2, 12), st.integers(80, 200), st.sampled_from(KINDS), st.integers(0, 1000))
def test_clusters_are_found(n_clusters, n_columns, units, seed):
    shares = np.arange(2, n_clusters + 2) / np.arange(2, n_clusters + 2).sum()
    table = Table(n_columns, units, shares, seed)
    labels = clusters_of(table.rows, units).labels
    assert len(set(zip(labels, table.labels, strict=True))) == labels.max() + 1 == n_clusters


def test_one_cloud_has_no_clusters():
    rng = np.random.default_rng(0)
    assert clusters_of(rng.random((60, 2000)) < 0.5) is None
    assert clusters_of(rng.random((2000, 4)) < 0.5) is None
    assert clusters_of(rng.random((2000, 2)) * [1, 100], ebm.Gaussian()) is None


def test_clusters_are_found_all_over_a_sorted_stream():
    table = Table(60, n_rows=10_000)
    rows = table.rows[table.labels.argsort()]
    model = ebm.RBM(60, 4)
    clusters = find_clusters(model, Dataset(model, np.split(rows, 20)))
    assert np.allclose(clusters.shares, table.shares, atol=0.03)


@pytest.mark.parametrize("units", KINDS, ids=repr)
def test_every_cluster_gets_its_weight(units, device):
    table, rbm = Table(100, units), ebm.RBM(100, 6, units)
    ebm.fit(rbm, table.rows, epochs=120, seed=0, device=device)
    table.assert_learned_by(rbm)


def family_tree(rng):
    return rng.integers(2, size=(2, 150))[[0, 0, 1, 1]] ^ (rng.random((4, 150)) < 0.15)


def three_causes(rng):
    return np.array(list(itertools.product((0, 1), repeat=3)))[:, rng.integers(3, size=150)]


@pytest.mark.parametrize("make", [family_tree, three_causes])
@pytest.mark.parametrize("hidden_units", [ebm.Binary(), ebm.Spin()], ids=repr)
def test_the_start_alone_is_the_mixture(make, hidden_units):
    prototypes = make(np.random.default_rng(0))
    table = Table(150, shares=np.full(len(prototypes), 1 / len(prototypes)), prototypes=prototypes)
    rbm = ebm.RBM(150, 6, hidden_units=hidden_units)
    ebm.fit(rbm, table.rows, epochs=1, learning_rate=0, seed=0)
    assert table.judge(rbm)[0] > 1.02 * table.log_likelihood


def test_missing_values():
    table, rbm = Table(80), ebm.RBM(80, 6)
    gaps = np.random.default_rng(1).random(table.rows.shape) < 0.2
    ebm.fit(rbm, np.where(gaps, np.nan, table.rows), epochs=100, seed=0)
    table.assert_learned_by(rbm)


@pytest.mark.parametrize("model", [ebm.BoltzmannMachine(24), ebm.DBM([24, 5, 3])], ids=["full", "deep"])
def test_two_clusters_in_other_machines(model):
    table = Table(24, shares=(0.75, 0.25), prototypes=np.arange(24) % 2 ^ np.array([[0], [1]]))
    ebm.fit(model, table.rows, epochs=150, seed=0)
    drawn = ebm.exact.sample(model, 4000, seed=0)[:, :24]
    assert abs(table.nearest(drawn).mean() - table.shares[1]) < 0.06


def test_a_run_with_jumps_resumes_bit_for_bit(tmp_path):
    rows, run = Table(60).rows[:950], ebm.Checkpoint(tmp_path / "run.ebm")
    whole, parted = ebm.RBM(60, 6), ebm.RBM(60, 6)
    ebm.fit(whole, rows, epochs=30, seed=0)
    ebm.fit(ebm.RBM(60, 6), rows, epochs=30, seed=0, checkpoint=run, callback=lambda epoch: epoch.epoch == 27)
    ebm.fit(parted, rows, epochs=30, seed=0, checkpoint=run)
    assert np.array_equal(parted.weights, whole.weights)


def test_a_run_that_began_without_jumps_resumes_without_them(tmp_path):
    rows, run = Table(60).rows, ebm.Checkpoint(tmp_path / "run.ebm")
    whole, parted = ebm.RBM(60, 6), ebm.RBM(60, 6)
    options = {"sampler": fitting.defaults.default_sampler(whole), "epochs": 3, "seed": 0}
    ebm.fit(whole, rows, **options)
    ebm.fit(ebm.RBM(60, 6), rows, **options, checkpoint=run, callback=lambda epoch: epoch.epoch == 1)
    ebm.fit(parted, rows, epochs=3, checkpoint=run)
    assert np.array_equal(parted.weights, whole.weights)


def test_calibration_restores_the_shares():
    table, rbm = Table(60), ebm.RBM(60, 6)
    ebm.fit(rbm, table.rows, epochs=1, learning_rate=0, seed=0)
    rbm.hidden_bias[:3] += [-6, 4, 3]
    assert np.abs(table.judge(rbm)[1] - table.shares).max() > 0.3
    calibrate(rbm, clusters_of(table.rows), 1000, seed=0)
    table.assert_learned_by(rbm)


def test_a_fit_below_independent_units_says_so():
    rows = np.random.default_rng(0).random((500, 40)) < 0.2
    with pytest.warns(ebm.ConvergenceWarning, match="below the .* of independent units"):
        ebm.fit(
            ebm.RBM(40, 8), rows, sampler=ebm.PCD(), epochs=20, learning_rate=2, schedule="constant", seed=0
        )


def test_a_fit_that_neglects_a_cluster_says_so():
    table, rbm = Table(100), ebm.RBM(100, 6)
    ebm.fit(rbm, table.rows, epochs=1, learning_rate=0, seed=0)
    rbm.hidden_bias[rbm.transform(table.rows).mean(axis=0).argmin()] -= 40
    with pytest.warns(ebm.ConvergenceWarning, match="1 of the data's 4 clusters"):
        ebm.fit(rbm, table.rows, epochs=6, learning_rate=1e-6, seed=0)


def test_a_forecast_keeps_the_shares_of_its_regimes():
    table = Table(8, ebm.Gaussian(), (0.7, 0.3), prototypes=np.array([[0], [1]]).repeat(8, axis=1))
    forecaster = Forecaster(order=1, n_hidden=6).fit(table.rows, epochs=80, seed=0)
    paths = forecaster.simulate(table.rows, 1, 1000, seed=0)[:, 0]
    assert abs(table.nearest(paths).mean() - 0.3) < 0.08


def test_jumps_and_their_step_limit_run_on_cuda(cuda):
    rows = np.repeat([[0] * 8, [1] * 8], 2, axis=0)
    options = {"sampler": ebm.PCD(sampler=ebm.ModeJumps()), "epochs": 2, "batch_size": 4, "seed": 0}
    on_cpu, on_cuda = ebm.RBM(8, 2), ebm.RBM(8, 2)
    ebm.fit(on_cpu, rows, **options)
    ebm.fit(on_cuda, rows, **options, device=cuda)
    assert np.allclose(on_cuda.weights, on_cpu.weights, atol=0.02)


def test_calibration_loses_no_digits_far_from_the_origin():
    table, rbm = Table(20, ebm.Gaussian(), (0.7, 0.3)), ebm.RBM(20, 2, ebm.Gaussian())
    rows = table.rows + 1.7e9
    ebm.fit(rbm, rows, epochs=1, learning_rate=0, seed=0)
    rbm.hidden_bias[0] += 3
    calibrate(rbm, clusters_of(rows, ebm.Gaussian()), 1000, seed=0)
    drawn = ebm.exact.sample(rbm, 4000, seed=0)[:, :20] - 1.7e9
    assert abs(table.nearest(drawn).mean() - table.shares[1]) < 0.05


def test_rows_that_each_miss_their_own_share():
    table, rng = Table(300), np.random.default_rng(0)
    gaps = rng.random(table.rows.shape) < 0.9 * rng.random((len(table.rows), 1))
    assert np.allclose(clusters_of(np.where(gaps, np.nan, table.rows)).shares, table.shares, atol=0.01)


def test_two_overlapping_panels_of_columns():
    table = Table(200)
    rows = table.rows.astype(float)
    rows[::2, :60] = rows[1::2, -60:] = np.nan
    assert np.allclose(clusters_of(rows).shares, table.shares, atol=0.01)


def test_far_clouds_in_few_columns_do_not_look_like_divergence():
    table = Table(2, ebm.Gaussian(), (0.7, 0.3), prototypes=np.array([[0, 0], [12, 0]]))
    rbm = ebm.RBM(2, 4, ebm.Gaussian())
    ebm.fit(rbm, table.rows, epochs=100, seed=0)
    table.assert_learned_by(rbm)


def test_a_sorted_stream():
    table, rbm = Table(80), ebm.RBM(80, 6)
    ebm.fit(rbm, np.split(table.rows[table.labels.argsort()], 10), epochs=60, seed=0)
    table.assert_learned_by(rbm)


def test_a_start_of_ones_own_and_absent_edges_lose_no_cluster():
    table, model = Table(80), ebm.Model()
    v, h = model.add_units("v", 80, bias=0.1), model.add_units("h", 6, hidden=True)
    edges = [(v[i], h[j]) for i in range(80) for j in range(6) if i % 20 != j]
    model.connect(edges=edges, weights=np.random.default_rng(0).normal(0, 0.01, len(edges)))
    ebm.fit(model, table.rows, epochs=60, seed=0)
    assert ebm.exact.log_likelihood(model, table.rows).mean() > 1.05 * table.log_likelihood


def test_a_ladder_of_close_clusters_does_not_start_below_independent_units():
    """Each row is the spectrum of one of 40 pitches, with its overtones."""
    rng = np.random.default_rng(0)
    peaks = rng.integers(40, size=(2000, 1, 1)) / 4 + 5
    overtones = np.arange(1, 5)[:, None]
    rows = 6 * np.exp(-((np.arange(64) - peaks * overtones) ** 2)).sum(axis=1) + rng.normal(
        0, 0.3, (2000, 64)
    )
    rbm = ebm.RBM(64, 60, ebm.Gaussian())
    assert len(find_clusters(rbm, Dataset(rbm, rows), np.ones(rbm.n_units, dtype=bool)).centres) > 15
    ebm.fit(rbm, rows, epochs=1, learning_rate=0, seed=0)
    independent = -np.log(2 * np.pi * np.e * rows.var(axis=0)).sum() / 2
    assert ebm.log_likelihood(rbm, rows, n_sweeps=200, n_chains=32, seed=0).value > independent - 1
