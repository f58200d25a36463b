"""Implementations that a higher layer or another distribution provides, through Python entry points."""

import functools
from importlib.metadata import entry_points
from typing import Any

from .errors import SkysweepError
from .settings import import_named


def load_plugin(group: str, name: str) -> Any:
    """Return the entry point `name` of `skysweep.<group>`, or the user's object if `name` is `module:attribute`."""
    return import_named(name) if ":" in name else _load_entry_point(group, name)


@functools.cache  # listing the entry points reads every installed distribution's metadata
def _load_entry_point(group: str, name: str) -> Any:
    plugins = entry_points(group=f"skysweep.{group}")
    if name not in plugins.names:
        raise SkysweepError(
            f"expected one of the {group} {', '.join(sorted(plugins.names))} or module:name, got {name!r}"
        )
    return plugins[name].load()
