"""Turning what a body-fixed camera sees into what a stabilised one would, from the vehicle's roll and pitch."""

import math

import numpy as np

from ...core.arrays import Array, cast_like, clip, get_constant, get_namespace
from ..geometry.bounding_boxes import to_box_values
from ..readings import ATTITUDE

_MIN_DEPTH = 0.05  # along the camera's axis, for a ray of depth 1 in the other camera


def compute_rotation(motion: Array, mount_pitch_deg: float) -> Array:
    """Return (n, 3, 3), from the body-fixed camera's forward, right and down axes to the stabilised camera's."""
    xp, roll, pitch = get_namespace(motion), motion[:, ATTITUDE], motion[:, ATTITUDE + 1]
    sr, cr, sp, cp = xp.sin(roll), xp.cos(roll), xp.sin(pitch), xp.cos(pitch)
    tilt = xp.stack([cp, sp * sr, sp * cr, 0 * sr, cr, -sr, -sp, cp * sr, cp * cr], axis=1).reshape(-1, 3, 3)
    sine, cosine = math.sin(math.radians(mount_pitch_deg)), math.cos(math.radians(mount_pitch_deg))
    mount = get_constant(((cosine, 0.0, sine), (0.0, 1.0, 0.0), (-sine, 0.0, cosine)), motion)
    return mount.T @ tilt @ mount


def level_frames(frames: Array, rotation: Array, fov_deg: float) -> Array:
    """Resample `frames` (n, channels, height, width). What the body-fixed camera misses repeats its nearest pixel."""
    xp, (count, channels, height, width) = get_namespace(frames), frames.shape
    focal_px = width / 2 / math.tan(math.radians(fov_deg) / 2)
    axes = xp.astype(rotation, xp.float32)[..., None, None]
    xs, ys = (get_constant(_get_pixel_centres(size, focal_px), axes) for size in (width, height))
    depth, right, down = ((axes[:, 0, k] + axes[:, 2, k] * ys[:, None]) + axes[:, 1, k] * xs for k in range(3))
    scale = focal_px / clip(depth, _MIN_DEPTH)
    columns, rows = (
        xp.astype(clip(offsets * scale + size / 2, 0, size - 1), xp.int64)
        for offsets, size in ((right, width), (down, height))
    )
    indices = (rows * width + columns).reshape(count, 1, -1)
    return xp.take_along_axis(
        frames.reshape(count, channels, -1), xp.broadcast_to(indices, (count, channels, height * width)), axis=2
    ).reshape(frames.shape)


def level_boxes(boxes: Array, rotation: Array, fov_deg: float) -> Array:
    """Move the centre of each box (n, 5) of a square frame, and keep its size."""
    xp, span = get_namespace(boxes), 2 * math.tan(math.radians(fov_deg) / 2)
    centre, rotation = (boxes[:, :2] + boxes[:, 2:4]) / 2, cast_like(rotation, boxes)
    ray = rotation[..., 0] + (rotation[..., 1:] * ((centre - 0.5) * span)[:, None]).sum(axis=2)
    shift = ray[:, 1:] / clip(ray[:, :1], _MIN_DEPTH) / span + 0.5 - centre
    return to_box_values(clip(boxes[:, :4] + xp.concat([shift, shift], axis=1), 0, 1)) * (boxes[:, 4:] > 0)


def _get_pixel_centres(size: int, focal_px: float) -> tuple[float, ...]:
    return tuple(((np.arange(size) + 0.5 - size / 2) / focal_px).tolist())
