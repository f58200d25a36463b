"""Runs a team and also evaluates its critics, for the replay."""

import copy
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from ...core.arrays import Array
from ...envs.task.batched_env import StepResult, Task
from ..config.rl_trial import PolicyGroup
from ..networks.backbones import Inputs
from ..networks.critics import compute_critic_inputs
from ..policies.policy_runner import ALL_ENVS, Envs, PolicyRunner, TeamRunner
from ..policies.team import Team


class ValueEstimatingRunner(TeamRunner):
    """After `act`, `values` (envs, uavs) holds the estimated returns. They are NaN for a UAV without a critic."""

    def __init__(self, team: Team[Any], task: Task, thread_count: int) -> None:
        super().__init__(team, task.shape[0], thread_count)
        self.values = np.full(task.shape, np.nan, np.float32)
        for group in team.groups:
            if getattr(self._runners[group.name], "stack", None):
                policies = [copy.deepcopy(team.policies[name]) for name in group.distinct_policy_names]
                self._runners[group.name] = _CriticRunner(group, policies, task, self.values[:, group.agents])

    def act(self, step: StepResult) -> dict[str, Array]:
        self.values[...] = np.nan
        return super().act(step)


class _CriticRunner(PolicyRunner):
    def __init__(self, group: PolicyGroup[Any], policies: list[Any], task: Task, values: Array) -> None:
        super().__init__(group, policies, task.shape[0])
        self._task, self._values = task, values

    def forward(self, inputs: Inputs, memory: Tensor, envs: Envs = ALL_ENVS) -> tuple[Tensor, Tensor | None]:
        head, features = super().forward(inputs, memory, envs)
        assert self.stack and features is not None
        config, critic_inputs = self.group.config, None
        if config.network.critic in ("state", "team"):
            compute = partial(compute_critic_inputs, self._task.scenario.mission, config.network.critic == "team")
            critic_inputs = self.to_tensor(self._task.evaluate(compute)[envs, self.group.agents].copy()).flatten(0, 2)
        rows = {name: values.flatten(0, 2) for name, values in inputs.items()}
        scaled = self.stack.network.compute_values(rows, features, critic_inputs).view(self.shape[0], -1, self.shape[2])
        self._values[envs] = scaled.transpose(0, 1).flatten(1).numpy() / config.ppo.reward_scale
        return head, features
