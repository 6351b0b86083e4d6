"""A stand-in for a GPU: each launch runs in Numba's simulator, and is compiled for real chips.

The simulator shows that a kernel is right, and the compiler that it would run. Kernels and their
signatures are taken from real launches, so that none is forgotten.
"""

import functools
import importlib.util
import math
import re
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

HAS_COMPILER = importlib.util.find_spec("numba_cuda") is not None
CHIPS = (8, 0), (9, 0)
MULTIPROCESSORS = 2
SWEEP_LOOPS = "sweep_blocks", "sweep_chain", "update_segment", "product"


def install(monkeypatch):
    """Make `device="cuda"` use the stand-in. Returns a function that undoes what `monkeypatch` cannot."""
    from numba.cuda.simulator.cudadrv import devicearray

    from ebm.kernels.cuda import device, driver

    monkeypatch.setattr(device, "require_gpu", lambda: MULTIPROCESSORS)
    monkeypatch.setattr(driver, "_configured", lambda *shape: functools.partial(_launch, *shape))
    monkeypatch.setattr(driver.cuda, "device_array", devicearray.device_array)
    monkeypatch.setattr(driver.cuda, "to_device", devicearray.to_device)
    monkeypatch.setattr(driver.cuda, "synchronize", lambda: None)
    # The simulator waits for its threads in a busy loop, which would hold the GIL for 5 ms at a time.
    undo = functools.partial(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(2e-4)
    return undo


def _launch(kernel, grid, block, shared_bytes, *arguments):
    from ebm.kernels.cuda import driver

    grid_shape, block_shape = ((*np.atleast_1d(shape).tolist(), 1) for shape in (grid, block))
    assert min(grid_shape + block_shape) >= 1 and grid_shape[1] < 1 << 16
    assert math.prod(block_shape) <= kernel.max_threads <= 1024 and shared_bytes <= 48 * 1024
    assert not any(isinstance(leaf, np.ndarray) for leaf in _leaves(arguments)), "a host array in a launch"
    if HAS_COMPILER:
        from numba.cuda.typing.typeof import typeof

        check_compiles(kernel, tuple(map(typeof, arguments)))
    driver._simulate(kernel, grid, block, shared_bytes, *arguments)


def _leaves(value):
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]


@functools.cache
def check_compiles(kernel, signature):
    """Build a cubin for each chip, the way that a launch would, and hold it to the project's standards."""
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import devices

    from ebm.kernels.cuda import driver

    chip = SimpleNamespace(compute_capability=CHIPS[0])
    with (
        mock.patch.object(dispatcher, "get_current_device", lambda: chip),
        mock.patch.object(devices, "get_context", lambda: SimpleNamespace(device=chip)),
    ):
        built = dispatcher._Kernel(kernel.function, signature, **driver._compiled(kernel).targetoptions)
        # PTX runs on every later chip, so each assembler can start from the oldest's.
        ptx = built.library.get_asm_str()
    name = kernel.function.__name__
    if name in SWEEP_LOOPS and not any(str(leaf).count("float64") for leaf in signature):
        assert ".f64" not in ptx, f"{name} computes in float64"
    for major, minor in CHIPS:
        report = assemble(ptx, f"sm_{major}{minor}")
        spills = re.findall(r"(\d+) bytes spill", report)
        assert spills and set(spills) == {"0"}, f"{name} spills registers:\n{report}"
    return ptx, report


def assemble(ptx, architecture):
    """Build a cubin, and return the assembler's report on it."""
    from cuda.bindings import nvjitlink

    options = [f"-arch={architecture}", "-verbose", "-no-cache", "-Xptxas=-v"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "kernel")
        nvjitlink.complete(linker)
        assert nvjitlink.get_linked_cubin_size(linker) > 0
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
        return report.decode()
    finally:
        nvjitlink.destroy(linker)
