"""`Conditional` and `Discriminative`, against derivatives of the oracle's conditional likelihood."""

import copy

import numpy as np
import pytest
from oracle import Case, bipartite, complete, random_case
from test_fit_gradients import ROWS, TOLERANCE, B, C, S, flat, step, true_step

import ebm

NAN = np.nan
LABELLED = random_case([B, C, S, B, B], bipartite(3, 2), 7, scale=1.5, hidden=(3, 4))
CASES = np.array([[1, 2, 1], [0, 0, -1], [1, 1, -1], [0, 2, 1]], dtype=float)


def conditional_step(case, rows, given):
    """log p(rest | given) is log p(all) less log p(given)."""
    rows = np.array(rows, dtype=float)
    return true_step(case, rows) - true_step(case, np.where(np.isin(range(rows.shape[1]), given), rows, NAN))


def test_the_discriminative_gradient_is_exact(device):
    found = flat(step(LABELLED.model(), CASES, ebm.Discriminative(label=1), rate=1.0, device=device))
    np.testing.assert_allclose(found, conditional_step(LABELLED, CASES, [0, 2]), atol=1e-5)


def test_the_discriminative_gradient_compiles_and_is_exact_on_cuda(cuda):
    found = flat(step(LABELLED.model(), CASES[:2], ebm.Discriminative(label=1), rate=1.0, device=cuda))
    np.testing.assert_allclose(found, conditional_step(LABELLED, CASES[:2], [0, 2]), atol=1e-5)


def test_a_short_batch_counts_its_cases_like_the_others():
    found = flat(step(LABELLED.model(), CASES, ebm.Discriminative(label=1), rate=1e-3, batch_size=3))
    np.testing.assert_allclose(found, conditional_step(LABELLED, CASES, [0, 2]) * 4 / 3, atol=3e-3)


