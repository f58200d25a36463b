"""Fisheye HVIN with a connectivity-preserving map abstraction and a penalty for revisiting sections.

A search of the abstract graph selects the next portals. The farthest one that fits a 16x16 window with the UAV is the
waypoint, and the network selects the moves to it.
"""

from typing import NamedTuple

import numpy as np

from ....core.arrays import FloatArray, IntArray
from ....core.jit import kernel
from ....envs.maps.grid import MOVES, Cell, crop_window, measure_policy_path
from ..base import IncrementalPlanner, PlannerSnapshot
from ..config import PlannerMethodConfig
from ..maps.region_hierarchy import BLOCK, RegionHierarchy, get_block_row
from ..vin.inference import run_network
from ..vin.weights import Weights
from .abstract_graph import GOAL, PORTALS_PER_SIDE, REGION, SECTION, START, STATE, AbstractGraph, AbstractGraphBuilder
from .shortest_paths import search

WINDOW = 2 * BLOCK
_REFRESH = 16
_DETOUR = 8  # extra iterations, beyond the straight-line distance, in the network's first pass
RegionId = tuple[int, int, int]  # a block at level 0, as x and y, and a region of it


class _Segment(NamedTuple):
    """The part of a route that crosses one region."""

    region_id: RegionId
    entry: Cell
    exit: Cell


