"""Geometric primitives, called solids, each stored as one row of numbers."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import BoolArray, FloatArray
from ..config.scene_config import ObstacleConfig, Shape

BOX, SPHERE, CYLINDER = range(3)
SHAPES: tuple[Shape, ...] = ("box", "sphere", "cylinder")
# A row holds the shape, the centre (north, east, up), the half sizes, the colour (red, green, blue in 0..255) and the
# orientation in radians. As for an aircraft, a solid yaws clockwise, then pitches its front up, then rolls its right
# side down. A row may end after YAW, in which case the solid is upright.
SHAPE, CENTRE, HALF, COLOUR, YAW, ROLL, PITCH, SOLID_COLUMNS = 0, 1, 4, 7, 10, 11, 12, 13
POSE = [CENTRE, CENTRE + 1, CENTRE + 2, YAW, ROLL, PITCH]  # the columns that change when a solid moves
GONE = -1000.0  # the altitude of a moving solid that has been removed


def solid(
    shape: Shape,
    centre: Sequence[float] | FloatArray,
    size: Sequence[float],
    colour: str,
    yaw: float = 0.0,
    *,
    roll: float = 0.0,
    pitch: float = 0.0,
) -> FloatArray:
    """Return a solid's row. `size` is its full length, width and height before rotation, and `colour` is #rrggbb."""
    half_size = [side / 2 for side in size]
    return np.array([SHAPES.index(shape), *centre, *half_size, *bytes.fromhex(colour[1:]), yaw, roll, pitch], float)


def make_rod(start: ArrayLike, end: ArrayLike, thickness: float, colour: str, shape: Shape = "cylinder") -> FloatArray:
    """Return a solid whose own vertical axis runs from `start` to `end`, such as a cable or a beam."""
    north, east, up = offset = np.subtract(end, start)
    if not (length := math.hypot(north, east, up)) > 0 or not thickness > 0:
        raise ValueError(f"expected distinct points and thickness > 0, got {start=}, {end=} and {thickness=}")
    yaw, pitch = math.atan2(east, north), -math.atan2(math.hypot(north, east), up)
    return solid(shape, np.add(start, offset / 2), (thickness, thickness, length), colour, yaw, pitch=pitch)


def stack_solids(*groups: ArrayLike) -> FloatArray:
    """Concatenate rows and arrays of rows as (solids, SOLID_COLUMNS). Rows that end after YAW become upright."""
    arrays = [np.atleast_2d(np.asarray(group, float)) for group in groups if np.size(group)]
    solids, start = np.zeros((sum(map(len, arrays)), SOLID_COLUMNS)), 0
    for rows in arrays:
        if rows.ndim != 2 or rows.shape[1] not in (YAW + 1, SOLID_COLUMNS):
            raise ValueError(f"expected solids with {YAW + 1} or {SOLID_COLUMNS} columns, got the shape {rows.shape}")
        solids[start : start + len(rows), : rows.shape[1]] = rows
        start += len(rows)
    return solids


def make_obstacle_solids(obstacles: Sequence[ObstacleConfig]) -> FloatArray:
    """Return the rows of configured obstacles. Each is rotated about the centre that it has when upright."""
    rows = []
    for obstacle in obstacles:
        yaw, roll, pitch = map(math.radians, (obstacle.yaw_deg, obstacle.roll_deg, obstacle.pitch_deg))
        centre = (*obstacle.at, obstacle.base + obstacle.size[2] / 2)
        rows.append(solid(obstacle.shape, centre, obstacle.size, obstacle.colour, yaw, roll=roll, pitch=pitch))
    return stack_solids(rows)


def find_tilted(solids: FloatArray) -> BoolArray:
    """Return a mask of the solids that have a roll or a pitch."""
    return np.asarray(solids[..., ROLL:].any(axis=-1))


def compute_rotations(solids: FloatArray) -> FloatArray:
    """Return matrices (solids, 3, 3) whose columns are each solid's own axes, in north, east and up."""
    angles = stack_solids(solids)[:, YAW:].T
    (sy, sr, sp), (cy, cr, cp) = np.sin(angles), np.cos(angles)
    forward = cp * cy, cp * sy, sp
    right = sr * sp * cy - cr * sy, sr * sp * sy + cr * cy, -sr * cp
    up = -cr * sp * cy - sr * sy, sr * cy - cr * sp * sy, cr * cp
    return np.array([forward, right, up]).T


def transform_solids(
    solids: FloatArray,
    offset: ArrayLike = (0, 0, 0),
    yaw: float = 0.0,
    *,
    roll: float = 0.0,
    pitch: float = 0.0,
    pivot: ArrayLike = (0, 0, 0),
) -> FloatArray:
    """Return `solids` rotated about `pivot` as one rigid body, and then translated by `offset`."""
    solids = stack_solids(solids)
    rotation = compute_rotations(solid("box", (0, 0, 0), (1, 1, 1), "#000000", yaw, roll=roll, pitch=pitch))[0]
    solids[:, CENTRE:HALF] = np.subtract(solids[:, CENTRE:HALF], pivot) @ rotation.T + pivot + offset
    if not (roll or pitch):
        solids[:, YAW] += yaw
        return solids
    forward, right, up = (rotation @ compute_rotations(solids)).T
    solids[:, YAW] = np.arctan2(forward[1], forward[0])
    solids[:, PITCH] = np.arctan2(forward[2], np.hypot(forward[0], forward[1]))
    # The roll is measured from the yawed right axis, which stays accurate when the pitch is 90 degrees.
    sine, cosine = np.sin(solids[:, YAW]), np.cos(solids[:, YAW])
    solids[:, ROLL] = np.arctan2(cosine * up[1] - sine * up[0], cosine * right[1] - sine * right[0])
    return solids


def to_upright_bounds(solids: FloatArray) -> FloatArray:
    """Return a copy in which each tilted solid is replaced by the upright box, of the same yaw, that encloses it."""
    solids = stack_solids(solids)
    mask = find_tilted(solids)
    tilted = solids[mask]
    tilted[:, YAW] = 0
    solids[mask, HALF:COLOUR] = np.einsum("nij,nj->ni", np.abs(compute_rotations(tilted)), tilted[:, HALF:COLOUR])
    solids[mask, SHAPE], solids[mask, ROLL:] = BOX, 0
    return solids


def split_tilted(solids: FloatArray, max_size: float) -> FloatArray:
    """Replace each tilted solid by boxes that tile its cuboid, so that their upright bounds stay close to it.

    The boxes' sides are at most `max_size`, unless that takes more than 64 along an axis.
    """
    solids = stack_solids(solids)
    mask = find_tilted(solids)
    groups = [solids[~mask]]
    for row, rotation in zip(solids[mask], compute_rotations(solids[mask]), strict=True):
        counts = np.ceil(2 * row[HALF:COLOUR] / max_size).clip(1, 64).astype(int)
        tiles = np.tile(row, (counts.prod(), 1))
        tiles[:, SHAPE], tiles[:, HALF:COLOUR] = BOX, row[HALF:COLOUR] / counts
        offsets = (2 * np.indices(counts).reshape(3, -1).T + 1 - counts) * tiles[:, HALF:COLOUR]
        tiles[:, CENTRE:HALF] += offsets @ rotation.T
        groups.append(tiles)
    return np.concatenate(groups)
