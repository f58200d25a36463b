"""Reading and updating nested JSON config data by dotted keys."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from ...core.errors import SkysweepError
from .sweep import RangeConfig


def get_nested(data: Any, path: Sequence[str | int]) -> Any:
    """Return the value at `path`, or None if there is none."""
    try:
        for component in path:
            data = data[int(component) if isinstance(data, list) else component]
    except LookupError, TypeError, ValueError:
        return None
    return data


def replace_text(data: Any, replacements: Mapping[str, str]) -> Any:
    """Return a copy of `data` in which each string value that is a key of `replacements` is replaced."""
    if isinstance(data, dict):
        return {key: replace_text(value, replacements) for key, value in data.items()}
    if isinstance(data, list):
        return [replace_text(value, replacements) for value in data]
    return replacements.get(data, data) if isinstance(data, str) else data


def flatten_keys(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of nested mappings by dotted key."""
    leaves: dict[str, Any] = {}
    for key, value in data.items():
        leaves |= (
            flatten_keys(value, f"{prefix}{key}.") if value and isinstance(value, dict) else {f"{prefix}{key}": value}
        )
    return leaves


def split_key(key: str) -> list[str]:
    """Return the path of a dotted key. Keys inside `sweep.space` and a variant contain dots themselves."""
    path = key.split(".")
    if path[:2] == ["sweep", "variants"]:
        return key.split(".", 3)
    if path[:2] == ["sweep", "space"]:
        is_range_field = len(path) > 3 and path[-1] in RangeConfig.model_fields
        return [*path[:2], ".".join(path[2:-1]), path[-1]] if is_range_field else key.split(".", 2)
    return path


def merge_nested(data: Any, path: Sequence[Any], value: Any) -> None:
    """Merge `value` in at `path`. A complete scenario, a component of another kind, a space and variants replace."""
    try:
        for component in path[:-1]:
            if isinstance(data, dict) and data.get(component) is None:
                data[component] = {}
            data = data[int(component) if isinstance(data, list) else component]
        last = int(path[-1]) if isinstance(data, list) else path[-1]
        old = data[last] if isinstance(data, list) else data.get(last)
    except AttributeError, IndexError, TypeError, ValueError:
        raise SkysweepError(f"{'.'.join(path)}: no such field; expected a section before the last dot") from None
    is_section = isinstance(old, dict) and isinstance(value, dict) and last not in ("space", "variants")
    if is_section and not is_complete_scenario(value) and not _changes_kind(value, old):
        for key, child in value.items():
            merge_nested(old, [key], child)
    else:
        data[last] = copy.deepcopy(value)


def is_complete_scenario(value: Any) -> bool:
    keys = set(value) if isinstance(value, dict) else set()
    return keys >= {"bounds", "uavs", "target"} or keys >= {"bounds", "mission"}


def _changes_kind(new: dict[str, Any], old: dict[str, Any]) -> bool:
    return "kind" in old and new.get("kind", old["kind"]) != old["kind"]


def pin_override(sweep: Any, key: str, value: Any) -> None:
    """Edit the `sweep` section so that the command-line override `key=value` holds in every trial."""
    if not isinstance(sweep, dict):
        return
    space, variants = sweep.get("space"), sweep.get("variants")
    candidates = [space, *(variants.values() if isinstance(variants, dict) else ())]
    for changes in [candidate for candidate in candidates if isinstance(candidate, dict)]:
        for swept_key in list(changes):
            if swept_key == key:
                del changes[key]
            elif key.startswith(f"{swept_key}."):
                for section in changes[swept_key] if changes is space else [changes[swept_key]]:
                    merge_nested(section, key.removeprefix(f"{swept_key}.").split("."), value)
