"""How a scenario's 3D model is scaled and oriented."""

from typing import Literal

from pydantic import Field

from ...core.settings import Settings
from .scene_config import Point, Size

GENERATED_WAREHOUSE = "generated:warehouse"
MODEL_SUFFIXES = (".glb", ".gltf", ".obj", ".stl", ".ply", ".dae")
HEIGHT_MAP_SUFFIXES = (".png", ".tif", ".tiff")
PACKED_SUFFIX = ".safetensors"
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "in": 0.0254, "ft": 0.3048}


class MeshOptions(Settings):
    units: Literal["m", "cm", "mm", "km", "in", "ft"] | None = None
    """The file's unit of length. By default the one that it states, or else metres."""
    scale: float = Field(1, gt=0)
    """Multiplies all lengths."""
    up: Literal["x", "y", "z"] | None = None
    """The file's up axis. By default the one that it states, or else z."""
    size_m: Size | None = None
    """For a height map: its extent north and east, and the altitude of a white pixel."""
    offset_m: Point = (0, 0, 0)
    """Moves the model north, east and up."""
