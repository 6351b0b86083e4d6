"""Two one-thread Dask workers against one, on this machine."""

import contextlib
import functools

import networkx as nx
import numpy as np
from distributed import Client, LocalCluster

import ebm
from benchmarks.harness import race, run_suite


def two_workers(_):
    """Seconds for a fixed amount of work, which gives the same result on both"""
    rng, edges = np.random.default_rng(0), nx.random_regular_graph(6, 5000, seed=0).edges
    model = ebm.Model.from_ising({}, {edge: rng.normal(0, 0.4) for edge in edges})
    jobs = {
        "sample": lambda n, **place: ebm.sample(model, 64, burn_in=n, **place).states.tobytes(),
        "minimize": lambda n, **place: ebm.minimize(model, sampler=ebm.SimulatedAnnealing(n), **place).energy,
        "log_partition": lambda n, **place: ebm.log_partition(model, n_sweeps=n // 3, **place).value,
    }
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(LocalCluster(n_workers=n, **options)) for n in (1, 2)]
        clients = [stack.enter_context(Client(cluster)) for cluster in clusters]
        for name, job in jobs.items():
            race({client: functools.partial(job, 300, executor=client) for client in clients}, rounds=1)
            calls = {client: functools.partial(job, 80_000, seed=0, executor=client) for client in clients}
            (one, first), (two, second) = race(calls, rounds=2).values()
            yield {"verb": name, "one worker": one, "two": two, "ratio": one / two, "same": first == second}


if __name__ == "__main__":
    run_suite(__doc__, [two_workers])
