"""Killed processes, full disks, and files that ask for more memory than there is."""

import bz2
import gzip
import lzma
import os
import signal
import subprocess
import sys

import pytest

from ebm.io.atomic import atomic_write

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


HUGE = 10**12
GREEDY = {
    "a.txt": f"{HUGE} 1\n1 2 1\n",
    "b.txt": f"2 {HUGE}\n1 2 1\n",
    "a.qubo": f"p qubo 0 {HUGE} 0 1\n0 1 1\n",
    "a.qplib": f"name\nQBN\nminimize\n{HUGE}\n",
    "a.col": f"p edge {HUGE} 1\ne 1 2\n",
    "a.cnf": f"p cnf {HUGE} 1\n1 0\n",
    "a.tsp": f"DIMENSION: {HUGE}\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n",
    "a.uai": f"MARKOV\n{HUGE}\n2\n",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_huge_headers_and_endless_archives_are_refused_within_2_gb(tmp_path):
    for name, text in GREEDY.items():
        (tmp_path / name).write_text(text)
    # All three formats allow one stream after another. Each of these files holds 4 GB.
    for suffix, module in {"gz": gzip, "xz": lzma, "bz2": bz2}.items():
        for kind in ("txt", "csv"):
            (tmp_path / f"c.{kind}.{suffix}").write_bytes(module.compress(b"0\n" * 500_000) * 4000)
    script = """
import pathlib, resource, ebm
from ebm.io.tables.files import read_table
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
for path in pathlib.Path().iterdir():
    try:
        (read_table if ".csv" in path.name else ebm.read)(path)
    except ValueError as error:
        print(path.name in str(error))
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert done.stdout.split() == [b"True"] * (len(GREEDY) + 6), done.stderr


def test_a_bad_path_is_refused_on_entry(tmp_path):
    for bad, message in ((tmp_path / "absent" / "out.csv", r"absent.out\.csv"), (tmp_path, "folder")):
        with pytest.raises(OSError, match=message), atomic_write(bad):
            pytest.fail("The block ran")
