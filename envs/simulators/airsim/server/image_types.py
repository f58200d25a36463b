"""AirSim's image types and detections, from the embedded camera."""

import itertools
import math

import numpy as np

from .....core.arrays import ByteArray, FloatArray, IntArray
from ....geometry.primitives import CENTRE, COLOUR, HALF
from ....rendering.camera import Camera
from ....rendering.depth import GROUND
from ..protocol.messages import DEPTH_PERSPECTIVE, DEPTH_PLANAR, DEPTH_VIS
from ..protocol.poses import (
    CORNERS,
    FLIP,
    Struct,
    get_solid_attitude,
    make_pose,
    make_rotation_matrix,
    make_vector,
    to_euler_angles,
)
from .physics import cast_rays

DEPTH_TYPES = (DEPTH_PLANAR, DEPTH_PERSPECTIVE, DEPTH_VIS)
# A colour for each object id. The factors are odd, so that no two ids share a shade in any channel.
PALETTE = (np.arange(256)[:, None] * (157, 101, 59) % 256).astype(np.uint8)
_MAX_DEPTH_M = 65504.0  # AirSim's depth is a half-precision float
_WHITE_AT_M = 100  # in DepthVis
_PROBES = np.array(list(itertools.product((-0.9, 0, 0.9), repeat=3)))  # targets of the occlusion test's rays


def render_depth(camera: Camera, solids: FloatArray, kind: int) -> FloatArray:
    """Return a (height, width) image in metres, or from 0 to 1 for DepthVis."""
    metres = camera.depth(solids, _MAX_DEPTH_M)
    if kind == DEPTH_PERSPECTIVE:
        pixel = 2 * math.tan(math.radians(camera.fov_deg) / 2) / camera.width
        down, right = ((np.arange(side) + 0.5 - side / 2) * pixel for side in metres.shape)
        metres = metres * np.sqrt(1 + down[:, None] ** 2 + right**2)
    values = np.minimum(metres / _WHITE_AT_M, 1) if kind == DEPTH_VIS else np.minimum(metres, _MAX_DEPTH_M)
    return values.astype(np.float16).astype(float)


def render_object_ids(camera: Camera, solids: FloatArray, ids: IntArray, ground_id: int) -> ByteArray:
    """Return a (height, width) image of the entries of `ids` for the visible solids. The sky is 0."""
    id_table = np.append(ids, [0, 0])
    id_table[GROUND] = ground_id
    return id_table.clip(0).astype(np.uint8)[camera.segments(solids)]


def detect_object(camera: Camera, solids: FloatArray, row: int) -> Struct | None:
    """Return AirSim's detection of `solids[row]`, or None if it is occluded or has no corner in the frame.

    The box encloses the projected axis-aligned bounds. A corner behind the camera projects to pixel (0, 0).
    """
    axes = make_rotation_matrix(camera.attitude)
    object_axes = make_rotation_matrix(get_solid_attitude(solids[row]))
    offset, half = solids[row, CENTRE:HALF] - camera.eye, np.abs(object_axes) @ solids[row, HALF:COLOUR]
    corners, size = FLIP * (offset + CORNERS * half) @ axes, np.array([camera.width, camera.height])
    ahead, zoom = corners[:, :1], camera.width / 2 / math.tan(math.radians(camera.fov_deg) / 2)
    pixels = np.where(ahead > 0, size / 2 + zoom * corners[:, 1:] / np.maximum(ahead, 1e-9), 0)
    if not ((pixels > 0) & (pixels < size)).all(axis=1).any():
        return None
    if row not in cast_rays(solids, camera.eye, offset + _PROBES * solids[row, HALF:COLOUR] @ object_axes.T * FLIP)[1]:
        return None
    (left, top), (right, bottom) = np.clip([pixels.min(axis=0), pixels.max(axis=0)], 0, size).tolist()
    return {
        "box2D": {"min": {"x_val": left, "y_val": top}, "max": {"x_val": right, "y_val": bottom}},
        "box3D": {"min": make_vector(corners[0]), "max": make_vector(corners[-1])},
        "relative_pose": make_pose(FLIP * offset @ axes, to_euler_angles(axes.T @ object_axes)),
    }
