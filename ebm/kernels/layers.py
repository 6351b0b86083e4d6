"""Sweeps of a bipartite model, on either device: a matrix product, then a draw, for each side."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ebm.kernels.device import Loop, Recording
from ebm.kernels.layout import MatrixView, Schedule
from ebm.kernels.weights import Dense
from ebm.runtime.checks import Array

if TYPE_CHECKING:
    from ebm.kernels.chains import Chains
    from ebm.kernels.plan import Plan, Segments
    from ebm.kernels.updates import Variant


def fill_sums(plan: Plan, states: MatrixView, sums: MatrixView, n_chains: int, side: int) -> None:
    """Compute one side's weighted sums from the rows that feed it."""
    assert isinstance(plan.weights, Dense)
    sources, targets, offset, pitch = plan.weights.forward if side else plan.weights.backward
    plan.device.product(
        states.shifted(columns=sources.start),
        MatrixView(plan.wiring.weight, offset, pitch),
        sums.shifted(columns=targets.start),
        (n_chains, len(sources), len(targets)),
    )


def _fill_chain_sums(chains: Chains, first: int, stop: int, side: int) -> None:
    state, sums, n_rows = chains.buffers.state, chains.buffers.sums, chains.plan.n_rows
    fill_sums(
        chains.plan,
        MatrixView(state, first * n_rows, n_rows),
        MatrixView(sums, first * n_rows, n_rows),
        stop - first,
        side,
    )


class Layers(Loop):
    """Only the side that was updated last has current sums, and its product is not repeated."""

    def sweep(
        self,
        chains: Chains,
        variant: Variant,
        segments: list[Segments],
        schedule: Schedule,
        recording: Recording,
    ) -> None:
        device, current_at_first = chains.plan.device, chains.current_side

        def sweep_some(first: int, stop: int) -> None:
            current = current_at_first
            for sweep in range(schedule.n_sweeps):
                for layer in segments:
                    if layer.side != current:
                        _fill_chain_sums(chains, first, stop, current := layer.side)
                    device.draw_layer(chains, variant, layer, schedule.only(sweep), first, stop)

        device.in_parts(sweep_some, chains.n_chains, chains.plan.work * schedule.n_sweeps * chains.n_chains)
        if schedule.n_sweeps:
            chains.current_side = segments[-1].side

    def pairwise_energies(self, chains: Chains) -> Array:
        if chains.current_side is None:
            _fill_chain_sums(chains, 0, chains.n_chains, 1)
            chains.current_side = 1
        return chains.plan.device.energies_from_sums(chains, chains.plan.sides[chains.current_side], 1.0)
