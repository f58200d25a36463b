"""Interprets a feature's properties, in the schemas of OpenStreetMap, Overture and plain footprint data sets."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

LEVEL_M = 3.0
_MAX_HEIGHT_M = 1000.0  # a greater height is a data error, and counts as missing
_FOOT_M = 0.3048
_LENGTH = re.compile(r"(\d+(?:[.,]\d+)?)\s*(ft|feet|foot|')?(?:\s*(\d+)\s*\")?")
_HSTORE_PAIR = re.compile(r'"((?:[^"\\]|\\.)*)"\s*=>\s*"((?:[^"\\]|\\.)*)"')
_NESTED_KEYS = ("tags", "other_tags", "all_tags")
_HEIGHT_KEYS = ("height", "building_height", "height_m", "est_height")
_LEVEL_KEYS = ("building_levels", "num_floors", "levels", "floors")
_NULL_VALUES = {"", "none", "null", "nan"}
_FALSE_VALUES = {"no", "false", "0"}
_STRUCTURES = {"tower", "chimney", "mast", "silo", "storage_tank", "gasometer", "lighthouse", "windmill"}
_TERRAIN_KEYS = {"aeroway", "barrier", "boundary", "highway", "landuse", "leisure", "natural", "railway", "waterway"}
Tags = Mapping[str, str]


def normalise_tags(properties: Mapping[str, Any]) -> Tags:
    """Return `properties` flattened, in lower case, with `_` for `:` in keys, and without null values."""
    pairs = [pair for key in _NESTED_KEYS for pair in _parse_nested_tags(properties.get(key))]
    texts = ((str(key), str(value).strip().lower()) for key, value in (*properties.items(), *pairs))
    return {key.strip().lower().replace(":", "_"): text for key, text in texts if text not in _NULL_VALUES}


def _parse_nested_tags(value: Any) -> list[tuple[str, Any]]:
    """Return the pairs of a mapping, an Arrow map, a JSON object or GDAL's hstore string."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            return _parse_nested_tags(json.loads(value))
        return [(key, text.replace('\\"', '"')) for key, text in _HSTORE_PAIR.findall(value)]
    if isinstance(value, list):
        return [pair for pair in value if isinstance(pair, tuple)]
    return list(value.items()) if isinstance(value, dict) else []


def classify_building(tags: Tags) -> bool | None:
    """Return whether `tags` describe a building or a similar structure, or None if they do not say."""
    man_made = tags.get("man_made", "")
    if man_made in _STRUCTURES or man_made.endswith("_tower"):
        return True
    if kinds := {tags[key] for key in ("building", "building_part") if key in tags}:
        return bool(kinds - _FALSE_VALUES)
    if _TERRAIN_KEYS & tags.keys() or tags.get("amenity") == "parking":
        return False if parse_roof_height(tags) is None else None
    return None if parse_roof_height(tags) is None else True


def is_underground(tags: Tags) -> bool:
    """Return whether the structure is entirely below ground. A negative `layer` alone only orders crossing features."""
    return (
        "underground" in (tags.get("location"), tags.get("building"))
        or tags.get("is_underground") in ("true", "yes", "1")
        or (tags.get("parking") == "underground" and tags.get("building") in ("parking", "garage", "garages"))
        or (
            tags.get("building_levels") in ("0", "0.0")
            and parse_roof_height(tags) is None
            and ("building_levels_underground" in tags or tags.get("layer", "").startswith("-"))
        )
    )


def parse_roof_height(tags: Tags) -> float | None:
    """Return the height in metres from a height tag, or else from the level count plus the roof; None if unknown."""
    if height_m := _parse_length(tags, _HEIGHT_KEYS):
        return height_m
    if walls_m := _parse_length(tags, _LEVEL_KEYS, LEVEL_M):
        return walls_m + (_parse_length(tags, ("roof_height",)) or _parse_length(tags, ("roof_levels",), LEVEL_M))
    return None


def _parse_length(tags: Tags, keys: tuple[str, ...], unit_m: float = 1.0) -> float:
    """Return the first plausible value of `keys` in metres, or 0. Of several values in one tag, the greatest counts."""
    for text in (tags[key] for key in keys if key in tags):
        lengths = [
            unit_m * (float(number.replace(",", ".")) + float(inches or 0) / 12) * (_FOOT_M if feet else 1)
            for number, feet, inches in _LENGTH.findall(text)
        ]
        if not text.startswith("-") and 0 < max(lengths, default=0) <= _MAX_HEIGHT_M:  # -1 is a common null value
            return max(lengths)
    return 0.0
