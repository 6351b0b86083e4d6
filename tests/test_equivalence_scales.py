"""Scaling the energy against beta, swapping spins for bits, and relabelling change no result."""

import functools

import networkx as nx
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ebm
from ebm.applications import AssociativeMemory, Associator, Classifier

QUICK = settings(max_examples=3, deadline=None, derandomize=True, database=None)
SCALES = st.builds(lambda digits, power: digits * 10.0**power, st.floats(1, 9), st.integers(-20, 19))
SEEDS = st.integers(0, 1000)
KINDS = ["sparse", "dense", "whole", "layers", "potts", "table", "gaussian", "compiled"]


def at_every_scale(test):
    return QUICK(example(scale=1e-20)(example(scale=1e20)(given(scale=SCALES)(test))))


def quartic(x, w):
    return w[0] * x[0] ** 4 - w[1] * x[0] ** 2


def scaled(kind, scale=1.0):
    """A small model whose energy is `scale` times that of the same kind at 1."""
    rng, model = np.random.default_rng(0), ebm.Model(offset=2 * scale)

    def numbers(*shape):
        return scale * (rng.integers(-1, 2, shape) if kind == "whole" else rng.normal(0, 0.5, shape))

    units = {"potts": ebm.Categorical(3), "gaussian": ebm.Gaussian(0.5 / scale)}.get(kind, ebm.Spin())
    v = model.add_units("v", 6, units, bias=numbers(6, 3) if kind == "potts" else numbers(6))
    if kind == "dense":
        upper = np.triu(numbers(6, 6), 1)
        model.connect(v, weights=upper + upper.T)
    elif kind in ("layers", "gaussian"):
        model.connect(v, model.add_units("h", 3, hidden=True, bias=numbers(3)), weights=numbers(6, 3))
    else:
        model.connect(edges=[(v[i - 1], v[i]) for i in range(6)], weights=numbers(6))
    if kind == "table":
        model.add_factor(numbers(2, 2) + np.array([[0, 0], [0, np.inf]]), [(v[0], v[3])])
    if kind == "compiled":
        x = model.add_units("x", 1, ebm.Gaussian(1 / scale))
        model.connect(v, x, weights=numbers(6, 1))
        model.add_factor(quartic, [tuple(x)], params=[scale, 2 * scale])
    return model


def close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


@functools.cache
def reference(kind):
    """log Z and the mean features at scale 1."""
    model = scaled(kind)
    if kind == "compiled":
        spins, grid = 2 * np.indices((2,) * 6).reshape(6, -1).T - 1, np.linspace(-4, 4, 401)
        states = np.c_[spins.repeat(len(grid), axis=0), np.tile(grid, len(spins))]
        weights = np.exp(-model.energy(states))
        return np.log(weights.sum() * 0.02), weights @ states / weights.sum()
    return ebm.exact.log_partition(model), ebm.exact.marginals(model)


@pytest.mark.parametrize("kind", KINDS[:-1])
@at_every_scale
def test_exact_answers_depend_on_beta_times_the_energy(kind, scale):
    plain, model, beta = scaled(kind), scaled(kind, scale), 1 / scale
    rows = ebm.sample(plain, 8, seed=0).visible
    close(ebm.log_partition(model, beta=beta).value, reference(kind)[0])
    close(ebm.marginals(model, beta=beta).means, reference(kind)[1])
    close(ebm.sample(model, 8, beta=beta, seed=0).visible, rows)
    close(ebm.log_likelihood(model, rows, beta=beta).rows, ebm.log_likelihood(plain, rows).rows)
    close(ebm.mean_field(model, beta=beta).bound, ebm.mean_field(plain).bound)
    close(ebm.exact.ground_state(model).energy / scale, ebm.exact.ground_state(plain).energy)
    gaps, states = np.where([0, 1, 0, 0, 1, 0], np.nan, rows), ebm.sample(plain, 8, seed=0).states
    close(ebm.impute(model, gaps, beta=beta, fill="mean"), ebm.impute(plain, gaps, fill="mean"))
    close(model.conditionals(states, beta), plain.conditionals(states))


@pytest.mark.parametrize("kind", KINDS)
@at_every_scale
def test_chains_depend_on_beta_times_the_energy(kind, scale):
    plain, model, beta = scaled(kind), scaled(kind, scale), 1 / scale
    log_z, means = reference(kind)
    options = {"sampler": ebm.Gibbs(), "burn_in": 20, "thin": 1, "seed": 0}
    found, expected = ebm.sample(model, 64, beta=beta, **options), ebm.sample(plain, 64, **options)
    close(found.states, expected.states)
    close(found.energies / scale, expected.energies)
    # Each margin is over six standard errors.
    close(ebm.log_partition(model, beta=beta, method="ais", n_sweeps=200, seed=0).value, log_z, 0.2)
    options |= {"sampler": ebm.ParallelTempering(), "thin": 2}
    close(model.features(ebm.sample(model, 2000, beta=beta, **options).states).mean(axis=0), means, 0.2)


