"""Standardised inputs and outputs, and the same network in terms of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ebm.networks.passes import Layer
from ebm.runtime.checks import Array


class Scaling(NamedTuple):
    """The map ``(x - centre) / scale``, which by default changes nothing."""

    centre: Array | float = 0
    scale: Array | float = 1

    def apply(self, rows: Array) -> Array:
        if not np.any(self.centre) and np.all(self.scale == 1):
            return rows
        return (rows - self.centre) / self.scale

    @property
    def inverse(self) -> Scaling:
        return Scaling(-self.centre / self.scale, 1 / self.scale)


UNSCALED = Scaling()


def rescaled(layers: Sequence[Layer], inputs: Scaling = UNSCALED, outputs: Scaling = UNSCALED) -> list[Layer]:
    """Layers that compute the same function as `layers`, from scaled inputs to scaled outputs."""
    result = list(layers)
    weights, bias, activation = result[0]
    bias = bias + np.einsum("i,ij->j", np.broadcast_to(inputs.centre, len(weights)), weights)
    result[0] = Layer(np.reshape(inputs.scale, (-1, 1)) * weights, bias, activation)
    weights, bias, activation = result[-1]
    result[-1] = Layer(weights / outputs.scale, (bias - outputs.centre) / outputs.scale, activation)
    return result
