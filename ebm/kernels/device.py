"""What the plan, the chains and the learner ask of a device."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ebm.kernels.compiler.jit import Function, inline
from ebm.kernels.layout import MatrixView, Schedule, Units
from ebm.runtime.checks import Array, whole_number
from ebm.runtime.workers import STEP_SECONDS, Workers

if TYPE_CHECKING:
    from ebm.kernels.chains import Chains
    from ebm.kernels.plan import Plan, Segments
    from ebm.kernels.updates import Variant


class Recording(NamedTuple):
    """Where to write the states after every `thin`-th sweep: (n_draws, n_chains, n_units), flat."""

    states: Any
    thin: int
    units: Units


class Loop(ABC):
    """One way of running updates over a set of chains."""

    lanes = 1
    keeps_sums = True
    records = False
    """Whether `sweep` can record states itself. If not, it is called once per draw."""

    def state_dtype(self, plan: Plan) -> Any:
        return plan.precision.weight

    @abstractmethod
    def sweep(
        self,
        chains: Chains,
        variant: Variant,
        segments: list[Segments],
        schedule: Schedule,
        recording: Recording,
    ) -> None: ...

    @abstractmethod
    def pairwise_energies(self, chains: Chains) -> Array:
        """What biases and weights add to each chain's energy."""


class Device(ABC):
    name: str
    step_seconds: float
    """How long the device works before the host looks in."""
    workers: Workers | None = None
    """Those who do the sweeps in its place, each on a device of this kind."""

    @abstractmethod
    def zeros(self, size: int, dtype: Any) -> Any: ...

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

    @abstractmethod
    def loop_for(self, plan: Plan, n_chains: int) -> Loop: ...

    @abstractmethod
    def draw_layer(
        self, chains: Chains, variant: Variant, segments: Segments, schedule: Schedule, first: int, stop: int
    ) -> None:
        """Update one side of some chains, for one sweep, from sums that are already there."""

    @abstractmethod
    def energies_from_sums(self, chains: Chains, coupled: range, share: float) -> Array:
        """The energy of all biases, and a share of that of the `coupled` rows' kept sums."""

    def finish(self) -> None:  # noqa: B027
        """Wait for work that is still queued."""


@functools.cache
def _one_lane(body: Function) -> Function:
    @inline
    def one_lane(i: int, j: int, *arguments: Any) -> None:
        body(i, j, 0, *arguments)

    return one_lane


def open_device(name: str, n_threads: int | None, executor: Any = None) -> Device:
    """The device that the verbs' `device`, `n_threads` and `executor` arguments name."""
    threads = None if n_threads is None else whole_number("n_threads", n_threads)
    device = _local_device(name, threads)
    if executor is not None:
        device.workers, device.step_seconds = Workers(executor, threads), STEP_SECONDS
    return device


def _local_device(name: str, threads: int | None) -> Device:
    if name == "cpu":
        from ebm.kernels.cpu.device import Cpu

        return Cpu(threads)
    if name == "cuda":
        from ebm.kernels.cuda.device import Cuda

        return Cuda()
    raise ValueError(f'device must be "cpu" or "cuda", not {name!r}')
