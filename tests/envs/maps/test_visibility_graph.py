import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from shapely import affinity

from skysweep.envs.maps.city import CityMap
from skysweep.envs.maps.footprints import Footprints
from skysweep.envs.maps.streets import Streets


def measure_by_brute_force(obstacles, start, goal):
    """Return the shortest path length around `obstacles` on their complete visibility graph."""
    points = np.vstack([start, goal, shapely.get_coordinates(obstacles)])
    first, second = np.triu_indices(len(points), 1)
    lines, interior = shapely.linestrings(np.stack([points[first], points[second]], axis=1)), obstacles.buffer(-1e-3)
    shapely.prepare(interior)
    weights = np.zeros((len(points), len(points)))
    weights[first, second] = shapely.length(lines) * ~shapely.intersects(interior, lines)
    return csgraph.dijkstra(weights, directed=False, indices=0)[1]


@given(st.integers(0, 2**32), st.sampled_from([0, 5, 90]))
@pytest.mark.slow
def test_route_length_is_between_brute_force_bounds(seed, max_angle):
    rng = np.random.default_rng(seed)
    centres = 40 * np.mgrid[:4, :4].reshape(2, -1).T
    boxes = [
        shapely.box(*centre - half, *centre + half)
        for centre, half in zip(centres, rng.uniform(2, 12, (16, 2)), strict=True)
    ]
    shapes = np.array([affinity.rotate(box, rng.uniform(0, max_angle)) for box in boxes])
    route = Streets(CityMap.build(Footprints(shapes, np.full(16, 12.0)))).draw_route(rng, 100)
    lower, upper = (
        measure_by_brute_force(
            shapely.union_all(shapely.buffer(shapes, margin, join_style="mitre", mitre_limit=1.05)),
            route.start,
            route.goal,
        )
        for margin in (1.0, 2.0)
    )
    assert lower <= route.length + 1e-6
    assert route.length <= upper + 0.1
    assert route.length == pytest.approx(lower, rel=0.05)
