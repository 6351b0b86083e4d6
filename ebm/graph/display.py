"""How models and results show themselves: one description, laid out as text or as HTML."""

from __future__ import annotations

import html
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MOST_ROWS, MOST_COLUMNS, LONGEST_CELL = 10, 12, 40
GAP = "..."


class Summary(NamedTuple):
    """A title, facts by name, and a table, of which `most_rows` from its two ends are shown."""

    title: str
    facts: Mapping[str, Any]
    columns: Sequence[Any] = ()
    rows: Any = ()
    """Anything with a length whose items are rows. Only those that are shown are read."""
    most_rows: int = MOST_ROWS

    def cells(self) -> list[list[str]]:
        """The table as text, its header first."""
        if not len(self.rows):
            return []
        kept = _ends(len(self.columns), MOST_COLUMNS)
        rows = [None if at is None else self.rows[at] for at in _ends(len(self.rows), self.most_rows)]
        return [
            [GAP if row is None or at is None else _cut(text_of(row[at])) for at in kept]
            for row in [self.columns, *rows]
        ]

    def text(self) -> str:
        width, table = max(map(len, self.facts), default=0), self.cells()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [f"{name:<{width}}  {text_of(value)}" for name, value in self.facts.items()]
        if lines and table:
            lines.append("")
        lines += ["  ".join(map(str.rjust, row, widths)) for row in table]
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines)])

    def html(self) -> str:
        # The classes keep MathJax away from names that hold dollar signs.
        parts = [f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b><table>']
        parts += [
            f"<tr>{_tag('th', name, 'left')}{_tag('td', text_of(value), 'left')}</tr>"
            for name, value in self.facts.items()
        ]
        parts.append("</table><table>")
        for number, row in enumerate(self.cells()):
            parts.append(f"<tr>{''.join(_tag('td' if number else 'th', cell, 'right') for cell in row)}</tr>")
        return "".join([*parts, "</table></div>"])


class Displayed:
    """Define `_summary`, and `print`, IPython and Jupyter show it. `repr` stays one line."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __str__(self) -> str:
        return self._summary().text()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        # An item of a list or dict keeps its one line.
        printer.text(repr(self) if printer.indentation else self._summary().text())

    def _repr_html_(self) -> str:
        return self._summary().html()


def name_of(label: Hashable) -> str:
    """A label for people to read: ("h", 3) is h3, and characters that do not print are spelt out."""
    match label:
        case (str(group), int(position)):
            label = f"{group}.{position}" if group[-1:].isdigit() else f"{group}{position}"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(label))


def text_of(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "-" if np.isnan(value) else f"{value + 0.0:.{6 if abs(float(value)) < 1e5 else 12}g}"
    return name_of(value)


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - len(GAP)] + GAP


def _ends(count: int, most: int) -> list[int | None]:
    """The positions to show, with None for the gap."""
    return [*range(count)] if count <= most else [*range(most // 2), None, *range(count - most // 2, count)]


def _tag(name: str, text: str, side: str) -> str:
    return f'<{name} style="text-align:{side}">{html.escape(text)}</{name}>'
