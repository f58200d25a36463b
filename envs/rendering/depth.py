"""Depth frames.

To a level camera, a standing solid (an upright box or cylinder that reaches from the ground to above the eye) has one
depth in each column of the frame, so it takes one ray for each column. Other solids take one ray for each pixel.
"""

import math
from typing import Any

import numpy as np

from ...core.arrays import FloatArray, IntArray
from ...core.jit import inlined, kernel, subroutine, unmanaged
from ..geometry.intersections import intersect_shape
from ..geometry.primitives import BOX, CENTRE, CYLINDER, HALF, SHAPE, SPHERE
from ..geometry.vectors import (
    Vector,
    dot,
    get_axes,
    get_centre_offset,
    get_horizontal_radius,
    get_upright_axes,
    is_tilted,
    select_max,
    select_min,
)
from .projection import View, compute_extent, get_ray, to_float32_view, to_unit_space

SKY, GROUND = -1, -2  # the segment values of pixels that show no solid
f32, unsigned = np.float32, np.uint64  # an unsigned index needs no wraparound test, so its loop can be vectorised
MIN_DEPTH_M = 1e-3


@inlined
def get_ground_depth(altitude: Any, direction_up: Any, range_m: Any) -> Any:
    return select_min(select_max(altitude, f32(MIN_DEPTH_M)) / select_max(-direction_up, f32(0)), range_m)


@inlined
def get_entry_depth(shape: int, eye: Vector, ray: Vector) -> Any:
    """Return the depth at which a ray in unit space enters a shape, or infinity for a miss or from inside it."""
    enter, leave = intersect_shape(shape, eye, ray)
    return enter if (enter <= leave) & (enter > f32(0)) else f32(math.inf)


@inlined
def to_frame_coordinate(index: int, count: int, pixel_size: Any) -> Any:
    """Return the x or y of the centre of a pixel in a row or column of `count` pixels."""
    return (f32(np.int32(index)) + f32(0.5 - 0.5 * count)) * pixel_size


@inlined
def get_pixel_range(low: float, high: float, count: int, width: int) -> tuple[Any, Any]:
    """Return the first and end indices of the pixels, out of `count`, whose centres lie between two coordinates."""
    low, high = low * width / 2 + (count - 1) / 2, high * width / 2 + (count + 1) / 2
    low, high = select_min(select_max(low, 0.0), float(count)), select_min(select_max(high, 0.0), float(count))
    return unsigned(np.int32(np.ceil(low))), unsigned(np.int32(high))


@unmanaged
def draw_ground(view: View, range_m: float, depth: FloatArray) -> None:
    (height, width), view = depth.shape, to_float32_view(view)
    pixel_size = f32(2 / width)
    for line in range(unsigned(height)):
        y = to_frame_coordinate(line, height, pixel_size)
        for column in range(unsigned(width)):
            ray = get_ray(view, to_frame_coordinate(column, width, pixel_size), y)
            depth[line, column] = get_ground_depth(view[0][2], ray[2], f32(range_m))


@unmanaged
def is_standing(solids: FloatArray, row: int, eye_altitude: float) -> bool:
    centre, half = solids[row, CENTRE + 2], solids[row, HALF + 2]
    is_prism = (solids[row, SHAPE] != SPHERE) & (not is_tilted(solids, row))
    return is_prism & (centre - half < 1e-6) & (centre + half > eye_altitude)


@unmanaged
def _mark_top_pixels(view: View, solids: FloatArray, row: int, depth: FloatArray) -> None:
    """Write a standing solid's depth to the highest pixel that it covers in each column."""
    height, width = depth.shape
    (forward, right), axes = (view[1], view[2]), get_upright_axes(solids, row)
    north, east, _ = get_centre_offset(solids, row, view[0])
    half_length, half_width = solids[row, HALF], solids[row, HALF + 1]
    cosine, sine = abs(dot(axes[0], forward)), abs(dot(axes[1], forward))
    ahead, half_depth = -north * forward[0] - east * forward[1], cosine * half_length + sine * half_width
    lateral, half_lateral = north * forward[1] - east * forward[0], sine * half_length + cosine * half_width
    near = -1 / (view[3][2] * select_max(ahead - half_depth, MIN_DEPTH_M))
    far = -1 / (view[3][2] * select_max(ahead + half_depth, MIN_DEPTH_M))
    low, high = lateral - half_lateral, lateral + half_lateral
    first, end = get_pixel_range(select_min(low * far, low * near), select_max(high * near, high * far), width, width)

    eye, forward, right, _ = to_unit_space(view, solids, row, axes)
    rise = (solids[row, CENTRE + 2] + solids[row, HALF + 2] - view[0][2]) * width / (-2 * view[3][2])
    is_box, pixel_size = solids[row, SHAPE] == BOX, 2 / width
    for column in range(first, end):
        x = (np.int32(column) + 0.5) * pixel_size - 1
        origin, ray = (eye[0], eye[1], 0.0), (forward[0] + x * right[0], forward[1] + x * right[1], 0.0)
        enter = get_entry_depth(BOX, origin, ray) if is_box else get_entry_depth(SPHERE, origin, ray)
        top = unsigned(np.int32(np.ceil(select_max((height - 1) / 2 - rise / enter, 0.0))))
        depth[top, column] = select_min(f32(enter), depth[top, column])


