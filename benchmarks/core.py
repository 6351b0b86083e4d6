"""The sweep kernels beside their peers. Run `python -m benchmarks.core DATA`; it takes about six minutes.

Models are built before the clock starts, for every side. Mean energies are shown, so that
it is plain that all sides did the same work.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile

import networkx as nx
import numpy as np
import scipy.sparse as sp

import ebm
from benchmarks.gibbs_peers import our_gibbs, peer_gibbs, spin_glass, spin_model
from benchmarks.harness import race, run_suite, timed

GRAPHS = "G1", "G22", "G55", "G81"
BETA_RANGE, N_SWEEPS = (0.1, 3.0), 1000


def gset(data, name, *, gaussian=False):
    """A graph's Ising couplings, with its own weights or with Gaussian ones."""
    path = data / "optimise" / "gset" / f"{name}.txt"
    n_units = int(path.read_text().split(maxsplit=1)[0])
    first, second, weights = np.loadtxt(path, skiprows=1, dtype=int).T
    weights = np.random.default_rng(0).normal(size=weights.size) if gaussian else weights.astype(float)
    return sp.coo_array((weights, (first - 1, second - 1)), shape=(n_units, n_units))


def our_annealer(couplings, n_chains, n_threads=1):
    model = ebm.Model.from_ising(np.zeros(couplings.shape[0]), couplings)

    def anneal(n_sweeps):
        sampler = ebm.SimulatedAnnealing(n_sweeps=n_sweeps, beta_range=BETA_RANGE)
        options = {"n_chains": n_chains, "n_threads": n_threads, "seed": 0, "progress": False}
        return ebm.minimize(model, sampler=sampler, **options).chain_energies

    return anneal


def anneal_all(name, couplings, n_chains, n_sweeps, rounds):
    """One row: every annealer on one thread, through the same geometric schedule."""
    import dimod
    import openjij
    from dwave.samplers import SimulatedAnnealingSampler

    entries = couplings.row, couplings.col, couplings.data
    problem = dimod.BQM.from_numpy_vectors(np.zeros(couplings.shape[0]), entries, 0.0, "SPIN")
    is_sparse = couplings.nnz < couplings.shape[0] ** 2 / 4
    own_form = openjij.BinaryQuadraticModel(
        dict(problem.linear), dict(problem.quadratic), 0.0, "SPIN", sparse=is_sparse
    )
    hot, cold = BETA_RANGE

    def with_openjij(n_sweeps):
        options = {"num_sweeps": n_sweeps, "num_reads": n_chains, "sparse": is_sparse}
        return openjij.SASampler().sample(own_form, beta_min=hot, beta_max=cold, **options).record.energy

    def with_dwave(n_sweeps):
        options = {"num_sweeps": n_sweeps, "num_reads": n_chains, "seed": 0}
        return SimulatedAnnealingSampler().sample(problem, beta_range=BETA_RANGE, **options).record.energy

    sides = {"ebm": our_annealer(couplings, n_chains), "OpenJij": with_openjij, "dwave": with_dwave}
    sides["ebm"](2)
    results = race({side: functools.partial(call, n_sweeps) for side, call in sides.items()}, rounds)
    return compared({"Model": name, "Chains": n_chains}, results, couplings.shape[0] * n_chains * n_sweeps)


def compared(row, results, n_updates, energy=np.asarray):
    ours, *peers = (seconds for seconds, _ in results.values())
    row |= {f"{side}, M updates/s": n_updates / seconds / 1e6 for side, (seconds, _) in results.items()}
    row["Mean energies"] = " / ".join(f"{energy(result).mean():,.0f}" for _, result in results.values())
    return row | {"Ratio to the faster": min(peers) / ours}


def over_gset(data, n_chains, n_sweeps, rounds, *, gaussian=False):
    rows = []
    for name in GRAPHS:
        rows.append(anneal_all(name, gset(data, name, gaussian=gaussian), n_chains, n_sweeps, rounds))
        yield rows[-1]
    mean = statistics.geometric_mean(row["Ratio to the faster"] for row in rows)
    yield dict.fromkeys(rows[0], "") | {"Model": "Geometric mean", "Ratio to the faster": mean}


def annealing(data):
    """Annealing, 64 chains, one thread (goal: 15x)"""
    yield from over_gset(data, 64, N_SWEEPS, rounds=1)


def gaussian_weights(data):
    """The same with Gaussian weights (goal: 8x)"""
    yield from over_gset(data, 64, N_SWEEPS, rounds=1, gaussian=True)


def one_chain(data):
    """Annealing, one chain (goal: 2.5x)"""
    yield from over_gset(data, 1, 3 * N_SWEEPS, rounds=2)


