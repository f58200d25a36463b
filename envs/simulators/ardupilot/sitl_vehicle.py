"""One UAV's rigid body in lockstep with its SITL.

The autopilot's estimator cannot follow a jump, so the UAV is never moved in the autopilot's frame. A reset brakes it
to a hover and then shifts and rotates the scenario's frame against the autopilot's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ....core.arrays import FloatArray
from ...config.control_mode import ControlMode
from ...config.scene_config import WindConfig
from ...config.vehicle_config import GRAVITY
from ...dynamics import columns as col
from ...dynamics.fleet import Fleet
from ...geometry.transforms import to_world
from ...layouts.layout import Layout
from ...mavlink.autopilot import ATTITUDE, LANDED_STATE, POSITION, Autopilot
from ...mavlink.setpoints import THRUST_OPTION, SetpointSender
from .airframe import Airframe
from .config import ArduPilotConfig
from .process import SitlError, SitlProcess

_TAKEOFF_ALTITUDE_M = 3.0
_START_TIMEOUT_S, _SETTLE_TIMEOUT_S = 120, 20  # of simulated time
_POLL_S = 0.25
_HOVER_SPEED_MPS, _HOVER_RATE_RAD_S = 0.15, 0.1
_MAX_OFFSET_M = (20_000, 20_000, 300)  # further from the origin, the magnetic field and the air density differ
_STOP = (0.0, 0.0, 0.0, 0.0)
_MOTOR_MODE, _FLYING = np.array([ControlMode.MOTOR], np.int64), np.ones((1, 1), bool)
_COMMON_PARAMETERS = {
    "GUID_OPTIONS": THRUST_OPTION,
    # Sensors count as calibrated once their offsets are not zero.
    **{
        f"COMPASS_OFS{compass}_{axis}": offset
        for compass in ("", "2", "3")
        for axis, offset in zip("XYZ", (5, 13, -18), strict=True)
    },
}


class SitlVehicle:
    """Starts SITL, arms it and takes off. Its methods raise `SitlError` if the autopilot fails."""

    def __init__(self, config: ArduPilotConfig, airframe: Airframe, wind: WindConfig, layout: Layout) -> None:
        """`layout` is one UAV's, as for `reset`."""
        self._frame_s, self._outputs = 1 / config.physics_hz, airframe.outputs
        self._fleet = Fleet(1, 1, self._frame_s, [airframe.vehicle], wind)
        self.state: FloatArray = self._fleet.state[0, 0]  # in the scenario's frame; see `dynamics.columns`
        self._motors = np.zeros((1, 1, len(airframe.outputs)))
        self._frame_count, self._is_on_ground = 0, True
        self._rotation, self._offset = 0.0, np.zeros(3)  # from the scenario's frame to the autopilot's
        self._held_heading = 0.0
        self.on_telemetry: Callable[[bytes], object] | None = None  # receives a copy of the autopilot's MAVLink data
        logging = {} if config.log_directory else {"LOG_BACKEND_TYPE": 0}
        self.process = SitlProcess(config, _COMMON_PARAMETERS | airframe.parameters | logging | config.parameters)
        self.autopilot = Autopilot(self.process.send_mavlink)
        self._sender = SetpointSender(self.autopilot, airframe.vehicle.hover_thrust)
        try:
            self._fleet.reset(0, replace(layout, starts=np.zeros((1, 3)), headings=None, wind_mps=(0, 0, 0)))
            self._start_flight()
        except BaseException:
            self.close()
            raise

    @property
    def is_usable(self) -> bool:
        """Whether the autopilot is still in control, and near enough to its origin for another episode."""
        is_near = (np.abs(self.to_autopilot_frame(self.state[: col.VELOCITY])) < _MAX_OFFSET_M).all()
        return bool(is_near) and self.autopilot.is_armed and self.autopilot.is_in_external_mode

    def to_autopilot_frame(self, position: FloatArray) -> FloatArray:
        return to_world(position, np.float64(self._rotation)) + self._offset

    def reset(self, layout: Layout) -> None:
        """Hover at the start of `layout`, which has one UAV, with its vehicle parameters and wind."""
        before = self.state.copy()
        self._fleet.reset(0, layout)
        start = self.state.copy()
        self.state[:] = before
        self._move_frame(start[: col.VELOCITY], start[col.YAW])
        self._wait_until(self._is_hovering, self._send_stop_setpoint, _SETTLE_TIMEOUT_S, is_required=False)
        self._move_frame(start[: col.VELOCITY], start[col.YAW])
        self._held_heading, self.state[col.STEP_COUNT] = start[col.YAW], 1  # gusts follow the step count

    def send_setpoint(self, mode: ControlMode, setpoint: Sequence[float]) -> None:
        if mode == ControlMode.VELOCITY:
            setpoint = [*to_world(np.array(setpoint[:3], float), np.float64(self._rotation)), setpoint[3]]
        heading = math.remainder(self._held_heading + self._rotation, math.tau)
        self._sender.send_setpoint(mode, setpoint, heading)

    def advance(self, frame_count: int) -> None:
        """Exchange `frame_count` frames of motor commands and sensor data, then read the telemetry."""
        state, motors, process = self.state, self._motors[0, 0], self.process
        cosine, sine = math.cos(self._rotation), math.sin(self._rotation)
        north_m, east_m, up_m = self._offset.tolist()
        for _ in range(frame_count):
            pulses = process.receive_servos()
            motors[:] = [(pulses[output] - 1000) / 1000 for output in self._outputs]
            self._fleet.control(_MOTOR_MODE, self._motors, _FLYING)
            if self._is_on_ground:
                self._apply_ground_contact()
            self._frame_count += 1
            x, y, z, u, v, w, roll, pitch, yaw, *imu = state[: col.SENSED_COLUMNS].tolist()
            position = cosine * x - sine * y + north_m, sine * x + cosine * y + east_m, -z - up_m
            velocity = cosine * u - sine * v, sine * u + cosine * v, -w
            time_s = self._frame_count * self._frame_s
            process.send_sensors((time_s, *imu, *position, *velocity, roll, pitch, yaw + self._rotation))
        for data in process.iter_telemetry():
            self.autopilot.receive(data)
            if self.on_telemetry:
                self.on_telemetry(data)

    def close(self) -> None:
        self.process.close()

    def _start_flight(self) -> None:
        autopilot = self.autopilot
        self._wait_until(lambda: autopilot.is_connected, autopilot.send_heartbeat, _START_TIMEOUT_S)
        self._wait_until(lambda: POSITION in autopilot.messages, self._request_telemetry, _START_TIMEOUT_S)
        self._wait_until(lambda: autopilot.is_in_external_mode, autopilot.request_external_mode, _START_TIMEOUT_S)
        self._wait_until(lambda: autopilot.is_armed, autopilot.request_arming, _START_TIMEOUT_S)
        self._wait_until(
            lambda: autopilot.is_airborne, lambda: autopilot.request_takeoff(_TAKEOFF_ALTITUDE_M), _START_TIMEOUT_S
        )
        self._is_on_ground = False
        names = self._sender.list_required_parameters(ControlMode.ATTITUDE)
        self._wait_until(
            lambda: autopilot.parameters.keys() >= set(names), lambda: autopilot.request_parameters(names), 5
        )
        autopilot.request_stream(ATTITUDE, 50)

    def _request_telemetry(self) -> None:
        for message_type in (LANDED_STATE, ATTITUDE, POSITION):
            if message_type not in self.autopilot.messages:
                self.autopilot.request_stream(message_type, 2)

    def _wait_until(
        self, condition: Callable[[], bool], request: Callable[[], None], timeout_s: float, is_required: bool = True
    ) -> None:
        """Repeat `request` and advance the simulation until `condition` holds."""
        for _ in range(round(timeout_s / _POLL_S)):
            if condition():
                return
            request()
            self.advance(round(_POLL_S / self._frame_s))
        if is_required:
            cause = "; ".join(dict.fromkeys(self.autopilot.status_texts)) or "no warning"
            raise SitlError(f"ArduCopter did not take off within {timeout_s} simulated seconds; it reported: {cause}")

    def _send_stop_setpoint(self) -> None:
        self.send_setpoint(ControlMode.VELOCITY, _STOP)

    def _is_hovering(self) -> bool:
        speed, rate = (math.hypot(*self.state[column : column + 3]) for column in (col.VELOCITY, col.RATES))
        return speed < _HOVER_SPEED_MPS and rate < _HOVER_RATE_RAD_S

    def _move_frame(self, position: FloatArray, heading: float) -> None:
        """Give the UAV this pose in the scenario's frame, while its state in the autopilot's frame is unchanged."""
        state, before = self.state, self.to_autopilot_frame(self.state[: col.VELOCITY])
        turn = heading - state[col.YAW]
        state[col.VELOCITY : col.ROLL] = to_world(state[col.VELOCITY : col.ROLL], turn)
        state[: col.VELOCITY], state[col.YAW] = position, heading
        self._rotation = math.remainder(self._rotation - turn, math.tau)
        self._offset += before - self.to_autopilot_frame(position)

    def _apply_ground_contact(self) -> None:
        """Keep the UAV at rest at the origin until its thrust exceeds its weight."""
        state = self.state
        if state[col.POSITION + 2] <= 0:
            state[: col.SENSED_COLUMNS] = 0
            state[col.FORCE + 2] = -GRAVITY
