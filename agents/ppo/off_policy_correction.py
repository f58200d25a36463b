"""Training on a rollout that was collected during the last update, by weights that are now one update old.

PPO's clip would pull each update back towards those old weights, and training then oscillates. So the clip is centred
on the current weights, and the advantages are weighted by importance for the gap between the two: decoupled PPO.
"""

import math

import torch
from torch import Tensor

from ..networks.stacked import PolicyStack
from .buffer import INPUT, VALID, Columns
from .loss import compute_outputs

MAX_IMPORTANCE_WEIGHT = 2.0
_ROWS_PER_PASS = 1024


@torch.no_grad()
def evaluate_rollout(stack: PolicyStack, columns: Columns, sequence_length: int, log_std: Tensor) -> Columns:
    """Return the `distribution` and `values` that the current weights give for every slot."""
    valid, distributions, values = columns[VALID], [], []
    names = [name for name in columns if name.startswith(INPUT) or name in ("truth", "resets")]
    slot_count = sequence_length if "memory" in columns else max(1, _ROWS_PER_PASS // valid[0].numel())
    for start in range(0, len(valid), slot_count):
        rows = {name: columns[name][start : start + slot_count].transpose(0, 1).flatten(1, 3) for name in names}
        if "memory" in columns:
            rows["memory"] = columns["memory"][start].flatten(0, 2)
            rows["resets"] = rows["resets"].unflatten(1, (-1, valid[0, 0].numel()))
        outputs = compute_outputs(stack, rows, log_std)
        distributions.append(outputs.distribution.get_parameters())
        values.append(outputs.values)
    return {
        name: torch.cat(parts, dim=1).unflatten(1, (-1, *valid.shape[2:])).transpose(0, 1).contiguous()
        for name, parts in (("distribution", distributions), ("values", values))
    }


def compute_importance_weights(current_log_probs: Tensor, behaviour_log_probs: Tensor) -> Tensor:
    return (current_log_probs - behaviour_log_probs).clamp(max=math.log(MAX_IMPORTANCE_WEIGHT)).exp()
