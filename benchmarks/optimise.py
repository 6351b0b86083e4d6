"""`minimize` with default settings, against best known values and against the annealers on PyPI."""

import csv
import functools
import statistics

import numpy as np

import ebm
from benchmarks.harness import run_suite, timed
from ebm.io.formats import read_instance

SEEDS = range(5)


def listed(data):
    with (data / "optimise/best_known.csv").open() as file:
        return {row["name"].removesuffix(".qubo"): row for row in csv.DictReader(file)}


def instance(data, row):
    """The model, and its best known energy."""
    found = read_instance(data / "optimise" / row["file"], maximize=row["file"].startswith("qbsolv"))
    return found.model, float(row["value"]) * (-1 if found.sense == "maximize" else 1)


def gaussian_glass():
    return ebm.Model.from_ising(
        np.zeros(1000), np.triu(np.random.default_rng(0).normal(size=(1000, 1000)), 1)
    )


class Peers:
    """Each peer's lowest energy in about a given time on one thread. Their set-up is not counted."""

    def __init__(self, model):
        import dimod
        import openjij
        from dwave.samplers import SimulatedAnnealingSampler, TabuSampler

        bqm = dimod.BQM.from_ising(*model.to_ising())
        self.tabu = lambda seconds, seed: TabuSampler().sample(bqm, timeout=int(1000 * seconds), seed=seed)
        self.annealers = {
            "dwave SA": lambda n, seed: SimulatedAnnealingSampler().sample(bqm, num_sweeps=n, seed=seed),
            "OpenJij": lambda n, seed: openjij.SASampler().sample(bqm, num_sweeps=n, seed=seed),
        }
        self.rates = {name: self._sweeps_per_second(anneal) for name, anneal in self.annealers.items()}
        # Tabu search holds a dense matrix, and takes longer to fill a large one than it may search.
        self.names = [*self.annealers, *["dwave Tabu"] * (model.n_units <= 3000)]

    @staticmethod
    def _sweeps_per_second(anneal):
        """From a run that is long beside the set-up."""
        set_up, n_sweeps = min(timed(lambda: anneal(10, 0))[0] for _ in range(2)), 500
        while (seconds := timed(functools.partial(anneal, n_sweeps, 0))[0] - set_up) < max(0.5, set_up):
            n_sweeps *= 3
        return n_sweeps / seconds

    def energy(self, name, seconds, seed):
        if name in self.annealers:
            return self.annealers[name](max(1, int(seconds * self.rates[name])), seed).first.energy
        return self.tabu(seconds, seed).first.energy


def ours(model, seconds, seed):
    return ebm.minimize(model, time_limit=seconds, n_threads=1, seed=seed).energy


def against_peers(data):
    """Median energy above the best known: ebm in 0.2 s, the peers in 2 s, all on one thread"""
    rows = listed(data)
    names = [name for name, row in rows.items() if row["file"].startswith("gset")]
    for name in [*names, "t2g20_5555", "ising2.5-300_5555", "bqp1000_1", "Gaussian glass"]:
        model, known = instance(data, rows[name]) if name in rows else (gaussian_glass(), None)
        ours(model, 0.05, 0)
        medians, peers = {"ebm": statistics.median(ours(model, 0.2, seed) for seed in SEEDS)}, Peers(model)
        for peer in peers.names:
            medians[peer] = statistics.median(peers.energy(peer, 2.0, seed) for seed in SEEDS)
        known = known or min(ebm.minimize(model, time_limit=5).energy, *medians.values())
        gaps = dict.fromkeys(["ebm", "dwave SA", "OpenJij", "dwave Tabu"], "-")
        gaps |= {solver: f"{energy - known:,.0f}" for solver, energy in medians.items()}
        verdict = "loss" if medians["ebm"] > min(medians.values()) + 1e-6 else ""
        yield {"instance": name, "best known": abs(known), **gaps, "": verdict}


def _to_best_known(data, folders, seconds):
    for name, row in listed(data).items():
        if row["file"].split("/")[0] in folders:
            model, known = instance(data, row)
            best = ebm.minimize(model, time_limit=seconds, target=known, seed=0)
            short = best.energy - known
            yield {
                "instance": name,
                "best known": abs(known),
                "short by": f"{short:g}",
                "found after (s)": best.trace[-1, 0],
            }


def one_minute(data):
    """Gset and K2000 in at most 60 s"""
    return _to_best_known(data, ("gset", "k2000"), 60)


def five_seconds(data):
    """Biq Mac, qbsolv and QPLIB in at most 5 s"""
    return _to_best_known(data, ("biqmac_mc", "biqmac_bqp", "qbsolv", "qplib"), 5)


def curves(data):
    """Percent above the best known against time, median of 3 seeds, one thread; plotted in quality.png"""
    import matplotlib.pyplot as plt

    rows, colours = (
        listed(data),
        {"ebm": "#0072B2", "dwave SA": "#E69F00", "OpenJij": "#009E73", "dwave Tabu": "#CC79A7"},
    )
    figure, axes = plt.subplots(1, 4, figsize=(12, 3.2), layout="constrained", sharey=True)
    for ax, name in zip(axes, ("G18", "G22", "G63", "G81"), strict=True):
        (model, known), times = instance(data, rows[name]), (0.02, 0.06, 0.2, 0.6, 2.0)
        peers = Peers(model)
        for solver, marker in zip(["ebm", *peers.names], "os^v", strict=False):
            runs = [
                [ours(model, t, s) if solver == "ebm" else peers.energy(solver, t, s) for s in range(3)]
                for t in times
            ]
            gaps = 100 * (np.median(runs, axis=1) - known) / abs(known)
            ax.plot(times, gaps, marker=marker, color=colours[solver], label=solver, clip_on=False)
            yield {"instance": name, "solver": solver} | {
                f"{t} s": float(gap) for t, gap in zip(times, gaps, strict=True)
            }
        ax.set(title=name, xscale="log", xlabel="seconds")
        ax.set_yscale("symlog", linthresh=0.01)
    axes[0].set(ylabel="% short of the best known cut", ylim=(0, None))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig("quality.png", dpi=100)


if __name__ == "__main__":
    run_suite(__doc__, [against_peers, one_minute, five_seconds, curves])
