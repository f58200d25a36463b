"""CPU loops that fill one sensor's output for a range of worlds. Each UAV first gathers the solids that it can see."""

import math
from typing import NamedTuple

import numpy as np

from ....core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from ....core.jit import kernel, unmanaged
from ...dynamics.columns import YAW
from ...geometry.intersections import cast_rays
from ...geometry.primitives import CENTRE
from ...geometry.queries import GeometryBuffers, allocate_solid_buffer, gather_solids
from ...geometry.spatial_hash import (
    CEILING,
    EVERYWHERE,
    Area,
    SpatialHash,
    collect_solids,
    copy_row,
    get_footprint,
    make_area,
    merge_areas,
    sort_into_cells,
)
from ...rendering.depth import draw_ground, draw_solid, draw_standing_solids, is_standing
from ...rendering.occlusion import get_unoccluded_area, get_visible_area, remove_occluded
from ...rendering.projection import View, get_frustum_area
from ...rendering.ray_caster import render_image
from ...rendering.target_boxes import compute_visible_box
from .camera_parameters import CameraParameters, make_uav_view

_MIN_SOLIDS_FOR_CULLING = 65
_INITIAL_RANGE_M, _MAX_BOUNDED_RANGE_M = 100.0, 1000.0


class SceneBuffers(NamedTuple):
    geometry: GeometryBuffers
    targets: IntArray  # (worlds,)
    states: FloatArray  # (worlds, uavs, columns)
    mask: BoolArray  # (worlds, uavs), the UAVs that sense and are seen
    bodies: SpatialHash  # those UAVs as solids, once `index_bodies` has been called


@kernel
def index_bodies(scene: SceneBuffers, templates: FloatArray) -> None:
    """Fill `scene.bodies` with the masked UAVs, each as its row of `templates` at its position."""
    for world in range(len(scene.mask)):
        rows, count = scene.bodies.rows[world], 0
        for uav in range(scene.mask.shape[1]):
            if scene.mask[world, uav]:
                count = copy_row(templates, uav, rows, count)
                for axis in range(3):
                    rows[count - 1, CENTRE + axis] = scene.states[world, uav, axis]
        if count:
            sort_into_cells(scene.bodies, world, count, 0)


@kernel
def list_viewers(mask: BoolArray, agents: tuple[int, int], first: int, end: int) -> IntArray:
    """Return the world, the index and the row in `bodies` of each masked UAV among `agents`, in these worlds."""
    viewers, count = np.empty(((end - first) * mask.shape[1], 3), np.int64), 0
    for world in range(first, end):
        body = 0
        for uav in range(min(mask.shape[1], agents[1])):
            viewers[count, 0], viewers[count, 1], viewers[count, 2] = world, uav, body
            count += mask[world, uav] & (uav >= agents[0])
            body += mask[world, uav]
    return viewers[:count]


@unmanaged
def _gather_with_teammates(
    scene: SceneBuffers, world: int, body: int, area: Area, excluded: tuple[int, int], solids: FloatArray, count: int
) -> int:
    count = gather_solids(scene.geometry, world, area, excluded, solids, count)
    if scene.mask.shape[1] == 1:
        return count
    return collect_solids(scene.bodies, world, area, (body, body + 1, False), solids, count)


@unmanaged
def gather_in_range(
    scene: SceneBuffers, world: int, body: int, view: View, camera: CameraParameters, solids: FloatArray
) -> int:
    area = EVERYWHERE
    if camera.range_m < math.inf:
        area = get_frustum_area(view, camera.height / camera.width, camera.range_m)
    return _gather_with_teammates(scene, world, body, area, (0, scene.targets[world] * camera.hides_targets), solids, 0)


def render_depths(scene: SceneBuffers, camera: CameraParameters, frames: FloatArray, first: int, end: int) -> None:
    """This uses two kernels, because a forest needs only the first, and the second is slow to compile."""
    is_level, pending = camera.stabilised and not camera.pitch, np.ones(scene.mask.shape, bool)
    if not is_level or _render_standing_depths(scene, camera, frames, pending, first, end):
        _render_remaining_depths(scene, camera, frames, pending, is_level, first, end)


@kernel
def _render_standing_depths(
    scene: SceneBuffers, camera: CameraParameters, frames: FloatArray, pending: BoolArray, first: int, end: int
) -> int:
    solids, pending_count = allocate_solid_buffer(scene.geometry, scene.mask.shape[1]), 0
    rows, minima = np.empty(len(solids), np.uint64), np.empty(camera.width, np.float32)
    for world, uav, body in list_viewers(scene.mask, camera.agents, first, end):
        view = make_uav_view(scene.states[world, uav], camera)
        nearby = solids[: gather_in_range(scene, world, body, view, camera, solids)]
        pending[world, uav] = draw_standing_solids(view, nearby, camera.range_m, frames[world, uav], rows, minima)
        pending_count += pending[world, uav]
    return pending_count


@kernel
def _render_remaining_depths(
    scene: SceneBuffers,
    camera: CameraParameters,
    frames: FloatArray,
    pending: BoolArray,
    has_standing: bool,
    first: int,
    end: int,
) -> None:
    solids = allocate_solid_buffer(scene.geometry, scene.mask.shape[1])
    for world, uav, body in list_viewers(scene.mask, camera.agents, first, end):
        if pending[world, uav]:
            view, frame = make_uav_view(scene.states[world, uav], camera), frames[world, uav]
            if not has_standing:
                draw_ground(view, camera.range_m, frame)
            for row in range(gather_in_range(scene, world, body, view, camera, solids)):
                if not (has_standing and is_standing(solids, row, view[0][2])):
                    draw_solid(view, solids, row, camera.range_m, frame, None)


