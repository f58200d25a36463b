"""PPO's loss on one minibatch, for each of a group's policies."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..config.ppo import PpoConfig
from ..networks.policy import POSITION_VALUES
from ..networks.stacked import PolicyStack
from .buffer import Columns, get_inputs
from .distributions import Distribution, make_distribution

_MAX_LOG_RATIO = 20.0  # keeps the ratio of a padding row finite, so that its weight of 0 removes it


@dataclass(frozen=True)
class Outputs:
    """Tensors are (policies, rows, ...)."""

    distribution: Distribution
    values: Tensor
    position: Tensor | None  # where the actor's features say that the UAV is


def compute_outputs(stack: PolicyStack, minibatch: Columns, log_std: Tensor) -> Outputs:
    """With `resets`, the rows form sequences, and `memory` holds the hidden state at the start of each."""
    network, inputs = stack.network, {name: values.flatten(0, 1) for name, values in get_inputs(minibatch).items()}
    head, features, _ = network(inputs, minibatch.get("memory"), minibatch.get("resets"))
    truth = minibatch["truth"].flatten(0, 1) if "truth" in minibatch else None
    position = network.position(features).view(len(stack), -1, POSITION_VALUES) if network.position else None
    values = network.compute_values(inputs, features, truth).view(len(stack), -1)
    return Outputs(make_distribution(stack, head, log_std), values, position)


def compute_ppo_loss(
    minibatch: Columns, outputs: Outputs, config: PpoConfig, kl_weights: Tensor | None, position_weight: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the sum of the policies' losses, and each term's value for each row.

    `minibatch["weights"]` makes a sum over rows the mean over one policy's valid rows. Value errors are not clipped,
    since that would leave large ones no gradient.
    """
    distribution: Any = outputs.distribution
    log_probs, advantages = distribution.compute_log_prob(minibatch["actions"]), minibatch["advantages"]
    log_ratio = (log_probs - minibatch["log_probs"]).clamp(max=_MAX_LOG_RATIO)
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
    errors = outputs.values - minibatch["value_targets"]
    terms = {"policy_loss": -torch.minimum(ratio * advantages, clipped * advantages), "value_loss": errors * errors}
    loss = torch.add(terms["policy_loss"], terms["value_loss"], alpha=config.value_weight)
    with torch.set_grad_enabled(config.entropy_weight > 0):
        terms["entropy"] = distribution.compute_entropy().expand_as(ratio)
    if config.entropy_weight:
        loss = torch.add(loss, terms["entropy"], alpha=-config.entropy_weight)
    if kl_weights is None:
        with torch.no_grad():
            terms["kl"] = ratio - 1 - log_ratio  # an unbiased estimate, which is enough for a metric
    else:
        terms["kl"] = distribution.compute_kl_from(distribution.from_parameters(minibatch["distribution"]))
        loss = loss + kl_weights[:, None] * terms["kl"]
    if outputs.position is not None:
        terms["position_loss"] = (outputs.position - minibatch["truth"][..., :POSITION_VALUES]).abs().mean(dim=-1)
        loss = torch.add(loss, terms["position_loss"], alpha=position_weight)
    terms["clip_fraction"] = clipped != ratio
    return (loss * minibatch["weights"]).sum(), terms
