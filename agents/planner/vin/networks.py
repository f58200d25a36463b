"""The network in torch, for training. `inference` runs its weights without it."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..config import Network
from .weights import INPUT_SCALE, Weights


class ValueIterationNetwork(nn.Module):
    """Computes a reward map, then iterates a convolution and a channel-wise maximum."""

    def __init__(self, config: Network) -> None:
        super().__init__()
        self.iterations, self.stochastic = config.iterations, config.transitions == "stochastic"
        self.hidden = nn.Conv2d(2, config.hidden, 3)
        self.reward = nn.Conv2d(config.hidden, config.reward_channels, 1, bias=False)
        self.q = nn.Conv2d(config.reward_channels, config.q_channels, 3, bias=False)
        self.transition = nn.Parameter(torch.zeros(config.q_channels, 9))
        self.head = nn.Parameter(torch.randn(8, config.q_channels) * 0.2)

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the inference tensors. The first two layers have no activation between them, so they are fused."""
        mix = self.reward.weight.flatten(1)
        return {
            "reward": (mix @ self.hidden.weight.flatten(1)).view(-1, 2, 9),
            "reward_bias": mix @ cast(Tensor, self.hidden.bias),
            "q": self.q.weight.flatten(2),
            "transition": (4 * self.transition).softmax(1) if self.stochastic else self.transition,
            "head": 4 * torch.eye(*self.head.shape) if self.stochastic else self.head,
        }

    def weights(self) -> Weights:
        return Weights(
            {name: value.detach().numpy().copy() for name, value in self.get_tensors().items()}, self.iterations
        )

    def forward(self, blocked: Tensor, goal: Tensor, iterations: int | None = None) -> tuple[Tensor, Tensor]:
        """Return move scores (8, maps, height, width) and values from two (maps, height, width) masks."""
        weights = self.get_tensors()
        image = INPUT_SCALE * torch.stack([blocked, goal]).float()
        reward = _apply_convolution(weights["reward"], image) + weights["reward_bias"][:, None, None, None]
        q = gain = _apply_convolution(weights["q"], reward)
        for _ in range(iterations or self.iterations):
            q = gain + _apply_convolution(weights["transition"], q.amax(0, keepdim=True))
        return torch.tensordot(weights["head"], q, 1), q.amax(0)


def _apply_convolution(kernels: Tensor, planes: Tensor) -> Tensor:
    """A zero-padded 3x3 convolution of (channels, maps, height, width), as one matrix product."""
    _, maps, height, width = planes.shape
    taps = functional.pad(planes, (1, 1, 1, 1)).unfold(2, height, 1).unfold(3, width, 1).permute(0, 2, 3, 1, 4, 5)
    return (kernels.flatten(1) @ taps.reshape(-1, maps * height * width)).view(-1, maps, height, width)
