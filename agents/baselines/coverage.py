"""For `search`: each UAV covers its own strip in lanes, and diverts to a marker that it sees there."""

import math
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...envs.geometry.transforms import compute_norms
from ...envs.missions import Search
from ...envs.scene.scenario import Scenario
from ...envs.sensors.sensor_set import Observation
from .base import Script, compute_centre_offset, compute_frame_span

_GAIN, _DAMPING = 1.2, 0.5  # m/s for each metre to go, and against each m/s of speed
_REACHED_M = 4.0
_SIGHTING_TIMEOUT_S = 1.5  # a marker that has not been seen for this long is given up, or has been confirmed
_BORDER_M = 1.5  # a marker this far outside the strip is still taken, since its location is only estimated


class LawnmowerPolicy(Script):
    needs: ClassVar[dict[str, Any]] = {
        "mission.kind": "search",
        "sensors.box.kind": "box",
        "sensors.position.kind": "position",
        "sensors.velocity.frame": "world",
        "uavs.camera.pitch_deg": -90,
        "action.frame": "world",
        "action.yaw": False,
    }
    remembers: ClassVar[int] = 7

    swath_m: PositiveFloat = 20
    """The lanes are at most this far apart."""

    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> FloatArray:
        (reached, remaining_s, is_diverted), marker, exit_point = memory[:, :3].T, memory[:, 3:5], memory[:, 5:]
        at, (routes, borders) = seen["position"][:, :2], self._plan_lanes(scenario)
        is_detected, location = _locate_marker(seen, scenario)
        is_detected &= (borders[uav] - _BORDER_M < location[:, 1]) & (location[:, 1] < borders[uav + 1] + _BORDER_M)
        is_detected &= reached > 0  # on the way to their strips, the UAVs pass close by one another
        is_detected &= (remaining_s <= 0) | (compute_norms(location - marker) < _REACHED_M)  # one marker at a time
        np.copyto(exit_point, at, where=(is_diverted == 0)[:, None])
        np.copyto(marker, location, where=is_detected[:, None])
        remaining_s[:] = np.where(is_detected, _SIGHTING_TIMEOUT_S, remaining_s - scenario.step_s)
        # It goes back to where it left its lane, so that no ground is skipped.
        is_diverted[:] = (remaining_s > 0) | (compute_norms(exit_point - at) > _REACHED_M)

        waypoint = routes[uav, reached.astype(int) % routes.shape[1]]
        reached += (is_diverted == 0) & (compute_norms(waypoint - at) < _REACHED_M)
        target = np.where((remaining_s > 0)[:, None], marker, np.where(is_diverted[:, None] > 0, exit_point, waypoint))
        level = (_GAIN * (target - at) - _DAMPING * seen["velocity"][:, :2]) / scenario.uavs.max_speed_mps[:2]
        return np.pad(np.clip(level, -1, 1), ((0, 0), (0, 1)))

    def _plan_lanes(self, scenario: Scenario) -> tuple[FloatArray, FloatArray]:
        """Return each UAV's waypoints (uavs, points, 2), and the strips' borders (uavs + 1,) from west to east."""
        mission, uavs = scenario.mission, len(scenario.uavs.starts)
        assert isinstance(mission, Search)
        (south, north), (west, east) = mission.get_square(scenario)
        lanes = math.ceil(mission.side_m / uavs / self.swath_m)
        lane_centres = west + (np.arange(uavs * lanes) + 0.5).reshape(uavs, lanes) * mission.side_m / (uavs * lanes)
        ends = np.resize([south, north, north, south], 2 * lanes)
        routes = np.stack(np.broadcast_arrays(ends, lane_centres.repeat(2, axis=1)), axis=-1)
        return routes, np.linspace(west, east, uavs + 1)


def _locate_marker(seen: Observation, scenario: Scenario) -> tuple[BoolArray, FloatArray]:
    """Return whether each UAV has a box, and the location on the ground that it shows."""
    assert scenario.target
    position, (right, down) = seen["position"], compute_centre_offset(seen["box"]).T
    span = compute_frame_span(scenario.uavs.camera.fov_deg) * (position[:, 2:] - scenario.target.size[2] / 2)
    return seen["box"][:, 4] > 0, position[:, :2] + np.stack([-down, right], axis=1) * span
