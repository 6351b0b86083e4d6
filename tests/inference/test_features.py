"""`transform`, `reconstruct` and `free_energy`, against enumeration and against plain NumPy."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import bipartite, random_case
from scipy.special import expit

import ebm

B, S, C = ebm.Binary(), ebm.Spin(), ebm.Categorical(3)
VERBS = ["transform", "reconstruct", "free_energy"]


def random_rbm(n_visible, n_hidden, scale=0.5, seed=0):
    rng = np.random.default_rng(seed)
    shapes = (n_visible, n_hidden), n_visible, n_hidden
    return ebm.RBM.from_arrays(*(rng.normal(0, scale, shape) for shape in shapes))


def by_numpy(rbm, v):
    fields = v @ rbm.weights + rbm.hidden_bias
    return {
        "transform": expit(fields),
        "reconstruct": expit(expit(fields) @ rbm.weights.T + rbm.visible_bias),
        "free_energy": -(v @ rbm.visible_bias) - np.logaddexp(0, fields).sum(axis=1),
    }


def bits(n_rows, n_columns):
    return np.random.default_rng(1).random((n_rows, n_columns)) < 0.3


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([0, 0.01, 1, 1000]), st.booleans())
def test_free_energy_is_accurate_at_any_shape_and_scale(n_visible, n_hidden, scale, fractional):
    rbm = random_rbm(n_visible, n_hidden, scale)
    v = bits(9, n_visible) * np.random.default_rng(0).random((9, n_visible)) ** fractional
    assert rbm.free_energy(v) == pytest.approx(by_numpy(rbm, v)["free_energy"], rel=1e-12, abs=1e-11)


@pytest.mark.parametrize("verb", VERBS)
def test_every_container_gives_the_same(verb, tmp_path, device):
    rbm, v = random_rbm(150, 37), bits(3000, 150)
    expected = getattr(rbm, verb)(v, device=device, n_threads=1)
    assert expected.dtype == (np.float64 if verb == "free_energy" else np.float32)
    np.testing.assert_allclose(expected, by_numpy(rbm, v)[verb], atol=1e-5)
    np.save(tmp_path / "v.npy", v.astype(np.float32))
    for data in (
        v.astype(np.uint8),
        v.astype(">f8"),
        np.asfortranarray(v),
        v.tolist(),
        sp.coo_matrix(v),
        sp.csr_array(v.astype(float)),
        pd.DataFrame(v),
        np.load(tmp_path / "v.npy", mmap_mode="r"),
    ):
        assert np.array_equal(getattr(ebm, verb)(rbm, data, device=device, n_threads=3), expected)


def test_data_is_never_copied_whole():
    rbm, v = random_rbm(2000, 4), sp.random_array((20_000, 2000), density=0.001, format="csr", rng=0)
    rbm.transform(v[:2])
    tracemalloc.start()
    rbm.transform(v, n_threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2000 / 4


def test_columns_are_matched_by_name():
    rbm = ebm.RBM(["a", "b"], 1)
    rbm.weights = [[1.0], [-2.0]]
    assert rbm.transform(pd.DataFrame({"b": [1], "id": [7], "a": [0]})) == pytest.approx(expit(-2))


def forbid_unless_equal(x):
    return 0.0 if x[0] == x[1] else np.inf


CASES = {
    "spins": random_case([S] * 5, bipartite(3, 2), 0, hidden=(3, 4), offset=2.0),
    "hidden first": random_case([B, S, S, B, C], bipartite(2, 3), 1, hidden=(0, 1)),
    "interleaved": random_case([C, B, S, C], [(0, 1), (1, 2), (2, 3), (0, 3)], 2, hidden=(1, 3)),
    "lateral": random_case([B] * 5, [*bipartite(3, 2), (0, 1), (1, 2)], 3, hidden=(3, 4)),
    "unconnected": random_case([B, S], [], 4, hidden=(1,)),
    "factors": random_case(
        [B, B, S, C, B],
        bipartite(2, 3),
        5,
        hidden=(2, 3, 4),
        factors=[
            (lambda x: 0.7 * x[0] * x[1] * x[2], (0, 1, 2)),
            (forbid_unless_equal, (1, 3)),
            (forbid_unless_equal, (4, 0)),
            (lambda x: np.inf if x[0] and x[1] else 0.3 * x[0], (0, 1)),
        ],
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_any_model_matches_enumeration(case, device):
    visible = [unit for unit in range(len(case.units)) if unit not in case.hidden]
    rows = np.array(list(itertools.product(*(case.units[unit].values for unit in visible))))
    hidden = np.array([np.hstack([case.features(u, x[u]) for u in case.hidden]) for x in case.states()])
    means, energies = (verb(case.model(), rows, device=device) for verb in (ebm.transform, ebm.free_energy))
    for row, mean, energy in zip(rows, means, energies, strict=True):
        weights = case.weights(clamp=dict(zip(visible, row, strict=True)))
        assert np.exp(-energy) == pytest.approx(weights.sum(), rel=1e-12)
        if weights.any():
            assert mean == pytest.approx(weights @ hidden / weights.sum(), abs=1e-6)


def test_a_huge_sparse_model_needs_no_matrix():
    model, n = ebm.Model(), 200_000
    v, h = model.add_units("v", n), model.add_units("h", n, hidden=True)
    model.connect(v, h, edges=np.column_stack([np.arange(n)] * 2), weights=2.0)
    x = bits(2, n)
    np.testing.assert_allclose(ebm.reconstruct(model, x), expit(2 * expit(2.0 * x)), atol=1e-6)
    assert ebm.free_energy(model, x) == pytest.approx(-np.logaddexp(0, 2.0 * x).sum(axis=1))


def test_gaussian_units_on_either_side():
    rng = np.random.default_rng(0)
    variance, weights, v = np.array([0.5, 4e6]), rng.normal(size=(2, 3)) * [[1], [1e-3]], [[0.3, 2500.0]]
    rbm = ebm.RBM(2, 3, ebm.Gaussian(variance))
    rbm.weights, fields = weights, v @ weights
    assert rbm.transform(v) == pytest.approx(expit(fields), rel=1e-12)
    assert rbm.reconstruct(v) == pytest.approx(variance * (expit(fields) @ weights.T), rel=1e-12)
    own = (np.square(v) / variance / 2).sum()
    assert rbm.free_energy(v) == pytest.approx(own - np.logaddexp(0, fields).sum(), rel=1e-12)

    rbm = ebm.RBM(1, 1, hidden_units=ebm.Gaussian(2.0))
    rbm.weights, grid = [[0.7]], np.linspace(-30, 30, 6001)
    density = np.exp(-rbm.energy(np.column_stack([np.ones_like(grid), grid])))
    assert rbm.free_energy([[1]]) == pytest.approx(-np.log(np.trapezoid(density, grid)))
    assert rbm.transform([[1]]) == pytest.approx(1.4)


def test_categories_are_reconstructed_as_values():
    rbm = ebm.RBM(2, 3, C, hidden_units=B)
    rbm.weights, rbm.hidden_bias = 10 * np.vstack([np.eye(3), np.eye(3)[::-1]]), -10
    assert rbm.reconstruct([[0, 2], [1, 1], [2, 0]]).tolist() == [[0, 2], [1, 1], [2, 0]]


def test_without_hidden_units_the_free_energy_is_the_energy():
    model = ebm.Model.from_qubo([[-3, 4], [0, -1]])
    assert ebm.free_energy(model, [[0, 1], [1, 1]]).tolist() == [-1, 0]
    with pytest.raises(ValueError, match="needs hidden units"):
        ebm.transform(model, [[0, 1]])


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        (ebm.BoltzmannMachine(2, 2), [[0, 1]], "joined to each other"),
        (random_case([B] * 3, [], 0, hidden=(1, 2), factors=[(sum, (1, 2))]).model(), [[0]], "several"),
        (ebm.RBM(2, 2), [[0, 255]], "pixels"),
        (ebm.RBM(2, 2), sp.csr_array([[0, 1], [0, 255]]), "row 1"),
        (ebm.RBM(2, 2), sp.csr_array([[0, 1, 1]]), "shape"),
        (ebm.RBM(2, 2, S), sp.csr_array([[1, 1], [0, 1]]), "-1 or 1"),
        (ebm.RBM(2, 2), [[0, np.nan]], "missing"),
        (ebm.RBM(2, 2), [0, 1], "shape"),
    ],
)
def test_errors_name_the_cause(verb, model, data, words):
    with pytest.raises(ValueError, match=words):
        getattr(ebm, verb)(model, data)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("units", [S, ebm.Gaussian()])
def test_cuda_agrees(verb, units, cuda):
    rbm, v = ebm.RBM(3, 2, units), [[-1, 1, 1], [1, 1, -1]]
    rbm.weights, rbm.hidden_bias = [[1, -2], [3, 0.5], [0, 1]], [1, -1]
    np.testing.assert_allclose(getattr(rbm, verb)(v, device=cuda), getattr(rbm, verb)(v), rtol=1e-6)
