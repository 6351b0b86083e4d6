"""The exact gradient of log p(label | inputs), with a share of contrastive divergence."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ebm.graph.model import Model
from ebm.graph.units import Binary, Categorical
from ebm.kernels.chains import Chains
from ebm.kernels.layout import PADDING, MatrixView, padded
from ebm.kernels.weights import Dense
from ebm.learning.kernels import discrimination, gradients
from ebm.learning.objectives.contrastive import CD, ContrastiveSteps
from ebm.learning.objectives.protocol import Steps, StepSetup
from ebm.runtime.checks import Array, non_negative

SIGMOID_WORK = 32
"""In multiplications."""


@dataclass(frozen=True, kw_only=True)
class Discriminative(CD):
    """Raise ``log p(label | inputs) + generative * log p(label, inputs)`` in a restricted machine.

    `label` names a visible categorical unit. The first term's gradient is exact, and the second's
    is by contrastive divergence (Larochelle and Bengio, 2008). A row whose label is missing counts
    in the second alone.
    """

    label: Hashable
    generative: float = 0.0

    is_joint = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "generative", non_negative("generative", self.generative))

    def steps(self, setup: StepSetup) -> Steps:
        return DiscriminativeSteps(self, setup)


class DiscriminativeSteps(ContrastiveSteps):
    def __init__(self, method: Discriminative, setup: StepSetup) -> None:
        super().__init__(method, setup)
        optimizer, batch_size = setup.optimizer, setup.batch_size
        plan, model, device, real = self.plan, self.plan.model, optimizer.device, optimizer.real
        unit, n_classes = model.index(method.label), _count_classes(model, method)
        is_restricted = plan.storage == "layers" and self.uses_means and not optimizer.host_terms
        if not is_restricted or any(g.hidden and g.units != Binary() for g in model.groups.values()):
            raise ValueError(
                "Discriminative needs a restricted machine with binary hidden units. "
                "For any other model, use ebm.Conditional(given=inputs)."
            )
        self.generative, self.column = method.generative, np.count_nonzero(~model.hidden[:unit])
        hidden, first_class = plan.sides[1], int(plan.first_row[unit])
        self.cases = discrimination.Labelled(
            MatrixView(self.positive.buffers.sums, hidden.start, plan.n_rows),
            device.zeros(batch_size, np.int64),
            device.zeros(batch_size * n_classes, real),
            *(first_class, n_classes, hidden.start, len(hidden)),
        )
        n_states = batch_size * (2 if self.generative else 1)
        features = np.zeros((padded(n_states + n_classes), plan.n_rows), real)
        features[n_states + np.arange(n_classes), first_class + np.arange(n_classes)] = 1
        self.batch = self.batch._replace(
            features=MatrixView(device.upload(features.ravel()), 0, plan.n_rows),
            transposed=MatrixView(device.zeros(features.size, real), 0, len(features)),
            n_states=n_states,
        )

    def _can_fuse(self) -> bool:
        return False

    def take(self, rows: Array, rates: Array) -> None:
        if np.count_nonzero(np.isnan(rows)) > np.count_nonzero(np.isnan(rows[:, self.column])):
            raise ValueError("Discriminative needs every input; fill in the missing ones first")
        truth = np.full(len(rates) * self.batch_size, -1)
        truth[: len(rows)] = np.nan_to_num(rows[:, self.column], nan=-1)
        self._truths = iter(truth.reshape(len(rates), -1))
        self._share = self.optimizer.real(1 / min(len(rows), self.batch_size))
        super().take(rows, rates)

    def _negative_phase(self, positive: Chains) -> None:
        if self.generative:
            super()._negative_phase(positive)

    def _step(self, positive: Chains, rate: float) -> None:
        plan, device, batch, optimizer = self.plan, self.plan.device, self.batch, self.optimizer
        for first, chains in zip(
            range(0, batch.n_states, self.batch_size), (positive, self.means), strict=False
        ):
            features = batch.features.shifted(rows=first)
            device.for_each(gradients.collect, range(self.batch_size), plan.n_rows, chains.buffers, features)
        n_states = batch.n_states + self.cases.n_classes
        device.transpose(batch.features, batch.transposed, n_states, plan.sides[1].start)
        device.for_vectors(gradients.tally, range(1), plan.n_rows, batch, optimizer.rows)
        weight = optimizer.real(self.generative)
        device.for_vectors(
            discrimination.weigh, range(batch.n_states), plan.n_rows, batch, optimizer.rows, weight
        )
        self._add_errors(positive)
        assert isinstance(plan.weights, Dense)
        sources, targets, _, pitch = plan.weights.forward
        shared, shape = batch.features.shifted(columns=targets.start), (len(sources), n_states, len(targets))
        device.product(batch.transposed, shared, MatrixView(optimizer.gradient, 0, pitch), shape)
        optimizer.step(rate, [])

    def _add_errors(self, positive: Chains) -> None:
        device, wiring, rows = self.plan.device, self.plan.wiring, self.optimizer.rows
        cases = self.cases._replace(sums=self.cases.sums._replace(array=positive.buffers.sums))
        device.overwrite(cases.truth, next(self._truths))

        def score(first: int, stop: int) -> None:
            device.for_vectors(discrimination.score, range(first, stop), 1, wiring, cases)

        def differentiate(first: int, stop: int) -> None:
            arguments = wiring, cases, self.batch, rows
            device.for_vectors(discrimination.hidden_gradient, range(first, stop), PADDING, *arguments)

        work = SIGMOID_WORK * cases.errors.size * cases.n_hidden
        device.in_parts(score, cases.errors.size, work)
        device.for_each(discrimination.compare, range(1), self.batch_size, cases, self._share)
        device.in_parts(differentiate, padded(cases.n_hidden) // PADDING, work)
        device.for_each(discrimination.class_gradient, range(1), cases.n_classes, cases, rows)


def _count_classes(model: Model, method: Discriminative) -> int:
    group = list(model.groups.values())[model.group_of[model.index(method.label)]]
    if group.hidden or not isinstance(group.units, Categorical):
        raise ValueError(
            f"The label must be a visible Categorical unit, but {method.label!r} is in {group!r}"
        )
    return group.units.k
