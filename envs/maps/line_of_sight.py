"""Clearance and line-of-sight queries at arbitrary points of a distance field."""

import math

from ...core.jit import unmanaged
from .distance_field import DistanceField

_MIN_STEP_M = 0.4


@unmanaged
def get_clearance(clearance: DistanceField, north: float, east: float) -> float:
    """Return the bilinearly interpolated distance to the nearest wall in metres, or 0 off the map."""
    metres, y, x = clearance.metres, north - clearance.origin[0] - 0.5, east - clearance.origin[1] - 0.5
    if not (0 <= y < metres.shape[0] - 1 and 0 <= x < metres.shape[1] - 1):
        return 0.0
    row, column = int(y), int(x)
    below = metres[row, column] + (x - column) * (metres[row, column + 1] - metres[row, column])
    above = metres[row + 1, column] + (x - column) * (metres[row + 1, column + 1] - metres[row + 1, column])
    return below + (y - row) * (above - below)


@unmanaged
def has_line_of_sight(
    clearance: DistanceField, north: float, east: float, to_north: float, to_east: float, margin: float
) -> bool:
    """Return whether the segment stays at least `margin` from every wall, by sphere tracing."""
    length, travelled = math.sqrt((to_north - north) ** 2 + (to_east - east) ** 2), 0.0
    while travelled < length:
        fraction = travelled / length
        slack = (
            get_clearance(clearance, north + fraction * (to_north - north), east + fraction * (to_east - east)) - margin
        )
        if slack < 0:
            return False
        travelled += max(slack, _MIN_STEP_M)
    return True
