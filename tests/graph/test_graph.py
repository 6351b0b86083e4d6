"""The graph layer against plain loops, and the conversions against their definitions."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import complete, random_case

import ebm
from ebm.graph.states import as_clamp, as_data
from ebm.graph.terms import central_differences

UNIT_TYPES = [ebm.Binary(), ebm.Spin(), ebm.Categorical(3)]


@st.composite
def cases(draw, types=UNIT_TYPES, factors=True):
    units = draw(st.lists(st.sampled_from(types), min_size=3, max_size=4))
    pairs = draw(st.lists(st.sampled_from(complete(len(units))), unique=True))
    triple = [(lambda x: 0.7 * x[0] * x[1] * x[2] + 0.2 * x[1], (2, 0, 1))]
    return random_case(
        units,
        pairs,
        draw(st.integers(0, 999)),
        hidden=tuple(draw(st.sets(st.integers(0, 2)))),
        factors=triple if factors and draw(st.booleans()) else [],
        offset=draw(st.integers(-3, 3)),
    )


@given(cases())
def test_energy_matches_plain_loops(case):
    np.testing.assert_allclose(case.model().energy(case.states()), case.energies(), atol=1e-12)


@given(cases(), st.sampled_from([0.0, 0.5, 1.0]))
def test_conditionals_match_enumeration(case, beta):
    state, expected = case.states()[5], []
    for unit, kind in enumerate(case.units):
        rest = {other: value for other, value in enumerate(state) if other != unit}
        probabilities = case.probabilities(beta, rest)
        values = kind.values if isinstance(kind, ebm.Categorical) else [1]
        expected += [probabilities[case.states()[:, unit] == value].sum() for value in values]
    np.testing.assert_allclose(case.model().conditionals(state, beta), expected)


@given(cases())
def test_networkx_round_trip_keeps_energy_order_and_roles(case):
    model = case.model()
    again = ebm.Model.from_networkx(model.to_networkx())
    assert again.labels == model.labels
    assert again.hidden.tolist() == model.hidden.tolist()
    np.testing.assert_allclose(again.energy(case.states()), case.energies(), atol=1e-12)


@given(cases(UNIT_TYPES[:2], factors=False))
def test_ising_and_qubo_forms_keep_the_energy(case):
    model, on = case.model(), case.states() > 0
    ising = ebm.Model.from_ising(*model.to_ising())
    np.testing.assert_allclose(ising.energy(2 * on - 1), case.energies(), atol=1e-12)
    np.testing.assert_allclose(ebm.Model.from_qubo(*model.to_qubo()).energy(on), case.energies(), atol=1e-12)


def test_ising_cost_survives_every_conversion():
    model = ebm.Model.from_ising({0: 2}, {(0, 1): -1}, offset=10)
    assert model.energy([-1, -1]) == 7
    assert ebm.Model.from_qubo(*model.to_qubo()).energy([0, 0]) == 7
    assert ebm.Model.from_networkx(model.to_networkx()).energy({0: -1, 1: -1}) == 7


@pytest.mark.parametrize("form", [list, np.array, sp.csr_array, sp.coo_matrix])
def test_qubo_cost_and_its_ising_form(form):
    model = ebm.Model.from_qubo(form([[-3, 4], [0, -1]]))
    assert model.energy([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [0, -1, -3, 0]
    assert model.to_ising() == ({0: -0.5, 1: 0.5}, {(0, 1): 1}, -1)


def test_both_triangles_of_a_matrix_count():
    J = np.random.default_rng(0).normal(size=(4, 4)) * (1 - np.eye(4))
    spins = np.array(list(itertools.product([-1, 1], repeat=4)))
    costs = np.einsum("ri,ij,rj->r", spins, J, spins) + spins @ np.arange(4)
    np.testing.assert_allclose(ebm.Model.from_ising(np.arange(4), J).energy(spins), costs)


def test_ising_field_and_bias_have_opposite_signs():
    biased = ebm.Model()
    biased.add_units("s", 1, ebm.Spin(), bias=1)
    assert ebm.Model.from_ising([1], {}).conditionals([1]) == pytest.approx([0.119203], abs=1e-6)
    assert biased.conditionals([1]) == pytest.approx([0.880797], abs=1e-6)


def test_labels_keep_their_declaration_order():
    model = ebm.Model.from_qubo({("x10", "x10"): 5, ("x2", "x2"): -2, ("x1", "x1"): 1})
    assert model.labels == list(model.to_networkx()) == list(model.to_ising()[0]) == ["x10", "x2", "x1"]


def test_every_way_to_list_edges_agrees():
    def energy(wire):
        model = ebm.Model()
        wire(model, model.add_units("v", 2), model.add_units("h", 2))
        return model.energy(list(itertools.product([0, 1], repeat=4))).tolist()

    dense = energy(lambda m, v, h: m.connect(v, h, weights=[[0, 2], [3, 0]]))
    assert dense == energy(lambda m, v, h: m.connect(edges=[(v[0], h[1], 2), (h[0], v[1], 3)]))
    assert dense == energy(
        lambda m, v, h: m.connect(v, h, edges=[(v[0], h[1]), (v[1], h[0])], weights=[2, 3])
    )
    assert dense == energy(lambda m, v, h: m.connect(v, h, edges=np.array([[0, 1], [1, 0]]), weights=[2, 3]))


def test_a_single_weight_between_categorical_units_rewards_agreement():
    for options in ({}, {"edges": [(0, 1)]}):
        model = ebm.Model()
        model.connect(model.add_units("c", 2, ebm.Categorical(3)), weights=1.5, **options)
        assert model.energy([[2, 2], [0, 2]]).tolist() == [-1.5, 0]


def test_machines_have_the_right_edges():
    assert ebm.BoltzmannMachine(3, 2).to_networkx().number_of_edges() == 10
    assert nx.is_isomorphic(ebm.RBM(3, 2).to_networkx(), nx.complete_bipartite_graph(3, 2))


def test_term_gradients_match_differences():
    rng = np.random.default_rng(0)
    model = ebm.Model()
    c, g = model.add_units("c", 2, ebm.Categorical(3)), model.add_units("g", 2, ebm.Gaussian([0.5, 2.0]))
    model.connect(c, g, weights=rng.normal(size=(6, 2)))
    model.connect(edges=[(c[0], c[1])], weights=rng.normal(size=(3, 3)))
    model.add_factor(rng.normal(size=(3, 3)), [tuple(c)])
    model.add_factor(lambda x, w: np.sin(w[x[0]] * x[1]), [tuple(c), (c[1], c[0])], params=[0.1, 0.2, 0.3])
    model.add_factor(lambda x, w: w[0] ** 2 * x[0] * x[1] ** 4, [(c[0], g[1])], params=[0.3])
    states, weights = np.c_[rng.integers(0, 3, (9, 2)), rng.normal(size=(9, 2))], rng.normal(size=9)
    for term in model.terms:
        expected = central_differences(lambda: weights @ model.energy(states), term.parameters)
        np.testing.assert_allclose(term.gradient(model.features(states), weights), expected, atol=1e-6)


def test_a_copy_shares_labels_but_no_parameters():
    labels = [object(), object()]
    model = ebm.Model()
    model.add_units("g", labels, ebm.Gaussian())
    twin = model.copy()
    twin.groups["g"].variance.parameters = 4.0
    assert twin.labels == labels
    assert twin.groups["g"].units.variance.tolist() == [4, 4]
    assert model.energy(dict.fromkeys(labels, 2.0)) == 4
    assert twin.energy(dict.fromkeys(labels, 2.0)) == 1


def test_frames_are_matched_by_column_name():
    model = ebm.RBM(["a", "b"], 1)
    frame = pd.DataFrame({"b": [1, 1], "note": ["x", "y"], "a": [0, None]})
    np.testing.assert_array_equal(as_data(model, frame), [[0, 1], [np.nan, 1]])
    with pytest.raises(ValueError, match="no column 'a'"):
        as_data(model, frame[["b"]])


def test_clamps_by_label_group_and_row():
    model = ebm.RBM(2, 1)
    v, nan = model.groups["v"], np.nan
    np.testing.assert_array_equal(as_clamp(model, {v[1]: 1}), [nan, 1, nan])
    np.testing.assert_array_equal(as_clamp(model, {v: [0, 1]}), [0, 1, nan])
    np.testing.assert_array_equal(as_clamp(model, {v[0]: [0, 1], v[1]: 1}), [[0, 1, nan], [1, 1, nan]])
    np.testing.assert_array_equal(as_clamp(model, [[0, nan]]), [[0, nan, nan]])


def broken(x):
    return x[5]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda m, v: m.connect(edges=[(v[0], v[0])]), "to itself"),
        (lambda m, v: m.connect(edges=[(v[0], v[1]), (v[1], v[0])]), "twice"),
        (lambda m, v: m.connect(edges=[(v[0], v[1], np.nan)]), "finite"),
        (lambda m, v: m.connect(edges=[(v[0], "w")]), "label 'w'"),
        (lambda m, v: m.connect(v, v, edges=[(0, 2)]), "none at 2"),
        (lambda m, v: m.connect(v, weights=[[0, 1], [0, 0]]), "symmetric"),
        (lambda m, v: m.connect(v, weights=np.ones((2, 2))), "diagonal"),
        (lambda m, v: m.connect(v[0], v[1]), "groups of this model"),
        (lambda m, v: m.add_units("v", 2), "already"),
        (lambda m, v: m.add_units("w", ["a", "a"]), "label 'a'"),
        (lambda m, v: m.add_units("w", [("v", 1)]), "label"),
        (lambda m, v: m.add_units("w", 2, ebm.Spin), "unit type"),
        (lambda m, v: m.add_units("w", 10**12), "at most"),
        (lambda m, v: m.add_units("w", 2, bias=np.inf), "finite"),
        (lambda m, v: m.add_factor(broken, [tuple(v)]), "factor broken failed.*IndexError"),
        (lambda m, v: m.add_factor(lambda x: -np.inf, [tuple(v)]), "lambda.*-inf"),
        (lambda m, v: m.add_factor([[0, np.nan], [0, 0]], [tuple(v)]), "nan"),
        (lambda m, v: m.add_factor([0, 1], [tuple(v)]), "shape"),
        (lambda m, v: m.add_factor(sum, [(v[0], v[0])]), "twice"),
        (lambda m, v: m.add_factor(lambda x: 0, tuple(v)), "list of tuples"),
        (lambda m, v: m.energy([0, 3]), "has 3 .*0 or 1"),
        (lambda m, v: m.energy([0.5, 1]), "has 0.5"),
        (lambda m, v: m.energy([0, 1, 1]), "each of 2 units"),
        (lambda m, v: m.energy({v[0]: 1}), "no value"),
        (lambda m, v: as_data(m, [[0, 255]]), "data / 255"),
        (lambda m, v: ebm.Model.from_ising({}, {("a", "a"): 1}), "to itself"),
        (lambda m, v: ebm.Model.from_qubo({("a", "b"): np.inf}), "finite"),
        (lambda m, v: ebm.Model.from_qubo(np.ones((2, 3))), "square"),
        (lambda m, v: ebm.Model.from_networkx(nx.DiGraph([(0, 1)])), "undirected"),
    ],
)
def test_mistakes_name_their_cause_and_change_nothing(mistake, cause):
    model = ebm.Model()
    v = model.add_units("v", 2)
    with pytest.raises((TypeError, ValueError), match=cause):
        mistake(model, v)
    assert (model.labels, len(model.terms)) == ([("v", 0), ("v", 1)], 1)
