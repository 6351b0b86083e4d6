"""Markov chains: their states and random streams, which stay on the device."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba.core.errors import NumbaError
from numpy.typing import ArrayLike

from ebm.graph.factors import FactorError
from ebm.graph.model import Model
from ebm.graph.states import as_states
from ebm.graph.terms import Variance, as_slice, row_chunks
from ebm.graph.units import TwoValued
from ebm.kernels import remote, transfer
from ebm.kernels.compiler.jit import Function
from ebm.kernels.device import Loop, Recording
from ebm.kernels.factors import sum_tables
from ebm.kernels.layout import ENERGY_ROWS, Buffers, Schedule, Units, padded
from ebm.kernels.plan import Plan, Segments
from ebm.kernels.precision import kernel_betas
from ebm.kernels.rules import Rule
from ebm.kernels.updates import Variant
from ebm.runtime.checks import Array
from ebm.runtime.seeds import HOST, KEYS, SPAWNED, START, stream

MAX_ENTRIES = 1 << 34
"""The most chains times features."""
UNCACHED_ROWS = 2048
"""From here on, a block of interleaved chains is too large to be read once for each chain."""


class Chains:
    """A set of chains over one plan: what a sampler advances.

    A sampler written in NumPy reads `states`, changes the units that are `free`, using `model`
    and `rng`, and assigns `states` back. It keeps whatever else it needs in `memory`.

    `clamp` holds NaN for free units, and has one row, or one per chain. `pinnable` makes room
    for per-chain clamps that `load` will set later. A share of a larger set takes that set's `loop`.
    """

    def __init__(
        self,
        plan: Plan,
        n_chains: int,
        seed: np.random.SeedSequence,
        clamp: Array | None = None,
        *,
        pinnable: bool = False,
        loop: Loop | None = None,
    ) -> None:
        if n_chains * plan.n_rows > MAX_ENTRIES:
            raise ValueError(
                f"Chains times units can be {MAX_ENTRIES:,} at most, not {n_chains * plan.n_rows:,}"
            )
        self.plan, self.n_chains, self.seed = plan, n_chains, seed
        self.clamp = None if clamp is None or np.isnan(clamp).all() else np.atleast_2d(clamp)
        self.sweeps_done = 0
        self._parts: Any = None
        self._betas: tuple[bytes | None, Any] = None, None
        self.memory: dict[Any, Any] = {}
        self._current: tuple[int, int | None] = (plan.version, None)

        device = plan.device
        self.loop = loop or device.loop_for(plan, n_chains)
        self.is_pinned = pinnable or (self.clamp is not None and len(self.clamp) > 1)
        n_slots = padded(n_chains, self.loop.lanes)
        size = n_slots * plan.n_rows
        keys = np.random.default_rng(stream(seed, KEYS)).integers(1 << 32, size=(n_slots, 2), dtype=np.uint32)
        self.buffers = Buffers(
            state=device.zeros(size, self.loop.state_dtype(plan)),
            sums=device.zeros(size * self.loop.keeps_sums, plan.precision.weight),
            pinned=device.zeros(size * self.is_pinned, np.int8),
            keys=device.upload(keys.T.ravel()),
            n_chains=n_chains,
            n_rows=plan.n_rows,
            lanes=self.loop.lanes,
        )
        # Spare lanes start as copies of real chains, so that a user's function sees only valid values.
        self._everyone = device.upload(np.arange(n_slots, dtype=np.int64) % n_chains)
        self.no_recording = Recording(device.zeros(0, plan.state_dtype), 0, plan.units)
        if self.clamp is not None and self.is_pinned:
            device.for_each(
                transfer.pin, *self._transfer(device.readable(self.clamp), plan.units, self._everyone)
            )
        self.randomise()

    @property
    def model(self) -> Model:
        return self.plan.model

    @property
    def work(self) -> float:
        """About how many multiplications one sweep of all chains takes."""
        return self.plan.work * padded(self.n_chains, self.loop.lanes)

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """A seeded generator for decisions made on the host."""
        return np.random.default_rng(stream(self.seed, HOST, self.sweeps_done))

    @property
    def free(self) -> Array:
        """Which units each chain may change: (n_chains, n_units)."""
        free = ~self.plan.clamped if self.clamp is None else np.isnan(self.clamp)
        return np.broadcast_to(free, (self.n_chains, free.shape[-1]))

    @property
    def states(self) -> Array:
        """A copy of the states, (n_chains, n_units). Assigning to it leaves clamped units as they are."""
        return self.states_of(range(self.n_chains))

    @states.setter
    def states(self, states: ArrayLike) -> None:
        given = np.atleast_2d(as_states(self.model, states))
        if len(given) not in (1, self.n_chains):
            raise ValueError(
                f"Got {len(given)} states for {self.n_chains} chains; give one, or one per chain"
            )
        self._set(np.broadcast_to(given, (self.n_chains, given.shape[1])))

    def states_of(self, chains: range) -> Array:
        device, n_units = self.plan.device, self.plan.first_row.size
        states = device.zeros(len(chains) * n_units, self.plan.state_dtype)
        self._decode(chains, states, -chains.start)
        return device.download(states).reshape(len(chains), n_units)

    def for_each(self, body: Function, chains: range, count: int, *arguments: Any) -> None:
        """Run ``body(chain, i, *arguments)`` for each i below `count`, in the order that suits the caches."""
        if self.loop.lanes > 1 and count >= UNCACHED_ROWS and chains.start == 0:
            self.plan.device.for_each(transfer.chains_innermost(body), range(count), len(chains), *arguments)
        else:
            self.plan.device.for_each(body, chains, count, *arguments)

    def _decode(self, chains: range, states: Any, first_state: int) -> None:
        arguments = self.buffers, self.plan.units, states, first_state
        self.for_each(transfer.decode, chains, self.plan.first_row.size, *arguments)

    def _set(self, states: Array) -> None:
        if self.clamp is not None:
            states = np.where(np.isnan(self.clamp), states, self.clamp)
        states = np.require(states, self.plan.state_dtype, ["C", "W"])
        self._encode(self.plan.device.readable(states), self.plan.units, self._everyone)

    def _encode(self, values: Any, units: Units, picks: Any) -> None:
        self.for_each(transfer.encode, *self._transfer(values, units, picks))
        self.current_side = None

    def _transfer(self, values: Any, units: Units, picks: Any) -> tuple[Any, ...]:
        n_chains = picks.size if picks is self._everyone else self.n_chains
        return range(n_chains), values.shape[1], self.buffers, units, values, picks

    def load(self, values: Any, units: Units, picks: Any) -> None:
        """Clamp each chain to row `picks[chain]` of a checked device array, whose columns are `units`."""
        self._encode(values, units, picks)
        if self.is_pinned:
            self.plan.device.for_each(transfer.pin, *self._transfer(values, units, picks))

    def take(self, source: Chains, picks: Array | None = None) -> None:
        """Copy in the states of the chains `picks` of another set, or of all its chains."""
        device = self.plan.device
        if picks is None and source.buffers[4:] == self.buffers[4:]:
            device.overwrite(self.buffers.state, source.buffers.state)
            device.overwrite(self.buffers.sums, source.buffers.sums)
            self.current_side = source.current_side
            return
        chosen = device.upload(
            (np.arange(self.n_chains) % source.n_chains if picks is None else picks).astype(np.int64)
        )
        self.for_each(
            transfer.copy_state, range(self.n_chains), self.plan.n_rows, self.buffers, source.buffers, chosen
        )
        self.current_side = None

    def randomise(self) -> None:
        """Give every free unit a value at random, whatever the model."""
        model = self.model
        rng = np.random.default_rng(stream(self.seed, START, self.sweeps_done))
        states = np.empty((self.n_chains, model.n_units), dtype=self.plan.state_dtype)
        for rows in row_chunks(*states.shape):
            uniform = rng.random(states[rows].shape, dtype=np.float32)
            for group in model.groups.values():
                units, span = group.units, as_slice(group.indices)
                if isinstance(units, TwoValued):
                    states[rows, span] = (uniform[:, span] < 0.5).view(np.int8) * (1 - units.low) + units.low
                elif units.values is not None:
                    choice = (uniform[:, span] * np.float64(len(units.values))).astype(int)
                    states[rows, span] = np.take(units.values, choice)
                elif group.variance is not None:
                    deviations = np.sqrt(group.variance.parameters / (self.plan.beta or 1))
                    states[rows, span] = deviations * (uniform[:, span] * 0.01 - 0.005)
                else:
                    states[rows, span] = units.mean(uniform[:, span] * 0.01 - 0.005)
        self._set(states)

    def spawn(self, copies: int, number: int = 0) -> Chains:
        """New chains, `copies` of each of these side by side. Each `number` gives other streams."""
        clamp = (
            self.clamp if self.clamp is None or len(self.clamp) == 1 else self.clamp.repeat(copies, axis=0)
        )
        seed = stream(self.seed, SPAWNED, self.sweeps_done, number)
        spawned = Chains(self.plan, self.n_chains * copies, seed, clamp)
        spawned.take(self, np.arange(self.n_chains).repeat(copies))
        return spawned

    @property
    def current_side(self) -> int | None:
        """The side whose kept sums match the states and the parameters, if any."""
        return self._current[1] if self._current[0] == self.plan.version else None

    @current_side.setter
    def current_side(self, side: int | None) -> None:
        self._current = self.plan.version, side

    def sweep(
        self, rule: Rule, betas: Array, *, hidden_only: bool = False, draws: Array | None = None
    ) -> None:
        """Update every free unit once for each row of `betas`, (n_sweeps,) or (n_sweeps, n_chains).

        `draws` (n_draws, n_chains, n_units), if given, receives the states at even intervals.
        """
        # A sampler that asks for single sweeps looks at all chains between them, which no round trip repays.
        if self.plan.device.workers and len(betas) > 1:
            drawn = remote.apply(
                self, _sweep_share, betas, rule, hidden_only, 0 if draws is None else len(draws)
            )
            if draws is not None:
                draws[...] = drawn
            return
        variant = self.plan.variant(rule, pinned=self.is_pinned)
        try:
            self._sweep(variant, self.plan.segments[hidden_only], betas, draws)
        except (NumbaError, KeyError) as error:  # numba-cuda raises the second for a ufunc that it lacks
            if variant.is_built_in:
                raise
            names = [*map(repr, self.plan.compiled), *(k.__qualname__ for k in variant.kinds if callable(k))]
            raise FactorError(
                f'Numba cannot compile {" or ".join(names)} on device="{self.plan.device.name}". '
                "Plain arithmetic, loops and the math module work everywhere; a GPU cannot make arrays."
            ) from error
        self.sweeps_done += len(betas)

    def _sweep(self, variant: Variant, segments: list[Segments], betas: Array, draws: Array | None) -> None:
        sweep, schedule = functools.partial(self.loop.sweep, self, variant, segments), self._schedule(betas)
        if draws is None:
            if segments:
                sweep(schedule, self.no_recording)
        elif not segments:
            draws[...] = self.states
        elif self.loop.records:
            sweep(schedule, Recording(draws.reshape(-1), len(betas) // len(draws), self.plan.units))
        else:
            # The draws gather on the device, so that its queue is emptied only once.
            states, thin = self.plan.device.zeros(draws.size, draws.dtype), len(betas) // len(draws)
            for draw in range(len(draws)):
                sweep(schedule.only(draw * thin, thin), self.no_recording)
                self._decode(range(self.n_chains), states, draw * self.n_chains)
            draws[...] = self.plan.device.download(states).reshape(draws.shape)

    def _schedule(self, betas: Array) -> Schedule:
        table = betas[:, None] if betas.ndim == 1 else betas
        # An axis that was only broadcast is not spelt out.
        table = table[: None if table.strides[0] else 1, : None if table.strides[1] else 1]
        n_rows, n_columns = table.shape
        width = 1 if n_columns == 1 else padded(self.n_chains, self.loop.lanes)
        flat = np.ones((n_rows, width), dtype=self.plan.precision.real)
        flat[:, :n_columns] = kernel_betas(table, self.plan.precision.unit)
        # Training asks for the same betas at every step, and an upload would wait for the GPU each time.
        if (contents := flat.tobytes()) != self._betas[0]:
            self._betas = contents, self.plan.device.readable(flat.ravel())
        return Schedule(
            self._betas[1], 0, width * (n_rows > 1), int(n_columns > 1), len(betas), self.sweeps_done
        )

    def energies(self) -> Array:
        """Each chain's energy, to the kernels' precision: the part of it that beta multiplies."""
        plan = self.plan
        energies = self.loop.pairwise_energies(self) * plan.precision.unit + plan.offset
        if plan.tabular:
            energies += self.sum_by_rows(sum_tables) * plan.precision.unit
        own = not plan.is_anchored and not plan.is_discrete
        if own or plan.compiled:
            model, states = self.model, self.states
            for rows in row_chunks(self.n_chains, model.n_features):
                x = model.features(states[rows])
                energies[rows] += sum(factor.energy(x, plan.penalty) for factor in plan.compiled)
                if own:
                    energies[rows] += model.own_energy(x) + sum(v.energy(x) for v in model.parts(Variance))
        return energies

    def sum_by_rows(self, body: Function, *arguments: Any) -> Array:
        """A sum for each chain. Threads add up runs of rows, and the host those, in a fixed order."""
        device, n_parts = self.plan.device, -(-self.plan.n_rows // ENERGY_ROWS)
        if self._parts is None:
            self._parts = device.zeros(n_parts * self.n_chains, np.float64)
        records = self.plan.wiring, self.buffers
        device.for_each(body, range(n_parts), self.n_chains, *records, *arguments, self._parts)
        return device.download(self._parts).reshape(n_parts, self.n_chains).sum(axis=0)


def _sweep_share(chains: Chains, betas: Array, rule: Rule, hidden_only: bool, n_draws: int) -> Array | None:
    shape = n_draws, chains.n_chains, chains.plan.first_row.size
    draws = np.empty(shape, chains.plan.state_dtype) if n_draws else None
    chains.sweep(rule, betas, hidden_only=hidden_only, draws=draws)
    return draws
