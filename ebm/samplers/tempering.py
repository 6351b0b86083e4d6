"""Parallel tempering: another sampler, on a ladder of replicas that trade temperatures."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ebm.graph.checks import Array, whole_number
from ebm.kernels.chains import Chains
from ebm.kernels.rules import COLDEST
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, require_sampler

FIRST_RUNGS, MAX_RUNGS = 8, 256
FIRST_ROUND = 16
"""The ladder is tuned after this many swaps, then after twice as many, and so on."""
WARM_UP = 512
"""Swaps done before the first state is handed over, so that the ladder is tuned by then."""
HOTTEST_CONTINUOUS = 0.01
"""Continuous units have no distribution at beta = 0, so their ladder starts here."""


@dataclass(frozen=True)
class ParallelTempering:
    """Back each chain with replicas from beta = 0 up to its own, and let neighbours swap.

    States cross energy barriers at the hot end and are handed down. The ladder tunes itself
    ever more rarely, to equal swap rates and, unless `n_temperatures` is given, to about one
    swap in two. Even and odd pairs take turns, which moves replicas in straight runs along
    the ladder (Syed, Bouchard-Cote, Deligiannidis and Doucet, 2022).
    """

    sampler: Sampler = Gibbs()  # noqa: RUF009 (it is frozen)
    n_temperatures: int | None = None
    sweeps_per_swap: int = 1

    def __post_init__(self) -> None:
        require_sampler(self.sampler)
        whole_number("sweeps_per_swap", self.sweeps_per_swap)
        if self.n_temperatures is not None:
            whole_number("n_temperatures", self.n_temperatures, least=2)

    def advance(self, chains: Chains, betas: Array) -> None:
        """Do `sweeps_per_swap` sweeps of every replica and one round of swaps for each row of `betas`."""
        if not len(betas):
            return
        is_new = "ladder" not in chains.memory
        ladder = _Ladder(self, chains)
        for _ in range(WARM_UP * is_new):
            ladder.step(betas[0])
        for beta in betas:
            ladder.step(beta)
        chains.take(ladder.memory["replicas"], ladder.memory["holder"][:, -1])


class _Ladder:
    """A view of the chains' memory. `holder[c, r]` is the replica on rung r of chain c."""

    def __init__(self, settings: ParallelTempering, chains: Chains) -> None:
        self.settings, self.chains, self.memory = settings, chains, chains.memory
        if "ladder" not in self.memory:
            hottest = 0.0 if chains.plan.has_finite_values else HOTTEST_CONTINUOUS
            self.memory["n_swaps"] = np.zeros((), dtype=np.int64)
            self._rebuild(np.linspace(hottest, 1, settings.n_temperatures or FIRST_RUNGS))

    def _rebuild(self, rungs: Array) -> None:
        """Move to new rungs, as fractions of beta, each taking a state from the nearest old one."""
        memory, n_chains = self.memory, self.chains.n_chains
        if rungs.size != len(memory.get("ladder", ())):
            replicas = self.chains.spawn(rungs.size, int(memory["n_swaps"]))
            if "ladder" in memory:
                nearest = np.abs(rungs[:, None] - memory["ladder"]).argmin(axis=1)
                replicas.take(memory["replicas"], memory["holder"][:, nearest].ravel())
            memory["replicas"], memory["holder"] = (
                replicas,
                np.arange(replicas.n_chains).reshape(n_chains, -1),
            )
        memory["ladder"], memory["refusals"] = rungs, np.zeros(rungs.size - 1)

    def step(self, beta: Array) -> None:
        memory = self.memory
        replicas, holder = memory["replicas"], memory["holder"]
        by_rung = np.minimum(beta, COLDEST)[:, None] * memory["ladder"]
        by_replica = np.empty(holder.size)
        by_replica[holder] = by_rung
        shape = self.settings.sweeps_per_swap, holder.size
        self.settings.sampler.advance(replicas, np.broadcast_to(by_replica, shape))

        energies = replicas.energies()[holder]
        log_odds = (by_rung[:, 1:] - by_rung[:, :-1]) * (energies[:, 1:] - energies[:, :-1])
        acceptance = np.exp(np.minimum(log_odds, 0))
        memory["refusals"] += 1 - acceptance.mean(axis=0)
        n_swaps = int(memory["n_swaps"]) + 1
        memory["n_swaps"][...] = n_swaps
        turn = n_swaps % 2
        hotter, colder, odds = holder[:, turn:-1:2], holder[:, turn + 1 :: 2], acceptance[:, turn::2]
        swapped = self.chains.rng.random(odds.shape) < odds
        hotter[swapped], colder[swapped] = colder[swapped], hotter[swapped]
        if n_swaps >= FIRST_ROUND and n_swaps.bit_count() == 1:
            self._tune(memory["refusals"] / (n_swaps if n_swaps == FIRST_ROUND else n_swaps / 2))

    def _tune(self, refusal_rates: Array) -> None:
        rungs = self.memory["ladder"]
        barrier = np.r_[0, (refusal_rates + 1e-3).cumsum()]
        n_rungs = self.settings.n_temperatures or int(np.clip(2.5 * barrier[-1] + 2, 2, MAX_RUNGS))
        # A new number of rungs disturbs the replicas, so a small change is not worth it.
        if abs(n_rungs - rungs.size) <= max(1, rungs.size // 5):
            n_rungs = rungs.size
        self._rebuild(np.interp(np.linspace(0, barrier[-1], n_rungs), barrier, rungs))
