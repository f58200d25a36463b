"""Validated options of an evaluation: the episode count and the perturbations."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from ...core.errors import SkysweepError
from ...core.settings import Settings, validate

DEFAULT_EPISODES, MAX_EPISODES = 200, 100_000
_OPTION_OF_KEY = {"seed": "seed", "evaluation.episodes": "episodes"}
# The config keys, with everything under them, that affect an evaluation.
_EFFECTIVE_KEYS = (
    *("scenario", "reward", "precise_position", "script", "detector", "detector_weights", "evaluation.detector"),
    *("simulator", "simulator_options", "airsim", "mujoco", "ardupilot", "compute.threads", "compute.worlds"),
)


class EvaluationOptions(Settings):
    """The fields are the arguments of `evaluate`."""

    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES)
    seed: Annotated[int, Field(ge=0, lt=2**31)] | Literal["run"] = 0
    drift: tuple[Annotated[float, Field(ge=0, le=100)], ...]
    dropout: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    lose: tuple[str, ...]
    without: tuple[str, ...]
    robustness: bool

    @field_validator("drift", "dropout", "lose", "without", mode="before")
    @classmethod
    def _wrap_scalar(cls, value: Any) -> Any:
        return np.atleast_1d(value).tolist()


def split_overrides(
    overrides: Mapping[str, Any], arguments: Mapping[str, Any]
) -> tuple[dict[str, Any], EvaluationOptions]:
    """Return the config changes, and the options from `arguments` and from the overrides that stand for options.

    Raise `SkysweepError` for a key that only affects training, or that contradicts an argument that is not None.
    """
    changes: dict[str, Any] = {}
    for key, value in overrides.items():
        is_section = key in ("evaluation", "compute") and isinstance(value, dict)
        changes |= {f"{key}.{name}": item for name, item in value.items()} if is_section else {key: value}
    options = {name: value for name, value in arguments.items() if value is not None}
    for key, name in _OPTION_OF_KEY.items():
        if key in changes and options.setdefault(name, value := changes.pop(key)) != value:
            raise SkysweepError(f"{key}={value}: contradicts --{name} {options[name]}; give only one of them")
    for key in changes:
        if not any(f"{key}.".startswith(f"{prefix}.") for prefix in _EFFECTIVE_KEYS):
            raise SkysweepError(f"{key}: has no effect on an evaluation; expected one of {', '.join(_EFFECTIVE_KEYS)}")
    return changes, validate(EvaluationOptions, options, "")


def parse_opponents(opponents: str | Sequence[str] | Mapping[str, Any], group_names: Sequence[str]) -> dict[str, str]:
    """Return the config changes for `GROUP=RUN` and `GROUP=script:NAME`, given as texts or as a mapping."""
    if isinstance(opponents, Mapping):
        opponents = [f"{name}={source}" for name, source in opponents.items()]
    changes = {}
    for text in [opponents] if isinstance(opponents, str) else opponents:
        name, _, source = text.partition("=")
        if not source:
            raise SkysweepError(f"opponent: expected GROUP=RUN or GROUP=script:NAME, got {text!r}")
        if name not in group_names:
            expected = f"one of the groups {', '.join(group_names)}" if group_names else "a scenario with `groups`"
            raise SkysweepError(f"opponent: expected {expected}, got {name!r}")
        if (key := f"scenario.groups.{name}.policy") in changes:
            raise SkysweepError(f"opponent: expected each group once, got {name!r} twice")
        changes[key] = source if source.startswith(("script:", "run:")) else f"run:{source}"
    return changes


def check_episode_indices(indices: Sequence[int], episode_count: int) -> None:
    if any(index not in range(episode_count) for index in indices):
        raise SkysweepError(f"episodes: expected indices from 0 to {episode_count - 1}, got {list(indices)}")


def check_simulator_keys(changes: Mapping[str, Any], simulator: str, robustness: bool) -> None:
    """Raise `SkysweepError` for a key in `changes` that the evaluation's `simulator` ignores."""
    ignored = {"airsim", "mujoco", "ardupilot"} - {simulator, *["mujoco"] * robustness}
    for key in changes:
        if key.partition(".")[0] in ignored or (
            key == "compute.worlds" and simulator in ("embedded", "airsim", "ardupilot")
        ):
            raise SkysweepError(f"{key}: has no effect on an evaluation with simulator={simulator}; remove it")
