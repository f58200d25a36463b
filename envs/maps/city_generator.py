"""Procedural cities: Voronoi districts separated by avenues, each with a street grid at its own angle."""

from collections.abc import Iterator

import numpy as np
import shapely
from shapely import affinity

from .footprints import LOWEST_ROOF_M, Footprints

_SIDE_M = 1000
_DISTRICT_COUNT = 9
_MIN_AREA_M2 = 30


def generate_footprints(rng: np.random.Generator) -> Footprints:
    town = shapely.box(-_SIDE_M / 2, -_SIDE_M / 2, _SIDE_M / 2, _SIDE_M / 2)
    centres = shapely.multipoints(rng.uniform(-0.45, 0.45, (_DISTRICT_COUNT, 2)) * _SIDE_M)
    districts = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(centres, extend_to=town)), town)
    angles = (rng.permutation(_DISTRICT_COUNT) + rng.random(_DISTRICT_COUNT)) * 90 / _DISTRICT_COUNT
    shapes = shapely.get_parts(
        [
            shape
            for index, boundary in enumerate(districts)
            for shape in _generate_district(boundary, angles[index], rng)
        ]
    )
    shapes = shapes[shapely.area(shapes) >= _MIN_AREA_M2]
    return Footprints(shapes, rng.uniform(LOWEST_ROOF_M, 35, len(shapes)))


def _generate_district(boundary: shapely.Polygon, angle: float, rng: np.random.Generator) -> Iterator[shapely.Geometry]:
    """Yield the footprints of an axis-aligned street grid inside `boundary`, rotated by `angle` degrees."""
    inside = boundary.buffer(-rng.uniform(5, 12), join_style="mitre")
    if inside.is_empty:
        return
    square = affinity.rotate(inside, -angle, (0, 0))
    south, west, north, east = square.bounds
    rows, columns = (list(_sample_block_spans(*span, rng)) for span in ((south, north), (west, east)))
    for low, high in rows:
        for left, right in columns:
            block = shapely.box(low, left, high, right)
            if block.intersects(square):
                yield affinity.rotate(_sample_block_footprint(block, rng).intersection(square), angle, (0, 0))


def _sample_block_spans(first: float, last: float, rng: np.random.Generator) -> Iterator[tuple[float, float]]:
    first -= rng.uniform(0, 30)
    while first < last:
        depth = rng.uniform(35, 110)
        yield first, first + depth
        first += depth + (rng.uniform(5, 8) if rng.random() < 0.2 else rng.uniform(10, 22))


def _sample_block_footprint(block: shapely.Polygon, rng: np.random.Generator) -> shapely.Geometry:
    """Return an empty plaza, detached houses, a solid block, or a block with an open or closed courtyard."""
    south, west, north, east = block.bounds
    land_use = rng.random()
    if land_use < 0.08:
        return shapely.Polygon()
    if land_use < 0.2:
        plots = np.mgrid[south : north - 15 : 28, west : east - 15 : 28].reshape(2, -1)
        return shapely.multipolygons(shapely.box(*plots, *(plots + rng.uniform(9, 20, plots.shape)))) & block
    if land_use < 0.6:
        return block
    x, y, gate = rng.uniform((south + 14, west + 14, 3), (north - 20, east - 20, 12))
    built = block - block.buffer(-14, join_style="mitre")
    return built - shapely.box(x, west - 1, x + gate, y + 1) if land_use < 0.8 else built
