"""Draw overview.png, the README's picture."""

import matplotlib.pyplot as plt
import numpy as np

import ebm
from benchmarks.harness import run_suite
from benchmarks.learning import mnist


def picture(data):
    """The picture"""
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.3), layout="constrained")
    films = [
        [int(mark) for mark in user] for user in ("111000", "101000", "111000", "001110", "001101", "001110")
    ]
    machines = {"A Boltzmann machine": ebm.BoltzmannMachine(6, 3), "A restricted one": ebm.RBM(6, 3)}
    for ax, (title, model) in zip(axes, machines.items(), strict=False):
        ebm.fit(model, films, epochs=500, seed=0)
        ebm.plot.graph(model, legend=False, ax=ax).set_title(title)

    rbm = ebm.RBM(784, 500)
    ebm.fit(rbm, mnist(data)["x_train"], sampler=ebm.PCD(k=5), epochs=15, seed=0)
    digits = ebm.sample(rbm, 36, n_chains=36, burn_in=5000, seed=0)
    ebm.plot.samples(digits, ax=axes[2]).set(title="Samples, after learning MNIST", xlabel="")

    glass = ebm.Model.from_ising(np.zeros(40), np.triu(np.random.default_rng(0).normal(size=(40, 40)), 1))
    ranges = {"descent": (np.inf, np.inf), "annealing": (0.05, 1)}
    runs = {
        name: ebm.trace(glass, sampler=ebm.SimulatedAnnealing(100, own), seed=0)
        for name, own in ranges.items()
    }
    ebm.plot.annealing(runs, ax=axes[3]).set_title("Optimising a spin glass")
    figure.savefig("overview.png", dpi=100)
    yield {"written": "overview.png"}


if __name__ == "__main__":
    run_suite(__doc__, [picture])
