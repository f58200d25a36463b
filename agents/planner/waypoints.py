"""A waypoint planner for cities, which maps each UAV's position to its next waypoint."""

import math

import numpy as np

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.jit import kernel, unmanaged
from ...envs.maps.distance_field import DistanceField
from ...envs.maps.grid import Cell, find_free_cells_near
from ...envs.maps.line_of_sight import get_clearance, has_line_of_sight
from .config import PlannerMethodConfig
from .maps.region_hierarchy import RegionHierarchy
from .search.fisheye import Fisheye
from .vin.weights import Weights

_REFRESH = 96  # moves between two searches
_SIGHT_MARGIN_M = 1.0
_SNAP_CELLS = 8
_MAX_MEAN_VISITS = 8  # per cell of a path
_WAYPOINT_INDEX, _LENGTH = range(2)  # columns of `_progress`; the second is the path's point count
_NO_TRACK = np.zeros((0, 2))


class Waypoints:
    """Plans a path to each UAV's goal, and replans when the UAV leaves it.

    The waypoint is the farthest point of the path that is within `reach_m` and in line of sight.
    """

    def __init__(
        self, clearance: DistanceField, uavs: int, reach_m: float = 12, weights: Weights | None = None
    ) -> None:
        self._clearance, self._reach_m = clearance, max(float(reach_m), 2.0)
        self._hierarchy = RegionHierarchy.build(clearance.blocked)
        self._navigator = Fisheye(self._hierarchy, weights or Weights.load(), PlannerMethodConfig(refresh=_REFRESH))
        self._goals = np.full((uavs, 2), np.nan)
        self._tracks, self._progress = np.zeros((uavs, 1, 2)), np.zeros((uavs, 2), np.int64)
        self.lost = np.zeros(uavs, bool)
        """The mask of UAVs that had no path to their goal at the latest call of `next`."""

    def plan(self, start: FloatArray, goal: FloatArray) -> FloatArray:
        """Return the path from `start` to `goal` as (north, east) rows, with no rows if none exists."""
        first, last = self._find_free_cell(start[:2]), self._find_free_cell(goal[:2])
        if first is None or last is None or not self._hierarchy.is_connected(first, last):
            return _NO_TRACK
        navigator, cells, visited, (x, y) = self._navigator, [first], {first}, first
        navigator.begin(last)
        while len(cells) <= _MAX_MEAN_VISITS * len(visited):  # a longer path is a cycle
            if (x, y) == last:
                return np.vstack([self._clearance.points(np.array(cells)), goal[:2]])
            if not (move := navigator.decide((x, y))) or navigator.blocked.item(y + move[1], x + move[0]):
                break
            x, y = x + move[0], y + move[1]
            cells.append((x, y))
            visited.add((x, y))
        return _NO_TRACK

    def begin(self, uav: int, goal: FloatArray, track: FloatArray | None = None) -> None:
        """Set the goal of `uav`. Without a `track` from `plan`, the next call of `next` plans one."""
        track = _NO_TRACK if track is None else track
        if len(track) > (limit := self._tracks.shape[1]):
            self._tracks = np.pad(self._tracks, ((0, 0), (0, 3 * len(track) // 2 - limit), (0, 0)))
        self._goals[uav], self._tracks[uav, : len(track)], self._progress[uav] = goal[:2], track, (0, len(track))

    def next(self, positions: FloatArray, flying: BoolArray | None = None) -> FloatArray:
        """Return the (north, east) waypoint of each UAV. An inactive or `lost` UAV gets its own position."""
        points = np.array(positions[:, :2], float, order="C")
        pending = np.ones(len(points), bool) if flying is None else np.array(flying, bool)
        if not len(points) == len(pending) == len(self._goals):
            raise ValueError(
                f"expected {len(self._goals)} rows in positions and flying, got {len(points)} and {len(pending)}"
            )
        if _advance_waypoints(self._clearance, self._tracks, self._progress, self._reach_m, pending, points):
            for uav in np.flatnonzero(pending).tolist():
                if len(track := self.plan(points[uav], self._goals[uav])):
                    self.begin(uav, self._goals[uav], track)
            _advance_waypoints(self._clearance, self._tracks, self._progress, self._reach_m, pending, points)
        self.lost = pending
        return points

    def _find_free_cell(self, point: FloatArray) -> Cell | None:
        """Return the nearest visible free cell, since `point` may lie within the safety margin of a wall."""
        if not get_clearance(self._clearance, *point) > 0:
            return None
        x, y = self._clearance.cells(point).tolist()
        for cell in find_free_cells_near(self._hierarchy.blocked, (x, y), _SNAP_CELLS):
            if _is_visible(self._clearance, point, self._clearance.points(np.array(cell))):
                return cell
        return None


@kernel
def _advance_waypoints(
    clearance: DistanceField,
    tracks: FloatArray,
    progress: IntArray,
    reach_m: float,
    pending: BoolArray,
    points: FloatArray,
) -> bool:
    """Overwrite `points` with the waypoint of each `pending` UAV that sees its path. Return whether any remain."""
    for uav in range(len(points)):
        if not pending[uav]:
            continue
        track, position, last = tracks[uav], points[uav], progress[uav, _LENGTH] - 1
        index = min(progress[uav, _WAYPOINT_INDEX], last)
        while index >= 0 and not _is_valid_waypoint(clearance, position, track[index], 1.5 * reach_m):
            index -= 1
        while 0 <= index < last and _is_valid_waypoint(clearance, position, track[index + 1], reach_m):
            index += 1
        if index >= 0:
            progress[uav, _WAYPOINT_INDEX], position[0], position[1], pending[uav] = (
                index,
                track[index, 0],
                track[index, 1],
                False,
            )
    return bool(pending.any())


@unmanaged
def _is_valid_waypoint(clearance: DistanceField, position: FloatArray, point: FloatArray, reach_m: float) -> bool:
    return math.sqrt((point[0] - position[0]) ** 2 + (point[1] - position[1]) ** 2) <= reach_m and _is_visible(
        clearance, position, point
    )


@unmanaged
def _is_visible(clearance: DistanceField, a: FloatArray, b: FloatArray) -> bool:
    """Test line of sight from `a` to `b`, with a reduced margin if either is close to a wall."""
    limit = min(get_clearance(clearance, a[0], a[1]), get_clearance(clearance, b[0], b[1]))
    return limit > 0 and has_line_of_sight(clearance, a[0], a[1], b[0], b[1], min(_SIGHT_MARGIN_M, 0.8 * limit))
