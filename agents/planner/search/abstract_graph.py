"""The fisheye abstract graph: a fixed budget of sections, small near the UAV and the goal and large elsewhere.

Its states are the UAV, the goal and the portals between sections. An edge joins any two states that touch one region.
"""

import heapq
from typing import NamedTuple

import numpy as np

from ....core.arrays import FloatArray, IntArray
from ....core.jit import kernel, unmanaged
from ....envs.maps.grid import Cell
from ..maps.region_hierarchy import (
    BLOCK,
    COLUMNS,
    EAST,
    FAR,
    MIDDLE,
    NEAR,
    PARENT,
    ROWS,
    SOUTH,
    RegionHierarchy,
    get_block_row,
    get_portal_row,
    get_region_row,
)

START, GOAL = range(2)
STATE, SECTION, REGION = range(3)  # columns of `AbstractGraph.links`
PORTALS_PER_SIDE = 6  # bounds the graph's size; the omitted portals lead to a section's smallest regions
_FREE_SECTION_COST = 6  # of a section with one portal per side
_GOAL_FOCUS = 3  # sections near the goal are this many times larger than those equally near the UAV


class AbstractGraph(NamedTuple):
    sections: IntArray  # (sections, 3): level, and the block's x and y
    points: FloatArray  # (states, 2): x and y, in cells
    links: IntArray  # one row per region that a state touches: one for the UAV or the goal, two for a portal

    @property
    def map_bytes(self) -> int:
        """The bytes read from the hierarchy: three 16-bit values per section or portal."""
        return 6 * (len(self.sections) + len(self.points))


class AbstractGraphBuilder:
    def __init__(self, hierarchy: RegionHierarchy, sections: int) -> None:
        self._hierarchy, self._sections = hierarchy, sections
        self._section_of = np.zeros(len(hierarchy.counts), np.int32)  # scratch: 1 + each block's section index

    def build_graph(self, start: Cell, goal: Cell, portals_per_side: int = PORTALS_PER_SIDE) -> AbstractGraph:
        """Build the graph. `start` and `goal` must be free cells in regions that touch a side of their blocks."""
        hierarchy = self._hierarchy
        sections = _select_sections(hierarchy.levels, hierarchy.counts, start, goal, self._sections)
        return AbstractGraph(
            sections, *_build_states(hierarchy, sections, self._section_of, start, goal, portals_per_side)
        )


@kernel
def _select_sections(levels: IntArray, counts: IntArray, start: Cell, goal: Cell, budget: int) -> IntArray:
    """Split the section of largest angular size until the search cost equals that of `budget` free sections."""
    queue, remaining = (
        [(-np.inf, len(levels) - 1, 0, 0)],
        _FREE_SECTION_COST * budget - _estimate_search_cost(counts, len(counts) - 1),
    )
    while queue[0][1] > 0 and (remaining >= 3 * _FREE_SECTION_COST or queue[0][0] == -np.inf):
        _, above, bx, by = heapq.heappop(queue)
        level, side = above - 1, BLOCK << above - 1
        remaining += _estimate_search_cost(counts, get_block_row(levels, above, bx, by))
        for y in range(2 * by, min(2 * by + 2, levels[level, ROWS])):
            for x in range(2 * bx, min(2 * bx + 2, levels[level, COLUMNS])):
                near, far = (
                    _measure_block_distance(start, x * side, y * side, side),
                    _measure_block_distance(goal, x * side, y * side, side),
                )
                priority = np.inf if near <= BLOCK or far == 0 else side / min(near, _GOAL_FOCUS * far)
                if (
                    priority == np.inf or counts[get_block_row(levels, level, x, y), 2]
                ):  # fully blocked sections are omitted
                    heapq.heappush(queue, (-priority if level else 0.0, level, x, y))
                    remaining -= _estimate_search_cost(counts, get_block_row(levels, level, x, y))
    sections = np.empty((len(queue), 3), np.int64)
    for index in range(len(queue)):
        _, sections[index, 0], sections[index, 1], sections[index, 2] = queue[index]
    return sections


@unmanaged
def _estimate_search_cost(counts: IntArray, block: int) -> int:
    """Return the cost of searching `block`, whose edge count is quadratic in its portal count."""
    portals = min(counts[block, EAST], PORTALS_PER_SIDE) + min(counts[block, SOUTH], PORTALS_PER_SIDE)
    return max(_FREE_SECTION_COST, 2 + portals * portals)


@kernel
def _measure_block_distance(cell: Cell, left: int, top: int, side: int) -> float:
    dx, dy = max(left - cell[0], cell[0] - left - side + 1, 0), max(top - cell[1], cell[1] - top - side + 1, 0)
    return np.sqrt(dx * dx + dy * dy)


@kernel
def _build_states(
    hierarchy: RegionHierarchy, sections: IntArray, section_of: IntArray, start: Cell, goal: Cell, portals_per_side: int
) -> tuple[FloatArray, IntArray]:
    """Return the graph's points and links."""
    _, labels, levels, counts, regions, portals = hierarchy
    capacity = 2
    for index in range(len(sections)):
        level = sections[index, 0]
        section_of[get_block_row(levels, level, sections[index, 1], sections[index, 2])] = index + 1
        capacity += 4 * min(portals_per_side, BLOCK // 2 << level)
    points, links = np.empty((capacity, 2)), np.empty((2 * capacity, 3), np.int64)
    for state, (x, y) in enumerate((start, goal)):
        points[state, 0], points[state, 1] = x + 0.5, y + 0.5
        section = section_of[get_block_row(levels, 0, x // BLOCK, y // BLOCK)] - 1
        links[state, 0], links[state, 1], links[state, 2] = state, section, labels[y, x]
    state = 2
    for index in range(len(sections)):
        level, x, y = sections[index, 0], sections[index, 1], sections[index, 2]
        for dx, dy in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            nx, ny, forward, side = x + dx, y + dy, dx + dy > 0, abs(dy)
            if not (0 <= nx < levels[level, COLUMNS] and 0 <= ny < levels[level, ROWS]):
                continue
            other = level_offset = 0
            while level + level_offset < len(levels) and not other:
                other = section_of[get_block_row(levels, level + level_offset, nx >> level_offset, ny >> level_offset)]
                level_offset += 1
            if not other or (level_offset == 1 and not forward):
                continue  # the neighbour lists these portals: it is finer, or its equal and to the west or north
            bx, by, size = min(x, nx), min(y, ny), BLOCK << level
            first = get_portal_row(levels, level, bx, by, side)
            for row in range(first, first + min(counts[get_block_row(levels, level, bx, by), side], portals_per_side)):
                own, beyond = portals[row, NEAR if forward else FAR], portals[row, FAR if forward else NEAR]
                for step in range(level_offset - 1):
                    beyond = regions[get_region_row(levels, level + step, nx >> step, ny >> step) + beyond, PARENT]
                points[state, 0] = bx * size + (portals[row, MIDDLE] / 2 if side else size)
                points[state, 1] = by * size + (size if side else portals[row, MIDDLE] / 2)
                link = 2 * state - 2
                links[link, 0], links[link, 1], links[link, 2] = state, index, own
                links[link + 1, 0], links[link + 1, 1], links[link + 1, 2] = state, other - 1, beyond
                state += 1
    for index in range(len(sections)):
        section_of[get_block_row(levels, sections[index, 0], sections[index, 1], sections[index, 2])] = 0
    return points[:state], links[: 2 * state - 2]
