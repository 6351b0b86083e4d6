"""Files of an ``n m`` line and then m lines ``i j w``: Max-Cut graphs, and QUBOs of BiqMac and QOBLIB."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ebm.graph.model import Model
from ebm.io.text import MAX_VARIABLES, MAX_WEIGHT, LayoutError, LineError, quote
from ebm.runtime.checks import Array

CONTENT = re.compile(r"^[^\S\n]*([^#\s][^#\n]*)", re.MULTILINE)
"""A line that holds more than blanks and a comment."""
NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
TRIPLET = re.compile(rf"{NUMBER}\s+{NUMBER}\s+{NUMBER}", re.ASCII)
OFFSET = re.compile(r"^[^\S\n]*#[^\S\n]*ObjectiveOffset[:=]?(.*)", re.MULTILINE | re.IGNORECASE)
N_TELLING = 20
"""If most of so many first lines are no entries, the file is of another kind, and not a damaged one."""


class Triplets(NamedTuple):
    """The entries of a file, with variables counted from 0."""

    n: int
    first: Array
    second: Array
    weights: Array

    def matrix(self, values: Array) -> sp.coo_array:
        return sp.coo_array((values, (self.first, self.second)), shape=(self.n, self.n))


def parse_maxcut(text: str) -> Model:
    """Spins 1 to n, whose energy is minus the cut: ``-sum_ij w_ij (1 - s_i s_j) / 2``."""
    edges = _parse(text)
    if (loops := edges.first == edges.second).any():
        raise _entry_error(
            text,
            loops.argmax(),
            "joins a vertex to itself, which Max-Cut does not allow; for a QUBO, pass `format='bqp'`",
        )
    halves = edges.weights / 2
    return count_from_one(Model.from_ising(0.0, edges.matrix(halves), offset=0.0 - halves.sum()))


def parse_bqp(text: str, maximize: bool = False) -> Model:
    """Binary units 1 to n, whose energy is ``x'Qx`` or minus that. The file lists a triangle of Q."""
    entries = _parse(text)
    times = np.where(entries.first == entries.second, 1, 2)
    return count_from_one(Model.from_qubo(entries.matrix((-times if maximize else times) * entries.weights)))


def parse_qs(text: str, maximize: bool = False) -> Model:
    """As `parse_bqp`, plus the constant in the comment ``# ObjectiveOffset``, as Zimpl writes it."""
    model, stated = parse_bqp(text, maximize), OFFSET.search(text)
    if stated:
        if not (re.fullmatch(NUMBER, stated[1].strip()) and abs(float(stated[1])) <= MAX_WEIGHT):
            line = text.count("\n", 0, stated.start()) + 1
            raise LineError(line, f"expected a number after ObjectiveOffset, but found {quote(stated[1])}")
        model.offset += -float(stated[1]) if maximize else float(stated[1])
    return model


def count_from_one(model: Model) -> Model:
    """Label the units of a model with one group 1 to n."""
    [group] = model.groups.values()
    group.own_labels = range(1, len(group) + 1)
    return model


def _parse(text: str) -> Triplets:
    header_line, n, m = _header(text)
    table = _table(text, header_line)
    if len(table) > m:
        raise _entry_error(text, m, f"is one more than the {m:,} entries that the header promises")
    if len(table) < m:
        raise LineError(
            text.rstrip().count("\n") + 1,
            f"the file ends after {len(table):,} of the {m:,} entries that the header promises",
        )
    ends, weights = table[:, :2], table[:, 2]
    if (outside := (ends < 1) | (ends > n) | (ends != np.floor(ends))).any():
        raise _entry_error(text, outside.argmax() // 2, f"names a variable that is not one of 1 to {n:,}")
    if (unusable := ~(np.abs(weights) <= MAX_WEIGHT)).any():
        raise _entry_error(text, unusable.argmax(), f"needs a finite weight of at most {MAX_WEIGHT}")
    first, second = (ends[:, end].astype(np.int32) - 1 for end in (0, 1))
    _require_distinct(text, np.minimum(first, second).astype(np.int64) * n + np.maximum(first, second))
    return Triplets(n, first, second, weights)


def _header(text: str) -> tuple[int, int, int]:
    """The header's line number, and the numbers of variables and entries."""
    line, content = next(_lines(text), (1, ""))
    counts = re.fullmatch(r"(\d{1,30})\s+(\d{1,30})", content)
    if not counts:
        raise LayoutError(
            line,
            f"expected the header 'n m', the numbers of variables and entries, but found {quote(content)}",
        )
    n, m = map(int, counts.groups())
    if not 1 <= n <= MAX_VARIABLES:
        raise LineError(line, f"a file can have 1 to {MAX_VARIABLES:,} variables, not {n:,}")
    return line, n, m


def _table(text: str, header_line: int) -> Array:
    """The entries as an (m, 3) array. Lines are looked at one by one only to explain a failure."""
    if next(itertools.islice(_lines(text), 1, None), None) is None:
        return np.zeros((0, 3))
    try:
        # Bytes take a quarter of the memory that a StringIO would.
        table = np.loadtxt(io.BytesIO(text.encode()), skiprows=header_line, ndmin=2, encoding="utf-8")
        if table.shape[1] == 3:
            return table
    except ValueError:
        pass
    entries = itertools.islice(_lines(text), 1, None)
    line, content = next((entry for entry in entries if not TRIPLET.fullmatch(entry[1])), (header_line, ""))
    fits = [TRIPLET.fullmatch(entry) for _, entry in itertools.islice(_lines(text), 1, 1 + N_TELLING)]
    kind = LayoutError if 2 * fits.count(None) > len(fits) else LineError
    raise kind(line, f"expected three numbers 'i j w' with spaces between, but found {quote(content)}")


def _require_distinct(text: str, pairs: Array) -> None:
    # A repeat may be a parallel edge or the same edge from its other end, and the two differ in weight.
    order = pairs.argsort(kind="stable")
    repeats = order[1:][np.diff(pairs[order]) == 0]
    if repeats.size:
        again = repeats.min()
        earlier, _ = _entry(text, (pairs == pairs[again]).argmax())
        raise _entry_error(
            text, again, f"repeats the pair of line {earlier}; list each pair once, in either order"
        )


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The number and content of each line that has any."""
    line, counted = 1, 0
    for match in CONTENT.finditer(text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        yield line, match[1].rstrip()


def _entry(text: str, row: int | np.integer) -> tuple[int, str]:
    return next(itertools.islice(_lines(text), int(row) + 1, None))


def _entry_error(text: str, row: int | np.integer, problem: str) -> LineError:
    line, content = _entry(text, row)
    return LineError(line, f"{quote(content)} {problem}")