@pytest.mark.parametrize("kind", ["sparse", "potts", "gaussian"])
@at_every_scale
def test_the_checked_chains_of_the_defaults_do_too(kind, scale):
    found = ebm.marginals(scaled(kind, scale), beta=1 / scale, method="sample", seed=0)
    assert found.converged
    close(found.means, reference(kind)[1], 0.12)


@pytest.mark.parametrize("kind", KINDS)
@at_every_scale
def test_the_minimum_scales_with_the_energy(kind, scale):
    least = ebm.minimize(scaled(kind), seed=0).energy
    for sampler in (None, ebm.SimulatedAnnealing(100)):
        close(ebm.minimize(scaled(kind, scale), sampler=sampler, seed=0).energy / scale, least, 1e-2)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_infinite_and_zero_beta_hold_at_any_scale(scale):
    model, options = ebm.Model.from_ising([scale] * 40, {}), {"sampler": ebm.Gibbs(), "burn_in": 1, "seed": 0}
    assert (ebm.sample(model, 64, beta=np.inf, **options).states == -1).all()
    assert abs(ebm.sample(model, 640, beta=0, **options).states.mean()) < 0.04


@pytest.mark.parametrize("scale", [1e-10, 4.1e-21])
def test_tiny_weights_do_not_round_to_zero(scale):
    graph, model = nx.random_regular_graph(4, 400, seed=0), ebm.Model()
    weights = np.random.default_rng(0).uniform(0.1, 0.3, 800)
    model.add_units("s", list(graph), ebm.Spin())
    model.connect(edges=graph.edges, weights=scale * weights)
    # With few short loops, the first term of the high-temperature series is nearly all of it.
    expected = 400 * np.log(2) + np.log(np.cosh(weights)).sum()
    close(ebm.log_partition(model, beta=1 / scale, method="ais", n_sweeps=200, seed=0).value, expected, 0.5)


@QUICK
@given(SEEDS)
def test_spins_and_bits_and_any_order_of_labels_give_one_distribution(seed):
    rng = np.random.default_rng(seed)
    labels, order = [3, "3", (0, "a"), 2.5, -1, ("b",)], rng.permutation(6)
    h, J = rng.normal(size=6), {(i, j): rng.normal(0, 0.4) for i in range(6) for j in range(i)}
    spins = ebm.Model.from_ising(h, J)
    renamed = ebm.Model.from_ising(
        {labels[i]: h[i] for i in order}, {(labels[j], labels[i]): cost for (i, j), cost in J.items()}
    )
    bits, rows = ebm.Model.from_qubo(*renamed.to_qubo()), rng.choice([-1, 1], (5, 6))
    for model, low in ((renamed, -1), (bits, 0)):
        data, clamp = np.maximum(rows[:, order], low), {labels[0]: low}
        close(ebm.log_partition(model).value, ebm.log_partition(spins).value)
        close(ebm.log_partition(model, method="ais", seed=0).value, ebm.log_partition(spins).value, 0.4)
        close(ebm.log_likelihood(model, data).rows, ebm.log_likelihood(spins, rows).rows)
        close(ebm.pseudo_log_likelihood(model, data), ebm.pseudo_log_likelihood(spins, rows))
        close(ebm.minimize(model, clamp=clamp).energy, ebm.minimize(spins, clamp={0: -1}).energy)
        close(ebm.mean_field(model, clamp=clamp).bound, ebm.mean_field(spins, clamp={0: -1}).bound, 1e-4)
        expected, sampled = (
            ebm.marginals(spins, {0: -1}),
            ebm.marginals(model, clamp, method="sample", seed=0),
        )
        close([sampled.probability(label) for label in labels], [*map(expected.probability, range(6))], 0.06)


@pytest.mark.parametrize("sampler", [ebm.Exact(), ebm.PCD()], ids=["exact", "PCD"])
@QUICK
@given(seed=SEEDS)
def test_fit_learns_one_distribution_from_spins_or_bits(sampler, seed):
    bits = np.random.default_rng(seed).random((60, 4)).cumsum(axis=1) > [0.5, 1, 1.5, 2]
    scores = []
    for units, rows in ((ebm.Binary(), bits), (ebm.Spin(), 2 * bits - 1)):
        model = ebm.BoltzmannMachine(4, 1, units)
        ebm.fit(model, rows, sampler=sampler, epochs=30, seed=0)
        scores.append(ebm.log_likelihood(model, rows).value)
    close(*scores, 0.02)


def test_the_applications_take_spins_as_they_take_bits():
    bits = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 0], [1, 0, 0, 0, 1, 1]])

    def results(low):
        rows = np.where(bits, 1, low)
        classifier = Classifier(4).fit(rows, list("aba"), epochs=20, seed=0)
        memory = AssociativeMemory().fit(rows, seed=0)
        associator = Associator(2).fit(rows[:, :3], rows[:, 3:], epochs=300, seed=0)
        completed = memory.complete(np.where([0, 0, 0, 0, 1, 1], np.nan, rows), seed=0)
        return classifier.predict_proba(rows), completed == 1, associator.predict(rows[:, :3], seed=0) == 1

    for of_spins, of_bits in zip(results(-1), results(0), strict=True):
        close(1.0 * of_spins, 1.0 * of_bits, 0.01)
