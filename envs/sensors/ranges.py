"""Range finders."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from ...core.arrays import Array, Generator, clip
from ..config.scene_config import Site
from ..config.specs import Spec
from ..readings import Rays
from .base import Own, Sensor
from .cameras import NEAREST_M, compute_inverse_distance, invalidate_distances


class RangeSensor(Sensor):
    """One ray, which turns with the heading."""

    supports_tensors: ClassVar[bool] = True
    needs_motion: ClassVar[bool] = False

    bearing_deg: float = 0
    """Clockwise from the heading."""
    pitch_deg: float = Field(0, ge=-90, le=90)
    """Above the horizon; -90 measures the height above what is below."""
    range_m: PositiveFloat = 40
    """Anything farther reads as this."""
    inverse: bool = False
    """Give 1/distance less 1/range, which is 0 where nothing is in range. Otherwise metres."""

    def get_bearings(self) -> tuple[float, ...]:
        return (self.bearing_deg,)

    def spec(self, site: Site) -> Spec:
        unit, scale, high = ("1/m", 0.4, 1 / NEAREST_M) if self.inverse else ("m", self.range_m, self.range_m)
        return Spec((len(self.get_bearings()),), unit=unit, scale=scale, low=0, high=high)

    def asks(self, site: Site) -> Rays:
        return Rays(self.get_bearings(), self.range_m, self.pitch_deg)

    def observe(self, raw: Array, own: Own) -> Array:
        return compute_inverse_distance(raw, self.range_m) if self.inverse else clip(raw, None, self.range_m)

    def disturb(self, values: Array, site: Site, rng: Generator) -> Array:
        if self.noise:
            values = clip(super().disturb(values, site, rng), 0, self.spec(site).high)
        return invalidate_distances(values, self.inverse, self.range_m, site, rng)


class LidarSensor(RangeSensor):
    """A fan of rays about `bearing_deg`. A full circle begins there, and goes clockwise."""

    supports_tensors: ClassVar[bool] = True

    beams: int = Field(36, ge=2, le=720)
    """How many rays."""
    fov_deg: float = Field(360, gt=0, le=360)
    """The angle that they span."""
    inverse: bool = True
    """As for `range`."""

    def get_bearings(self) -> tuple[float, ...]:
        fan = np.linspace(-self.fov_deg / 2, self.fov_deg / 2, self.beams)
        return tuple(
            (self.bearing_deg + (np.arange(self.beams) * 360 / self.beams if self.fov_deg == 360 else fan)).tolist()
        )
