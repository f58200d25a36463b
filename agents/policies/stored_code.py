"""Imports the user code that a stored model's config names, or only the part that its policies need."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NoReturn

from safetensors import SafetensorError, safe_open

from ...core.components import Component
from ...core.user_code.migration import migrate_config
from ...core.user_code.module_discovery import iter_named_modules
from ...core.user_code.snapshot import CODE, needs_consent, override_code, use_stored_code
from ...core.user_code.trust import make_consent_error
from ...envs.missions import Ending, Mission, Reward
from .signature import FORMAT, MANIFEST

_POLICY_KEYS = ("sensors", "action", "network", "script", "mission")


class _Unloaded(Component):
    """Replaces a component whose code was not imported, and raises if it is used."""

    source: str
    class_path: str

    def _raise_error(self) -> NoReturn:
        raise make_consent_error(self.source, [self.class_path])


class UnloadedMission(_Unloaded, Mission):
    uav_count: int

    def draw(self, site: Any, rng: Any) -> NoReturn:
        self._raise_error()

    def team_size(self, site: Any) -> int:
        return self.uav_count


class UnloadedReward(_Unloaded, Reward):
    def __call__(self, state: Any) -> NoReturn:
        self._raise_error()


class UnloadedEnding(_Unloaded, Ending):
    def __call__(self, state: Any) -> NoReturn:
        self._raise_error()


def import_stored_code(config: dict[str, Any], directory: Path, policy_only: bool = False) -> dict[str, Any]:
    """Make the code of the model in `directory` importable, and return its `config` ready for validation.

    With `policy_only`, or if the code lacks the user's consent, components that no policy needs become placeholders.
    With `policy_only`, modules that are already importable also take precedence over the stored ones.
    """
    config = migrate_config(config)
    if not (directory / CODE).is_dir():
        return config
    if policy_only or needs_consent(directory):
        _replace_unused_components(config, directory)
        use_stored_code(directory, _list_modules(config, _POLICY_KEYS), only_missing=policy_only)
    else:
        use_stored_code(directory)
    return config


def override_network_code(directory: Path | None) -> contextlib.AbstractContextManager[None]:
    """Within the block, build custom networks from the code that is stored in the model `directory`."""
    if directory is None or not (directory / CODE).is_dir():
        return contextlib.nullcontext()
    return override_code(directory, _list_modules(FORMAT.read(directory / MANIFEST), ["network"]))


def _replace_unused_components(config: dict[str, Any], directory: Path) -> None:
    def make_placeholder(placeholder_class: type, original: dict[str, Any]) -> dict[str, Any]:
        kind = f"{__name__}:{placeholder_class.__name__}"
        return {"kind": kind, "source": str(directory / CODE), "class_path": original["kind"].replace(":", ".")}

    for key, placeholder_class in (("reward", UnloadedReward), ("endings", UnloadedEnding)):
        for terms in _iter_sections(config, [key]):
            terms |= {
                name: make_placeholder(placeholder_class, term) for name, term in terms.items() if _is_custom(term)
            }
    scenario = config.get("scenario", {})
    has_state_critic = config.get("network", {}).get("critic") in ("state", "team")  # the mission gives its width
    if _is_custom(scenario.get("mission")) and not (has_state_critic or scenario.get("groups") or scenario.get("city")):
        uav_count = _count_policies(directory) or len(scenario["uavs"]["starts"]) or 1
        scenario["mission"] = make_placeholder(UnloadedMission, scenario["mission"]) | {"uav_count": uav_count}
        config["reward"] = {}  # its keys name the mission's terms


def _is_custom(component: Any) -> bool:
    return isinstance(component, dict) and bool(set(iter_named_modules(component.get("kind"))) - {"skysweep"})


def _count_policies(directory: Path) -> int:
    """Return the number of per-UAV policies, which is 0 for shared weights."""
    with contextlib.suppress(OSError, SafetensorError), safe_open(directory / "team.safetensors", "numpy") as weights:
        return len({name.partition(".")[0] for name in list(weights.keys()) if name.startswith("uav_")})
    return 0  # `Team.load` reports the damaged file


def _list_modules(config: dict[str, Any], keys: Collection[str]) -> set[str]:
    return set(iter_named_modules(list(_iter_sections(config, keys))))


def _iter_sections(data: dict[str, Any], keys: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield each mapping that is stored under one of `keys`, at any depth."""
    for key, value in data.items():
        if isinstance(value, dict):
            yield from [value] if key in keys else _iter_sections(value, keys)
