"""`minimize` with default settings, against best known values and against the annealers on PyPI."""

import csv
import functools
import statistics
import time

import numpy as np

import ebm
from benchmarks.harness import SEEDS, run_suite, timed
from ebm.io.formats import read_instance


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


def dense_qubo(size, is_whole=True):
    rng = np.random.default_rng(0)
    return rng.integers(-100, 101, (size, size)).astype(float) if is_whole else rng.normal(size=(size, size))


def qubo_energy(model, state):
    """From the model's list of terms, without its own evaluator."""
    Q, offset = model.to_qubo()
    return offset + sum(cost for (a, b), cost in Q.items() if state[a] > 0 and state[b] > 0)


def qubos_against_peers(data):
    """Median energy on QUBOs with fields or penalties: ebm in 0.1 s, the peers in 1 s, all on one thread"""
    rows = listed(data)
    for name in ("C500-9", "R_1000_005_1", "frb45-21-3", "a51", "labs020", "ms_04_050_001", "portfolio_a010"):
        model = ebm.read(data / "optimise" / rows[name]["file"])
        ours(model, 0.05, 0)
        found = [ebm.minimize(model, time_limit=0.1, n_threads=1, seed=seed) for seed in SEEDS]
        medians = {"ebm": statistics.median(qubo_energy(model, best.state) for best in found)}
        peers = Peers(model)
        medians |= {
            peer: statistics.median(peers.energy(peer, 1.0, s) for s in SEEDS) for peer in peers.names
        }
        cells = dict.fromkeys(["ebm", "dwave SA", "OpenJij", "dwave Tabu"], "-")
        cells |= {solver: f"{energy:,.0f}" for solver, energy in medians.items()}
        verdict = "loss" if medians["ebm"] > min(medians.values()) + 1e-6 else ""
        yield {"instance": name, "best known": rows[name]["value"], **cells, "": verdict}


def numpy_tabu(Q, seconds, seed):
    """The lowest energy of a plain tabu search. Its set-up is not counted."""
    rng, pairs = np.random.default_rng(seed), (Q + Q.T).astype(np.float32)
    np.fill_diagonal(pairs, 0)
    gains, signs, free_at = Q.diagonal().astype(np.float32), np.ones(len(Q), np.float32), np.zeros(len(Q))
    energy, lowest, best, move, until = 0.0, 0.0, signs.copy(), 0, time.perf_counter() + seconds
    while time.perf_counter() < until:
        costs, move = signs * gains, move + 1
        bit = np.where(free_at > move, np.inf, costs).argmin()
        energy += float(costs[bit])
        gains += signs[bit] * pairs[bit]
        signs[bit], free_at[bit] = -signs[bit], move + len(Q) // 100 + rng.integers(10)
        if energy < lowest:
            lowest, best = energy, signs.copy()
    return (best < 0) @ Q @ (best < 0)


def dense(data):
    """Median energy of a dense QUBO of 5,000 bits in 0.5 s"""
    for is_whole in (True, False):
        model = ebm.Model.from_qubo(Q := dense_qubo(5000, is_whole))
        ebm.minimize(model, time_limit=0.5)
        runs = [timed(functools.partial(ebm.minimize, model, time_limit=0.5, seed=seed)) for seed in SEEDS]
        yield {
            "costs": "whole" if is_whole else "real",
            "longest run (s)": max(seconds for seconds, _ in runs),
            "ebm": statistics.median(best.states[0] @ Q @ best.states[0] for _, best in runs),
            "NumPy tabu": statistics.median(numpy_tabu(Q, 0.5, seed) for seed in SEEDS),
        }


def hard_zeros(data):
    """pedigree9, whose least energy is 282.997"""
    model = ebm.read(data / "optimise/uai/pedigree9.uai.xz")
    for seconds in (None, 1, 5):
        found = [ebm.minimize(model, time_limit=seconds, seed=seed) for seed in SEEDS]
        energies = [model.energy(best.state) for best in found]
        median, worst = f"{statistics.median(energies):.3f}", f"{max(energies):.3f}"
        yield {"time limit": seconds or "none", "median": median, "worst": worst}


def time_limits(data):
    """The longest run, as a multiple of its time limit. The suite fails above 1.1"""
    files = (
        "gset/G22.txt",
        "gset/G81.txt",
        "k2000/WK2000_1.rud.xz",
        "qbsolv/a51.qubo.xz",
        "uai/pedigree9.uai.xz",
    )
    files += ("qoblib/frb45-21-3.qs.xz", "qoblib/uqo_a050_t10_s00_b020_l0.0001.qs.xz", "tsplib/kroA200.tsp")
    late = []
    for name in (*files, "dense QUBO"):
        model = ebm.read(data / "optimise" / name) if name in files else ebm.Model.from_qubo(dense_qubo(5000))
        ratios = {}
        for limit in (0.5, 2.0):
            runs = [
                timed(functools.partial(ebm.minimize, model, time_limit=limit, seed=seed)) for seed in SEEDS
            ]
            ratios[f"{limit} s"] = max(seconds - best.compile_seconds for seconds, best in runs) / limit
        if max(ratios.values()) > 1.1:
            late.append(name)
        yield {"instance": name, **ratios}
    if late:
        raise SystemExit(f"More than 10% late: {', '.join(late)}")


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
    run_suite(
        __doc__,
        [
            against_peers,
            qubos_against_peers,
            dense,
            hard_zeros,
            one_minute,
            five_seconds,
            curves,
            time_limits,
        ],
    )
