"""Ground-truth bounding boxes. A grid of probe rays estimates how much of a target is occluded."""

import math

from ...core.angles import sin_cos
from ...core.arrays import FloatArray
from ...core.jit import inlined, kernel, subroutine, unmanaged
from ..geometry.intersections import get_ray_distance
from ..geometry.primitives import BOX, CENTRE, SHAPE, SPHERE
from ..geometry.vectors import Vector, get_half_extents
from ..readings import MIN_BOX_WIDTH
from .projection import (
    EMPTY_EXTENT,
    NEAR_PLANE_M,
    Extent,
    View,
    compute_extent,
    extend_extent,
    get_cuboid_point,
    get_ray,
    project_cuboid,
)

_PROBES_PER_SIDE = 5
ALL_PROBES = 2 ** (_PROBES_PER_SIDE**2) - 1  # a set of probes has a bit for each
Target = tuple[View, FloatArray, int, Extent]  # the view, the solids, the target's row and its extent


@subroutine
def _compute_curved_extent(view: View, solids: FloatArray, row: int) -> Extent:
    extent, is_sphere = EMPTY_EXTENT, solids[row, SHAPE] == SPHERE
    cuboid = project_cuboid(view, solids, row)
    for step in range(24):
        y, x = sin_cos(step * math.pi / 12)
        for ring in range(13 if is_sphere else 2):
            radius, z = sin_cos(ring * math.pi / 12) if is_sphere else (1.0, 2.0 * ring - 1)
            point = get_cuboid_point(cuboid, x * radius, y * radius, z)
            if point[0] >= NEAR_PLANE_M:
                extent = extend_extent(extent, point)
    return extent


@unmanaged
def compute_target_extent(view: View, solids: FloatArray, row: int, aspect: float) -> Extent:
    """Return a solid's extent, clipped to the frame. It is empty if underground or under MIN_BOX_WIDTH wide."""
    extent = compute_extent(view, solids, row, math.inf)
    if extent[0] > extent[2] or solids[row, CENTRE + 2] + get_half_extents(solids, row)[2] < 0:
        return EMPTY_EXTENT
    if solids[row, SHAPE] != BOX:
        extent = _compute_curved_extent(view, solids, row)
    extent = (max(extent[0], -1.0), max(extent[1], -aspect), min(extent[2], 1.0), min(extent[3], aspect))
    return EMPTY_EXTENT if extent[2] - extent[0] < 2 * MIN_BOX_WIDTH or extent[3] <= extent[1] else extent


@inlined
def _get_probe(view: View, extent: Extent, index: int) -> Vector:
    x = extent[0] + (extent[2] - extent[0]) * (index % _PROBES_PER_SIDE + 0.5) / _PROBES_PER_SIDE
    y = extent[1] + (extent[3] - extent[1]) * (index // _PROBES_PER_SIDE + 0.5) / _PROBES_PER_SIDE
    return get_ray(view, x, y)


@subroutine
def remove_occluded_probes(probes: int, solids: FloatArray, row: int, target: Target) -> int:
    """Return `probes` without those that hit this solid before the target."""
    view, target_solids, target_row, extent = target
    cover = compute_extent(view, solids, row, math.inf)
    if cover[0] <= extent[2] and cover[2] >= extent[0] and cover[1] <= extent[3] and cover[3] >= extent[1]:
        for index in range(_PROBES_PER_SIDE * _PROBES_PER_SIDE):
            if probes >> index & 1:
                ray = _get_probe(view, extent, index)
                distance = get_ray_distance(solids, row, view[0], ray, 0.0)
                if distance < math.inf and distance < get_ray_distance(target_solids, target_row, view[0], ray, 0.0):
                    probes ^= 1 << index
    return probes


@unmanaged
def make_box(target: Target, probes: int, aspect: float) -> Extent:
    """Return the target's box as fractions of the frame, or zeros unless most probes that hit it are in `probes`."""
    (view, solids, row, extent), hit_count, visible_count = target, 0, 0
    for index in range(_PROBES_PER_SIDE * _PROBES_PER_SIDE):
        if get_ray_distance(solids, row, view[0], _get_probe(view, extent, index), 0.0) < math.inf:
            hit_count, visible_count = hit_count + 1, visible_count + (probes >> index & 1)
    if 2 * visible_count <= hit_count:
        return 0.0, 0.0, 0.0, 0.0
    return (extent[0] + 1) / 2, (extent[1] / aspect + 1) / 2, (extent[2] + 1) / 2, (extent[3] / aspect + 1) / 2


@kernel
def compute_visible_box(view: View, solids: FloatArray, row: int, aspect: float) -> Extent:
    """Return a solid's left, top, right and bottom as fractions of a frame, or zeros if it is not visible."""
    extent = compute_target_extent(view, solids, row, aspect)
    if extent[0] > extent[2]:
        return 0.0, 0.0, 0.0, 0.0
    target, probes = (view, solids, row, extent), ALL_PROBES
    for other in range(len(solids)):
        if other != row:
            probes = remove_occluded_probes(probes, solids, other, target)
    return make_box(target, probes, aspect)
