"""What a UAV knows of its own motion and goal. A scenario without these sensors flies without GPS."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat

from ...core.arrays import Array, FloatArray, clip, get_namespace
from ..config.scene_config import Site
from ..config.specs import Spec
from ..geometry.transforms import compute_norms, to_heading
from ..readings import ATTITUDE, BODY_RATES
from .base import Own, Sensor


class VelocitySensor(Sensor):
    """Three speeds, then the yaw rate in radians a second if asked for."""

    supports_tensors: ClassVar[bool] = True
    needs_position: ClassVar[bool] = False

    frame: Literal["world", "heading"] = "heading"
    """North, east and up, or forward, right and up."""
    yaw_rate: bool = False
    """Add the yaw rate."""

    def spec(self, site: Site) -> Spec:
        return Spec((3 + self.yaw_rate,), unit="m/s", scale=(3.0, 3.0, 2.0, 1.5)[: 3 + self.yaw_rate])

    def observe(self, raw: None, own: Own) -> Array:
        velocity = to_heading(own.velocity, own.yaw) if self.frame == "heading" else own.velocity
        return (
            get_namespace(own.motion).concat([velocity, own.motion[:, BODY_RATES + 2, None]], axis=1)
            if self.yaw_rate
            else velocity
        )


class PositionSensor(Sensor):
    """North, east and altitude."""

    supports_tensors: ClassVar[bool] = True

    def spec(self, site: Site) -> Spec:
        return Spec((3,), unit="m", scale=tuple(max(*map(abs, span), 1) / 2 for _, span in site.bounds))

    def observe(self, raw: None, own: Own) -> Array:
        return own.position


class GoalSensor(Sensor):
    """The direction to the goal as a unit vector, then its distance as a share of `range_m`."""

    supports_tensors: ClassVar[bool] = True
    needs_goal: ClassVar[bool] = True

    frame: Literal["world", "heading"] = "heading"
    """North, east and up, or forward, right and up."""
    range_m: PositiveFloat = 20
    """A farther goal reads as this far."""

    def spec(self, site: Site) -> Spec:
        return Spec((4,), scale=0.5)

    def observe(self, raw: None, own: Own) -> Array:
        offset: FloatArray = own.goal - own.position
        distance = compute_norms(offset)[:, None]
        offset = to_heading(offset, own.yaw) if self.frame == "heading" else offset
        return get_namespace(own.motion).concat(
            [offset / clip(distance, 1e-6), clip(distance / self.range_m, None, 1)], axis=1
        )


class ImuSensor(Sensor):
    """The gyroscope (rad/s), then the accelerometer (m/s^2), each forward, right and down; then roll and pitch."""

    supports_tensors: ClassVar[bool] = True
    needs_position: ClassVar[bool] = False

    def spec(self, site: Site) -> Spec:
        return Spec((8,), unit="rad/s, m/s^2, rad", scale=(1.5, 1.5, 1.5, 2.0, 2.0, 10.0, 0.3, 0.3))

    def observe(self, raw: None, own: Own) -> Array:
        return get_namespace(own.motion).concat(
            [own.motion[:, BODY_RATES:], own.motion[:, ATTITUDE : ATTITUDE + 2]], axis=1
        )


class CompassSensor(Sensor):
    """The cosine and sine of the heading."""

    supports_tensors: ClassVar[bool] = True
    needs_position: ClassVar[bool] = False

    def spec(self, site: Site) -> Spec:
        return Spec((2,))

    def observe(self, raw: None, own: Own) -> Array:
        xp = get_namespace(own.motion)
        return xp.stack([xp.cos(own.yaw), xp.sin(own.yaw)], axis=1)


class ClockSensor(Sensor):
    """The time since the episode began."""

    supports_tensors: ClassVar[bool] = True
    needs_motion: ClassVar[bool] = False

    def spec(self, site: Site) -> Spec:
        return Spec((1,), unit="s", scale=site.max_steps * site.step_s / 2)

    def observe(self, raw: None, own: Own) -> Array:
        return own.time_s[:, None]
