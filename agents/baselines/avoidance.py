"""For `swarm`: of a fan of velocities, each UAV takes the best compromise between its goal and near misses.

This is the sampled form of reciprocal velocity obstacles (van den Berg, Lin and Manocha, 2008), in three dimensions.
"""

import math
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from ...core.arrays import FloatArray, IntArray
from ...envs.geometry.transforms import compute_norms, to_heading, to_world
from ...envs.scene.scenario import Scenario
from ...envs.sensors import GoalSensor
from ...envs.sensors.sensor_set import Observation
from .base import Script

_LEVEL = [(0.0, 0.0)] + [
    (speed * math.cos(turn), speed * math.sin(turn))
    for speed in (1, 0.65, 0.3)
    for turn in np.radians([0, 15, -15, 35, -35, 60, -60, 90, -90])
]
_CANDIDATE_VELOCITIES = np.array(
    [(*level, climb) for level in _LEVEL for climb in (0, 0.6, -0.6)], np.float32
)  # shares of top speed
# A UAV makes only part of a change of velocity before it meets another, and that one is taken to do as much.
_RESPONSE = 0.7
_MIN_TIME_TO_COLLISION_S = 0.5
_BRAKING_S = 1.5


class VelocityObstacles(Script):
    needs: ClassVar[dict[str, Any]] = {
        "sensors.goal.frame": "heading",
        "sensors.velocity.frame": "heading",
        "sensors.radio.frame": "heading",
        "action.frame": "heading",
        "action.yaw": False,
    }

    berth_m: PositiveFloat = 3
    """A nearer pass counts as a near miss."""
    caution: PositiveFloat = 200
    """The weight of near misses against that of straying from the preferred velocity."""
    keep_right_deg: float = Field(30, ge=0, le=80)
    """Far from its goal it bears this much to the right, which turns a crowd into a roundabout."""

    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> FloatArray:
        sensor, top = scenario.sensors["goal"], np.array(scenario.uavs.max_speed_mps, np.float32)
        assert isinstance(sensor, GoalSensor)
        far = seen["goal"][:, 3]
        to_goal = seen["goal"][:, :3] * (far * sensor.range_m)[:, None]
        course = np.arctan2(to_goal[:, 1], to_goal[:, 0]) + math.radians(self.keep_right_deg) * far**2
        preferred = np.stack([compute_norms(to_goal[:, :2]) / _BRAKING_S, 0 * far, to_goal[:, 2] * (1.1 - far)], axis=1)

        radio, fan = seen["radio"], _CANDIDATE_VELOCITIES * top
        offset = to_heading(radio[..., 1:4], course[:, None])
        drift = to_heading(radio[..., 4:7] + _RESPONSE * seen["velocity"][:, None, :3], course[:, None])
        danger = (self._compute_collision_costs(offset, drift, _RESPONSE * fan) * radio[..., :1]).sum(axis=1)
        cost = compute_norms(fan - np.clip(preferred, -top, top)[:, None]) + self.caution * danger
        return to_world(_CANDIDATE_VELOCITIES[cost.argmin(axis=1)], course)

    def _compute_collision_costs(self, offset: FloatArray, drift: FloatArray, changes: FloatArray) -> FloatArray:
        """Return (n, neighbours, candidates): the cost of each closest approach at the velocity `drift - changes`."""
        closing = offset @ changes.T - (offset * drift).sum(axis=-1, keepdims=True)
        speed_squared = compute_norms(drift)[..., None] ** 2 - 2 * drift @ changes.T + compute_norms(changes) ** 2
        time_s = np.maximum(closing / np.maximum(speed_squared, 1e-3), _MIN_TIME_TO_COLLISION_S / 2)
        miss_squared = compute_norms(offset)[..., None] ** 2 + time_s * (time_s * speed_squared - 2 * closing)
        return np.maximum(1 - np.sqrt(np.maximum(miss_squared, 0)) / self.berth_m, 0) ** 2 / (
            time_s + _MIN_TIME_TO_COLLISION_S
        )
