"""What the commands write: files that are checked before the work begins, and results."""

import json
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def require_output(path: Path | None, *others: Path | None, suffixes: Sequence[str] = ()) -> None:
    """Refuse an output that cannot be written, or that is one of the command's `others` files."""
    if path is None:
        return
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"Cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    target = Path(os.path.realpath(path))
    for other in filter(None, others):
        if target == other.resolve() or (target.exists() and other.exists() and target.samefile(other)):
            raise ValueError(f"Writing {path} would overwrite {other}; choose another name")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is a folder or a device, not a file")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {target.parent}: {error.strerror}") from None


def report(result: Mapping[str, Any], lines: Mapping[str, str | None], as_json: bool) -> None:
    """Print `result` for a program, or `lines` for a person. In JSON, NaN and infinities are null."""
    if as_json:
        plain = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in result.items()}
        print(json.dumps(plain, allow_nan=False))
    else:
        print_lines(lines)


def print_lines(lines: Mapping[str, str | None]) -> None:
    print(*(f"{name:<10} {text}" for name, text in lines.items() if text is not None), sep="\n", flush=True)
