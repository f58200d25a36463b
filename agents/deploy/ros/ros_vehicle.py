"""The `Vehicle` behind ROS topics, for `fly --ros`."""

import math
import time
from collections.abc import Callable

import numpy as np
from sensor_msgs.msg import Imu

from ....core.arrays import FloatArray
from ....envs.config.control_mode import ControlMode
from ....envs.readings import ATTITUDE
from ..onboard.pilot import ControlOutput, Pilot, Senses
from ..onboard.sensor_input import SensorOptions, UnusableInputError
from ..onboard.vehicle import ChangeLogger, EpisodeTracker, MissionUpdate, SensorCapture
from . import message_conversion
from .node import POLL_S, ControlInterface, RosNode, TopicBuffer
from .ros_sensors import RosSensors

_HEADING_GAIN = 2.0  # yaw rate per heading error, in 1/s


class RosVehicle:
    def __init__(
        self, link: RosNode, pilot: Pilot, options: SensorOptions, ground_altitude: float, log: Callable[[str], object]
    ) -> None:
        self._link, self._bundle, self._max_age_s = link, pilot.bundle, options.max_age_s
        self.name, self._ground = link.node.get_fully_qualified_name(), np.array([0, 0, ground_altitude])
        self._control = ControlInterface(link, pilot.bundle.action.mode)
        self._sensors = RosSensors(link, pilot.sensors, options, log)
        self._imu = link.subscribe(Imu, message_conversion.IMU) if pilot.bundle.may_read_imu else None
        self._log_once, self._episodes, self._heading = ChangeLogger(log), EpisodeTracker(pilot.bundle), math.nan
        self._odometry_problem: str | None = None

    @property
    def _inputs(self) -> list[TopicBuffer]:
        imu = [self._imu] if self._imu and self._bundle.needs_imu else []
        return [self._control.odometry, *self._sensors.inputs, *imu]

    def acquire_control(self) -> None:
        """Arming and the flight mode are left to the operator."""
        self._log_once(f"listening to {', '.join(source.topic for source in self._inputs)}")

    def read_clock(self) -> float | None:
        return self._link.now() or None

    def wait_for(self, duration_s: float) -> None:
        self._link.run_callback(min(duration_s, POLL_S))

    def poll_mission(self) -> MissionUpdate:
        self._link.wait_for_inputs(self._inputs, self._bundle.step_s)
        self._odometry_problem = self._control.find_odometry_problem(self._max_age_s, self._bundle.step_s)
        goal, goal_problem = self._control.read_goal() if self._bundle.needs_goal else (None, None)
        if problem := goal_problem or self._odometry_problem:
            self._log_once(problem)
        has_jumped = (odometry := self._control.odometry.message) is not None and self._episodes.detect_jump(
            message_conversion.get_stamp_s(odometry), message_conversion.read_position(odometry.pose.pose)
        )
        return MissionUpdate(None if goal is None else goal - self._ground, has_jumped)

    def read_sensors(self, timeout_s: float) -> SensorCapture | None:
        started_at = time.perf_counter()
        try:
            if problem := self._odometry_problem or self._link.find_stale_input(self._inputs, self._max_age_s):
                raise UnusableInputError(problem)
            raw = self._sensors.read_raw(self._get_attitude)
        except UnusableInputError as error:
            self._log_once(str(error))
            return None
        self._log_once.clear()
        imu = self._imu.message if self._imu and not self._link.find_stale_input([self._imu], self._max_age_s) else None
        odometry = self._control.odometry.message
        motion = message_conversion.read_motion(odometry, imu)
        position = message_conversion.read_position(odometry.pose.pose) - self._ground
        self._heading = motion[ATTITUDE + 2]
        self._episodes.observe_heading(self._heading)
        return SensorCapture(Senses(raw, position[2], self._heading, motion, position), started_at, started_at)

    def send_command(self, output: ControlOutput, timeout_s: float) -> None:
        if output.mode == ControlMode.VELOCITY:
            rate_dps = self._compute_holding_rate_dps() if output.yaw_rate_dps is None else output.yaw_rate_dps
            self._control.send_velocity(output.velocity, rate_dps, timeout_s)
        else:  # only an attitude's yaw rate can be NaN
            setpoint = np.nan_to_num(output.to_setpoint(), nan=math.radians(self._compute_holding_rate_dps()))
            self._control.send_setpoint(setpoint, timeout_s)

    def hold_position(self) -> None:
        self._control.stop()

    def close(self) -> None:
        self._control.close()

    def _compute_holding_rate_dps(self) -> float:
        """The command messages have no heading field, so a yaw rate holds the heading."""
        error_deg = math.degrees(math.remainder(self._episodes.held_heading - self._heading, math.tau))
        max_rate_dps = self._bundle.site.uavs.max_yaw_rate_dps
        return float(np.nan_to_num(np.clip(_HEADING_GAIN * error_deg, -max_rate_dps, max_rate_dps)))

    def _get_attitude(self, age_s: float) -> FloatArray:
        odometry = self._control.odometry.find_nearest(self._link.now() - age_s)
        return message_conversion.read_motion(odometry)[ATTITUDE : ATTITUDE + 3]
