"""Exact shortest-path distances on a grid, for training labels and scores. No planner uses them."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ....core.arrays import BoolArray, FloatArray
from ....envs.maps.grid import MOVE_LENGTHS, MOVES


def compute_distances(blocked: BoolArray, x: int, y: int) -> FloatArray:
    """Return the shortest path length from each cell to (x, y), which is infinite where there is no path."""
    offsets = np.array(MOVES) @ (1, blocked.shape[1])
    sources, moves = np.nonzero(_find_legal_moves(blocked).reshape(len(MOVES), -1).T)
    starts = np.searchsorted(sources, np.arange(blocked.size + 1))
    graph = sparse.csr_array((np.take(MOVE_LENGTHS, moves), sources + offsets[moves], starts), (blocked.size,) * 2)
    return csgraph.dijkstra(graph, indices=y * blocked.shape[1] + x).reshape(blocked.shape)


def find_best_moves(blocked: BoolArray, distance: FloatArray) -> BoolArray:
    """Return an (8, height, width) mask of the moves that start a shortest path from each cell."""
    totals = np.stack([np.roll(distance, (-dy, -dx), (0, 1)) + np.hypot(dx, dy) for dx, dy in MOVES])
    return _find_legal_moves(blocked) & np.isfinite(distance) & (totals < distance + 1e-6)


def _find_legal_moves(blocked: BoolArray) -> BoolArray:
    """Return `can_move` for each move and cell, with shape (8, height, width)."""
    free = np.zeros(np.add(blocked.shape, 2), bool)
    free[1:-1, 1:-1] = ~blocked
    shifted = np.lib.stride_tricks.sliding_window_view(free, blocked.shape)
    dx, dy = np.array(MOVES).T + 1
    return shifted[dy, dx] & shifted[1, dx] & shifted[dy, 1]
