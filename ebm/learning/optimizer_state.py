"""A model's parameters on their device, with the optimiser's memory, and the step that moves them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ebm.graph.model import Model
from ebm.graph.terms import Block, BuiltIn, Couplings, Term
from ebm.graph.units import Binary
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.layers import fill_sums
from ebm.kernels.layout import MatrixView
from ebm.kernels.plan import Plan
from ebm.kernels.weights import Dense
from ebm.learning.kernels import gradients
from ebm.learning.kernels.gradients import Learner, Moments, OptimizerSettings, RowState
from ebm.learning.optimizers import Optimizer
from ebm.learning.start import LEAST_VARIANCE, Frame
from ebm.runtime.checks import Array

KEPT_ROWS = ("centre", "gain", "spread", "centred_bias", "total_activity", "least_variance")


def host_terms(model: Model) -> list[Term]:
    """The terms that learn on the host: factors, and the user's own."""
    of_units = {id(term) for group in model.groups.values() for term in group.terms}
    learned = (term for term in model.terms if term.parameters.size and not term.frozen)
    return [term for term in learned if not isinstance(term, Couplings) and id(term) not in of_units]


def can_centre(model: Model) -> bool:
    """Centring lets a weight's step move biases too, so it needs them all at its disposal."""
    has_frozen_bias = any(group.bias.frozen for group in model.groups.values())
    return not has_frozen_bias and all(isinstance(term, BuiltIn) for term in model.terms)


def presence(part: Couplings) -> Array:
    return part.present() if isinstance(part, Block) else np.ones(part.parameters.shape, dtype=bool)


