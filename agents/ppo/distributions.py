"""The distribution of a policy's actions. Tensors are (policies, rows, values), and results (policies, rows)."""

import torch
from torch import Tensor

from ..networks import cpu_kernels
from ..networks.stacked import PolicyStack
from .update_kernels import LOG_ROOT_TAU, GaussianLogProb


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    @classmethod
    def from_parameters(cls, parameters: Tensor) -> Gaussian:
        return cls(*parameters.chunk(2, dim=-1))

    def get_parameters(self) -> Tensor:
        return torch.cat([self.mean, self.log_std.expand_as(self.mean)], dim=-1)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return torch.addcmul(self.mean, noise, self.log_std.exp())

    def compute_log_prob(self, actions: Tensor) -> Tensor:
        if cpu_kernels.is_supported(actions) and self.mean.ndim == 3 and self.log_std.shape[1] == 1:
            return GaussianLogProb.apply(self.mean, self.log_std, actions)
        deviations = (actions - self.mean) * (-self.log_std).exp()
        return -0.5 * (deviations * deviations).sum(dim=-1) - (self.log_std + LOG_ROOT_TAU).sum(dim=-1)

    def compute_entropy(self) -> Tensor:
        return (self.log_std + (LOG_ROOT_TAU + 0.5)).sum(dim=-1)

    def compute_kl_from(self, old: Gaussian) -> Tensor:
        """Return KL(old || this)."""
        spread = ((2 * old.log_std).exp() + (old.mean - self.mean).square()) * (0.5 * (-2 * self.log_std).exp())
        return (spread - old.log_std + (self.log_std - 0.5)).sum(dim=-1)


class Categorical:
    def __init__(self, log_probs: Tensor) -> None:
        self.log_probs = log_probs

    @classmethod
    def from_parameters(cls, parameters: Tensor) -> Categorical:
        return cls(parameters)

    def get_parameters(self) -> Tensor:
        return self.log_probs

    def sample(self, generator: torch.Generator | None) -> Tensor:
        exponential = torch.empty_like(self.log_probs).exponential_(generator=generator)
        return (self.log_probs - exponential.log()).argmax(dim=-1)

    def compute_log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, actions[..., None])[..., 0]

    def compute_entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(dim=-1)

    def compute_kl_from(self, old: Categorical) -> Tensor:
        return (old.log_probs.exp() * (old.log_probs - self.log_probs)).sum(dim=-1)


type Distribution = Gaussian | Categorical


def make_distribution(stack: PolicyStack, head: Tensor, scheduled_log_std: Tensor) -> Distribution:
    """`head` has a row for each sample, policy by policy."""
    head, log_std = head.view(len(stack), -1, head.shape[-1]), stack.log_std
    return Categorical(head.log_softmax(dim=-1)) if log_std is None else Gaussian(head, log_std + scheduled_log_std)


def restore_distribution(stack: PolicyStack, parameters: Tensor) -> Distribution:
    return (Categorical if stack.network.log_std is None else Gaussian).from_parameters(parameters)
