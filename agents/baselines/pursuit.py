"""For `follow`: turn towards the box, hold its distance by its size, and sidestep what the depth image shows."""

import math
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from ...core.arrays import FloatArray, IntArray
from ...envs.geometry.transforms import compute_norms, to_heading
from ...envs.scene.scenario import Scenario
from ...envs.sensors import DepthCamera
from ...envs.sensors.sensor_set import Observation
from .base import Script, compute_centre_offset, compute_frame_span

_BOX_ENLARGEMENT = 1.3  # a box seen from above and aslant looks this much larger than its face
_SPEED_GAIN, _CLIMB_GAIN, _TURN_GAIN = 1.0, 0.5, 2.0  # each second
_AVOIDANCE_RANGE_M, _CLEARANCE_M, _AVOIDANCE_SPEED_MPS = 7.0, 2.0, 4.0


class Pursuit(Script):
    needs: ClassVar[dict[str, Any]] = {
        "sensors.box.kind": "box",
        "sensors.depth.inverse": True,
        "sensors.velocity.frame": "heading",
        "sensors.velocity.yaw_rate": True,
        "action.frame": "heading",
        "action.yaw": True,
    }
    remembers: ClassVar[int] = 3

    behind_m: PositiveFloat = 5
    """It would stop this far behind a cart that stood still."""
    above_m: PositiveFloat = 3.5
    """Its height above the marker."""

    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> FloatArray:
        """`memory` is the marker's offset when it was last seen, turned with the UAV since."""
        velocity, is_detected = seen["velocity"], seen["box"][:, 4] > 0
        memory[:] = to_heading(memory, velocity[:, 3] * scenario.step_s)
        memory[is_detected] = _estimate_offset(seen["box"][is_detected], scenario)
        bearing, distance = np.arctan2(memory[:, 1], memory[:, 0]), compute_norms(memory[:, :2])
        speed = _SPEED_GAIN * (distance - self.behind_m) * (distance > 0)
        right = speed * np.sin(bearing) + _compute_avoidance_speed(seen["depth"], scenario)
        climb = _CLIMB_GAIN * (memory[:, 2] + self.above_m) * is_detected
        limits = [*scenario.uavs.max_speed_mps, math.radians(scenario.uavs.max_yaw_rate_dps)]
        return np.clip(np.stack([speed * np.cos(bearing), right, climb, _TURN_GAIN * bearing], axis=1) / limits, -1, 1)


def _estimate_offset(boxes: FloatArray, scenario: Scenario) -> FloatArray:
    """Return (n, 3): forward, right and up to the marker."""
    assert scenario.target
    span, pitch = compute_frame_span(scenario.uavs.camera.fov_deg), math.radians(scenario.uavs.camera.pitch_deg)
    right, down = compute_centre_offset(boxes).T * span
    depth = _BOX_ENLARGEMENT * math.sqrt(math.prod(scenario.target.size[1:])) / (span * np.sqrt(boxes[:, 4:]))
    cos, sin = math.cos(pitch), math.sin(pitch)
    return depth * np.stack([cos + down * sin, right, sin - down * cos], axis=1)


def _compute_avoidance_speed(images: FloatArray, scenario: Scenario) -> FloatArray:
    """Return a speed to the right, away from the nearest obstacle in the image's top row, which is about level."""
    sensor = scenario.sensors["depth"]
    assert isinstance(sensor, DepthCamera)
    ahead = 1 / (images[:, 0, 0] + 1 / sensor.range_m)
    right = (
        ahead
        * ((np.arange(sensor.width) + 0.5) / sensor.width - 0.5)
        * compute_frame_span(sensor.asks(scenario).fov_deg)
    )
    urgency = np.maximum(1 - ahead / _AVOIDANCE_RANGE_M, 0) * (np.abs(right) < _CLEARANCE_M)
    return -_AVOIDANCE_SPEED_MPS * urgency.max(axis=1) * np.sign((urgency * right).sum(axis=1))
