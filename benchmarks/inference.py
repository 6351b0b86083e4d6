"""How near the estimators, samplers and fits come to known answers: python -m benchmarks.inference DATA"""

import csv
import itertools
import re

import networkx as nx
import numpy as np
from scipy.special import logsumexp

import ebm
from benchmarks.harness import run_suite, timed

CRITICAL_BETA = np.log(1 + np.sqrt(2)) / 2
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY-"


def rbm(data):
    """An MNIST RBM with 500 hidden units, default settings"""
    saved = np.load(data / "learn" / "rbm_CD25_500.npz")
    model = ebm.RBM.from_arrays(saved["W"], saved["vbias"], saved["hbias"])
    test = np.load(data / "learn" / "mnist_random_binarized.npz")["x_test"]
    for name, published, call in (
        ("log Z", "451.28", lambda: ebm.log_partition(model, seed=0)),
        ("Test log-likelihood", "-86.35", lambda: ebm.log_likelihood(model, test, seed=1)),
    ):
        seconds, estimate = timed(call)
        yield {"Quantity": name, "Published": published, "Estimate": estimate, "Seconds": seconds}


def uai(data):
    """Exact log Z of UAI competition networks"""
    with (data / "optimise" / "best_known.csv").open() as file:
        known = [row for row in csv.reader(file) if row[1].endswith(".uai")]
    for name, path, _, value, *_ in known:
        file, evidence = data / "optimise" / path, data / "optimise" / f"{path}.evid"
        clamp = ebm.read(evidence) if evidence.exists() else None
        seconds, estimate = timed(
            lambda file=file, clamp=clamp: ebm.log_partition(ebm.read(file), clamp=clamp)
        )
        error = abs(estimate.value / float(value) - 1)
        yield {"File": name, "Method": estimate.method, "Relative error": error, "Seconds": seconds}


def random_model(rng):
    """A model that exact inference can still solve: dense, two-layered, a lattice, Potts or three-body."""
    model, family, strength = ebm.Model(), rng.integers(5), rng.uniform(0.5, 2.5)
    if family == 0:
        units = model.add_units("s", 20, ebm.Spin())
        model.connect(edges=list(itertools.combinations(units, 2)))
    elif family == 1:
        model.connect(model.add_units("v", 60), model.add_units("h", 14, hidden=True))
    elif family == 2:
        grid = nx.grid_2d_graph(10, 10)
        model.add_units("s", list(grid), ebm.Spin())
        model.connect(edges=grid.edges)
    elif family == 3:
        grid = nx.grid_2d_graph(5, 8)
        model.add_units("s", list(grid), ebm.Categorical(4))
        model.connect(edges=grid.edges)
    else:
        units = model.add_units("s", 18, ebm.Spin())
        scopes = [[units[i] for i in rng.choice(18, 3, replace=False)] for _ in range(18)]
        model.add_factor(np.zeros((2, 2, 2)), scopes)
    scale = strength * (0.22, 0.4, 0.5, 0.8, 0.5)[family]
    for term in model.terms:
        term.parameters = rng.normal(0, scale, term.parameters.shape)
    return model


def calibration(_):
    """AIS on 100 random models whose log Z is known"""
    rng = np.random.default_rng(0)
    models = [random_model(rng) for _ in range(100)]
    truths = np.array([ebm.exact.log_partition(model) for model in models])
    seconds, found = timed(lambda: [ebm.log_partition(m, method="ais", seed=i) for i, m in enumerate(models)])
    errors, stderrs = truths - [e.value for e in found], np.array([e.stderr for e in found])
    yield {
        "Within two standard errors": int((np.abs(errors) <= 2 * stderrs).sum()),
        "Median standard error": float(np.median(stderrs)),
        "Largest error": float(np.abs(errors).max()),
        "Seconds": seconds,
    }


