"""Reading maps and routes: Moving AI `.map` and `.scen`, ROS map_server YAML, footprint files and images."""

import math
import re
from pathlib import Path
from typing import Annotated, Literal
from unittest import mock

import numpy as np
from PIL import Image, UnidentifiedImageError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat

from ....core.arrays import BoolArray, ByteArray
from ....core.errors import SkysweepError
from ....core.settings import read_mapping, validate
from ....envs.maps.grid import Route
from .map_frame import GridMap, MapFrame

MAX_SIDE = 16_384
_CITY_SUFFIX = re.compile(r"\.(\w*json\w*|(geo)?parquet|gpkg|fgb|shp|zip|osm|pbf|csv|gz)")
_FREE, _BLOCKED = b".GS", b"@OTW"  # swamp can be crossed; water cannot be entered from land
_UNKNOWN = 205  # the grey in which ROS's map_saver writes unobserved cells


class RosHeader(BaseModel):
    """A map_server YAML file. Other tools add keys of their own, which are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    image: str
    resolution: PositiveFloat
    origin: tuple[float, float, float]
    occupied_thresh: float = Field(ge=0, le=1)
    free_thresh: float = Field(ge=0, le=1)
    negate: bool = False
    mode: Annotated[Literal["trinary", "scale", "raw"], BeforeValidator(lambda mode: str(mode).lower())] = "trinary"


def read_map(path: Path, allow_unknown: bool = False) -> GridMap:
    """Read the map at `path`. Cells marked as unknown are blocked unless `allow_unknown` is set."""
    suffix = path.suffix.lower()
    if suffix == ".scen":
        raise SkysweepError(f"{path}: expected a map, got a route file; pass it after --scen")
    if suffix == ".map":
        return GridMap(_read_moving_ai(path))
    if _CITY_SUFFIX.fullmatch(suffix):
        from ....envs.maps.city import load_city

        city = load_city(path)
        south, west = city.origin.tolist()
        return GridMap(city.blocked[::-1].copy(), MapFrame((west, south, 0), city.cell_m), city)
    frame = None
    if suffix in (".yaml", ".yml"):
        header = validate(RosHeader, read_mapping(path), str(path))
        occupied, unknown = _read_ros_image(path.parent / header.image, header)
        frame = MapFrame(header.origin, header.resolution)
    else:
        occupied, unknown = _read_plain_image(path)
    return GridMap(occupied, frame) if allow_unknown else GridMap(occupied | unknown, frame, unknown=unknown)


def _read_lines(path: Path) -> list[tuple[int, str]]:
    """Return (line number, text) for each non-blank line."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SkysweepError(f"{path}: is not valid UTF-8; save it with that encoding") from None
    except OSError as error:
        raise SkysweepError(f"{path}: {error.strerror}") from None
    return [(number, line) for number, line in enumerate(map(str.strip, text.splitlines()), 1) if line]


def _check_size(path: Path, width: int, height: int) -> None:
    if min(width, height) < 1 or max(width, height) > MAX_SIDE:
        raise SkysweepError(f"{path}: expected 1 to {MAX_SIDE:,} cells a side, got {width}x{height}")


def _read_moving_ai(path: Path) -> BoolArray:
    lines = _read_lines(path)
    end = next((index for index, (_, line) in enumerate(lines[:8]) if line.lower() == "map"), 0)
    for number, line in lines[: end or 1]:
        if (kind := re.fullmatch(r"type\s+(.+)", line.lower())) and kind[1] != "octile":
            raise SkysweepError(
                f"{path}: line {number}: `type {kind[1]:.40}` is not supported; use a `type octile` map"
            )
    header = dict(re.findall(r"^(height|width)\s+(\d{1,9})$", "\n".join(line.lower() for _, line in lines[:end]), re.M))
    if len(header) < 2:
        raise SkysweepError(f"{path}: must start with the lines `type octile`, `height H`, `width W` and `map`")
    width, height, rows = int(header["width"]), int(header["height"]), lines[end + 1 :]
    _check_size(path, width, height)
    if len(rows) != height:
        raise SkysweepError(f"{path}: has {len(rows)} rows, but its header says height {height}")
    as_flags = bytes.maketrans(_FREE + _BLOCKED, bytes(len(_FREE)) + b"\1" * len(_BLOCKED))
    blocked = np.empty((height, width), bool)
    for y, (number, row) in enumerate(rows):
        if unknown := row.encode().translate(None, _FREE + _BLOCKED).decode():
            raise SkysweepError(
                f"{path}: line {number}: {unknown[0]!r} is not a terrain code; expected . for free and @ for blocked"
            )
        if len(row) != width:
            raise SkysweepError(f"{path}: line {number}: has {len(row)} cells, but the header says width {width}")
        blocked[y] = np.frombuffer(row.encode().translate(as_flags), bool)
    return blocked


