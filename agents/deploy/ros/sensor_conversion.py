"""Decoding ROS images, calibrations and scans. Messages are read by their fields alone, so this needs no ROS."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ....envs.readings import Rays
from ..onboard.images import Intrinsics
from ..onboard.sensor_input import UnusableInputError, normalise_ranges

# By encoding: the channel count and the indices of red, green and blue; the dtype and the metres per unit.
_COLOUR_ENCODINGS = {"mono8": (1, [0, 0, 0]), "rgb8": (3, [0, 1, 2]), "bgr8": (3, [2, 1, 0])}
_COLOUR_ENCODINGS |= {"rgba8": (4, [0, 1, 2]), "bgra8": (4, [2, 1, 0])}
_DEPTH_ENCODINGS = {"32FC1": ("f4", 1.0), "16UC1": ("u2", 0.001), "mono16": ("u2", 0.001)}


def read_intrinsics(image: Any, info: Any) -> Intrinsics | None:
    """Return the intrinsics of a rectified image in its own pixels, or None if `info` holds no calibration.

    `p` describes the rectified image and `k` the raw one, both at full resolution. The image's size gives the binning.
    """
    if info is None:
        return None
    is_rectified = info.p[0] > 0
    fx, fy, cx, cy = (info.p[index] for index in (0, 5, 2, 6)) if is_rectified else (info.k[i] for i in (0, 4, 2, 5))
    roi = info.roi
    width, height = roi.width or info.width, roi.height or info.height
    if not (fx > 0 and fy > 0 and width and height and math.isfinite(fx + fy + cx + cy)):
        return None
    scale_x, scale_y = image.width / width, image.height / height
    cx, cy = (cx + 0.5 - roi.x_offset) * scale_x - 0.5, (cy + 0.5 - roi.y_offset) * scale_y - 0.5
    return Intrinsics(float(fx * scale_x), float(fy * scale_y), float(cx), float(cy))


def decode_image(topic: str, image: Any, is_depth: bool) -> NDArray[Any]:
    """Return float32 metres or RGB bytes."""
    if image.encoding not in (encodings := _DEPTH_ENCODINGS if is_depth else _COLOUR_ENCODINGS):
        raise SkysweepError(f"{topic}: has the encoding '{image.encoding}'; expected one of {', '.join(encodings)}")
    if not is_depth:
        channel_count, order = _COLOUR_ENCODINGS[image.encoding]
        return _read_rows(topic, image, channel_count).reshape(image.height, -1, channel_count)[..., order]
    kind, metres_per_unit = _DEPTH_ENCODINGS[image.encoding]
    dtype = np.dtype((">" if image.is_bigendian else "<") + kind)
    return _read_rows(topic, image, dtype.itemsize).view(dtype).astype(np.float32) * np.float32(metres_per_unit)


def _read_rows(topic: str, image: Any, pixel_bytes: int) -> NDArray[np.uint8]:
    if not 0 < image.width * pixel_bytes <= image.step or not 0 < image.height * image.step <= len(image.data):
        raise UnusableInputError(f"{topic} is empty or truncated")
    data = np.frombuffer(image.data, np.uint8, image.height * image.step).reshape(image.height, image.step)
    return np.ascontiguousarray(data[:, : image.width * pixel_bytes])


def scan_beams(scan: Any) -> tuple[FloatArray, FloatArray]:
    """Return each beam's bearing, in radians clockwise from the heading, and its range from `normalise_ranges`."""
    bearings = -(scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges)))
    return bearings, normalise_ranges(scan.ranges, scan.range_min, scan.range_max or math.inf)


def read_rays(topic: str, scan: Any, rays: Rays) -> FloatArray:
    """Return the range of the scan's nearest beam for each of `rays`."""
    bearings, ranges = scan_beams(scan)
    if not len(ranges):
        raise UnusableInputError(f"{topic} is empty")
    offsets = np.abs((bearings - np.radians(rays.bearings_deg)[:, None] + math.pi) % math.tau - math.pi)
    if (errors := offsets.min(axis=1)).max() > max(abs(scan.angle_increment), math.radians(2)):
        bearing = rays.bearings_deg[int(errors.argmax())]
        raise SkysweepError(f"{topic}: has no beam {bearing:g} degrees clockwise of the nose, as the policy needs")
    nearest = ranges[offsets.argmin(axis=1)]
    return np.where(nearest <= rays.range_m, nearest, np.inf)
