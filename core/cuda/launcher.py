"""Runs a grid kernel's body with one CUDA thread for each index."""

import functools
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numba_cuda_mlir import types

from ..jit import instantiate_template
from . import single_precision
from .single_precision import cuda

_THREADS_PER_BLOCK = 128

body: Any  # each instance of an entry point below has its own


def _run_thread_1d(shape: Any, arguments: Any) -> None:
    index = cuda.grid(1)
    if index < shape[0]:
        body(np.int64(index), *arguments)  # noqa: F821


def _run_thread_2d(shape: Any, arguments: Any) -> None:
    index = cuda.grid(1)
    i = index // shape[1]
    if i < shape[0]:
        body(i, index - i * shape[1], *arguments)  # noqa: F821


def _run_thread_3d(shape: Any, arguments: Any) -> None:
    index = cuda.grid(1)
    row = index // shape[2]
    i = row // shape[1]
    if i < shape[0]:
        body(i, row - i * shape[1], index - row * shape[2], *arguments)  # noqa: F821


def launch_kernel(body: Callable[..., None], shape: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    """Enqueue the kernel on torch's current stream. Once it is compiled, a CUDA graph can capture this call."""
    if block_count := -(-math.prod(shape) // _THREADS_PER_BLOCK):
        stream = torch.cuda.current_stream().cuda_stream
        _get_dispatcher(body, len(shape))[block_count, _THREADS_PER_BLOCK, stream](shape, _convert_scalars(arguments))


def compile_kernel(body: Callable[..., None], shape: tuple[int, ...], arguments: tuple[Any, ...]) -> tuple[str, str]:
    """Return the PTX and the LLVM IR of the kernel that `launch_kernel` would run. This needs no GPU."""
    argument_types = _get_numba_type(shape), _get_numba_type(_convert_scalars(arguments))
    dispatcher = cuda.jit(chip="sm_80", fastmath=True)(_make_entry_point(body, len(shape)))
    ptx, _ = cuda.compile_ptx(dispatcher, types.void(*argument_types), cc=(8, 0), fastmath=True)
    return ptx, dispatcher.inspect_llvm(argument_types)


def _make_entry_point(body: Callable[..., None], dimension_count: int) -> Callable[..., None]:
    template = (_run_thread_1d, _run_thread_2d, _run_thread_3d)[dimension_count - 1]
    entry = instantiate_template(template, body=single_precision.compile_device_function(body))
    entry.__qualname__ += f"_{zlib.crc32(Path(single_precision.__file__).read_bytes()):08x}"  # a part of the cache key
    return entry


@functools.cache
def _get_dispatcher(body: Callable[..., None], dimension_count: int) -> Any:
    # Here `fastmath` selects approximate division and square roots. It keeps infinities and NaNs.
    return cuda.jit(cache=True, fastmath=True)(_make_entry_point(body, dimension_count))


def _convert_scalars(value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_convert_scalars(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return np.float32(value) if isinstance(value, float) else value


def _get_numba_type(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_get_numba_type(item) for item in value], type(value))
    is_array = isinstance(value, torch.Tensor)
    name = str(value.dtype).removeprefix("torch.") if is_array else np.dtype(type(value)).name
    dtype = types.boolean if name == "bool" else getattr(types, name)
    return types.Array(dtype, value.ndim, "C" if value.is_contiguous() else "A") if is_array else dtype
