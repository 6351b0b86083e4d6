"""Populations of states of one glass, which are swept, ranked and copied."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ebm.graph.checks import Array
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.glass import sweeps
from ebm.kernels.glass.graph import Glass, energy
from ebm.kernels.glass.sweeps import REPLICAS
from ebm.kernels.jit import Function
from ebm.kernels.layout import padded
from ebm.kernels.precision import MAX_SPREAD, SAMPLE
from ebm.kernels.workers import Parcel
from ebm.optimize.looking import ROUNDING

HOT, COLD, LOOSE = 0.9, 4.0, 0.1
"""Beta runs from HOT over the typical field to COLD over the field of the LOOSE quantile of spins."""
WIDE_RANGE = 10
QUENCH = np.array([1.5, 2, 3, 5, 8, 1e12, 1e12, 1e12])
"""The last sweeps, in multiples of the coldest beta."""
SECONDS_PER_SPIN, SECONDS_PER_WEIGHT, SECONDS_PER_WORK = 1.5e-9, 0.6e-9, 5e-11
"""A first guess at the time of a sweep, which only has to be good to a factor of a few."""
DENSE_FROM, SMALLEST_DENSE, FINEST_STEP = 0.25, 400, 8


class Landscape:
    """A glass, scaled so that its typical field is 1, with the temperatures that suit it."""

    def __init__(self, glass: Glass) -> None:
        self.glass, magnitudes = glass, np.abs(glass.weight)
        firsts = glass.start[:-1][np.diff(glass.start) > 0]
        self.reach = np.add.reduceat(magnitudes, firsts).max()
        fields = np.sqrt(np.add.reduceat((magnitudes / self.reach) ** 2, firsts))
        typical = np.sqrt(np.mean(fields**2))
        self.scale = 1 / (typical * self.reach)
        self.hot, self.cold = HOT, max(HOT, COLD * typical / max(_low_quantile(fields), 1e-15))
        self.has_short_weights = self.reach < 2**15 and not (np.rint(glass.weight) != glass.weight).any()
        """Whether they are small whole numbers, so that different energies lie far apart."""
        self.is_uneven = self.cold > WIDE_RANGE * self.hot
        is_wide = self.reach > MAX_SPREAD * _low_quantile(magnitudes[:: 1 + magnitudes.size // SAMPLE])
        self.rows = sweeps.arrange(glass, self.scale, np.float64 if is_wide else np.float32)
        self.parcels: dict[Function, Parcel] = {}

    def betas(self, done: Array) -> Array:
        """Most is gained near the cold end, unless the fields' scales are far apart."""
        if self.is_uneven:
            return self.hot * (self.cold / self.hot) ** done
        return self.hot + (self.cold - self.hot) * done

    @functools.cached_property
    def matrix(self) -> tuple[Array, float] | None:
        """A large, dense glass as a padded matrix of 16-bit integers, and the worth of 1 in it."""
        glass, n = self.glass, self.glass.n_spins
        if n < SMALLEST_DENSE or glass.weight.size < DENSE_FROM * n * n:
            return None
        # Rounding may add a half to each weight.
        step = self.reach / (np.iinfo(np.int16).max - n / 2)
        dtype: Any = np.int16
        if self.has_short_weights:
            step = 1.0
        elif not 0 < FINEST_STEP * step < np.abs(glass.weight[:: n + 1]).mean():
            step, dtype = 1 / self.scale, np.float32
        matrix, weights = Cpu().zeros(n * padded(n), dtype), glass.weight / step
        places = (np.arange(n) * padded(n)).repeat(np.diff(glass.start)) + glass.neighbour
        matrix[places] = np.rint(weights) if dtype is np.int16 else weights
        return matrix, step * self.scale


def _low_quantile(values: Array) -> float:
    return float(np.partition(values, int(LOOSE * values.size))[int(LOOSE * values.size)])


def _sweep_packed(shared: Any, betas: Array, keys: Array, words: Array) -> tuple[Array, ...]:
    for block, key in zip(words, keys, strict=True):
        sweeps.sweep(*shared, block, betas, tuple(key))
    return (words,)


def _sweep_fielded(shared: Any, betas: Array, keys: Array, spins: Array, fields: Array) -> tuple[Array, ...]:
    for own_spins, own_fields, key in zip(spins, fields, keys, strict=True):
        sweeps.sweep_dense(*shared, own_spins, own_fields, betas, tuple(key))
    return spins, fields


def _share_out(
    replicas: Packed | Fielded,
    sweep: Function,
    shared: tuple[Any, ...],
    arrays: tuple[Array, ...],
    betas: Array,
    rng: np.random.Generator,
) -> None:
    """Sweep each row of the `arrays`, on the threads or the executor's workers."""
    cpu, parcels = replicas.cpu, replicas.landscape.parcels
    keys = rng.integers(1 << 32, size=(len(arrays[0]), 2), dtype=np.uint32)

    def task(own: slice) -> tuple[Array, ...]:
        return betas, keys[own], *(array[own] for array in arrays)

    if cpu.workers is None:
        work = betas.size * replicas.seconds / SECONDS_PER_WORK
        cpu.in_parts(lambda first, stop: sweep(shared, *task(slice(first, stop))), len(keys), work)
        return
    if sweep not in parcels:
        parcels[sweep] = cpu.workers.parcel(tuple, shared)
    results = cpu.workers.map(sweep, parcels[sweep], map(task, cpu.workers.shares(len(keys))))
    for array, parts in zip(arrays, zip(*results, strict=True), strict=True):
        array[...] = np.concatenate(parts)


