"""The planner as a controller: from a map, scans and a position to a path and a velocity.

Points and velocities are complex numbers, x + iy in the map's frame, in metres.
"""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ....core.arrays import IntArray
from ....core.settings import Settings
from ....envs.maps.grid import Cell, Route, find_free_cells_near
from ...planner.maps.map_frame import MapFrame
from ...planner.maps.occupancy_mapping import OccupancyMapper
from ...planner.routes import Planner
from ...planner.vin.weights import Weights

Points = NDArray[np.complex128]
_LOOK_AHEAD_S = 0.75
_MAX_DEVIATION_CELLS = 2  # from the path, beyond the look-ahead, at which a new one is planned


class PathFollowerConfig(Settings):
    speed_mps: float = Field(2, ge=0.05, le=10)
    """The maximum horizontal speed command."""
    margin_m: float = Field(3, ge=0, le=20)
    """The path keeps this far from obstacles, unknown ground and the map's edge."""
    cell_m: float = Field(1, ge=0.05, le=20)
    """A finer map is planned on in cells of about this size."""
    arrival_m: float = Field(1, gt=0, le=100)
    """The UAV stops within this distance of the goal."""
    step_s: float = Field(0.1, ge=0.02, le=2)
    """Time between two commands."""
    free_below: int = Field(25, ge=1, le=100)
    """A map's cell is free if its occupancy is under this."""
    allow_unknown: bool = False
    """Fly over cells that the map marks as unknown."""
    scans: bool = True
    """Otherwise it flies by the map alone, and does not wait for a laser scanner."""


class NoPathError(Exception):
    """The message gives the reason."""


class PathFollower:
    """Follows paths on one map. Obstacles that scans add are permanent."""

    def __init__(self, occupancy: IntArray, frame: MapFrame, settings: PathFollowerConfig, weights: Weights) -> None:
        """`occupancy` has ROS's values and order: 0 to 100 or else unknown, with row 0 at the frame's origin."""
        unknown = (occupancy < 0) | (occupancy > 100)
        blocked = np.where(unknown, not settings.allow_unknown, occupancy >= settings.free_below)
        factor = max(round(settings.cell_m / frame.cell_m), 1)
        blocked = np.pad(blocked, [(0, -side % factor) for side in blocked.shape], constant_values=True)
        blocked = np.pad(
            blocked.reshape(len(blocked) // factor, factor, -1, factor).any(axis=(1, 3)), 1, constant_values=True
        )
        corner = frame.to_metres(complex(-factor, -factor))  # of the blocked border
        self._frame = MapFrame((corner.real, corner.imag, frame.origin[2]), frame.cell_m * factor)
        self._settings, self._margin = settings, math.ceil(settings.margin_m / self._frame.cell_m - 1e-3)
        self._mapper = OccupancyMapper(blocked.shape, self._margin)
        self._planner = Planner(self._mapper.inflate_obstacles(blocked), weights=weights)
        self._blocked = self._planner.navigator.blocked
        self._look_ahead_cells = max(
            2, round(min(_LOOK_AHEAD_S * settings.speed_mps, settings.margin_m / 2) / self._frame.cell_m)
        )
        self._path_cells, self._failed = np.zeros((0, 2), int), dict[Route, str]()
        self.plans = 0  # the number of paths planned

    @property
    def path(self) -> Points:
        """The remaining waypoints."""
        return np.array([self._frame.to_metres(complex(x + 0.5, y + 0.5)) for x, y in self._path_cells.tolist()])

    def add_scan_hits(self, hits: Points) -> None:
        self._planner.navigator.change(*self._mapper.add_hits(np.asarray(self._frame.to_cells(hits))))  # type: ignore[arg-type]

    def compute_velocity(self, position: complex, velocity: complex, goal: complex) -> complex:
        """Return the velocity command. Raise `NoPathError` if `goal` is unreachable."""
        self._update_path(position, self._to_cell("the UAV", position), self._to_cell("the goal", goal))
        x, y = self._path_cells[min(self._look_ahead_cells, len(self._path_cells) - 1)]
        waypoint = (
            goal
            if len(self._path_cells) <= self._look_ahead_cells + 1
            else self._frame.to_metres(complex(x + 0.5, y + 0.5))
        )
        speed = min(self._settings.speed_mps, abs(goal - position))
        desired = (waypoint - position) * speed / max(abs(waypoint - position), 1e-9)
        command = 2 * desired - velocity  # error feedback compensates for the velocity loop's lag
        return command * min(1, self._settings.speed_mps / max(abs(command), 1e-9))

    def _to_cell(self, name: str, point: complex) -> Cell:
        cells, (height, width) = self._frame.to_cells(point), self._blocked.shape
        if not (0 <= cells.real < width and 0 <= cells.imag < height):
            raise NoPathError(f"{name} is off the map")
        return int(cells.real), int(cells.imag)

    def _update_path(self, position: complex, cell: Cell, goal: Cell) -> None:
        if len(cells := self._path_cells) and tuple(cells[-1]) == goal:
            distances = np.hypot(*(cells[: 16 * self._look_ahead_cells] - cell).T)
            self._path_cells = cells = cells[distances.argmin() :]
            if (
                distances.min() <= self._look_ahead_cells + _MAX_DEVIATION_CELLS
                and not self._blocked[cells[:, 1], cells[:, 0]].any()
            ):
                return
        self._path_cells = cells[:0]
        if self._blocked[goal[::-1]]:
            raise NoPathError("the goal is within margin_m of an obstacle, unknown ground or the map's edge")
        if not (
            starts := find_free_cells_near(self._blocked, cell, self._margin + 1)
        ):  # inertia carries it into margins
            raise NoPathError("the UAV is in an obstacle or on unknown ground")
        if (route := Route(starts[0], goal)) not in self._failed:
            if (result := self._planner.fly(route)).reached:
                self._path_cells, self.plans = result.cells.astype(int), self.plans + 1
                return
            self._failed = {route: "no free path joins the goal to the UAV"}
        raise NoPathError(self._failed[route])
