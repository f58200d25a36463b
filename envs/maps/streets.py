"""Samples starts and goals in a city, with the shortest routes between them that set a mission's time and score."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage

from ...core.arrays import FloatArray
from ...core.errors import SkysweepError
from .city import SEAM_M, WALL_M, CityMap, get_ring_edges
from .distance_field import CELL_M
from .visibility_graph import VisibilityGraph

STREET_M = 4.0
# Walls protrude from the footprints, and a street's centre line may be half a cell from the nearest clearance sample.
# Subtracting both means that a shortest route misses no street, and that its length is a slight underestimate.
_ROUTE_MARGIN_M = STREET_M / 2 - (SEAM_M + WALL_M / 2) - CELL_M / 2
_PAIRS_PER_BATCH, _MAX_BATCHES = 64, 2000


@dataclass(frozen=True)
class CityRoute:
    points: FloatArray  # (points, 2): north and east of the start, each bend and the goal

    @property
    def start(self) -> FloatArray:
        return self.points[0]

    @property
    def goal(self) -> FloatArray:
        return self.points[-1]

    @property
    def length(self) -> float:
        return float(np.linalg.norm(np.diff(self.points, axis=0), axis=1).sum())


class Streets:
    """The free space of a city that is at least 4 m wide."""

    def __init__(self, city: CityMap) -> None:
        self._clearance = city.clearance
        self._components = ndimage.label(city.clearance.metres >= STREET_M / 2)[0]
        parts = shapely.get_parts(city.outline)  # buffering one multipolygon takes quadratic time
        inflated = shapely.buffer(parts, STREET_M / 2 - SEAM_M, join_style="mitre", mitre_limit=1.05)
        corners = _find_convex_corners(shapely.disjoint_subset_union_all(inflated))
        self._graph = VisibilityGraph.build(city.clearance, corners, _ROUTE_MARGIN_M)

    def shortest(self, start: FloatArray, goal: FloatArray) -> CityRoute | None:
        """Return the shortest any-angle route, with its bends 2 m from the buildings, or None if there is none."""
        points = self._graph.find_shortest_path(*np.array([start[:2], goal[:2]], float))
        return None if points is None else CityRoute(points)

    def draw_route(self, rng: np.random.Generator, least_m: float = 600, most_m: float = math.inf) -> CityRoute:
        """Sample uniformly from the connected starts and goals whose distance is between `least_m` and `most_m`."""
        size = np.array(self._components.shape[::-1])
        max_offset = np.minimum(size, most_m).astype(int)
        for _ in range(_MAX_BATCHES if least_m < math.hypot(*size) else 0):
            starts = rng.integers(size, size=(_PAIRS_PER_BATCH, 2))
            offsets = rng.integers(-max_offset, max_offset + 1, starts.shape)
            goals, distance = (starts + offsets).clip(0, size - 1), np.hypot(*offsets.T)  # edge cells are never free
            first, last = (self._components[cells[:, 1], cells[:, 0]] for cells in (starts, goals))
            for pair in np.flatnonzero((first == last) & (first > 0) & (distance >= least_m) & (distance <= most_m)):
                if route := self.shortest(*self._clearance.points(np.array([starts[pair], goals[pair]]))):
                    return route
        raise SkysweepError(
            f"the city is {size[1]:,} by {size[0]:,} m, and its streets join hardly any two points {least_m:g} m "
            "apart; use a larger one"
        )


def _find_convex_corners(area: shapely.Geometry) -> FloatArray:
    """Return a row per convex corner of `area`: its position, and the directions of its incoming and outgoing edges."""
    edges = get_ring_edges(shapely.orient_polygons(area))
    outgoing = edges[:, 1] - edges[:, 0]
    outgoing /= np.linalg.norm(outgoing, axis=1, keepdims=True)
    incoming = np.roll(outgoing, 1, axis=0)
    ring_starts = np.flatnonzero((edges[:, 0] != np.roll(edges[:, 1], 1, axis=0)).any(axis=1))
    incoming[ring_starts] = outgoing[np.roll(ring_starts, -1) - 1]  # a ring's first edge follows its last
    is_convex = incoming[:, 0] * outgoing[:, 1] > incoming[:, 1] * outgoing[:, 0]
    return np.hstack([edges[:, 0], incoming, outgoing])[is_convex]
