"""Draws a mesh into frames that already show the ground and the solids.

`views` is (frames, 4, 3), each a `View`. `depths` is (frames, height, width), along the camera's axis.
"""

from functools import lru_cache

import numpy as np

from ...core.arrays import ByteArray, FloatArray
from ..rendering.shading import AMBIENT, BRIGHTNESS, GREY, get_sun_direction
from .scene_mesh import SceneMesh

_DEPTH_BIAS = 1.001  # so that a model's floor hides the ground where they coincide


def merge_depths(mesh: SceneMesh, views: FloatArray, depths: FloatArray) -> FloatArray:
    """Return `depths`, lowered where the mesh is nearer."""
    return mesh.cast_rays(*_make_rays(views, *depths.shape[1:]), depths)


def merge_colours(mesh: SceneMesh, views: FloatArray, depths: FloatArray, looks: FloatArray, frames: ByteArray) -> None:
    """Overwrite the grey or RGB pixels of `frames` at which the mesh is nearer than `depths`."""
    origins, directions = _make_rays(views, *depths.shape[1:])
    distances, faces, normals = mesh.find_hits(origins, directions)
    is_visible = (faces >= 0) & (distances < depths * _DEPTH_BIAS)
    frame_indices, normals = np.nonzero(is_visible)[0], normals[is_visible]
    normals *= -np.sign(np.vecdot(normals, directions[is_visible]))[:, None]  # towards the camera
    suns = np.array([get_sun_direction(look) for look in looks])[frame_indices]
    cosines = np.vecdot(normals, suns).clip(0) / np.linalg.norm(normals, axis=1).clip(1e-30)
    light = (AMBIENT + (1 - AMBIENT) * cosines) * looks[frame_indices, BRIGHTNESS]
    colours = np.minimum(mesh.triangles.colours[faces[is_visible]] * light[:, None], 255)
    frames[is_visible] = np.rint(colours if frames.ndim == 4 else colours @ GREY)


def _make_rays(views: FloatArray, height: int, width: int) -> tuple[FloatArray, FloatArray]:
    views = views.astype(np.float32)
    return views[:, None, None, 0], (_get_pixel_centres(height, width) @ views[:, 1:]).reshape(-1, height, width, 3)


@lru_cache(maxsize=16)
def _get_pixel_centres(height: int, width: int) -> FloatArray:
    """Return each pixel's weights (pixels, 3) on a view's forward, right and down axes."""
    right, down = np.meshgrid(*((2 * np.arange(count) + 1 - count) / width for count in (width, height)))
    return np.stack([np.ones_like(right), right, down], axis=-1, dtype=np.float32).reshape(-1, 3)
