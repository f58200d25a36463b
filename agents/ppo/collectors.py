"""Filling rollouts: in lockstep on the embedded simulator, and at each environment's own pace on any other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ...core.arrays import Array
from ...envs.task.batched_env import StepResult, Task
from ..networks.critics import compute_critic_inputs
from ..policies.policy_runner import ALL_ENVS, Envs, PolicyRunner
from .buffer import INPUT, VALID, Columns, Rollout, Slots, get_inputs
from .cuda_graph import CudaGraphRunner
from .distributions import make_distribution


class GroupRecorder:
    """Chooses one trained group's actions with exploration, and records them with their results."""

    def __init__(self, runner: PolicyRunner, task: Task, slot_count: int, generator: torch.Generator | None) -> None:
        assert runner.stack
        self.runner, self._stack, self._task, self._generator = runner, runner.stack, task, generator
        config = runner.group.config
        self._reward_scale, self._records_values = config.ppo.reward_scale, not config.overlaps
        self._compute_truth = partial(compute_critic_inputs, task.scenario.mission, config.network.critic == "team")
        self._needs_truth = config.needs_truth
        is_flying = np.arange(len(task.outcomes.names)) == 0
        self._bootstraps = task.backend.from_numpy(task.outcomes.bootstraps | is_flying)
        self.log_std = torch.zeros((), device=runner.device)  # the scheduled part
        self.rollout = Rollout(slot_count, runner.shape, runner.device)
        # With overlap two take turns, so that the learner can read one while the other fills.
        self._back_buffer = Rollout(slot_count, runner.shape, runner.device) if config.overlaps else self.rollout

    def start_rollout(self, last_slots: Slots) -> None:
        """Begin with each environment's latest observation, and its action if that is still in flight."""
        carried = self.rollout.read(last_slots)
        self.rollout, self._back_buffer = self._back_buffer, self.rollout
        self.rollout.write(0, carried)
        self.rollout.columns[VALID].zero_()

    def record_observation(self, slots: Slots, step: StepResult, envs: Envs) -> None:
        runner, agents = self.runner, self.runner.group.agents
        values = {INPUT + name: inputs for name, inputs in runner.observe(step, envs).items()}
        if runner.has_memory:
            first = step.acting[:, agents] & step.started[:, None]
            values |= {"memory": runner.memory[:, envs], "resets": runner.to_tensor(first[envs])}
        if self._needs_truth:
            values["truth"] = runner.to_tensor(self._task.evaluate(self._compute_truth)[envs, agents])
        self.rollout.write(slots, values)

    def choose_actions(self, slots: Slots, envs: Envs) -> None:
        """Sample actions for recorded observations. They are recorded as sampled, and the task clips them."""
        names = [name for name in self.rollout.columns if name.startswith(INPUT) or name in ("memory", "truth")]
        columns, runner = self.rollout.read(slots, names), self.runner
        inputs = get_inputs(columns)
        head, features = runner.forward(inputs, columns.get("memory", runner.memory), envs)
        distribution = make_distribution(self._stack, head, self.log_std)
        values = {"actions": distribution.sample(self._generator), "distribution": distribution.get_parameters()}
        if self._records_values:
            assert features is not None
            rows, truth = {name: tensor.flatten(0, 2) for name, tensor in inputs.items()}, columns.get("truth")
            estimates = self._stack.network.compute_values(
                rows, features, None if truth is None else truth.flatten(0, 2)
            )
            values["values"] = estimates.view(len(self._stack), -1)
        shape = runner.shape[0], -1, runner.shape[2]
        values = {name: tensor.view(*shape, *tensor.shape[2:]) for name, tensor in values.items()}
        self.rollout.write(slots, values)
        runner.set_actions(values["actions"], envs)

    def record_result(self, slots: Slots, step: StepResult, envs: Envs) -> None:
        results = {
            VALID: step.moved if step.lapsed is None else step.moved & ~step.lapsed,
            "bootstraps": self._bootstraps[step.outcome],
            "rewards": step.reward * self._reward_scale,
        }
        agents = self.runner.group.agents
        self.rollout.write(slots, {name: self.runner.to_tensor(array[envs, agents]) for name, array in results.items()})


