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
from ebm.kernels.backends import choose_loop
from ebm.kernels.factors import sum_tables
from ebm.kernels.layout import Recording, Schedule, Units, padded
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.plan import Plan
from ebm.kernels.precision import kernel_betas
from ebm.kernels.rules import Rule
from ebm.runtime.checks import Array
from ebm.runtime.seeds import HOST, SPAWNED, START, stream


class Chains(DeviceChains):
    """A set of chains over one plan: what a sampler advances.

    A sampler written in NumPy reads `states`, changes the units that are `free`, using `model`
    and `rng`, and assigns `states` back. It keeps whatever else it needs in `memory`.

    `clamp` holds NaN for free units, and has one row, or one per chain. `pinnable` makes room
    for per-chain clamps that are loaded later. A part of a larger set is given that set's `loop`.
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
        self.seed = seed
        self.clamp = None if clamp is None or np.isnan(clamp).all() else np.atleast_2d(clamp)
        has_own_clamps = self.clamp is not None and len(self.clamp) > 1
        loop = loop or choose_loop(plan, n_chains)
        super().__init__(plan, n_chains, seed, pinnable=pinnable or has_own_clamps, loop=loop)
        self.memory: dict[Any, Any] = {}
        self._betas: tuple[bytes | None, Any] = None, None
        device, n_slots = plan.device, padded(n_chains, loop.lanes)
        # Spare lanes start as copies of real chains, so that a user's function sees only valid values.
        self._everyone = device.upload(np.arange(n_slots, dtype=np.int64) % n_chains)
        self._no_recording = Recording(device.zeros(0, plan.state_dtype), 0, plan.units)
        if self.clamp is not None and self.is_pinned:
            values = device.readable(self.clamp)
            device.for_each(transfer.pin, *self._transfer(values, plan.units, self._everyone))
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
        if picks is None and source.buffers.shape == self.buffers.shape:
            device.overwrite(self.buffers.state, source.buffers.state)
            device.overwrite(self.buffers.sums, source.buffers.sums)
            self.current_side = source.current_side
            return
        if picks is None:
            picks = np.arange(self.n_chains) % source.n_chains
        arguments = self.buffers, source.buffers, device.upload(picks.astype(np.int64))
        self.for_each(transfer.copy_state, range(self.n_chains), self.plan.n_rows, *arguments)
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
        clamp = self.clamp
        if clamp is not None and len(clamp) > 1:
            clamp = clamp.repeat(copies, axis=0)
        seed = stream(self.seed, SPAWNED, self.sweeps_done, number)
        spawned = Chains(self.plan, self.n_chains * copies, seed, clamp)
        spawned.take(self, np.arange(self.n_chains).repeat(copies))
        return spawned

    def sweep(
        self, rule: Rule, betas: Array, *, hidden_only: bool = False, draws: Array | None = None
    ) -> None:
        """Update every free unit once for each row of `betas`, (n_sweeps,) or (n_sweeps, n_chains).

        `draws` (n_draws, n_chains, n_units), if given, receives the states at even intervals.
        """
        # A single sweep is too short to be worth a round trip to the workers.
        if self.plan.device.workers and len(betas) > 1:
            n_draws = 0 if draws is None else len(draws)
            drawn = remote.apply(self, _sweep_share, betas, rule, hidden_only, n_draws)
            if draws is not None:
                draws[...] = drawn
            return
        variant = self.plan.variant(rule, pinned=self.is_pinned)
        segments = self.plan.segments[hidden_only]
        try:
            self._sweep(SweepRequest(variant, segments, self._schedule(betas), self._no_recording), draws)
        except (NumbaError, KeyError) as error:  # numba-cuda raises the second for a ufunc that it lacks
            if variant.is_built_in:
                raise
            names = [*map(repr, self.plan.compiled), *(k.__qualname__ for k in variant.kinds if callable(k))]
            raise FactorError(
                f'Numba cannot compile {" or ".join(names)} on device="{self.plan.device.name}". '
                "Plain arithmetic, loops and the math module work everywhere; a GPU cannot make arrays."
            ) from error
        self.sweeps_done += len(betas)

    def _sweep(self, request: SweepRequest, draws: Array | None) -> None:
        if draws is None:
            if request.segments:
                self.loop.sweep(self, request)
            return
        thin = request.schedule.n_sweeps // len(draws)
        if not request.segments:
            draws[...] = self.states
        elif self.loop.records:
            recording = Recording(draws.reshape(-1), thin, self.plan.units)
            self.loop.sweep(self, request._replace(recording=recording))
        else:
            # The draws gather on the device, so that its queue is emptied only once.
            states = self.plan.device.zeros(draws.size, draws.dtype)
            for draw in range(len(draws)):
                self.loop.sweep(self, request._replace(schedule=request.schedule.only(draw * thin, thin)))
                self._decode(range(self.n_chains), states, draw * self.n_chains)
            draws[...] = self.plan.device.download(states).reshape(draws.shape)

    def _schedule(self, betas: Array) -> Schedule:
        table = betas[:, None] if betas.ndim == 1 else betas
        # A broadcast axis is uploaded with length 1.
        table = table[: None if table.strides[0] else 1, : None if table.strides[1] else 1]
        n_rows, n_columns = table.shape
        width = 1 if n_columns == 1 else padded(self.n_chains, self.loop.lanes)
        flat = np.ones((n_rows, width), dtype=self.plan.precision.real)
        flat[:, :n_columns] = kernel_betas(table, self.plan.precision.unit)
        # Training asks for the same betas at every step, and an upload would wait for the GPU each time.
        if (contents := flat.tobytes()) != self._betas[0]:
            self._betas = contents, self.plan.device.readable(flat.ravel())
        sweep_step = width if n_rows > 1 else 0
        chain_step = 1 if n_columns > 1 else 0
        return Schedule(self._betas[1], 0, sweep_step, chain_step, len(betas), self.sweeps_done)

    def energies(self) -> Array:
        """Each chain's energy, to the kernels' precision: the part of it that beta multiplies."""
        plan = self.plan
        energies = self.loop.pairwise_energies(self) * plan.precision.unit + plan.offset
        if plan.tabular:
            energies += self.sum_by_rows(sum_tables) * plan.precision.unit
        has_own_energy = not plan.is_anchored and not plan.is_discrete
        if has_own_energy or plan.compiled:
            model, states = self.model, self.states
            for rows in row_chunks(self.n_chains, model.n_features):
                x = model.features(states[rows])
                energies[rows] += sum(factor.energy(x, plan.penalty) for factor in plan.compiled)
                if has_own_energy:
                    energies[rows] += model.own_energy(x) + sum(v.energy(x) for v in model.parts(Variance))
        return energies


def _sweep_share(chains: Chains, betas: Array, rule: Rule, hidden_only: bool, n_draws: int) -> Array | None:
    shape = n_draws, chains.n_chains, chains.plan.first_row.size
    draws = np.empty(shape, chains.plan.state_dtype) if n_draws else None
    chains.sweep(rule, betas, hidden_only=hidden_only, draws=draws)
    return draws
