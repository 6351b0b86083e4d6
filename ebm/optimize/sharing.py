"""Advance independent chains on the CPU's threads, or on an executor's workers."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ebm.kernels.compiler.jit import Function
from ebm.kernels.device import Device
from ebm.runtime.workers import Parcel

LEAST_SENT = 1e8
"""A step of less work than this, about 5 ms, is done here sooner than an executor could be asked."""


class Sharer:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._parcels: dict[int, tuple[Any, Parcel]] = {}

    def __call__(self, advance: Function, shared: Any, chains: list[Any], step: Any, work: float) -> None:
        """Call ``advance(shared, chain, step)``, which alters the arrays in the nested tuples of each chain.

        `shared` travels to a worker only once. `work` counts multiplications.
        """

        def run_here(first: int, stop: int) -> None:
            _advance_each([shared], advance, chains[first:stop], step)

        workers = self.device.workers
        if workers is None or work < LEAST_SENT:
            self.device.in_parts(run_here, len(chains), work)
            return
        if id(shared) not in self._parcels:
            self._parcels[id(shared)] = shared, workers.parcel(list, [shared])
        tasks = ((advance, chains[own], step) for own in workers.shares(len(chains)))
        copies = workers.map(_advance_each, self._parcels[id(shared)][1], tasks)
        _overwrite(tuple(chains), itertools.chain.from_iterable(copies))


def _advance_each(shared: list[Any], advance: Function, chains: list[Any], step: Any) -> list[Any]:
    for chain in chains:
        advance(*shared, chain, step)
    return chains


def _overwrite(target: object, source: Any) -> None:
    if isinstance(target, np.ndarray):
        target[...] = source
    elif isinstance(target, tuple):
        for own, new in zip(target, source, strict=True):
            _overwrite(own, new)