def dense(_):
    """Annealing a dense Gaussian glass of 1,000 spins, one thread (goal: 3x)"""
    couplings = sp.coo_array(np.triu(np.random.default_rng(0).normal(0, 1000**-0.5, (1000, 1000)), 1))
    yield anneal_all("Dense glass", couplings, 1, 3 * N_SWEEPS, rounds=2)
    yield anneal_all("Dense glass", couplings, 64, N_SWEEPS // 4, rounds=1)


def gibbs_all(name, model, scopes, weights, n_chains, n_sweeps, peers):
    sides = {"ebm": our_gibbs(model, n_chains, n_sweeps)}
    sides |= {peer: peer_gibbs(peer.lower(), scopes, weights, n_chains, n_sweeps) for peer in peers}
    n_updates = model.n_units * n_chains * n_sweeps
    return compared({"Model": name, "Chains": n_chains}, race(sides, rounds=2), n_updates, model.energy)


def gibbs(_):
    """Gibbs sampling, all cores (goal: 8x with 64 chains, 2x with one)"""
    graphs = {
        "64 x 64 lattice": nx.grid_2d_graph(64, 64, periodic=True),
        "10,000 units of degree 6": nx.random_regular_graph(6, 10_000, seed=0),
    }
    for name, graph in graphs.items():
        edges, weights = spin_glass(graph)
        for n_chains, n_sweeps in ((64, 500), (1, 5000)):
            model = spin_model(edges, weights)
            yield gibbs_all(name, model, edges, weights, n_chains, n_sweeps, ["hamon", "THRML"])


def three_body(_):
    """Gibbs sampling under a three-body factor, all cores (goal: 3x)"""
    rng = np.random.default_rng(0)
    scopes = np.array([rng.choice(10_000, 3, replace=False) for _ in range(10_000)])
    model = ebm.Model()
    model.add_units("s", range(scopes.max() + 1), ebm.Spin())
    model.add_factor(lambda x, w: -w[0] * x[0] * x[1] * x[2], scopes.tolist(), params=[0.5])
    yield gibbs_all("10,000 units and scopes", model, scopes, np.full(len(scopes), 0.5), 64, 500, ["THRML"])


def threads(data):
    """Two threads against one (goal: 1.8x), the best of many turns, as a shared host lends cores unevenly"""
    glass = spin_model(*spin_glass(nx.random_regular_graph(6, 10_000, seed=0)))
    runs = {
        "Annealing G22": lambda n: functools.partial(our_annealer(gset(data, "G22"), 64, n), 15_000),
        "Gibbs, degree 6": lambda n: our_gibbs(glass, 64, 4000, n_threads=n),
    }
    for name, run in runs.items():
        (one, _), (two, _) = race({1: run(1), 2: run(2)}, rounds=8).values()
        yield {"Work": name, "One thread, s": one, "Two threads, s": two, "Ratio": one / two}


LARGE_MODEL = """
import json, re, time, numpy as np, ebm
options = dict(sampler=ebm.Gibbs(), n_chains={n_chains}, burn_in=0, thin=1)
def run(n):
    rng = np.random.default_rng(0)
    first, band = np.arange(3 * n) // 3, n // 7
    second = (first + rng.integers(1, band, size=3 * n) + np.arange(3 * n) % 3 * band) % n
    edges = rng.permutation(n)[np.column_stack([first, second])]
    del first, second
    weights, began = rng.normal(size=3 * n), time.perf_counter()
    model = ebm.Model()
    model.connect(model.add_units("s", n, ebm.Spin()), edges=edges, weights=weights)
    ebm.sample(model, {n_chains}, **options)
    return time.perf_counter() - began
run(1000)
seconds = run(1_000_000)
# Unlike getrusage, this leaves out the peak of the parent process.
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(json.dumps([seconds, int(peak) / 1024]))
"""
SMALL_SOLVE = "import ebm; ebm.minimize(ebm.Model.from_ising({}, {(0, 1): 1, (1, 2): -1, (0, 2): 1}))"


def in_new_process(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout


def large_model(_):
    """Building, planning and one sweep of 1M units and 3M edges (goal: 5 s and 1 GB)"""
    for n_chains in (1, 64):
        seconds, mebibytes = json.loads(in_new_process(LARGE_MODEL.format(n_chains=n_chains)))
        yield {"Chains": n_chains, "Seconds": seconds, "Peak memory of the process, MiB": mebibytes}


def start_up(_):
    """A small solve in a new process (goal: 15 s at first use, then 2 s)"""
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("empty", "warm"):
            seconds, _ = timed(lambda: in_new_process(SMALL_SOLVE, NUMBA_CACHE_DIR=folder))
            yield {"Cache": cache, "Seconds": seconds}


if __name__ == "__main__":
    parts = annealing, gaussian_weights, one_chain, dense, gibbs, three_body, threads, large_model, start_up
    run_suite(__doc__, parts)
