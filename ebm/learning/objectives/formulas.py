"""The gradient from a formula: that of the exact likelihood, or of the pseudo-likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ebm.graph.states import with_hidden
from ebm.inference import exact
from ebm.inference.pseudolikelihood import pseudo_log_likelihood_and_gradient
from ebm.learning.objectives.protocol import Objective, Steps, StepSetup
from ebm.runtime.checks import Array


@dataclass(frozen=True)
class Exact(Objective):
    """The exact gradient of the log-likelihood, for models that `ebm.exact` can handle."""

    @property
    def weighs_modes(self) -> bool:
        return True

    def steps(self, setup: StepSetup) -> Steps:
        return FormulaSteps(setup, is_exact=True)


@dataclass(frozen=True)
class PseudoLikelihood(Objective):
    """The gradient of `ebm.pseudo_log_likelihood`, which needs no log Z however large the model is."""

    def steps(self, setup: StepSetup) -> Steps:
        return FormulaSteps(setup, is_exact=False)


class FormulaSteps(Steps):
    """Steps along a gradient that is computed on the host."""

    def __init__(self, setup: StepSetup, *, is_exact: bool) -> None:
        self.optimizer, self.batch_size, self.is_exact = setup.optimizer, setup.batch_size, is_exact
        self.solver = exact.Solver(setup.optimizer.plan.model)

    def _gradient_and_activity(self, batch: Array) -> tuple[list[Array], Array]:
        model = self.optimizer.plan.model
        activity = np.zeros(model.n_features)
        if self.is_exact:
            return self.solver.log_likelihood_and_gradient(batch, activity=activity)[1], activity
        gradient = pseudo_log_likelihood_and_gradient(model, batch)[1]
        if model.hidden.any():
            activity = self.solver.marginals(clamp=with_hidden(model, batch)).mean(axis=0)
        return gradient, activity

    def take(self, rows: Array, rates: Array) -> None:
        for step, rate in enumerate(rates.tolist()):
            self._step(rows[step * self.batch_size : (step + 1) * self.batch_size], rate)

    def _step(self, batch: Array, rate: float) -> None:
        optimizer, plan, overwrite = self.optimizer, self.optimizer.plan, self.optimizer.device.overwrite
        model, (by_term, activity) = plan.model, self._gradient_and_activity(batch)
        gradients = dict(zip(map(id, model.terms), by_term, strict=True))
        slope, square_slope = np.zeros((2, model.n_features))
        for group in model.groups.values():
            slope[group.columns] = gradients[id(group.bias)].ravel()
            if group.variance is not None:
                square_slope[group.columns] = 2 * group.variance.parameters**2 * gradients[id(group.variance)]
        overwrite(optimizer.rows.slope, plan.by_row(slope))
        overwrite(optimizer.rows.square_slope, plan.by_row(square_slope))
        overwrite(optimizer.rows.activity, plan.by_row(activity))
        by_part = [gradients.get(id(part), np.zeros(part.parameters.shape)) for part in plan.weights.parts]
        overwrite(optimizer.gradient, optimizer.packed(by_part))
        optimizer.step(rate, [gradients[id(term)] for term in optimizer.host_terms])
