"""The cameras and range finders of a batch of UAVs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import NUMPY, Array, Backend
from ....core.launch import make_contiguous, to_numpy_views, uses_cpu_overrides
from ....core.threads import RowThreadPool
from ...config.scene_config import UAV_RADIUS
from ...geometry.intersections import make_beams
from ...geometry.primitives import CENTRE, HALF
from ...geometry.queries import GeometryBuffers
from ...geometry.spatial_hash import SpatialHash
from ...readings import Imager, Rays, Sensors
from ...rendering.camera import UAV_BODY
from ...rendering.ray_caster import allocate_frames
from . import cpu_kernels, grid_kernels
from .camera_parameters import CameraParameters, get_agent_range

_MIN_PIXELS_PER_THREAD = 200_000  # about a millisecond of rendering, which outweighs waking a thread
_PIXEL_COSTS = {"grey": 1, "colour": 1, "depth": 0.5, "boxes": 0}


class _Launch(NamedTuple):
    kernel: Callable[..., None]
    threads_per_uav: int  # on a GPU
    arguments: tuple[Any, ...]
    takes_looks: bool = False  # as its second argument

    def get_arguments(self, looks: Array) -> tuple[Any, ...]:
        return (self.arguments[0], looks, *self.arguments[1:]) if self.takes_looks else self.arguments


class SensorRenderer:
    """Allocates an array (worlds, uavs, ...) in `outputs` for each sensor name, and fills them in `render`."""

    def __init__(
        self,
        shape: tuple[int, int],
        sensors: Sensors,
        backend: Backend = NUMPY,
        threads: int = 1,
        radii: Sequence[float] | None = None,
    ) -> None:
        """`radii` gives the size in metres at which cameras see each UAV."""
        self._shape, self._backend = shape, backend
        self._uses_cpu_kernels = uses_cpu_overrides(backend.make_zeros(1))
        self._kernels = cpu_kernels if self._uses_cpu_kernels else grid_kernels
        self._sees_team = shape[1] > 1 and bool(sensors.cameras)
        self._body_templates = np.tile(UAV_BODY, (shape[1], 1))
        if radii is not None:
            self._body_templates[:, HALF : HALF + 3] *= np.reshape(radii, (-1, 1)) / UAV_RADIUS
        if self._uses_cpu_kernels:
            self._body_hash = SpatialHash.empty(shape[0], shape[1] * self._sees_team)
        else:
            self._body_rows = backend.from_numpy(np.tile(self._body_templates, (shape[0], 1, 1)))
        self._launches: list[_Launch] = []
        self.outputs: dict[str, Array] = {name: self._add_camera(camera) for name, camera in sensors.cameras.items()}
        self.outputs |= {name: self._add_rays(rays) for name, rays in sensors.rays.items()}
        pixels = sum(_PIXEL_COSTS[camera.kind] * camera.width * camera.height for camera in sensors.cameras.values())
        self._thread_pool = RowThreadPool(threads, math.ceil(_MIN_PIXELS_PER_THREAD / max(shape[1] * pixels, 1)))

    def render(self, geometry: GeometryBuffers, targets: Array, states: Array, mask: Array, looks: Array) -> None:
        """Update the outputs of the UAVs in `mask` (worlds, uavs), which are also the only UAVs that cameras see.

        `targets` (worlds,) counts each world's targets, and `looks` is (worlds, LOOK_COLUMNS). Each row of `states`
        (worlds, uavs, columns) starts with the position, followed by the columns of `Reading.motion`.
        """
        if not self.outputs:
            return
        if self._uses_cpu_kernels:
            scene = cpu_kernels.SceneBuffers(geometry, targets, states, make_contiguous(mask), self._body_hash)
            self._render_on_cpu(*(to_numpy_views((scene, looks)) if self._backend.device else (scene, looks)))
            return
        if self._sees_team:
            self._body_rows[..., CENTRE:HALF] = states[..., :3]
        grid_scene = grid_kernels.GridScene(geometry, targets, states, make_contiguous(mask), self._body_rows)
        for launch in self._launches:
            launch.kernel((*self._shape, launch.threads_per_uav), grid_scene, *launch.get_arguments(looks))

    def _render_on_cpu(self, scene: cpu_kernels.SceneBuffers, looks: Array) -> None:
        def render_worlds(worlds: slice) -> None:
            for launch in self._launches:
                arguments = launch.get_arguments(looks)
                arguments = to_numpy_views(arguments) if self._backend.device else arguments
                launch.kernel(scene, *arguments, worlds.start, worlds.stop)

        if self._sees_team:
            cpu_kernels.index_bodies(scene, self._body_templates)
        self._thread_pool(render_worlds, self._shape[0])

    def _allocate_output(self, *shape: int, dtype: Any = float) -> Array:
        return self._backend.make_zeros((*self._shape, *shape), dtype)

    def _add_camera(self, camera: Imager) -> Array:
        parameters, width, height = CameraParameters.from_imager(camera), camera.width, camera.height
        if camera.kind == "boxes":
            boxes = self._allocate_output(4 * camera.targets)
            self._launches.append(_Launch(self._kernels.find_boxes, camera.targets, (parameters, boxes)))
            return boxes
        if camera.kind == "depth":
            depths = self._allocate_output(height, width, dtype=np.float32)
            self._launches.append(_Launch(self._kernels.render_depths, width, (parameters, depths)))
            return depths
        channels = 1 if camera.kind == "grey" else 3
        shape = (
            allocate_frames((), width, height, channels).shape if self._uses_cpu_kernels else (height, width, channels)
        )
        frames = self._allocate_output(*shape, dtype=np.uint8)
        scratch = () if self._uses_cpu_kernels else (self._allocate_output(height, width, dtype=np.float32),)
        self._launches.append(_Launch(self._kernels.render_images, width, (parameters, *scratch, frames), True))
        return frames[:, :, :height, :width, 0] if camera.kind == "grey" else frames[:, :, :height, :width]

    def _add_rays(self, rays: Rays) -> Array:
        beams = self._backend.from_numpy(make_beams(rays.bearings_deg, rays.pitch_deg))
        ranges = self._allocate_output(len(beams))
        arguments = beams, float(rays.range_m), get_agent_range(rays), ranges
        self._launches.append(_Launch(self._kernels.cast_beams, len(beams), arguments))
        return ranges