def render_images(
    scene: SceneBuffers, camera: CameraParameters, looks: FloatArray, frames: ByteArray, first: int, end: int
) -> None:
    is_large = scene.geometry.own.capacity[0] + scene.geometry.common.capacity[0] >= _MIN_SOLIDS_FOR_CULLING
    (_render_culled_images if is_large else _render_unculled_images)(scene, camera, looks, frames, first, end)


@kernel
def _render_unculled_images(
    scene: SceneBuffers, camera: CameraParameters, looks: FloatArray, frames: ByteArray, first: int, end: int
) -> None:
    solids = allocate_solid_buffer(scene.geometry, scene.mask.shape[1])
    for world, uav, body in list_viewers(scene.mask, camera.agents, first, end):
        view, targets = make_uav_view(scene.states[world, uav], camera), scene.targets[world]
        count = _gather_with_teammates(scene, world, body, EVERYWHERE, (0, targets * camera.hides_targets), solids, 0)
        targets *= not camera.hides_targets
        render_image(view, solids[:count], targets, looks[world], camera.width, camera.height, frames[world, uav])


@unmanaged
def _gather_unoccluded(
    scene: SceneBuffers,
    world: int,
    view: View,
    first: int,
    solids: FloatArray,
    scratch: tuple[FloatArray, IntArray, FloatArray],
) -> int:
    """Gather, from row `first` on, what a level camera sees: near solids, then distant ones where those leave gaps."""
    ceiling = max(scene.geometry.own.sizes[world, CEILING], scene.geometry.common.sizes[0, CEILING])
    (depth, rows, minima), range_m, count = scratch, _INITIAL_RANGE_M, first
    area, is_complete = get_frustum_area(view, 0.0, range_m), False
    while not is_complete:
        count = gather_solids(scene.geometry, world, area, (0, scene.targets[world]), solids, first)
        draw_standing_solids(view, solids[first:count], math.inf, depth, rows, minima)
        if range_m > _MAX_BOUNDED_RANGE_M:
            break
        is_complete = get_unoccluded_area(view, depth, ceiling, range_m)[1]
        range_m *= 3 if range_m * 3 < _MAX_BOUNDED_RANGE_M else 1e4
        area = get_unoccluded_area(view, depth, ceiling, range_m)[0]
    return remove_occluded(view, depth, solids, first, count)


@kernel
def _render_culled_images(
    scene: SceneBuffers, camera: CameraParameters, looks: FloatArray, frames: ByteArray, first: int, end: int
) -> None:
    solids = allocate_solid_buffer(scene.geometry, scene.mask.shape[1])
    depth = np.empty((camera.height, camera.width), np.float32)
    scratch = depth, np.empty(len(solids), np.uint64), np.empty(camera.width, np.float32)
    for world, uav, body in list_viewers(scene.mask, camera.agents, first, end):
        view, targets = make_uav_view(scene.states[world, uav], camera), scene.targets[world]
        targets *= not camera.hides_targets
        for target in range(targets):
            copy_row(scene.geometry.own.rows[world], target, solids, target)
        if camera.stabilised and not camera.pitch:
            count = _gather_unoccluded(scene, world, view, targets, solids, scratch)
        else:
            area = get_visible_area(view, camera.height / camera.width)
            count = gather_solids(scene.geometry, world, area, (0, scene.targets[world]), solids, targets)
        count = collect_solids(scene.bodies, world, EVERYWHERE, (body, body + 1, False), solids, count)
        render_image(view, solids[:count], targets, looks[world], camera.width, camera.height, frames[world, uav])


@kernel
def find_boxes(scene: SceneBuffers, camera: CameraParameters, boxes: FloatArray, first: int, end: int) -> None:
    solids = allocate_solid_buffer(scene.geometry, scene.mask.shape[1])
    for world, uav, body in list_viewers(scene.mask, camera.agents, first, end):
        view, corners = make_uav_view(scene.states[world, uav], camera), boxes[world, uav]
        for column in range(len(corners)):
            corners[column] = 0.0
        for target in range(0 if camera.hides_targets else min(len(corners) // 4, scene.targets[world])):
            count = copy_row(scene.geometry.own.rows[world], target, solids, 0)
            area = merge_areas(get_footprint(solids, 0), make_area(view[0][0], view[0][1], 0.0))
            count = _gather_with_teammates(scene, world, body, area, (target, target + 1), solids, count)
            for side, fraction in enumerate(compute_visible_box(view, solids[:count], 0, camera.height / camera.width)):
                corners[4 * target + side] = fraction


@kernel
def cast_beams(
    scene: SceneBuffers,
    beams: FloatArray,
    range_m: float,
    agents: tuple[int, int],
    ranges: FloatArray,
    first: int,
    end: int,
) -> None:
    solids = allocate_solid_buffer(scene.geometry, 0)
    radius = range_m * math.hypot(beams[0, 0], beams[0, 1]) if len(beams) else 0.0
    for world, uav, _ in list_viewers(scene.mask, agents, first, end):
        state = scene.states[world, uav]
        area = make_area(state[0], state[1], radius) if range_m < math.inf else EVERYWHERE
        count = gather_solids(scene.geometry, world, area, (0, 0), solids, 0)
        cast_rays(solids[:count], (state[0], state[1], state[2]), state[YAW], beams, range_m, ranges[world, uav])
