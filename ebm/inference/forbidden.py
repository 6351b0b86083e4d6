"""Refuse samples that forbidden states may have spoilt."""

from __future__ import annotations

import numpy as np

from ebm.graph.factors import CompiledFunction, Factor, Tabular
from ebm.graph.model import Model
from ebm.kernels.chains import Chains
from ebm.runtime.checks import Array
from ebm.samplers.protocol import Sampler, moves_single_units

RESTATE = "A Categorical unit can stand for an exactly-one group, and a finite penalty for other constraints."


def has_hard_tables(model: Model) -> bool:
    return any(np.isinf(factor.table).any() for factor in model.parts(Tabular))


def can_forbid(model: Model) -> bool:
    return bool(model.parts(CompiledFunction)) or has_hard_tables(model)


def trapped(factor: Factor, remark: str) -> ValueError:
    return ValueError(
        f"The states that {factor!r} forbids may trap chains that change one unit at a time. "
        f"{remark}. {RESTATE}"
    )


def require_ergodic(chains: Chains, sampler: Sampler) -> None:
    """Raise if a discrete function without a table has forbidden a state that a chain tried."""
    function = chains.plan.forbidding_function()
    if function is not None and function.dtype is np.int64 and moves_single_units(sampler):
        raise trapped(function, "It is too wide to check that they do not")


def require_allowed(chains: Chains, states: Array) -> None:
    if can_forbid(chains.model) and np.isinf(chains.model.energy(states)).any():
        raise ValueError(
            "Some chains found no allowed state. Either the factors and the clamp leave none, "
            "or the chains need a longer burn_in or an allowed start."
        )
