"""What a sensor is, and all that it is handed."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat

from ...core.arrays import FloatArray
from ...core.components import Component
from ..config.scene_config import Site
from ..config.specs import Spec
from ..readings import ATTITUDE, VELOCITY, Imager, Rays
from ..state import State


@dataclass(frozen=True)
class Own:
    """What n UAVs each know of themselves, in no particular order. On board, n is 1 and these are its estimates."""

    position: FloatArray  # (n, 3): north, east, altitude
    motion: FloatArray  # (n, MOTION_COLUMNS)
    goal: FloatArray  # (n, 3): where the mission has told it to go
    box: FloatArray  # (n, 5): its detector's
    time_s: FloatArray  # (n,): since its episode began

    @property
    def velocity(self) -> FloatArray:
        return self.motion[..., VELOCITY : VELOCITY + 3]

    @property
    def yaw(self) -> FloatArray:
        return self.motion[..., ATTITUDE + 2]


Signal = Callable[[State, np.random.Generator], NDArray[Any]]


class Sensor(Component):
    """Subclass this for a sensor of your own. `observe` runs on board too, so it never sees the true state."""

    supports_tensors: ClassVar[bool] = False
    """Set it in the class itself if its methods run on any array backend and leave their arguments unchanged."""
    needs_box: ClassVar[bool] = False
    """It reads `own.box`, so a detector must run."""
    needs_motion: ClassVar[bool] = True
    """It reads `own.position` or `own.motion`."""
    needs_position: ClassVar[bool] = True
    """Of those two it reads the position. On board, a UAV is told its position only if some sensor does."""
    needs_goal: ClassVar[bool] = False
    """It reads `own.goal`."""

    noise: NonNegativeFloat = 0
    """The standard deviation of what simulation adds to each value, in the sensor's own unit."""

    @abstractmethod
    def spec(self, site: Site) -> Spec: ...

    def bind(self, site: Site) -> Self:
        """Return the sensor with whatever `observe` needs to know of the site."""
        return self

    def asks(self, site: Site) -> Imager | Rays | None:
        """The camera or the rays, if any, whose raw reading `observe` is to get from the simulator or the vehicle."""
        return None

    def simulate(self, state: State) -> Signal | None:
        """For a signal that no simulator gives, such as a radio's: what makes the raw (worlds, uavs, ...) each step."""
        return None

    @abstractmethod
    def observe(self, raw: Any, own: Own) -> NDArray[Any]:
        """(n, *spec.shape), from this sensor's raw reading (n, ...), which is None if it asked for none."""

    def disturb(self, values: NDArray[Any], site: Site, rng: np.random.Generator) -> NDArray[Any]:
        """Add simulation's noise to what `observe` gave."""
        return values + self.noise * rng.standard_normal(values.shape, np.float32) if self.noise else values
