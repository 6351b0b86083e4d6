"""Between dimod's binary quadratic models and `Model`."""

from __future__ import annotations

from typing import Any

import dimod

from ebm.graph.convert import to_costs
from ebm.graph.model import Model
from ebm.graph.units import Binary, Spin
from ebm.problems.dimod_models import bqm_model


def from_bqm(bqm: dimod.BinaryQuadraticModel) -> Model:
    """A model of binary or spin units with the same labels, in their order, and the same energies.

    >>> from_bqm(dimod.BQM({"a": 2}, {("a", "b"): -1}, 10, "SPIN")).energy({"a": -1, "b": -1})
    7.0
    """
    require_type("bqm", bqm, dimod.BinaryQuadraticModel)
    return bqm_model(bqm, bqm.variables, list(bqm.variables))


def to_bqm(model: Model, vartype: Any = None) -> dimod.BinaryQuadraticModel:
    """A model of binary and spin units, without factors, as a BQM with the same energies.

    By default the BQM is BINARY if every unit is binary, and otherwise SPIN.

    >>> to_bqm(Model.from_qubo([[-3, 4], [0, -1]])).energy({0: 1, 1: 0})
    np.float64(-3.0)
    """
    if vartype is None:
        vartype = "BINARY" if all(isinstance(g.units, Binary) for g in model.groups.values()) else "SPIN"
    vartype = dimod.as_vartype(vartype)
    linear, quadratic, offset = to_costs(model, Spin() if vartype is dimod.SPIN else Binary())
    bqm = dimod.BinaryQuadraticModel(linear, {}, offset, vartype)
    bqm.add_quadratic_from(quadratic)
    return bqm


def require_type(name: str, model: object, kind: type) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"{name} must be a dimod.{kind.__name__}, not {type(model).__name__}")
