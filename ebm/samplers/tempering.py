"""Parallel tempering: another sampler, on a ladder of replicas that trade temperatures."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ebm.kernels.chains import Chains
from ebm.kernels.rules import COLDEST
from ebm.runtime.checks import Array, whole_number
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, require_sampler

FIRST_RUNGS, MAX_RUNGS = 8, 256
FIRST_ROUND = 16
"""The ladder is tuned after this many swaps, then after twice as many, and so on."""
LEARNING_ROUND = 256
"""While the parameters change, tuning never gets rarer than this."""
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

    The replicas start from the chains' states, and from then on persist in ``chains.memory``.

    >>> import ebm
    >>> magnet = ebm.Model.from_ising({"a": -0.5}, {("a", "b"): -20.0})
    >>> samples = ebm.sample(magnet, 5000, sampler=ParallelTempering(), seed=0)
    >>> round(float((samples["b"] == 1).mean()), 1)
    0.7
    """

    sampler: Sampler = Gibbs()  # noqa: RUF009 (it is frozen)
    n_temperatures: int | None = None
    sweeps_per_swap: int = 1

    def __post_init__(self) -> None:
        require_sampler(self.sampler)
        object.__setattr__(self, "sweeps_per_swap", whole_number("sweeps_per_swap", self.sweeps_per_swap))
        if self.n_temperatures is not None:
            object.__setattr__(self, "n_temperatures", whole_number("n_temperatures", self.n_temperatures, 2))

    def advance(self, chains: Chains, betas: Array) -> None:
        """Do `sweeps_per_swap` sweeps of every replica and one round of swaps for each row of `betas`."""
        if not len(betas):
            return
        is_new = "ladder" not in chains.memory
        ladder = Ladder(self, chains)
        for _ in range(WARM_UP if is_new else 0):
            ladder.step(betas[0])
        for beta in betas:
            ladder.step(beta)
        chains.take(ladder.replicas, chains.memory["holder"][:, -1])


class Ladder:
    """A view of the chains' memory. `holder[c, r]` is the replica on rung r of chain c."""

    def __init__(self, settings: ParallelTempering, chains: Chains) -> None:
        self.settings, self.chains, self.memory = settings, chains, chains.memory
        if "ladder" not in self.memory:
            hottest = 0.0 if chains.plan.has_finite_values else HOTTEST_CONTINUOUS
            self.memory.update(n_swaps=0, tuned_at=0, n_arrivals=0, is_learning=False)
            self._rebuild(np.linspace(hottest, 1, settings.n_temperatures or FIRST_RUNGS))

    @property
    def replicas(self) -> Chains:
        return self.memory["replicas"]

    @property
    def n_rungs(self) -> int:
        return len(self.memory["ladder"])

    @property
    def round_trips(self) -> float:
        """How often the average replica has come down the whole ladder, since it got this many rungs."""
        return self.memory["n_arrivals"] / self.replicas.n_chains

    def _rebuild(self, rungs: Array) -> None:
        """Move to new rungs, as fractions of beta, each taking a state from the nearest old one."""
        memory, n_chains = self.memory, self.chains.n_chains
        if rungs.size != len(memory.get("ladder", ())):
            replicas = self.chains.spawn(rungs.size, memory["n_swaps"])
            if "ladder" in memory:
                nearest = np.abs(rungs[:, None] - memory["ladder"]).argmin(axis=1)
                replicas.take(memory["replicas"], memory["holder"][:, nearest].ravel())
            memory["replicas"] = replicas
            memory["holder"] = np.arange(replicas.n_chains).reshape(n_chains, -1)
            memory["is_from_top"], memory["n_arrivals"] = np.zeros(replicas.n_chains, dtype=bool), 0
        memory["ladder"], memory["refusals"] = rungs, np.zeros(rungs.size - 1)

    def step(self, beta: Array) -> None:
        memory = self.memory
        replicas, holder = memory["replicas"], memory["holder"]
        by_rung = np.minimum(beta, COLDEST / replicas.plan.precision.unit)[:, None] * memory["ladder"]
        by_replica = np.empty(holder.size)
        by_replica[holder] = by_rung
        shape = self.settings.sweeps_per_swap, holder.size
        self.settings.sampler.advance(replicas, np.broadcast_to(by_replica, shape))

        energies = replicas.energies()[holder]
        log_odds = (by_rung[:, 1:] - by_rung[:, :-1]) * (energies[:, 1:] - energies[:, :-1])
        acceptance = np.exp(np.minimum(log_odds, 0))
        memory["refusals"] += 1 - acceptance.mean(axis=0)
        n_swaps = memory["n_swaps"] = memory["n_swaps"] + 1
        turn = n_swaps % 2
        hotter, colder, odds = holder[:, turn:-1:2], holder[:, turn + 1 :: 2], acceptance[:, turn::2]
        swapped = self.chains.rng.random(odds.shape) < odds
        hotter[swapped], colder[swapped] = colder[swapped], hotter[swapped]

        is_from_top = memory["is_from_top"]
        memory["n_arrivals"] += int(is_from_top[holder[:, -1]].sum())
        is_from_top[holder[:, 0]], is_from_top[holder[:, -1]] = True, False

        memory["is_learning"] |= replicas.plan.version > 0
        wait = max(FIRST_ROUND, min(memory["tuned_at"], LEARNING_ROUND if memory["is_learning"] else np.inf))
        if n_swaps >= memory["tuned_at"] + wait:
            memory["tuned_at"] = n_swaps
            self._tune(memory["refusals"] / wait)

    def _tune(self, rejection_rates: Array) -> None:
        rungs = self.memory["ladder"]
        barrier = np.r_[0, (rejection_rates + 1e-3).cumsum()]
        n_rungs = self.settings.n_temperatures or int(np.clip(2.5 * barrier[-1] + 2, 2, MAX_RUNGS))
        # A new number of rungs disturbs the replicas, so a small change is not worth it.
        if abs(n_rungs - rungs.size) <= max(1, rungs.size // 5):
            n_rungs = rungs.size
        self._rebuild(np.interp(np.linspace(0, barrier[-1], n_rungs), barrier, rungs))
