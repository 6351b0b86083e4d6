"""Choose a table's columns by name."""

from collections import Counter
from collections.abc import Iterable, Sequence


class Selection:
    """The columns asked for (None for all), less those excluded."""

    def __init__(self, columns: Iterable[str | int] | None, exclude: Iterable[str | int] | None) -> None:
        self.columns = None if columns is None else _names(columns)
        self.exclude = [] if exclude is None else _names(exclude)

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where the chosen columns are among `names`, in the order asked for.

        Case is ignored, unless it tells two names apart.
        """
        place = {name: position for position, name in enumerate(names)}
        folded = [name.casefold() for name in names]

        def find(name: str) -> int:
            if name in place:
                return place[name]
            if folded.count(name.casefold()) != 1:
                raise ValueError(f"columns: none is named {name!r}; they begin {list(names[:8])}")
            return folded.index(name.casefold())

        asked = range(len(names)) if self.columns is None else list(map(find, self.columns))
        excluded = set(map(find, self.exclude))
        chosen = [position for position in asked if position not in excluded]
        if not chosen:
            raise ValueError("columns: none is left to read")
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"columns: {names[Counter(chosen).most_common(1)[0][0]]!r} is asked for twice")
        return chosen


def require_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{count} columns have the name {name!r}; each needs its own")


def _names(given: Iterable[str | int]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given]
