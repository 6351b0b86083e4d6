"""What `fit` takes in a sampler's place, to learn some visible units given the others."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from ebm.graph.checks import Array, non_negative
from ebm.graph.model import Model
from ebm.samplers.contrastive import CD
from ebm.samplers.jumps import ModeJumps
from ebm.samplers.local import Gibbs, Metropolis


@dataclass(frozen=True, kw_only=True)
class Conditional(CD):
    """Contrastive divergence for ``log p(other visible units | given)``: `given` stays clamped throughout.

    `given` is a group, or any labels of visible units. With `skip_missing`, a missing value is not
    summed out but clamped at its column's mean, so that a row moves only the weights of the units
    that it has. That suits tables which are mostly missing, such as ratings.

    >>> import ebm
    >>> model = ebm.BoltzmannMachine(["rain", "wet"])
    >>> rows = [[1, 1]] * 3 + [[1, 0], [0, 0]]
    >>> _ = ebm.fit(model, rows, sampler=Conditional(given=["rain"]), epochs=500, seed=0)
    >>> bool(0.65 < ebm.marginals(model, {"rain": 1})["wet"] < 0.85)
    True
    """

    given: Iterable[Hashable] = ()
    skip_missing: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.given, str) or not isinstance(self.given, Iterable):
            raise TypeError(f"given must be a group or a list of labels, not {self.given!r}")
        local = self.sampler
        if isinstance(local, ModeJumps) and not self.skip_missing:
            local = local.sampler
        if not isinstance(local, Gibbs | Metropolis):
            raise TypeError(
                "Conditional runs ebm.Gibbs() or ebm.Metropolis(), and without skip_missing "
                f"ebm.ModeJumps() around either; not {self.sampler!r}"
            )
        object.__setattr__(self, "given", tuple(self.given))

    def free_units(self, model: Model) -> Array:
        """Whether each unit is one whose distribution is learned."""
        free = np.ones(model.n_units, dtype=bool)
        free[[model.index(label) for label in self.given]] = False
        if (hidden := np.flatnonzero(model.hidden & ~free)).size:
            raise ValueError(f"given has {model.labels[hidden[0]]!r}, which is hidden and so has no data")
        if model.hidden[free].all():
            raise ValueError("given has every visible unit, which leaves nothing to learn")
        return free


@dataclass(frozen=True, kw_only=True)
class Discriminative(CD):
    """Raise ``log p(label | inputs) + generative * log p(label, inputs)`` in a restricted machine.

    `label` names a visible categorical unit. The first term's gradient is exact, and the second's
    is by contrastive divergence (Larochelle and Bengio, 2008). A row whose label is missing counts
    in the second alone.
    """

    label: Hashable
    generative: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "generative", non_negative("generative", self.generative))
