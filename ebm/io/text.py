"""What the readers of files share: decompression, limits, and errors that name a line."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ebm.io.atomic import FilePath

MAX_VARIABLES = 10_000_000
"""The most variables that a header may declare, since a few bytes could claim any number."""
MAX_WEIGHT = 1e100
"""Sums of weights up to this size cannot overflow."""

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
PARSE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(KeyError, TypeError, ValueError, OverflowError, MemoryError, SyntaxError, tokenize.TokenError),
)
"""What the zip, JSON and .npy readers raise on a damaged file."""


class LineError(ValueError):
    """A fault at one line of a file. Whoever opened the file adds its name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line = line
        self.problem = problem


class LayoutError(LineError):
    """A file does not even begin as its format does."""


def content_suffix(path: FilePath) -> str:
    """The suffix that says what a file holds: ".csv" for "DATA.CSV.gz"."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in DECOMPRESSORS else name.suffix


def expansion_limit(path: FilePath) -> int:
    """How many bytes a compressed file may unpack to. Real ones grow about tenfold."""
    return min(max(100 * Path(path).stat().st_size, 64 << 20), 256 << 20)


def require_within_limit(path: FilePath, size: int) -> None:
    if size > (limit := expansion_limit(path)):
        raise ValueError(
            f"{path} unpacks to more than {limit >> 20} MiB, the limit for a compressed file of its size; "
            "if it is sound, unpack it first"
        )


def read_text(path: FilePath, errors: str = "strict") -> str:
    """The text of a UTF-8 file, unpacked if its suffix says so, with plain newlines. `errors` is `open`'s."""
    decompress = DECOMPRESSORS.get(Path(path).suffix.lower())
    with Path(path).open("rb") as file:
        try:
            content = decompress(file).read(expansion_limit(path) + 1) if decompress else file.read()
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{path} cannot be unpacked: {error}") from None
    if decompress:
        require_within_limit(path, len(content))
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors=errors).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def quote(text: str) -> str:
    """A piece of a file, cut to suit a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


class Lines:
    """A cursor over the lines that hold more than blanks and a comment. Each comes as its words."""

    def __init__(self, text: str, comment: str | None = None) -> None:
        bare = text if comment is None else re.sub(comment, "", text, flags=re.MULTILINE)
        numbered = enumerate(map(str.split, bare.split("\n")), 1)
        self._rest = (entry for entry in numbered if entry[1])
        self.line: int = 1
        self.words: list[str] = []

    def __iter__(self) -> Iterator[list[str]]:
        return self

    def __next__(self) -> list[str]:
        self.line, self.words = next(self._rest)
        return self.words

    def take(self, what: str, count: int | None = None) -> list[str]:
        """The next line, which must have `count` words if that is given."""
        if next(self, None) is None:
            raise self.error(f"the file ends where {what} should follow")
        if count not in (None, len(self.words)):
            raise self.unexpected(what)
        return self.words

    def whole(self, word: str, what: str, least: int, most: int) -> int:
        try:
            if least <= (number := int(word)) <= most:
                return number
        except ValueError:
            pass
        raise self.error(f"expected {what}, {least:,} to {most:,}, but found {quote(word)}")

    def real(self, word: str, what: str, most: float = MAX_WEIGHT) -> float:
        try:
            if math.fabs(number := float(word)) <= most:
                return number
        except ValueError:
            pass
        raise self.error(f"expected {what}, a number within {most:g} of zero, but found {quote(word)}")

    def error(self, problem: str) -> LineError:
        return LineError(self.line, problem)

    def unexpected(self, what: str) -> LineError:
        return self.error(f"expected {what}, but found {quote(' '.join(self.words))}")

    def require_count(self, found: int, promised: int, things: str) -> None:
        if found != promised:
            raise self.error(f"the file has {found:,} {things}, but its header promises {promised:,}")
