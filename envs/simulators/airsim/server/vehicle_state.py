"""One multirotor as AirSim's API exposes it: the firmware's setpoint, and the pending move that refreshes it."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .....core.arrays import FloatArray
from ....dynamics import columns as col
from ..protocol.messages import AIRSIM
from ..protocol.poses import (
    FLIP,
    Struct,
    make_pose,
    make_quaternion,
    make_vector,
    to_array,
    to_euler_angles,
    to_rotation_matrix,
)
from ..protocol.settings_file import VehicleSection
from . import physics
from .camera_state import CameraState

GOAL_TIMEOUT_NS = 60_000_000  # after its last command, the firmware holds its position
_ARRIVAL_POLL_NS = 60_000_000  # interval between checks of whether a move has arrived
_HOLD_SPEED, _STILL_RAD_S = 5.0, 0.05
_AXES = slice(physics.WAYPOINT, physics.WAYPOINT + 3)
ZERO_YAW_RATE = {"is_rate": True, "yaw_or_rate": 0.0}
NO_COLLISION = AIRSIM.create_default("Collision") | {"object_id": -1}


def make_goal(
    velocity: Sequence[float] = (0, 0, 0),
    waypoint: Sequence[float] | FloatArray = (math.nan,) * 3,
    speed: float = _HOLD_SPEED,
    yaw_mode: Struct = ZERO_YAW_RATE,
) -> FloatArray:
    """Return a `physics` goal row from (north, east, up) level coordinates and an AirSim yaw mode in degrees."""
    yaw = yaw_mode["is_rate"], math.radians(yaw_mode["yaw_or_rate"])
    return np.array([1, *velocity, *waypoint, speed, *yaw, *[math.nan] * (physics.GOAL_COLUMNS - physics.TILT)], float)


@dataclass
class PendingMove:
    """A move call. It completes at `deadline_ns` or on reaching the last of `goals`."""

    goals: list[FloatArray]
    deadline_ns: int
    margin_m: float | None = None  # arrival radius; None to run until the deadline
    margin_rad: float = math.inf
    lands: bool = False  # it ends when the vehicle comes to rest on something
    gap_ns: tuple[int, int] = (0, 0)  # interval in which the command drops out and the position is held
    result: bool = True  # returned on normal completion
    future: asyncio.Future[bool] = field(default_factory=asyncio.Future)


class VehicleState:
    def __init__(self, name: str, section: VehicleSection, spawn: FloatArray, cameras: dict[str, CameraState]) -> None:
        self.name, self.section, self.spawn, self.cameras = name, section, spawn, cameras
        self.body, self.goal = np.zeros(physics.BODY_COLUMNS), np.zeros(physics.GOAL_COLUMNS)  # the level's rows
        self.pending_move: PendingMove | None = None
        self.reset()

    def reset(self) -> None:
        self.finish_move(False)
        self.body[:], self.goal[:] = 0, 0
        self.body[col.INTEGRAL + 2] = physics.INITIAL_INTEGRAL
        self.body[:3], self.body[col.YAW] = self.spawn, self.section.attitude[2]
        self.api_control, self.armed = False, True  # AirSim's default state is armed
        self._hold_at_ns: int | None = None
        self.collision: Struct = NO_COLLISION

    def set_control(self, api_control: bool, armed: bool) -> None:
        self.api_control, self.armed = api_control, armed
        if not (api_control and armed):
            self.goal[physics.POWERED], self._hold_at_ns = 0, None

    def start_move(self, move: PendingMove, now_ns: int) -> asyncio.Future[bool]:
        self.finish_move(False, now_ns)
        self.pending_move, self._hold_at_ns = move, None
        self._set_goal(move.goals[0])
        self.update_goal(now_ns)
        return move.future

    def finish_move(self, result: bool, now_ns: int = 0) -> None:
        if self.pending_move:
            self.pending_move.future.set_result(result)
            self.pending_move, self._hold_at_ns = None, now_ns + GOAL_TIMEOUT_NS

    def get_next_event_ns(self, now_ns: int) -> float:
        """Return the time at which `update_goal` must next be called."""
        if self.pending_move is None:
            return self._hold_at_ns or math.inf
        poll_ns = math.inf if self.pending_move.margin_m is None else now_ns + _ARRIVAL_POLL_NS
        return min(
            self.pending_move.deadline_ns, poll_ns, *(edge for edge in self.pending_move.gap_ns if edge > now_ns)
        )

    def update_goal(self, now_ns: int) -> None:
        if move := self.pending_move:
            if self._has_reached(move):
                del move.goals[0]
            if not move.goals:
                self.finish_move(move.result, now_ns)
            elif now_ns >= move.deadline_ns:
                self.finish_move(move.result and move.margin_m is None, now_ns)
            else:
                is_dropped = move.gap_ns[0] <= now_ns < move.gap_ns[1]
                self._set_goal(make_goal(waypoint=self.body[:3]) if is_dropped else move.goals[0])
        elif self._hold_at_ns and now_ns >= self._hold_at_ns:
            self._hold_at_ns = None
            if self.body[physics.GROUNDED]:
                self.goal[physics.POWERED] = 0
            elif self.goal[physics.POWERED]:
                self._set_goal(make_goal(waypoint=self.body[:3]))

    def _has_reached(self, move: PendingMove) -> bool:
        if move.margin_m is None:
            return False
        if move.lands:
            return bool(self.body[physics.GROUNDED])
        yaw_error = abs(math.remainder(move.goals[0][physics.YAW_GOAL] - self.body[col.YAW], math.tau))
        has_turned = move.margin_rad == math.inf or (
            yaw_error <= move.margin_rad and abs(self.body[col.RATES + 2]) < _STILL_RAD_S
        )
        return has_turned and math.dist(move.goals[0][_AXES], self.body[:3]) <= move.margin_m

    def _set_goal(self, row: FloatArray) -> None:
        if self.api_control and self.armed:  # otherwise the move runs and reports success, but nothing moves
            self.goal[:] = row

    def to_level(self, local: Struct) -> FloatArray:
        """Convert NED relative to the spawn point to (north, east, up) in the level."""
        return FLIP * to_array(local) + self.spawn

    def to_local(self, position: FloatArray) -> FloatArray:
        return FLIP * (position - self.spawn) + 0.0

    def set_pose(self, new: Struct) -> None:
        """Set the pose. The velocity, and any part of `new` that is NaN, are unchanged."""
        position, length = self.to_level(new["position"]), math.hypot(*new["orientation"].values()) or 1
        matrix = to_rotation_matrix({part: value / length for part, value in new["orientation"].items()})
        if np.isfinite(position).all():
            self.body[:3], self.body[physics.GROUNDED] = position, 0
        if np.isfinite(matrix).all():
            self.body[[col.ROLL, col.PITCH, col.YAW]] = to_euler_angles(matrix)

    def set_kinematics(self, new: Struct) -> None:
        self.set_pose(new)
        for column, name in ((col.VELOCITY, "linear_velocity"), (physics.ACCELERATION, "linear_acceleration")):
            self.body[column : column + 3] = np.nan_to_num(FLIP * to_array(new[name]), posinf=0, neginf=0)
        self.body[col.RATES : col.RATES + 3] = np.nan_to_num(to_array(new["angular_velocity"]), posinf=0, neginf=0)

    def get_kinematics(self) -> Struct:
        values = self.body.tolist()
        (vn, ve, vu), (an, ae, au) = (values[at : at + 3] for at in (col.VELOCITY, physics.ACCELERATION))
        return {
            "position": make_vector(self.to_local(self.body[:3]).tolist()),
            "orientation": make_quaternion(*get_attitude(self.body)),
            "linear_velocity": make_vector((vn, ve, -vu)),
            "angular_velocity": make_vector(values[col.RATES : col.RATES + 3]),
            "linear_acceleration": make_vector((an, ae, -au)),
            "angular_acceleration": make_vector((0, 0, 0)),
        }

    def to_pose(self, body: FloatArray) -> Struct:
        return make_pose(self.to_local(body[:3]), get_attitude(body))


def get_attitude(body: FloatArray) -> tuple[float, float, float]:
    return float(body[col.ROLL]), float(body[col.PITCH]), float(body[col.YAW])
