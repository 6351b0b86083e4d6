"""CSV and its relatives, as tables of numbers."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from ebm.io.tables.columns import Selection, require_distinct
from ebm.io.tables.layout import BOOLEANS, MISSING, Row, find_layout, rows
from ebm.io.text import LineError, quote
from ebm.runtime.checks import Array

FORMULA_START = r"(?=[=+\-@'\s]|$)"
"""How a formula can start. A leading apostrophe makes spreadsheets show such a name as text."""
THOUSANDS = r"[+-]?[1-9]\d{0,2}[,.]\d{3}"
"""1,200 or 1.200: a fraction in one country, and over a thousand in another."""
UNNAMED = "Unnamed: "


def write_delimited(file: BinaryIO, values: Array, names: Sequence[str], separator: str) -> None:
    import pandas as pd

    if broken := [name for name in names if re.search(r"[\r\n\0]", name)]:
        raise ValueError(f"The label {broken[0]!r} cannot name a column of text, as it is not a single line")
    # The quotes mark the row as names, even where they look like numbers.
    header = io.StringIO()
    writer = csv.writer(header, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(re.sub(f"^{FORMULA_START}", "'", name) for name in names)
    file.write(header.getvalue().encode())
    frame = pd.DataFrame(values)
    frame.to_csv(file, sep=separator, header=False, index=False, na_rep="NaN", lineterminator="\n")


def parse_delimited(
    text: str, selection: Selection, has_header: bool | None
) -> tuple[Array, tuple[str, ...] | None]:
    """The chosen columns' values, and their names if the text has a header."""
    sheet = _Sheet(text, has_header)
    columns, names = sheet.named_columns()
    chosen = selection.positions(names)
    values = [sheet.numbers(columns[position], names[position]) for position in chosen]
    sheet.require_one_decimal_mark({columns[position]: names[position] for position in chosen})
    if selection.columns is None:
        for position, column in zip(chosen, values, strict=True):
            _reject_row_index(names[position], column)
    return np.column_stack(values), tuple(names[position] for position in chosen) if sheet.header else None


def _reject_row_index(name: str, column: Array) -> None:
    # Two rows, 0 and 1, are as likely to be data.
    counts = len(column) > 2 and column[0] < column[-1] and (column[1:] == column[:-1] + 1).all()
    if counts or name.startswith(UNNAMED):
        raise ValueError(
            f"column {name!r}: it {'counts the rows' if counts else 'has no name, like a row index'}; "
            f"leave it out with `exclude={name!r}`, or select it with `columns`"
        )


class _Sheet:
    """The cells of a text, as pandas reads them, with the means to find each one's line."""

    def __init__(self, text: str, has_header: bool | None) -> None:
        if "\0" in text:
            raise LineError(text.count("\n", 0, text.index("\0")) + 1, "this is not UTF-8 text")
        self.separator, self.header, self.first = find_layout(text, has_header)
        # Spreadsheets write an empty row as bare separators.
        self.text = re.sub(rf'(?m)^(?:[ \t{self.separator}]|"")+$', "", text)
        self.frame = self._read()
        self.decimal_commas = False

    def _read(self) -> Any:
        import pandas as pd

        body = self.text.split("\n", self.first.line - 1)[-1]
        try:
            frame = pd.read_csv(
                io.BytesIO(body.encode()),
                sep=self.separator,
                header=None,
                skipinitialspace=True,
                na_values=MISSING,
                keep_default_na=False,
                low_memory=False,
            )
        except (pd.errors.ParserError, OverflowError) as error:
            self._require_even_rows()
            raise LineError(self.first.line, f"the rows from here on cannot be read: {error}") from None
        # pandas fills a short row with NaN, which would pass off a cut file as one with missing values.
        if frame.iloc[:, -1].isna().any() or frame.shape[1] != len((self.header or self.first).cells):
            self._require_even_rows()
        return frame

    def _body(self) -> Iterator[Row]:
        return (row for row in rows(self.text, self.separator) if row.line >= self.first.line)

    def _require_even_rows(self) -> None:
        top = self.header or self.first
        for row in self._body():
            if len(row.cells) != len(top.cells):
                raise LineError(
                    row.line,
                    f"this row has {len(row.cells)} cells between {self.separator!r}, "
                    f"but line {top.line}, {quote(top.source)}, has {len(top.cells)}",
                )

    def named_columns(self) -> tuple[list[int], list[str]]:
        """The columns and their names, less the empty ones that stray separators make."""
        filled = self.frame.notna().any().to_numpy()
        if self.header is None:
            [used] = np.nonzero(filled)
            columns = list(range(used[0], used[-1] + 1)) if used.size else []
            return columns, [str(position) for position in range(len(columns))]
        quoted = self.header.source.startswith('"')
        titles = [cell if quoted else cell.strip() for cell in self.header.cells]
        columns = [column for column, title in enumerate(titles) if title or filled[column]]
        names = [re.sub(f"^'{FORMULA_START}", "", titles[c] or f"{UNNAMED}{c}") for c in columns]
        try:
            require_distinct(names)
        except ValueError as error:
            raise LineError(self.header.line, str(error)) from None
        return columns, names

    def numbers(self, column: int, name: str) -> Array:
        """A column's values. Truth values are 1 and 0, and a comma may be the decimal mark."""
        import pandas as pd

        found = self.frame[column]
        if found.dtype.kind in "biuf":
            return found.to_numpy()
        cells = found.fillna("").astype(str).str.strip()
        gaps = cells.isin(MISSING)
        cells = cells.str.lower().replace(BOOLEANS)
        # A comma is a decimal mark only if some cell rules out that it groups thousands.
        commas = cells[cells.str.contains(",")]
        if not (commas.str.fullmatch(THOUSANDS).all() or cells.str.contains(".", regex=False).any()):
            cells = cells.str.replace(",", ".")
            self.decimal_commas = True
        numbers = pd.to_numeric(cells.mask(gaps), errors="coerce")
        faulty = np.flatnonzero(numbers.isna() & ~gaps)
        if faulty.size:
            raise LineError(
                next(itertools.islice(self._body(), int(faulty[0]), None), self.first).line,
                f"column {name!r} holds {quote(str(found.iloc[faulty[0]]))}, which is not a plain number; "
                f"write numbers as 1234.5, or leave the column out with `exclude={name!r}`",
            )
        return numbers.to_numpy(dtype=None if numbers.dtype.kind in "iu" else np.float64)

    def require_one_decimal_mark(self, names: dict[int, str]) -> None:
        """Beside decimal commas, 1.200 may well mean 1200."""
        for row in self._body() if self.decimal_commas else ():
            for column, name in names.items():
                cell = row.cells[column].strip()
                if "." in cell and re.fullmatch(THOUSANDS, cell):
                    raise LineError(
                        row.line,
                        f"column {name!r} holds {cell!r} in a file with decimal commas; "
                        "write numbers without thousands separators",
                    )
