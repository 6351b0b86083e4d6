"""A stand-in for a GPU: each launch runs in Numba's simulator, and is compiled for real chips.

The simulator shows that a kernel is right, and the compiler that it would run. Kernels and their
signatures are taken from real launches, so that none is forgotten.
"""

import functools
import importlib.util
import math
import re
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np

HAS_COMPILER = importlib.util.find_spec("numba_cuda") is not None
CHIPS = (8, 0), (9, 0)
MULTIPROCESSORS = 2
SWEEP_LOOPS = "sweep_blocks", "sweep_chain", "update_segment", "product"


def install(monkeypatch):
    """Make `device="cuda"` use the stand-in."""
    from numba.cuda.simulator import kernel as simulated
    from numba.cuda.simulator.cudadrv import devicearray

    from ebm.kernels.cuda import device, driver

    monkeypatch.setattr(device, "require_gpu", lambda: MULTIPROCESSORS)
    monkeypatch.setattr(driver, "_configured", lambda *shape: functools.partial(_launch, *shape))
    monkeypatch.setattr(driver.cuda, "device_array", devicearray.device_array)
    monkeypatch.setattr(driver.cuda, "to_device", devicearray.to_device)
    monkeypatch.setattr(driver.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(simulated, "BlockManager", Block)


class Block:
    """Runs a block's threads one at a time, each up to its next barrier.

    Numba's own scheduler waits in a busy loop, which takes most of the time. This one also turns
    the order round at every barrier, so that a missing barrier gives a wrong result.
    """

    def __init__(self, function, _, shape, __):
        self.function, self.shape = function, shape

    def run(self, block, *arguments):
        call, places = functools.partial(self.function, *arguments), list(np.ndindex(*self.shape))
        last = Turns(call, block, places[-1:])
        if not last.step():
            # Barriers are for all threads or for none.
            assert not Turns(call, block, places[-2::-1]).step(), "only some threads reach a barrier"
            return
        threads = [Turns(call, block, [place]) for place in places[-2::-1]]
        waiting = [thread.step() for thread in threads]
        assert all(waiting), "only some threads reach a barrier"
        threads.insert(0, last)
        while True:
            threads.reverse()
            waiting = {thread.step() for thread in threads}
            assert len(waiting) == 1, "only some threads reach a barrier"
            if not waiting.pop():
                return


class Turns(threading.Thread):
    """The simulator asks the current thread for its indices, and calls its `syncthreads`."""

    def __init__(self, call, block, places):
        super().__init__(daemon=True)
        self.call, self.places, self.blockIdx = call, places, _index(block)
        self.resumed, self.paused, self.is_done, self.error = threading.Lock(), threading.Lock(), False, None
        self.resumed.acquire(), self.paused.acquire()

    def step(self):
        """Run to the next barrier, and say whether there was one."""
        self.start() if self.ident is None else self.resumed.release()
        self.paused.acquire()
        if self.error:
            raise self.error
        return not self.is_done

    def run(self):
        try:
            for place in self.places:
                self.threadIdx = _index(place)
                self.call()
        except Exception as error:
            self.error = error
        self.is_done = True
        self.paused.release()

    def syncthreads(self):
        self.paused.release()
        self.resumed.acquire()


def _index(place):
    return SimpleNamespace(**dict(zip("xyz", place, strict=True)))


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
