"""One environment of a task under the PettingZoo and Gymnasium interfaces, for use with other learners."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.utils import EzPickle

from ...core.arrays import ByteArray, FloatArray
from ...core.errors import SkysweepError
from ..layouts.layout import draw_layout
from ..sensors.sensor_set import EnvObservation, Observation
from .factory import ScenarioLike, as_scenario, open_task, select_uav
from .lockstep import LockstepTask, Transition
from .spaces import OutcomeName, check_actions, make_observation_space, make_space

METADATA: dict[str, Any] = {"name": "skysweep_v0", "render_modes": ["rgb_array"], "render_fps": 4}


class ParallelEnv(pettingzoo.ParallelEnv, EzPickle):
    """A UAV leaves `agents` when its episode ends, and its last info has the `outcome`. Its spaces are its group's.

    With `keep_agents`, for learners that need a fixed team, it stays until the last UAV is done, with observations
    and rewards of zero. Other keywords are `reward`, `detector` and `simulator`, as in a config. A pickle or a copy is
    a new env with the same arguments.
    """

    metadata = METADATA

    def __init__(
        self,
        scenario: ScenarioLike = "three-gaps",
        *,
        keep_agents: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.scenario, self._keep_agents, self.render_mode = as_scenario(scenario), keep_agents, render_mode
        EzPickle.__init__(self, self.scenario, keep_agents=keep_agents, render_mode=render_mode, **options)
        self._task = open_task(self.scenario, 1, **options)
        self._lockstep = LockstepTask(self._task)
        self.possible_agents = self.scenario.uav_names
        self.agents: list[str] = []
        self._track: list[FloatArray] = []
        self.group_map = {group.name: self.possible_agents[group.agents] for group in self._task.groups}
        self._groups = {name: group for group in self._task.groups for name in self.group_map[group.name]}
        self._indices = {name: index for index, name in enumerate(self.possible_agents)}
        self._action_specs = {group.name: group.scenario.action.spec() for group in self._task.groups}
        self.observation_spaces = {
            name: make_observation_space(group.scenario.observation_specs) for name, group in self._groups.items()
        }
        self.action_spaces = {name: make_space(self._action_specs[group.name]) for name, group in self._groups.items()}
        self.state_space = spaces.Box(-np.inf, np.inf, self.state().shape, np.float32)

    @property
    def np_random(self) -> np.random.Generator:
        return self._lockstep.generators[0]

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._lockstep.generators[0] = generator

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Observation], dict[str, dict[str, Any]]]:
        transition = self._lockstep.reset([seed])
        self.agents, self._track = list(self.possible_agents), [self._task.position[0].copy()]
        self._renderer: Any = None
        return self._split_observations(transition), {name: {} for name in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            return {}, {}, {}, {}, {}
        transition = self._lockstep.step(self._stack_actions(actions))
        self._track.append(self._task.position[0].copy())
        observations = self._split_observations(transition)
        indices = {name: self._indices[name] for name in self.agents}
        is_done = ~transition.acting[0] & (not self._keep_agents or not transition.acting.any())
        is_truncated, outcome_names = is_done & transition.is_truncation[0], self._task.outcomes.names
        self.agents = [name for name, index in indices.items() if not is_done[index]]
        outcomes = {name: transition.outcome[0, index] for name, index in indices.items()}
        return (
            observations,
            {name: float(transition.reward[0, index]) for name, index in indices.items()},
            {name: bool(is_done[index] and not is_truncated[index]) for name, index in indices.items()},
            {name: bool(is_truncated[index]) for name, index in indices.items()},
            {name: {"outcome": OutcomeName(outcome_names[code])} if code else {} for name, code in outcomes.items()},
        )

    def state(self) -> FloatArray:
        """Return every UAV's true state, for a centralised critic."""
        return self._task.evaluate(self.scenario.mission.truth).ravel()

    def render(self) -> ByteArray | None:
        """Return an image of the map with the trajectories so far, beside the cameras."""
        if self.render_mode != "rgb_array":
            return None
        if not self._track:
            raise gymnasium.error.ResetNeeded("no episode has started; call reset()")
        from ..visualization.episode_renderer import EpisodeRenderer, FrameState  # Matplotlib is slow to import

        state, scenario = self._task.state, self.scenario
        if self._renderer is None:
            layout = draw_layout(scenario, self._lockstep.episode_seeds[0])
            self._renderer = EpisodeRenderer(scenario, layout, state.outcomes, scenario.name)
        frame = FrameState(
            np.array(self._track), state.yaw[0], state.poses[0], state.outcome[0], self._task.get_aims()[0]
        )
        return np.array(self._renderer(frame))

    def close(self) -> None:
        self._task.close()

    def _stack_actions(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := actions.keys() - self._indices.keys():
            raise SkysweepError(f"actions: expected keys from `possible_agents`, got {unknown.pop()!r}")
        batches = {group.name: self._action_specs[group.name].zeros(1, group.count) for group in self._task.groups}
        for name in self.agents:
            if name not in actions:
                raise SkysweepError(f"actions: expected one for each of `agents`, got none for {name}")
            group, action = self._groups[name], np.asarray(actions[name])
            check_actions(action, self._action_specs[group.name], name=f"action of {name}")
            batches[group.name][0, self._indices[name] - group.agents.start] = action
        return batches

    def _split_observations(self, transition: Transition) -> dict[str, Observation]:
        observations: dict[str, Observation] = {}
        for name in self.agents:
            group, index = self._groups[name], self._indices[name]
            arrays = {
                sensor: values[0, index - group.agents.start] * transition.observed[0, index]
                for sensor, values in transition.observations[group.name].items()
            }
            observations[name] = EnvObservation.from_mapping(arrays, transition.started[0])
        return observations


class GymEnv(gymnasium.Env[Observation, Any], EzPickle):
    """One UAV of the scenario, without its teammates. Other keywords are those of `ParallelEnv`."""

    metadata: ClassVar[dict[str, Any]] = METADATA  # type: ignore[misc]

    def __init__(self, scenario: ScenarioLike = "three-gaps", *, uav: int = 0, **options: Any) -> None:
        EzPickle.__init__(self, scenario := as_scenario(scenario), uav=uav, **options)
        self._env = ParallelEnv(select_uav(scenario, uav), **options)
        [self._agent] = self._env.possible_agents
        self.observation_space = self._env.observation_space(self._agent)
        self.action_space, self.render_mode = self._env.action_space(self._agent), self._env.render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.np_random = self.np_random
        return self._env.reset()[0][self._agent], {}

    def step(self, action: Any) -> Any:
        if not self._env.agents:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        return tuple(values[self._agent] for values in self._env.step({self._agent: action}))

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()


gymnasium.register("skysweep/Mission-v0", GymEnv)
