"""The interface of the planning methods."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...envs.maps.grid import Cell


@dataclass(frozen=True)
class PlannerSnapshot:
    """The inputs and value maps of a planner's latest decision."""

    cell: Cell  # of the UAV
    boxes: IntArray  # (sections, 4) of the global map: left, top, right and bottom in cells, the last two excluded
    section_values: FloatArray  # not finite for a section that is blocked or has no path to the goal
    window: BoolArray  # the local map
    window_values: FloatArray
    corner: Cell  # the map's cell at window[0, 0]
    waypoint: Cell


class IncrementalPlanner(ABC):
    """A planner that preprocesses one map at construction and then plans any number of routes, one at a time."""

    def __init__(self, blocked: BoolArray) -> None:
        self.blocked = blocked
        self.goal: Cell = (0, 0)
        self.map_bytes = 0  # read by the network or the search since `begin`

    def begin(self, goal: Cell) -> None:
        self.goal, self.map_bytes = goal, 0
        self._reset_plan()

    def change(self, xs: IntArray, ys: IntArray, blocked: bool = True) -> None:
        """Set the cells (`xs`, `ys`), which must be unique, to `blocked`."""
        differs = self.blocked[ys, xs] != blocked
        if np.any(differs):
            self.blocked[ys, xs] = blocked
            self._handle_map_change(xs[differs], ys[differs], blocked)

    @abstractmethod
    def decide(self, cell: Cell) -> Cell | None:
        """Return the move (dx, dy) from `cell`, a free cell other than the goal, or None if no path is found."""

    def get_snapshot(self, cell: Cell) -> PlannerSnapshot | None:
        """Return the snapshot of the latest decision, which must have been made at `cell` and returned a move."""
        return None

    @abstractmethod
    def _reset_plan(self) -> None: ...

    @abstractmethod
    def _handle_map_change(self, xs: IntArray, ys: IntArray, blocked: bool) -> None: ...
