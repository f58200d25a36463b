"""Shortest any-angle paths in a city, by A* on its reduced visibility graph.

A shortest path bends only at convex corners and is tangent to them, so the edges are the lines of sight that are
tangent at both ends. Long straight streets make that graph too large to build for a graph library, so the search finds
each corner's edges when it expands it. Beams cast from the corner select the grid buckets that it may see, which makes
the cost of an expansion independent of the city's size.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...core.arrays import ByteArray, FloatArray, IntArray
from ...core.jit import kernel, subroutine, unmanaged
from .distance_field import DistanceField
from .line_of_sight import get_clearance, has_line_of_sight

_BUCKET_M = 16
_MAX_BEAM_ANGLE = 0.1  # in radians
_MAX_BEAMS = 96  # the initial beams of a full circle, plus one for each level of splitting
# A beam hits a wall at this clearance. If its half-width is no greater, none of its rays keeps a margin of over 1 m.
_HIT_M = 0.45
_GREEDY_WEIGHT = 1.3


class VisibilityGraph(NamedTuple):
    clearance: DistanceField
    depth: ByteArray  # per cell, the chessboard distance to the nearest cell outside the buildings
    corners: FloatArray  # rows of north, east, and the unit directions of the incoming and outgoing edges
    offsets: IntArray  # the first corner of each bucket in row-major order, and then the corner count
    row_count: int  # of buckets
    column_count: int
    margin_m: float  # that an edge keeps from walls; over 1

    @classmethod
    def build(cls, clearance: DistanceField, corners: FloatArray, margin_m: float) -> VisibilityGraph:
        rows, columns = (side // _BUCKET_M + 1 for side in clearance.metres.shape)
        cells = ((corners[:, :2] - clearance.origin) // _BUCKET_M).astype(int)
        buckets = np.ravel_multi_index(tuple(cells.T), (rows, columns), mode="clip")
        order = np.argsort(buckets, kind="stable")
        offsets = np.searchsorted(buckets[order], np.arange(rows * columns + 1))
        depth = ndimage.distance_transform_cdt(clearance.metres == 0).clip(0, 255).astype(np.uint8)
        return cls(clearance, depth, corners[order], offsets, rows, columns, margin_m)

    def find_shortest_path(self, start: FloatArray, goal: FloatArray) -> FloatArray | None:
        """Return the (north, east) of `start`, each bend and `goal`, or None if no path joins them."""
        nodes = np.vstack([self.corners, np.pad([start, goal], ((0, 0), (0, 4)))])
        # A quick weighted search gives an upper bound, with which the exact search prunes its beams.
        upper_bound = _run_astar(self, nodes, _GREEDY_WEIGHT, np.inf)[0]
        if upper_bound == np.inf:
            return None
        predecessors, path = _run_astar(self, nodes, 1.0, upper_bound + 1e-6)[1], [len(nodes) - 1]
        while predecessors[path[-1]] >= 0:
            path.append(predecessors[path[-1]])
        return nodes[path[::-1], :2]


@kernel
def _run_astar(graph: VisibilityGraph, nodes: FloatArray, weight: float, max_length: float) -> tuple[float, IntArray]:
    """Return the path's length and each node's predecessor. `nodes` are the corners, the start and the goal."""
    start, goal = len(nodes) - 2, len(nodes) - 1
    costs, predecessors = np.full(len(nodes), np.inf), np.full(len(nodes), -1)
    beams = np.empty((_MAX_BEAMS, 3))
    visited_by, buckets = np.full(len(graph.offsets), -1), np.empty(len(graph.offsets), np.int64)
    frontier = [(0.0, start, start)]
    while frontier:
        _, node, parent = heapq.heappop(frontier)
        # Line of sight is tested only here, since most edges in the frontier are superseded.
        if costs[node] < np.inf or not _is_visible(graph, nodes, node, parent):
            continue
        costs[node] = 0.0 if node == start else costs[parent] + _measure_distance(nodes, parent, node)
        predecessors[node] = -1 if node == start else parent
        if _is_visible(graph, nodes, node, goal):  # no other entry has a lower estimate than this path's length
            predecessors[goal] = node
            return costs[node] + _measure_distance(nodes, node, goal), predecessors
        beam_count = _create_beams(nodes, node, predecessors[node], beams)
        for index in range(
            _cast_beams(graph, nodes, node, max_length - costs[node], beams, beam_count, visited_by, buckets)
        ):
            for target in range(graph.offsets[buckets[index]], graph.offsets[buckets[index] + 1]):
                if costs[target] == np.inf and _is_tangent(nodes, target, node) and _is_tangent(nodes, node, target):
                    cost = costs[node] + _measure_distance(nodes, node, target)
                    remaining = _measure_distance(nodes, target, goal)
                    if cost + remaining <= max_length:
                        heapq.heappush(frontier, (cost + weight * remaining, target, node))
    return np.inf, predecessors


@subroutine
def _cast_beams(
    graph: VisibilityGraph,
    nodes: FloatArray,
    source: int,
    max_length: float,
    beams: FloatArray,
    beam_count: int,
    visited_by: IntArray,
    buckets: IntArray,
) -> int:
    """Write the buckets that tangents from `source` may reach to `buckets`, and return their count.

    `beams` is a stack of rows: the bearing, the half-angle and the distance covered. A beam ends at a wall that blocks
    all of it, and otherwise splits there. It also ends once no path along it can reach the goal within `max_length`.
    """
    north, east, origin = nodes[source, 0], nodes[source, 1], graph.clearance.origin
    bucket_count = 0
    while beam_count:
        top = beam_count - 1
        bearing, half_angle, near = beams[top, 0], beams[top, 1], beams[top, 2]
        cos, sin = math.cos(bearing), math.sin(bearing)
        far, limit = near, near + max(_BUCKET_M, 2 * half_angle * near)
        while far < limit:
            step = get_clearance(graph.clearance, north + far * cos, east + far * sin)
            if step <= _HIT_M:
                break
            far += step
        half_width = far * half_angle
        is_blocked = far < limit and half_width <= _HIT_M
        if far < limit and not is_blocked:  # a wide beam is blocked if a building contains its cross-section
            probe = far + 2 * half_width + 2
            row, column = int(north + probe * cos - origin[0]), int(east + probe * sin - origin[1])
            on_map = 0 <= row < graph.depth.shape[0] and 0 <= column < graph.depth.shape[1]
            if on_map and graph.depth[row, column] >= probe * half_angle + 1:
                far, half_width, is_blocked = probe, probe * half_angle, True
        rows = _get_bucket_range(north - origin[0], near * cos, far * cos, half_width, graph.row_count)
        columns = _get_bucket_range(east - origin[1], near * sin, far * sin, half_width, graph.column_count)
        for row in range(rows[0], rows[1]):
            for bucket in range(row * graph.column_count + columns[0], row * graph.column_count + columns[1]):
                if visited_by[bucket] != source:
                    visited_by[bucket], buckets[bucket_count] = source, bucket
                    bucket_count += 1
        remaining = math.sqrt((north + far * cos - nodes[-1, 0]) ** 2 + (east + far * sin - nodes[-1, 1]) ** 2)
        if far + remaining - half_width > max_length or is_blocked:
            beam_count -= 1
        elif far >= limit:
            beams[top, 2] = far
        else:
            for child, side in ((top, -0.5), (top + 1, 0.5)):
                beams[child, 0], beams[child, 1], beams[child, 2] = bearing + side * half_angle, half_angle / 2, far
            beam_count += 1
    return bucket_count


@unmanaged
def _create_beams(nodes: FloatArray, source: int, predecessor: int, beams: FloatArray) -> int:
    """Fill `beams` with the tangents at `source` that lead on from `predecessor`, and return their count."""
    first, wedge = 0.0, 2 * math.pi
    if predecessor >= 0:
        first = math.atan2(nodes[source, 3], nodes[source, 2])
        wedge = (math.atan2(nodes[source, 5], nodes[source, 4]) - first + 1e-6) % (2 * math.pi)
        arrival = math.atan2(nodes[source, 1] - nodes[predecessor, 1], nodes[source, 0] - nodes[predecessor, 0])
        offset = min(max((arrival - first - wedge / 2 + math.pi / 2) % math.pi - math.pi / 2 + wedge / 2, 0.0), wedge)
        # A shortest path turns towards the building, so only the tangents on that side of `arrival` matter.
        if math.cos(arrival - first - wedge / 2) > 0:
            first, wedge = first + offset, wedge - offset
        else:
            first, wedge = first + math.pi, offset
    count = int(wedge / _MAX_BEAM_ANGLE) + 1
    for beam in range(count):
        beams[beam, 0], beams[beam, 1], beams[beam, 2] = first + (beam + 0.5) * wedge / count, wedge / count / 2, 0.0
    return count


@unmanaged
def _get_bucket_range(origin: float, near: float, far: float, half_width: float, count: int) -> tuple[int, int]:
    low, high = origin + min(near, far) - half_width - 0.01, origin + max(near, far) + half_width + 0.01
    return max(int(low / _BUCKET_M), 0), min(int(high / _BUCKET_M) + 1, count)


@unmanaged
def _is_tangent(nodes: FloatArray, corner: int, other: int) -> bool:
    """Return whether both edges of `corner` lie on one side of the line through it and `other`."""
    north, east = nodes[other, 0] - nodes[corner, 0], nodes[other, 1] - nodes[corner, 1]
    incoming = north * nodes[corner, 3] - east * nodes[corner, 2]
    return incoming * (north * nodes[corner, 5] - east * nodes[corner, 4]) <= 1e-6


@unmanaged
def _is_visible(graph: VisibilityGraph, nodes: FloatArray, a: int, b: int) -> bool:
    return has_line_of_sight(graph.clearance, nodes[a, 0], nodes[a, 1], nodes[b, 0], nodes[b, 1], graph.margin_m)


@unmanaged
def _measure_distance(nodes: FloatArray, a: int, b: int) -> float:
    return math.sqrt((nodes[a, 0] - nodes[b, 0]) ** 2 + (nodes[a, 1] - nodes[b, 1]) ** 2)
