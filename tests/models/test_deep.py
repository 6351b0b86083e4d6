"""Deep belief networks and deep Boltzmann machines, against sums over all states."""

import itertools

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logsumexp

import ebm

QUICK = {"epochs": 3, "batch_size": 20, "sampler": ebm.CD()}


def bits(n):
    return np.array(list(itertools.product((0, 1), repeat=n)))


def random_dbn(sizes, seed, scale=1.2, **options):
    dbn, rng = ebm.DBN(sizes, **options), np.random.default_rng(seed)
    for term in dbn.terms:
        is_variance = any(term is group.variance for rbm in dbn.layers for group in rbm.groups.values())
        shape = term.parameters.shape
        term.parameters = rng.uniform(0.5, 2, shape) if is_variance else rng.normal(0, scale, shape)
    return dbn


def log_weights(dbn, states):
    """log p + log Z of rows (v, h1, ..., label), straight from the definition."""
    *layers, label = np.split(np.asarray(states, float), np.cumsum(dbn.sizes), axis=1)
    top, (below, above) = dbn.top, layers[-2:]
    total = below @ top.visible_bias + above @ top.hidden_bias + ((below @ top.weights) * above).sum(1)
    if dbn.n_labels:
        label = label[:, 0].astype(int)
        total += top.groups["label"].bias.parameters[0, label] + (
            top.terms[-1].parameters[label] * above
        ).sum(1)
    for rbm, x, parents in zip(dbn.generators, layers, layers[1:], strict=False):
        field, variance = parents @ rbm.weights.T + rbm.visible_bias, rbm.groups["v"].variance
        if variance is None:
            total += np.log(expit(np.where(x == 1, field, -field))).sum(1)
        else:
            total += stats.norm.logpdf(x, variance.parameters * field, variance.parameters**0.5).sum(1)
    return total


def hidden_states(dbn):
    states = bits(sum(dbn.sizes[1:]))
    if dbn.n_labels:
        return np.array([(*state, label) for state in states for label in range(dbn.n_labels)])
    return states


def beside(rows, hidden):
    return np.hstack([np.repeat(rows, len(hidden), axis=0), np.tile(hidden, (len(rows), 1))])


def true_log_likelihoods(dbn, rows):
    def sums(network, values):
        return logsumexp(
            log_weights(network, beside(values, hidden_states(network))).reshape(len(values), -1), 1
        )

    top = dbn.copy()
    top.layers, top.generators = [dbn.top], []
    return sums(dbn, rows) - logsumexp(sums(top, bits(top.sizes[0])))


def p_value(states, weights, draws):
    place = {tuple(state): number for number, state in enumerate(states.tolist())}
    counts = np.bincount([place[tuple(draw)] for draw in draws.tolist()], minlength=len(states))
    return oracle.pooled_chi_square(counts, weights / weights.sum())


def parameters(model):
    return np.concatenate([term.parameters.ravel() for term in model.terms])


@pytest.fixture(scope="module")
def patterns():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    return np.repeat(np.eye(3, dtype=bool), 2, axis=1)[labels] ^ (rng.random((300, 6)) < 0.05), labels


@pytest.mark.parametrize("options", [{}, {"sampler": ebm.Gibbs(), "thin": 30}])
@pytest.mark.parametrize("n_labels", [None, 3])
def test_samples_follow_the_definition(n_labels, options, device):
    dbn = random_dbn([3, 2, 2, 2], 0, n_labels=n_labels)
    states = beside(bits(3), hidden_states(dbn))
    samples = ebm.sample(dbn, 20_000, seed=1, device=device, **options)
    assert p_value(states, np.exp(log_weights(dbn, states)), samples.states) > oracle.FALSE_ALARM
    assert samples.visible.shape == (20_000, 3)
    np.testing.assert_allclose(samples.energies, -log_weights(dbn, samples.states))
    dbn.layers[0].weights *= 1.3
    assert p_value(states, np.exp(log_weights(dbn, states)), samples.states) < oracle.FALSE_ALARM


def test_samples_of_a_clamped_label():
    dbn = random_dbn([3, 2, 2], 2, n_labels=3)
    states = beside(bits(3), hidden_states(dbn))
    samples = ebm.sample(dbn, 10_000, clamp={"label": range(3)}, seed=0)
    for label, draws in enumerate(samples.states):
        weights = np.exp(log_weights(dbn, states)) * (states[:, -1] == label)
        assert p_value(states, weights, draws) > oracle.FALSE_ALARM


def test_gaussian_samples_scatter_round_their_means():
    dbn = random_dbn([2, 3, 2], 3, visible_units=ebm.Gaussian())
    samples = ebm.sample(dbn, 5000, seed=0)
    noise = (samples.visible - dbn.visible_means(samples)) / dbn.layers[0].groups[
        "v"
    ].variance.parameters ** 0.5
    assert stats.kstest(noise.ravel(), "norm").pvalue > oracle.FALSE_ALARM


