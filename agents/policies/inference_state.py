"""What one UAV's policy carries from step to step, when it is handed an env's observations one step at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.errors import SkysweepError
from ...envs.config.specs import Spec
from ...envs.sensors.sensor_set import FrameStack, Observation


def as_batch(observation: Mapping[str, ArrayLike], specs: Mapping[str, Spec]) -> tuple[Observation, tuple[int, ...]]:
    """Arrays (n, ...) by sensor, and the batch shape that they came in, which is () for a single observation."""
    if missing := [name for name in specs if name not in observation]:
        raise SkysweepError(f"act: the observation lacks `{missing[0]}`; this team sees {', '.join(specs)}")
    arrays = {name: np.asarray(observation[name], spec.dtype) for name, spec in specs.items()}
    first = next(iter(specs))
    batch = arrays[first].shape[: max(0, arrays[first].ndim - len(specs[first].shape))]
    for name, spec in specs.items():
        if arrays[name].shape != (expected := (*batch, *spec.shape)):
            raise SkysweepError(f"act: `{name}` has the shape {arrays[name].shape}, but this team takes {expected}")
    return {name: arrays[name].reshape(-1, *spec.shape) for name, spec in specs.items()}, batch


class InferenceState:
    """The latest frames and the memory of n flights."""

    def __init__(self, specs: Mapping[str, Spec], frames: int, memory_width: int, n: int) -> None:
        self._stack, self._is_new = FrameStack(specs, frames, n), True
        self.memory: NDArray[Any] = np.zeros((n, memory_width), np.float32)

    def push(self, observation: Observation, first: ArrayLike) -> Observation:
        """Gives the observation with its frames stacked. The flights that `first` marks begin again."""
        n = len(self.memory)
        if np.size(first) not in (1, n):
            raise SkysweepError(f"act: `first` has {np.size(first)} values, but there are {n} observations")
        begins = np.broadcast_to(np.ravel(first).astype(bool) | self._is_new, n)
        self.memory[begins], self._is_new = 0, False
        return self._stack.push(observation, np.ones(n, bool), begins)
