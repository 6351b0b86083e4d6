"""The one place that imports numba-cuda, and that explains why it cannot be used."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ebm.kernels.jit import Function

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
        launch(cuda.jit(_do_nothing), 1, 1, 0)
    except Exception as error:
        raise unavailable(f"the CUDA compiler does not work ({error!r})") from error
    return n_multiprocessors


def _do_nothing() -> None:
    pass


def launch(kernel: Function, grid: Any, block: Any, shared_bytes: int, *arguments: Any) -> None:
    """Queue a kernel on the default stream."""
    with warnings.catch_warnings():
        # Small models need few blocks, and the user can do nothing about it.
        warnings.filterwarnings("ignore", message=".*Grid size")
        configured = kernel[grid, block, 0, shared_bytes]  # type: ignore[index]
    configured(*arguments)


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
