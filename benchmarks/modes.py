"""Approximate methods, forced on models with hidden modes: python -m benchmarks.modes DATA"""

import warnings
from collections import Counter, defaultdict
from unittest import mock

import networkx as nx
import numpy as np

import ebm
from benchmarks.hard_models import hard_model
from benchmarks.harness import run_suite, timed
from benchmarks.inference import CRITICAL_BETA, kaufman_log_partition
from ebm.inference.estimate import ConvergenceWarning

N_MODELS = 300
FIRST_MODEL = 300
"""The methods were tuned on the models before this one."""


def log_z_error(known, seed):
    """The error, its stated standard error, and whether the result is marked converged."""
    estimate = ebm.log_partition(known.model, method="ais", seed=seed)
    return estimate.value - known.log_z, estimate.stderr, estimate.converged


def sampling_error(known, seed):
    """The same for the mean of the samples along the axis on which plain Gibbs chains err most."""
    with mock.patch("ebm.inference.sampling.EXACT_VALUES", 0):
        try:
            samples = ebm.sample(known.model, 2048, seed=seed)
        except ebm.MixingError:
            return np.inf, 0.0, False
    x = known.model.features(samples.states) - known.means
    # The axis comes from other chains, so that it cannot follow the noise of these.
    others = ebm.sample(known.model, 64, burn_in=100, seed=seed + N_MODELS)
    axis = np.linalg.svd(known.model.features(others.states) - known.means, full_matrices=False)[2][0]
    mean = samples.mean(x @ axis)
    return mean.value, mean.stderr, samples.converged


def tally(measure):
    counts = defaultdict(Counter)
    for number in range(FIRST_MODEL, FIRST_MODEL + N_MODELS):
        family, known = hard_model(number)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            seconds, (error, stderr, converged) = timed(lambda k=known, seed=number: measure(k, seed))
        outcome = {
            "Models": 1,
            "Converged": int(converged),
            "Within three standard errors": int(abs(error) <= 3 * stderr),
            "Over five, yet converged": int(converged and abs(error) > 5 * stderr),
            "Seconds": seconds,
        }
        counts[family].update(outcome)
    counts["All"] = {name: sum(own[name] for own in counts.values()) for name in outcome}
    for family, own in counts.items():
        yield {"Family": family} | dict(own)


def log_z(_):
    """log Z by AIS, on 300 models whose answers are exact"""
    return tally(log_z_error)


def samples(_):
    """Default sampling with exact draws ruled out, on the same models"""
    return tally(sampling_error)


def lattices(_):
    """Default sampling of periodic lattices near and below their transitions"""
    ising = ebm.Model.from_networkx(nx.grid_2d_graph(64, 64, periodic=True))
    potts = ebm.Model.from_networkx(nx.grid_2d_graph(24, 24, periodic=True), ebm.Categorical(10))
    for name, model, beta in (
        ("Ising, 64 x 64", ising, CRITICAL_BETA),
        ("Ising, 64 x 64", ising, 0.5),
        ("Potts, 24 x 24, q = 10", potts, 1.45),
    ):
        seconds, energy = timed(lambda model=model, beta=beta: ebm.sample(model, beta=beta, seed=0).mean())
        below, above = (kaufman_log_partition(64, beta + step) for step in (-1e-5, 1e-5))
        yield {
            "Lattice": name,
            "Beta": float(beta),
            "Energy per unit": f"{energy.value / model.n_units:.4f} +- {energy.stderr / model.n_units:.4f}",
            "Exact": f"{(below - above) / 2e-5 / model.n_units:.4f}" if model is ising else "",
            "Seconds": seconds,
        }


if __name__ == "__main__":
    run_suite(__doc__, [log_z, samples, lattices])
