"""Several policies of one architecture as one network, so that a layer is one batched matrix product."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .backbones import FusionTrunk
from .convolutions import Convolutions
from .policy import Policy


class PolicyStack:
    """`network` is called as a `Policy` is, on equally many rows for each policy, in the policies' order.

    `weights` (policies, parameters) holds all parameters. The given policies are moved
    to `device` and become views of `weights`.
    """

    def __init__(self, policies: Sequence[Policy], device: str = "cpu") -> None:
        self.policies = [policy.to(device) for policy in policies]
        self.weights = torch.stack([nn.utils.parameters_to_vector(policy.parameters()).detach() for policy in policies])
        self._names, parameters = zip(*policies[0].named_parameters(), strict=True)
        self._shapes = [parameter.shape for parameter in parameters]
        self.network: Policy = policies[0] if len(policies) == 1 else copy.deepcopy(policies[0])
        for index, policy in enumerate(policies):
            self._bind_parameters(policy, index)
        if len(policies) > 1:
            self._bind_parameters(self.network, slice(None))
            self._loop_unstackable_modules()
        stacked = dict(self.network.named_parameters())  # a looped module uses each policy's own parameters
        self._leaves = [
            [stacked[name]] if name in stacked else [policy.get_parameter(name) for policy in policies]
            for name in self._names
        ]

    def __len__(self) -> int:
        return len(self.policies)

    @property
    def log_std(self) -> Tensor | None:
        """(policies, 1, action size): the learned part of the exploration noise."""
        return None if self.network.log_std is None else self.network.log_std.view(len(self), 1, -1)

    def split_by_parameter(self, flat: Tensor) -> list[Tensor]:
        """Return views of `flat` (..., parameters), one with each parameter's shape."""
        parts = flat.split([shape.numel() for shape in self._shapes], dim=-1)
        return [part.view(*flat.shape[:-1], *shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def compute_gradients(self, loss: Tensor) -> Tensor:
        """Return the gradient of `loss` in the shape of `weights`."""
        leaves = [leaf for group in self._leaves for leaf in group]
        found = iter(torch.autograd.grad(loss, [leaf for leaf in leaves if leaf.requires_grad], materialize_grads=True))
        gradients = (next(found) if leaf.requires_grad else torch.zeros_like(leaf) for leaf in leaves)
        parts = [
            next(gradients) if len(group) == 1 else torch.stack([next(gradients) for _ in group])
            for group in self._leaves
        ]
        return torch.cat([part.reshape(len(self), -1) for part in parts], dim=1)

    def _bind_parameters(self, network: nn.Module, rows: int | slice) -> None:
        for name, weight in zip(self._names, self.split_by_parameter(self.weights[rows]), strict=True):
            network.get_parameter(name).data = weight

    def _loop_unstackable_modules(self) -> None:
        """A user's trunk and the paper's convolutions run once for each policy."""
        for name, module in list(self.policies[0].named_modules()):
            is_trunk = name == "trunk" or (name == "critic" and self.network.has_critic_trunk)
            is_user_trunk = is_trunk and not isinstance(module, FusionTrunk)
            if is_user_trunk or isinstance(module, Convolutions):
                self.network.set_submodule(name, _Loop([policy.get_submodule(name) for policy in self.policies]))


class _Loop(nn.Module):
    def __init__(self, modules: list[nn.Module]) -> None:
        super().__init__()
        self._each = modules

    def prepare(self, values: Tensor) -> Any:
        return self._each[0].prepare(values)  # type: ignore[operator]

    def forward(self, *arrays: Tensor) -> Tensor:
        chunks = zip(*(array.chunk(len(self._each)) for array in arrays), strict=True)
        return torch.cat([module(*chunk) for module, chunk in zip(self._each, chunks, strict=True)])
