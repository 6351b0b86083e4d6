"""The one place that imports numba-cuda, and that explains why it cannot be used."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import Function
from ebm.kernels.cuda import ufuncs
from ebm.kernels.cuda.launcher import Launcher

INSTALL = 'In the ebm folder, run `pip install ".[cuda12]"`, or ".[cuda13]" for a CUDA 13 driver.'


def unavailable(cause: str) -> RuntimeError:
    return RuntimeError(f'device="cuda" cannot be used: {cause}. {INSTALL}')


try:
    from numba import cuda as cuda
except Exception as error:
    raise unavailable(f"numba-cuda fails to import ({error!r})") from error

IS_SIMULATED = hasattr(cuda, "simulator") and cuda.jit is cuda.simulator.jit


@functools.cache
def require_gpu() -> int:
    """Return the number of multiprocessors, or raise with the cause."""
    if IS_SIMULATED:
        return 1
    if importlib.util.find_spec("numba_cuda") is None:
        raise unavailable("numba-cuda is not installed")
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        raise unavailable(f"numba-cuda needs NumPy below 2.5, and this is {np.__version__}")
    try:
        n_multiprocessors = cuda.current_context().device.MULTIPROCESSOR_COUNT
    except Exception as error:
        raise unavailable(f"no GPU answers ({' '.join(str(error).split()[:40])})") from error
    try:
        launch(Kernel(_do_nothing, 1), 1, 1, 0)
    except Exception as error:
        raise unavailable(f"the CUDA compiler does not work ({error!r})") from error
    return n_multiprocessors


def _do_nothing() -> None:
    pass


class Kernel(NamedTuple):
    """A function to run on the GPU. `max_threads` per block decides how many registers each gets."""

    function: Function
    max_threads: int


def launch(kernel: Kernel, grid: Any, block: Any, shared_bytes: int, *arguments: Any) -> None:
    """Queue a kernel on the default stream. It is compiled on first use."""
    _configured(kernel, grid, block, shared_bytes)(*arguments)


@functools.lru_cache(maxsize=1024)
def _configured(kernel: Kernel, grid: Any, block: Any, shared_bytes: int) -> Function:
    if IS_SIMULATED:
        return functools.partial(_simulate, kernel, grid, block, shared_bytes)
    with warnings.catch_warnings():
        # Small models need few blocks, and the user can do nothing about it.
        warnings.filterwarnings("ignore", message=".*Grid size")
        return Launcher(_compiled(kernel)[grid, block, 0, shared_bytes])


@functools.cache
def _compiled(kernel: Kernel) -> Any:
    from numba.cuda.ufuncs import ufunc_db

    ufuncs.supply(ufunc_db())
    # There is nothing to link in, so link-time optimisation would only compile everything twice.
    return cuda.jit(kernel.function, launch_bounds=kernel.max_threads, lto=False)


def _simulate(kernel: Kernel, grid: Any, block: Any, shared_bytes: int, *arguments: Any) -> None:
    from numba.cuda.simulator.kernel import FakeCUDAKernel

    with warnings.catch_warnings():
        # Hashes wrap around on purpose, which NumPy reports.
        warnings.filterwarnings("ignore", message="overflow encountered")
        FakeCUDAKernel(kernel.function, device=False)[grid, block, 0, shared_bytes](*arguments)


@contextlib.contextmanager
def allocating(n_bytes: int) -> Iterator[None]:
    """Turn the driver's out-of-memory code into an error that says what to do."""
    try:
        yield
    except Exception as error:
        if "OUT_OF_MEMORY" not in str(error):
            raise
        raise MemoryError(
            f"The GPU has no room for another {n_bytes / 2**20:,.0f} MiB. "
            'Use fewer chains or a smaller batch, or device="cpu".'
        ) from error
