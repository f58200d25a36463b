import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.envs.geometry.primitives import CENTRE, COLOUR, GONE, HALF, SOLID_COLUMNS, YAW, solid
from skysweep.envs.geometry.spatial_hash import COUNT, SpatialHash, collect_solids, get_footprint
from skysweep.envs.layouts.layout import Layout
from skysweep.envs.scene.solids import Solids


def make_layout(*solids, **options):
    return Layout(np.zeros((1, 3)), np.vstack(solids), np.zeros(3), **options)


def make_scattered_solids(rng, count, spread, size):
    rows = np.zeros((count, SOLID_COLUMNS))
    rows[:, CENTRE : CENTRE + 2] = rng.uniform(-spread, spread, (count, 2))
    rows[:, HALF : HALF + 3] = size * rng.uniform(0.01, 1, (count, 3)) ** 3
    rows[:, COLOUR], rows[:, YAW] = range(count), rng.uniform(-7, 7, count)
    return rows


def clearance(solids, *points, reach_m=50):
    """Of one point in each world."""
    return solids.clearance(np.array(points, float)[:, None], np.ones((len(points), 1), bool), reach_m)[:, 0]


@given(st.integers(0, 400), st.sampled_from([5, 60, 3000]), st.sampled_from([1, 30, 400]), st.integers(0, 99))
def test_the_grid_finds_each_solid_in_an_area_once(count, spread, size, seed):
    rng = np.random.default_rng(seed)
    rows = make_scattered_solids(rng, count, spread, size)
    grid, found = SpatialHash.empty(2).store_solids(1, rows, min(count, 3)), np.empty((8 * count + 1, SOLID_COLUMNS))
    edges = np.array([get_footprint(rows, row) for row in range(count)]).reshape(-1, 2, 2)
    for reach in (0.1, 10, 100, 5000):
        area = rng.uniform(-spread, spread, (2, 1)) + reach * rng.random((2, 2)) * [-1, 1]
        got = (
            found[: collect_solids(grid, 1, tuple(area.ravel()), (0, 0, False), found, 0), COLOUR].astype(int).tolist()
        )
        gap = np.maximum(edges[..., 0] - area[:, 1], area[:, 0] - edges[..., 1]).max(axis=1)
        assert len(got) == len(set(got))
        assert set(np.flatnonzero(gap <= 0)) <= set(got) <= set(np.flatnonzero(gap <= 0.25))


@pytest.mark.parametrize(
    ("shape", "size", "yaw", "point", "metres"),
    [
        ("box", (2, 2, 2), 0, (4, 5, 10), 5),
        ("box", (2, 2, 2), 0, (0, 0, 3), 6),  # from under a raised solid
        ("box", (20, 2, 2), np.pi / 4, (10, 10, 10), 200**0.5 - 10),  # its long side points north-east
        ("box", (20, 2, 2), np.pi / 4, (3, -3, 10), 18**0.5 - 1),
        ("cylinder", (2, 2, 4), 1, (0, 4, 16), 5),
        ("sphere", (2, 2, 2), 0, (2, 3, 16), 6),
        ("sphere", (2, 6, 4), 0, (0.2, 2, 10), 0),
        ("box", (2, 2, 2), 0, (90, 0, 10), 50),
    ],
)
def test_clearance_is_the_distance_to_the_surface(shape, size, yaw, point, metres):
    solids = Solids(1)
    solids.reset(0, make_layout(solid(shape, (0, 0, 10), size, "#000000", yaw)))
    assert clearance(solids, point) == pytest.approx([metres], abs=1e-5)


@given(st.tuples(*[st.floats(0.05, 5)] * 3), st.floats(0, 6), st.floats(-1.5, 1.5), st.floats(0, 20))
def test_clearance_from_a_flattened_sphere_is_exact(half, azimuth, elevation, metres):
    unit = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    solids = Solids(1)
    solids.reset(0, make_layout(solid("sphere", (0, 0, 0), np.multiply(half, 2), "#000000")))
    point = unit * half + metres * (unit / half) / np.linalg.norm(unit / half)
    assert clearance(solids, point) == pytest.approx([metres], abs=1e-5)


def test_solids_move_only_in_the_masked_worlds_and_stay_moved_when_others_are_added():
    solids, post = Solids(2), solid("box", (0, 0, 0), (8, 2, 2), "#000000")
    for world in range(2):
        solids.reset(
            world, make_layout(post, make_scattered_solids(np.random.default_rng(0), 50, 20, 1) + 500, moving=1)
        )
    solids.move(np.full((2, 1, 4), (-100, 0, 0, np.pi / 2)), np.array([True, False]))
    solids.add(1, solid("sphere", (-100, 30, 0), (2, 2, 2), "#000000")[None])
    solids.add(0, solid("sphere", (-100, 30, 0), (2, 2, 2), "#000000")[None])
    assert clearance(solids, (-100, 10, 0), (-100, 10, 0)) == pytest.approx([6, 19], abs=1e-5)
    solids.move(np.full((2, 1, 4), (-100, 0, GONE, 0)), np.array([True, True]))
    assert clearance(solids, (-100, 10, 0), (0, 0, 0)) == pytest.approx([19, 50])


def test_large_worlds_keep_one_copy_of_what_they_share_and_still_differ():
    rng, solids = np.random.default_rng(0), Solids(3)
    city, other_city = make_scattered_solids(rng, 1500, 300, 8), make_scattered_solids(rng, 1200, 300, 8)
    points = rng.uniform(-40, 40, (3, 60, 3)) * [1, 1, 0.1]
    for cities in ([city] * 3, [other_city, city, city[:20]], [other_city] * 3, [other_city] * 3):
        layouts = [
            make_layout(make_scattered_solids(rng, 1, 40, 3), walls, make_scattered_solids(rng, 30, 40, 3))
            for walls in cities
        ]
        for world, layout in enumerate(layouts):
            solids.reset(world, layout)
        got = solids.clearance(points, np.ones((3, 60), bool), 6)
        for world, layout in enumerate(layouts):
            offset = (points[world, :, None] - layout.solids[:, CENTRE : CENTRE + 3]).T
            level = (offset[0] + 1j * offset[1]) * np.exp(-1j * layout.solids[:, YAW, None])
            outside = np.abs([level.real, level.imag, offset[2]]) - layout.solids[:, HALF : HALF + 3].T[..., None]
            assert got[world] == pytest.approx(np.linalg.norm(outside.clip(0), axis=0).min(axis=0).clip(0, 6), abs=1e-4)
    assert solids.index.own.sizes[:, COUNT].max() == 31
