"""NumPy functions that people write energies with, and that numba-cuda has only in `math`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ebm.kernels.compiler.jit import Function

FORMULAS: dict[np.ufunc, Function] = {
    np.exp: lambda x: math.exp(x),
    np.expm1: lambda x: math.expm1(x),
    np.log1p: lambda x: math.log1p(x),
    np.sqrt: lambda x: math.sqrt(x),
    np.absolute: lambda x: abs(x),
    np.square: lambda x: x * x,
    np.sign: lambda x: int(x > 0) - int(x < 0),
    np.power: lambda x, y: x**y,
    np.logaddexp: lambda x, y: x + math.log(2.0) if x == y else max(x, y) + math.log1p(math.exp(-abs(x - y))),
}


def supply(table: dict[np.ufunc, dict[str, Function]]) -> None:
    """Add what is missing from numba-cuda's table of code emitters, which is by function and type."""
    for ufunc, formula in FORMULAS.items():
        loops = (loop for loop in ufunc.types if set(loop) <= set("lqfd->"))
        table.setdefault(ufunc, dict.fromkeys(loops, _emitter(formula)))


def _emitter(formula: Function) -> Function:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.compile_internal(builder, formula, signature, arguments)

    return emit