def kaufman_log_partition(side, beta):
    """log Z of a periodic square Ising lattice of even `side` (Kaufman, 1949)."""
    gamma = np.arccosh(
        np.cosh(2 * beta) ** 2 / np.sinh(2 * beta) - np.cos(np.pi * np.arange(1, 2 * side) / side)
    )
    halves = side / 2 * np.r_[2 * beta + np.log(np.tanh(beta)), gamma]
    terms = [2 * function(halves[odd::2]) for odd in (0, 1) for function in (np.cosh, np.sinh)]
    with np.errstate(divide="ignore"):
        total = logsumexp(np.log(np.abs(terms)).sum(axis=1), b=np.sign(terms).prod(axis=1))
    return total + side**2 / 2 * np.log(2 * np.sinh(2 * beta)) - np.log(2)


def lattice(_):
    """A 32 x 32 periodic Ising lattice against Kaufman's solution"""
    model = ebm.Model.from_networkx(nx.grid_2d_graph(32, 32, periodic=True))
    for temperature in (0.8, 1.0, 1.2):
        beta, step = CRITICAL_BETA / temperature, 1e-5
        energy = (kaufman_log_partition(32, beta - step) - kaufman_log_partition(32, beta + step)) / (
            2 * step
        )
        for name, truth, call in (
            ("Energy", energy, lambda beta=beta: ebm.sample(model, beta=beta, seed=0).mean()),
            (
                "log Z",
                kaufman_log_partition(32, beta),
                lambda beta=beta: ebm.log_partition(model, beta=beta, seed=0),
            ),
        ):
            seconds, found = timed(call)
            yield {
                "T / Tc": temperature,
                "Quantity": name,
                "Exact": f"{truth:.2f}",
                "Estimate": f"{found.value:.2f} +- {found.stderr:.2f}",
                "Standard errors off": float(abs(found.value - truth) / found.stderr),
                "Standard error, %": float(100 * found.stderr / abs(truth)),
                "Seconds": seconds,
            }


def connected_correlations(sequences):
    """``P(a at i, b at j) - P(a at i) P(b at j)`` for all sites i < j."""
    one_hot = np.eye(len(AMINO_ACIDS), dtype=np.float32)[sequences].reshape(len(sequences), -1)
    site = np.arange(one_hot.shape[1]) // len(AMINO_ACIDS)
    return np.cov(one_hot.T)[site[:, None] < site]


def potts(data):
    """A Potts model fitted to the WW domain, default settings"""
    records = (data / "learn" / "WW_domain_MSA.fasta").read_text()
    letters = ["".join(record.split()) for record in re.split(r">.*", records)[1:]]
    sequences = np.array([[AMINO_ACIDS.find(a) % len(AMINO_ACIDS) for a in row] for row in letters])
    model = ebm.BoltzmannMachine(sequences.shape[1], units=ebm.Categorical(len(AMINO_ACIDS)))
    fit_seconds, _ = timed(lambda: ebm.fit(model, sequences, seed=0))
    sample_seconds, samples = timed(lambda: ebm.sample(model, 20_000, seed=0))
    pearson = np.corrcoef(connected_correlations(sequences), connected_correlations(samples.states))[0, 1]
    yield {"Pearson": float(pearson), "Seconds to fit": fit_seconds, "Seconds to sample": sample_seconds}


def planted(_):
    """Couplings of a planted 50-spin model, from 100,000 samples with 20% of the values missing"""
    rng, pairs = np.random.default_rng(0), np.triu_indices(50, 1)
    couplings = np.triu(rng.normal(0, 50**-0.5, (50, 50)), 1)
    truth = ebm.Model.from_ising(rng.normal(0, 0.1, 50), -couplings)
    rows = ebm.sample(truth, 100_000, seed=0).states.astype(np.float32)
    rows[rng.random(rows.shape) < 0.2] = np.nan
    model = ebm.BoltzmannMachine(50, units=ebm.Spin())
    seconds, _ = timed(lambda: ebm.fit(model, rows, seed=0))
    found = model.terms[-1].parameters[pairs]
    yield {"Correlation": float(np.corrcoef(found, couplings[pairs])[0, 1]), "Seconds to fit": seconds}


if __name__ == "__main__":
    run_suite(__doc__, [rbm, uai, calibration, lattice, potts, planted])
