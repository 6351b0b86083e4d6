"""Unit types: what values a unit takes, and how it turns a field into one.

Given the rest of the model, a unit is distributed as ``exp(field * x - beta * energy(x))``.
The field arrives already multiplied by beta.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ebm.graph.labels import align, as_mapping, is_series
from ebm.runtime.checks import Array, finite_copy, whole_number

MAX_CATEGORIES = 10_000


class Unit:
    """A type of unit. Subclass it, and give the subclass a ``draw``, to add your own.

    ``draw(field, beta, u)`` is a static method that Numba can compile. It turns the uniform
    number ``u`` in (0, 1) into a value. A type with finitely many values lists them in
    ``values``, and needs nothing else. A continuous one also overrides ``log_normaliser``,
    ``mean`` and ``allows``.

    >>> class Exponential(Unit):
    ...     @staticmethod
    ...     def draw(field, beta, u): return -np.log(u) / (beta - field)
    ...     def energy(self, x): return x
    ...     def allows(self, x): return x >= 0
    ...     def mean(self, field, beta=1.0): return 1 / (beta - field)
    ...     def log_normaliser(self, field, beta=1.0): return -np.log(beta - field)
    """

    values: tuple[float, ...] | None = None
    width = 1
    """How many features a unit has. Biases and weights act on features."""

    def energy(self, x: Array) -> Array:
        """The energy that a unit has by itself."""
        return np.zeros(np.shape(x))

    def allows(self, x: Array) -> Array:
        """Which of these values a unit can take."""
        return np.isfinite(x) if self.values is None else np.isin(x, self.values)

    def features(self, x: Array) -> Array:
        """Map values (..., n) to features (..., n * width)."""
        return x

    def decode(self, features: Array) -> Array:
        """The inverse of `features`."""
        return features

    def log_normaliser(self, field: Array, beta: float = 1.0) -> Array:
        """The log of each unit's conditional normaliser: (..., n * width) to (..., n)."""
        return np.logaddexp.reduce(self._scores(field, beta), axis=-1)

    def mean(self, field: Array, beta: float = 1.0) -> Array:
        """The conditional mean of each feature."""
        from scipy.special import softmax  # slow to import

        return softmax(self._scores(field, beta), axis=-1) @ np.array(self.values, dtype=float)

    def sample(self, field: Array, beta: float, rng: np.random.Generator) -> Array:
        """Draw each unit from its conditional, on the host: (..., n * width) to (..., n)."""
        if self.values is None:
            uniform = rng.uniform(np.finfo(float).tiny, 1, field.shape)
            return np.vectorize(self.draw, otypes=[float])(field, beta, uniform)  # type: ignore[attr-defined]
        scores = self._scores(field, beta)
        return np.take(self.values, (scores + rng.gumbel(size=scores.shape)).argmax(axis=-1))

    def _scores(self, field: Array, beta: float) -> Array:
        if self.values is None:
            raise NotImplementedError(f"{self!r} lists no values, so it must define mean and log_normaliser")
        values = np.array(self.values, dtype=float)
        return np.asarray(field)[..., None] * values - beta * self.energy(values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class TwoValued(Unit):
    """A unit that is either 1 or `low`."""

    low: int

    def allows(self, x: Array) -> Array:
        return (x == 1) | (x == self.low)

    def log_normaliser(self, field: Array, beta: float = 1.0) -> Array:
        # `np.logaddexp` has no vector loop, and takes ten times as long.
        gap = np.abs(field) * (self.low - 1)
        return np.maximum(self.low * field, field) + np.log1p(np.exp(gap))

    def probability(self, field: Array) -> Array:
        """The conditional probability of 1."""
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp((self.low - 1) * field))

    def mean(self, field: Array, beta: float = 1.0) -> Array:
        return self.low + (1 - self.low) * self.probability(field)

    def sample(self, field: Array, beta: float, rng: np.random.Generator) -> Array:
        is_high = rng.random(field.shape, field.dtype) < self.probability(field)
        return is_high.view(np.int8) * (1 - self.low) + self.low


@dataclass(frozen=True)
class Binary(TwoValued):
    """A unit that is 0 or 1."""

    values = (0, 1)
    low = 0


@dataclass(frozen=True)
class Spin(TwoValued):
    """A unit that is -1 or +1."""

    values = (-1, 1)
    low = -1


@dataclass(frozen=True)
class Categorical(Unit):
    """A Potts unit, which is one of 0 to k - 1. Its k features are that value, one-hot."""

    k: int

    def __post_init__(self) -> None:
        k = whole_number("The number of categories", self.k, least=2)
        if k > MAX_CATEGORIES:
            raise ValueError(f"A unit can have {MAX_CATEGORIES:,} categories at most, not {k:,}")
        for name, value in (("k", k), ("width", k), ("values", tuple(range(k)))):
            object.__setattr__(self, name, value)

    def features(self, x: Array) -> Array:
        return (x[..., None] == np.arange(self.k)).reshape(*x.shape[:-1], x.shape[-1] * self.k)

    def decode(self, features: Array) -> Array:
        return self._by_unit(features).argmax(axis=-1)

    def log_normaliser(self, field: Array, beta: float = 1.0) -> Array:
        scores = self._by_unit(field)
        peak = scores.max(axis=-1)
        return peak + np.log(np.exp(scores - peak[..., None]).sum(axis=-1))

    def mean(self, field: Array, beta: float = 1.0) -> Array:
        from scipy.special import softmax  # slow to import

        return softmax(self._by_unit(field), axis=-1).reshape(field.shape)

    def sample(self, field: Array, beta: float, rng: np.random.Generator) -> Array:
        totals = self._by_unit(self.mean(field)).cumsum(axis=-1)
        return (totals > rng.random(totals[..., -1:].shape) * totals[..., -1:]).argmax(axis=-1)

    def _by_unit(self, features: Array) -> Array:
        return features.reshape(*features.shape[:-1], features.shape[-1] // self.k, self.k)


class Gaussian(Unit):
    """A real-valued unit with energy ``x**2 / (2 * variance)``.

    Its conditional mean is ``variance * field``. Each unit of a group gets a variance of its
    own, ``group.variance.parameters``, which `fit` learns.
    """

    def __init__(self, variance: Any = 1.0) -> None:
        is_labelled = is_series(variance) or isinstance(variance, dict)
        self.by_label = as_mapping("The variance", variance) if is_labelled else None
        """The variances as they were given, if by label. A group puts them in its own order."""
        self.variance = finite_copy("A Gaussian's variance", align("The variance", variance))
        if (self.variance <= 0).any():
            raise ValueError(f"A Gaussian's variance must be above zero, not {self.variance.min()}")

    def energy(self, x: Array) -> Array:
        return x * x / (2 * self.variance)

    def log_normaliser(self, field: Array, beta: float = 1.0) -> Array:
        variance = self.variance / beta
        return 0.5 * (variance * field * field + np.log(2 * np.pi * variance))

    def mean(self, field: Array, beta: float = 1.0) -> Array:
        return self.variance / beta * field

    def sample(self, field: Array, beta: float, rng: np.random.Generator) -> Array:
        return self.mean(field, beta) + np.sqrt(self.variance / beta) * rng.normal(size=field.shape)


def is_tabular(units: Unit) -> bool:
    """Whether a unit's value can index a table."""
    return isinstance(units, TwoValued | Categorical)
