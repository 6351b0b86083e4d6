"""A CUDA GPU as a device. It is the current one: the first, unless `CUDA_VISIBLE_DEVICES` says otherwise."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ebm.kernels.access import GIVEN
from ebm.kernels.compiler.jit import Function, inline
from ebm.kernels.compiler.primitives import cast, gather, store
from ebm.kernels.cuda import dense, matrices, sweeps
from ebm.kernels.cuda.driver import Kernel, allocating, cuda, launch, require_gpu
from ebm.kernels.device import Device
from ebm.kernels.layers import Layers
from ebm.kernels.layout import LANES, MatrixView
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.plan import Plan, Segments
from ebm.runtime.checks import Array

LAUNCH_UPDATES = 50_000
"""About how many updates one multiprocessor does in the time that Python takes to launch a kernel."""


class Cuda(Device):
    name = "cuda"
    step_seconds = 0.1

    def __init__(self) -> None:
        self.n_multiprocessors = require_gpu()

    def zeros(self, size: int, dtype: DTypeLike) -> Any:
        with allocating(size * np.dtype(dtype).itemsize):
            array = cuda.device_array(size, dtype)
        self.for_each(_clear, range(1), size, array)
        return array

    def upload(self, array: Array) -> Any:
        with allocating(array.nbytes):
            return cuda.to_device(np.array(array, order="C"))

    def readable(self, array: Any) -> Any:
        return self.upload(array) if isinstance(array, np.ndarray) else as_device_array(array)

    def download(self, array: Any) -> Array:
        return array.copy_to_host()

    def overwrite(self, target: Any, source: Any) -> None:
        if isinstance(source, np.ndarray) or target.ndim > 1:
            target.copy_to_device(source)
        else:
            # A launch takes less time than numba-cuda spends on checking a copy.
            self.for_each(_copy, range(1), target.size, target, source)

    def in_parts(self, task: Callable[[int, int], None], count: int, work: float) -> None:
        task(0, count)

    def for_each(self, body: Function, outer: range, n_inner: int, *arguments: Any) -> None:
        if n_items := len(outer) * n_inner:
            n_threads = min(sweeps.THREADS, n_items)
            n_blocks = min(-(-n_items // n_threads), 32 * self.n_multiprocessors)
            launch(each_kernel(body), n_blocks, n_threads, 0, outer.start, n_items, n_inner, arguments)

    def product(
        self, a: MatrixView, b: MatrixView, out: MatrixView, shape: tuple[int, int, int], *, add: bool = False
    ) -> None:
        n_rows, _, n_columns = shape
        side = matrices.SIDE
        # Large tiles load less per product, but a small batch needs small ones to fill the chip.
        reach = 4 if n_rows * n_columns >= self.n_multiprocessors * (4 * side) ** 2 else 1
        grid = -(-n_rows // (side * reach)), -(-n_columns // (side * reach))
        kernel = matrices.product_kernel(out.array.dtype.type, reach)
        launch(kernel, grid, (side, side), 0, a, b, out, *shape, add)

    def transpose(self, source: MatrixView, target: MatrixView, n_rows: int, n_columns: int) -> None:
        self.for_each(matrices.transpose_entry, range(n_columns), n_rows, source, target)

    def finish(self) -> None:
        cuda.synchronize()


class CudaLayers(Layers):
    def draw_layer(
        self, chains: DeviceChains, request: SweepRequest, layer: Segments, first: int, stop: int
    ) -> None:
        sweeps.update_segments(chains, request.variant, GIVEN, layer, request.schedule)

    def energies_from_sums(self, chains: DeviceChains, coupled: range) -> Array:
        return sweeps.energies(chains, GIVEN, coupled, 1.0)


def choose_loop(plan: Plan, n_chains: int) -> Loop:
    assert isinstance(plan.device, Cuda)
    if plan.storage != "sparse":
        return CudaLayers() if plan.storage == "layers" else dense.ChainPerBlock()
    # A block keeps one multiprocessor busy; launching by colour uses them all, but costs launches.
    n_multiprocessors = plan.device.n_multiprocessors
    lanes = _lanes_for(-(-n_chains // n_multiprocessors))
    by_blocks = plan.n_rows * max(lanes, n_chains / n_multiprocessors)
    n_launches = sum(len(side.host) for side in plan.segments[False])
    by_colours = plan.n_rows * n_chains / n_multiprocessors + n_launches * LAUNCH_UPDATES
    return sweeps.Blocks(lanes) if by_blocks <= by_colours else sweeps.LaunchPerColour(_lanes_for(n_chains))


def _lanes_for(n_chains: int) -> int:
    return min(LANES, 1 << (n_chains - 1).bit_length())


def as_device_array(array: Any) -> Any:
    """Wrap any object with a `__cuda_array_interface__` once, rather than at every launch."""
    return array if hasattr(array, "copy_to_host") else cuda.as_cuda_array(array)


@inline
def _clear(_: int, index: int, array: Any) -> None:
    store(array, index, cast(0, array.dtype))


@inline
def _copy(_: int, index: int, target: Any, source: Any) -> None:
    store(target, index, gather(source, index))


@functools.cache
def each_kernel(body: Function) -> Kernel:
    def for_each(first: int, n_items: int, n_inner: int, arguments: Any) -> None:
        for item in range(cuda.grid(1), n_items, cuda.gridsize(1)):
            outer = item // n_inner
            body(first + outer, item - outer * n_inner, *arguments)

    return Kernel(for_each, sweeps.THREADS)
