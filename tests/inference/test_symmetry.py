"""Exact symmetries, and the cluster move."""

import itertools

import networkx as nx
import numpy as np
import pytest

import ebm
from benchmarks.inference import CRITICAL_BETA, kaufman_log_partition
from ebm.inference.symmetry import Symmetry
from ebm.samplers.clusters import PottsForm
from ebm.testing import check_sampler


def lattice(side, units=ebm.Spin()):  # noqa: B008
    return ebm.Model.from_networkx(nx.grid_2d_graph(side, side, periodic=True), units)


def symmetry_of(model):
    return Symmetry.of(model, np.full(model.n_units, np.nan))


def random_potts(k, seed):
    model, rng = ebm.Model(), np.random.default_rng(seed)
    units = model.add_units("x", 4, ebm.Categorical(k), bias=rng.normal(0, 0.5, (4, k)))
    model.connect(edges=[(a, b, rng.uniform(-1.5, 1.5)) for a, b in itertools.combinations(units, 2)])
    return model


class Still:
    def advance(self, chains, betas):
        pass


def test_the_cluster_move_alone_draws_from_models_with_any_fields_and_weights():
    alone = ebm.SwendsenWang(Still())
    check_sampler(alone, n_chains=10_000)
    check_sampler(alone, [random_potts(3, 0), random_potts(4, 1)], n_chains=10_000)


def test_the_cluster_move_refuses_other_models():
    general = random_potts(3, 0)
    general.terms[-1].parameters.flat[1] = 0.5
    for model in (general, ebm.RBM(3, 2, visible_units=ebm.Gaussian())):
        with pytest.raises(ValueError, match="Ising or Potts"):
            ebm.sample(model, sampler=ebm.SwendsenWang())


def test_only_an_odd_cycle_of_negative_weights_frustrates():
    for n in (4, 5):
        ring = ebm.Model.from_ising({}, {(i, (i + 1) % n): 1.0 for i in range(n)})
        assert PottsForm.of(ring).is_frustrated() == (n == 5)


def test_symmetries_are_found_from_the_structure():
    glass = ebm.Model.from_ising({}, np.triu(np.random.default_rng(0).normal(size=(9, 9)), 1))
    models = [glass, ebm.Model.from_qubo(*glass.to_qubo()), lattice(3, ebm.Categorical(4))]
    for model in models:
        assert symmetry_of(model) and not Symmetry.of(model, np.r_[1, np.full(8, np.nan)])
        model.terms[0].parameters.flat[3] += 1e-9
        assert not symmetry_of(model)
    for order, is_symmetric in ((4, True), (3, False)):
        model = lattice(3)
        model.add_factor(lambda x: x.prod(), [model.labels[:order]])
        assert bool(symmetry_of(model)) == is_symmetric
    clock = lattice(3, ebm.Categorical(4))
    clock.terms[-1].parameters = np.roll(np.eye(4), 1, axis=0)
    assert not symmetry_of(clock)


@pytest.mark.parametrize("as_bits", [False, True])
def test_a_cold_magnet_needs_nothing_but_its_symmetry(as_bits):
    model = ebm.Model.from_ising({}, np.triu(np.full((60, 60), -0.04), 1))
    model = ebm.Model.from_qubo(*model.to_qubo()) if as_bits else model
    samples = ebm.sample(model, 4000, seed=0)
    assert samples.converged and samples.sampler == ebm.Gibbs() and not samples.ancestries
    assert (samples.states[:, 0] == 1).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("beta", [CRITICAL_BETA, 0.5])
def test_a_large_lattice_has_kaufmans_energy(beta):
    samples = ebm.sample(lattice(40), beta=beta, seed=0)
    below, above = (kaufman_log_partition(40, beta + step) for step in (-1e-5, 1e-5))
    # With 16 chains the standard error is itself uncertain, so the margin is six of them.
    for mean, truth in ((samples.mean(), (below - above) / 2e-5), (samples.mean(samples.states[:, 0]), 0)):
        assert abs(mean.value - truth) < 6 * mean.stderr
    assert samples.converged and samples.ess() > 300


def test_an_ordered_potts_lattice_takes_every_colour():
    samples = ebm.sample(lattice(16, ebm.Categorical(10)), beta=1.5, seed=0)
    majorities = [np.bincount(state).argmax() for state in samples.states]
    assert samples.converged and np.bincount(majorities) / 1000 == pytest.approx([0.1] * 10, abs=0.05)
    assert -1.9 < samples.mean().value / 256 < -1.8
