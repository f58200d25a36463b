"""The scripts of the `pursuit-evasion` mission."""

from typing import Any, ClassVar

import numpy as np

from ...core.arrays import FloatArray, IntArray
from ...envs.geometry.transforms import compute_norms
from ...envs.scene.scenario import Scenario
from ...envs.sensors.sensor_set import Observation
from .base import Script

_NEEDS = {"action.frame": "world", "sensors.velocity.frame": "world", "sensors.lidar.fov_deg": 360}
_BEARINGS = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_BEARINGS), np.sin(_BEARINGS)], axis=1)  # the level directions that a UAV chooses from
_HALF_WIDTH_M, _FREE_M, _BRAKING_S = 1.1, 6.0, 0.9  # of the corridor that a direction needs, and the stopping time


class Intercept(Script):
    """Lead pursuit from several sides. While no pursuer sees the evader, each patrols its own part of the area."""

    needs: ClassVar[dict[str, Any]] = _NEEDS | {"sensors.radio.carries": "sighting"}
    remembers: ClassVar[int] = 5  # the evader's last position, the steps for which that holds, and the patrol's phase

    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> FloatArray:
        position, radio, sighting = seen["position"], seen["radio"], seen["sighting"]
        # A teammate's sighting is relative to that teammate, whose own offset and velocity come with it.
        relayed = np.concatenate([radio[..., 8:9], (radio[..., 9:15] + radio[..., 1:7]) * radio[..., 8:9]], axis=-1)
        reports = np.concatenate([sighting[..., :7], relayed], axis=1)
        report = reports[np.arange(len(uav)), reports[..., 0].argmax(axis=1)]
        is_seen, offset, velocity = report[:, 0] > 0, report[:, 1:4], report[:, 4:7] + seen["velocity"]
        distance, speed = compute_norms(offset)[:, None], scenario.uavs.max_speed_mps[0]
        sideways = np.stack([-offset[:, 1], offset[:, 0], 0 * offset[:, 0]], axis=1) / np.maximum(distance, 1e-6)
        flank = (uav[:, None] % 3 - 1) * np.clip(0.5 * (distance - 6), 0, 6) * sideways
        lead = position + offset + velocity * np.minimum(distance / speed, 2) * (1, 1, 0.3) + flank
        memory[is_seen, :3], memory[:, 3] = lead[is_seen], np.where(is_seen, 12, memory[:, 3] - 1)
        memory[:, 4] += scenario.step_s * speed / 25
        spans, angle = _get_spans(scenario), memory[:, 4] + uav * 2 * np.pi / 3
        patrol = spans.mean(axis=1) + np.stack([np.cos(angle), np.sin(angle)], axis=1) * np.ptp(spans, axis=1) / 3
        target = np.where(
            memory[:, 3:4] > 0, memory[:, :3], np.insert(patrol, 2, np.mean(scenario.uavs.altitude_band), 1)
        )
        to_target = np.clip(target[:, :2], spans[:, 0] + 1, spans[:, 1] - 1) - position[:, :2]
        heading = to_target / np.maximum(compute_norms(to_target), 1e-6)[:, None] - _compute_repulsion(radio, 3.0) * 4
        return _compute_action(seen, scenario, heading, target[:, 2] - position[:, 2])


class Evade(Script):
    """A potential field: pursuers and the sides of the area repel, and the way round the centre attracts."""

    needs: ClassVar[dict[str, Any]] = _NEEDS

    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> FloatArray:
        position, sight, spans = seen["position"], seen["sight"], _get_spans(scenario)
        offsets = sight[..., 1:3] + 0.5 * (sight[..., 4:6] + seen["velocity"][:, None, :2])
        distances = np.maximum(compute_norms(offsets), 0.5)[..., None]
        force = -(sight[..., :1] * offsets / distances**3).sum(axis=1) * 100
        gaps = np.maximum(np.stack([position[:, :2] - spans[:, 0], spans[:, 1] - position[:, :2]]), 0.5)
        force += (gaps[0] ** -2 - gaps[1] ** -2) * 40 + 0.08 * seen["velocity"][:, :2] * sight[:, 0, :1]
        low, high = scenario.uavs.altitude_band
        is_threatened = (sight[:, 0, 0] > 0) & (sight[:, 0, 7] < 8)
        dodge = np.where(np.abs(sight[:, 0, 3]) > 0.5, -sight[:, 0, 3], (low + high) / 2 - position[:, 2] + 0.01)
        return _compute_action(
            seen, scenario, force, np.where(is_threatened, 4 * np.sign(dodge), (low + high) / 2 - position[:, 2])
        )


def _get_spans(scenario: Scenario) -> FloatArray:
    return np.array([scenario.bounds.north, scenario.bounds.east])


def _compute_repulsion(neighbours: FloatArray, range_m: float) -> FloatArray:
    distances = np.maximum(neighbours[..., 7:8], 1e-6)
    return (neighbours[..., 1:3] / distances * np.maximum(1 - distances / range_m, 0) * neighbours[..., :1]).sum(axis=1)


def _compute_action(seen: Observation, scenario: Scenario, heading: FloatArray, climb_m: FloatArray) -> FloatArray:
    """Take the free direction nearest to `heading`, whose length is a fraction of full speed, and brake in time."""
    lidar: Any = scenario.sensors["lidar"]
    ranges, bearings = 1 / (seen["lidar"] + 1 / lidar.range_m), np.radians(lidar.get_bearings())
    angles, velocity, spans = bearings - _BEARINGS[:, None], seen["velocity"][:, :2], _get_spans(scenario)
    along, aside = ranges[:, None] * np.cos(angles), np.abs(ranges[:, None] * np.sin(angles))
    free = np.where((along > 0) & (aside < _HALF_WIDTH_M), along, np.inf).min(axis=2)
    edges = np.where(_DIRECTIONS > 0, spans[:, 1], spans[:, 0]) - seen["position"][:, None, :2]
    free = np.minimum(
        free, (edges / np.where(np.abs(_DIRECTIONS) < 1e-6, np.copysign(1e-6, edges), _DIRECTIONS)).min(axis=2)
    )
    urgency, max_speed, rows = compute_norms(heading), scenario.uavs.max_speed_mps[0], np.arange(len(heading))
    scores = (heading / np.maximum(urgency, 1e-6)[:, None] + 0.3 * velocity / max_speed) @ _DIRECTIONS.T
    best = (scores - 3 * np.maximum(1 - free / _FREE_M, 0)).argmax(axis=1)
    command = _DIRECTIONS[best] * np.minimum(np.minimum(urgency, 1) * max_speed, free[rows, best] / _BRAKING_S)[:, None]
    # The vehicle lags its command, so cancel whatever speed it could not lose before a solid or a side.
    excess = np.maximum(velocity @ _DIRECTIONS.T - np.maximum(free - 1, 0) / _BRAKING_S, 0)
    command -= 2 * _DIRECTIONS[excess.argmax(axis=1)] * excess.max(axis=1, keepdims=True)
    command /= np.maximum(compute_norms(command), max_speed)[:, None]
    return np.column_stack([command, np.clip(climb_m / scenario.uavs.max_speed_mps[2], -1, 1)])
