"""Converting Python values to the configs and `key=value` arguments that the command line takes."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from ...core.errors import SkysweepError
from ...core.user_code.snapshot import restore_local_code
from ..config import Experiment, load_config

Config = str | Path | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]


def format_overrides(overrides: Overrides) -> list[str]:
    if isinstance(overrides, Mapping):
        return [f"{key}={_encode_json(value, key)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def as_experiment(config: Config, overrides: Overrides, use_local_code: bool = True) -> Experiment:
    if use_local_code:
        restore_local_code()  # an earlier `load` or `evaluate` may have imported a model's stored modules
    data = json.loads(_encode_json(config, "config")) if isinstance(config, Mapping) else config
    return load_config(data, format_overrides(overrides))


def _encode_json(value: Any, key: str) -> str:
    try:
        return json.dumps(value, default=_to_json_value, ensure_ascii=False)
    except TypeError as error:
        raise SkysweepError(f"{key}: {error}") from None


def _to_json_value(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping | range):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TypeError(f"a config cannot hold {value!r:.60}; give plain values, and name your own code as module:name")
