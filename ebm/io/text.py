"""What the readers of text files share: decompression, limits, and errors that name a line."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ebm.io.atomic import FilePath

MAX_VARIABLES = 10_000_000
"""A header is believed up to this size, since a few bytes can claim any number."""

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


class LineError(ValueError):
    """A fault at one line of a file. Whoever opened the file adds its name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def content_suffix(path: FilePath) -> str:
    """The suffix that says what a file holds: ".csv" for "DATA.CSV.gz"."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in DECOMPRESSORS else name.suffix


def expansion_limit(path: FilePath) -> int:
    """How many bytes a compressed file may unpack to. Real ones grow about tenfold."""
    return min(max(100 * Path(path).stat().st_size, 64 << 20), 1 << 30)


def require_within_limit(path: FilePath, size: int) -> None:
    if size > (limit := expansion_limit(path)):
        raise ValueError(
            f"{path} unpacks to more than {limit >> 20} MiB, the limit for a compressed file of its size; "
            "if it is sound, unpack it first"
        )


def read_text(path: FilePath) -> str:
    """The text of a UTF-8 file, unpacked if its suffix says so, with plain newlines."""
    decompress = DECOMPRESSORS.get(Path(path).suffix.lower())
    with Path(path).open("rb") as file:
        try:
            content = decompress(file).read(expansion_limit(path) + 1) if decompress else file.read()
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{path} cannot be unpacked: {error}") from None
    if decompress:
        require_within_limit(path, len(content))
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def quote(text: str) -> str:
    """A piece of a file, cut to suit a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
