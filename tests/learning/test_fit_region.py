"""`fit` stays where a continuous energy can be normalised, and reports on what it learns."""

import numpy as np
import pytest

import ebm
from ebm.graph.normalisable import require_normalisable
from ebm.learning import region

GRID = np.linspace(-6, 6, 4001)


def draws_of(energy, n=4000):
    weights = np.exp(-energy)
    return np.random.default_rng(0).choice(GRID, (n, 1), p=weights / weights.sum())


def quartic(x, w):
    return w[0] * x[0] ** 4 - w[1] * x[0] ** 2


def double_well():
    model = ebm.Model()
    x = model.add_units("x", 1, ebm.Gaussian())
    return model, x, model.add_factor(quartic, [tuple(x)], params=[0.1, 0.0])


def always_normalisable(model):
    return lambda _: require_normalisable(model, np.ones(model.n_units, bool))


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_double_well_is_learned_from_near_the_boundary(is_frozen):
    model, x, factor = double_well()
    x.variance.frozen = is_frozen
    ebm.fit(model, draws_of(GRID**4 - 3.5 * GRID**2), epochs=25, callback=always_normalisable(model), seed=0)
    # The variance and the second parameter both multiply the square.
    found = factor.parameters - [0, 0.5 / x.variance.parameters[0]]
    np.testing.assert_allclose(found, [1, 3.5], rtol=0.15)


def test_the_rest_is_learned_while_one_parameter_lies_on_the_boundary():
    model, x, _ = double_well()
    x.variance.frozen = True
    data = draws_of(np.abs(GRID) / 0.4)
    ebm.fit(model, data, epochs=15, callback=always_normalisable(model), seed=0)
    weights = np.exp(-model.energy(GRID[:, None]))
    assert np.average(GRID**2, weights=weights) == pytest.approx(data.var(), rel=0.2)


@pytest.mark.parametrize("sampler", [None, ebm.CD(), ebm.Exact()], ids=repr)
def test_weights_between_gaussian_units_reach_a_strong_correlation(sampler):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(1000, 1)) + 0.25 * rng.normal(size=(1000, 3))
    model = ebm.BoltzmannMachine(3, units=ebm.Gaussian())
    options = {"epochs": 60, "learning_rate": 0.5, "callback": always_normalisable(model), "seed": 0}
    ebm.fit(model, data, sampler=sampler, **options)
    best = -0.5 * np.linalg.slogdet(2 * np.pi * np.e * np.cov(data.T))[1]
    assert ebm.log_likelihood(model, data).value > best - 0.3


def test_a_runaway_names_its_factor():
    model, x, factor = double_well()
    x.variance.frozen = x.bias.frozen = True
    with pytest.raises(ebm.DivergenceError, match="a parameter of factor quartic moved"):
        ebm.fit(model, draws_of(GRID**2 / 8), optimizer=ebm.SGD(), learning_rate=1e9, seed=0)
    assert factor.parameters.tolist() == [0.1, 0.0]


def test_steps_that_keep_leaving_the_region_name_the_cause(monkeypatch):
    monkeypatch.setattr(region, "HALVINGS", 0)
    model = ebm.BoltzmannMachine(2, units=ebm.Gaussian())
    options = {"sampler": ebm.Exact(), "optimizer": ebm.SGD(), "learning_rate": 20, "schedule": "constant"}
    with pytest.raises(ebm.DivergenceError, match="precision matrix"):
        ebm.fit(model, draws_of(GRID**2, 100).repeat(2, axis=1), seed=0, **options)
    require_normalisable(model, np.ones(2, bool))


@pytest.mark.parametrize(
    ("visible", "hidden"),
    [
        (ebm.Binary(), ebm.Binary()),
        (ebm.Gaussian(), ebm.Binary()),
        (ebm.Binary(), ebm.Gaussian()),
        (ebm.Gaussian(), ebm.Categorical(3)),
    ],
    ids=repr,
)
def test_the_history_has_the_error_of_reconstruct(visible, hidden):
    data = 3 * np.random.default_rng(0).normal(size=(200, 5))
    data = data > 0 if visible.values else data
    rbm = ebm.RBM(5, 3, visible, hidden)
    history = ebm.fit(rbm, data, epochs=5, seed=0)
    expected = np.mean((rbm.reconstruct(data) - data) ** 2)
    assert history[-1].reconstruction_error == pytest.approx(expected, rel=1e-4)
