"""One UAV's network: an actor that sees only its own observation, and the heads that training adds."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from ...envs.config.specs import Spec
from ..config.network import NetworkConfig
from .backbones import FusionTrunk, Inputs, make_user_trunk
from .convolutions import Convolutions
from .layers import Linear, initialise_weights, make_mlp
from .recurrent import ResidualGru

POSITION_VALUES = 2  # north and east, the first of a mission's `truth`
_TRAINING_ONLY = ("value.", "critic.", "position.")


class Policy(nn.Module):
    """`specs` are of the sensors that it sees, with their frames stacked. `truth` is the width of a critic's inputs."""

    def __init__(
        self,
        network: NetworkConfig,
        specs: Mapping[str, Spec],
        action: Spec,
        truth: int = 0,
        has_position_head: bool = False,
    ) -> None:
        super().__init__()
        self.specs, self.action, self._is_fusion = dict(specs), action, not network.custom
        self.trunk, width = self._make_trunk(network)
        self.mean = Linear(width, action.choices or action.size)  # for a choice, the logits
        self.value = Linear(width if network.critic == "own" else network.hidden[-1], 1)
        # Learned, and added to the scheduled one.
        self.log_std = None if action.choices else nn.Parameter(torch.zeros(action.size))
        initialise_weights(self.mean, 0.01)
        initialise_weights(self.value, 1)
        self.memory = ResidualGru(width) if network.memory == "gru" else None
        self.memory_width = width if self.memory else 0
        self.critic: nn.Module | None = None
        if network.critic == "separate":
            self.critic = self._make_trunk(network)[0]
        elif network.critic != "own":
            initialise_weights(critic := make_mlp(truth + width, *network.hidden))
            self.critic = critic
        self.has_critic_trunk = network.critic == "separate"
        self.position = Linear(width, POSITION_VALUES) if has_position_head else None
        self.train(False)

    def _make_trunk(self, network: NetworkConfig) -> tuple[nn.Module, int]:
        return (
            make_user_trunk(network, self.specs)
            if network.custom
            else (FusionTrunk(network, self.specs), network.hidden[-1])
        )

    def prepare(self, observation: Mapping[str, Tensor]) -> Inputs:
        """All the work on an observation that has no weights."""
        if self._is_fusion:
            return self.trunk.prepare(observation)  # type: ignore[operator]
        return {name: observation[name] for name in self.specs}

    def forward(
        self, inputs: Inputs, state: Tensor | None = None, resets: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The mean action or the logits, the features behind them, and the memory's next state. See `ResidualGru`."""
        features = self._encode(self.trunk, inputs)
        if self.memory:
            features, state = self.memory(features, state, resets)
        return self.mean(features), features, state

    def compute_values(self, inputs: Inputs, features: Tensor, truth: Tensor | None) -> Tensor:
        if self.critic is not None and self.has_critic_trunk:
            features = self._encode(self.critic, inputs)
        elif self.critic is not None:
            assert truth is not None
            features = self.critic(torch.cat([truth, features.detach()], dim=1))
        return self.value(features)[:, 0]

    def get_deterministic_action(self, head: Tensor) -> Tensor:
        """The action without exploration."""
        return head.argmax(dim=1) if self.action.choices else head.clamp(-1, 1).view(-1, *self.action.shape)

    def copy_weights_from(self, other: Policy) -> None:
        """Take another's actor, and those of its training heads that fit."""
        own, theirs = self.state_dict(), other.state_dict()
        fits = {key for key in own if key in theirs and own[key].shape == theirs[key].shape}
        self.load_state_dict({k: own[k] if k.startswith(_TRAINING_ONLY) and k not in fits else theirs[k] for k in own})

    def train(self, mode: bool = True) -> Self:
        """As in inference, since PPO's ratios need the update to see the very function that chose the actions."""
        return super().train(False)

    def set_compute_dtype(self, dtype: torch.dtype) -> None:
        for layer in self.modules():
            if isinstance(layer, Convolutions):
                layer.dtype = dtype

    def _encode(self, trunk: nn.Module, inputs: Inputs) -> Tensor:
        return trunk(inputs) if self._is_fusion else trunk(*inputs.values())
