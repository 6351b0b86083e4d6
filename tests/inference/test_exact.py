"""Every exact method against plain enumeration, quadrature and finite differences."""

import itertools
import time

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import FALSE_ALARM, Case, assert_distributed, bipartite, complete, random_case, ring
from scipy import special, stats
from zoo import Exponential

import ebm
from ebm.graph import terms
from ebm.graph.terms import Block
from ebm.inference import exact
from ebm.inference.exact import closed_forms
from ebm.inference.exact.planner import METHODS

BINARY, SPIN, POTTS = ebm.Binary(), ebm.Spin(), ebm.Categorical(3)
each_method = pytest.mark.parametrize("only", METHODS)


class Trit(ebm.Unit):
    values = (-1.0, 0.0, 2.0)

    @staticmethod
    def draw(field, beta, u):
        raise NotImplementedError

    def energy(self, x):
        return 0.3 * x * x


class Tied(ebm.Term):
    """Edges and a table that depend on two shared parameters, and not linearly."""

    def parts(self):
        a, b = self.parameters
        table = [[a * b, 0.0], [np.sin(b), 0.2]]
        return [ebm.Edges([0, 1], [1, 2], [a, a * a]), ebm.Factor.of(table, [[0, 2]], [SPIN, SPIN])]


@st.composite
def cases(draw):
    """Five units of any type; the last is in no factor, so that one can always be summed out."""
    units = draw(st.lists(st.sampled_from([BINARY, SPIN, POTTS]), min_size=5, max_size=5))
    factors = [
        (lambda x: 0.7 * x[0] * x[1] * x[2] + 0.2 * x[1], (2, 0, 1)),
        (lambda x: np.inf if x[0] == x[1] == 1 else 0.3 * x[0], (3, 1)),
    ]
    return random_case(
        units,
        draw(st.lists(st.sampled_from(complete(5)), unique=True)),
        draw(st.integers(0, 999)),
        factors=[factor for factor in factors if draw(st.booleans())],
        offset=draw(st.integers(-3, 3)),
    )


