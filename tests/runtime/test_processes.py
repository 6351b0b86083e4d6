"""Threads, forks, Ctrl-C and the cache of compiled kernels."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zoo

import ebm
from ebm.kernels.cpu import device as cpu

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

RING = """
import ebm, numpy as np
model = ebm.Model.from_ising({}, {(i, (i + 1) % 500): np.sin(i) for i in range(500)})
def solve(n_sweeps=200, **options):
    return ebm.minimize(model, sampler=ebm.SimulatedAnnealing(n_sweeps), seed=0, n_threads=2, **options)
"""


def output_of(script, **options):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_solves_in_several_threads_at_once(monkeypatch):
    monkeypatch.setattr(cpu, "THREAD_WORK", 1)
    model, handler = zoo.tiled(zoo.two_valued("lanes"), 50), signal.getsignal(signal.SIGINT)

    def work(_):
        best = ebm.minimize(model, sampler=ebm.SimulatedAnnealing(100), seed=0, n_threads=2)
        return best.state, ebm.sample(model, 64, burn_in=100, seed=0, n_threads=2).states.tolist()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(8)))
    assert results == [work(None)] * 8
    assert signal.getsignal(signal.SIGINT) is handler


@posix_only
def test_a_solve_in_a_forked_child():
    script = """
import os, sys
expected = solve().state
if not (child := os.fork()):
    os._exit(solve().state != expected)
print(os.waitpid(child, 0)[1], solve().state == expected)
"""
    assert output_of(RING + script) == "0 True"


@posix_only
@pytest.mark.parametrize(
    ("call", "afterwards"),
    [
        ("solve(10**10)", "model.energy(stop.best.state) == stop.best.energy"),
        ("ebm.sample(model, 64, burn_in=10**10, n_threads=2)", "True"),
    ],
)
def test_ctrl_c_returns_control_at_once(call, afterwards):
    """The delay is the child's processor time, which a busy machine does not stretch."""
    script = f"""
import signal, time
solve(), ebm.sample(model, 64, burn_in=1)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print("running", flush=True)
    began = time.process_time()
    {call}
except KeyboardInterrupt as stop:
    print({afterwards}, time.process_time() - began)
"""
    with subprocess.Popen([sys.executable, "-c", RING + script], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            began = time.perf_counter()
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            waited = time.perf_counter() - began
            is_sound, worked = child.communicate(timeout=60)[0].split()
        finally:
            child.kill()
    assert is_sound == "True" and float(worked) < 2 * (waited + 1)


COUNT_COMPILATIONS = """
from numba.core import event
import ebm
with event.install_recorder("numba:compile") as compilations:
    states = ebm.sample(ebm.RBM(30, 1), 1, n_chains=1, burn_in=0, seed=0).states
print(len(compilations.buffer) > 0, *states[0], sep="")
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the package with no cache, and a function that runs a script on it."""
    shutil.copytree(Path(ebm.__file__).parent, tmp_path / "ebm", ignore=shutil.ignore_patterns("__pycache__"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return lambda **extra: output_of(COUNT_COMPILATIONS, cwd=tmp_path, env=environment | extra)


def test_the_cache_serves_later_runs_until_a_helper_changes(install, tmp_path):
    first = install()
    assert first.startswith("True")
    assert [install(), install()] == [first.replace("True", "False")] * 2
    helper = tmp_path / "ebm" / "kernels" / "noise.py"
    helper.write_text(helper.read_text().replace("x >> 17", "x >> 16"))
    edited = install()
    assert edited.startswith("True") and edited != first


def test_it_works_where_no_cache_can_be_written(install, tmp_path):
    # Permissions do not stop root, but a file in the folder's place does.
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    nowhere = str(tmp_path / "ebm" / "__pycache__")
    assert install(HOME=nowhere, XDG_CACHE_HOME=nowhere).startswith("True")
    assert not list(tmp_path.rglob("*.nbi"))
