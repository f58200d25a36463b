"""What a script is, and the reading of boxes that scripts share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import FloatArray, IntArray
from ...core.components import Component
from ...envs.scene.scenario import Scenario
from ...envs.sensors.sensor_set import Observation


class Script(Component):
    """Subclass this for a script of your own. It is shown what a policy is shown, and never the true state."""

    needs: ClassVar[dict[str, Any]] = {}
    """The values that it relies on in a scenario, by their dotted keys."""
    remembers: ClassVar[int] = 0
    """How many numbers each UAV keeps from step to step."""

    def check(self, scenario: Scenario) -> None:
        """Raise `ValueError` if it cannot fly the scenario."""
        for key, expected in self.needs.items():
            value: Any = scenario
            for name in key.split("."):
                value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
            if value != expected:
                raise ValueError(f"script: {self.kind} needs scenario.{key}={expected}; set that, or choose another")

    @abstractmethod
    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> NDArray[Any]:
        """Actions for n UAVs, from each sensor's (n, ...) and their numbers in the team.

        `memory` is (n, remembers). It is zeros when an episode begins, and is to be changed in place.
        """


def compute_frame_span(fov_deg: float) -> float:
    """Metres across a camera's frame, for each metre of depth."""
    return float(2 * np.tan(np.radians(fov_deg) / 2))


def compute_centre_offset(boxes: FloatArray) -> FloatArray:
    """(n, 2): how far each box's middle is to the right of the frame's and below it, as fractions of the frame."""
    return (boxes[:, 0:2] + boxes[:, 2:4] - 1) / 2
