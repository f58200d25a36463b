"""The inference part of an RLlib module, with the interface through which a `Team` runs and exports a policy."""

from collections.abc import Mapping
from typing import Any

import torch
import tree
from ray.rllib.core import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from torch import Tensor, nn

from ....core.errors import SkysweepError
from ...config.rllib import RllibConfig
from .algorithm_config import make_single_agent_config
from .flatten import ObservationPacker

_VECTORS = "vectors"


class RllibPolicy(nn.Module):
    """Has the inference methods of `Policy`. Its memory is a 1 and then the module's state; zeros start an episode."""

    def __init__(self, config: RllibConfig) -> None:
        super().__init__()
        self.specs, self.action = config.input_specs, config.scenario.action.spec()
        self.module, self._packer = _build_module(config), ObservationPacker(config)
        self.memory = self.module.is_stateful()
        self.memory_width = (
            1 + sum(tensor.numel() for tensor in tree.flatten(self._get_initial_state())) if self.memory else 0
        )
        self.eval()

    def prepare(self, observation: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {_VECTORS: self._packer.concatenate(observation)}

    def forward(self, inputs: Mapping[str, Tensor], memory: Tensor | None = None) -> tuple[Tensor, None, Tensor | None]:
        """Return the deterministic action (one-hot if discrete), None for the features, and the next memory."""
        if memory is None or not self.memory:
            return self._compute_actions(self.module.forward_inference({Columns.OBS: inputs[_VECTORS]})), None, memory
        first = 1 - memory[:, 0]
        batch = {
            Columns.OBS: inputs[_VECTORS][:, None],
            Columns.STATE_IN: self._unpack_state(memory),
            "is_first": first,
        }
        outputs = self.module.forward_inference(batch)
        next_memory = [
            torch.ones_like(memory[:, :1]),
            *(tensor.flatten(1) for tensor in tree.flatten(outputs[Columns.STATE_OUT])),
        ]
        return self._compute_actions(outputs)[:, 0], None, torch.cat(next_memory, dim=1)

    def get_deterministic_action(self, head: Tensor) -> Tensor:
        return head.argmax(dim=1) if self.action.choices else head.clamp(-1, 1).view(-1, *self.action.shape)

    def copy_weights_from(self, other: RllibPolicy) -> None:
        self.load_state_dict(other.state_dict())

    def _compute_actions(self, outputs: Mapping[str, Any]) -> Tensor:
        if (actions := outputs.get(Columns.ACTIONS)) is None:
            distribution = self.module.get_inference_action_dist_cls().from_logits(outputs[Columns.ACTION_DIST_INPUTS])
            actions = distribution.to_deterministic().sample()
            if isinstance(distribution, TorchSquashedGaussian):  # RLlib leaves out the tanh that training's actions had
                actions = actions.tanh()
        return torch.eye(self.action.choices)[actions.long()] if self.action.choices else actions

    def _get_initial_state(self) -> Any:
        return tree.map_structure(torch.as_tensor, self.module.get_initial_state())

    def _unpack_state(self, memory: Tensor) -> Any:
        tensors = tree.flatten(first := self._get_initial_state())
        values = torch.where(memory[:, :1] == 0, torch.cat([tensor.flatten() for tensor in tensors]), memory[:, 1:])
        columns = values.split([tensor.numel() for tensor in tensors], dim=1)
        return tree.unflatten_as(
            first, [column.reshape(-1, *tensor.shape) for column, tensor in zip(columns, tensors, strict=True)]
        )


def _build_module(config: RllibConfig) -> Any:
    if config.algorithm == "DQN" and not config.scenario.action.spec().choices:
        raise SkysweepError("algorithm: DQN needs a discrete action; set scenario.action.kind=discrete")
    try:
        settings = make_single_agent_config(config)
        settings.validate()
        return settings.get_rl_module_spec(inference_only=True).build()
    except (AssertionError, AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).partition("\nTo suppress")[0].split())
        raise SkysweepError(f"rllib: {config.algorithm} rejects these settings: {cause:.300}") from None
