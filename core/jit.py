"""Numba decorators for numeric kernels and the functions that they call."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted, register_jitable

# Ray intersections use infinities, so the fast-math flags that assume finite values stay off.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}}
_OPTIONS["no_cfunc_wrapper"] = True
_CALLEES: set[Callable[..., Any]] = set()


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, and cache its machine code on disk."""
    _append_checksum(function)
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package directory nor the home directory is writable, as in some containers
        return numba.njit(**_OPTIONS)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Inline a function into the kernels that call it, so that their loops can be vectorised.

    It gets no Python wrapper, which would dominate its compile time. Called from Python, it is interpreted.
    """
    return _register_callee(function, forceinline=True)


def unmanaged[F: Callable[..., Any]](function: F) -> F:
    """As `inlined`, without reference counting. The function must not allocate or return an array."""
    return _register_callee(function, forceinline=True, _nrt=False)


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """As `unmanaged`, for a function that is too long to inline."""
    return _register_callee(function, _nrt=False)


def instantiate_template(template: Callable[..., Any], **callees: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of `template` in which the given global names refer to `callees`.

    Numba caches machine code by qualified name, which all instances of a closure would share.
    """
    function = FunctionType(template.__code__, template.__globals__ | callees)
    function.__qualname__ = "".join(callee.__qualname__ for callee in callees.values()) + template.__name__
    return function


def get_python_function(value: Any) -> Callable[..., Any] | None:
    """Return the undecorated function if `value` came from a decorator of this module, otherwise None."""
    if is_jitted(value):
        return value.py_func
    return value if isinstance(value, FunctionType) and value in _CALLEES else None


def _register_callee[F: Callable[..., Any]](function: F, **options: Any) -> F:
    _append_checksum(function)
    _CALLEES.add(function)
    return register_jitable(**_OPTIONS, **options)(function)


def _append_checksum(function: Callable[..., Any]) -> None:
    # Numba invalidates its cache only when the function's own file changes, so the name covers its dependencies.
    function.__qualname__ += f"_{_compute_checksum(function):08x}"


def _compute_checksum(function: Callable[..., Any]) -> int:
    """Return a checksum of the function's file, and of the constants and compiled functions that the file imports."""
    values = [*function.__globals__.values()]
    directory = Path(function.__code__.co_filename).parent
    for module in [value for value in values if isinstance(value, ModuleType)]:
        module_directory = Path(getattr(module, "__file__", None) or "/").parent
        if module.__name__.startswith("skysweep.") or module_directory == directory:
            values += [value for name, value in vars(module).items() if not name.startswith("__")]
    checksum = zlib.crc32(_read_source(function.__code__.co_filename) + _read_source(__file__))
    for value in values:
        if callee := get_python_function(value):
            checksum = zlib.crc32(callee.__qualname__.encode(), checksum)
        elif isinstance(value, int | float | np.generic | np.ndarray) or _is_numeric_tuple(value):
            checksum = zlib.crc32(np.asarray(value).tobytes(), checksum)
    return checksum


def _is_numeric_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, int | float | np.generic) for item in value)


@functools.cache
def _read_source(path: str) -> bytes:
    return Path(path).read_bytes()
