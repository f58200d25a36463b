"""Splitting a rollout into minibatches that hold equally many rows for each policy."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from .buffer import VALID, Columns


def iter_minibatches(
    columns: Columns, length: int, minibatch_count: int, epoch_count: int, generator: torch.Generator | None
) -> Iterator[Columns]:
    """Deal each policy's valid sequences of `length` slots to the minibatches, in a new random order in each epoch.

    The rest of a minibatch is padding, with `weights` of 0. No policy's order or weights depend on another's data.
    """
    valid, device = columns[VALID], columns[VALID].device
    padding_row = valid.numel() - 1  # the last slot is never valid
    rows = _get_sequence_rows(valid[:-1], length).clamp(max=padding_row)
    is_used = valid.flatten()[rows].any(dim=1)
    policy_count, sequence_count = is_used.shape
    # On a CPU the padding that no policy needs is left out. Elsewhere, finding it would mean waiting for the device.
    used_count = int(is_used.sum(dim=1).max()) if device.type == "cpu" else sequence_count
    width = max(1, -(-used_count // minibatch_count))
    flat_columns = {name: column.flatten(0, 3) for name, column in columns.items() if name != VALID}
    for _ in range(epoch_count):
        permutation = torch.randperm(sequence_count, generator=generator, device=device)
        used = is_used.index_select(1, permutation)
        ranks = torch.where(used, used.cumsum(dim=1) - 1, sequence_count - (~used).cumsum(dim=1))
        order = torch.empty_like(ranks).scatter_(1, ranks, permutation.expand_as(ranks))
        shuffled = rows.gather(2, order[:, None].expand_as(rows))
        shuffled = F.pad(shuffled, (0, width * minibatch_count - sequence_count), value=padding_row)
        dealt = shuffled.reshape(policy_count, length, width, minibatch_count).permute(3, 0, 1, 2).contiguous()
        is_valid = valid.flatten()[dealt].flatten(2)
        weights = is_valid / is_valid.sum(dim=2, keepdim=True).clamp(min=1)
        for minibatch_rows, minibatch_weights in zip(dealt, weights, strict=True):
            yield _gather_rows(flat_columns, minibatch_rows) | {"weights": minibatch_weights}


def _get_sequence_rows(valid: Tensor, length: int) -> Tensor:
    """Return (policies, length, sequences): indices into a rollout's flattened (time, policies, envs, UAVs)."""
    slot_count, policy_count = -(-len(valid) // length) * length, valid.shape[1]
    rows = torch.arange(slot_count * valid[0].numel(), device=valid.device)
    return rows.view(-1, length, policy_count, valid[0, 0].numel()).permute(2, 1, 0, 3).flatten(2)


def _gather_rows(flat_columns: Columns, rows: Tensor) -> Columns:
    """Return the `rows` (policies, length, sequences) of each column, as (policies, length * sequences, ...)."""
    flat_rows, minibatch = rows.flatten(), {}
    for name, column in flat_columns.items():
        if name == "memory":
            minibatch[name] = column.index_select(0, rows[:, 0].flatten())
        else:
            shape = rows.shape if name == "resets" else (len(rows), -1, *column.shape[1:])
            minibatch[name] = column.index_select(0, flat_rows).view(shape)
    return minibatch
