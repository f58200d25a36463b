"""Reads 3D models and height maps, and stores them as tensors."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save

from ...core.arrays import ByteArray, FloatArray, IntArray
from ...core.errors import SkysweepError
from ...core.extras import require_extra
from ...core.paths import get_data_directory
from ..config.mesh_config import HEIGHT_MAP_SUFFIXES, METRES_PER_UNIT, MODEL_SUFFIXES, PACKED_SUFFIX, MeshOptions

MAX_TRIANGLES, MAX_FILE_BYTES = 5_000_000, 1 << 30
_MIN_EXTENT_M, _MAX_EXTENT_M = 2, 50_000
_MAX_UNITLESS_EXTENT = 1500  # a larger model without stated units is more likely in millimetres or inches
_DEFAULT_COLOUR, _TERRAIN_COLOUR = (165, 165, 170), (125, 132, 96)
_FORMAT_VERSION = 1
# By up axis: the file's axis and its sign for north, east and up. Each is a rotation to x east, y north and z up.
_AXES = {"x": ([2, 1, 0], (-1, -1, 1)), "y": ([2, 0, 1], (-1, 1, 1)), "z": ([1, 0, 2], (1, 1, 1))}


@dataclass(frozen=True)
class Triangles:
    """A model in metres, along north, east and up."""

    vertices: FloatArray  # (vertices, 3)
    faces: IntArray  # (triangles, 3), indices into `vertices`
    colours: ByteArray  # (triangles, 3), RGB
    is_terrain: bool = False  # everything below the surface is solid

    def save(self, path: Path) -> None:
        path.write_bytes(
            _SourceModel(self.vertices[:, [1, 0, 2]], self.faces, self.colours, 1, "z", self.is_terrain).pack()
        )


@dataclass(frozen=True)
class _SourceModel:
    """A model in its file's coordinates."""

    vertices: FloatArray
    faces: IntArray
    colours: ByteArray
    metres_per_unit: float  # 0 if the file does not state it
    up: str
    is_terrain: bool = False

    def pack(self) -> bytes:
        header = np.array([_FORMAT_VERSION, self.metres_per_unit, "xyz".index(self.up), self.is_terrain], float)
        arrays = {"header": header, "vertices": self.vertices, "faces": self.faces, "colours": self.colours}
        return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def read_triangles(path: Path, options: MeshOptions) -> Triangles:
    """Read a model or a height map. Raise `SkysweepError` if it is unreadable, too large or implausibly scaled."""
    model = _read_source(path, options)
    unit = METRES_PER_UNIT[options.units] if options.units else model.metres_per_unit
    axes, signs = _AXES[options.up or model.up]
    vertices = model.vertices[:, axes] * signs * (unit or 1) * options.scale + options.offset_m
    extent_m = float(np.ptp(vertices, axis=0).max())
    limit_m = _MAX_EXTENT_M if unit or options.scale != 1 else _MAX_UNITLESS_EXTENT
    if not _MIN_EXTENT_M <= extent_m <= limit_m:
        raise SkysweepError(
            f"{path}: expected a model of {_MIN_EXTENT_M} to {limit_m:,} m across, got {extent_m:,.3g} m; "
            f"set scenario.mesh_options.units to one of {', '.join(METRES_PER_UNIT)}, or scenario.mesh_options.scale"
        )
    if vertices[:, 2].max() < 0:
        raise SkysweepError(
            f"{path}: expected a model above the ground at altitude 0, got a top at {vertices[:, 2].max():.3g} m; "
            "raise it with scenario.mesh_options.offset_m"
        )
    return Triangles(vertices, model.faces, model.colours, model.is_terrain)


def pack_model(path: Path) -> Path:
    """Return a copy of a model as one file, since glTF, OBJ and COLLADA files can refer to others beside them."""
    content = _read_source(path, MeshOptions()).pack()
    packed = get_data_directory() / "meshes" / hashlib.sha256(content).hexdigest()[:16] / (path.name + PACKED_SUFFIX)
    if not packed.is_file():
        packed.parent.mkdir(parents=True, exist_ok=True)
        (partial := packed.with_suffix(f".{os.getpid()}")).write_bytes(content)
        partial.replace(packed)
    return packed


def _read_source(path: Path, options: MeshOptions) -> _SourceModel:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise SkysweepError(f"scenario.mesh: {path} does not exist")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise SkysweepError(f"{path}: expected at most {MAX_FILE_BYTES:,} bytes, got {size:,}; simplify the model")
    try:
        if suffix in HEIGHT_MAP_SUFFIXES:
            model = _read_height_map(path, options)
        else:
            model = _read_model(path) if suffix in MODEL_SUFFIXES else _read_packed(path)
    except SkysweepError:
        raise
    except Exception as error:  # the parsers raise exceptions of many types for a damaged file
        raise SkysweepError(f"{path}: is not a readable {path.suffix} file ({error!r:.200})") from None
    if not np.isfinite(model.vertices).all() or not 0 <= model.faces.min() <= model.faces.max() < len(model.vertices):
        raise SkysweepError(f"{path}: expected finite vertices and valid indices; export the model again")
    return model


