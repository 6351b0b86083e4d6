"""Back-propagation against finite differences, and fine-tuning as users meet it."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import FALSE_ALARM
from scipy import stats
from scipy.special import expit, log_expit, log_softmax

import ebm
from ebm.kernels.backends import open_device
from ebm.networks.passes import BackPropagation, Layer


def random_layers(sizes, activations, rng):
    shapes = zip(sizes, sizes[1:], activations, strict=False)
    return [Layer(rng.normal(0, n**-0.5, (n, m)), rng.normal(size=m), kind) for n, m, kind in shapes]


def last_fields(layers, x, masks=None):
    for number, (weights, bias, activation) in enumerate(layers):
        fields = (x * masks[number] if masks else x) @ weights + bias
        x = expit(fields) if activation == "sigmoid" else fields
    return fields


def loss(layers, x, y, masks=None):
    z = last_fields(layers, x, masks)
    match layers[-1].activation:
        case "softmax":
            return -(y * log_softmax(z, axis=1)).sum() / len(x)
        case "sigmoid":
            return -(y * log_expit(z) + (1 - y) * log_expit(-z)).sum() / len(x)
    return np.square(z - y).sum() / 2 / len(x)


def check_gradient(sizes, activations, n_rows, seed, device, dropout=0.0):
    """One plain step of rate 1 moves each array by its gradient: compare along random directions."""
    rng = np.random.default_rng(seed)
    layers, x = random_layers(sizes, activations, rng), rng.uniform(0.1, 1, (n_rows, sizes[0]))
    y = rng.dirichlet(np.ones(sizes[-1]), n_rows)
    noise = {"dropout": dropout, "input_dropout": dropout / 2, "weight_decay": 0.1}
    passes = BackPropagation(layers, n_rows, open_device(device, 1), ebm.SGD(), **noise)
    passes.learn(x, y, np.ones(1), rng)
    kept = (
        passes._download(values, n_rows, size) != 0 for values, size in zip(passes.values, sizes, strict=True)
    )
    masks = [mask / keep for mask, keep in zip(kept, passes.keep_rates, strict=True)]
    for layer, moved in zip(layers, passes.layers(), strict=True):
        for array, after, decay in ((layer.weights, moved.weights, 0.1), (layer.bias, moved.bias, 0)):
            before, direction, ends = array.copy(), rng.normal(size=array.shape), []
            for step in (1e-6, -1e-6, 0):
                array[...] = before + step * direction
                ends.append(loss(layers, x, y, masks) + decay / 2 * np.square(array).sum())
            slope = (ends[0] - ends[1]) / 2e-6
            assert ((before - after) * direction).sum() == pytest.approx(slope, rel=2e-4, abs=2e-5)
    return masks


@given(
    st.lists(st.tuples(st.integers(1, 35), st.sampled_from(["sigmoid", "linear"])), min_size=1, max_size=4),
    st.tuples(st.integers(2, 20), st.sampled_from(["sigmoid", "linear", "softmax"])),
    st.integers(1, 40),
    st.sampled_from([0.0, 0.4]),
)
def test_gradients_match_finite_differences(lower, last, n_rows, dropout):
    sizes, activations = zip(*lower, last, strict=True)
    check_gradient(sizes, activations[1:], n_rows, 0, "cpu", dropout)


def test_gradients_of_wide_layers_and_the_rate_of_dropout(device):
    masks = check_gradient([256, 230, 10], ["sigmoid", "softmax"], 150, 1, device, dropout=0.6)
    for mask, keep in zip(masks, (0.7, 0.4), strict=False):
        assert stats.binomtest(np.count_nonzero(mask), mask.size, keep).pvalue > FALSE_ALARM


def test_gradients_on_cuda(cuda):
    check_gradient([2, 3, 2], ["sigmoid", "softmax"], 3, 0, cuda, dropout=0.3)


def test_a_short_batch_counts_as_much_per_row():
    rng = np.random.default_rng(0)
    layers, x, y = (
        random_layers([3, 4, 2], ["sigmoid", "linear"], rng),
        rng.random((7, 3)),
        rng.random((7, 2)),
    )
    moves = []
    for size, rates in ((7, [7e-3]), (3, [3e-3] * 3)):
        passes = BackPropagation(layers, size, open_device("cpu", 1), ebm.SGD())
        passes.learn(x, y, np.array(rates), rng)
        moves.append(passes.layers()[1].weights - layers[1].weights)
    np.testing.assert_allclose(*moves, rtol=0.03)


def test_exported_arrays_give_the_predictions():
    rng = np.random.default_rng(0)
    network, x = (
        ebm.Network(random_layers([5, 17, 4], ["sigmoid", "softmax"], rng)),
        rng.normal(size=(600, 5)),
    )
    expected = np.exp(log_softmax(last_fields(network.layers, x), axis=1))
    np.testing.assert_allclose(network.predict_proba(x), expected, atol=1e-6)
    np.testing.assert_array_equal(network.predict(sp.csr_array(x)), expected.argmax(axis=1))


def test_an_unrolled_dbn_starts_as_its_passes_up_and_down(tmp_path):
    x = np.random.default_rng(0).normal(1e4, [1, 5, 20], (200, 3))
    dbn = ebm.DBN([3, 6, 2], ebm.Gaussian(), top_units=ebm.Gaussian())
    ebm.fit(dbn, x, sampler=ebm.CD(), epochs=5, seed=0)
    network, (lower, top) = dbn.autoencoder(), dbn.layers
    codes = network.encode(x)
    np.testing.assert_allclose(codes, dbn.transform(x), atol=1e-4)
    field = expit(codes @ top.weights.T + top.visible_bias) @ lower.weights.T + lower.visible_bias
    for rebuilt in (network.decode(codes), network.predict(x)):
        np.testing.assert_allclose(rebuilt, field * lower.groups["v"].variance.parameters, atol=1e-4, rtol=0)
    before = lower.weights.copy()
    ebm.fine_tune(network, x, epochs=1)
    np.testing.assert_array_equal(lower.weights, before)
    ebm.save(network, tmp_path / "network.ebm")
    for twin in (ebm.load(tmp_path / "network.ebm"), pickle.loads(pickle.dumps(network))):
        np.testing.assert_array_equal(twin.encode(x), network.encode(x))


def test_regression_at_any_scale():
    u = np.random.default_rng(0).uniform(-2, 2, (400, 2))
    x, y = 1e7 + u * [1e-1, 1e3], 5e6 + 30 * np.sin(u[:, 0]) * u[:, 1]
    network = ebm.DBN([2, 30], ebm.Gaussian()).regressor()
    history = ebm.fine_tune(network, x[:300], y[:300], validation=(x[300:], y[300:]), epochs=300, seed=0)
    error = np.square(network.predict(x[300:])[:, 0] - y[300:]).mean()
    assert error < 0.05 * y.var()
    assert history[-1].validation_error == pytest.approx(error, rel=1e-3)
    assert list(history.to_frame())[-1] == "validation_error"


def test_an_autoencoder_follows_a_curve_that_pca_cannot():
    angles = np.random.default_rng(0).uniform(0, 4, 400)
    x = np.column_stack([np.cos(angles), np.sin(angles)])
    network = ebm.DBN([2, 20, 1], ebm.Gaussian(), top_units=ebm.Gaussian()).autoencoder()
    ebm.fine_tune(network, lambda: np.split(x, 4), epochs=200, batch_size=50, seed=0)
    assert np.square(network.predict(x) - x).sum(axis=1).mean() < 0.1 * np.linalg.eigvalsh(np.cov(x.T))[0]


def noisy_classes(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((n_rows, 300))
    return x, x[:, 0] + rng.normal(0, 0.3, n_rows) > 0.5


def test_a_seed_gives_one_result_on_any_number_of_threads():
    networks = [ebm.DBN([300, 400]).classifier(2) for _ in range(3)]
    for network, seed, n_threads in zip(networks, (0, 0, 1), (1, 3, 1), strict=True):
        ebm.fine_tune(network, *noisy_classes(300, 0), epochs=2, dropout=0.5, seed=seed, n_threads=n_threads)
    same, other = (np.array_equal(networks[0].layers[0].weights, n.layers[0].weights) for n in networks[1:])
    assert same
    assert not other


def test_patience_ends_at_the_best_epoch():
    network, (x, y) = ebm.DBN([300, 30]).classifier(2), noisy_classes(200, 1)
    history = ebm.fine_tune(network, *noisy_classes(60, 0), validation=(x, y), patience=5, seed=0)
    assert (history.stop_reason, len(history)) == ("patience", history.best_epoch + 5)
    final = loss(network.layers, x, np.eye(2)[y.astype(int)])
    assert final == pytest.approx(history["validation_loss"].min(), rel=1e-4)


def test_divergence_keeps_finite_parameters():
    network, (x, y) = ebm.DBN([300, 5]).regressor(), noisy_classes(60, 0)
    with pytest.raises(ebm.DivergenceError, match="learning_rate"):
        ebm.fine_tune(network, x, y, optimizer=ebm.SGD(), learning_rate=1e3, seed=0)
    assert all(np.isfinite(layer.weights).all() for layer in network.layers)


X, Y = np.eye(4), np.array([0, 1, 2, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: ebm.fine_tune(ebm.DBN([4, 2]), X, Y), "dbn.classifier"),
        (lambda net: ebm.fine_tune(net, X), "needs targets"),
        (lambda net: ebm.fine_tune(net, X, Y[:3]), r"shape \(4,\)"),
        (lambda net: ebm.fine_tune(net, X, Y + 1), "In the targets"),
        (lambda net: ebm.fine_tune(net, X, list("abca")), "real numbers"),
        (lambda net: ebm.fine_tune(net, X * 255, Y), "0-255 pixels"),
        (lambda net: ebm.fine_tune(net, X * np.nan, Y), "missing values"),
        (lambda net: ebm.fine_tune(net, X, Y, dropout=1), "dropout must be below 1"),
        (lambda net: ebm.fine_tune(net, X, Y, patience=2), "need validation"),
        (lambda net: ebm.fine_tune(net, X, Y, validation=X), "tuple"),
        (lambda net: ebm.fine_tune(net, X, Y, validation=(X[:, :3], Y)), "In the validation data"),
        (lambda net: net.decode(X), "no autoencoder"),
        (lambda net: ebm.Network([(X, Y, "relu")]), "An activation is"),
        (lambda net: ebm.Network([(X, Y), (X[:3], Y)]), "gives 4 values"),
    ],
)
def test_mistakes_are_named_and_change_nothing(call, message):
    network = ebm.DBN([4, 3]).classifier(3)
    with pytest.raises((TypeError, ValueError), match=message):
        call(network)
    assert not any(layer.weights.any() for layer in network.layers)
