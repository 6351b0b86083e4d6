"""`minimize` behind dimod's interfaces."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import dimod
import numpy as np

from ebm.ocean.convert import require_type
from ebm.optimize.minimize import minimize
from ebm.problems import Answer
from ebm.runtime.checks import Array, whole_number

PARAMETERS = ("time_limit", "num_reads", "target", "initial_states", "seed")
FACTS = ("stop_reason", "seed", "seconds", "compile_seconds")


class Sampler(dimod.Sampler, dimod.PolySampler):
    """The lowest energy that `ebm.minimize` finds, for BQMs, CQMs and polynomials.

    Every method takes `time_limit` in seconds; `num_reads`, for up to so many of the best distinct
    states; a `target` energy at which to stop; `initial_states` to improve on; and `seed`. Any other
    option gets dimod's warning. `n_threads` and `device` are as everywhere in ebm.

    >>> sampleset = Sampler().sample_ising({"a": 2}, {("a", "b"): -1}, time_limit=0.1)
    >>> float(sampleset.first.energy)
    -3.0
    """

    # dimod's abstract properties, which each instance fills in.
    parameters: Any = None
    properties: Any = None

    def __init__(self, *, n_threads: int | None = None, device: str = "cpu") -> None:
        self.n_threads = n_threads
        self.device = device
        self.parameters = {name: [] for name in PARAMETERS}
        self.properties = {}

    def sample(
        self, bqm: dimod.BinaryQuadraticModel, time_limit: float | None = None, **options: Any
    ) -> dimod.SampleSet:
        """The best states of a binary quadratic model."""
        require_type("bqm", bqm, dimod.BinaryQuadraticModel)
        samples, info = self._search(bqm, time_limit, **self.remove_unknown_kwargs(**options))
        return dimod.SampleSet.from_samples_bqm(samples, bqm, info=info)

    def sample_cqm(
        self, cqm: dimod.ConstrainedQuadraticModel, time_limit: float | None = None, **options: Any
    ) -> dimod.SampleSet:
        """The best feasible states, or else those that break least; `is_feasible` says which."""
        require_type("cqm", cqm, dimod.ConstrainedQuadraticModel)
        samples, info = self._search(cqm, time_limit, **self.remove_unknown_kwargs(**options))
        return dimod.SampleSet.from_samples_cqm(samples, cqm, info=info)

    def sample_poly(
        self, polynomial: dimod.BinaryPolynomial, time_limit: float | None = None, **options: Any
    ) -> dimod.SampleSet:
        """The best states of a polynomial of any degree."""
        require_type("polynomial", polynomial, dimod.BinaryPolynomial)
        samples, info = self._search(polynomial, time_limit, **self.remove_unknown_kwargs(**options))
        return dimod.SampleSet.from_samples(samples, polynomial.vartype, polynomial.energies(samples), info)

    def _search(
        self,
        model: Any,
        time_limit: float | None,
        num_reads: int | None = None,
        target: float | None = None,
        initial_states: Any = None,
        seed: int | None = None,
    ) -> tuple[tuple[Array, list[Hashable]], dict[str, Any]]:
        """The best states as dimod's samples-like, and the facts of the search."""
        n_best = 1 if num_reads is None else whole_number("num_reads", num_reads)
        labels = list(model.variables)
        if not labels:
            return (np.zeros((1, 0), np.int8), labels), {}
        best = minimize(
            model,
            time_limit=time_limit,
            target=target,
            n_best=n_best,
            start=None if initial_states is None else _starts(model, initial_states),
            seed=seed,
            n_threads=self.n_threads,
            device=self.device,
        )
        if isinstance(best, Answer):
            states = np.array([[outcome.state[label] for label in labels] for outcome in best.best])
        else:
            states = best.states
        is_small = np.abs(states).max() <= 1
        info = {name: getattr(best, name) for name in FACTS}
        return (states.astype(np.int8 if is_small else np.int64), labels), info


def _starts(model: Any, initial_states: Any) -> Any:
    """In the form in which `minimize` takes several: an array for a BQM, and else a list of dicts."""
    rows, labels = dimod.as_samples(initial_states)
    starts = [dict(zip(labels, row, strict=True)) for row in rows.tolist()]
    if set(labels) != set(model.variables):
        raise ValueError("initial_states must have the model's variables, and no others")
    if isinstance(model, dimod.BinaryQuadraticModel):
        return np.array([[start[label] for label in model.variables] for start in starts])
    return starts