class Fisheye(IncrementalPlanner):
    def __init__(self, hierarchy: RegionHierarchy, weights: Weights, method: PlannerMethodConfig) -> None:
        super().__init__(hierarchy.blocked)
        self._hierarchy, self._weights, self._method = hierarchy, weights, method
        self._period = method.refresh or _REFRESH
        self._graph_builder = AbstractGraphBuilder(hierarchy, method.sections)
        self._move_counts = np.zeros(len(hierarchy.counts), np.int32)  # moves made in each block, at every level
        self._move_log: list[tuple[int, int, int]] = []  # the increments of `_move_counts`, for undoing them
        self._reset_plan()

    def _reset_plan(self) -> None:
        for x, y, moves in self._move_log:
            _add_moves(self._hierarchy.levels, self._move_counts, x, y, -moves)
        self._move_log = []
        self._segments: list[_Segment] = []
        self._latest_search: tuple[AbstractGraph, FloatArray] | None = None
        self._expected: Cell | None = None  # where the latest move leads
        self._exit_region: RegionId | None = None  # entering this region triggers a new window
        self._since_refresh = self._since_window = 0
        self._origin = self.goal

    def _handle_map_change(self, xs: IntArray, ys: IntArray, blocked: bool) -> None:
        self._hierarchy.update(int(xs.min()), int(ys.min()), int(xs.max()), int(ys.max()))
        self._segments, self._expected = [], None

    def decide(self, cell: Cell) -> Cell | None:
        if (cell != self._expected or self._get_region_id(cell) == self._exit_region) and not self._update_plan(cell):
            return None
        x, y = cell
        dx, dy = MOVES[self._moves[y - self._corner[1], x - self._corner[0]]]
        inside = 0 < x + dx - self._corner[0] <= WINDOW and 0 < y + dy - self._corner[1] <= WINDOW
        self._expected = (x + dx, y + dy) if inside else None
        self._since_refresh += 1
        self._since_window += 1
        return dx, dy

    def _get_region_id(self, cell: Cell) -> RegionId:
        return cell[0] // BLOCK, cell[1] // BLOCK, self._hierarchy.labels.item(cell[1], cell[0])

    def _update_plan(self, cell: Cell) -> bool:
        if self._since_window:
            self._move_log.append((self._origin[0] // BLOCK, self._origin[1] // BLOCK, self._since_window))
            _add_moves(self._hierarchy.levels, self._move_counts, *self._move_log[-1])
        self._origin, self._since_window = cell, 0
        segments = self._select_window_segments(cell) if self._since_refresh < self._period else []
        if not segments:
            self._search_graph(cell)
            segments = self._select_window_segments(cell)
        if not segments:
            return False
        if not self._plan_window(cell, segments, segments[-1].exit) and len(segments) > 1:
            self._plan_window(cell, segments[:2], segments[1].entry)  # the path exceeds the network's horizon
        return True

    def _plan_window(self, cell: Cell, segments: list[_Segment], waypoint: Cell) -> bool:
        """Run the network on a window around `segments`. Return whether its moves reach `waypoint`."""
        self._waypoint, self._exit_region = waypoint, None if waypoint == self.goal else segments[-1].region_id
        left, top = (self._get_window_start(cell, segments, axis) for axis in range(2))
        self._corner, self._window = (left - 1, top - 1), crop_window(self.blocked, left, top, WINDOW)
        start, self._target = ((x - left + 1, y - top + 1) for x, y in (cell, waypoint))
        self.map_bytes += WINDOW**2
        straight = max(abs(waypoint[0] - cell[0]), abs(waypoint[1] - cell[1]))
        for iterations in (straight + _DETOUR, self._weights.iterations):
            self._moves = run_network(self._weights, self._window, self._target, iterations)[0]
            if measure_policy_path(self._window, self._moves, start, self._target) < np.inf:
                return True
        return False

    def _get_window_start(self, cell: Cell, segments: list[_Segment], axis: int) -> int:
        low, height = (
            min(segment.region_id[axis] for segment in segments),
            max(segment.region_id[axis] for segment in segments),
        )
        centred = (cell[axis] + self._waypoint[axis] + 1 - WINDOW) // 2
        return max(min(centred, low * BLOCK, self.blocked.shape[1 - axis] - WINDOW), (height + 1) * BLOCK - WINDOW, 0)

    def _select_window_segments(self, cell: Cell) -> list[_Segment]:
        """Return the segments from the region of `cell` that fit one window; empty if they make no progress."""
        current = self._get_region_id(cell)
        if current == self._get_region_id(self.goal):
            return [_Segment(current, cell, self.goal)]
        first = max(
            (index for index, segment in enumerate(self._segments) if segment.region_id == current),
            default=len(self._segments),
        )
        segments: list[_Segment] = []
        columns, rows = set(), set()
        for segment in self._segments[first:]:
            columns.add(segment.region_id[0])
            rows.add(segment.region_id[1])
            if len(columns) > 2 or len(rows) > 2:
                break
            segments.append(segment)
        return segments if len(segments) > 1 else []

    def _search_graph(self, cell: Cell) -> None:
        self._segments, self._since_refresh, portals = [], 0, PORTALS_PER_SIDE
        if self._get_region_id(cell) == self._get_region_id(self.goal) or not self._hierarchy.is_connected(
            cell, self.goal
        ):
            return
        while True:
            graph = self._graph_builder.build_graph(cell, self.goal, portals)
            # The penalty grows with each revisit, which stops oscillation between paths and into dead ends.
            penalties = self._method.memory * _get_move_counts(
                self._hierarchy.levels, self._move_counts, graph.sections
            )
            next_link = search(graph, penalties, False).next_link
            self.map_bytes += graph.map_bytes
            if next_link[START] >= 0 or portals >= max(self.blocked.shape):
                break
            portals *= 8  # the only path crosses an omitted portal, as in a maze
        self._latest_search = graph, penalties
        rows = _extract_segments(graph, next_link).tolist()
        self._segments = [_Segment((bx, by, region), (x, y), (u, v)) for bx, by, region, x, y, u, v in rows]

    def get_snapshot(self, cell: Cell) -> PlannerSnapshot:
        boxes, best = np.zeros((0, 4), int), np.zeros(0)
        if self._latest_search:
            graph, penalties = self._latest_search
            best = np.full(len(graph.sections), -np.inf)
            np.maximum.at(best, graph.links[:, SECTION], -search(graph, penalties, True).costs[graph.links[:, STATE]])
            boxes = np.hstack([graph.sections[:, 1:], graph.sections[:, 1:] + 1]) * (BLOCK << graph.sections[:, :1])
        values = run_network(self._weights, self._window, self._target)[1]
        return PlannerSnapshot(cell, boxes, best, self._window, values, self._corner, self._waypoint)


@kernel
def _add_moves(levels: IntArray, move_counts: IntArray, x: int, y: int, moves: int) -> None:
    for level in range(len(levels)):
        move_counts[get_block_row(levels, level, x >> level, y >> level)] += moves


@kernel
def _get_move_counts(levels: IntArray, move_counts: IntArray, sections: IntArray) -> FloatArray:
    moves = np.empty(len(sections))
    for index in range(len(sections)):
        moves[index] = move_counts[get_block_row(levels, sections[index, 0], sections[index, 1], sections[index, 2])]
    return moves


@kernel
def _extract_segments(graph: AbstractGraph, next_link: IntArray) -> IntArray:
    """Return the path's leading level-0 segments as rows of region id, entry cell and exit cell."""
    sections, points, links = graph
    segments, count, state = np.empty((32, 7), np.int64), 0, START
    while count < len(segments) and state != GOAL and next_link[state] >= 0:
        link = next_link[state]
        section, before, state = links[link, SECTION], state, links[link, STATE]
        if sections[section, 0]:
            break
        segments[count, 2] = links[link, REGION]
        for axis in range(2):
            block = segments[count, axis] = sections[section, 1 + axis]
            segments[count, 3 + axis] = min(int(points[before, axis]), (block + 1) * BLOCK - 1)
            segments[count, 5 + axis] = min(int(points[state, axis]), (block + 1) * BLOCK - 1)
        count += 1
    return segments[:count]
