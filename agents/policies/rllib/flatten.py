"""Packs an observation into one vector, because RLlib's stock modules accept no mapping of sensors."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from ....envs.config.specs import Spec
from ...config.rllib import RllibConfig
from ...networks.encoders import FLAT_PIXELS, flatten_values, is_flat


class ObservationPacker:
    """A vector holds the scaled values of all small inputs, and then the raw pixels of each image in `image_specs`."""

    def __init__(self, config: RllibConfig) -> None:
        specs = config.input_specs
        self.image_specs = {
            name: spec
            for name, spec in specs.items()
            if config.uses_convolutions and spec.form == "image" and not is_flat(spec)
        }
        self._flat_specs = {name: spec for name, spec in specs.items() if name not in self.image_specs}
        blank = {name: torch.from_numpy(spec.zeros(1)) for name, spec in specs.items()}
        self.flat_width = sum(values.shape[1] for values in self._scale_flat_inputs(blank))
        shape = self.pack(blank).shape[1:]
        self.space = spaces.Box(0, 255, shape, np.uint8) if self.image_specs else spaces.Box(-np.inf, np.inf, shape)

    def concatenate(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return float vectors (n, width), which ONNX can express."""
        images = [observation[name].flatten(1).float() for name in self.image_specs]
        return torch.cat([*self._scale_flat_inputs(observation), *images], dim=1)

    def pack(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return vectors in `space`. With images they are bytes, so that a pixel takes one byte of replay buffer."""
        if not self.image_specs:
            return self.concatenate(observation)
        columns = [*self._scale_flat_inputs(observation), *(observation[name].flatten(1) for name in self.image_specs)]
        return torch.cat([values.contiguous().view(torch.uint8) for values in columns], dim=1)

    def split(self, vectors: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the flat inputs and the images from the result of `concatenate` or `pack`."""
        specs = [Spec((self.flat_width,)), *self.image_specs.values()]
        is_packed = vectors.dtype == torch.uint8
        sizes = [spec.size * (np.dtype(spec.dtype).itemsize if is_packed else 1) for spec in specs]
        flat_inputs, *images = (
            (_decode_bytes(values, spec) if is_packed else values).reshape(vectors.shape[0], *spec.shape)
            for spec, values in zip(specs, vectors.split(sizes, dim=1), strict=True)
        )
        return flat_inputs, dict(zip(self.image_specs, images, strict=True))

    def _scale_flat_inputs(self, observation: Mapping[str, Tensor]) -> list[Tensor]:
        return [
            flatten_values(_resize_image(observation[name], spec), spec, True)
            for name, spec in self._flat_specs.items()
        ]


def _decode_bytes(values: Tensor, spec: Spec) -> Tensor:
    dtype = getattr(torch, spec.dtype)
    return values.flatten().clone().view(dtype) if spec.size and dtype != torch.uint8 else values.to(dtype)


def _resize_image(values: Tensor, spec: Spec) -> Tensor:
    """Average a large image down to about `FLAT_PIXELS`."""
    kernel = math.ceil(math.sqrt(math.prod(spec.shape[1:]) / FLAT_PIXELS)) if spec.form == "image" else 1
    return functional.avg_pool2d(values.float(), kernel, ceil_mode=True) if kernel > 1 else values.float()
