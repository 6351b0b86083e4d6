"""The reconstruction error that `fit` records after each epoch."""

from __future__ import annotations

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.states import with_hidden
from ebm.graph.terms import BuiltIn
from ebm.kernels.chains import Chains
from ebm.kernels.layout import MatrixView
from ebm.kernels.plan import Plan
from ebm.kernels.rules import GIBBS, MEAN
from ebm.kernels.updates import TWO_VALUED
from ebm.learning.data import Dataset
from ebm.learning.kernels import gradients
from ebm.learning.objectives.contrastive import ONE_SWEEP
from ebm.learning.streams import MONITOR
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream


class Reconstruction:
    """Measures the reconstruction error of some rows, on chains of its own."""

    def __init__(self, plan: Plan, data: Dataset, seed: int) -> None:
        model, device, rows = plan.model, plan.device, data.preview
        self.chains, self.start = (Chains(plan, len(rows), stream(seed, MONITOR)) for _ in range(2))
        states = with_hidden(model, rows)
        self.start.load(
            device.upload(states.astype(plan.precision.real)), plan.units, device.upload(np.arange(len(rows)))
        )
        self.rule = GIBBS if model.parts(Factor) else MEAN
        # Under the kernels' rule for means, units that are not two-valued are still drawn.
        is_on_host = self.rule is MEAN and plan.kinds != (TWO_VALUED,)
        self.is_missing = np.isnan(states)[:, model.unit_of]
        self.x = np.where(self.is_missing, data.mean, model.features(states)) if is_on_host else None
        self.features = MatrixView(device.zeros(len(rows) * plan.n_rows, plan.precision.real), 0, plan.n_rows)
        self.target = self._features(self.start).copy()
        self.is_known = np.zeros(self.target.shape, dtype=bool)
        self.is_known[:, plan.row_of] = ~self.is_missing
        self.n_known = max(1, int(self.is_known.sum()))

    def _features(self, chains: Chains) -> Array:
        plan = chains.plan
        chains.for_each(gradients.collect, range(chains.n_chains), plan.n_rows, chains.buffers, self.features)
        return plan.device.download(self.features.array).reshape(chains.n_chains, -1)

    def _by_means(self, x: Array) -> Array:
        """What `ebm.reconstruct` gives, for any model without factors."""
        model, x = self.chains.model, x.copy()
        for hidden in (True, False):
            fields = np.zeros_like(x)
            for part in model.parts(BuiltIn):
                part.add_fields(x, fields)
            for group in (group for group in model.groups.values() if group.hidden == hidden):
                units = group.units
                means = units.mean(fields[:, group.columns])
                x[:, group.columns] = means if hidden else units.features(units.decode(means))
        return x

    def error(self) -> float:
        if self.x is not None:
            return float(np.square(self._by_means(self.x) - self.x)[~self.is_missing].sum()) / self.n_known
        self.chains.take(self.start)
        self.chains.sweeps_done = 0
        for hidden_only in (True, False):
            self.chains.sweep(self.rule, ONE_SWEEP, hidden_only=hidden_only)
        change = (self._features(self.chains) - self.target) * self.is_known
        return float(np.einsum("ij,ij->", change, change)) / self.n_known
