"""Transforms between the world frame (north, east, up) and a heading frame (forward, right, up).

Yaw is clockwise, in radians.
"""

import numpy as np

from ...core.arrays import Array, get_namespace


def to_world(vectors: Array, yaw: Array) -> Array:
    """Rotate `vectors` (..., 2 or 3) clockwise by `yaw` (...)."""
    xp = get_namespace(vectors)
    cosine, sine, rotated = xp.cos(yaw), xp.sin(yaw), vectors.copy() if xp is np else vectors.clone()
    rotated[..., 0] = cosine * vectors[..., 0] - sine * vectors[..., 1]
    rotated[..., 1] = sine * vectors[..., 0] + cosine * vectors[..., 1]
    return rotated


def to_heading(vectors: Array, yaw: Array) -> Array:
    return to_world(vectors, -yaw)


def compute_norms(vectors: Array) -> Array:
    """Return the Euclidean norm along the last axis."""
    if (xp := get_namespace(vectors)) is np:  # several times faster than `np.linalg.norm` on short vectors
        return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return xp.linalg.vector_norm(vectors, axis=-1)
