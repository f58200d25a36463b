"""Instantiating the Tune searchers, schedulers, stoppers and callbacks that a config names."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ....core.errors import SkysweepError
from ....core.settings import import_named
from ...config.sweep import Plugin, SweepSettings, is_plugin_data
from ..failures import summarize_exception

_BASE_CLASSES = {
    "search": "ray.tune.search:Searcher",
    "scheduler": "ray.tune.schedulers:TrialScheduler",
    "stoppers": "ray.tune:Stopper",
    "callbacks": "ray.tune:Callback",
}
_BOHB_CLASSES = {"TuneBOHB", "HyperBandForBOHB"}


def check_plugins(sweep: SweepSettings) -> None:
    """Instantiate each plugin once, so that an invalid name or argument is rejected before anything is stored."""
    plugins_by_key: dict[str, Sequence[object]] = {"search": [sweep.search], "scheduler": [sweep.scheduler]}
    for key, plugins in (plugins_by_key | {"stoppers": sweep.stoppers, "callbacks": sweep.callbacks}).items():
        for plugin in plugins:
            if isinstance(plugin, Plugin):
                build_plugin(plugin, key)


def build_plugin(plugin: Plugin, key: str) -> Any:
    """`key` is the field of `sweep` that names `plugin`."""
    base = import_named(_BASE_CLASSES[key])
    with label_errors(f"sweep.{key}: {plugin.name}"):
        instance = _instantiate_nested({"name": plugin.name, "args": plugin.args | plugin.mutation_args})
    if not isinstance(instance, base):
        raise SkysweepError(f"sweep.{key}: expected a subclass of Ray Tune's {base.__name__}, got {plugin.name}")
    return instance


@contextlib.contextmanager
def label_errors(key: str) -> Iterator[None]:
    """Convert an exception in the block to a `SkysweepError` that starts with the config `key`."""
    try:
        yield
    except SkysweepError:
        raise
    except Exception as error:
        raise SkysweepError(f"{key}: {summarize_exception(error)}") from None


def _instantiate_nested(value: Any) -> Any:
    """An argument may itself be a `{name, args}` mapping, such as a sampler or `ray.tune:uniform`."""
    if isinstance(value, list):
        return [_instantiate_nested(item) for item in value]
    if is_plugin_data(value):
        factory = import_named(value["name"])
        _reject_bohb(factory)
        return factory(**{key: _instantiate_nested(item) for key, item in value.get("args", {}).items()})
    return {key: _instantiate_nested(item) for key, item in value.items()} if isinstance(value, dict) else value


def _reject_bohb(factory: Any) -> None:
    """Calling `factory` first would only ask the user to install BOHB's libraries."""
    if not _BOHB_CLASSES.isdisjoint(base.__name__ for base in getattr(factory, "__mro__", ())):
        raise SkysweepError(
            f"sweep: {factory.__name__} needs a searcher that sees intermediate results, and a sweep's searcher sees "
            "only final scores; use search: optuna with scheduler: asha, or run BOHB in your own Tuner"
        )
