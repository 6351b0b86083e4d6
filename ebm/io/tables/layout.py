"""Work out how delimited text is laid out: its separator, its header, and where its values start."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ebm.io.text import LineError, quote

SEPARATORS = "\t;|, "
"""Commas and spaces come last, as they also occur inside cells."""
SAMPLE_ROWS = 20
BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")


class Row(NamedTuple):
    line: int
    cells: list[str]
    source: str


class TextLayout(NamedTuple):
    separator: str
    header: Row | None
    first: Row
    """The first row of values."""


def find_layout(text: str, has_header: bool | None) -> TextLayout:
    separator = _separator(text)
    sample = _without_title(list(itertools.islice(rows(text, separator), SAMPLE_ROWS)))
    if has_header is None:
        has_header = bool(sample) and _starts_with_header(sample)
    header = sample.pop(0) if has_header and sample else None
    if not sample:
        raise LineError(text.rstrip().count("\n") + 1, "the file ends before any row of values")
    return TextLayout(separator, header, sample[0])


def rows(text: str, separator: str) -> Iterator[Row]:
    """Every row that is not empty. It is slow, so it serves only for the first rows and to locate errors."""
    consumed: list[str] = []

    def lines() -> Iterator[str]:
        for match in re.finditer(r".*\n|.+", text):
            consumed.append(match[0])
            yield match[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Row(reader.line_num - len(consumed) + 1, cells, "".join(consumed).strip())
            consumed.clear()
    except csv.Error as error:
        line = reader.line_num - len(consumed) + 1
        raise LineError(line, f"this row's quotes or size are off: {error}") from None


def is_text(cell: str) -> bool:
    """Whether a cell holds something other than a number, a truth value or a gap."""
    cell = cell.strip()
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return cell not in MISSING and cell.lower() not in BOOLEANS
    return False


def _separator(text: str) -> str:
    """The candidate that most of the top lines contain, outside quotes."""
    top = (match[0] for match in itertools.islice(re.finditer(r".*\w.*", text), SAMPLE_ROWS))
    lines = [re.sub(r'"[^"]*"', "", line).strip(" ") for line in top] or [""]
    candidates = [separator for separator in SEPARATORS if separator in lines[-1]]
    return max(candidates, key=lambda separator: sum(separator in line for line in lines), default=",")


def _without_title(sample: list[Row]) -> list[Row]:
    """Drop lone pieces of text above a row of names. With no names below, one may be a header itself."""
    for position, row in enumerate(sample):
        filled = [cell for cell in row.cells if cell.strip()]
        if len(filled) > 1:
            return sample[position:] if all(map(is_text, filled)) else sample
        if not is_text(filled[0]):
            break
    return sample


def _starts_with_header(sample: list[Row]) -> bool:
    top, rest = sample[0], sample[1:]
    below = rest[0] if rest else Row(0, [""] * len(top.cells), "")
    if top.source[0] == top.source[-1] == '"' and '"' not in below.source:
        return True
    filled = [cell.strip() for cell in top.cells if cell.strip()]
    if all(map(is_text, filled)):
        return True
    if any(is_text(name) and not is_text(cell) for name, cell in zip(top.cells, below.cells, strict=False)):
        # Text beside numbers may as well be a row of values with a typing error.
        if any(re.search(r"\d", cell) for cell in filled if not is_text(cell)):
            raise _unclear(top)
        return True
    # pandas calls unnamed columns 0, 1, 2 and so on. Fewer than three are a usual row of binary data.
    if not rest or len(filled) < 3 or filled != [str(position) for position in range(len(filled))]:
        return False
    cells = [cell.strip() for row in rest for cell in row.cells]
    if top.cells[0] and all(map(str.isdecimal, cells)) and max(map(float, cells)) >= len(filled) - 1:
        raise _unclear(top)
    return True


def _unclear(top: Row) -> LineError:
    return LineError(
        top.line,
        f"{quote(top.source)} could be names or values; say which with `header=True` or `header=False`",
    )
