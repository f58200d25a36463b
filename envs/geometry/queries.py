"""Batched queries against the solids of each world: clearance, contacts and line of sight."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.arrays import Array, Backend, BoolArray, FloatArray, get_namespace
from ...core.jit import inlined, instantiate_template, unmanaged
from ...core.launch import GridKernel, make_contiguous
from .intersections import find_ground_contact, find_solid_contact, get_ray_distance
from .primitives import BOX, HALF, SHAPE, SOLID_COLUMNS, SPHERE
from .spatial_hash import Area, SpatialHash, collect_solids, make_area, make_hash_reducer, merge_areas
from .vectors import Vector, get_axes, get_centre_offset, get_vector, to_local

_MARGIN_FACTOR = math.sqrt(3)  # a rotated box that is grown by a margin extends this many margins farther

reduce_hash: Any  # each instance of `_reduce_world` has its own


class GeometryBuffers(NamedTuple):
    """The solids of a batch of worlds. A world's targets and moving solids are the first of its `own` rows."""

    own: SpatialHash  # a slot for each world
    common: SpatialHash  # one slot, for the solids that large worlds share, such as a city's walls
    shares: Array  # (worlds, 2), the first and end rows of `common` that each world has

    def to_backend(self, backend: Backend) -> Self:
        """Return these NumPy buffers on `backend`."""
        return type(self)(
            self.own.to_backend(backend), self.common.to_backend(backend), backend.from_numpy(self.shares)
        )


@inlined
def allocate_solid_buffer(geometry: GeometryBuffers, extra_rows: int) -> FloatArray:
    """Allocate an array that holds any result of `gather_solids`, and `extra_rows` more."""
    return np.empty((geometry.own.rows.shape[1] + geometry.common.rows.shape[1] + extra_rows + 1, SOLID_COLUMNS))


@unmanaged
def gather_solids(
    geometry: GeometryBuffers, world: int, area: Area, excluded: tuple[int, int], target: FloatArray, count: int
) -> int:
    """`collect` a world's solids, except its own rows from `excluded[0]` up to `excluded[1]`."""
    count = collect_solids(geometry.own, world, area, (excluded[0], excluded[1], False), target, count)
    start, end = geometry.shares[world, 0], geometry.shares[world, 1]
    return collect_solids(geometry.common, 0, area, (start, end, True), target, count) if end else count


def _reduce_world(
    geometry: GeometryBuffers, world: int, area: Area, excluded: tuple[int, int], value: Any, query: Any
) -> Any:
    grid, slot, span = geometry.own, world, (int(excluded[0]), int(excluded[1]), False)
    for _ in range(2 if geometry.shares[world, 1] else 1):  # a loop, so that `visit` is inlined only once
        value = reduce_hash(grid, slot, area, span, value, query)  # noqa: F821
        grid, slot, span = geometry.common, 0, (int(geometry.shares[world, 0]), int(geometry.shares[world, 1]), True)
    return value


