"""A dict of variables that notices ``sum(x)``, which adds its keys and not its variables.

Python turns ``sum(x) >= 1`` into a plain truth value, just as it does a comparison of a sum over
no terms, which is legal. The two can be told apart only while the keys are being added.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any


class VariableDict(dict[Hashable, Any]):
    """Calls `on_sum` when all of its keys have been added up, starting from 0."""

    def __init__(self, items: Iterable[tuple[Hashable, Any]], on_sum: Callable[[], object]) -> None:
        super().__init__(items)
        self._on_sum = on_sum

    def __iter__(self) -> Iterator[Hashable]:
        for key in self.keys():
            yield _watched(key, self, 0) if isinstance(key, _NUMBERS) and not isinstance(key, bool) else key

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


_NUMBERS = (numbers.Integral, float)


class _Watched:
    """A key, if `n_summed` is 0, and else the sum of that many keys. It acts as the plain number."""

    real: Any
    owner: VariableDict
    n_summed: int

    def __radd__(self, other: Any) -> Any:
        is_first = type(other) is int and other == 0 and self.n_summed == 0
        return self._sum(self.real, 1) if is_first else other + self.real

    def __add__(self, other: Any) -> Any:
        if self.n_summed and isinstance(other, _Watched) and other.owner is self.owner:
            return self._sum(self.real + other.real, self.n_summed + 1)
        return self.real + other

    def _sum(self, total: float, n_summed: int) -> Any:
        if n_summed < len(self.owner):
            return _watched(total, self.owner, n_summed)
        self.owner._on_sum()
        return total

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.real), (self.real,)


class _WatchedInt(_Watched, int):
    pass


class _WatchedFloat(_Watched, float):
    pass


def _watched(number: Any, owner: VariableDict, n_summed: int) -> _Watched:
    watched = _WatchedFloat(number) if isinstance(number, float) else _WatchedInt(number)
    watched.owner = owner
    watched.n_summed = n_summed
    return watched
