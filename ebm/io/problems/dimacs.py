"""Graphs and formulas in the formats of the DIMACS challenges."""

from __future__ import annotations

import numpy as np

from ebm.io.text import MAX_VARIABLES, Lines
from ebm.problems import Problem, clique, coloring, max_sat
from ebm.problems.graphs import EdgeList

COMMENT = r"^[^\S\n]*[cC].*"
MAX_COUNT = 10**12


def parse_colouring(text: str, colors: int | None = None) -> Problem:
    return coloring(_graph(text), colors)


def parse_clique(text: str) -> Problem:
    return clique(_graph(text))


def parse_cnf(text: str) -> Problem:
    """Clauses end at a 0, wherever the lines break. A line ``%`` ends the formula."""
    lines = Lines(text, COMMENT)
    n, promised = _header(lines, ("cnf",), "variables", "clauses")
    clauses: list[list[int]] = [[]]
    for words in lines:
        if words[0] == "%":
            break
        for word in words:
            if literal := lines.whole(word, "a literal", -n, n):
                clauses[-1].append(literal)
            else:
                clauses.append([])
    if clauses.pop():
        raise lines.error("the last clause does not end with 0; the file may have been cut short")
    # Some copies of SATLIB keep the 0 of its trailer and lose the %.
    if len(clauses) == promised + 1 and not clauses[-1]:
        clauses.pop()
    lines.require_count(len(clauses), promised, "clauses")
    return max_sat(clauses, n_variables=n)


def _header(lines: Lines, kinds: tuple[str, ...], first: str, second: str) -> tuple[int, int]:
    expected = f"the header 'p {kinds[0]} {first} {second}'"
    p, kind, n, m = lines.take(expected, 4)
    if p.lower() != "p" or kind.lower() not in kinds:
        raise lines.unexpected(expected)
    size = lines.whole(n, f"the number of {first}", 1, MAX_VARIABLES)
    return size, lines.whole(m, f"the number of {second}", 0, MAX_COUNT)


def _graph(text: str) -> EdgeList:
    """Vertices 1 to n. Their weights and coordinates are skipped, and so are loops."""
    lines, ends = Lines(text, COMMENT), list[int]()
    n, promised = _header(lines, ("edge", "edges", "col", "clq"), "vertices", "edges")
    for words in lines:
        if words[0] in ("e", "E") and len(words) in (3, 4):
            ends += lines.whole(words[1], "a vertex", 1, n), lines.whole(words[2], "a vertex", 1, n)
        elif words[0].lower() not in ("n", "d", "v", "x"):
            raise lines.unexpected("an edge 'e u v'")
    pairs = np.sort(np.array(ends, dtype=np.int64).reshape(-1, 2) - 1, axis=1)
    first, second = np.divmod(np.unique(pairs[:, 0] * n + pairs[:, 1]), n)
    # Files list each edge once or twice, and count it once or twice.
    if promised not in (first.size, 2 * first.size):
        lines.require_count(len(pairs), promised, "edges")
    is_link = first != second
    return EdgeList(range(1, n + 1), first[is_link], second[is_link], np.ones(is_link.sum()))
