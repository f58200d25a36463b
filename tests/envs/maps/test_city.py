import json

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from skysweep.agents.planner.maps.grid_distances import compute_distances
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import CENTRE, HALF, YAW
from skysweep.envs.maps.city import CityMap, generated_city, load_city
from skysweep.envs.maps.footprints import Footprints, read_footprints
from skysweep.envs.maps.streets import Streets
from skysweep.envs.maps.trunks import draw_trunks

# At 60 degrees north, a thousandth of a degree is 55.8 m of longitude and 111.4 m of latitude.
BLOCK = shapely.box(25, 60, 25.001, 60.001) - shapely.box(25.0002, 60.0002, 25.0008, 60.0008)
TWINS = shapely.box(25.002, 60, 25.003, 60.0004) | shapely.box(25.002, 60.0006, 25.003, 60.001)
BUILDINGS = [(BLOCK, {"building": "yes", "height": "21 m"}), (TWINS, {"building": "house", "height": None})]
OTHERS = [
    (shapely.box(24, 59, 26, 61), {"leisure": "park", "building": None}),
    (shapely.box(24, 59, 26, 61), {}),
    (shapely.box(24, 59, 26, 61), {"building": "no"}),
    (shapely.Point(24, 59), {"building": "entrance"}),
    (shapely.LineString([(24, 59), (26, 61)]), {"highway": "primary"}),
    (None, {"building": "yes"}),
    ({"type": "LineString", "coordinates": [[24, 59]]}, {"highway": "invalid"}),
]


def geojson(features, **more):
    listed = [
        {"type": "Feature", "geometry": getattr(shape, "__geo_interface__", shape), "properties": tags}
        for shape, tags in features
    ]
    return json.dumps({"type": "FeatureCollection", "features": listed, **more})


def load(directory, text):
    (directory / "city.geojson").write_text(text)
    return load_city(directory / "city.geojson")


def build_city(*shapes):
    return CityMap.build(Footprints(np.array(shapes), np.full(len(shapes), 12.0)))


def get_covered_area(solids):
    boxes = [
        affinity.rotate(shapely.box(*-row[HALF : HALF + 2], *row[HALF : HALF + 2]), row[YAW], use_radians=True)
        for row in solids
    ]
    placed = [affinity.translate(box, *row[CENTRE : CENTRE + 2]) for box, row in zip(boxes, solids, strict=True)]
    return shapely.union_all(placed)


@pytest.fixture(scope="module")
def town():
    city = generated_city(0)
    return city, Streets(city)


def test_footprints_produce_walls_and_metric_grid(tmp_path):
    city = load(tmp_path, geojson(OTHERS + BUILDINGS))
    assert city.bounds == pytest.approx(np.array([[-71, 71], [-99, 99]]))
    assert sorted(2 * city.solids[:, HALF + 2]) == [12] * 8 + [21] * 8
    wall, courtyard, twin, between = city.to_metres(
        np.array([25, 60]) + np.array([[1, 5], [5, 5], [25, 9], [25, 5]]) / 1e4
    )
    assert twin == pytest.approx([44.6, 55.8], abs=0.1)
    xs, ys = city.clearance.cells(np.array([wall, courtyard, twin, between])).T
    assert city.blocked[ys, xs].tolist() == [True, False, True, False]


