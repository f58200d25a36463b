"""Encoders, chosen by an observation's spec.

Each has two stages. `prepare` has no weights, so it runs once for each observation and a rollout keeps its result.
`forward` runs again in every epoch.
"""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.arrays import get_constant
from ...envs.config.specs import Spec
from ..config.network import NetworkConfig
from . import cpu_kernels
from .image_normalisation import normalise_images
from .layers import Linear, make_mlp

FLAT_PIXELS = 512  # an image with no more is read as a vector
_CELLS = 7  # along the longer side of an image, after its two convolutions
_BLOCK_FRAMES = 256  # keeps the intermediate arrays of `prepare` in cache
_SET_WIDTHS = (32, 32)


def is_flat(spec: Spec) -> bool:
    return spec.form == "vector" or (spec.form == "image" and spec.size // spec.shape[0] <= FLAT_PIXELS)


def flatten_values(values: Tensor, spec: Spec, centred_box: bool) -> Tensor:
    """(n, spec.size) of about unit size."""
    if spec.unit == "box" and centred_box:
        return _encode_box(values)
    if spec.dtype == "uint8":
        return (values.flatten(1).float() - 128) / 64
    return _normalise_units(values, spec).flatten(1)


def _normalise_units(values: Tensor, spec: Spec) -> Tensor:
    values = values.float()
    return values / (torch.tensor(spec.scale) if torch.compiler.is_exporting() else get_constant(spec.scale, values))


def _encode_box(boxes: Tensor) -> Tensor:
    """The same box in values of about the size of image features. A box at arrival has sides of 0.1."""
    low, high, seen = boxes[:, 0:2], boxes[:, 2:4], (boxes[:, 4:5] > 0).float()
    return torch.cat([(low + high - 1) * 2 * seen, (high - low) * 10, seen], dim=1)


class ImageEncoder(nn.Module):
    """Two convolutions and a dense layer over the whole frame, whatever its size.

    Each kernel equals its stride, so once `prepare` has put the pixels in order, both are plain matrix products.
    A picture is scaled to its own mean and spread, so the light does not matter. Depth keeps its unit.
    With `network.parallax`, it reads a picture's latest `network.frames`, and its moved edges.
    """

    def __init__(self, spec: Spec, network: NetworkConfig) -> None:
        super().__init__()
        channels, (planes, height, width) = network.channels, spec.shape
        self._spec, self.width = spec, channels[2]
        self._each = planes // network.stacked  # planes of one frame
        self._parallax = network.parallax_steps if spec.dtype == "uint8" else 0
        self._shown = self._each * network.frames if self._parallax else planes
        self._planes = self._shown + self._each * bool(self._parallax)
        patch = math.ceil(max(height, width) / (2 * _CELLS))
        self._pool = 1 + (patch >= 6 and height % 2 == width % 2 == 0)
        self._kernel = math.ceil(patch / self._pool)
        cell = 2 * self._kernel * self._pool
        self._grid = math.ceil(height / cell), math.ceil(width / cell)
        self.first = Linear(self._planes * self._kernel**2, channels[0], has_relu=True)
        self.second = Linear(4 * channels[0], channels[1], has_relu=True)
        self.third = Linear(math.prod(self._grid) * channels[1], channels[2], has_relu=True)

    def prepare(self, frames: Tensor) -> Tensor:
        """(n, patches, values of a patch), with the four patches of each cell side by side."""
        if cpu_kernels.is_supported(frames) and len(frames) > _BLOCK_FRAMES:
            return torch.cat([self.prepare(block) for block in frames.split(_BLOCK_FRAMES)])
        (rows, columns), k, planes = self._grid, self._kernel, self._planes
        pixels = self._normalise_pixels(frames)
        _, height, width = self._spec.shape
        below, beside = 2 * k * rows - height // self._pool, 2 * k * columns - width // self._pool
        pixels = F.pad(pixels, (0, beside, 0, below)) if below or beside else pixels
        if cpu_kernels.is_supported(pixels) and not pixels.requires_grad:  # a copy along 8 axes is slow
            patches = cpu_kernels.gather_columns(pixels.flatten(1), _get_patch_order(planes, rows, columns, k))
        else:
            patches = _sort_into_patches(pixels, planes, rows, columns, k)
        return patches.reshape(-1, 4 * rows * columns, planes * k * k)

    def _normalise_pixels(self, frames: Tensor) -> Tensor:
        if self._spec.dtype != "uint8":
            return _normalise_units(self._pool_pixels(frames), self._spec) / self._pool**2
        earlier = None
        if steps := self._parallax:
            earlier = self._pool_pixels(frames[:, -(steps + 1) * self._each : -steps * self._each])
        return normalise_images(self._pool_pixels(frames[:, -self._shown :]), earlier, 16 * self._pool**4)

    def _pool_pixels(self, frames: Tensor) -> Tensor:
        if self._pool == 1:
            return frames.float()
        if frames.dtype == torch.uint8 and cpu_kernels.is_supported(frames):
            return cpu_kernels.sum_pixel_blocks(frames)
        pixels = frames.float()
        pixels = pixels[:, :, ::2] + pixels[:, :, 1::2]
        return pixels[..., ::2] + pixels[..., 1::2]

    def forward(self, patches: Tensor) -> Tensor:
        maps = self.first(patches.flatten(0, 1)).view(-1, self.second.in_features)
        return self.third(self.second(maps).view(-1, self.third.in_features))


def _sort_into_patches(pixels: Tensor, planes: int, rows: int, columns: int, side: int) -> Tensor:
    return pixels.reshape(-1, planes, rows, 2, side, columns, 2, side).permute(0, 2, 5, 3, 6, 1, 4, 7)


@functools.cache
def _get_patch_order(planes: int, rows: int, columns: int, side: int) -> Tensor:
    return _sort_into_patches(
        torch.arange(planes * rows * columns * 4 * side**2), planes, rows, columns, side
    ).flatten()


class SetEncoder(nn.Module):
    """The same layers for each member, then a sum, so that neither order nor empty places matter."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec, self.width = spec, _SET_WIDTHS[-1]
        self.member = make_mlp(spec.shape[1], *_SET_WIDTHS)

    def prepare(self, members: Tensor) -> Tensor:
        return _normalise_units(members, self._spec)

    def forward(self, members: Tensor) -> Tensor:
        return self.member(members.flatten(0, 1), members[..., 0] * 0.5)
