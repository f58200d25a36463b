"""Resolving scenario names at any depth of a config."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.settings import locate_yaml_file
from ...envs.scene.scenario import SHIPPED_SCENARIOS, load_scenario
from .dotted_keys import get_nested

_SCENARIO_KEYS = ("scenario", "scenarios")


def inline_scenarios(value: Any, key: str, directory: Path) -> Any:
    """Return `value`, the content of `key`, with each scenario name or path replaced by the loaded scenario."""
    return _replace_names(value, key, lambda name: load_scenario(name, directory).model_dump(mode="json"))


def inline_user_fields(changes: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return `changes` with each scenario replaced by the fields that the user set; a shipped one keeps its name."""

    def read_user_fields(name: str) -> dict[str, Any]:
        is_shipped = locate_yaml_file(name, SHIPPED_SCENARIOS, "scenario", directory).parent == SHIPPED_SCENARIOS
        scenario = load_scenario(name, directory)
        return {"name": scenario.name} if is_shipped else scenario.model_dump(mode="json", exclude_unset=True)

    return _replace_names(changes, "", read_user_fields)


def fill_from_stored(value: Any, key: str, stored: Any, in_scenario: bool = False) -> Any:
    """Return `value` with the fields that its scenarios omit taken from `stored`."""
    in_scenario = in_scenario or not set(key.split(".")).isdisjoint(_SCENARIO_KEYS)
    if isinstance(value, list):
        return [
            fill_from_stored(child, key, get_nested(stored, [index]), in_scenario) for index, child in enumerate(value)
        ]
    if isinstance(value, dict) and isinstance(stored, dict):
        filled = {
            name: fill_from_stored(child, str(name), stored.get(name), in_scenario) for name, child in value.items()
        }
        return stored | filled if in_scenario else filled
    return value


def _replace_names(value: Any, key: str, read: Callable[[str], dict[str, Any]]) -> Any:
    if isinstance(value, dict):
        return {name: _replace_names(child, str(name), read) for name, child in value.items()}
    if isinstance(value, list):
        return [_replace_names(child, key, read) for child in value]
    return read(value) if isinstance(value, str) and key.rpartition(".")[2] in _SCENARIO_KEYS else value
