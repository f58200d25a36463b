"""One AirSim server, stepped in lockstep as one environment."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from .....core.arrays import FloatArray
from .....core.errors import SkysweepError
from ....config.control_mode import ControlMode
from ....layouts.layout import Layout
from ....scene.scenario import Scenario
from ....simulator import ATTITUDE, VELOCITY, Sensors
from ...pooled.instance import InstanceError
from ...pooled.step_snapshot import Snapshot, StepCommand
from ..client.api import AirSimClient
from ..client.camera_reader import CameraCapture
from ..client.clock import Clock
from ..client.frame_validation import get_hint, is_blank
from ..client.ground_truth_boxes import adjust_boxes
from ..client.level_probe import find_origin, find_spawns
from ..client.lidar_reader import REFRESH_S
from ..client.object_pool import SceneObjectPool
from ..client.rpc import Call, RpcError
from ..client.sensor_reader import SensorReader
from ..config import AirSimConfig
from ..protocol.poses import FLIP, Struct, make_vector, to_array
from ..settings_generator import PREFIX

PARKING_OFFSET = np.array([-1500.0, 0.0, 300.0])  # from the scenario's southern bound, out of every sensor's range
_SETTLE_S = 1.5  # for the controller's integrator to converge on the hover throttle
_HOVER = np.array([0, 0, 0, math.nan])
_MIN_CLEAR_ALTITUDE_M = 0.6  # from a lower start, a settling UAV may touch the ground
_CAPTURE_ATTEMPTS, _MAX_POSITION_ERROR_M, _MAX_ATTITUDE_ERROR = 3, 0.15, math.radians(2)
_MAX_RENDER_LAG_S = 0.05  # of the last attempt's image behind the physics
_BLANK_CHECK_OFFSET = np.array([0, 0, 30.0])


class LockstepSession:
    """After an `InstanceError` the session is unusable. Any other `SkysweepError` is one that a restart cannot fix."""

    def __init__(self, client: AirSimClient, config: AirSimConfig, scenario: Scenario, sensors: Sensors) -> None:
        self.scenario, self.sensors, self._client = scenario, sensors, client
        self._vehicles = client.vehicles()
        self.uavs = select_uavs(client, scenario)
        client.settings.require_simple_flight(f"the settings of AirSim at {client.address}")
        self._clock = Clock(client, self.uavs)
        self._clock.acquire_control(config.timeout_s)
        self._moves: dict[str, Call] = {}
        try:
            self._reset_vehicles()
            self._clock.render_frame()
            is_coloured = any(imager.kind in ("grey", "colour") for imager in sensors.cameras.values())
            self._objects = SceneObjectPool(client, config, is_coloured)
            self._objects.origin = self.origin = find_origin(client, self._clock, config, scenario, self._objects)
            self._spawns = find_spawns(client, self._vehicles, self.origin)
            self._reader = SensorReader(client, self.uavs, sensors, config.camera_ahead_m)
        except SkysweepError as error:
            if not isinstance(error, InstanceError):
                self._clock.release_control()
            raise
        self._headings = dict.fromkeys(self._vehicles, 0.0)  # held while there is no yaw rate command
        self._has_checked_frames = False
        self._active: list[str] = []
        self._collisions: dict[str, Struct] = {}  # each vehicle's latest
        self._last_snapshot = Snapshot.create_default(scenario, sensors)

    @property
    def advice(self) -> list[str]:
        return self._objects.advice + self._reader.advice

    def pop_events(self) -> Counter[str]:
        events, self._reader.cameras.events = self._reader.cameras.events, Counter()
        return events

    def reset(self, layout: Layout) -> Snapshot:
        if self._has_checked_frames:
            return self._start_episode(layout)
        try:
            snapshot = self._start_episode(layout)
        except RpcError as error:
            if "simGetImages" not in str(error):
                raise
            raise SkysweepError(f"{error}; use a build that renders the scenario's sensors") from None
        if blank_frames := self._find_blank_frames(snapshot):
            self._teleport_vehicles(dict(zip(self.uavs, layout.starts + _BLANK_CHECK_OFFSET, strict=True)))
            self._clock.render_frame()
            for name, uav in sorted(blank_frames & self._find_blank_frames(snapshot, self._observe())):
                hint = get_hint(self.sensors.cameras[name])
                raise SkysweepError(f"`{name}` of {self.uavs[uav]} at {self._client.address} is blank; {hint}")
            snapshot = self._start_episode(layout)
        self._has_checked_frames = True
        return snapshot

    def step(self, command: StepCommand) -> Snapshot:
        step_s, previous = self.scenario.step_s, self._last_snapshot
        indices = {name: uav for uav, name in enumerate(self.uavs) if command.active[uav] and name in self._active}
        self._move_to_parking([name for name in self._active if name not in indices])
        self._active = list(indices)
        if command.poses is not None:
            self._objects.move_solids(command.poses)
        self._start_moves({name: (command.modes[uav], command.setpoints[uav]) for name, uav in indices.items()}, step_s)
        self._clock.advance_time(step_s)
        control_query = self._client.start("isApiControlEnabled", self.uavs[0])  # another client's reset clears it
        snapshot = self._observe()
        has_control, ended = control_query.result(), [name for name in indices if self._moves[name].done]
        if not has_control or not all(self._moves[name].result() for name in ended):
            raise InstanceError(f"another client took control of the UAVs of AirSim at {self._client.address}")
        snapshot.lapsed[:] = [name in ended for name in self.uavs]  # the move expired during the step
        for name, uav in indices.items():
            if np.isfinite(command.setpoints[uav]).all():
                self._headings[name] = snapshot.motion[uav, ATTITUDE + 2]
        snapshot.path[:] = _interpolate_path(previous, snapshot, step_s)
        if not np.isfinite(snapshot.path[command.active]).all():
            raise InstanceError(f"AirSim at {self._client.address} reported a position that is not finite")
        return snapshot

    def add_solids(self, solids: FloatArray) -> Snapshot:
        """Add `solids` to the episode. The lidar detects them from the next step on."""
        previous = self._last_snapshot
        self._objects.add_solids(solids)
        snapshot = self._observe()
        snapshot.path[:] = previous.path
        snapshot.contact |= previous.contact
        snapshot.lapsed |= previous.lapsed
        return snapshot

    def close(self) -> None:
        self._reset_vehicles()
        self._reader.close()
        self._objects.restore_level()
        self._clock.release_control()

    def _find_blank_frames(self, *snapshots: Snapshot) -> set[tuple[str, int]]:
        return {
            (name, uav)
            for uav, vehicle in enumerate(self.uavs)
            for name, imager in self._reader.sensors[vehicle].cameras.items()
            if imager.kind != "boxes" and is_blank(imager, *(snapshot.sensed[name][uav] for snapshot in snapshots))
        }

    def _reset_vehicles(self) -> None:
        """Cancel the moves first, because a reset during a move can crash Unreal."""
        self._client.call_each("cancelLastTask", [(name,) for name in self._vehicles])
        while self._moves:
            self._moves.popitem()[1].result()
        self._client.call("reset")
        self._client.reset_forces()

    def _start_episode(self, layout: Layout) -> Snapshot:
        self._reset_vehicles()
        self._objects.set_solids(layout.solids, layout.targets, layout.moving)
        self._reader.boxes.set_targets(self._objects.targets)
        self._client.take_control(self._vehicles)
        self._active, starts = self.uavs, dict(zip(self.uavs, layout.starts, strict=True))
        headings = np.zeros(len(self.uavs)) if layout.headings is None else layout.headings
        self._headings |= zip(self.uavs, headings.tolist(), strict=True)
        self._move_to_parking(self._vehicles[len(self.uavs) :])
        self._teleport_vehicles(starts)
        self._start_moves(dict.fromkeys(self.uavs, (ControlMode.VELOCITY, _HOVER)), _SETTLE_S + REFRESH_S)
        self._clock.read()
        self._clock.advance_time(_SETTLE_S)
        self._clock.wait_for_frame()
        if self.sensors.rays:
            self._teleport_vehicles(starts)
            self._clock.advance_time(REFRESH_S)
            self._clock.wait_for_frame()
        self._teleport_vehicles(starts, layout)  # undoes the sag while settling
        if layout.velocities is not None or layout.tilts is not None:
            self._start_moves(self._make_neutral_commands(layout), 0)
        if any(layout.wind_mps):
            self._client.call("simSetWind", make_vector(self._client.settings.Wind.position + FLIP * layout.wind_mps))
        self._clock.render_frame()
        snapshot = self._observe()
        snapshot.path[:] = snapshot.path[:, -1:]
        snapshot.contact[:] = False
        for name, start, position in zip(self.uavs, layout.starts, snapshot.path[:, -1], strict=True):
            self._check_start(name, start, position)
        return snapshot

    def _make_neutral_commands(self, layout: Layout) -> dict[str, tuple[int, FloatArray]]:
        """Return commands that preserve the initial motion while the first frame is rendered. A hover would brake."""
        velocities = np.zeros_like(layout.starts) if layout.velocities is None else layout.velocities
        commands: dict[str, tuple[int, FloatArray]] = {}
        for group in self.scenario.agent_groups:
            for name, velocity in zip(self.uavs[group.agents], velocities[group.agents], strict=True):
                commands[name] = ControlMode.BODY_RATE, np.array([0, 0, 0, group.scenario.vehicle.hover_thrust])
                if group.scenario.action.mode == ControlMode.VELOCITY:
                    commands[name] = ControlMode.VELOCITY, np.append(velocity, math.nan)
        return commands

    def _check_start(self, name: str, start: FloatArray, position: FloatArray) -> None:
        is_displaced, obstacle = not math.dist(position, start) < 1, self._collisions[name]["object_name"]
        is_level_object = obstacle and not obstacle.startswith(PREFIX) and obstacle not in self._vehicles
        if (obstacle and is_displaced) or (is_level_object and start[2] > _MIN_CLEAR_ALTITUDE_M):
            raise SkysweepError(
                f"the start {np.round(start, 1).tolist()} of {name} is blocked by '{obstacle}' in the level at "
                f"{self._client.address}; change the scenario's starts or airsim.origin={list(self.origin)}"
            )
        if is_displaced:
            raise InstanceError(f"{name} at {self._client.address} did not stay at its start")

    def _start_moves(self, commands: Mapping[str, tuple[int, FloatArray]], seconds: float) -> None:
        """Start moves that last much longer than `seconds`, as the firmware holds its position when a move ends."""
        replaced = [self._moves[name] for name in commands if name in self._moves]
        for name, (mode, setpoint) in commands.items():
            self._moves[name] = self._client.start_command(name, mode, setpoint, 2 * seconds + 2, self._headings[name])
        for move in replaced:  # their responses are the only confirmation that the new moves have started
            move.result()

    def _teleport_vehicles(self, positions: Mapping[str, FloatArray], layout: Layout | None = None) -> None:
        """Set the vehicles at rest, or with the initial velocities and tilts of `layout`."""
        velocities, tilts = (
            None if rows is None else dict(zip(self.uavs, rows, strict=True))
            for rows in ((layout.velocities, layout.tilts) if layout else (None, None))
        )
        offsets = {name: FLIP * position - self._spawns[name] for name, position in positions.items()}
        self._client.teleport(offsets, self._headings, velocities, tilts)

    def _move_to_parking(self, names: list[str]) -> None:
        """Make inactive vehicles hover far away, because AirSim cannot remove them."""
        south = self.scenario.bounds.north[0]
        self._teleport_vehicles(
            {name: np.add(PARKING_OFFSET, (south, 10 * self._vehicles.index(name), 0)) for name in names}
        )
        self._start_moves(dict.fromkeys(names, (ControlMode.VELOCITY, _HOVER)), 0)

    def _get_states(self) -> dict[str, Struct]:
        states = dict(zip(self.uavs, self._clock.states, strict=True))
        return {name: states[name] for name in self._active}

    def _observe(self) -> Snapshot:
        """Return a snapshot in which only the last point of each path is set."""
        self._last_snapshot = snapshot = Snapshot.create_default(self.scenario, self.sensors)
        captures, stale_vehicles = self._capture_images() if self.sensors.cameras and self._active else ({}, [])
        self._clock.wait_for_frame()  # contacts are detected once per rendered frame
        collision_calls = self._client.start_each("simGetCollisionInfo", [(name,) for name in self._active])
        for name, data in self._reader.read(self._get_states(), captures, self._spawns).items():
            uav, spawn = self.uavs.index(name), self._spawns[name]
            snapshot.path[uav, -1], snapshot.motion[uav] = FLIP * spawn + data.position, data.motion
            for sensor, values in data.values.items():
                if (imager := self.sensors.cameras.get(sensor)) and imager.kind == "boxes":
                    adjust_boxes(values, imager, captures[name].images[sensor], spawn, self._objects.target_solids)
                snapshot.sensed[sensor][uav] = values
        for name, call in zip(self._active, collision_calls, strict=True):
            collision = call.result()  # any client's read clears the flag, but not the timestamp
            is_new = collision["time_stamp"] != self._collisions.get(name, {}).get("time_stamp", 0)
            self._collisions[name] = collision
            snapshot.contact[self.uavs.index(name)] = has_contact = collision["has_collided"] or is_new
            # A collision stops the rendered body before the physical one.
            if name in stale_vehicles and not has_contact:
                self._check_camera_pose(name, captures[name])
        return snapshot

    def _capture_images(self) -> tuple[dict[str, CameraCapture], list[str]]:
        """Retake images whose camera pose is not the expected one. Also return the vehicles for which it still is not.

        The rendered scene can lag the physics by a frame, which is metres at a high ClockSpeed.
        """
        for attempts_left in reversed(range(_CAPTURE_ATTEMPTS)):
            captures = self._reader.capture_images(self._get_states())
            errors = {name: self._measure_pose_error(name, capture) for name, capture in captures.items()}
            stale_vehicles = [
                name
                for name, (distance_m, angle) in errors.items()
                if not (distance_m < _MAX_POSITION_ERROR_M and angle < _MAX_ATTITUDE_ERROR)
            ]
            if not stale_vehicles or not attempts_left:
                break
            self._reader.cameras.events["stale_frames"] += len(captures)
            self._clock.render_frame()
        return captures, stale_vehicles

    def _measure_pose_error(self, name: str, capture: CameraCapture) -> tuple[float, float]:
        body, mounts = self._get_states()[name]["kinematics_estimated"], self._reader.cameras.mounts
        return (
            mounts.measure_position_error(name, capture.images, body),
            mounts.measure_attitude_error(name, capture.images, body["orientation"]),
        )

    def _check_camera_pose(self, name: str, capture: CameraCapture) -> None:
        body = self._get_states()[name]["kinematics_estimated"]
        speed, rate = (math.hypot(*to_array(body[key])) for key in ("linear_velocity", "angular_velocity"))
        distance_m, angle = self._measure_pose_error(name, capture)
        if not distance_m < _MAX_POSITION_ERROR_M + _MAX_RENDER_LAG_S * speed:
            raise InstanceError(
                f"a camera of {name} at {self._client.address} is {distance_m:.2f} m from its expected position; "
                "lower ClockSpeed, and disconnect other clients"
            )
        if not angle < _MAX_ATTITUDE_ERROR + _MAX_RENDER_LAG_S * rate:
            raise self._reader.cameras.create_attitude_error(name, angle)


def select_uavs(client: AirSimClient, scenario: Scenario) -> list[str]:
    """Return the names of the vehicles that represent the scenario's UAVs."""
    uav_count = len(scenario.uav_names)
    if len(names := client.vehicles()[:uav_count]) < uav_count:
        raise SkysweepError(
            f"AirSim at {client.address} has {len(names)} of the scenario's {uav_count} UAVs; start it with the file "
            "from `skysweep sim settings`"
        )
    for name in names:
        if not client.settings.vehicle(name).EnableCollisions:
            raise SkysweepError(
                f"the settings of AirSim at {client.address}: Vehicles.{name}.EnableCollisions: expected true, got "
                "false, with which no crash is reported"
            )
    return names


def _interpolate_path(start: Snapshot, end: Snapshot, seconds: float) -> FloatArray:
    """Return the cubic Hermite spline between two snapshots, as AirSim reports only a step's end points."""
    t = np.linspace(0, 1, end.path.shape[1])[:, None]
    p0, p1 = start.path[:, -1:], end.path[:, -1:]
    v0, v1 = (snapshot.motion[:, None, VELOCITY : VELOCITY + 3] for snapshot in (start, end))
    return p0 + (p1 - p0) * t * t * (3 - 2 * t) + seconds * t * (1 - t) * (v0 * (1 - t) - v1 * t)
