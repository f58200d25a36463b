"""The planner's node, for `planner ros`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from nav_msgs.msg import OccupancyGrid, Path
from sensor_msgs.msg import LaserScan

from ....core.arrays import FloatArray
from ....envs.readings import ATTITUDE, VELOCITY
from ...planner.maps.map_frame import MapFrame
from ...planner.vin.weights import Weights
from ..onboard.sensor_input import SensorOptions, UnusableInputError, check_ranges
from . import message_conversion, sensor_conversion
from .node import LATCHED, POLL_S, ControlInterface, RosNode
from .path_follower import NoPathError, PathFollower, PathFollowerConfig

_FLYING, _ARRIVED = "flying", "holding: at the goal"
_CLIMB_MPS = 2.0


class PlannerNode:
    def __init__(
        self,
        link: RosNode,
        settings: PathFollowerConfig,
        weights: Weights,
        options: SensorOptions,
        log: Callable[[str], object],
    ) -> None:
        self._link, self._settings, self._weights, self._log = link, settings, weights, log
        self._max_age_s, self._max_invalid_fraction = options.max_age_s, options.max_invalid_fraction
        self._control = ControlInterface(link)
        self._maps = link.subscribe(OccupancyGrid, message_conversion.MAP, LATCHED)
        self._scans = [link.subscribe(LaserScan, message_conversion.SCAN)] if settings.scans else []
        self._inputs = [self._control.odometry, *self._scans]
        self._paths = link.node.create_publisher(Path, message_conversion.PATH, LATCHED)
        self._map: Any = None
        self._follower: PathFollower | None = None
        self._published_path: tuple[PathFollower, int] | None = None  # whose path was last published, and its number
        self._state, self._stopping = "", False
        self.steps = self.arrivals = self.paths = 0

    def run(self) -> None:
        """Run the control loop until `stop` is called."""
        last_s, step_s = -math.inf, self._settings.step_s
        try:
            while not self._stopping:
                if not (now_s := self._link.now()) or 0 <= now_s - last_s < 0.98 * step_s:
                    self._link.run_callback(min(step_s / 4, POLL_S))
                    continue
                last_s = now_s
                self._link.wait_for_inputs(self._inputs, step_s)
                self._record_state(self._step())
        finally:
            self._control.close()

    def stop(self) -> None:
        self._stopping = True

    def _record_state(self, state: str) -> None:
        self.steps += 1
        if state != _FLYING:
            self._control.stop()
        if state != self._state:
            self._state, self.arrivals = state, self.arrivals + (state == _ARRIVED)
            self._log(state)

    def _step(self) -> str:
        problem = self._update_map()
        odometry_problem = self._control.find_odometry_problem(self._max_age_s, self._settings.step_s)
        problem = problem or odometry_problem or self._link.find_stale_input(self._scans, self._max_age_s)
        goal, bad_goal = self._control.read_goal()
        if problem or goal is None or self._follower is None:
            return f"holding: {problem or bad_goal or 'no goal'}"
        odometry = self._control.odometry.message
        position = message_conversion.read_position(odometry.pose.pose)
        velocity = message_conversion.read_motion(odometry)[VELOCITY:ATTITUDE]
        if not np.isfinite([position, velocity]).all():
            return f"holding: {self._control.odometry.topic} is not finite"
        try:
            for scans in self._scans:
                self._follower.add_scan_hits(self._compute_hit_points(scans.topic, scans.message))
        except UnusableInputError as error:
            return f"holding: {error}"
        if math.dist(position, goal) < self._settings.arrival_m:
            return _ARRIVED
        try:
            horizontal = self._follower.compute_velocity(
                _to_complex(position), _to_complex(velocity), _to_complex(goal)
            )
        except NoPathError as error:
            self._publish_path(None, goal[2])
            return f"holding: {error}"
        climb = np.clip(goal[2] - position[2], -_CLIMB_MPS, _CLIMB_MPS)
        self._control.send_velocity(
            np.array([horizontal.imag, horizontal.real, climb]), 0, max(2 * self._settings.step_s, self._max_age_s)
        )
        self._publish_path(self._follower, goal[2])
        return _FLYING

    def _update_map(self) -> str | None:
        """Load the latest map if it has changed. Return the reason why it is unusable, if any."""
        if (grid := self._maps.message) is None:
            return f"no message received on {self._maps.topic}"
        info, old = grid.info, self._map
        if grid is not old and (old is None or info != old.info or grid.data != old.data):
            self._follower, turn = None, info.origin.orientation
            origin = info.origin.position.x, info.origin.position.y, 2 * math.atan2(turn.z, turn.w)
            if 0 < info.width * info.height == len(grid.data) and info.resolution > 0 and np.isfinite(origin).all():
                self._control.stop()  # loading a large map blocks the loop
                occupancy = np.frombuffer(grid.data, np.int8).reshape(info.height, info.width)
                self._follower = PathFollower(
                    occupancy, MapFrame(origin, info.resolution), self._settings, self._weights
                )
                self._link.wait_for_inputs(self._inputs, self._settings.step_s)
        self._map = grid
        if self._follower is None:
            return f"{self._maps.topic} has {len(grid.data)} cells, expected a valid {info.width}x{info.height} grid"
        return self._control.find_frame_mismatch(self._maps) if self._control.odometry.message else None

    def _compute_hit_points(self, topic: str, scan: LaserScan) -> Any:
        """Return the scan's hits in the map frame, from the nearest pose in time, for a level scanner at the centre."""
        odometry = self._control.odometry.find_nearest(message_conversion.get_stamp_s(scan))
        bearings, ranges = sensor_conversion.scan_beams(scan)
        heading = message_conversion.read_motion(odometry)[ATTITUDE + 2]
        hit = np.isfinite(ranges + heading) & (check_ranges(topic, ranges, self._max_invalid_fraction) > 0)
        return _to_complex(message_conversion.read_position(odometry.pose.pose)) + ranges[hit] * 1j * np.exp(
            -1j * (heading + bearings[hit])
        )

    def _publish_path(self, follower: PathFollower | None, altitude: float) -> None:
        """Publish each new path once, and an empty path if `follower` is None."""
        if (path_id := (follower, follower.plans) if follower else None) == self._published_path:
            return
        self._published_path, self.paths = path_id, self.paths + bool(follower)
        header = message_conversion.make_header(self._link.now(), self._control.frame)
        points = follower.path if follower else np.zeros(0)
        is_corner = np.ones(len(points), bool)
        is_corner[1:-1] = np.abs(np.diff(points, 2)) > 1e-6
        poses = [
            message_conversion.make_pose(header, np.array([point.imag, point.real, altitude]))
            for point in points[is_corner]
        ]
        self._paths.publish(Path(header=header, poses=poses))


def _to_complex(vector: FloatArray) -> complex:
    """Convert north and east to ROS's x + iy."""
    return complex(vector[1], vector[0])
