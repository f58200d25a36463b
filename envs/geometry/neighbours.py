"""Each UAV's nearest neighbours. On a CPU, a sweep along the team's longer axis skips the distant UAVs."""

import math

import numpy as np

from ...core.arrays import Array, BoolArray, FloatArray, IntArray, get_namespace
from ...core.jit import kernel, unmanaged
from ...core.launch import GridKernel, make_contiguous


def find_nearest(
    position: Array, present: Array, count: int, range_m: float, allowed: Array | None = None
) -> tuple[Array, Array]:
    """Return indices and distances (worlds, uavs, count), nearest first, padded with -1 and infinity.

    `allowed` is (uavs, uavs) or (worlds, uavs, uavs). UAV `j` can be a neighbour of `i` only if `allowed[..., i, j]`.
    """
    xp, shape, device = get_namespace(position), (*present.shape, count), position.device
    indices = xp.full(shape, -1, dtype=xp.int64, device=device)
    squares = xp.full(shape, float(range_m) ** 2, dtype=xp.float64 if xp is np else xp.float32, device=device)
    if (uav_count := present.shape[1]) > 1 and count:
        present = make_contiguous(present)
        # Without a mask, a single row stands for all rows.
        allowed = present[:, None] if allowed is None else make_contiguous(allowed).reshape(-1, uav_count, uav_count)
        _find_neighbours(present.shape, make_contiguous(position), present, allowed, indices, squares)
    return indices, xp.where(indices < 0, math.inf, xp.sqrt(squares))


@kernel
def sort_for_sweep(position: FloatArray, present: BoolArray) -> tuple[IntArray, int]:
    """Return one world's present UAVs, sorted along the horizontal axis with the larger spread, and that axis."""
    members = np.flatnonzero(present)
    if len(members) < 2:
        return members, 0
    north, east = position[members, 0], position[members, 1]
    axis = 0 if north.max() - north.min() > east.max() - east.min() else 1
    return members[np.argsort(east if axis else north)], axis


@unmanaged
def _insert_if_nearer(
    position: FloatArray, uav: int, other: int, allowed: BoolArray, indices: IntArray, squares: FloatArray
) -> None:
    """Insert `other` into one UAV's sorted neighbours. Equal distances are ordered by index."""
    square, rank = 0.0, len(squares) - 1
    for axis in range(3):
        square += (position[uav, axis] - position[other, axis]) ** 2
    if square > squares[rank] or (square == squares[rank] and other > indices[rank]) or not allowed[other]:
        return
    while rank and (squares[rank - 1] > square or (squares[rank - 1] == square and indices[rank - 1] > other)):
        indices[rank], squares[rank] = indices[rank - 1], squares[rank - 1]
        rank -= 1
    indices[rank], squares[rank] = other, square


@GridKernel
def _find_neighbours(
    world: int,
    uav: int,
    position: FloatArray,
    present: BoolArray,
    allowed: BoolArray,
    indices: IntArray,
    squares: FloatArray,
) -> None:
    if present[world, uav]:
        mask = allowed[min(world, allowed.shape[0] - 1), min(uav, allowed.shape[1] - 1)]
        for other in range(present.shape[1]):
            if other != uav and present[world, other]:
                _insert_if_nearer(position[world], uav, other, mask, indices[world, uav], squares[world, uav])


@_find_neighbours.override_on_cpu
@kernel
def _sweep_neighbours(
    position: FloatArray, present: BoolArray, allowed: BoolArray, indices: IntArray, squares: FloatArray
) -> None:
    for world in range(len(present)):
        order, axis = sort_for_sweep(position[world], present[world])
        points = position[world]
        for rank in range(len(order)):
            uav = order[rank]
            mask = allowed[min(world, allowed.shape[0] - 1), min(uav, allowed.shape[1] - 1)]
            uav_indices, uav_squares = indices[world, uav], squares[world, uav]
            for step in (-1, 1):
                for other_rank in range(rank + step, len(order) if step > 0 else -1, step):
                    other = order[other_rank]
                    if (points[uav, axis] - points[other, axis]) ** 2 > uav_squares[-1]:
                        break
                    _insert_if_nearer(points, uav, other, mask, uav_indices, uav_squares)
