"""A dict of variables that notices ``sum(x)``, which adds its keys and not its variables.

Python turns ``sum(x) >= 1`` into a plain truth value, just as it does a comparison of a sum over
no terms, which is legal. The two can be told apart only while the keys are being added.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np


class VariableDict(dict[Hashable, Any]):
    """Calls `on_sum` when all of its keys have been added up, starting from 0."""

    def __init__(self, items: Iterable[tuple[Hashable, Any]], on_sum: Callable[[], object]) -> None:
        super().__init__(items)
        self.on_sum = on_sum

    def __iter__(self) -> Iterator[Hashable]:
        for key in self.keys():
            is_number = type(key) is int or isinstance(key, float | np.integer)
            yield self.watched(key, 0) if is_number else key

    def __eq__(self, other: object) -> Any:
        """A comparison for each key. That of a plain dict would be one truth value, and no constraint."""
        return {
            key: own == (other[key] if isinstance(other, Mapping) else other) for key, own in self.items()
        }

    def __ne__(self, other: object) -> Any:
        return {
            key: own != (other[key] if isinstance(other, Mapping) else other) for key, own in self.items()
        }

    def watched(self, number: Any, n_summed: int) -> Any:
        """A key, if `n_summed` is 0, and else the sum of that many keys."""
        if n_summed == len(self):
            self.on_sum()
            return number
        watched = _WatchedFloat(number) if isinstance(number, float) else _WatchedInt(number)
        watched.owner, watched.n_summed = self, n_summed
        return watched


class _Watched:
    real: Any
    owner: VariableDict
    n_summed: int

    def __radd__(self, other: Any) -> Any:
        is_first = type(other) is int and other == 0 and self.n_summed == 0
        return self.owner.watched(self.real, 1) if is_first else other + self.real

    def __add__(self, other: Any) -> Any:
        if self.n_summed and isinstance(other, _Watched) and other.owner is self.owner:
            return self.owner.watched(self.real + other.real, self.n_summed + 1)
        return self.real + other

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.real), (self.real,)


class _WatchedInt(_Watched, int): ...


class _WatchedFloat(_Watched, float): ...