def clamps(case, seed, n_rows=4):
    """Allowed states with some values, and the whole of the last column, left free."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(case.states()[case.weights() > 0], n_rows).astype(float)
    rows[rng.random(rows.shape) < rng.choice([0, 0.5, 1], rows.shape[1])] = np.nan
    rows[0, -1] = np.nan
    return rows


def as_mapping(row):
    return {unit: value for unit, value in enumerate(row) if not np.isnan(value)}


def randomise(model, seed=0, scale=0.4):
    rng = np.random.default_rng(seed)
    for term in model.terms:
        values = rng.normal(0, scale, term.parameters.shape)
        if isinstance(term, Block) and term.within:
            values = (values + values.T) / 2 * term.present()
        term.parameters = np.exp(values) if isinstance(term, terms.Variance) else values
    return model


def assert_is_gradient(model, value, slopes):
    """Hold `slopes` against a central difference of `value()` in a random direction, term by term."""
    for term, slope, step in zip(model.terms, slopes, randomise(model.copy(), 1).terms, strict=True):
        assert slope.shape == term.parameters.shape
        centre, ends = term.parameters.copy(), []
        for sign in (1, -1):
            term.parameters = centre + sign * 1e-5 * step.parameters
            ends.append(value())
        term.parameters = centre
        twice = isinstance(term, Block) and term.within
        expected = (ends[0] - ends[1]) / 2e-5
        assert np.vdot(slope, step.parameters) / (1 + twice) == pytest.approx(expected, abs=1e-6)


@each_method
@given(cases(), st.sampled_from([0.0, 0.6, 40.0]), st.integers(0, 999))
def test_sums_match_the_oracle(only, case, beta, seed):
    solver, rows = exact.Solver(case.model(), only=only), clamps(case, seed)
    states, energies = case.states(), case.energies()
    features = np.array([np.concatenate([case.features(*item) for item in enumerate(s)]) for s in states])
    found = solver.log_partition(beta=beta, clamp=rows), solver.marginals(beta=beta, clamp=rows)
    for row, log_z, means, state, energy in zip(rows, *found, *solver.ground_state(clamp=rows), strict=True):
        agree = np.isfinite(energies) & ~(abs(states - row) > 0).any(axis=1)
        assert log_z == pytest.approx(special.logsumexp(-beta * energies[agree]))
        np.testing.assert_allclose(
            means, special.softmax(-beta * energies[agree]) @ features[agree], atol=1e-9
        )
        assert energy == pytest.approx(energies[agree].min())
        assert not (abs(state - row) > 0).any()


@each_method
@pytest.mark.parametrize("chunk", [terms.CHUNK, 40])
def test_draws_follow_the_distribution(only, chunk, monkeypatch):
    hard = [(lambda x: np.inf if x[0] == x[1] else 0.4 * x[0], (1, 0))]
    case = random_case([POTTS, BINARY, SPIN, POTTS, SPIN], [*ring(5), (0, 2)], seed=1, factors=hard)
    solver, n_samples = exact.Solver(case.model(), only=only), 20_000 if chunk > 40 else 1500
    monkeypatch.setattr(terms, "CHUNK", chunk)
    assert_distributed(case, solver.sample(n_samples, beta=0.7, seed=0), 0.7)
    rows = np.array([[2, np.nan, np.nan, np.nan, np.nan], [np.nan, 1, np.nan, np.nan, -1]])
    for row, draws in zip(rows, solver.sample(n_samples, clamp=rows, seed=1), strict=True):
        assert draws.dtype == np.int8
        assert_distributed(case, draws, clamp=as_mapping(row))


def test_a_seed_fixes_the_draws():
    rbm = randomise(ebm.RBM(30, 3))
    assert np.array_equal(exact.sample(rbm, 9, seed=3), exact.sample(rbm, 9, seed=3))
    assert not np.array_equal(exact.sample(rbm, 9, seed=3), exact.sample(rbm, 9, seed=4))


@each_method
@given(cases(), st.integers(0, 999))
def test_likelihood_and_gradient_sum_out_hidden_and_missing_values(only, case, seed):
    case.hidden = (4,)
    model, data = case.model(), clamps(case, seed)[:, :4]
    solver = exact.Solver(model, only=only)
    weights = case.probabilities(0.8)
    agree = ~(abs(case.states()[:, :4] - data[:, None]) > 0).any(axis=2)
    np.testing.assert_allclose(solver.log_likelihood(data, beta=0.8), np.log(agree @ weights), atol=1e-10)
    x = model.features(case.states())
    excess = weights - (agree * weights / (agree @ weights)[:, None]).mean(axis=0)
    for term, slope in zip(model.terms, solver.gradient(data, beta=0.8), strict=True):
        np.testing.assert_allclose(slope, 0.8 * term.gradient(x, excess), atol=1e-9)


def every_kind_of_term():
    model = ebm.Model()
    s, c = model.add_units("s", 3, SPIN), model.add_units("c", 2, POTTS)
    t, h = model.add_units("t", 2, Trit()), model.add_units("h", 3, hidden=True)
    for first, second in [(s, h), (c, c), (c, h), (t, h), (s, t)]:
        model.connect(first, second)
    model.add_term(Tied([0.0, 0.0]))
    model.add_factor([[0.0, np.inf], [0.0, 0.0], [0.0, 0.0]], [(c[0], s[1]), (c[1], s[2])])
    model.add_factor(lambda x, w: w[0] * x[0] * x[1] + w[1] ** 2 * x[1], [(s[2], s[0])], [0.0, 0.0])
    model.add_factor(lambda x, w: w[0] * x[0] * x[1] ** 2, [(s[0], t[0])], [0.0])
    return randomise(model)


@each_method
def test_every_kind_of_term_has_its_gradient(only, monkeypatch):
    model = every_kind_of_term()
    data = [[1, -1, np.nan, 0, 2, 2, np.nan], [-1, 1, 1, np.nan, 1, np.nan, -1], [1, 1, 1, 1, 1, 0, 0]]
    states = list(itertools.product(*(g.units.values for g in model.groups.values() for _ in g)))
    solver = exact.Solver(model, only=only)
    assert solver.log_partition() == pytest.approx(special.logsumexp(-model.energy(states)))
    value, slopes = solver.log_likelihood_and_gradient(data)
    assert value == pytest.approx(solver.log_likelihood(data).mean())
    assert_is_gradient(model, lambda: solver.log_likelihood(data).mean(), slopes)
    monkeypatch.setattr(terms, "CHUNK", 1000)
    for slope, in_tiles in zip(slopes, solver.gradient(data), strict=True):
        np.testing.assert_allclose(in_tiles, slope, atol=1e-8)


@each_method
def test_known_gradients(only):
    rbm = ebm.RBM.from_arrays([[3.0]], [-1.0], [-2.0])
    assert exact.Solver(rbm, only=only).gradient([[1]])[-1].item() == pytest.approx(0.331572, abs=1e-6)
    chain = exact.Solver(
        Case([BINARY] * 3, [0] * 3, {(0, 1): 1, (1, 2): 2}, hidden=(1, 2)).model(), only=only
    )
    value, slopes = chain.log_likelihood_and_gradient([[1]])
    assert (value, slopes[-1].item()) == pytest.approx((-0.349846, 0.029090), abs=1e-6)
    np.testing.assert_allclose(exact.Solver(ebm.RBM(2, 2), only=only).gradient(np.ones((7, 2)))[0], 0.5)


@pytest.mark.parametrize("units", [BINARY, SPIN])
@pytest.mark.parametrize("scale", [0.3, 20.0, 500.0])
def test_compiled_products_match_the_plain_formula(units, scale, monkeypatch):
    rbm, rng = randomise(ebm.RBM(41, 7, units), scale=scale), np.random.default_rng(0)
    data = np.where(rng.random((6, 41)) < 0.3, np.nan, rng.choice(units.values, (6, 41)))
    value, slopes = exact.Solver(rbm).log_likelihood_and_gradient(data)
    monkeypatch.setattr(closed_forms, "COMPILE_FROM", 0)
    hidden = np.array(list(itertools.product([0, 1], repeat=7)))
    fields = np.multiply.outer(hidden @ rbm.weights.T + rbm.visible_bias, units.values)
    scores = hidden @ rbm.hidden_bias + special.logsumexp(fields, axis=2).sum(axis=1)
    assert exact.log_partition(rbm) == pytest.approx(special.logsumexp(scores), rel=1e-12)
    compiled_value, compiled_slopes = exact.Solver(rbm).log_likelihood_and_gradient(data)
    assert compiled_value == pytest.approx(value)
    for slope, compiled in zip(slopes, compiled_slopes, strict=True):
        np.testing.assert_allclose(compiled, slope, atol=1e-9)


def gaussian_mixture(coupled):
    model = ebm.Model()
    x, h = model.add_units("x", 2, ebm.Gaussian()), model.add_units("h", 3, SPIN, hidden=True)
    model.connect(x, h)
    model.connect(h)
    if coupled:
        model.connect(x)
    return randomise(model, seed=2)


@pytest.mark.parametrize("coupled", [False, True])
def test_gaussian_units_match_quadrature(coupled):
    model, axis = gaussian_mixture(coupled), np.linspace(-16, 16, 65)
    states = np.array(list(itertools.product(axis, axis, *[(-1, 1)] * 3)))
    scores = -1.3 * model.energy(states)
    assert exact.log_partition(model, beta=1.3) == pytest.approx(special.logsumexp(scores) + np.log(0.25))
    weights = special.softmax(scores)
    np.testing.assert_allclose(exact.marginals(model, beta=1.3), weights @ states, atol=1e-8)
    density = np.log(weights[states[:, 0] == 1].sum() / 0.5)
    assert exact.log_likelihood(model, [[1, np.nan], [0, 0]], beta=1.3)[0] == pytest.approx(density)
    assert -0.2 < exact.ground_state(model).energy - model.energy(states).min() <= 0

    def moments(s):
        return np.c_[s, s[:, :2] ** 2, s[:, :1] * s[:, 1:]]

    drawn = moments(exact.sample(model, 50_000, beta=1.3, seed=0))
    errors = (drawn.mean(axis=0) - weights @ moments(states)) / stats.sem(drawn)
    assert abs(errors).max() < stats.norm.isf(FALSE_ALARM / 2 / errors.size)

    data = [[0.5, -1.0], [np.nan, 2.0], [np.nan, np.nan]]
    slopes = exact.gradient(model, data, beta=1.3)
    assert_is_gradient(model, lambda: exact.log_likelihood(model, data, beta=1.3).mean(), slopes)


def test_many_coupled_gaussians_give_their_determinant():
    model = ebm.Model()
    model.add_units("x", range(150), ebm.Gaussian())
    edges = model.connect(edges=ring(150), weights=0.45)
    eigenvalues = 1 - 0.9 * np.cos(2 * np.pi * np.arange(150) / 150)
    assert exact.log_partition(model) == pytest.approx(0.5 * np.log(2 * np.pi / eigenvalues).sum())
    with pytest.raises(ValueError, match="beta above zero"):
        exact.log_partition(model, beta=0)
    edges.parameters = 0.5
    with pytest.raises(ValueError, match="cannot be normalised"):
        exact.log_partition(model)


def test_a_continuous_type_of_the_users_is_summed_out():
    rbm = ebm.RBM(1, 1, Exponential())
    rbm.weights = 0.5
    assert exact.log_partition(rbm) == pytest.approx(np.log(1 + 2))
    np.testing.assert_allclose(exact.marginals(rbm), [5 / 3, 2 / 3])
    draws = exact.sample(rbm, 2000, seed=0)[:, 0]
    assert stats.kstest(draws, lambda x: 1 - (np.exp(-x) + 2 * np.exp(-x / 2)) / 3).pvalue > FALSE_ALARM
    rbm.weights = 1.5
    with pytest.raises(ValueError, match="cannot be normalised"):
        exact.log_partition(rbm)


@each_method
def test_forbidden_states_are_reported(only):
    never = [(lambda x: np.inf if x[0] else 0.0, (0,))]
    model = random_case([BINARY] * 3, ring(3), 0, factors=never).model()
    solver = exact.Solver(model, only=only)
    assert solver.log_likelihood([[1, 0, np.nan]]) == -np.inf
    with pytest.raises(ValueError, match="forbids row 1 of the data"):
        solver.gradient([[0, 0, np.nan], [1, 0, np.nan]])
    with pytest.raises(ValueError, match="every state that agrees with row 1 of the clamp"):
        solver.marginals(clamp={0: [0, 1]})
    model.add_factor([np.inf, 0.0], [(0,)])
    for query in (solver.log_partition, solver.marginals, solver.ground_state, lambda: solver.sample(1)):
        with pytest.raises(ValueError, match=r"forbid every state$"):
            query()


def lattice(rows, columns, periodic=False):
    graph = nx.grid_2d_graph(rows, columns, periodic)
    nx.set_edge_attributes(graph, 0.3, "weight")
    return ebm.Model.from_networkx(graph)


def test_a_long_strip_matches_its_transfer_matrix():
    spins = np.array(list(itertools.product([-1, 1], repeat=6)))
    within = np.exp(0.3 * (spins[:, 1:] * spins[:, :-1]).sum(axis=1))
    step = np.exp(0.3 * spins @ spins.T) * within
    expected = np.log((within @ np.linalg.matrix_power(step, 59)).sum())
    assert exact.log_partition(lattice(6, 60)) == pytest.approx(expected, rel=1e-12)


def test_the_method_follows_the_structure():
    parity = [(lambda x: x[0] * x[1] * x[2], (0, 1, 2))]
    assert exact.method(random_case([SPIN] * 3, ring(3), 0, factors=parity).model()).name != "elimination"
    assert exact.method(random_case([SPIN] * 70, bipartite(12, 58), 0).model()).name == "summing out"
    assert exact.method(ebm.RBM(784, 500), np.zeros((10, 784))).name == "summing out"
    assert exact.method(lattice(20, 20)).name == "elimination"
    assert exact.method(ebm.Model.from_networkx(nx.balanced_tree(3, 8))).name == "elimination"


@pytest.mark.parametrize(
    "build", [lambda: ebm.RBM(784, 500), lambda: lattice(32, 32, True), lambda: lattice(120, 120)]
)
def test_a_hopeless_model_is_refused_at_once(build):
    model, began = build(), time.process_time()
    with pytest.raises(exact.TooCostly, match="60 s and 4 GB"):
        exact.log_partition(model)
    assert time.process_time() - began < 3


def test_nothing_free_leaves_the_energy():
    case = random_case([POTTS, SPIN, BINARY], ring(3), 0, factors=[(lambda x: x[0] * x[1], (0, 1))])
    np.testing.assert_allclose(exact.log_partition(case.model(), clamp=case.states()), -case.energies())


def test_limits_can_be_lowered():
    for limit in ({"max_seconds": 0.01}, {"max_bytes": 1e6}):
        with pytest.raises(exact.TooCostly):
            exact.method(lattice(20, 20), **limit)
