"""Occlusion culling for cameras with unlimited range, so that the cost of a picture depends on what is visible.

The tests use the depth frame of the standing solids, which is cheap. In it, depth never increases down a column.
"""

import math

from ...core.arrays import FloatArray
from ...core.jit import inlined, subroutine, unmanaged
from ..geometry.spatial_hash import EVERYWHERE, Area, copy_row, make_area, merge_areas
from .depth import get_pixel_range
from .projection import View, compute_extent, get_frustum_area, get_plane_distance, project_cuboid

_TOLERANCE_M = 0.01  # for rounding errors in depths


@inlined
def get_visible_area(view: View, aspect: float) -> Area:
    """Return the area that the ground does not occlude, which is EVERYWHERE unless the horizon is above the frame."""
    eye, forward, right, down = view
    max_slope = forward[2] + abs(right[2]) + aspect * abs(down[2])
    return get_frustum_area(view, aspect, max(eye[2], _TOLERANCE_M) / -max_slope) if max_slope < 0 else EVERYWHERE


@unmanaged
def get_unoccluded_area(view: View, depth: FloatArray, ceiling: float, range_m: float) -> tuple[Area, bool]:
    """Return the area that `depth` leaves visible below `ceiling` within `range_m`, and whether none lies beyond."""
    height, width = depth.shape
    eye, forward, right, down = view
    area, is_complete, headroom = make_area(eye[0], eye[1], 0.0), True, max(ceiling - eye[2], 0.0)
    for column in range(width):
        farthest = 0.0
        for line in range(height // 2 + 1):
            slope = down[2] * (line + 0.5 - height / 2) * 2 / width
            farthest = max(farthest, min(depth[line, column], headroom / slope if slope > 0 else math.inf))
        is_complete &= farthest <= range_m
        x, farthest = (column + 0.5) * 2 / width - 1, min(farthest, range_m)
        north, east = eye[0] + farthest * (forward[0] + x * right[0]), eye[1] + farthest * (forward[1] + x * right[1])
        area = merge_areas(area, make_area(north, east, _TOLERANCE_M))
    return area, is_complete


@subroutine
def remove_occluded(view: View, depth: FloatArray, solids: FloatArray, first: int, end: int) -> int:
    """Compact the rows from `first` to `end`, without those that `depth` occludes, and return their new end."""
    height, width = depth.shape
    count = first
    for row in range(first, end):
        extent = compute_extent(view, solids, row, math.inf)
        left, right = get_pixel_range(extent[0], extent[2], width, width)
        top, bottom = get_pixel_range(extent[1], extent[3], height, width)
        if top < bottom:
            nearest = get_plane_distance(project_cuboid(view, solids, row), (1.0, 0.0, 0.0)) - _TOLERANCE_M
            for column in range(left, right):
                if depth[top, column] >= nearest:
                    count = copy_row(solids, row, solids, count)
                    break
    return count
