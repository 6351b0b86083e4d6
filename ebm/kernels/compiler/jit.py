"""How kernels are compiled, and cached on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

Value: TypeAlias = Any
"""A scalar, or a vector of them. Code written for values serves the CPU and CUDA alike."""

Function: TypeAlias = Callable[..., Any]


def inline(function: Function) -> Function:
    """Let any kernel call `function`. It stays plain Python, as the CUDA simulator needs."""
    return register_jitable(forceinline=True)(function)


def kernel(
    function: Function, variant: object = "", *, cache: bool = True, allocates: bool = False
) -> Function:
    """Compile `function` for the CPU on first use. It releases the GIL.

    `variant` must have a repr that tells apart the closures made from one definition. A kernel
    that never `allocates` runs without reference counting.
    """
    # Numba would notice edits to the kernel's own file only, and not to the helpers it calls.
    digest = hashlib.sha256(source_digest(function) + repr(variant).encode()).hexdigest()[:16]
    function.__qualname__ = f"{function.__name__}_{digest}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=allocates)(function)
    if cache:
        with contextlib.suppress(RuntimeError):  # no folder is writable
            dispatcher._cache = _Cache(function)
    return dispatcher


def allocating_kernel(function: Function) -> Function:
    return kernel(function, allocates=True)


def source_digest(function: Function) -> bytes:
    """Covers `ebm.kernels`, and for a kernel that lies elsewhere in the project, its own subpackage too."""
    shared, own = Path(__file__).parents[1], Path(function.__code__.co_filename).parent
    is_elsewhere = own.is_relative_to(shared.parent) and not own.is_relative_to(shared)
    return _folder_digest(shared) + (_folder_digest(own) if is_elsewhere else b"")


@functools.cache
def _folder_digest(folder: Path) -> bytes:
    sources = sorted(folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


class _Cache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # The name says which closure this is. Numba's own key pickles it, and differs between runs.
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Two processes that save different signatures at once can cross their files.
        compiled = super().load_overload(signature, context)
        return compiled if compiled is not None and compiled.signature.args == signature else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs time, and no more
            super().save_overload(signature, compiled)
