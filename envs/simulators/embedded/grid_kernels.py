"""Sensor kernels for GPUs, with one thread for each frame column, target or beam, and the CPU's scalar functions.

The rays of a column lie in one plane, so one search of the spatial hash and one test for each solid serve them all.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....core.angles import sin_cos
from ....core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from ....core.jit import inlined, instantiate_template, subroutine, unmanaged
from ....core.launch import GridKernel
from ...dynamics.columns import YAW
from ...geometry.intersections import get_ground_distance, rotate_beam
from ...geometry.primitives import HALF, SHAPE
from ...geometry.queries import GeometryBuffers, make_world_reducer, reduce_ray_distance
from ...geometry.spatial_hash import Area, get_footprint, make_area, merge_areas
from ...geometry.vectors import Vector, add_scaled, cross, dot, get_axes, get_centre_offset, get_vector, scale_vector
from ...rendering import shading
from ...rendering.depth import get_entry_depth, get_ground_depth, to_frame_coordinate
from ...rendering.projection import View, get_ray, to_float32_view, to_unit_space
from ...rendering.target_boxes import ALL_PROBES, compute_target_extent, make_box, remove_occluded_probes
from .camera_parameters import CameraParameters, make_uav_view

f32 = np.float32
_MAX_RANGE_M = 1e7  # stands for an unlimited range where infinity would give NaN

visit: Any  # each instance of `_reduce_scene` has its own
reduce_world: Any


class GridScene(NamedTuple):
    geometry: GeometryBuffers
    targets: IntArray  # (worlds,)
    states: FloatArray  # (worlds, uavs, columns)
    mask: BoolArray  # (worlds, uavs), the UAVs that sense and are seen
    bodies: FloatArray  # (worlds, uavs, SOLID_COLUMNS), each UAV as a solid


def _reduce_scene(
    scene: GridScene, world: int, uav: int, area: Area, excluded: tuple[int, int], value: Any, query: Any
) -> Any:
    value = reduce_world(scene.geometry, world, area, excluded, value, query)  # noqa: F821
    for other in range(scene.mask.shape[1]):
        if other != uav and scene.mask[world, other]:
            value = visit(value, scene.bodies[world], other, query)  # noqa: F821
    return value


def _make_scene_reducer(visit: Callable[..., Any]) -> Callable[..., Any]:
    """As `make_world_reducer`, with a `uav` after the `world`, whose teammates are also visited."""
    return unmanaged(instantiate_template(_reduce_scene, visit=visit, reduce_world=make_world_reducer(visit)))


@unmanaged
def _is_viewer(mask: BoolArray, world: int, uav: int, agents: tuple[int, int]) -> bool:
    return mask[world, uav] and agents[0] <= uav < agents[1]


@unmanaged
def _make_column_view(state: FloatArray, camera: CameraParameters, column: int) -> View:
    """Return a view whose `right` is the normal of a column's plane, and whose rays for x = 0 are the column's."""
    view = make_uav_view(state, camera)
    forward = get_ray(view, to_frame_coordinate(column, camera.width, f32(2 / camera.width)), 0.0)
    normal = cross(forward, view[3])
    return view[0], forward, scale_vector(normal, 1 / math.sqrt(dot(normal, normal))), view[3]


@inlined
def _get_column_area(view: View, camera: CameraParameters) -> Area:
    eye, aspect, depth = view[0], camera.height / camera.width, min(camera.range_m, _MAX_RANGE_M)
    top, bottom = get_ray(view, 0.0, -aspect), get_ray(view, 0.0, aspect)
    if max(top[2], bottom[2]) < 0:
        depth = min(depth, max(eye[2], 0.01) / -max(top[2], bottom[2]))
    top, bottom = add_scaled(eye, top, depth), add_scaled(eye, bottom, depth)
    return merge_areas(
        make_area(eye[0], eye[1], 0.01),
        merge_areas(make_area(top[0], top[1], 0.01), make_area(bottom[0], bottom[1], 0.01)),
    )


@unmanaged
def _is_in_column(view: View, solids: FloatArray, row: int) -> bool:
    """Return whether a solid's cuboid crosses the plane of a column view, and is not behind the eye."""
    offset, half, axes = get_centre_offset(solids, row, view[0]), get_vector(solids, row, HALF), get_axes(solids, row)
    lateral = dot((abs(dot(axes[0], view[2])), abs(dot(axes[1], view[2])), abs(dot(axes[2], view[2]))), half)
    ahead = dot((abs(dot(axes[0], view[1])), abs(dot(axes[1], view[1])), abs(dot(axes[2], view[1]))), half)
    return abs(dot(offset, view[2])) <= lateral + 1e-3 and dot(offset, view[1]) <= ahead


@inlined
def _get_line_ray(view: View, line: int, shape: tuple[int, int]) -> Vector:
    return add_scaled(view[1], view[3], to_frame_coordinate(line, shape[0], f32(2 / shape[1])))


@_make_scene_reducer
@subroutine
def _draw_depth_column(column: int, solids: FloatArray, row: int, query: tuple[View, FloatArray]) -> int:
    view, depths = query
    if _is_in_column(view, solids, row):
        unit_view = to_float32_view(to_unit_space(view, solids, row, get_axes(solids, row)))
        shape = int(solids[row, SHAPE])
        for line in range(len(depths)):
            depth = get_entry_depth(shape, unit_view[0], _get_line_ray(unit_view, line, depths.shape))
            if depth < math.inf:
                depths[line, column] = min(depth, depths[line, column])
    return column


