"""Distances from points and swept spheres to triangles, which Embree's Python binding does not offer."""

import math
from typing import NamedTuple, Self

import numpy as np

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.jit import inlined, kernel, subroutine
from ..geometry.vectors import Vector, add_scaled, cross, dot, get_vector

_LEAF_SIZE, _MORTON_BITS = 4, 16
_MAX_DEPTH = 64
_MIN_ADVANCE_M = 0.002  # along a path, which bounds the work where a sphere grazes a surface


class TriangleTree(NamedTuple):
    """A complete binary tree of bounding boxes over triangles in Morton order. Node n has the children 2n and 2n+1."""

    corners: FloatArray  # (triangles, 9)
    boxes: FloatArray  # (2 * leaves, 6), the minimum and the maximum corner; the root is node 1

    @classmethod
    def build(cls, vertices: FloatArray, faces: IntArray) -> Self:
        corners = vertices[faces]
        centres = corners.mean(axis=1) - vertices.min(axis=0)
        cells = (centres * ((2**_MORTON_BITS - 1) / np.ptp(vertices, axis=0).max())).astype(np.int64)
        codes = np.zeros(len(faces), np.int64)
        for bit in range(_MORTON_BITS):
            codes |= (cells >> bit & 1) @ (1 << np.arange(3 * bit, 3 * bit + 3))
        corners = corners[np.argsort(codes)].reshape(-1, 3)
        starts = np.arange(0, len(corners), 3 * _LEAF_SIZE)
        count = 1 << (len(starts) - 1).bit_length()
        boxes = np.tile(np.repeat([math.inf, -math.inf], 3), (2 * count, 1))
        boxes[count:][: len(starts)] = np.hstack(
            [np.minimum.reduceat(corners, starts), np.maximum.reduceat(corners, starts)]
        )
        while count := count // 2:
            children = boxes[2 * count : 4 * count].reshape(count, 2, 6)
            boxes[count : 2 * count] = np.hstack([children[..., :3].min(axis=1), children[..., 3:].max(axis=1)])
        return cls(corners.reshape(-1, 9), boxes)


@inlined
def _get_squared_edge_distance(offset: Vector, edge: Vector) -> float:
    """`offset` is the point relative to the edge's start."""
    rest = add_scaled(offset, edge, -min(max(dot(offset, edge) / max(dot(edge, edge), 1e-30), 0.0), 1.0))
    return dot(rest, rest)


@subroutine
def _get_squared_triangle_distance(corners: FloatArray, row: int, point: Vector) -> float:
    a, b, c = get_vector(corners, row, 0), get_vector(corners, row, 3), get_vector(corners, row, 6)
    ab, bc, ca = add_scaled(b, a, -1.0), add_scaled(c, b, -1.0), add_scaled(a, c, -1.0)
    ap, bp, cp = add_scaled(point, a, -1.0), add_scaled(point, b, -1.0), add_scaled(point, c, -1.0)
    normal = cross(ab, bc)
    if min(dot(cross(ab, ap), normal), dot(cross(bc, bp), normal), dot(cross(ca, cp), normal)) > 1e-30:
        return dot(ap, normal) ** 2 / dot(normal, normal)
    return min(
        _get_squared_edge_distance(ap, ab), _get_squared_edge_distance(bp, bc), _get_squared_edge_distance(cp, ca)
    )


@inlined
def _get_squared_box_distance(boxes: FloatArray, node: int, point: Vector) -> float:
    north = max(boxes[node, 0] - point[0], point[0] - boxes[node, 3], 0.0)
    east = max(boxes[node, 1] - point[1], point[1] - boxes[node, 4], 0.0)
    up = max(boxes[node, 2] - point[2], point[2] - boxes[node, 5], 0.0)
    return north * north + east * east + up * up


@subroutine
def _find_distance(tree: TriangleTree, point: Vector, limit: float, stack: IntArray) -> float:
    nearest, first_leaf, size = limit * limit, len(tree.boxes) // 2, 1
    stack[0] = 1
    while size:
        size -= 1
        node = stack[size]
        if not _get_squared_box_distance(tree.boxes, node, point) < nearest:
            continue
        if node >= first_leaf:
            first_row = (node - first_leaf) * _LEAF_SIZE
            for row in range(first_row, min(first_row + _LEAF_SIZE, len(tree.corners))):
                nearest = min(nearest, _get_squared_triangle_distance(tree.corners, row, point))
        else:
            left = _get_squared_box_distance(tree.boxes, 2 * node, point)
            is_left_nearer = left < _get_squared_box_distance(tree.boxes, 2 * node + 1, point)
            stack[size], stack[size + 1] = 2 * node + is_left_nearer, 2 * node + 1 - is_left_nearer
            size += 2
    return math.sqrt(nearest) if nearest < limit * limit else limit


@kernel
def update_min_distances(tree: TriangleTree, points: FloatArray, distances: FloatArray) -> None:
    """Lower each of `distances` to that from its row of `points` to the nearest triangle."""
    stack = np.empty(_MAX_DEPTH, np.int64)
    for index in range(len(points)):
        distances[index] = _find_distance(tree, get_vector(points, index, 0), distances[index], stack)


@subroutine
def _find_contact_fraction(tree: TriangleTree, path: FloatArray, radius: float, stack: IntArray) -> float:
    """Advance along `path` by the sphere's clearance, within which it cannot touch anything."""
    for segment in range(len(path) - 1):
        start = get_vector(path, segment, 0)
        offset = add_scaled(get_vector(path, segment + 1, 0), start, -1.0)
        length, travelled = max(math.sqrt(dot(offset, offset)), 1e-12), 0.0
        while True:
            remaining, point = length - travelled, add_scaled(start, offset, travelled / length)
            clearance = _find_distance(tree, point, radius + remaining + _MIN_ADVANCE_M, stack) - radius
            if clearance <= 0:
                return (segment + travelled / length) / (len(path) - 1)
            if not clearance <= remaining:
                break
            travelled = min(travelled + max(clearance, _MIN_ADVANCE_M), length)
    return math.inf


@kernel
def merge_contacts(
    tree: TriangleTree, mask: BoolArray, paths: FloatArray, radii: FloatArray, contact: BoolArray, fraction: FloatArray
) -> None:
    """Add the contacts with triangles to the `contact` and `fraction` that `find_contacts` has filled."""
    stack = np.empty(_MAX_DEPTH, np.int64)
    for world in range(mask.shape[0]):
        for uav in range(mask.shape[1]):
            if mask[world, uav]:
                time = _find_contact_fraction(tree, paths[world, uav], radii[uav], stack)
                if time < math.inf:
                    contact[world, uav], fraction[world, uav] = True, min(fraction[world, uav], time)
