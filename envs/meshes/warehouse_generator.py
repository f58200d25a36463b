"""The generated model of the `warehouse` scenario."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...core.arrays import FloatArray
from ..geometry.primitives import CENTRE, COLOUR, HALF, YAW, compute_rotations, solid, stack_solids
from .files import Triangles

_LENGTH_M, _WIDTH_M, _HEIGHT_M = 24.0, 16.0, 6.0
_BAY_M, _RACK_DEPTH_M, _SHELF_ALTITUDES_M = 2.0, 0.9, (0.15, 1.25, 2.35, 3.45)
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
_BOX_FACES = _QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def generate_warehouse() -> Triangles:
    """Return a closed hall with rows of loaded racks in the east, and columns and stacks of crates in the west."""
    rng = np.random.default_rng(0)
    racks = [box for north in (-9, -5.4, -1.8, 1.8, 5.4, 9) for box in _iter_rack(north, rng)]
    boxes = stack_solids([*_iter_hall(), *racks, *_iter_stacks(rng)])
    offsets = np.einsum("nij,ncj->nci", compute_rotations(boxes), _CORNERS * boxes[:, None, HALF:COLOUR])
    faces = (_BOX_FACES + len(_CORNERS) * np.arange(len(boxes))[:, None, None]).reshape(-1, 3).astype(np.int32)
    colours = boxes[:, COLOUR:YAW].repeat(len(_BOX_FACES), axis=0).astype(np.uint8)
    return Triangles((offsets + boxes[:, None, CENTRE:HALF]).reshape(-1, 3), faces, colours)


def _iter_hall() -> Iterator[FloatArray]:
    for altitude in (-0.04, _HEIGHT_M):
        yield solid("box", (0, 0, altitude), (_LENGTH_M, _WIDTH_M, 0.1), "#a9a9a4")
    for side in (-0.5, 0.5):
        yield solid("box", (side * _LENGTH_M, 0, _HEIGHT_M / 2), (0.1, _WIDTH_M, _HEIGHT_M), "#cfd2d6")
        yield solid("box", (0, side * _WIDTH_M, _HEIGHT_M / 2), (_LENGTH_M, 0.1, _HEIGHT_M), "#cfd2d6")
    for north in (-7.2, 0, 7.2):
        yield solid("box", (north, -1.4, _HEIGHT_M / 2), (0.4, 0.4, _HEIGHT_M), "#8a8f96")


def _iter_rack(north: float, rng: np.random.Generator) -> Iterator[FloatArray]:
    posts_east = 1.5 + _BAY_M * np.arange(3)
    for east, side in itertools.product(posts_east, (-0.5, 0.5)):
        yield solid("box", (north + side * _RACK_DEPTH_M, east, 2), (0.08, 0.08, 4), "#2f5d9b")
    for altitude in _SHELF_ALTITUDES_M:
        yield solid("box", (north, posts_east[1], altitude), (_RACK_DEPTH_M, 2 * _BAY_M, 0.08), "#d9822b")
        for east in posts_east[0] + np.arange(0.5, 2 * _BAY_M):
            if rng.random() < 0.85:
                size = rng.uniform((0.6, 0.6, 0.5), (0.85, 0.9, 0.9)).tolist()
                yield solid("box", (north, east, altitude + 0.04 + size[2] / 2), size, "#b58b57")


def _iter_stacks(rng: np.random.Generator) -> Iterator[FloatArray]:
    for north, east in itertools.product(np.linspace(-9.2, 9.2, 5), (-6.2, -3.4)):
        centre, altitude = rng.uniform(-0.7, 0.7, 2) + np.array([north, east]), 0.0
        for _ in range(rng.integers(1, 5)):
            size = rng.uniform((0.9, 0.9, 0.7), (1.5, 1.3, 1)).tolist()
            yield solid("box", (*centre, altitude + size[2] / 2), size, "#a67c4a", rng.uniform(-0.5, 0.5))
            altitude += size[2]
