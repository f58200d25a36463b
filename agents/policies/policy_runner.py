"""Runs policies in a batch of environments. Each policy gets its own UAVs' observations, and no others."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import NUMPY, Array, Backend, IntArray, is_numpy, to_numpy
from ...envs.sensors.sensor_set import FrameStack
from ...envs.task.results import StepResult
from ..baselines.script_runner import ScriptedPolicyRunner
from ..config.rl_trial import PolicyGroup
from ..networks.backbones import Inputs
from ..networks.cpu_kernels import set_thread_count
from ..networks.policy import Policy
from ..networks.stacked import PolicyStack
from .team import Team

Envs = IntArray | slice
ALL_ENVS = slice(None)


class PolicyRunner:
    """Runs one group's policies. Tensors are (policies, envs, UAVs of one policy, ...), on the policies' device."""

    def __init__(
        self,
        group: PolicyGroup[Any],
        policies: list[Any],
        env_count: int,
        backend: Backend = NUMPY,
        device: str = "cpu",
    ) -> None:
        """It takes over `policies`."""
        self.group, self.device, self._policies = group, device, policies
        self.stack = PolicyStack(policies, device) if isinstance(policies[0], Policy) else None
        self.shape = (len(policies), env_count, group.count // len(policies))
        specs = {name: group.config.scenario.observation_specs[name] for name in policies[0].specs}
        self._frames = FrameStack(specs, group.config.network.stacked, env_count, group.count, backend=backend)
        self.memory = torch.zeros((*self.shape, policies[0].memory_width), device=device)
        self.has_memory, action = policies[0].memory_width > 0, policies[0].action
        self.actions = backend.make_zeros((env_count, group.count, *action.shape), action.dtype)

    def to_tensor(self, array: Array) -> Tensor:
        """Convert from (envs, the group's UAVs, ...)."""
        return self._to_device(array.reshape(len(array), *self.shape[::2], *array.shape[2:]).swapaxes(0, 1))

    def set_actions(self, actions: Tensor, envs: Envs = ALL_ENVS) -> None:
        values = to_numpy(actions) if is_numpy(self.actions) else actions.to(self.actions.device)
        self.actions[envs] = values.swapaxes(0, 1).reshape(-1, *self.actions.shape[1:])

    def observe(self, step: StepResult, envs: Envs = ALL_ENVS) -> Inputs:
        """Take in the observations of `envs`, and return the policies' inputs."""
        agents, policy = self.group.agents, self._policies[0]
        first = step.acting[:, agents] & step.started[:, None]
        shown = None if envs is ALL_ENVS else step.moved[:, agents]
        observation = self._frames.push(step.observations[self.group.name], shown, first)
        if self.has_memory:
            self.memory *= ~self.to_tensor(first)[..., None]
        rows = {name: observation[name][envs].reshape(-1, *spec.shape) for name, spec in policy.specs.items()}
        inputs = policy.prepare({name: self._to_device(values) for name, values in rows.items()})
        return {
            name: rows.reshape(-1, *self.shape[::2], *rows.shape[1:]).transpose(0, 1) for name, rows in inputs.items()
        }

    def forward(self, inputs: Inputs, memory: Tensor, envs: Envs = ALL_ENVS) -> tuple[Tensor, Tensor | None]:
        """Return the heads and the features as rows, and keep the next memory."""
        rows, memory_rows = {name: values.flatten(0, 2) for name, values in inputs.items()}, memory.flatten(0, 2)
        if self.stack:
            head, features, next_memory = self.stack.network(rows, memory_rows)
        else:
            head, features, next_memory = self._run_each_policy(rows, memory_rows)
        if self.has_memory:
            self.memory[:, envs] = next_memory.view_as(memory)
        return head, features

    @torch.no_grad()
    def act(self, step: StepResult) -> Array:
        """Return the group's actions for the next step, without exploration."""
        envs: Envs = ALL_ENVS
        if is_numpy(step.acting) and not (is_acting := step.acting[:, self.group.agents].any(axis=1)).all():
            envs = np.flatnonzero(is_acting)
            if not len(envs):
                return self.actions
        head, _ = self.forward(self.observe(step, envs), self.memory[:, envs], envs)
        self.set_actions(
            self._policies[0].get_deterministic_action(head).unflatten(0, (self.shape[0], -1, self.shape[2])), envs
        )
        return self.actions

    def _to_device(self, array: Array) -> Tensor:
        if not is_numpy(array):
            return array.to(self.device)
        return torch.from_numpy(array) if self.device == "cpu" else torch.from_numpy(array).to(self.device)

    def _run_each_policy(self, rows: Inputs, memory: Tensor) -> tuple[Tensor, None, Tensor]:
        """RLlib's modules cannot be stacked."""
        count, heads, memories = len(self._policies), [], []
        for index, policy in enumerate(self._policies):
            inputs = {name: values.chunk(count)[index] for name, values in rows.items()}
            head, _, next_memory = policy(inputs, memory.chunk(count)[index])
            heads.append(head)
            memories.append(next_memory)
        return torch.cat(heads), None, torch.cat(memories)


def make_runner(
    team: Team[Any], group: PolicyGroup[Any], env_count: int, backend: Backend = NUMPY, device: str = "cpu"
) -> PolicyRunner | ScriptedPolicyRunner:
    """Return a runner of the group's script, or of a copy of its policies."""
    if group.script:
        return ScriptedPolicyRunner(group.script, group.config.scenario, env_count, group.name)
    policies = [copy.deepcopy(team.policies[name]) for name in group.distinct_policy_names]
    return PolicyRunner(group, policies, env_count, backend, device)


class TeamRunner:
    """Runs every group of a team, without exploration."""

    def __init__(self, team: Team[Any], env_count: int, thread_count: int = 1) -> None:
        set_thread_count(thread_count)
        self._runners = {group.name: make_runner(team, group, env_count) for group in team.groups}

    def act(self, step: StepResult) -> dict[str, Array]:
        return {name: runner.act(step) for name, runner in self._runners.items()}
