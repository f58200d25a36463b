"""A task as the vector envs that RLlib steps. All environments of a trial step as one batch."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.vector.vector_multi_agent_env import VectorMultiAgentEnv

from ...envs.adapters.lockstep import LockstepTask, PooledLockstepTask, Transition
from ...envs.adapters.spaces import make_space
from ...envs.sensors.sensor_set import FrameStack
from ...envs.task.batched_env import StepResult, Task
from ..common.factories import make_task
from ..config.rllib import RllibConfig
from ..policies.policy_runner import make_runner
from ..policies.rllib.flatten import ObservationPacker
from ..policies.team import Team
from ..trial import Surroundings

StepCallback = Callable[[Task, StepResult], None]
_VECTOR = "vector"


def set_environment(
    settings: AlgorithmConfig, team: Team[RllibConfig], context: Surroundings, on_step: StepCallback
) -> None:
    """Set the env of `settings`. `team` runs the scripted and frozen groups."""
    config = team.config

    def open_task() -> LockstepTask:
        task = make_task(config.for_training(), context, config.worlds, 0, config.compute.threads)
        return PooledLockstepTask(_PackedTask(task, team, on_step))  # type: ignore[arg-type]

    spaces = {
        name: (ObservationPacker(group.config).space, make_space(group.config.scenario.action.spec()))
        for group in team.groups
        if group.is_trained
        for name in config.scenario.uav_names[group.agents]
    }
    is_team = len(config.policy_names) > 1
    env_class = _TeamSpaces if is_team else _SingleAgentVectorEnv
    settings.environment(env=env_class, env_config={"open_task": _LocalFunction(open_task), "spaces": spaces})
    if is_team:
        settings.env_runners(env_runner_cls=_TeamEnvRunner)


@dataclasses.dataclass
class _LocalFunction:
    """RLlib deep-copies its settings, and pickles them for remote env runners, of which a trial has none."""

    function: Callable[[], LockstepTask]

    def __deepcopy__(self, memo: Any) -> _LocalFunction:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _LocalFunction, (None,)


class _PackedTask:
    """Exposes only the trained groups of a task, with packed observations and scaled rewards."""

    def __init__(self, task: Task, team: Team[RllibConfig], on_step: StepCallback) -> None:
        self._task, self._on_step, self._reward_scale = task, on_step, team.config.reward_scale
        self.trained_groups, env_count = [group for group in team.groups if group.is_trained], task.shape[0]
        self._packers = {group.name: ObservationPacker(group.config) for group in self.trained_groups}
        self._frame_stacks = {}
        for group in self.trained_groups:
            specs = {name: group.config.scenario.observation_specs[name] for name in group.config.input_specs}
            self._frame_stacks[group.name] = FrameStack(specs, group.config.network.frames, env_count, group.count)
        self._runners = {
            group.name: make_runner(team, group, env_count) for group in team.groups if not group.is_trained
        }
        self._fixed_actions: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)

    def step(self, actions: Mapping[str, Any] | None = None) -> StepResult:
        step = self._task.step(None if actions is None else {**self._fixed_actions, **actions})
        self._on_step(self._task, step)
        is_new = step.started | step.moved.any(axis=1)  # the others are waiting for a simulator that lags
        for name, runner in self._runners.items():
            fixed_actions = runner.act(dataclasses.replace(step, acting=step.acting & is_new[:, None]))
            self._fixed_actions.setdefault(name, fixed_actions.copy())[is_new] = fixed_actions[is_new]
        first, observations = step.acting & step.started[:, None], {}
        for group in self.trained_groups:
            masks = step.moved[:, group.agents], first[:, group.agents]
            stacked = self._frame_stacks[group.name].push(step.observations[group.name], *masks)
            vectors = self._packers[group.name].pack(
                {name: torch.from_numpy(stacked[name]).flatten(0, 1) for name in stacked}
            )
            observations[group.name] = {_VECTOR: vectors.numpy().reshape(len(first), group.count, -1)}
        return dataclasses.replace(step, observations=observations, reward=step.reward * self._reward_scale)


class _SingleAgentVectorEnv(VectorEnv[Any, Any, Any]):
    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, env_config: dict[str, Any]) -> None:
        self._lockstep, self.num_envs = env_config["open_task"].function(), env_config["num_envs"]
        self._group_name = self._lockstep.task.groups[0].name
        [(self.single_observation_space, self.single_action_space)] = env_config["spaces"].values()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._lockstep.reset([seed]).observations[self._group_name][_VECTOR][:, 0], {}

    def step(self, actions: Any) -> Any:
        transition = self._lockstep.step({self._group_name: np.asarray(actions)[:, None]})
        is_done, is_truncation = ~transition.acting[:, 0], transition.is_truncation[:, 0]
        vectors = transition.observations[self._group_name][_VECTOR][:, 0]
        return vectors, transition.reward[:, 0], is_done & ~is_truncation, is_done & is_truncation, {}

    def close_extras(self, **kwargs: Any) -> None:
        self._lockstep.task.close()


class _TeamSpaces(MultiAgentEnv):
    """Gives RLlib the agents and their spaces. `_TeamVectorEnv` does the stepping."""

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__()
        self.possible_agents, self.agents = list(env_config["spaces"]), list(env_config["spaces"])
        self.observation_spaces = {agent: spaces[0] for agent, spaces in env_config["spaces"].items()}
        self.action_spaces = {agent: spaces[1] for agent, spaces in env_config["spaces"].items()}


class _TeamEnvRunner(MultiAgentEnvRunner):
    """RLlib's own multi-agent vector env steps its environments one after another."""

    def make_env(self) -> None:
        super().make_env()
        self.env: Any = _TeamVectorEnv(self.env, self.config.env_config["open_task"].function())


