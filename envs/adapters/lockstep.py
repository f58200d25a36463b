"""Synchronous stepping of a task with Gymnasium's seeding and next-step autoreset, which all env adapters share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from ...core.arrays import BoolArray, FloatArray, IntArray
from ..sensors.sensor_set import Observation
from ..task.batched_env import StepResult, Task

_MIN_POOL_SIZE = 64


@dataclass(frozen=True)
class Transition:
    """Arrays are (envs, uavs) unless noted."""

    observations: dict[str, Observation]  # by group; the next step overwrites the images
    observed: BoolArray  # these UAVs have an observation of this step
    acting: BoolArray  # these UAVs take the next step
    reward: FloatArray
    outcome: IntArray  # non-zero in the step that ends a UAV's episode
    is_truncation: BoolArray  # the end of this UAV's episode, now or earlier, is a time limit or a simulator failure
    started: BoolArray  # (envs,)


class LockstepTask:
    """Waits in each call until every environment has responded, however its simulator lags."""

    def __init__(self, task: Task) -> None:
        self.task, env_count = task, task.shape[0]
        self.generators = np.random.default_rng().spawn(env_count)
        self.episode_seeds = [0] * env_count
        self._needs_reset, self._is_lost = np.ones(env_count, bool), np.zeros(env_count, bool)

    def reset(self, seeds: Sequence[int | None], mask: BoolArray | None = None) -> Transition:
        """Start new episodes in the environments of `mask`, by default in all. A seed of None keeps the generator."""
        mask = np.ones(len(seeds), bool) if mask is None else mask
        for env_index in np.flatnonzero(mask).tolist():
            if seeds[env_index] is not None:
                self.generators[env_index], _ = seeding.np_random(seeds[env_index])
        self._start_episodes(mask)
        if mask.all():  # the environments share one noise generator
            self.task.reseed_noise(self.episode_seeds[0])
        return self._step_until_ready(None, mask)

    def step(self, actions: Mapping[str, Any]) -> Transition:
        """Apply each group's actions. An environment whose episode ended in the previous step resets instead."""
        self._start_episodes(self._needs_reset)
        return self._step_until_ready(actions, np.ones_like(self._needs_reset))

    def _start_episodes(self, mask: BoolArray) -> None:
        for env_index in np.flatnonzero(mask).tolist():
            self.episode_seeds[env_index] = seed = int(self.generators[env_index].integers(2**63))
            self.task.begin(env_index, seed)

    def _step_until_ready(self, actions: Mapping[str, Any] | None, mask: BoolArray) -> Transition:
        task, steps, pending = self.task, list[StepResult](), mask.copy()
        while not steps or pending.any():
            steps.append(step := task.step(None if steps else actions))
            pending &= ~(step.started | step.moved.any(axis=1) | step.lost)
        reward, outcome, moved, started, lost = (
            np.sum([getattr(step, name) for step in steps], axis=0)
            for name in ("reward", "outcome", "moved", "started", "lost")
        )
        self._is_lost, has_started = lost > 0, (started > 0) & (lost == 0)
        is_lost = self._is_lost[:, None]
        acting = step.acting & ~is_lost
        self._needs_reset = np.where(mask, ~acting.any(axis=1), self._needs_reset)
        is_truncation = task.outcomes.bootstraps[task.state.outcome] | is_lost
        observed = (moved > 0) | step.acting | is_lost
        return Transition(step.observations, observed, acting, reward, outcome, is_truncation, has_started)


class PooledLockstepTask(LockstepTask):
    """Leaves resets to the task's layout pool, as training does. The task then counts episode statistics."""

    def reset(self, seeds: Sequence[int | None], mask: BoolArray | None = None) -> Transition:
        """Start new episodes in all environments, from the first seed."""
        seed, env_count = int(np.random.default_rng(seeds[0]).integers(2**63)), self.task.shape[0]
        self.task.reseed_noise(seed)
        self.task.enable_auto_reset((seed,), max(env_count, _MIN_POOL_SIZE))
        self.generators = np.random.default_rng(seed).spawn(env_count)
        return self._step_until_ready(None, np.ones(env_count, bool))

    def _start_episodes(self, mask: BoolArray) -> None:
        super()._start_episodes(mask & self._is_lost)
        if mask.any():
            self.task.refresh_layouts(self.task.shape[0])
