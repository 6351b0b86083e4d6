"""A saved file outlives a process that is killed while it writes another in its place."""

import os
import signal
import subprocess
import sys

import pytest

KILLS = """
import os, random, signal, sys, time
import numpy as np
import ebm

path, kind = sys.argv[1:]

def write(number):
    model = ebm.RBM.from_arrays(np.full((300, 200), number), number, number)
    if kind == "save":
        ebm.save(model, path)
    else:
        ebm.Checkpoint(path).write(model, {"number": number})

write(0)
random.seed(0)
for number in range(1, 201):
    if not (child := os.fork()):
        while True:
            write(number)
    time.sleep(random.uniform(0, 0.012))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    model = ebm.load(path)
    assert len({*np.unique(model.weights), *model.visible_bias, *model.hidden_bias}) == 1
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
@pytest.mark.parametrize("kind", ["save", "checkpoint"])
def test_200_kills_never_leave_a_broken_file(kind, tmp_path):
    subprocess.run([sys.executable, "-c", KILLS, tmp_path / "model.ebm", kind], check=True)
    assert list(tmp_path.glob(".*.tmp")), "no kill fell within a write"


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_disk_that_fills_up_leaves_the_earlier_file(tmp_path):
    script = """
import resource, signal, sys, ebm
ebm.save(ebm.RBM(2, 2), sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    ebm.save(ebm.RBM(300, 200), sys.argv[1])
except OSError:
    print(ebm.load(sys.argv[1]).weights.shape)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "m.ebm"], capture_output=True, text=True)
    assert done.stdout == "(2, 2)\n", done.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "m.ebm"]
