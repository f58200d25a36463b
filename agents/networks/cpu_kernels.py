"""Steps of image encoding as compiled kernels for a CPU, and what all such kernels share.

They compute what the torch expressions beside their callers do.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import ByteArray, FloatArray
from ...core.jit import kernel


def is_supported(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_exporting() and not torch.jit.is_tracing()


def set_thread_count(thread_count: int) -> None:
    if torch.get_num_threads() != thread_count:
        torch.set_num_threads(thread_count)


def to_contiguous_array(tensor: Tensor) -> Any:
    """Gradients must be disabled, as they are inside an autograd function."""
    return np.ascontiguousarray(tensor.numpy())


def sum_pixel_blocks(frames: Tensor) -> Tensor:
    """Return the float sums of each 2x2 block of `frames` (..., height, width) of bytes."""
    sums = torch.empty(*frames.shape[:-2], frames.shape[-2] // 2, frames.shape[-1] // 2)
    pairs = to_contiguous_array(frames).reshape(-1, 2, frames.shape[-1]).view(np.uint16)
    _sum_pixel_blocks(pairs, sums.numpy().reshape(len(pairs), -1))
    return sums


@kernel
def _sum_pixel_blocks(pairs: ByteArray, sums: FloatArray) -> None:
    for row in range(np.uint64(len(sums))):
        for column in range(np.uint64(sums.shape[1])):
            upper, lower = pairs[row, 0, column], pairs[row, 1, column]
            sums[row, column] = np.float32(np.int32((upper & 255) + (upper >> 8) + (lower & 255) + (lower >> 8)))


def gather_columns(values: Tensor, indices: Tensor) -> Tensor:
    """Return `values[:, indices]`."""
    gathered = torch.empty(len(values), len(indices))
    _gather_columns(to_contiguous_array(values), indices.numpy().view(np.uint64), gathered.numpy())
    return gathered


@kernel
def _gather_columns(values: FloatArray, indices: Any, gathered: FloatArray) -> None:
    for row in range(np.uint64(len(values))):
        for column in range(np.uint64(len(indices))):
            gathered[row, column] = values[row, indices[column]]