def _check_triangle_count(path: Path, count: int) -> None:
    if not 0 < count <= MAX_TRIANGLES:
        hint = "simplify the model" if count else "the file is damaged, or holds only points or lines"
        raise SkysweepError(f"{path}: expected 1 to {MAX_TRIANGLES:,} triangles, got {count:,}; {hint}")


def _read_packed(path: Path) -> _SourceModel:
    arrays = load_file(path)
    version, unit, up, is_terrain = arrays["header"].tolist()
    if version > _FORMAT_VERSION:
        raise SkysweepError(f"{path}: expected format {_FORMAT_VERSION}, got {version:g}; upgrade skysweep")
    _check_triangle_count(path, len(faces := arrays["faces"].reshape(-1, 3)))
    vertices, colours = arrays["vertices"].reshape(-1, 3), arrays["colours"].reshape(faces.shape)
    return _SourceModel(vertices, faces, colours, unit, "xyz"[int(up)], bool(is_terrain))


def _read_model(path: Path) -> _SourceModel:
    with require_extra("meshes"):
        import trimesh  # slow to import

    logging.getLogger("trimesh").setLevel(logging.ERROR)  # it logs a traceback for each missing texture
    scene = trimesh.load_scene(path, file_type=path.suffix[1:].lower(), process=False)
    nodes = [scene.graph[name] for name in scene.graph.nodes_geometry]
    instances = [
        (pose, scene.geometry[name]) for pose, name in nodes if isinstance(scene.geometry.get(name), trimesh.Trimesh)
    ]
    _check_triangle_count(path, sum(len(mesh.faces) for _, mesh in instances))
    offsets = np.cumsum([0, *(len(mesh.vertices) for _, mesh in instances)])
    unit = instances[0][1].units
    return _SourceModel(
        np.concatenate([trimesh.transform_points(mesh.vertices, pose) for pose, mesh in instances]),
        np.concatenate(
            [mesh.faces + offset for (_, mesh), offset in zip(instances, offsets, strict=False)], dtype=np.int32
        ),
        np.concatenate([np.broadcast_to(_read_colours(mesh), mesh.faces.shape) for _, mesh in instances]).astype(
            np.uint8
        ),
        trimesh.units.unit_conversion(unit, "meters") if unit else 0,
        _read_up_axis(path),
    )


def _read_colours(mesh: Any) -> Any:
    """Return RGB for each triangle or for all. A texture is sampled at the vertices."""
    visual = mesh.visual
    if visual.kind != "texture":
        return visual.face_colors[:, :3] if visual.kind else _DEFAULT_COLOUR
    image = getattr(visual.material, "baseColorTexture", None) or getattr(visual.material, "image", None)
    if image is None or visual.uv is None:
        return visual.material.main_color[:3]
    return visual.material.to_color(visual.uv)[mesh.faces, :3].mean(axis=1)


def _read_up_axis(path: Path) -> str:
    """glTF is y-up by definition, and COLLADA by default. trimesh does not report COLLADA's `up_axis`."""
    if (suffix := path.suffix.lower()) != ".dae":
        return "y" if suffix in (".glb", ".gltf") else "z"
    axis = ElementTree.parse(path).findtext("{*}asset/{*}up_axis", "")
    return {"X_UP": "x", "Z_UP": "z"}.get(axis.strip(), "y")


def _read_height_map(path: Path, options: MeshOptions) -> _SourceModel:
    """The image is centred on the origin, with north at the top."""
    if options.size_m is None:
        raise SkysweepError(f"{path}: a height map needs scenario.mesh_options.size_m=[NORTH,EAST,HEIGHT] in metres")
    with Image.open(path) as image:
        _check_triangle_count(path, 2 * (image.width - 1) * (image.height - 1))
        if image.mode == "F":
            raise SkysweepError(f"{path}: expected 8-bit or 16-bit pixels, got floating-point ones")
        levels = np.asarray(image) / 65535 if image.mode.startswith("I") else np.asarray(image.convert("L")) / 255
    (row_count, column_count), (length_m, width_m, height_m) = levels.shape, options.size_m
    east, north = np.meshgrid(
        np.linspace(-0.5, 0.5, column_count) * width_m, np.linspace(0.5, -0.5, row_count) * length_m
    )
    corners = np.arange(levels.size, dtype=np.int32).reshape(levels.shape)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, column_count, 1, 1, column_count, column_count + 1], np.int32)).reshape(-1, 3)
    vertices = np.stack([east, north, levels * height_m], axis=-1).reshape(-1, 3)
    return _SourceModel(vertices, faces, np.full(faces.shape, _TERRAIN_COLOUR, np.uint8), 1, "z", is_terrain=True)
