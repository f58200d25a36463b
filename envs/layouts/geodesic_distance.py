"""The geodesic minus the Euclidean distance to a point, around fixed obstacles and zones."""

import math

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from ...core.arrays import Array, Backend, BoolArray, FloatArray, clip, get_constant, get_namespace
from ..config.scene_config import Site
from ..geometry.primitives import make_obstacle_solids
from ..geometry.queries import GeometryBuffers, fill_clearance
from ..geometry.spatial_hash import SpatialHash

_CELLS = 40_000
_MOVES = ((0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1))  # and their opposites


class GeodesicDistanceField:
    """A 2D grid of the site, in which a cell is blocked if it is occupied at every altitude of the band."""

    def __init__(self, site: Site, goal: FloatArray, radius_m: float) -> None:
        spans = np.array([site.bounds.north, site.bounds.east])
        self._low, extent = spans[:, 0], np.maximum(np.ptp(spans, axis=1), 1)
        self._cell_m = max(0.5, math.sqrt(extent.prod() / _CELLS), extent.max() / _CELLS * 4)
        shape = tuple(np.ceil(extent / self._cell_m).astype(int) + 2)
        cell_centres = self._low + np.moveaxis(np.indices(shape), 0, -1) * self._cell_m
        free = self._find_free_cells(site, cell_centres, radius_m)
        self._metres, self._grids = np.zeros(shape), dict[Backend, Array]()
        if free.any() and not free.all():
            cells = np.argwhere(free)
            end = cells[np.square(cells - (goal[:2] - self._low) / self._cell_m).sum(axis=1).argmin()]
            # Less the distance on an empty grid, which has the same error from moving in only sixteen directions.
            extra = (_compute_distances(free, end) - _compute_distances(np.ones_like(free), end)) * self._cell_m
            nearest = ndimage.distance_transform_edt(np.isinf(extra), return_distances=False, return_indices=True)
            self._metres = extra[*nearest]

    def __call__(self, position: Array) -> Array:
        """Return metres for positions (..., 3), interpolated bilinearly."""
        backend, xp = Backend.from_array(position), get_namespace(position)
        if backend not in self._grids:
            self._grids[backend] = backend.from_numpy(self._metres)
        grid = self._grids[backend]
        cells = (position[..., :2] - get_constant(tuple(self._low.tolist()), position)) / self._cell_m
        cells = xp.minimum(clip(cells, 0), get_constant(tuple(side - 1.001 for side in grid.shape), position))
        corner = xp.astype(cells, xp.int64)
        i, j, weights = corner[..., 0], corner[..., 1], cells - corner
        south, north = (grid[row, j] + (grid[row, j + 1] - grid[row, j]) * weights[..., 1] for row in (i, i + 1))
        return south + (north - south) * weights[..., 0]

    def _find_free_cells(self, site: Site, cell_centres: FloatArray, radius_m: float) -> BoolArray:
        margin = radius_m + 1.2 * self._cell_m  # so that no move jumps a thin wall
        obstacles = SpatialHash.empty(1).store_solids(0, make_obstacle_solids(site.obstacles))
        free = np.zeros(cell_centres.shape[:2], bool)
        geometry = GeometryBuffers(obstacles, SpatialHash.empty(1), np.zeros((1, 2), np.int64))
        for altitude in np.linspace(*site.uavs.altitude_band, 5):
            points = np.dstack([cell_centres, np.full(free.shape, altitude)]).reshape(1, -1, 3)
            clearance = np.full(points.shape[:2], margin)
            fill_clearance(geometry, points, np.ones(points.shape[:2], bool), clearance)
            clear = clearance.reshape(free.shape) >= margin
            for zone in [zone for zone in site.no_fly_zones if altitude <= zone.height]:
                reach = zone.radius + (zone.top_radius - zone.radius) * altitude / zone.height + margin
                corners = (np.add.outer((-reach, reach + self._cell_m), zone.at) - self._low) / self._cell_m
                near = tuple(map(slice, *np.maximum(corners, 0).astype(int), strict=False))
                clear[near] &= np.linalg.norm(cell_centres[near] - zone.at, axis=-1) > reach
            free |= clear
        return free


def _compute_distances(free: BoolArray, end: FloatArray) -> FloatArray:
    """Return each cell's path length to `end` in cells, or infinity if it is unreachable."""
    nodes = np.arange(free.size).reshape(free.shape)
    reachable = np.pad(np.where(free, nodes, -1), 2, constant_values=-1)
    edges = []
    for north, east in _MOVES:
        onto = reachable[2 + north : 2 + north + free.shape[0], 2 + east : 2 + east + free.shape[1]]
        joined = free & (onto >= 0)
        edges.append((np.full(joined.sum(), math.hypot(north, east)), nodes[joined], onto[joined]))
    lengths, first, second = map(np.concatenate, zip(*edges, strict=True))
    graph = sparse.csr_array((lengths, (first, second)), shape=(free.size, free.size))
    return dijkstra(graph, directed=False, indices=nodes[*end]).reshape(free.shape)
