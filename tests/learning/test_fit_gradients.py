"""The direction in which `fit` moves, against derivatives of the oracle's likelihood."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import Case, bipartite, complete, random_case, ring

import ebm
from ebm.learning.objectives.contrastive import ContrastiveSteps

PLAIN = {"optimizer": ebm.SGD(), "schedule": "constant", "weight_decay": 0, "initialise": False, "seed": 0}
ROWS = 40_000
TOLERANCE = 5.5 * np.sqrt(2 / ROWS) / 2
"""5.5 standard errors of a difference of two means of terms whose range is 1: 4e-8 false alarms each."""


def step(model, data, sampler, rate=1e-2, **options):
    """One plain step over all the data, divided by its rate: an array for each term."""
    before = [term.parameters.copy() for term in model.terms]
    options = PLAIN | {"centre": False, "batch_size": len(data), "epochs": 1} | options
    ebm.fit(model, data, sampler=sampler, learning_rate=rate, **options)
    return [(term.parameters - old) / rate for term, old in zip(model.terms, before, strict=True)]


def log_likelihood(case, rows):
    visible = [unit for unit in range(len(case.units)) if unit not in case.hidden]
    clamps = [{u: x for u, x in zip(visible, row, strict=True) if not np.isnan(x)} for row in rows]
    return np.mean([case.log_partition(clamp=clamp) for clamp in clamps]) - case.log_partition()


def true_step(case, rows):
    """By central differences. `fit` steps in coordinates in which a spin spans 1, as a binary unit does."""
    gain = [0.5 if isinstance(units, ebm.Spin) else 1.0 for units in case.units]
    slopes = []
    for table, key, ends in [("bias", u, [u]) for u in range(len(gain))] + [
        ("edges", e, e) for e in case.edges
    ]:
        centre = np.array(getattr(case, table)[key])
        for nudge in np.eye(centre.size).reshape(-1, *centre.shape) * 1e-5:
            values = []
            for sign in (1, -1):
                moved = copy.deepcopy(case)
                getattr(moved, table)[key] = centre + sign * nudge
                values.append(log_likelihood(moved, rows))
            slopes.append((values[0] - values[1]) / 2e-5 * np.prod([gain[end] for end in ends]) ** 2)
    return np.array(slopes)


B, S, C = ebm.Binary(), ebm.Spin(), ebm.Categorical(3)
CASES = {
    "restricted": (random_case([B] * 5, bipartite(3, 2), 1, hidden=(3, 4)), [[1, 0, 1], [0, 0, 1]]),
    "restricted, mixed": (random_case([S, C, S, B], bipartite(2, 2), 2, hidden=(2, 3)), [[1, 2], [-1, 0]]),
    "coupled hidden": (random_case([B] * 5, complete(5), 3, hidden=(2, 3, 4)), [[1, 0], [1, 1]]),
    "visible ring": (random_case([S] * 4, ring(4), 4), [[1, 1, -1, 1], [1, -1, -1, 1]]),
    "missing": (random_case([B] * 5, bipartite(3, 2), 5, hidden=(3, 4)), [[1, np.nan, 1], [np.nan, 0, 0]]),
}


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("sampler", [ebm.PCD(k=25), ebm.CD(k=25)], ids=["PCD", "CD"])
def test_long_chains_give_the_true_gradient(name, sampler, device):
    case, rows = CASES[name]
    found = flat(step(case.model(), np.tile(rows, (ROWS // 2, 1)), sampler, device=device))
    truth = true_step(case, rows)
    assert np.abs(found - truth).max() < TOLERANCE < np.abs(truth).max() / 2


@pytest.mark.parametrize("name", CASES)
def test_the_exact_gradient_is_exact(name):
    case, rows = CASES[name]
    found = flat(step(case.model(), rows, ebm.Exact(), rate=1.0))
    np.testing.assert_allclose(found, true_step(case, rows), atol=1e-5)


def test_tempering_inside_pcd_gives_the_true_gradient():
    case, rows = CASES["restricted"]
    sampler = ebm.PCD(k=1, sampler=ebm.ParallelTempering(n_temperatures=2))
    found = flat(step(case.model(), np.tile(rows, (ROWS // 2, 1)), sampler))
    assert np.abs(found - true_step(case, rows)).max() < TOLERANCE


def test_a_dense_machine_gets_the_true_gradient(device):
    """Sixty units that only pair up, stored as one matrix: each pair is a model of its own."""
    model, pair = ebm.BoltzmannMachine(60), Case([B, B], [0.0, 0.0], {(0, 1): 1.0})
    model.terms[-1].parameters = np.kron(np.eye(30), [[0, 1], [1, 0]])
    bias, weights = step(model, np.ones((ROWS, 60)), ebm.PCD(k=10), device=device)
    truth = true_step(pair, [[1, 1]])
    np.testing.assert_allclose(bias, truth[0], atol=TOLERANCE)
    np.testing.assert_allclose(weights[::2, 1::2].diagonal(), truth[2], atol=TOLERANCE)
    np.testing.assert_allclose(weights[0, 2:], 1 - (1 - truth[0]) ** 2, atol=TOLERANCE)
    assert np.array_equal(weights, weights.T)
    assert not weights.diagonal().any()


@pytest.mark.parametrize(("sampler", "expected"), [(ebm.CD(k=1), 0.207442), (ebm.CD(k=40), 0.331572)])
def test_cd_1_has_its_known_bias(sampler, expected, device):
    rbm = ebm.RBM.from_arrays([[3.0]], [-1.0], [-2.0])
    assert step(rbm, np.ones((400_000, 1)), sampler, device=device)[-1] == pytest.approx(expected, abs=0.004)


def test_coupled_hidden_units_are_sampled_with_the_data_clamped():
    chain = Case([B] * 3, [0.0] * 3, {(0, 1): 1.0, (1, 2): 2.0}, hidden=(1, 2)).model()
    assert step(chain, np.ones((1_000_000, 1)), ebm.PCD(k=15))[-1] == pytest.approx(0.029090, abs=0.0035)


def test_a_short_batch_uses_its_rows_and_counts_them_like_the_others():
    """At zero parameters, each row of ones adds 0.5 / batch_size to a visible bias."""
    options = {"batch_size": 3, "rate": 1e-4}
    bias = step(ebm.RBM(4000, 1), np.ones((7, 4000)), ebm.PCD(n_chains=5), **options)[0]
    assert bias.mean() == pytest.approx(0.5 * 7 / 3, abs=0.03)


def test_a_factor_learns_without_a_written_gradient(device):
    def case_at(w):
        return Case([B] * 3, [0.2] * 3, factors=[(lambda x: np.sin(w) * x[0] * x[1] * x[2], (0, 1, 2))])

    model = Case([B] * 3, [0.2] * 3).model()
    model.add_factor(lambda x, w: np.sin(w[0]) * x[0] * x[1] * x[2], [(0, 1, 2)], params=[0.5])
    truth = (
        log_likelihood(case_at(0.5001), [[1, 1, 1]]) - log_likelihood(case_at(0.4999), [[1, 1, 1]])
    ) / 2e-4
    found = step(model, np.ones((ROWS, 3)), ebm.PCD(k=10), device=device)[-1]
    assert found == pytest.approx(truth, abs=TOLERANCE)


def test_centring_is_a_plain_step_in_centred_coordinates():
    rng = np.random.default_rng(0)
    arrays, data = (rng.normal(size=(4, 3)), rng.normal(size=4), rng.normal(size=3)), rng.random((9, 4)) < 0.7
    of_v, of_h, of_w = step(ebm.RBM.from_arrays(*arrays), data, ebm.Exact(), rate=1.0)
    mu, nu = data.mean(axis=0), 1 / (1 + np.exp(-arrays[2]))
    expected = of_w - np.outer(mu, of_h) - np.outer(of_v, nu)
    found = step(ebm.RBM.from_arrays(*arrays), data, ebm.Exact(), rate=1.0, centre=True)
    np.testing.assert_allclose(
        flat(found), flat([of_v - expected @ nu, of_h - mu @ expected, expected]), atol=1e-5
    )


@pytest.mark.parametrize("optimizer", [ebm.SGD(0.8), ebm.Adam(), ebm.Adam(0.0, 0.9, 1e-2)])
def test_optimizers_follow_their_formulas(optimizer):
    """Two units and one datum, for which the gradient is plain to write down."""
    states = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 1]])
    theta, first, second = np.zeros((3, 3))
    for t in range(1, 21):
        p = np.exp(states @ theta)
        gradient = states[1] - p @ states / p.sum() - 0.3 * theta * [0, 0, 1]
        first = optimizer.momentum * first + gradient
        move = first
        if isinstance(optimizer, ebm.Adam):
            second = optimizer.memory * second + (1 - optimizer.memory) * gradient**2
            move = first * (1 - optimizer.momentum) / (1 - optimizer.momentum**t)
            move *= np.sqrt(1 - optimizer.memory**t) / (np.sqrt(second) + optimizer.epsilon)
        theta = theta + 0.1 * (1 - (t - 1) / 20) * move
    options = {"optimizer": optimizer, "epochs": 20, "schedule": "linear", "weight_decay": 0.3}
    bias, weights = step(ebm.BoltzmannMachine(2), [[1, 0]], ebm.Exact(), rate=0.1, **options)
    np.testing.assert_allclose(0.1 * np.r_[bias, weights[0, 1]], theta, atol=1e-4)


@given(
    st.integers(1, 150),
    st.integers(1, 150),
    st.integers(1, 40),
    st.sampled_from([ebm.CD(1), ebm.CD(3), ebm.PCD(1), ebm.PCD(2, n_chains=7)]),
    st.sampled_from([B, S, C]),
    st.integers(1, 4),
)
def test_fused_steps_equal_single_steps_at_any_thread_count(
    n_visible, n_hidden, batch, sampler, units, n_threads
):
    data, results = np.random.default_rng(0).choice(units.values, (50, n_visible)), []
    for is_fused in (True, False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("ebm.learning.kernels.fused.PART_WORK", 1)
            patch.setattr("ebm.learning.kernels.fused.NARROWEST_PART", 1)
            if is_fused:
                patch.delattr(ContrastiveSteps, "_step")
            else:
                patch.setattr(ContrastiveSteps, "_can_fuse", lambda _: False)
            rbm = ebm.RBM(n_visible, n_hidden, units)
            ebm.fit(
                rbm,
                data,
                sampler=sampler,
                epochs=3,
                batch_size=batch,
                seed=1,
                n_threads=n_threads if is_fused else 1,
            )
            results.append(flat(term.parameters for term in rbm.terms))
    np.testing.assert_allclose(*results, atol=1e-6)
