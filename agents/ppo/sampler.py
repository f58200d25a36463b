"""A batch of environments with the policies that explore in them."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...envs.task.batched_env import Task
from ...envs.task.episode_statistics import REACHED, Sums
from ..common.factories import make_task
from ..config.ppo import FfPpoConfig
from ..networks.cpu_kernels import set_thread_count
from ..policies.policy_runner import PolicyRunner, make_runner
from ..policies.team import Team
from ..seeding import SeedNamespace
from ..trial import Surroundings
from .buffer import VALID, Columns
from .collectors import AsyncCollector, Collector, GroupRecorder, LockstepCollector
from .precision import get_training_dtype

_POOL_SIZES = (64, 2048)  # a layout for each environment, within these limits


@dataclass(frozen=True)
class SampleRequest:
    weights: dict[str, Any]  # by group, as in `PolicyStack.weights`, for trained and frozen groups alike
    env_steps: int  # to take
    steps_so_far: int
    level: int  # of the curriculum


@dataclass(frozen=True)
class Fragment:
    rollouts: dict[str, Columns]  # by trained group; with overlap valid until the next call but one, else the next
    env_steps: int
    uav_steps: int  # of the trained groups
    episode_sums: Sums
    weighted_reward_names: list[str]
    layout_reuse: float
    simulator_metrics: dict[str, float]
    duration_s: float


class Sampler:
    """Runs in the trial's process, where it shares the learner's device, or as a Ray actor on a CPU."""

    def __init__(
        self,
        config: FfPpoConfig,
        surroundings: Surroundings,
        index: int,
        env_count: int,
        thread_count: int,
        device: str | None = None,
    ) -> None:
        """`device` replaces the config's own, for both the policies and the environments."""
        self._config, self._surroundings, self._index = config, surroundings, index
        self._env_count, self._thread_count = env_count, thread_count
        self._device = device or ("cpu" if config.runners else config.device)
        self._simulator_device = device or config.simulator_device
        self._team = Team(config)
        for policy in self._team.policies.values():
            policy.set_compute_dtype(get_training_dtype(config))
        self._task: Task | None = None
        self._collector: Collector | None = None
        self._runners: dict[str, Any] = {}
        self._recorders: list[GroupRecorder] = []
        self._level, self._is_interrupted = 0, False

    @torch.no_grad()
    def collect(self, request: SampleRequest) -> dict[str, Columns]:
        """Return each trained group's rollout, without waiting for the device."""
        set_thread_count(self._thread_count)
        if self._collector is None or request.level != self._level:
            self._collector = self._start_collector(request)
        for name, weights in request.weights.items():
            tensor = torch.tensor(weights) if isinstance(weights, np.ndarray) else weights
            self._runners[name].stack.weights.copy_(tensor)
        for recorder in self._recorders:
            recorder.log_std.fill_(self._config.get_log_std(request.steps_so_far))
        self._collector.is_interrupted = self._is_interrupted
        return self._collector.collect(request.env_steps)

    def sample(self, request: SampleRequest) -> Fragment:
        start_time, rollouts, task = time.perf_counter(), self.collect(request), self._task
        assert task
        sums = task.pop_episode_sums()
        reuse = task.refresh_layouts(self._config.compute.new_layouts)
        env_steps = round(sums[REACHED].sum()) if REACHED in sums else 0
        uav_steps = sum(int(rollout[VALID].sum()) for rollout in rollouts.values())
        names, metrics = task.weighted_reward_names, dict(task.simulator_metrics)
        return Fragment(rollouts, env_steps, uav_steps, sums, names, reuse, metrics, time.perf_counter() - start_time)

    def interrupt(self) -> None:
        """Call it from another thread, before `close`: what is being sampled will not be used."""
        self._is_interrupted = True
        if self._collector:
            self._collector.is_interrupted = True

    def close(self) -> None:
        if self._task:
            self._task.close()
            self._task = None

    def _start_collector(self, request: SampleRequest) -> Collector:
        """A sampler that starts late, after a restore, a crash or a change of level, draws episodes of its own."""
        self.close()
        config, env_count, self._level = self._config, self._env_count, request.level
        seed = (int(SeedNamespace.TRAINING), config.seed, self._index, request.steps_so_far)
        noise_seed, action_seed = np.random.default_rng(seed).integers(2**31, size=2).tolist()
        level_config = config.get_level_config(request.level).for_training()
        self._task = task = make_task(
            level_config, self._surroundings, env_count, noise_seed, self._thread_count, device=self._simulator_device
        )
        task.enable_auto_reset(seed, int(np.clip(env_count, *_POOL_SIZES)))
        generator = None if self._device == "meta" else torch.Generator(self._device).manual_seed(action_seed)
        step_count, groups = -(-config.batch // config.worlds), self._team.groups
        self._runners = {
            group.name: make_runner(self._team, group, env_count, task.backend, self._device) for group in groups
        }
        trained: list[PolicyRunner] = [self._runners[group.name] for group in groups if group.is_trained]
        slot_count = step_count + 1 if task.is_batched else step_count * 5 // 4 + 3
        self._recorders = [GroupRecorder(runner, task, slot_count, generator) for runner in trained]
        fixed_runners = {group.name: self._runners[group.name] for group in groups if not group.is_trained}
        arguments = task, self._recorders, fixed_runners, self._surroundings.alive
        if not task.is_batched:
            return AsyncCollector(*arguments)
        generators = list(filter(None, (generator, getattr(task.rng, "generator", None))))
        return LockstepCollector(*arguments, generators=generators, max_step_count=step_count)
