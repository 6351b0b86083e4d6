"""Split chains over an executor's workers, with exactly the result of a local run.

A task carries the whole state of its chains, there and back. Workers keep nothing but the plan,
so any worker can take any task.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ebm.graph.model import Model
from ebm.kernels.backends import open_device
from ebm.kernels.compiler.jit import Function
from ebm.kernels.loop import DeviceChains, Loop
from ebm.kernels.plan import Plan
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream


class Contents(NamedTuple):
    """The buffers of some chains, with a row for each block of lanes, and the number of sweeps done."""

    state: Array
    sums: Array
    pinned: Array
    keys: Array
    side: int | None
    sweeps_done: int

    def of_blocks(self, own: slice) -> Contents:
        return Contents(self.state[own], self.sums[own], self.pinned[own], self.keys[:, own], *self[4:])


def apply(chains: DeviceChains, function: Function, betas: Array, *arguments: Any) -> Any:
    """``function(chains, betas, *arguments)``, on the device's workers if it has any.

    It must treat each chain by itself, and return None or an array whose second axis is the chains.
    `betas` has the chains on its second axis, if it has one.
    """
    plan, workers, lanes = chains.plan, chains.plan.device.workers, chains.loop.lanes
    if workers is None:
        return function(chains, betas, *arguments)
    if plan.parcel is None:
        plan.parcel = workers.parcel(_plan, plan.model, plan.device.name, workers.n_threads, plan.options)
    if betas.ndim == 2 and not betas.strides[1]:
        betas = betas[:, 0]
    whole, tasks = _contents(chains), []
    for blocks in workers.shares(len(whole.state)):
        own = slice(blocks.start * lanes, min(blocks.stop * lanes, chains.n_chains))
        call = function, betas if betas.ndim == 1 else betas[:, own], *arguments
        tasks.append((type(chains), chains.loop, own.stop - own.start, whole.of_blocks(blocks), call))
    parts, results, events = zip(*workers.map(_run_part, plan.parcel, tasks), strict=True)
    state, sums = np.concatenate([p.state for p in parts]), np.concatenate([p.sums for p in parts])
    _fill(chains, parts[0]._replace(state=state, sums=sums, pinned=whole.pinned, keys=whole.keys))
    if plan.compiled:
        plan.device.overwrite(plan.wiring.calls.events, np.max([_events(plan), *events], axis=0))
    return None if results[0] is None else np.concatenate(results, axis=1)


def _plan(model: Model, device: str, n_threads: int, options: dict[str, Any]) -> Plan:
    return Plan(model, open_device(device, n_threads), **options)


def _run_part(
    plan: Plan, kind: type[DeviceChains], loop: Loop, n_chains: int, contents: Contents, call: tuple[Any, ...]
) -> tuple[Contents, Any, Array | None]:
    chains = kind(plan, n_chains, stream(0), pinnable=bool(contents.pinned.size), loop=loop)
    _fill(chains, contents)
    function, *arguments = call
    result = function(chains, *arguments)
    return _contents(chains), result, _events(plan) if plan.compiled else None


def _events(plan: Plan) -> Array:
    return plan.device.download(plan.wiring.calls.events)


def _contents(chains: DeviceChains) -> Contents:
    state, sums, pinned, keys = map(chains.plan.device.download, chains.buffers[:4])
    n_blocks = -(-chains.n_chains // chains.loop.lanes)
    by_block = (buffer.reshape(n_blocks, buffer.size // n_blocks) for buffer in (state, sums, pinned))
    return Contents._make([*by_block, keys.reshape(2, n_blocks, -1), chains.current_side, chains.sweeps_done])


def _fill(chains: DeviceChains, contents: Contents) -> None:
    for buffer, values in zip(chains.buffers[:4], contents[:4], strict=True):
        if values.size:
            chains.plan.device.overwrite(buffer, values.ravel())
    chains.current_side, chains.sweeps_done = contents.side, contents.sweeps_done
