"""Boltzmann machines as memories: of whole patterns, and of outputs for inputs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self, Unpack

import numpy as np

from ebm.applications.application import Application, SamplingOptions, learned, require_known
from ebm.graph.group import Group
from ebm.graph.labels import align, columns_of, is_frame, names_in, rows_like, stack_rows
from ebm.graph.model import Model
from ebm.graph.states import as_data, with_hidden
from ebm.graph.terms import row_chunks
from ebm.graph.units import Binary, Spin, Unit
from ebm.inference.sampling import sample
from ebm.learning.fit import fit
from ebm.learning.objectives.conditional import Conditional
from ebm.learning.objectives.formulas import PseudoLikelihood
from ebm.models.machines import BoltzmannMachine
from ebm.runtime.checks import Array, numeric, whole_number
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.local import Gibbs

SEARCHES, SEARCH_SWEEPS = 16, 100
DESCENT_SWEEPS = 30
PAIR_RATE = 0.02
"""Faster learning lets two patterns of an encoder settle on one code."""


@dataclass(eq=False)
class AssociativeMemory(Application):
    """A fully connected Boltzmann machine in which each stored pattern is a local minimum of the energy.

    Patterns are rows of 0 and 1, or of -1 and 1. Sets such as XOR's, which no pairwise weights
    can single out, need hidden units. Queries take the options `seed`, `n_threads` and `device`.

    >>> memory = AssociativeMemory().fit([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 0]], seed=0)
    >>> memory.complete([1, np.nan, np.nan, 0, np.nan, 0], seed=0)
    array([1, 1, 1, 0, 0, 0], dtype=int8)
    """

    n_hidden: int = 0

    model: Model = learned()

    def __post_init__(self) -> None:
        self.n_hidden = whole_number("n_hidden", self.n_hidden, least=0)

    def fit(self, patterns: Any, **options: Any) -> Self:
        """Store `patterns` in a new model, and warn of any that do not hold. `options` go to `ebm.fit`."""
        rows, names = _as_patterns("patterns", patterns)
        model = BoltzmannMachine(rows.shape[1], self.n_hidden, _units_of(rows))
        model.data_columns = names
        if not self.n_hidden:
            options = {"sampler": PseudoLikelihood(), "epochs": 200, "weight_decay": 0.01} | options
        self.history = fit(model, rows, **options)
        self.model = model
        _warn_if_forgotten(self.recall(rows, seed=self.history.seed), rows)
        return self

    def complete(self, patterns: Any, **options: Unpack[SamplingOptions]) -> Array:
        """Fill in the NaNs of one pattern, or of each of many, from the lowest energy that a search finds."""
        cues = _in_order("patterns", patterns, self.model.groups["v"])
        states = _anneal(self.model, np.atleast_2d(cues), options)
        return states[:, ~self.model.hidden].reshape(cues.shape)

    def recall(self, patterns: Any, **options: Unpack[SamplingOptions]) -> Array:
        """As `complete`, and then descend greedily with all units free, which also corrects wrong values."""
        cues = _in_order("patterns", patterns, self.model.groups["v"])
        states = _anneal(self.model, np.atleast_2d(cues), options)
        descent: dict[str, Any] = {"sampler": Gibbs(), "beta": math.inf, "burn_in": DESCENT_SWEEPS, "thin": 1}
        ends = sample(self.model, len(states), n_chains=len(states), start=states, **descent, **options)
        return ends.visible.reshape(cues.shape)


@dataclass(eq=False)
class Associator(Application):
    """A Boltzmann machine that learns which output pattern goes with each input pattern.

    Without `direct` links from inputs to outputs, all must pass through the hidden units, as in
    the encoders of Ackley, Hinton and Sejnowski (1985). `predict` takes `seed`, `n_threads` and `device`.

    >>> inputs = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> Associator(4).fit(inputs, [[0], [1], [1], [0]], seed=0).predict(inputs, seed=0).ravel()
    array([0, 1, 1, 0], dtype=int8)
    """

    n_hidden: int
    direct: bool = True

    model: Model = learned()

    def __post_init__(self) -> None:
        self.n_hidden = whole_number("n_hidden", self.n_hidden)

    def fit(self, inputs: Any, outputs: Any, **options: Any) -> Self:
        """Train a new model, and warn of any pairs that do not hold. `options` go to `ebm.fit`."""
        x, names = _as_patterns("inputs", inputs)
        y, _ = _as_patterns("outputs", rows_like(outputs, inputs))
        if len(x) != len(y):
            raise ValueError(f"There are {len(x):,} rows of inputs, but {len(y):,} of outputs")
        model = Model()
        given = model.add_units("in", x.shape[1], _units_of(x))
        wanted = model.add_units("out", y.shape[1], _units_of(y))
        hidden = model.add_units("h", self.n_hidden, hidden=True)
        model.data_columns = names and (*names, *wanted)
        for groups in ((given, hidden), (wanted, hidden), (wanted,), (hidden,)):
            model.connect(*groups)
        if self.direct:
            model.connect(given, wanted)
        defaults: dict[str, Any] = {"sampler": Conditional(given=given, k=10), "learning_rate": PAIR_RATE}
        self.history = fit(model, np.c_[x, y], **defaults | options)
        self.model = model
        _warn_if_forgotten(self.predict(x, seed=self.history.seed), y)
        return self

    def predict(self, inputs: Any, **options: Unpack[SamplingOptions]) -> Array:
        """The output of lowest energy for each row of `inputs`, in which NaN is an unknown value."""
        given, wanted, _ = self.model.groups.values()
        x = _in_order("inputs", inputs, given)
        if x.ndim != 2 or x.shape[1] != len(given):
            raise ValueError(f"inputs must have shape (n_rows, {len(given)}), not {x.shape}")
        rows = np.c_[x, np.full((len(x), len(wanted)), np.nan)]
        return _anneal(self.model, rows, options)[:, wanted.indices]


def _in_order(name: str, patterns: Any, group: Group) -> Array:
    """One pattern or many, in the order of `group`. A label that one pattern lacks is an unknown value."""
    return numeric(name, align(name, columns_of(name, patterns, group.axis), group.axis, fill=np.nan))


def _as_patterns(name: str, patterns: Any) -> tuple[Array, tuple[Hashable, ...] | None]:
    """The rows, and the names of their columns."""
    patterns = stack_rows(patterns)
    rows = numeric(name, patterns)
    if rows.ndim != 2 or not rows.size:
        raise ValueError(f"{name} must have shape (n_patterns, n_units), not {rows.shape}")
    if not _units_of(rows).allows(rows).all():
        raise ValueError(f"{name} must hold 0 and 1, or -1 and 1, not {np.unique(rows)[:5].tolist()}")
    return rows, names_in(patterns.columns) if is_frame(patterns) else None


def _units_of(rows: Array) -> Unit:
    return Spin() if (rows == -1).any() else Binary()


def _anneal(model: Model, data: Array, options: SamplingOptions) -> Array:
    """For each row of visible values, the best whole state that annealing finds with those clamped."""
    require_known(options)
    clamps = with_hidden(model, as_data(model, data))
    if not np.isnan(clamps).any():
        return clamps.astype(model.state_dtype)
    sampler = SimulatedAnnealing(n_sweeps=SEARCH_SWEEPS)
    found = []
    for rows in row_chunks(len(clamps), SEARCHES * model.n_units):
        ends = sample(model, SEARCHES, sampler=sampler, n_chains=SEARCHES, clamp=clamps[rows], **options)
        found.append(ends.states[np.arange(len(ends.states)), ends.energies.argmin(axis=1)])
    return np.concatenate(found)


def _warn_if_forgotten(found: Array, wanted: Array) -> None:
    if n_wrong := np.count_nonzero((found != wanted).any(axis=1)):
        message = f"{n_wrong:,} of {len(wanted):,} patterns do not hold; add hidden units or epochs"
        warnings.warn(message, stacklevel=3)