@unmanaged
def draw_standing_solids(
    view: View, solids: FloatArray, range_m: float, depth: FloatArray, rows: IntArray, minima: FloatArray
) -> bool:
    """Draw the ground and the standing solids for a level camera. Return whether other solids may be in view.

    `rows` and `minima` are scratch arrays, as long as `solids` and as one line of `depth`.
    """
    height, width = depth.shape
    eye, forward, right, down = view
    for line in range(unsigned(height)):
        direction_up = f32(down[2]) * to_frame_coordinate(line, height, f32(2 / width))
        ground_depth = get_ground_depth(f32(eye[2]), direction_up, f32(range_m))
        for column in range(unsigned(width)):
            depth[line, column] = ground_depth

    count, has_others, half_width = unsigned(0), False, math.sqrt(dot(right, right))
    secant = math.sqrt(1 + half_width * half_width)
    for row in range(unsigned(len(solids))):  # has no branch on visibility, which would be mispredicted
        north, east, _ = get_centre_offset(solids, row, eye)
        ahead, lateral = -north * forward[0] - east * forward[1], abs(north * forward[1] - east * forward[0])
        radius, standing = get_horizontal_radius(solids, row), is_standing(solids, row, eye[2])
        in_view = (ahead - radius < range_m) & (lateral - ahead * half_width < radius * secant)
        rows[count] = row
        count += unsigned(in_view & standing)
        has_others |= in_view & (not standing)
    for index in range(count):
        _mark_top_pixels(view, solids, rows[index], depth)

    # Reading the line above instead of `minima` would prevent vectorisation.
    for column in range(unsigned(width)):
        minima[column] = f32(math.inf)
    for line in range(unsigned(height)):
        for column in range(unsigned(width)):  # `select_min` would compile to a slow masked store
            depth[line, column] = minima[column] = min(minima[column], depth[line, column])
    return has_others


@unmanaged
def _draw_shape(
    shape: int,
    unit_view: View,
    columns: tuple[int, int],
    lines: tuple[int, int],
    row: int,
    depth: FloatArray,
    segments: IntArray | None,
) -> None:
    height, width = depth.shape
    pixel_size = f32(2 / width)
    for line in range(lines[0], lines[1]):
        y = to_frame_coordinate(line, height, pixel_size)
        for column in range(columns[0], columns[1]):
            ray = get_ray(unit_view, to_frame_coordinate(column, width, pixel_size), y)
            enter = get_entry_depth(shape, unit_view[0], ray)
            if segments is not None:
                segments[line, column] = row if enter < depth[line, column] else segments[line, column]
            depth[line, column] = min(enter, depth[line, column])


@subroutine
def draw_solid(
    view: View, solids: FloatArray, row: int, range_m: float, depth: FloatArray, segments: IntArray | None
) -> None:
    height, width = depth.shape
    extent = compute_extent(view, solids, row, range_m)
    columns = get_pixel_range(extent[0], extent[2], width, width)
    lines = get_pixel_range(extent[1], extent[3], height, width)
    if columns[0] >= columns[1]:
        return
    # Complete vectors of 8 pixels are faster than a scalar remainder.
    columns = columns[0] & ~unsigned(7), min(columns[1] + unsigned(7) & ~unsigned(7), unsigned(width))
    unit_view = to_float32_view(to_unit_space(view, solids, row, get_axes(solids, row)))
    if solids[row, SHAPE] == BOX:
        _draw_shape(BOX, unit_view, columns, lines, row, depth, segments)
    elif solids[row, SHAPE] == SPHERE:
        _draw_shape(SPHERE, unit_view, columns, lines, row, depth, segments)
    else:
        _draw_shape(CYLINDER, unit_view, columns, lines, row, depth, segments)


@kernel
def render_segmented_depth(
    view: View, solids: FloatArray, range_m: float, depth: FloatArray, segments: IntArray
) -> None:
    """Fill `depth` (height, width), up to `range_m`, and `segments` with the row of the solid at each pixel."""
    draw_ground(view, range_m, depth)
    for line in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            segments[line, column] = GROUND if depth[line, column] < f32(range_m) else SKY
    for row in range(len(solids)):
        draw_solid(view, solids, row, range_m, depth, segments)
