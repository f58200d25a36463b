"""Three-component tuples in compiled code, and the local frame of a solid."""

import math
from typing import Any

import numpy as np

from ...core.angles import sin_cos
from ...core.arrays import FloatArray
from ...core.jit import inlined, subroutine, unmanaged
from .primitives import CENTRE, HALF, PITCH, ROLL, YAW

Vector = tuple[Any, Any, Any]
Axes = tuple[Vector, Vector, Vector]  # a solid's forward, right and up axes, in the world frame


@inlined
def select_max(a: Any, b: Any) -> Any:
    """Return the larger value in one vector instruction, which `max` does not compile to."""
    return a if a > b else b


@inlined
def select_min(a: Any, b: Any) -> Any:
    return a if a < b else b


@inlined
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def scale_vector(vector: Vector, factor: Any) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@inlined
def multiply_elements(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def add_scaled(a: Vector, b: Vector, factor: Any) -> Vector:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@unmanaged
def to_float32(vector: Vector) -> Vector:
    return np.float32(vector[0]), np.float32(vector[1]), np.float32(vector[2])


@unmanaged
def get_vector(rows: FloatArray, row: int, column: int) -> Vector:
    return rows[row, column], rows[row, column + 1], rows[row, column + 2]


@inlined
def to_local(vector: Vector, axes: Axes) -> Vector:
    return dot(vector, axes[0]), dot(vector, axes[1]), dot(vector, axes[2])


@unmanaged
def get_centre_offset(solids: FloatArray, row: int, point: Vector) -> Vector:
    """Return `point` relative to a solid's centre."""
    return point[0] - solids[row, CENTRE], point[1] - solids[row, CENTRE + 1], point[2] - solids[row, CENTRE + 2]


@unmanaged
def is_tilted(solids: FloatArray, row: int) -> bool:
    return solids.shape[1] > PITCH and (solids[row, ROLL] != 0.0) | (solids[row, PITCH] != 0.0)


@unmanaged
def get_upright_axes(solids: FloatArray, row: int) -> Axes:
    """Return the axes that a solid has without its roll and pitch."""
    sine, cosine = sin_cos(solids[row, YAW]) if solids[row, YAW] else (0.0, 1.0)
    return (cosine, sine, 0.0), (-sine, cosine, 0.0), (0.0, 0.0, 1.0)


@subroutine
def _apply_tilt(axes: Axes, roll: float, pitch: float) -> Axes:
    (forward, right, up), (sr, cr), (sp, cp) = axes, sin_cos(roll), sin_cos(pitch)
    forward, up = add_scaled(scale_vector(forward, cp), up, sp), add_scaled(scale_vector(up, cp), forward, -sp)
    return forward, add_scaled(scale_vector(right, cr), up, -sr), add_scaled(scale_vector(up, cr), right, sr)


@unmanaged
def get_axes(solids: FloatArray, row: int) -> Axes:
    axes = get_upright_axes(solids, row)
    return _apply_tilt(axes, solids[row, ROLL], solids[row, PITCH]) if is_tilted(solids, row) else axes


@unmanaged
def get_half_extents(solids: FloatArray, row: int) -> Vector:
    """Return the half sizes of a solid's bounding box along north, east and up."""
    (forward, right, up), half = get_axes(solids, row), get_vector(solids, row, HALF)
    return (
        dot((abs(forward[0]), abs(right[0]), abs(up[0])), half),
        dot((abs(forward[1]), abs(right[1]), abs(up[1])), half),
        dot((abs(forward[2]), abs(right[2]), abs(up[2])), half),
    )


@unmanaged
def get_horizontal_radius(solids: FloatArray, row: int) -> float:
    """Return the radius of a vertical cylinder that encloses a solid."""
    length, width, height = get_vector(solids, row, HALF)
    return math.sqrt(length * length + width * width + is_tilted(solids, row) * height * height)