def test_sampling_repeats_and_goes_on():
    dbn = random_dbn([3, 2, 2], 2)
    first, again = (ebm.sample(dbn, 200, sampler=ebm.Gibbs(), seed=5) for _ in range(2))
    np.testing.assert_array_equal(first.states, again.states)
    more = ebm.sample(dbn, 200, start=first)
    assert more.n_sweeps > first.n_sweeps
    assert not np.array_equal(more.states, first.states)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ([3, 2], {}),
        ([3, 13, 2], {}),
        ([3, 2, 4, 2], {"n_labels": 3}),
        ([3, 4, 2, 2], {"visible_units": ebm.Gaussian()}),
    ],
)
def test_to_model_has_the_same_joint(sizes, options):
    dbn, rng = random_dbn(sizes, 4, **options), np.random.default_rng(0)
    model = dbn.to_model()
    states = rng.integers(2, size=(50, model.n_units)).astype(float)
    if "visible_units" in options:
        states[:, :3] = rng.normal(size=(50, 3))
    np.testing.assert_allclose(-model.energy(states), log_weights(dbn, states), atol=1e-10)
    assert ebm.log_partition(model).value == pytest.approx(ebm.log_partition(dbn.top).value)


@given(
    st.lists(st.integers(1, 3), min_size=3, max_size=4),
    st.integers(0, 1000),
    st.sampled_from([{}, {"n_labels": 2}, {"visible_units": ebm.Gaussian()}]),
)
def test_the_bound_is_its_formula_and_never_exceeds_the_likelihood(sizes, seed, options):
    dbn, rows = random_dbn(sizes, seed, **options), bits(sizes[0])
    bound, truth = ebm.log_likelihood(dbn, rows), true_log_likelihoods(dbn, rows)
    assert (bound.rows <= truth + 1e-9).all()
    assert bound.stderr == 0
    assert not bound.exact
    assert "lower bound" in str(bound)

    inner = bits(sum(sizes[1:-1]))
    joint = log_weights(dbn, beside(rows, hidden_states(dbn))).reshape(len(rows), len(inner), -1)
    posterior = logsumexp(joint, axis=2) - logsumexp(joint, axis=(1, 2))[:, None]
    means = np.hstack([dbn.transform(rows, layer=layer) for layer in range(len(sizes) - 2)]).astype(float)
    q = np.where(inner, means[:, None], 1 - means[:, None]).prod(axis=2)
    np.testing.assert_allclose(bound.rows, truth - stats.entropy(q, np.exp(posterior), axis=1), atol=1e-5)


def test_the_bound_of_one_rbm_is_tight():
    dbn = random_dbn([3, 2], 0, n_labels=2)
    np.testing.assert_allclose(ebm.log_likelihood(dbn, bits(3)).rows, true_log_likelihoods(dbn, bits(3)))


def test_a_sampled_bound_agrees_with_the_listed_one(monkeypatch):
    dbn, rows = random_dbn([3, 5, 4, 2], 1), bits(3)
    listed = ebm.log_likelihood(dbn, rows)
    monkeypatch.setattr("ebm.models.deep.bound.MOST_ENUMERATED", 0)
    sampled = ebm.log_likelihood(dbn, rows, seed=0)
    assert 0 < sampled.stderr < 0.1
    assert abs(sampled.value - listed.value) < stats.norm.isf(oracle.FALSE_ALARM / 2) * sampled.stderr


def test_features_at_every_layer(device):
    dbn, x = random_dbn([4, 3, 3, 2], 0), np.random.default_rng(0).random((7, 4))
    expected = x
    for number, rbm in enumerate(dbn.layers):
        expected = expit(expected @ rbm.weights + rbm.hidden_bias)
        for rows in (x, sp.csr_array(x), pd.DataFrame(x), x.tolist()):
            features = ebm.transform(dbn, rows, layer=number, device=device)
            assert features.dtype == np.float32
            np.testing.assert_allclose(features, expected, atol=1e-6)
    np.testing.assert_array_equal(dbn.transform(x), features)


def test_the_label_is_summed_out_of_features_and_predicted_exactly():
    dbn, rows = random_dbn([3, 2], 0, n_labels=3), bits(3)
    hidden = hidden_states(dbn)
    posterior = np.exp(log_weights(dbn, beside(rows, hidden))).reshape(len(rows), -1)
    posterior /= posterior.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(dbn.transform(rows), posterior @ hidden[:, :2], atol=1e-6)
    np.testing.assert_allclose(dbn.predict_proba(rows), posterior @ np.eye(3)[hidden[:, 2]])


