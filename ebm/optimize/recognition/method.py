"""The search method: restate the task as a `Problem`, walk that, and offer its states in the task's terms."""

from __future__ import annotations

import numpy as np

from ebm.graph.matrices import biases, change_of_values
from ebm.graph.model import Model
from ebm.graph.terms import Couplings
from ebm.kernels.cpu.device import Cpu
from ebm.optimize.construction.method import Construction
from ebm.optimize.recognition.penalties import read_penalties
from ebm.optimize.recognition.program import ROUNDING, BitProgram
from ebm.optimize.recognition.restating import Restatement, restate
from ebm.optimize.search import Search, SearchMethod
from ebm.optimize.tasks import INFEASIBLE, ProblemTask, SearchTask
from ebm.optimize.walkers.method import Walkers
from ebm.problems.quantities import Assignment, Knapsack
from ebm.problems.statement import Polynomials
from ebm.runtime.checks import Array

FIXED_SECONDS, SECONDS_PER_PAIR, MOST_PAIRS = 4e-3, 4e-7, 5_000_000
"""Recognition is tried if it should take at most half of the time that is left."""
COST_TOLERANCE = 1e-4
"""A cost that lay beneath a large penalty is known only to about this share."""
MOST_FLIPS = 200
N_SAMPLED, LEAST_IMBALANCE = 4096, 0.1
"""Penalties tip the signs of the couplings one way. With more than `N_SAMPLED`, that is checked first."""


class Recognition(SearchMethod):
    is_rival = True

    @staticmethod
    def suits(search: Search) -> bool:
        task = search.task
        if not (search.is_default and isinstance(search.device, Cpu)):
            return False
        most_pairs = min((search.remaining / 2 - FIXED_SECONDS) / SECONDS_PER_PAIR, MOST_PAIRS)
        if task.is_quadratic:
            return _may_have_penalties(task.model, most_pairs)
        is_unknown = isinstance(task, ProblemTask) and task.statement.structure is None
        return is_unknown and _is_over_bits(task, most_pairs)

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        task, began = search.task, search.watch.seconds
        self.qubo: BitProgram | None = None
        if isinstance(task, ProblemTask) and not task.is_quadratic:
            program = BitProgram.of_polynomials(task.statement.polynomials())
            self.is_free, self.bits = ~task.is_pinned, task.pins.astype(float)
            found = restate(program.restricted(self.is_free, self.bits)) if self.is_free.any() else None
            self.restatement = None if found is None or found.is_plain else found
        else:
            self.is_free, self.bits = np.isnan(task.clamp), (task.clamp > 0).astype(float)
            self.qubo = BitProgram.of_model(task.model).restricted(self.is_free, self.bits)
            self.restatement = restate_qubo(self.qubo)
        self.is_exhausted = self.restatement is None
        self.least_seconds = search.watch.seconds - began
        """A walker takes about as long to set up as recognition did, so a shorter turn would show nothing."""
        self.inner_starts: list[Array] = []
        self.offered: list[float] = []

    def run(self) -> bool:
        assert self.restatement is not None
        search = self.search
        if search.is_over:
            return search.is_timed
        seconds = max(search.remaining, min(self.least_seconds, search.time_left), 1e-9)
        self.inner = inner = Search(
            ProblemTask(self.restatement.problem, None, None),
            search.device,
            seed=int(self.seed.generate_state(1)[0]),
            time_limit=seconds if search.is_timed else None,
            n_best=search.n_best,
            callback=self._on_progress,
        )
        inner.starts, self.offered = self.inner_starts, []
        try:
            inner.run([Construction, Walkers], progress=False)
        finally:
            self._offer_best()
        self.inner_starts = inner.best.states
        self.is_exhausted = inner.stop_reason == "optimal"
        is_exact = isinstance(self.restatement.problem.statement.structure, Knapsack | Assignment)
        if self.is_exhausted and is_exact and not self.qubo:
            # Nothing was approximated or left out, so the proof holds for the task too.
            [cost] = search.task.costs(self._states(inner.best.states[:1]))
            if cost < INFEASIBLE:
                search.set_bound(cost)
        return search.is_timed and not self.is_exhausted

    def _on_progress(self, status: object) -> bool:
        self._offer_best()
        self.search.report()
        return self.search.is_finished

    def _offer_best(self) -> None:
        best = self.inner.best
        if best.costs != self.offered:
            self.offered = list(best.costs)
            self.search.offer(self._states(best.states))

    def _states(self, inner_states: list[Array]) -> Array:
        assert self.restatement is not None
        found = [self.restatement.to_bits(values) for values in inner_states]
        if self.qubo:
            # Under a weak penalty, or one that is broken, a few flips may lower the energy further.
            found.append(self.qubo.descended(found[0], MOST_FLIPS))
        bits = np.tile(self.bits, (len(found), 1))
        bits[:, self.is_free] = found
        return _from_bits(self.search.task, bits)


