"""Every verb at a tiny, a usual and ten times the usual size, without compilation."""

import functools
import re
import subprocess
import sys
import tempfile
import timeit
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import ebm
from benchmarks.harness import run_suite
from ebm.io.tables.files import read_table
from ebm.runtime.clock import Stopwatch

RNG = np.random.default_rng(0)
GIBBS = {"sampler": ebm.Gibbs(), "burn_in": 10, "thin": 1}


def wired(n, first, second, units=None):
    model = ebm.Model()
    model.connect(model.add_units("x", n, units or ebm.Spin()), edges=np.c_[first, second], weights=0.1)
    model.terms[-1].parameters *= RNG.uniform(-1, 1, model.terms[-1].parameters.shape)
    return model


def banded(n, units=None, reach=(1, 2, 4)):
    first = np.arange(n).repeat(len(reach))
    return wired(n, first, (first + np.tile(reach, n)) % n, units)


def with_factors(n):
    model = banded(n)
    x = list(model.groups["x"])
    model.add_factor(lambda x: 0.1 * x[0] * x[1] * x[2], list(zip(x, x[1:], x[2:], strict=False)))
    return model


def dense(n_weights):
    n = max(10, int((2 * n_weights) ** 0.5))
    return ebm.Model.from_ising(np.zeros(n), np.triu(RNG.normal(0, n**-0.5, (n, n)), 1))


def restricted(n_weights, units=None):
    model = ebm.RBM(*[max(5, int(n_weights**0.5))] * 2, units or ebm.Binary())
    model.weights = RNG.normal(0, 0.01, model.weights.shape)
    return model


MODELS = {
    "star": (lambda n: wired(n, np.zeros(n - 1, int), np.arange(1, n)), 100_000),
    "degree 6": (banded, 333_333),
    "Potts": (lambda n: banded(n, ebm.Categorical(4)), 10_000),
    "Gaussian": (lambda n: banded(n, ebm.Gaussian()), 30_000),
    "factors": (with_factors, 30_000),
    "dense": (dense, 5_000_000),
    "RBM": (restricted, 400_000),
}
"""How to build each, and its usual size: in weights for the last two, and else in units."""


def some_rows(model, n_rows=100):
    return ebm.sample(model, n_rows, n_chains=n_rows, **GIBBS | {"burn_in": 0}).visible


VERBS = {
    "sample": lambda model: lambda: ebm.sample(model, 32, n_chains=32, **GIBBS),
    "minimize": lambda model: lambda: ebm.minimize(model, sampler=ebm.SimulatedAnnealing(10), n_chains=32),
    "fit": lambda model: functools.partial(ebm.fit, model, some_rows(model, 32), sampler=ebm.CD(), epochs=2),
    "log_partition": lambda model: lambda: ebm.log_partition(model, method="ais", n_sweeps=10, n_chains=32),
    "save, load": lambda model: lambda: reloaded(model),
}


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        ebm.save(model, f"{folder}/model.ebm")
        return ebm.load(f"{folder}/model.ebm")


def resident(measure):
    return int(re.search(rf"{measure}:(.*)kB", Path("/proc/self/status").read_text())[1]) // 1024


def measured(name, calls):
    """`calls` yields a tiny call, a usual one and a large one. Each but the last runs once to compile."""
    row = {"work": name}
    for size, call in zip(("tiny", "usual", "ten times"), calls, strict=True):
        if size != "ten times":
            call()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak, on Linux
        before, watch = resident("VmRSS"), Stopwatch()
        call()
        row[f"{size}, s"], extra = watch.seconds, resident("VmHWM") - before
    return row | {"growth": row["ten times, s"] / row["usual, s"], "extra MiB at ten times": extra}


def models(_):
    """Each verb on each kind of model"""
    for kind, (build, usual) in MODELS.items():
        sizes = [10, usual, 10 * usual]
        yield measured(f"build, {kind}", (functools.partial(build, size) for size in sizes))
        built = list(map(build, sizes))
        for verb, prepare in VERBS.items():
            yield measured(f"{verb}, {kind}", map(prepare, built))


