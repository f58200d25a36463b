"""The embedded sensors, with their grey, colour and depth frames rendered by MuJoCo."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ....core.arrays import NUMPY, ByteArray, FloatArray, IntArray
from ....core.jit import kernel
from ...geometry.queries import allocate_solid_buffer
from ...geometry.vectors import get_centre_offset, get_horizontal_radius
from ...layouts.layout import Appearance
from ...meshes.files import Triangles
from ...readings import Imager, Sensors
from ...rendering.projection import View, compute_extent
from ..embedded.camera_parameters import CameraParameters, make_uav_view
from ..embedded.cpu_kernels import SceneBuffers, gather_in_range, list_viewers
from ..embedded.sensor_renderer import SensorRenderer
from .config import MujocoConfig
from .context import open_context
from .textures import read_photographs

Viewer = tuple[int, int, int]  # world, UAV and body row, as `list_viewers` lists them
_SHADOW_RANGE_M = 30.0  # a solid within this distance is rendered even when out of view, for its shadow


class MujocoSensorRenderer(SensorRenderer):
    def __init__(
        self,
        shape: tuple[int, int],
        sensors: Sensors,
        config: MujocoConfig,
        radii: Sequence[float] | None = None,
        triangles: Triangles | None = None,
    ) -> None:
        photographs = read_photographs(config.textures) if config.textures else []
        self._camera_groups: dict[Any, list[tuple[Imager, Any]]] = {}  # cameras that share a rendering, with outputs
        super().__init__(shape, sensors, NUMPY, radii=radii)
        cameras = sensors.cameras.values()
        width, height = (max([1, *(getattr(camera, side) for camera in cameras)]) for side in ("width", "height"))
        context = open_context(width, height)
        from . import scene_renderer  # imports MuJoCo, whose absence `open_context` reports

        self.scene_renderer = scene_renderer.SceneRenderer(
            context, width, height, photographs, config.shadows, triangles
        )
        self.appearances = [Appearance()] * shape[0]
        self._shadow_range_m = _SHADOW_RANGE_M * config.shadows

    def _add_camera(self, camera: Imager) -> Any:
        if camera.kind == "boxes":
            return super()._add_camera(camera)
        shape = (*self._shape, camera.height, camera.width, *[3] * (camera.kind == "colour"))
        frames = np.zeros(shape, np.float32 if camera.kind == "depth" else np.uint8)
        parameters = CameraParameters.from_imager(camera)._replace(width=0, height=0)
        key = camera if camera.kind == "depth" else (parameters, camera.height / camera.width)
        group = self._camera_groups.setdefault(key, [])
        group.append((camera, frames))
        group.sort(key=lambda pair: -pair[0].width)
        return frames

    def _render_on_cpu(self, scene: SceneBuffers, looks: FloatArray) -> None:
        super()._render_on_cpu(scene, looks)
        self.scene_renderer.activate()
        solids = allocate_solid_buffer(scene.geometry, self._shape[1])
        for group in self._camera_groups.values():
            largest = group[0][0]
            is_depth = largest.kind == "depth"
            parameters = CameraParameters.from_imager(largest)
            for viewer in list_viewers(scene.mask, parameters.agents, 0, self._shape[0]).tolist():
                frame: Any = (self._render_depth if is_depth else self._render_image)(scene, parameters, viewer, solids)
                for camera, frames in group:
                    frames[viewer[0], viewer[1]] = frame if is_depth else _convert_image(frame, camera)

    def _render_depth(
        self, scene: SceneBuffers, camera: CameraParameters, viewer: Viewer, solids: FloatArray
    ) -> FloatArray:
        view, distances = _gather_visible(scene, camera, *viewer, 0.0, solids)
        depth = self.scene_renderer.depth(view, solids[self._sort_visible(distances)], camera.width, camera.height)
        return np.minimum(depth, camera.range_m)

    def _render_image(
        self, scene: SceneBuffers, camera: CameraParameters, viewer: Viewer, solids: FloatArray
    ) -> ByteArray:
        view, distances = _gather_visible(scene, camera, *viewer, self._shadow_range_m, solids)
        rows, world = self._sort_visible(distances), viewer[0]
        first_teammate = len(distances) + 1 - np.count_nonzero(scene.mask[world])
        untextured = (rows < scene.targets[world] * (not camera.hides_targets)) | (rows >= first_teammate)
        appearance = self.appearances[world]
        return self.scene_renderer.picture(view, solids[rows], untextured, appearance, camera.width, camera.height)

    def _sort_visible(self, distances: FloatArray) -> IntArray:
        """Return the visible rows, nearest first, so that occluded surfaces are never shaded."""
        return distances.argsort()[: min(np.count_nonzero(distances < math.inf), self.scene_renderer.capacity)]


def _convert_image(picture: ByteArray, camera: Imager) -> ByteArray:
    if camera.kind == "colour" and picture.shape[1] == camera.width:
        return picture
    image = Image.fromarray(picture).convert("L" if camera.kind == "grey" else "RGB")
    return np.asarray(image.resize((camera.width, camera.height), Image.Resampling.BILINEAR))


@kernel
def _gather_visible(
    scene: SceneBuffers,
    camera: CameraParameters,
    world: int,
    uav: int,
    body: int,
    shadow_range_m: float,
    solids: FloatArray,
) -> tuple[View, FloatArray]:
    """Fill `solids` for one UAV. Return its view, and the distance to each solid, infinite if it is not visible."""
    view = make_uav_view(scene.states[world, uav], camera)
    count = gather_in_range(scene, world, body, view, camera, solids)
    distances = np.full(count, math.inf)
    for row in range(count):
        extent = compute_extent(view, solids, row, camera.range_m)
        north, east, _ = get_centre_offset(solids, row, view[0])
        distance = max(math.hypot(north, east) - get_horizontal_radius(solids, row), 0.0)
        if extent[0] <= extent[2] or distance < shadow_range_m:
            distances[row] = distance
    return view, distances
