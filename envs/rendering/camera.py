"""A single camera with any pose and resolution."""

import math
from dataclasses import dataclass

import numpy as np

from ...core.arrays import ByteArray, FloatArray, IntArray
from ..config.scene_config import UAV_RADIUS
from ..geometry.primitives import CENTRE, solid, stack_solids
from ..layouts.layout import Appearance
from .depth import render_segmented_depth
from .projection import View, make_view
from .ray_caster import allocate_frames, render_image
from .shading import pack_appearance
from .target_boxes import compute_visible_box

UAV_BODY = solid("sphere", (0, 0, 0), (2 * UAV_RADIUS, 2 * UAV_RADIUS, UAV_RADIUS), "#26262b")


def with_uavs(solids: FloatArray, positions: FloatArray) -> FloatArray:
    """Return `solids`, followed by a body at each of `positions` (n, 3)."""
    bodies = np.tile(UAV_BODY, (len(positions), 1))
    bodies[:, CENTRE : CENTRE + 3] = positions
    return stack_solids(solids, bodies)


@dataclass(frozen=True)
class Camera:
    eye: FloatArray  # north, east, altitude
    width: int
    height: int
    fov_deg: float = 90.0  # horizontal
    attitude: tuple[float, float, float] = (0.0, 0.0, 0.0)  # roll, pitch and yaw in radians, with AirSim's signs

    def picture(self, solids: FloatArray, look: Appearance, targets: int = 1) -> ByteArray:
        """Return RGB pixels (height, width, 3). The first `targets` solids get no pattern."""
        frame = allocate_frames((), self.width, self.height, 3)
        render_image(self.make_view(), solids, targets, pack_appearance(look), self.width, self.height, frame)
        return np.ascontiguousarray(frame[: self.height, : self.width])

    def depth(self, solids: FloatArray, range_m: float = math.inf) -> FloatArray:
        """Return float32 distances (height, width) along the camera's axis, and `range_m` where nothing is nearer."""
        return self._render_depth(solids, range_m)[0]

    def segments(self, solids: FloatArray) -> IntArray:
        """Return the row of the solid at each pixel (height, width), or `depth.SKY` or `depth.GROUND`."""
        return self._render_depth(solids, math.inf)[1]

    def box(self, solids: FloatArray, row: int = 0) -> FloatArray:
        """Return the true box of one solid, in the form of `Reading.true_boxes`."""
        return np.array(compute_visible_box(self.make_view(), solids, row, self.height / self.width))

    def _render_depth(self, solids: FloatArray, range_m: float) -> tuple[FloatArray, IntArray]:
        depth, rows = np.empty((self.height, self.width), np.float32), np.empty((self.height, self.width), np.int32)
        render_segmented_depth(self.make_view(), solids, float(range_m), depth, rows)
        return depth, rows

    def make_view(self) -> View:
        north, east, up, roll, pitch, yaw = map(float, (*self.eye, *self.attitude))
        return make_view((north, east, up), roll, pitch, yaw, math.tan(math.radians(self.fov_deg) / 2))
