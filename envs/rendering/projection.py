"""Projection of solids into a camera's frame."""

import math

from ...core.arrays import FloatArray
from ...core.jit import inlined, kernel, subroutine, unmanaged
from ..geometry.primitives import HALF
from ..geometry.spatial_hash import Area, make_area, merge_areas
from ..geometry.vectors import (
    Axes,
    Vector,
    add_scaled,
    dot,
    get_axes,
    get_centre_offset,
    get_vector,
    multiply_elements,
    scale_vector,
    to_float32,
    to_local,
)

# A camera's eye, then its forward, right and down axes. The last two are as long as half the frame's width at a depth
# of 1, so the ray through a point of the frame is forward + x * right + y * down, with x in -1..1.
View = tuple[Vector, Vector, Vector, Vector]
# A solid's bounding cuboid: its centre and its three half axes, each as depth, x * depth and y * depth.
Cuboid = tuple[Vector, Vector, Vector, Vector]
Extent = tuple[float, float, float, float]  # minimum x, minimum y, maximum x, maximum y

NEAR_PLANE_M = 0.01
EMPTY_EXTENT = (math.inf, math.inf, -math.inf, -math.inf)


@kernel
def make_view(eye: Vector, roll: float, pitch: float, yaw: float, half_width: float) -> View:
    """`half_width` is the tangent of half the horizontal field of view."""
    sr, cr = (math.sin(roll) * half_width, math.cos(roll) * half_width) if roll else (0.0, half_width)
    sp, cp = (math.sin(pitch), math.cos(pitch)) if pitch else (0.0, 1.0)
    sy, cy = math.sin(yaw), math.cos(yaw)
    right = (sr * sp * cy - cr * sy, sr * sp * sy + cr * cy, -sr * cp)
    down = (cr * sp * cy + sr * sy, cr * sp * sy - sr * cy, -cr * cp)
    return eye, (cp * cy, cp * sy, sp), right, down


@inlined
def rotate_view_up(view: View, angle: float) -> View:
    """Return `view` rotated upwards by `angle` about its own right axis."""
    eye, forward, right, down = view
    if not angle:
        return view
    half_width, sine, cosine = math.sqrt(dot(right, right)), math.sin(angle), math.cos(angle)
    new_forward = add_scaled(scale_vector(forward, cosine), down, -sine / half_width)
    return eye, new_forward, right, add_scaled(scale_vector(down, cosine), forward, sine * half_width)


@inlined
def get_ray(view: View, x: float, y: float) -> Vector:
    return add_scaled(add_scaled(view[1], view[3], y), view[2], x)


@inlined
def to_float32_view(view: View) -> View:
    return to_float32(view[0]), to_float32(view[1]), to_float32(view[2]), to_float32(view[3])


@unmanaged
def get_inverse_half_size(solids: FloatArray, row: int) -> Vector:
    return 1 / solids[row, HALF], 1 / solids[row, HALF + 1], 1 / solids[row, HALF + 2]


@unmanaged
def to_unit_space(view: View, solids: FloatArray, row: int, axes: Axes) -> View:
    """Return the view in the space in which a solid with these `axes` spans -1..1."""
    scale = get_inverse_half_size(solids, row)
    return (
        multiply_elements(to_local(get_centre_offset(solids, row, view[0]), axes), scale),
        multiply_elements(to_local(view[1], axes), scale),
        multiply_elements(to_local(view[2], axes), scale),
        multiply_elements(to_local(view[3], axes), scale),
    )


@inlined
def get_frustum_area(view: View, aspect: float, depth: float) -> Area:
    """Return the ground area under the view frustum up to `depth`. `aspect` is the frame's height over its width."""
    eye, forward, right, down = view
    north, east, _ = add_scaled(eye, forward, depth)
    half_north = depth * (abs(right[0]) + aspect * abs(down[0]))
    half_east = depth * (abs(right[1]) + aspect * abs(down[1]))
    far_plane = (north - half_north, north + half_north, east - half_east, east + half_east)
    return merge_areas(make_area(eye[0], eye[1], 0.0), far_plane)


@inlined
def _to_camera_frame(view: View, offset: Vector) -> Vector:
    _, forward, right, down = view
    scale = 1 / dot(right, right)
    return dot(offset, forward), dot(offset, right) * scale, dot(offset, down) * scale


@unmanaged
def project_cuboid(view: View, solids: FloatArray, row: int) -> Cuboid:
    axes, half = get_axes(solids, row), get_vector(solids, row, HALF)
    return (
        _to_camera_frame(view, scale_vector(get_centre_offset(solids, row, view[0]), -1.0)),
        _to_camera_frame(view, scale_vector(axes[0], half[0])),
        _to_camera_frame(view, scale_vector(axes[1], half[1])),
        _to_camera_frame(view, scale_vector(axes[2], half[2])),
    )


@inlined
def get_cuboid_point(cuboid: Cuboid, x: float, y: float, z: float) -> Vector:
    """Project a point that is given in the solid's unit space."""
    return add_scaled(add_scaled(add_scaled(cuboid[0], cuboid[1], x), cuboid[2], y), cuboid[3], z)


@inlined
def _get_corner(cuboid: Cuboid, index: int) -> Vector:
    return get_cuboid_point(cuboid, (index & 1) * 2.0 - 1, (index & 2) - 1.0, (index & 4) * 0.5 - 1)


@inlined
def get_plane_distance(cuboid: Cuboid, normal: Vector) -> float:
    """Return the minimum signed distance of a cuboid from a plane through the eye, in units of `normal`."""
    radius = abs(dot(cuboid[1], normal)) + abs(dot(cuboid[2], normal)) + abs(dot(cuboid[3], normal))
    return dot(cuboid[0], normal) - radius


@inlined
def extend_extent(extent: Extent, point: Vector) -> Extent:
    x, y = point[1] / point[0], point[2] / point[0]
    return min(extent[0], x), min(extent[1], y), max(extent[2], x), max(extent[3], y)


@subroutine
def _compute_cuboid_extent(cuboid: Cuboid) -> Extent:
    extent, behind_count = EMPTY_EXTENT, 0
    for index in range(8):
        corner = _get_corner(cuboid, index)
        if corner[0] >= NEAR_PLANE_M:
            extent = extend_extent(extent, corner)
        else:
            behind_count += 1
    for edge in range(24 if 0 < behind_count < 8 else 0):
        a, b = _get_corner(cuboid, edge & 7), _get_corner(cuboid, (edge & 7) ^ (1 << (edge >> 3)))
        if a[0] < NEAR_PLANE_M <= b[0]:
            fraction = (NEAR_PLANE_M - a[0]) / (b[0] - a[0])
            crossing = (NEAR_PLANE_M, a[1] + fraction * (b[1] - a[1]), a[2] + fraction * (b[2] - a[2]))
            extent = extend_extent(extent, crossing)
    return extent


@unmanaged
def compute_extent(view: View, solids: FloatArray, row: int, range_m: float) -> Extent:
    """Return the extent of a solid's cuboid, clipped at the near plane. It is empty if out of view or of range."""
    cuboid = project_cuboid(view, solids, row)
    outside = max(get_plane_distance(cuboid, (-1.0, 1.0, 0.0)), get_plane_distance(cuboid, (-1.0, -1.0, 0.0)))
    outside = max(outside, get_plane_distance(cuboid, (-1.0, 0.0, 0.0)))
    if outside > 0 or get_plane_distance(cuboid, (1.0, 0.0, 0.0)) > range_m:
        return EMPTY_EXTENT
    return _compute_cuboid_extent(cuboid)
