"""The CPU as a device."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import config
from numpy.typing import DTypeLike

from ebm.kernels.compiler.jit import Function, kernel, source_digest
from ebm.kernels.compiler.primitives import lanes
from ebm.kernels.cpu import many_chains, matrices, one_chain
from ebm.kernels.device import Device
from ebm.kernels.layers import Layers
from ebm.kernels.layout import PADDING, MatrixView, padded
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.plan import Plan, Segments
from ebm.runtime import threads
from ebm.runtime.checks import Array

ALIGNMENT = 64
THREAD_WORK = 4e6
"""Less work than this, about 0.2 ms, is not worth waking a thread for."""
PART_WORK = 1e9
"""A part is about this much work at most, so that Ctrl-C is seen between parts."""
SCALAR_WORK = 24
"""One call of a `for_each` body, in multiplications of vector code."""
VECTOR_WORK = 16
"""The same for one lane of a `for_vectors` body."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.is_in_part = False
        self.lists = matrices.new_lists()


_thread = _PerThread()


class Cpu(Device):
    name = "cpu"
    step_seconds = 0.05

    def __init__(self, n_threads: int | None = None) -> None:
        self.n_threads: int = min(n_threads or config.NUMBA_NUM_THREADS, threads.MAX_THREADS)

    @property
    def n_at_once(self) -> int:
        """How many chains can run side by side."""
        return self.workers.n_slots if self.workers else self.n_threads

    def zeros(self, size: int, dtype: DTypeLike) -> Array:
        """Aligned, since a vector that straddles two cache lines costs two loads."""
        n_bytes = size * np.dtype(dtype).itemsize
        raw = np.zeros(n_bytes + ALIGNMENT, dtype=np.uint8)
        skip = -raw.__array_interface__["data"][0] % ALIGNMENT
        return raw[skip : skip + n_bytes].view(dtype)

    def upload(self, array: Array) -> Array:
        copy = self.zeros(array.size, array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def readable(self, array: Any) -> Array:
        return np.asarray(array)

    def download(self, array: Array) -> Array:
        return array

    def overwrite(self, target: Array, source: Array) -> None:
        target[...] = source

    def in_parts(self, task: Callable[[int, int], None], count: int, work: float) -> None:
        n_threads = max(1, min(self.n_threads, int(work / THREAD_WORK)))
        n_parts = min(count, n_threads * (1 + int(work / PART_WORK / n_threads)))
        if n_parts <= 1 or _thread.is_in_part:
            task(0, count)
            return

        def part(first: int, stop: int) -> None:
            _thread.is_in_part = True
            try:
                task(first, stop)
            finally:
                _thread.is_in_part = False

        threads.share(part, count, n_parts, n_threads)

    def for_each(self, body: Function, outer: range, n_inner: int, *arguments: Any) -> None:
        task = functools.partial(_each_kernel(body), outer.start, n_inner, arguments)
        self.in_parts(task, len(outer), len(outer) * n_inner * SCALAR_WORK)

    def for_vectors(self, body: Function, outer: range, n_inner: int, *arguments: Any) -> None:
        task = functools.partial(_vector_kernel(body), outer.start, n_inner, arguments)
        self.in_parts(task, len(outer), len(outer) * padded(n_inner) * VECTOR_WORK)

    def product(
        self, a: MatrixView, b: MatrixView, out: MatrixView, shape: tuple[int, int, int], *, add: bool = False
    ) -> None:
        n_rows, n_inner, n_columns = shape
        multiply = matrices.product_kernel(out.array.dtype.itemsize)

        def task(first: int, stop: int) -> None:
            multiply(a, b, out, first, stop, n_inner, n_columns, add, _thread.lists)

        self.in_parts(task, n_rows, n_rows * n_inner * n_columns / 4)

    def transpose(self, source: MatrixView, target: MatrixView, n_rows: int, n_columns: int) -> None:
        task = functools.partial(matrices.transpose, source, target, n_columns)
        self.in_parts(task, -(-n_rows // matrices.NARROW), 4 * n_rows * n_columns)


class CpuLayers(Layers):
    def draw_layer(
        self, chains: DeviceChains, request: SweepRequest, layer: Segments, first: int, stop: int
    ) -> None:
        one_chain.sweep_chains(chains, request, layer.table, first, stop)

    def energies_from_sums(self, chains: DeviceChains, coupled: range) -> Array:
        return one_chain.energies_from_sums(chains, coupled, 1.0)


def choose_loop(plan: Plan, n_chains: int) -> Loop:
    if plan.storage == "layers":
        return CpuLayers()
    return many_chains.ChainPerLane() if many_chains.suits(plan, n_chains) else one_chain.ChainByChain()


@functools.cache
def _each_kernel(body: Function) -> Function:
    def for_each(skip: int, n_inner: int, arguments: Any, first: int, stop: int) -> None:
        for i in range(skip + first, skip + stop):
            for j in range(n_inner):
                body(i, j, *arguments)

    return kernel(for_each, _name_of(body))


@functools.cache
def _vector_kernel(body: Function) -> Function:
    def for_vectors(skip: int, n_inner: int, arguments: Any, first: int, stop: int) -> None:
        for i in range(skip + first, skip + stop):
            for j in range(0, n_inner, PADDING):
                body(i, j, lanes(PADDING), *arguments)

    return kernel(for_vectors, _name_of(body))


def _name_of(body: Function) -> tuple[str, str, bytes]:
    """What tells the kernels of two bodies apart in the cache, and those of two versions of one."""
    return body.__module__, body.__qualname__, source_digest(body)
