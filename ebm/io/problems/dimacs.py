"""Graphs and formulas in the formats of the DIMACS challenges."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from ebm.io.text import MAX_VARIABLES, Lines, quote
from ebm.problems import Problem, clique, coloring, max_sat
from ebm.problems.graphs import EdgeList

COMMENT = r"^[^\S\n]*[cC].*"
MAX_COUNT = 10**12


def parse_colouring(text: str, colors: int | None = None) -> Problem:
    return coloring(_graph(text)[0], colors)


def parse_clique(text: str, unweighted: bool = False) -> Problem:
    """A vertex weighs what its line ``n vertex weight`` says, or else 1."""
    edges, weights = _graph(text, reads_weights=not unweighted)
    if weights:
        edges = edges._replace(
            node_weights=np.array([weights.get(v + 1, 1.0) for v in range(len(edges.nodes))])
        )
    return clique(edges)


def parse_cnf(text: str) -> Problem:
    """Clauses end at a 0, wherever the lines break. A line ``%`` ends the formula."""
    lines = Lines(text, COMMENT)
    n, promised = _header(lines, ("cnf",), "variables", "clauses")
    words = _words(lines)
    clauses = [_clause(lines, itertools.chain([first], words), n) for first in words]
    # Some copies of SATLIB keep the 0 of its trailer and lose the %.
    if len(clauses) == promised + 1 and not clauses[-1]:
        clauses.pop()
    lines.require_count(len(clauses), promised, "clauses")
    return max_sat(clauses, n_variables=n)


def parse_wcnf(text: str) -> Problem:
    """Each clause begins with its weight. It is hard if that is ``h``, or the header's top weight or more.

    Files since 2022 have no header.
    """
    lines = Lines(text, COMMENT)
    n, promised, top = MAX_VARIABLES, None, math.inf
    if re.search(r"^[^\S\n]*[pP]\s", text, re.MULTILINE):
        n, promised = _header(lines, ("wcnf",), "variables", "clauses", n_optional=1)
        if len(lines.words) == 5:
            top = _weight(lines, lines.words[4])
    words, clauses, weights = _words(lines), [], []
    for first in words:
        weight = math.inf if first.lower() == "h" else _weight(lines, first)
        weights.append(math.inf if weight >= top else float(weight))
        clauses.append(_clause(lines, words, n))
    if promised is not None:
        lines.require_count(len(clauses), promised, "clauses")
        return max_sat(clauses, weights, n_variables=n)
    if not clauses:
        raise lines.error("the file has no clauses")
    # Without a count, only the 0 shows that the file is whole.
    if lines.words[-1] not in ("0", "%"):
        raise lines.error("the last clause does not end with 0; the file may have been cut short")
    return max_sat(clauses, weights)


def _words(lines: Lines) -> Iterator[str]:
    for words in lines:
        if words[0] == "%":
            return
        yield from words


def _clause(lines: Lines, words: Iterator[str], n: int) -> list[int]:
    """The literals up to the next 0, or to the end of the file."""
    return list(itertools.takewhile(bool, (lines.whole(word, "a literal", -n, n) for word in words)))


def _weight(lines: Lines, word: str) -> float:
    """A whole weight stays an integer, since a float could round it up to the top weight."""
    weight = lines.real(word, "a weight")
    if weight < 0:
        raise lines.error(f"expected a weight, zero or more, but found {quote(word)}")
    return int(word) if word.isdecimal() else weight


def _header(
    lines: Lines, kinds: tuple[str, ...], first: str, second: str, n_optional: int = 0
) -> tuple[int, int]:
    expected = f"the header 'p {kinds[0]} {first} {second}'"
    if not 4 <= len(lines.take(expected)) <= 4 + n_optional:
        raise lines.unexpected(expected)
    p, kind, n, m = lines.words[:4]
    if p.lower() != "p" or kind.lower() not in kinds:
        raise lines.unexpected(expected)
    size = lines.whole(n, f"the number of {first}", 1, MAX_VARIABLES)
    return size, lines.whole(m, f"the number of {second}", 0, MAX_COUNT)


def _graph(text: str, reads_weights: bool = False) -> tuple[EdgeList, dict[int, float]]:
    """Vertices 1 to n, and the weights of those that have one. Coordinates and loops are skipped."""
    lines, ends, weights = Lines(text, COMMENT), list[int](), dict[int, float]()
    n, promised = _header(lines, ("edge", "edges", "col", "clq"), "vertices", "edges")
    for words in lines:
        if words[0] in ("e", "E") and len(words) in (3, 4):
            ends += lines.whole(words[1], "a vertex", 1, n), lines.whole(words[2], "a vertex", 1, n)
            if reads_weights and len(words) == 4 and lines.real(words[3], "an edge's weight") != 1:
                raise lines.error(
                    "only vertices can have weights; pass `unweighted` to leave all weights out"
                )
        elif reads_weights and words[0] in ("n", "N"):
            if len(words) != 3:
                raise lines.unexpected("a vertex's weight 'n v w'")
            vertex = lines.whole(words[1], "a vertex", 1, n)
            weight = lines.real(words[2], "a weight")
            if weights.setdefault(vertex, weight) != weight:
                raise lines.error(f"vertex {vertex} has another weight already")
        elif words[0].lower() not in ("n", "d", "v", "x"):
            raise lines.unexpected("an edge 'e u v'")
    pairs = np.sort(np.array(ends, dtype=np.int64).reshape(-1, 2) - 1, axis=1)
    first, second = np.divmod(np.unique(pairs[:, 0] * n + pairs[:, 1]), n)
    # Files list each edge once or twice, and count it once or twice.
    if promised not in (first.size, 2 * first.size):
        lines.require_count(len(pairs), promised, "edges")
    is_link = first != second
    return EdgeList(range(1, n + 1), first[is_link], second[is_link], np.ones(is_link.sum())), weights