def rows_and_chains(_):
    """Many rows, and many chains"""
    rbm, sparse, likes = restricted(2500), banded(1000), RNG.random((1_000_000, 50)) < 0.2
    few, gaps = restricted(150), np.where(RNG.random((100_000, 12)) < 0.2, np.nan, likes[:100_000, :12])
    jobs = {
        "fit, rows": (lambda n: ebm.fit(rbm, likes[:n], sampler=ebm.PCD(), epochs=1), 100_000),
        "fit, sparse rows": (
            lambda n: ebm.fit(rbm, sp.csr_array(likes[:n]), sampler=ebm.CD(), epochs=1),
            100_000,
        ),
        "fit a DBN, rows": (
            lambda n: ebm.fit(ebm.DBN([50, 50, 50]), likes[:n], sampler=ebm.CD(), epochs=1),
            100_000,
        ),
        "fine_tune, rows": (
            lambda n: ebm.fine_tune(ebm.DBN([50, 50]).autoencoder(), likes[:n], epochs=1),
            100_000,
        ),
        "transform, rows": (lambda n: rbm.transform(likes[:n]), 100_000),
        "log_likelihood, rows": (lambda n: ebm.log_likelihood(few, likes[:n, :12]), 100_000),
        "pseudo_log_likelihood, rows": (lambda n: ebm.pseudo_log_likelihood(rbm, likes[:n]), 10_000),
        "impute, rows": (lambda n: ebm.impute(few, gaps[:n]), 10_000),
        "sample, chains": (lambda n: ebm.sample(sparse, n, n_chains=n, **GIBBS), 1000),
        "sample an RBM, chains": (lambda n: ebm.sample(rbm, n, n_chains=n, **GIBBS), 1000),
        "minimize, chains": (
            lambda n: ebm.minimize(sparse, sampler=ebm.SimulatedAnnealing(10), n_chains=n),
            1000,
        ),
        "default minimize, units": (lambda n: ebm.minimize(banded(10 * n)), 1000),
    }
    for name, (job, usual) in jobs.items():
        yield measured(name, (functools.partial(job, size) for size in (1, usual, 10 * usual)))


def readers_and_adapters(_):
    """Files by their lines, and the adapters"""
    from ebm.ocean import SimulatedAnnealingSampler, to_bqm
    from ebm.sklearn import BernoulliRBM

    def lines(pattern, n):
        return "".join(pattern.format(i=i, j=i + 1, k=i + 2) + "\n" for i in range(1, n + 1))

    files = {
        "a.txt": lambda n: f"{n + 1} {n}\n" + lines("{i} {j} 1", n),
        "a.sparse": lambda n: f"{n + 1} {n}\n" + lines("{i} {j} 1", n),
        "a.qubo": lambda n: f"p qubo 0 {n + 2} 0 {n}\n" + lines("{i} {j} 1", n),
        "a.col": lambda n: f"p edge {n + 1} {n}\n" + lines("e {i} {j}", n),
        "a.cnf": lambda n: f"p cnf {n + 2} {n}\n" + lines("{i} -{j} {k} 0", n),
        "a.uai": lambda n: (
            f"MARKOV\n{n + 2}\n{'2 ' * (n + 2)}\n{n}\n" + lines("2 {i} {j}", n) + lines("4 1 2 2 1", n)
        ),
        "a.csv": lambda n: "a,b,c,d\n" + lines("0,1,0.5,1", n),
    }
    with tempfile.TemporaryDirectory() as folder:

        def reading(name, n):
            (path := Path(folder, name)).write_text(files[name](n))
            return functools.partial(read_table if name == "a.csv" else ebm.read, path)

        for name in files:
            yield measured(f"read {name[1:]}", (reading(name, n) for n in (3, 100_000, 1_000_000)))
    anneal, rbm = SimulatedAnnealingSampler().sample, BernoulliRBM(64, n_iter=1)
    problems = (to_bqm(banded(n)) for n in (10, 10_000, 100_000))
    yield measured(
        "dimod", (functools.partial(anneal, bqm, num_reads=32, num_sweeps=100) for bqm in problems)
    )
    yield measured(
        "scikit-learn", (functools.partial(rbm.fit, RNG.random((n, 64))) for n in (10, 20_000, 200_000))
    )


def small_calls(_):
    """A warm call on a model of 10 units, with default settings, and the import"""
    model = banded(10)
    calls = {
        "sample": lambda: ebm.sample(model),
        "sample, 100 sweeps of Gibbs": lambda: ebm.sample(model, 64, **GIBBS | {"burn_in": 100}),
        "minimize": lambda: ebm.minimize(model),
        "minimize, 100 sweeps of annealing": lambda: ebm.minimize(model, sampler=ebm.SimulatedAnnealing(100)),
        "log_partition": lambda: ebm.log_partition(model),
        "fit, one epoch": functools.partial(
            ebm.fit, model.copy(), some_rows(model), sampler=ebm.CD(), epochs=1
        ),
    }
    for name, call in calls.items():
        yield {"call": name, "ms": 1000 * min(timeit.repeat(call, number=1, repeat=30))}
    script = "import time; began = time.time(); import ebm; ebm.minimize; print(time.time() - began)"
    seconds = min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3))
    yield {"call": "import ebm, and load minimize", "ms": 1000 * seconds}


if __name__ == "__main__":
    warnings.simplefilter("ignore", ebm.ConvergenceWarning)
    run_suite(__doc__, [small_calls, models, rows_and_chains, readers_and_adapters])
