"""Actions below the velocity loop. A thrust value of -1 is none, 0 the nominal hover thrust, and 1 the maximum."""

import math
from typing import ClassVar

from pydantic import Field

from ...core.arrays import Array, clip, get_constant, get_namespace
from ..config.control_mode import ControlMode
from ..config.scene_config import Site
from ..config.specs import Spec
from ..config.vehicle_config import MAX_ROTORS
from .base import Action, Command, OwnState


class _LowLevelAction(Action):
    @property
    def needs_heading(self) -> bool:
        return False

    @property
    def needs_motion(self) -> bool:
        return type(self).compute_command.__module__ != __name__

    def spec(self) -> Spec:
        return Spec((4,), low=-1, high=1)

    def _scale_setpoint(self, action: Array, limits: tuple[float, float, float], site: Site) -> Command:
        scaled, thrust = action[..., :3] * get_constant(limits, action), action[..., 3:]
        setpoint = get_namespace(action).concat([scaled, _map_thrust(thrust, site.vehicle.hover_thrust)], axis=-1)
        return Command(mode=self.mode, setpoint=setpoint)


class AttitudeAction(_LowLevelAction):
    """Roll and pitch up to the controller's `max_tilt_deg`, a yaw rate up to `uavs.max_yaw_rate_dps`, and thrust."""

    supports_tensors: ClassVar[bool] = True

    @property
    def mode(self) -> ControlMode:
        return ControlMode.ATTITUDE

    def compute_command(self, action: Array, own: OwnState, site: Site) -> Command:
        max_tilt = math.radians(site.vehicle.controller.max_tilt_deg)
        return self._scale_setpoint(action, (max_tilt, max_tilt, math.radians(site.uavs.max_yaw_rate_dps)), site)


class BodyRateAction(_LowLevelAction):
    """Roll, pitch and yaw rates up to the controller's `max_rate_rad_s`, and thrust."""

    supports_tensors: ClassVar[bool] = True

    @property
    def mode(self) -> ControlMode:
        return ControlMode.BODY_RATE

    def compute_command(self, action: Array, own: OwnState, site: Site) -> Command:
        return self._scale_setpoint(action, site.vehicle.controller.max_rate_rad_s, site)


class MotorAction(_LowLevelAction):
    """One thrust value for each motor, in the order of `vehicle.rotors`."""

    supports_tensors: ClassVar[bool] = True

    rotors: int = Field(4, ge=4, le=MAX_ROTORS)
    """The vehicle's rotor count."""

    @property
    def mode(self) -> ControlMode:
        return ControlMode.MOTOR

    def spec(self) -> Spec:
        return Spec((self.rotors,), low=-1, high=1)

    def check(self, site: Site) -> None:
        super().check(site)
        if self.rotors != (rotor_count := len(site.vehicle.rotors)):
            raise ValueError(f"action.rotors: expected the vehicle's rotor count {rotor_count}, got {self.rotors}")

    def compute_command(self, action: Array, own: OwnState, site: Site) -> Command:
        return Command(mode=self.mode, setpoint=_map_thrust(action, site.vehicle.hover_command))


def _map_thrust(action: Array, hover: float) -> Array:
    """Map -1, 0 and 1 to 0, `hover` and 1, linearly in between."""
    return hover + hover * clip(action, None, 0.0) + (1 - hover) * clip(action, 0.0)
