"""Consecutive dense layers as compiled kernels for a CPU.

A block of rows that fits the second-level cache goes through every layer, so that the bias, the activation and the
gradients between layers cost no passes over memory of their own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import FloatArray
from ...core.jit import inlined, kernel, subroutine, unmanaged
from .cpu_kernels import to_contiguous_array
from .matrix_product import TILE_ROWS, multiply_add

_BLOCK_VALUES, _MIN_BLOCK_ROWS = 12 * 1024, 36  # of a block's inputs and outputs together, in the widest layer
_ZERO, _NO_FLOOR = np.float32(0), np.float32(-np.inf)
_NO_MEMBERS = np.zeros((0, 1), np.float32)
type Arrays = tuple[FloatArray, ...]  # one for each layer


def apply_dense_layers(
    rows: Tensor, parameters: Sequence[Tensor], has_relu: bool, member_weights: Tensor | None = None
) -> Tensor:
    """Apply `rows @ weight.T + bias` and a ReLU for each weight and bias in `parameters`.

    The last layer has its ReLU only if `has_relu`. If the parameters have a leading axis of policies, rows come policy
    by policy. With `member_weights` (sets, members), each set's consecutive rows are replaced by their weighted sum.
    """
    if torch.is_grad_enabled():
        return _DenseLayers.apply(rows, member_weights, has_relu, *parameters)
    return _run_layers(rows, member_weights, has_relu, parameters)[0]


def _run_layers(
    rows: Tensor, member_weights: Tensor | None, has_relu: bool, parameters: Sequence[Tensor]
) -> tuple[Tensor, tuple[Any, ...]]:
    """Return the result, and the arrays that the backward pass reads."""
    weights = tuple(to_contiguous_array(weight).reshape(-1, *weight.shape[-2:]) for weight in parameters[::2])
    policy_count, _, column_count = weights[0].shape
    if rows.shape[1:] != (column_count,) or len(rows) % policy_count:  # the kernels do not check bounds
        raise ValueError(
            f"rows: expected {column_count} columns and equally many rows for each of {policy_count} policies, "
            f"got the shape {tuple(rows.shape)}"
        )
    biases = tuple(to_contiguous_array(bias).reshape(policy_count, -1) for bias in parameters[1::2])
    outputs = [torch.empty(len(rows), weight.shape[1]) for weight in weights]  # aligned, unlike NumPy's
    activations = to_contiguous_array(rows), *(output.numpy() for output in outputs)
    _forward(activations, weights, biases, _ZERO if has_relu else _NO_FLOOR)
    if member_weights is None:
        return outputs[-1], (activations, weights, has_relu, _NO_MEMBERS)
    scales, sums = to_contiguous_array(member_weights), torch.zeros(len(member_weights), outputs[-1].shape[1])
    _sum_members(activations[-1].reshape(*scales.shape, sums.shape[1]), scales, sums.numpy())
    return sums, (activations, weights, has_relu, scales)


class _DenseLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, member_weights: Tensor | None, has_relu: bool, *parameters: Tensor) -> Tensor:
        result, ctx.arrays = _run_layers(rows, member_weights, has_relu, parameters)
        ctx.shapes = [parameter.shape for parameter in parameters]
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        activations, weights, has_relu, scales = ctx.arrays
        gradient, (row_count, column_count) = to_contiguous_array(gradients[0]), activations[0].shape
        for_rows = torch.empty(row_count * ctx.needs_input_grad[0], column_count)
        for_weights = tuple(np.empty_like(weight) for weight in weights)
        for_biases = tuple(np.zeros(weight.shape[:2], np.float32) for weight in weights)
        _backward(activations, weights, has_relu, scales, gradient, for_rows.numpy(), for_weights, for_biases)
        arrays = (array for pair in zip(for_weights, for_biases, strict=True) for array in pair)
        for_parameters = (torch.from_numpy(one.reshape(shape)) for one, shape in zip(arrays, ctx.shapes, strict=True))
        return for_rows if ctx.needs_input_grad[0] else None, None, None, *for_parameters


@unmanaged
def _get_block_rows(weights: Arrays) -> tuple[int, int]:
    """Also return the largest width of a layer's inputs and outputs together."""
    width = 0
    for weight in weights:
        width = max(width, weight.shape[1] + weight.shape[2])
    return max(_BLOCK_VALUES // width, _MIN_BLOCK_ROWS) // TILE_ROWS * TILE_ROWS, width


@unmanaged
def _transpose(source: FloatArray, target: FloatArray) -> None:
    for first in range(0, len(source), 16):  # a cache line of `target`
        for column in range(np.uint64(source.shape[1])):
            for row in range(np.uint64(first), np.uint64(min(first + 16, len(source)))):
                target[column, row] = source[row, column]


@kernel
def _forward(activations: Arrays, weights: Arrays, biases: Arrays, last_floor: Any) -> None:
    """`activations` holds the input rows, and then receives each layer's outputs."""
    row_count, (block_rows, _) = len(activations[0]) // len(weights[0]), _get_block_rows(weights)
    # Rows are padded, since a power of two as their stride would map a column to one cache set.
    transposed = [np.empty((one.shape[2], one.shape[1] | 16), np.float32)[:, : one.shape[1]] for one in weights]
    for policy in range(len(weights[0])):
        for layer in range(len(weights)):
            _transpose(weights[layer][policy], transposed[layer])
        for start in range(policy * row_count, (policy + 1) * row_count, block_rows):
            end = min(start + block_rows, (policy + 1) * row_count)
            for layer in range(len(weights)):
                inputs, outputs = activations[layer][start:end], activations[layer + 1][start:end]
                floor = last_floor if layer == len(weights) - 1 else _ZERO
                multiply_add(inputs, transposed[layer], biases[layer][policy : policy + 1], floor, outputs)


@kernel
def _backward(
    activations: Arrays,
    weights: Arrays,
    has_relu: bool,
    member_weights: FloatArray,
    gradient: FloatArray,
    for_rows: FloatArray,
    for_weights: Arrays,
    for_biases: Arrays,
) -> None:
    """`member_weights` is empty if no sum was taken, and `for_rows` is empty if it is not needed."""
    row_count, (block_rows, width) = len(activations[0]) // len(weights[0]), _get_block_rows(weights)
    buffers, zeros = np.empty((2, block_rows * width), np.float32), np.zeros((1, width), np.float32)
    for policy in range(len(weights[0])):
        transposed = [np.zeros((one.shape[2], one.shape[1]), np.float32) for one in weights]
        for start in range(policy * row_count, (policy + 1) * row_count, block_rows):
            end = min(start + block_rows, (policy + 1) * row_count)
            source = gradient[start:end]
            if len(member_weights):
                source = _view_rows(buffers[0], end - start, gradient.shape[1])
                _broadcast_to_members(gradient, member_weights, start, source)
            for layer in range(len(weights) - 1, -1, -1):
                masked = _view_rows(buffers[1], end - start, source.shape[1])
                is_relu = has_relu or layer < len(weights) - 1
                _mask_and_sum(source, activations[layer + 1][start:end], is_relu, masked, for_biases[layer][policy])
                multiply_add(activations[layer][start:end].T, masked, transposed[layer], _NO_FLOOR, transposed[layer])
                if layer or len(for_rows):
                    source = (
                        _view_rows(buffers[0], end - start, len(transposed[layer])) if layer else for_rows[start:end]
                    )
                    multiply_add(masked, weights[layer][policy], zeros, _NO_FLOOR, source)
        for layer in range(len(weights)):
            _transpose(transposed[layer], for_weights[layer][policy])


@inlined
def _view_rows(buffer: FloatArray, row_count: int, column_count: int) -> FloatArray:
    return buffer[: row_count * column_count].reshape(row_count, column_count)


@subroutine
def _mask_and_sum(
    gradient: FloatArray, outputs: FloatArray, has_relu: bool, masked: FloatArray, column_sums: FloatArray
) -> None:
    for row in range(np.uint64(len(masked))):
        for column in range(np.uint64(masked.shape[1])):
            value, is_blocked = gradient[row, column], has_relu & (not outputs[row, column] > _ZERO)
            masked[row, column] = kept = _ZERO if is_blocked else value
            column_sums[column] += kept


@subroutine
def _broadcast_to_members(values: FloatArray, weights: FloatArray, first_row: int, result: FloatArray) -> None:
    index, member = divmod(first_row, weights.shape[1])
    for row in range(np.uint64(len(result))):
        weight = weights[index, member]
        for column in range(np.uint64(result.shape[1])):
            result[row, column] = weight * values[np.uint64(index), column]
        index, member = (index + 1, 0) if member + 1 == weights.shape[1] else (index, member + 1)


@kernel
def _sum_members(features: FloatArray, weights: FloatArray, sums: FloatArray) -> None:
    for row in range(np.uint64(len(features))):
        for member in range(np.uint64(features.shape[1])):
            weight = weights[row, member]
            for column in range(np.uint64(features.shape[2])):
                sums[row, column] += weight * features[row, member, column]
