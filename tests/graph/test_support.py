"""The support checks against eigenvalues, known integrals and a search of the state graph."""

import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Case, complete, ring

import ebm
from ebm.graph import normalisable
from ebm.graph.ergodicity import frozen_by
from ebm.graph.normalisable import require_normalisable
from ebm.graph.states import as_clamp


def is_normalisable(model, free=None):
    try:
        require_normalisable(model, np.ones(model.n_units, dtype=bool) if free is None else np.array(free))
    except ValueError as error:
        assert "cannot be normalised" in str(error)
        return False
    return True


def gaussians(n, edges=(), weights=0.0, variance=1.0):
    model = ebm.Model()
    model.add_units("x", range(n), ebm.Gaussian(variance))
    model.connect(edges=edges, weights=weights)
    return model


@given(st.integers(0, 999), st.sampled_from([0, normalisable.MAX_DENSE]))
def test_gaussians_are_refused_when_their_precision_is_indefinite(seed, max_dense):
    rng = np.random.default_rng(seed)
    weights, variance, free = rng.normal(0, 0.25, 28), rng.uniform(0.3, 2, 8), rng.random(8) < 0.9
    precision = np.diag(1 / variance)
    precision[np.triu_indices(8, 1)] = -weights
    expected = np.linalg.eigvalsh(precision[free][:, free], "U").min() > 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(normalisable, "MAX_DENSE", max_dense)
        assert is_normalisable(gaussians(8, complete(8), weights, variance), free) == expected


@pytest.mark.parametrize("n", [4, 2000])
@pytest.mark.parametrize(("weight", "expected"), [(0.499, True), (0.5, False), (-0.501, False)])
def test_a_gaussian_ring_is_normalisable_below_one_half(n, weight, expected):
    assert is_normalisable(gaussians(n, ring(n), weight)) == expected


@pytest.mark.parametrize(
    ("energy", "weight", "expected"),
    [
        (lambda x: 0.01 * (x[0] ** 4 + x[1] ** 4), 3.0, True),
        (lambda x: np.inf if max(abs(x[0]), abs(x[1])) > 5 else 0.0, 3.0, True),
        (lambda x: -np.log(1 + np.exp(3 * x[0])), 0.0, True),
        (lambda x: np.cos(x[0] - x[1]), 1.001, False),
        (lambda x: 0.1 * x[1] ** 3, 0.0, False),
        (lambda x: -0.5 * x[0] ** 2, 0.0, False),
    ],
)
def test_factors_confine_or_release_gaussians(energy, weight, expected):
    model = gaussians(2, [(0, 1)], weight)
    model.add_factor(energy, [(0, 1)])
    assert is_normalisable(model) == expected


def test_a_discrete_unit_can_release_a_gaussian():
    model = gaussians(1)
    switch = model.add_units("switch", 1)
    model.add_factor(lambda x: -x[1] * x[0] ** 2, [(0, switch[0])])
    assert not is_normalisable(model)
    assert is_normalisable(model, [True, False])
    assert is_normalisable(model, [False, True])


def constrained(n, units, allowed, scopes):
    model = ebm.Model()
    model.add_units("x", range(n), units)
    model.add_factor(np.where(allowed, 0.0, np.inf), scopes, name="rule")
    return model


def is_frozen(model, clamp=None):
    return frozen_by(model, as_clamp(model, clamp)) is not None


GRID = list(nx.convert_node_labels_to_integers(nx.grid_2d_graph(12, 12)).edges)
COUNT = np.indices((2, 2, 2)).sum(axis=0)


@pytest.mark.parametrize(
    ("units", "allowed", "scopes", "expected"),
    [
        (ebm.Binary(), [[1, 1], [1, 0]], GRID, False),
        (ebm.Binary(), [[1, 1], [0, 1]], GRID, False),
        (ebm.Spin(), COUNT <= 1, [(i, i + 1, i + 2) for i in range(140)], False),
        (ebm.Spin(), COUNT == 1, [(0, 1, 2)], True),
        (ebm.Spin(), COUNT == 1, [(i, i + 1, i + 2) for i in range(140)], True),
        (ebm.Binary(), np.eye(2), GRID, True),
        (ebm.Categorical(6), 1 - np.eye(6), GRID, False),
        (ebm.Categorical(4), 1 - np.eye(4), GRID, False),
        (ebm.Categorical(4), 1 - np.eye(4), complete(4), True),
        (ebm.Categorical(3), 1 - np.eye(3), ring(4), False),
        (ebm.Categorical(3), 1 - np.eye(3), ring(6), True),
        (ebm.Categorical(5), abs(np.subtract.outer(range(5), range(5))) <= 1, GRID, False),
        (ebm.Categorical(3), [1, 0, 1], [(0,), (1,)], False),
    ],
)
def test_familiar_constraints(units, allowed, scopes, expected):
    assert is_frozen(constrained(144, units, allowed, scopes)) == expected


def test_any_row_of_a_clamp_can_freeze_a_model():
    model = constrained(3, ebm.Binary(), [np.ones((2, 2)), np.eye(2)], [(0, 1, 2)])
    assert not is_frozen(model)
    assert not is_frozen(model, {0: [0, 0]})
    assert is_frozen(model, {0: [0, 1]})


def test_the_blame_falls_on_the_freezing_factor():
    model = constrained(6, ebm.Binary(), [[1, 1], [1, 0]], [(0, 1), (1, 2)])
    culprit = model.add_factor(lambda x: 0 if x.sum() == 1 else np.inf, [(2, 3, 4)])
    assert frozen_by(model, as_clamp(model, None)) is culprit


@settings(max_examples=300)
@given(st.integers(0, 10**6))
def test_the_verdict_matches_a_search_of_the_states(seed):
    rng = np.random.default_rng(seed)
    units = [[ebm.Spin(), ebm.Categorical(3), ebm.Categorical(4)][kind] for kind in rng.integers(3, size=4)]
    case = Case(units, [0.0] * 4)
    for _ in range(rng.integers(1, 5)):
        scope = rng.permutation(4)[: rng.integers(1, 4)].tolist()
        joint = itertools.product(*(units[unit].values for unit in scope))
        banned = {values for values in joint if rng.random() < 0.35}
        case.factors.append((lambda x, banned=banned: np.inf if tuple(x) in banned else 0.0, scope))
    clamp = {unit: rng.choice(units[unit].values) for unit in range(4) if rng.random() < 0.15}
    states = case.states()[case.weights(clamp=clamp) > 0]
    if len(states):
        moves = nx.from_numpy_array((states[:, None] != states).sum(axis=2) == 1)
        assert is_frozen(case.model(), clamp) != nx.is_connected(moves)