def test_greedy_training_learns_data_and_labels(patterns):
    x, y = patterns
    dbn, some = ebm.DBN([6, 8, 8], n_labels=3), np.where(np.arange(300) < 200, y, np.nan)
    layers = [{}, {"epochs": 80}]
    histories = ebm.fit(
        dbn, x, labels=some, sampler=ebm.PCD(), epochs=60, batch_size=20, layers=layers, seed=0
    )
    assert [len(history) for history in histories] == [60, 80]
    assert ebm.log_likelihood(dbn, x).value > -3.0  # independent units reach -3.9, and the truth -2.3
    assert (dbn.predict_proba(x).argmax(axis=1) == y).mean() > 0.9
    drawn = ebm.sample(dbn, 300, clamp={"label": 1}, seed=0).visible.mean(axis=0)
    assert (drawn > 0.5).tolist() == [False, False, True, True, False, False]


def test_streams_frames_and_validation(patterns):
    x = patterns[0]
    whole, streamed, named = (ebm.DBN([6, 4, 3]) for _ in range(3))
    options = QUICK | {"seed": 0, "shuffle": False}
    histories = ebm.fit(whole, x, validation=x[:50], **options)
    assert all(np.isfinite(history[-1].validation_log_likelihood) for history in histories)
    ebm.fit(streamed, lambda: iter(np.split(x, 3)), **options)
    np.testing.assert_allclose(parameters(streamed), parameters(whole), atol=1e-4)
    frame = pd.DataFrame(x, columns=list("abcdef"))
    ebm.fit(named, frame, **options)
    np.testing.assert_array_equal(named.transform(frame.iloc[:, ::-1]), whole.transform(x))
    np.testing.assert_array_equal(
        named.autoencoder().predict(frame.iloc[:, ::-1]), whole.autoencoder().predict(x)
    )


@pytest.mark.parametrize("stop_after", [2, 4, 5])
def test_a_resumed_run_equals_an_unbroken_one(patterns, tmp_path, stop_after):
    whole, broken, resumed = (ebm.DBN([6, 4, 3]) for _ in range(3))
    ebm.fit(whole, patterns[0], seed=1, **QUICK)
    calls, checkpoint = itertools.count(1), ebm.Checkpoint(tmp_path / "run.ebm", every=1)

    def interrupt(_):
        if next(calls) == stop_after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ebm.fit(broken, patterns[0], seed=1, checkpoint=checkpoint, callback=interrupt, **QUICK)
    with pytest.raises(ValueError, match="another run"):
        ebm.fit(ebm.DBN([6, 4, 3]), patterns[0], seed=2, checkpoint=checkpoint, **QUICK)
    histories = ebm.fit(resumed, patterns[0], checkpoint=checkpoint, **QUICK)
    assert [len(history) for history in histories] == [3, 3]
    np.testing.assert_array_equal(parameters(resumed), parameters(whole))
    np.testing.assert_array_equal(parameters(ebm.load(checkpoint.path)), parameters(whole))


