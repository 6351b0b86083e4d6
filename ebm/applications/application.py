"""What the applications share, and what lets `ebm.save` store any of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np


class SamplingOptions(TypedDict, total=False):
    """The options of `ebm.sample` that an application passes on."""

    seed: int | None
    n_threads: int | None
    device: str


def require_known(options: SamplingOptions) -> None:
    if unknown := options.keys() - SamplingOptions.__annotations__:
        raise TypeError(f"The options are seed, n_threads and device, not {unknown.pop()}")


def learned() -> Any:
    """A field that `fit` sets. It is absent until then."""
    return dataclasses.field(init=False, repr=False)


def python_values(names: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """NumPy scalars become Python ones, which print and save as the user wrote them."""
    return tuple(name.item() if isinstance(name, np.generic) else name for name in names)


@dataclass(eq=False)
class Application:
    """Settings, and after `fit` a trained `model`. A `fit` that raises leaves the last one in place.

    The fields are all that is saved. Each holds a model, an array, a tuple of labels or a JSON value.
    """

    def __getattr__(self, name: str) -> Any:
        if name == "history" or name in self.__dataclass_fields__:
            cause = "was loaded, and files keep no history" if "model" in vars(self) else "needs fit() first"
            raise AttributeError(f"This {type(self).__name__} {cause}")
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