def make_world_reducer(visit: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a compiled `visit(value, solids, row, query)` as `reduce(geometry, world, area, excluded, value, query)`.

    This is the allocation-free form of `gather_solids`. See `make_hash_reducer`.
    """
    return unmanaged(instantiate_template(_reduce_world, reduce_hash=make_hash_reducer(visit)))


@unmanaged
def _get_surface_distance(solids: FloatArray, row: int, point: Vector) -> float:
    x, y, z = to_local(get_centre_offset(solids, row, point), get_axes(solids, row))
    x, y, z, (a, b, c) = abs(x), abs(y), abs(z), get_vector(solids, row, HALF)
    if solids[row, SHAPE] == BOX:
        return math.sqrt(max(x - a, 0.0) ** 2 + max(y - b, 0.0) ** 2 + max(z - c, 0.0) ** 2)
    sphere = solids[row, SHAPE] == SPHERE
    side = _get_ellipsoid_distance(x, y, z if sphere else 0.0, a, b, c if sphere else a)
    return side if sphere else math.sqrt(side * side + max(z - c, 0.0) ** 2)


@inlined
def _get_ellipsoid_distance(x: float, y: float, z: float, a: float, b: float, c: float) -> float:
    """The nearest point is (x a^2 / (t + a^2), ...), for the t at which that lies on the surface."""
    if a == b == c:
        return max(math.sqrt(x * x + y * y + z * z) - a, 0.0)
    t = max(0.0, a * (x - a), b * (y - b), c * (z - c))
    for _ in range(30):  # Newton's method, which from this side never overshoots
        u, v, w = (a * x / (t + a * a)) ** 2, (b * y / (t + b * b)) ** 2, (c * z / (t + c * c)) ** 2
        if u + v + w < 1 + 2e-7:
            break
        t += (u + v + w - 1) / (2 * (u / (t + a * a) + v / (t + b * b) + w / (t + c * c)))
    return t * math.sqrt((x / (t + a * a)) ** 2 + (y / (t + b * b)) ** 2 + (z / (t + c * c)) ** 2)


@make_world_reducer
@unmanaged
def _reduce_clearance(nearest: float, solids: FloatArray, row: int, point: Vector) -> float:
    return min(nearest, _get_surface_distance(solids, row, point))


@GridKernel
def _fill_clearance(
    world: int, uav: int, geometry: GeometryBuffers, position: FloatArray, mask: BoolArray, clearance: FloatArray
) -> None:
    if mask[world, uav]:
        point, limit = get_vector(position[world], uav, 0), clearance[world, uav] + 0.0
        clearance[world, uav] = _reduce_clearance(
            geometry, world, make_area(point[0], point[1], limit), (0, 0), limit, point
        )


def fill_clearance(geometry: GeometryBuffers, position: Array, mask: Array, clearance: Array) -> None:
    """Where `mask` is set, lower `clearance` (worlds, uavs) to the distance from `position` to the nearest solid."""
    _fill_clearance(mask.shape, geometry, make_contiguous(position), make_contiguous(mask), clearance)


@make_world_reducer
@unmanaged
def _reduce_contact(time: float, solids: FloatArray, row: int, query: tuple[FloatArray, float]) -> float:
    return min(time, find_solid_contact(solids, row, query[0], query[1]))


@GridKernel
def _find_contacts(
    world: int,
    uav: int,
    geometry: GeometryBuffers,
    mask: BoolArray,
    paths: FloatArray,
    radii: FloatArray,
    contact: BoolArray,
    fraction: FloatArray,
) -> None:
    if mask[world, uav]:
        path, radius = paths[world, uav], radii[uav]
        area = make_area(path[0, 0], path[0, 1], _MARGIN_FACTOR * radius)
        for point in range(1, len(path)):
            area = merge_areas(area, make_area(path[point, 0], path[point, 1], _MARGIN_FACTOR * radius))
        time = _reduce_contact(geometry, world, area, (0, 0), find_ground_contact(path, radius), (path, radius))
        contact[world, uav], fraction[world, uav] = time < math.inf, min(time / (len(path) - 1), 1.0)


def find_contacts(
    geometry: GeometryBuffers, mask: Array, paths: Array, radii: Array, contact: Array, fraction: Array
) -> None:
    """Where `mask` is set, fill `contact` with whether a UAV touches the ground or a solid along its path.

    `paths` is (worlds, uavs, points, 3) and `radii` is (uavs,). `fraction` gets the fraction of the path at the first
    contact, or 1 without one.
    """
    _find_contacts(mask.shape, geometry, make_contiguous(mask), paths, radii, contact, fraction)


@make_world_reducer
@unmanaged
def reduce_ray_distance(nearest: float, solids: FloatArray, row: int, ray: tuple[Vector, Vector]) -> float:
    return min(nearest, get_ray_distance(solids, row, ray[0], ray[1], 0.0))


@GridKernel
def _find_line_of_sight(
    world: int, uav: int, other: int, geometry: GeometryBuffers, position: FloatArray, visible: BoolArray
) -> None:
    if visible[world, uav, other]:
        start, end = get_vector(position[world], uav, 0), get_vector(position[world], other, 0)
        area = merge_areas(make_area(start[0], start[1], 0.0), make_area(end[0], end[1], 0.0))
        ray = (start, (end[0] - start[0], end[1] - start[1], end[2] - start[2]))
        visible[world, uav, other] = reduce_ray_distance(geometry, world, area, (0, 0), math.inf, ray) > 1


def find_line_of_sight(geometry: GeometryBuffers, position: Array, pairs: Array) -> Array:
    """Return (worlds, uavs, uavs): whether `pairs` is set and no solid lies between the two UAVs' centres.

    `pairs` is broadcast to that shape, and only its pairs are tested. UAVs do not occlude one another.
    """
    xp, (world_count, uav_count, _) = get_namespace(position), position.shape
    visible = xp.zeros((world_count, uav_count, uav_count), dtype=xp.bool, device=position.device)
    visible[...] = pairs
    _find_line_of_sight(visible.shape, geometry, make_contiguous(position), visible)
    return visible
