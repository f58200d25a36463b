"""RPC client for one AirSim server of any dialect. Depends only on msgpack, NumPy and pydantic."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from .....core.arrays import ByteArray, FloatArray
from ....config.control_mode import ControlMode
from ...pooled.instance import InstanceError
from ..protocol.messages import AIRSIM, ARGUMENTS, COLOSSEUM, COSYS, RESULTS, ProtocolVariant
from ..protocol.poses import FLIP, Struct, make_pose, make_vector
from ..protocol.settings_file import SettingsFile, parse_settings
from .rpc import Call, Connection

_LOW_LEVEL_METHODS = {
    ControlMode.ATTITUDE: "moveByRollPitchYawrateThrottle",
    ControlMode.BODY_RATE: "moveByAngleRatesThrottle",
    ControlMode.MOTOR: "moveByMotorPWMs",
}


def make_heading_mode(heading: float) -> Struct:
    """Return the yaw mode that holds `heading`, in radians. A yaw rate of 0 would let the heading drift."""
    return {"is_rate": False, "yaw_or_rate": math.degrees(heading)}


def make_yaw_rate_mode(rate_dps: float) -> Struct:
    return {"is_rate": True, "yaw_or_rate": float(rate_dps)}


class AirSimClient:
    """Arguments and results follow `protocol.messages`: AirSim 1.8's, without the `external` flag."""

    def __init__(self, address: str, timeout_s: float = 30) -> None:
        self.connection = Connection(address, timeout_s)
        self.address, self.dialect = address, AIRSIM
        try:
            self.dialect = self._detect_dialect()
        except BaseException:
            self.close()
            raise

    def _detect_dialect(self) -> ProtocolVariant:
        if self.call("getServerVersion") > 1:
            return COSYS
        return COLOSSEUM if isinstance(self.call("getHomeGeoPoint", ""), list) else AIRSIM

    @cached_property
    def settings(self) -> SettingsFile:
        """Return the settings that the server was started with."""
        return parse_settings(self.call("getSettingsString") or "{}", f"the settings of AirSim at {self.address}")

    def vehicles(self) -> list[str]:
        """Return the vehicle names in natural sort order (uav_2 before uav_10), which is the scenario's UAV order."""
        return sorted(self.call("listVehicles"), key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))

    def start_each(self, method: str, rows: Iterable[Sequence[Any]]) -> list[Call]:
        """Send one call for each row of arguments, without waiting."""
        dialect, kinds = self.dialect, ARGUMENTS[method]
        tail = dialect.trailing_arguments.get(method, ())
        encoded = [[*(dialect.encode(*pair) for pair in zip(kinds, row, strict=True)), *tail] for row in rows]
        return self.connection.send(method, encoded, partial(dialect.decode, RESULTS[method])) if encoded else []

    def start(self, method: str, *arguments: Any) -> Call:
        return self.start_each(method, [arguments])[0]

    def call_each(self, method: str, rows: Iterable[Sequence[Any]]) -> list[Any]:
        return [call.result() for call in self.start_each(method, rows)]

    def call(self, method: str, *arguments: Any) -> Any:
        return self.start(method, *arguments).result()

    def take_control(self, vehicles: Sequence[str]) -> None:
        """Enable API control and arm `vehicles`. Required after every `reset`; moves report success even without it."""
        self.call_each("enableApiControl", [(True, name) for name in vehicles])
        for name, armed in zip(vehicles, self.call_each("armDisarm", [(True, name) for name in vehicles]), strict=True):
            if not armed:
                raise InstanceError(f'{name} at {self.address} cannot be armed; set its "AllowAPIAlways": true')

    def move(
        self, velocities: Mapping[str, FloatArray], seconds: float, yaws: Mapping[str, Struct] | None = None
    ) -> list[Call]:
        """Start a (north, east, up) velocity command for each vehicle. `yaws` defaults to a heading of north.

        A move's call completes when `seconds` of simulated time have elapsed or a newer move replaces it.
        """
        rows = [
            (*(FLIP * velocity).tolist(), float(seconds), 0, (yaws or {}).get(name) or make_heading_mode(0), name)
            for name, velocity in velocities.items()
        ]
        return self.start_each("moveByVelocity", rows)

    def start_command(self, vehicle: str, mode: int, setpoint: FloatArray, seconds: float, heading: float = 0) -> Call:
        """Start a move with a `setpoint` of the `ControlMode` `mode`. A yaw rate of NaN holds `heading`, in radians.

        The wire protocol has the signs of `ControlMode`; only AirSim's Python client negates pitch and yaw.
        """
        if mode == ControlMode.VELOCITY:
            yaw_mode = (
                make_heading_mode(heading) if math.isnan(setpoint[3]) else make_yaw_rate_mode(math.degrees(setpoint[3]))
            )
            return self.move({vehicle: setpoint[:3]}, seconds, {vehicle: yaw_mode})[0]
        method, values = _LOW_LEVEL_METHODS[ControlMode(mode)], [float(value) for value in setpoint[:4]]
        if mode == ControlMode.ATTITUDE and math.isnan(values[2]):
            method, values[2] = "moveByRollPitchYawThrottle", float(heading)
        return self.start(method, *values, float(seconds), vehicle)

    def teleport(
        self,
        positions: Mapping[str, FloatArray],
        headings: Mapping[str, float] | None = None,
        velocities: Mapping[str, FloatArray] | None = None,
        tilts: Mapping[str, FloatArray] | None = None,
    ) -> None:
        """Set each vehicle at a NED position relative to its spawn point, by default level and at rest.

        `velocities` are north, east and up, and `tilts` are roll and pitch. Send a move immediately afterwards, or the
        vehicle falls or returns to the position that it was holding.
        """
        zeros = dict.fromkeys(
            ("angular_velocity", "linear_acceleration", "angular_acceleration"), make_vector((0, 0, 0))
        )
        rows = []
        for name, position in positions.items():
            attitude = *(tilts[name] if tilts else (0, 0)), (headings or {}).get(name, 0)
            velocity = make_vector(FLIP * velocities[name] if velocities else (0, 0, 0))
            rows.append((make_pose(position, attitude) | {"linear_velocity": velocity} | zeros, True, name))
        self.call_each("simSetKinematics", rows)

    def reset_forces(self) -> None:
        """Restore the wind and the external force of the settings. AirSim's `reset` restores neither."""
        self.call("simSetWind", make_vector(self.settings.Wind.position))
        if self.dialect.has_external_force:
            self.call("simSetExtForce", make_vector(self.settings.ExternalForce.position))

    def decode_pixels(self, image: Struct) -> ByteArray | None:
        """Return an uncompressed image as (height, width, 3) RGB, or None if the capture failed."""
        height, width, data = image["height"], image["width"], image["image_data_uint8"]
        if min(height, width) <= 0 or len(data) != height * width * 3:
            return None
        frame = np.frombuffer(data, np.uint8).reshape(height, width, 3)
        return frame[..., ::-1] if self.dialect.bgr else frame

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
