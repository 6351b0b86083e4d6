"""Populations of states of one glass, which are swept, ranked and copied."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ebm.kernels.cpu.device import Cpu
from ebm.kernels.layout import padded
from ebm.kernels.precision import MAX_SPREAD, SAMPLE
from ebm.optimize.population import sweeps
from ebm.optimize.population.glass import Glass, energy
from ebm.optimize.population.sweeps import REPLICAS
from ebm.optimize.sharing import Sharer
from ebm.runtime.checks import Array
from ebm.samplers.temperatures import freezing_range

HOT, COLD, LOW_QUANTILE = 0.9, 4.0, 0.1
"""Beta runs from ``HOT / rms(fields)`` to ``COLD / quantile(fields, LOW_QUANTILE)``."""
ROUNDING = 1e-6
"""A generous bound on the relative error of a float32 energy."""
WIDE_RANGE = 10
WIDEST_MEASURED = 3.5
"""The most that the last beta can be, in multiples of a measured first one."""
FELT = 0.1
"""An error in an energy begins to matter at this many times the temperature."""
QUENCH = np.array([1.5, 2, 3, 5, 8, 1e12, 1e12, 1e12])
"""The last sweeps, in multiples of the coldest beta."""
SECONDS_PER_SPIN, SECONDS_PER_WEIGHT, SECONDS_PER_WORK = 1.5e-9, 0.6e-9, 5e-11
"""A first guess at the time of a sweep, which only has to be good to a factor of a few."""
DENSE_FROM, SMALLEST_DENSE, FINEST_STEP = 0.25, 400, 8


class ScaledGlass:
    """A glass, scaled so that its typical field is 1, with the temperatures that suit it."""

    def __init__(self, glass: Glass) -> None:
        self.glass = glass
        magnitudes = np.abs(glass.weight)
        firsts = glass.start[:-1][np.diff(glass.start) > 0]
        self.reach = np.add.reduceat(magnitudes, firsts).max()
        fields = np.sqrt(np.add.reduceat((magnitudes / self.reach) ** 2, firsts))
        typical = np.sqrt(np.mean(fields**2))
        self.scale = 1 / (typical * self.reach)
        self.hot, self.cold = HOT, max(HOT, COLD * typical / max(_low_quantile(fields), 1e-15))
        self.has_whole_weights = self.reach < 2**15 and not (np.rint(glass.weight) != glass.weight).any()
        """Whether they are small whole numbers, so that different energies lie far apart."""
        self.is_uneven = self.cold > WIDE_RANGE * self.hot
        is_wide = self.reach > MAX_SPREAD * _low_quantile(magnitudes[:: 1 + magnitudes.size // SAMPLE])
        self.rows = sweeps.arrange(glass, self.scale, np.float64 if is_wide else np.float32)

    def measure(self, rng: np.random.Generator, may_go_on: Callable[[], bool]) -> None:
        """Go colder, if the replicas still move freely where the formula says that they freeze."""
        replicas = BitPackedReplicas.random(self, 1, rng, Sharer(Cpu(1)))
        # The energy is the same with all spins reversed, so states are compared as seen from one spin.
        pivot = np.add.reduceat(np.r_[np.abs(self.glass.weight), 0], self.glass.start[:-1]).argmax()

        def sweep(beta: float, n_sweeps: int) -> Array:
            self._refine_for(beta)
            if may_go_on():
                replicas.sweep(np.full(n_sweeps, beta), rng)
            words = replicas.words[0] ^ replicas.words[0, pivot]
            return np.unpackbits(words[:, None].view(np.uint8), axis=1).T

        self.hot, frozen = freezing_range(sweep, self.hot, WIDEST_MEASURED)
        self.cold = max(self.cold, frozen)
        self.is_uneven = self.cold > WIDE_RANGE * self.hot
        self._refine_for(self.cold)

    def _refine_for(self, beta: float) -> None:
        """Turn to float64 if the rounding of a field would be felt at `beta`."""
        if self.rows.weight.dtype == np.float32 and beta * self.reach * self.scale * ROUNDING > FELT:
            self.rows = sweeps.arrange(self.glass, self.scale, np.float64)

    def betas(self, done: Array) -> Array:
        """Most is gained near the cold end, unless the fields' scales are far apart."""
        if self.is_uneven:
            return self.hot * (self.cold / self.hot) ** done
        return self.hot + (self.cold - self.hot) * done

    @functools.cached_property
    def dense(self) -> sweeps.DenseWeights | None:
        """For a large, dense glass. The weights are 16-bit integers where those are fine enough."""
        glass, n = self.glass, self.glass.n_spins
        if n < SMALLEST_DENSE or glass.weight.size < DENSE_FROM * n * n:
            return None
        # Rounding may add a half to each weight.
        step = self.reach / (np.iinfo(np.int16).max - n / 2)
        dtype: Any = np.int16
        is_felt = self.cold * self.scale * step > FELT
        if self.has_whole_weights:
            step = 1.0
        elif is_felt or not 0 < FINEST_STEP * step < np.abs(glass.weight[:: n + 1]).mean():
            step, dtype = 1 / self.scale, np.float32
        matrix, weights = Cpu().zeros(n * padded(n), dtype), glass.weight / step
        places = (np.arange(n) * padded(n)).repeat(np.diff(glass.start)) + glass.neighbour
        matrix[places] = np.rint(weights) if dtype is np.int16 else weights
        return sweeps.DenseWeights(matrix, n, step * self.scale)


