"""Reduced forms of a mesh, for maps and replays."""

import math
from functools import lru_cache

import numpy as np

from ...core.arrays import FloatArray
from ..meshes.files import Triangles
from ..meshes.scene_mesh import SceneMesh

_MAP_PX, _MAP_LAYERS = 160, 5


@lru_cache(maxsize=2)
def compute_height_image(mesh: SceneMesh, extent: tuple[float, ...], altitude_band: tuple[float, float]) -> FloatArray:
    """Return each pixel's highest occupied altitude within `altitude_band`, or NaN. Row 0 is the southernmost.

    `extent` is west, east, south and north.
    """
    west, east, south, north = extent
    pixel_m = max(east - west, north - south) / _MAP_PX
    norths, easts = (
        np.arange(low + pixel_m / 2, high + pixel_m / 2, pixel_m) for low, high in ((south, north), (west, east))
    )
    points = np.stack(np.meshgrid(norths, easts, np.linspace(*altitude_band, _MAP_LAYERS), indexing="ij"), axis=-1)
    reach_m = np.minimum(0.6 * pixel_m, np.maximum(points[..., 2] / 2, 0.01))  # the floor is no obstacle
    is_occupied = mesh.compute_clearance(points, reach_m) < reach_m
    return np.fmax.reduce(np.where(is_occupied, points[..., 2], np.nan), axis=-1)


def simplify_triangles(triangles: Triangles, low: FloatArray, high: FloatArray, max_count: int) -> Triangles:
    """Return at most `max_count` triangles for the box from `low` to `high`, by merging vertices on a grid."""
    corners = triangles.vertices[triangles.faces]
    is_inside = ((corners.max(axis=1) >= low) & (corners.min(axis=1) <= high)).all(axis=1)
    used, faces = np.unique(triangles.faces[is_inside], return_inverse=True)
    vertices, colours = triangles.vertices[used], triangles.colours[is_inside]
    cell_m = (high - low).max() / math.sqrt(8 * max_count)
    while len(faces) > max_count:
        cells = ((vertices - vertices.min(axis=0)) // cell_m).astype(np.int64)
        keys = np.ravel_multi_index(cells.T, cells.max(axis=0) + 1)
        _, firsts, clusters = np.unique(keys, return_index=True, return_inverse=True)
        vertices, faces, cell_m = vertices[firsts], clusters[faces], cell_m * 1.5
        has_area = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
        faces, colours = faces[has_area], colours[has_area]
    return Triangles(vertices, faces, colours)
