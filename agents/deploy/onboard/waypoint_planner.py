"""The map and the waypoint planner in a `city` bundle. They need Numba and safetensors on board."""

import zipfile
from pathlib import Path

import numpy as np

from ....core.arrays import FloatArray
from ....core.formats import make_damaged_error
from ....envs.maps.distance_field import DistanceField
from ...planner.vin.weights import Weights
from ...planner.waypoints import Waypoints

_MAP = "map.npz"


def write_planner(clearance: DistanceField, directory: Path) -> None:
    Weights.load().save(directory)
    np.savez_compressed(directory / _MAP, metres=clearance.metres, origin=clearance.origin)


class OnboardPlanner:
    def __init__(self, directory: Path) -> None:
        try:
            with np.load(directory / _MAP) as arrays:
                clearance = DistanceField(arrays["metres"], arrays["origin"])
        except OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile:
            raise make_damaged_error(directory / _MAP) from None
        weights = Weights.load(directory)
        self._waypoints, self._goal = Waypoints(clearance, 1, weights=weights), np.full(3, np.nan)
        _warm_up(clearance, weights)

    def compute_waypoint(self, position: FloatArray, goal: FloatArray) -> FloatArray:
        """Return the next waypoint, or NaN if there is no path from `position` to `goal`. All three are (1, 3)."""
        if not np.isfinite([position, goal]).all():
            return np.full((1, 3), np.nan)
        if not np.array_equal(goal[0], self._goal):
            self._goal = goal[0]
            self._waypoints.begin(0, self._goal)
        waypoint = np.hstack([self._waypoints.next(position), goal[:, 2:]])
        return waypoint * np.nan if self._waypoints.lost[0] else waypoint


def _warm_up(like: DistanceField, weights: Weights) -> None:
    """Trigger JIT compilation, so that it does not delay the first command."""
    waypoints = Waypoints(DistanceField(np.full((40, 40), 8, like.metres.dtype), 0 * like.origin), 1, weights=weights)
    for goal in (35.0, 25.0):
        waypoints.begin(0, np.full(2, goal))
        waypoints.next(np.full((1, 2), 2.0))
