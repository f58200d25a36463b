"""Runs a mission's hooks and terms on a state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.arrays import Array, BoolArray, copy_where, to_numpy
from ...core.errors import SkysweepError
from ..layouts.layout import Layout
from ..missions import Mission
from ..scene.task_config import TaskConfig
from ..state import State
from .user_calls import UserCalls, supports_tensors

# Columns of the table of episodes, which a figure of the same name would replace.
RESERVED_FIGURES = frozenset({"episode", "seed", "success", "steps", "return"})


class MissionRunner:
    def __init__(self, config: TaskConfig, state: State, user_calls: UserCalls) -> None:
        self.mission, self._state, self._user_calls = config.scenario.mission, state, user_calls
        self.supports_tensors, self._has_groups = supports_tensors(self.mission), bool(config.scenario.groups)
        self._name = f"the mission {self.mission.kind or type(self.mission).__name__}"
        self._overridden = {
            name
            for name in ("begin", "advance", "update", "retarget", "allows_contact", "success", "figures")
            if getattr(type(self.mission), name) is not getattr(Mission, name)
        }
        rewards = config.get_rewards()
        self.reward_names = list(rewards)
        self.weighted_rewards = [index for index, term in enumerate(rewards.values()) if term.weights.any()]
        terms = [(f"reward.{name}", term) for name, term in rewards.items() if term.weights.any()]
        self._rewards = [self._wrap_term(name, term.function, False) for name, term in terms]
        weights = np.array([term.weights for _, term in terms], float).reshape(-1, 1, state.shape[1])
        self._weights = state.backend.from_numpy(weights)
        self._raw_rewards = state.backend.make_zeros((len(terms), *state.shape))
        self._endings = [
            (state.outcomes.codes[name], self._wrap_term(f"endings.{name}", term.function, True))
            for name, term in config.endings().items()
        ]

    @property
    def has_live_begin(self) -> bool:
        """Whether `begin` must run on the live state, since it may keep more than rows of arrays."""
        return "begin" in self._overridden and not self.supports_tensors

    def begin(self, env_index: int, layout: Layout, rng: np.random.Generator) -> None:
        if self.has_live_begin:
            self._user_calls.call(self._name, self.mission.begin, env_index, layout, rng, is_hook=True)

    def run_hook(self, name: str, *arguments: Array) -> None:
        if name not in self._overridden:
            return
        if self.supports_tensors:
            getattr(self.mission, name)(self._state, *arguments)
            if name == "retarget":
                self._state.clear_derived()
        else:
            self._user_calls.call(self._name, getattr(self.mission, name), *map(to_numpy, arguments), is_hook=True)

    def evaluate(self, function: Callable[[State], Any]) -> Any:
        """Return `function(state)`, an array or a mapping of arrays, for a function that calls the mission."""
        if self.supports_tensors:
            return function(self._state)
        result, convert = self._user_calls.call(self._name, function), self._state.backend.from_numpy
        return {key: convert(value) for key, value in result.items()} if isinstance(result, dict) else convert(result)

    def find_allowed_contacts(self) -> Array | None:
        return self.evaluate(self.mission.allows_contact) if "allows_contact" in self._overridden else None

    def compute_outcomes(self) -> Array:
        """Return the code of the first ending that holds for each UAV that moved, and 0 elsewhere."""
        state = self._state
        holding = [(code, function(state)) for code, function in self._endings]
        outcome = state.backend.make_zeros(state.shape, np.int64)
        for code, holds in reversed(holding):
            outcome = state.xp.where(holds, code, outcome)
        return outcome * state.moved

    def compute_rewards(self) -> Array:
        """Return (terms with a weight, worlds, uavs), which are 0 for UAVs that did not move."""
        state = self._state
        for row, function in zip(self._raw_rewards, self._rewards, strict=True):
            values = function(state)
            if isinstance(values, int | float):
                copy_where(row, values, state.moved)
            else:
                row[...] = values
        return state.xp.where(state.moved, self._raw_rewards * self._weights, 0.0)

    def compute_success(self, done: Array) -> Array:
        """Return (worlds,), which is meaningful where `done` is set."""
        if "success" not in self._overridden:
            return self.evaluate(self.mission.compute_success)

        def compute_episode_success(state: State) -> BoolArray:
            success = np.zeros(state.shape[0], bool)
            for index in np.flatnonzero(to_numpy(done)):
                success[index] = self.mission.success(state.outcome[index], state.outcomes)
            return success

        return self._state.backend.from_numpy(self._user_calls.call(self._name, compute_episode_success))

    def compute_group_success(self) -> dict[str, Array]:
        """Return (worlds,) by group, or nothing in a scenario without groups."""
        return self.evaluate(self.mission.compute_group_success) if self._has_groups else {}

    def compute_figures(self, done: Array) -> dict[str, Array]:
        """Return (worlds,) by name, which are meaningful where `done` is set."""
        if "figures" not in self._overridden:
            return self._check_names(self.evaluate(self.mission.compute_figures))

        def measure_episodes(state: State) -> dict[str, Any]:
            figures: dict[str, Any] = {}
            for index in np.flatnonzero(to_numpy(done)).tolist():
                for name, value in self.mission.figures(state, index).items():
                    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
                        raise SkysweepError(f"figures: expected one number for {name!r}, got {value!r:.60}")
                    figures.setdefault(name, np.full(state.shape[0], np.nan))[index] = np.asarray(value).item()
            return figures

        figures = self._check_names(self._user_calls.call(self._name, measure_episodes))
        return {name: self._state.backend.from_numpy(values) for name, values in figures.items()}

    def _check_names(self, figures: dict[str, Array]) -> dict[str, Array]:
        if reserved := RESERVED_FIGURES.intersection(figures):
            raise SkysweepError(
                f"figures: {min(reserved)!r} names a column of the episode table; expected a name other than "
                f"{', '.join(sorted(RESERVED_FIGURES))}"
            )
        return figures

    def _wrap_term(self, name: str, function: Any, is_ending: bool) -> Callable[[State], Any]:
        owner = getattr(function, "__self__", function)
        if supports_tensors(owner):
            return function
        return self._user_calls.wrap_term(name, function, is_ending, self._name if owner is self.mission else name)