@pytest.mark.parametrize("rows", [CASES, [[1, 2, 1], [0, NAN, -1]]], ids=["labelled", "partly labelled"])
def test_the_hybrid_gradient_adds_a_share_of_the_joint_one(rows, device):
    method = ebm.Discriminative(label=1, generative=0.5, k=25, positive_sweeps=25)
    found = flat(step(LABELLED.model(), np.tile(rows, (ROWS // len(rows), 1)), method, device=device))
    joint = true_step(LABELLED, rows) / 2
    assert np.abs(found - conditional_step(LABELLED, rows, [0, 2]) - joint).max() < TOLERANCE / 2
    assert np.abs(joint).max() > 2 * TOLERANCE


def test_a_wide_layer_gets_the_same_exact_gradient_at_any_thread_count():
    rng = np.random.default_rng(0)
    x, y, w, u = (
        rng.random((90, 40)),
        rng.integers(7, size=90),
        *np.split(rng.normal(0, 0.3, (47, 1100)), [40]),
    )
    hidden = 1 / (1 + np.exp(-((x @ w)[:, None] + u)))
    odds = np.exp((scores := -np.log1p(-hidden).sum(axis=2)) - scores.max(axis=1, keepdims=True))
    blame = (np.eye(7)[y] - odds / odds.sum(axis=1, keepdims=True))[..., None] * hidden / 90
    found = []
    for n_threads in (1, 3):
        model = ebm.RBM(40, 1100)
        model.weights = w
        model.connect(model.add_units("y", ["y"], ebm.Categorical(7)), model.groups["h"], weights=u)
        found.append(step(model, np.c_[x, y], ebm.Discriminative(label="y"), rate=1.0, n_threads=n_threads))
    assert np.array_equal(flat(found[0]), flat(found[1]))
    np.testing.assert_allclose(found[0][2], x.T @ blame.sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(found[0][-1], blame.sum(axis=0), atol=1e-4)


@pytest.mark.parametrize(
    ("case", "rows"),
    [
        (LABELLED, CASES),
        (
            random_case([B] * 5, complete(5), 3, hidden=(3, 4)),
            [[1, 0, 1], [0, NAN, 1], [NAN, 1, 0], [1, 1, 0]],
        ),
    ],
    ids=["restricted", "fully connected, with gaps"],
)
def test_clamped_chains_give_the_conditional_gradient(case, rows, device):
    method = ebm.Conditional(given=[0], k=25, positive_sweeps=25)
    found = flat(step(case.model(), np.tile(rows, (ROWS // 4, 1)), method, device=device))
    assert np.abs(found - conditional_step(case, rows, [0])).max() < TOLERANCE
    assert np.abs(found - true_step(case, rows)).max() > 2 * TOLERANCE


def test_a_skipped_value_is_a_unit_clamped_at_its_mean(device):
    case = random_case([B, C, B, B], bipartite(2, 2), 8, scale=1.0, hidden=(2, 3))
    rows, mean = [[1, 2], [0, 0], [1, NAN], [1, 2]], np.array([1, 0, 2]) / 3
    found = step(
        case.model(), np.tile(rows, (ROWS // 4, 1)), ebm.Conditional(skip_missing=True, k=25), device=device
    )
    # For the third row, the categorical unit is no more than a bias on the hidden ones.
    rest = copy.deepcopy(case)
    for hidden in (2, 3):
        rest.bias[hidden] += mean @ case.edges[1, hidden]
        rest.edges[1, hidden] = np.zeros(3)
    third = true_step(rest, [rows[2]])
    third[-6:] = np.outer(third[4:6], mean).ravel()
    truth = (3 * true_step(case, [rows[0], rows[1], rows[3]]) + third) / 4
    assert np.abs(flat(found) - truth).max() < TOLERANCE


def test_a_regression_needs_no_joint_distribution():
    """With a slope of 3 and little noise, the two Gaussian units together cannot be normalised."""
    rng = np.random.default_rng(0)
    x, model = rng.normal(size=2000), ebm.BoltzmannMachine(["x", "y"], units=ebm.Gaussian())
    rows = np.c_[x, 3 * x + 1 + rng.normal(size=2000)]
    ebm.fit(model, rows, sampler=ebm.Conditional(given=["x"]), epochs=100, learning_rate=0.2, seed=0)
    np.testing.assert_allclose(ebm.marginals(model, {"x": [0, 1]})["y"], [1, 4], atol=0.15)
    assert model.groups["v"].variance.parameters[1] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "method",
    [ebm.Discriminative(label=1, generative=0.1), ebm.Conditional(given=[0], skip_missing=True)],
    ids=["hybrid", "conditional"],
)
def test_a_resumed_run_equals_an_unbroken_one(method, tmp_path):
    whole, resumed = LABELLED.model(), LABELLED.model()
    options = {"sampler": method, "schedule": "constant", "learning_rate": 0.1, "batch_size": 3, "seed": 0}
    ebm.fit(whole, CASES, epochs=5, **options)
    for model, epochs in ((LABELLED.model(), 3), (resumed, 5)):
        ebm.fit(model, CASES, epochs=epochs, checkpoint=ebm.Checkpoint(tmp_path / "run.ebm"), **options)
    assert np.array_equal(*(flat(term.parameters for term in model.terms) for model in (whole, resumed)))


@pytest.mark.parametrize(
    ("case", "rows", "method", "cause"),
    [
        (LABELLED, CASES, ebm.Discriminative(label=0), "visible Categorical"),
        (LABELLED, CASES, ebm.Discriminative(label="digit"), "No unit has the label"),
        (LABELLED, [[NAN, 1, 1]], ebm.Discriminative(label=1), "needs every input"),
        (Case([B, C], [0, [0] * 3], {(0, 1): [1] * 3}), [[0, 1]], ebm.Discriminative(label=1), "restricted"),
        (LABELLED, CASES, ebm.Conditional(given=[3]), "hidden"),
        (LABELLED, CASES, ebm.Conditional(given=[0, 1, 2]), "nothing to learn"),
    ],
)
def test_what_cannot_be_learned_is_refused(case, rows, method, cause):
    with pytest.raises(ValueError, match=cause):
        ebm.fit(case.model(), rows, sampler=method)


def test_unsuitable_options_are_refused():
    with pytest.raises(TypeError, match="list of labels"):
        ebm.Conditional(given="past")
    with pytest.raises(TypeError, match="Gibbs"):
        ebm.Conditional(sampler=ebm.ParallelTempering())
    with pytest.raises(ValueError, match="callback"):
        ebm.fit(LABELLED.model(), CASES, sampler=ebm.Discriminative(label=1), validation=CASES)
