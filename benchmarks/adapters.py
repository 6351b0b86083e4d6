"""The two adapters against their originals, and the speed of passing data through a trained RBM."""

import functools

import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM

import ebm
import ebm.ocean
import ebm.sklearn
from benchmarks.harness import race, run_suite

ESTIMATORS = {"ebm": ebm.sklearn.BernoulliRBM, "scikit-learn": BernoulliRBM}


def digits(data, n_rows):
    return np.load(data / "learn/mnist_random_binarized.npz")["x_train"][:n_rows].astype(np.float32)


def rates(best, n_rows):
    """Rows per second for two calls that raced, and the ratio of the first to the second."""
    row = {name: n_rows / seconds for name, (seconds, _) in best.items()}
    ours, theirs = row.values()
    return row | {"ratio": ours / theirs}


def ocean(data):
    """SimulatedAnnealingSampler with default betas and 1,000 sweeps, from the BQM to the SampleSet"""
    samplers = {"ebm": ebm.ocean.SimulatedAnnealingSampler(), "dwave": SimulatedAnnealingSampler()}
    for name, n_reads, at_random in [
        ("G22", 100, False),
        ("G1", 100, False),
        ("G55", 100, False),
        ("G22", 1, False),
        ("G22", 20, True),
    ]:
        bqm = ebm.ocean.to_bqm(ebm.read(data / f"optimise/gset/{name}.txt"))
        options = {"num_reads": n_reads, "randomize_order": at_random, "seed": 0}
        best = race({key: functools.partial(own.sample, bqm, **options) for key, own in samplers.items()})
        row = {"graph": name, "reads": n_reads, "order": "random" if at_random else "fixed"}
        row |= {f"{key}, s": seconds for key, (seconds, _) in best.items()}
        row["ratio"] = best["dwave"][0] / best["ebm"][0]
        yield row | {f"{key}, mean cut": -reads.record.energy.mean() for key, (_, reads) in best.items()}


def scikit_learn(data):
    """BernoulliRBM with 500 components on float32 MNIST, in rows per second"""
    rows, n_passes = digits(data, 20_000), 3
    for batch in (10, 20, 100):
        options = {"learning_rate": 0.05, "batch_size": batch, "n_iter": n_passes, "random_state": 0}
        best = race(
            {key: functools.partial(own(500, **options).fit, rows) for key, own in ESTIMATORS.items()}
        )
        yield {"call": f"fit, batch {batch}"} | rates(best, n_passes * len(rows))
    fitted, batches = {key: estimator for key, (_, estimator) in best.items()}, np.split(rows, 200)
    for method in ("transform", "score_samples"):
        calls = {key: functools.partial(getattr(own, method), rows) for key, own in fitted.items()}
        yield {"call": method} | rates(race(calls), len(rows))
    calls = {key: lambda own=own: list(map(own.partial_fit, batches)) for key, own in fitted.items()}
    yield {"call": "partial_fit, batch 100"} | rates(race(calls), len(rows))


def features(data):
    """A trained 784 x 500 RBM on MNIST, in rows per second"""
    rows, arrays = digits(data, 60_000), np.load(data / "learn/rbm_CD25_500.npz")
    rbm = ebm.RBM.from_arrays(arrays["W"], arrays["vbias"], arrays["hbias"])
    w, a, b = (own.astype(np.float32) for own in (rbm.weights, rbm.visible_bias, rbm.hidden_bias))

    def free_energy():
        return -(rows @ rbm.visible_bias) - np.logaddexp(0, rows @ rbm.weights + rbm.hidden_bias).sum(axis=1)

    for name, plain in {
        "transform": lambda: expit(rows @ w + b),
        "reconstruct": lambda: expit(expit(rows @ w + b) @ w.T + a),
        "free_energy": free_energy,
    }.items():
        best = race({"ebm": functools.partial(getattr(rbm, name), rows), "NumPy": plain})
        yield {"call": name} | rates(best, len(rows))


if __name__ == "__main__":
    run_suite(__doc__, [ocean, scikit_learn, features])