class Collector(ABC):
    """`fixed_runners` fly the groups that are not trained."""

    def __init__(
        self, task: Task, recorders: list[GroupRecorder], fixed_runners: Mapping[str, Any], on_step: Callable[[], None]
    ) -> None:
        self._task, self._recorders, self._fixed_runners, self._on_step = task, recorders, fixed_runners, on_step
        self._actions: dict[str, Array] = {
            recorder.runner.group.name: recorder.runner.actions for recorder in recorders
        }
        self.is_interrupted = False

    @abstractmethod
    def collect(self, env_steps: int) -> dict[str, Columns]:
        """Return each trained group's rollout of about `env_steps`. Episodes go on from one call to the next."""

    def _run_fixed_groups(self, step: StepResult) -> None:
        for name, runner in self._fixed_runners.items():
            self._actions[name] = runner.act(step)

    def _get_rollouts(self, slot_count: int) -> dict[str, Columns]:
        return {
            recorder.runner.group.name: {name: column[:slot_count] for name, column in recorder.rollout.columns.items()}
            for recorder in self._recorders
        }


class LockstepCollector(Collector):
    """Every environment takes every step, so shapes are fixed. On a GPU, a whole rollout replays as one CUDA graph."""

    def __init__(self, *arguments: Any, generators: list[torch.Generator], max_step_count: int) -> None:
        super().__init__(*arguments)
        self._graph, self._max_step_count = CudaGraphRunner[None](generators), max_step_count
        self._last_slot: int | None = None

    def collect(self, env_steps: int) -> dict[str, Columns]:
        step_count = min(-(-env_steps // self._task.shape[0]), self._max_step_count)
        if self._last_slot is None:
            self._record_step(0, self._task.step())
            self._last_slot = 0
        if self._is_capturable():
            key = self._last_slot, step_count, self._task.storage_version
            self._graph.run(partial(self._run_steps, step_count), key)
            self._on_step()
        else:
            self._run_steps(step_count)
        self._last_slot = step_count
        return self._get_rollouts(step_count + 1)

    def _run_steps(self, step_count: int) -> None:
        assert self._last_slot is not None
        for recorder in self._recorders:
            recorder.start_rollout(self._last_slot)
            recorder.choose_actions(0, ALL_ENVS)  # again, with the new weights
        for slot in range(step_count):
            if self.is_interrupted:
                return
            step = self._task.step(self._actions)
            for recorder in self._recorders:
                recorder.record_result(slot, step, ALL_ENVS)
            self._record_step(slot + 1, step)
            self._on_step()

    def _record_step(self, slot: int, step: StepResult) -> None:
        for recorder in self._recorders:
            recorder.record_observation(slot, step, ALL_ENVS)
            recorder.choose_actions(slot, ALL_ENVS)
        self._run_fixed_groups(step)

    def _is_capturable(self) -> bool:
        runners = [*(recorder.runner for recorder in self._recorders), *self._fixed_runners.values()]
        are_shipped = all(isinstance(one, PolicyRunner) and not one.group.config.network.custom for one in runners)
        return self._task.backend.device == "cuda" and self._task.is_capturable and are_shipped


class AsyncCollector(Collector):
    """Each environment fills its own slots at its own pace, so a slow simulator holds up no other."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cursors = np.zeros(self._task.shape[0], int)  # each environment's slot with its latest observation
        self._is_started = False

    def collect(self, env_steps: int) -> dict[str, Columns]:
        for recorder in self._recorders:
            recorder.start_rollout((self._cursors, np.arange(len(self._cursors))))
        self._cursors, step_count = np.zeros_like(self._cursors), 0
        while step_count < env_steps and not self.is_interrupted:
            step = self._task.step(self._actions if self._is_started else None)
            stepped, self._is_started = step.moved.any(axis=1), True
            if len(envs := np.flatnonzero(stepped | step.started)):
                slots = self._cursors[envs]
                for recorder in self._recorders:
                    recorder.record_result((slots, envs), step, envs)
                    recorder.record_observation((slots + 1, envs), step, envs)
                    recorder.choose_actions((slots + 1, envs), envs)
                self._cursors[envs] += 1
            self._run_fixed_groups(step)
            if stepped.any():
                step_count += int(stepped.sum())
                self._on_step()
        return self._get_rollouts(int(self._cursors.max()) + 1)
