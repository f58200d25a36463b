"""Array types, and the few operations that the array API standard lacks.

Code that takes an `Array` runs on NumPy arrays and on torch tensors of any device. It gets its functions from
`get_namespace`, has no data-dependent shapes, and does not branch on an array's values.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
ByteArray = NDArray[np.uint8]
type Array = Any  # a NumPy array or a torch tensor
type Generator = Any  # a `numpy.random.Generator` or a `TensorGenerator`

_LARGE_ROW = 64  # elements; from here on, NumPy copies selected rows faster than it masks each element


def is_numpy(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def get_namespace(array: Array) -> Any:
    """Return the array API namespace of `array`."""
    return np if isinstance(array, np.ndarray | np.generic) else _import_torch_namespace()


@functools.cache
def _import_torch_namespace() -> Any:
    import array_api_compat.torch

    return array_api_compat.torch


@dataclass(frozen=True)
class Backend:
    """Allocates arrays: NumPy with float64 if `device` is None, otherwise torch with float32 on that device."""

    device: str | None = None

    @classmethod
    def from_array(cls, array: Array) -> Self:
        return cls(None if is_numpy(array) else str(array.device))

    @property
    def xp(self) -> Any:
        return np if self.device is None else _import_torch_namespace()

    def get_dtype(self, dtype: Any) -> Any:
        """Return the backend's equivalent of a NumPy dtype."""
        if self.device is None:
            return np.dtype(dtype)
        return getattr(self.xp, np.dtype(dtype).name.replace("float64", "float32"))

    def make_zeros(self, shape: int | tuple[int, ...], dtype: Any = float) -> Array:
        return self.xp.zeros(shape, dtype=self.get_dtype(dtype), device=self.device)

    def make_generator(self, seed: int | Sequence[int]) -> Generator:
        rng = np.random.default_rng(seed)
        return rng if self.device is None else TensorGenerator(int(rng.integers(2**63)), self.device)

    def from_numpy(self, array: Any) -> Array:
        """Return `array` on this backend. On torch that is a copy from the host, so keep it out of a step."""
        array = np.asarray(array)
        if self.device is None:
            return array
        return self.xp.asarray(array.copy(), dtype=self.get_dtype(array.dtype), device=self.device)


NUMPY = Backend()


def to_numpy(array: Array) -> NDArray[Any]:
    """Return a view of an array in host memory, or a copy of one on an accelerator, which waits for that device."""
    return array if is_numpy(array) else array.numpy(force=True)


def get_constant(values: Hashable, like: Array) -> Array:
    """Return nested tuples of numbers as a cached array with the dtype and device of `like`. Do not write to it."""
    return _make_constant(values, get_namespace(like), like.dtype, like.device)


@functools.cache
def _make_constant(values: Hashable, xp: Any, dtype: Any, device: Any) -> Array:
    return xp.asarray(values, dtype=dtype, device=device)


def cast_like(array: Array, like: Array) -> Array:
    return array.astype(like.dtype, copy=False) if is_numpy(array) else array.to(like.dtype)


def clip(array: Array, low: Any = None, high: Any = None) -> Array:
    """As the standard's `clip`, whose NumPy version has several times the overhead on small arrays."""
    if not is_numpy(array):
        return _import_torch_namespace().clip(array, low, high)
    array = array if low is None else np.maximum(array, low)
    return array if high is None else np.minimum(array, high)


def copy_where(target: Array, source: Array | float, mask: Array) -> None:
    """Write `source` into `target` where `mask` is set. `mask` covers the leading axes of `target`."""
    if is_numpy(target) and target.size > _LARGE_ROW * mask.size:
        target[mask] = np.broadcast_to(source, target.shape)[mask]
        return
    mask = mask.reshape(*mask.shape, *[1] * (target.ndim - mask.ndim))
    if is_numpy(target):
        np.copyto(target, source, where=mask, casting="unsafe")
    elif isinstance(source, int | float):
        target.masked_fill_(mask, source)
    else:
        target.copy_(source.where(mask, target))


def add_rows(target: Array, indices: Array, values: Array, mask: Array) -> None:
    """Add each row of `values` for which `mask` is set to the row of `target` that `indices` gives."""
    if is_numpy(target):
        np.add.at(target, indices[mask], cast_like(values[mask], target))
    else:
        target.index_add_(0, indices, cast_like(values, target).where(mask[:, None], 0.0))


def may_have_any(mask: Array) -> bool:
    """Return False if work under `mask` can be skipped. Only NumPy can tell without waiting for a device."""
    return not is_numpy(mask) or bool(mask.any())


class TensorGenerator:
    """The methods of `numpy.random.Generator` that a step uses, for float32 tensors on a device."""

    def __init__(self, seed: int, device: str) -> None:
        import torch

        self._torch = torch
        self.generator = None if device == "meta" else torch.Generator(device).manual_seed(seed)
        self._options: dict[str, Any] = {"generator": self.generator, "device": device}

    def random(self, size: tuple[int, ...], dtype: Any = None) -> Array:
        return self._torch.rand(size, **self._options)

    def standard_normal(self, size: tuple[int, ...], dtype: Any = None) -> Array:
        return self._torch.randn(size, **self._options)

    def integers(self, high: int, size: int | tuple[int, ...]) -> Array:
        shape = (size,) if isinstance(size, int) else tuple(size)
        return self._torch.randint(high, shape, **self._options)


def make_read_only(array: Array) -> Array:
    """Return a view that raises on writes. Torch has no such views, so a tensor is returned as it is."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array
