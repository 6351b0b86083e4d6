"""Decide, from a model's graph and never from its class, how its weights are best stored."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ebm.graph.factors import CompiledFunction, Factor
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings
from ebm.kernels.colouring import colour_units
from ebm.runtime.checks import Array

Storage = Literal["sparse", "dense", "layers"]

FEW_CHAINS = 4
"""Below this many, chains run faster one by one than side by side in a mostly idle vector."""
NARROWEST_LAYER = 8
LAYER_DENSITY = 0.2
LAYER_WORK = 1 << 18
"""Weights times chains from which a matrix product is worth its launch."""


class Arrangement(NamedTuple):
    storage: Storage
    colour: Array
    """For each unit: its colour class, its side if in layers, or 0 if dense."""
    degree: Array


def analyse(model: Model, n_chains: int, *, learning: bool) -> Arrangement:
    n_pairs, n = sum(part.n_pairs for part in model.parts(Couplings)), model.n_features
    if model.parts(CompiledFunction):
        return arrange(model, "sparse")
    worth_a_product = n_pairs * n_chains >= LAYER_WORK or (learning and n_pairs >= 256)
    if worth_a_product and _highest_degree(model) >= LAYER_DENSITY * n / 2:
        layers = _as_layers(model)
        if layers is not None:
            second = int(np.diff(model.starts) @ layers.colour)
            first = n - second
            if min(first, second) >= NARROWEST_LAYER and n_pairs >= LAYER_DENSITY * first * second:
                return layers
    # Many chains share each weight that they load, so compressed rows stay ahead for longer.
    smallest, density = (16, 0.08) if n_chains < FEW_CHAINS else (48 if learning else 384, 0.4)
    return arrange(model, "dense" if n >= smallest and 2 * n_pairs >= density * n * n else "sparse")


def _highest_degree(model: Model) -> int:
    """An upper bound. In layers that are dense enough, the narrower one's features have many links."""
    return sum(
        max(part.parameters.shape)
        if isinstance(part, Block)
        else sum(int(np.bincount(ends, minlength=1).max()) for ends in part.pairs()[:2])
        for part in model.parts(Couplings)
    )


def arrange(model: Model, storage: Storage) -> Arrangement:
    """The colours that one kind of storage needs."""
    if storage == "sparse":
        return Arrangement(storage, *colour_units(model))
    if storage == "dense":
        return Arrangement(storage, *np.zeros((2, model.n_units), dtype=np.int32))
    layers = _as_layers(model)
    if layers is None:
        raise ValueError("Only a bipartite model without factors can be stored as layers")
    return layers


def _as_layers(model: Model) -> Arrangement | None:
    if model.parts(Factor) or any(block.within and block.n_pairs > 1 for block in model.parts(Block)):
        return None
    colour, _ = colour_units(model, blocks_by_parity=True)
    if colour.max() != 1:
        return None
    # With the visible side first, a sweep ends on the hidden side, whose sums learning can reuse.
    return Arrangement("layers", colour ^ colour[model.hidden.argmin()], np.zeros_like(colour))