class _TeamVectorEnv(VectorMultiAgentEnv):
    def __init__(self, template: VectorMultiAgentEnv, lockstep: LockstepTask) -> None:
        vars(self).update(vars(template))
        self._lockstep, task = lockstep, lockstep.task
        self._groups = task.trained_groups  # type: ignore[attr-defined]
        names = task.scenario.uav_names
        # Each trained agent's group, its index in that group, and its index in the team.
        self._agents = {
            names[uav]: (group.name, row, uav)
            for group in self._groups
            for row, uav in enumerate(range(group.agents.start, group.agents.stop))
        }
        self._is_trained = np.isin(names, list(self._agents))
        self._is_alive = np.zeros(task.shape, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, *_, infos = self._split_by_env(self._lockstep.reset([seed]))
        return observations, infos

    def step(self, actions: Any) -> Any:
        batches = {
            group.name: group.config.scenario.action.spec().zeros(self.num_envs, group.count) for group in self._groups
        }
        for env_index, env_actions in enumerate(actions):
            for agent, action in env_actions.items():
                group_name, row, _ = self._agents[agent]
                batches[group_name][env_index, row] = action
        return self._split_by_env(self._lockstep.step(batches))

    def close_extras(self, **kwargs: Any) -> None:
        self._lockstep.task.close()

    def _split_by_env(self, transition: Transition) -> tuple[list[dict[str, Any]], ...]:
        is_reported = (self._is_alive | transition.started[:, None]) & self._is_trained
        is_alive = transition.acting & self._is_trained
        # RLlib ends an episode with its last agent, so that one stays, with zeros, while an untrained group still acts.
        is_waiting = transition.acting.any(axis=1) & ~is_alive.any(axis=1)
        self._is_alive = is_alive | (is_reported & is_waiting[:, None])
        is_done = is_reported & ~self._is_alive
        is_terminated, is_truncated = is_done & ~transition.is_truncation, is_done & transition.is_truncation
        results: list[tuple[Any, ...]] = []
        for env_index in range(self.num_envs):
            agents = {agent: indices for agent, indices in self._agents.items() if is_reported[env_index, indices[2]]}
            observations = {
                agent: transition.observations[group][_VECTOR][env_index, row] * transition.observed[env_index, uav]
                for agent, (group, row, uav) in agents.items()
            }
            rewards, terminated, truncated = (
                {agent: array[env_index, uav].item() for agent, (_, _, uav) in agents.items()}
                for array in (transition.reward, is_terminated, is_truncated)
            )
            has_ended, has_truncation = not self._is_alive[env_index].any(), any(truncated.values())
            terminated["__all__"], truncated["__all__"] = has_ended and not has_truncation, has_ended and has_truncation
            results.append((observations, rewards, terminated, truncated, {}))
        return tuple(map(list, zip(*results, strict=True)))
