"""A city: buildings as solids for a simulator, and as a map for the planner. Points are (north, east) in metres."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from ...core.arrays import BoolArray, FloatArray
from ..geometry.primitives import CENTRE, COLOUR, HALF, YAW, solid
from .city_generator import generate_footprints
from .distance_field import CELL_M, DistanceField, measure_clearance
from .footprints import Footprints, LoadReport, read_footprints, to_degrees, to_metres

WALL_M = 0.5  # covers the true outline, from which a simplified wall deviates by at most half of this
_BORDER_M = 15  # free space around the buildings; the area beyond it is unknown
_COLOURS = np.array([(110, 110, 115), (168, 150, 128), (150, 104, 88), (190, 184, 170)])
SEAM_M = 0.1  # footprints are buffered by this distance, so that nearly adjacent buildings merge


@dataclass(frozen=True, eq=False)
class CityMap:
    solids: FloatArray  # one thin rotated box per wall; there are no roofs
    clearance: DistanceField
    outline: shapely.Geometry  # the simplified union of the footprints
    centre: tuple[float, float]  # the longitude and latitude of north 0, east 0
    report: LoadReport | None = None  # None for a generated city
    cell_m = CELL_M

    @classmethod
    def build(cls, footprints: Footprints) -> Self:
        joined = shapely.disjoint_subset_union_all(shapely.buffer(footprints.shapes, SEAM_M, join_style="mitre"))
        outline = shapely.simplify(joined, WALL_M / 2)
        edges = get_ring_edges(outline)
        nearest = shapely.STRtree(footprints.shapes).nearest(shapely.points(edges.mean(axis=1)))
        walls = _build_walls(edges, footprints.heights[nearest], _COLOURS[nearest % len(_COLOURS)])
        low, high = np.floor(edges.min(axis=(0, 1))) - _BORDER_M, np.ceil(edges.max(axis=(0, 1))) + _BORDER_M
        clearance = measure_clearance(edges, walls, low, (high - low).astype(int))
        return cls(walls, clearance, outline, footprints.centre, footprints.report)

    @property
    def blocked(self) -> BoolArray:
        """The occupancy grid, inflated by the safety margin. Row 0 is the southernmost, column 0 the westernmost."""
        return self.clearance.blocked

    @property
    def origin(self) -> FloatArray:
        """The grid's south-west corner."""
        return self.clearance.origin

    @property
    def bounds(self) -> FloatArray:
        """[[min north, max north], [min east, max east]]."""
        return np.stack([self.origin, self.origin + self.clearance.metres.shape], axis=1)

    def to_metres(self, degrees: FloatArray) -> FloatArray:
        """Project rows of (longitude, latitude) to rows of (north, east)."""
        return to_metres(degrees, self.centre)

    def to_degrees(self, metres: FloatArray) -> FloatArray:
        return to_degrees(metres, self.centre)


def load_city(path: Path | str) -> CityMap:
    """Build the map of a building footprint file."""
    return CityMap.build(read_footprints(Path(path).expanduser()))


def generated_city(seed: int = 0) -> CityMap:
    """Generate a city of about one square kilometre, with streets at many angles."""
    return CityMap.build(generate_footprints(np.random.default_rng(seed)))


def load_cached_city(path: str | None, seed: int = 0) -> CityMap:
    """Return the cached map of `path`, or of the generated city if it is None. A modified file is reloaded."""
    if path is None:
        return _load_cached(None, seed)
    file = Path(path).expanduser()
    return _load_cached(file.absolute(), file.stat().st_mtime_ns) if file.is_file() else load_city(file)


@lru_cache(maxsize=4)
def _load_cached(file: Path | None, version: int) -> CityMap:
    return load_city(file) if file else generated_city(version)


def get_ring_edges(area: shapely.Geometry) -> FloatArray:
    """Return the endpoints of each edge in ring order, with shape (edges, 2, 2)."""
    points, rings = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(area)), return_index=True)
    return np.stack([points[:-1], points[1:]], axis=1)[rings[:-1] == rings[1:]]


def _build_walls(edges: FloatArray, heights: FloatArray, colours: FloatArray) -> FloatArray:
    walls = np.tile(solid("box", (0, 0, 0), (0, WALL_M, 0), "#000000"), (len(edges), 1))
    north, east = (edges[:, 1] - edges[:, 0]).T
    walls[:, CENTRE : CENTRE + 2], walls[:, YAW] = edges.mean(axis=1), np.arctan2(east, north)
    walls[:, HALF] = (np.hypot(north, east) + WALL_M) / 2
    walls[:, CENTRE + 2] = walls[:, HALF + 2] = heights / 2
    walls[:, COLOUR : COLOUR + 3] = colours
    return walls
