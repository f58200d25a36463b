"""Reads the features of a geospatial vector file.

The format is identified by content, because a run stores its city under a fixed name. Shapely parses GeoJSON
geometries, PyArrow reads GeoParquet, and GDAL reads the rest. GDAL's GeoJSON drivers are not used, since they silently
drop malformed features and truncated lines, and neither are its drivers that follow references to other files or hosts.
"""

import gzip
import io
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyproj
import shapely
import shapely.geometry

from ...core.errors import SkysweepError
from ...core.extras import require_extra

MAX_FILE_BYTES = 128 << 20
_WGS84 = "OGC:CRS84"  # longitude, then latitude
_SHAPEFILE_MAGIC = b"\x00\x00\x27\x0a"
_WKT_COLUMNS = ("geometry", "wkt", "geom", "the_geom")
# A pattern for the start of a file, and the data source name that selects its GDAL driver.
_GDAL_FORMATS = {
    rb"SQLite format 3\x00": "{}.gpkg",
    rb"fgb\x03fgb": "{}.fgb",
    rb"\x00\x00\x00.\n\tOSMHeader": "{}.pbf",
    rb"(?!.*<(\w+:)?[A-Z])[^{]*?<osm\s": "{}.osm",
    rb"[^{<\x00]*(?i:\b(MULTI)?POLYGON[ ZM]*\()": "CSV:{}.csv",
}
_FORMAT_NAMES = "GeoJSON, GeoParquet, GeoPackage, FlatGeobuf, a zipped shapefile, OSM XML or PBF, or CSV with WKT"


class Feature(NamedTuple):
    geometry: shapely.Geometry | None
    properties: Mapping[str, Any]
    error: str = ""  # why the geometry could not be read


Layer = tuple[list[Feature], Any]  # features, and their coordinate reference system if it is known


def read_features(path: Path) -> list[Feature]:
    """Return the features of `path` in file order, with coordinates as WGS 84 longitude and latitude."""
    try:
        with np.errstate(invalid="ignore"):  # non-finite coordinates are detected by `_convert_to_wgs84`
            data = _read_bytes(path)
            return [feature for layer in _parse_layers(data) for feature in _convert_to_wgs84(*layer)]
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, shapely.errors.ShapelyError) as error:
        raise SkysweepError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        is_compressed = file.peek(2).startswith(b"\x1f\x8b")
        data = (gzip.GzipFile(fileobj=file) if is_compressed else file).read(MAX_FILE_BYTES + 1)
    _check_size(len(data))
    return data


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"is over the limit of {MAX_FILE_BYTES >> 20} MiB uncompressed; export a smaller area")


def _parse_layers(data: bytes) -> list[Layer]:
    if re.match(rb"[\xef\xbb\xbf\xfe\xff\x00\x1e\s]*[{\[]", data):
        return [_parse_geojson(data)]
    if not data.strip():
        raise ValueError(f"is empty; expected {_FORMAT_NAMES}")
    if data.startswith(b"PAR1"):
        return [_parse_geoparquet(data)]
    if data.startswith(b"PK"):
        return _read_with_gdal(data, _list_shapefiles(data))
    if data.startswith(_SHAPEFILE_MAGIC):
        raise ValueError("is one part of a shapefile; pass a .zip of its .shp, .shx, .dbf and .prj files")
    for pattern, source in _GDAL_FORMATS.items():
        if re.match(pattern, data[:4096], re.DOTALL):
            if source.startswith("CSV") and b"\x00" in data:  # GDAL would drop that row
                raise ValueError("contains a NUL character; export it again as CSV in UTF-8")
            return _read_with_gdal(data, [source])
    raise ValueError(f"has an unsupported format; expected {_FORMAT_NAMES}")


def _parse_geojson(data: bytes) -> Layer:
    """Parse one GeoJSON document, or a sequence of them such as one feature per line."""
    features, crs = list[Feature](), None
    for document in _iter_json_documents(data):
        match document:
            case {"features": list(members)}:
                crs = document.get("crs")
            case {"geometry": _}:
                members, crs = [document], document.get("crs")
            case {"type": "Polygon" | "MultiPolygon" | "GeometryCollection"}:
                members, crs = [{"geometry": document}], document.get("crs")
            case [*members]:
                pass
            case _:
                raise ValueError("has no list of `features`; export it as a GeoJSON FeatureCollection")
        features += map(_parse_geojson_feature, members)
    match crs:
        case {"properties": {"name": name}}:
            return features, name
    return features, crs