def _read_image(path: Path, expected: str) -> tuple[ByteArray, ByteArray]:
    """Return each pixel's shade (the mean of its channels, as in map_server) and opacity."""
    try:
        with mock.patch.object(Image, "MAX_IMAGE_PIXELS", None), Image.open(path) as image:  # the limit here is ours
            _check_size(path, *image.size)
            opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else 255
            if image.mode.startswith("I"):
                shade = np.asarray(image) >> 8
            elif image.mode in ("1", "L", "LA"):
                shade = np.asarray(image.convert("L"))
            else:
                shade = np.asarray(image.convert("RGB").convert("L", (1 / 3, 1 / 3, 1 / 3, 0)))
    except UnidentifiedImageError:
        raise SkysweepError(f"{path}: is not {expected}") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise SkysweepError(f"{path}: {getattr(error, 'strerror', None) or f'is damaged ({error})'}") from None
    return shade.astype(np.uint8), np.asarray(opacity, np.uint8)


def _read_plain_image(path: Path) -> tuple[BoolArray, BoolArray]:
    """Return the occupied and unknown masks of an image, which may be a ROS map without its YAML file."""
    shade, opacity = _read_image(path, "a .map, .geojson or map_server .yaml file, or an image")
    opaque = opacity >= 128
    # In `scale` mode, map_saver writes unknown ground as transparent mid-grey.
    return opaque & (shade < 128), np.where(opaque, shade == _UNKNOWN, (shade == 127) | (shade == 128))


def _read_ros_image(path: Path, header: RosHeader) -> tuple[BoolArray, BoolArray]:
    """Return the occupied and unknown masks of a ROS map's image.

    ROS 2's map_saver writes a `free_thresh` under which its own grey for unknown ground would be free, so that grey
    overrides the threshold.
    """
    shade, opacity = _read_image(path, "an image")
    shades = np.arange(256)
    if header.mode == "raw":
        unknown = shades > 100
        occupied = ~unknown & (shades / 100 >= header.free_thresh)
    else:
        darkness = shades if header.negate else 255 - shades
        occupied = darkness / 255 >= min(header.free_thresh, header.occupied_thresh)
        unknown = darkness == 255 - _UNKNOWN
        if header.mode == "trinary":
            unknown = (occupied | (darkness >= 255 - _UNKNOWN)) & (darkness / 255 < header.occupied_thresh)
    is_unknown = unknown[shade] | (opacity < 255)
    return occupied[shade] & ~is_unknown, is_unknown


def read_routes(path: Path, blocked: BoolArray) -> list[Route]:
    """Return the routes of a `.scen` file in order."""
    lines, routes = _read_lines(path), []
    for number, line in lines[1:] if lines and lines[0][1].lower().startswith("version") else lines:
        source = f"{path}: line {number}: "
        try:
            _, _, *numbers, optimal = line.split(None, 1)[:1] + line.split(None, 1)[-1].rsplit(None, 7)
            width, height, x, y, goal_x, goal_y = map(int, numbers)
            if not 0 <= float(optimal) < math.inf:
                raise ValueError
        except ValueError:
            columns = "bucket, map, width, height, start x, start y, goal x, goal y and optimal length"
            raise SkysweepError(f"{source}expected {columns}, separated by tabs or spaces") from None
        if (height, width) != blocked.shape:
            size = f"{blocked.shape[1]}x{blocked.shape[0]}"
            raise SkysweepError(f"{source}is for a map of {width}x{height}, not {size}; give the map that it names")
        known = float(optimal) > 0 or (x, y) == (goal_x, goal_y)
        routes.append(Route((x, y), (goal_x, goal_y), float(optimal) if known else None))
        routes[-1].check_inside(blocked, source)
    if not routes:
        raise SkysweepError(f"{path}: contains no routes")
    return routes
