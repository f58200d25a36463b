"""The `Vehicle` in AirSim. It reads only what the bundle needs, which may exclude the pose."""

import math
import time
from collections.abc import Sequence

import numpy as np

from ....core.errors import SkysweepError
from ....envs.config.control_mode import ControlMode
from ....envs.readings import ATTITUDE
from ....envs.simulators.airsim.client.api import AirSimClient
from ....envs.simulators.airsim.client.camera_reader import CameraCapture
from ....envs.simulators.airsim.client.rpc import Call, RpcError
from ....envs.simulators.airsim.client.sensor_reader import SensorReader, VehicleSensorData
from ....envs.simulators.airsim.errands import ErrandReader
from ....envs.simulators.airsim.protocol.poses import FLIP, to_euler_angles, to_rotation_matrix
from .pilot import ControlOutput, Pilot, Senses
from .vehicle import MissionUpdate, SensorCapture

_CAPTURE_ATTEMPTS = 3  # AirSim occasionally returns an empty image
_BRAKING_S = 2.5  # the time to stop from full speed


class AirSimVehicle:
    def __init__(
        self,
        client: AirSimClient,
        pilot: Pilot,
        name: str | None = None,
        ground_altitude: float | None = None,
        origin: Sequence[float] = (0, 0, 0),
        reads_assignments: bool = True,
    ) -> None:
        """`origin` is as `airsim.origin`. `reads_assignments` enables the goals that `scenario referee` publishes."""
        if pilot.bundle.action.mode == ControlMode.MOTOR and (count := len(pilot.bundle.site.vehicle.rotors)) != 4:
            raise SkysweepError(f"action: AirSim takes motor commands for 4 rotors, got a vehicle with {count}")
        self._client, self._bundle, self._sensors = client, pilot.bundle, pilot.sensors
        self.name = _choose_vehicle(client, pilot.bundle.uav, name)
        default_ground = client.settings.OriginGeopoint.Altitude - origin[2]
        self._ground = default_ground if ground_altitude is None else ground_altitude
        self._spawn = FLIP * (np.array(client.settings.vehicle(self.name).position) - origin)
        self._reader = SensorReader(client, [self.name], pilot.sensors)
        self.advice = self._reader.advice
        uses_assignments = self._bundle.needs_goal or self._bundle.is_stateful or not self._bundle.faces_north
        self._goal_reader = ErrandReader(client, self.name) if reads_assignments and uses_assignments else None
        self._episode: int | None = None
        self._heading = 0.0 if self._bundle.faces_north else None  # to hold, where the action does not turn
        self._altitude, self._braked = math.nan, False
        self._pending_call: Call | None = None
        self._last_frame_ns: int | None = None

    def acquire_control(self) -> None:
        self._client.take_control([self.name])

    def read_clock(self) -> float:
        reading = self._client.call("getBarometerData", "", self.name)
        self._altitude = reading["altitude"] - self._ground
        return reading["time_stamp"] / 1e9

    def wait_for(self, duration_s: float) -> None:
        time.sleep(duration_s / self._client.settings.clock_speed)

    def poll_mission(self) -> MissionUpdate:
        if was_reset := not self._client.call("isApiControlEnabled", self.name):
            self.acquire_control()
            self._braked, self._heading = False, 0.0 if self._bundle.faces_north else None
        assignment = self._goal_reader.read() if self._goal_reader else None
        if assignment is None or not assignment.episode:
            self._episode = None
            return MissionUpdate(is_new_episode=was_reset, is_waiting=assignment is not None)
        if is_new := assignment.episode != self._episode:
            self._episode, self._heading = assignment.episode, 0.0 if self._bundle.faces_north else assignment.heading
        return MissionUpdate(assignment.goal, was_reset or is_new)

    def read_sensors(self, timeout_s: float) -> SensorCapture | None:
        requested_at = received_at = time.perf_counter()
        captures = {}
        if self._sensors.cameras:
            if (result := self._capture_images(timeout_s / self._client.settings.clock_speed)) is None:
                return None
            captures[self.name], requested_at, received_at = result
        states = self._reader.states() if self._bundle.needs_motion else None
        sensed = self._reader.read(states, captures).get(self.name, VehicleSensorData())
        heading = self._read_heading(sensed)
        self._heading = heading if self._heading is None and math.isfinite(heading) else self._heading
        position = None if sensed.position is None else sensed.position + self._spawn
        return SensorCapture(
            Senses(sensed.values, self._altitude, heading, sensed.motion, position), requested_at, received_at
        )

    def send_command(self, output: ControlOutput, timeout_s: float) -> None:
        """The firmware holds the position if no other command follows within `timeout_s`."""
        setpoint = output.to_setpoint()
        if self._heading is None:  # no heading to hold is known yet
            setpoint = np.nan_to_num(setpoint)
        self._client.start_command(self.name, output.mode, setpoint, timeout_s, self._heading or 0.0)
        self._braked = False

    def hold_position(self) -> None:
        """Brake once and let the command expire: a zero velocity drifts in wind, and the firmware's hold does not."""
        if not self._braked:
            self.send_command(
                ControlOutput(np.zeros(3), yaw_rate_dps=0.0 if self._bundle.action.turns else None), _BRAKING_S
            )
            self._braked = True

    def close(self) -> None:
        self._reader.close()
        self._client.call("ping")

    def _read_heading(self, sensed: VehicleSensorData) -> float:
        if sensed.motion is not None:
            return float(sensed.motion[ATTITUDE + 2])
        if not self._bundle.needs_heading:
            return math.nan
        return to_euler_angles(to_rotation_matrix(self._client.call("getImuData", "", self.name)["orientation"]))[2]

    def _capture_images(self, timeout_s: float) -> tuple[CameraCapture, float, float] | None:
        """Return a capture with its request and arrival times, or None if it is late, empty or repeated."""
        deadline, cameras = time.perf_counter() + timeout_s, self._reader.cameras
        # A hung request blocks one of AirSim's few RPC threads, which commands need too, so only one may be pending.
        if self._pending_call and not self._pending_call.wait(timeout_s):
            return None
        for _ in range(_CAPTURE_ATTEMPTS):
            self._reader.aim_cameras()
            requested_at = time.perf_counter()
            self._pending_call = call = cameras.request([self.name])[0]
            if not call.wait(deadline - requested_at):
                return None
            received_at, self._pending_call = time.perf_counter(), None
            try:
                capture = cameras.decode_capture(self.name, call)
            except RpcError:
                continue
            if capture and capture.time_ns != self._last_frame_ns:
                self._last_frame_ns = capture.time_ns
                return capture, requested_at, received_at
        return None


def _choose_vehicle(client: AirSimClient, uav: int, name: str | None) -> str:
    names = client.vehicles()
    if name in names or (name is None and uav < len(names)):
        return name or names[uav]
    expected = f"vehicle '{name}'" if name else f"vehicle for uav_{uav}"
    raise SkysweepError(f"AirSim at {client.address} has no {expected}; give --vehicle one of {', '.join(names)}")
