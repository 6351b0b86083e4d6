"""What training asks of a checkpoint, and how a run is recognised as the one that wrote it."""

from __future__ import annotations

import dataclasses
from typing import Any, Protocol

import numpy as np

from ebm.learning.data import Dataset
from ebm.runtime.checks import Array

VALUES, ORDER, MEANS = "data's digest", "row order's digest", "sum of the data's means"
"""What a checkpoint knows of its data."""


class Trainable(Protocol):
    """A `Model`, a `DBN` or a `Network`."""

    @property
    def parameter_arrays(self) -> list[Array]: ...

    @parameter_arrays.setter
    def parameter_arrays(self, arrays: list[Array]) -> None: ...


class Store(Protocol):
    """Where a run is kept between processes: an `ebm.Checkpoint`."""

    def read(self, model: Trainable) -> dict[str, Any] | None:
        """Give `model` the saved parameters and return the rest of the run; None if there is none yet."""

    def is_due(self, epoch: int) -> bool: ...

    def write(self, model: Trainable, run: dict[str, Any]) -> None: ...


def read_run(checkpoint: Store | None, model: Trainable, seed: int | None) -> dict[str, Any] | None:
    if checkpoint is None:
        return None
    if not hasattr(checkpoint, "is_due"):
        raise TypeError(f"checkpoint must be an ebm.Checkpoint(path), not {checkpoint!r}")
    saved = checkpoint.read(model)
    if saved and seed is not None:
        require_same_run({"identity": {"seed": str(saved["seed"])}}, {"seed": str(seed)})
    return saved


def identity_of(data: Dataset, **settings: object) -> dict[str, str]:
    """The facts of a run, as text. Settings that are dataclasses are spelt out."""
    facts = {"number of rows": str(data.n_rows), MEANS: f"{data.mean.sum():.6g}", **data_identity(data)}
    pending = list(settings.items())
    for name, value in pending:
        if isinstance(value, int | float | np.number):
            facts[name] = f"{value:g}"
        else:
            facts[name] = value if isinstance(value, str) else type(value).__name__
        if dataclasses.is_dataclass(value):
            fields = dataclasses.fields(value)
            pending += [(f"{name}.{field.name}", getattr(value, field.name)) for field in fields]
    return facts


def data_identity(data: Dataset, owner: str = "") -> dict[str, str]:
    """`owner` tells the digests of targets or labels from those of the data."""
    digests = zip((VALUES, ORDER), data.digests, strict=True)
    return {f"{owner} {name}".strip(): digest for name, digest in digests if digest}


def require_same_run(saved: dict[str, Any], facts: dict[str, str]) -> None:
    before = dict(saved["identity"])
    if VALUES in before:
        # The sum only stands in for the digest that early checkpoints lack, and rounding can change it.
        before.pop(MEANS, None)
    # Checkpoints of `fit` do not name their verb.
    before.setdefault("verb", "fit")
    for name, now in facts.items():
        if before.get(name, now) != now:
            raise ValueError(
                f"The checkpoint is of another run: its {name} is {before[name]:.24}, not {now:.24}. "
                "Go on as it was made, or name another file."
            )
