"""One group's rollout: tensors of (time, policies, envs, UAVs of one policy, ...), with masks.

A slot holds an observation, the action chosen for it, and that action's result. The next slot holds the next
observation, even after a flight's last step, since a reset takes a step of its own.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ...core.arrays import IntArray

Columns = dict[str, Tensor]
Slots = int | tuple[IntArray, IntArray]
"""One slot of every environment, or the slots of some environments and those environments' indices."""

INPUT = "input/"  # begins the names of the columns that hold the policy's prepared inputs
VALID = "valid"  # the UAV took this step under its own action, so the learner uses it


class Rollout:
    def __init__(self, slot_count: int, shape: tuple[int, int, int], device: str) -> None:
        self._size = (slot_count, *shape)
        self.columns: Columns = {
            name: torch.zeros(self._size, dtype=dtype, device=device)
            for name, dtype in ((VALID, torch.bool), ("bootstraps", torch.bool), ("rewards", torch.float32))
        }

    def write(self, slots: Slots, values: Mapping[str, Tensor]) -> None:
        """`values` are (policies, envs, UAVs of one policy, ...)."""
        if not isinstance(slots, int) and slots[0].max() >= self._size[0]:
            self._size = (self._size[0] * 3 // 2 + 1, *self._size[1:])
            self.columns = {name: _pad_slots(column, self._size[0]) for name, column in self.columns.items()}
        for name, value in values.items():
            if name not in self.columns:
                self.columns[name] = value.new_zeros((*self._size, *value.shape[3:]))
            column = self.columns[name]
            if isinstance(slots, int):
                column[slots].copy_(value)
            else:
                column[slots[0], :, slots[1]] = value.transpose(0, 1).to(column.dtype)

    def read(self, slots: Slots, names: Sequence[str] | None = None) -> Columns:
        columns = self.columns if names is None else {name: self.columns[name] for name in names}
        if isinstance(slots, int):
            return {name: column[slots] for name, column in columns.items()}
        return {name: column[slots[0], :, slots[1]].transpose(0, 1) for name, column in columns.items()}


def get_inputs(columns: Mapping[str, Tensor]) -> Columns:
    return {name.removeprefix(INPUT): values for name, values in columns.items() if name.startswith(INPUT)}


def join_rollouts(parts: Sequence[Columns]) -> Columns:
    """Put several samplers' environments side by side."""
    if len(parts) == 1:
        return parts[0]
    slot_count = max(len(part[VALID]) for part in parts)
    return {name: torch.cat([_pad_slots(part[name], slot_count) for part in parts], dim=2) for name in parts[0]}


def _pad_slots(column: Tensor, slot_count: int) -> Tensor:
    return torch.cat([column, column.new_zeros((slot_count - len(column), *column.shape[1:]))])
