"""An RBM over inputs and their label, as a classifier."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp

from ebm.applications.application import Application, learned, python_values
from ebm.graph.labels import Axis, columns_of, is_frame, rows_like, stack_rows
from ebm.graph.terms import row_chunks
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, Unit
from ebm.inference.conditionals import marginals
from ebm.learning.data import are_probabilities
from ebm.learning.defaults import FEATURE_DECAY
from ebm.learning.fit import fit
from ebm.learning.objectives.discriminative import Discriminative
from ebm.learning.optimizers import Adam
from ebm.models.deep.features import LABEL, label_probabilities, with_labels
from ebm.models.machines import RBM
from ebm.runtime.checks import Array, non_negative, numeric, whole_number

OBJECTIVES = "generative", "discriminative", "hybrid"


@dataclass(eq=False)
class Classifier(Application):
    """An RBM whose visible units are the inputs and a categorical label.

    "generative" raises ``log p(label, inputs)``, "discriminative" raises ``log p(label | inputs)``,
    and "hybrid" the second plus `generative` times the first. Inputs that fill the range 0 to 1 get
    binary units, those of -1 and 1 spins, and any others Gaussian ones.

    >>> inputs = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> Classifier(8).fit(inputs, ["same", "other", "other", "same"], epochs=300, seed=0).predict(inputs)
    array(['same', 'other', 'other', 'same'], dtype=object)
    """

    n_hidden: int = 500
    objective: Literal["generative", "discriminative", "hybrid"] = "hybrid"
    generative: float = 0.01

    model: RBM = learned()
    classes: tuple[Hashable, ...] = learned()
    """In sorted order, which is that of the columns of `predict_proba`."""
    columns: tuple[Hashable, ...] | None = learned()

    def __post_init__(self) -> None:
        self.n_hidden = whole_number("n_hidden", self.n_hidden)
        self.generative = non_negative("generative", self.generative)
        if self.objective not in OBJECTIVES:
            raise ValueError(f"objective must be one of {OBJECTIVES}, not {self.objective!r}")

    def fit(self, inputs: Any, labels: Any, **options: Any) -> Self:
        """Train a new model. A label of None or NaN is missing. `options` go to `ebm.fit`."""
        import pandas as pd

        inputs = stack_rows(inputs)
        x = _as_inputs(inputs)
        labels = rows_like(labels, inputs)
        if np.shape(labels) != x.shape[:1]:
            raise ValueError(
                f"labels must have an entry for each of {x.shape[0]:,} rows, not {np.shape(labels)}"
            )
        codes, classes = pd.factorize(pd.Series(labels), sort=True)
        if len(classes) < 2:
            raise ValueError(f"labels must have two classes or more, not {list(classes)}")
        model = RBM(x.shape[1], self.n_hidden, _units_for(x))
        model.connect(model.add_units(LABEL, [LABEL], Categorical(len(classes))), model.groups["h"])
        targets = np.where(codes < 0, np.nan, codes).astype(np.float32)
        rows = sp.hstack([x, targets[:, None]], format="csr") if sp.issparse(x) else with_labels(x, targets)
        self.history = fit(model, rows, **self._defaults(options) | options)
        self.model = model
        self.classes = python_values(classes)
        self.columns = python_values(inputs.columns) if is_frame(inputs) else None
        return self

    def _defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        if self.objective == "generative":
            return {"weight_decay": FEATURE_DECAY}
        if "sampler" in options:
            raise ValueError('sampler= needs objective="generative"; the others bring their own')
        share = self.generative if self.objective == "hybrid" else 0.0
        return {"sampler": Discriminative(label=LABEL, generative=share), "optimizer": Adam(epsilon=1e-5)}

    def predict_proba(self, inputs: Any, *, n_threads: int | None = None, device: str = "cpu") -> Array:
        """The exact ``p(label | inputs)``: (n_rows, n_classes). A NaN input is summed out, by `marginals`."""
        n_inputs = len(self.model.groups["v"])
        x = _as_inputs(columns_of("inputs", inputs, Axis.of_size(n_inputs, self.columns)))
        if x.shape[1] != n_inputs:
            raise ValueError(f"inputs must have the {n_inputs:,} columns that fit had, not {x.shape[1]:,}")
        hardware: dict[str, Any] = {"n_threads": n_threads, "device": device}
        result = np.empty((x.shape[0], len(self.classes)))
        for rows in row_chunks(*x.shape):
            chunk = x[rows].toarray() if sp.issparse(x) else x[rows]
            has_gaps = np.isnan(chunk).any(axis=1)
            if not has_gaps.all():
                result[rows][~has_gaps] = label_probabilities(self.model, chunk[~has_gaps], **hardware)
            if has_gaps.any():
                clamp = with_labels(chunk[has_gaps], np.nan)
                result[rows][has_gaps] = marginals(self.model, clamp, seed=0, **hardware)[LABEL]
        return result

    def predict(self, inputs: Any, *, n_threads: int | None = None, device: str = "cpu") -> Array:
        """The most probable class of each row."""
        import pandas as pd

        best = self.predict_proba(inputs, n_threads=n_threads, device=device).argmax(axis=1)
        return pd.Series(self.classes).to_numpy()[best]


def _units_for(x: Any) -> Unit:
    if are_probabilities(x):
        return Binary()
    is_spin = not sp.issparse(x) and (Spin().allows(x) | np.isnan(x)).all()
    return Spin() if is_spin else Gaussian()


def _as_inputs(inputs: Any) -> Any:
    if is_frame(inputs):
        inputs = columns_of("inputs", inputs, Axis(list(inputs.columns)))
    x = sp.csr_array(inputs) if sp.issparse(inputs) else numeric("inputs", inputs)
    if x.ndim != 2 or 0 in x.shape:
        raise ValueError(f"inputs must have shape (n_rows, n_columns), not {x.shape}")
    return x
