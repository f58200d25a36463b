"""Arithmetic on boxes: (..., 4) arrays of left, top, right and bottom as fractions of the frame, or zeros."""

import numpy as np

from ....core.arrays import FloatArray


def get_sizes(boxes: FloatArray) -> FloatArray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0)


def get_centres(boxes: FloatArray) -> FloatArray:
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def area(boxes: FloatArray) -> FloatArray:
    return get_sizes(boxes).prod(-1)


def build_boxes(centre: FloatArray, size: FloatArray) -> FloatArray:
    """Return the box with `centre` and `size`, clipped to the frame."""
    return np.concatenate([centre - size / 2, centre + size / 2], -1).clip(0, 1)
