"""A scenario's mesh as MuJoCo geoms."""

from typing import Any

import mujoco
import numpy as np

from ...meshes.files import Triangles

_COLOUR_STEP = 43  # a geom has one colour, so each channel is quantised to six levels
_MIN_TRIANGLES = 2  # MuJoCo rejects a mesh of fewer than four vertices


def add_mesh_geoms(spec: Any, triangles: Triangles) -> None:
    """Add a geom to the world body of an `MjSpec` for each quantised colour. Triangles share no vertices or normals."""
    corners = triangles.vertices[triangles.faces][..., [1, 0, 2]]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    keys = np.where(np.linalg.norm(normals, axis=1) > 1e-8, (triangles.colours // _COLOUR_STEP) @ (36, 6, 1), -1)
    for key in np.unique(keys[keys >= 0]):
        rows = np.flatnonzero(keys == key)
        rows = np.resize(rows, max(len(rows), _MIN_TRIANGLES))
        mesh = spec.add_mesh(name=f"mesh{key}", inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
        mesh.uservert, mesh.userface = corners[rows].ravel(), np.arange(3 * len(rows))
        colour = [*triangles.colours[rows].mean(axis=0) / 255, 1]
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name, rgba=colour, contype=0, conaffinity=0
        )
