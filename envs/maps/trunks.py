"""Samples unmapped poles and trees along a city's routes."""

import math
from collections.abc import Sequence

import numpy as np

from ...core.arrays import FloatArray, IntArray
from ...core.jit import kernel, unmanaged
from ..geometry.primitives import CENTRE, COLOUR, HALF, solid
from .distance_field import DistanceField
from .line_of_sight import get_clearance

CORRIDOR_RADIUS_M = 20
GROUND_EACH_M2 = 150
GAP_M = 1.5  # from each trunk to walls and other trunks: twice a UAV's width, so that streets stay passable
_RADII_M = (0.3, 1.0)
_CLEARING_M = 4.0  # free radius around starts and goals
_CANDIDATES_PER_TRUNK = 8
_PIECE_M = 30
_TREE = solid("cylinder", (0, 0, 7.5), (0, 0, 15), "#5b4632")
_POLE_RADIUS_M, _POLE_COLOUR = 0.45, (140, 144, 150)


def draw_trunks(
    clearance: DistanceField,
    routes: Sequence[FloatArray],
    rng: np.random.Generator,
    ground_each_m2: float = GROUND_EACH_M2,
) -> FloatArray:
    """Sample one tall cylinder per `ground_each_m2` of free space within 20 m of `routes`.

    Each route is an array of (north, east) rows from its start to its goal.
    """
    lines = np.vstack([np.hstack([route[:-1], route[1:]]) for route in routes]) - np.tile(clearance.origin, 2)
    free_cells = _find_free_cells_near(clearance.metres, lines)
    count = round(len(free_cells) / ground_each_m2)
    cells = np.stack(
        np.divmod(rng.choice(free_cells, _CANDIDATES_PER_TRUNK * count), clearance.metres.shape[1]), axis=1
    )
    candidates = clearance.origin + cells + rng.random(cells.shape)
    ends = np.vstack([route[[0, -1]] for route in routes]).astype(float)
    placed = _select_positions(clearance, candidates, rng.uniform(*_RADII_M, count), ends)
    trunks = np.tile(_TREE, (len(placed), 1))
    trunks[:, CENTRE : CENTRE + 2], trunks[:, HALF : HALF + 2] = placed[:, :2], placed[:, 2:]
    trunks[placed[:, 2] < _POLE_RADIUS_M, COLOUR : COLOUR + 3] = _POLE_COLOUR
    return trunks


@kernel
def _find_free_cells_near(metres: FloatArray, lines: FloatArray) -> IntArray:
    """Return the flat indices of the free cells near `lines`, which are subdivided to keep bounding boxes small."""
    rows, columns = metres.shape
    visited, cells = np.zeros((rows, columns), np.bool_), []
    for line in range(len(lines)):
        up, right = lines[line, 2] - lines[line, 0], lines[line, 3] - lines[line, 1]
        piece_count = int(math.hypot(up, right) / _PIECE_M) + 1
        up, right = up / piece_count, right / piece_count
        scale = 1 / max(up * up + right * right, 1e-12)
        for piece in range(piece_count):
            north, east = lines[line, 0] + piece * up - 0.5, lines[line, 1] + piece * right - 0.5
            for row in range(*_get_index_range(north, north + up, rows)):
                for column in range(*_get_index_range(east, east + right, columns)):
                    if metres[row, column] > 0 and not visited[row, column]:
                        fraction = min(max(((row - north) * up + (column - east) * right) * scale, 0.0), 1.0)
                        if (row - north - fraction * up) ** 2 + (
                            column - east - fraction * right
                        ) ** 2 <= CORRIDOR_RADIUS_M**2:
                            visited[row, column] = True
                            cells.append(row * columns + column)
    return np.array(cells)


@unmanaged
def _get_index_range(a: float, b: float, size: int) -> tuple[int, int]:
    return max(int(min(a, b)) - CORRIDOR_RADIUS_M, 0), min(int(max(a, b)) + CORRIDOR_RADIUS_M + 1, size)


@kernel
def _select_positions(
    clearance: DistanceField, candidates: FloatArray, radii: FloatArray, ends: FloatArray
) -> FloatArray:
    """Return rows of (north, east, radius). Each trunk takes the next of `candidates` with enough clearance."""
    placed, count = np.empty((len(radii), 3)), 0
    for attempt in range(len(candidates)):
        if count == len(radii):
            break
        north, east, radius = candidates[attempt, 0], candidates[attempt, 1], radii[count]
        fits = get_clearance(clearance, north, east) >= radius + GAP_M
        for end in range(len(ends)):
            fits &= (north - ends[end, 0]) ** 2 + (east - ends[end, 1]) ** 2 >= (radius + _CLEARING_M) ** 2
        for other in range(count if fits else 0):
            min_distance = radius + placed[other, 2] + GAP_M
            fits &= (north - placed[other, 0]) ** 2 + (east - placed[other, 1]) ** 2 >= min_distance**2
        placed[count, 0], placed[count, 1], placed[count, 2] = north, east, radius
        count += fits
    return placed[:count]
