"""What `minimize` returns for a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ebm.graph.checks import Array
from ebm.graph.display import Displayed, Summary


@dataclass(frozen=True)
class Solution(Displayed):
    """The best state that the search saw, by label, and its float64 energy."""

    state: dict[Any, Any] = field(repr=False)
    energy: float
    states: Array = field(repr=False)
    """The `n_best` best distinct states, (n, n_units), the best first."""
    energies: Array = field(repr=False)
    chain_energies: Array = field(repr=False)
    """The energy of each chain where it stopped."""
    trace: Array = field(repr=False)
    """A row (seconds, energy) for each improvement."""
    stop_reason: str
    """One of "finished", "time_limit", "target", "callback" and "interrupt"."""
    seed: int
    sampler: Any = field(repr=False)
    n_chains: int = field(repr=False)
    seconds: float
    """Planning and search, without `compile_seconds`."""
    compile_seconds: float = field(repr=False)

    def _summary(self) -> Summary:
        facts = {"stopped": self.stop_reason, "seconds": round(self.seconds, 3), "seed": self.seed}
        return Summary(f"Solution of energy {self.energy:.15g}", facts, list(self.state), self.states)
