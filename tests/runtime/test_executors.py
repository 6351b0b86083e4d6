"""Work that is shared among an executor's workers gives exactly the local result."""

import json
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
import zoo
from distributed import Client, LocalCluster

import ebm
from ebm.cli import main
from ebm.optimize import sharing
from ebm.optimize.walkers import method as walkers
from ebm.runtime import workers


class Counting(ThreadPoolExecutor):
    n_tasks = 0

    def submit(self, function, *arguments):
        self.n_tasks += function is workers._run
        return super().submit(function, *arguments)


@pytest.fixture
def pool():
    with Counting(3) as executor:
        yield executor
    assert executor.n_tasks > 1


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def glass(n=60, degree=6):
    rng = np.random.default_rng(0)
    edges = nx.random_regular_graph(degree, n, seed=0).edges
    return ebm.Model.from_ising(rng.normal(0, 0.3, n), {edge: rng.normal(0, 0.5) for edge in edges})


def draws(model, n_chains=70, **options):
    options = {"sampler": ebm.Gibbs(), "burn_in": 300, "thin": 3} | options
    return ebm.sample(model, 5 * n_chains, n_chains=n_chains, seed=1, **options).states


@pytest.mark.parametrize("loop", zoo.LOOPS)
@pytest.mark.parametrize("case", [zoo.two_valued, zoo.mixed])
def test_samples_on_every_loop(loop, case, pool, monkeypatch):
    n_chains, model = max(zoo.force(monkeypatch, loop), 2), zoo.tiled(case(loop), 3)
    assert np.array_equal(draws(model, n_chains, executor=pool), draws(model, n_chains))


def test_samples_with_a_clamp_per_row(pool):
    model, clamp = glass(), {0: [1, -1, np.nan], 1: [np.nan, 1, 1]}
    assert np.array_equal(draws(model, 30, clamp=clamp, executor=pool), draws(model, 30, clamp=clamp))


def test_samples_that_are_checked_for_agreement(pool):
    far, near = (ebm.sample(glass(200), 640, seed=0, executor=executor) for executor in (pool, None))
    assert far.converged and np.array_equal(far.states, near.states)


def test_tempering_gives_each_replica_its_own_beta(pool):
    options = {"sampler": ebm.ParallelTempering(sweeps_per_swap=2, n_temperatures=4), "burn_in": 5}
    assert np.array_equal(draws(glass(), 20, executor=pool, **options), draws(glass(), 20, **options))


def test_samples_on_a_gpu(cuda):
    """The simulator can run only one kernel at a time."""
    model, options = zoo.two_valued("sparse").model(), {"device": cuda, "burn_in": 2, "thin": 1}
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(draws(model, 6, executor=pool, **options), draws(model, 6, **options))