class Packed:
    """Blocks of 32 replicas, a word for each spin."""

    def __init__(self, landscape: Landscape, words: Array, cpu: Cpu) -> None:
        self.rows, self.words, self.cpu, self.n_replicas = landscape.rows, words, cpu, len(words) * REPLICAS
        self.landscape = landscape
        self.seconds = len(words) * (
            SECONDS_PER_SPIN * words.shape[1] + SECONDS_PER_WEIGHT * self.rows.weight.size
        )
        """For a sweep of all replicas on one thread."""

    def sweep(self, betas: Array, rng: np.random.Generator) -> None:
        _share_out(self, _sweep_packed, (self.rows,), (self.words,), betas, rng)

    def energies(self) -> Array:
        energies = np.empty((len(self.words), REPLICAS))
        for words, out in zip(self.words, energies, strict=True):
            sweeps.energies(self.rows, words, out)
        return energies.ravel()

    def precise_energies(self) -> Array:
        """In the glass's own units, and in float64 for the replicas that rounding could have put first."""
        energies = self.energies() / self.landscape.scale
        contenders = np.flatnonzero(energies <= energies.min() + ROUNDING * abs(energies.min()))
        if not self.landscape.has_short_weights:
            energies[contenders] = [energy(self.landscape.glass, self.state(r)) for r in contenders.tolist()]
        return energies

    def state(self, replica: int) -> Array:
        return (self.words[replica // REPLICAS] >> np.uint32(replica % REPLICAS)) & np.uint32(1)

    def select(self, sources: Array) -> None:
        """Let each replica become a copy of the one that `sources` names."""
        chosen = np.zeros_like(self.words)
        for own, out in zip(sources.reshape(-1, REPLICAS), chosen, strict=True):
            for block in set((own // REPLICAS).tolist()):
                sweeps.pick(self.words[block], (own - block * REPLICAS).astype(np.uint32), out)
        self.words = chosen

    def packed(self) -> Packed:
        return self


class Fielded:
    """Replicas of a dense glass. Each keeps its fields, and so pays only for the spins that flip."""

    def __init__(self, landscape: Landscape, n_replicas: int, rng: np.random.Generator, cpu: Cpu) -> None:
        assert landscape.matrix is not None
        self.landscape, self.cpu, self.n = landscape, cpu, landscape.glass.n_spins
        (self.matrix, self.step), self.n_replicas = landscape.matrix, n_replicas
        self.spins, self.fields = np.zeros((2, n_replicas, padded(self.n)), self.matrix.dtype)
        self.spins[:, : self.n] = rng.choice([-1, 1], (n_replicas, self.n))
        for spins, fields in zip(self.spins, self.fields, strict=True):
            sweeps.fill_fields(self.matrix, self.n, spins, fields)
        self.seconds = n_replicas * self.matrix.nbytes * SECONDS_PER_WEIGHT / 500

    def sweep(self, betas: Array, rng: np.random.Generator) -> None:
        shared, own = (self.matrix, self.n), (self.spins, self.fields)
        _share_out(self, _sweep_fielded, shared, own, betas * self.step, rng)

    def energies(self) -> Array:
        return -0.5 * self.step * (self.spins * self.fields).sum(axis=1, dtype=np.float64)

    def select(self, sources: Array) -> None:
        self.spins, self.fields = self.spins[sources], self.fields[sources]

    def packed(self) -> Packed:
        """The best 32, or all of them over again, after a descent on the weights as they really are."""
        order = np.resize(self.energies().argsort(kind="stable"), REPLICAS)
        bits = np.packbits(self.spins[order, : self.n].T > 0, axis=1, bitorder="little")
        packed = Packed(self.landscape, np.ascontiguousarray(bits).view("<u4").reshape(1, -1), self.cpu)
        packed.sweep(self.landscape.cold * QUENCH[-2:], np.random.default_rng(0))
        return packed


def random_words(n_blocks: int, n_spins: int, rng: np.random.Generator) -> Array:
    return rng.integers(1 << 32, size=(n_blocks, n_spins), dtype=np.uint32)


def resample(energies: Array, pressure: float, rng: np.random.Generator) -> Array:
    """Which replicas live on. One standard deviation less energy makes exp(pressure) times the copies."""
    shares = np.exp(-pressure * (energies - energies.min()) / (energies.std() + 1e-12)).cumsum()
    marks = (np.arange(energies.size) + rng.random()) * shares[-1] / energies.size
    return np.minimum(shares.searchsorted(marks), energies.size - 1)