def _low_quantile(values: Array) -> float:
    return float(np.partition(values, int(LOW_QUANTILE * values.size))[int(LOW_QUANTILE * values.size)])


def _keys(count: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    return list(map(tuple, rng.integers(1 << 32, size=(count, 2), dtype=np.uint32)))


def _sweep(weights: sweeps.SweepOrder | sweeps.DenseWeights, replicas: Any, betas: Array) -> None:
    """Unlike a kernel, a plain function travels to a worker by name, and finds compiled code there."""
    (sweeps.sweep if isinstance(weights, sweeps.SweepOrder) else sweeps.sweep_dense)(weights, replicas, betas)


class BitPackedReplicas:
    """Blocks of 32 replicas, a word for each spin."""

    def __init__(self, scaled: ScaledGlass, words: Array, share: Sharer) -> None:
        self.scaled, self.words, self.share = scaled, words, share
        self.n_replicas = len(words) * REPLICAS
        n_weights = len(words) * scaled.rows.weight.size
        self.seconds = SECONDS_PER_SPIN * words.size + SECONDS_PER_WEIGHT * n_weights
        """For a sweep of all replicas on one thread."""

    @classmethod
    def random(cls, scaled: ScaledGlass, n_blocks: int, rng: np.random.Generator, share: Sharer) -> Self:
        words = rng.integers(1 << 32, size=(n_blocks, scaled.glass.n_spins), dtype=np.uint32)
        return cls(scaled, words, share)

    def sweep(self, betas: Array, rng: np.random.Generator) -> None:
        blocks = list(zip(self.words, _keys(len(self.words), rng), strict=True))
        self.share(_sweep, self.scaled.rows, blocks, betas, betas.size * self.seconds / SECONDS_PER_WORK)

    def energies(self) -> Array:
        energies = np.empty((len(self.words), REPLICAS))
        for words, out in zip(self.words, energies, strict=True):
            sweeps.energies(self.scaled.rows, words, out)
        return energies.ravel()

    def precise_energies(self) -> Array:
        """In the glass's own units, and in float64 for the replicas that rounding could have put first."""
        energies = self.energies() / self.scaled.scale
        contenders = np.flatnonzero(energies <= energies.min() + ROUNDING * abs(energies.min()))
        if not self.scaled.has_whole_weights:
            energies[contenders] = [energy(self.scaled.glass, self.state(r)) for r in contenders.tolist()]
        return energies

    def state(self, replica: int) -> Array:
        return (self.words[replica // REPLICAS] >> np.uint32(replica % REPLICAS)) & np.uint32(1)

    def select(self, sources: Array) -> None:
        """Let each replica become a copy of the one that `sources` names."""
        chosen = np.zeros_like(self.words)
        for own, out in zip(sources.reshape(-1, REPLICAS), chosen, strict=True):
            for block in set((own // REPLICAS).tolist()):
                lanes = np.where(own // REPLICAS == block, own % REPLICAS, REPLICAS)
                sweeps.copy_replicas(self.words[block], lanes.astype(np.uint32), out)
        self.words = chosen

    def packed(self) -> BitPackedReplicas:
        return self


class DenseReplicas:
    """Replicas of a dense glass. Each keeps its fields, and so pays only for the spins that flip."""

    def __init__(self, scaled: ScaledGlass, n_replicas: int, rng: np.random.Generator, share: Sharer) -> None:
        assert scaled.dense is not None
        self.scaled, self.n_replicas, self.share = scaled, n_replicas, share
        self.dense = matrix, n, _ = scaled.dense
        self.spins, self.fields = np.zeros((2, n_replicas, padded(n)), matrix.dtype)
        self.spins[:, :n] = rng.choice([-1, 1], (n_replicas, n))
        for spins, fields in zip(self.spins, self.fields, strict=True):
            sweeps.fill_fields(matrix, n, spins, fields)
        self.seconds = n_replicas * matrix.nbytes * SECONDS_PER_WEIGHT / 500

    def sweep(self, betas: Array, rng: np.random.Generator) -> None:
        replicas = list(zip(self.spins, self.fields, _keys(self.n_replicas, rng), strict=True))
        self.share(_sweep, self.dense, replicas, betas, betas.size * self.seconds / SECONDS_PER_WORK)

    def energies(self) -> Array:
        return -0.5 * self.dense.unit * (self.spins * self.fields).sum(axis=1, dtype=np.float64)

    def select(self, sources: Array) -> None:
        self.spins, self.fields = self.spins[sources], self.fields[sources]

    def packed(self) -> BitPackedReplicas:
        """The best 32, or all of them over again, after a descent on the weights as they really are."""
        order = np.resize(self.energies().argsort(kind="stable"), REPLICAS)
        bits = np.packbits(self.spins[order, : self.dense.n_spins].T > 0, axis=1, bitorder="little")
        words = np.ascontiguousarray(bits).view("<u4").reshape(1, -1)
        packed = BitPackedReplicas(self.scaled, words, self.share)
        packed.sweep(self.scaled.cold * QUENCH[-2:], np.random.default_rng(0))
        return packed


def resample(energies: Array, pressure: float, rng: np.random.Generator) -> Array:
    """Systematic resampling: one standard deviation less energy gives exp(pressure) times the copies."""
    shares = np.exp(-pressure * (energies - energies.min()) / (energies.std() + 1e-12)).cumsum()
    marks = (np.arange(energies.size) + rng.random()) * shares[-1] / energies.size
    return np.minimum(shares.searchsorted(marks), energies.size - 1)
