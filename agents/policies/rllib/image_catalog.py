"""Puts skysweep's image encoder in front of each encoder that an RLlib catalog builds."""

import importlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core import Columns
from ray.rllib.core.models.base import Encoder
from ray.rllib.core.models.configs import ModelConfig
from ray.rllib.core.models.torch.base import TorchModel

from ...config.network import NetworkConfig
from ...config.rllib import RllibConfig
from ...networks.encoders import ImageEncoder
from ...networks.layers import initialise_weights
from .flatten import ObservationPacker


def make_catalog_class(config: RllibConfig, packer: ObservationPacker) -> type:
    """Return a subclass of the algorithm's catalog that reads the vectors of `packer`."""
    family = config.algorithm if config.algorithm in ("DQN", "SAC", "TQC") else "PPO"
    module = importlib.import_module(f"ray.rllib.algorithms.{family.lower()}.{family.lower()}_catalog")
    stock_class: Any = getattr(module, f"{family}Catalog")
    network = NetworkConfig(frames=config.network.frames)
    feature_count = packer.flat_width + network.channels[-1] * len(packer.image_specs)

    class ImageCatalog(stock_class):
        @classmethod
        def _get_encoder_config(cls, observation_space: Any, model_config_dict: Any, action_space: Any = None) -> Any:
            if model_config_dict["use_lstm"]:  # this calls the method again, for the layers before the LSTM
                return super()._get_encoder_config(observation_space, model_config_dict, action_space)
            feature_space = spaces.Box(-np.inf, np.inf, (feature_count,))
            dense = super()._get_encoder_config(feature_space, model_config_dict, action_space)
            return _EncoderConfig(observation_space.shape, packer=packer, network=network, dense=dense)

    return ImageCatalog


@dataclass
class _EncoderConfig(ModelConfig):
    packer: ObservationPacker = field(kw_only=True)
    network: NetworkConfig = field(kw_only=True)
    dense: ModelConfig = field(kw_only=True)

    @property
    def output_dims(self) -> Any:
        return self.dense.output_dims

    def build(self, framework: str) -> _Encoder:
        return _Encoder(self)


class _Encoder(TorchModel, Encoder):
    def __init__(self, config: _EncoderConfig) -> None:
        TorchModel.__init__(self, config)
        Encoder.__init__(self, config)
        self._packer, specs = config.packer, config.packer.image_specs.values()
        self.images: Any = torch.nn.ModuleList(ImageEncoder(spec, config.network) for spec in specs)
        initialise_weights(self.images)
        self.dense = config.dense.build(framework="torch")

    def _forward(self, input_dict: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        flat_inputs, images = self._packer.split(input_dict[Columns.OBS])
        features = [
            encoder(encoder.prepare(frames)) for encoder, frames in zip(self.images, images.values(), strict=True)
        ]
        return self.dense({Columns.OBS: torch.cat([flat_inputs, *features], dim=1)})
