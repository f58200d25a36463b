"""The distance to the nearest building, on a grid of 1 m cells."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.jit import kernel
from ..geometry.primitives import CENTRE, HALF, YAW

CELL_M = 1.0
MARGIN_M = 1.5  # the planner's minimum distance from walls
_MAX_DISTANCE_M = 8
_EDGE_MARGIN_M = (
    5  # routes avoid this strip along the map's edge, which no sensor detects, to leave space for avoidance
)


class DistanceField(NamedTuple):
    """The planner's only input for a city. Row 0 is the southernmost and column 0 the westernmost."""

    metres: FloatArray  # from each cell centre to a wall or the edge margin, at most 8; 0 inside a building
    origin: FloatArray  # north and east of the map's south-west corner

    @property
    def blocked(self) -> BoolArray:
        """The planner's occupancy grid."""
        return self.metres < MARGIN_M

    def cells(self, points: FloatArray) -> IntArray:
        """Return the (column, row) of the cell that contains each (north, east) point."""
        return np.floor(np.asarray(points)[..., :2] - self.origin).astype(np.int64)[..., ::-1]

    def points(self, cells: IntArray) -> FloatArray:
        """Return the (north, east) of each cell's centre."""
        return np.asarray(cells)[..., ::-1] + self.origin + 0.5


def measure_clearance(outline: FloatArray, walls: FloatArray, origin: FloatArray, size: IntArray) -> DistanceField:
    """Compute the distance field. `outline` holds the (edges, 2, 2) ring edges, and `walls` one box per edge."""
    to_edge = (np.minimum(np.arange(side), np.arange(side)[::-1]).astype(np.float32) + 0.5 for side in size)
    metres = (np.minimum.outer(*to_edge) - _EDGE_MARGIN_M).clip(1, _MAX_DISTANCE_M)
    metres[_rasterise_polygons(outline - origin, size)] = 0
    lows = np.maximum(outline.min(axis=1) - origin - _MAX_DISTANCE_M - 1, 0).astype(int)
    highs = np.minimum(outline.max(axis=1) - origin + _MAX_DISTANCE_M + 2, size).astype(int)
    _add_wall_distances(metres, origin, walls, lows, highs)
    return DistanceField(metres, origin)


@kernel
def _add_wall_distances(
    metres: FloatArray, origin: FloatArray, walls: FloatArray, lows: IntArray, highs: IntArray
) -> None:
    """Lower each cell of `metres` from `lows` to `highs` to its distance from the corresponding wall."""
    for index in range(len(walls)):
        wall = walls[index]
        cos, sin = math.cos(wall[YAW]), math.sin(wall[YAW])
        for row in range(lows[index, 0], highs[index, 0]):
            for column in range(lows[index, 1], highs[index, 1]):
                north, east = origin[0] + 0.5 + row - wall[CENTRE], origin[1] + 0.5 + column - wall[CENTRE + 1]
                along = max(abs(north * cos + east * sin) - wall[HALF], 0.0)
                across = max(abs(east * cos - north * sin) - wall[HALF + 1], 0.0)
                metres[row, column] = min(metres[row, column], math.sqrt(along * along + across * across))


def _rasterise_polygons(outline: FloatArray, size: IntArray) -> BoolArray:
    """Apply the even-odd rule: a cell is inside if an odd number of edges cross its row to the west of it."""
    first, last = np.ceil(np.sort(outline[:, :, 0]) - 0.5).astype(int).T
    edges = np.repeat(np.arange(len(outline)), last - first)
    rows = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    start, along = outline[edges, 0], outline[edges, 1] - outline[edges, 0]
    columns = np.ceil(start[:, 1] + (rows + 0.5 - start[:, 0]) * along[:, 1] / along[:, 0] - 0.5).astype(int)
    crossed = np.zeros(size, bool)
    np.logical_xor.at(crossed, (rows, columns), True)
    return np.logical_xor.accumulate(crossed, axis=1)
