"""The paper's three convolutions, and a quick way to run them on a CPU.

The paper gives kernels of 4, 4 and 5 with strides of 4, 4 and 2, padded as RLlib then did (same, same, valid). The
last layer therefore reads one 5x5 window, which rests on 20x20 outputs of the first layer; the first row and column
of those are padding. As kernel equals stride, the first two layers are dense layers on 4x4 patches.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .cpu_kernels import is_supported
from .dense_kernels import apply_dense_layers
from .patches import SumTerms, find_distinct_patches

_MIDDLE, _SPREAD = 128, 64  # a pixel enters the network as (value - middle) / spread


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself; emulated, it is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Convolutions(nn.Module):
    """Frames (n, stacked, 84, 84) of uint8 to features (n, channels[2])."""

    def __init__(self, stacked: int, channels: tuple[int, int, int]) -> None:
        super().__init__()
        self.first = nn.Conv2d(stacked, channels[0], 4, 4)
        self.second = nn.Conv2d(channels[0], channels[1], 4, 4)
        self.third = nn.Conv2d(channels[1], channels[2], 5, 2)
        self.dtype = torch.float32  # of the first two layers' arithmetic on a CPU
        self.width = channels[2]

    def prepare(self, frames: Tensor) -> Tensor:
        return frames

    def forward(self, frames: Tensor) -> Tensor:
        if not is_supported(frames):
            return self.run_conv2d(frames)
        patches, indices = find_distinct_patches(frames)
        window = SumTerms.apply(self._compute_terms(patches.float().sub_(_MIDDLE)), indices) + self.second.bias
        third = self.third.weight.permute(0, 2, 3, 1).flatten(1)
        return F.linear(window.relu_().view(len(frames), third.shape[1]), third, self.third.bias).relu_()

    def _compute_terms(self, patches: Tensor) -> Tensor:
        """Return what each of `patches` (offset, patch, pixels) adds to an output of the second layer."""
        first = self.first.weight.flatten(1) / _SPREAD, self.first.get_parameter("bias")
        second = self.second.weight.flatten(2).permute(2, 0, 1)
        if self.dtype != torch.float32:
            maps = F.linear(*(tensor.to(self.dtype) for tensor in (patches, *first))).relu_()
            return (maps @ second.mT.to(self.dtype)).float()
        # The kernels' axis of policies serves as the axis of offsets.
        parameters = [*(one.expand(len(second), *one.shape) for one in first), second, torch.zeros(second.shape[:2])]
        return apply_dense_layers(patches.flatten(0, 1), parameters, False).view(*patches.shape[:2], second.shape[1])

    def run_conv2d(self, frames: Tensor) -> Tensor:
        """The same function, as the paper writes it."""
        maps = self.first((frames.float() - _MIDDLE) / _SPREAD).relu()
        return self.third(self.second(F.pad(maps, (1, 2, 1, 2))).relu()).relu().flatten(1)
