"""Checks and conversions that a real vehicle's images and ranges pass before they reach the policy."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ....envs.readings import Imager
from ....envs.simulators.airsim.protocol.poses import make_rotation_matrix
from .images import Intrinsics, get_intrinsics, resample_image

_MIN_COVERAGE, _FULL_COVERAGE = 0.25, 0.98
_MAX_UNKNOWN_TILT_RAD = math.radians(3)  # up to which a gimbal and a fixed mount give about the same image


class UnusableInputError(Exception):
    """An input is missing, stale or invalid, so the UAV holds. The message is logged once."""


class SensorSource(Protocol):
    def read_raw(self, get_attitude: Callable[[float], FloatArray]) -> dict[str, NDArray[Any]]:
        """Return `Senses.raw`, or raise `UnusableInputError`. `get_attitude` gives the Euler angles at an age in s."""


@dataclass(frozen=True)
class CameraMount:
    """How a camera that looks along the heading is attached."""

    is_stabilised: bool
    pitch_deg: float | None = None  # above the horizon; None is the pitch that the policy was trained with

    def compute_axes(self, attitude: FloatArray, imager: Imager) -> FloatArray:
        """Return the rotation from the camera's forward, right and down axes to NED, for the UAV's Euler angles."""
        roll, pitch, yaw = attitude
        body = make_rotation_matrix((0, 0, yaw) if self.is_stabilised else (roll, pitch, yaw))
        pitch_deg = imager.pitch_deg if self.pitch_deg is None else self.pitch_deg
        return body @ make_rotation_matrix((0, math.radians(pitch_deg), 0))


def parse_camera_mounts(texts: Iterable[str], camera_names: Collection[str]) -> dict[str | None, CameraMount]:
    """Parse the values of `--camera-mount`."""
    mounts = {}
    for text in texts:
        match = re.fullmatch(r"(?:(\w+)=)?(fixed|gimbal)(?::([-+]?\d+(?:\.\d*)?))?", text.strip())
        if match is None or abs(float(match[3] or 0)) > 90:
            raise SkysweepError(
                f"--camera-mount: expected [NAME=]fixed or gimbal, then optionally :PITCH in -90..90, got {text!r}"
            )
        if match[1] not in (None, *camera_names):
            expected = ", ".join(camera_names) or "none"
            raise SkysweepError(f"--camera-mount: the bundle has no camera `{match[1]}`; its cameras are: {expected}")
        mounts[match[1]] = CameraMount(match[2] == "gimbal", None if match[3] is None else float(match[3]))
    return mounts


@dataclass(frozen=True)
class SensorOptions:
    max_age_s: float = 0.5
    max_invalid_fraction: float = 0.25
    mounts: Mapping[str | None, CameraMount] | None = None  # by camera name; None is the key for all others

    def get_mount(self, name: str) -> CameraMount | None:
        mounts = self.mounts or {}
        return mounts.get(name, mounts.get(None))


class CameraAdapter:
    """Converts one real camera's images to the frames of `imager`. `source` names the camera in messages."""

    def __init__(
        self,
        source: str,
        imager: Imager,
        mount: CameraMount | None,
        options: SensorOptions,
        log: Callable[[str], object],
    ) -> None:
        self._source, self._imager, self._mount, self._options, self._log = source, imager, mount, options, log
        self._has_warned = self._has_tilted = False

    def convert_image(
        self, pixels: NDArray[Any], intrinsics: Intrinsics | None, attitude: FloatArray, axes: FloatArray | None = None
    ) -> NDArray[Any]:
        """`attitude` is the UAV's at the exposure, and `axes` the camera's measured rotation to NED, if it has one."""
        imager, (height, width) = self._imager, pixels.shape[:2]
        if intrinsics is None and (width, height) != (imager.width, imager.height):
            raise UnusableInputError(
                f"{self._source} is {width}x{height} and has no calibration; expected one, or "
                f"{imager.width}x{imager.height}"
            )
        if not np.isfinite(attitude).all():
            raise UnusableInputError("the attitude is not finite")
        trained_axes = CameraMount(imager.stabilised).compute_axes(attitude, imager)
        axes = self._mount.compute_axes(attitude, imager) if self._mount else axes
        if axes is None:
            self._require_level_flight(attitude)
        relative = None if axes is None else axes.T @ trained_axes
        image = resample_image(pixels, intrinsics or get_intrinsics(imager), imager, relative)
        self._check_coverage(image.coverage)
        require_valid(self._source, image.invalid_fraction, self._options.max_invalid_fraction)
        return image.frame

    def _require_level_flight(self, attitude: FloatArray) -> None:
        """The hold is permanent, or the UAV would fly on whenever it had braked to level."""
        self._has_tilted |= math.hypot(*attitude[:2]) > _MAX_UNKNOWN_TILT_RAD
        if self._has_tilted:
            raise UnusableInputError(
                f"the UAV has tilted, and the mount of {self._source} is unknown; give --camera-mount fixed or gimbal"
            )

    def _check_coverage(self, coverage: float) -> None:
        if coverage < _MIN_COVERAGE:
            raise UnusableInputError(f"{self._source} covers under {_MIN_COVERAGE:.0%} of the policy's view")
        if coverage < _FULL_COVERAGE and not self._has_warned:
            self._has_warned = True
            self._log(f"warning: {self._source} shows only {coverage:.0%} of the view that the policy was trained on")


def require_valid(source: str, invalid_fraction: float, max_invalid_fraction: float) -> None:
    if invalid_fraction > max_invalid_fraction or invalid_fraction == 1:
        raise UnusableInputError(f"{source} has more invalid readings than --max-invalid {max_invalid_fraction:g}")


def normalise_ranges(ranges: Any, min_range_m: float, max_range_m: float) -> FloatArray:
    """Return metres: 0 where invalid, `min_range_m` where nearer than that, and infinity from `max_range_m` on."""
    metres = np.array(ranges, float, ndmin=1)
    measured = np.where(metres >= max_range_m, np.inf, np.maximum(metres, max(min_range_m, 1e-3)))
    return np.where((metres > 0) | (metres == -np.inf), measured, 0.0)


def check_ranges(source: str, ranges: FloatArray, max_invalid_fraction: float) -> FloatArray:
    """Return the output of `normalise_ranges` unchanged, unless too many of the ranges are invalid."""
    require_valid(source, float(np.mean(ranges == 0)) if len(ranges) else 1.0, max_invalid_fraction)
    return ranges