def _iter_json_documents(data: bytes) -> Iterator[Any]:
    decoder, content = json.JSONDecoder(), re.compile(r"\S")  # RFC 8142's record separator counts as whitespace
    try:
        text, offset = data.decode(json.detect_encoding(data)), 0
        while start := content.search(text, offset):
            document, offset = decoder.raw_decode(text, start.start())
            yield document
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON ({error}); export it again as GeoJSON in UTF-8") from None


def _parse_geojson_feature(member: Any) -> Feature:
    properties = member.get("properties") if isinstance(member, dict) else None
    properties = properties if isinstance(properties, dict) else {}
    try:
        return Feature(shapely.geometry.shape(member["geometry"]) if member["geometry"] else None, properties)
    except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        cause = str(error).strip().partition("\n")[0]
        return Feature(None, properties, f"has an invalid geometry ({cause})")


def _parse_geoparquet(data: bytes) -> Layer:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(io.BytesIO(data)).read()
    metadata = json.loads((table.schema.metadata or {}).get(b"geo", "{}"))
    column = metadata.get("primary_column", "geometry")
    if column not in table.column_names or "binary" not in str(table[column].type):
        raise ValueError(f"expected a column {column!r} of WKB geometries, got columns {table.column_names}")
    return _extract_features(table, column), metadata.get("columns", {}).get(column, {}).get("crs")


def _list_shapefiles(data: bytes) -> list[str]:
    """Return the GDAL data source name of each shapefile in a zip archive."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        names = [name for name in archive.namelist() if name.lower().endswith(".shp")]
        if not (names := [name for name in names if archive.read(name).startswith(_SHAPEFILE_MAGIC)]):
            raise ValueError("is a zip archive without a shapefile; extract the footprint file from it")
    return [f"/vsizip/{{}}.zip/{name}" for name in names]


def _read_with_gdal(data: bytes, sources: list[str]) -> list[Layer]:
    """Read the layers of `sources`, in which `{}` is the path of `data` without its suffix.

    If the name of any layer contains "building", the other layers are ignored.
    """
    with require_extra("maps"):
        import pyogrio
        import pyogrio.errors

    with tempfile.TemporaryDirectory() as directory:
        stem, suffix = Path(directory, "city"), sources[0].partition("{}")[2].partition("/")[0]
        stem.with_suffix(suffix).write_bytes(data)
        options = {"GEOM_POSSIBLE_NAMES": ",".join(_WKT_COLUMNS)} if suffix == ".csv" else {}
        try:
            paths = [source.replace("{}", str(stem), 1) for source in sources]
            names = [(path, name) for path in paths for name, _ in pyogrio.list_layers(path)]
            names = [(path, name) for path, name in names if "building" in name.lower()] or names
            tables = [pyogrio.read_arrow(path, layer=name, **options) for path, name in names]
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise ValueError(f"cannot be read as a {suffix} file ({error}); export it again") from None
    layers = [
        (_extract_features(table, metadata["geometry_name"] or "wkb_geometry"), metadata["crs"])
        for metadata, table in tables
        if metadata["geometry_type"]
    ]
    if not layers:
        raise ValueError(f"has no geometry column; expected a first row that names one of {', '.join(_WKT_COLUMNS)}")
    return layers


def _extract_features(table: Any, geometry_column: str) -> list[Feature]:
    """Return the rows of an Arrow `table` whose `geometry_column` holds WKB."""
    index = table.schema.get_all_field_indices(geometry_column)[-1]  # a CSV file's WKT column has the same name
    geometries, others = shapely.from_wkb(table[index].to_pylist(), on_invalid="fix"), table.remove_column(index)
    features = []
    for geometry, row in zip(geometries, others.to_pylist() or [{}] * len(geometries), strict=True):
        is_invalid = geometry is None and any(value for key, value in row.items() if key.lower() in _WKT_COLUMNS)
        features.append(Feature(geometry, row, "has an invalid WKT geometry" if is_invalid else ""))
    return features


def _convert_to_wgs84(features: list[Feature], crs: Any) -> list[Feature]:
    geometries = np.array([feature.geometry for feature in features], object)
    coordinates, indices = shapely.get_coordinates(geometries, return_index=True)
    for index in indices[~np.isfinite(coordinates).all(axis=1)]:
        features[index] = Feature(None, features[index].properties, "has a coordinate that is not a number")
        geometries[index] = None
    if not crs:
        return features
    try:
        transformer = pyproj.Transformer.from_crs(crs, _WGS84, always_xy=True)
        geometries = shapely.transform(geometries, transformer.transform, interleaved=False)
    except TypeError, pyproj.exceptions.ProjError, shapely.errors.ShapelyError:
        raise ValueError(f"its `crs` cannot be used ({crs!s:.60}); export it in longitude and latitude") from None
    return [feature._replace(geometry=geometry) for geometry, feature in zip(geometries, features, strict=True)]
