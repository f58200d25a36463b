"""Gymnasium spaces for specs, validation of actions against them, and the types of `info` values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.array_conversion import array_conversion

from ...core.arrays import Array, get_namespace
from ...core.errors import SkysweepError
from ..config.specs import Spec


class OutcomeName(str):
    """A string that Gymnasium's array conversion wrappers pass through."""


class OutcomeNames(np.ndarray):
    """An array of strings that Gymnasium's array conversion wrappers pass through."""


array_conversion.register(OutcomeName | OutcomeNames, lambda value, xp, device=None: value)


def make_space(spec: Spec) -> spaces.Space[Any]:
    if spec.choices:
        return spaces.Discrete(spec.choices)
    return spaces.Box(spec.low, spec.high, spec.shape, np.dtype(spec.dtype).type)


def make_observation_space(specs: Mapping[str, Spec]) -> spaces.Dict:
    return spaces.Dict({name: make_space(spec) for name, spec in specs.items()})


def check_actions(actions: Array, spec: Spec, batch_shape: tuple[int, ...] = (), name: str = "action") -> None:
    """Raise `SkysweepError` unless `actions` are valid for `spec`. Continuous values beyond its limits are valid."""
    xp, expected_shape = get_namespace(actions), (*batch_shape, *spec.shape)
    if tuple(actions.shape) != expected_shape:
        raise SkysweepError(f"{name}: expected the shape {expected_shape}, got {tuple(actions.shape)}")
    if actions.dtype == object or not xp.isdtype(actions.dtype, ("integral", "real floating")):
        raise SkysweepError(f"{name}: expected numbers, got the type {actions.dtype}")
    is_valid = xp.isfinite(actions)
    if spec.choices:
        is_valid &= (actions >= 0) & (actions < spec.choices) & (actions % 1 == 0)
    if not is_valid.all():
        expected = f"integers from 0 to {spec.choices - 1}" if spec.choices else "finite values"
        raise SkysweepError(f"{name}: expected {expected}, got {actions[~is_valid].reshape(-1)[0].item()}")
