"""Scales each image to its own mean and spread, and finds its moved edges, in torch and as one CPU kernel."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.arrays import FloatArray
from ...core.jit import kernel
from . import cpu_kernels

_IMAGE_GAIN = 0.25  # beside moved edges, which a policy should learn first since they do not depend on textures
# The floor suppresses noise, and the ceiling makes a strong edge count for no more than a clear one.
_EDGE_GAIN, _EDGE_FLOOR, _EDGE_CEILING = 12, 1, 2


def normalise_images(shown: Tensor, earlier: Tensor | None, min_variance: float) -> Tensor:
    """Return the planes `shown` (n, planes, height, width) of whole numbers, standardised.

    With the planes of an `earlier` frame, the moved edges follow: the horizontal gradient of the difference between
    that frame and the last one, which a change of exposure hardly affects.
    """
    if cpu_kernels.is_supported(shown):
        earlier = shown[:, :0] if earlier is None else earlier
        result = torch.empty(len(shown), shown.shape[1] + earlier.shape[1], *shown.shape[2:])
        shown_array, earlier_array = map(cpu_kernels.to_contiguous_array, (shown, earlier))
        _normalise_images(shown_array, earlier_array, min_variance, result.numpy())
        return result
    centred = shown - shown.mean(dim=(1, 2, 3), keepdim=True)
    gain = (centred.square().mean(dim=(1, 2, 3), keepdim=True) + min_variance).rsqrt()
    if earlier is None:
        return centred * gain
    change = (shown[:, -earlier.shape[1] :] - earlier) * gain
    edges = (change[..., 1:] - change[..., :-1]).abs_().mul_(_EDGE_GAIN).sub_(_EDGE_FLOOR).clamp_(0, _EDGE_CEILING)
    return torch.cat([centred * (gain * _IMAGE_GAIN), F.pad(edges, (0, 1))], dim=1)


@kernel
def _normalise_images(shown: FloatArray, earlier: FloatArray, min_variance: float, result: FloatArray) -> None:
    width = shown.shape[3]
    for index in range(len(shown)):
        pixels, before, outputs = shown[index].ravel(), earlier[index].ravel(), result[index].ravel()
        total = square_total = 0  # integer sums are exact, and can be vectorised
        for pixel in range(np.uint64(len(pixels))):
            value = np.int32(pixels[pixel])
            total, square_total = total + int(value), square_total + int(value * value)
        mean = total / len(pixels)
        gain = (square_total / len(pixels) - mean * mean + min_variance) ** -0.5
        offset, scale = np.float32(mean), np.float32(gain * _IMAGE_GAIN if len(before) else gain)
        for pixel in range(np.uint64(len(pixels))):
            outputs[pixel] = (pixels[pixel] - offset) * scale
        latest, edges = pixels[len(pixels) - len(before) :], outputs[len(pixels) :]
        scale = np.float32(gain * _EDGE_GAIN)
        for pixel in range(np.uint64(max(len(before) - 1, 0))):
            right = pixel + np.uint64(1)
            edge = abs(latest[right] - before[right] - latest[pixel] + before[pixel]) * scale - np.float32(_EDGE_FLOOR)
            edges[pixel] = min(max(edge, np.float32(0)), np.float32(_EDGE_CEILING))
        edges[width - 1 :: width] = 0
