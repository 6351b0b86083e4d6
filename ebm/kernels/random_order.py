"""Sweeps of spins in which every update picks its spin at random. No two can run side by side."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int8, uint32, uint64

from ebm.graph.matrices import biases, couplings
from ebm.graph.model import Model
from ebm.kernels.compiler.jit import Function, inline
from ebm.kernels.compiler.primitives import cast
from ebm.kernels.csr import CSR
from ebm.kernels.device import Device
from ebm.kernels.noise import subkey, word
from ebm.kernels.precision import energy_unit, kernel_betas
from ebm.kernels.rules import Rule
from ebm.runtime.checks import Array
from ebm.runtime.pacing import Pacer

UPDATE_WORK = 400
"""One scalar update, in multiplications of vector code."""


class _Arrays(NamedTuple):
    start: Any
    neighbour: Any
    weight: Any
    spins: Any
    fields: Any
    keys: Any


@functools.cache
def _sweeper(rule: Rule) -> Function:
    decide, noise = rule.decide, rule.noise

    def sweep(chain: int, _: int, arrays: _Arrays, betas: Any, first_sweep: int) -> None:
        spins, fields = arrays.spins[chain], arrays.fields[chain]
        for number in range(betas.size):
            key = subkey((arrays.keys[chain, 0], arrays.keys[chain, 1]), first_sweep + number)
            beta = betas[number]
            for step in range(spins.size):
                counter = cast(step, uint32)
                unit = (cast(word((key[1], key[0]), counter), uint64) * uint64(spins.size)) >> uint64(32)
                old, gain = spins[unit], cast(2 * beta * fields[unit], float32)
                new = decide(gain, noise(key, counter), old, int8(-1), int8(1), beta)
                if new != old:
                    spins[unit] = new
                    for at in range(arrays.start[unit], arrays.start[unit + uint64(1)]):
                        fields[arrays.neighbour[at]] += 2 * new * arrays.weight[at]

    sweep.__qualname__ = f"sweep_{rule.name.replace(' ', '_')}"  # compiled code is cached by name
    return inline(sweep)


def sweep_in_random_order(
    model: Model, device: Device, rule: Rule, betas: Array, spins: Array, seed: np.random.SeedSequence
) -> Array:
    """Where chains that start at `spins` (n_chains, n_units) end, after n_units updates at each beta."""
    upper = couplings(model)
    unit = energy_unit(model, float(betas.max(where=np.isfinite(betas), initial=0.0)))
    weights = (upper + upper.T).tocsr() / unit
    fields = (weights @ spins.T).T.reshape(spins.shape) + biases(model) / unit
    keys = np.random.default_rng(seed).integers(1 << 32, size=(len(spins), 2), dtype=uint32)
    wiring = CSR.from_scipy(weights)
    arrays = _Arrays(*map(device.upload, (*wiring, spins.astype(int8), fields, keys)))
    work = len(spins) * (UPDATE_WORK * model.n_units + weights.nnz)

    def run(some_betas: Any, first_sweep: int, first: int, stop: int) -> None:
        device.for_each(_sweeper(rule), range(first, stop), 1, arrays, some_betas, first_sweep)

    for sweeps in Pacer(device, work).steps(len(betas)):
        some = device.upload(kernel_betas(betas[sweeps], unit))
        device.in_parts(functools.partial(run, some, sweeps.start), len(spins), work * len(some))
    return device.download(arrays.spins)
