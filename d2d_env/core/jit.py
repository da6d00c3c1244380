"""The numba decorators of this project, and the invalidation of their disk cache."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_REORDER = {"contract", "reassoc", "nsz", "arcp"}
_IMPORT = re.compile(r"^from (\S+) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _find_imported_files(file: Path, root: Path, package: str) -> list[Path]:
    """List the files of `package` and of d2d_env that `file` imports with a `from` statement."""
    candidates = []
    for module, names in _IMPORT.findall(file.read_text("utf-8")):
        if module.partition(".")[0] in ("d2d_env", package):
            stem = root.joinpath(*module.split("."))
            submodules = ["__init__", *re.findall(r"\w+", names)] if stem.is_dir() else []
            candidates += [stem.with_suffix(".py"), *(stem / f"{name}.py" for name in submodules)]
    return [path for path in candidates if path.is_file()]


@cache
def _hash_sources(module: str, file: str) -> str:
    """Hash a module's source and that of the project's modules that it imports, transitively."""
    root, files = Path(file).parents[module.count(".") + file.endswith("__init__.py")], [Path(file)]
    for path in files:
        files += sorted(set(_find_imported_files(path, root, module.partition(".")[0])).difference(files))
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _make_decorator(**options: Any) -> Callable[[F], F]:
    def compile_lazily(function: F) -> F:
        dispatcher = numba.njit(error_model="numpy", **{"nogil": True, **options})(function)
        with suppress(RuntimeError):  # No cache directory is writable, so each process compiles.
            dispatcher.enable_caching()
            # numba keys its cache by the kernel's own file alone, and would run stale code after a dependency changes.
            # It compares `_version` before it unpickles the index, whose signatures may name a class that is gone.
            source_hash = _hash_sources(function.__module__, function.__code__.co_filename)
            dispatcher._cache._cache_file._version = numba.__version__, source_hash
            dispatcher._cache._cache_file._source_stamp = source_hash
        return dispatcher

    return compile_lazily


kernel = _make_decorator(fastmath=False)
"""Strict IEEE arithmetic, cached on disk."""

tiny_kernel = _make_decorator(fastmath=False, nogil=False)
"""A `kernel` that holds the GIL, for calls that take less time than releasing it."""

fma_kernel = _make_decorator(fastmath={"contract"})
"""Allows fused multiply-add but no reordering, so a result does not depend on its index in a batch."""

simd_kernel = _make_decorator(fastmath=_REORDER)
"""Allows reordering, so that reductions vectorise. NaN and infinity still propagate."""

simd_inline = _make_decorator(fastmath=_REORDER, forceinline=True)
"""For scalar functions that vectorised loops call."""

inline = _make_decorator(fastmath=False, forceinline=True)
"""Always inlined, with strict IEEE arithmetic."""

njit_no_refcount = _make_decorator(fastmath=_REORDER, forceinline=True, _nrt=False)
"""A `simd_inline` without reference counting, for inner-loop helpers that take arrays and allocate none."""

formula: Callable[[F], F] = register_jitable(forceinline=True, error_model="numpy", _nrt=False)
"""Leaves the function callable from Python. A kernel inlines it with the kernel's own floating-point flags."""
