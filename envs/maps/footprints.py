"""Selects the buildings of a vector file, and projects their footprints to metres."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray

from ...core.arrays import FloatArray
from ...core.errors import SkysweepError
from .building_tags import classify_building, is_underground, normalise_tags, parse_roof_height
from .vector_files import Feature, read_features

log = logging.getLogger(__name__)

MAX_SIDE_M = 5000
LOWEST_ROOF_M = 12.0


@dataclass
class LoadReport:
    """Feature counts of a footprint file."""

    loaded: int = 0
    without_height: int = 0  # loaded with `LOWEST_ROOF_M`
    skipped: dict[str, int] = field(default_factory=dict)  # by reason

    def describe_skipped(self) -> str:
        return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in self.skipped.items())


@dataclass(frozen=True)
class Footprints:
    shapes: NDArray[np.object_]  # shapely polygons, whose coordinates are metres north and east
    heights: FloatArray
    centre: tuple[float, float] = (0.0, 0.0)  # the longitude and latitude of north 0, east 0
    report: LoadReport | None = None  # None for a generated city


def read_footprints(path: Path) -> Footprints:
    """Read the buildings of `path`, with the origin at the centre of their extent. Skipped features are logged."""
    shapes, heights, report = _select_buildings(read_features(path), path)
    if not report.loaded:
        skipped = f" (skipped: {report.describe_skipped()})" if report.skipped else ""
        raise SkysweepError(f"{path}: holds no buildings{skipped}; export their outlines as polygons")
    degrees = shapely.get_coordinates(shapes)
    if len(invalid := degrees[~(np.abs(degrees) <= (360, 90)).all(axis=1)]):
        raise SkysweepError(
            f"{path}: has coordinates that are not longitude, latitude, such as {invalid[0].tolist()}; "
            "export it in WGS 84"
        )
    centre = _find_centre(degrees)
    shapes = shapely.transform(shapes, lambda points: to_metres(points, centre))
    size = np.ptp(shapely.get_coordinates(shapes), axis=0)
    if not size.max() <= MAX_SIDE_M:
        spread = f"{size[0] / 1000:,.1f} by {size[1] / 1000:,.1f} km"
        raise SkysweepError(
            f"{path}: its buildings spread over {spread}; export at most {MAX_SIDE_M // 1000} km a side"
        )
    if report.skipped:
        log.warning("%s: loaded %s buildings; skipped %s", path, f"{report.loaded:,}", report.describe_skipped())
    return Footprints(shapely.make_valid(shapes, method="structure", keep_collapsed=False), heights, centre, report)


def to_metres(degrees: FloatArray, centre: tuple[float, float]) -> FloatArray:
    """Project rows of (longitude, latitude) to rows of (north, east) from `centre`."""
    east, north = _make_projection(centre)(*degrees.T)
    return np.stack([north, east], axis=-1)


def to_degrees(metres: FloatArray, centre: tuple[float, float]) -> FloatArray:
    return np.stack(_make_projection(centre)(metres[:, 1], metres[:, 0], inverse=True), axis=-1)


def _make_projection(centre: tuple[float, float]) -> pyproj.Proj:
    return pyproj.Proj(proj="aeqd", lon_0=centre[0], lat_0=centre[1], ellps="WGS84")


def _find_centre(degrees: FloatArray) -> tuple[float, float]:
    """Return the centre of the bounding box of `degrees`, which may cross the antimeridian."""
    unwrapped = degrees - 360 * np.round((degrees - degrees[0]) / 360)
    longitude, latitude = ((unwrapped.min(axis=0) + unwrapped.max(axis=0)) / 2).tolist()
    return longitude - 360 * round(longitude / 360), latitude


def _select_buildings(features: list[Feature], path: Path) -> tuple[NDArray[np.object_], FloatArray, LoadReport]:
    """Return the polygons and heights of the buildings above ground.

    A file without `building` tags is a footprint data set, in which a feature is a building unless tagged otherwise.
    """
    all_tags = [normalise_tags(feature.properties) for feature in features]
    is_tagged = any("building" in tags for tags in all_tags)
    has_polygons = any(geometry is not None and geometry.area > 0 for geometry, *_ in features)
    shapes, heights, report, skipped = list[shapely.Polygon](), list[float](), LoadReport(), Counter[str]()
    for number, ((geometry, _, error), tags) in enumerate(zip(features, all_tags, strict=True), 1):
        is_building = classify_building(tags)
        if is_building is False or (is_building is None and is_tagged):
            skipped["not_buildings"] += 1
        elif is_underground(tags):
            skipped["underground"] += 1
        elif error:
            raise SkysweepError(f"{path}: feature {number}: {error}; correct or remove it")
        elif polygons := _extract_polygons(geometry, include_rings=is_building or not has_polygons):
            height = parse_roof_height(tags)
            shapes += polygons
            heights += [max(height or 0, LOWEST_ROOF_M)] * len(polygons)
            report.loaded += 1
            report.without_height += height is None
        else:
            skipped["without_area"] += 1
    report.skipped = dict(skipped)
    return np.array(shapes, object), np.array(heights), report


def _extract_polygons(geometry: shapely.Geometry | None, include_rings: bool) -> list[shapely.Polygon]:
    """Return the polygons of `geometry` that have an area. `include_rings` adds the areas that its lines enclose."""
    parts = [geometry] if isinstance(geometry, shapely.Polygon) else shapely.get_parts(shapely.get_parts(geometry))
    polygons = [part for part in parts if isinstance(part, shapely.Polygon)]
    if include_rings and (lines := [part for part in parts if isinstance(part, shapely.LineString)]):
        polygons += list(shapely.get_parts(shapely.build_area(shapely.union_all(lines))))
    # The signed areas of a self-intersecting polygon can cancel.
    return [polygon for polygon in polygons if polygon.area > 0 or shapely.make_valid(polygon).area > 0]
