"""A run's params, its `config.yaml`, and the tags that record versions."""

import contextlib
import functools
import getpass
import importlib.metadata
import json
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import yaml

from ...config import Experiment, flatten_keys, get_nested

_LIBRARIES = ("skysweep", "ray", "mlflow", "torch", "numpy", "numba")


def format_params(config: dict[str, Any]) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in flatten_keys(config).items()}


def dump_without_searched_keys(experiment: Experiment) -> dict[str, Any]:
    """Return a sweep's config without the base values that no trial uses, because the sweep replaces them."""
    config, sweep = experiment.dump(), experiment.settings
    variant_keys = [set(flatten_keys(changes)) for changes in sweep.variants.values()]
    keys = set.intersection(*variant_keys) if variant_keys else set()
    for key, dimension in sweep.space.items():  # a mapping replaces only the fields that it names
        values = dimension if isinstance(dimension, list) else [None]
        keys |= set.intersection(*(set(flatten_keys({key: value})) for value in values))
    for key in keys:
        *path, name = key.split(".")
        if (
            isinstance(section := get_nested(config, path), dict) and name != "kind"
        ):  # `kind` selects the section's class
            section.pop(name, None)
    return config


class _Dumper(yaml.CSafeDumper):
    """Ten times faster than ruamel.yaml, which matters in a sweep of many short trials."""


# Configs are parsed as YAML 1.2, which reads more scalars as numbers, so a string such as "1e-3" must be quoted.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+.\w]+$"), list("-+.0123456789"))


def format_yaml(config: dict[str, Any]) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)


@functools.cache
def get_provenance_tags() -> dict[str, str]:
    tags = {f"skysweep.version.{name}": importlib.metadata.version(name) for name in _LIBRARIES}
    checkout = Path(__file__).parents[3]
    skysweep_commit = _get_commit(checkout) if (checkout / ".git").exists() else None
    tags |= {"skysweep.commit": skysweep_commit} if skysweep_commit else {}
    tags |= {"mlflow.source.git.commit": commit} if (commit := _get_commit(Path.cwd()) or skysweep_commit) else {}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    return tags | {"skysweep.version.python": platform.python_version(), "mlflow.source.name": "skysweep"}


def _get_commit(directory: Path) -> str | None:
    command = ["git", "rev-parse", "--verify", "HEAD"]
    try:
        return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=10).stdout.strip() or None
    except OSError, subprocess.TimeoutExpired:
        return None
