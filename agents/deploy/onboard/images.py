"""Resampling a real camera's image to the view that a policy was trained on."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import BoolArray, FloatArray
from ....envs.readings import Imager

_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_MAX_SAMPLES = {"depth": 5, "grey": 3, "colour": 3}  # along each side of an output pixel


class Intrinsics(NamedTuple):
    """A pinhole camera's focal lengths and principal point in pixels. Pixel (0, 0) has its centre at (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float


def get_intrinsics(imager: Imager) -> Intrinsics:
    focal_px = imager.width / 2 / math.tan(math.radians(imager.fov_deg) / 2)
    return Intrinsics(focal_px, focal_px, (imager.width - 1) / 2, (imager.height - 1) / 2)


@dataclass(frozen=True)
class ResampledImage:
    frame: NDArray[Any]  # as one UAV's row of a `Reading`
    coverage: float  # the fraction of the view that lies inside the source image
    invalid_fraction: float  # of the depth pixels inside both


def resample_image(
    pixels: NDArray[Any], intrinsics: Intrinsics, imager: Imager, rotation: FloatArray | None = None
) -> ResampledImage:
    """`pixels` is RGB bytes, or depth in metres with 0 or NaN where invalid and -inf where too near.

    `rotation` takes vectors from the imager's forward, right and down axes to the source camera's. Where the view
    extends beyond the image, its edge is repeated.
    """
    rotation = np.eye(3) if rotation is None else rotation
    columns, rows = _project_samples(intrinsics, imager, rotation)
    height, width = pixels.shape[:2]
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    columns, rows, coverage = columns.clip(0, width - 1), rows.clip(0, height - 1), float(is_inside.mean())
    if imager.kind != "depth":
        colours = pixels[rows, columns].mean(axis=0, dtype=np.float32)
        frame = colours @ _GREY_WEIGHTS if imager.kind == "grey" else colours
        return ResampledImage(frame.round().astype(np.uint8), coverage, 0.0)

    if coverage < 1 and len(valid_columns := np.flatnonzero(_is_valid_depth(pixels).any(axis=0))):
        columns = np.where(is_inside, columns, columns.clip(valid_columns[0], valid_columns[-1]))
    depths = pixels[rows, columns]
    is_valid = _is_valid_depth(depths)
    right, down = (columns - intrinsics.cx) / intrinsics.fx, (rows - intrinsics.cy) / intrinsics.fy
    along_axis = np.maximum(rotation[0, 0] + rotation[1, 0] * right + rotation[2, 0] * down, 1e-3)
    frame = _reduce_depth_samples(depths * along_axis, is_valid).clip(0, imager.range_m).astype(np.float32)
    return ResampledImage(frame, coverage, float((is_inside & ~is_valid).sum() / max(is_inside.sum(), 1)))


def _is_valid_depth(depths: FloatArray) -> BoolArray:
    return (depths > 0) | (depths == -np.inf)


def _reduce_depth_samples(depths: FloatArray, is_valid: BoolArray) -> FloatArray:
    """Return each pixel's central sample, or else its nearest valid one. A mostly invalid pixel is 0, the nearest."""
    centre, nearest = len(depths) // 2, np.where(is_valid, depths, np.inf).min(axis=0)
    return np.where(is_valid.mean(axis=0) < 0.5, 0.0, np.where(is_valid[centre], depths[centre], nearest))


def _project_samples(intrinsics: Intrinsics, imager: Imager, rotation: FloatArray) -> tuple[Any, Any]:
    """Return the source column and row of a grid of samples in each output pixel, as (samples, height, width)."""
    target = get_intrinsics(imager)
    count = min(math.ceil(intrinsics.fx / target.fx - 1e-3) | 1, _MAX_SAMPLES[imager.kind])
    offsets = (np.arange(count) + 0.5) / count - 0.5
    right = ((np.arange(imager.width) + offsets[:, None] - target.cx) / target.fx).astype(np.float32)[None, :, None, :]
    down = ((np.arange(imager.height) + offsets[:, None] - target.cy) / target.fy).astype(np.float32)[:, None, :, None]
    forward, right, down = (row[0] + row[1] * right + row[2] * down for row in rotation.tolist())
    forward, shape = np.maximum(forward, 1e-3), (-1, imager.height, imager.width)
    columns = np.floor(intrinsics.fx * right / forward + (intrinsics.cx + 0.5)).astype(np.int64)
    rows = np.floor(intrinsics.fy * down / forward + (intrinsics.cy + 0.5)).astype(np.int64)
    return columns.reshape(shape), rows.reshape(shape)
