"""One seed, and the independent streams that derive from it."""

from __future__ import annotations

import secrets

import numpy as np

from ebm.runtime.checks import whole_number

KEYS, START, HOST, SPAWNED = range(4)


def resolve_seed(seed: int | np.random.Generator | None) -> int:
    """The seed as a number that results can report, so that any run can be replayed."""
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(1 << 53))
    # 53 bits pass through JSON unharmed.
    return secrets.randbits(53) if seed is None else whole_number("seed", seed, least=0)


def stream(seed: np.random.SeedSequence | int, *path: int) -> np.random.SeedSequence:
    """A named child of `seed`. Unlike `SeedSequence.spawn`, asking twice gives the same child."""
    if isinstance(seed, int):
        return np.random.SeedSequence(seed, spawn_key=path)
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *path))