def restate_qubo(qubo: BitProgram) -> Restatement | None:
    """Penalties keep most bits off. Where they keep most on, they were written for ``1 - x``."""
    if not qubo.couplings.nnz:
        return None
    total = qubo.couplings.data.sum()
    is_reversed = qubo.linear.sum() + total / 2 < 0
    # The penalties of products, which are mostly negative couplings, do not show which way they were written.
    for is_complemented in [is_reversed, not is_reversed] if total < 0 else [is_reversed]:
        if program := read_penalties(qubo.complemented() if is_complemented else qubo):
            break
    else:
        return None
    found = restate(program, COST_TOLERANCE)

    def to_bits(values: Array) -> Array:
        bits = found.to_bits(values)
        return 1 - bits if is_complemented else bits

    return Restatement(found.problem, to_bits)


def _may_have_penalties(model: Model, most_pairs: float) -> bool:
    parts = model.parts(Couplings)
    n_pairs = sum(part.n_pairs for part in parts)
    if not 0 < n_pairs <= most_pairs:
        return False
    if n_pairs > N_SAMPLED:
        largest = max(parts, key=lambda part: part.n_pairs).parameters
        sample = largest.flat[np.random.default_rng(0).integers(largest.size, size=N_SAMPLED)]
        # Slack can balance the sizes with a few large couplings, but not the signs too.
        if all(abs(own.sum()) <= LEAST_IMBALANCE * np.abs(own).sum() for own in (sample, np.sign(sample))):
            return False
    # Without fields on its spins, a model can only ask for half of all its bits, which couples every pair.
    bias, (_, shift) = biases(model), change_of_values(model, low=-1)
    fields = bias + sum(part.spread(part.parameters, shift) for part in parts if shift.any())
    has_fields = np.abs(fields).max() > ROUNDING * np.abs(bias).max()
    return bool(has_fields) or 2 * n_pairs >= model.n_units * (model.n_units - 1)


def _is_over_bits(task: SearchTask, most_terms: float) -> bool:
    """Whether the problem has only bits, a quadratic objective and hard linear constraints."""
    form = task.formulation if isinstance(task, ProblemTask) else None
    if not isinstance(form, Polynomials) or form.derived.count:
        return False
    objective, loads = form.objective, form.constraints.terms
    if objective.rows.size + loads.rows.size > most_terms:
        return False
    low, high, step = (form.variables.column(name) for name in ("low", "high", "step"))
    is_binary = ((low == 0) & (high == 1) & (step == 1)).all()
    is_linear = form.constraints.is_hard.all() and (loads.degrees == 1).all()
    return bool(is_binary and is_linear and objective.degrees.max(initial=0) <= 2)


def _from_bits(task: SearchTask, bits: Array) -> Array:
    if isinstance(task, ProblemTask):
        low, step = task.variables.column("low"), task.variables.column("step")
        return low + step * bits.astype(np.int64)
    scale, shift = change_of_values(task.model, low=0)
    return (scale * bits + shift).astype(task.model.state_dtype)
