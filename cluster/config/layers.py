"""The layers of a config: extended files, the file itself and each override. Later layers take precedence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...agents.trial import TrialConfig
from ...core.errors import SkysweepError
from ...core.settings import Settings, locate_yaml_file, parse_yaml, read_mapping
from .dotted_keys import flatten_keys, merge_nested, replace_text, split_key
from .scenarios import inline_scenarios

SHIPPED_CONFIGS = Path(__file__).parents[2] / "tune_configs"


@dataclass(frozen=True)
class Layer:
    source: str
    directory: Path  # base of the relative paths in `changes`
    changes: dict[str, Any]


def read_layers(path: Path, children: tuple[Path, ...] = ()) -> list[Layer]:
    """Return the layers of the files that `path` extends, then its own. `children` are the files that extend it."""
    if path.resolve() in children:
        raise SkysweepError(f"{path}: extends: leads back to this file, which is a cycle; rename it or give a path")
    return build_layers(read_mapping(path), str(path), path.parent, (*children, path.resolve()))


def build_layers(
    content: Mapping[Any, Any], source: str, directory: Path, children: tuple[Path, ...] = ()
) -> list[Layer]:
    """As `read_layers`, for a file's parsed `content`."""
    changes = {str(key): value for key, value in content.items()}
    layer = Layer(source, directory.absolute(), changes)
    if "extends" not in changes:
        return [layer]
    if not (parent := changes.pop("extends")):
        raise SkysweepError(f"{source}: extends: has no value; name a config or remove the line")
    try:
        parent_path = locate_yaml_file(str(parent), SHIPPED_CONFIGS, "config", directory)
    except SkysweepError as error:
        raise SkysweepError(f"{source}: extends: {error}") from None
    return [*read_layers(parent_path, children), layer]


def parse_override(text: str) -> Layer:
    key, equals, value = (token.strip() for token in text.partition("="))
    if not (key and equals and value):
        raise SkysweepError(f"{text}: write an override as key=value, such as ppo.lr=1e-3")
    return Layer(f"override {text}", Path.cwd(), {key: parse_yaml(value, f"override {text}")})


def parse_overrides(texts: Sequence[str]) -> dict[str, Any]:
    """Return the values of `key=value` arguments by dotted key."""
    return {key: value for text in texts for key, value in parse_override(text).changes.items()}


def merge_layers(layers: list[Layer], model: type[TrialConfig]) -> dict[str, Any]:
    default = model.model_fields["scenario"].default if "scenario" in model.model_fields else None
    data = {"scenario": inline_scenarios(default, "scenario", SHIPPED_CONFIGS)} if isinstance(default, str) else {}
    for layer in layers:
        for key, value in layer.changes.items():
            if value is None and key in model.model_fields and isinstance(model.model_fields[key].default, Settings):
                continue  # a section whose lines are all commented out
            try:
                merge_nested(data, split_key(key), inline_scenarios(value, key, layer.directory))
            except SkysweepError as error:
                raise SkysweepError(f"{layer.source}: {error}") from None
    data.pop("kind", None)
    return data


def find_error_source(message: str, layers: list[Layer]) -> str | None:
    """Return the source of the last layer that sets the field with which `message` starts."""
    field = message.partition(":")[0] + "."
    for layer in reversed(layers):
        if any(field.startswith(f"{key}.") or f"{key}.".startswith(field) for key in flatten_keys(layer.changes)):
            return layer.source
    return None


def find_input(name: str, layers: list[Layer]) -> Path | None:
    """Resolve `name` against the last layer that contains it. Return None if it is not a path, such as a run."""
    for layer in reversed(layers):
        if replace_text(layer.changes, {name: ""}) != layer.changes:
            path = layer.directory / Path(name).expanduser()
            return path.resolve() if path.exists() else None
    return None
