import gzip
import io
import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pyogrio
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.errors import SkysweepError
from skysweep.envs.maps import vector_files
from skysweep.envs.maps.building_tags import normalise_tags, parse_roof_height
from skysweep.envs.maps.city import load_city
from skysweep.envs.maps.footprints import LoadReport, read_footprints

BOXES = [shapely.box(25 + index / 1000, 60, 25.0005 + index / 1000, 60.0003) for index in range(3)]
HEIGHTS = [20.0, None, 35.0]


def to_feature(geometry, properties):
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def encode_collection(features):
    return json.dumps({"type": "FeatureCollection", "features": [to_feature(*pair) for pair in features]}).encode()


def encode_lines(prefix=""):
    features = (to_feature(box, {"height": height or -1}) for box, height in zip(BOXES, HEIGHTS, strict=True))
    return "".join(f"{prefix}{json.dumps(feature)}\r\n" for feature in features).encode()


def encode_csv(separator=","):
    rows = [("height", "geometry"), *((height or "", f'"{box}"') for box, height in zip(BOXES, HEIGHTS, strict=True))]
    return "".join(f"{height}{separator}{geometry}\n" for height, geometry in rows).encode()


def encode_parquet(directory):
    table = pyarrow.table({"height": HEIGHTS, "geometry": shapely.to_wkb(BOXES)})
    metadata = {"geo": json.dumps({"primary_column": "geometry", "columns": {"geometry": {"encoding": "WKB"}}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), buffer := io.BytesIO())
    return buffer.getvalue()


def encode_osm(directory):
    nodes, ways = [], []
    for way, (box, height) in enumerate(zip(BOXES, HEIGHTS, strict=True), 1):
        corners = list(enumerate(box.exterior.coords[:4], 10 * way))
        nodes += [f'<node id="{node}" lon="{x}" lat="{y}"/>' for node, (x, y) in corners]
        references = "".join(f'<nd ref="{node}"/>' for node, _ in [*corners, corners[0]])
        key = "building:part" if way == 3 else "building"
        ways.append(f'<way id="{way}">{references}<tag k="{key}" v="yes"/><tag k="height" v="{height or "?"}"/></way>')
    return "\n".join(['<?xml version="1.0"?>', '<osm version="0.6">', *nodes, *ways, "</osm>"]).encode()


def encode_with_gdal(directory, suffix):
    transform = pyproj.Transformer.from_crs(4326, 3067, always_xy=True).transform
    table = pyarrow.table(
        {"HEIGHT": HEIGHTS, "shape": shapely.to_wkb(shapely.transform(BOXES, transform, interleaved=False))}
    )
    (path := directory / "export" / f"houses{suffix}").parent.mkdir()
    pyogrio.write_arrow(table, path, geometry_name="shape", geometry_type="Polygon", crs="EPSG:3067")
    if suffix == ".shp":
        path = directory / shutil.make_archive(str(directory / "houses"), "zip", directory, "export")
    return path.read_bytes()


def read_bytes_as_city(directory, data):
    """Read `data` under the name that a run gives its copy of any footprint file."""
    (directory / "city.geojson").write_bytes(data)
    return read_footprints(directory / "city.geojson")


ENCODERS = {
    "newline-delimited": lambda directory: encode_lines(),
    "rfc-8142": lambda directory: encode_lines("\x1e"),
    "utf-16": lambda directory: encode_lines().decode().encode("utf-16"),
    "gzip": lambda directory: gzip.compress(encode_lines()),
    "csv": lambda directory: encode_csv(),
    "csv-semicolons": lambda directory: encode_csv(";"),
    "geoparquet": encode_parquet,
    "osm": encode_osm,
    "geopackage": lambda directory: encode_with_gdal(directory, ".gpkg"),
    "flatgeobuf": lambda directory: encode_with_gdal(directory, ".fgb"),
    "shapefile": lambda directory: encode_with_gdal(directory, ".shp"),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_every_format_produces_same_footprints(tmp_path, name):
    expected = read_bytes_as_city(tmp_path, encode_collection((box, {}) for box in BOXES))
    actual = read_bytes_as_city(tmp_path, ENCODERS[name](tmp_path))
    order = np.argsort(shapely.bounds(actual.shapes)[:, 1])
    assert shapely.bounds(actual.shapes[order]) == pytest.approx(shapely.bounds(expected.shapes), abs=0.02)
    assert actual.heights[order].tolist() == [20, 12, 35]
    assert actual.report == LoadReport(3, 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encode_lines()[:-20], r"is not valid JSON \(.*line 3"),
        (gzip.compress(encode_lines())[:-20], "Compressed file ended"),
        (encode_csv()[:-9] + b'"\n', "feature 3: has an invalid WKT"),
        (encode_csv().replace(b"35.0", b"3\x005"), "NUL character"),
        (b"Title\n" + encode_csv(), "no geometry column"),
        (b"PAR1 truncated", "Parquet"),
        (b"SQLite format 3\x00 truncated", "cannot be read as a .gpkg file"),
        (b"\x00\x00\x27\x0a", "pass a .zip"),
        (b"<OGRVRTDataSource><!-- <osm --></OGRVRTDataSource>", "unsupported format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_cause(tmp_path, data, cause):
    with pytest.raises(SkysweepError, match=f"city.geojson: .*{cause}"):
        read_bytes_as_city(tmp_path, data)


def test_size_limit_applies_to_uncompressed_data(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(SkysweepError, match="over the limit"):
        read_bytes_as_city(tmp_path, gzip.compress(encode_lines() * 10))


@pytest.mark.parametrize(
    ("first", "second", "skipped"),
    [
        ({"id": "a", "height": 20}, {"id": "b", "height": None}, None),
        ({"confidence": 0.8}, {"confidence": 0.9}, None),
        ({"height": 20}, {"leisure": "park"}, "not_buildings"),
        ({"building": "yes"}, {"name": "Square"}, "not_buildings"),
        ({"building": "yes"}, {"building": "no", "height": 20}, "not_buildings"),
        ({"building": "yes"}, {"man_made": "chimney"}, None),
        ({"building": "yes"}, {"building": "yes", "layer": "-1"}, None),
        ({"building": "yes"}, {"building": "apartments", "parking": "underground"}, None),
        ({"building": "yes"}, {"building": "parking", "parking": "underground"}, "underground"),
        ({"building": "yes"}, {"building": "yes", "other_tags": '"location"=>"underground"'}, "underground"),
        ({"building": "yes"}, {"building": "yes", "building:levels": 0, "layer": -2}, "underground"),
        ({"is_underground": False}, {"is_underground": True}, "underground"),
    ],
)
def test_tags_select_buildings_and_skipped_features_are_reported(tmp_path, caplog, first, second, skipped):
    footprints = read_bytes_as_city(tmp_path, encode_collection([(BOXES[0], first), (BOXES[1], second)]))
    assert len(footprints.shapes) == footprints.report.loaded == (1 if skipped else 2)
    assert footprints.report.skipped == ({skipped: 1} if skipped else {})
    assert ("skipped 1" in caplog.text) == bool(skipped)


def test_closed_lines_are_footprints_and_open_lines_are_skipped(tmp_path):
    courtyard = BOXES[1] - BOXES[1].buffer(-0.0001)
    lines = [
        shapely.LineString(BOXES[0].exterior),
        courtyard.boundary,
        shapely.LineString(BOXES[2].exterior.coords[:3]),
    ]
    actual = read_bytes_as_city(tmp_path, encode_collection((line, {"building": "yes"}) for line in lines))
    expected = read_bytes_as_city(tmp_path, encode_collection([(BOXES[0], {}), (courtyard, {})]))
    assert shapely.area(actual.shapes) == pytest.approx(shapely.area(expected.shapes))
    assert actual.report.skipped == {"without_area": 1}


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"height": "12.13 m", "building:levels": "9"}, 12.13),
        ({"height": "18,5m"}, 18.5),
        ({"Height": 20, "roof:height": 5}, 20),
        ({"height": "100 FT"}, 30.48),
        ({"height": "50'6\""}, 15.3924),
        ({"height": "15;25"}, 25),
        ({"height": "tall", "building:levels": "7.5"}, 22.5),
        ({"height": -1.0, "num_floors": 6}, 18),
        ({"building:levels": 5, "roof:levels": 2}, 21),
        ({"building:levels": 5, "roof:levels": 2, "roof:height": "4 m"}, 19),
        ({"other_tags": '"name"=>"The \\"Spire\\"","height"=>"80"'}, 80),
        ({"tags": '{"height": "80"}'}, 80),
        ({"height": "99999"}, None),
        ({"height": float("nan")}, None),
    ],
)
def test_roof_height_parses_units_levels_and_nested_tags(properties, expected):
    assert parse_roof_height(normalise_tags(properties)) == pytest.approx(expected)


@given(st.floats(179.99, 180.01), st.floats(-70, 70))
def test_distances_do_not_depend_on_longitude_near_antimeridian(tmp_path_factory, longitude, latitude):
    def measure_size(west):
        boxes = [
            shapely.box(west + offset, latitude, west + offset + 2e-4, latitude + 2e-4) for offset in (-2e-3, 2e-3)
        ]
        wrapped = shapely.transform(boxes, lambda points: (points + 180) % 360 - 180)
        footprints = read_bytes_as_city(tmp_path_factory.getbasetemp(), encode_collection((box, {}) for box in wrapped))
        return shapely.total_bounds(footprints.shapes)

    assert measure_size(longitude) == pytest.approx(measure_size(10.0), abs=0.01)


@pytest.mark.parametrize(
    "name",
    ["closed-linestring", "newline-delimited", "open-buildings", "overture-missing-height", "underground-parking"],
)
def test_real_export_layouts_block_expected_cells(shared, name):
    city = load_city(next((shared / f"cases/city-{name}").glob("buildings.*")))
    x, y = city.clearance.cells(city.to_metres(np.array([[8.4, 49.0]]))[0])
    assert (city.report.loaded, city.blocked[y, x]) == ((8, False) if name == "underground-parking" else (9, True))
