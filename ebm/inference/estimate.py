"""A number, and how far to trust it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ebm.runtime.checks import Array


class ConvergenceWarning(UserWarning):
    """A result was returned although its chains did not settle."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """What `log_partition` and `log_likelihood` return, in nats.

    For a batch of clamps, `value`, `stderr`, `ess` and `reverse` have an entry per row.

    >>> Estimate(1.25, 0.04, "AIS", ess=90.0, reverse=1.3)
    <1.250 +- 0.040 by AIS, reverse 1.300, ESS 90>
    """

    value: Any
    stderr: Any
    """The standard error of the computation: zero if it is exact. It ignores the spread of the data."""
    method: str
    """"AIS", or an exact one: "enumeration", "summing out" or "elimination"."""
    ess: Any = None
    """How many equally weighted chains the weighted ones are worth."""
    reverse: Any = None
    """The same quantity from chains that ran the other way, whose bias has the opposite sign."""
    converged: bool | None = True
    """Whether all modes were weighed evenly and both directions agree; None if that was not checked."""
    rows: Array | None = None
    """For a likelihood, that of each row."""

    @property
    def exact(self) -> bool:
        return self.method != "AIS"

    @staticmethod
    def gathered(pieces: list[tuple[Array, Estimate]]) -> Estimate:
        """One estimate by AIS for a batch, from pieces that each serve the rows listed beside them."""
        annealed = [piece for _, piece in pieces if not piece.exact]
        value, stderr, ess, reverse = np.empty((4, sum(len(rows) for rows, _ in pieces)))
        for rows, piece in pieces:
            value[rows], stderr[rows] = piece.value, piece.stderr
            ess[rows] = np.mean(annealed[0].ess) if piece.exact else piece.ess
            reverse[rows] = piece.value if piece.reverse is None else piece.reverse
        verdicts = [piece.converged for piece in annealed]
        has_reverse = all(piece.reverse is not None for piece in annealed)
        converged = None if None in verdicts else all(verdicts)
        return Estimate(value, stderr, "AIS", ess, reverse if has_reverse else None, converged)

    def at_least(self, bound: Array | float) -> Estimate:
        """Raised to a lower bound that is known. An estimate that was clearly below it has not converged."""
        if self.exact or not np.any(self.value < bound):
            return self
        is_refuted = np.any(self.value + 5 * self.stderr + 1e-3 < bound - 1e-12 * np.abs(bound))
        converged = self.converged and not is_refuted
        reverse = None if self.reverse is None else np.maximum(self.reverse, bound)
        return replace(self, value=np.maximum(self.value, bound), reverse=reverse, converged=converged)

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        if np.ndim(self.value):
            error = "exact" if self.exact else f"each +- {np.max(self.stderr):.3f} at most"
            text = f"{len(self.value):,} values by {self.method}, {error}"
        elif self.exact:
            text = f"{self.value:.6f} by {self.method}, exact"
        else:
            reverse = "" if self.reverse is None else f", reverse {self.reverse:.3f}"
            text = f"{self.value:.3f} +- {self.stderr:.3f} by AIS{reverse}, ESS {self.ess:.0f}"
        return f"{text}, NOT converged" if self.converged is False else text

    def __repr__(self) -> str:
        return f"<{self}>"
