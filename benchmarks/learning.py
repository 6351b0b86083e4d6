"""Training speed against plain NumPy and scikit-learn, and the likelihoods that training reaches."""

import time

import numpy as np
from sklearn.neural_network import BernoulliRBM

import ebm
from benchmarks.harness import race, run_suite, timed
from benchmarks.plain_numpy import PlainRBM

RECIPE = {"sampler": ebm.PCD(k=10), "epochs": 200, "seed": 0}
SMALL_SETS = {"dna_nade_split": -96.74, "mushrooms": -15.15, "nips": -277.37}


def mnist(data):
    return np.load(data / "learn/mnist_random_binarized.npz")


def rates(rows, n_hidden, batch, sampler, with_sklearn=False):
    """Rows per second in the best epoch after the first. The peers take their turns between ours."""
    floats, plain = rows.astype(np.float32), PlainRBM(rows.shape[1], n_hidden, batch)
    peers = {"NumPy": lambda: plain.epoch(floats, sampler.k, persistent=isinstance(sampler, ebm.PCD))}
    if with_sklearn:
        peers["scikit-learn"] = lambda: BernoulliRBM(n_hidden, batch_size=batch, n_iter=1).fit(floats)
    seconds, began = {name: [] for name in ("ebm", *peers)}, [time.perf_counter()]

    def between_epochs(_):
        seconds["ebm"].append(time.perf_counter() - began[0])
        for name, epoch in peers.items():
            seconds[name].append(timed(epoch)[0])
        # BLAS threads spin for a while after their last product.
        time.sleep(0.3)
        began[0] = time.perf_counter()

    model = ebm.RBM(rows.shape[1], n_hidden)
    ebm.fit(model, rows, sampler=sampler, batch_size=batch, epochs=6, callback=between_epochs, seed=0)
    best = {name: len(rows) / min(times[1:]) for name, times in seconds.items()}
    other = best["ebm"] / best["scikit-learn"] if with_sklearn else ""
    return {
        "ebm": best["ebm"],
        "NumPy": best["NumPy"],
        "x NumPy": best["ebm"] / best["NumPy"],
        "x scikit-learn": other,
    }


def speed(data):
    """Training, in rows per second"""
    digits, rng = mnist(data)["x_train"][:20_000], np.random.default_rng(0)
    grey = np.load(data / "learn/mnist.npz")["x_train"][:20_000].reshape(-1, 784).astype(np.float32) / 255

    def patterns(n_rows, n_columns, density):
        prototypes = rng.random((50, n_columns)) < density
        return prototypes[rng.integers(50, size=n_rows)] ^ (rng.random((n_rows, n_columns)) < 0.05)

    for name, rows, n_hidden, batch, sampler in [
        ("MNIST", digits, 500, 20, ebm.PCD(1)),
        ("MNIST", digits, 500, 100, ebm.PCD(1)),
        ("MNIST", digits, 500, 20, ebm.CD(1)),
        ("MNIST", digits, 500, 100, ebm.CD(1)),
        ("MNIST", digits[:6000], 500, 20, ebm.PCD(10)),
        ("MNIST", digits[:10_000], 500, 100, ebm.PCD(10)),
        ("MNIST in grey", grey, 500, 100, ebm.PCD(1)),
        ("half dense", patterns(20_000, 784, 0.5), 500, 100, ebm.PCD(1)),
        ("uniform reals", rng.random((20_000, 784), np.float32), 500, 100, ebm.PCD(1)),
        ("half dense", patterns(100_000, 64, 0.5), 32, 20, ebm.PCD(1)),
        ("half dense", patterns(100_000, 64, 0.5), 32, 100, ebm.PCD(1)),
        ("15% dense", patterns(2000, 4000, 0.11), 2000, 100, ebm.PCD(1)),
        ("half dense", patterns(2000, 4000, 0.5), 2000, 100, ebm.PCD(1)),
    ]:
        work = {"data": name, "model": f"{rows.shape[1]} x {n_hidden}", "batch": batch}
        method = {"sampler": f"{type(sampler).__name__}-{sampler.k}"}
        yield work | method | rates(rows, n_hidden, batch, sampler, name == "MNIST" and sampler == ebm.PCD(1))


