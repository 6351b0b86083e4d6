"""The saved file: a zip of one JSON header and the .npy arrays that it names.

This module knows nothing of models. It stores a dict of sections, each a tree of JSON values
with NumPy arrays as further leaves.
"""

from __future__ import annotations

import io
import json
import zipfile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ebm.io.atomic import FilePath, atomic_write
from ebm.io.text import PARSE_ERRORS
from ebm.runtime.checks import Array

FORMAT = 1
HEADER = "ebm.json"

Record: TypeAlias = dict[str, Any]


def write(path: FilePath, sections: Record) -> None:
    """Store `sections` atomically. The same content always gives the same bytes."""
    arrays: dict[str, Array] = {}

    def reference(array: object) -> Record:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"{array!r} is neither a JSON value nor an array")
        name = f"{len(arrays)}.npy"
        arrays[name] = array
        return {"npy": name}

    header = json.dumps({"format": FORMAT, **sections}, default=reference, allow_nan=False)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), header)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: FilePath) -> Record:
    """The sections of a file that `write` made."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = _member(archive, HEADER)
                # A newer format may name its arrays differently, so the version is read first.
                version = json.loads(header)["format"]
                if version == FORMAT:
                    sections = json.loads(header, object_hook=lambda record: _resolve(archive, record))
                    del sections["format"]
                    return sections
        except PARSE_ERRORS as error:
            raise ValueError(f"{path} is damaged, or is not a file that ebm saved: {error}") from None
    raise ValueError(
        f"{path} has format {version!r}, but this version of ebm reads format {FORMAT}; "
        "a newer version wrote it, so upgrade ebm"
    )


def _resolve(archive: zipfile.ZipFile, record: Record) -> Record | Array:
    if "npy" not in record:
        return record
    return np.lib.format.read_array(io.BytesIO(_member(archive, record["npy"])), allow_pickle=False)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """A member's bytes. Reading it whole is what verifies its checksum."""
    # Without compression, a small file cannot expand to fill the memory.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"its member {name} is compressed")
    return archive.read(name)
