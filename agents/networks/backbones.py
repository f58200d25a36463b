"""From a UAV's observation to features."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ...core.errors import SkysweepError
from ...core.settings import import_named
from ...envs.config.specs import Spec
from ...envs.readings import POLICY_PX
from ..config.network import NetworkConfig
from .convolutions import Convolutions
from .encoders import ImageEncoder, SetEncoder, flatten_values, is_flat
from .layers import initialise_weights, make_mlp

Inputs = dict[str, Tensor]  # an observation after `prepare`
_FLAT = "flat values"  # which no sensor can be named


class FusionTrunk(nn.Module):
    """As in the FF-PPO paper's Figure 6: each encoder's features and the plain values, joined, then dense layers."""

    def __init__(self, network: NetworkConfig, specs: Mapping[str, Spec]) -> None:
        super().__init__()
        self._flat = {name: spec for name, spec in specs.items() if is_flat(spec)}
        self._centred, self.width = network.box_encoding == "centre", network.hidden[-1]
        encoders = {name: _make_encoder(name, spec, network) for name, spec in specs.items() if not is_flat(spec)}
        self._encoded = list(encoders)
        for name, encoder in encoders.items():
            if name == "dense" or hasattr(self, name):
                raise SkysweepError(f"sensors.{name}: the network needs that name for itself; choose another")
            self.add_module(name, encoder)
        joined = sum(one.width for one in encoders.values()) + sum(spec.size for spec in self._flat.values())
        self.dense = make_mlp(joined, *network.hidden)
        initialise_weights(self)
        if self._flat and any(isinstance(one, ImageEncoder) for one in encoders.values()):
            self._scale_up_flat_values(sum(one.width for one in encoders.values()))

    def _scale_up_flat_values(self, encoded: int) -> None:
        """An untrained image's features are noise that would drown a box or a goal, which mean something at once."""
        weight = self.dense.get_parameter("0.weight").data
        weight[:, :encoded] *= 0.1
        weight[:, encoded:] *= 2

    def prepare(self, observation: Mapping[str, Tensor]) -> Inputs:
        inputs = {name: getattr(self, name).prepare(observation[name]) for name in self._encoded}
        if self._flat:
            parts = [flatten_values(observation[name], spec, self._centred) for name, spec in self._flat.items()]
            inputs[_FLAT] = torch.cat(parts, dim=1)
        return inputs

    def forward(self, inputs: Inputs) -> Tensor:
        features = [getattr(self, name)(inputs[name]) for name in self._encoded]
        features += [inputs[_FLAT]] if self._flat else []
        return self.dense(torch.cat(features, dim=1) if len(features) > 1 else features[0])


def _make_encoder(name: str, spec: Spec, network: NetworkConfig) -> ImageEncoder | SetEncoder | Convolutions:
    if spec.form == "set":
        return SetEncoder(spec)
    if network.convolutions == "whole":
        return ImageEncoder(spec, network)
    if spec.dtype != "uint8" or spec.shape[1:] != (POLICY_PX, POLICY_PX):
        raise SkysweepError(f"network.convolutions: `paper` reads only 84x84 pictures, which `{name}` is not")
    return Convolutions(spec.shape[0], network.channels)


def make_user_trunk(network: NetworkConfig, specs: Mapping[str, Spec]) -> tuple[nn.Module, int]:
    """The user's trunk, and the width of its features."""
    assert network.custom
    trunk = import_named(network.custom)(network).eval()
    return trunk, trunk(*(torch.from_numpy(spec.zeros(1)) for spec in specs.values())).shape[1]
