"""The 4x4 patches that the paper's first convolution reads, without repetitions.

The third convolution reads one 5x5 window of the second's outputs, and each of those reads 4x4 patches. A patch's
offset is its index among these 16. Equal patches at the same offset add the same term to their outputs, so it is
computed once. In the embedded simulator's frames without pixel noise, over two thirds of a minibatch's patches repeat.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...core.arrays import FloatArray, IntArray
from ...core.jit import inlined, kernel
from .cpu_kernels import to_contiguous_array

OFFSET_COUNT, WINDOW_SIZE = 16, 25
_PADDING = -1  # the index of a patch in the window's first row or column, which adds nothing
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
type WordArray = NDArray[np.uint32]


def find_distinct_patches(frames: Tensor) -> tuple[Tensor, IntArray]:
    """Return the distinct patches (offset, patch, 16 * stacked) of `frames` (n, stacked, 84, 84), both of uint8.

    Also return the indices (offset, n * 25) of the patch that each output of the second convolution reads. An offset
    that has fewer patches than another is filled up with ones that no output reads.
    """
    output_count = len(frames) * WINDOW_SIZE
    patches = np.zeros((OFFSET_COUNT, output_count, 4 * frames.shape[1]), np.uint32)  # a word is a row of a patch
    indices = np.empty((OFFSET_COUNT, output_count), np.int32)
    max_count = _find_distinct_patches(to_contiguous_array(frames).view(np.uint32), patches, indices)
    return torch.from_numpy(patches.view(np.uint8)[:, :max_count]), indices


@kernel
def _find_distinct_patches(words: WordArray, patches: WordArray, indices: IntArray) -> int:
    bit_count = int(np.log2(indices.shape[1] + 1)) + 2
    table = np.empty(1 << bit_count, np.int32)  # open addressing, at most half full
    max_count = 0
    for offset in range(OFFSET_COUNT):
        table[:], count = -1, 0
        for output in range(indices.shape[1]):
            frame, cell = divmod(output, WINDOW_SIZE)
            row, column = cell // 5 * 4 + offset // 4 - 1, cell % 5 * 4 + offset % 4 - 1
            if row < 0 or column < 0:
                indices[offset, output] = _PADDING
                continue
            digest = np.uint64(0)
            for word in range(patches.shape[2]):
                patches[offset, count, word] = words[frame, word // 4, 4 * row + word % 4, column]
                digest = (digest + patches[offset, count, word]) * _HASH_FACTOR
            slot = np.int64(digest >> np.uint64(64 - bit_count))
            while table[slot] >= 0 and not _are_equal(patches, offset, table[slot], count):
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] < 0:
                table[slot], count = count, count + 1
            indices[offset, output] = table[slot]
        max_count = max(max_count, count)
    return max_count


@inlined
def _are_equal(patches: WordArray, offset: int, first: int, second: int) -> bool:
    is_equal = True
    for word in range(patches.shape[2]):
        is_equal &= patches[offset, first, word] == patches[offset, second, word]
    return is_equal


class SumTerms(torch.autograd.Function):
    """Sum `terms` (offset, patch, channels) into the outputs (n * 25, channels) that `indices` assigns them."""

    @staticmethod
    def forward(ctx: Any, terms: Tensor, indices: IntArray) -> Tensor:
        ctx.indices, ctx.shape = indices, terms.shape
        sums = torch.zeros(indices.shape[1], terms.shape[2])
        _accumulate(to_contiguous_array(terms), indices, sums.numpy(), False)
        return sums

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        for_terms = torch.zeros(ctx.shape)
        _accumulate(for_terms.numpy(), ctx.indices, to_contiguous_array(gradients[0]), True)
        return for_terms, None


@kernel
def _accumulate(terms: FloatArray, indices: IntArray, outputs: FloatArray, is_backward: bool) -> None:
    """Add each term to its outputs or, if `is_backward`, each output to its terms."""
    for offset in range(np.uint64(OFFSET_COUNT)):
        for output in range(np.uint64(len(outputs))):
            if indices[offset, output] != _PADDING:
                patch = np.uint64(indices[offset, output])
                for channel in range(np.uint64(outputs.shape[1])):
                    if is_backward:
                        terms[offset, patch, channel] += outputs[output, channel]
                    else:
                        outputs[output, channel] += terms[offset, patch, channel]
