"""The interface of an action: from a policy's output to a command. The same code runs in training and on board."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

from ...core.arrays import Array, clip, get_namespace
from ...core.components import Component
from ..config.control_mode import ControlMode
from ..config.scene_config import Site, UavConfig
from ..config.specs import Spec

_BAND_GAIN = 1.0  # m/s of climb allowed per metre from the altitude band's edge


@dataclass(frozen=True)
class Command:
    """A `velocity` with an optional yaw rate, or a `setpoint` at another `mode`."""

    velocity: Array = None  # (..., 3): north, east and up, in m/s
    yaw_rate_dps: Array | None = None  # (...), clockwise; None holds the heading
    mode: ControlMode = ControlMode.VELOCITY
    setpoint: Array = None  # (..., k), as ControlMode defines it

    def to_setpoint(self) -> Array:
        """Return the (..., k) setpoint of any mode, as `Fleet.control` takes it."""
        if self.mode != ControlMode.VELOCITY:
            return self.setpoint
        xp, north = get_namespace(self.velocity), self.velocity[..., 0]
        yaw_rate = xp.full_like(north, math.nan) if self.yaw_rate_dps is None else self.yaw_rate_dps * (math.pi / 180)
        return xp.concat([self.velocity, yaw_rate[..., None]], axis=-1)


class OwnState(Protocol):
    """A UAV's own state, with the same leading axes as its action."""

    @property
    def position(self) -> Array: ...  # (..., 3); on board only the altitude, unless the action `needs_position`

    @property
    def motion(self) -> Array: ...  # (..., 12), as `Reading.motion`

    @property
    def velocity(self) -> Array: ...  # (..., 3): north, east and up

    @property
    def yaw(self) -> Array: ...  # (...), radians clockwise from north


class Action(Component):
    """Subclass this for an action of your own. Define `spec`, and either `command` or `compute_command`."""

    supports_tensors: ClassVar[bool] = False
    """Set it in the class itself if its methods run on any array backend, so that it can stay on a GPU."""

    def model_post_init(self, context: Any, /) -> None:
        if type(self).command is Action.command and type(self).compute_command is Action.compute_command:
            raise ValueError(f"expected {type(self).__name__} to define `command` or `compute_command`")

    @property
    def mode(self) -> ControlMode:
        """The mode of its commands."""
        return ControlMode.VELOCITY

    @property
    def turns(self) -> bool:
        """Whether its commands can change the heading."""
        return self.mode != ControlMode.VELOCITY

    @property
    def needs_heading(self) -> bool:
        return True

    @property
    def needs_motion(self) -> bool:
        """Whether it reads `own.motion` or `own.velocity`."""
        return type(self).compute_command is not Action.compute_command

    @property
    def needs_position(self) -> bool:
        """Whether it reads more of `own.position` than the altitude."""
        return False

    @abstractmethod
    def spec(self) -> Spec:
        """Return the policy's output: a vector with values in -1..1, or a choice."""

    def check(self, site: Site) -> None:
        """Raise ValueError if the site's vehicle cannot take this action's commands."""
        if self.mode != ControlMode.VELOCITY and not site.vehicle.has_rigid_body:
            raise ValueError(
                f"action: the vehicle {site.vehicle.name!r} does not support {self.mode.name.lower()} commands; "
                "expected a rigid body, such as vehicle=airsim"
            )

    def command(self, action: Array, yaw: Array, uavs: UavConfig) -> Command:
        """Return the command for actions (..., *spec.shape) from each UAV's heading (...) alone."""
        raise NotImplementedError(f"{type(self).__name__} needs the UAV's state; call `make_command`")

    def compute_command(self, action: Array, own: OwnState, site: Site) -> Command:
        """Return the command for actions (..., *spec.shape). Override this to read the UAV's own state."""
        return self.command(action, own.yaw, site.uavs)

    def make_command(self, action: Array, own: OwnState, site: Site) -> Command:
        """Return the command to execute. A velocity's climb rate is limited to keep to `uavs.altitude_band`."""
        command = self.compute_command(action, own, site)
        if command.mode != self.mode:
            raise ValueError(
                f"expected {type(self).__name__} to give commands of its mode {self.mode.name}, got {command.mode!r}"
            )
        if command.mode != ControlMode.VELOCITY:
            return command
        return _clip_climb_rate(command, own.position[..., 2], site.uavs, site.step_s)


def _clip_climb_rate(command: Command, altitude: Array, uavs: UavConfig, step_s: float) -> Command:
    xp, gain, max_climb = get_namespace(command.velocity), min(_BAND_GAIN, 1 / step_s), uavs.max_speed_mps[2]
    low, high = (clip((edge - altitude) * gain, -max_climb, max_climb) for edge in uavs.altitude_band)
    climb = xp.minimum(xp.maximum(command.velocity[..., 2], low), high)
    return replace(command, velocity=xp.concat([command.velocity[..., :2], climb[..., None]], axis=-1))
