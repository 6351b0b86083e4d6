"""The gradient from a formula: that of the exact likelihood, or of the pseudo-likelihood."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.graph.checks import Array
from ebm.graph.states import with_hidden
from ebm.inference import exact
from ebm.inference.pseudolikelihood import pseudo_log_likelihood_and_gradient
from ebm.learning.ascent import Ascent
from ebm.samplers.deterministic import Exact, PseudoLikelihood


class Formula:
    """Steps along a gradient that is computed on the host."""

    work = float("inf")

    def __init__(self, ascent: Ascent, method: Exact | PseudoLikelihood, batch_size: int) -> None:
        self.ascent, self.batch_size, model = ascent, batch_size, ascent.plan.model
        self.solver, self.is_exact = exact.Solver(model), isinstance(method, Exact)

    def _gradient_and_activity(self, batch: Array) -> tuple[list[Array], Array]:
        model = self.ascent.plan.model
        activity = np.zeros(model.n_features)
        if self.is_exact:
            return self.solver.log_likelihood_and_gradient(batch, activity=activity)[1], activity
        gradient = pseudo_log_likelihood_and_gradient(model, batch)[1]
        if model.hidden.any():
            activity = self.solver.marginals(clamp=with_hidden(model, batch)).mean(axis=0)
        return gradient, activity

    def take_steps(self, rows: Array, rates: Array) -> None:
        for step, rate in enumerate(rates.tolist()):
            self._climb(rows[step * self.batch_size : (step + 1) * self.batch_size], rate)

    def _climb(self, batch: Array, rate: float) -> None:
        ascent, plan, overwrite = self.ascent, self.ascent.plan, self.ascent.device.overwrite
        model, (by_term, activity) = plan.model, self._gradient_and_activity(batch)
        gradients = dict(zip(map(id, model.terms), by_term, strict=True))
        slope, square_slope = np.zeros((2, model.n_features))
        for group in model.groups.values():
            slope[group.columns] = gradients[id(group.bias)].ravel()
            if group.variance is not None:
                square_slope[group.columns] = 2 * group.variance.parameters**2 * gradients[id(group.variance)]
        overwrite(ascent.rows.slope, plan.by_row(slope))
        overwrite(ascent.rows.square_slope, plan.by_row(square_slope))
        overwrite(ascent.rows.activity, plan.by_row(activity))
        by_part = [gradients.get(id(part), np.zeros(part.parameters.shape)) for part in plan.weights.parts]
        overwrite(ascent.gradient, ascent.packed(by_part))
        ascent.climb(rate, [gradients[id(term)] for term in ascent.host_terms])

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass
