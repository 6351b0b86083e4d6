"""The population search's kernels. Each binomial test raises a false alarm with probability `FALSE_ALARM`."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import FALSE_ALARM, Case, complete
from scipy import stats

import ebm
from ebm.kernels.cpu.device import Cpu
from ebm.optimize.population import glass as graph
from ebm.optimize.population import sweeps
from ebm.optimize.population.glass import Pairs
from ebm.optimize.population.merging import Merger
from ebm.optimize.population.replicas import BitPackedReplicas, DenseReplicas, ScaledGlass
from ebm.optimize.sharing import Sharer


@st.composite
def small_glasses(draw):
    n = draw(st.integers(1, 9))
    numbers = draw(st.sampled_from([st.integers(-2, 2), st.floats(-3, 3).map(lambda x: round(x, 3))]))
    return Case(
        [ebm.Spin()] * n, [0.0] * n, {pair: draw(numbers) for pair in complete(n) if draw(st.booleans())}
    )


def glass_of(matrix):
    first, second = np.nonzero(np.triu(matrix, 1))
    return graph.assemble(
        len(matrix), Pairs(first.astype(np.int32), second.astype(np.int32), matrix[first, second])
    )


@given(small_glasses())
def test_elimination_and_contraction_keep_energies(case):
    n, (first, second) = len(case.units), np.array([*case.edges, (0, 0)], np.int32).T.copy()
    whole = graph.assemble(
        n, Pairs(first, second, np.array([*case.edges.values(), 0], float)), len(case.edges)
    )
    spins = Case([ebm.Spin()] * n, [0.0] * n, case.edges)

    def states(count):
        return np.array(list(itertools.product([0, 1], repeat=count)), np.uint32).reshape(2**count, count)

    def energy(state):
        return spins.energy(2 * state.astype(int) - 1)

    core, rounds = graph.eliminate(whole, 0.0)
    extended = [(graph.energy(core, s), energy(graph.restore(rounds, s))) for s in states(core.n_spins)]
    assert np.ptp(np.diff(extended)) < 1e-9
    assert min(extended)[1] == pytest.approx(spins.energies().min())

    label, n_pieces = graph.pieces(whole, np.arange(n, dtype=np.uint32) % 2)
    base = states(n)[len(case.edges) % 2**n]
    small = graph.contract(whole, label, n_pieces, base)
    flipped = [(graph.energy(small, s), energy(base ^ (1 - s)[label])) for s in states(n_pieces)]
    assert np.ptp(np.diff(flipped)) < 1e-9


def test_merging_takes_the_good_parts_of_each_state():
    """A ferromagnetic ring, and three states that are each wrong on a different stretch."""
    first = np.arange(90, dtype=np.int32)
    circle = graph.assemble(90, Pairs(first, np.roll(first, 1), np.ones(90)), 90)
    states = [(first // 10 != stretch).astype(np.uint32) for stretch in (1, 4, 7)]
    merged = Merger(np.random.default_rng(0), lambda: True).merge(
        circle, states[0], states[1] | states[2] << 1, [0, 1]
    )
    assert graph.energy(circle, merged) == -90


@pytest.mark.parametrize("is_dense", [False, True])
def test_an_uphill_flip_is_taken_by_the_metropolis_rule(is_dense):
    """Spin 0 moves first, and to leave its partner costs 2."""
    rng, beta, n_flips, n_tries = np.random.default_rng(0), np.array([0.5]), 0, 0
    rows = sweeps.arrange(glass_of(np.ones((2, 2))), 1.0, np.float32)
    matrix = np.zeros((2, 32), np.int16)
    matrix[0, 1] = matrix[1, 0] = 1
    for key in map(tuple, rng.integers(1 << 32, size=(8000 if is_dense else 250, 2), dtype=np.uint32)):
        if is_dense:
            spins, fields = np.tile(matrix.sum(axis=0, dtype=np.int16), (2, 1))
            sweeps.sweep_dense(sweeps.DenseWeights(matrix.ravel(), 2, 1.0), (spins, fields, key), beta)
            n_flips, n_tries = n_flips + int(spins[0] < 0), n_tries + 1
        else:
            words = np.zeros(2, np.uint32)
            sweeps.sweep(rows, (words, key), beta)
            n_flips, n_tries = n_flips + int(words[0]).bit_count(), n_tries + 32
    assert stats.binomtest(n_flips, n_tries, np.exp(-1)).pvalue > FALSE_ALARM
    assert stats.binomtest(n_flips, n_tries, np.exp(-1.15)).pvalue < FALSE_ALARM


def test_replicas_know_their_energies_after_sweeps_and_copies():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.choice([-1.0, 1.0], (400, 400)), 1)
    scaled, share = ScaledGlass(glass_of(upper)), Sharer(Cpu(1))
    packed, dense = BitPackedReplicas.random(scaled, 2, rng, share), DenseReplicas(scaled, 64, rng, share)
    sources = rng.integers(64, size=64)
    for replicas in (packed, dense):
        replicas.sweep(np.ones(3), rng)
        before = replicas.energies()
        replicas.select(sources)
        np.testing.assert_allclose(replicas.energies(), before[sources])
    bits = np.array([packed.state(replica) for replica in range(64)])
    for replicas, spins in ((packed, 2.0 * bits - 1), (dense, dense.spins[:, :400])):
        exact = -(spins @ upper * spins).sum(axis=1)
        np.testing.assert_allclose(replicas.energies() / scaled.scale, exact, rtol=1e-4)