def block_gibbs(data):
    """Block Gibbs with 256 chains on trained weights, in sweeps of a chain per second"""
    arrays, plain, n_sweeps = np.load(data / "learn/rbm_CD25_500.npz"), PlainRBM(784, 500, 256), 500
    model = ebm.RBM.from_arrays(arrays["W"], arrays["vbias"], arrays["hbias"])
    plain.weights[:], plain.visible_bias[:], plain.hidden_bias[:] = (
        model.weights,
        model.visible_bias,
        model.hidden_bias,
    )
    options = {"sampler": ebm.Gibbs(), "n_chains": 256, "burn_in": n_sweeps - 1, "thin": 1}
    best = race({"ebm": lambda: ebm.sample(model, 256, **options), "NumPy": lambda: plain.gibbs(n_sweeps)})
    row = {name: 256 * n_sweeps / seconds for name, (seconds, _) in best.items()}
    yield row | {"x NumPy": row["ebm"] / row["NumPy"]}


def small_sets(data):
    """Exact test log-likelihood with 23 hidden units, default settings, stopped on the validation split"""
    for name, published in SMALL_SETS.items():
        split = np.load(data / f"learn/{name}.npz")
        model = ebm.RBM(split["train"].shape[1], 23)
        history = ebm.fit(model, split["train"], validation=split["valid"], patience=10, seed=0)
        value = ebm.exact.log_likelihood(model, split["test"]).mean()
        yield {
            "data": name,
            "ebm": f"{value:.2f}",
            "published": str(published),
            "seconds": history[-1].seconds,
        }


def nltcs(data):
    """Exact test log-likelihood of a fully connected machine with 4 hidden units"""
    split = np.load(data / "learn/nltcs.npz")
    for name, sampler in {"exact gradient": ebm.Exact(), "PCD-1": ebm.PCD(1), "default": None}.items():
        model = ebm.BoltzmannMachine(16, 4)
        history = ebm.fit(model, split["train"], sampler=sampler, epochs=20, seed=0)
        value = ebm.exact.log_likelihood(model, split["test"]).mean()
        yield {"sampler": name, "log-likelihood": f"{value:.3f}", "seconds": history[-1].seconds}


def recipe(data):
    """The MNIST recipe, 500 hidden units"""
    split, model = mnist(data), ebm.RBM(784, 500)
    seconds, _ = timed(lambda: ebm.fit(model, split["x_train"], **RECIPE))
    estimate = ebm.log_likelihood(model, split["x_test"], seed=0)
    yield {
        "seconds": seconds,
        "AIS": f"{estimate.value:.2f}",
        "error": estimate.stderr,
        "reverse AIS": f"{estimate.reverse:.2f}",
    }


def time_to_quality(data):
    """Test log-likelihood of a 784 x 500 RBM after a given time"""
    split = mnist(data)
    train, test = split["x_train"].astype(np.float32), split["x_test"]

    def ours(epochs):
        model = ebm.RBM(784, 500)
        ebm.fit(model, train, epochs=epochs, seed=0)
        return model

    def numpy(epochs):
        plain = PlainRBM(784, 500, 100)
        for epoch in range(epochs):
            plain.epoch(train, rate=0.1 * (1 - epoch / epochs))
        return ebm.RBM.from_arrays(plain.weights, plain.visible_bias, plain.hidden_bias)

    def sklearn(epochs):
        rbm = BernoulliRBM(500, learning_rate=0.02, batch_size=100, n_iter=epochs, random_state=0).fit(train)
        return ebm.RBM.from_arrays(rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_)

    for name, train_for, all_epochs in (
        ("ebm", ours, (2, 5, 15, 50)),
        ("NumPy", numpy, (15, 60)),
        ("scikit-learn", sklearn, (30,)),
    ):
        for epochs in all_epochs:
            seconds, model = timed(lambda: train_for(epochs))  # noqa: B023 (it is called at once)
            value = ebm.log_likelihood(model, test, method="ais", n_sweeps=10_000, n_chains=64, seed=0).value
            yield {"trainer": name, "epochs": epochs, "seconds": seconds, "log-likelihood": f"{value:.1f}"}


if __name__ == "__main__":
    run_suite(__doc__, [speed, block_gibbs, small_sets, nltcs, time_to_quality, recipe])