class OptimizerState:
    """To take a step, fill in `gradient` and the rows' slopes, and call `step`."""

    def __init__(
        self, plan: Plan, frame: Frame, optimizer: Optimizer, sparsity: float | None, *, centre: bool
    ) -> None:
        self.plan, self.device, self.real = plan, plan.device, plan.precision.real
        model, weights = plan.model, plan.weights
        self.host_terms = host_terms(model)
        self.is_hidden = plan.by_row(model.hidden[model.unit_of]) > 0
        self.is_centred = centre and can_centre(model)
        self.n_weights = weights.forward.stop if isinstance(weights, Dense) else plan.wiring.weight.size

        momentum, memory, epsilon = optimizer.constants
        numbers = momentum, memory, epsilon, sparsity or 0
        self._host_settings = OptimizerSettings._make([*map(float, numbers), np.zeros(1)])

        def averages(size: int, zeros: Any = self.device.zeros, dtype: Any = self.real) -> Moments:
            return Moments(*(zeros(size if setting else 0, dtype) for setting in (momentum, epsilon)))

        self.host_averages = [
            averages(term.parameters.size, np.zeros, np.float64) for term in self.host_terms
        ]
        self.learner = Learner(
            OptimizerSettings._make([*map(self.real, numbers), self.device.zeros(1, self.real)]),
            self._rows(frame),
            of_bias=averages(plan.n_rows),
            of_variance=averages(plan.n_rows),
            of_weight=averages(self.n_weights),
            learns_weight=self.device.upload(self._weight_flags()),
        )
        self.rows = self.learner.rows
        self._centre_biases()

    @property
    def weight_decay(self) -> float:
        return float(self._host_settings.weight_decay[0])

    @weight_decay.setter
    def weight_decay(self, decay: float) -> None:
        self._host_settings.weight_decay[0] = decay
        self.device.overwrite(self.learner.settings.weight_decay, np.array([decay], self.real))

    def set_decay_factors(self, factors: Array) -> None:
        """A weight's decay is multiplied by the factors of its two features, at first 1 over their gains."""
        self.device.overwrite(self.rows.spread, self.plan.by_row(factors))

    def set_sparsity_cost(self, cost: float) -> None:
        """`cost` times the rate is the longest pull on the bias of a binary hidden unit."""
        costs = np.zeros(self.plan.row_of.size)
        for group in self.plan.model.groups.values():
            if group.hidden and isinstance(group.units, Binary):
                costs[group.columns] = cost
        self.device.overwrite(self.rows.sparsity_cost, self.plan.by_row(costs))

    def _rows(self, frame: Frame) -> RowState:
        rows = RowState(*np.zeros((len(RowState._fields), self.plan.row_of.size)))
        rows.centre[:] = frame.centre if self.is_centred else 0
        rows.gain[:] = frame.gain
        rows.spread[:] = 1 / frame.gain
        for group in self.plan.model.groups.values():
            columns, variance = group.columns, group.variance
            rows.learns_bias[columns] = not group.bias.frozen
            if variance is not None:
                rows.is_gaussian[columns], rows.learns_variance[columns] = 1, not variance.frozen
                floor = LEAST_VARIANCE * (0.5 / frame.gain[columns]) ** 2
                rows.least_variance[columns] = np.minimum(floor, variance.parameters)
        return RowState(*(self.device.upload(self.plan.by_row(values)) for values in rows))

    def _weight_flags(self) -> Array:
        """Which stored weights are learned; empty if all are, which spares the kernels a load."""
        plan = self.plan
        learned = {id(term) for term in plan.model.terms if not term.frozen}
        flags = [presence(part) & (id(part) in learned) for part in plan.weights.parts]
        n_stored = self.n_weights
        if isinstance(plan.weights, Dense):
            n_stored = len(plan.weights.forward.sources) * len(plan.weights.forward.targets)
        packed = self.packed(flags)
        return packed[:0] if np.count_nonzero(packed) == n_stored else packed

    def packed(self, values: list[Array]) -> Array:
        """One array per coupling term, laid out as the gradient is."""
        return self.plan.weights.pack(values, self.real)[: self.n_weights]

    @functools.cached_property
    def gradient(self) -> Any:
        """The plain gradient of each weight, on the device. The fused path never needs it whole."""
        return self.device.zeros(self.n_weights, self.real)

    def step(self, rate: float, host_gradients: list[Array]) -> None:
        plan, device, wiring = self.plan, self.device, self.plan.wiring
        step = self.real(rate)
        device.for_vectors(gradients.step_biases, range(1), plan.n_rows, wiring, self.learner, step)
        if isinstance(plan.weights, Dense):
            sources, targets, _, pitch = plan.weights.forward
            arguments = wiring, self.learner, MatrixView(self.gradient, 0, pitch), targets.start, step
            device.for_vectors(gradients.step_matrix, sources, len(targets), *arguments)
        else:
            device.for_each(
                gradients.step_sparse, range(plan.n_rows), 1, wiring, self.learner, self.gradient, step
            )
        self.complete_step()
        for term, averages, gradient in zip(self.host_terms, self.host_averages, host_gradients, strict=True):
            gradient = (gradient - self.weight_decay * term.parameters).ravel()
            steps = np.empty(gradient.size)
            Cpu(1).for_each(
                gradients.step_parameter, range(1), steps.size, self._host_settings, averages, gradient, steps
            )
            term.parameters += rate * steps.reshape(term.parameters.shape)
        if self.host_terms:
            plan.push_host_terms()

    def position(self) -> list[Array]:
        """A copy of all that a step moves: the parameters of each of `host_terms`, then the device's."""
        on_device = (np.array(self.device.download(array)) for array in self._moving_arrays())
        return [*(term.parameters.copy() for term in self.host_terms), *on_device]

    def move_to(self, position: list[Array]) -> None:
        """The inverse of `position`, while the centres stay the same."""
        for array, values in zip(self._moving_arrays(), position[len(self.host_terms) :], strict=True):
            self.device.overwrite(array, values)
        self.uncentre()
        for term, values in zip(self.host_terms, position, strict=False):
            term.parameters = values
        if self.host_terms:
            self.plan.push_host_terms()

    def _moving_arrays(self) -> tuple[Any, ...]:
        return self.rows.centred_bias, self.plan.wiring.variance, self.plan.wiring.weight

    def complete_step(self) -> None:
        """Bring a matrix's second copy of each weight, and the biases, into line. It can be repeated."""
        weights, wiring = self.plan.weights, self.plan.wiring
        if isinstance(weights, Dense):
            sources, targets, _, pitch = weights.forward
            if weights.is_layered:
                forward = MatrixView(wiring.weight, 0, pitch)
                backward = MatrixView(wiring.weight, weights.backward.offset, weights.backward.pitch)
                self.device.transpose(forward, backward, len(sources), len(targets))
            else:
                self.device.for_each(gradients.mirror, sources, len(targets), wiring)
        self.uncentre()

    def uncentre(self) -> None:
        """Bring the plain biases up to date, and mark the parameters as changed."""
        self._pull()
        self.device.for_vectors(gradients.uncentre, range(1), self.plan.n_rows, self.plan.wiring, self.rows)
        self.plan.version += 1

    def _pull(self) -> None:
        plan, n_rows = self.plan, self.plan.n_rows
        if not self.is_centred:
            return
        if plan.storage == "sparse":
            self.device.for_each(gradients.pull_sparse, range(1), n_rows, plan.wiring, self.rows)
            return
        centres, pulls = MatrixView(self.rows.centre, 0, n_rows), MatrixView(self.rows.pull, 0, n_rows)
        for side in range(len(plan.sides)):
            fill_sums(plan, centres, pulls, 1, side)

    def _centre_biases(self) -> None:
        """The inverse of `uncentre`."""
        self._pull()
        rows, wiring = self.rows, self.plan.wiring
        bias, variance, centre, is_gaussian, pull = map(
            self.device.download, (wiring.bias, wiring.variance, rows.centre, rows.is_gaussian, rows.pull)
        )
        self.device.overwrite(rows.centred_bias, bias - is_gaussian * centre / variance + pull)
        self.uncentre()

    def recentre(self, n_updates: int) -> None:
        """Move the hidden centres to the mean activity of the last updates. The model stays the same."""
        if self.is_centred and self.is_hidden.any():
            centre, total = map(self.device.download, (self.rows.centre, self.rows.total_activity))
            centre = np.where(self.is_hidden, total / self.real(n_updates), centre)
            self.device.overwrite(self.rows.centre, centre)
            self._centre_biases()
        self.device.overwrite(self.rows.total_activity, np.zeros(self.plan.n_rows, self.real))

    # A saved state is by feature and by term, so that it outlives the plan's layout.

    def _by_row(self) -> Iterator[tuple[str, Any]]:
        yield from ((name, getattr(self.rows, name)) for name in KEPT_ROWS)
        for owner in ("of_bias", "of_variance"):
            averages = getattr(self.learner, owner)._asdict()
            yield from ((f"{name}_{owner}", array) for name, array in averages.items() if array.size)

    def state(self) -> dict[str, Any]:
        download, plan = self.device.download, self.plan
        return {
            "weight_decay": self.weight_decay,
            "features": {name: download(array)[plan.row_of] for name, array in self._by_row()},
            "weights": [
                [np.array(own) for own in plan.weights.unpack(download(array))]
                for array in self.learner.of_weight
                if array.size
            ],
            "host_terms": [[array.copy() for array in averages] for averages in self.host_averages],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.weight_decay = state["weight_decay"]
        for name, array in self._by_row():
            self.device.overwrite(array, self.plan.by_row(state["features"][name]))
        in_use = [array for array in self.learner.of_weight if array.size]
        for array, saved in zip(in_use, state["weights"], strict=True):
            self.device.overwrite(array, self.packed(saved))
        for averages, saved in zip(self.host_averages, state["host_terms"], strict=True):
            for array, values in zip(averages, saved, strict=True):
                array[...] = values
        self.uncentre()
