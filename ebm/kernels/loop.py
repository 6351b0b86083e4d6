"""What a sweep loop is, and the memory on the device that it works on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ebm.kernels import transfer
from ebm.kernels.compiler.jit import Function
from ebm.kernels.layout import ENERGY_ROWS, Buffers, Recording, Schedule, padded
from ebm.kernels.plan import Plan, Segments
from ebm.kernels.updates import Variant
from ebm.runtime.checks import Array
from ebm.runtime.seeds import KEYS, stream

MAX_ENTRIES = 1 << 34
"""The most chains times features."""
UNCACHED_ROWS = 2048
"""From here on, a block of interleaved chains is too large to be read once for each chain."""


class SweepRequest(NamedTuple):
    """Which update to apply, to which rows, at which betas, and where to record the states."""

    variant: Variant
    segments: list[Segments]
    schedule: Schedule
    recording: Recording


class Loop(ABC):
    """One way of running updates over a set of chains."""

    lanes = 1
    keeps_sums = True
    records = False
    """Whether `sweep` can record states itself. If not, it is called once per draw."""

    def state_dtype(self, plan: Plan) -> DTypeLike:
        return plan.precision.weight

    @abstractmethod
    def sweep(self, chains: DeviceChains, request: SweepRequest) -> None: ...

    @abstractmethod
    def pairwise_energies(self, chains: DeviceChains) -> Array:
        """What biases and weights add to each chain's energy."""


class DeviceChains:
    """The buffers of a set of chains, laid out for one loop. `Chains` adds what samplers use."""

    def __init__(
        self, plan: Plan, n_chains: int, seed: np.random.SeedSequence, *, pinnable: bool, loop: Loop
    ) -> None:
        if n_chains * plan.n_rows > MAX_ENTRIES:
            raise ValueError(
                f"Chains times units can be {MAX_ENTRIES:,} at most, not {n_chains * plan.n_rows:,}"
            )
        self.plan, self.n_chains, self.loop = plan, n_chains, loop
        self.is_pinned = pinnable
        self.sweeps_done = 0
        self._partial_sums: Any = None
        self._current: tuple[int, int | None] = (plan.version, None)
        device, n_slots = plan.device, padded(n_chains, loop.lanes)
        size = n_slots * plan.n_rows
        keys = np.random.default_rng(stream(seed, KEYS)).integers(1 << 32, size=(n_slots, 2), dtype=np.uint32)
        self.buffers = Buffers(
            state=device.zeros(size, loop.state_dtype(plan)),
            sums=device.zeros(size if loop.keeps_sums else 0, plan.precision.weight),
            pinned=device.zeros(size if pinnable else 0, np.int8),
            keys=device.upload(keys.T.ravel()),
            n_chains=n_chains,
            n_rows=plan.n_rows,
            lanes=loop.lanes,
        )

    @property
    def current_side(self) -> int | None:
        """The side whose kept sums match the states and the parameters, if any."""
        return self._current[1] if self._current[0] == self.plan.version else None

    @current_side.setter
    def current_side(self, side: int | None) -> None:
        self._current = self.plan.version, side

    def for_each(self, body: Function, chains: range, count: int, *arguments: Any) -> None:
        """Run ``body(chain, i, *arguments)`` for each i below `count`, in the order that suits the caches."""
        if self.loop.lanes > 1 and count >= UNCACHED_ROWS and chains.start == 0:
            self.plan.device.for_each(transfer.chains_innermost(body), range(count), len(chains), *arguments)
        else:
            self.plan.device.for_each(body, chains, count, *arguments)

    def sum_by_rows(self, body: Function, *arguments: Any) -> Array:
        """A sum for each chain. Threads add up runs of rows, and the host those, in a fixed order."""
        device, n_parts = self.plan.device, -(-self.plan.n_rows // ENERGY_ROWS)
        if self._partial_sums is None:
            self._partial_sums = device.zeros(n_parts * self.n_chains, np.float64)
        records = self.plan.wiring, self.buffers
        device.for_each(body, range(n_parts), self.n_chains, *records, *arguments, self._partial_sums)
        return device.download(self._partial_sums).reshape(n_parts, self.n_chains).sum(axis=0)
