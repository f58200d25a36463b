"""The `Vehicle` that takes its state from an autopilot and sends it setpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.errors import SkysweepError
from ....envs.config.control_mode import ControlMode
from ....envs.mavlink.autopilot import ATTITUDE, IMU, POSITION
from ....envs.readings import ATTITUDE as ATTITUDE_COLUMN
from ..onboard.bundle import Bundle
from ..onboard.pilot import ControlOutput, Senses
from ..onboard.sensor_input import SensorSource, UnusableInputError
from ..onboard.vehicle import ChangeLogger, EpisodeTracker, MissionUpdate, SensorCapture
from .link import STOP, AutopilotLink

_POLL_S = 0.05
_MIN_STREAM_HZ, _MAX_STREAM_HZ = 20.0, 100.0
_REQUEST_INTERVAL_S = 1.0
_TAKEOFF_SPEED_MPS, _TAKEOFF_TOLERANCE_M = 1.0, 0.5


@dataclass(frozen=True)
class MavlinkOptions:
    system_id: int | None = None
    origin: tuple[float, ...] = (0, 0, 0)  # the scenario's, as north, east and up in the autopilot's local frame
    max_age_s: float = 0.5
    takeoff_m: float | None = None  # if set, change mode, arm and climb this far, once


class MavlinkVehicle:
    def __init__(
        self,
        connection: Any,
        bundle: Bundle,
        sensors: SensorSource | None,
        options: MavlinkOptions,
        log: Callable[[str], object],
    ) -> None:
        self.name, self._bundle, self._sensors, self._options = connection.address, bundle, sensors, options
        self._log_once, self._episodes = ChangeLogger(log), EpisodeTracker(bundle)
        rate_hz = min(max(4 / bundle.step_s, _MIN_STREAM_HZ), _MAX_STREAM_HZ)
        rates = dict.fromkeys([ATTITUDE, POSITION, *[IMU] * bundle.may_read_imu], rate_hz)
        hover_thrust = bundle.site.vehicle.hover_thrust
        self._link = AutopilotLink(connection, options.system_id, rates, hover_thrust, options.max_age_s)
        self._autopilot = self._link.autopilot
        self._is_takeoff_pending = options.takeoff_m is not None
        self._takeoff_target_m: float | None = None
        self._has_entered_mode = self._has_armed = False
        self._requested_at = -math.inf

    def acquire_control(self) -> None:
        """Control is handed over by the operator, or by `takeoff_m`."""

    def read_clock(self) -> float | None:
        with self._link.lock:
            self._link.raise_if_failed()
            if problem := self._link.find_stale_stream():
                self._log_once(problem)
            return self._link.time_s

    def wait_for(self, duration_s: float) -> None:
        with self._link.lock:
            self._link.lock.wait(min(duration_s, _POLL_S))

    def poll_mission(self) -> MissionUpdate:
        with self._link.lock:
            autopilot = self._autopilot
            if not autopilot.is_connected or POSITION not in autopilot.messages or not self._load_parameters():
                return MissionUpdate(is_waiting=True)
            if self._is_takeoff_pending:
                self._advance_takeoff()
            if self._is_takeoff_pending or not self._link.is_engaged:
                self._log_once(f"waiting until the UAV is armed, airborne and in {autopilot.external_mode_name} mode")
                self._episodes.held_heading = math.nan
                return MissionUpdate(is_waiting=True)
            time_s = autopilot.messages[POSITION].time_boot_ms / 1000
            return MissionUpdate(is_new_episode=self._episodes.detect_jump(time_s, autopilot.position))

    def read_sensors(self, timeout_s: float) -> SensorCapture | None:
        requested_at = time.perf_counter()
        try:
            raw = self._sensors.read_raw(self._link.get_attitude) if self._sensors else {}
            with self._link.lock:
                if problem := self._link.find_stale_stream():
                    raise UnusableInputError(problem)
                motion, position = self._autopilot.motion, self._autopilot.position - self._options.origin
        except UnusableInputError as error:
            self._log_once(str(error))
            return None
        self._log_once.clear()
        self._episodes.observe_heading(heading := motion[ATTITUDE_COLUMN + 2])
        return SensorCapture(Senses(raw, position[2], heading, motion, position), requested_at, requested_at)

    def send_command(self, output: ControlOutput, timeout_s: float) -> None:
        self._link.set_command(output.mode, output.to_setpoint().tolist(), self._episodes.held_heading, timeout_s)

    def hold_position(self) -> None:
        if not self._is_takeoff_pending:
            self._link.set_command(ControlMode.VELOCITY, STOP)

    def close(self) -> None:
        self._link.close()

    def _is_request_due(self) -> bool:
        if is_due := time.monotonic() - self._requested_at > _REQUEST_INTERVAL_S:
            self._requested_at = time.monotonic()
        return is_due

    def _load_parameters(self) -> bool:
        """Request the parameters that scale a thrust. Return whether all have arrived."""
        sender, mode = self._link.sender, self._bundle.action.mode
        missing = [name for name in sender.list_required_parameters(mode) if name not in self._autopilot.parameters]
        if not missing:
            sender.check_parameters(mode)
        elif self._is_request_due():
            self._log_once(f"reading the parameters {', '.join(missing)}")
            self._autopilot.request_parameters(missing)
        return not missing

    def _advance_takeoff(self) -> None:
        """Request the next of mode, arming and climb. A step that the operator undoes is never requested again."""
        autopilot, climb_m = self._autopilot, self._options.takeoff_m or 0
        if self._takeoff_target_m is None:
            if autopilot.is_armed and autopilot.is_airborne:
                raise SkysweepError("--takeoff: the UAV is already flying; expected it on the ground")
            self._takeoff_target_m = autopilot.position[2] + climb_m
        for text in autopilot.status_texts:
            self._log_once(f"autopilot: {text}")
        is_in_mode, is_armed = autopilot.is_in_external_mode, autopilot.is_armed
        is_aborted = (self._has_entered_mode and not is_in_mode) or (self._has_armed and not is_armed)
        self._has_entered_mode |= is_in_mode
        self._has_armed |= is_armed
        has_climbed = autopilot.position[2] > self._takeoff_target_m - _TAKEOFF_TOLERANCE_M
        if is_aborted or (has_climbed and self._link.is_engaged):
            self._is_takeoff_pending = False
        elif is_in_mode and is_armed and autopilot.is_px4:
            climb = np.clip(self._takeoff_target_m - autopilot.position[2], -_TAKEOFF_SPEED_MPS, _TAKEOFF_SPEED_MPS)
            self._link.set_command(ControlMode.VELOCITY, (0, 0, climb, 0), timeout_s=2 * self._bundle.step_s)
        elif self._is_request_due():
            if not is_in_mode:
                autopilot.request_external_mode()
            elif not is_armed:
                autopilot.request_arming()
            else:
                autopilot.request_takeoff(climb_m)
