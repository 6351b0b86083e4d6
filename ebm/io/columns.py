"""Choose a table's columns by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Selection(NamedTuple):
    """The columns asked for (None for all), less those excluded."""

    columns: list[str] | None
    exclude: list[str]

    @classmethod
    def of(cls, columns: Iterable[str | int] | None, exclude: Iterable[str | int] | None) -> Selection:
        return cls(None if columns is None else _names(columns), [] if exclude is None else _names(exclude))

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where the chosen columns are among `names`, in the order asked for."""
        place = {name: position for position, name in enumerate(names)}
        for name in (*(self.columns or ()), *self.exclude):
            if name not in place:
                raise ValueError(f"columns: none is named {name!r}; they begin {list(names[:8])}")
        excluded = set(self.exclude)
        chosen = [name for name in (names if self.columns is None else self.columns) if name not in excluded]
        if not chosen:
            raise ValueError("columns: none is left to read")
        return [place[name] for name in chosen]


def require_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{count} columns have the name {name!r}; each needs its own")


def _names(given: Iterable[str | int]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given]