@pytest.mark.parametrize("is_gaussian", [False, True])
def test_up_down_raises_the_likelihood_and_survives_a_file(patterns, tmp_path, is_gaussian):
    x, y = patterns
    if is_gaussian:
        x = 500 + 40 * x + np.random.default_rng(0).normal(0, 8, x.shape)
    dbn = ebm.DBN([6, 4, 3], ebm.Gaussian() if is_gaussian else ebm.Binary(), n_labels=3)
    ebm.fit(dbn, x, labels=y, seed=0, **QUICK)
    before, bound = true_log_likelihoods(dbn, x).mean(), ebm.log_likelihood(dbn, x).value
    history = dbn.up_down(x, labels=y, epochs=30, batch_size=20, learning_rate=0.05, seed=0)
    assert history[-1].reconstruction_error < history[0].reconstruction_error
    after = true_log_likelihoods(dbn, x).mean()
    assert after > before + 0.3
    assert bound + 0.3 < ebm.log_likelihood(dbn, x).value <= after
    assert not dbn.is_tied

    ebm.save(dbn, tmp_path / "dbn.ebm")
    for twin in (ebm.load(tmp_path / "dbn.ebm"), dbn.copy()):
        np.testing.assert_array_equal(parameters(twin), parameters(dbn))
        assert ebm.log_likelihood(twin, x).value == ebm.log_likelihood(dbn, x).value
    with pytest.raises(ValueError, match="up_down"):
        ebm.fit(dbn, x, labels=y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dbn, x: ebm.DBN([6]), "sizes lists"),
        (lambda dbn, x: ebm.DBN(6), "sizes lists"),
        (lambda dbn, x: ebm.DBN([6, 0]), "size must be"),
        (lambda dbn, x: ebm.DBN([6, 2], ebm.Spin()), "visible_units must be"),
        (lambda dbn, x: ebm.fit(dbn, x, layers=[{}]), "options for 1 RBMs"),
        (lambda dbn, x: ebm.fit(dbn, x, layers=[{}, {"epoch": 1}]), "no option 'epoch'"),
        (lambda dbn, x: ebm.fit(dbn, x, labels=x[:, 0]), "no label unit"),
        (lambda dbn, x: ebm.fit(dbn, iter([x])), "pass a function"),
        (lambda dbn, x: ebm.fit(dbn, x * 255), "0-255 pixels"),
        (lambda dbn, x: ebm.fit(dbn, np.where(x, np.nan, 0)), "missing values"),
        (lambda dbn, x: ebm.fit(ebm.DBN([6, 2], n_labels=2), x), "needs labels"),
        (lambda dbn, x: ebm.fit(ebm.DBN([6, 2], n_labels=2), x, labels=np.full(300, 2)), "from 0 to 1"),
        (lambda dbn, x: dbn.transform(x, layer=2), "below 2"),
        (lambda dbn, x: dbn.transform(x[0]), "must have shape"),
        (lambda dbn, x: dbn.up_down(x), "has trained"),
        (lambda dbn, x: ebm.sample(dbn, clamp={("v", 0): 1}), "to_model"),
        (lambda dbn, x: ebm.sample(dbn, beta=2), "to_model"),
        (lambda dbn, x: ebm.sample(dbn, chains=2), "chains"),
        (lambda dbn, x: ebm.log_partition(dbn), "to_model"),
    ],
)
def test_mistakes_are_named_and_change_nothing(patterns, call, message):
    dbn = ebm.DBN([6, 4, 3])
    with pytest.raises((TypeError, ValueError), match=message):
        call(dbn, patterns[0])
    assert not parameters(dbn).any()


def random_dbm(seed):
    dbm, rng = ebm.DBM([3, 3, 2]), np.random.default_rng(seed)
    for term in dbm.terms:
        term.parameters = rng.normal(0, 1, term.parameters.shape)
    return dbm


def test_dbm_samples_follow_its_energy(device):
    dbm, states = random_dbm(0), bits(8)
    (v, h1, h2), (a, b, c, lower, upper) = (
        np.split(states, [3, 6], 1),
        (term.parameters for term in dbm.terms),
    )
    weights = np.exp(v @ a + h1 @ b + h2 @ c + ((v @ lower) * h1).sum(1) + ((h1 @ upper) * h2).sum(1))
    draws = ebm.sample(dbm, 20_000, sampler=ebm.Gibbs(), thin=30, seed=0, device=device).states
    assert p_value(states, weights, draws) > oracle.FALSE_ALARM
    assert ebm.mean_field(dbm, clamp=[1, 0, 1]).bound <= np.log(weights[(v == [1, 0, 1]).all(1)].sum())


def test_the_positive_phase_of_a_dbm_is_mean_field(device):
    """Two steps share their negative phase's expectation, so their gradients differ by the positive ones."""
    rows, gradients, expected = np.array([[1, 0, 1], [0, 1, 0]]), [], []
    for row in rows:
        dbm = random_dbm(1)
        _, b, c, lower, upper = (term.parameters.copy() for term in dbm.terms)
        h2 = np.zeros(2)
        for _ in range(100):
            h1 = expit(row @ lower + upper @ h2 + b)
            h2 = expit(h1 @ upper + c)
        expected.append(np.outer(h1, h2))
        sampler = ebm.PCD(k=200, positive_sweeps=100, n_chains=8)
        plain = {"optimizer": ebm.SGD(), "centre": False, "weight_decay": 0, "learning_rate": 1, "epochs": 1}
        ebm.fit(dbm, [row], sampler=sampler, seed=0, device=device, **plain)
        gradients.append(dbm.terms[-1].parameters - upper)
    # With one seed, chains from different starts soon coincide.
    np.testing.assert_allclose(gradients[0] - gradients[1], expected[0] - expected[1], atol=1e-4)


def test_a_dbm_learns_and_survives_a_file(patterns, tmp_path):
    dbm = ebm.DBM([6, 5, 3])
    ebm.fit(dbm, patterns[0], sampler=ebm.PCD(k=3), epochs=60, batch_size=20, seed=0)
    assert ebm.log_likelihood(dbm, patterns[0]).value > -2.7
    ebm.save(dbm, tmp_path / "dbm.ebm")
    twin = ebm.load(tmp_path / "dbm.ebm")
    assert type(twin) is ebm.DBM
    np.testing.assert_array_equal(parameters(twin), parameters(dbm))
