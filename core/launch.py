"""Launching a scalar kernel body over a grid of indices, on the device that holds its arrays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

from .extras import require_extra
from .jit import instantiate_template, kernel, unmanaged

body: Any  # each instance of a loop below has its own
_CPU_OVERRIDES_ENABLED = ContextVar("cpu_overrides_enabled", default=True)


def _run_1d(shape: tuple[int], arguments: tuple[Any, ...]) -> None:
    for i in range(shape[0]):
        body(i, *arguments)  # noqa: F821


def _run_2d(shape: tuple[int, int], arguments: tuple[Any, ...]) -> None:
    for i in range(shape[0]):
        for j in range(shape[1]):
            body(i, j, *arguments)  # noqa: F821


def _run_3d(shape: tuple[int, int, int], arguments: tuple[Any, ...]) -> None:
    for i in range(shape[0]):
        for j in range(shape[1]):
            for k in range(shape[2]):
                body(i, j, k, *arguments)  # noqa: F821


class GridKernel:
    """Decorates `body(*indices, *arguments)`, which takes one to three indices, and allocates and returns nothing.

    `kernel(shape, *arguments)` then runs it for each index of `shape`, in any order. Arguments are numbers, NumPy
    arrays, torch tensors and tuples of those.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = unmanaged(body)
        self._cpu_override: Callable[..., None] | None = None

    def override_on_cpu[F: Callable[..., None]](self, function: F) -> F:
        """Register `function(*arguments)`, which gives the result of the whole grid faster on a CPU."""
        self._cpu_override = function
        return function

    def __call__(self, shape: tuple[int, ...], *arguments: Any) -> None:
        device = get_device_type(arguments)
        if device in (None, "cpu"):
            self._run_on_cpu(tuple(shape), arguments if device is None else to_numpy_views(arguments))
        elif device == "cuda":
            _import_cuda_launcher()(self.body, tuple(shape), arguments)
        elif device != "meta":
            raise NotImplementedError(f"kernels run on the devices 'cpu' and 'cuda', got {device!r}")

    def _run_on_cpu(self, shape: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
        if self._cpu_override and _CPU_OVERRIDES_ENABLED.get():
            self._cpu_override(*arguments)
        else:
            self._loops[len(shape) - 1](shape, arguments)

    @cached_property
    def _loops(self) -> list[Callable[..., None]]:
        return [kernel(instantiate_template(loop, body=self.body)) for loop in (_run_1d, _run_2d, _run_3d)]


@cache
def _import_cuda_launcher() -> Callable[..., None]:
    with require_extra("gpu"):
        from .cuda.launcher import launch_kernel

    return launch_kernel


@contextmanager
def disable_cpu_overrides() -> Iterator[None]:
    """Run the per-thread bodies on the CPU too, so that they can be tested without a GPU."""
    with _CPU_OVERRIDES_ENABLED.set(False):
        yield


def uses_cpu_overrides(value: Any) -> bool:
    """Return whether code that is specialised for CPUs handles the first array in `value`."""
    return get_device_type(value) in (None, "cpu") and _CPU_OVERRIDES_ENABLED.get()


def get_device_type(value: Any) -> str | None:
    """Return the torch device type of the first array in `value`, or None if that is a NumPy array."""
    array = _find_array(value)
    return getattr(getattr(array, "device", None), "type", None)


def _find_array(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value if getattr(value, "ndim", 0) else None
    for item in value:
        if (array := _find_array(item)) is not None:
            return array
    return None


def to_numpy_views(value: Any) -> Any:
    """Replace each CPU tensor in `value`, which may be a nested or named tuple, by a NumPy view of it."""
    if isinstance(value, tuple):
        items = [to_numpy_views(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value.numpy() if hasattr(value, "numpy") else value


def make_contiguous(array: Any) -> Any:
    """Return `array` in C order. Kernels are compiled once for each memory layout, and are fastest on this one."""
    if hasattr(array, "contiguous"):
        return array.contiguous()
    return array if array.flags.c_contiguous else array.copy()
