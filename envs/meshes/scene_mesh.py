"""A scenario's mesh, with the queries that simulators and missions make. All environments share one."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.extras import require_extra
from ..config.mesh_config import GENERATED_WAREHOUSE, MeshOptions
from .files import Triangles, read_triangles
from .triangle_tree import TriangleTree, merge_contacts, update_min_distances
from .warehouse_generator import generate_warehouse

_MAX_RAY_LENGTH = 1e30


class SceneMesh:
    """Triangles are two-sided surfaces, so a model need not be watertight. Points are north, east and up in metres."""

    def __init__(self, triangles: Triangles) -> None:
        with require_extra("meshes"):
            import embreex  # noqa: F401 (so that a run without it stops before training)
        self.triangles = triangles
        self.bounds = np.array([triangles.vertices.min(axis=0), triangles.vertices.max(axis=0)])

    @cached_property
    def _tree(self) -> TriangleTree:
        return TriangleTree.build(self.triangles.vertices, self.triangles.faces)

    def compute_clearance(self, points: ArrayLike, limit_m: ArrayLike) -> FloatArray:
        """Return the distance from each of `points` (..., 3) to the nearest triangle, at most `limit_m`."""
        rows, shape = np.array(points, float, order="C").reshape(-1, 3), np.shape(points)[:-1]
        distances = np.array(np.broadcast_to(limit_m, shape), float, order="C").reshape(-1)
        update_min_distances(self._tree, rows, distances)
        if self.triangles.is_terrain:
            distances[self.cast_rays(rows, (0, 0, 1), np.inf) < np.inf] = 0
        return distances.reshape(shape)

    def merge_contacts(
        self, mask: BoolArray, paths: FloatArray, radii: FloatArray, contact: BoolArray, fraction: FloatArray | None
    ) -> None:
        """Add the contacts with the mesh to the results of `find_contacts`, which takes the same arguments."""
        assert fraction is not None
        merge_contacts(self._tree, mask, paths, radii, contact, fraction)

    def cast_rays(self, origins: ArrayLike, directions: ArrayLike, limits: ArrayLike) -> FloatArray:
        """Return the multiple of each direction (..., 3) at which its ray hits a triangle, at most its limit."""
        shape, rays = _flatten_rays(origins, directions)
        maxima = np.minimum(np.broadcast_to(limits, shape), _MAX_RAY_LENGTH, dtype=np.float32).reshape(-1)
        distances = self._embree_scene.run(*rays, dists=maxima.copy(), query="DISTANCE")
        return np.where((distances < maxima).reshape(shape), distances.reshape(shape), limits)

    def find_hits(self, origins: ArrayLike, directions: ArrayLike) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return each ray's distance as in `cast_rays`, the triangle's index or -1, and its unnormalised normal."""
        shape, rays = _flatten_rays(origins, directions)
        hits = self._embree_scene.run(*rays, output=True)
        return hits["tfar"].reshape(shape), hits["primID"].reshape(shape), hits["Ng"].reshape(*shape, 3)

    def is_blocked(self, starts: FloatArray, ends: FloatArray) -> BoolArray:
        """Return whether a triangle crosses each line segment."""
        return self.cast_rays(starts, ends - starts, 1.0) < 1

    @cached_property
    def _embree_scene(self) -> Any:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        scene, triangles = EmbreeScene(), self.triangles
        TriangleMesh(
            scene=scene,
            vertices=triangles.vertices.astype(np.float32, order="C"),
            indices=triangles.faces.astype(np.int32, order="C"),
        )
        return scene


def load_mesh(name: str, options: MeshOptions) -> SceneMesh:
    """Return the mesh of a file, which is read again only if it has changed, or the generated warehouse."""
    if name == GENERATED_WAREHOUSE:
        return _load_generated_mesh()
    path = Path(name).expanduser().absolute()
    status = path.stat() if path.is_file() else None
    return _load_file(path, options, status and (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1)
def _load_generated_mesh() -> SceneMesh:
    return SceneMesh(generate_warehouse())


@lru_cache(maxsize=2)
def _load_file(path: Path, options: MeshOptions, version: object) -> SceneMesh:
    return SceneMesh(read_triangles(path, options))


def _flatten_rays(origins: ArrayLike, directions: ArrayLike) -> tuple[tuple[int, ...], list[FloatArray]]:
    arrays = np.broadcast_arrays(origins, directions)
    return arrays[0].shape[:-1], [np.array(array, np.float32, order="C").reshape(-1, 3) for array in arrays]
