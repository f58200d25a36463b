"""Adam on one flat tensor.

`torch.optim.Adam` spends several times as long in Python on each step, and its first use imports torch's compiler,
which takes longer than a short run's training.
"""

import torch
from torch import Tensor

from ..networks import cpu_kernels
from .update_kernels import apply_adam_step

_BETAS, _EPSILON = (0.9, 0.999), 1e-5


class FlatAdam:
    """The step count and the learning rate are tensors, so that a CUDA graph can replay a step."""

    def __init__(self, weights: Tensor) -> None:
        self._weights, self._betas = weights, weights.new_tensor(_BETAS)
        self.step_count, self.learning_rate = weights.new_zeros(()), weights.new_zeros(())
        self.moments = {"exp_avg": torch.zeros_like(weights), "exp_avg_sq": torch.zeros_like(weights)}

    def step(self, gradients: Tensor) -> None:
        mean, square = self.moments.values()
        if cpu_kernels.is_supported(gradients):
            tensors = self._weights, gradients, mean, square, self.step_count, self.learning_rate
            apply_adam_step(_BETAS, _EPSILON, *(tensor.numpy().reshape(-1) for tensor in tensors))
            return
        mean.lerp_(gradients, 1 - _BETAS[0])
        square.mul_(_BETAS[1]).addcmul_(gradients, gradients, value=1 - _BETAS[1])
        mean_correction, square_correction = 1 - self._betas ** self.step_count.add_(1)
        divisor = (square / square_correction).sqrt_().add_(_EPSILON).mul_(mean_correction / self.learning_rate)
        self._weights.addcdiv_(mean, divisor, value=-1)
