"""Calling terms and hooks. Users' code gets a read-only NumPy state, whatever backend the environment runs on."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...core.arrays import Array, to_numpy
from ...core.errors import SkysweepError
from ..state import State

log = logging.getLogger(__name__)

_ARRAYS = (*State.EPISODE_ARRAYS, *State.STEP_ARRAYS, "radius_m")
_HOOK_OUTPUTS = ("goals", "poses")


def supports_tensors(component: object) -> bool:
    """Whether the component's own class says that it runs on any backend. A subclass does not inherit the claim."""
    return bool(vars(type(component)).get("supports_tensors"))


@contextmanager
def name_errors(name: str) -> Iterator[None]:
    """Turn NumPy's error for a write to a read-only array into one that names the user's component."""
    try:
        yield
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise SkysweepError(f"{name}: writes to the true state, which is read-only; work on a copy") from error


class UserCalls:
    def __init__(self, state: State, make_host_state: Callable[[], State]) -> None:
        self._state, self._make_host_state = state, make_host_state
        self._is_on_host = state.backend.device is None
        self.names: set[str] = set()  # of the components that have run through this

    @functools.cached_property
    def _host_state(self) -> State:
        return self._state if self._is_on_host else self._make_host_state()

    def call(self, name: str, function: Callable[..., Any], *arguments: Any, is_hook: bool = False) -> Any:
        """Return `function(state, *arguments)`. A hook may write to `memory`, `goals` and `poses`."""
        self.register(name)
        state, host = self._state, self._host_state
        if not self._is_on_host:
            for field in _ARRAYS:
                np.copyto(getattr(host, field), to_numpy(getattr(state, field)))
            for key, array in state.memory.items():
                np.copyto(host.memory[key], to_numpy(array))
            host.observations = {  # a radio cannot carry images, so those are not copied
                group: {sensor: to_numpy(array) for sensor, array in observation.items() if array.ndim < 5}
                for group, observation in state.observations.items()
            }
            host.clear_derived()
        locked = [getattr(host, field) for field in _ARRAYS if not (is_hook and field in _HOOK_OUTPUTS)]
        locked += () if is_hook else [array for array in host.memory.values() if array.flags.writeable]
        for array in locked:
            array.setflags(False)
        try:
            with name_errors(name):
                return function(host, *arguments)
        finally:
            for array in locked:
                array.setflags(True)
            if is_hook:
                self._apply_writes()

    def register(self, name: str) -> None:
        if name not in self.names and not self._is_on_host:
            log.warning("%s uses NumPy, so it runs on a host copy of the state in each step", name)
        self.names.add(name)

    def wrap_term(
        self, name: str, function: Callable[[State], Any], is_ending: bool, owner: str
    ) -> Callable[..., Array]:
        """Return the term with checks of its shape, type and finiteness."""

        def run_term(state: State) -> Array:
            def run_on_host(host: State) -> Array:
                with name_errors(name):
                    return _check_term(name, function(host), host, is_ending)

            return state.backend.from_numpy(self.call(owner, run_on_host))

        return run_term

    def _apply_writes(self) -> None:
        state, host = self._state, self._host_state
        if not self._is_on_host:
            for field in _HOOK_OUTPUTS:
                getattr(state, field)[...] = state.backend.from_numpy(getattr(host, field))
            for key, array in state.memory.items():
                array[...] = state.backend.from_numpy(host.memory[key])
        state.clear_derived()


def _check_term(name: str, result: Any, state: State, is_ending: bool) -> Array:
    values = np.asarray(result)
    if values.dtype.kind not in ("b" if is_ending else "biuf"):
        got = type(result).__name__ if values.dtype.kind == "O" else f"values of type {values.dtype}"
        raise SkysweepError(f"{name}: expected {'booleans' if is_ending else 'numbers'}, got {got}")
    sizes = zip(reversed(values.shape), reversed(state.shape), strict=False)
    if values.ndim > 2 or any(size not in (1, full_size) for size, full_size in sizes):
        raise SkysweepError(
            f"{name}: expected the shape (worlds, uavs) = {state.shape}, (worlds, 1), (uavs,) or one number, "
            f"got {values.shape}"
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all() and (state.moved & ~np.isfinite(values)).any():
        raise FloatingPointError(f"{name}: the reward term is not finite")
    return values
