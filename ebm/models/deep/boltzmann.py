"""The deep Boltzmann machine."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ebm.graph.model import Model
from ebm.graph.units import Unit
from ebm.models.deep.belief import layer_sizes
from ebm.models.machines import BINARY


class DBM(Model):
    """Undirected layers, each joined to the next (Salakhutdinov and Hinton, 2009).

    `sizes` starts with the visible layer: a count, or the units' labels. The groups are "v", "h1",
    "h2" and so on. `ebm.fit` trains all layers at once, by PCD with a mean-field positive phase.

    >>> DBM([4, 3, 2])
    <DBM 'v': 4 visible Binary(), 'h1': 3 hidden Binary(), 'h2': 2 hidden Binary(); 18 weights>
    """

    prefers_mean_field = True

    def __init__(self, sizes: Sequence[Any], visible_units: Unit = BINARY) -> None:
        super().__init__()
        visible, *hidden = layer_sizes(sizes)
        groups = [self.add_units("v", visible, visible_units)]
        groups += [self.add_units(f"h{n}", size, hidden=True) for n, size in enumerate(hidden, 1)]
        for lower, upper in itertools.pairwise(groups):
            self.connect(lower, upper)
