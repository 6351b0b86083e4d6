"""Sweeps of a bipartite model, on either device: a matrix product, then a draw, for each side."""

from __future__ import annotations

from abc import abstractmethod

from ebm.kernels.layout import MatrixView
from ebm.kernels.loop import DeviceChains, Loop, SweepRequest
from ebm.kernels.plan import Plan, Segments
from ebm.kernels.weights import Dense
from ebm.runtime.checks import Array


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


def _fill_chain_sums(chains: DeviceChains, first: int, stop: int, side: int) -> None:
    state, sums, n_rows = chains.buffers.state, chains.buffers.sums, chains.plan.n_rows
    views = MatrixView(state, first * n_rows, n_rows), MatrixView(sums, first * n_rows, n_rows)
    fill_sums(chains.plan, *views, stop - first, side)


class Layers(Loop):
    """Only the side that was updated last has current sums, and its product is not repeated."""

    @abstractmethod
    def draw_layer(
        self, chains: DeviceChains, request: SweepRequest, layer: Segments, first: int, stop: int
    ) -> None:
        """Update one side of the chains from `first` up to `stop`, from sums that are current."""

    @abstractmethod
    def energies_from_sums(self, chains: DeviceChains, coupled: range) -> Array:
        """The energy of all biases and of the weights into the `coupled` rows, whose sums are current."""

    def sweep(self, chains: DeviceChains, request: SweepRequest) -> None:
        device, schedule = chains.plan.device, request.schedule

        def sweep_some(first: int, stop: int) -> None:
            current = chains.current_side
            for sweep in range(schedule.n_sweeps):
                single = request._replace(schedule=schedule.only(sweep))
                for layer in request.segments:
                    if layer.side != current:
                        current = layer.side
                        _fill_chain_sums(chains, first, stop, current)
                    self.draw_layer(chains, single, layer, first, stop)

        device.in_parts(sweep_some, chains.n_chains, chains.plan.work * schedule.n_sweeps * chains.n_chains)
        if schedule.n_sweeps:
            chains.current_side = request.segments[-1].side

    def pairwise_energies(self, chains: DeviceChains) -> Array:
        if chains.current_side is None:
            _fill_chain_sums(chains, 0, chains.n_chains, 1)
            chains.current_side = 1
        return self.energies_from_sums(chains, chains.plan.sides[chains.current_side])
