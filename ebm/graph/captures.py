"""Notice when a variable that a user's function reads has changed, so that nothing stale is used."""

from __future__ import annotations

import functools
import hashlib
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest_of_captures(function: Callable[..., Any]) -> bytes | None:
    """A digest of the globals, closure and defaults that `function` reads; None if one cannot be pickled."""
    digest = hashlib.sha256()
    try:
        _CapturePickler(types.SimpleNamespace(write=digest.update), function).dump(function)
    except Exception:  # A user's object may raise anything when it is pickled.
        return None
    return digest.digest()


@functools.lru_cache(maxsize=256)
def version_of(function: Callable[..., Any], digest: bytes | None) -> Callable[..., Any]:
    """A copy of `function` for each digest. Numba freezes what a function reads, and caches by identity."""
    if not isinstance(function, types.FunctionType):
        return function
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _CapturePickler(pickle.Pickler):
    """Writes each of the user's functions as the values that it reads. The result is never loaded."""

    def __init__(self, file: Any, root: Callable[..., Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.root = root

    def reducer_override(self, item: Any) -> Any:
        # A reduction must name a callable, and any built-in one serves.
        if item is id:
            return NotImplemented
        if isinstance(item, types.MethodType):
            return id, (), [item.__func__, item.__self__]
        if isinstance(item, types.FunctionType):
            if item is self.root or not item.__code__.co_filename.startswith(LIBRARIES):
                # As the state, the values are written after the function is memoised, so it may call itself.
                return id, (), _captures(item)
        elif isinstance(item, type):
            if not _is_of_library(item):
                return id, (), _members(item)
        elif not isinstance(item, types.ModuleType) and not hasattr(item, "py_func"):
            return NotImplemented
        return id, (id(item),)


def _captures(function: types.FunctionType) -> list[Any]:
    names = sorted(set(_names(function.__code__)))
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    # A module is written by identity, so the attributes that the code names are added.
    owners = [vars(value) for value in values if isinstance(value, types.ModuleType)]
    attributes = [owner[name] for owner in owners for name in names if name in owner]
    return [id(function.__code__), function.__defaults__, function.__kwdefaults__, values, attributes]


def _is_of_library(kind: type) -> bool:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ != "__main__" and (path is None or path.startswith(LIBRARIES))


def _members(kind: type) -> list[Any]:
    """A class's bases, its attributes, and the functions behind its methods and properties."""
    own = (
        value
        for name, value in vars(kind).items()
        if name == "__call__" or not name.startswith(("__", "_abc"))
    )
    return [kind.__bases__, *(getattr(value, "__func__", getattr(value, "fget", value)) for value in own)]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
