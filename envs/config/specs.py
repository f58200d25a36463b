"""What an observation or an action is. Networks, spaces, bundles and signatures are all built from this."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Spec:
    """One UAV's array at one step.

    A `vector` has any shape, and is read flat. An `image` is (channels, height, width). A `set` is (members, values)
    in no particular order, and a member's first value is 1, or the whole row is 0 for an empty slot. A `choice` is
    one whole number from 0 to `high`.
    """

    shape: tuple[int, ...]
    form: Literal["vector", "image", "set", "choice"] = "vector"
    dtype: str = "float32"
    unit: str = ""
    scale: float | tuple[float, ...] = 1.0  # a usual size, or one for each value; networks divide by it
    low: float = -math.inf
    high: float = math.inf

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def choices(self) -> int:
        """How many there are to choose from; 0 unless this is a `choice`."""
        return int(self.high) + 1 if self.form == "choice" else 0

    def zeros(self, *batch: int) -> NDArray[Any]:
        return np.zeros((*batch, *self.shape), self.dtype)