@pytest.mark.parametrize("sampler", [ebm.SimulatedAnnealing(50), ebm.PopulationSearch(n_sweeps=200)])
@pytest.mark.parametrize("size", [(300, 6), (420, 200)])
def test_minimize(sampler, size, pool, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_SENT", 0)
    model, options = glass(*size), {"sampler": sampler, "n_chains": 96, "seed": 0}
    far, near = ebm.minimize(model, executor=pool, **options), ebm.minimize(model, **options)
    assert far.state == near.state and np.array_equal(far.chain_energies, near.chain_energies)


def test_a_timed_search_can_be_replayed_without_its_executor(pool):
    far = ebm.minimize(glass(300), time_limit=0.3, executor=pool)
    assert ebm.minimize(glass(300), sampler=far.sampler, seed=far.seed).state == far.state


RNG = np.random.default_rng(0)
PROBLEMS = {
    "tsp": lambda: ebm.problems.tsp(RNG.random((30, 30))),
    "clique": lambda: ebm.problems.clique(nx.gnp_random_graph(60, 0.5, seed=0)),
    "max_sat": lambda: ebm.problems.max_sat(RNG.integers(1, 30, (300, 3)) * RNG.choice([-1, 1], (300, 3))),
    "knapsack": lambda: ebm.problems.knapsack(RNG.integers(1, 99, 30), RNG.integers(1, 99, 30), 500),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_problems(name, pool, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_SENT", 0)
    monkeypatch.setattr(walkers, "UNTIMED_WORK", (1e6, 1e6))
    problem = PROBLEMS[name]()
    far, near = (ebm.minimize(problem, seed=0, n_best=3, executor=executor) for executor in (pool, None))
    assert [each.state for each in far.best] == [each.state for each in near.best]


@pytest.mark.parametrize("build", [glass, lambda: ebm.RBM.from_arrays(RNG.normal(0, 0.3, (9, 7)), 0, 0)])
def test_log_partition(build, pool):
    model, options = build(), {"method": "ais", "n_sweeps": 1500, "seed": 0}
    far, near = ebm.log_partition(model, executor=pool, **options), ebm.log_partition(model, **options)
    assert (far.value, far.stderr) == (near.value, near.stderr)


def test_a_local_function_travels_to_another_process():
    model, depth = ebm.Model(), 0.2
    x = model.add_units("x", 2, ebm.Gaussian())
    model.add_factor(lambda x: depth * (x[0] * x[1] - 1) ** 2, [(x[0], x[1])])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert np.array_equal(draws(model, 4, executor=executor), draws(model, 4))


def test_a_faulty_function_on_a_worker_is_named(pool):
    def broken(x):
        return np.nan if x[0] > 2 else 0.0

    model = ebm.Model()
    model.add_factor(broken, [model.add_units("x", 1, ebm.Gaussian())])
    with pytest.raises(ebm.FactorError, match="broken"):
        draws(model, 4, executor=pool)


@pytest.mark.parametrize("executor", [4, "tcp://127.0.0.1:8786", ThreadPoolExecutor])
def test_anything_else_is_refused(executor):
    with pytest.raises(TypeError, match="executor must be"):
        ebm.sample(glass(), executor=executor)


def test_dask_gets_the_model_once_and_caps_threads(client):
    client.run(lambda: workers._opened.clear())
    before = set(client.cluster.scheduler.task_groups)
    assert np.array_equal(draws(glass(), executor=client.get_executor()), draws(glass()))
    plans = client.run(lambda: [plan.device.n_threads for plan in workers._opened.values()])
    assert [1] in plans.values() and all(threads in ([], [1]) for threads in plans.values())
    counts = client.cluster.scheduler.task_prefixes["bytes"].state_counts
    assert "bytes" not in before and counts["processing"] == 1


def test_the_command_line_takes_a_scheduler(client, tmp_path, capsys):
    ebm.save(glass(), model := tmp_path / "glass.ebm")
    (graph := tmp_path / "ring.txt").write_text("4 4\n1 2 1\n2 3 1\n3 4 1\n4 1 1\n")

    def run(line):
        with pytest.raises(SystemExit, match="0"):
            main([*line.split(), "--seed", "0", "--json"])
        return json.loads(capsys.readouterr().out)

    far = f" --scheduler {client.scheduler.address}"
    for line in (f"sample {model} --burn-in 50", f"score {model} --method ais"):
        assert run(line + far) == run(line)
    assert run(f"solve {graph}{far}")["objective"] == 4


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
def test_a_worker_that_is_killed_costs_only_time(client, monkeypatch):
    model, options = glass(), {"burn_in": 200_000}
    victim, gather, killed = min(client.run(os.getpid).values()), workers.Workers._gather, threading.Event()
    trips = iter(range(10**6))

    def gather_after_a_kill(futures):
        if next(trips) == 3:
            os.kill(victim, signal.SIGKILL)
            killed.set()
        return gather(futures)

    monkeypatch.setattr(workers.Workers, "_gather", staticmethod(gather_after_a_kill))
    assert np.array_equal(draws(model, executor=client, **options), draws(model, **options))
    assert killed.is_set()
