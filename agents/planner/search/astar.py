"""The search baseline: libtcod's A*, run again whenever the map changes or the UAV leaves the path."""

import itertools

import numpy as np
import tcod.path

from ....core.arrays import BoolArray, IntArray
from ....envs.maps.grid import MOVES, Cell
from ..base import IncrementalPlanner

_STRAIGHT, _DIAGONAL = 408, 577  # the library takes integer costs; their ratio is sqrt(2) to six figures


class AStar(IncrementalPlanner):
    def __init__(self, blocked: BoolArray) -> None:
        super().__init__(blocked)
        height, width = blocked.shape
        self._free = np.pad(~blocked, 1).astype(np.int8)
        self._clear = {move: np.zeros(blocked.shape, np.int8) for move in MOVES[4:]}  # no corner is cut from here
        self._mark_corners(0, 0, width, height)
        self._graph = tcod.path.CustomGraph(blocked.shape)
        for dx, dy in MOVES:
            cost = _DIAGONAL if dx and dy else _STRAIGHT
            self._graph.add_edge((dy, dx), cost, cost=self._free[1:-1, 1:-1], condition=self._clear.get((dx, dy)))
        self._graph.set_heuristic(cardinal=_STRAIGHT, diagonal=_DIAGONAL)
        self._reset_plan()

    def _mark_corners(self, left: int, top: int, right: int, bottom: int) -> None:
        for (dx, dy), clear in self._clear.items():
            beside = self._free[top + 1 : bottom + 1, left + 1 + dx : right + 1 + dx]
            clear[top:bottom, left:right] = beside & self._free[top + 1 + dy : bottom + 1 + dy, left + 1 : right + 1]

    def _reset_plan(self) -> None:
        self._moves: dict[Cell, Cell] = {}

    def _handle_map_change(self, xs: IntArray, ys: IntArray, blocked: bool) -> None:
        height, width = self.blocked.shape
        self._free[ys + 1, xs + 1] = not blocked
        self._mark_corners(
            max(xs.min() - 1, 0), max(ys.min() - 1, 0), min(xs.max() + 2, width), min(ys.max() + 2, height)
        )
        self._reset_plan()

    def decide(self, cell: Cell) -> Cell | None:
        if cell not in self._moves:
            search = tcod.path.Pathfinder(self._graph)
            search.add_root(cell[::-1])
            path = search.path_to(self.goal[::-1]).tolist()
            self._moves = {(x, y): (u - x, v - y) for (y, x), (v, u) in itertools.pairwise(path)}
            self.map_bytes += self.blocked.size
        return self._moves.get(cell)
