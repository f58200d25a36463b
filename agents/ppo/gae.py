"""Generalised advantage estimation."""

import torch
from torch import Tensor

from .buffer import VALID, Columns


def compute_advantages(columns: Columns, gamma: float, gae_lambda: float) -> Tensor:
    """Return an advantage for each slot, which is 0 where the slot is not valid.

    A step bootstraps from the next slot's value unless its flight has terminated. The sum stops at the first invalid
    slot, which follows every ending, a lost simulator, a dropped command and the rollout's end.
    """
    valid, values = columns[VALID], columns["values"]
    errors = columns["rewards"] + gamma * values.roll(-1, 0) * columns["bootstraps"] - values
    advantages = torch.where(valid, errors, 0.0)
    slots, decays = advantages.unbind(), (valid * (gamma * gae_lambda)).unbind()
    for index in reversed(range(len(slots) - 1)):
        slots[index].addcmul_(decays[index], slots[index + 1])
    return advantages
