"""Mean field against its definition, written out over all states."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import Case, complete, random_case, ring
from scipy import optimize, special
from test_exact import BINARY, POTTS, SPIN, Exponential, Trit, as_mapping, cases, clamps, randomise

import ebm
from ebm.inference import exact
from ebm.inference.mean_field import mean_field


def chances(case, means):
    """The probability of each unit's value in each state: (n_states, n_units)."""
    by_unit = np.split(means, np.cumsum([kind.width for kind in case.units])[:-1])
    columns = []
    for kind, mean, values in zip(case.units, by_unit, case.states().T, strict=True):
        high = (mean - kind.values[0]) / (1 - kind.values[0])
        columns.append(mean[values] if kind is POTTS else np.where(values == 1, high, 1 - high))
    return np.transpose(columns)


@given(cases(), st.sampled_from([0.0, 1.0, 3.0]), st.integers(0, 999))
def test_the_result_is_a_fixed_point_with_the_stated_bound(case, beta, seed):
    rows, states, energies = clamps(case, seed, n_rows=2), case.states(), case.energies()
    result = mean_field(case.model(), beta=beta, clamp=rows)
    assert result.converged.all()
    for row, means, bound, _ in zip(rows, *result, strict=True):
        by_unit = chances(case, means)
        q = by_unit.prod(axis=1)
        assert not q[np.isinf(energies) | (abs(states - row) > 0).any(axis=1)].any()
        assert bound == pytest.approx(special.entr(q).sum() - beta * q[q > 0] @ energies[q > 0], abs=1e-9)
        assert bound <= case.log_partition(beta, as_mapping(row)) + 1e-9
        for unit in np.flatnonzero(np.isnan(row)):
            rest, values = np.delete(by_unit, unit, axis=1).prod(axis=1), case.units[unit].values
            given_value = [(rest > 0) & (states[:, unit] == value) for value in values]
            expected = np.array([rest[some] @ energies[some] for some in given_value])
            scores = np.where(np.isinf(expected), -np.inf, -beta * np.nan_to_num(expected, posinf=0))
            found = [q[states[:, unit] == value].sum() for value in values]
            np.testing.assert_allclose(found, special.softmax(scores), atol=1e-5)


@pytest.mark.parametrize("units", [BINARY, POTTS, ebm.Gaussian(), Trit(), Exponential()])
def test_independent_units_are_exact(units):
    rbm = randomise(ebm.RBM(3, 4, SPIN, units), scale=0.1)
    data = [[1, -1, 1], [-1, -1, 1]]
    result = mean_field(rbm, beta=1.5, clamp=data)
    np.testing.assert_allclose(result.means, exact.marginals(rbm, beta=1.5, clamp=data))
    np.testing.assert_allclose(result.bound, exact.log_partition(rbm, beta=1.5, clamp=data))


def test_coupled_gaussians_get_exact_means_or_are_refused():
    model = ebm.Model()
    model.add_units("x", range(6), ebm.Gaussian(), bias=np.arange(6))
    edges = model.connect(edges=ring(6), weights=-0.4)
    result = mean_field(model)
    np.testing.assert_allclose(result.means, exact.marginals(model), atol=1e-5)
    assert result.bound < exact.log_partition(model)
    with pytest.raises(ValueError, match="cannot be normalised"):
        mean_field(model, beta=0)
    edges.parameters = -0.6
    with pytest.raises(ValueError, match="cannot be normalised"):
        mean_field(model)


@pytest.mark.parametrize("weight", [0.5, -0.5])
def test_a_cold_lattice_orders(weight):
    graph = nx.grid_2d_graph(30, 30, periodic=True)
    nx.set_edge_attributes(graph, weight, "weight")
    result = mean_field(ebm.Model.from_networkx(graph))
    assert result.converged
    np.testing.assert_allclose(abs(result.means), optimize.brentq(lambda m: np.tanh(2 * m) - m, 0.1, 1), 1e-5)


@pytest.mark.parametrize("bias", [0.01, -0.01])
def test_a_cold_ferromagnet_follows_a_weak_field(bias):
    model = Case([SPIN] * 8, [bias] * 8, dict.fromkeys(complete(8), 1.0)).model()
    assert (mean_field(model).means * np.sign(bias) > 0.99).all()


def test_the_bound_rises_with_every_sweep():
    model = random_case([SPIN] * 12, complete(12), seed=0, scale=0.5).model()
    results = [mean_field(model, max_sweeps=n) for n in range(1, 8)]
    assert not results[0].converged
    assert (np.diff([result.bound for result in results]) >= 0).all()


def test_a_model_without_allowed_states_has_no_finite_bound():
    model = Case([BINARY] * 2, [0, 0], factors=[(lambda x: np.inf, (0, 1))]).model()
    assert mean_field(model).bound == -np.inf


def test_a_compiled_factor_is_refused_by_name():
    model = ebm.Model()
    model.add_factor(lambda x: x.sum(), [tuple(model.add_units("v", 20))], name="wide")
    with pytest.raises(ValueError, match="factor wide"):
        mean_field(model)
