import functools
import signal

import pytest
import simulator
from hypothesis import settings

from ebm.kernels.backends import open_device

collect_ignore = ["fuzz.py"]

# A shell starts background jobs with Ctrl-C ignored, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_report_header():
    if simulator.HAS_COMPILER:
        return "CUDA kernels: simulated, and compiled to cubins. Tests that need a GPU skip without one."
    return "CUDA kernels: simulated only. Compiling them is skipped: it needs the cuda12 or cuda13 extra."


@functools.cache
def why_no_gpu():
    try:
        open_device("cuda", None)
    except RuntimeError as error:
        return str(error)
    return None


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The `device` argument of the verbs. `pytest -m gpu` selects the runs on a GPU."""
    if request.param == "cuda" and why_no_gpu():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request, monkeypatch):
    """The string "cuda", for tests that are tiny enough for the simulator: a few thousand updates."""
    if request.param == "simulated":
        simulator.install(monkeypatch)
    elif why_no_gpu():
        pytest.skip("needs a GPU")
    return "cuda"
