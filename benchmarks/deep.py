"""Deep belief networks: errors on MNIST and the Swiss roll, speed against PyTorch, and exactness."""

import itertools
import time

import numpy as np
from scipy import stats
from sklearn.datasets import make_swiss_roll
from sklearn.decomposition import PCA

import ebm
from benchmarks.harness import race, run_suite

SIZES = [784, 500, 500, 2000]
CANDIDATES = [
    {"learning_rate": rate, "dropout": dropout, "input_dropout": input_dropout, "epochs": 130}
    for rate in (0.001, 0.003)
    for dropout, input_dropout in ((0.2, 0.2), (0.5, 0.4))
]
"""With few labels, each start gets the best of these on validation data."""


def mnist(data):
    arrays = np.load(data / "learn/mnist.npz")
    train, test = (arrays[name].reshape(-1, 784) / np.float32(255) for name in ("x_train", "x_test"))
    return train, arrays["y_train"], test, arrays["y_test"]


class Clock:
    def __init__(self):
        self.wall, self.process = time.perf_counter(), time.process_time()

    def read(self):
        return {
            "seconds": time.perf_counter() - self.wall,
            "core-seconds": time.process_time() - self.process,
        }


def pretrained(x, seed):
    dbn = ebm.DBN(SIZES)
    ebm.fit(dbn, x, sampler=ebm.CD(), epochs=8, seed=seed)
    return dbn


def error_rate(network, x, y):
    return 100 * float((network.predict(x) != y).mean())


def squared_error(rebuilt, rows):
    return float(np.square(rebuilt - rows).sum(axis=1).mean())


def against_pca(network, train, test):
    pca = PCA(network.sizes[network.code_depth], svd_solver="covariance_eigh").fit(train)
    ours, linear = (
        squared_error(x, test) for x in (network.predict(test), pca.inverse_transform(pca.transform(test)))
    )
    return {"squared error": ours, "PCA": linear, "share of PCA's": ours / linear}


def classifier(data):
    """MNIST, 784-500-500-2000, pre-trained and fine-tuned"""
    (x, y, x_test, y_test), clock = mnist(data), Clock()
    network = pretrained(x, seed=0).classifier(10)
    ebm.fine_tune(network, x, y, epochs=50, learning_rate=0.002, dropout=0.2, input_dropout=0.2, seed=0)
    yield {"test error, %": error_rate(network, x_test, y_test)} | clock.read()


def few_labels(data):
    """The same network with 1,000 labels: test error, %"""
    (x, y, x_test, y_test), errors, settings = mnist(data), [], {}
    for seed in range(3):
        picks = np.random.default_rng(seed).choice(50_000, 1000, replace=False)
        errors.append({})
        for start, dbn in (("pre-trained", pretrained(x[:50_000], seed)), ("random", ebm.DBN(SIZES))):
            tried = []
            for options in [settings[start]] if seed else CANDIDATES:
                network = dbn.classifier(10)
                ebm.fine_tune(network, x[picks], y[picks], seed=seed, **options)
                tried.append((error_rate(network, x[50_000:], y[50_000:]), network, options))
            _, network, settings[start] = min(tried, key=lambda entry: entry[0])
            errors[-1][start] = error_rate(network, x_test, y_test)
        yield {"seed": seed} | errors[-1]
    yield {"seed": "mean"} | {start: float(np.mean([row[start] for row in errors])) for start in settings}
    yield {"seed": "settings"} | settings


def autoencoder(data):
    """MNIST, 784-1000-500-250-30 autoencoder, per test image"""
    (x, _, x_test, _), clock = mnist(data), Clock()
    dbn = ebm.DBN([784, 1000, 500, 250, 30], top_units=ebm.Gaussian())
    ebm.fit(dbn, x, sampler=ebm.CD(), epochs=8, seed=0)
    network = dbn.autoencoder()
    ebm.fine_tune(network, x, epochs=60, learning_rate=0.001, seed=0)
    yield against_pca(network, x, x_test) | clock.read()


