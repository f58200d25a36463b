"""Setpoints of each ControlMode as MAVLink messages, in the forms that both ArduCopter and PX4 accept."""

import math
from collections.abc import Sequence

from ...core.errors import SkysweepError
from ...core.extras import require_extra
from ..config.control_mode import ControlMode
from .autopilot import ATTITUDE, Autopilot

with require_extra("autopilot"):
    from pymavlink.dialects.v20 import common as mavlink
    from pymavlink.quaternion import QuaternionBase

CONTROL_MODES = frozenset([ControlMode.VELOCITY, ControlMode.ATTITUDE, ControlMode.BODY_RATE])
THRUST_OPTION = 1 << 3  # of ArduCopter's GUID_OPTIONS; without it, the thrust field is read as a climb rate
_VELOCITY_ONLY = 0b111_000_111  # ignore the position and the acceleration
_IGNORE_YAW, _IGNORE_YAW_RATE = (
    mavlink.POSITION_TARGET_TYPEMASK_YAW_IGNORE,
    mavlink.POSITION_TARGET_TYPEMASK_YAW_RATE_IGNORE,
)
# ArduCopter rejects a subset of the three rates, and PX4 tracks the rates if it gets them beside an attitude.
_ATTITUDE_ONLY, _RATES_ONLY = 0b111, mavlink.ATTITUDE_TARGET_TYPEMASK_ATTITUDE_IGNORE
_MAX_YAW_LEAD_RAD = 0.8  # of the integrated yaw setpoint over the measured yaw


class SetpointSender:
    """`hover_thrust` is the thrust fraction at which the policy's vehicle hovered in training."""

    def __init__(self, autopilot: Autopilot, hover_thrust: float) -> None:
        self._autopilot, self._hover_thrust = autopilot, hover_thrust
        self._yaw_target: tuple[float, float] | None = None  # the time and the yaw of the last attitude setpoint

    def list_required_parameters(self, mode: ControlMode) -> list[str]:
        """Return the parameters that must be in `Autopilot.parameters` before a setpoint of `mode` is sent."""
        if mode == ControlMode.VELOCITY:
            return []
        return ["MPC_THR_HOVER"] if self._autopilot.is_px4 else ["MOT_THST_HOVER", "GUID_OPTIONS", "ATC_ANGLE_BOOST"]

    def check_parameters(self, mode: ControlMode) -> None:
        if mode == ControlMode.VELOCITY or self._autopilot.is_px4:
            return
        if not (options := int(self._autopilot.parameters["GUID_OPTIONS"])) & THRUST_OPTION:
            raise SkysweepError(
                f"GUID_OPTIONS is {options}, so ArduCopter would read a thrust as a climb rate; expected "
                f"{options | THRUST_OPTION} for {mode.name.lower()} commands"
            )

    def send_setpoint(self, mode: ControlMode, setpoint: Sequence[float], heading: float = math.nan) -> None:
        """If the setpoint's yaw rate is NaN, hold `heading`, or stop turning if that is NaN too."""
        if mode == ControlMode.VELOCITY:
            self._yaw_target = None
            self._send_velocity(setpoint, heading)
        elif mode == ControlMode.ATTITUDE:
            roll, pitch, yaw_rate, thrust = setpoint
            attitude = list(QuaternionBase([roll, pitch, self._advance_yaw(yaw_rate, heading)]).q)
            self._send_attitude_target(_ATTITUDE_ONLY, attitude, (0, 0, 0), thrust)
        else:
            self._send_attitude_target(_RATES_ONLY, (1, 0, 0, 0), setpoint[:3], setpoint[3])

    def _send_velocity(self, setpoint: Sequence[float], heading: float) -> None:
        north, east, up, yaw_rate = setpoint
        if math.isnan(yaw_rate) and not math.isnan(heading):
            mask, yaw_fields = _IGNORE_YAW_RATE, (heading, 0.0)
        else:  # with both ignored, ArduCopter would turn towards the direction of flight
            mask, yaw_fields = _IGNORE_YAW, (0.0, 0.0 if math.isnan(yaw_rate) else yaw_rate)
        header = 0, *self._autopilot.target, mavlink.MAV_FRAME_LOCAL_NED, _VELOCITY_ONLY | mask
        self._autopilot.encoder.set_position_target_local_ned_send(
            *header, 0, 0, 0, north, east, -up, 0, 0, 0, *yaw_fields
        )

    def _advance_yaw(self, yaw_rate: float, heading: float) -> float:
        """Integrate `yaw_rate` over the autopilot's time since the last call, and return the yaw setpoint."""
        attitude = self._autopilot.messages[ATTITUDE]
        now_s = attitude.time_boot_ms / 1000
        last_s, yaw = self._yaw_target or (now_s, attitude.yaw)
        if math.isnan(yaw_rate):
            yaw = yaw if math.isnan(heading) else heading
        else:
            lead = math.remainder(yaw - attitude.yaw, math.tau) + yaw_rate * (now_s - last_s)
            yaw = attitude.yaw + min(max(lead, -_MAX_YAW_LEAD_RAD), _MAX_YAW_LEAD_RAD)
        self._yaw_target = now_s, yaw
        return yaw

    def _send_attitude_target(
        self, mask: int, attitude: Sequence[float], rates: Sequence[float], thrust: float
    ) -> None:
        """The thrust is scaled so that hover in training is hover by the autopilot's parameter."""
        autopilot, parameters = self._autopilot, self._autopilot.parameters
        thrust *= parameters["MPC_THR_HOVER" if autopilot.is_px4 else "MOT_THST_HOVER"] / self._hover_thrust
        if not autopilot.is_px4 and parameters["ATC_ANGLE_BOOST"]:  # ArduCopter divides by the cosine of the tilt
            measured = autopilot.messages[ATTITUDE]
            thrust *= max(math.cos(measured.roll) * math.cos(measured.pitch), 0.1)
        autopilot.encoder.set_attitude_target_send(0, *autopilot.target, mask, attitude, *rates, min(thrust, 1.0))
