"""What the commands write: files that are checked before the work begins, and results."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path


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
