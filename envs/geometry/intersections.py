"""Ray intersections with solids, for cameras, range finders and contacts.

A ray is first transformed into the solid's unit space, in which the solid spans -1..1 on each axis. Each shape then
gives the interval of the ray that lies inside it, as (enter, leave); for a miss, `enter <= leave` is false. Nothing
here branches on the ray, so loops over rays can be vectorised.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.angles import sin_cos
from ...core.arrays import FloatArray
from ...core.jit import inlined, kernel, unmanaged
from ..config.scene_config import UAV_RADIUS
from .primitives import BOX, HALF, SHAPE, SPHERE
from .vectors import (
    Vector,
    add_scaled,
    dot,
    get_axes,
    get_centre_offset,
    get_horizontal_radius,
    get_vector,
    multiply_elements,
    select_max,
    select_min,
    to_local,
)

_ONE = np.float32(1)
_EPSILON = np.float32(1e-20)
_CONTACT_TOLERANCE_M = 1e-4


@inlined
def _intersect_slab(origin: Any, direction: Any) -> tuple[Any, Any]:
    inverse = _ONE / (direction + _EPSILON)
    middle, half = -origin * inverse, abs(inverse)
    return middle - half, middle + half


@inlined
def _intersect_box(origin: Vector, direction: Vector) -> tuple[Any, Any]:
    x, y = _intersect_slab(origin[0], direction[0]), _intersect_slab(origin[1], direction[1])
    z = _intersect_slab(origin[2], direction[2])
    return select_max(select_max(x[0], y[0]), z[0]), select_min(select_min(x[1], y[1]), z[1])


@inlined
def _intersect_sphere(origin: Vector, direction: Vector) -> tuple[Any, Any]:
    inverse = _ONE / (dot(direction, direction) + _EPSILON)
    middle = -dot(origin, direction) * inverse
    nearest = add_scaled(origin, direction, middle)
    half_squared = (_ONE - dot(nearest, nearest)) * inverse
    half = math.copysign(np.sqrt(abs(half_squared)), half_squared)
    return middle - half, middle + half


@inlined
def _intersect_cylinder(origin: Vector, direction: Vector) -> tuple[Any, Any]:
    zero = origin[2] - origin[2]  # of the same type
    side = _intersect_sphere((origin[0], origin[1], zero), (direction[0], direction[1], zero))
    caps = _intersect_slab(origin[2], direction[2])
    return select_max(side[0], caps[0]), select_min(side[1], caps[1])


@inlined
def intersect_shape(shape: int, origin: Vector, direction: Vector) -> tuple[Any, Any]:
    if shape == BOX:
        return _intersect_box(origin, direction)
    return _intersect_sphere(origin, direction) if shape == SPHERE else _intersect_cylinder(origin, direction)


@unmanaged
def get_ray_distance(solids: FloatArray, row: int, origin: Vector, direction: Vector, margin: float) -> float:
    """Return the multiple of `direction` at which a ray enters a solid grown by `margin`: 0 inside, else infinity."""
    axes, half = get_axes(solids, row), get_vector(solids, row, HALF)
    scale = (1 / (half[0] + margin), 1 / (half[1] + margin), 1 / (half[2] + margin))
    local_origin = multiply_elements(to_local(get_centre_offset(solids, row, origin), axes), scale)
    local_direction = multiply_elements(to_local(direction, axes), scale)
    enter, leave = intersect_shape(int(solids[row, SHAPE]), local_origin, local_direction)
    return max(enter, 0.0) if enter <= leave and leave >= 0 else math.inf


@unmanaged
def find_ground_contact(path: FloatArray, radius: float) -> float:
    """Return the time, in segments of `path` (points, 3), at which a sphere first touches the ground, or infinity."""
    if path[0, 2] <= radius:
        return 0.0
    for i in range(len(path) - 1):
        if path[i + 1, 2] <= radius:
            return i + (path[i, 2] - radius) / (path[i, 2] - path[i + 1, 2]) + 0.0
    return math.inf


@inlined
def _get_excess(value: float, limit: float) -> float:
    return value - min(max(value, -limit), limit)


@unmanaged
def _refine_box_contact(
    solids: FloatArray, row: int, start: Vector, segment: Vector, radius: float, fraction: float
) -> float:
    """Return the fraction of `segment` at which a sphere touches a box, given that for the box grown by `radius`.

    The distance to a box is convex along a line, so Newton's method converges without overshooting.
    """
    axes, half = get_axes(solids, row), get_vector(solids, row, HALF)
    origin, direction = to_local(get_centre_offset(solids, row, start), axes), to_local(segment, axes)
    for _ in range(12):
        x, y, z = add_scaled(origin, direction, fraction)
        offset = (_get_excess(x, half[0]), _get_excess(y, half[1]), _get_excess(z, half[2]))
        distance, approach = math.sqrt(dot(offset, offset)), -dot(offset, direction)
        if distance <= radius + _CONTACT_TOLERANCE_M:
            break
        if approach <= 0:
            return math.inf
        fraction += (distance - radius) * distance / approach
    return fraction


@unmanaged
def find_solid_contact(solids: FloatArray, row: int, path: FloatArray, radius: float) -> float:
    """Return the time, in segments of `path`, at which a sphere first touches a solid, or infinity."""
    for i in range(len(path) - 1):
        start = get_vector(path, i, 0)
        segment = add_scaled(get_vector(path, i + 1, 0), start, -1.0)
        fraction = get_ray_distance(solids, row, start, segment, radius)
        if fraction <= 1 and solids[row, SHAPE] == BOX:
            fraction = _refine_box_contact(solids, row, start, segment, radius, fraction)
        if fraction <= 1:
            return i + fraction
    return math.inf


@kernel
def has_contact(solids: FloatArray, path: FloatArray) -> bool:
    """Return whether a UAV on `path` (points, 3) touches the ground or a solid, also between the points."""
    time = find_ground_contact(path, UAV_RADIUS)
    for row in range(len(solids)):
        time = min(time, find_solid_contact(solids, row, path, UAV_RADIUS))
    return time < math.inf


def make_beams(bearings_deg: Sequence[float], pitch_deg: float = 0.0) -> FloatArray:
    """Return unit vectors (beams, 3) in the heading frame: forward, right and up."""
    bearings, pitch = np.radians(bearings_deg), math.radians(pitch_deg)
    horizontal = math.cos(pitch) * np.column_stack([np.cos(bearings), np.sin(bearings)])
    return np.column_stack([horizontal, np.full(len(bearings), math.sin(pitch))])


@unmanaged
def rotate_beam(beams: FloatArray, beam: int, sine: float, cosine: float) -> Vector:
    """Return a beam's direction in the world frame, given the sine and cosine of the heading."""
    forward, right, up = get_vector(beams, beam, 0)
    return cosine * forward - sine * right, sine * forward + cosine * right, up + 0.0


@inlined
def get_ground_distance(altitude: float, direction_up: float) -> float:
    return max(altitude, 0.0) / -direction_up if direction_up < 0 else math.inf


@kernel
def cast_rays(
    solids: FloatArray, origin: Vector, yaw: float, beams: FloatArray, range_m: float, ranges: FloatArray
) -> None:
    """Fill `ranges` with the distances along `beams` to a solid or the ground, or infinity beyond `range_m`."""
    sine, cosine = sin_cos(yaw)
    for beam in range(len(beams)):
        ranges[beam] = get_ground_distance(origin[2], beams[beam, 2])
    for row in range(len(solids)):
        north, east, _ = get_centre_offset(solids, row, origin)
        behind, left = cosine * north + sine * east, cosine * east - sine * north
        radius = get_horizontal_radius(solids, row)
        for beam in range(len(beams)):
            if abs(behind * beams[beam, 1] - left * beams[beam, 0]) <= radius:  # seen from above, it passes nearby
                distance = get_ray_distance(solids, row, origin, rotate_beam(beams, beam, sine, cosine), 0.0)
                ranges[beam] = min(ranges[beam], distance)
    for beam in range(len(beams)):
        ranges[beam] = ranges[beam] if ranges[beam] <= range_m else math.inf
