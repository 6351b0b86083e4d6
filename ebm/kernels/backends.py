"""Choose a device by name, and the sweep loop that suits a plan on it. CUDA is imported only on demand."""

from __future__ import annotations

from typing import Any

from ebm.kernels.cpu import device as cpu
from ebm.kernels.device import Device
from ebm.kernels.loop import Loop
from ebm.kernels.plan import Plan
from ebm.runtime.checks import whole_number
from ebm.runtime.workers import STEP_SECONDS, Workers


def open_device(name: str, n_threads: int | None, executor: Any = None) -> Device:
    """The device that the `device`, `n_threads` and `executor` arguments of a public function name."""
    threads = None if n_threads is None else whole_number("n_threads", n_threads)
    if name == "cpu":
        device: Device = cpu.Cpu(threads)
    elif name == "cuda":
        from ebm.kernels.cuda.device import Cuda

        device = Cuda()
    else:
        raise ValueError(f'device must be "cpu" or "cuda", not {name!r}')
    if executor is not None:
        device.workers = Workers(executor, threads)
        device.step_seconds = STEP_SECONDS
    return device


def choose_loop(plan: Plan, n_chains: int) -> Loop:
    if isinstance(plan.device, cpu.Cpu):
        return cpu.choose_loop(plan, n_chains)
    from ebm.kernels.cuda import device as cuda

    return cuda.choose_loop(plan, n_chains)
