"""Launch a compiled kernel in a fraction of the time that numba-cuda's dispatcher takes.

The dispatcher works out the type and the machine words of every array at every launch, which for
records of dozens of arrays takes longer than most kernels run. Here each array's are remembered.
They still come from numba-cuda, so that its calling convention is written down only there.
"""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

_SCALARS: dict[type, Any] = {
    int: ctypes.c_int64,
    float: ctypes.c_double,
    bool: bool,
    np.float32: ctypes.c_float,
    np.float64: ctypes.c_double,
}
_known_arrays: weakref.WeakKeyDictionary[Any, tuple[int, list[Any]]] = weakref.WeakKeyDictionary()
_type_numbers: dict[Any, int] = {}


class Launcher:
    """One kernel with one shape of launch. `configured` is numba-cuda's ``kernel[grid, block, ...]``."""

    def __init__(self, configured: Any) -> None:
        from cuda.core import LaunchConfig, launch

        self._launch = launch
        self._dispatcher, self._stream = configured.dispatcher, configured.stream
        self._shape = LaunchConfig(
            grid=configured.griddim, block=configured.blockdim, shmem_size=configured.sharedmem
        )
        self._loaded: dict[tuple[Any, ...], Any] = {}
        self._overload: Any = None

    def __call__(self, *arguments: Any) -> None:
        if self._overload is None:
            self._overload = self._compile(arguments)
        kinds: list[Any] = []
        words: list[Any] = []
        self._flatten(arguments, kinds, words)
        if (signature := tuple(kinds)) not in self._loaded:
            self._loaded[signature] = self._compile(arguments).library.get_cufunc().kernel
        self._launch(self._stream, self._shape, self._loaded[signature], *words)

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        return self._dispatcher.compile(tuple(map(self._dispatcher.typeof_pyval, arguments)))

    def _flatten(self, values: tuple[Any, ...], kinds: list[Any], words: list[Any]) -> None:
        for value in values:
            kind = type(value)
            if convert := _SCALARS.get(kind):
                kinds.append(kind)
                words.append(convert(value))
            elif isinstance(value, tuple):
                kinds += kind, len(value)
                self._flatten(value, kinds, words)
            else:
                if isinstance(value, np.generic):
                    known = self._describe(value)
                elif (known := _known_arrays.get(value)) is None:  # type: ignore[assignment]
                    known = _known_arrays[value] = self._describe(value)
                kinds.append(known[0])
                words += known[1]

    def _describe(self, value: Any) -> tuple[int, list[Any]]:
        """A number for the value's type, which hashes faster than the type does, and its words."""
        kind, words = self._dispatcher.typeof_pyval(value), []  # type: ignore[var-annotated]
        self._overload._prepare_args(kind, value, self._stream, [], words)
        return _type_numbers.setdefault(kind, id(kind)), words
