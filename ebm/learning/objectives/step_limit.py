"""Keep training steps short enough for the chains to follow the weights of the modes.

A step moves a mode's log weight by a sum over all the parameters that it uses, so a rate that suits
each of them can still hand all the weight to one mode, and then to another.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from ebm.kernels.chains import Chains
from ebm.kernels.layout import Units
from ebm.kernels.rules import GIBBS
from ebm.runtime.checks import Array

STEP_NATS = 0.5
"""The standard deviation, over states, of the change in energy that a step at the full rate may make."""
TAPER = 2
"""The limit falls as this power of the rate, so that the last steps average out the chains' noise."""
FIRST_SHARE = 0.05
"""Of the rate, until a step has been measured."""
FIRST_MEASURED, MEASURE_EVERY = 16, 8
LEAST_MEASURED = 1e-3
"""Of the full rate. A shorter step changes the energies by little more than their rounding."""
N_PROBES = 64


class StepLimit:
    """Measures some steps on copies of the chains and of the data, and scales the rates to suit.

    What it has learned lives in the chains' memory, and so in checkpoints.
    """

    def __init__(self, chains: Chains, columns: Units, seed: np.random.SeedSequence) -> None:
        self.chains, self.columns, self.memory = chains, columns, chains.memory
        self.probes = Chains(chains.plan, N_PROBES, seed)

    @contextlib.contextmanager
    def steps(self, rates: Array, rows: Array) -> Iterator[Array]:
        """Yield the rates at which to take the steps on `rows`."""
        memory = self.memory
        number = memory["n_limited"] = memory.get("n_limited", 0) + 1
        full_rate = memory["full_rate"] = max(float(rates.max()), memory.get("full_rate", 0.0))
        if not full_rate:
            yield rates
            return
        if nats_per_rate := memory.get("nats_per_rate"):
            rates = np.minimum(rates, STEP_NATS * (rates / full_rate) ** TAPER / nats_per_rate)
        else:
            rates = FIRST_SHARE * rates
        if (number % MEASURE_EVERY and number > FIRST_MEASURED) or rates.sum() < LEAST_MEASURED * full_rate:
            yield rates
            return
        before = self._load_probes(rows, number).energies()
        yield rates
        changes = self.probes.energies() - before
        # Adam moves a rare cluster as fast as a common one, which the standard deviation would hide.
        measured = float(max(changes.std(), np.ptp(changes) / 4) / rates.sum())
        memory["nats_per_rate"] = 0.8 * memory.get("nats_per_rate", measured) + 0.2 * measured

    def _load_probes(self, rows: Array, number: int) -> Chains:
        probes, device = self.probes, self.chains.plan.device
        values = np.full((N_PROBES, rows.shape[1]), np.nan, probes.plan.precision.real)
        values[: min(len(rows), N_PROBES // 2)] = rows[: N_PROBES // 2]
        probes.take(self.chains)
        probes.load(device.readable(values), self.columns, device.upload(np.arange(N_PROBES)))
        probes.sweeps_done = 2 * number
        probes.sweep(GIBBS, np.ones(2), hidden_only=True)
        return probes
