"""Sensors that are made of a camera's pictures."""

from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveFloat, PrivateAttr, model_validator

from ...core.arrays import Array, Generator, clip, get_namespace
from ...core.errors import SkysweepError
from ..config.scene_config import CameraMountConfig, Site
from ..config.specs import Spec
from ..geometry.bounding_boxes import BOX_VALUES
from ..readings import POLICY_PX, Imager
from .base import Own, Sensor
from .levelling import compute_rotation, level_boxes, level_frames

MAX_PX = 1024
NEAREST_M = 0.5  # nearer readings count as this, which keeps their inverse small


def compute_inverse_distance(metres: Array, range_m: float) -> Array:
    """Return 1/distance less 1/`range_m`, which is 0 where nothing is in range. What is near matters most."""
    return 1 / clip(metres, NEAREST_M, range_m) - 1 / range_m


def invalidate_distances(values: Array, is_inverse: bool, range_m: float, site: Site, rng: Generator) -> Array:
    """Make `randomise.invalid_pixels` of the values read as the nearest distance, as invalid ones do on board."""
    if not (fraction := site.randomise.invalid_pixels):
        return values
    nearest = 1 / NEAREST_M - 1 / range_m if is_inverse else NEAREST_M
    return get_namespace(values).where(rng.random(values.shape, np.float32) < fraction, nearest, values)


class LevellingSensor(Sensor):
    """A sensor that can undo a body-fixed camera's roll and pitch."""

    needs_position: ClassVar[bool] = False

    level: bool = False
    """Give what a stabilised camera would see, from a body-fixed camera and the vehicle's attitude."""
    _mount: CameraMountConfig = PrivateAttr(CameraMountConfig())

    @property
    def needs_motion(self) -> bool:  # type: ignore[override]
        return self.level

    def get_mount(self, site: Site) -> CameraMountConfig:
        return site.uavs.camera

    def bind(self, site: Site) -> Self:
        if not self.level:
            return self
        bound = self.model_copy()
        bound._mount = self.get_mount(site)
        if bound._mount.stabilised:
            raise SkysweepError(f"sensors.{self.kind}.level: expected a body-fixed camera; set `stabilised: false`")
        return bound


class CameraSensor(Sensor):
    width: int = Field(POLICY_PX, ge=1, le=MAX_PX)
    """In pixels."""
    height: int = Field(POLICY_PX, ge=1, le=MAX_PX)
    """In pixels."""
    fov_deg: float | None = Field(None, ge=10, le=150)
    """Horizontal. By default that of `uavs.camera`, as are the next two."""
    pitch_deg: float | None = Field(None, ge=-90, le=90)
    """Above the horizon; -90 looks straight down."""
    stabilised: bool | None = None
    """Stays level; otherwise it rolls and pitches with the body."""

    def get_mount(self, site: Site) -> CameraMountConfig:
        changes = {name: value for name, _ in site.uavs.camera if (value := getattr(self, name, None)) is not None}
        return site.uavs.camera.model_copy(update=changes)

    def make_imager(self, site: Site, kind: str, zoom: int = 1, **options: Any) -> Imager:
        return Imager.on(self.get_mount(site), kind, self.width * zoom, self.height * zoom, **options)


class GreyCamera(CameraSensor, LevellingSensor):
    """Shades from 0 to 255, which are also the unit of `noise`."""

    supports_tensors: ClassVar[bool] = True

    def spec(self, site: Site) -> Spec:
        return Spec((1, self.height, self.width), "image", "uint8", scale=255, low=0, high=255)

    def asks(self, site: Site) -> Imager:
        return self.make_imager(site, "grey")

    def observe(self, raw: Array, own: Own) -> Array:
        return self._level_frames(raw[:, None], own)

    def _level_frames(self, frames: Array, own: Own) -> Array:
        if not self.level:
            return frames
        return level_frames(frames, compute_rotation(own.motion, self._mount.pitch_deg), self._mount.fov_deg)

    def disturb(self, values: Array, site: Site, rng: Generator) -> Array:
        noise = self.noise + site.randomise.noise * 128
        if not (noise or site.randomise.exposure):
            return values
        from .image_noise import add_exposure_noise  # needs Numba, which the onboard loop goes without

        return add_exposure_noise(values, site.randomise.exposure, noise, rng)


class ColourCamera(GreyCamera):
    """Red, green and blue, each from 0 to 255."""

    supports_tensors: ClassVar[bool] = True

    def spec(self, site: Site) -> Spec:
        return Spec((3, self.height, self.width), "image", "uint8", scale=255, low=0, high=255)

    def asks(self, site: Site) -> Imager:
        return self.make_imager(site, "colour")

    def observe(self, raw: Array, own: Own) -> Array:
        return self._level_frames(get_namespace(raw).permute_dims(raw, (0, 3, 1, 2)), own)


class DepthCamera(CameraSensor):
    """Distance along the camera's axis. Its `noise` is a share of each value."""

    supports_tensors: ClassVar[bool] = True
    needs_motion: ClassVar[bool] = False

    width: int = Field(16, ge=1, le=MAX_PX)
    """In cells."""
    height: int = Field(12, ge=1, le=MAX_PX)
    """In cells."""
    range_m: PositiveFloat = 20
    """Anything farther reads as this."""
    rays: int = Field(2, ge=1, le=8)
    """Each cell is the nearest of this many by this many rays, so that thin things are not missed."""
    inverse: bool = True
    """Give 1/depth less 1/range, which is 0 where nothing is in range. Otherwise metres."""

    @model_validator(mode="after")
    def _is_not_too_large(self) -> Self:
        if max(self.width, self.height) * self.rays > MAX_PX:
            raise ValueError(f"takes more than {MAX_PX} rays along a side; lower `rays` or its size")
        return self

    def spec(self, site: Site) -> Spec:
        unit, scale, high = ("1/m", 0.4, 1 / NEAREST_M) if self.inverse else ("m", self.range_m, self.range_m)
        return Spec((1, self.height, self.width), "image", unit=unit, scale=scale, low=0, high=high)

    def asks(self, site: Site) -> Imager:
        return self.make_imager(site, "depth", self.rays, range_m=self.range_m)

    def observe(self, raw: Array, own: Own) -> Array:
        minimum = get_namespace(raw).minimum
        rows = reduce(minimum, (raw[:, first :: self.rays] for first in range(self.rays)))
        cells = reduce(minimum, (rows[:, None, :, first :: self.rays] for first in range(self.rays)))
        return compute_inverse_distance(cells, self.range_m) if self.inverse else clip(cells, None, self.range_m)

    def disturb(self, values: Array, site: Site, rng: Generator) -> Array:
        if noise := self.noise + site.randomise.noise:
            from .image_noise import add_speckle_noise

            values = add_speckle_noise(values, noise, self.spec(site).high, rng)
        return invalidate_distances(values, self.inverse, self.range_m, site, rng)


class BoundingBoxSensor(LevellingSensor):
    """The detector's best box: left, top, right, bottom and area as fractions of the frame, or zeros."""

    supports_tensors: ClassVar[bool] = True
    needs_box: ClassVar[bool] = True

    def spec(self, site: Site) -> Spec:
        return Spec((BOX_VALUES,), unit="box", low=0, high=1)

    def observe(self, raw: None, own: Own) -> Array:
        if not self.level:
            return own.box
        return level_boxes(own.box, compute_rotation(own.motion, self._mount.pitch_deg), self._mount.fov_deg)

    def disturb(self, values: Array, site: Site, rng: Generator) -> Array:
        return clip(super().disturb(values, site, rng), 0, 1) * (values[:, 4:] > 0) if self.noise else values
