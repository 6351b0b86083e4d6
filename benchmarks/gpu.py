"""The CUDA kernels beside their peers, on one card. Run `python -m benchmarks.gpu DATA`.

It needs PyTorch, JAX with CUDA, THRML and simulated-bifurcation, and takes under eight minutes.
"""

import csv
import functools
import math
import os
import statistics
from dataclasses import dataclass

import networkx as nx
import numpy as np

import ebm
from benchmarks.gibbs_peers import our_gibbs, peer_gibbs, spin_glass, spin_model
from benchmarks.harness import race, run_suite, timed

N_TRIALS, GAP = 3, 1e-3


@dataclass(frozen=True)
class Suite:
    """The sizes of the runs. Smaller ones, on the CPU, try the suite out."""

    device: str = "cuda"
    n_units: int = 10_000
    n_chains: int = 4096
    n_sweeps: int = 10_000
    n_rows: int = 60_000
    epochs: int = 3
    graphs: tuple[str, ...] = ("G22", "K2000")
    n_replicas: int = 256
    seconds_per_trial: float = 10.0

    def gibbs(self, _):
        """Gibbs sampling at degree 6, Gaussian weights (goal: 100 updates per ns, and 2x)"""
        edges, weights = spin_glass(nx.random_regular_graph(6, self.n_units, seed=0))
        model, sizes = spin_model(edges, weights), (self.n_chains, self.n_sweeps)
        sides = {
            "ebm": our_gibbs(model, *sizes, device=self.device),
            "THRML": peer_gibbs("thrml", edges, weights, *sizes),
        }
        results = race(sides, rounds=2)
        for side, (seconds, states) in results.items():
            yield {
                "Sampler": side,
                "Updates per ns": self.n_units * math.prod(sizes) / seconds / 1e9,
                "Mean energy": float(model.energy(states[:256]).mean()),
                "Ratio to THRML": results["THRML"][0] / seconds,
            }

    def rbm(self, data):
        """RBM 784 x 500 on binarised MNIST, PCD-1 (goal: 2x)"""
        rows = np.load(data / "learn" / "mnist_random_binarized.npz")["x_train"][: self.n_rows]
        for batch_size in (100, 1000):
            whole = rows[: len(rows) - len(rows) % batch_size].astype(np.float32)
            sides = {"ebm": self._our_pcd, "PyTorch": self._torch_pcd}
            for train in sides.values():
                train(whole[:batch_size], batch_size)
            calls = {side: functools.partial(train, whole, batch_size) for side, train in sides.items()}
            (ours, _), (theirs, _) = race(calls, rounds=2).values()
            n_rows = self.epochs * len(whole)
            speeds = {"ebm, rows/s": n_rows / ours, "PyTorch, rows/s": n_rows / theirs}
            yield {"Batch": batch_size, **speeds, "Ratio": theirs / ours}

    def _our_pcd(self, rows, batch_size):
        plain = {"optimizer": ebm.SGD(), "learning_rate": 0.02, "centre": False, "shuffle": False}
        options = {"epochs": self.epochs, "batch_size": batch_size, "device": self.device, "seed": 0}
        ebm.fit(ebm.RBM(rows.shape[1], 500), rows, sampler=ebm.PCD(1), progress=False, **plain, **options)

    def _torch_pcd(self, rows, batch_size):
        import torch

        def toss(probabilities):
            return (torch.rand_like(probabilities) < probabilities).float()

        with torch.device(self.device), torch.inference_mode():
            batches, rate = torch.as_tensor(rows).split(batch_size), 0.02 / batch_size
            weights, hidden = 0.01 * torch.randn(rows.shape[1], 500), torch.zeros(batch_size, 500)
            visible_bias, hidden_bias = torch.zeros(rows.shape[1]), torch.zeros(500)
            for batch in batches * self.epochs:
                under_data = torch.addmm(hidden_bias, batch, weights).sigmoid_()
                visible = toss(torch.addmm(visible_bias, hidden, weights.T).sigmoid_())
                under_model = torch.addmm(hidden_bias, visible, weights).sigmoid_()
                hidden = toss(under_model)
                weights.addmm_(
                    torch.cat([batch, visible]).T, torch.cat([under_data, -under_model]), alpha=rate
                )
                visible_bias.add_((batch - visible).sum(0), alpha=rate)
                hidden_bias.add_((under_data - under_model).sum(0), alpha=rate)
            return weights.cpu()

    def annealing(self, data):
        """Median time of the shortest run that comes within 0.1% of the best known cut (goal: 2x)"""
        with (data / "optimise" / "best_known.csv").open() as file:
            known = {row["name"]: row for row in csv.DictReader(file)}
        for name in self.graphs:
            path = data / "optimise" / known[name]["file"]
            first, second, weights = np.loadtxt(path, skiprows=1, dtype=int).T
            couplings = np.zeros((max(first.max(), second.max()),) * 2)
            couplings[np.minimum(first, second) - 1, np.maximum(first, second) - 1] = weights
            # A cut is half of the total weight less half of the Ising energy.
            target = weights.sum() - 2 * (1 - GAP) * float(known[name]["value"])
            model = ebm.Model.from_ising(np.zeros(len(couplings)), couplings)
            ours = self._time_to(target, functools.partial(self._anneal, model))
            theirs = min(
                self._time_to(target, functools.partial(self._bifurcate, couplings, mode))
                for mode in ("ballistic", "discrete")
            )
            yield {"Graph": name, "ebm, s": ours, "simulated-bifurcation, s": theirs, "Ratio": theirs / ours}

    def _time_to(self, target, solve):
        """Each trial doubles its number of steps until it succeeds, or has spent its time."""

        def trial(seed):
            n_steps, spent = 64, 0.0
            while spent < self.seconds_per_trial / 2:
                seconds, energy = timed(functools.partial(solve, n_steps, seed))
                if energy <= target:
                    return seconds
                n_steps, spent = 2 * n_steps, spent + seconds
            return math.inf

        solve(64, 0)
        return statistics.median(map(trial, range(N_TRIALS)))

    def _anneal(self, model, n_sweeps, seed):
        options = {"n_chains": self.n_replicas, "seed": seed, "device": self.device, "progress": False}
        return ebm.minimize(model, sampler=ebm.SimulatedAnnealing(n_sweeps), **options).energy

    def _bifurcate(self, couplings, mode, n_steps, seed):
        import simulated_bifurcation
        import torch

        torch.manual_seed(seed)
        _, energy = simulated_bifurcation.minimize(
            torch.as_tensor(couplings, dtype=torch.float32),
            domain="spin",
            agents=self.n_replicas,
            max_steps=n_steps,
            mode=mode,
            early_stopping=False,
            device=self.device,
            verbose=False,
        )
        return float(energy)


if __name__ == "__main__":
    # JAX would otherwise take three quarters of the card for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    suite = Suite()
    run_suite(__doc__, [suite.gibbs, suite.rbm, suite.annealing])
