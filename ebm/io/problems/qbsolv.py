"""QUBOs in the format of qbsolv, with the offset in a comment."""

from __future__ import annotations

import re

import numpy as np
import scipy.sparse as sp

from ebm.graph.model import Model
from ebm.io.atomic import FilePath, atomic_write
from ebm.io.problems.triplets import NUMBER
from ebm.io.text import MAX_VARIABLES, Lines

HEADER = "the header 'p qubo 0 variables diagonals couplers'"
OFFSET = re.compile(rf"^[^\S\n]*c[^\S\n]+offset[^\S\n]+({NUMBER})[^\S\n]*$", re.MULTILINE)


def parse_qbsolv(text: str, maximize: bool = False) -> Model:
    """Binary units 0 to n - 1, whose energy is the sum of the listed terms, or minus that."""
    lines = Lines(text, r"^[^\S\n]*[cC].*")
    header = lines.take(HEADER, 6)
    if [word.lower() for word in header[:2]] != ["p", "qubo"]:
        raise lines.unexpected(HEADER)
    n = lines.whole(header[3], "the number of variables", 1, MAX_VARIABLES)
    promised = sum(lines.whole(word, "a number of entries", 0, n * n) for word in header[4:])
    entries: dict[tuple[int, int], float] = {}
    for words in lines:
        if len(words) != 3:
            raise lines.unexpected("three numbers 'i j w'")
        pair = lines.whole(words[0], "a variable", 0, n - 1), lines.whole(words[1], "a variable", 0, n - 1)
        if pair in entries:
            raise lines.error(f"the entry {pair} is listed twice")
        entries[pair] = lines.real(words[2], "a weight")
    lines.require_count(len(entries), promised, "entries")
    sign, offset = -1 if maximize else 1, OFFSET.search(text)
    ends = np.array(list(entries), dtype=np.int64).reshape(-1, 2).T
    matrix = sp.coo_array((sign * np.array(list(entries.values())), tuple(ends)), shape=(n, n))
    return Model.from_qubo(matrix, offset=sign * float(offset[1]) + 0.0 if offset else 0.0)


def write_qbsolv(path: FilePath, model: Model, *, is_negated: bool = False) -> None:
    """Write a model of binary or spin units, to be minimised. Comments give the offset and the labels."""
    costs, offset = model.to_qubo()
    index = {label: number for number, label in enumerate(model.labels)}
    entries = sorted(
        (index[a] != index[b], *sorted((index[a], index[b])), w) for (a, b), w in costs.items() if w
    )
    n_couplers = sum(is_coupler for is_coupler, *_ in entries)
    lines = [
        f"c The lowest sum of these terms, plus the offset, is {'minus ' * is_negated}the best objective.",
        f"c offset {offset!r}",
        *(f"c variable {number} {label!r}" for label, number in index.items()),
        f"p qubo 0 {len(index)} {len(entries) - n_couplers} {n_couplers}",
        *(f"{first} {second} {weight!r}" for _, first, second, weight in entries),
    ]
    with atomic_write(path) as file:
        file.write("\n".join([*lines, ""]).encode())
