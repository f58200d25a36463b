"""Bounding boxes: left, top, right and bottom as fractions of the frame, or zeros for no detection."""

from ...core.arrays import Array, clip, get_namespace

BOX_VALUES = 5


def _compute_area(corners: Array) -> Array:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def to_box_values(corners: Array) -> Array:
    """Return the FF-PPO paper's five float32 values (..., 5): the corners, then the area."""
    xp = get_namespace(corners)
    return xp.asarray(xp.concat([corners, _compute_area(corners)[..., None]], axis=-1), dtype=xp.float32)


def compute_iou(a: Array, b: Array) -> Array:
    """Return the intersection over union of boxes (..., 4), which is 0 where either is empty."""
    xp = get_namespace(a)
    sides = clip(xp.minimum(a[..., 2:], b[..., 2:]) - xp.maximum(a[..., :2], b[..., :2]), 0)
    intersection = sides[..., 0] * sides[..., 1]
    return intersection / clip(_compute_area(a) + _compute_area(b) - intersection, 1e-12)


def select_largest_box(boxes: Array) -> Array:
    """Return the box (..., 4) with the largest area among `boxes` (..., targets, 4)."""
    xp = get_namespace(boxes)
    index = xp.argmax(_compute_area(boxes), axis=-1)
    return xp.take_along_axis(boxes, index[..., None, None], axis=-2)[..., 0, :]
