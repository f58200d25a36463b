"""Camera images from a given pose, for plots and videos."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps

from ...core.arrays import ByteArray, FloatArray
from ..layouts.layout import Layout
from ..meshes.mesh_rendering import merge_colours, merge_depths
from ..readings import POLICY_PX, Imager
from ..rendering.camera import Camera
from ..rendering.shading import GREY, pack_appearance
from ..scene.scenario import Scenario


def get_policy_cameras(scenario: Scenario) -> dict[str, Imager]:
    requests = {name: sensor.asks(scenario) for name, sensor in scenario.sensors.items()}
    return {name: request for name, request in requests.items() if isinstance(request, Imager)}


def get_main_camera(scenario: Scenario) -> Imager:
    """Return the detector's camera if a detector runs, otherwise the policy's first camera."""
    default = Imager.on(scenario.uavs.camera, "colour", POLICY_PX, POLICY_PX)
    return default if scenario.needs_box else next(iter(get_policy_cameras(scenario).values()), default)


def colourise_depth(depth_m: FloatArray, range_m: float) -> ByteArray:
    """Return RGB pixels that are bright at 0 m and black at `range_m`."""
    return colormaps["magma"](1 - depth_m / range_m, bytes=True)[..., :3]


@dataclass(frozen=True)
class CameraPreview:
    scenario: Scenario
    layout: Layout
    solids: FloatArray  # the layout's solids at their current poses, followed by the other UAVs
    eye: FloatArray
    yaw: float

    def render_colour(self, imager: Imager, side_px: int) -> ByteArray:
        """Return a square RGB image with the pitch and the field of view of `imager`."""
        return self._render_rgb(self._make_camera(imager, side_px, side_px))

    def compute_true_boxes(self, imager: Imager) -> list[FloatArray]:
        """Return the ground-truth boxes of the visible targets in a square image."""
        camera = self._make_camera(imager, 1, 1)
        return [box for row in range(self.layout.targets) if (box := camera.box(self.solids, row)).any()]

    def render_sensor(self, imager: Imager) -> ByteArray:
        """Return the image of `imager` as RGB pixels (height, width, 3)."""
        camera = self._make_camera(imager, imager.width, imager.height)
        if imager.kind == "depth":
            depths = camera.depth(self.solids, imager.range_m)[None]
            if mesh := self.scenario.load_mesh():
                depths = merge_depths(mesh, np.array([camera.make_view()]), depths)
            return colourise_depth(depths[0], imager.range_m)
        image = self._render_rgb(camera)
        return image if imager.kind == "colour" else (image @ GREY).astype(np.uint8)[..., None].repeat(3, axis=2)

    def _render_rgb(self, camera: Camera) -> ByteArray:
        image = camera.picture(self.solids, self.layout.look, self.layout.targets)
        if mesh := self.scenario.load_mesh():
            views, looks = np.array([camera.make_view()]), pack_appearance(self.layout.look)[None]
            merge_colours(mesh, views, camera.depth(self.solids)[None], looks, image[None])
        return image

    def _make_camera(self, imager: Imager, width: int, height: int) -> Camera:
        return Camera(self.eye, width, height, imager.fov_deg, (0, math.radians(imager.pitch_deg), self.yaw))
