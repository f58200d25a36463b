"""Parts of the update as compiled kernels for a CPU, where torch's many small operations are mostly overhead.

They compute what the torch expressions beside their callers do.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import FloatArray
from ...core.jit import kernel
from ..networks.cpu_kernels import to_contiguous_array

LOG_ROOT_TAU = math.log(2 * math.pi) / 2
f32 = np.float32


class GaussianLogProb(torch.autograd.Function):
    """`mean` and `actions` are (policies, rows, values), and `log_std` is (policies, 1, values)."""

    @staticmethod
    def forward(ctx: Any, mean: Tensor, log_std: Tensor, actions: Tensor) -> Tensor:
        ctx.log_std, ctx.errors = to_contiguous_array(log_std), np.subtract(actions.numpy(), mean.numpy(), order="C")
        return torch.from_numpy(_compute_log_probs(ctx.errors, ctx.log_std))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        for_mean, for_log_std = _compute_gradients(ctx.errors, ctx.log_std, to_contiguous_array(gradients[0]))
        return torch.from_numpy(for_mean), torch.from_numpy(for_log_std), None


@kernel
def _compute_log_probs(errors: FloatArray, log_std: FloatArray) -> FloatArray:
    log_probs = np.zeros(errors.shape[:2], f32)
    for policy in range(len(errors)):
        for value in range(errors.shape[2]):
            factor, offset = math.exp(-2 * log_std[policy, 0, value]) / 2, log_std[policy, 0, value] + LOG_ROOT_TAU
            for row in range(errors.shape[1]):
                log_probs[policy, row] -= factor * errors[policy, row, value] ** 2 + offset
    return log_probs


@kernel
def _compute_gradients(errors: FloatArray, log_std: FloatArray, gradient: FloatArray) -> tuple[FloatArray, FloatArray]:
    for_mean, for_log_std = np.empty_like(errors), np.empty_like(log_std)
    for policy in range(len(errors)):
        for value in range(errors.shape[2]):
            precision, total = math.exp(-2 * log_std[policy, 0, value]), 0.0
            for row in range(errors.shape[1]):
                error = errors[policy, row, value]
                for_mean[policy, row, value] = gradient[policy, row] * precision * error
                total += gradient[policy, row] * (precision * error * error - 1)
            for_log_std[policy, 0, value] = total
    return for_mean, for_log_std


@kernel
def apply_adam_step(
    betas: tuple[float, float],
    epsilon: float,
    weights: FloatArray,
    gradients: FloatArray,
    mean: FloatArray,
    square: FloatArray,
    step_count: FloatArray,
    learning_rate: FloatArray,
) -> None:
    """All arrays are flat, and `step_count` and `learning_rate` have one element."""
    step_count[0] += 1
    step_size = f32(learning_rate[0] / (1 - betas[0] ** step_count[0]))
    square_factor = f32(1 / (1 - betas[1] ** step_count[0]))
    for index in range(np.uint64(len(weights))):
        mean[index] += f32(1 - betas[0]) * (gradients[index] - mean[index])
        square[index] += f32(1 - betas[1]) * (gradients[index] * gradients[index] - square[index])
        weights[index] -= step_size * mean[index] / (np.sqrt(square[index] * square_factor) + f32(epsilon))