@GridKernel
def render_depths(
    world: int, uav: int, column: int, scene: GridScene, camera: CameraParameters, frames: FloatArray
) -> None:
    if _is_viewer(scene.mask, world, uav, camera.agents):
        view, depths = _make_column_view(scene.states[world, uav], camera, column), frames[world, uav]
        for line in range(len(depths)):
            ray = _get_line_ray(view, line, depths.shape)
            depths[line, column] = get_ground_depth(f32(view[0][2]), f32(ray[2]), f32(camera.range_m))
        excluded = (0, scene.targets[world] * camera.hides_targets)
        _draw_depth_column(scene, world, uav, _get_column_area(view, camera), excluded, column, (view, depths))


@unmanaged
def _store_pixel(frame: ByteArray, line: int, column: int, colour: Vector) -> None:
    if frame.shape[2] == 1:
        frame[line, column, 0] = shading.to_grey_byte(colour)
    else:
        frame[line, column, 0], frame[line, column, 1] = shading.to_byte(colour[0]), shading.to_byte(colour[1])
        frame[line, column, 2] = shading.to_byte(colour[2])


@subroutine
def _draw_solid(state: tuple[int, int], solids: FloatArray, row: int, query: Any) -> tuple[int, int]:
    """Paint a solid's part of a column. `state` is the column, and the end of the rows that get no pattern."""
    (column, plain_end), (view, depths, frame, look, sun, patterns) = state, query
    if _is_in_column(view, solids, row):
        axes, shape, camera = get_axes(solids, row), int(solids[row, SHAPE]), to_float32_view(view)
        unit_view = to_float32_view(to_unit_space(view, solids, row, axes))
        material = shading.make_material(solids, row, axes, look, sun)
        is_patterned = row >= plain_end and shading.has_patterns(look)
        for line in range(len(depths)):
            ray = _get_line_ray(unit_view, line, depths.shape)
            depth = get_entry_depth(shape, unit_view[0], ray)
            if depth < math.inf and depth < depths[line, column]:
                gain = shading.compute_lighting(shape, add_scaled(unit_view[0], ray, depth), material)
                if is_patterned:
                    ray = _get_line_ray(camera, line, depths.shape)
                    gain *= shading.compute_pattern_gain(patterns, camera[0], ray, depth)
                depths[line, column] = depth
                _store_pixel(frame, line, column, scale_vector(material[0], gain))
    return state


_draw_solids = make_world_reducer(_draw_solid)


@GridKernel
def render_images(
    world: int,
    uav: int,
    column: int,
    scene: GridScene,
    camera: CameraParameters,
    looks: FloatArray,
    depth_buffers: FloatArray,
    frames: ByteArray,
) -> None:
    if _is_viewer(scene.mask, world, uav, camera.agents):
        view, look = _make_column_view(scene.states[world, uav], camera, column), looks[world]
        depths, frame, sun = depth_buffers[world, uav], frames[world, uav], shading.get_sun_direction(look)
        background, patterns = shading.make_background(look), shading.make_patterns(look, sun)
        camera_view, is_patterned = to_float32_view(view), shading.has_patterns(look)
        for line in range(len(depths)):
            ray = _get_line_ray(camera_view, line, depths.shape)
            depth, colour = shading.shade_background(background, camera_view[0], ray)
            if is_patterned and depth == math.inf:
                colour = scale_vector(colour, shading.compute_pattern_gain(patterns, camera_view[0], ray, depth))
            depths[line, column] = depth
            _store_pixel(frame, line, column, colour)
        query, targets = (view, depths, frame, look, sun, patterns), int(scene.targets[world])
        area, excluded = _get_column_area(view, camera), (0, targets * camera.hides_targets)
        _draw_solids(scene.geometry, world, area, excluded, (column, targets), query)
        for other in range(scene.mask.shape[1]):
            if other != uav and scene.mask[world, other]:
                _draw_solid((column, other), scene.bodies[world], other, query)


_remove_all_occluded_probes = _make_scene_reducer(remove_occluded_probes)


@GridKernel
def find_boxes(world: int, uav: int, row: int, scene: GridScene, camera: CameraParameters, boxes: FloatArray) -> None:
    if _is_viewer(scene.mask, world, uav, camera.agents):
        box, aspect = (0.0, 0.0, 0.0, 0.0), camera.height / camera.width
        if row < scene.targets[world] and not camera.hides_targets:
            view, solids = make_uav_view(scene.states[world, uav], camera), scene.geometry.own.rows[world]
            extent = compute_target_extent(view, solids, row, aspect)
            if extent[0] <= extent[2]:
                area = merge_areas(get_footprint(solids, row), make_area(view[0][0], view[0][1], 0.0))
                target = (view, solids, row, extent)
                probes = _remove_all_occluded_probes(scene, world, uav, area, (row, row + 1), ALL_PROBES, target)
                box = make_box(target, probes, aspect)
        for side in range(4):
            boxes[world, uav, 4 * row + side] = box[side]


@GridKernel
def cast_beams(
    world: int,
    uav: int,
    beam: int,
    scene: GridScene,
    beams: FloatArray,
    range_m: float,
    agents: tuple[int, int],
    ranges: FloatArray,
) -> None:
    if _is_viewer(scene.mask, world, uav, agents):
        sine, cosine = sin_cos(scene.states[world, uav, YAW])
        origin, direction = get_vector(scene.states[world], uav, 0), rotate_beam(beams, beam, sine, cosine)
        distance = get_ground_distance(origin[2], direction[2])
        end = add_scaled(origin, direction, min(distance, range_m, _MAX_RANGE_M))
        area = merge_areas(make_area(origin[0], origin[1], 0.0), make_area(end[0], end[1], 0.0))
        distance = reduce_ray_distance(scene.geometry, world, area, (0, 0), distance, (origin, direction))
        ranges[world, uav, beam] = distance if distance <= range_m else math.inf
