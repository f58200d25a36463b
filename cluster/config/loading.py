"""Building a validated experiment from a config's layers."""

import dataclasses
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...agents.trial import TrialConfig
from ...core.errors import SkysweepError
from ...core.settings import add_working_directory_to_path, import_named, locate_yaml_file, validate
from .dotted_keys import get_nested, merge_nested, pin_override, replace_text, split_key
from .experiment import USER_OVERRIDES_KEY, Experiment, UserOverrides
from .layers import (
    SHIPPED_CONFIGS,
    Layer,
    build_layers,
    find_error_source,
    find_input,
    merge_layers,
    parse_override,
    parse_overrides,
    read_layers,
)
from .scenarios import fill_from_stored, inline_user_fields
from .sweep import SweepSettings

KINDS = {
    "ffppo": "skysweep.agents.trials:PpoTrial",
    "rllib": "skysweep.agents.trials:RllibTrial",
    "detector": "skysweep.agents.detector.config:DetectorConfig",
    "planner": "skysweep.agents.planner.trials:PlannerTrial",
    "dqn": "skysweep.agents.planner.trials:DqnTrial",
}


def load_config(config: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Experiment:
    """Load a config by path or shipped name. Invalid input raises `SkysweepError`, which names the file and field.

    A mapping is treated as a file with that content in the working directory.
    """
    add_working_directory_to_path()  # for the user's `module:name`; Ray's workers get the same directory
    name, files = _read_files(config)
    source, job_overrides = files[-1].source, files[-1].changes.pop(USER_OVERRIDES_KEY, None)
    layers = files + [parse_override(text) for text in overrides]
    kind = str(next((layer.changes["kind"] for layer in reversed(layers) if "kind" in layer.changes), "ffppo"))
    model = _import_config_class(kind, source)
    data = merge_layers(layers, model)
    try:
        for key, value in parse_overrides(overrides).items():
            pin_override(data.get("sweep"), key, value)
        experiment = _build_experiment(name, kind, model, data)
        inputs = experiment.inputs()
    except SkysweepError as error:
        raise SkysweepError(f"{find_error_source(str(error), layers) or source}: {error}") from None
    paths = {name: str(path) for name in inputs if (path := find_input(name, layers))}
    experiment = _build_experiment(name, kind, model, replace_text(data, paths)) if paths else experiment
    shipped_names = [Path(layer.source).stem for layer in files if layer.directory == SHIPPED_CONFIGS]
    user_layers = [layer for layer in files if layer.directory != SHIPPED_CONFIGS]
    user_data = job_overrides or {
        "shipped_config": shipped_names[-1] if shipped_names else None,
        "files": [inline_user_fields(layer.changes, layer.directory) for layer in user_layers],
        "overrides": inline_user_fields(parse_overrides(overrides), Path.cwd()),
    }
    user_overrides = validate(UserOverrides, replace_text(user_data, paths), source)
    return dataclasses.replace(experiment, user_overrides=user_overrides)


def rebase_user_overrides(experiment: Experiment, stored: dict[str, Any], reset_keys: Iterable[str]) -> Experiment:
    """Apply the user's overrides to `stored` instead of to the defaults. `reset_keys` keep `experiment`'s values."""
    assert experiment.user_overrides
    user_changes = [
        {key: fill_from_stored(value, key, get_nested(stored, split_key(key))) for key, value in changes.items()}
        for changes in (*experiment.user_overrides.files, experiment.user_overrides.overrides)
    ]
    model = type(experiment.trial)
    data = merge_layers([Layer("", Path.cwd(), changes) for changes in (stored, *user_changes)], model)
    for path in map(split_key, reset_keys):
        merge_nested(data, path, get_nested(experiment.dump(), path))
    for key, value in user_changes[-1].items():
        pin_override(data.get("sweep"), key, value)
    return _build_experiment(experiment.name, experiment.kind, model, data)


def _read_files(config: str | Path | Mapping[str, Any]) -> tuple[str, list[Layer]]:
    """Return the config's name and the layers of its files."""
    if isinstance(config, Mapping):
        return Path(str(config.get("extends", "run"))).stem, build_layers(config, "config", Path.cwd())
    path = locate_yaml_file(config, SHIPPED_CONFIGS, "config")
    return path.stem, read_layers(path)


def _import_config_class(kind: str, source: str) -> type[TrialConfig]:
    if kind in KINDS:
        return pkgutil.resolve_name(KINDS[kind])
    if ":" in kind and isinstance(model := import_named(kind), type) and issubclass(model, TrialConfig):
        return model
    raise SkysweepError(f"{source}: kind: {kind} is unknown; use {', '.join(KINDS)} or module:Class of a TrialConfig")


def _build_experiment(name: str, kind: str, model: type[TrialConfig], data: dict[str, Any]) -> Experiment:
    trial = validate(model, {key: value for key, value in data.items() if key != "sweep"}, "")
    try:
        sweep = None if data.get("sweep") is None else validate(SweepSettings, data["sweep"], "")
    except SkysweepError as error:
        raise SkysweepError(f"sweep{'.' if isinstance(data['sweep'], dict) else ': '}{error}") from None
    return Experiment(name, kind, trial, sweep)
