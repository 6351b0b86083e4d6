"""Write out states from within a sweep loop."""

from __future__ import annotations

from ebm.kernels.compiler.jit import inline
from ebm.kernels.device import Recording
from ebm.kernels.layout import Buffers
from ebm.kernels.transfer import decode

RECORD_TILE = 128
"""Lanes are read out this many units at a time, so that those rows stay in the first cache."""


@inline
def record(chains: Buffers, recording: Recording, sweep: int, first: int, stop: int) -> None:
    if recording.thin and (sweep + 1) % recording.thin == 0:
        n_units, first_state = recording.units.row.size, sweep // recording.thin * chains.n_chains
        for tile in range(0, n_units, RECORD_TILE):
            for chain in range(first, min(stop, chains.n_chains)):
                for unit in range(tile, min(tile + RECORD_TILE, n_units)):
                    decode(chain, unit, chains, recording.units, recording.states, first_state)
