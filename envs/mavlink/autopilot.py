"""One autopilot's state, decoded from its MAVLink messages, and the commands to it. The caller owns the transport."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...core.arrays import FloatArray
from ...core.errors import SkysweepError
from ...core.extras import require_extra
from ..config.vehicle_config import GRAVITY

with require_extra("autopilot"):
    from pymavlink.dialects.v20 import common as mavlink

HEARTBEAT, POSITION, ATTITUDE, IMU = "HEARTBEAT", "LOCAL_POSITION_NED", "ATTITUDE", "SCALED_IMU"
LANDED_STATE = "EXTENDED_SYS_STATE"
_ARDUCOPTER_GUIDED, _PX4_OFFBOARD = 4, 6
_FIRMWARES = mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, mavlink.MAV_AUTOPILOT_PX4
_MULTIROTOR_TYPES = (
    mavlink.MAV_TYPE_QUADROTOR,
    mavlink.MAV_TYPE_TRICOPTER,
    mavlink.MAV_TYPE_HEXAROTOR,
    mavlink.MAV_TYPE_OCTOROTOR,
    mavlink.MAV_TYPE_DECAROTOR,
    mavlink.MAV_TYPE_DODECAROTOR,
)


class Autopilot:
    """Follows the autopilot with `system_id`, or else the only one on the link. `write` sends one packet."""

    def __init__(self, write: Callable[[bytes], object], system_id: int | None = None) -> None:
        # With a ground station's system id, its heartbeats would mask the loss of the real ground station.
        self.encoder: Any = mavlink.MAVLink(
            SimpleNamespace(write=write), system_id or 1, mavlink.MAV_COMP_ID_ONBOARD_COMPUTER
        )
        self.encoder.robust_parsing = True
        self.system_id, self._is_selected = system_id, system_id is not None
        self.messages: dict[str, Any] = {}  # the latest of each type
        self.parameters: dict[str, float] = {}
        self.status_texts: deque[str] = deque(maxlen=8)

    def receive(self, data: bytes) -> list[Any]:
        """Decode `data`, update the state, and return this autopilot's messages."""
        messages = [message for message in self.encoder.parse_buffer(data) or () if self._accept_message(message)]
        for message in messages:
            self.messages[kind := message.get_type()] = message
            if kind == "PARAM_VALUE":
                self.parameters[message.param_id] = message.param_value
            elif kind == "STATUSTEXT" and message.severity <= mavlink.MAV_SEVERITY_WARNING:
                self.status_texts.append(message.text)
        return messages

    def _accept_message(self, message: Any) -> bool:
        if message.get_srcComponent() != mavlink.MAV_COMP_ID_AUTOPILOT1:
            return False
        source = message.get_srcSystem()
        if message.get_type() != HEARTBEAT or (self._is_selected and source != self.system_id):
            return source == self.system_id
        if message.autopilot == mavlink.MAV_AUTOPILOT_INVALID:
            return False
        if self.system_id not in (None, source):
            raise SkysweepError(f"the link has systems {self.system_id} and {source}; select one with --vehicle")
        if message.autopilot not in _FIRMWARES or message.type not in _MULTIROTOR_TYPES:
            raise SkysweepError(
                f"system {source} reports MAV_AUTOPILOT {message.autopilot} and MAV_TYPE {message.type}; expected a "
                "multirotor under ArduPilot or PX4"
            )
        self.system_id = self.encoder.srcSystem = source
        return True

    @property
    def target(self) -> tuple[int, int]:
        return self.system_id or 0, mavlink.MAV_COMP_ID_AUTOPILOT1

    @property
    def is_connected(self) -> bool:
        """Whether a heartbeat has arrived. The properties below require one."""
        return HEARTBEAT in self.messages

    @property
    def is_px4(self) -> bool:
        return self.messages[HEARTBEAT].autopilot == mavlink.MAV_AUTOPILOT_PX4

    @property
    def is_armed(self) -> bool:
        return bool(self.messages[HEARTBEAT].base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)

    @property
    def external_mode_name(self) -> str:
        return "Offboard" if self.is_px4 else "GUIDED"

    @property
    def is_in_external_mode(self) -> bool:
        """Whether the flight mode is the one that accepts setpoints: GUIDED or Offboard."""
        mode = self.messages[HEARTBEAT].custom_mode
        return (mode >> 16) & 0xFF == _PX4_OFFBOARD if self.is_px4 else mode == _ARDUCOPTER_GUIDED

    @property
    def is_airborne(self) -> bool:
        """False on the ground, and during a take-off or landing, which a setpoint would interrupt."""
        state = self.messages.get(LANDED_STATE)
        return state is None or state.landed_state in (
            mavlink.MAV_LANDED_STATE_IN_AIR,
            mavlink.MAV_LANDED_STATE_UNDEFINED,
        )

    @property
    def position(self) -> FloatArray:
        """North, east and up from the autopilot's local origin."""
        message = self.messages[POSITION]
        return np.array([message.x, message.y, -message.z])

    @property
    def motion(self) -> FloatArray:
        """A row of `Reading.motion`. The specific force is NaN unless the IMU is streamed."""
        local, attitude, imu = self.messages[POSITION], self.messages[ATTITUDE], self.messages.get(IMU)
        force = np.array([imu.xacc, imu.yacc, imu.zacc] if imu else [math.nan] * 3) * (GRAVITY / 1000)
        angles = attitude.roll, attitude.pitch, attitude.yaw
        rates = attitude.rollspeed, attitude.pitchspeed, attitude.yawspeed
        return np.array([local.vx, local.vy, -local.vz, *angles, *rates, *force])

    def send_heartbeat(self) -> None:
        kind, state = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_STATE_ACTIVE
        self.encoder.heartbeat_send(kind, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, state)

    def request_stream(self, message_type: str, rate_hz: float) -> None:
        message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{message_type}")
        self._send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 1e6 / rate_hz)

    def request_parameters(self, names: Iterable[str]) -> None:
        for name in names:
            self.encoder.param_request_read_send(*self.target, name.encode(), -1)

    def request_external_mode(self) -> None:
        mode = _PX4_OFFBOARD if self.is_px4 else _ARDUCOPTER_GUIDED
        self._send_command(mavlink.MAV_CMD_DO_SET_MODE, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, mode)

    def request_arming(self) -> None:
        """The autopilot's pre-arm checks apply."""
        self._send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)

    def request_takeoff(self, altitude_m: float) -> None:
        """Start ArduCopter's take-off in GUIDED. PX4 takes off in Offboard on a climb setpoint."""
        self._send_command(mavlink.MAV_CMD_NAV_TAKEOFF, 0, 0, 0, 0, 0, 0, altitude_m)

    def _send_command(self, command: int, *parameters: float) -> None:
        self.encoder.command_long_send(*self.target, command, 0, *parameters, *[0] * (7 - len(parameters)))
