"""Handlers of the calls that command a vehicle, or get or set its state."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ......core.arrays import FloatArray
from .....dynamics import columns as col
from ...protocol.messages import AIRSIM
from ...protocol.poses import Struct, make_vector
from .. import physics
from ..service import Service, rpc_method
from ..simulation_state import CallError
from ..vehicle_state import NO_COLLISION, ZERO_YAW_RATE, PendingMove, VehicleState, make_goal

_FORWARD_ONLY = 1  # the drivetrain that turns the nose along the flight
_ARRIVED_M, _CORNER_M = 0.5, 1.0
_TAKEOFF_M, _TAKEOFF_SHORT_M, _SLOW_MPS, _STILL_MPS = 3.0, 1.3, 0.5, 0.05
_MAX_DURATION_S = 1e9
_GAP_NS = (30_000_000, 230_000_000)  # interval of an injected command dropout, from the move's start
_NO_RC = AIRSIM.create_default("RcData")


class VehicleHandlers(Service):
    @rpc_method("enableApiControl")
    def enable_api_control(self, enabled: bool, name: str) -> None:
        vehicle = self.get_vehicle(name)
        vehicle.set_control(enabled, vehicle.armed)

    @rpc_method("isApiControlEnabled")
    def is_enabled(self, name: str) -> bool:
        return self.get_vehicle(name).api_control

    @rpc_method("armDisarm")
    def set_armed(self, armed: bool, name: str) -> bool:
        vehicle = self.get_vehicle(name)
        if vehicle.api_control:
            vehicle.set_control(True, armed)
        return vehicle.api_control

    @rpc_method("cancelLastTask")
    def cancel_move(self, name: str) -> None:
        self.get_vehicle(name).finish_move(False, self.level.now_ns)

    def _start_move(self, vehicle: VehicleState, goals: list[FloatArray], seconds: float, **completion: Any) -> Any:
        if math.isnan(seconds) or not all(
            math.isfinite(row[: physics.WAYPOINT].sum() + row[physics.YAW_GOAL]) for row in goals
        ):
            raise CallError("an argument of the move is not finite")
        now_ns = self.level.now_ns
        if self.level.should_drop_move():
            completion["gap_ns"] = now_ns + _GAP_NS[0], now_ns + _GAP_NS[1]
        return vehicle.start_move(
            PendingMove(goals, now_ns + round(min(max(seconds, 0), _MAX_DURATION_S) * 1e9), **completion), now_ns
        )

    @rpc_method("moveByVelocity")
    def move_by_velocity(
        self, vx: float, vy: float, vz: float, seconds: float, drive: int, yaw: Struct, name: str
    ) -> Any:
        return self._start_move(
            self.get_vehicle(name), [make_goal((vx, vy, -vz), yaw_mode=_apply_drivetrain(vx, vy, drive, yaw))], seconds
        )

    @rpc_method("moveByVelocityBodyFrame")
    def move_by_body_velocity(self, vx: float, vy: float, *rest: Any) -> Any:
        return self.move_by_velocity(*self._to_world_frame(vx, vy, rest[-1]), *rest)

    @rpc_method("moveByVelocityZBodyFrame")
    def move_by_body_velocity_z(self, vx: float, vy: float, *rest: Any) -> Any:
        return self.move_by_velocity_z(*self._to_world_frame(vx, vy, rest[-1]), *rest)

    def _to_world_frame(self, forward: float, right: float, name: str) -> tuple[float, float]:
        """Rotate a body-frame velocity by the heading at the start of the call, as AirSim does."""
        yaw = self.get_vehicle(name).body[col.YAW]
        return forward * math.cos(yaw) - right * math.sin(yaw), forward * math.sin(yaw) + right * math.cos(yaw)

    def get_handlers(self) -> dict[str, Callable[..., Any]]:
        """Add the attitude and rate moves, whose names encode the meaning of their first four arguments."""
        angles = {"RollPitchYaw": (physics.TILT, False), "RollPitchYawrate": (physics.TILT, True)}
        angles["AngleRates"] = physics.TILT_RATES, True
        return super().get_handlers() | {
            f"moveBy{kind}{vertical}": partial(self._move_by_attitude, *angles[kind], vertical == "Z")
            for kind in angles
            for vertical in ("Z", "Throttle")
        }

    def _move_by_attitude(self, column: int, yaw_is_rate: bool, holds_z: bool, *arguments: Any) -> Any:
        roll, pitch, yaw, vertical, seconds, name = arguments
        if not math.isfinite(roll + pitch + vertical):
            raise CallError("an argument of the move is not finite")
        vehicle, yaw_mode = self.get_vehicle(name), {"is_rate": yaw_is_rate, "yaw_or_rate": math.degrees(yaw)}
        row = make_goal(
            waypoint=(math.nan, math.nan, vehicle.spawn[2] - vertical if holds_z else math.nan), yaw_mode=yaw_mode
        )
        row[column : column + 2], row[physics.THROTTLE] = (roll, pitch), math.nan if holds_z else vertical
        return self._start_move(vehicle, [row], seconds)

    @rpc_method("moveByMotorPWMs")
    def move_by_motor_commands(self, *arguments: Any) -> Any:
        *commands, seconds, name = arguments
        if not math.isfinite(sum(commands)):
            raise CallError(f"expected finite motor commands, got {commands}")
        row = make_goal()
        row[physics.MOTORS :] = commands
        return self._start_move(self.get_vehicle(name), [row], seconds)

    @rpc_method("moveByVelocityZ")
    def move_by_velocity_z(
        self, vx: float, vy: float, z: float, seconds: float, drive: int, yaw: Struct, name: str
    ) -> Any:
        vehicle = self.get_vehicle(name)
        height = (math.nan, math.nan, vehicle.spawn[2] - z)
        return self._start_move(
            vehicle, [make_goal((vx, vy, 0), height, yaw_mode=_apply_drivetrain(vx, vy, drive, yaw))], seconds
        )

    @rpc_method("moveOnPath")
    def move_on_path(
        self, path: list[Struct], speed: float, timeout_s: float, drive: int, yaw: Struct, *rest: Any
    ) -> Any:
        vehicle = self.get_vehicle(rest[-1])  # the two before it tune AirSim's look-ahead
        points = [vehicle.to_level(point) for point in path]
        if not points or not np.isfinite([*np.ravel(points), speed]).all():
            raise CallError(f"expected a non-empty finite path and a finite speed, got {len(path)} points and {speed}")
        segments = np.diff([vehicle.body[:3], *points], axis=0)
        goals = [
            make_goal(waypoint=point, speed=speed, yaw_mode=_apply_drivetrain(segment[0], segment[1], drive, yaw))
            for point, segment in zip(points, segments, strict=True)
        ]
        return self._start_move(vehicle, goals, timeout_s, margin_m=_ARRIVED_M if len(goals) == 1 else _CORNER_M)

    @rpc_method("moveToPosition")
    def move_to_position(self, x: float, y: float, z: float, *rest: Any) -> Any:
        return self.move_on_path([make_vector((x, y, z))], *rest)

    @rpc_method("moveToGPS")
    def move_to_gps(self, latitude: float, longitude: float, altitude: float, *rest: Any) -> Any:
        location = self.level.from_geo_point({"latitude": latitude, "longitude": longitude, "altitude": altitude})
        return self.move_to_position(*self.get_vehicle(rest[-1]).to_local(location), *rest)

    @rpc_method("moveToZ")
    def move_to_z(self, z: float, speed: float, timeout_s: float, *rest: Any) -> Any:
        vehicle = self.get_vehicle(rest[-1])
        return self.move_to_position(*vehicle.to_local(vehicle.body[:3])[:2], z, speed, timeout_s, 0, *rest)

    @rpc_method("goHome")
    def move_home(self, timeout_s: float, name: str) -> Any:
        return self.move_to_position(0, 0, 0, _SLOW_MPS, timeout_s, 0, ZERO_YAW_RATE, name)

    @rpc_method("takeoff")
    def start_takeoff(self, timeout_s: float, name: str) -> Any:
        """Climb, and stop short of the takeoff height with the result False, as AirSim does."""
        vehicle = self.get_vehicle(name)
        if (speed := math.hypot(*vehicle.body[col.VELOCITY : col.VELOCITY + 3])) > _STILL_MPS:
            raise CallError(f"Cannot perform takeoff because vehicle is already moving with velocity {speed:f} m/s")
        above = make_goal(waypoint=np.add(vehicle.body[:3], (0, 0, _TAKEOFF_M)), speed=_SLOW_MPS)
        return self._start_move(vehicle, [above], timeout_s, margin_m=_TAKEOFF_SHORT_M, result=False)

    @rpc_method("land")
    def start_landing(self, timeout_s: float, name: str) -> Any:
        return self._start_move(
            self.get_vehicle(name), [make_goal((0, 0, -_SLOW_MPS))], timeout_s, margin_m=0, lands=True
        )

    @rpc_method("hover")
    def start_hover(self, name: str) -> Any:
        vehicle = self.get_vehicle(name)
        return self._start_move(vehicle, [make_goal(waypoint=vehicle.body[:3])], 0, result=False)

    @rpc_method("rotateToYaw")
    def rotate_to_yaw(self, degrees: float, timeout_s: float, margin_deg: float, name: str) -> Any:
        vehicle = self.get_vehicle(name)
        turned = make_goal(waypoint=vehicle.body[:3], yaw_mode={"is_rate": False, "yaw_or_rate": degrees})
        return self._start_move(vehicle, [turned], timeout_s, margin_m=math.inf, margin_rad=math.radians(margin_deg))

    @rpc_method("rotateByYawRate")
    def rotate_by_yaw_rate(self, rate: float, seconds: float, name: str) -> Any:
        vehicle = self.get_vehicle(name)
        return self._start_move(
            vehicle, [make_goal(waypoint=vehicle.body[:3], yaw_mode=ZERO_YAW_RATE | {"yaw_or_rate": rate})], seconds
        )

    @rpc_method("getMultirotorState")
    def get_state(self, name: str) -> Struct:
        vehicle = self.get_vehicle(name)
        return {
            "collision": NO_COLLISION,  # AirSim never fills it in
            "kinematics_estimated": vehicle.get_kinematics(),
            "gps_location": self.level.to_geo_point(vehicle.body),
            "timestamp": self.level.now_ns,
            "landed_state": int(vehicle.body[2] > 0 and not vehicle.body[physics.GROUNDED]),
            "rc_data": _NO_RC,
        } | ({"ready": True, "can_arm": True} if self.dialect.arrays else {})

    @rpc_method("simGetGroundTruthKinematics")
    def get_kinematics(self, name: str) -> Struct:
        return self.get_sim_vehicle(name).get_kinematics()

    @rpc_method("simSetKinematics")
    def set_kinematics(self, state: Struct, ignore_collision: bool, name: str) -> None:
        self.get_sim_vehicle(name).set_kinematics(state)

    @rpc_method("simGetVehiclePose")
    def get_pose(self, name: str) -> Struct:
        vehicle = self.get_sim_vehicle(name)
        return vehicle.to_pose(self.level.get_rendered_body(vehicle))

    @rpc_method("simSetVehiclePose")
    def set_pose(self, new: Struct, ignore_collision: bool, name: str) -> None:
        self.get_sim_vehicle(name).set_pose(new)

    @rpc_method("simGetCollisionInfo")
    def get_collision(self, name: str) -> Struct:
        vehicle = self.get_sim_vehicle(name)
        info, vehicle.collision = vehicle.collision, vehicle.collision | {"has_collided": False}
        return info

    @rpc_method("getHomeGeoPoint")
    def get_home(self, name: str) -> Struct:
        return self.level.to_geo_point(self.get_vehicle(name).spawn)


def _apply_drivetrain(north: float, east: float, drivetrain: int, yaw: Struct) -> Struct:
    if drivetrain != _FORWARD_ONLY or yaw["is_rate"]:
        return yaw
    if math.hypot(north, east) <= _ARRIVED_M:
        return ZERO_YAW_RATE
    return yaw | {"yaw_or_rate": yaw["yaw_or_rate"] + math.degrees(math.atan2(east, north))}
