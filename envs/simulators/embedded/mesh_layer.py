"""Merges a mesh into the sensor outputs that were rendered from the solids."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....core.arrays import BoolArray, FloatArray, IntArray
from ....core.jit import kernel
from ...dynamics.columns import YAW
from ...geometry.intersections import get_ray_distance, make_beams
from ...geometry.queries import GeometryBuffers
from ...geometry.transforms import to_world
from ...geometry.vectors import get_vector
from ...meshes.mesh_rendering import merge_colours, merge_depths
from ...meshes.scene_mesh import SceneMesh
from ...readings import Imager, Rays, Sensors
from ...rendering.projection import get_ray
from .camera_parameters import CameraParameters, get_agent_range, make_uav_view
from .cpu_kernels import list_viewers
from .sensor_renderer import SensorRenderer

_RAYS_PER_CAST = 1 << 15  # so that the rays stay in the processor's cache
_PROBES_PER_SIDE = 5

Viewers = tuple[IntArray, IntArray]  # indices of worlds and of UAVs


class MeshLayer:
    def __init__(
        self,
        mesh: SceneMesh,
        renderer: SensorRenderer,
        sensors: Sensors,
        shape: tuple[int, int],
        radii: Sequence[float],
        camera_kinds: Collection[str],
    ) -> None:
        """It updates the outputs of `renderer` for all range finders, and for the cameras of `camera_kinds`."""
        self._mesh, self._outputs, self._rays = mesh, renderer.outputs, sensors.rays
        self._cameras = {name: camera for name, camera in sensors.cameras.items() if camera.kind in camera_kinds}
        depth_buffers = {
            name: replace(camera, kind="depth", range_m=math.inf)
            for name, camera in self._cameras.items()
            if camera.kind in ("grey", "colour")
        }
        self._depth_renderer = SensorRenderer(shape, Sensors(depth_buffers), radii=radii)

    def render(
        self, geometry: GeometryBuffers, targets: IntArray, states: FloatArray, mask: BoolArray, looks: FloatArray
    ) -> None:
        """Call it after `SensorRenderer.render`, with the same arguments."""
        self._depth_renderer.render(geometry, targets, states, mask, looks)
        for name, camera in self._cameras.items():
            output, parameters = self._outputs[name], CameraParameters.from_imager(camera)
            for viewers in _iter_viewers(mask, camera, camera.width * camera.height):
                views, frames = _compute_views(states[viewers], parameters), output[viewers]
                if camera.kind == "depth":
                    frames = merge_depths(self._mesh, views, frames)
                elif camera.kind == "boxes":
                    boxes = frames.reshape(len(views), -1, 4)
                    probes = _compute_probes(views, geometry.own.rows, viewers[0], boxes, camera.height / camera.width)
                    boxes[self._find_hidden_targets(views, probes)] = 0
                else:
                    depths = self._depth_renderer.outputs[name][viewers]
                    merge_colours(self._mesh, views, depths, looks[viewers[0]], frames)
                output[viewers] = frames
        for name, rays in self._rays.items():
            for viewers in _iter_viewers(mask, rays, len(rays.bearings_deg)):
                self._outputs[name][viewers] = self._merge_ranges(rays, states[viewers], self._outputs[name][viewers])

    def _merge_ranges(self, rays: Rays, states: FloatArray, ranges: FloatArray) -> FloatArray:
        beams = np.broadcast_to(make_beams(rays.bearings_deg, rays.pitch_deg), (*ranges.shape, 3))
        distances = self._mesh.cast_rays(states[:, None, :3], to_world(beams, states[:, YAW, None]), ranges)
        return np.where(distances <= rays.range_m, distances, math.inf)

    def _find_hidden_targets(self, views: FloatArray, probes: FloatArray) -> BoolArray:
        """As for solids, a target is hidden if at least half of the probes that reach it are blocked."""
        reaches_target = probes.any(axis=-1)
        is_blocked = np.zeros_like(reaches_target)
        eyes = views[np.nonzero(reaches_target)[0], 0]
        is_blocked[reaches_target] = self._mesh.is_blocked(eyes, eyes + probes[reaches_target])
        return is_blocked.any(axis=-1) & (2 * is_blocked.sum(axis=-1) >= reaches_target.sum(axis=-1))


def _iter_viewers(mask: BoolArray, sensor: Imager | Rays, ray_count: int) -> Iterator[Viewers]:
    viewers, size = list_viewers(mask, get_agent_range(sensor), 0, len(mask)), _RAYS_PER_CAST // max(ray_count, 1) + 1
    for start in range(0, len(viewers), size):
        yield viewers[start : start + size, 0].copy(), viewers[start : start + size, 1]


@kernel
def _compute_views(states: FloatArray, camera: CameraParameters) -> FloatArray:
    views = np.empty((len(states), 4, 3))
    for index in range(len(states)):
        for row, vector in enumerate(make_uav_view(states[index], camera)):
            views[index, row, 0], views[index, row, 1], views[index, row, 2] = vector
    return views


@kernel
def _compute_probes(
    views: FloatArray, solids: FloatArray, worlds: IntArray, boxes: FloatArray, aspect: float
) -> FloatArray:
    """Return (views, targets, probes, 3): the offsets from each eye to its targets, or zeros where a probe misses."""
    probes = np.zeros((boxes.shape[0], boxes.shape[1], _PROBES_PER_SIDE**2, 3))
    for index, target, probe in np.ndindex(probes.shape[:3]):
        box, axes = boxes[index, target], views[index]
        if box[2] > box[0]:
            x = box[0] + (box[2] - box[0]) * (probe % _PROBES_PER_SIDE + 0.5) / _PROBES_PER_SIDE
            y = box[1] + (box[3] - box[1]) * (probe // _PROBES_PER_SIDE + 0.5) / _PROBES_PER_SIDE
            view = get_vector(axes, 0, 0), get_vector(axes, 1, 0), get_vector(axes, 2, 0), get_vector(axes, 3, 0)
            ray = get_ray(view, 2 * x - 1, (2 * y - 1) * aspect)
            distance = get_ray_distance(solids[worlds[index]], target, view[0], ray, 0.0)
            for axis in range(3 if distance < math.inf else 0):
                probes[index, target, probe, axis] = ray[axis] * distance
    return probes
