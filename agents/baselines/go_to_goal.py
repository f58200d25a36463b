"""For missions that give a goal: fly straight at it, and look at nothing."""

from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from ...core.arrays import FloatArray, IntArray
from ...envs.scene.scenario import Scenario
from ...envs.sensors.sensor_set import Observation
from .base import Script


class GoToGoalPolicy(Script):
    needs: ClassVar[dict[str, Any]] = {
        "sensors.goal.frame": "heading",
        "action.kind": "velocity",
        "action.frame": "heading",
    }

    speed_mps: PositiveFloat = 2
    """Slow enough not to overshoot at a street's corner."""

    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> FloatArray:
        actions = scenario.action.spec().zeros(len(uav))
        actions[:, :3] = seen["goal"][:, :3] * (self.speed_mps / np.array(scenario.uavs.max_speed_mps))
        return actions
