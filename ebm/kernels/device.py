"""The interface of a device: memory, parallel loops and matrix products."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from ebm.kernels.compiler.jit import Function, inline
from ebm.kernels.layout import MatrixView
from ebm.runtime.checks import Array
from ebm.runtime.workers import Workers


class Device(ABC):
    name: str
    step_seconds: float
    """How long the device may work before the host checks the clock and Ctrl-C."""
    workers: Workers | None = None
    """An executor's workers. If set, they run the sweeps, each on its own device of this kind."""

    @abstractmethod
    def zeros(self, size: int, dtype: DTypeLike) -> Any: ...

    @abstractmethod
    def upload(self, array: Array) -> Any:
        """A contiguous copy on the device."""

    @abstractmethod
    def readable(self, array: Any) -> Any:
        """`array` where kernels can read it, without a copy if they already can."""

    @abstractmethod
    def download(self, array: Any) -> Array:
        """The values on the host. They may share memory with the device's."""

    @abstractmethod
    def overwrite(self, target: Any, source: Any) -> None:
        """Copy a host or device array into a device array of the same shape."""

    @abstractmethod
    def for_each(self, body: Function, outer: range, n_inner: int, *arguments: Any) -> None:
        """Run ``body(i, j, *arguments)`` for all i in `outer` and j below `n_inner`, in any order."""

    def for_vectors(self, body: Function, outer: range, n_inner: int, *arguments: Any) -> None:
        """As `for_each`, with ``body(i, j, like, *arguments)`` doing as many j as `like` has lanes.

        The last vector may reach past `n_inner`, up to the next multiple of `PADDING`.
        """
        self.for_each(_one_lane(body), outer, n_inner, *arguments)

    @abstractmethod
    def product(
        self, a: MatrixView, b: MatrixView, out: MatrixView, shape: tuple[int, int, int], *, add: bool = False
    ) -> None:
        """``out (+)= a @ b`` for shape (rows, inner, columns). All are row-major, `b` and `out` padded."""

    @abstractmethod
    def transpose(self, source: MatrixView, target: MatrixView, n_rows: int, n_columns: int) -> None:
        """Copy one padded matrix into another, transposed."""

    @abstractmethod
    def in_parts(self, task: Callable[[int, int], None], count: int, work: float) -> None:
        """Call ``task(first, stop)`` on ranges that cover `count` items, of `work` in all."""

    def finish(self) -> None:  # noqa: B027
        """Wait for work that is still queued."""


@functools.cache
def _one_lane(body: Function) -> Function:
    @inline
    def one_lane(i: int, j: int, *arguments: Any) -> None:
        body(i, j, 0, *arguments)

    return one_lane