def swiss_roll(data):
    """The Swiss roll, 3-100-50-25-10-2 autoencoder, per held-out point"""
    for seed in range(3):
        (x, x_test), clock = np.split(make_swiss_roll(7000, random_state=100 + seed)[0], [5000]), Clock()
        dbn = ebm.DBN([3, 100, 50, 25, 10, 2], ebm.Gaussian(), top_units=ebm.Gaussian())
        ebm.fit(dbn, x, sampler=ebm.CD(), epochs=20, seed=seed)
        network = dbn.autoencoder()
        ebm.fine_tune(network, x, epochs=300, learning_rate=0.02, seed=seed)
        yield {"seed": seed} | against_pca(network, x, x_test) | clock.read()


def torch_epoch(network, x, y, batch_size, dropout):
    """The same network in eager PyTorch, with its fastest Adam and no DataLoader."""
    import torch

    modules = []
    for weights, bias, activation in network.layers:
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        modules += [
            *[torch.nn.Dropout(dropout)] * (dropout > 0),
            linear,
            *[torch.nn.Sigmoid()] * (activation == "sigmoid"),
        ]
    peer, inputs, classes = torch.nn.Sequential(*modules), torch.tensor(x), torch.tensor(y).long()
    optimizer = torch.optim.Adam(peer.parameters(), fused=True)

    def epoch():
        for batch in torch.randperm(len(x)).split(batch_size):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(peer(inputs[batch]), classes[batch]).backward()
            optimizer.step()

    return epoch


def speed(data):
    """An epoch of fine-tuning 784-500-500-2000-10 on 10,000 images, in seconds"""
    x, y = (array[:10_000] for array in mnist(data)[:2])
    network = ebm.DBN(SIZES).classifier(10)
    ebm.fine_tune(network, x[:256], y[:256], epochs=1, seed=0)
    for batch_size, dropout in [(128, 0.0), (128, 0.2), (100, 0.0), (32, 0.0), (512, 0.0)]:
        options = {"batch_size": batch_size, "dropout": dropout, "input_dropout": dropout, "epochs": 1}
        best = race(
            {
                "ebm": lambda options=options: ebm.fine_tune(network, x, y, learning_rate=0.001, **options),
                "PyTorch": torch_epoch(network, x, y, batch_size, dropout),
            }
        )
        seconds = {name: result[0] for name, result in best.items()}
        yield (
            {"batch": batch_size, "dropout": dropout}
            | seconds
            | {"x PyTorch": seconds["PyTorch"] / seconds["ebm"]}
        )


def tiny(data):
    """A 3-3-2 DBN and DBM with random parameters, against enumeration"""
    states = np.array(list(itertools.product((0, 1), repeat=8)))
    for kind, seed in itertools.product((ebm.DBN, ebm.DBM), range(3)):
        machine, rng = kind([3, 3, 2]), np.random.default_rng(seed)
        for term in machine.terms:
            term.parameters = rng.normal(0, 0.7, term.parameters.shape)
        weights = np.exp(-(machine.to_model() if kind is ebm.DBN else machine).energy(states))
        chances, rows = weights / weights.sum(), states[::32, :3]
        draws = ebm.sample(machine, 500_000, sampler=ebm.Gibbs(), thin=20, seed=seed).states
        counts = np.bincount(draws @ 2 ** np.arange(8)[::-1], minlength=256)
        if kind is ebm.DBN:
            bounds = ebm.log_likelihood(machine, rows).rows
        else:
            bounds = ebm.mean_field(machine, clamp=rows).bound - np.log(weights.sum())
        yield {
            "model": kind.__name__,
            "seed": seed,
            "chi-square p": float(stats.chisquare(counts, chances * counts.sum()).pvalue),
            "least of log p - bound": float((np.log(chances.reshape(8, -1).sum(axis=1)) - bounds).min()),
        }


if __name__ == "__main__":
    run_suite(__doc__, [tiny, speed, swiss_roll, few_labels, classifier, autoencoder])