def test_equivalent_geojson_exports_produce_same_city(tmp_path):
    to_finland = pyproj.Transformer.from_crs(4326, 3067, always_xy=True).transform
    projected = [(shapely.transform(shape, to_finland, interleaved=False), tags) for shape, tags in BUILDINGS]
    expected = load(tmp_path, geojson(BUILDINGS))
    for text in (
        "\ufeff" + geojson([(shape, {"type": "way", "tags": tags}) for shape, tags in BUILDINGS]),
        geojson([(shapely.force_3d(shape).reverse(), tags) for shape, tags in BUILDINGS]),
        geojson([(BLOCK, {"height": 21}), (shapely.GeometryCollection([TWINS]), None)]),
        geojson(projected, crs={"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3067"}}),
    ):
        city = load(tmp_path, text)
        assert city.clearance.metres == pytest.approx(expected.clearance.metres, abs=0.01)
        assert sorted(city.solids[:, HALF + 2]) == sorted(expected.solids[:, HALF + 2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (geojson(BUILDINGS)[:-30], "is not valid JSON"),
        ('{"elements": []}', "export it as a GeoJSON FeatureCollection"),
        (geojson([]), "holds no buildings"),
        (geojson(OTHERS), "holds no buildings"),
        (geojson(OTHERS[:1]), "holds no buildings"),
        (
            geojson([({"type": "Polygon", "coordinates": [[[1, 1]] * 4]}, {})]),
            "holds no buildings .skipped: 1 without area",
        ),
        (
            geojson([*BUILDINGS, ({"type": "Polygon", "coordinates": [1, 2]}, {"building": 1})]),
            "feature 3: has an invalid",
        ),
        (geojson(BUILDINGS).replace("25.0008", "NaN"), "feature 1: has a"),
        (geojson([(shapely.box(385e3, 667e4, 386e3, 668e4), {})]), "not longitude, latitude"),
        (geojson([(BLOCK, {}), (affinity.translate(BLOCK, 0, 0.1), {})]), "spread over 11.3 by 0.1 km"),
        (geojson(BUILDINGS, crs={"properties": {"name": "Mars"}}), "`crs` cannot be used"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_file_error_names_cause(tmp_path, text, cause):
    with pytest.raises(SkysweepError, match=f"city.geojson: .*{cause}"):
        load(tmp_path, text)


@given(st.integers(0, 2**32))
def test_walls_cover_outline_and_distance_field_is_exact(seed):
    rng = np.random.default_rng(seed)
    shapes = shapely.make_valid(shapely.polygons(rng.uniform(0, 60, (3, 5, 2))), method="structure")  # they cross
    city, true = build_city(*shapes), shapely.union_all(shapes)
    walls = get_covered_area(city.solids)
    assert (true - (walls | city.outline).buffer(0.01)).area < 0.05
    points = city.clearance.points(rng.integers(13, np.array(city.blocked.shape[::-1]) - 13, (200, 2)))
    xs, ys = city.clearance.cells(points).T
    expected = shapely.distance(walls | city.outline, shapely.points(points)).clip(max=8)
    assert city.clearance.metres[ys, xs] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("gap", "length"), [(4.05, 40), (2.9, 2 * np.hypot(52, 13) + 14)])
def test_shortest_route_requires_four_metre_streets(gap, length):
    streets = Streets(
        build_city(
            shapely.box(-5, gap / 2, 5, 50),
            shapely.box(-5, -50, 5, -gap / 2),
            shapely.box(29, 0, 30, 1),
            shapely.box(-30, 0, -29, 1),
        )
    )
    assert streets.shortest(np.array([-20, 0]), np.array([20, 0])).length == pytest.approx(length, rel=0.01)
    assert streets.shortest(np.array([-20, 0]), np.array([0, 20])) is None
    with pytest.raises(SkysweepError, match="hardly any two points 600 m apart"):
        streets.draw_route(np.random.default_rng(0))


def test_generated_city_is_deterministic_and_has_varied_street_angles(town):
    assert np.array_equal(generated_city(0).solids, town[0].solids)
    assert len(generated_city(1).solids) != len(town[0].solids)
    assert np.histogram(np.degrees(town[0].solids[:, YAW]) % 90, 6, (0, 90))[0].min() > 10


def test_sampled_routes_are_long_collision_free_and_optimal(town):
    (city, streets), rng = town, np.random.default_rng(0)
    routes = [streets.draw_route(rng) for _ in range(30)]
    assert min(np.linalg.norm(route.goal - route.start) for route in routes) >= 600
    assert min(city.outline.distance(shapely.LineString(route.points)) for route in routes) > 1.3
    assert np.array_equal(Streets(city).shortest(routes[-1].start, routes[-1].goal).points, routes[-1].points)
    on_grid = compute_distances(city.clearance.metres < 2.25, *city.clearance.cells(routes[0].goal))
    for route in routes:
        x, y = city.clearance.cells(route.start)
        if np.isfinite(on_grid[y, x]):
            assert 0.88 < streets.shortest(route.start, routes[0].goal).length / on_grid[y, x] <= 1.001
    short = streets.draw_route(rng, 40, 60)
    assert 40 <= np.linalg.norm(short.goal - short.start) <= 60


def test_trunks_have_expected_density_and_clearance(town):
    (city, streets), rng = town, np.random.default_rng(1)
    routes = [streets.draw_route(rng).points for _ in range(3)]
    trunks, lines = draw_trunks(city.clearance, routes, rng), shapely.MultiLineString(routes)
    ground = (lines.buffer(20) & shapely.box(*city.bounds.T.ravel())) - city.outline
    assert len(trunks) == pytest.approx(ground.area / 150, rel=0.03)
    centres, radii = shapely.points(trunks[:, CENTRE : CENTRE + 2]), trunks[:, HALF]
    assert 0.3 <= radii.min() < 0.35 and 0.95 < radii.max() <= 1
    assert shapely.distance(lines, centres).max() < 21 and (shapely.distance(lines, centres) < radii).any()
    assert (shapely.distance(city.outline, centres) - radii).min() >= 1.5
    gaps = shapely.distance(centres[:, None], centres) - radii[:, None] - radii
    assert gaps[np.triu_indices(len(trunks), 1)].min() >= 1.5
    assert (
        shapely.distance(shapely.multipoints([route[at] for route in routes for at in (0, -1)]), centres) - radii
    ).min() >= 4


def test_helsinki_has_fewer_walls_than_vertices(shared):
    footprints = read_footprints(shared / "maps/osm/helsinki.geojson")
    city, corners = CityMap.build(footprints), shapely.get_coordinates(footprints.shapes)
    assert np.ptp(city.bounds, axis=1) == pytest.approx([1700, 1040], rel=0.02)
    assert len(city.solids) < 0.65 * len(corners)
    assert 2 * city.solids[:, HALF + 2].min() == 12
    xs, ys = city.clearance.cells(corners).T
    assert city.clearance.metres[ys, xs].max() < 0.71
