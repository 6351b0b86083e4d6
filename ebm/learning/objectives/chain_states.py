"""Chains as plain data, for checkpoints: their features, random streams and their sampler's memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.kernels.chains import Chains
from ebm.runtime.checks import Array


def _by_lane(chains: Chains, state: Array) -> Array:
    """A view of the state as (block, lane, row)."""
    return state.reshape(-1, chains.plan.n_rows, chains.loop.lanes).swapaxes(1, 2)


def state_of(chains: Chains) -> dict[str, Any]:
    # Features rather than values, since a clamped probability is not a value.
    rows = _by_lane(chains, chains.plan.device.download(chains.buffers.state)).reshape(-1, chains.plan.n_rows)
    return {
        "features": rows[: chains.n_chains, chains.plan.row_of],
        "seed": [chains.seed.entropy, list(chains.seed.spawn_key)],
        "sweeps_done": chains.sweeps_done,
        "rng": chains.rng.bit_generator.state if "rng" in vars(chains) else None,
        "memory": [[_plain(name), _remembered(value)] for name, value in chains.memory.items()],
    }


def _remembered(value: Any) -> dict[str, Any]:
    if isinstance(value, Chains):
        return {"chains": state_of(value)}
    return {"value": value.copy() if isinstance(value, np.ndarray) else _plain(value)}


def _plain(value: Any) -> Any:
    if not isinstance(value, str | int | float | None):
        raise TypeError(
            f"To be saved, chains.memory may hold only text, numbers, arrays and Chains, not {value!r}"
        )
    return value


def restore(chains: Chains, saved: dict[str, Any]) -> Chains:
    plan, state = chains.plan, np.zeros(chains.buffers.state.size, chains.buffers.state.dtype)
    block, lane = np.divmod(np.arange(chains.n_chains)[:, None], chains.loop.lanes)
    _by_lane(chains, state)[block, lane, plan.row_of] = saved["features"]
    plan.device.overwrite(chains.buffers.state, state)
    chains.current_side, chains.sweeps_done = None, saved["sweeps_done"]
    if saved["rng"] is not None:
        chains.rng.bit_generator.state = saved["rng"]
    for name, entry in saved["memory"]:
        if inner := entry.get("chains"):
            seed = np.random.SeedSequence(inner["seed"][0], spawn_key=inner["seed"][1])
            chains.memory[name] = restore(Chains(plan, len(inner["features"]), seed), inner)
        else:
            value = entry["value"]
            chains.memory[name] = value.copy() if isinstance(value, np.ndarray) else value
    return chains
