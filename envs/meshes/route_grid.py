"""Shortest routes through the free space of a mesh."""

import itertools
import math
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from ...core.arrays import FloatArray, IntArray
from .scene_mesh import SceneMesh

_MAX_CELLS, _MIN_CELL_M, _LAYER_M, _MAX_LAYERS = 200_000, 0.25, 0.5, 12
_MOVES = ((0, 1, 0), (1, 0, 0), (1, 1, 0), (1, -1, 0), (0, 0, 1))  # and their opposites
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_CACHED_SEARCHES = 400


class RouteGrid:
    """A 3D grid of nodes. A node is free if a sphere of `radius_m` can fly straight to each of its free neighbours."""

    def __init__(self, mesh: SceneMesh, low: FloatArray, high: FloatArray, radius_m: float, max_route_m: float) -> None:
        self.low, self.high, self._max_route_m, extent = low, high, max_route_m, high - low
        layer_count = min(max(math.ceil(extent[2] / _LAYER_M) + 1, 2), _MAX_LAYERS)
        cell_m = max(_MIN_CELL_M, math.sqrt(extent[0] * extent[1] * layer_count / _MAX_CELLS))
        self.spacing = np.array([cell_m, cell_m, max(extent[2], 1e-3) / (layer_count - 1)])
        shape = (*np.maximum(extent[:2] // cell_m + 1, 2).astype(int), layer_count)
        points = low + np.moveaxis(np.indices(shape), 0, -1) * self.spacing
        min_clearance_m = math.hypot(radius_m, max(cell_m * math.sqrt(2), self.spacing[2]) / 2)
        is_free = mesh.compute_clearance(points, min_clearance_m) >= min_clearance_m
        self.points = points[is_free]  # (nodes, 3)
        self._nodes = np.full(shape, -1)
        self._nodes[is_free] = np.arange(len(self.points))
        self._graph = self._build_graph()
        self.search = lru_cache(_CACHED_SEARCHES)(self._search)

    def find_node(self, point: FloatArray) -> int:
        """Return the node that is nearest to `point`, or -1 if it is not free."""
        cell = np.rint((point - self.low) / self.spacing).astype(int)
        return int(self._nodes[*cell.clip(0, np.array(self._nodes.shape) - 1)])

    def trace_route(self, start: int, goal: int) -> FloatArray:
        """Return the points (points, 3) of the shortest route between two connected nodes."""
        nodes, successors = [start], self.search(goal)[1]
        while nodes[-1] != goal:
            nodes.append(successors[nodes[-1]])
        return self.points[nodes]

    def interpolate_detours(self, goals: IntArray, points: FloatArray) -> FloatArray:
        """Return the detour from each of `points` (n, 3) to its goal node, or NaN with no connected node nearby."""
        cells = ((points - self.low) / self.spacing).clip(0, np.array(self._nodes.shape) - 1.001)
        nodes = self._nodes[*np.moveaxis(cells.astype(int)[:, None] + _CORNERS, -1, 0)]
        detours = np.array([self.search(goal)[0][row] for goal, row in zip(goals.tolist(), nodes, strict=True)])
        is_valid = (nodes >= 0) & np.isfinite(detours)
        weights = (np.abs(1 - _CORNERS - (cells % 1)[:, None]).prod(axis=-1) + 1e-9) * is_valid
        with np.errstate(invalid="ignore"):
            return (weights * np.where(is_valid, detours, 0)).sum(axis=1) / weights.sum(axis=1)

    def _search(self, goal: int) -> tuple[FloatArray, IntArray]:
        """Return each node's detour, infinite beyond `max_route_m`, and its next node on the route to `goal`.

        The detour is the route's length minus its length on an empty grid, which cancels the grid's error.
        """
        lengths, successors = dijkstra(self._graph, indices=goal, limit=self._max_route_m, return_predecessors=True)
        north, east, up = np.abs(self.points - self.points[goal]).T
        direct = np.maximum(north, east) + (math.sqrt(2) - 1) * np.minimum(north, east) + up
        return (lengths - direct).astype(np.float32), successors

    def _build_graph(self) -> sparse.csr_array:
        cells, padded, edges = np.argwhere(self._nodes >= 0), np.pad(self._nodes, 1, constant_values=-1), []
        for move in _MOVES:
            neighbours = padded[*(cells + 1 + move).T]
            starts = np.flatnonzero(neighbours >= 0)
            edges.append((np.full(len(starts), np.linalg.norm(self.spacing * move)), starts, neighbours[starts]))
        lengths, starts, ends = map(np.concatenate, zip(*edges, strict=True))
        graph = sparse.csr_array((lengths, (starts.astype(np.int32), ends.astype(np.int32))), shape=(len(cells),) * 2)
        return graph + graph.T
