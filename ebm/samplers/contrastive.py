"""Where the negative chains of `fit` come from."""

from __future__ import annotations

from dataclasses import dataclass, field

from ebm.graph.checks import whole_number
from ebm.samplers.local import Gibbs
from ebm.samplers.protocol import Sampler, require_sampler


@dataclass(frozen=True)
class Contrastive:
    k: int = 1
    sampler: Sampler = Gibbs()  # noqa: RUF009 (it is frozen)
    positive_sweeps: int = 10
    mean_field: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_sampler(self.sampler)
        for name in ("k", "positive_sweeps"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))


@dataclass(frozen=True)
class CD(Contrastive):
    """Contrastive divergence: chains start at each batch of data and take `k` sweeps of `sampler`.

    Where hidden or missing units depend on each other, the positive phase samples them for
    `positive_sweeps` Gibbs sweeps, with the data clamped. With `mean_field`, which is the default
    for a `DBM`, those sweeps set each hidden unit to its mean instead.
    """


@dataclass(frozen=True)
class PCD(Contrastive):
    """Persistent contrastive divergence: as `CD`, but the chains carry on from batch to batch.

    There are `n_chains` of them, by default as many as a batch has rows.
    """

    n_chains: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_chains is not None:
            object.__setattr__(self, "n_chains", whole_number("n_chains", self.n_chains))
