"""Layers whose parameters may have a leading axis of policies. Their rows then come policy by policy."""

import math
from collections import OrderedDict
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import cpu_kernels
from .dense_kernels import apply_dense_layers


def apply_linear(rows: Tensor, weight: Tensor, bias: Tensor, has_relu: bool = False) -> Tensor:
    if cpu_kernels.is_supported(rows):
        return apply_dense_layers(rows, (weight, bias), has_relu)
    if weight.ndim == 2:
        outputs = F.linear(rows, weight, bias)
    else:
        outputs = torch.baddbmm(bias[:, None], rows.reshape(len(weight), -1, rows.shape[-1]), weight.mT).flatten(0, 1)
    return outputs.relu() if has_relu else outputs


class Linear(nn.Linear):
    def __init__(self, in_features: int, out_features: int, has_relu: bool = False) -> None:
        super().__init__(in_features, out_features)
        self.has_relu = has_relu

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias, self.has_relu)


class Mlp(nn.Sequential):
    def forward(self, input: Tensor, member_weights: Tensor | None = None) -> Tensor:
        """With `member_weights` (sets, members), return the weighted sum of the outputs for each set's rows."""
        if cpu_kernels.is_supported(input):
            parameters: list[Any] = [parameter for layer in self for parameter in (layer.weight, layer.bias)]
            return apply_dense_layers(input, parameters, True, member_weights)
        outputs = super().forward(input)
        if member_weights is None:
            return outputs
        return (outputs.view(-1, member_weights.shape[1], outputs.shape[1]) * member_weights[..., None]).sum(dim=1)


def make_mlp(*widths: int) -> Mlp:
    """Layers have the even numbers by which stored weights name them."""
    layers = {str(2 * index): Linear(*pair, has_relu=True) for index, pair in enumerate(pairwise(widths))}
    return Mlp(OrderedDict[str, nn.Module](layers))


def initialise_weights(module: nn.Module, gain: float = math.sqrt(2)) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
