"""The type in which the sampler and the learner both compute, so that they agree on an action's probability."""

import torch

from ..config.ppo import FfPpoConfig
from ..networks.convolutions import has_bfloat16


def get_training_dtype(config: FfPpoConfig) -> torch.dtype:
    return torch.bfloat16 if config.compute.precision == "auto" and has_bfloat16() else torch.float32
