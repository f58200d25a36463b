"""Rejection sampling of obstacles with a minimum clearance."""

import math
from functools import lru_cache

import numpy as np

from ...core.arrays import FloatArray
from ...core.jit import inlined, kernel
from ..config.scene_config import RandomObstacleConfig, Site
from ..geometry.primitives import BOX, CENTRE, COLOUR, HALF, SHAPE, SHAPES, SOLID_COLUMNS, YAW

_MAX_ATTEMPTS = 300


def sample_obstacles(site: Site, points: FloatArray, solids: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return obstacles clear of `points` and `solids`. One that cannot be placed is omitted, so a draw never fails."""
    row_count = first_row = len(points) + len(solids)
    rows = np.zeros((first_row + sum(group.count for group in site.scatter), SOLID_COLUMNS))
    rows[: len(points), CENTRE : CENTRE + 3], rows[len(points) : first_row] = points, solids
    for group in site.scatter:
        low, high, colours = _get_group_arrays(group)
        options = float(group.gap), first_row if group.overlap else -1, group.square, group.turned
        group_start, row_count = (
            row_count,
            _insert_obstacles(rows, row_count, group.count, SHAPES.index(group.shape), low, high, *options, rng),
        )
        group_colours = (
            colours[rng.integers(len(colours), size=row_count - group_start)] if len(colours) > 1 else colours
        )
        rows[group_start:row_count, COLOUR : COLOUR + 3] = group_colours
    return rows[first_row:row_count]


@lru_cache(maxsize=64)
def _get_group_arrays(group: RandomObstacleConfig) -> tuple[FloatArray, FloatArray, FloatArray]:
    low = np.array([group.north[0], group.east[0], *group.min_size])
    high = np.array([group.north[1], group.east[1], *group.max_size])
    return low, high, np.array([list(bytes.fromhex(colour[1:])) for colour in group.colours], float)


@kernel
def _insert_obstacles(
    rows: FloatArray,
    row_count: int,
    count: int,
    shape: int,
    low: FloatArray,
    high: FloatArray,
    gap: float,
    avoided_count: int,  # how many of the first rows to keep clear of; -1 for all
    square: bool,
    turned: bool,
    rng: np.random.Generator,
) -> int:
    for _ in range(count):
        rows[row_count, SHAPE] = shape
        for _ in range(_MAX_ATTEMPTS):
            for axis in range(3):
                rows[row_count, HALF + axis] = (low[2 + axis] + rng.random() * (high[2 + axis] - low[2 + axis])) / 2
                rows[row_count, CENTRE + axis] = low[axis] + rng.random() * (high[axis] - low[axis])
            rows[row_count, CENTRE + 2] = rows[row_count, HALF + 2]
            rows[row_count, HALF + 1] = rows[row_count, HALF if square else HALF + 1]
            rows[row_count, YAW] = rng.random() * math.pi if turned else 0.0
            if _is_clear(
                rows, row_count, row_count if avoided_count < 0 else avoided_count, gap, square and shape != BOX
            ):
                row_count += 1
                break
    return row_count


@inlined
def _get_half_extent(rows: FloatArray, row: int, axis: int) -> float:
    return math.hypot(rows[row, HALF], rows[row, HALF + 1]) if rows[row, YAW] else rows[row, HALF + axis]


@inlined
def _is_clear(rows: FloatArray, new: int, avoided_count: int, gap: float, is_round: bool) -> bool:
    for old in range(avoided_count):
        north = abs(rows[new, CENTRE] - rows[old, CENTRE]) - _get_half_extent(rows, old, 0)
        east = abs(rows[new, CENTRE + 1] - rows[old, CENTRE + 1]) - _get_half_extent(rows, old, 1)
        if is_round:
            if max(north, 0.0) ** 2 + max(east, 0.0) ** 2 < (gap + rows[new, HALF]) ** 2:
                return False
        elif max(north - _get_half_extent(rows, new, 0), east - _get_half_extent(rows, new, 1)) < gap:
            return False
    return True
