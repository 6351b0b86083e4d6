"""What `fit` takes in a sampler's place, for gradients that need no chains."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Exact:
    """The exact gradient of the log-likelihood, for models that `ebm.exact` can handle."""


@dataclass(frozen=True)
class PseudoLikelihood:
    """The gradient of `ebm.pseudo_log_likelihood`, which needs no log Z however large the model is."""
